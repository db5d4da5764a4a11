//! Return addresses, as files and lines.
//!
//! An address is tied to its object file while the process lives. binutils' `addr2line` reads the
//! symbols, and only for a place that a report or a trace shows.

use std::cell::OnceCell;
use std::fs::{self, File};
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use muslin_provider::protocol::FRAMES;
use muslin_sim::fabric::Place;
use rustc_hash::FxHashMap;

use crate::linux::os::Pid;

const MOST_PLACES: usize = 1 << 16;

/// An object file, and an address as that file counts them.
type Frame = (PathBuf, u64);

#[derive(Default)]
pub struct Places {
    seen: FxHashMap<(usize, [u64; FRAMES]), Place>,
    /// Ranks that run one program share its places, wherever it was loaded.
    numbers: FxHashMap<Vec<Frame>, u64>,
    places: Vec<(Vec<Frame>, OnceCell<String>)>,
}

impl Places {
    pub fn find(&mut self, rank: usize, pid: Option<Pid>, addresses: [u64; FRAMES]) -> Place {
        if addresses[0] == 0 {
            return Place::Unknown;
        }
        if let Some(place) = self.seen.get(&(rank, addresses)) {
            return *place;
        }
        if self.seen.len() == MOST_PLACES {
            return Place::Unknown;
        }
        let maps = pid.and_then(|pid| fs::read(format!("/proc/{pid}/maps")).ok());
        let maps = String::from_utf8_lossy(maps.as_deref().unwrap_or_default());
        // A return address is that of the instruction after the call.
        let locate = |address: &u64| frame_at(&maps, address.checked_sub(1)?);
        let mut frames: Vec<_> = addresses.iter().map_while(locate).collect();
        let first = frames.iter().position(|frame| !is_in_between(frame));
        frames.drain(..first.unwrap_or(0));
        // The header's wrapper, and its caller.
        frames.truncate(2);
        let place = if frames.is_empty() {
            Place::Unknown
        } else {
            Place::Code(*self.numbers.entry(frames).or_insert_with_key(|frames| {
                self.places.push((frames.clone(), OnceCell::new()));
                self.places.len() as u64 - 1
            }))
        };
        self.seen.insert((rank, addresses), place);
        place
    }

    pub fn name(&self, number: u64) -> Option<String> {
        let (frames, name) = self.places.get(number as usize)?;
        Some(name.get_or_init(|| name_of(frames)).clone())
    }
}

/// Whether a frame is in libfabric or libc, through which some calls reach the provider.
fn is_in_between((object, _): &Frame) -> bool {
    let name = object.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(b"libfabric.so") || name.starts_with(b"libc.so")
}

/// The addresses of one line of `/proc/PID/maps`.
pub fn range_of(line: &str) -> Option<Range<u64>> {
    let (start, end) = line.split(' ').next()?.split_once('-')?;
    let [start, end] = [start, end].map(|hex| u64::from_str_radix(hex, 16).ok());
    Some(start?..end?)
}

fn frame_at(maps: &str, address: u64) -> Option<Frame> {
    let mappings = maps
        .lines()
        .filter_map(|line| Some((range_of(line)?, &line[line.find('/')?..])));
    let (_, path) = mappings
        .clone()
        .find(|(range, _)| range.contains(&address))?;
    let (first, _) = mappings.clone().find(|(_, other)| *other == path)?;
    let base = if is_fixed(path) { 0 } else { first.start };
    Some((path.into(), address - base))
}

/// Whether an ELF file has the type `ET_EXEC`, whose addresses are absolute.
fn is_fixed(path: &str) -> bool {
    let mut header = [0; 18];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut header));
    read.is_ok() && header[16..] == 2u16.to_ne_bytes()
}

/// The innermost place outside libfabric's headers: a file and line, or else an object and offset.
fn name_of(frames: &[Frame]) -> String {
    let mut name = String::new();
    for (object, address) in frames {
        let file = object.file_name().unwrap_or_default().display();
        name = format!("{file}+{address:#x}");
        let text = addr2line(object, *address).unwrap_or_default();
        let lines: Vec<_> = text.lines().collect();
        // By name as well, since addr2line can give an inline function the file that includes it.
        let is_wrapper = |[function, source]: &[&str; 2]| {
            function.starts_with("fi_") || source.contains("/rdma/fi_")
        };
        let calls = lines.as_chunks().0;
        match calls.iter().find(|call| !is_wrapper(call)) {
            Some([_, source]) if !source.starts_with("??") && !source.ends_with(":?") => {
                return shorten(source.split(" (discriminator").next().unwrap_or(source));
            }
            None if !calls.is_empty() => {}
            _ => break,
        }
    }
    name
}

/// A function and a source line for each level of inlining, innermost first.
fn addr2line(object: &Path, address: u64) -> Option<String> {
    let mut command = Command::new("addr2line");
    command
        .args(["-i", "-f", "-e"])
        .arg(object)
        .arg(format!("{address:#x}"));
    let output = command
        .env("DEBUGINFOD_URLS", "")
        .stdin(Stdio::null())
        .output()
        .ok()?;
    Some(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn shorten(source: &str) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let relative = Path::new(source).strip_prefix(here).ok();
    relative.map_or_else(|| source.to_owned(), |path| path.display().to_string())
}
