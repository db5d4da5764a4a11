//! The truth about every live operation, apart from what the program was told.

use muslin_models::rules::{Facts, Level, Payload, Protocol, RuleId};
use muslin_transport::{Addr, AtomicOp, Code, Datatype, Flags, OpKind, RemoteSpan, Site};
use smallvec::SmallVec;

use super::memory::{self, Segments};
use super::random::Serial;
use super::table::{Ep, LinkKey, Rx, Tx};
use super::watch::Sight;
use super::{Fabric, Memory, Segment};

/// Payload buffers up to this size are kept for reuse.
const LARGEST_SPARE: usize = 2 << 20;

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
    pub one_sided: Option<Box<OneSided>>,
    /// Its bytes, once they have been read from the buffer; then the answer to a read or fetch.
    pub payload: Vec<u8>,
    pub is_staged: bool,
    pub is_pinned: bool,
    /// Whether its buffer is read at delivery, even if that is after its completion.
    pub is_read_late: bool,
    /// How a rule has its target copy its bytes.
    pub copying: Option<Payload>,
    /// Whether it may pass, and be passed by, the packets around it.
    pub is_unordered: bool,
    pub delay: u64,
    pub window: Window,
    pub level: Level,
    pub protocol: Protocol,
    pub stage: Stage,
    /// The error that the target found.
    pub error: Option<Code>,
    pub is_acknowledged: bool,
    /// Whether the initiator has its completion, or will never get one.
    pub is_complete: bool,
    /// The room that it was given, while its data is being fetched.
    pub slice: Option<Slice>,
    /// The rule that failed, lost or held it.
    pub cause: Option<RuleId>,
    /// The rule that chose its protocol or its level of completion.
    pub paced_by: Option<RuleId>,
    /// How many packets and queues refer to it, and its initiator until it is complete.
    pub holders: u32,
}

/// The part of a transfer that messages lack.
#[derive(Default)]
pub(super) struct OneSided {
    pub remote: SmallVec<[RemoteSpan; 1]>,
    pub atomic: Option<(AtomicOp, Datatype)>,
    pub compare: Vec<u8>,
    pub result: Segments,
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

impl Transfer {
    pub fn remote(&self) -> &[RemoteSpan] {
        self.one_sided.as_ref().map_or(&[], |more| &more.remote)
    }

    #[inline]
    pub fn atomic(&self) -> Option<(AtomicOp, Datatype)> {
        self.one_sided.as_ref().and_then(|more| more.atomic)
    }

    /// Whether the target answers it with data.
    #[inline]
    pub fn fetches(&self) -> bool {
        matches!(
            self.kind,
            OpKind::Read | OpKind::FetchAtomic | OpKind::CompareAtomic
        )
    }

    fn buffers(&self) -> impl Iterator<Item = &Segment> {
        self.local
            .iter()
            .chain(self.one_sided.iter().flat_map(|more| &more.result))
    }
}

impl<M: Memory> Fabric<M> {
    #[inline]
    pub(super) fn set_stage(&mut self, tx: Tx, stage: Stage) {
        self.transfers[tx].stage = stage;
        self.watch(Sight::Reached(tx, stage));
    }

    /// Keeps a transfer's buffers allocated for as long as it lives.
    pub(super) fn pin(&mut self, tx: Tx) {
        let transfer = &mut self.transfers[tx];
        transfer.is_pinned = true;
        transfer
            .buffers()
            .for_each(|segment| self.memory.pin(segment.address));
    }

    /// Reads a transfer's buffer, if that has not happened yet.
    #[inline]
    pub(super) fn stage_payload(&mut self, tx: Tx) {
        self.watch(Sight::Reading(tx));
        let transfer = &mut self.transfers[tx];
        if std::mem::replace(&mut transfer.is_staged, true) {
            return;
        }
        let rank = transfer.origin.serial.rank as usize;
        if !memory::gather(
            &mut self.memory,
            rank,
            &transfer.local,
            transfer.size,
            &mut transfer.payload,
        ) {
            let origin = transfer.origin;
            self.fault(&origin);
        }
    }

    /// A completion gives the buffer back, so bytes that are still needed are read now.
    pub(super) fn read_before_completion(&mut self, tx: Tx) {
        let transfer = &self.transfers[tx];
        let is_needed = !matches!(transfer.stage, Stage::Visible | Stage::Lost);
        if is_needed && !transfer.is_read_late && self.endpoints[transfer.origin.ep].is_open {
            self.stage_payload(tx);
        }
    }

    /// Copies the first `len` of a transfer's bytes into buffers of its target.
    #[inline]
    pub(super) fn copy_to_target(&mut self, tx: Tx, into: &[Segment], len: usize) -> bool {
        self.watch(Sight::Landing(tx, into, len));
        if self.digests_payloads {
            self.stage_payload(tx);
            let payload = std::mem::take(&mut self.transfers[tx].payload);
            self.tell_bytes(self.rank_of(self.transfers[tx].to), &payload);
            self.transfers[tx].payload = payload;
        }
        let transfer = &self.transfers[tx];
        let (initiator, target) = (
            transfer.origin.serial.rank as usize,
            self.rank_of(transfer.to),
        );
        if transfer.is_staged {
            memory::scatter(
                &mut self.memory,
                target,
                into,
                &transfer.payload[..len.min(transfer.payload.len())],
            )
        } else {
            memory::transfer(
                &mut self.memory,
                (initiator, &transfer.local),
                (target, into),
                len,
            )
        }
    }

    /// Drops one hold on a transfer, and with the last one the transfer.
    #[inline]
    pub(super) fn release(&mut self, tx: Tx) {
        let transfer = &mut self.transfers[tx];
        transfer.holders -= 1;
        if transfer.holders > 0 {
            return;
        }
        if transfer.is_pinned {
            transfer
                .buffers()
                .for_each(|segment| self.memory.unpin(segment.address));
        }
        let mut payload = std::mem::take(&mut transfer.payload);
        if (1..=LARGEST_SPARE).contains(&payload.capacity()) {
            payload.clear();
            self.spare_payloads.push(payload);
        }
        self.transfers.recycle(tx);
    }

    #[inline]
    pub(super) fn retire_receive(&mut self, rx: Rx) {
        self.watch(Sight::Retired(rx));
        let receive = &mut self.receives[rx];
        receive.is_live = false;
        receive
            .local
            .iter()
            .for_each(|segment| self.memory.unpin(segment.address));
        self.endpoints[receive.origin.ep].receiving -= 1;
        self.receives.recycle(rx);
    }

    pub(super) fn live_transfers(&self) -> impl Iterator<Item = (Tx, &Transfer)> {
        self.transfers
            .iter()
            .filter(|(_, transfer)| transfer.holders > 0)
    }
}
