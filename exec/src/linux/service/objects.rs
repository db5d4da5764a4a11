//! The objects that a rank holds: opening, binding and closing them.

use std::collections::VecDeque;

use muslin_provider::protocol::{Address, Description, Event, Fid, Opening, Reply};
use muslin_sim::fabric::QueueAttr;
use muslin_sys::{FI_CQ_FORMAT_TAGGED, FI_OPT_CM_DATA_SIZE, FI_SELECTIVE_COMPLETION, FI_WAIT_NONE};
use muslin_transport::{
    Access, AvId, AvType, Binding, Code, Count, CounterId, CqId, DomainId, EndpointId,
    EndpointOption, EndpointType, EqId, Flags, Info, ListenerId, Object, Registration,
};

use super::{Failure, Result, Service};

pub struct Domain {
    pub id: DomainId,
    pub fabric: Fid,
    pub api: u32,
    pub info: Info,
}

pub struct Av {
    pub id: AvId,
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
    pub info: Info,
    pub address: Address,
    /// Where `fi_connect` goes if it is given no address.
    pub destination: Option<Address>,

    pub min_multi_recv: Option<usize>,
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
    Av(Av),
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

macro_rules! accessors {
    ($($name:ident: $kind:ident),*) => {
        impl Service<'_> {$(
            pub(super) fn $name(&mut self, rank: usize, fid: Fid) -> Result<&mut $kind> {
                match self.held(rank, fid)? {
                    Held::$kind(object) => Ok(object),
                    _ => Err(Failure::invalid("it was given an object of another kind")),
                }
            }
        )*}
    };
}

accessors!(domain: Domain, av: Av, cq: Cq, counter: Counter, eq: Eq, endpoint: Endpoint, listener: Listener);

impl Service<'_> {
    /// A forked child is a rank of its own, and so holds nothing of its parent's.
    pub(super) fn held(&mut self, rank: usize, fid: Fid) -> Result<&mut Held> {
        let unknown =
            || Failure::invalid("it was given an object that this process does not have open");
        self.ranks[rank].objects.get_mut(&fid).ok_or_else(unknown)
    }

    fn api_of(&mut self, rank: usize, fabric: Fid) -> Result<u32> {
        match self.held(rank, fabric)? {
            Held::Fabric { api } => Ok(*api),
            _ => Err(Code::EINVAL.into()),
        }
    }

    pub(super) fn open(&mut self, rank: usize, fid: Fid, parent: Fid, what: &Opening) -> Result {
        let domain = self.domain(rank, parent).map(|domain| domain.id);
        let mut reply = Reply::Done;
        let held = match *what {
            Opening::Fabric { api } => Held::Fabric { api },
            Opening::Domain { ref info } => {
                Held::Domain(Box::new(self.open_domain(rank, parent, info)?))
            }
            Opening::Av { kind, count } => {
                let Domain { id, ref info, .. } = *self.domain(rank, parent)?;
                let kind = AvType::from_raw(kind).or(info.av_type);
                let value = kind.unwrap_or(AvType::Table) as u64;
                reply = Reply::Value { value };
                let id = self.fabric.open_av(rank, id, kind, count)?;
                Held::Av(Av { id })
            }
            Opening::Cq {
                size,
                format,
                wait_obj,
            } => {
                let (is_tagged, has_wait_object) =
                    (format == FI_CQ_FORMAT_TAGGED, wait_obj != FI_WAIT_NONE);
                let attr = QueueAttr {
                    size,
                    is_tagged,
                    has_wait_object,
                };
                let id = self.fabric.open_cq(rank, domain?, attr)?;
                Held::Cq(Cq {
                    id,

                    is_signalled: false,
                    has_wait_object,
                })
            }
            Opening::Counter { wait_obj } => {
                let has_wait_object = wait_obj != FI_WAIT_NONE;
                let attr = QueueAttr {
                    has_wait_object,
                    ..QueueAttr::default()
                };
                let id = self.fabric.open_counter(rank, domain?, attr)?;
                Held::Counter(Counter {
                    id,
                    seen: Count::default(),
                    has_wait_object,
                })
            }
            Opening::Eq => Held::Eq(Eq {
                id: self.fabric.open_eq(rank),
                written: VecDeque::new(),
            }),
            Opening::Endpoint { ref info } => {
                Held::Endpoint(Box::new(self.open_endpoint(rank, parent, info)?))
            }
            Opening::Listener { ref info } => {
                Held::Listener(Box::new(self.open_listener(rank, parent, info)?))
            }
            Opening::Region {
                address,
                len,
                access,
                key,
            } => {
                let (access, span) = (Access::from_bits_truncate(access), (address, len));
                let region = self
                    .fabric
                    .register(rank, domain?, span, access, Some(key))?;
                reply = Reply::Registered {
                    key: region.key,
                    base: region.base,
                };
                Held::Region(region)
            }
        };
        self.ranks[rank].objects.insert(fid, held);
        Ok(reply)
    }

    fn open_domain(&mut self, rank: usize, fabric: Fid, asked: &Description) -> Result<Domain> {
        let api = self.api_of(rank, fabric)?;
        let info = self.info_in(asked, api)?;
        let id = self.fabric.open_domain(rank, &info)?;
        Ok(Domain {
            id,
            fabric,
            api,
            info,
        })
    }

    fn open_listener(&mut self, rank: usize, fabric: Fid, asked: &Description) -> Result<Listener> {
        let api = self.api_of(rank, fabric)?;
        let info = self.info_in(asked, api)?;
        let address = self.take_port(rank, asked.source.unwrap_or_default().port, Vec::new())?;
        Ok(Listener {
            id: None,
            eq: None,
            info,
            description: Description {
                api,
                ..asked.clone()
            },
            address,
        })
    }

    fn open_endpoint(
        &mut self,
        rank: usize,
        parent: Fid,
        description: &Description,
    ) -> Result<Endpoint> {
        let &mut Domain {
            id: domain, api, ..
        } = self.domain(rank, parent)?;
        let info = self.info_in(description, api)?;
        let id = self.fabric.open_endpoint(rank, domain, &info)?;
        let name = self.fabric.name(rank, Object::Endpoint(id))?;
        // A connected endpoint is often opened from the info of its listener.
        let wanted = description
            .source
            .filter(|_| info.endpoint != EndpointType::Msg)
            .unwrap_or_default();
        let address = self
            .take_port(rank, wanted.port, name)
            .inspect_err(|_| drop(self.fabric.close(rank, Object::Endpoint(id))))?;
        self.has_opened_endpoint = true;
        Ok(Endpoint {
            id,
            info,
            address,
            destination: description.destination,

            min_multi_recv: None,
        })
    }

    pub(super) fn close(&mut self, rank: usize, fid: Fid) -> Result {
        let is_its_domain = |held: &Held| matches!(held, Held::Domain(it) if it.fabric == fid);
        if matches!(self.held(rank, fid)?, Held::Fabric { .. })
            && self.ranks[rank].objects.values().any(is_its_domain)
        {
            return Err(Failure::because(
                Code::EBUSY,
                "a domain of the fabric is still open",
            ));
        }
        let held = self.held(rank, fid)?;
        let (object, address) = (held.object(), held.address());
        object.map_or(Ok(()), |object| self.fabric.close(rank, object))?;
        address
            .into_iter()
            .for_each(|address| self.names.release(address));
        self.ranks[rank].objects.remove(&fid);
        self.ranks[rank].wait_fds.retain(|wait| wait.fid != fid);
        Ok(Reply::Done)
    }

    pub(super) fn bind(&mut self, rank: usize, fid: Fid, to: Fid, flags: u64) -> Result {
        let other = self.held(rank, to)?.object().ok_or(Code::EINVAL)?;
        let kinds = Flags::from_bits_retain(flags & !FI_SELECTIVE_COMPLETION);
        let endpoint = match (self.held(rank, fid)?, other) {
            (Held::Endpoint(endpoint), _) => endpoint.id,
            (Held::Listener(listener), Object::Eq(eq)) => {
                listener.eq = Some(eq);
                return Ok(Reply::Done);
            }
            (&mut Held::Region(Registration { id, .. }), Object::Endpoint(endpoint)) => {
                self.fabric.bind_region(rank, id, endpoint)?;
                return Ok(Reply::Done);
            }
            // A domain has no events unless it asks for them.
            (Held::Domain(_), Object::Eq(_)) if flags == 0 => return Ok(Reply::Done),
            (Held::Region(_), _) => return self.unsupported("fi_mr_bind to a counter"),
            (Held::Domain(_), _) => return self.unsupported("fi_domain_bind with FI_REG_MR"),
            _ => return Err(Code::EINVAL.into()),
        };
        let binding = match other {
            Object::Av(av) => Binding::Av(av),
            Object::Cq(cq) => Binding::Cq {
                cq,
                directions: kinds,
                selective: flags & FI_SELECTIVE_COMPLETION != 0,
            },
            Object::Counter(counter) => Binding::Counter(counter, kinds),
            Object::Eq(eq) => Binding::Eq(eq),
            _ => return Err(Code::EINVAL.into()),
        };
        self.fabric.bind(rank, endpoint, binding)?;
        Ok(Reply::Done)
    }

    pub(super) fn enable(&mut self, rank: usize, fid: Fid) -> Result {
        if let &mut Held::Region(Registration { id, .. }) = self.held(rank, fid)? {
            let value = self.fabric.enable_region(rank, id)?;
            return Ok(Reply::Value { value });
        }
        let endpoint = self.endpoint(rank, fid)?.id;
        self.fabric.enable(rank, endpoint)?;
        Ok(Reply::Done)
    }

    pub(super) fn get_option(&mut self, rank: usize, fid: Fid, option: i32) -> Result {
        if let Ok(&mut Endpoint { id, .. }) = self.endpoint(rank, fid) {
            self.fabric.admit_getopt(rank, id, option as u64)?;
        }
        let (info, min_multi_recv) = match self.held(rank, fid)? {
            Held::Endpoint(endpoint) => (endpoint.info.clone(), endpoint.min_multi_recv),
            Held::Listener(listener) => (listener.info.clone(), None),
            _ => return Err(Code::EINVAL.into()),
        };
        let value = match option {
            muslin_sys::FI_OPT_MIN_MULTI_RECV => {
                min_multi_recv.unwrap_or_else(|| self.fabric.default_min_multi_recv(&info))
            }
            FI_OPT_CM_DATA_SIZE => self.fabric.cm_data_size(&info),
            _ => return Err(Code::ENOPROTOOPT.into()),
        };
        Ok(Reply::Value {
            value: value as u64,
        })
    }

    pub(super) fn set_other_option(&mut self, rank: usize, fid: Fid, option: i32) -> Result {
        let endpoint = self.endpoint(rank, fid).map_err(|_| Code::ENOPROTOOPT)?.id;
        self.fabric
            .set_unknown_option(rank, endpoint, option as u64)?;
        Ok(Reply::Done)
    }

    pub(super) fn set_min_multi_recv(&mut self, rank: usize, fid: Fid, value: usize) -> Result {
        let endpoint = self.endpoint(rank, fid)?.id;
        self.fabric
            .set_option(rank, endpoint, EndpointOption::MinMultiRecv(value))?;
        self.endpoint(rank, fid)?.min_multi_recv = Some(value);
        Ok(Reply::Done)
    }
}
