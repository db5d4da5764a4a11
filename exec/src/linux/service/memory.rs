//! The ranks' memory, which is other processes'.

use std::cell::RefCell;
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use muslin_provider::protocol::FRAMES;
use muslin_sim::fabric::{Memory, Place, Protection};
use procfs_core::FromBufRead;
use procfs_core::process::{MMPermissions, MemoryMaps};

use super::places::Places;
use crate::linux::os::{self, Pid};

pub type Fabric = muslin_sim::fabric::Fabric<Processes>;

/// Bytes that the fabric put into a rank.
pub struct Delivery {
    pub rank: usize,
    pub len: usize,
    pub hash: u64,
}

#[derive(Default)]
pub struct Processes {
    /// Each rank's process, for as long as it has its address space.
    pub pids: Vec<Option<Pid>>,
    /// Present if a transcript is kept.
    pub deliveries: Option<Vec<Delivery>>,
    pub places: RefCell<Places>,
}

impl Processes {
    /// Where in its own code a rank has made a call.
    pub fn place_of(&self, rank: usize, return_addresses: [u64; FRAMES]) -> Place {
        self.places
            .borrow_mut()
            .find(rank, self.pids[rank], return_addresses)
    }
}

/// A process that has ended is nobody's bad pointer: it reads as zeros, and takes any write.
fn is_fault(result: std::io::Result<()>) -> bool {
    result.is_err_and(|error| error.raw_os_error() != Some(libc::ESRCH))
}

/// How `/proc/PID/maps` has some bytes mapped.
fn protection_in(maps: &str, address: u64, len: usize) -> Protection {
    let (mut next, mut is_writable) = (address, true);
    let access = MMPermissions::READ | MMPermissions::WRITE | MMPermissions::EXECUTE;
    for map in MemoryMaps::from_buf_read(maps.as_bytes())
        .into_iter()
        .flatten()
    {
        let (start, end) = map.address;
        if next - address < len as u64
            && (start..end).contains(&next)
            && map.perms.intersects(access)
        {
            is_writable &= map.perms.contains(MMPermissions::WRITE);
            next = end;
        }
    }
    match next - address {
        mapped if mapped < len as u64 => Protection::Hole(mapped),
        _ if is_writable => Protection::Writable,
        _ => Protection::ReadOnly,
    }
}

impl Memory for Processes {
    fn read(&mut self, rank: usize, address: u64, into: &mut [u8]) -> bool {
        let Some(pid) = self.pids[rank] else {
            into.fill(0);
            return true;
        };
        !is_fault(os::read_memory(pid, address, into))
    }

    fn write(&mut self, rank: usize, address: u64, from: &[u8]) -> bool {
        if let Some(deliveries) = &mut self.deliveries {
            let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(from);
            deliveries.push(Delivery {
                rank,
                len: from.len(),
                hash,
            });
        }
        self.pids[rank].is_none_or(|pid| !is_fault(os::write_memory(pid, address, from)))
    }

    /// This is no delivery, so the transcript leaves it out.
    fn write_context(&mut self, rank: usize, address: u64, from: &[u8]) -> bool {
        self.pids[rank].is_none_or(|pid| !is_fault(os::write_memory(pid, address, from)))
    }

    fn name_code(&self, _rank: usize, number: u64) -> Option<String> {
        self.places.borrow().name(number)
    }

    fn protection(&mut self, rank: usize, address: u64, len: usize) -> Protection {
        let maps = self.pids[rank].and_then(|pid| fs::read(format!("/proc/{pid}/maps")).ok());
        // A process that is ending has no mappings left.
        (maps.filter(|maps| !maps.is_empty())).map_or(Protection::Writable, |maps| {
            protection_in(&String::from_utf8_lossy(&maps), address, len)
        })
    }

    /// Grows only as the bytes prove to be there, since the length may be a program's garbage.
    fn append(&mut self, rank: usize, address: u64, len: usize, into: &mut Vec<u8>) -> bool {
        const CHUNK: usize = 1 << 20;
        (0..len).step_by(CHUNK).all(|done| {
            let (start, part) = (into.len(), CHUNK.min(len - done));
            into.try_reserve(part).is_ok() && {
                into.resize(start + part, 0);
                self.read(rank, address.wrapping_add(done as u64), &mut into[start..])
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_may_span_mappings_that_touch() {
        let maps =
            "1000-2000 rw-p 0 00:00 0 \n2000-3000 r--p 0 00:00 0 /a\n3000-4000 ---p 0 00:00 0 \n";
        let of = |address, len| protection_in(maps, address, len);
        assert_eq!(of(0x1800, 0x800), Protection::Writable);
        assert_eq!(of(0x1800, 0x1800), Protection::ReadOnly);
        assert_eq!(of(0x1800, 0x1801), Protection::Hole(0x1800));
        assert_eq!(of(0, usize::MAX), Protection::Hole(0));
        assert_eq!(of(0, 0), Protection::Writable);
    }
}
