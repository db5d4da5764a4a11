//! The objects that a rank holds.

use std::collections::VecDeque;

use muslin_provider::protocol::{Address, Description, Event, Fid};
use muslin_transport::{
    AvId, Code, Count, CounterId, CqId, DomainId, EndpointId, EqId, Info, ListenerId, Object,
    Registration,
};
use rustc_hash::FxHashMap;

use super::answer::{Failure, Result};

pub struct Domain {
    pub id: DomainId,
    pub fabric: Fid,
    pub api: u32,
    pub info: Info,
}

pub struct Cq {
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
    pub address: Address,
    /// Where `fi_connect` goes if it is given no address.
    pub destination: Option<Address>,
}

pub struct Listener {
    /// Absent until it listens.
    pub id: Option<ListenerId>,
    pub eq: Option<EqId>,
    pub info: Info,
    pub description: Description,
    pub address: Address,
}

pub enum Held {
    Fabric { api: u32 },
    Domain(Box<Domain>),
    Av(AvId),
    Cq(Cq),
    Counter(Counter),
    Eq(Eq),
    Endpoint(Box<Endpoint>),
    Listener(Box<Listener>),
    Region(Registration),
}

impl Held {
    pub fn address(&self) -> Option<Address> {
        match self {
            Self::Endpoint(endpoint) => Some(endpoint.address),
            Self::Listener(listener) => Some(listener.address),
            _ => None,
        }
    }

    /// The fabric's own object, if it has one.
    pub fn object(&self) -> Option<Object> {
        Some(match self {
            Self::Fabric { .. } => return None,
            Self::Domain(domain) => Object::Domain(domain.id),
            Self::Av(av) => Object::Av(*av),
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
        domain: Domain(Domain), av: Av(AvId), cq: Cq(Cq), counter: Counter(Counter), eq: Eq(Eq),
        endpoint: Endpoint(Endpoint), listener: Listener(Listener)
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
