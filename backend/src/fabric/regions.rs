//! Registering memory, and keeping it for as long as an operation or a peer may touch it.

use std::os::fd::AsRawFd;
use std::ptr;
use std::ptr::null_mut;

use muslin_sys as sys;
use muslin_transport::{
    Access, Caps, Code, DomainId, EndpointId, Iface, Memory, MrMode, RegionId, RegionSpec,
    Registration, Result, Version,
};
use smallvec::SmallVec;

use super::gpu::Runtime;
use super::memory::Mapping;
use super::objects::Endpoint;
use super::operations::Stage;
use super::providers::Quirk;
use super::region_table::Region;
use super::returned::require;
use super::state::Fabric;

/// How many closed registrations, and how many bytes of them, may keep their pages pinned.
const PINNED_REGISTRATIONS: usize = 1024;
const PINNED_BYTES: usize = 1 << 30;
const CALL: &str = "fi_mr_reg";
const DMABUF_RELEASE: Version = Version(1, 20);

impl Fabric {
    pub fn register(&mut self, id: DomainId, spec: &RegionSpec) -> Result<Registration> {
        self.register_region(id, spec, None)
    }

    pub fn register_memory(
        &mut self,
        id: DomainId,
        spec: &RegionSpec,
        memory: &Memory,
    ) -> Result<Registration> {
        let is_confined = self.domains.get(id.0, CALL)?.is_confined;
        let reason = "this provider lets RMA reach any address, so the guards keep it to memory that Muslin \
            allocated; see `Libfabric::trust_remote_addresses`";
        require(
            !is_confined || !spec.access.intersects(Access::REMOTE),
            CALL,
            Code::EOPNOTSUPP,
            reason,
        )?;
        self.register_region(id, &spec.for_memory(memory), Some(memory))
    }

    fn register_region(
        &mut self,
        id: DomainId,
        spec: &RegionSpec,
        own: Option<&Memory>,
    ) -> Result<Registration> {
        let domain = self.domains.get(id.0, CALL)?;
        let (mr_mode, is_remote) = (domain.mr_mode, spec.access.intersects(Access::REMOTE));
        let is_known = Access::all().contains(spec.access);
        self.guard(
            is_known,
            CALL,
            Code::EBADFLAGS,
            "an access flag is unknown to Muslin",
        )?;
        let reason = "the provider demands FI_MR_LOCAL, so all memory must be registered";
        self.guard(
            spec.is_registered || !mr_mode.contains(MrMode::LOCAL),
            CALL,
            Code::EINVAL,
            reason,
        )?;
        let is_too_old = spec.is_dmabuf && self.library.version < DMABUF_RELEASE;
        require(
            !is_too_old,
            CALL,
            Code::EBADFLAGS,
            "FI_MR_DMABUF came with libfabric 1.20",
        )?;
        let is_bound = spec.is_registered && mr_mode.contains(MrMode::ENDPOINT);
        let endpoint = match spec.endpoint.filter(|_| is_bound) {
            Some(endpoint) => Some(self.endpoints.get(endpoint.0, CALL)?),
            None => None,
        };
        let is_here = endpoint.is_none_or(|endpoint| endpoint.domain == id);
        require(
            is_here,
            CALL,
            Code::EDOMAIN,
            "the endpoint belongs to another domain",
        )?;
        let lacks_endpoint = is_bound && is_remote && endpoint.is_none();
        let reason = "the provider demands FI_MR_ENDPOINT; use Endpoint::register";
        self.guard(!lacks_endpoint, CALL, Code::EINVAL, reason)?;
        let endpoint = endpoint.map(|endpoint| endpoint.fid);

        // A registration with the program's own key closes at once, so that the key can be reused.
        let outlives_close =
            domain.quirks.has(Quirk::ReadsClosedRegistrations) && is_remote && spec.key.is_none();
        let len = spec.len.saturating_add(spec.margin);
        let gpu = Runtime::of(spec.iface).filter(|_| !spec.is_dmabuf);
        let is_declared = spec.is_registered && domain.granted.caps.contains(Caps::HMEM);
        let reason = "a GPU's memory must be registered, in a domain with FI_HMEM";
        self.guard(gpu.is_none() || is_declared, CALL, Code::EINVAL, reason)?;
        let domain = self.domains.get_mut(id.0, CALL)?;
        let reused = (gpu.is_none() && own.is_none())
            .then(|| domain.quarantine.reuse(len))
            .flatten();
        let (memory, is_reused) = match (reused, gpu, own) {
            (Some(memory), ..) => (memory, true),
            (.., Some(memory)) => (Mapping::of_program(memory), false),
            (_, Some(runtime), _) => (Mapping::on_gpu(runtime, spec.device, len)?, false),
            _ if domain.is_confined => (Mapping::in_arena(len)?, false),
            _ => (Mapping::anywhere(len)?, false),
        };
        let fid = match spec.is_registered {
            true => self.register_mapping(id, &memory, spec)?,
            false => null_mut(),
        };
        if let Some(endpoint) = endpoint {
            // SAFETY: both are open, and nothing else has seen the registration.
            unsafe {
                self.attach(fid, endpoint)
                    .inspect_err(|_| _ = self.close_fid(fid.cast()))?
            };
        }
        // SAFETY: it is null or open. Under FI_MR_ENDPOINT the key is valid only now.
        let (mem_desc, key) = unsafe { fid.as_ref() }
            .map_or((null_mut(), sys::FI_KEY_NOTAVAIL), |it| {
                (it.mem_desc, it.key)
            });
        let start = memory.span().start;
        let region = self.regions.insert(Region {
            fid,
            domain: id,
            memory,
            descriptor: if mr_mode.contains(MrMode::LOCAL) || spec.iface != Iface::System {
                mem_desc
            } else {
                null_mut()
            },
            endpoint: endpoint.and(spec.endpoint),
            is_open: true,
            lingers: is_remote || is_reused,
            outlives_close,
            uses: 0,
            pinned_by: SmallVec::new(),
        });
        let base = if mr_mode.contains(MrMode::VIRT_ADDR) {
            start as u64
        } else {
            0
        };
        Ok(Registration::new(region, base, key))
    }

    fn register_mapping(
        &mut self,
        id: DomainId,
        memory: &Mapping,
        spec: &RegionSpec,
    ) -> Result<*mut sys::fid_mr> {
        let file = spec.is_dmabuf.then(|| memory.export()).transpose()?;
        let (start, len) = (memory.start().cast(), spec.len);
        let iov = sys::iovec {
            iov_base: start,
            iov_len: len,
        };
        let dmabuf = (file.as_ref()).map(|file| sys::fi_mr_dmabuf {
            fd: file.as_raw_fd(),
            offset: 0,
            len,
            base_addr: start,
        });
        let flags = if spec.is_dmabuf { sys::FI_MR_DMABUF } else { 0 };
        let domain = self.domains.get_mut(id.0, "fi_mr_reg")?;
        let (fid, access) = (domain.fid, spec.access.bits());
        let has_attributes = spec.is_dmabuf
            || spec.iface != Iface::System
            || domain.granted.caps.contains(Caps::HMEM);
        let mut tries_left = if spec.key.is_some() {
            0
        } else {
            self.regions.count()
        };
        loop {
            domain.next_key += 1;
            let (key, mut mr) = (spec.key.unwrap_or(domain.next_key), null_mut());
            let base = sys::fi_mr_attr {
                mr_iov: dmabuf
                    .as_ref()
                    .map_or(&raw const iov, |it| ptr::from_ref(it).cast()),
                iov_count: 1,
                access,
                requested_key: key,
                iface: spec.iface as u32,
                device: spec.device.into(),
                ..sys::fi_mr_attr::ZERO
            };
            let attr = sys::fi_mr_attr_2 {
                base,
                later: [0; 4],
            };
            // SAFETY: the domain is open, and the memory outlives the registration. `attr` is as
            // large as any release's.
            let returned = unsafe {
                match has_attributes {
                    true => invoke!(
                        self.activity,
                        "fi_mr_regattr",
                        (*fid).mr,
                        regattr(fid.cast(), (&raw const attr).cast(), flags, &mut mr)
                    ),
                    false => invoke!(
                        self.activity,
                        "fi_mr_reg",
                        (*fid).mr,
                        reg(
                            fid.cast(),
                            start,
                            len,
                            access,
                            0,
                            key,
                            0,
                            &mut mr,
                            null_mut()
                        )
                    ),
                }
            };
            // The program may have chosen our next key for another region.
            if !returned.is(Code::ENOKEY) || tries_left == 0 {
                return returned.opened(mr);
            }
            tries_left -= 1;
        }
    }

    /// # Safety
    /// Both objects are open.
    unsafe fn attach(&self, mr: *mut sys::fid_mr, endpoint: *mut sys::fid_ep) -> Result {
        // SAFETY: the caller vouches for both.
        unsafe {
            let ops = (*mr).fid.ops;
            invoke!(
                self.activity,
                "fi_mr_bind",
                ops,
                bind(mr.cast(), endpoint.cast(), 0)
            )
            .ok()?;
            invoke!(
                self.activity,
                "fi_mr_enable",
                ops,
                control(mr.cast(), sys::FI_ENABLE, null_mut())
            )
            .ok()
        }
    }

    #[inline]
    pub fn copy_out(&self, id: RegionId, offset: usize, into: &mut [u8]) -> Result {
        let from = self.regions.bytes(id, offset, into.len(), "Region::read")?;
        let memory = &self.regions.open(id, "Region::read")?.memory;
        if let Some(own) = memory.programs_own() {
            return Ok(own.read(offset, into)?);
        }
        // SAFETY: `from` is inside that memory.
        unsafe { memory.copy(from, into.as_mut_ptr(), into.len()) }
    }

    #[inline]
    pub fn copy_in(&self, id: RegionId, offset: usize, from: &[u8]) -> Result {
        let into = self
            .regions
            .bytes(id, offset, from.len(), "Region::write")?;
        let memory = &self.regions.open(id, "Region::write")?.memory;
        if let Some(own) = memory.programs_own() {
            return Ok(own.write(offset, from)?);
        }
        // SAFETY: `into` is inside that memory.
        unsafe { memory.copy(from.as_ptr(), into, from.len()) }
    }

    pub(super) fn close_region(&mut self, id: RegionId) -> Result {
        let region = self.regions.open(id, "fi_close")?;
        // A provider that was given the descriptor may use it until the operation ends.
        let is_needed =
            !region.descriptor.is_null() && (region.uses > 0 || !region.pinned_by.is_empty());
        if !is_needed {
            self.unregister(id)?;
        }
        self.regions.table.get_mut(id.0, "fi_close")?.is_open = false;
        self.free_if_unused(id);
        Ok(())
    }

    /// Closes a region's registration, if that is still open. Its memory stays.
    fn unregister(&mut self, id: RegionId) -> Result {
        let region = self.regions.table.get(id.0, "fi_close")?;
        let (fid, len) = (region.fid.cast::<sys::fid>(), region.memory.span().len());
        let domain = self.domains.find(region.domain.0);
        let has_peers = domain.is_some_and(|domain| domain.deferred.wait.is_some());
        if fid.is_null() {
            return Ok(());
        } else if region.outlives_close && has_peers {
            self.defer_registration(region.domain, fid, len);
        } else {
            // SAFETY: it is open, and is forgotten below.
            unsafe { self.close_fid(fid) }?;
        }
        self.regions.table.get_mut(id.0, "fi_close")?.fid = null_mut();
        Ok(())
    }

    /// Under `FI_MR_ENDPOINT` an endpoint closes only after its regions, while a Rust program drops
    /// its handles in any order. So their registrations close with the endpoint.
    pub(super) fn unregister_bound_regions(&mut self, id: EndpointId) -> Result {
        let table = &self.regions.table;
        let bound = table.ids_where(|region| region.endpoint == Some(id));
        let has_descriptor = |region: &RegionId| {
            let region = table.find(region.0);
            region.is_some_and(|it| it.endpoint == Some(id) && !it.descriptor.is_null())
        };
        let is_used_elsewhere = !bound.is_empty()
            && ((self.operations.pending())
                .any(|it| it.endpoint != id && it.regions.iter().any(has_descriptor))
                || (table.iter()).any(|(key, region)| {
                    region.pinned_by.iter().any(|other| *other != id)
                        && has_descriptor(&RegionId(key))
                }));
        let reason = "another endpoint's operation uses a region that is bound to this one";
        require(!is_used_elsewhere, "fi_close", Code::EBUSY, reason)?;
        (bound.into_iter()).try_for_each(|region| self.unregister(RegionId(region)))
    }

    /// Where a peer's process writes an answer straight into ours, no close stops it. So the program's
    /// own memory is never freed if a closing endpoint still awaits an answer in it.
    pub(super) fn leak_awaited_memory(&self, id: EndpointId, domain: DomainId) {
        if !self
            .domains
            .find(domain.0)
            .is_some_and(|it| it.trusts_addresses)
        {
            return;
        }
        let fetches = |call| matches!(call, "fi_read" | "fi_fetch_atomic" | "fi_compare_atomic");
        let pending = self
            .operations
            .pending()
            .filter(|it| it.endpoint == id && fetches(it.call));
        let awaited = pending
            .flat_map(|it| &it.regions)
            .filter_map(|it| self.regions.table.find(it.0));
        let unsignalled = self
            .regions
            .table
            .iter()
            .map(|(_, it)| it)
            .filter(|it| it.pinned_by.contains(&id));
        (awaited.chain(unsignalled))
            .for_each(|it| std::mem::forget(it.memory.programs_own().cloned()));
    }

    /// Drops one pending operation's use of a region.
    #[inline]
    pub(super) fn release(&mut self, id: RegionId, lingers: bool) {
        if let Some(region) = self.regions.table.find_mut(id.0) {
            region.uses -= 1;
            region.lingers |= lingers;
            if !region.is_open {
                self.free_if_unused(id);
            }
        }
    }

    /// Frees a region if neither the program nor any operation has it.
    pub(super) fn free_if_unused(&mut self, id: RegionId) {
        let is_unused =
            |region: &&Region| !region.is_open && region.uses == 0 && region.pinned_by.is_empty();
        if self.regions.table.find(id.0).filter(is_unused).is_none() || self.unregister(id).is_err()
        {
            return;
        }
        let Some(region) = self.regions.remove(id).filter(|region| region.lingers) else {
            return;
        };
        if let Some(memory) = region.memory.programs_own().cloned() {
            drop(region.memory);
            return self.lingering.add(memory, region.domain);
        }
        match self.domains.find_mut(region.domain.0) {
            Some(domain) => domain.quarantine.add(region.memory),
            None => std::mem::forget(region.memory),
        }
    }

    /// Releases an operation's regions. `lingers` says that the provider may still touch them.
    #[inline]
    pub(super) fn release_regions(&mut self, index: usize, lingers: bool) {
        while let Some(region) = self.operations.records[index].regions.pop() {
            self.release(region, lingers);
        }
    }

    /// Releases what the operations of an endpoint held, now that the provider has closed it.
    pub(super) fn forget_operations(&mut self, id: EndpointId, endpoint: &Endpoint) {
        for index in 0..self.operations.records.len() {
            let record = &mut self.operations.records[index];
            if record.endpoint != id || !(record.is_pending() || record.stage == Stage::Claimed) {
                continue;
            }
            record.stage = Stage::Orphaned;
            let cq = endpoint.cqs[usize::from(record.is_receive)];
            match cq.and_then(|(cq, _)| self.cqs.find_mut(cq.0)) {
                Some(cq) => cq.orphans.push(index),
                None => self.operations.finish(index),
            }
            self.release_regions(index, true);
        }
        for pinned in self
            .regions
            .table
            .ids_where(|region| region.pinned_by.contains(&id))
        {
            if let Some(region) = self.regions.table.find_mut(pinned) {
                region.pinned_by.retain(|endpoint| *endpoint != id);
                region.lingers = true;
            }
            self.free_if_unused(RegionId(pinned));
        }
    }

    /// Leaves a registration open. Where registrations pin memory, only the latest ones stay.
    pub(super) fn defer_registration(&mut self, id: DomainId, fid: *mut sys::fid, len: usize) {
        let Some(domain) = self.domains.find_mut(id.0) else {
            return;
        };
        let (is_pinned, deferred) = (
            domain.mr_mode.contains(MrMode::ALLOCATED),
            &mut domain.deferred,
        );
        let mut oldest = Vec::new();
        while is_pinned
            && (deferred.registrations.len() >= PINNED_REGISTRATIONS
                || deferred.registered_bytes + len > PINNED_BYTES)
            && let Some((fid, len)) = deferred.registrations.pop_front()
        {
            deferred.registered_bytes -= len;
            oldest.push(fid);
        }
        deferred.registrations.push_back((fid, len));
        deferred.registered_bytes += len;
        for fid in oldest {
            // SAFETY: it is open, and in no table.
            let _ = unsafe { self.close_fid(fid) };
        }
    }
}
