//! Which ranks are servers, which run for as long as any other rank does.

use std::collections::BTreeSet;

use crate::fabric::Time;

pub(super) struct Servers {
    ranks: BTreeSet<usize>,
    /// How many ranks have neither ended nor become servers.
    clients: usize,
    /// The latest time until which a client sleeps.
    clients_sleep_until: Time,
}

impl Servers {
    pub fn new(ranks: usize) -> Self {
        Self {
            ranks: BTreeSet::new(),
            clients: ranks,
            clients_sleep_until: 0,
        }
    }

    pub fn contains(&self, rank: usize) -> bool {
        self.ranks.contains(&rank)
    }

    pub fn have_clients_ended(&self) -> bool {
        self.clients == 0
    }

    /// Makes a rank a server. True if it was the last client.
    pub fn add(&mut self, rank: usize) -> bool {
        self.ranks.insert(rank) && self.lose_client()
    }

    /// A rank has ended for good. True if it was the last client of some server.
    pub fn end(&mut self, rank: usize) -> bool {
        !self.contains(rank) && self.lose_client() && !self.ranks.is_empty()
    }

    /// A rank starts again, and is a client until it serves.
    pub fn restart(&mut self, rank: usize) {
        self.clients += usize::from(self.ranks.remove(&rank));
    }

    fn lose_client(&mut self) -> bool {
        self.clients -= 1;
        self.clients == 0
    }

    /// Whether a timer counts toward a hang. A server's does not while a client is yet to wake.
    pub fn counts_timer(&mut self, rank: usize, now: Time, until: Time) -> bool {
        if self.contains(rank) {
            return now >= self.clients_sleep_until;
        }
        self.clients_sleep_until = self.clients_sleep_until.max(until);
        true
    }
}
