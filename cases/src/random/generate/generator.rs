//! The generator's state, and the helpers that add a step.

use muslin_transport::{Access, Caps, EndpointType, Flags};

use super::matching::Queues;
use super::rng::Rng;
use crate::random::script::{Call, Polling, Post, Request, Step, StepId};

#[derive(Clone, Copy)]
pub(super) struct Region {
    pub id: StepId,
    pub len: usize,
    pub access: Access,
    pub key: Option<u64>,
    pub is_open: bool,
}

pub(super) const LEVELS: [Flags; 3] = [
    Flags::INJECT_COMPLETE,
    Flags::TRANSMIT_COMPLETE,
    Flags::DELIVERY_COMPLETE,
];

/// What the generator expects of a node, if the provider follows the man pages.
#[derive(Default)]
pub(super) struct Node {
    pub is_open: bool,
    pub queues: Queues,
    pub min_multi_recv: Option<usize>,
    pub regions: Vec<Region>,
}

/// The kinds of error and disruption that a script may have. Each has few, so that one does not
/// hide the next.
pub(super) struct Hazards {
    pub truncation: bool,
    pub bad_access: bool,
    pub closing: bool,
    pub addresses: bool,
}

pub(super) struct Generator {
    pub rng: Rng,
    pub request: Request,
    pub hazards: Hazards,
    pub nodes: Vec<Node>,
    pub steps: Vec<Step>,
}

impl Generator {
    pub(super) fn has(&self, caps: Caps) -> bool {
        self.request.caps.contains(caps)
    }

    pub(super) fn next_id(&self) -> StepId {
        self.steps.len() as StepId + 1
    }

    pub(super) fn add(&mut self, node: usize, call: Call) -> StepId {
        let (id, then) = (self.next_id(), Polling::All);
        self.steps.push(Step {
            id,
            node,
            call,
            then,
        });
        id
    }

    pub(super) fn poll_after_last(&mut self, polling: Polling) {
        if let Some(step) = self.steps.last_mut() {
            step.then = polling;
        }
    }

    /// Adds a post that goes to a peer, in one of the forms that the API has for it.
    pub(super) fn transmit(&mut self, node: usize, mut post: Post, may_inject: bool) {
        let is_reliable = self.request.endpoint != EndpointType::Dgram;
        if may_inject && self.rng.percent(15) {
            (post.is_inject, post.sizes) = (true, vec![post.size()]);
        } else if self.rng.percent(30) {
            let level = self.rng.pick(LEVELS);
            let flags = self.rng.maybe(70, Flags::COMPLETION)
                | self.rng.maybe(20 * usize::from(may_inject), Flags::INJECT)
                | self.rng.maybe(50 * usize::from(is_reliable), level);
            post.flags = Some(flags);
        }
        self.add(node, Call::Post(post));
        if self.rng.percent(25) {
            self.poll_after_last(Polling::CallerFirst);
        }
    }

    /// Another node, or now and then the node itself.
    pub(super) fn peer_of(&mut self, node: usize) -> usize {
        if self.request.endpoint != EndpointType::Msg && self.rng.percent(3) {
            return node;
        }
        (node + self.rng.between(1, self.nodes.len() - 1)) % self.nodes.len()
    }

    pub(super) fn cq_data(&mut self) -> Option<u64> {
        let data = self.rng.word() >> self.rng.pick([0, 32, 56]);
        self.rng.maybe(20, Some(data))
    }
}
