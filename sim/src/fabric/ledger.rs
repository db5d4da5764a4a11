//! The truth about every live operation, apart from what the program was told.

use muslin_models::rules::{Facts, Level, Payload, Protocol, RuleId};
use muslin_transport::{Addr, AtomicOp, Code, Datatype, Flags, OpKind, RemoteSpan, Site};
use smallvec::SmallVec;

use super::access::AccessError;
use super::memory::Segments;
use super::random::Serial;
use super::table::{Ep, LinkKey, Rx, Tx};
use super::watch::Sight;
use super::{Fabric, Memory, Segment};

/// Where a program made a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// Nobody knows.
    Unknown,
    /// A line of Rust.
    Source(Site),
    /// An address in the rank's code. See [`Fabric::name_code_with`].
    Code(u64),
}

impl Place {
    /// Whether the program calls libfabric itself. Muslin's own handles provide contexts, and keep
    /// a region registered for as long as an operation needs it.
    pub(super) fn is_raw(self) -> bool {
        !matches!(self, Self::Source(_))
    }
}

/// Any call that starts a transfer.
#[derive(Clone, Copy, Debug)]
pub struct Post<'a> {
    /// libfabric's name for the call.
    pub call: &'static str,
    /// Its family.
    pub kind: OpKind,
    /// The destination, or the source that a receive accepts.
    pub peer: Addr,
    /// The tag of a tagged operation.
    pub tag: Option<u64>,
    /// The bits of the tag that a receive ignores.
    pub ignore: u64,
    /// Remote CQ data.
    pub data: Option<u64>,
    /// The flags of a `fi_*msg` call.
    pub flags: Option<Flags>,
    /// The context, unless it is null.
    pub context: Option<u64>,
    /// Whether it is one of the `fi_inject` calls.
    pub is_inject: bool,
    /// The local buffers.
    pub local: &'a [Segment],
    /// The bytes to send, in place of `local`, if the driver has them at hand.
    pub bytes: Option<&'a [u8]>,
    /// The remote buffers, in bytes also for an atomic.
    pub remote: &'a [RemoteSpan],
    /// The rest of an atomic.
    pub atomic: Option<AtomicPost<'a>>,
    /// Where the program called.
    pub place: Place,
}

/// The part of a [`Post`] that only atomics have.
#[derive(Clone, Copy, Debug)]
pub struct AtomicPost<'a> {
    /// What is done to each element.
    pub op: AtomicOp,
    /// The type of each element.
    pub datatype: Datatype,
    /// The values to compare with.
    pub compare: &'a [Segment],
    /// Where the old values go.
    pub result: &'a [Segment],
}

/// Who posted an operation, and where.
#[derive(Clone, Copy, Debug)]
pub(super) struct Origin {
    pub ep: Ep,
    pub serial: Serial,
    pub call: &'static str,
    pub place: Place,
    pub context: Option<u64>,
}

/// How far a transfer has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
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

/// Whether a transfer fits the window, or the target has made room for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Window {
    Open,
    Closed,
    Asked,
}

/// A send, write, read or atomic. Packets refer to it, so it is also the message.
pub(super) struct Transfer {
    pub origin: Origin,
    pub kind: OpKind,
    pub to: Ep,
    pub link: LinkKey,
    /// The incarnation of the connection that it was posted on.
    pub epoch: u32,
    pub flags: Flags,
    pub facts: Facts,
    pub tag: u64,
    pub data: u64,
    pub size: usize,
    pub local: Segments,
    pub more: Option<Box<More>>,
    /// Its bytes, once they have been read from the buffer; then the answer to a read or fetch.
    pub payload: Vec<u8>,
    pub is_staged: bool,

    /// Whether its buffer is read at delivery, even if that is after its completion.
    pub is_read_late: bool,
    /// How a rule has its target copy its bytes.
    pub copying: Option<Payload>,
    /// Whether it may pass, and be passed by, the packets around it.
    pub is_unordered: bool,
    /// Whether it has `FI_MORE`, and waits for a post without.
    pub is_deferred: bool,
    pub delay: u64,
    pub window: Window,
    pub level: Level,
    pub protocol: Protocol,
    pub stage: Stage,
    /// The error that the target found.
    pub error: Option<Code>,
    pub is_acknowledged: bool,
    /// Whether its success makes no entry, and meets no counter or rule.
    pub is_success_unseen: bool,
    /// Whether the initiator has its completion, or will never get one.
    pub is_complete: bool,
    /// The rule that failed, lost or held it.
    pub cause: Option<RuleId>,
    /// The rule that chose its protocol or its level of completion.
    pub paced_by: Option<RuleId>,
    /// How many packets and queues refer to it, and its initiator until it is complete.
    pub holders: u32,
    /// Its neighbours among the live transfers of its link.
    pub older: Option<Tx>,
    pub newer: Option<Tx>,
}

/// The part of a transfer that eager messages lack. A slot keeps it, emptied, for its next transfer.
#[derive(Default)]
pub(super) struct More {
    pub remote: SmallVec<[RemoteSpan; 1]>,
    pub atomic: Option<(AtomicOp, Datatype)>,
    pub compare: Vec<u8>,
    pub result: Segments,
    /// The room that a rendezvous was given, while its data is being fetched.
    pub slice: Option<Slice>,
    pub access_error: Option<AccessError>,
    /// The rule by which its target takes up nothing after it.
    pub ends_sequence: Option<RuleId>,
}

/// The part of a receive's buffer that one message gets.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slice {
    pub rx: Rx,
    pub offset: usize,
    pub room: usize,
    /// Whether it used up its receive.
    pub is_last: bool,
    /// How many of the message's bytes are copied.
    pub copied: usize,
}

/// A posted receive.
pub(super) struct Receive {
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
    /// How much of a multi-receive buffer has been given out.
    pub used: usize,
    /// How many messages have room in it and have not completed.
    pub filling: u32,
    /// Whether it can take no further message.
    pub is_spent: bool,
    pub is_live: bool,
}

impl Origin {
    const NOBODY: Self = Self {
        ep: Ep(0),
        serial: Serial { rank: 0, number: 0 },
        call: "",
        place: Place::Unknown,
        context: None,
    };
}

impl Receive {
    /// One that is not live.
    #[inline(always)]
    pub fn blank() -> Self {
        Self {
            origin: Origin::NOBODY,
            flags: Flags::empty(),
            facts: Facts::default(),
            tag: 0,
            ignore: 0,
            source: None,
            removed_flags: Flags::empty(),
            local: Segments::new(),
            size: 0,
            used: 0,
            filling: 0,
            is_spent: false,
            is_live: false,
        }
    }
}

impl Transfer {
    /// One that nothing has happened to, and that nothing holds.
    #[inline(always)]
    pub fn blank() -> Self {
        Self {
            origin: Origin::NOBODY,
            kind: OpKind::Send,
            to: Ep(0),
            link: LinkKey(0),
            epoch: 0,
            flags: Flags::empty(),
            facts: Facts::default(),
            tag: 0,
            data: 0,
            size: 0,
            local: Segments::new(),
            more: None,
            payload: Vec::new(),
            is_staged: false,

            is_read_late: false,
            copying: None,
            is_unordered: false,
            is_deferred: false,
            delay: 0,
            window: Window::Open,
            level: Level::Arrived,
            protocol: Protocol::Eager,
            stage: Stage::Posted,
            error: None,
            is_acknowledged: false,
            is_success_unseen: false,
            is_complete: false,
            cause: None,
            paced_by: None,
            holders: 0,
            older: None,
            newer: None,
        }
    }

    /// Fills a dead transfer's slot with `new`, but for its buffers, which stay for reuse.
    #[inline(always)]
    pub fn begin(&mut self, mut new: Self) {
        std::mem::swap(&mut new.payload, &mut self.payload);
        std::mem::swap(&mut new.more, &mut self.more);
        // Nothing that is replaced owns memory, and dropping it would cost a copy of the whole.
        std::mem::forget(std::mem::replace(self, new));
    }

    pub fn is_being_fetched(&self) -> bool {
        self.more.as_ref().is_some_and(|more| more.slice.is_some())
    }

    pub fn take_slice(&mut self) -> Option<Slice> {
        self.more.as_mut()?.slice.take()
    }

    pub fn access_error(&self) -> Option<AccessError> {
        self.more.as_ref()?.access_error
    }

    pub fn remote(&self) -> &[RemoteSpan] {
        self.more.as_ref().map_or(&[], |more| &more.remote)
    }

    #[inline]
    pub fn atomic(&self) -> Option<(AtomicOp, Datatype)> {
        self.more.as_ref().and_then(|more| more.atomic)
    }

    /// Whether the target answers it with data.
    #[inline]
    pub fn fetches(&self) -> bool {
        matches!(
            self.kind,
            OpKind::Read | OpKind::FetchAtomic | OpKind::CompareAtomic
        )
    }

    pub fn buffers(&self) -> impl Iterator<Item = &Segment> {
        self.local
            .iter()
            .chain(self.more.iter().flat_map(|more| &more.result))
    }
}

impl<M: Memory> Fabric<M> {
    #[inline(always)]
    pub(super) fn set_stage(&mut self, tx: Tx, stage: Stage) {
        self.transfers[tx].stage = stage;
        self.watch(Sight::Reached(tx, stage));
    }

    /// Drops one hold on a transfer, and with the last one the transfer.
    #[inline(always)]
    pub(super) fn release(&mut self, tx: Tx) {
        let transfer = &mut self.transfers[tx];
        transfer.holders -= 1;
        if transfer.holders == 0 {
            self.retire_transfer(tx);
        }
    }

    fn retire_transfer(&mut self, tx: Tx) {
        let transfer = &mut self.transfers[tx];
        if let Some(more) = &mut transfer.more {
            more.remote.clear();
            more.compare.clear();
            more.result.clear();
            more.atomic = None;
            more.access_error = None;
            more.ends_sequence = None;
        }
        if transfer.local.spilled() {
            transfer.local = Segments::new();
        }
        self.spares.reclaim(&mut transfer.payload);
        let Transfer {
            link, older, newer, ..
        } = *transfer;
        if let Some(older) = older {
            self.transfers[older].newer = newer;
        }
        match newer {
            Some(newer) => self.transfers[newer].older = older,
            None => self.links[link].newest = older,
        }
        self.transfers.recycle(tx);
    }

    #[inline(always)]
    pub(super) fn retire_receive(&mut self, rx: Rx) {
        self.watch(Sight::Retired(rx));
        let receive = &mut self.receives[rx];
        receive.is_live = false;

        let endpoint = &mut self.endpoints[receive.origin.ep];
        endpoint.receiving -= 1;
        if let Some(records) = &mut endpoint.records {
            records.free_receive(rx);
        }
        self.receives.recycle(rx);
    }

    /// A link's live transfers, from the newest.
    pub(super) fn transfers_on(&self, link: LinkKey) -> impl Iterator<Item = (Tx, &Transfer)> {
        let keys = std::iter::successors(self.links[link].newest, |tx| self.transfers[*tx].older);
        keys.map(|tx| (tx, &self.transfers[tx]))
    }

    pub(super) fn live_transfers(&self) -> impl Iterator<Item = (Tx, &Transfer)> {
        self.transfers
            .iter()
            .filter(|(_, transfer)| transfer.holders > 0)
    }
}
