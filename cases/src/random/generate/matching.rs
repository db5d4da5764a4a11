//! The generator's model of a node's posted receives and unexpected messages.

use muslin_transport::Flags;

use crate::random::script::{Post, StepId, Verb};

#[derive(Clone, Copy)]
pub(super) struct Message {
    pub from: usize,
    pub tag: Option<u64>,
    pub size: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Receive {
    pub id: StepId,
    pub from: Option<usize>,
    pub tag: Option<u64>,
    pub ignore: u64,
    pub room: usize,
    /// For a multi-receive buffer, the least room with which it stays posted.
    pub min: Option<usize>,
}

#[derive(Default)]
pub(super) struct Queues {
    pub posted: Vec<Receive>,
    pub unexpected: Vec<Message>,
    pub claimed: Vec<(StepId, Message)>,
}

impl Receive {
    pub fn accepts(&self, message: &Message) -> bool {
        let tags_agree = match (self.tag, message.tag) {
            (Some(wanted), Some(tag)) => (wanted ^ tag) & !self.ignore == 0,
            (wanted, tag) => wanted == tag,
        };
        tags_agree && self.from.is_none_or(|from| from == message.from)
    }

    /// Takes a message, and says whether the receive stays posted.
    pub fn take(&mut self, message: &Message) -> bool {
        self.room = self.room.saturating_sub(message.size);
        self.min.is_some_and(|min| self.room >= min)
    }

    pub fn post(&self, sizes: Vec<usize>, flags: Option<Flags>) -> Post {
        Post {
            verb: Verb::Recv,
            peer: self.from,
            tag: self.tag,
            ignore: self.ignore,
            sizes,
            flags,
            ..Post::default()
        }
    }
}

impl Queues {
    pub fn arrive(&mut self, message: Message) {
        match self.posted.iter().position(|it| it.accepts(&message)) {
            Some(index) if self.posted[index].take(&message) => {}
            Some(index) => _ = self.posted.remove(index),
            None => self.unexpected.push(message),
        }
    }

    pub fn post(&mut self, mut receive: Receive) {
        while let Some(index) = self.first_for(&receive) {
            if !receive.take(&self.unexpected.remove(index)) {
                return;
            }
        }
        self.posted.push(receive);
    }

    pub fn first_for(&self, receive: &Receive) -> Option<usize> {
        self.unexpected.iter().position(|it| receive.accepts(it))
    }

    /// Whether waiting messages of two senders match `receive`. The man pages do not say which it
    /// gets.
    pub fn is_ambiguous(&self, receive: &Receive) -> bool {
        let mut senders = (self.unexpected.iter()).filter(|it| receive.accepts(it));
        let first = senders.next();
        senders.any(|other| Some(other.from) != first.map(|it| it.from))
    }
}
