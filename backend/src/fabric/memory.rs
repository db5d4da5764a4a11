//! Memory that a provider or a peer may touch at any time. Rust never holds a reference to it.
//!
//! Pages are given up through libc and not rustix. A provider's registration cache may learn of that
//! only by hooking libc, and would otherwise keep the old pages for a new region at the same address.

use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, ptr};

use muslin_transport::{Code, Error, Memory, Result};
use rustix::mm;
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags};
use rustix::param::page_size;

use super::gpu::Runtime;

/// Some providers copy to any address that an initiator names, whatever the key. So their regions
/// lie here in every process, far from all that the kernel places, and no other address is sent.
/// It starts below 128 GiB because valgrind maps nothing higher.
pub(super) const ARENA: Range<u64> = 80 << 30..320 << 30;

/// The memory of a region.
pub(super) struct Mapping {
    start: *mut u8,
    len: usize,
    /// The whole of it, guard pages included. It is 0 if there is nothing to free.
    outer_len: usize,
    source: Source,
}

enum Source {
    /// Zeroed pages between two inaccessible ones.
    Pages,
    Gpu(&'static Runtime),
    Program(Memory),
}

impl Mapping {
    pub fn on_gpu(runtime: &'static Runtime, device: u32, len: usize) -> Result<Self> {
        Ok(Self {
            start: runtime.allocate(device, len)?,
            len,
            outer_len: len.max(1),
            source: Source::Gpu(runtime),
        })
    }

    pub fn of_program(memory: &Memory) -> Self {
        Self {
            start: memory.as_ptr(),
            len: memory.len(),
            outer_len: 0,
            source: Source::Program(memory.clone()),
        }
    }

    pub fn is_on_gpu(&self) -> bool {
        matches!(self.source, Source::Gpu(_))
    }

    /// The program's own memory, if that is what this is.
    #[inline]
    pub fn programs_own(&self) -> Option<&Memory> {
        match &self.source {
            Source::Program(memory) => Some(memory),
            _ => None,
        }
    }

    /// # Safety
    /// One range is inside this mapping, and the other is a slice of the caller's. The mapping is
    /// not the program's own, which other threads may use.
    #[inline]
    pub unsafe fn copy(&self, from: *const u8, to: *mut u8, len: usize) -> Result {
        // SAFETY: no reference points into a mapping. A write that races with this is a device's or
        // a provider's, and at worst tears the copy.
        unsafe {
            match self.source {
                Source::Gpu(runtime) => runtime.copy(from, to, len)?,
                _ => ptr::copy_nonoverlapping(from, to, len),
            }
        }
        Ok(())
    }

    pub fn anywhere(len: usize) -> Result<Self> {
        Self::map(len, |_| None).map_err(|error| no_memory(len, &error))
    }

    pub fn in_arena(len: usize) -> Result<Self> {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let (room, mut error) = (ARENA.end - ARENA.start, io::ErrorKind::OutOfMemory.into());
        // After the arena has wrapped around, an address may still be in use, so each try skips
        // further.
        for skip in (0..256)
            .map(|tries| tries << 22)
            .filter(|_| len as u64 <= room)
        {
            let place = |outer_len| {
                let offset = NEXT.fetch_add(skip + outer_len, Ordering::Relaxed) + skip;
                Some((ARENA.start + offset as u64 % room) as usize)
            };
            match Self::map(len, place) {
                Ok(mapping) if mapping.span().end as u64 <= ARENA.end => return Ok(mapping),
                Ok(_) => {}
                Err(taken) if taken.kind() == io::ErrorKind::AlreadyExists => {}
                Err(other) => {
                    error = other;
                    break;
                }
            }
        }
        Err(no_memory(len, &error))
    }

    fn map(len: usize, place: impl Fn(usize) -> Option<usize>) -> io::Result<Self> {
        let page = page_size();
        let outer_len = (len.checked_next_multiple_of(page))
            .and_then(|len| len.checked_add(2 * page))
            .ok_or(io::ErrorKind::OutOfMemory)?;
        let address = place(outer_len);
        let flags = address.map_or(MapFlags::PRIVATE, |_| {
            MapFlags::PRIVATE | MapFlags::FIXED_NOREPLACE
        });
        let hint = ptr::without_provenance_mut(address.unwrap_or(0));
        // SAFETY: these flags replace no mapping.
        let outer = unsafe { mm::mmap_anonymous(hint, outer_len, ProtFlags::empty(), flags) }?;
        let mapping = Self {
            start: outer.cast::<u8>().wrapping_add(page),
            len,
            outer_len,
            source: Source::Pages,
        };
        if address.is_some() && outer != hint {
            // Kernels before 4.17 take the address as a mere hint.
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        mapping.allow_access().map(|()| mapping)
    }

    fn allow_access(&self) -> io::Result<()> {
        let len = self.len.next_multiple_of(page_size());
        // SAFETY: the range lies inside the mapping.
        Ok(unsafe {
            mm::mprotect(
                self.start.cast(),
                len,
                MprotectFlags::READ | MprotectFlags::WRITE,
            )
        }?)
    }

    /// Moves unused memory into a file, and returns that file to stand for a dmabuf.
    #[cfg(target_os = "linux")]
    pub fn export(&self) -> Result<OwnedFd> {
        let len = self.len.next_multiple_of(page_size());
        let export = || {
            let file = rustix::fs::memfd_create("muslin-dmabuf", rustix::fs::MemfdFlags::CLOEXEC)?;
            rustix::fs::ftruncate(&file, len as u64)?;
            let (access, flags) = (
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::SHARED | MapFlags::FIXED,
            );
            // SAFETY: the range is this mapping's own, and no reference points into it.
            unsafe { mm::mmap(self.start.cast(), len, access, flags, &file, 0) }?;
            io::Result::Ok(file)
        };
        export().map_err(|error| no_memory(len, &error))
    }

    #[cfg(not(target_os = "linux"))]
    pub fn export(&self) -> Result<OwnedFd> {
        Err(Error::refused(
            "fi_mr_regattr",
            Code::ENOSYS,
            "only Linux has dmabufs",
        ))
    }

    /// The most bytes that it has room for.
    pub fn capacity(&self) -> usize {
        self.outer_len - 2 * page_size()
    }

    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start
    }

    #[inline]
    pub fn span(&self) -> Range<usize> {
        self.start.addr()..self.start.addr() + self.len
    }

    /// The address of `len` bytes at `offset`, if they are all inside.
    #[inline]
    pub fn at(&self, offset: usize, len: usize) -> Option<*mut u8> {
        (offset.checked_add(len)? <= self.len).then(|| self.start.wrapping_add(offset))
    }

    /// Leaves it mapped for ever.
    pub fn leak(&mut self) {
        self.outer_len = 0;
    }

    /// Gives the pages back to the system, and keeps the addresses valid. The guard pages go too, so
    /// that the kernel joins it to retired neighbours: it allows a process only so many mappings.
    pub fn retire(&self) {
        // The kernel refuses before it changes anything if it is out of mappings.
        let _ = self.replace(ProtFlags::READ | ProtFlags::WRITE, MapFlags::NORESERVE);
    }

    /// Reuses a retired mapping for `len` zeroed bytes.
    pub fn renew(&mut self, len: usize) -> io::Result<()> {
        assert!(len <= self.capacity());
        self.replace(ProtFlags::empty(), MapFlags::empty())?;
        self.len = len;
        self.allow_access()
    }

    /// Atomically replaces the whole mapping with fresh pages.
    fn replace(&self, access: ProtFlags, flags: MapFlags) -> io::Result<()> {
        let outer = self.start.wrapping_sub(page_size()).cast();
        let flags = flags | MapFlags::PRIVATE | MapFlags::FIXED;
        // SAFETY: the range is this mapping's own, and no reference points into it.
        unsafe {
            libc::madvise(outer, self.outer_len, libc::MADV_DONTNEED);
            mm::mmap_anonymous(outer, self.outer_len, access, flags)
        }?;
        Ok(())
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.outer_len == 0 {
            return;
        } else if let Source::Gpu(runtime) = self.source {
            // SAFETY: it came from that runtime. Owners drop it once no provider can reach it.
            return unsafe { runtime.free(self.start) };
        }
        // SAFETY: this is the range that `map` got. Owners drop it once no provider can reach it.
        unsafe { libc::munmap(self.start.wrapping_sub(page_size()).cast(), self.outer_len) };
    }
}

/// Gives the system the whole pages of memory that the program has let go of, and keeps their
/// addresses valid. False if the program still has the memory, or its contents may matter.
pub(super) fn discard_if_abandoned(memory: &mut Memory) -> bool {
    let Some(bytes) = memory.abandoned_bytes() else {
        return false;
    };
    let skipped = bytes.addr().next_multiple_of(page_size()) - bytes.addr();
    let len = bytes.len().saturating_sub(skipped) / page_size() * page_size();
    let start = bytes.cast::<u8>().wrapping_add(skipped);
    // SAFETY: the range lies inside plain bytes that nobody else has, which may as well be zeros.
    unsafe { libc::madvise(start.cast(), len, libc::MADV_DONTNEED) };
    true
}

fn no_memory(len: usize, error: &io::Error) -> Error {
    Error::refused(
        "mmap",
        Code::ENOMEM,
        format!(
            "cannot map {len} bytes: {error}. Each region also takes two of the process's vm.max_map_count mappings"
        ),
    )
}

/// Removes the files that the shm provider made for a process that could not close its endpoints.
/// It names them `PID:UID:INDEX`.
pub(crate) fn remove_shm_files(pid: u32) {
    let prefix = format!("{pid}:{}:", rustix::process::getuid().as_raw());
    for file in std::fs::read_dir("/dev/shm")
        .into_iter()
        .flatten()
        .flatten()
    {
        if file.file_name().to_string_lossy().starts_with(&prefix) {
            let _ = std::fs::remove_file(file.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use super::*;

    /// Has the kernel read the byte, since it answers `EFAULT` where we would crash.
    fn is_readable(address: *const u8) -> bool {
        let (_reader, writer) = io::pipe().unwrap();
        // SAFETY: the kernel checks the address.
        unsafe { libc::write(writer.as_raw_fd(), address.cast(), 1) == 1 }
    }

    #[test]
    fn guard_pages_lie_on_both_sides() {
        let len = page_size();
        for mapping in [
            Mapping::anywhere(len).unwrap(),
            Mapping::in_arena(len).unwrap(),
        ] {
            let readable = [-1, 0, len as isize - 1, len as isize]
                .map(|offset| is_readable(mapping.start().wrapping_offset(offset)));
            assert_eq!(readable, [false, true, true, false]);
        }
    }

    #[test]
    fn an_absurd_length_is_an_error() {
        for len in [usize::MAX, 1 << 60] {
            assert_eq!(
                Mapping::anywhere(len).err().unwrap().code(),
                Some(Code::ENOMEM)
            );
            assert_eq!(
                Mapping::in_arena(len).err().unwrap().code(),
                Some(Code::ENOMEM)
            );
        }
    }
}
