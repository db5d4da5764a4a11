//! Registering memory with a domain.

use std::os::fd::AsRawFd;
use std::ptr;
use std::ptr::null_mut;

use muslin_sys as sys;
use muslin_transport::{
    Access, Caps, Code, DomainId, Iface, Memory, MrMode, RegionSpec, Registration, Result, Version,
};
use smallvec::SmallVec;

use super::domains::Domain;
use super::endpoints::Endpoint;
use super::gpu::Runtime;
use super::invoker::Invoker;
use super::library::Library;
use super::memory::Mapping;
use super::providers::Quirk;
use super::regions::{Region, Regions};
use super::returned::require;
use super::table::Table;

const CALL: &str = "fi_mr_reg";
const DMABUF_RELEASE: Version = Version(1, 20);

/// The parts of a rank that a registration reads and changes.
pub(super) struct Registrar<'a> {
    pub invoker: &'a Invoker,
    pub library: &'static Library,
    pub endpoints: &'a Table<Endpoint>,
    pub domain: &'a mut Domain,
    pub regions: &'a mut Regions,
}

impl Registrar<'_> {
    pub fn register_memory(
        &mut self,
        id: DomainId,
        spec: &RegionSpec,
        memory: &Memory,
    ) -> Result<Registration> {
        let is_confined = self.domain.is_confined;
        let reason = "this provider lets RMA reach any address, so the guards keep it to memory that Muslin \
            allocated; see `Libfabric::trust_remote_addresses`";
        require(
            !is_confined || !spec.access.intersects(Access::REMOTE),
            CALL,
            Code::EOPNOTSUPP,
            reason,
        )?;
        self.register(id, &spec.for_memory(memory), Some(memory))
    }

    /// Registers the program's `own` memory, or else new memory.
    pub fn register(
        &mut self,
        id: DomainId,
        spec: &RegionSpec,
        own: Option<&Memory>,
    ) -> Result<Registration> {
        let domain = &*self.domain;
        let (mr_mode, is_remote) = (domain.mr_mode, spec.access.intersects(Access::REMOTE));
        let is_known = Access::all().contains(spec.access);
        self.invoker.guard(
            is_known,
            CALL,
            Code::EBADFLAGS,
            "an access flag is unknown to Muslin",
        )?;
        let reason = "the provider demands FI_MR_LOCAL, so all memory must be registered";
        self.invoker.guard(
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
        self.invoker
            .guard(!lacks_endpoint, CALL, Code::EINVAL, reason)?;
        let endpoint = endpoint.map(|endpoint| endpoint.fid);

        // A registration with the program's own key closes at once, so that the key can be reused.
        let outlives_close =
            domain.quirks.has(Quirk::ReadsClosedRegistrations) && is_remote && spec.key.is_none();
        let len = spec.len.saturating_add(spec.margin);
        let gpu = Runtime::of(spec.iface).filter(|_| !spec.is_dmabuf);
        let is_declared = spec.is_registered && domain.granted.caps.contains(Caps::HMEM);
        let reason = "a GPU's memory must be registered, in a domain with FI_HMEM";
        self.invoker
            .guard(gpu.is_none() || is_declared, CALL, Code::EINVAL, reason)?;
        let domain = &mut *self.domain;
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
            true => self.register_mapping(&memory, spec)?,
            false => null_mut(),
        };
        if let Some(endpoint) = endpoint {
            // SAFETY: both are open, and nothing else has seen the registration.
            unsafe {
                self.attach(fid, endpoint)
                    .inspect_err(|_| _ = self.invoker.close_fid(fid.cast()))?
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
        let domain = &mut *self.domain;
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
                        self.invoker.activity,
                        "fi_mr_regattr",
                        (*fid).mr,
                        regattr(fid.cast(), (&raw const attr).cast(), flags, &mut mr)
                    ),
                    false => invoke!(
                        self.invoker.activity,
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
                self.invoker.activity,
                "fi_mr_bind",
                ops,
                bind(mr.cast(), endpoint.cast(), 0)
            )
            .ok()?;
            invoke!(
                self.invoker.activity,
                "fi_mr_enable",
                ops,
                control(mr.cast(), sys::FI_ENABLE, null_mut())
            )
            .ok()
        }
    }
}
