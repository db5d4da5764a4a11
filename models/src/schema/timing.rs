//! What a transfer costs, on each of the three paths.

use serde::{Deserialize, Serialize};

use super::spread::Spread;
use crate::files::units::{Number, Picos};

/// How two endpoints reach each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    /// An endpoint and itself.
    Own,
    /// Two endpoints on one host.
    Host,
    /// Two hosts.
    Network,
}

/// A model's timing. If `self` is empty, `host` is used for it, and if that is, `network`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timing {
    /// Where the figures come from.
    pub basis: String,
    /// Reasons to distrust them, such as that the measurement was disturbed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// What a read of a queue costs when it returns something.
    pub poll: Picos,
    /// What a read of an empty queue costs a C program. By default, `poll`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub empty_poll: Option<Picos>,
    /// What setting up a connection costs, beyond its round trip.
    pub connect: Picos,
    /// From an endpoint to itself.
    #[serde(rename = "self", skip_serializing_if = "Vec::is_empty")]
    pub own: Vec<Piece>,
    /// Within a host.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub host: Vec<Piece>,
    /// Between hosts.
    pub network: Vec<Piece>,
}

/// The costs of packets in one range of sizes, which ends where the next piece starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Piece {
    /// The smallest size that it covers.
    pub from: Number,
    /// How long a post keeps its rank busy.
    pub overhead: Picos,
    /// How long a packet of the smallest size takes to arrive, on an idle path.
    pub latency: Picos,
    /// What each further 1,024 bytes add to that. By default, `per_kib`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_per_kib: Option<Picos>,
    /// How long a packet of the smallest size keeps the next one waiting, at each end.
    pub gap: Picos,
    /// What each further 1,024 bytes add to that.
    pub per_kib: Picos,
    /// How much longer than its overhead and latency a packet may take.
    #[serde(skip_serializing_if = "Spread::is_empty")]
    pub spread: Spread,
}

static FREE: Piece = Piece {
    from: Number(0),
    overhead: Picos(0),
    latency: Picos(0),
    latency_per_kib: None,
    gap: Picos(0),
    per_kib: Picos(0),
    spread: Spread::NONE,
};

impl Piece {
    /// Picoseconds for a packet of this size to arrive, on an idle path.
    #[inline]
    pub fn flight(&self, size: u64) -> u64 {
        self.grown(
            self.latency,
            self.latency_per_kib.unwrap_or(self.per_kib),
            size,
        )
    }

    /// Picoseconds for which a packet of this size keeps the next one waiting.
    #[inline]
    pub fn busy(&self, size: u64) -> u64 {
        self.grown(self.gap, self.per_kib, size)
    }

    #[inline]
    fn grown(&self, fixed: Picos, per_kib: Picos, size: u64) -> u64 {
        let further = size.saturating_sub(self.from.0);
        fixed
            .0
            .saturating_add(further.saturating_mul(per_kib.0) / 1024)
    }
}

impl Timing {
    /// The pieces of this path. There is at least one.
    pub fn pieces(&self, path: Path) -> &[Piece] {
        match path {
            Path::Own if !self.own.is_empty() => &self.own,
            Path::Own | Path::Host if !self.host.is_empty() => &self.host,
            _ if !self.network.is_empty() => &self.network,
            _ => std::slice::from_ref(&FREE),
        }
    }

    /// The piece that covers this size on this path.
    pub fn piece(&self, path: Path, size: u64) -> &Piece {
        self.pieces(path)
            .iter()
            .take_while(|piece| piece.from.0 <= size)
            .last()
            .unwrap_or(&FREE)
    }

    /// Says what is wrong with it, if anything.
    pub fn check(&self) -> Result<(), String> {
        if self.network.is_empty() {
            return Err("timing needs at least one `network` piece".into());
        }
        for (name, pieces) in [
            ("self", &self.own),
            ("host", &self.host),
            ("network", &self.network),
        ] {
            let starts_at_zero = pieces.first().is_none_or(|first| first.from.0 == 0);
            if !starts_at_zero || !pieces.is_sorted_by(|a, b| a.from < b.from) {
                return Err(format!(
                    "the `from` sizes of `{name}` timing must rise from 0"
                ));
            }
        }
        Ok(())
    }
}
