//! The ranks' memory, which is other processes'.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use muslin_sim::fabric::Memory;

use super::vectors::Vectors;
use crate::linux::os::{self, Pid};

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
    pub vectors: Vectors,
}

/// A process that has ended is nobody's bad pointer: it reads as zeros, and takes any write.
fn is_fault(result: std::io::Result<()>) -> bool {
    result.is_err_and(|error| error.raw_os_error() != Some(libc::ESRCH))
}

impl Memory for Processes {
    fn read(&mut self, rank: usize, address: u64, into: &mut [u8]) -> bool {
        let Some(pid) = self.pids[rank] else {
            into.fill(0);
            return true;
        };
        self.vectors.touch(pid, rank, address);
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
        self.pids[rank].is_none_or(|pid| {
            self.vectors.touch(pid, rank, address);
            !is_fault(os::write_memory(pid, address, from))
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
