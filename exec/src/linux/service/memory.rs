//! The ranks' memory, which is other processes'.

use std::collections::BTreeMap;
use std::fs;
use std::hash::BuildHasher;
use std::ops::Range;

use muslin_provider::protocol::Reply;
use muslin_sim::fabric::{Memory, Place, Protection};
use muslin_transport::{Blame, Finding, Iface};
use procfs_core::FromBufRead;
use procfs_core::process::{MMPermissions, MemoryMaps};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::device_memory::DeviceMaps;
use super::old_pages::OldPages;
use super::places::{Places, Site};
use super::sanitizer;
use crate::launch::CallNumbers;
use crate::linux::os::{self, Pid};
use crate::software::TagLayout;

pub type Fabric = muslin_sim::fabric::Fabric<Processes>;

/// Bytes that the fabric put into a rank.
pub struct Delivery {
    pub rank: usize,
    pub address: u64,
    pub bytes: Vec<u8>,
    /// The rank whose memory the fabric lately read the same bytes from.
    pub sender: Option<usize>,
}

/// An access of the fabric's to memory that AddressSanitizer has poisoned.
#[derive(Clone, Copy)]
struct Poisoned {
    address: u64,
    len: usize,
    is_write: bool,
    /// Whether the rank has been told, so that it prints AddressSanitizer's own account.
    is_told: bool,
}

pub struct Processes {
    /// Each rank's process, for as long as it has its address space.
    pub pids: Vec<Option<Pid>>,
    /// For each rank that has AddressSanitizer, its first poisoned access.
    sanitized: BTreeMap<usize, Option<Poisoned>>,
    /// Present if a transcript is kept.
    pub deliveries: Option<Vec<Delivery>>,
    /// With a transcript, the rank that each recent read was of, by a hash of its bytes.
    readers: FxHashMap<u64, usize>,
    pub places: Places,
    pub devices: DeviceMaps,
    old_pages: OldPages,
    /// How the job's MPI lays out its tags.
    pub tag_layout: Option<&'static TagLayout>,
    call_numbers: CallNumbers,
    calls: u64,
}

/// A place's own number takes these many bits. Where calls are numbered, that number lies above.
const PLACE_BITS: u32 = 20;
const MOST_READS: usize = 1 << 16;

impl Processes {
    pub fn new(keeps_deliveries: bool, call_numbers: CallNumbers) -> Self {
        Self {
            pids: Vec::new(),
            sanitized: BTreeMap::new(),
            deliveries: keeps_deliveries.then(Vec::new),
            readers: FxHashMap::default(),
            places: Places::default(),
            devices: DeviceMaps::default(),
            old_pages: OldPages::default(),
            tag_layout: None,
            call_numbers,
            calls: 0,
        }
    }

    pub fn attach(&mut self, rank: usize, pid: Pid) {
        self.sanitized
            .extend(sanitizer::is_in(pid).then_some((rank, None)));
        self.pids[rank] = Some(pid);
    }

    /// Where in its own code a thread of a process has made a call of libfabric.
    pub fn place_of_call(&mut self, process: Pid, thread: Pid, return_addresses: &[u64]) -> Place {
        self.calls += 1;
        match self.places.of_call((process, thread), return_addresses) {
            Place::Code(place) if self.call_numbers != CallNumbers::None => {
                Place::Code(self.calls << PLACE_BITS | place)
            }
            place => place,
        }
    }

    /// Which call of the job a place stands for, if calls are numbered.
    pub fn call_number(&self, place: Place) -> Option<u64> {
        match place {
            Place::Code(number) => Some(number >> PLACE_BITS).filter(|call| *call > 0),
            _ => None,
        }
    }

    pub fn site(&self, place: Place) -> Option<&Site> {
        match place {
            Place::Code(number) => self.places.site(number & ((1 << PLACE_BITS) - 1)),
            _ => None,
        }
    }

    /// Whether the program's own code made a call, and no library of libfabric's, UCX's or MPI's.
    pub fn is_direct(&self, place: Place) -> bool {
        matches!(place, Place::Code(number) if self.places.is_direct(number & ((1 << PLACE_BITS) - 1)))
    }

    pub fn has_descriptor(&self, rank: usize, fd: i32) -> bool {
        self.pids[rank].is_some_and(|pid| fs::read_link(format!("/proc/{pid}/fd/{fd}")).is_ok())
    }

    pub fn is_sanitized(&self, rank: usize) -> bool {
        self.sanitized.contains_key(&rank)
    }

    /// Notes an access if it touches poisoned memory, and returns whether it does.
    fn is_poisoned(&mut self, rank: usize, address: u64, len: usize, is_write: bool) -> bool {
        let address = self.old_pages.own_address(address);
        let (Some(first), Some(pid)) = (self.sanitized.get_mut(&rank), self.pids[rank]) else {
            return false;
        };
        let poisoned = sanitizer::first_poisoned(pid, address, len);
        *first = first.or(poisoned.map(|address| Poisoned {
            address,
            len,
            is_write,
            is_told: false,
        }));
        poisoned.is_some()
    }

    /// What a rank is to be told in place of its next reply, if anything.
    pub fn take_poisoned_access(&mut self, rank: usize) -> Option<Reply> {
        let it = self
            .sanitized
            .get_mut(&rank)?
            .as_mut()
            .filter(|it| !it.is_told)?;
        it.is_told = true;
        Some(Reply::Poisoned {
            address: it.address,
            len: it.len,
            is_write: it.is_write,
        })
    }

    pub fn explain_poisoned_accesses(&self) -> Vec<Finding> {
        let explain = |(rank, access): (&usize, &Option<Poisoned>)| {
            let Poisoned { len, is_write, .. } = (*access)?;
            let verb = if is_write { "write" } else { "read" };
            let message = format!(
                "The fabric had to {verb} {len} bytes of rank {rank}'s that AddressSanitizer marks as freed or out of bounds."
            );
            let mut finding = Finding::new("bad-address", Blame::Program, message);
            finding.rank = Some(*rank);
            finding.advice =
                Some("Keep a buffer, and its context, until its operation has completed.".into());
            Some(finding)
        };
        self.sanitized.iter().filter_map(explain).collect()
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
        self.is_poisoned(rank, address, into.len(), false);
        let is_read = !is_fault(self.old_pages.read(pid, address, into));
        if self.deliveries.is_some() {
            if self.readers.len() > MOST_READS {
                self.readers.clear();
            }
            self.readers.insert(FxBuildHasher.hash_one(&*into), rank);
        }
        is_read
    }

    fn write(&mut self, rank: usize, address: u64, from: &[u8]) -> bool {
        if let Some(deliveries) = &mut self.deliveries {
            let sender = self.readers.get(&FxBuildHasher.hash_one(from)).copied();
            deliveries.push(Delivery {
                rank,
                address,
                bytes: from.to_vec(),
                sender,
            });
        }
        self.write_context(rank, address, from)
    }

    /// This is no delivery, so the transcript leaves it out.
    fn write_context(&mut self, rank: usize, address: u64, from: &[u8]) -> bool {
        // AddressSanitizer keeps its account of a freed block in that block.
        self.is_poisoned(rank, address, from.len(), true)
            || self.pids[rank].is_none_or(|pid| !is_fault(self.old_pages.write(pid, address, from)))
    }

    fn iface(&mut self, rank: usize, address: u64) -> Iface {
        self.pids[rank].map_or(Iface::System, |pid| self.devices.iface_at(pid, address))
    }

    /// The limit that the job has inherited is this machine's, and is for the command to judge.
    fn locked_limit(&self, rank: usize) -> Option<u64> {
        let own = os::locked_memory_limit_of(self.pids[rank]?);
        own.filter(|_| own != os::locked_memory_limit())
    }

    fn keep_pages(
        &mut self,
        rank: usize,
        view: Option<u64>,
        pages: Range<u64>,
        is_shared: bool,
    ) -> Option<u64> {
        self.old_pages
            .keep(self.pids[rank]?, view, pages, is_shared)
    }

    fn has_lost_pages(&mut self, rank: usize, view: u64, bytes: Range<u64>) -> bool {
        self.pids[rank].is_some_and(|pid| self.old_pages.has_lost(pid, view, bytes))
    }

    fn drop_pages(&mut self, view: u64) {
        self.old_pages.forget(view);
    }

    fn own_address(&self, address: u64) -> u64 {
        self.old_pages.own_address(address)
    }

    fn name_code(&self, _rank: usize, number: u64) -> Option<String> {
        let (name, call) = (
            self.site(Place::Code(number))?.to_string(),
            number >> PLACE_BITS,
        );
        Some(if self.call_numbers == CallNumbers::Shown && call > 0 {
            format!("{name}#{call}")
        } else {
            name
        })
    }

    fn name_tag(&self, tag: u64, ignore: u64) -> Option<String> {
        Some(self.tag_layout?.decode(tag, ignore).to_string())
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
