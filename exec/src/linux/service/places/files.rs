//! The object files of a job: where each is loaded, and what its symbols say.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use object::{
    Object, ObjectKind, ObjectSegment, ObjectSymbol, ObjectSymbolTable, ReadCache, RelocationTarget,
};
use procfs_core::process::MMapPath;
use rustc_hash::FxHashMap;

use crate::linux::os::Pid;
use crate::linux::procfs;
use crate::linux::run_dir::is_own_library;
use crate::software::SOFTWARE;

/// Whose code a frame is.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Owner {
    Program,
    Libfabric,
    /// MPI or the like.
    Middleware,
    /// A library that only carries the program's calls.
    Runtime,
}

pub struct ObjectFile {
    pub path: PathBuf,
    pub owner: Owner,
    /// Whether its addresses are absolute.
    is_fixed: bool,
    /// If MPI is linked into it, the start, end and name of each of MPI's calls, in order.
    linked_calls: Vec<(u64, u64, String)>,
}

/// An address relative to an object file.
#[derive(Clone)]
pub struct Frame {
    pub file: Rc<ObjectFile>,
    pub address: u64,
}

impl Frame {
    pub fn key(&self) -> (usize, u64) {
        (Rc::as_ptr(&self.file).addr(), self.address)
    }

    /// Whether it is in libfabric, or in a provider that libfabric has loaded.
    pub fn is_providers(&self) -> bool {
        self.file.owner == Owner::Libfabric
            || self
                .file
                .path
                .as_os_str()
                .as_encoded_bytes()
                .ends_with(b"-fi.so")
    }

    pub fn has_linked_calls(&self) -> bool {
        !self.file.linked_calls.is_empty()
    }

    /// The call of a linked-in MPI that this frame is in.
    pub fn linked_call(&self) -> Option<&str> {
        let calls = &self.file.linked_calls;
        let (_, end, name) = calls[..calls.partition_point(|it| it.0 <= self.address)].last()?;
        (self.address < *end).then_some(name)
    }

    /// The function that the instruction which ends here calls, if that is by name. The callee's
    /// own frame would not do: a tail call leaves none.
    pub fn callee(&self) -> Option<String> {
        const DIRECT_CALL: u8 = 0xe8;
        const CALL_THROUGH_TABLE: [u8; 2] = [0xff, 0x15];
        let data = ReadCache::new(File::open(&self.file.path).ok()?);
        let object = object::File::parse(&data).ok()?;
        let code = |at, len| {
            object
                .segments()
                .find_map(|it| it.data_range(at, len).ok()?)
        };
        let (call, offset) = code(self.address.checked_sub(5)?, 6)?.split_last_chunk()?;
        let target = (self.address + 1).wrapping_add_signed(i32::from_le_bytes(*offset).into());
        let slot = match call {
            [_, DIRECT_CALL] => {
                if let Some(name) = (Self {
                    address: target,
                    ..self.clone()
                })
                .linked_call()
                {
                    return Some(name.into());
                }
                let stub = Decoder::with_ip(64, code(target, 11)?, target, DecoderOptions::NONE);
                let jump = stub
                    .into_iter()
                    .find(|it| it.mnemonic() != Mnemonic::Endbr64)?;
                Some(jump)
                    .filter(|it| it.mnemonic() == Mnemonic::Jmp)?
                    .ip_rel_memory_address()
            }
            _ if call == CALL_THROUGH_TABLE => target,
            _ => return None,
        };
        let (_, relocation) = object.dynamic_relocations()?.find(|(at, _)| *at == slot)?;
        let RelocationTarget::Symbol(index) = relocation.target() else {
            return None;
        };
        let symbol = object.dynamic_symbol_table()?.symbol_by_index(index).ok()?;
        symbol.name().ok().map(str::to_owned)
    }
}

impl ObjectFile {
    fn open(path: &Path) -> Self {
        let libraries = &SOFTWARE.libraries;
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        let owner = match () {
            () if name.starts_with(b"libfabric.so") => Owner::Libfabric,
            () if is_own_library(path) || libraries.is_runtime(path) => Owner::Runtime,
            () if libraries.is_middleware(path) => Owner::Middleware,
            () => Owner::Program,
        };
        let mut file = Self {
            path: path.into(),
            owner,
            is_fixed: false,
            linked_calls: Vec::new(),
        };
        let data = File::open(path).ok().filter(|_| owner == Owner::Program);
        // SAFETY: the file is mapped into the job too, whose own code it is, and is only read.
        let data = data.and_then(|it| unsafe { memmap2::Mmap::map(&it) }.ok());
        let Some(object) = data.as_deref().and_then(|it| object::File::parse(it).ok()) else {
            return file;
        };
        file.is_fixed = object.kind() == ObjectKind::Executable;
        let defined = || {
            let symbols = object.symbols().filter(ObjectSymbol::is_definition);
            symbols.filter_map(|it| Some((it.address(), it.address() + it.size(), it.name().ok()?)))
        };
        if defined().any(|it| libraries.linked_if_defined.iter().any(|name| name == it.2)) {
            let calls = defined().filter(|it| libraries.is_call(it.2));
            file.linked_calls = calls
                .map(|(start, end, name)| (start, end, name.into()))
                .collect();
            file.linked_calls.sort_unstable();
        }
        file
    }
}

struct Mapping {
    range: std::ops::Range<u64>,
    base: u64,
    file: Rc<ObjectFile>,
}

#[derive(Default)]
pub struct ObjectFiles {
    files: FxHashMap<PathBuf, Rc<ObjectFile>>,
    /// Each process's code, as it was when an address last fell outside it.
    mappings: FxHashMap<Pid, Vec<Mapping>>,
}

impl ObjectFiles {
    fn read_mappings(&mut self, thread: Pid, addresses: &[u64]) -> Vec<Mapping> {
        let (maps, mut mappings) = (procfs::maps(thread), Vec::new());
        for map in &maps {
            let range = map.address.0..map.address.1;
            let is_wanted = addresses
                .iter()
                .any(|it| range.contains(&it.wrapping_sub(1)));
            if let (MMapPath::Path(path), true) = (&map.pathname, is_wanted) {
                let file = self.files.entry(path.clone());
                let file = file
                    .or_insert_with(|| Rc::new(ObjectFile::open(path)))
                    .clone();
                let first = maps
                    .iter()
                    .find(|it| it.pathname == map.pathname)
                    .unwrap_or(map);
                let base = if file.is_fixed { 0 } else { first.address.0 };
                mappings.push(Mapping { range, base, file });
            }
        }
        mappings
    }

    /// The frames of some return addresses, up to the first that is in no file.
    pub fn frames(&mut self, (process, thread): (Pid, Pid), addresses: &[u64]) -> Vec<Frame> {
        let find = |mappings: &[Mapping], address: &u64| {
            // A return address is that of the instruction after the call.
            let address = address.checked_sub(1)?;
            let it = mappings.iter().rfind(|it| it.range.contains(&address))?;
            Some(Frame {
                file: it.file.clone(),
                address: address - it.base,
            })
        };
        let mut mappings = self.mappings.remove(&process).unwrap_or_default();
        if addresses.iter().any(|it| find(&mappings, it).is_none()) {
            let new = self.read_mappings(thread, addresses);
            mappings.retain(|old| new.iter().all(|it| it.range != old.range));
            mappings.extend(new);
        }
        let frames = addresses
            .iter()
            .map_while(|it| find(&mappings, it))
            .collect();
        self.mappings.insert(process, mappings);
        frames
    }

    pub fn forget(&mut self, process: Pid) {
        self.mappings.remove(&process);
    }
}
