//! Opening, binding and enabling endpoints.

use std::ptr::null_mut;

use muslin_sys as sys;
use muslin_transport::{
    AtomicOp, Binding, Code, Datatype, DomainId, EndpointId, EndpointOption, EndpointType, Error,
    Flags, Info, Object, OpKind, Result,
};
use rustc_hash::FxHashMap;

use super::objects::{Endpoint, Placeholder, Reads, Role};
use super::providers::Quirk;
use super::returned::require;
use super::state::Fabric;

impl Fabric {
    pub fn open_endpoint(&mut self, id: DomainId, wanted: &Info) -> Result<EndpointId> {
        const CALL: &str = "fi_endpoint";
        if let Some(request) = wanted.request {
            self.requests.get(request.0, CALL)?;
        }
        let (mut raw, granted) = self.raw_info(wanted, CALL)?;
        let is_early = (self.device.quirks(&granted)).has(Quirk::NeedsDestinationAtOpen)
            && granted.endpoint == EndpointType::Msg
            && wanted.request.is_none();
        let own_address = raw.source().filter(|_| is_early).map(<[u8]>::to_vec);
        own_address
            .iter()
            .try_for_each(|address| raw.set_destination(address))?;
        let domain = self.domain_for(id, &granted, CALL)?;
        let (parent, quirks, is_confined) = (domain.fid, domain.quirks, domain.is_confined);
        let mut endpoint = null_mut();
        // A provider may free the request even if it fails.
        let request = wanted
            .request
            .and_then(|request| self.requests.remove(request.0));
        // SAFETY: the domain is open, and the info is this provider's, with a live request or none.
        let opened = unsafe {
            invoke!(
                self.activity,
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
        Ok(EndpointId(
            self.endpoints.insert(Endpoint {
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
            }),
        ))
    }

    pub fn bind(&mut self, id: EndpointId, binding: Binding) -> Result {
        const CALL: &str = "fi_ep_bind";
        let (object, flags) = target_of(binding, CALL)?;
        let (target, domain) = self.locate(object, CALL)?;
        let endpoint = self.endpoints.get(id.0, CALL)?;
        self.guard(
            domain == endpoint.domain,
            CALL,
            Code::EDOMAIN,
            "it belongs to another domain",
        )?;
        self.guard(
            !endpoint.is_enabled,
            CALL,
            Code::EOPBADSTATE,
            "the endpoint is already enabled",
        )?;
        self.guard(
            !endpoint.has_one_like(binding),
            CALL,
            Code::EINVAL,
            "one is already bound",
        )?;
        let fid = endpoint.fid;
        // SAFETY: both are open, and `close` refuses the target while the endpoint is open.
        unsafe {
            invoke!(
                self.activity,
                "fi_ep_bind",
                (*fid).fid.ops,
                bind(fid.cast(), target, flags)
            )
        }
        .ok()?;
        let endpoint = self.endpoints.get_mut(id.0, CALL)?;
        endpoint.bound.push(object);
        if let Some(placeholder) = &mut endpoint.placeholder {
            placeholder.bindings.push((target, flags));
        }
        match binding {
            Binding::Av(av) => endpoint.av = Some(av),
            Binding::Cq {
                cq,
                directions,
                selective,
            } => {
                for (slot, direction) in endpoint.cqs.iter_mut().zip([Flags::SEND, Flags::RECV]) {
                    if directions.contains(direction) {
                        *slot = Some((cq, selective));
                    }
                }
            }
            _ => {}
        }
        if let Some(reads) = endpoint.reads.clone() {
            self.count_reads(object, reads);
        }
        Ok(())
    }

    pub fn set_option(&mut self, id: EndpointId, option: EndpointOption) -> Result {
        let endpoint = self.endpoints.get_mut(id.0, "fi_setopt")?;
        let EndpointOption::MinMultiRecv(value) = option else {
            return Err(Error::call("fi_setopt", Code::ENOPROTOOPT));
        };
        if endpoint.quirks.has(Quirk::NeedsOptionsAfterEnable) && !endpoint.is_enabled {
            endpoint.late_options.push(option);
            return Ok(());
        }
        let (fid, level, name) = (
            endpoint.fid,
            sys::FI_OPT_ENDPOINT,
            sys::FI_OPT_MIN_MULTI_RECV,
        );
        let (value, len) = ((&raw const value).cast(), size_of::<usize>());
        // SAFETY: the endpoint is open, and this option is a `size_t`.
        unsafe {
            invoke!(
                self.activity,
                "fi_setopt",
                (*fid).ops,
                setopt(fid.cast(), level, name, value, len)
            )
        }
        .ok()
    }

    pub fn enable(&mut self, id: EndpointId) -> Result {
        const CALL: &str = "fi_enable";
        let endpoint = self.endpoints.get(id.0, CALL)?;
        if endpoint.is_enabled && self.is_guarded {
            return Ok(());
        }
        if endpoint.role == Role::Unconnected {
            self.guard(
                endpoint.av.is_some(),
                CALL,
                Code::ENOAV,
                "no address vector is bound",
            )?;
        } else {
            self.guard(
                endpoint.has_eq(),
                CALL,
                Code::ENOEQ,
                "no event queue is bound",
            )?;
        }
        let would_crash = endpoint.cqs[1].is_none() && endpoint.needs_receive_cq();
        let reason = "this provider crashes without a receive CQ, even if the endpoint only sends";
        self.guard(!would_crash, CALL, Code::ENOCQ, reason)?;
        let fid = endpoint.fid;
        // SAFETY: the endpoint is open.
        unsafe {
            invoke!(
                self.activity,
                "fi_enable",
                (*fid).fid.ops,
                control(fid.cast(), sys::FI_ENABLE, null_mut())
            )
        }
        .ok()?;
        let endpoint = self.endpoints.get_mut(id.0, CALL)?;
        endpoint.is_enabled = true;
        let options = std::mem::take(&mut endpoint.late_options);
        options
            .into_iter()
            .try_for_each(|option| self.set_option(id, option))
    }

    pub fn atomic_limit(
        &self,
        id: EndpointId,
        kind: OpKind,
        op: AtomicOp,
        datatype: Datatype,
    ) -> Result<usize> {
        const CALL: &str = "fi_atomicvalid";
        let fid = self.endpoints.get(id.0, CALL)?.fid;
        let (datatype, op, mut count) = (datatype as u32, op as u32, 0);
        // SAFETY: the endpoint is open.
        let returned = unsafe {
            let table = (*fid).atomic;
            match kind {
                OpKind::Atomic => invoke!(
                    self.activity,
                    "fi_atomicvalid",
                    table,
                    writevalid(fid, datatype, op, &mut count)
                ),
                OpKind::FetchAtomic => invoke!(
                    self.activity,
                    "fi_fetch_atomicvalid",
                    table,
                    readwritevalid(fid, datatype, op, &mut count)
                ),
                OpKind::CompareAtomic => invoke!(
                    self.activity,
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
}

/// What a binding attaches, and the flags with which `fi_ep_bind` is to do it.
fn target_of(binding: Binding, call: &'static str) -> Result<(Object, u64)> {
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
