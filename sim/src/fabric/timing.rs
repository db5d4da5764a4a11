//! When a packet arrives.
//!
//! It queues at both ends: between hosts for each host's one NIC, and within a host for each rank's
//! core. So a window is paced by the gap, and many senders share one receiver's bandwidth.

use muslin_models::schema::{Path, Piece, Timing};

use super::random::Purpose;
use super::table::Tx;
use super::{Fabric, Memory, Time, prefetch};

/// Until when a NIC or a core is taken, in each direction.
#[derive(Clone, Copy, Default)]
struct Port {
    sends_until: Time,
    receives_until: Time,
}

/// The way from one port to another.
#[derive(Clone, Copy)]
pub(super) struct Route {
    path: Path,
    from: u32,
    to: u32,
}

/// What a packet of one size costs on one path.
#[derive(Clone, Copy)]
struct Price {
    bytes: u64,
    overhead: Time,
    busy: Time,
    flight: Time,
    piece: usize,
}

/// One path's timing, with the prices that are asked for again and again.
struct Tariff {
    /// Of a packet with no bytes, and of the last that had some.
    prices: [Price; 2],
    pieces: Box<[Piece]>,
}

impl Tariff {
    fn new(pieces: &[Piece]) -> Self {
        Self {
            prices: [Self::work_out(pieces, 0); 2],
            pieces: pieces.into(),
        }
    }

    fn work_out(pieces: &[Piece], bytes: u64) -> Price {
        let piece = pieces[1..].partition_point(|piece| piece.from.0 <= bytes);
        Price {
            bytes,
            overhead: pieces[piece].overhead.0,
            busy: pieces[piece].busy(bytes),
            flight: pieces[piece].flight(bytes),
            piece,
        }
    }

    #[inline(always)]
    fn price(&mut self, bytes: u64) -> Price {
        let price = &mut self.prices[usize::from(bytes != 0)];
        if price.bytes != bytes {
            *price = Self::work_out(&self.pieces, bytes);
        }
        *price
    }
}

pub(super) struct Network {
    /// By path.
    tariffs: [Tariff; 3],
    ports: Vec<Port>,
    /// Each host's NIC, as an index into `ports`.
    nics: Vec<u32>,
    /// Each rank's core, likewise.
    cores: Vec<u32>,
}

impl Network {
    pub fn new(timing: &Timing) -> Self {
        let paths = [Path::Own, Path::Host, Path::Network];
        Self {
            tariffs: paths.map(|path| Tariff::new(timing.pieces(path))),
            ports: Vec::new(),
            nics: Vec::new(),
            cores: Vec::new(),
        }
    }

    /// The way between two ranks, each given with its host.
    pub fn route(&mut self, path: Path, from: (usize, usize), to: (usize, usize)) -> Route {
        let [from, to] = [from, to].map(|(rank, host)| {
            let (known, index) = match path {
                Path::Network => (&mut self.nics, host),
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

    /// A packet will soon take this route.
    #[inline]
    pub fn expect(&self, route: Route) {
        [route.from, route.to]
            .iter()
            .for_each(|port| prefetch(&self.ports[*port as usize]));
    }

    /// How long a post of this size keeps its rank busy.
    #[inline(always)]
    pub fn overhead(&mut self, route: Route, bytes: usize) -> Time {
        let tariff = &mut self.tariffs[route.path as usize];
        tariff.price(bytes as u64).overhead
    }

    /// When a packet's last byte arrives. `random` picks its extra delay.
    #[inline(always)]
    pub fn arrival(&mut self, route: Route, bytes: usize, departure: Time, random: u64) -> Time {
        let tariff = &mut self.tariffs[route.path as usize];
        let price = tariff.price(bytes as u64);
        // Each end is booked from the departure, so one sender's backlog never idles a receiver.
        let take_turn = |until: &mut Time| {
            let start = departure.max(*until);
            *until = start.saturating_add(price.busy);
            start
        };
        let sent = take_turn(&mut self.ports[route.from as usize].sends_until);
        let start = sent.max(take_turn(&mut self.ports[route.to as usize].receives_until));
        let arrival = start.saturating_add(price.flight);
        let spread = &tariff.pieces[price.piece].spread;
        if spread.is_empty() {
            return arrival;
        }
        let extra = match bytes {
            // Mostly a header or an acknowledgement: the tail of its operation is the payload's.
            0 => spread.delay(price.flight, random).min(price.flight),
            _ => spread.delay(price.flight.saturating_add(price.overhead), random),
        };
        arrival.saturating_add(extra)
    }
}

impl<M: Memory> Fabric<M> {
    pub(super) fn route_between(&mut self, path: Path, from: usize, to: usize) -> Route {
        let [from, to] = [from, to].map(|rank| (rank, self.ranks[rank].host as usize));
        self.network.route(path, from, to)
    }

    /// How long a rank is busy when it copies to or from a peer's memory by itself: for as long as
    /// a packet of those bytes would take.
    pub(super) fn copy_time(&mut self, tx: Tx, bytes: usize) -> Time {
        let transfer = &self.transfers[tx];
        let route = self.links[transfer.link].route;
        let random = self.random.draw(transfer.origin.serial, Purpose::Delay(6));
        self.network.arrival(route, bytes, self.acting_at, random) - self.acting_at
    }
}
