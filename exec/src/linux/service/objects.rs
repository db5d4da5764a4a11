//! The objects that a rank holds.

use std::collections::VecDeque;

use muslin_provider::protocol::{Description, Event, Fid};
use muslin_transport::{
    AvId, Code, Count, CounterId, CqId, DomainId, EndpointId, EqId, Info, ListenerId, Object,
    Registration,
};
use rustc_hash::FxHashMap;

use super::address::{Address, Format};
use super::answer::{Failure, Result};
use super::names::Lease;

pub struct Domain {
    pub id: DomainId,
    pub fabric: Fid,
    /// The number under which its NIC has its addresses.
    pub node: usize,
    pub api: u32,
    pub info: Info,
    pub format: Format,
    /// What its endpoints have, unless they bring their own.
    pub auth_key: Option<u64>,
    /// Under `FI_AV_AUTH_KEY`, the size of a key and how many an address vector takes.
    pub auth_key_limits: Option<(usize, usize)>,
}

pub struct Av {
    pub id: AvId,
    pub format: Format,
    /// Whether the provider has `FI_AV_USER_ID`.
    pub has_user_ids: bool,
    /// Whether it was opened with that flag, so that a source is unknown until it is given an id.
    pub awaits_user_ids: bool,
    pub auth_key_limits: Option<(usize, usize)>,
    /// Each key as the fabric compares it, and as it was given. Its handle is its index.
    pub auth_keys: Vec<(u64, Vec<u8>)>,
    pub key_of_addr: FxHashMap<u64, u64>,
}

impl Av {
    pub fn auth_key(&self, handle: u64) -> Result<u64> {
        let key = self.auth_keys.get(handle as usize).map(|(key, _)| *key);
        key.ok_or_else(|| Failure::invalid("fi_av_insert_auth_key gave no such handle"))
    }
}

pub struct Cq {
    pub format: Format,
    pub id: CqId,
    pub is_signalled: bool,
    pub has_wait_object: bool,
}

pub struct Counter {
    pub id: CounterId,
    /// What the program last saw.
    pub seen: Count,
    pub has_wait_object: bool,
}

pub struct Eq {
    pub id: EqId,
    /// The events of `fi_eq_write`.
    pub written: VecDeque<Event>,
}

pub struct Endpoint {
    pub id: EndpointId,
    pub format: Format,
    /// A shared receive context has no address.
    pub lease: Option<Lease>,
    /// Where `fi_connect` goes if it is given no address.
    pub destination: Option<Address>,
}

pub struct Listener {
    /// Absent until it listens.
    pub id: Option<ListenerId>,
    pub eq: Option<EqId>,
    pub info: Info,
    pub description: Description,
    /// Absent once an endpoint has taken it over.
    pub lease: Option<Lease>,
}

pub enum Held {
    Fabric {
        api: u32,
    },
    Domain(Box<Domain>),
    Av(Box<Av>),
    Cq(Cq),
    Counter(Counter),
    Eq(Eq),
    Endpoint(Box<Endpoint>),
    Listener(Box<Listener>),
    Region(Registration),
    /// Its queues and counters.
    WaitSet(Vec<Fid>),
}

impl Held {
    pub fn lease(&self) -> Option<(Format, &Lease)> {
        match self {
            Self::Endpoint(it) => Some((it.format, it.lease.as_ref()?)),
            Self::Listener(it) => Some((
                Format::from_raw(it.description.addr_format),
                it.lease.as_ref()?,
            )),
            _ => None,
        }
    }

    /// The fabric's own object, if it has one.
    pub fn object(&self) -> Option<Object> {
        Some(match self {
            Self::Fabric { .. } | Self::WaitSet(_) => return None,
            Self::Domain(domain) => Object::Domain(domain.id),
            Self::Av(av) => Object::Av(av.id),
            Self::Cq(cq) => Object::Cq(cq.id),
            Self::Counter(counter) => Object::Counter(counter.id),
            Self::Eq(eq) => Object::Eq(eq.id),
            Self::Endpoint(endpoint) => Object::Endpoint(endpoint.id),
            Self::Listener(listener) => Object::Listener(listener.id?),
            Self::Region(region) => Object::Region(region.id),
        })
    }
}

/// One rank's objects. A forked child is a rank of its own, and so holds nothing of its parent's.
#[derive(Default)]
pub struct Objects {
    pub rank: usize,
    pub host: usize,
    pub by_fid: FxHashMap<Fid, Held>,
    /// The values that the program has given to the options of the model's identity.
    pub options: FxHashMap<(Fid, String), u64>,
    /// How many endpoints have been given a name of text.
    pub text_names: usize,
}

macro_rules! accessors {
    ($($name:ident: $variant:ident($kind:ty)),*) => {$(
        pub fn $name(&mut self, fid: Fid) -> Result<&mut $kind> {
            match self.held(fid)? {
                Held::$variant(object) => Ok(object),
                _ => Err(Failure::invalid("it was given an object of another kind")),
            }
        }
    )*};
}

impl Objects {
    accessors! {
        domain: Domain(Domain), av: Av(Av), cq: Cq(Cq), counter: Counter(Counter), eq: Eq(Eq),
        endpoint: Endpoint(Endpoint), listener: Listener(Listener), wait_set: WaitSet(Vec<Fid>)
    }

    pub fn held(&mut self, fid: Fid) -> Result<&mut Held> {
        let unknown =
            || Failure::invalid("it was given an object that this process does not have open");
        self.by_fid.get_mut(&fid).ok_or_else(unknown)
    }

    pub fn api_of(&mut self, fabric: Fid) -> Result<u32> {
        match self.held(fabric)? {
            Held::Fabric { api } => Ok(*api),
            _ => Err(Code::EINVAL.into()),
        }
    }
}
