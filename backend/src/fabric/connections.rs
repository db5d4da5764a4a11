//! Connected endpoints: event queues, listeners and requests.

use std::ptr::null_mut;

use muslin_sys as sys;
use muslin_transport::{
    Code, DomainId, EndpointId, EndpointType, EqId, Error, Event, EventKind, Info, ListenerId,
    Object, RequestId, Result,
};

use super::info::RawInfo;
use super::objects::{Eq, Listener, Padded, Request, Role};
use super::returned::require;
use super::state::Fabric;

/// Far above any provider's `FI_OPT_CM_DATA_SIZE`.
const MAX_DATA: usize = 4096;

#[repr(C)]
struct EventBuffer {
    entry: sys::fi_eq_cm_entry,
    data: [u8; MAX_DATA],
}

impl Fabric {
    pub fn open_eq(&mut self, domain: DomainId) -> Result<EqId> {
        let fabric = self.domains.get(domain.0, "fi_eq_open")?.fabric;
        let open = |wait_obj| {
            let (mut attr, mut eq) = (
                sys::fi_eq_attr {
                    wait_obj,
                    ..Default::default()
                },
                null_mut(),
            );
            // SAFETY: the fabric is open.
            unsafe {
                invoke!(
                    self.activity,
                    "fi_eq_open",
                    (*fabric).ops,
                    eq_open(fabric, &mut attr, &mut eq, null_mut())
                )
            }
            .opened(eq)
        };
        // A wait object makes some providers start a thread, so try without one first.
        let (fid, can_wait) = (self.open_waitable(open))
            .or_else(|_| open(sys::FI_WAIT_UNSPEC).map(|fid| (fid, false)))?;
        // SAFETY: it has just been opened with a wait descriptor.
        let descriptor = can_wait
            .then(|| unsafe { self.wait_descriptor(fid.cast()) })
            .flatten();
        Ok(EqId(self.eqs.insert(Eq {
            fid,
            domain,
            descriptor,
        })))
    }

    pub fn eq_read(&mut self, id: EqId) -> Result<Option<Event>> {
        let fid = self.eqs.get(id.0, "fi_eq_read")?.fid;
        let mut buffer = EventBuffer {
            entry: sys::fi_eq_cm_entry::ZERO,
            data: [0; MAX_DATA],
        };
        let (mut event, room) = (0, size_of::<EventBuffer>());
        // SAFETY: the queue is open, and the buffer has that room.
        let returned = unsafe {
            invoke!(
                self.activity,
                "fi_eq_read",
                (*fid).ops,
                read(fid, &mut event, (&raw mut buffer).cast(), room, 0)
            )
        };
        if returned.is(Code::EAVAIL) {
            return self.eq_read_error(id);
        } else if returned.is(Code::EAGAIN) || returned.value == 0 {
            return Ok(None);
        }
        let len = returned
            .count()?
            .min(room)
            .saturating_sub(size_of::<sys::fi_eq_cm_entry>());
        let object = self.object_at(buffer.entry.fid);
        self.activity.advance();
        let kind = match event {
            sys::FI_CONNECTED => Some(EventKind::Connected),
            sys::FI_SHUTDOWN => Some(EventKind::Shutdown),
            // SAFETY: the info of a request is the reader's to free.
            sys::FI_CONNREQ => unsafe { RawInfo::adopt(self.library, buffer.entry.info) }
                .and_then(|raw| self.note_request(object?, raw)),
            _ => None,
        };
        match kind {
            Some(kind) => Ok(Some(Event::new(kind, object, buffer.data[..len].to_vec()))),
            // Skip a request to a closed listener, or an event of a call that Muslin never makes.
            None => self.eq_read(id),
        }
    }

    fn eq_read_error(&mut self, id: EqId) -> Result<Option<Event>> {
        let fid = self.eqs.get(id.0, "fi_eq_readerr")?.fid;
        let mut padded = Padded::<sys::fi_eq_err_entry>::default();
        // SAFETY: the queue is open. With no `err_data_size` the provider lends its own buffer.
        let returned = unsafe {
            invoke!(
                self.activity,
                "fi_eq_readerr",
                (*fid).ops,
                readerr(fid, (&raw mut padded).cast(), 0)
            )
        };
        if returned.is(Code::EAGAIN) || returned.count()? == 0 {
            return Ok(None);
        }
        let entry = padded.0;
        let mut data = Vec::new();
        if !entry.err_data.is_null() {
            let len = entry.err_data_size.min(MAX_DATA);
            // SAFETY: the provider's buffer is valid until the queue's next read.
            data.extend(unsafe { std::slice::from_raw_parts(entry.err_data.cast::<u8>(), len) });
        }
        self.activity.advance();
        Ok(Some(Event::new(
            EventKind::Error(Code(entry.err)),
            self.object_at(entry.fid),
            data,
        )))
    }

    /// Finds the endpoint or listener with this `fid`, without dereferencing the pointer.
    fn object_at(&self, fid: *mut sys::fid) -> Option<Object> {
        let endpoint = self
            .endpoints
            .iter()
            .find(|(_, endpoint)| endpoint.fid.cast() == fid);
        let listener = self
            .listeners
            .iter()
            .find(|(_, listener)| listener.fid.cast() == fid);
        (endpoint.map(|(id, _)| Object::Endpoint(EndpointId(id))))
            .or(listener.map(|(id, _)| Object::Listener(ListenerId(id))))
    }

    fn note_request(&mut self, object: Object, mut raw: RawInfo) -> Option<EventKind> {
        let Object::Listener(listener) = object else {
            return None;
        };
        let own = &self.listeners.find(listener.0)?.granted;
        let mut granted = raw.describe(own.api)?;
        // Providers fill in a request's info themselves, and some leave their name out.
        (granted.provider, granted.entry) = (own.provider.clone(), own.entry);
        granted.fabric.clone_from(&own.fabric);
        let mut info = granted.clone();
        info.request = Some(RequestId(self.requests.insert(Request {
            listener,
            raw,
            granted,
        })));
        Some(EventKind::Request(Box::new(info)))
    }

    pub fn listen(&mut self, domain: DomainId, info: &Info, eq: EqId) -> Result<ListenerId> {
        const CALL: &str = "fi_passive_ep";
        require(
            info.request.is_none(),
            CALL,
            Code::EINVAL,
            "the info is a request's",
        )?;
        let (raw, granted) = self.raw_info(info, CALL)?;
        self.guard(
            granted.endpoint == EndpointType::Msg,
            CALL,
            Code::ENOSYS,
            "only FI_EP_MSG listens",
        )?;
        let (fabric, queue) = (
            self.domain_for(domain, &granted, CALL)?.fabric,
            self.eqs.get(eq.0, CALL)?,
        );
        self.guard(
            queue.domain == domain,
            CALL,
            Code::EDOMAIN,
            "the event queue is another fabric's",
        )?;
        let mut pep = null_mut();
        // SAFETY: the fabric and the queue are open, and nothing else sees the listener if it fails.
        let fid = unsafe {
            let opened = invoke!(
                self.activity,
                "fi_passive_ep",
                (*fabric).ops,
                passive_ep(fabric, raw.as_ptr(), &mut pep, null_mut())
            );
            let fid = opened.opened(pep)?;
            invoke!(
                self.activity,
                "fi_pep_bind",
                (*fid).fid.ops,
                bind(fid.cast(), queue.fid.cast(), 0)
            )
            .ok()
            .and_then(|()| invoke!(self.activity, "fi_listen", (*fid).cm, listen(fid)).ok())
            .inspect_err(|_| _ = self.close_fid(fid.cast()))?;
            fid
        };
        Ok(ListenerId(self.listeners.insert(Listener {
            fid,
            domain,
            eq,
            granted,
            _raw: raw,
        })))
    }

    pub fn connect(
        &mut self,
        id: EndpointId,
        name: &[u8],
        data: &[u8],
        rank: Option<usize>,
    ) -> Result {
        const CALL: &str = "fi_connect";
        let padded = self.padded_name(self.endpoints.get(id.0, CALL)?.domain, name, CALL)?;
        self.ready_as(Role::Connector, id, data, CALL)?;
        self.replace_placeholder(id, name)?;
        let fid = self.endpoints.get(id.0, CALL)?.fid;
        let (name, bytes) = (padded.as_ptr().cast(), data.as_ptr().cast());
        // SAFETY: the endpoint is open, the name is padded, and the data is copied during the call.
        unsafe {
            invoke!(
                self.activity,
                "fi_connect",
                (*fid).cm,
                connect(fid, name, bytes, data.len())
            )
        }
        .ok()?;
        let endpoint = self.endpoints.get_mut(id.0, CALL)?;
        (endpoint.role, endpoint.peer_rank) = (Role::Started, rank);
        Ok(())
    }

    pub fn accept(&mut self, id: EndpointId, data: &[u8]) -> Result {
        let fid = self.ready_as(Role::Acceptor, id, data, "fi_accept")?;
        // SAFETY: the endpoint is open, and the data is copied during the call.
        unsafe {
            invoke!(
                self.activity,
                "fi_accept",
                (*fid).cm,
                accept(fid, data.as_ptr().cast(), data.len())
            )
        }
        .ok()?;
        self.endpoints.get_mut(id.0, "fi_accept")?.role = Role::Started;
        Ok(())
    }

    /// Checks an endpoint before it connects or accepts, and enables it, as `fi_cm(3)` promises.
    fn ready_as(
        &mut self,
        role: Role,
        id: EndpointId,
        data: &[u8],
        call: &'static str,
    ) -> Result<*mut sys::fid_ep> {
        let endpoint = self.endpoints.get(id.0, call)?;
        let (code, reason) = match endpoint.role {
            Role::Unconnected => (Code::ENOSYS, "only FI_EP_MSG connects"),
            Role::Connector => (
                Code::EOPBADSTATE,
                "the endpoint was not opened from a request",
            ),
            Role::Acceptor => (Code::EOPBADSTATE, "the endpoint was opened from a request"),
            Role::Started => (Code::EOPBADSTATE, "an endpoint connects only once"),
        };
        self.guard(endpoint.role == role, call, code, reason)?;
        let fid = endpoint.fid;
        // SAFETY: it is open, and an endpoint starts with the fields of a passive one.
        unsafe { self.check_data(fid.cast(), data, call) }?;
        if !endpoint.is_enabled {
            self.enable(id)?;
        }
        Ok(fid)
    }

    /// # Safety
    /// `fid` is open.
    unsafe fn check_data(&self, fid: *mut sys::fid_pep, data: &[u8], call: &'static str) -> Result {
        if data.is_empty() {
            return Ok(());
        }
        let (level, name) = (sys::FI_OPT_ENDPOINT, sys::FI_OPT_CM_DATA_SIZE);
        let (mut limit, mut len) = (0usize, size_of::<usize>());
        // SAFETY: the caller vouches for the object, and this option is a `size_t`.
        let asked = unsafe {
            invoke!(
                self.activity,
                "fi_getopt",
                (*fid).ops,
                getopt(fid.cast(), level, name, (&raw mut limit).cast(), &mut len)
            )
        };
        let limit = asked.ok().map_or(MAX_DATA, |()| limit);
        let reason = format!(
            "{} bytes of data exceed the provider's limit of {limit}",
            data.len()
        );
        self.guard(data.len() <= limit, call, Code::EINVAL, &reason)
    }

    pub fn reject(&mut self, listener: ListenerId, id: RequestId, data: &[u8]) -> Result {
        const CALL: &str = "fi_reject";
        let (fid, request) = (
            self.listeners.get(listener.0, CALL)?.fid,
            self.requests.get(id.0, CALL)?,
        );
        require(
            request.listener == listener,
            CALL,
            Code::EINVAL,
            "the request is another listener's",
        )?;
        let (handle, bytes) = (request.raw.head().handle, data.as_ptr().cast());
        // SAFETY: the listener is open, and the request is its own and is forgotten below.
        let returned = unsafe {
            self.check_data(fid, data, CALL)?;
            invoke!(
                self.activity,
                "fi_reject",
                (*fid).cm,
                reject(fid, handle, bytes, data.len())
            )
        };
        self.requests.remove(id.0);
        returned.ok()
    }

    pub fn shutdown(&mut self, id: EndpointId) -> Result {
        let endpoint = self.endpoints.get(id.0, "fi_shutdown")?;
        if self.is_guarded && endpoint.role != Role::Started {
            return Err(Error::refused(
                "fi_shutdown",
                Code::ENOTCONN,
                "the endpoint never connected",
            ));
        }
        let fid = endpoint.fid;
        // SAFETY: the endpoint is open.
        unsafe { invoke!(self.activity, "fi_shutdown", (*fid).cm, shutdown(fid, 0)) }.ok()
    }
}
