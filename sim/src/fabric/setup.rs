//! Opening, binding and enabling.

use std::collections::VecDeque;

use muslin_models::rules::{Call, CqCheck, Fact, Facts};
use muslin_transport::{
    Binding, Caps, Code, Count, CounterId, CqId, DomainId, EndpointId, EndpointOption,
    EndpointType, EqId, Error, Flags, Info, Result,
};

use super::objects::{COUNTED, Counter, Cq, Domain, Endpoint, Endpoints, Eq};
use super::table::{DomainKey, Ep};
use super::{Fabric, Memory};

/// What the rules may ask about a new CQ or counter.
#[derive(Clone, Copy, Debug, Default)]
pub struct QueueAttr {
    /// A CQ's size, or 0 for the provider's default.
    pub size: usize,
    /// Whether a CQ has `FI_CQ_FORMAT_TAGGED`.
    pub is_tagged: bool,
    /// Whether its wait object is other than `FI_WAIT_NONE`.
    pub has_wait_object: bool,
}

impl<M: Memory> Fabric<M> {
    /// `fi_fabric` and `fi_domain`
    pub fn open_domain(&mut self, rank: usize, info: &Info) -> Result<DomainId> {
        let profile = self.rulebook.profile(info);
        let mut call = self.call_with(rank, profile.clone(), Call::OpenDomain, "fi_domain");
        call.situation.outstanding = self.ranks[rank].open_domains.into();
        self.rule_on(&call)?;
        self.advance_setup(rank);

        self.ranks[rank].open_domains += 1;
        let domain = Domain {
            rank: rank as u32,
            is_open: true,
            profile,
            endpoints: Endpoints::new(),
            open_children: 0,
            region_count: 0,
            registered_bytes: 0,
            keys_issued: 0,
            has_unfetched: false,
            was_refused: false,
        };
        Ok(DomainId(self.domains.insert(domain).0.into()))
    }

    /// Finds the domain of a new object, and counts the object as its child.
    pub(super) fn adopt(
        &mut self,
        rank: usize,
        id: DomainId,
        call: &'static str,
    ) -> Result<DomainKey> {
        let domain = self.find_domain(rank, id, call)?;
        self.domains[domain].open_children += 1;
        self.advance_setup(rank);
        Ok(domain)
    }

    fn adopt_queue(
        &mut self,
        rank: usize,
        id: DomainId,
        (call, name): (Call, &'static str),
        attr: QueueAttr,
    ) -> Result<DomainKey> {
        let call = (self.domain_call(self.find_domain(rank, id, name)?, call, name))
            .with_size(attr.size as u64)
            .with(Fact::TaggedFormat, attr.is_tagged)
            .with(Fact::WaitObject, attr.has_wait_object);
        self.rule_on(&call)?;
        self.adopt(rank, id, name)
    }

    /// `fi_cq_open`
    pub fn open_cq(&mut self, rank: usize, domain: DomainId, attr: QueueAttr) -> Result<CqId> {
        let domain = self.adopt_queue(rank, domain, (Call::OpenCq, "fi_cq_open"), attr)?;
        let size = attr.size;
        let default_size = self.domains[domain].profile.settings.cq_size.0 as usize;
        let cq = Cq {
            rank: rank as u32,
            is_open: true,
            domain,
            size: if size == 0 { default_size } else { size },
            entries: Default::default(),
            errors_ahead: 0,
            bound: Endpoints::new(),
            reader: None,
            sole: None,
            killed_by: None,
        };
        Ok(CqId(self.cqs.insert(cq).0.into()))
    }

    /// `fi_cntr_open`
    pub fn open_counter(
        &mut self,
        rank: usize,
        domain: DomainId,
        attr: QueueAttr,
    ) -> Result<CounterId> {
        let domain = self.adopt_queue(rank, domain, (Call::OpenCounter, "fi_cntr_open"), attr)?;
        let (count, bound) = (Count::default(), Endpoints::new());
        let counter = Counter {
            rank: rank as u32,
            is_open: true,
            domain,
            count,
            seen: count,
            bound,
        };
        Ok(CounterId(self.counters.insert(counter).0.into()))
    }

    /// `fi_eq_open`. It belongs to the fabric, and so needs no domain.
    pub fn open_eq(&mut self, rank: usize) -> EqId {
        let (events, bound) = (VecDeque::new(), Endpoints::new());
        let eq = Eq {
            rank: rank as u32,
            is_open: true,
            events,
            bound,
            listeners: 0,
        };
        EqId(self.eqs.insert(eq).0.into())
    }

    /// `fi_endpoint`
    pub fn open_endpoint(
        &mut self,
        rank: usize,
        domain: DomainId,
        info: &Info,
    ) -> Result<EndpointId> {
        let request = info
            .request
            .map(|id| self.find_request(rank, id, "fi_endpoint"))
            .transpose()?;
        let profile = self.rulebook.profile(info);
        let siblings = &self.domains[self.find_domain(rank, domain, "fi_endpoint")?].endpoints;
        let mut call = self.call_with(rank, profile.clone(), Call::OpenEndpoint, "fi_endpoint");
        call.situation.outstanding = siblings.len() as u64;
        self.rule_on(&call)?;
        let domain = self.adopt(rank, domain, "fi_endpoint")?;
        let lends_contexts = profile.context_size > 0 && self.place.is_raw();
        self.is_watched |= profile.settings.audit || lends_contexts;

        let ep = self.endpoints.insert(Endpoint {
            rank: rank as u32,
            is_open: true,
            domain,
            facts: Facts::of(info),
            av: None,
            eq: None,
            cqs: [None; 2],
            is_selective: [false; 2],
            counters: Vec::new(),
            min_multi_recv: profile.settings.min_multi_recv.0 as usize,
            ignored_min_multi_recv: None,
            request,
            links: Default::default(),
            last_route: None,
            inbox: Default::default(),

            counted: Flags::empty(),
            last_progress: None,
            incoming: 0,
            blocked_senders: None,
            transmitting: 0,
            receiving: 0,
            last_refusal: None,
            posted: Default::default(),
            unexpected: Default::default(),
            claimed: Vec::new(),
            relinking: profile.settings.claim_unlinks_twice.then(Box::default),
            awaited: profile.settings.answers_in_order.then(Box::default),
            records: profile.reuses_records.then(Box::default),
            profile,
        });
        self.domains[domain].endpoints.push(ep);
        Ok(EndpointId(ep.0.into()))
    }

    /// `fi_ep_bind`
    pub fn bind(&mut self, rank: usize, endpoint: EndpointId, binding: Binding) -> Result {
        const CALL: &str = "fi_ep_bind";
        let ep = self.find_endpoint(rank, endpoint, CALL)?;
        let invalid = |why| Err(Error::refused(CALL, Code::EINVAL, why));
        let domain = self.endpoints[ep].domain;
        if self.endpoints[ep].facts.has(Fact::Enabled) {
            return Err(Error::refused(
                CALL,
                Code::EOPBADSTATE,
                "the endpoint is already enabled",
            ));
        }
        if !self.call_goes_ahead(ep, Call::Bind, CALL, Facts::default())? {
            return Ok(());
        }
        match binding {
            Binding::Av(id) => {
                let av = self.find_av(rank, id, CALL)?;
                if self.endpoints[ep].av.is_some() || self.avs[av].domain != domain {
                    return invalid("an endpoint takes one address vector, of its own domain");
                }
                self.endpoints[ep].av = Some(av);
                self.avs[av].bound += 1;
            }
            Binding::Cq {
                cq,
                directions,
                selective,
            } => self.bind_cq(ep, cq, directions, selective)?,
            Binding::Counter(id, kinds) => {
                let counter = self.find_counter(rank, id, CALL)?;
                let is_known = Flags::from_iter(COUNTED).contains(kinds);
                let is_taken = self.endpoints[ep].counter_for(kinds).is_some();
                if !is_known || is_taken || self.counters[counter].domain != domain {
                    return invalid(
                        "an endpoint takes one counter per kind of operation, of its own domain",
                    );
                }
                let endpoint = &mut self.endpoints[ep];
                endpoint.counters.push((kinds, counter));
                endpoint.counted |= kinds;
                add_once(&mut self.counters[counter].bound, ep);
            }
            Binding::Eq(id) => {
                let eq = self.find_eq(rank, id, CALL)?;
                if self.endpoints[ep].eq.is_some() {
                    return invalid("an endpoint takes one event queue");
                }
                self.endpoints[ep].eq = Some(eq);
                self.eqs[eq].bound.push(ep);
            }
            _ => return Err(Error::call(CALL, Code::ENOSYS)),
        }
        Ok(())
    }

    fn bind_cq(&mut self, ep: Ep, id: CqId, directions: Flags, is_selective: bool) -> Result {
        let cq = self.find_cq(self.rank_of(ep), id, "fi_ep_bind")?;
        let endpoint = &mut self.endpoints[ep];
        let wanted = [Flags::SEND, Flags::RECV].map(|direction| directions.contains(direction));
        let is_taken = wanted
            .iter()
            .zip(endpoint.cqs)
            .any(|(wants, bound)| *wants && bound.is_some());
        if wanted == [false; 2] || is_taken || self.cqs[cq].domain != endpoint.domain {
            let why = "an endpoint takes one CQ of its own domain for each of FI_SEND and FI_RECV";
            return Err(Error::refused("fi_ep_bind", Code::EINVAL, why));
        }
        for side in (0..2).filter(|side| wanted[*side]) {
            endpoint.cqs[side] = Some(cq);
            endpoint.is_selective[side] = is_selective;
        }
        endpoint.facts = endpoint
            .facts
            .with(Fact::TxCq, wanted[0])
            .with(Fact::RxCq, wanted[1]);
        add_once(&mut self.cqs[cq].bound, ep);
        self.rewire(cq);
        Ok(())
    }

    /// `fi_setopt`
    pub fn set_option(
        &mut self,
        rank: usize,
        endpoint: EndpointId,
        option: EndpointOption,
    ) -> Result {
        let ep = self.find_endpoint(rank, endpoint, "fi_setopt")?;
        let EndpointOption::MinMultiRecv(min) = option else {
            return Err(Error::call("fi_setopt", Code::ENOPROTOOPT));
        };
        let ruling = self.rule_on(&self.endpoint_call(ep, Call::Setopt, "fi_setopt"))?;
        let endpoint = &mut self.endpoints[ep];
        endpoint.ignored_min_multi_recv = ruling.dropped_by.map(|rule| Box::new((min, rule)));
        if ruling.dropped_by.is_none() {
            endpoint.min_multi_recv = min;
        }
        Ok(())
    }

    /// `fi_setopt` of an `FI_OPT_` number that the core lacks. It succeeds only if a rule drops it.
    pub fn set_unknown_option(&mut self, rank: usize, endpoint: EndpointId, option: u64) -> Result {
        const CALL: &str = "fi_setopt";
        let mut call = self.endpoint_call(
            self.find_endpoint(rank, endpoint, CALL)?,
            Call::Setopt,
            CALL,
        );
        call.situation.option = option;
        let why = || {
            Error::refused(
                CALL,
                Code::ENOPROTOOPT,
                format!("the model has no option {option}"),
            )
        };
        self.rule_on(&call)?.dropped_by.map(drop).ok_or_else(why)
    }

    /// Runs the rules on an `fi_getopt`. The driver knows the values.
    pub fn admit_getopt(&mut self, rank: usize, endpoint: EndpointId, option: u64) -> Result {
        const CALL: &str = "fi_getopt";
        let mut call = self.endpoint_call(
            self.find_endpoint(rank, endpoint, CALL)?,
            Call::Getopt,
            CALL,
        );
        call.situation.option = option;
        self.rule_on(&call).map(drop)
    }

    /// `fi_enable`
    pub fn enable(&mut self, rank: usize, endpoint: EndpointId) -> Result {
        let ep = self.find_endpoint(rank, endpoint, "fi_enable")?;
        let asks_for_peers =
            (self.endpoint_call(ep, Call::Enable, "fi_enable")).asks_for(Fact::Dead);
        let facts = asks_for_peers.then(|| self.closed_peer_facts(ep));
        if self.endpoints[ep].facts.has(Fact::Enabled)
            || !self.call_goes_ahead(ep, Call::Enable, "fi_enable", facts.unwrap_or_default())?
        {
            return Ok(());
        }
        let endpoint = &mut self.endpoints[ep];
        let (info, settings) = (&endpoint.profile.info, &endpoint.profile.settings);
        let lacks_cq = |side: usize, caps: Caps| {
            settings.cq_check == CqCheck::ByCaps
                && endpoint.cqs[side].is_none()
                && info.caps.intersects(caps)
        };
        let (code, why) = if lacks_cq(0, Caps::SEND | Caps::READ | Caps::WRITE) {
            (
                Code::ENOCQ,
                "the capabilities allow transmitting, and no CQ is bound for FI_TRANSMIT",
            )
        } else if lacks_cq(1, Caps::RECV) {
            (
                Code::ENOCQ,
                "the capabilities allow receiving, and no CQ is bound for FI_RECV",
            )
        } else if info.endpoint == EndpointType::Msg && endpoint.eq.is_none() {
            (Code::ENOEQ, "a connected endpoint needs an event queue")
        } else if info.endpoint != EndpointType::Msg && endpoint.av.is_none() {
            (Code::ENOAV, "no address vector is bound")
        } else {
            endpoint.facts = endpoint.facts.with(Fact::Enabled, true);
            self.ranks[rank].setup_steps += 1;
            return Ok(());
        };
        Err(Error::refused("fi_enable", code, why))
    }
}

fn add_once(endpoints: &mut Endpoints, ep: Ep) {
    if !endpoints.contains(&ep) {
        endpoints.push(ep);
    }
}
