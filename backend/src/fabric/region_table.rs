//! Registered regions, by id and by address.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_void;

use muslin_sys as sys;
use muslin_transport::{Buf, Code, DomainId, EndpointId, Error, RegionId, Result};
use smallvec::SmallVec;

use super::memory::Mapping;
use super::table::{Table, not_open};

pub(super) struct Region {
    /// Null once the registration is closed, or if there is none.
    pub fid: *mut sys::fid_mr,
    pub domain: DomainId,
    pub memory: Mapping,
    /// The `desc` argument of posts: null unless the provider demands `FI_MR_LOCAL`, or the memory
    /// is a device's.
    pub descriptor: *mut c_void,
    /// The endpoint that it is bound to, under `FI_MR_ENDPOINT`.
    pub endpoint: Option<EndpointId>,
    /// Whether the program still has it.
    pub is_open: bool,
    /// Whether the memory needs quarantine, since an access such as a peer's write may come unseen.
    pub lingers: bool,
    /// Whether closing the registration is deferred once the domain has peers.
    pub outlives_close: bool,
    /// How many pending operations name it.
    pub uses: u32,
    /// The endpoints that were given it in an operation that will never be signalled.
    pub pinned_by: SmallVec<[EndpointId; 2]>,
}

pub(super) struct Regions {
    pub table: Table<Region>,
    by_address: BTreeMap<usize, RegionId>,
    /// The regions of the program's own memory. They may overlap, so an address does not name one.
    programs_own: BTreeSet<RegionId>,
    /// The start and id of the region that was last located. The next entry is usually in it too.
    pub recent: Cell<Option<(usize, RegionId)>>,
}

impl Regions {
    pub fn new() -> Self {
        Self {
            table: Table::new("region"),
            by_address: BTreeMap::new(),
            programs_own: BTreeSet::new(),
            recent: Cell::new(None),
        }
    }

    #[inline]
    pub fn open(&self, id: RegionId, call: &'static str) -> Result<&Region> {
        let region = self.table.find(id.0).filter(|region| region.is_open);
        region.ok_or_else(|| not_open("region", call))
    }

    /// Finds the region that an entry's `buf` points into, without dereferencing the pointer.
    #[inline]
    pub fn locate(&self, pointer: *mut c_void) -> Buf {
        if pointer.is_null() {
            return Buf::Null;
        }
        let address = pointer.addr();
        let holds_it = |&(start, id): &(usize, RegionId)| {
            let region = self.table.find(id.0);
            region.is_some_and(|region| (start..=region.memory.span().end).contains(&address))
        };
        let found = self.recent.get().filter(holds_it).or_else(|| {
            let below = self.by_address.range(..=address).next_back();
            below.map(|(&start, &id)| (start, id)).filter(holds_it)
        });
        self.recent.set(found);
        found.map_or(Buf::Foreign, |(start, id)| Buf::In(id, address - start))
    }

    /// The same among the program's own memory. The operation's own regions come first.
    #[cold]
    pub fn locate_in_programs_own(
        &self,
        pointer: *mut c_void,
        domain: DomainId,
        posted: &[RegionId],
    ) -> Buf {
        let place = |id: &RegionId| {
            let region = self.table.find(id.0).filter(|it| it.domain == domain)?;
            let offset = pointer.addr().checked_sub(region.memory.span().start)?;
            region.memory.at(offset, 0).map(|_| Buf::In(*id, offset))
        };
        (posted.iter().chain(&self.programs_own).find_map(place)).unwrap_or(Buf::Foreign)
    }

    pub fn count(&self) -> usize {
        self.by_address.len() + self.programs_own.len()
    }

    pub fn insert(&mut self, region: Region) -> RegionId {
        let (start, is_own) = (
            region.memory.span().start,
            region.memory.programs_own().is_some(),
        );
        let id = RegionId(self.table.insert(region));
        match is_own {
            true => _ = self.programs_own.insert(id),
            false => _ = self.by_address.insert(start, id),
        }
        id
    }

    pub fn remove(&mut self, id: RegionId) -> Option<Region> {
        let region = self.table.remove(id.0)?;
        if !self.programs_own.remove(&id) {
            self.by_address.remove(&region.memory.span().start);
        }
        Some(region)
    }

    #[inline]
    pub fn bytes(
        &self,
        id: RegionId,
        offset: usize,
        len: usize,
        call: &'static str,
    ) -> Result<*mut u8> {
        let memory = &self.open(id, call)?.memory;
        memory.at(offset, len).ok_or_else(|| {
            let room = memory.span().len();
            let reason = format!("{len} bytes at offset {offset} do not fit in a region of {room}");
            Error::refused(call, Code::EINVAL, reason)
        })
    }
}
