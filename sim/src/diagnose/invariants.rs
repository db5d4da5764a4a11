//! The invariants that hold between calls: each part's own, and those that tie the parts together.

use muslin_transport::OpKind;
use rustc_hash::FxHashMap;

use crate::base::{RECEIVE, Rx, TRANSMIT, Tx};
use crate::channel::{Event, Kind, Packet};
use crate::endpoint::Child;
use crate::ledger::{Pending, Stage};
use crate::parts::Parts;
use crate::policy::Claim;

/// Panics if an invariant is broken. It takes time in proportion to the whole state.
pub fn check(p: &Parts) {
    p.net.check();
    p.nic.iter().for_each(|it| it.check());
    p.ranks.check();
    p.regions.check();
    p.pins.check();
    p.ledger.check();
    p.channels.check();
    p.domains.check();
    p.addresses.check();
    p.queues.check();
    p.endpoints.check();
    p.listeners.check();
    assert!(
        p.follow_ups.is_empty(),
        "no work is left over from the last step"
    );
    check_pending_steps(p);
    check_receives(p);
    check_counts(p);
    check_pools(p);
    check_bindings(p);
}

/// Every packet, wherever it waits.
fn packets(p: &Parts) -> impl Iterator<Item = Packet> {
    let on_wire = p.net.events().filter_map(|event| {
        if let Event::Packet(packet) = event {
            Some(packet)
        } else {
            None
        }
    });
    let arrived = p
        .endpoints
        .table()
        .iter()
        .flat_map(|(_, it)| it.inbox.packets().chain(it.inbox.early_answers()));
    let stalled = p
        .channels
        .iter()
        .flat_map(|(_, link)| &link.stall)
        .flat_map(|stall| &stall.packets);
    on_wire.chain(arrived.chain(stalled).copied())
}

/// A transfer waits for a step exactly if some part holds it for that step, and in one place only.
fn check_pending_steps(p: &Parts) {
    let mut held: FxHashMap<Tx, Pending> = FxHashMap::default();
    let mut hold = |tx: Tx, step| {
        assert!(
            p.ledger.transfer(tx).is_some(),
            "no key outlives its transfer, but one waits for {step:?}"
        );
        let steps = held.entry(tx).or_default();
        assert!(
            !steps.contains(step),
            "a transfer waits for {step:?} in one place"
        );
        *steps |= step;
    };
    for packet in packets(p) {
        assert_eq!(
            packet.to, p.channels[packet.link].to,
            "a packet goes to the end of its link"
        );
        match packet.kind {
            Kind::Operation(tx) => hold(tx, Pending::PROCESSING),
            Kind::Response(tx) => hold(tx, Pending::RESPONSE),
            Kind::RemoteCqData(tx) => hold(tx, Pending::CQ_DATA),
            _ => {}
        }
    }
    for (_, endpoint) in p.endpoints.table().iter() {
        endpoint
            .matching
            .messages()
            .chain(endpoint.matching.claimed())
            .for_each(|tx| hold(tx, Pending::MATCH));
    }
    p.channels
        .iter()
        .flat_map(|(_, link)| &link.stall)
        .for_each(|stall| hold(stall.head, Pending::RESUME));
    for (tx, it) in p.ledger.transfers() {
        let expected = it.pending() - Pending::COMPLETION - Pending::DATA;
        assert_eq!(
            held.get(&tx).copied().unwrap_or_default(),
            expected,
            "a transfer is held for the steps that it waits for"
        );
        let is_in_backlog = p.channels[it.link].backlog.iter().any(|other| *other == tx);
        assert_eq!(
            is_in_backlog,
            it.stage == Stage::Posted,
            "a transfer that has not left is in its link's backlog"
        );
    }
}

/// A live receive is posted or is being filled, so that it is neither lost nor completed twice.
fn check_receives(p: &Parts) {
    let mut filling: FxHashMap<Rx, u32> = FxHashMap::default();
    for slice in p.ledger.transfers().filter_map(|(_, it)| it.slice()) {
        *filling.entry(slice.rx).or_default() += 1;
    }
    for (rx, it) in p.ledger.receives() {
        assert_eq!(
            it.filling(),
            filling.remove(&rx).unwrap_or(0),
            "a receive counts the messages that are filling it"
        );
    }
    assert!(
        filling.is_empty(),
        "no message fills a receive that has ended"
    );
    let mut posted: Vec<_> = p
        .endpoints
        .table()
        .iter()
        .flat_map(|(_, it)| it.matching.receives())
        .collect();
    let mut unspent: Vec<_> = p
        .ledger
        .receives()
        .filter(|(_, it)| !it.is_spent())
        .map(|(rx, _)| rx)
        .collect();
    posted.sort_unstable();
    unspent.sort_unstable();
    assert_eq!(
        posted, unspent,
        "a receive is posted once, for as long as it has room"
    );
}

/// The counts that limit posts agree with the ledger.
fn check_counts(p: &Parts) {
    let mut unfinished = FxHashMap::default();
    let transfers = p
        .ledger
        .transfers()
        .filter(|(_, it)| !it.is_complete())
        .map(|(_, it)| (it.origin.ep, TRANSMIT));
    for (ep, side) in transfers.chain(p.ledger.receives().map(|(_, it)| (it.origin.ep, RECEIVE))) {
        unfinished.entry(ep).or_insert([0; 2])[side] += 1;
    }
    for (ep, it) in p.endpoints.table().iter() {
        assert_eq!(
            it.unfinished,
            unfinished.get(&ep).copied().unwrap_or_default(),
            "an endpoint counts its unfinished operations"
        );
    }
    for (key, link) in p.channels.iter() {
        let count = |step| {
            p.ledger
                .transfers_on(key)
                .filter(|(_, it)| it.pending().contains(step))
                .count() as u32
        };
        assert_eq!(
            link.unfinished,
            count(Pending::COMPLETION),
            "a link counts its unfinished transfers"
        );
        assert_eq!(
            link.unexpected,
            count(Pending::MATCH),
            "a link counts its unexpected messages"
        );
    }
}

fn check_pools(p: &Parts) {
    let mut expected = p.policy.pools.without_operations();
    let pools_of = |ep, kind| &p.endpoints[ep].profile.of(kind).pools;
    for (_, it) in p.ledger.transfers() {
        for (step, held) in [
            (Pending::COMPLETION, it.pools.until_complete),
            (Pending::PROCESSING, it.pools.in_transit),
        ] {
            if it.pending().contains(step) {
                expected.take(pools_of(it.origin.ep, it.kind), &Claim::from(it), held);
            }
        }
    }
    for it in p
        .endpoints
        .table()
        .iter()
        .flat_map(|(_, it)| it.matching.messages())
        .map(|tx| &p.ledger[tx])
    {
        expected.take(
            pools_of(it.origin.ep, it.kind),
            &Claim::from(it),
            it.pools.unexpected,
        );
    }
    for (_, it) in p.ledger.receives() {
        expected.take(
            pools_of(it.origin.ep, OpKind::Recv),
            &Claim::from(it),
            it.pools,
        );
    }
    p.policy.pools.check(&expected);
}

/// An open endpoint and the objects that it depends on know each other.
fn check_bindings(p: &Parts) {
    for (ep, it) in p.endpoints.table().iter() {
        let domain = &p.domains[it.domain];
        assert_eq!(
            domain.endpoints.contains(&ep),
            it.is_open,
            "a domain lists its open endpoints"
        );
        for &cq in it.cqs.iter().flatten() {
            assert_eq!(
                p.queues[cq].bound.contains(&ep),
                it.is_open,
                "a CQ lists its open endpoints"
            );
        }
        for &(_, counter) in &it.counters {
            assert_eq!(
                p.queues[counter].bound.contains(&ep),
                it.is_open,
                "a counter lists its open endpoints"
            );
        }
        let is_av_open = it
            .av
            .is_none_or(|av| domain.children.contains(&Child::Av(av)));
        assert!(
            !it.is_open || is_av_open,
            "an address vector outlives its endpoints"
        );
    }
}
