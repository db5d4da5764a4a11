//! A rank's nodes, and the calls by which a scenario records what it sees.

use std::fmt::Display;
use std::ops::Index;

use muslin_transport::{Addr, Caps, Code, Error, Info, Job, RemoteSpan, Result};

use super::config::Config;
use super::format;
use super::node::{Node, NodeId, PeerInfo};

pub(crate) struct Harness {
    pub job: Job,
    pub info: Info,
    pub(super) config: Config,
    /// The nodes of this rank.
    pub(super) nodes: Vec<Node>,
    /// One for each node of every rank.
    pub(super) peers: Vec<PeerInfo>,
}

impl Index<NodeId> for Harness {
    type Output = Node;

    fn index(&self, who: NodeId) -> &Node {
        &self.nodes[who.0 - self.job.rank()]
    }
}

impl Harness {
    /// Inserts `peer` into the address vector of `who`.
    pub fn insert_address(&self, who: NodeId, peer: NodeId) -> Result<Addr> {
        self[who].insert(peer, &self.peers[peer.0].name)
    }

    pub fn is_tagged(&self) -> bool {
        self.config.caps.contains(Caps::TAGGED)
    }

    pub fn owns(&self, who: NodeId) -> bool {
        (self.job.rank()..self.job.rank() + self.nodes.len()).contains(&who.0)
    }

    /// `len` bytes at `offset` of a node's window. They may lie past its end.
    pub fn window(&self, who: NodeId, offset: usize, len: usize) -> RemoteSpan {
        self.peers[who.0].window.at(offset, len)
    }

    pub fn observe(&self, key: impl AsRef<str>, value: impl Display) {
        self.job.observe(key.as_ref(), value);
    }

    /// Observes 1 or 0.
    pub fn observe_bool(&self, key: impl AsRef<str>, holds: bool) {
        self.observe(key, u8::from(holds));
    }

    /// Observes what a call returned, and returns whether that was success.
    pub fn observe_result<T>(&self, key: impl AsRef<str>, result: &Result<T>) -> bool {
        self.observe(key, format::returned(result));
        result.is_ok()
    }

    /// Records the current step, in case the provider crashes in it.
    pub fn stage(&self, stage: &str) {
        self.observe(format::STAGE, stage);
    }
}

pub(super) fn timed_out(step: &'static str) -> Error {
    Error::call(step, Code::ETIMEDOUT)
}
