//! Regions by id and by address, each kept for as long as an operation or a peer may touch it.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_void;
use std::ptr::null_mut;

use muslin_sys as sys;
use muslin_transport::{Buf, Code, DomainId, EndpointId, Error, MrMode, RegionId, Result, Span};
use smallvec::SmallVec;

use super::calls::Buffers;
use super::domains::Domain;
use super::invoker::Invoker;
use super::lingering::Lingering;
use super::memory::Mapping;
use super::operations::{Operation, Operations};
use super::returned::require;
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
    pub lingering: Lingering,
}

impl Regions {
    pub fn new() -> Self {
        Self {
            table: Table::new("region"),
            by_address: BTreeMap::new(),
            programs_own: BTreeSet::new(),
            recent: Cell::new(None),
            lingering: Lingering::default(),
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
    fn bytes(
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

    #[inline]
    pub fn copy_out(&self, id: RegionId, offset: usize, into: &mut [u8]) -> Result {
        let from = self.bytes(id, offset, into.len(), "Region::read")?;
        let memory = &self.open(id, "Region::read")?.memory;
        if let Some(own) = memory.programs_own() {
            return Ok(own.read(offset, into)?);
        }
        // SAFETY: `from` is inside that memory.
        unsafe { memory.copy(from, into.as_mut_ptr(), into.len()) }
    }

    #[inline]
    pub fn copy_in(&self, id: RegionId, offset: usize, from: &[u8]) -> Result {
        let into = self.bytes(id, offset, from.len(), "Region::write")?;
        let memory = &self.open(id, "Region::write")?.memory;
        if let Some(own) = memory.programs_own() {
            return Ok(own.write(offset, from)?);
        }
        // SAFETY: `into` is inside that memory.
        unsafe { memory.copy(from.as_ptr(), into, from.len()) }
    }

    /// Adds the address and descriptor of `span` to `buffers`.
    #[inline]
    pub fn add_span(
        &self,
        buffers: &mut Buffers,
        domain: DomainId,
        span: &Span,
        call: &'static str,
    ) -> Result {
        let region = self.open(span.region().id(), call)?;
        let start = region
            .memory
            .at(span.offset(), span.len())
            .filter(|_| region.domain == domain);
        let start = start.ok_or_else(|| {
            Error::refused(call, Code::EINVAL, "a region belongs to another domain")
        })?;
        let is_unregistered = region.fid.is_null() && !region.descriptor.is_null();
        let reason = "a region's registration was closed with the endpoint that it was bound to";
        require(!is_unregistered, call, Code::EINVAL, reason)?;
        let buffer = sys::iovec {
            iov_base: start.cast(),
            iov_len: span.len(),
        };
        buffers.push(buffer, region.descriptor);
        Ok(())
    }

    pub fn close(
        &mut self,
        invoker: &Invoker,
        domains: &mut Table<Domain>,
        id: RegionId,
    ) -> Result {
        let region = self.open(id, "fi_close")?;
        // A provider that was given the descriptor may use it until the operation ends.
        let is_needed =
            !region.descriptor.is_null() && (region.uses > 0 || !region.pinned_by.is_empty());
        if !is_needed {
            self.unregister(invoker, domains, id)?;
        }
        self.table.get_mut(id.0, "fi_close")?.is_open = false;
        self.free_if_unused(invoker, domains, id);
        Ok(())
    }

    /// Closes a region's registration, if that is still open. Its memory stays.
    fn unregister(
        &mut self,
        invoker: &Invoker,
        domains: &mut Table<Domain>,
        id: RegionId,
    ) -> Result {
        let region = self.table.get(id.0, "fi_close")?;
        let (fid, len) = (region.fid.cast::<sys::fid>(), region.memory.span().len());
        let domain = domains.find_mut(region.domain.0);
        let with_peers = domain.filter(|domain| domain.deferred.wait.is_some());
        if fid.is_null() {
            return Ok(());
        } else if let Some(domain) = with_peers.filter(|_| region.outlives_close) {
            let is_pinned = domain.mr_mode.contains(MrMode::ALLOCATED);
            domain
                .deferred
                .keep_registration(invoker, fid, len, is_pinned);
        } else {
            // SAFETY: it is open, and is forgotten below.
            unsafe { invoker.close_fid(fid) }?;
        }
        self.table.get_mut(id.0, "fi_close")?.fid = null_mut();
        Ok(())
    }

    /// Under `FI_MR_ENDPOINT` an endpoint closes only after its regions, while a Rust program drops
    /// its handles in any order. So their registrations close with the endpoint.
    pub fn unregister_bound(
        &mut self,
        invoker: &Invoker,
        domains: &mut Table<Domain>,
        operations: &Operations,
        id: EndpointId,
    ) -> Result {
        let table = &self.table;
        let bound = table.ids_where(|region| region.endpoint == Some(id));
        let has_descriptor = |region: &RegionId| {
            let region = table.find(region.0);
            region.is_some_and(|it| it.endpoint == Some(id) && !it.descriptor.is_null())
        };
        let is_used_elsewhere = !bound.is_empty()
            && ((operations.pending())
                .any(|it| it.endpoint != id && it.regions.iter().any(has_descriptor))
                || (table.iter()).any(|(key, region)| {
                    region.pinned_by.iter().any(|other| *other != id)
                        && has_descriptor(&RegionId(key))
                }));
        let reason = "another endpoint's operation uses a region that is bound to this one";
        require(!is_used_elsewhere, "fi_close", Code::EBUSY, reason)?;
        (bound.into_iter())
            .try_for_each(|region| self.unregister(invoker, domains, RegionId(region)))
    }

    /// Where a peer's process writes an answer straight into ours, no close stops it. So the program's
    /// own memory is never freed if a closing endpoint still awaits an answer in it.
    pub fn leak_awaited_memory(&self, operations: &Operations, id: EndpointId) {
        let fetches = |call| matches!(call, "fi_read" | "fi_fetch_atomic" | "fi_compare_atomic");
        let pending = operations
            .pending()
            .filter(|it| it.endpoint == id && fetches(it.call));
        let awaited = pending
            .flat_map(|it| &it.regions)
            .filter_map(|it| self.table.find(it.0));
        let unsignalled = self
            .table
            .iter()
            .map(|(_, it)| it)
            .filter(|it| it.pinned_by.contains(&id));
        (awaited.chain(unsignalled))
            .for_each(|it| std::mem::forget(it.memory.programs_own().cloned()));
    }

    /// Ends an operation's use of its regions. `lingers` says that the provider may still touch them.
    #[inline]
    pub fn release(
        &mut self,
        invoker: &Invoker,
        domains: &mut Table<Domain>,
        operation: &mut Operation,
        lingers: bool,
    ) {
        while let Some(id) = operation.regions.pop() {
            let Some(region) = self.table.find_mut(id.0) else {
                continue;
            };
            region.uses -= 1;
            region.lingers |= lingers;
            if !region.is_open {
                self.free_if_unused(invoker, domains, id);
            }
        }
    }

    /// Releases the regions that a closed endpoint was given in operations that are never signalled.
    pub fn unpin(&mut self, invoker: &Invoker, domains: &mut Table<Domain>, id: EndpointId) {
        for pinned in self
            .table
            .ids_where(|region| region.pinned_by.contains(&id))
        {
            if let Some(region) = self.table.find_mut(pinned) {
                region.pinned_by.retain(|endpoint| *endpoint != id);
                region.lingers = true;
            }
            self.free_if_unused(invoker, domains, RegionId(pinned));
        }
    }

    /// Frees a region if neither the program nor any operation has it.
    pub fn free_if_unused(&mut self, invoker: &Invoker, domains: &mut Table<Domain>, id: RegionId) {
        let is_unused =
            |region: &&Region| !region.is_open && region.uses == 0 && region.pinned_by.is_empty();
        if self.table.find(id.0).filter(is_unused).is_none()
            || self.unregister(invoker, domains, id).is_err()
        {
            return;
        }
        let Some(region) = self.remove(id).filter(|region| region.lingers) else {
            return;
        };
        if let Some(memory) = region.memory.programs_own().cloned() {
            drop(region.memory);
            return self.lingering.add(memory, region.domain);
        }
        match domains.find_mut(region.domain.0) {
            Some(domain) => domain.quarantine.add(region.memory),
            None => std::mem::forget(region.memory),
        }
    }
}
