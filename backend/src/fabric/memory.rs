//! Memory that a provider or a peer may touch at any time. Rust never holds a reference to it.

use std::io;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};

use muslin_transport::{Code, Error, Result};

/// Some providers copy to any address that an initiator names, whatever the key. So their regions
/// lie here in every process, far from all that the kernel places, and no other address is sent.
/// It starts below 128 GiB because valgrind maps nothing higher.
pub(super) const ARENA: Range<u64> = 80 << 30..320 << 30;

const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

/// Zeroed pages between two inaccessible ones.
pub(super) struct Mapping {
    start: *mut u8,
    len: usize,
    /// The whole of it, guard pages included.
    outer_len: usize,
}

impl Mapping {
    pub fn anywhere(len: usize) -> Result<Self> {
        Self::map(len, |_| None).map_err(|error| no_memory(len, &error))
    }

    pub fn in_arena(len: usize) -> Result<Self> {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let (room, mut error) = (ARENA.end - ARENA.start, io::ErrorKind::OutOfMemory.into());
        // Once the arena has wrapped round a place may still be taken, so each try skips further.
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
        let flags = libc::MAP_PRIVATE
            | libc::MAP_ANONYMOUS
            | address.map_or(0, |_| libc::MAP_FIXED_NOREPLACE);
        let hint = ptr::without_provenance_mut(address.unwrap_or(0));
        // SAFETY: these flags replace no mapping.
        let outer = unsafe { libc::mmap(hint, outer_len, libc::PROT_NONE, flags, -1, 0) };
        if outer == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let mapping = Self {
            start: outer.cast::<u8>().wrapping_add(page),
            len,
            outer_len,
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
        match unsafe { libc::mprotect(self.start.cast(), len, READ_WRITE) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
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
        let _ = self.replace(READ_WRITE, libc::MAP_NORESERVE);
    }

    /// Makes a retired mapping into a new one of `len` bytes.
    pub fn renew(&mut self, len: usize) -> io::Result<()> {
        assert!(len <= self.capacity());
        self.replace(libc::PROT_NONE, 0)?;
        self.len = len;
        self.allow_access()
    }

    /// Puts fresh pages in place of all of it, in one step.
    fn replace(&self, access: i32, flags: i32) -> io::Result<()> {
        let outer = self.start.wrapping_sub(page_size()).cast();
        let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        // SAFETY: the range is this mapping's own, and no reference points into it.
        match unsafe { libc::mmap(outer, self.outer_len, access, flags, -1, 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.outer_len == 0 {
            return;
        }
        // SAFETY: this is the range that `map` got. Owners drop it once no provider can reach it.
        unsafe { libc::munmap(self.start.wrapping_sub(page_size()).cast(), self.outer_len) };
    }
}

fn page_size() -> usize {
    // SAFETY: it only reads a setting.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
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
    // SAFETY: it has no preconditions.
    let prefix = format!("{pid}:{}:", unsafe { libc::getuid() });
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
