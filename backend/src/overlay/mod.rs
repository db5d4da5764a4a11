//! A model's rules laid over a real provider, as a [`Layer`] that changes posts and entries.
//!
//! The simulator and the overlay decide with the same code, from `muslin_models::rules`. A layer
//! knows a peer only by its address, so conditions on a peer's rank test that address. The two are
//! equal if the address vector holds the ranks in order.

mod entries;
mod posts;
mod supported;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use muslin_models::rules::random::{Random, Serial};
use muslin_models::rules::{
    Call, CompiledClause, Fact, Facts, Point, Rule, RuleId, RuleSet, Situation, Tallies, Trial,
};
use muslin_text::counted;
use muslin_transport::{
    Addr, Binding, Completion, CqId, DomainId, EndpointId, Finding, Flags, Info, Layer, Object, Op,
    Result, Site, Transport,
};
use rustc_hash::FxHashMap;
pub(crate) use supported::check;

/// Clones share one state, so that the runner can ask afterwards what the rules did.
#[derive(Clone)]
pub(crate) struct Overlay(Rc<RefCell<State>>);

struct State {
    rules: Vec<Rule>,
    /// The facts that hold for every other rank: same host, same process.
    neighbours: Facts,
    endpoints: BTreeMap<EndpointId, Endpoint>,
    queues: FxHashMap<CqId, entries::Queue>,
    tallies: Tallies,
    random: Random,
    /// The number of the rank's next operation, counted as the simulator counts.
    posts: u64,
    /// How many entries have been read that belong to no post of this rank.
    unposted_entries: u64,
    effects: BTreeMap<(RuleId, &'static str), (usize, Option<Site>)>,
    /// Error entries that a rule made, and that were still in a queue when it closed.
    unread: Vec<(RuleId, Completion)>,
}

struct Endpoint {
    info: Info,
    rules: Rc<RuleSet>,
    facts: Facts,
    /// The transmit and the receive CQ, and whether each is selective.
    cqs: [Option<(CqId, bool)>; 2],
    counted: Flags,
}

/// An operation, as rules see it.
#[derive(Clone, Copy)]
struct Subject {
    serial: Serial,
    /// The length and the tag that the program posted.
    posted: (usize, u64),
    endpoint: EndpointId,
    call: Call,
    situation: Situation,
    site: Option<Site>,
}

impl Overlay {
    pub fn new(rules: &[Rule], seed: u64, same_host: bool, same_process: bool) -> Self {
        Self(Rc::new(RefCell::new(State {
            rules: rules.to_vec(),
            neighbours: Facts::default()
                .with(Fact::SameHost, same_host)
                .with(Fact::SameProcess, same_process),
            endpoints: BTreeMap::new(),
            queues: FxHashMap::default(),
            tallies: Tallies::default(),
            random: Random::new(seed),
            posts: 0,
            unposted_entries: 0,
            effects: BTreeMap::new(),
            unread: Vec::new(),
        })))
    }

    /// What each rule did, and which of its error entries were never read.
    pub fn findings(&self, rank: usize) -> Vec<Finding> {
        let state = self.0.borrow();
        let finding = |rule: RuleId, kind, what: String, site: Option<Site>| {
            let mut finding =
                state.rules[usize::from(rule.0)].finding(kind, format!("rank {rank} {what}"));
            (finding.rank, finding.site) = (Some(rank), site.map(|it| it.to_string()));
            finding
        };
        let mut unread = BTreeMap::<_, usize>::new();
        for (rule, entry) in state
            .queues
            .values()
            .flat_map(entries::Queue::made_errors)
            .chain(state.unread.clone())
        {
            *unread.entry((rule, entry.error)).or_default() += 1;
        }
        let unread = unread.into_iter().filter_map(|((rule, code), count)| {
            let noun = if count == 1 { "entry" } else { "entries" };
            let what = format!("has {count} unread {} {noun}", code?);
            Some(finding(rule, "unread-errors", what, None))
        });
        let effects = state.effects.iter().map(|((rule, effect), (count, site))| {
            let what = format!(
                "had {} {effect} by a rule laid over the provider",
                counted(*count, "operation", "operations")
            );
            finding(*rule, "quirk", what, *site)
        });
        unread.chain(effects).collect()
    }
}

impl State {
    /// The facts of an endpoint and a peer, without those of any operation.
    fn subject(&self, inner: &dyn Transport, id: EndpointId, call: Call, peer: Addr) -> Subject {
        let (endpoint, rank) = (self.endpoints.get(&id), inner.rank() as u64);
        let mut facts = endpoint
            .map(|endpoint| endpoint.facts)
            .unwrap_or_default()
            .union(self.neighbours);
        for fact in [Fact::Own, Fact::SameHost, Fact::SameProcess] {
            facts = facts.with(fact, peer.0 == rank);
        }
        let peer_rank = (peer != Addr::UNSPEC).then_some(peer.0);
        let situation = Situation {
            facts,
            rank,
            peer_rank,
            time: picos(inner),
            ..Situation::default()
        };
        Subject {
            serial: Serial {
                rank: rank as u32,
                number: self.posts,
            },
            posted: (0, 0),
            endpoint: id,
            call,
            situation,
            site: None,
        }
    }

    fn fires(&mut self, clause: &CompiledClause, subject: &Subject, point: Point) -> bool {
        let trial = Trial {
            serial: subject.serial,
            pair: (subject.endpoint.0, subject.situation.peer_rank),
            may_be_retry: point == Point::Post,
        };
        clause.matches(&subject.situation) && self.tallies.is_due(clause, &trial, self.random)
    }

    fn note(&mut self, clause: &CompiledClause, effect: &'static str, subject: &Subject) {
        self.effects
            .entry((clause.rule, effect))
            .or_insert((0, subject.site))
            .0 += 1;
    }
}

fn picos(transport: &dyn Transport) -> u64 {
    u64::try_from(transport.now().as_nanos() * 1000).unwrap_or(u64::MAX)
}

impl Layer for Overlay {
    fn open_endpoint(
        &self,
        inner: &dyn Transport,
        domain: DomainId,
        info: &Info,
    ) -> Result<EndpointId> {
        let (id, state) = (
            inner.open_endpoint(domain, info)?,
            &mut *self.0.borrow_mut(),
        );
        let rules = Rc::new(RuleSet::new(&state.rules).narrowed_to(info));
        let (facts, counted) = (Facts::of(info), Flags::empty());
        state.endpoints.insert(
            id,
            Endpoint {
                info: info.clone(),
                rules,
                facts,
                cqs: [None; 2],
                counted,
            },
        );
        Ok(id)
    }

    fn bind(&self, inner: &dyn Transport, id: EndpointId, binding: Binding) -> Result {
        inner.bind(id, binding)?;
        match (self.0.borrow_mut().endpoints.get_mut(&id), binding) {
            (Some(endpoint), Binding::Counter(_, operations)) => endpoint.counted |= operations,
            (
                Some(endpoint),
                Binding::Cq {
                    cq,
                    directions,
                    selective,
                },
            ) => {
                for (side, direction, fact) in
                    [(0, Flags::SEND, Fact::TxCq), (1, Flags::RECV, Fact::RxCq)]
                {
                    if directions.contains(direction) {
                        endpoint.cqs[side] = Some((cq, selective));
                        endpoint.facts = endpoint.facts.with(fact, true);
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn close(&self, inner: &dyn Transport, object: Object) -> Result {
        inner.close(object)?;
        let state = &mut *self.0.borrow_mut();
        match object {
            Object::Endpoint(id) => {
                state.endpoints.remove(&id);
                state.queues.values_mut().for_each(|queue| queue.forget(id));
            }
            Object::Cq(id) => {
                let queue = state.queues.remove(&id);
                state
                    .unread
                    .extend(queue.iter().flat_map(entries::Queue::made_errors));
            }
            _ => {}
        }
        Ok(())
    }

    fn post(&self, inner: &dyn Transport, endpoint: EndpointId, op: &Op) -> Result {
        self.0.borrow_mut().post(inner, endpoint, op)
    }

    fn cq_read(
        &self,
        inner: &dyn Transport,
        cq: CqId,
        entries: &mut [Completion],
        sources: bool,
    ) -> Result<usize> {
        self.0.borrow_mut().read(inner, cq, entries, sources)
    }

    fn cq_read_error(&self, inner: &dyn Transport, cq: CqId) -> Result<Option<Completion>> {
        self.0.borrow_mut().read_error(inner, cq)
    }
}
