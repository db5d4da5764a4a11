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
use muslin_sim::fabric::Place;
use object::{Object, ReadCache};
use procfs_core::process::{MMapPath, MemoryMap};
use rustc_hash::FxHashMap;

use crate::linux::os::Pid;
use crate::linux::procfs;
use crate::linux::run_dir::is_own_library;

const MOST_PLACES: usize = 1 << 16;

/// An object file, and an address relative to that file.
type Frame = (PathBuf, u64);

/// The frames that a place is named from, innermost first.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Frames {
    /// Those of a call of libfabric: perhaps a wrapper in its headers, and the caller.
    Call(Vec<Frame>),
    /// All of a stopped thread's.
    Stack(Vec<Frame>),
}

#[derive(Default)]
pub struct Places {
    seen: FxHashMap<Pid, FxHashMap<Vec<u64>, Place>>,
    /// Ranks that run one program share its places, wherever it was loaded.
    numbers: FxHashMap<Frames, u64>,
    places: Vec<(Frames, OnceCell<String>)>,
}

fn frames_of(thread: Pid, addresses: &[u64]) -> Vec<Frame> {
    let maps = procfs::maps(thread);
    // A return address is that of the instruction after the call.
    addresses
        .iter()
        .map_while(|address| frame_at(&maps, address.checked_sub(1)?))
        .collect()
}

/// How many frames of a stack come before the program's own.
pub fn frames_in_libraries(thread: Pid, addresses: &[u64]) -> usize {
    frames_of(thread, addresses)
        .iter()
        .position(|frame| !is_in_between(frame))
        .unwrap_or(0)
}

impl Places {
    pub fn of_call(&mut self, process: Pid, thread: Pid, addresses: &[u64]) -> Place {
        let seen = self.seen.entry(process).or_default();
        if let Some(place) = seen
            .get(addresses)
            .or((seen.len() == MOST_PLACES).then_some(&Place::Unknown))
        {
            return *place;
        }
        let mut frames = frames_of(thread, addresses);
        let first = frames.iter().position(|frame| !is_in_between(frame));
        frames.drain(..first.unwrap_or(0));
        frames.truncate(2);
        let place = self.number(Frames::Call(frames));
        self.seen
            .entry(process)
            .or_default()
            .insert(addresses.to_vec(), place);
        place
    }

    pub fn of_stack(&mut self, thread: Pid, addresses: &[u64]) -> Place {
        let mut frames = frames_of(thread, addresses);
        frames.retain(|frame| is_libfabric(frame) || !is_in_between(frame));
        self.number(Frames::Stack(frames))
    }

    fn number(&mut self, frames: Frames) -> Place {
        let (Frames::Call(list) | Frames::Stack(list)) = &frames;
        if list.is_empty() || self.places.len() == MOST_PLACES {
            return Place::Unknown;
        }
        Place::Code(*self.numbers.entry(frames).or_insert_with_key(|frames| {
            self.places.push((frames.clone(), OnceCell::new()));
            self.places.len() as u64 - 1
        }))
    }

    pub fn forget(&mut self, process: Pid) {
        self.seen.remove(&process);
    }

    pub fn name(&self, number: u64) -> Option<String> {
        let (frames, name) = self.places.get(number as usize)?;
        let name = name.get_or_init(|| match frames {
            Frames::Call(frames) => name_of_call(frames),
            Frames::Stack(frames) => name_of_stack(frames),
        });
        Some(name.clone())
    }
}

fn has_prefix((object, _): &Frame, prefix: &str) -> bool {
    object
        .file_name()
        .unwrap_or_default()
        .as_encoded_bytes()
        .starts_with(prefix.as_bytes())
}

fn is_libfabric(frame: &Frame) -> bool {
    has_prefix(frame, "libfabric.so")
}

/// Whether a frame is in a library that only carries the program's calls.
fn is_in_between(frame: &Frame) -> bool {
    let runtimes = [
        "libc.so",
        "libpthread",
        "ld-linux",
        "libstdc++",
        "libgomp",
        "libasan",
    ];
    is_libfabric(frame)
        || is_own_library(&frame.0)
        || runtimes.iter().any(|name| has_prefix(frame, name))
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

/// What a frame says of the place in the program.
enum Line {
    Known(String),
    /// It is in a header or a language's own library, so its caller is the place.
    Wrapper,
    Unknown,
}

fn line_of((object, address): &Frame) -> Line {
    let Ok(loader) = Loader::new(debug_file(object).as_deref().unwrap_or(object)) else {
        return Line::Unknown;
    };
    let (mut inlined, mut is_wrapper) = (loader.find_frames(*address).ok(), false);
    while let Some(frame) = inlined.as_mut().and_then(|it| it.next().ok()?) {
        let Some(Location {
            file: Some(file),
            line: Some(line),
            ..
        }) = frame.location
        else {
            return Line::Unknown;
        };
        if !["/rdma/fi_", "/rdma/fabric.h", "/usr/include/", "/rustc/"]
            .iter()
            .any(|it| file.contains(it))
        {
            return Line::Known(format!("{}:{line}", shorten(file)));
        }
        is_wrapper = true;
    }
    // Without debug information, a wrapper that was not inlined is known by its symbol.
    let is_named_so = || {
        !is_libfabric(&(object.clone(), 0))
            && loader
                .find_symbol(*address)
                .is_some_and(|it| it.starts_with("fi_"))
    };
    if is_wrapper || is_named_so() {
        Line::Wrapper
    } else {
        Line::Unknown
    }
}

fn offset_of((object, address): &Frame) -> String {
    format!(
        "{}+{address:#x}",
        object.file_name().unwrap_or_default().display()
    )
}

/// The innermost place outside libfabric's headers: a file and line, or else an object and offset.
fn name_of_call(frames: &[Frame]) -> String {
    let name = frames.iter().find_map(|frame| match line_of(frame) {
        Line::Known(line) => Some(line),
        Line::Wrapper => None,
        Line::Unknown => Some(offset_of(frame)),
    });
    name.or_else(|| frames.last().map(offset_of))
        .unwrap_or_default()
}

/// The innermost line of the program. If the thread is inside libfabric, its place there comes first.
fn name_of_stack(frames: &[Frame]) -> String {
    let innermost = |frames: &[Frame]| {
        let line = frames.iter().find_map(|frame| match line_of(frame) {
            Line::Known(line) => Some(line),
            _ => None,
        });
        line.or_else(|| Some(name_of_call(frames)).filter(|name| !name.is_empty()))
    };
    let (inside, outside) = frames.split_at(
        frames
            .iter()
            .take_while(|frame| is_libfabric(frame))
            .count(),
    );
    [innermost(inside), innermost(outside)]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(", called from ")
}

fn shorten(source: &str) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let relative = Path::new(source).strip_prefix(here).ok();
    relative.map_or_else(|| source.to_owned(), |path| path.display().to_string())
}
