//! Frames, as lines and functions. Debug information is read only for a place that is shown.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use addr2line::{Loader, demangle_auto};
use object::{Object, ReadCache};
use rustc_hash::FxHashMap;

use super::files::{Frame, Owner};
use super::{Site, Stack};

/// The source files of wrappers, whose caller is the place.
const HEADERS: [&str; 8] = [
    "/infiniband/verbs.h",
    "/rdma/rdma_verbs.h",
    "/rdma/fi_",
    "/rdma/fabric.h",
    "/usr/include/",
    "/rustc/",
    "/ompi/mpi/cxx/",
    "/mpicxx.h",
];

#[derive(Default)]
pub struct Symbols(RefCell<FxHashMap<PathBuf, Option<Rc<Loader>>>>);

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
    Known {
        line: String,
        function: Option<String>,
    },
    /// It is in a header or a language's own library.
    Wrapper,
    Unknown {
        function: Option<String>,
    },
}

fn offset_of(frame: &Frame) -> String {
    let file = frame.file.path.file_name().unwrap_or_default();
    format!("{}+{:#x}", file.display(), frame.address)
}

/// A function as its source spells it. `is_fortran` settles a name that C could have too.
fn demangled(symbol: &str, is_fortran: bool) -> String {
    // gcc adds such suffixes to its copies of a function.
    let symbol = symbol
        .split_once('.')
        .filter(|it| !it.0.starts_with("_ZN"))
        .map_or(symbol, |it| it.0);
    match symbol
        .strip_prefix("__")
        .and_then(|it| it.split_once("_MOD_"))
    {
        Some((module, procedure)) => format!("{module}::{procedure}"),
        None if symbol == "MAIN__" => "the main program".into(),
        None if is_fortran && symbol.ends_with('_') => symbol.trim_end_matches('_').into(),
        None => demangle_auto(Cow::from(symbol), None).into_owned(),
    }
}

/// A call as MPI's standard spells it, and whether it was made through Fortran's binding.
fn standard_name(symbol: &str) -> (String, bool) {
    let symbol = symbol
        .strip_prefix(['P', 'p'])
        .filter(|it| it.to_lowercase().starts_with("mpi_"))
        .unwrap_or(symbol);
    let Some(name) = symbol.strip_prefix("mpi_") else {
        return (demangled(symbol, false), false);
    };
    let name = name.trim_end_matches('_');
    let name = name.split_once("_f08").map_or(name, |(name, _)| name);
    let (first, rest) = name.split_at_checked(1).unwrap_or_default();
    (format!("MPI_{}{rest}", first.to_uppercase()), true)
}

impl Symbols {
    fn loader(&self, frame: &Frame) -> Option<Rc<Loader>> {
        let (mut loaders, path) = (self.0.borrow_mut(), &frame.file.path);
        let load = || {
            Loader::new(debug_file(path).as_deref().unwrap_or(path))
                .ok()
                .map(Rc::new)
        };
        loaders.entry(path.clone()).or_insert_with(load).clone()
    }

    /// The symbol that a frame is in. A stripped file has only the symbols that it exports.
    fn symbol(frame: &Frame) -> Option<String> {
        use object::ObjectSymbol;
        let data = ReadCache::new(File::open(&frame.file.path).ok()?);
        let object = object::File::parse(&data).ok()?;
        let holds = |it: &object::Symbol<_>| {
            (it.address()..it.address() + it.size()).contains(&frame.address)
        };
        let symbol = object
            .symbols()
            .chain(object.dynamic_symbols())
            .find(holds)?;
        symbol.name().ok().map(str::to_owned)
    }

    fn line_of(&self, frame: &Frame) -> Line {
        let (loader, mut is_wrapper) = (self.loader(frame), false);
        let mut inlined = loader
            .as_ref()
            .and_then(|it| it.find_frames(frame.address).ok());
        while let Some(it) = inlined.as_mut().and_then(|it| it.next().ok()?) {
            let Some((file, line)) = it.location.and_then(|it| it.file.zip(it.line)) else {
                break;
            };
            if !HEADERS.iter().any(|it| file.contains(it)) {
                let function = it
                    .function
                    .and_then(|it| Some(it.raw_name().ok()?.into_owned()));
                return Line::Known {
                    line: format!("{}:{line}", shorten(file)),
                    function,
                };
            }
            is_wrapper = true;
        }
        let function = Self::symbol(frame);
        // Without debug information, a wrapper that was not inlined is known by its symbol.
        let is_named_so = frame.file.owner != Owner::Libfabric
            && function
                .as_ref()
                .is_some_and(|it| it.starts_with("fi_") || it.starts_with("ibv_"));
        if is_wrapper || is_named_so {
            Line::Wrapper
        } else {
            Line::Unknown { function }
        }
    }

    /// The innermost place outside any header: a line, or else an offset. Under `wants_line`, frames
    /// without one are passed over if a later frame has one.
    fn innermost(&self, frames: &[Frame], wants_line: bool) -> Option<(String, Option<String>)> {
        let mut unknown = None;
        for frame in frames {
            match self.line_of(frame) {
                Line::Known { line, function } => return Some((line, function)),
                Line::Unknown { function } if !wants_line => {
                    return Some((offset_of(frame), function));
                }
                Line::Unknown { function } => {
                    _ = unknown.get_or_insert((offset_of(frame), function))
                }
                Line::Wrapper => {}
            }
        }
        unknown.or_else(|| Some((offset_of(frames.last()?), None)))
    }

    /// Such as `efa_rdm_ep_ctrl (libfabric.so.1+0x9a3c1)`.
    pub fn frame_name(&self, frame: &Frame) -> String {
        match self.innermost(std::slice::from_ref(frame), false) {
            Some((place, Some(function))) => format!("{} ({place})", demangled(&function, false)),
            _ => offset_of(frame),
        }
    }

    pub fn site(&self, stack: &Stack) -> Site {
        let callee = stack.entry.as_ref().and_then(|entry| {
            let by_symbol = || {
                entry
                    .linked_call()
                    .map(str::to_owned)
                    .or_else(|| Self::symbol(entry))
            };
            stack.own.first().and_then(Frame::callee).or_else(by_symbol)
        });
        let (call, is_fortran) = callee.as_deref().map(standard_name).unzip();
        let wants_line = stack.is_whole && stack.entry.is_none();
        let own = self.innermost(&stack.own, wants_line);
        let inner = self
            .innermost(&stack.in_libfabric, true)
            .map(|(place, _)| place);
        let (place, function) = own.unzip();
        Site {
            place: [inner, place]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join(", called from "),
            function: function
                .flatten()
                .map(|it| demangled(&it, is_fortran == Some(true))),
            call,
        }
    }
}

fn shorten(source: &str) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let relative = Path::new(source).strip_prefix(here).ok();
    relative.map_or_else(|| source.to_owned(), |path| path.display().to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_in_the_source() {
        let functions = [
            ("_ZN6Solver8exchangeEi", "Solver::exchange(int)"),
            ("__halo_MOD_swap", "halo::swap"),
            ("swap_", "swap"),
            ("swap.constprop.0", "swap"),
        ];
        for (symbol, name) in functions {
            assert_eq!(demangled(symbol, true), name);
        }
        for symbol in [
            "MPI_Win_fence",
            "PMPI_Win_fence",
            "mpi_win_fence_",
            "mpi_win_fence_f08ts_",
        ] {
            assert_eq!(standard_name(symbol).0, "MPI_Win_fence");
        }
    }
}
