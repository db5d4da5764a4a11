//! The clients that one of the server's NICs knows. A dead client says nothing, so each has a lease.

use std::collections::BTreeMap;
use std::time::Duration;

use muslin::{Addr, Av, Result};

use crate::protocol::LEASE;

struct Peer {
    addr: Addr,
    lease_end: Duration,
    /// An address must outlive the writes that use it.
    writes: usize,
}

pub(crate) struct Peers {
    av: Av,
    by_name: BTreeMap<Vec<u8>, Peer>,
}

impl Peers {
    pub fn new(av: Av) -> Self {
        let by_name = BTreeMap::new();
        Self { av, by_name }
    }

    /// The address for a write to this client, whose lease starts afresh.
    pub fn begin_write(&mut self, name: &[u8], now: Duration) -> Result<Addr> {
        let (addr, writes) = match self.by_name.get(name) {
            Some(peer) => (peer.addr, peer.writes + 1),
            None => (self.av.insert(name)?, 1),
        };
        let lease_end = now + LEASE;
        self.by_name.insert(
            name.to_vec(),
            Peer {
                addr,
                lease_end,
                writes,
            },
        );
        Ok(addr)
    }

    pub fn end_write(&mut self, name: &[u8]) {
        if let Some(peer) = self.by_name.get_mut(name) {
            peer.writes -= 1;
        }
    }

    pub fn forget_expired(&mut self, now: Duration) {
        self.by_name.retain(|_, peer| {
            peer.lease_end > now || peer.writes > 0 || self.av.remove(peer.addr).is_err()
        });
    }

    pub fn len(&self) -> usize {
        self.by_name.len()
    }
}
