//! The return addresses of a stopped thread.

use std::fs::File;
use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Module, Unwinder};
use object::{Object, ObjectSection, ObjectSegment, ReadCache, ReadRef};
use procfs_core::process::{MMapPath, MemoryMap};
use rustc_hash::FxHashMap;

use super::run_dir::{LIBRARY, is_own_library};
use super::tracer::Tracee;
use super::{os, procfs};

const MOST_FRAMES: usize = 32;

type Sections = ExplicitModuleSectionInfo<Arc<[u8]>>;

/// The unwind tables of the object files met so far.
#[derive(Default)]
pub struct Stacks(FxHashMap<PathBuf, Option<Sections>>);

fn sections_in<'a>(data: impl ReadRef<'a>) -> Option<Sections> {
    let object = object::File::parse(data).ok()?;
    let range = |name| {
        object
            .section_by_name(name)
            .map(|it| it.address()..it.address() + it.size())
    };
    let bytes = |name| Some(Arc::from(object.section_by_name(name)?.data().ok()?));
    Some(Sections {
        base_svma: object.segments().next()?.address(),
        text_svma: range(".text"),
        text: None,
        stubs_svma: None,
        stub_helper_svma: None,
        got_svma: range(".got"),
        unwind_info: None,
        eh_frame_svma: range(".eh_frame"),
        eh_frame: bytes(".eh_frame"),
        eh_frame_hdr_svma: range(".eh_frame_hdr"),
        eh_frame_hdr: bytes(".eh_frame_hdr"),
        debug_frame: None,
        text_segment_svma: None,
        text_segment: None,
    })
}

fn sections_of(path: &Path) -> Option<Sections> {
    if is_own_library(path) {
        sections_in(&ReadCache::new(Cursor::new(LIBRARY)))
    } else {
        sections_in(&ReadCache::new(File::open(path).ok()?))
    }
}

impl Stacks {
    fn module_at(&mut self, maps: &[MemoryMap], address: u64) -> Option<Module<Arc<[u8]>>> {
        let map = maps
            .iter()
            .find(|map| (map.address.0..map.address.1).contains(&address))?;
        let MMapPath::Path(path) = &map.pathname else {
            return None;
        };
        let base = maps
            .iter()
            .find(|other| other.inode == map.inode && other.pathname == map.pathname)?
            .address
            .0;
        let sections = self
            .0
            .entry(path.clone())
            .or_insert_with(|| sections_of(path))
            .clone()?;
        Some(Module::new(
            String::new(),
            map.address.0..map.address.1,
            base,
            sections,
        ))
    }

    /// Innermost first. The first is one past the thread's own instruction, as the others are.
    pub fn of(&mut self, tracee: &Tracee) -> Vec<u64> {
        let Ok(it) = tracee.registers() else {
            return Vec::new();
        };
        let (maps, mut cache) = (procfs::maps(tracee.id), CacheX86_64::new());
        let mut registers = UnwindRegsX86_64::new(it.rip, it.rsp, it.rbp);
        let mut read = |address| os::read_word(tracee.id, address).map_err(drop);
        let (mut frame, mut addresses) = (
            Some(FrameAddress::from_instruction_pointer(it.rip)),
            Vec::new(),
        );
        while let Some(at) = frame.filter(|_| addresses.len() < MOST_FRAMES) {
            addresses.push(at.address_for_lookup() + 1);
            let mut unwinder = UnwinderX86_64::<_>::new();
            self.module_at(&maps, at.address_for_lookup())
                .into_iter()
                .for_each(|it| unwinder.add_module(it));
            let caller = unwinder.unwind_frame(at, &mut registers, &mut cache, &mut read);
            frame = caller
                .ok()
                .flatten()
                .and_then(FrameAddress::from_return_address);
        }
        addresses
    }
}
