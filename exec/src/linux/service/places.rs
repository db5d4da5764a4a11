//! Return addresses, as files and lines.
//!
//! An address is tied to its object file while the process lives. Debug information is read only
//! for a place that a report or a trace shows.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use addr2line::{Loader, Location};
use muslin_provider::protocol::FRAMES;
use muslin_sim::fabric::Place;
use object::{Object, ReadCache};
use procfs_core::FromBufRead;
use procfs_core::process::{MMapPath, MemoryMap, MemoryMaps};
use rustc_hash::FxHashMap;

use crate::linux::os::Pid;

const MOST_PLACES: usize = 1 << 16;

/// An object file, and an address relative to that file.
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
        // Lossily, since one path that is not UTF-8 would fail the whole parse.
        let maps = String::from_utf8_lossy(maps.as_deref().unwrap_or_default());
        let maps = MemoryMaps::from_buf_read(maps.as_bytes()).map_or(Vec::new(), |maps| maps.0);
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

fn frame_at(maps: &[MemoryMap], address: u64) -> Option<Frame> {
    let map = maps
        .iter()
        .find(|map| (map.address.0..map.address.1).contains(&address))?;
    let MMapPath::Path(path) = &map.pathname else {
        return None;
    };
    let first = maps.iter().find(|other| other.pathname == map.pathname)?;
    let base = if is_fixed(path) { 0 } else { first.address.0 };
    Some((path.clone(), address - base))
}

/// Whether an ELF file has the type `ET_EXEC`, whose addresses are absolute.
fn is_fixed(path: &Path) -> bool {
    let mut header = [0; 18];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut header));
    read.is_ok() && header[16..] == 2u16.to_ne_bytes()
}

/// The separate file that holds an object's debug information, where GDB would look for it.
fn debug_file(path: &Path) -> Option<PathBuf> {
    let data = ReadCache::new(File::open(path).ok()?);
    let (object, folder) = (object::File::parse(&data).ok()?, path.parent()?);
    let root = Path::new("/usr/lib/debug");
    let by_id = || {
        let (first, rest) = object.build_id().ok()??.split_first()?;
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        Some(root.join(format!(".build-id/{first:02x}/{rest}.debug"))).filter(|it| it.is_file())
    };
    by_id().or_else(|| {
        let (name, checksum) = object.gnu_debuglink().ok()??;
        let global = root.join(folder.strip_prefix("/").ok()?);
        let files =
            [folder, &folder.join(".debug"), &global].map(|it| it.join(OsStr::from_bytes(name)));
        // A file from another build would give wrong lines.
        files
            .into_iter()
            .find(|it| fs::read(it).is_ok_and(|bytes| crc32fast::hash(&bytes) == checksum))
    })
}

/// The innermost place outside libfabric's headers: a file and line, or else an object and offset.
fn name_of(frames: &[Frame]) -> String {
    let mut name = String::new();
    for (object, address) in frames {
        name = format!(
            "{}+{address:#x}",
            object.file_name().unwrap_or_default().display()
        );
        let Ok(loader) = Loader::new(debug_file(object).as_deref().unwrap_or(object)) else {
            break;
        };
        let (mut inlined, mut is_wrapper) = (loader.find_frames(*address).ok(), false);
        while let Some(frame) = inlined.as_mut().and_then(|it| it.next().ok()?) {
            let Some(Location {
                file: Some(file),
                line: Some(line),
                ..
            }) = frame.location
            else {
                return name;
            };
            if !file.contains("/rdma/fi_") && !file.ends_with("/rdma/fabric.h") {
                return format!("{}:{line}", shorten(file));
            }
            is_wrapper = true;
        }
        // Without debug information, a wrapper that was not inlined is known by its symbol.
        if !is_wrapper
            && !loader
                .find_symbol(*address)
                .is_some_and(|it| it.starts_with("fi_"))
        {
            break;
        }
    }
    name
}

fn shorten(source: &str) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let relative = Path::new(source).strip_prefix(here).ok();
    relative.map_or_else(|| source.to_owned(), |path| path.display().to_string())
}
