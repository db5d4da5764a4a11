//! Event queues, listeners, and the connection requests that come to them.

use std::ptr::null_mut;

use muslin_sys as sys;
use muslin_transport::{
    Code, DomainId, EndpointId, EndpointType, EqId, Event, EventKind, Info, ListenerId, Object,
    RequestId, Result,
};

use super::discovery::Request;
use super::domains::Domain;
use super::endpoints::Endpoint;
use super::info::RawInfo;
use super::invoker::Invoker;
use super::library::Library;
use super::queues::Padded;
use super::returned::require;
use super::table::Table;
use super::waiting::{Descriptor, open_waitable, wait_descriptor};

/// Far above any provider's `FI_OPT_CM_DATA_SIZE`.
const MAX_DATA: usize = 4096;

#[repr(C)]
struct EventBuffer {
    entry: sys::fi_eq_cm_entry,
    data: [u8; MAX_DATA],
}

pub(super) struct Eq {
    pub fid: *mut sys::fid_eq,
    pub descriptor: Option<Descriptor>,
    pub domain: DomainId,
}

pub(super) struct Listener {
    pub fid: *mut sys::fid_pep,
    pub domain: DomainId,
    pub eq: EqId,
    pub granted: Info,
    /// Kept alive, since some providers keep pointers into the `fi_info`.
    _raw: RawInfo,
}

/// The objects that an event can name, and the table that takes a new request.
pub(super) struct Subjects<'a> {
    pub endpoints: &'a Table<Endpoint>,
    pub listeners: &'a Table<Listener>,
    pub requests: &'a mut Table<Request>,
}

impl Eq {
    pub fn open(invoker: &Invoker, domain: DomainId, parent: &Domain) -> Result<Self> {
        let fabric = parent.fabric;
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
                    invoker.activity,
                    "fi_eq_open",
                    (*fabric).ops,
                    eq_open(fabric, &mut attr, &mut eq, null_mut())
                )
            }
            .opened(eq)
        };
        // A wait object makes some providers start a thread, so try without one first.
        let (fid, can_wait) = (open_waitable(invoker, open))
            .or_else(|_| open(sys::FI_WAIT_UNSPEC).map(|fid| (fid, false)))?;
        // SAFETY: it has just been opened with a wait descriptor.
        let descriptor = can_wait
            .then(|| unsafe { wait_descriptor(invoker, fid.cast()) })
            .flatten();
        Ok(Self {
            fid,
            domain,
            descriptor,
        })
    }

    pub fn read(
        &self,
        invoker: &Invoker,
        library: &'static Library,
        subjects: &mut Subjects,
    ) -> Result<Option<Event>> {
        let fid = self.fid;
        let mut buffer = EventBuffer {
            entry: sys::fi_eq_cm_entry::ZERO,
            data: [0; MAX_DATA],
        };
        let (mut event, room) = (0, size_of::<EventBuffer>());
        // SAFETY: the queue is open, and the buffer has that room.
        let returned = unsafe {
            invoke!(
                invoker.activity,
                "fi_eq_read",
                (*fid).ops,
                read(fid, &mut event, (&raw mut buffer).cast(), room, 0)
            )
        };
        if returned.is(Code::EAVAIL) {
            return self.read_error(invoker, subjects);
        } else if returned.is(Code::EAGAIN) || returned.value == 0 {
            return Ok(None);
        }
        let len = returned
            .count()?
            .min(room)
            .saturating_sub(size_of::<sys::fi_eq_cm_entry>());
        let object = subjects.object_at(buffer.entry.fid);
        invoker.activity.advance();
        let kind = match event {
            sys::FI_CONNECTED => Some(EventKind::Connected),
            sys::FI_SHUTDOWN => Some(EventKind::Shutdown),
            // SAFETY: the info of a request is the reader's to free.
            sys::FI_CONNREQ => unsafe { RawInfo::adopt(library, buffer.entry.info) }
                .and_then(|raw| subjects.note_request(object?, raw)),
            _ => None,
        };
        match kind {
            Some(kind) => Ok(Some(Event::new(kind, object, buffer.data[..len].to_vec()))),
            // Skip a request to a closed listener, or an event of a call that Muslin never makes.
            None => self.read(invoker, library, subjects),
        }
    }

    fn read_error(&self, invoker: &Invoker, subjects: &Subjects) -> Result<Option<Event>> {
        let fid = self.fid;
        let mut padded = Padded::<sys::fi_eq_err_entry>::default();
        // SAFETY: the queue is open. With no `err_data_size` the provider lends its own buffer.
        let returned = unsafe {
            invoke!(
                invoker.activity,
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
        invoker.activity.advance();
        Ok(Some(Event::new(
            EventKind::Error(Code(entry.err)),
            subjects.object_at(entry.fid),
            data,
        )))
    }
}

impl Subjects<'_> {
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
}

impl Listener {
    pub fn open(
        invoker: &Invoker,
        domains: &Table<Domain>,
        eqs: &Table<Eq>,
        domain: DomainId,
        eq: EqId,
        (raw, granted): (RawInfo, Info),
    ) -> Result<Self> {
        const CALL: &str = "fi_passive_ep";
        invoker.guard(
            granted.endpoint == EndpointType::Msg,
            CALL,
            Code::ENOSYS,
            "only FI_EP_MSG listens",
        )?;
        let parent = domains.get(domain.0, CALL)?;
        parent.check_fit(invoker, &granted, CALL)?;
        let (fabric, queue) = (parent.fabric, eqs.get(eq.0, CALL)?);
        invoker.guard(
            queue.domain == domain,
            CALL,
            Code::EDOMAIN,
            "the event queue is another fabric's",
        )?;
        let mut pep = null_mut();
        // SAFETY: the fabric and the queue are open, and nothing else sees the listener if it fails.
        let fid = unsafe {
            let opened = invoke!(
                invoker.activity,
                "fi_passive_ep",
                (*fabric).ops,
                passive_ep(fabric, raw.as_ptr(), &mut pep, null_mut())
            );
            let fid = opened.opened(pep)?;
            invoke!(
                invoker.activity,
                "fi_pep_bind",
                (*fid).fid.ops,
                bind(fid.cast(), queue.fid.cast(), 0)
            )
            .ok()
            .and_then(|()| invoke!(invoker.activity, "fi_listen", (*fid).cm, listen(fid)).ok())
            .inspect_err(|_| _ = invoker.close_fid(fid.cast()))?;
            fid
        };
        Ok(Self {
            fid,
            domain,
            eq,
            granted,
            _raw: raw,
        })
    }

    pub fn reject(
        &self,
        invoker: &Invoker,
        requests: &mut Table<Request>,
        listener: ListenerId,
        id: RequestId,
        data: &[u8],
    ) -> Result {
        const CALL: &str = "fi_reject";
        let (fid, request) = (self.fid, requests.get(id.0, CALL)?);
        require(
            request.listener == listener,
            CALL,
            Code::EINVAL,
            "the request is another listener's",
        )?;
        let (handle, bytes) = (request.raw.head().handle, data.as_ptr().cast());
        // SAFETY: the listener is open, and the request is its own and is forgotten below.
        let returned = unsafe {
            check_data(invoker, fid, data, CALL)?;
            invoke!(
                invoker.activity,
                "fi_reject",
                (*fid).cm,
                reject(fid, handle, bytes, data.len())
            )
        };
        requests.remove(id.0);
        returned.ok()
    }
}

/// # Safety
/// `fid` is open.
pub(super) unsafe fn check_data(
    invoker: &Invoker,
    fid: *mut sys::fid_pep,
    data: &[u8],
    call: &'static str,
) -> Result {
    if data.is_empty() {
        return Ok(());
    }
    let (level, name) = (sys::FI_OPT_ENDPOINT, sys::FI_OPT_CM_DATA_SIZE);
    let (mut limit, mut len) = (0usize, size_of::<usize>());
    // SAFETY: the caller vouches for the object, and this option is a `size_t`.
    let asked = unsafe {
        invoke!(
            invoker.activity,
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
    invoker.guard(data.len() <= limit, call, Code::EINVAL, &reason)
}
