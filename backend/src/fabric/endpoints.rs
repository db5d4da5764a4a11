//! Opening, binding and enabling endpoints.

use std::ptr::null_mut;

use muslin_sys as sys;
use muslin_transport::{
    AtomicOp, AvId, Binding, Code, CqId, Datatype, DomainId, EndpointOption, EndpointType, Error,
    Flags, Info, Object, OpKind, Result,
};
use rustc_hash::FxHashMap;

use super::calls::Buffers;
use super::deferred::Wait;
use super::device::Device;
use super::discovery::Request;
use super::domains::{Domain, MAX_NAME};
use super::info::RawInfo;
use super::invoker::Invoker;
use super::providers::{Quirk, Quirks};
use super::reads::{Reads, publish_reads};
use super::returned::require;
use super::table::Table;

pub(super) struct Endpoint {
    pub fid: *mut sys::fid_ep,
    pub domain: DomainId,
    /// The info that it was opened with, with each limit capped at what was granted.
    pub info: Info,
    pub rx_iov_limit: usize,
    pub is_enabled: bool,
    /// This and `is_confined` come from the domain, since shm ignores the endpoint's info for them.
    pub quirks: Quirks,
    pub is_confined: bool,
    /// Only where the guard in `contact.rs` needs it.
    pub reads: Option<Reads>,
    /// The rank that it connected to, if that is known.
    pub peer_rank: Option<usize>,
    pub role: Role,
    pub av: Option<AvId>,
    /// The transmit and the receive CQ, and whether each is selective.
    pub cqs: [Option<(CqId, bool)>; 2],
    /// All that is bound to it.
    pub bound: Vec<Object>,
    /// The operations that hold a claimed message, by their context.
    pub claims: FxHashMap<u64, usize>,
    /// Under `FI_ASYNC_IOV`, the vectors of operations whose end will not be signalled.
    pub vectors: Vec<Buffers>,
    pub placeholder: Option<Placeholder>,
    late_options: Vec<EndpointOption>,
    /// Kept alive, since some providers keep pointers into the `fi_info`.
    pub raw: RawInfo,
}

/// The bindings and receives of a placeholder endpoint, to repeat on the real one. See `placeholder.rs`.
#[derive(Default)]
pub(super) struct Placeholder {
    pub bindings: Vec<(*mut sys::fid, u64)>,
    /// Not yet posted to the provider, since closing the placeholder would cancel them.
    pub receives: Vec<(usize, Buffers, Flags)>,
}

/// An endpoint's connection state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// The endpoint is not `FI_EP_MSG`.
    Unconnected,
    /// The endpoint may call `fi_connect`.
    Connector,
    /// The endpoint was opened from a request, and may call `fi_accept`.
    Acceptor,
    /// The endpoint has called one of the two.
    Started,
}

impl Endpoint {
    /// `wanted` is the program's, and `raw` and `granted` are the provider's answer behind it.
    pub fn open(
        invoker: &Invoker,
        device: &Device,
        domains: &Table<Domain>,
        requests: &mut Table<Request>,
        id: DomainId,
        wanted: &Info,
        (mut raw, granted): (RawInfo, Info),
    ) -> Result<Self> {
        const CALL: &str = "fi_endpoint";
        let is_early = (device.quirks(&granted)).has(Quirk::NeedsDestinationAtOpen)
            && granted.endpoint == EndpointType::Msg
            && wanted.request.is_none();
        let own_address = raw.source().filter(|_| is_early).map(<[u8]>::to_vec);
        own_address
            .iter()
            .try_for_each(|address| raw.set_destination(address))?;
        let domain = domains.get(id.0, CALL)?;
        domain.check_fit(invoker, &granted, CALL)?;
        let (parent, quirks, is_confined) = (domain.fid, domain.quirks, domain.is_confined);
        let mut endpoint = null_mut();
        // A provider may free the request even if it fails.
        let request = wanted
            .request
            .and_then(|request| requests.remove(request.0));
        // SAFETY: the domain is open, and the info is this provider's, with a live request or none.
        let opened = unsafe {
            invoke!(
                invoker.activity,
                "fi_endpoint",
                (*parent).ops,
                endpoint(parent, raw.as_ptr(), &mut endpoint, null_mut())
            )
        };
        let fid = opened.opened(endpoint)?;
        let mut info = wanted.clone();
        info.inject_size = info.inject_size.min(granted.inject_size);
        info.rx_size = info.rx_size.min(granted.rx_size);
        info.iov_limit = info.iov_limit.min(granted.iov_limit);
        info.rma_iov_limit = info.rma_iov_limit.min(granted.rma_iov_limit);
        info.max_msg_size = info.max_msg_size.min(granted.max_msg_size);
        (info.mode, info.mr_mode, info.prefix_size) =
            (granted.mode, granted.mr_mode, granted.prefix_size);
        Ok(Self {
            fid,
            domain: id,
            role: match (info.endpoint, request) {
                (EndpointType::Msg, Some(_)) => Role::Acceptor,
                (EndpointType::Msg, None) => Role::Connector,
                _ => Role::Unconnected,
            },
            info,
            rx_iov_limit: raw.rx_iov_limit(),
            is_enabled: false,
            quirks,
            is_confined,
            reads: quirks
                .has(Quirk::NeedsContactFromBothSides)
                .then(Reads::default),
            peer_rank: None,
            av: None,
            cqs: [None; 2],
            bound: Vec::new(),
            claims: FxHashMap::default(),
            vectors: Vec::new(),
            placeholder: own_address.map(|_| Placeholder::default()),
            late_options: Vec::new(),
            raw,
        })
    }

    /// `target` is the object that `binding` names, with its domain.
    pub fn bind(
        &mut self,
        invoker: &Invoker,
        binding: Binding,
        (target, domain): (*mut sys::fid, DomainId),
    ) -> Result {
        const CALL: &str = "fi_ep_bind";
        let (object, flags) = target_of(binding, CALL)?;
        invoker.guard(
            domain == self.domain,
            CALL,
            Code::EDOMAIN,
            "it belongs to another domain",
        )?;
        invoker.guard(
            !self.is_enabled,
            CALL,
            Code::EOPBADSTATE,
            "the endpoint is already enabled",
        )?;
        invoker.guard(
            !self.has_one_like(binding),
            CALL,
            Code::EINVAL,
            "one is already bound",
        )?;
        let fid = self.fid;
        // SAFETY: both are open, and `close` refuses the target while the endpoint is open.
        unsafe {
            invoke!(
                invoker.activity,
                "fi_ep_bind",
                (*fid).fid.ops,
                bind(fid.cast(), target, flags)
            )
        }
        .ok()?;
        self.bound.push(object);
        if let Some(placeholder) = &mut self.placeholder {
            placeholder.bindings.push((target, flags));
        }
        match binding {
            Binding::Av(av) => self.av = Some(av),
            Binding::Cq {
                cq,
                directions,
                selective,
            } => {
                for (slot, direction) in self.cqs.iter_mut().zip([Flags::SEND, Flags::RECV]) {
                    if directions.contains(direction) {
                        *slot = Some((cq, selective));
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    pub fn set_option(&mut self, invoker: &Invoker, option: EndpointOption) -> Result {
        let EndpointOption::MinMultiRecv(value) = option else {
            return Err(Error::call("fi_setopt", Code::ENOPROTOOPT));
        };
        if self.quirks.has(Quirk::NeedsOptionsAfterEnable) && !self.is_enabled {
            self.late_options.push(option);
            return Ok(());
        }
        let (fid, level, name) = (self.fid, sys::FI_OPT_ENDPOINT, sys::FI_OPT_MIN_MULTI_RECV);
        let (value, len) = ((&raw const value).cast(), size_of::<usize>());
        // SAFETY: the endpoint is open, and this option is a `size_t`.
        unsafe {
            invoke!(
                invoker.activity,
                "fi_setopt",
                (*fid).ops,
                setopt(fid.cast(), level, name, value, len)
            )
        }
        .ok()
    }

    pub fn enable(&mut self, invoker: &Invoker) -> Result {
        const CALL: &str = "fi_enable";
        if self.is_enabled && invoker.is_guarded {
            return Ok(());
        }
        if self.role == Role::Unconnected {
            invoker.guard(
                self.av.is_some(),
                CALL,
                Code::ENOAV,
                "no address vector is bound",
            )?;
        } else {
            invoker.guard(self.has_eq(), CALL, Code::ENOEQ, "no event queue is bound")?;
        }
        let would_crash = self.cqs[1].is_none() && self.needs_receive_cq();
        let reason = "this provider crashes without a receive CQ, even if the endpoint only sends";
        invoker.guard(!would_crash, CALL, Code::ENOCQ, reason)?;
        let fid = self.fid;
        // SAFETY: the endpoint is open.
        unsafe {
            invoke!(
                invoker.activity,
                "fi_enable",
                (*fid).fid.ops,
                control(fid.cast(), sys::FI_ENABLE, null_mut())
            )
        }
        .ok()?;
        self.is_enabled = true;
        let options = std::mem::take(&mut self.late_options);
        options
            .into_iter()
            .try_for_each(|option| self.set_option(invoker, option))
    }

    pub fn atomic_limit(
        &self,
        invoker: &Invoker,
        kind: OpKind,
        op: AtomicOp,
        datatype: Datatype,
    ) -> Result<usize> {
        const CALL: &str = "fi_atomicvalid";
        let fid = self.fid;
        let (datatype, op, mut count) = (datatype as u32, op as u32, 0);
        // SAFETY: the endpoint is open.
        let returned = unsafe {
            let table = (*fid).atomic;
            match kind {
                OpKind::Atomic => invoke!(
                    invoker.activity,
                    "fi_atomicvalid",
                    table,
                    writevalid(fid, datatype, op, &mut count)
                ),
                OpKind::FetchAtomic => invoke!(
                    invoker.activity,
                    "fi_fetch_atomicvalid",
                    table,
                    readwritevalid(fid, datatype, op, &mut count)
                ),
                OpKind::CompareAtomic => invoke!(
                    invoker.activity,
                    "fi_compare_atomicvalid",
                    table,
                    compwritevalid(fid, datatype, op, &mut count)
                ),
                _ => {
                    return Err(Error::refused(
                        CALL,
                        Code::EINVAL,
                        "that kind is not an atomic",
                    ));
                }
            }
        };
        returned.ok().map(|()| count)
    }

    pub fn name(&self, invoker: &Invoker, domain: &mut Domain) -> Result<Vec<u8>> {
        invoker.guard(
            self.is_enabled,
            "fi_getname",
            Code::EOPBADSTATE,
            "the endpoint is not enabled",
        )?;
        if self.quirks.has(Quirk::SharesMappings) {
            domain.deferred.wait = Some(Wait::ForPeers);
        }
        // SAFETY: it is open, and an endpoint starts with the fields of a passive one.
        let name = unsafe { name_of(invoker, self.fid.cast()) }?;
        if let Some(reads) = &self.reads {
            publish_reads(&name, reads);
        }
        if self.quirks.has(Quirk::SharesMappings) {
            domain.neighbours.note_own_name(&name);
        }
        Ok(name)
    }

    fn needs_receive_cq(&self) -> bool {
        self.quirks.has(Quirk::NeedsReceiveCq)
            || self.quirks.has(Quirk::NeedsReceiveCqWithoutCqData) && self.info.cq_data_size == 0
    }

    fn has_eq(&self) -> bool {
        self.bound
            .iter()
            .any(|object| matches!(object, Object::Eq(_)))
    }

    fn has_one_like(&self, binding: Binding) -> bool {
        match binding {
            Binding::Av(_) => self.av.is_some(),
            Binding::Eq(_) => self.has_eq(),
            Binding::Cq { directions, .. } => (self.cqs.iter().zip([Flags::SEND, Flags::RECV]))
                .any(|(cq, direction)| cq.is_some() && directions.contains(direction)),
            _ => false,
        }
    }
}

/// # Safety
/// `fid` is an open listener or endpoint.
pub(super) unsafe fn name_of(invoker: &Invoker, fid: *mut sys::fid_pep) -> Result<Vec<u8>> {
    let (mut name, mut len) = (vec![0; MAX_NAME], MAX_NAME);
    // SAFETY: the caller vouches for the object, and the buffer is as long as `len` says.
    unsafe {
        invoke!(
            invoker.activity,
            "fi_getname",
            (*fid).cm,
            getname(fid.cast(), name.as_mut_ptr().cast(), &mut len)
        )
    }
    .ok()?;
    name.truncate(len);
    Ok(name)
}

/// What a binding attaches, and the flags with which `fi_ep_bind` is to do it.
pub(super) fn target_of(binding: Binding, call: &'static str) -> Result<(Object, u64)> {
    Ok(match binding {
        Binding::Av(av) => (Object::Av(av), 0),
        Binding::Eq(eq) => (Object::Eq(eq), 0),
        Binding::Counter(counter, flags) => {
            (Object::Counter(counter), (flags & Flags::all()).bits())
        }
        Binding::Cq {
            cq,
            directions,
            selective,
        } => {
            let is_direction = (Flags::SEND | Flags::RECV).contains(directions);
            let reason = "a CQ is bound for FI_SEND, FI_RECV or both";
            require(is_direction, call, Code::EBADFLAGS, reason)?;
            let selective = u64::from(selective) * sys::FI_SELECTIVE_COMPLETION;
            (Object::Cq(cq), directions.bits() | selective)
        }
        _ => return Err(Error::call(call, Code::ENOSYS)),
    })
}
