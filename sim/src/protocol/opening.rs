//! Opening, binding and enabling objects, and their options.

use muslin_models::rules::{Call, CqCheck, Fact, Facts, Point, Scope, Situation};
use muslin_text::counted;
use muslin_transport::{
    AtomicOp, Binding, Caps, Code, CounterId, CqId, Datatype, DomainId, EndpointId, EndpointOption,
    EndpointType, EqId, Error, Flags, Hints, Info, Mode, OpKind, RequestId, Result,
};

use super::call_rules::{self, count_setup};
use super::{lookup, pinning, pooling};
use crate::base::{CqKey, DomainKey, Ep, RECEIVE, RequestKey, TRANSMIT, TableKey};
use crate::endpoint::Child;
use crate::memory::atomics;
use crate::parts::Parts;
use crate::policy::{Holder, Owner, Profile, SetupCall};

/// The kinds of operation that a counter can be bound for.
const COUNTED: [Flags; 6] = [
    Flags::SEND,
    Flags::RECV,
    Flags::READ,
    Flags::WRITE,
    Flags::REMOTE_READ,
    Flags::REMOTE_WRITE,
];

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

pub fn get_info(p: &mut Parts, rank: usize, hints: &Hints) -> Result<Info> {
    p.history.calls.note_hints(hints);
    let (mut info, nics) = (
        p.policy.rulebook_of(rank).get_info(hints)?,
        p.nics_per_host as usize,
    );
    if hints.nic >= nics {
        let count = counted(nics, "NIC", "NICs");
        let why = format!(
            "the hints ask for NIC {}, and the provider has {count} on each host",
            hints.nic
        );
        return Err(Error::refused("fi_getinfo", Code::ENODATA, why));
    } else if nics > 1 {
        info.domain = p.policy.rulebook.model().nic_domain(hints.nic);
    }
    p.history.calls.forget_failure(rank, "fi_getinfo");
    Ok(info)
}

pub fn open_domain(p: &mut Parts, rank: usize, info: &Info) -> Result<DomainId> {
    let profile = p.policy.rulebook_of(rank).profile(info);
    let call = SetupCall::new(
        (Call::OpenDomain, "fi_domain"),
        (rank, p.ranks.clock(rank)),
        profile.clone(),
    );
    call_rules::apply(p, &call.with_outstanding(p.domains.open_count(rank)))?;
    count_setup(p, rank);
    let index = (p.policy.rulebook.model()).nic_of_domain(&info.domain, p.nics_per_host as usize);
    let nic = p.nic_of(rank, index);
    Ok(DomainId(p.domains.open((rank, nic), profile).number()))
}

fn admit_queue(
    p: &mut Parts,
    rank: usize,
    id: DomainId,
    call: (Call, &'static str),
    attr: QueueAttr,
) -> Result<DomainKey> {
    let domain = lookup::domain(p, rank, id, call.1)?;
    let call = call_rules::on_domain(p, domain, call).with_size(attr.size as u64);
    call_rules::apply(
        p,
        &call
            .with(Fact::TaggedFormat, attr.is_tagged)
            .with(Fact::WaitObject, attr.has_wait_object),
    )?;
    count_setup(p, rank);
    Ok(domain)
}

pub fn open_cq(p: &mut Parts, rank: usize, id: DomainId, attr: QueueAttr) -> Result<CqId> {
    let domain = admit_queue(p, rank, id, (Call::OpenCq, "fi_cq_open"), attr)?;
    let settings = &p.domains[domain].profile.settings;
    let size = match (settings.cq_limit, attr.size) {
        (Some(limit), _) => limit as usize,
        (None, 0) => settings.cq_size.0 as usize,
        (None, size) => size,
    };
    let key = p
        .queues
        .open_cq(rank, domain, size, settings.errors_in_order);
    p.domains.add_child(domain, Child::Cq(key));
    Ok(CqId(key.number()))
}

pub fn open_counter(
    p: &mut Parts,
    rank: usize,
    id: DomainId,
    attr: QueueAttr,
) -> Result<CounterId> {
    let domain = admit_queue(p, rank, id, (Call::OpenCounter, "fi_cntr_open"), attr)?;
    let key = p.queues.open_counter(rank, domain);
    p.domains.add_child(domain, Child::Counter(key));
    Ok(CounterId(key.number()))
}

pub fn open_eq(p: &mut Parts, rank: usize) -> EqId {
    EqId(p.queues.open_eq(rank).number())
}

pub(super) fn find_request(
    p: &Parts,
    rank: usize,
    id: RequestId,
    call: &'static str,
) -> Result<RequestKey> {
    let unknown = || {
        Error::refused(
            call,
            Code::EINVAL,
            "no such connection request awaits an answer",
        )
    };
    p.listeners.find_request(rank, id.0).ok_or_else(unknown)
}

pub fn open_endpoint(p: &mut Parts, rank: usize, id: DomainId, info: &Info) -> Result<EndpointId> {
    const CALL: &str = "fi_endpoint";
    let request = info
        .request
        .map(|id| find_request(p, rank, id, CALL))
        .transpose()?;
    let (domain, profile) = (
        lookup::domain(p, rank, id, CALL)?,
        p.policy.rulebook_of(rank).profile(info),
    );
    let call = SetupCall::new(
        (Call::OpenEndpoint, CALL),
        (rank, p.ranks.clock(rank)),
        profile.clone(),
    );
    let call = call.with_outstanding(p.domains[domain].endpoints.len() as u64);
    let pinned = profile.settings.pinned_at_open.0;
    pinning::apply_rules(p, call, (domain, p.ranks.place()), pinned)?;
    count_setup(p, rank);
    let lends_memory = profile.context_size > 0 || info.mode.contains(Mode::ASYNC_IOV);
    p.history.audit.is_on |= profile.settings.audit || (lends_memory && p.ranks.place().is_raw());
    let ep = p
        .endpoints
        .open((rank, p.domains[domain].nic), domain, profile, request);
    add_to_domain(p, domain, ep);
    p.pins.pin_for_endpoint((rank, ep), pinned);
    p.ranks.note_endpoint(rank, ep);
    Ok(EndpointId(ep.number()))
}

/// A shared receive context is an endpoint that has no peers, and needs no `fi_enable`.
pub fn open_shared_receives(
    p: &mut Parts,
    rank: usize,
    id: DomainId,
    info: &Info,
) -> Result<EndpointId> {
    let domain = lookup::domain(p, rank, id, "fi_srx_context")?;
    count_setup(p, rank);
    let (owner, profile) = (
        (rank, p.domains[domain].nic),
        p.policy.rulebook_of(rank).profile(info),
    );
    let ep = p.endpoints.open(owner, domain, profile, None);
    p.endpoints.add_fact(ep, Fact::Enabled);
    add_to_domain(p, domain, ep);
    Ok(EndpointId(ep.number()))
}

fn add_to_domain(p: &mut Parts, domain: DomainKey, ep: Ep) {
    p.domains.add_endpoint(domain, ep);
    let endpoint = &p.endpoints[ep];
    if !endpoint.profile.settings.pools.is_empty() {
        *p.policy.pools.owner_mut(ep) = Owner {
            host: endpoint.nic,
            rank: endpoint.rank,
            receive_cq_size: 0,
        };
    }
}

pub fn bind_shared_receives(
    p: &mut Parts,
    rank: usize,
    id: EndpointId,
    shared: EndpointId,
) -> Result {
    const CALL: &str = "fi_ep_bind";
    let ep = lookup::endpoint(p, rank, id, CALL)?;
    let shared = lookup::endpoint(p, rank, shared, CALL)?;
    let endpoint = &p.endpoints[ep];
    if endpoint.facts.has(Fact::Enabled)
        || endpoint.receiver != ep
        || endpoint.domain != p.endpoints[shared].domain
    {
        let why =
            "an endpoint takes one shared receive context of its own domain, before fi_enable";
        return Err(Error::refused(CALL, Code::EINVAL, why));
    }
    p.endpoints.bind_receiver(ep, shared);
    Ok(())
}

pub fn bind(p: &mut Parts, rank: usize, id: EndpointId, binding: Binding) -> Result {
    const CALL: &str = "fi_ep_bind";
    let ep = lookup::endpoint(p, rank, id, CALL)?;
    let may_be_late =
        matches!(binding, Binding::Counter(..)) && p.endpoints[ep].profile.settings.late_counters;
    if p.endpoints[ep].facts.has(Fact::Enabled) && !may_be_late {
        return Err(Error::refused(
            CALL,
            Code::EOPBADSTATE,
            "the endpoint is already enabled",
        ));
    }
    if !call_rules::goes_ahead(p, call_rules::on_endpoint(p, ep, (Call::Bind, CALL)))? {
        return Ok(());
    }
    let (endpoint, invalid) = (&p.endpoints[ep], |why| {
        Err(Error::refused(CALL, Code::EINVAL, why))
    });
    match binding {
        Binding::Av(id) => {
            let av = lookup::av(p, rank, id, CALL)?;
            if endpoint.av.is_some() || p.addresses[av].domain != endpoint.domain {
                return invalid("an endpoint takes one address vector, of its own domain");
            }
            p.endpoints.bind_av(ep, av);
        }
        Binding::Cq {
            cq,
            directions,
            selective,
        } => {
            let cq = lookup::cq(p, rank, cq, CALL)?;
            let sides = || {
                [TRANSMIT, RECEIVE]
                    .into_iter()
                    .filter(|side| directions.contains([Flags::SEND, Flags::RECV][*side]))
            };
            if sides().count() == 0
                || sides().any(|side| endpoint.cqs[side].is_some())
                || p.queues[cq].domain != endpoint.domain
            {
                return invalid(
                    "an endpoint takes one CQ of its own domain for each of FI_SEND and FI_RECV",
                );
            }
            p.queues.bind_cq(
                cq,
                ep,
                directions
                    .contains(Flags::RECV)
                    .then_some(endpoint.profile.prefix),
            );
            sides().for_each(|side| p.endpoints.bind_cq(ep, side, cq, selective));
            plan_reads(p, cq);
        }
        Binding::Counter(id, mut kinds) => {
            let counter = lookup::counter(p, rank, id, CALL)?;
            if !Flags::from_iter(COUNTED).contains(kinds)
                || endpoint.counter_for(kinds).is_some()
                || p.queues[counter].domain != endpoint.domain
            {
                return invalid(
                    "an endpoint takes one counter per kind of operation, of its own domain",
                );
            }
            if !endpoint.profile.settings.counts_remote_access {
                kinds -= Flags::REMOTE_READ | Flags::REMOTE_WRITE;
            }
            p.endpoints.bind_counter(ep, kinds, counter);
            p.queues.bind_counter(counter, ep);
        }
        Binding::Eq(id) => {
            let eq = lookup::eq(p, rank, id, CALL)?;
            if endpoint.eq.is_some() {
                return invalid("an endpoint takes one event queue");
            }
            p.endpoints.bind_eq(ep, eq);
            p.queues.bind_eq(eq, ep);
        }
        _ => return Err(Error::call(CALL, Code::ENOSYS)),
    }
    Ok(())
}

/// Works out what a read of a CQ acts on, after its bindings have changed.
pub(super) fn plan_reads(p: &mut Parts, cq: CqKey) {
    let has_rules = |ep: &Ep| {
        !p.endpoints[*ep]
            .profile
            .rules
            .at(Point::Read, Call::CqRead)
            .is_empty()
    };
    let scope = p.domains[p.queues[cq].domain]
        .profile
        .settings
        .progress_scope;
    p.queues.plan_reads(cq, has_rules, scope == Scope::Bound);
}

pub fn enable(p: &mut Parts, rank: usize, id: EndpointId) -> Result {
    const CALL: &str = "fi_enable";
    let ep = lookup::endpoint(p, rank, id, CALL)?;
    let mut call = call_rules::on_endpoint(p, ep, (Call::Enable, CALL));
    if call.asks_for(Fact::Dead) {
        call = call.with_facts(facts_of_closed_peers(p, ep));
    }
    let origin = call_rules::origin(p, ep, CALL);
    let call = pooling::with_empty_pools(p, call, &origin);
    if p.endpoints[ep].facts.has(Fact::Enabled) || !pinning::admit_enable(p, ep, call)? {
        return Ok(());
    }
    let endpoint = &p.endpoints[ep];
    let (info, settings) = (&endpoint.profile.info, &endpoint.profile.settings);
    let lacks_cq = |side: usize, caps| {
        settings.cq_check == CqCheck::ByCaps
            && endpoint.cqs[side].is_none()
            && info.caps.intersects(caps)
    };
    let refuse = |code, why| Err(Error::refused(CALL, code, why));
    if lacks_cq(TRANSMIT, Caps::SEND | Caps::READ | Caps::WRITE) {
        return refuse(
            Code::ENOCQ,
            "the capabilities allow transmitting, and no CQ is bound for FI_TRANSMIT",
        );
    } else if lacks_cq(RECEIVE, Caps::RECV) {
        return refuse(
            Code::ENOCQ,
            "the capabilities allow receiving, and no CQ is bound for FI_RECV",
        );
    } else if info.endpoint == EndpointType::Msg && endpoint.eq.is_none() {
        return refuse(Code::ENOEQ, "a connected endpoint needs an event queue");
    } else if info.endpoint != EndpointType::Msg && endpoint.av.is_none() {
        return refuse(Code::ENOAV, "no address vector is bound");
    }
    if let Some(cq) = endpoint.cqs[RECEIVE].filter(|_| !settings.pools.is_empty()) {
        p.policy.pools.owner_mut(ep).receive_cq_size = p.queues[cq].size as u64;
    }
    pooling::hold(p, Holder::Endpoint(ep), &origin);
    p.endpoints.add_fact(ep, Fact::Enabled);
    p.ranks.count_setup_step(rank);
    Ok(())
}

/// The facts of the closed endpoints of other domains that are in an endpoint's address vector.
fn facts_of_closed_peers(p: &Parts, ep: Ep) -> Facts {
    let known = p.endpoints[ep]
        .av
        .into_iter()
        .flat_map(|av| p.addresses[av].endpoints());
    let closed = known
        .map(|it| &p.endpoints[it])
        .filter(|it| !it.is_open && it.domain != p.endpoints[ep].domain);
    closed.fold(Facts::default(), |facts, it| {
        facts
            .union(lookup::locality(p, ep, it.rank as usize))
            .with(Fact::Dead, true)
    })
}

pub fn set_option(p: &mut Parts, rank: usize, id: EndpointId, option: EndpointOption) -> Result {
    const CALL: &str = "fi_setopt";
    let ep = lookup::endpoint(p, rank, id, CALL)?;
    let EndpointOption::MinMultiRecv(minimum) = option else {
        return Err(Error::call(CALL, Code::ENOPROTOOPT));
    };
    let ruling = call_rules::apply(p, &call_rules::on_endpoint(p, ep, (Call::Setopt, CALL)))?;
    p.endpoints
        .matching(ep)
        .set_minimum(minimum, ruling.dropped_by);
    Ok(())
}

/// Runs the rules on `fi_setopt` or `fi_getopt` of an `FI_OPT_` number. False if they drop the call.
fn admit_option(
    p: &mut Parts,
    rank: usize,
    id: EndpointId,
    call: (Call, &'static str),
    option: u64,
) -> Result<bool> {
    let mut call = call_rules::on_endpoint(p, lookup::endpoint(p, rank, id, call.1)?, call);
    call.situation.option = option;
    call_rules::goes_ahead(p, call)
}

pub fn set_unknown_option(p: &mut Parts, rank: usize, id: EndpointId, option: u64) -> Result {
    match admit_option(p, rank, id, (Call::Setopt, "fi_setopt"), option)? {
        true => Err(Error::refused(
            "fi_setopt",
            Code::ENOPROTOOPT,
            format!("the model has no option {option}"),
        )),
        false => Ok(()),
    }
}

pub fn get_options(
    p: &mut Parts,
    rank: usize,
    id: EndpointId,
    option: u64,
) -> Result<(usize, usize)> {
    const CALL: &str = "fi_getopt";
    admit_option(p, rank, id, (Call::Getopt, CALL), option)?;
    let endpoint = &p.endpoints[lookup::endpoint(p, rank, id, CALL)?];
    // A provider that ignores a minimum still stores it.
    let ignored = endpoint.matching.ignored_minimum();
    let minimum = ignored.map_or(endpoint.matching.minimum(), |(minimum, _)| minimum);
    Ok((minimum, endpoint.profile.settings.cm_data_size.0 as usize))
}

pub fn atomic_limit(
    p: &mut Parts,
    rank: usize,
    id: EndpointId,
    kind: OpKind,
    op: AtomicOp,
    datatype: Datatype,
) -> Result<usize> {
    limit_of_atomic(
        &p.endpoints[lookup::endpoint(p, rank, id, "fi_atomicvalid")?].profile,
        kind,
        op,
        datatype,
    )
}

pub fn query_atomic(
    p: &mut Parts,
    info: &Info,
    kind: OpKind,
    op: AtomicOp,
    datatype: Datatype,
) -> Result<usize> {
    limit_of_atomic(&p.policy.rulebook.profile(info), kind, op, datatype)
}

/// An atomic is not valid if a rule would always refuse it.
fn limit_of_atomic(
    profile: &Profile,
    kind: OpKind,
    op: AtomicOp,
    datatype: Datatype,
) -> Result<usize> {
    const CALL: &str = "fi_atomicvalid";
    let (facts, flags) = (Facts::of(&profile.info), kind.completion_flags(false));
    let situation = Situation {
        facts,
        flags,
        size: datatype.size() as u64,
        atomic: Some((op, datatype)),
        ..Situation::default()
    };
    let certain = profile
        .of(kind)
        .at_post
        .all()
        .iter()
        .filter(|it| !it.is_occasional && it.matches(&situation));
    match certain
        .filter_map(|it| it.then.refuse)
        .find(|code| *code != Code::EAGAIN)
    {
        Some(code) => Err(Error::call(CALL, code)),
        None => atomics::most_elements(
            CALL,
            kind,
            op,
            datatype,
            profile.settings.atomic_bytes.0 as usize,
        ),
    }
}
