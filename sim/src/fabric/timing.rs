//! When a packet arrives.
//!
//! It queues at both ends: between hosts for each host's one NIC, and within a host for each rank's
//! core. So a window is paced by the gap, and many senders share one receiver's bandwidth.

use muslin_models::schema::{Path, Timing};

use super::random::Purpose;
use super::table::{LinkKey, Tx};
use super::{Fabric, Memory, Time};

/// Until when a NIC or a core is taken, in each direction.
#[derive(Clone, Copy, Default)]
struct Port {
    sends_until: Time,
    receives_until: Time,
}

#[derive(Default)]
pub(super) struct Nics {
    hosts: Vec<Port>,
    ranks: Vec<Port>,
}

/// A packet's journey.
pub(super) struct Trip {
    pub path: Path,
    pub from_rank: usize,
    pub to_rank: usize,
    pub from_host: usize,
    pub to_host: usize,
    pub bytes: u64,
    pub departure: Time,
}

impl Nics {
    /// Makes room for one more rank, on this host.
    pub fn add_rank(&mut self, host: usize) {
        self.ranks.push(Port::default());
        if self.hosts.len() <= host {
            self.hosts.resize(host + 1, Port::default());
        }
    }

    /// When the packet's last byte arrives. `random` picks its extra delay.
    #[inline]
    pub fn arrival(&mut self, timing: &Timing, trip: &Trip, random: impl FnOnce() -> u64) -> Time {
        let piece = timing.piece(trip.path, trip.bytes);
        let (ports, from, to) = match trip.path {
            Path::Network => (&mut self.hosts, trip.from_host, trip.to_host),
            Path::Own | Path::Host => (&mut self.ranks, trip.from_rank, trip.to_rank),
        };
        // Each end is booked from the departure, so one sender's backlog never idles a receiver.
        let busy = piece.busy(trip.bytes);
        let take_turn = |until: &mut Time| {
            let start = trip.departure.max(*until);
            *until = start.saturating_add(busy);
            start
        };
        let sent = take_turn(&mut ports[from].sends_until);
        let start = sent.max(take_turn(&mut ports[to].receives_until));
        let flight = piece.flight(trip.bytes);
        let arrival = start.saturating_add(flight);
        if piece.spread.is_empty() {
            return arrival;
        }
        let extra = match trip.bytes {
            // Mostly a header or an acknowledgement: the tail of its operation is the payload's.
            0 => piece.spread.delay(flight, random()).min(flight),
            _ => (piece.spread).delay(flight.saturating_add(piece.overhead.0), random()),
        };
        arrival.saturating_add(extra)
    }
}

impl<M: Memory> Fabric<M> {
    /// The journey of a packet that leaves now.
    #[inline]
    pub(super) fn trip(&self, key: LinkKey, bytes: usize) -> Trip {
        let link = &self.links[key];
        let (from_rank, to_rank) = (self.rank_of(link.from), self.rank_of(link.to));
        Trip {
            path: link.path,
            from_rank,
            to_rank,
            from_host: self.ranks[from_rank].host,
            to_host: self.ranks[to_rank].host,
            bytes: bytes as u64,
            departure: self.acting_at,
        }
    }

    /// How long a rank is busy when it copies to or from a peer's memory by itself: for as long as
    /// a packet of those bytes would take.
    pub(super) fn copy_time(&mut self, tx: Tx, bytes: usize) -> Time {
        let transfer = &self.transfers[tx];
        let trip = self.trip(transfer.link, bytes);
        let random = || self.random.draw(transfer.origin.serial, Purpose::Delay(6));
        let timing = self.rulebook.model().timing();
        self.nics.arrival(timing, &trip, random) - trip.departure
    }
}
