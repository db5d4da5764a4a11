//! A posted receive, and how messages use up its buffer.

use muslin_models::rules::{Fact, Facts, Payload, PoolSet};
use muslin_transport::{Flags, OpKind};

use crate::base::{Ep, Origin, Rx};
use crate::memory::Segments;

/// The facts that say how a message fits its receive.
pub const FIT_FACTS: [Fact; 7] = [
    Fact::LaterMessage,
    Fact::Truncated,
    Fact::Short,
    Fact::OverHalf,
    Fact::MultiRecv,
    Fact::LastMessage,
    Fact::LastBufferCut,
];

#[derive(Clone)]
pub struct Receive {
    pub origin: Origin,
    pub flags: Flags,
    pub facts: Facts,
    pub tag: u64,
    pub ignore: u64,
    pub source: Option<Ep>,
    /// The flags that a rule took from it at the post.
    pub removed_flags: Flags,
    pub local: Segments,
    pub size: usize,
    pub pools: PoolSet,
    /// How much of a multi-receive buffer has been given to messages.
    used: usize,
    /// How many messages have room in it and have not completed.
    filling: u32,
    /// Whether it can take no further message.
    is_spent: bool,
}

/// The part of a receive's buffer that one message gets.
#[derive(Clone, Copy, Debug)]
pub struct Slice {
    pub rx: Rx,
    pub offset: usize,
    pub room: usize,
    /// Whether the message used up its receive.
    pub is_last: bool,
    /// How many of the message's bytes are copied.
    pub copied: usize,
}

impl Receive {
    #[inline(always)]
    pub fn new(origin: Origin, (flags, facts): (Flags, Facts), local: Segments) -> Self {
        let size = crate::memory::total_len(&local);
        Self {
            origin,
            flags,
            facts,
            tag: 0,
            ignore: 0,
            source: None,
            removed_flags: Flags::empty(),
            local,
            size,
            pools: PoolSet::default(),
            used: 0,
            filling: 0,
            is_spent: false,
        }
    }

    #[inline(always)]
    pub fn room(&self) -> usize {
        self.size - self.used
    }

    pub fn is_spent(&self) -> bool {
        self.is_spent
    }

    /// How many messages have room in it and have not completed.
    pub fn filling(&self) -> u32 {
        self.filling
    }

    /// `facts`, with how a message from these buffers would fit. `minimum` is `FI_OPT_MIN_MULTI_RECV`.
    #[inline(always)]
    pub fn with_fit(
        &self,
        facts: Facts,
        (size, buffers): (usize, &Segments),
        minimum: usize,
    ) -> Facts {
        let (room, is_multi) = (self.room(), self.flags.contains(Flags::MULTI_RECV));
        let is_last_cut = || matches!(&buffers[..], [_, .., last] if size - room >= last.len);
        (FIT_FACTS.iter().fold(facts, |facts, it| facts.without(*it)))
            .with(Fact::Truncated, size > room)
            .with(Fact::Short, size < room)
            .with(Fact::OverHalf, size > room / 2)
            .with(Fact::MultiRecv, is_multi)
            .with(Fact::LaterMessage, self.used > 0)
            .with(
                Fact::LastMessage,
                !is_multi || size > room || room - size < minimum,
            )
            .with(Fact::LastBufferCut, size > room && is_last_cut())
    }

    /// Gives a transfer its part of the buffer. A write with CQ data takes a receive, but no bytes.
    #[inline(always)]
    pub fn take_room(&mut self, rx: Rx, (kind, size): (OpKind, usize), minimum: usize) -> Slice {
        let size = if kind == OpKind::Send { size } else { 0 };
        let (offset, room) = (self.used, self.room());
        self.used += size.min(room);
        self.is_spent =
            !self.flags.contains(Flags::MULTI_RECV) || size > room || self.room() < minimum;
        self.filling += 1;
        Slice {
            rx,
            offset,
            room,
            is_last: self.is_spent,
            copied: size.min(room),
        }
    }

    /// As [`Self::take_room`], in a provider that never checks that a message fits a multi-receive
    /// buffer. Its count of the remaining room wraps around, so the buffer never fills.
    #[cold]
    pub fn overfill(&mut self, rx: Rx, size: usize, copying: Option<Payload>) -> Slice {
        let offset = self.used;
        let room = if copying == Some(Payload::Overrun) {
            size
        } else {
            self.room()
        };
        (self.used, self.size) = (offset + size, usize::MAX);
        self.filling += 1;
        Slice {
            rx,
            offset,
            room,
            is_last: false,
            copied: size.min(room),
        }
    }

    /// One of its messages has completed. Returns whether that ends the receive.
    #[inline(always)]
    pub fn end_slice(&mut self) -> bool {
        self.filling -= 1;
        self.is_spent && self.filling == 0
    }

    /// It takes no more messages. Returns whether that ends the receive.
    pub fn withdraw(&mut self) -> bool {
        self.is_spent = true;
        self.filling == 0
    }

    pub(super) fn check(&self) {
        assert!(
            self.used <= self.size,
            "a receive gives out no more than its buffer"
        );
        assert!(
            !self.is_spent || self.filling > 0,
            "a spent receive ends with its last message"
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::Segment;

    #[test]
    fn a_multi_receive_ends_when_it_is_too_full_and_its_messages_have_completed() {
        let buffer = Segments::from_buf([Segment::at(0, 100)]);
        let mut receive = Receive::new(
            Origin::example(),
            (Flags::MULTI_RECV, Facts::default()),
            buffer,
        );
        let slices =
            [40, 30].map(|size| receive.take_room(Rx::default(), (OpKind::Send, size), 32));
        assert_eq!(
            slices.map(|it| (it.offset, it.is_last)),
            [(0, false), (40, true)]
        );
        receive.check();
        assert_eq!([receive.end_slice(), receive.end_slice()], [false, true]);
    }
}
