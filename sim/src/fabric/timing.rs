//! When a packet arrives. Each host has one NIC, which its packets queue for in both directions.

use muslin_models::schema::{Path, Timing};

use super::Time;

#[derive(Clone, Copy, Default)]
struct Nic {
    sends_until: Time,
    receives_until: Time,
}

#[derive(Default)]
pub(super) struct Nics(Vec<Nic>);

/// A packet's journey.
pub(super) struct Trip {
    pub path: Path,
    pub from_host: usize,
    pub to_host: usize,
    pub bytes: u64,
    pub departure: Time,
}

impl Nics {
    pub fn add_host(&mut self, host: usize) {
        if self.0.len() <= host {
            self.0.resize(host + 1, Nic::default());
        }
    }

    /// When the packet's last byte arrives. `random` picks its extra delay.
    #[inline]
    pub fn arrival(&mut self, timing: &Timing, trip: &Trip, random: impl FnOnce() -> u64) -> Time {
        let piece = timing.piece(trip.path, trip.bytes);
        let extra = match piece.spread.len() {
            0 => 0,
            len => piece.spread[(((random() >> 32) * len as u64) >> 32) as usize].0,
        };
        let busy = piece
            .gap
            .0
            .saturating_add(trip.bytes.saturating_mul(piece.per_kib.0) / 1024);
        if trip.path != Path::Network {
            return trip
                .departure
                .saturating_add(busy)
                .saturating_add(piece.latency.0 + extra);
        }
        let sender = &mut self.0[trip.from_host];
        let start = trip.departure.max(sender.sends_until);
        sender.sends_until = start.saturating_add(busy);
        let receiver = &mut self.0[trip.to_host];
        let first_byte = start
            .saturating_add(piece.latency.0)
            .max(receiver.receives_until);
        receiver.receives_until = first_byte.saturating_add(busy);
        receiver.receives_until.saturating_add(extra)
    }
}

/// How long a rank is busy when it copies to or from a peer's memory by itself.
pub(super) fn copy_time(timing: &Timing, path: Path, bytes: u64) -> Time {
    bytes.saturating_mul(timing.piece(path, bytes).per_kib.0) / 1024
}
