//! A queue pair, and the requests in its send queue.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;

use muslin_models::device::Transport;
use muslin_models::random::Serial;
use muslin_verbs::{AhAttr, Handle, QpAttr, QpSpec, SendRequest, send_flag};

use super::adapter::Adapter;
use super::caller::Caller;
use super::problems::Problem;
use crate::base::Time;

/// A queue pair's adapter and number.
pub type QpAddress = (Adapter, u32);

/// A posted send request. Packets share it, and may outlive its queue pair.
pub struct Work {
    pub request: SendRequest,
    pub serial: Serial,
    pub caller: Caller,
    pub qp: Handle,
    pub transport: Transport,
    pub from: QpAddress,
    /// The path to its target, and the adapter that this leads to, if any.
    pub path: Option<AhAttr>,
    pub to: Option<Adapter>,
    pub to_number: u32,
    /// The packet sequence numbers that it takes: the first, and how many.
    pub psn: u32,
    pub packets: u32,
    /// The bytes in each but the last.
    pub mtu: u64,
    /// The start of its payload, as that was at the post.
    pub snapshot: Vec<u8>,
    /// Set once its target has carried it out: what an atomic found, or else 0.
    pub result: Cell<Option<u64>>,
    /// Whether its target has acknowledged it before.
    pub is_answered: Cell<bool>,
}

impl Work {
    pub fn has(&self, flag: u32) -> bool {
        self.request.flags & flag != 0
    }

    pub fn is_inline(&self) -> bool {
        self.has(send_flag::INLINE) && !self.request.fetches()
    }
}

pub enum Progress {
    Queued,
    Sent,
    /// With its status. On a connected queue pair it waits here for the requests before it.
    Finished(u32),
}

pub struct Slot {
    pub work: Rc<Work>,
    pub progress: Progress,
    /// Why its last try got nowhere.
    pub obstacle: Option<Problem>,
    pub rnr_retries: u8,
    pub retries: u8,
    /// Whether it has been sent before. Faults strike only the first try.
    pub is_repeat: bool,
}

pub struct QueuePair {
    pub spec: QpSpec,
    pub transport: Transport,
    pub address: QpAddress,
    pub attr: QpAttr,
    pub receive_queue: Handle,
    /// The adapter that a connected one's path leads to.
    pub peer: Option<Adapter>,
    /// The unfinished sends, in the order of their posts.
    pub slots: VecDeque<Slot>,
    /// The slots before this one have been sent.
    pub next_slot: usize,
    /// Unfinished sends, and finished ones whose slots no poll has freed.
    pub used_slots: u32,
    /// Those of the latter that have no completion, so that a later one must free them.
    pub unsignalled_slots: u32,
    /// Reads and atomics that are under way.
    pub fetches: u32,
    /// Changes when it starts its sends over. Timers and refusals from before then are ignored.
    pub epoch: u32,
    /// Whether it waits for a timer before it sends again.
    pub is_backing_off: bool,
    /// When its last request, and its last answer, arrive. A connection keeps both in order.
    pub last_request: Time,
    pub last_answer: Time,
    /// Whether it has refused a request, and ignores later ones until that comes again.
    pub awaits_resend: bool,
    pub has_received: bool,
    /// Why it went to the error state, as the end of a sentence.
    pub breakage: Option<String>,
}

impl QueuePair {
    pub fn new(
        spec: QpSpec,
        transport: Transport,
        address: QpAddress,
        receive_queue: Handle,
    ) -> Self {
        Self {
            attr: QpAttr {
                cap: spec.cap,
                ..QpAttr::default()
            },
            spec,
            transport,
            address,
            receive_queue,
            peer: None,
            slots: VecDeque::new(),
            next_slot: 0,
            used_slots: 0,
            unsignalled_slots: 0,
            fetches: 0,
            epoch: 0,
            is_backing_off: false,
            last_request: 0,
            last_answer: 0,
            awaits_resend: false,
            has_received: false,
            breakage: None,
        }
    }

    /// Of a connected one, in bytes.
    pub fn mtu(&self) -> u64 {
        128 << self.attr.path_mtu.max(1)
    }

    pub fn state(&self) -> u32 {
        self.attr.qp_state
    }

    pub fn signals(&self, work: &Work) -> bool {
        self.spec.signals_all || work.has(send_flag::SIGNALED)
    }

    /// Where a request is in the send queue, unless it has finished.
    pub fn place_of(&self, work: &Work) -> Option<usize> {
        let number = |it: &Work| it.serial.number;
        let place = self
            .slots
            .binary_search_by_key(&number(work), |it| number(&it.work))
            .ok()?;
        (!matches!(self.slots[place].progress, Progress::Finished(_))).then_some(place)
    }

    /// Makes every unfinished request one that has yet to be sent.
    pub fn rewind(&mut self) {
        for slot in self
            .slots
            .iter_mut()
            .filter(|it| matches!(it.progress, Progress::Sent))
        {
            slot.progress = Progress::Queued;
        }
        (self.next_slot, self.fetches, self.epoch) = (0, 0, self.epoch.wrapping_add(1));
    }

    /// `unpolled` are the slots that the completions in its CQ will free.
    pub(super) fn check(&self, unpolled: u32) {
        assert!(
            self.slots.len() as u32 + self.unsignalled_slots + unpolled <= self.used_slots,
            "each send has a slot"
        );
        assert!(self.used_slots <= self.spec.cap.max_send_wr && self.next_slot <= self.slots.len());
        let is_fetching =
            |it: &&Slot| matches!(it.progress, Progress::Sent) && it.work.request.fetches();
        assert_eq!(
            self.slots.iter().filter(is_fetching).count(),
            self.fetches as usize,
            "fetches are counted"
        );
    }
}
