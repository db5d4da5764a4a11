//! When a packet arrives.
//!
//! A packet queues for a port at both ends: between hosts a port is the endpoint's NIC, and within a
//! host it is the rank's core. So a burst is spread out, and many senders share one receiver's bandwidth.

use muslin_models::schema::{Path, Piece, Timing};

use crate::base::{Time, prefetch};

/// Until when a NIC or a core is taken, in each direction.
#[derive(Clone, Copy, Default)]
struct Port {
    sends_until: Time,
    receives_until: Time,
    /// When the last packet arrives of those that keep their order across senders.
    last_queued: Time,
}

/// A path, and the ports at its ends.
#[derive(Clone, Copy)]
pub struct Route {
    path: Path,
    from: u32,
    to: u32,
}

/// What a packet of one size costs on one path.
#[derive(Clone, Copy)]
struct Cost {
    bytes: u64,
    overhead: Time,
    busy: Time,
    flight: Time,
    piece: usize,
}

/// One path's timing.
struct PathCosts {
    /// The cost of an empty packet, and that of the last packet with a payload.
    cached: [Cost; 2],
    pieces: Box<[Piece]>,
}

impl PathCosts {
    fn new(pieces: &[Piece]) -> Self {
        Self {
            cached: [Self::compute(pieces, 0); 2],
            pieces: pieces.into(),
        }
    }

    fn compute(pieces: &[Piece], bytes: u64) -> Cost {
        let piece = pieces[1..].partition_point(|piece| piece.from.0 <= bytes);
        Cost {
            bytes,
            overhead: pieces[piece].overhead.0,
            busy: pieces[piece].busy(bytes),
            flight: pieces[piece].flight(bytes),
            piece,
        }
    }

    #[inline(always)]
    fn cost(&mut self, bytes: u64) -> Cost {
        let cost = &mut self.cached[usize::from(bytes != 0)];
        if cost.bytes != bytes {
            *cost = Self::compute(&self.pieces, bytes);
        }
        *cost
    }
}

pub struct Ports {
    /// By path.
    paths: [PathCosts; 3],
    ports: Vec<Port>,
    /// Each NIC of the job, as an index into `ports`.
    nics: Vec<u32>,
    /// Each rank's core, likewise.
    cores: Vec<u32>,
}

impl Ports {
    pub fn new(timing: &Timing) -> Self {
        let kinds = [Path::Own, Path::Host, Path::Network];
        Self {
            paths: kinds.map(|path| PathCosts::new(timing.pieces(path))),
            ports: Vec::new(),
            nics: Vec::new(),
            cores: Vec::new(),
        }
    }

    /// The way between two ranks, each given with its NIC.
    pub fn route(&mut self, path: Path, from: (usize, usize), to: (usize, usize)) -> Route {
        let [from, to] = [from, to].map(|(rank, nic)| {
            let (known, index) = match path {
                Path::Network => (&mut self.nics, nic),
                Path::Own | Path::Host => (&mut self.cores, rank),
            };
            while known.len() <= index {
                known.push(self.ports.len() as u32);
                self.ports.push(Port::default());
            }
            known[index]
        });
        Route { path, from, to }
    }

    #[inline]
    pub fn prefetch(&self, route: Route) {
        [route.from, route.to]
            .iter()
            .for_each(|port| prefetch(&self.ports[*port as usize]));
    }

    /// How long a post of this size keeps its rank busy.
    #[inline(always)]
    pub fn overhead(&mut self, route: Route, bytes: usize) -> Time {
        let costs = &mut self.paths[route.path as usize];
        costs.cost(bytes as u64).overhead
    }

    pub fn queue_behind_others(&mut self, route: Route, arrival: Time) -> Time {
        let last = &mut self.ports[route.to as usize].last_queued;
        *last = arrival.max(*last);
        *last
    }

    /// When a packet's last byte arrives. `random` picks its extra delay.
    #[inline(always)]
    pub fn transmit(&mut self, route: Route, bytes: usize, departure: Time, random: u64) -> Time {
        let costs = &mut self.paths[route.path as usize];
        let cost = costs.cost(bytes as u64);
        // Each end is booked from the departure, so one sender's backlog never idles a receiver.
        let take_turn = |until: &mut Time| {
            let start = departure.max(*until);
            *until = start.saturating_add(cost.busy);
            start
        };
        let sent = take_turn(&mut self.ports[route.from as usize].sends_until);
        let start = sent.max(take_turn(&mut self.ports[route.to as usize].receives_until));
        let arrival = start.saturating_add(cost.flight);
        let spread = &costs.pieces[cost.piece].spread;
        if spread.is_empty() {
            return arrival;
        }
        let extra = match bytes {
            // An empty packet is a header or an acknowledgement. Only payloads get the long tail.
            0 => spread.delay(cost.flight, random).min(cost.flight),
            _ => spread.delay(cost.flight.saturating_add(cost.overhead), random),
        };
        arrival.saturating_add(extra)
    }
}
