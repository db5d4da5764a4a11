//! What a transfer costs, on each of the three paths.

use serde::{Deserialize, Serialize};

use crate::units::{Number, Picos};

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

/// A model's timing. A path with no pieces costs what the next longer path does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timing {
    /// Where the figures come from.
    pub basis: String,
    /// What a read of a queue costs when it returns something.
    pub poll: Picos,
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

/// The costs of packets from one size up to the next piece's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Piece {
    /// The smallest size that it covers.
    pub from: Number,
    /// How long a post keeps its rank busy.
    pub overhead: Picos,
    /// How long a packet takes to travel.
    pub latency: Picos,
    /// How long a packet keeps a NIC busy, whatever its size.
    pub gap: Picos,
    /// How long each 1,024 bytes keep a NIC busy.
    pub per_kib: Picos,
    /// Extra delays, each as likely as the others.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub spread: Vec<Picos>,
}

static FREE: Piece = Piece {
    from: Number(0),
    overhead: Picos(0),
    latency: Picos(0),
    gap: Picos(0),
    per_kib: Picos(0),
    spread: Vec::new(),
};

impl Timing {
    /// The costs of a packet of this size on this path.
    #[inline]
    pub fn piece(&self, path: Path, size: u64) -> &Piece {
        let pieces = match path {
            Path::Own if !self.own.is_empty() => &self.own,
            Path::Own | Path::Host if !self.host.is_empty() => &self.host,
            _ => &self.network,
        };
        pieces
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
