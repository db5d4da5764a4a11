//! Completion queues, counters and event queues.

use std::collections::VecDeque;

use muslin_models::random::Serial;
use muslin_models::rules::{Entry, RuleId};
use muslin_transport::{Count, Event, Flags};
use slotmap::SlotMap;

use super::domains::EndpointList;
use crate::base::{
    CounterKey, CqKey, DomainKey, Ep, EqKey, IncidentKey, LateKey, Table, push_sparingly,
    read_by_key,
};

/// An entry that waits to be read.
#[derive(Clone, Copy)]
pub struct Queued {
    pub entry: Entry,
    pub serial: Serial,
    /// For an error, the incident that explains it.
    pub incident: Option<IncidentKey>,
}

/// The fields that every read touches come first, to share a cache line.
#[repr(C)]
pub struct Cq {
    pub rank: u32,
    pub is_open: bool,
    /// Whether an error entry keeps its place, or else goes ahead of all successes.
    errors_in_order: bool,
    pub broken_by: Option<RuleId>,
    /// How many error entries have been moved to the front.
    errors_ahead: u32,
    /// The `FI_MSG_PREFIX` bytes that the entry of a receive includes.
    prefix: u32,
    /// The endpoint that a read drives, if that is the only one and it has no rules for reads.
    pub sole: Option<Ep>,
    /// The endpoint whose rules act on reads, if it has any.
    pub reader: Option<Ep>,
    pub entries: VecDeque<Queued>,
    pub domain: DomainKey,
    pub size: usize,
    pub bound: EndpointList,
}

pub struct Counter {
    pub rank: u32,
    pub is_open: bool,
    pub domain: DomainKey,
    pub count: Count,
    /// What the rank last read.
    pub seen: Count,
    pub bound: EndpointList,
    /// How many regions are bound to it.
    pub regions: i32,
}

pub struct Eq {
    pub rank: u32,
    pub is_open: bool,
    pub events: VecDeque<Event>,
    pub bound: EndpointList,
}

#[derive(Default)]
pub struct Queues {
    cqs: Table<CqKey, Cq>,
    counters: Table<CounterKey, Counter>,
    eqs: Table<EqKey, Eq>,
    late: SlotMap<LateKey, (CqKey, Queued)>,
}

read_by_key!(Queues, cqs[CqKey] -> Cq);
read_by_key!(Queues, counters[CounterKey] -> Counter);
read_by_key!(Queues, eqs[EqKey] -> Eq);

fn add_once(endpoints: &mut EndpointList, ep: Ep) {
    if !endpoints.contains(&ep) {
        endpoints.push(ep);
    }
}

impl Queues {
    pub fn reserve(&mut self, ranks: usize) {
        self.cqs.reserve(2 * ranks);
    }

    #[inline(always)]
    pub fn cqs(&self) -> &Table<CqKey, Cq> {
        &self.cqs
    }

    pub fn counters(&self) -> &Table<CounterKey, Counter> {
        &self.counters
    }

    pub fn eqs(&self) -> &Table<EqKey, Eq> {
        &self.eqs
    }

    pub fn open_cq(
        &mut self,
        rank: usize,
        domain: DomainKey,
        size: usize,
        errors_in_order: bool,
    ) -> CqKey {
        self.cqs.push(Cq {
            rank: rank as u32,
            is_open: true,
            errors_in_order,
            broken_by: None,
            errors_ahead: 0,
            prefix: 0,
            sole: None,
            reader: None,
            entries: VecDeque::new(),
            domain,
            size,
            bound: EndpointList::new(),
        })
    }

    pub fn open_counter(&mut self, rank: usize, domain: DomainKey) -> CounterKey {
        let (count, bound) = (Count::default(), EndpointList::new());
        self.counters.push(Counter {
            rank: rank as u32,
            is_open: true,
            domain,
            count,
            seen: count,
            regions: 0,
            bound,
        })
    }

    pub fn open_eq(&mut self, rank: usize) -> EqKey {
        self.eqs.push(Eq {
            rank: rank as u32,
            is_open: true,
            events: VecDeque::new(),
            bound: EndpointList::new(),
        })
    }

    pub fn close_cq(&mut self, key: CqKey) {
        let cq = &mut self.cqs[key];
        (cq.is_open, cq.entries, cq.errors_ahead) = (false, VecDeque::new(), 0);
    }

    pub fn count_region(&mut self, key: CounterKey, change: i32) {
        self.counters[key].regions += change;
    }

    pub fn close_counter(&mut self, key: CounterKey) {
        self.counters[key].is_open = false;
    }

    pub fn close_eq(&mut self, key: EqKey) {
        self.eqs[key].is_open = false;
    }

    /// `prefix` is given if the CQ gets the endpoint's receives.
    pub fn bind_cq(&mut self, key: CqKey, ep: Ep, prefix: Option<usize>) {
        let cq = &mut self.cqs[key];
        add_once(&mut cq.bound, ep);
        cq.prefix = prefix.map_or(cq.prefix, |it| it as u32);
    }

    pub fn bind_counter(&mut self, key: CounterKey, ep: Ep) {
        add_once(&mut self.counters[key].bound, ep);
    }

    pub fn bind_eq(&mut self, key: EqKey, ep: Ep) {
        self.eqs[key].bound.push(ep);
    }

    pub fn unbind(
        &mut self,
        ep: Ep,
        cqs: [Option<CqKey>; 2],
        counters: impl Iterator<Item = CounterKey>,
        eq: Option<EqKey>,
    ) {
        let others = |other: &mut Ep| *other != ep;
        cqs.into_iter()
            .flatten()
            .for_each(|key| self.cqs[key].bound.retain(others));
        counters.for_each(|key| self.counters[key].bound.retain(others));
        eq.into_iter()
            .for_each(|key| self.eqs[key].bound.retain(others));
    }

    /// Sets [`Cq::reader`] and [`Cq::sole`], after the CQ's bindings have changed.
    pub fn plan_reads(
        &mut self,
        key: CqKey,
        has_read_rules: impl Fn(&Ep) -> bool,
        drives_only_bound: bool,
    ) {
        let cq = &mut self.cqs[key];
        cq.reader = cq.bound.first().copied().filter(has_read_rules);
        cq.sole = match cq.bound[..] {
            [only] if cq.reader.is_none() && drives_only_bound => Some(only),
            _ => None,
        };
    }

    /// Adds an entry, and returns the CQ's rank.
    #[inline(always)]
    pub fn push(&mut self, key: CqKey, queued: Queued) -> usize {
        let cq = &mut self.cqs[key];
        if queued.entry.completion.error.is_some() || cq.prefix != 0 {
            cq.push_unusual(queued);
        } else {
            push_sparingly(&mut cq.entries, queued);
        }
        cq.rank as usize
    }

    #[inline(always)]
    pub fn drop_front(&mut self, key: CqKey) {
        let cq = &mut self.cqs[key];
        cq.errors_ahead = cq.errors_ahead.saturating_sub(1);
        cq.entries.pop_front();
    }

    pub fn replace_front(&mut self, key: CqKey, entry: Entry) {
        if let Some(front) = self.cqs[key].entries.front_mut() {
            front.entry = entry;
        }
    }

    pub fn hold_back(&mut self, key: CqKey, queued: Queued) -> LateKey {
        self.late.insert((key, queued))
    }

    /// An entry that was held back, unless its CQ has closed since.
    pub fn take_late(&mut self, key: LateKey) -> Option<(CqKey, Queued)> {
        self.late
            .remove(key)
            .filter(|(cq, _)| self.cqs[*cq].is_open)
    }

    /// Returns whether the CQ worked until now.
    pub fn break_cq(&mut self, key: CqKey, rule: RuleId) -> bool {
        self.cqs[key].broken_by.replace(rule).is_none()
    }

    pub fn count_mut(&mut self, key: CounterKey) -> &mut Count {
        &mut self.counters[key].count
    }

    /// Returns the count, and whether it has changed since the last read.
    pub fn read_counter(&mut self, key: CounterKey) -> (Count, bool) {
        let counter = &mut self.counters[key];
        (
            counter.count,
            std::mem::replace(&mut counter.seen, counter.count) != counter.count,
        )
    }

    pub fn push_event(&mut self, key: EqKey, event: Event) {
        self.eqs[key].events.push_back(event);
    }

    pub fn pop_event(&mut self, key: EqKey) -> Option<Event> {
        self.eqs[key].events.pop_front()
    }

    pub fn check(&self) {
        for (_, cq) in self.cqs.iter() {
            let is_error = |it: &&Queued| it.entry.completion.error.is_some();
            let leading_errors = cq.entries.iter().take_while(is_error).count();
            let ahead = if cq.errors_in_order {
                0
            } else {
                leading_errors
            };
            assert_eq!(
                cq.errors_ahead as usize, ahead,
                "a CQ counts the errors that it has moved ahead"
            );
            assert!(
                cq.is_open || (cq.bound.is_empty() && cq.entries.is_empty()),
                "a closed CQ is unused"
            );
            assert!(
                cq.sole
                    .iter()
                    .chain(&cq.reader)
                    .all(|ep| cq.bound.contains(ep)),
                "a read acts only on bound endpoints"
            );
        }
    }
}

impl Cq {
    /// The incidents of the error entries that it holds.
    pub fn unread_errors(&self) -> impl Iterator<Item = IncidentKey> {
        self.entries
            .iter()
            .filter(|it| it.entry.completion.error.is_some())
            .filter_map(|it| it.incident)
    }

    #[cold]
    fn push_unusual(&mut self, mut queued: Queued) {
        let completion = &mut queued.entry.completion;
        if completion.error.is_some() && !self.errors_in_order {
            self.entries.insert(self.errors_ahead as usize, queued);
            self.errors_ahead += 1;
            return;
        }
        if completion.error.is_none() && completion.flags.contains(Flags::RECV) {
            completion.len = completion.len.saturating_add(self.prefix as usize);
            queued.entry.buf = queued.entry.buf.saturating_sub(self.prefix.into());
        }
        self.entries.push_back(queued);
    }
}

#[cfg(test)]
mod tests {
    use muslin_transport::Code;

    use super::*;

    /// The numbers of four entries in the order of reading, if the odd ones are errors.
    fn order_of_reading(errors_in_order: bool) -> Vec<u64> {
        let mut queues = Queues::default();
        let cq = queues.open_cq(0, DomainKey(0), 8, errors_in_order);
        for number in 0..4 {
            let mut queued = Queued {
                entry: Entry::default(),
                serial: Serial { rank: 0, number },
                incident: None,
            };
            queued.entry.completion.error = (number % 2 == 1).then_some(Code::EIO);
            queues.push(cq, queued);
        }
        let read = || {
            queues.check();
            let number = queues[cq].entries.front()?.serial.number;
            queues.drop_front(cq);
            Some(number)
        };
        std::iter::from_fn(read).collect()
    }

    #[test]
    fn errors_go_ahead_unless_the_provider_keeps_their_place() {
        assert_eq!(order_of_reading(false), [1, 3, 0, 2]);
        assert_eq!(order_of_reading(true), [0, 1, 2, 3]);
    }
}
