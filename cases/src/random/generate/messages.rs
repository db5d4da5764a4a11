//! Sends and receives. The generator matches them as the man pages would, so that most sends find a
//! receive, and so that it knows which are truncated.

use muslin_transport::{Caps, EndpointType, Flags};

use super::generator::Generator;
use super::matching::{Message, Receive};
use crate::random::script::{Call, Polling, Post, Verb};

/// The room that is assumed to release a multi-receive buffer, where the script sets none.
const ASSUMED_MIN_MULTI_RECV: usize = 16 << 10;

impl Generator {
    fn tag(&mut self) -> Option<u64> {
        let wide = self.rng.word();
        let tag = self.rng.between(0, 7) as u64 | self.rng.maybe(10, wide);
        Some(tag).filter(|_| self.has(Caps::TAGGED) && self.rng.percent(65))
    }

    fn message_size(&mut self) -> usize {
        match self.request.endpoint {
            EndpointType::Dgram => self.rng.size() % 2000,
            _ => self.rng.size(),
        }
    }

    fn truncates(&mut self) -> bool {
        self.hazards.truncation && self.rng.percent(20)
    }

    pub(super) fn send(&mut self, node: usize) -> Option<()> {
        let to = self.peer_of(node);
        let may_truncate = self.truncates();
        self.send_to(node, to, may_truncate);
        Some(())
    }

    fn send_to(&mut self, from: usize, to: usize, may_truncate: bool) {
        let tag = match self.rng.any(&self.nodes[to].queues.posted) {
            Some(it) if self.rng.percent(70) => it.tag.map(|tag| tag ^ self.rng.word() & it.ignore),
            _ => self.tag(),
        };
        let size = self.message_size();
        let mut message = Message { from, tag, size };
        let mut posted = self.nodes[to].queues.posted.iter();
        if let Some(&Receive { room, .. }) = posted.find(|it| it.accepts(&message)) {
            if may_truncate {
                message.size = size.max(room + 1);
            } else if size > room {
                message.size = self.rng.pick([room, size % (room + 1)]);
            }
        }
        self.nodes[to].queues.arrive(message);
        let post = Post {
            peer: Some(to),
            sizes: self.rng.split(message.size),
            tag,
            data: self.cq_data(),
            ..Post::default()
        };
        self.transmit(from, post, true);
    }

    /// Several sends to one peer with no polling between them: a few that differ, or many alike.
    pub(super) fn send_burst(&mut self, from: usize) -> Option<()> {
        let to = self.peer_of(from);
        if self.rng.percent(75) {
            for _ in 0..self.rng.between(1, 4) {
                self.send_to(from, to, false);
                self.poll_after_last(Polling::Nobody);
            }
            self.send_to(from, to, false);
            return Some(());
        }
        let (tag, size) = (self.tag(), self.rng.between(1, 64));
        let (message, repeats) = (Message { from, tag, size }, self.rng.pick([5, 5, 70]));
        let queues = &mut self.nodes[to].queues;
        (!queues.posted.iter().any(|it| it.accepts(&message))).then_some(())?;
        (0..=repeats).for_each(|_| queues.arrive(message));
        let post = Post {
            peer: Some(to),
            sizes: vec![size],
            tag,
            repeats,
            ..Post::default()
        };
        self.transmit(from, post, true);
        Some(())
    }

    /// A receive without a size. With a chance of `aim` percent, it matches a waiting message.
    fn pattern(&mut self, node: usize, aim: usize) -> Option<Receive> {
        let (tag, from) = match self.rng.any(&self.nodes[node].queues.unexpected) {
            Some(message) if self.rng.percent(aim) => (message.tag, message.from),
            _ => (self.tag(), self.peer_of(node)),
        };
        let ignore = self.rng.pick([1, 3, 0xf0, u64::MAX]);
        let ignore = self.rng.maybe(25 * usize::from(tag.is_some()), ignore);
        let receive = Receive {
            id: self.next_id(),
            from: Some(from).filter(|_| self.has(Caps::DIRECTED_RECV) && self.rng.percent(35)),
            tag: tag.map(|tag| tag ^ self.rng.word() & ignore & 0xff),
            ignore,
            room: 0,
            min: None,
        };
        (!self.nodes[node].queues.is_ambiguous(&receive)).then_some(receive)
    }

    fn room_for(&mut self, size: usize) -> usize {
        if size > 0 && self.truncates() {
            return self.rng.pick([size - 1, size / 2]);
        }
        let spare = self.rng.between(1, 100);
        size + self.rng.maybe(50, spare)
    }

    pub(super) fn receive(&mut self, node: usize) -> Option<()> {
        let receive = self.pattern(node, 75)?;
        self.add_receive(node, receive);
        Some(())
    }

    fn add_receive(&mut self, node: usize, mut receive: Receive) {
        let queues = &self.nodes[node].queues;
        let waiting = queues.unexpected.iter().filter(|it| receive.accepts(it));
        let sizes: Vec<_> = waiting.map(|message| message.size).collect();
        let completion = self.rng.maybe(70, Flags::COMPLETION);
        let post = if receive.tag.is_none() && self.has(Caps::MULTI_RECV) && self.rng.percent(35) {
            let min = (self.nodes[node].min_multi_recv).unwrap_or(ASSUMED_MIN_MULTI_RECV);
            let taken: usize = sizes.iter().take(self.rng.between(1, 4)).sum();
            receive.room = min + taken.saturating_sub(1) + self.rng.pick([0, 0, 40, 200, 5000]);
            receive.min = Some(min);
            receive.post(vec![receive.room], Some(Flags::MULTI_RECV | completion))
        } else {
            receive.room = match sizes.first() {
                Some(size) => self.room_for(*size),
                None => self.message_size().max(self.message_size()),
            };
            let flags = self.rng.maybe(25, Some(completion));
            let is_run = sizes.len() > 4 && sizes.iter().all(|size| *size == sizes[0]);
            Post {
                repeats: if is_run { sizes.len() - 1 } else { 0 },
                ..receive.post(self.rng.split(receive.room), flags)
            }
        };
        (0..=post.repeats).for_each(|_| self.nodes[node].queues.post(receive));
        self.add(node, Call::Post(post));
    }

    pub(super) fn receive_the_rest(&mut self, node: usize) {
        while self.claim(node).is_some() {}
        for _ in 0..self.nodes[node].queues.unexpected.len().min(8) {
            let is_wanted =
                self.nodes[node].is_open && !self.nodes[node].queues.unexpected.is_empty();
            if let Some(receive) = self.pattern(node, 100).filter(|_| is_wanted) {
                self.add_receive(node, receive);
            }
        }
    }

    pub(super) fn peek(&mut self, node: usize) -> Option<()> {
        let receive = self.pattern(node, 85).filter(|it| it.tag.is_some())?;
        let action = self
            .rng
            .pick([Flags::empty(), Flags::CLAIM, Flags::DISCARD]);
        let queues = &mut self.nodes[node].queues;
        if let Some(index) = queues.first_for(&receive).filter(|_| !action.is_empty()) {
            let message = queues.unexpected.remove(index);
            if action == Flags::CLAIM {
                queues.claimed.push((receive.id, message));
            }
        }
        let flags = Flags::PEEK | Flags::COMPLETION | action;
        self.add(node, Call::Post(receive.post(Vec::new(), Some(flags))));
        Some(())
    }

    pub(super) fn claim(&mut self, node: usize) -> Option<()> {
        let (peek, message) = self.nodes[node].queues.claimed.pop()?;
        let discard = self.rng.maybe(25, Flags::DISCARD);
        let room = self.room_for(message.size);
        let post = Post {
            verb: Verb::Recv,
            sizes: Vec::from_iter(discard.is_empty().then_some(room)),
            tag: message.tag,
            flags: Some(Flags::CLAIM | Flags::COMPLETION | discard),
            claims: Some(peek),
            ..Post::default()
        };
        self.add(node, Call::Post(post));
        Some(())
    }

    pub(super) fn cancel(&mut self, node: usize) -> Option<()> {
        let posted = &mut self.nodes[node].queues.posted;
        let id = self.rng.any(posted)?.id;
        posted.retain(|receive| receive.id != id);
        self.add(node, Call::Cancel(id));
        if self.rng.percent(10) {
            self.add(node, Call::Cancel(id));
        }
        Some(())
    }
}
