//! A send, write, read or atomic. Packets refer to it, so it also stands for the message.

use muslin_models::rules::{Fact, Facts, Level, Payload, PoolSet, Protocol, RuleId};
use muslin_transport::{Access, AtomicOp, Code, Datatype, Flags, OpKind, RemoteSpan};
use smallvec::SmallVec;

use super::receive::Slice;
use crate::base::{Ep, LinkKey, Origin, Time, Tx};
use crate::memory::{AccessError, Segment, Segments};

bitflags::bitflags! {
    /// The steps that a transfer is waiting for. It stays in the ledger while there is any.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Pending: u8 {
        /// Its initiator has yet to complete it.
        const COMPLETION = 1;
        /// Its target's provider has yet to process its packet.
        const PROCESSING = 1 << 1;
        /// It is an unexpected or a claimed message.
        const MATCH = 1 << 2;
        /// It is a matched rendezvous, whose data is being fetched.
        const DATA = 1 << 3;
        /// The answer to a read or fetch is on its way.
        const RESPONSE = 1 << 4;
        /// Its target has yet to write the entry for its remote CQ data.
        const CQ_DATA = 1 << 5;
        /// Its target has stopped reading the link at it.
        const RESUME = 1 << 6;
    }
}

/// How far a transfer has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// It waits at the initiator, for a connection or behind a fence.
    Posted,
    Sent,
    /// It waits for the target to drive progress.
    Arrived,
    /// It waits for a receive.
    Unexpected,
    /// It has a receive, and its data is being fetched.
    Matched,
    /// Its effect is in the target's memory.
    Visible,
    /// It will get no further.
    Lost,
}

/// Whether a transfer fits the send window. If not, it must ask its target for room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    Open,
    Closed,
    Asked,
}

/// The pools that a transfer takes from, in each phase of its life.
#[derive(Clone, Copy, Debug, Default)]
pub struct PoolUse {
    pub until_complete: PoolSet,
    pub in_transit: PoolSet,
    pub unexpected: PoolSet,
}

pub struct Transfer {
    pub origin: Origin,
    pub kind: OpKind,
    pub to: Ep,
    pub link: LinkKey,
    /// The epoch of the link when it was posted.
    pub epoch: u32,
    pub flags: Flags,
    pub facts: Facts,
    pub tag: u64,
    pub data: u64,
    pub size: usize,
    pub local: Segments,
    pub extras: Option<Box<Extras>>,
    /// Its bytes, once they have been read from the buffer; later the answer to a read or fetch.
    pub payload: Vec<u8>,
    /// Whether its buffer has been read into `payload`.
    pub is_staged: bool,
    /// Whether its buffer is read at delivery, even if that is after its completion.
    pub is_read_late: bool,
    /// How a rule makes its target copy its bytes.
    pub copying: Option<Payload>,
    /// Whether it may pass, and be passed by, the packets around it.
    pub is_unordered: bool,
    /// The rule by which it keeps only the orderings that were granted.
    pub relaxed_by: Option<RuleId>,
    /// Whether it has `FI_MORE`, and waits for a post without that flag.
    pub is_deferred: bool,
    pub delay: Time,
    pub window: Window,
    /// The stage at which it completes.
    pub level: Level,
    pub protocol: Protocol,
    pub stage: Stage,
    pub pools: PoolUse,
    /// The error that its acknowledgement carries.
    pub error: Option<Code>,
    pub is_acknowledged: bool,
    /// Whether it has been acknowledged as a success that no entry, counter or rule will see.
    pub ends_silently: bool,
    /// The rule that failed, lost or held it.
    pub cause: Option<RuleId>,
    /// The rule that chose its protocol or its level.
    pub paced_by: Option<RuleId>,
    pub(super) pending: Pending,
    pub(super) older: Option<Tx>,
    pub(super) newer: Option<Tx>,
}

/// The fields that an eager message does not need.
#[derive(Default)]
pub struct Extras {
    pub remote: SmallVec<[RemoteSpan; 1]>,
    pub atomic: Option<(AtomicOp, Datatype)>,
    pub compare: Vec<u8>,
    pub result: Segments,
    /// The room that a rendezvous was given, while its data is being fetched.
    pub slice: Option<Slice>,
    pub access_error: Option<AccessError>,
    /// The rule by which its target processes nothing after it.
    pub ends_sequence: Option<RuleId>,
}

impl Extras {
    pub(super) fn clear(&mut self) {
        self.remote.clear();
        self.compare.clear();
        self.result.clear();
        (self.atomic, self.access_error, self.ends_sequence) = (None, None, None);
    }
}

/// What a report still knows of a transfer that has left the ledger.
#[derive(Clone, Copy)]
pub struct Summary {
    pub origin: Origin,
    pub to: Ep,
    pub kind: OpKind,
    pub flags: Flags,
    pub tag: u64,
}

/// When `fi_cq(3)` lets an operation complete.
#[inline(always)]
pub fn promised_level(kind: OpKind, flags: Flags, facts: Facts) -> Level {
    let levels = Flags::INJECT_COMPLETE | Flags::TRANSMIT_COMPLETE;
    if flags.intersects(Flags::READ | Flags::DELIVERY_COMPLETE | Flags::MATCH_COMPLETE) {
        Level::Delivered
    } else if facts.has(Fact::Dgram) || flags & levels == Flags::INJECT_COMPLETE {
        Level::Sent
    } else if kind == OpKind::Send {
        Level::Arrived
    } else {
        // Only the target can find a bad key.
        Level::Received
    }
}

impl Transfer {
    /// An eager transfer of no bytes, to the endpoint at the end of a link in some epoch.
    #[inline(always)]
    pub fn new(
        origin: Origin,
        kind: OpKind,
        (flags, facts): (Flags, Facts),
        (link, to, epoch): (LinkKey, Ep, u32),
    ) -> Self {
        Self {
            origin,
            kind,
            to,
            link,
            epoch,
            flags,
            facts,
            tag: 0,
            data: 0,
            size: 0,
            local: Segments::new(),
            extras: None,
            payload: Vec::new(),
            is_staged: false,
            is_read_late: false,
            copying: None,
            is_unordered: false,
            relaxed_by: None,
            is_deferred: false,
            delay: 0,
            window: Window::Open,
            level: promised_level(kind, flags, facts),
            protocol: Protocol::Eager,
            stage: Stage::Posted,
            pools: PoolUse::default(),
            error: None,
            is_acknowledged: false,
            ends_silently: false,
            cause: None,
            paced_by: None,
            pending: Pending::COMPLETION,
            older: None,
            newer: None,
        }
    }

    /// An empty send on the first link.
    #[cfg(test)]
    pub fn example() -> Self {
        Self::new(
            Origin::example(),
            OpKind::Send,
            Default::default(),
            (LinkKey(0), Ep(1), 0),
        )
    }

    pub fn pending(&self) -> Pending {
        self.pending
    }

    /// Adds a step that must happen before it can leave the ledger.
    #[inline(always)]
    pub fn expect(&mut self, step: Pending) {
        debug_assert!(!self.pending.contains(step), "{step:?} is awaited once");
        self.pending |= step;
    }

    /// Whether the initiator has its completion, or will never get one.
    #[inline(always)]
    pub fn is_complete(&self) -> bool {
        !self.pending.contains(Pending::COMPLETION)
    }

    #[inline(always)]
    pub fn add_fact(&mut self, fact: Fact, holds: bool) {
        self.facts = self.facts.with(fact, holds);
    }

    /// Whether its bytes have yet to reach their destination.
    #[inline(always)]
    pub fn needs_bytes(&self) -> bool {
        !matches!(self.stage, Stage::Visible | Stage::Lost)
    }

    /// The bytes that travel with its header.
    #[inline(always)]
    pub fn bytes_on_wire(&self) -> usize {
        if self.protocol == Protocol::Eager && self.kind != OpKind::Read {
            self.size
        } else {
            0
        }
    }

    /// Whether the target answers it with data.
    #[inline(always)]
    pub fn fetches(&self) -> bool {
        matches!(
            self.kind,
            OpKind::Read | OpKind::FetchAtomic | OpKind::CompareAtomic
        )
    }

    /// Falls back to the eager protocol if a rule chose one that this operation cannot use.
    #[inline(always)]
    pub fn settle_protocol(&mut self) {
        match self.protocol {
            Protocol::Eager => {}
            Protocol::Rendezvous | Protocol::Pull
                if self.kind == OpKind::Send && !self.flags.contains(Flags::INJECT) =>
            {
                self.add_fact(Fact::Rendezvous, true);
                self.level = Level::Delivered;
            }
            // Only a packet can be delayed, and a direct operation sends none.
            Protocol::Direct if self.kind != OpKind::Send && self.delay == 0 => {
                self.add_fact(Fact::Direct, true)
            }
            Protocol::EarlyFetch if self.fetches() && self.kind != OpKind::Read => {}
            _ => self.protocol = Protocol::Eager,
        }
    }

    pub fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    pub fn slice(&self) -> Option<Slice> {
        self.extras.as_ref()?.slice
    }

    pub fn access_error(&self) -> Option<AccessError> {
        self.extras.as_ref()?.access_error
    }

    pub fn remote(&self) -> &[RemoteSpan] {
        self.extras.as_ref().map_or(&[], |it| &it.remote)
    }

    #[inline]
    pub fn atomic(&self) -> Option<(AtomicOp, Datatype)> {
        self.extras.as_ref()?.atomic
    }

    /// All its local buffers, the results of an atomic included.
    pub fn buffers(&self) -> impl Iterator<Item = &Segment> {
        self.local
            .iter()
            .chain(self.extras.iter().flat_map(|it| &it.result))
    }

    /// Where the answer to a read or fetch goes.
    pub fn answer_buffers(&self) -> &Segments {
        match &self.extras {
            Some(extras) if self.kind != OpKind::Read => &extras.result,
            _ => &self.local,
        }
    }

    /// The kind of operation that the target's counter counts it as.
    pub fn kind_at_target(&self) -> Flags {
        if self.fetches() {
            Flags::REMOTE_READ
        } else {
            Flags::REMOTE_WRITE
        }
    }

    pub fn access_needed(&self) -> Access {
        match self.kind {
            OpKind::Write | OpKind::Atomic => Access::REMOTE_WRITE,
            OpKind::Read => Access::REMOTE_READ,
            _ if self.atomic().is_some_and(|(op, _)| op == AtomicOp::Read) => Access::REMOTE_READ,
            _ => Access::REMOTE,
        }
    }

    pub fn summary(&self) -> Summary {
        let Self {
            origin,
            to,
            kind,
            flags,
            tag,
            ..
        } = *self;
        Summary {
            origin,
            to,
            kind,
            flags,
            tag,
        }
    }
}
