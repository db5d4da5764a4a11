//! Time, the agenda of future events, and how long a packet takes. It does not know what a packet means.

mod agenda;
mod ports;

use muslin_models::schema::{Path, Timing};
use rustc_hash::FxHashMap;

use crate::base::Time;
use agenda::Agenda;
use ports::Ports;
pub use ports::Route;

/// The network, for a user whose events are of type `E`.
pub struct Net<E> {
    now: Time,
    poll_cost: Time,
    empty_poll_cost: Time,
    agenda: Agenda<E>,
    ports: Ports,
    /// When the partition of a rank from one peer, or from all, ends.
    repairs: FxHashMap<(u32, Option<u32>), Time>,
    last_repair: Time,
}

impl<E: Copy> Net<E> {
    pub fn new(timing: &Timing) -> Self {
        Self {
            now: 0,
            poll_cost: timing.poll.0,
            empty_poll_cost: timing.empty_poll.unwrap_or(timing.poll).0,
            agenda: Agenda::default(),
            ports: Ports::new(timing),
            repairs: FxHashMap::default(),
            last_repair: 0,
        }
    }

    /// The time of the call or event that is being handled. A rank's clock can be ahead of the
    /// agenda, so this does not only grow.
    #[inline(always)]
    pub fn now(&self) -> Time {
        self.now
    }

    #[inline(always)]
    pub fn set_now(&mut self, time: Time) {
        self.now = time;
    }

    #[inline(always)]
    pub fn schedule(&mut self, time: Time, event: E) {
        self.agenda.add(time, event);
    }

    pub fn schedule_after(&mut self, delay: Time, event: E) {
        self.schedule(self.now.saturating_add(delay), event);
    }

    #[inline(always)]
    pub fn next_time(&self) -> Option<Time> {
        self.agenda.next_time()
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<(Time, E)> {
        self.agenda.pop()
    }

    /// The next two events.
    #[inline]
    pub fn peek(&self) -> [Option<E>; 2] {
        self.agenda.peek()
    }

    /// Whether so much is under way that the ranks' state cannot all be in the processor's cache.
    #[inline(always)]
    pub fn is_crowded(&self) -> bool {
        self.agenda.is_crowded()
    }

    /// All future events, in no particular order.
    pub fn events(&self) -> impl Iterator<Item = E> {
        self.agenda.iter()
    }

    /// The route between two ranks, each given with its NIC.
    pub fn route(&mut self, path: Path, from: (usize, usize), to: (usize, usize)) -> Route {
        self.ports.route(path, from, to)
    }

    #[inline]
    pub fn prefetch(&self, route: Route) {
        self.ports.prefetch(route);
    }

    /// How long a read that finds something keeps its rank busy.
    #[inline(always)]
    pub fn poll_cost(&self) -> Time {
        self.poll_cost
    }

    pub fn empty_poll_cost(&self) -> Time {
        self.empty_poll_cost
    }

    /// How long a post of this size keeps its rank busy.
    #[inline(always)]
    pub fn overhead(&mut self, route: Route, bytes: usize) -> Time {
        self.ports.overhead(route, bytes)
    }

    /// Books both ports for a packet that leaves now, and returns when its last byte arrives.
    #[inline(always)]
    pub fn transmit(&mut self, route: Route, bytes: usize, random: u64) -> Time {
        self.ports.transmit(route, bytes, self.now, random)
    }

    /// Delays an arrival until the last one that was given for the same port.
    pub fn queue_behind_others(&mut self, route: Route, arrival: Time) -> Time {
        self.ports.queue_behind_others(route, arrival)
    }

    /// Cuts a rank off from one peer, or from all, for some time from now.
    pub fn partition(&mut self, rank: u32, peer: Option<u32>, duration: Time) {
        let until = self.now.saturating_add(duration);
        let repair = self.repairs.entry((rank, peer)).or_default();
        *repair = until.max(*repair);
        self.last_repair = until.max(self.last_repair);
    }

    /// When two ranks can reach each other again, if they cannot at `time`.
    #[inline]
    pub fn repair_time(&self, from: u32, to: u32, time: Time) -> Option<Time> {
        if self.last_repair <= time || from == to {
            return None;
        }
        let cuts = [(from, None), (from, Some(to)), (to, None), (to, Some(from))];
        let repairs = cuts.iter().filter_map(|cut| self.repairs.get(cut).copied());
        repairs.max().filter(|repair| *repair > time)
    }

    pub fn check(&self) {
        self.agenda.check();
        let latest = self.repairs.values().max().copied();
        assert_eq!(
            latest.unwrap_or(0),
            self.last_repair,
            "the last repair is the latest"
        );
    }
}

#[cfg(test)]
mod tests {
    use muslin_models::Model;

    use super::*;

    fn net() -> Net<()> {
        Net::new(Model::named("ideal").unwrap().timing())
    }

    #[test]
    fn senders_share_the_bandwidth_of_their_receiver() {
        const BYTES: usize = 1 << 20;
        let mut net = net();
        let mut send = |from, to| {
            let route = net.route(Path::Network, (from, from), (to, to));
            net.transmit(route, BYTES, 0)
        };
        let alone = send(0, 1);
        assert_eq!(send(2, 3), alone);
        assert!(send(4, 1) > alone * 3 / 2);
    }

    #[test]
    fn a_partition_holds_both_directions_until_its_repair() {
        let mut net = net();
        net.partition(1, Some(2), 50);
        net.partition(3, None, 20);
        net.check();
        assert_eq!(net.repair_time(2, 1, 0), Some(50));
        assert_eq!(net.repair_time(1, 3, 0), Some(20));
        assert_eq!(
            [(1, 0, 0), (1, 2, 50), (3, 3, 0)].map(|(a, b, time)| net.repair_time(a, b, time)),
            [None; 3]
        );
    }
}
