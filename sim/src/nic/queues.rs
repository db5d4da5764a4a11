//! Completion queues and receive queues.

use std::collections::VecDeque;
use std::rc::Rc;

use muslin_models::random::Serial;
use muslin_verbs::{Completion, Handle, RecvRequest, SrqAttr};

use super::caller::Caller;
use super::queue_pair::Work;
use crate::base::Time;

/// A completion in a CQ.
#[derive(Clone, Copy)]
pub struct Entry {
    pub completion: Completion,
    pub qp: Handle,
    /// The slots of that queue pair's send queue which polling it frees.
    pub freed_slots: u32,
    /// The request that it is for.
    pub serial: Serial,
    pub is_solicited: bool,
}

#[derive(Default)]
pub struct Cq {
    pub size: u32,
    pub entries: VecDeque<Entry>,
    pub channel: Option<Handle>,
    /// Present while it is armed: whether only a solicited completion raises an event.
    pub armed: Option<bool>,
    pub ignores_overrun: bool,
    pub has_overrun: bool,
}

pub struct Receive {
    pub request: RecvRequest,
    pub serial: Serial,
    pub caller: Caller,
    pub call: &'static str,
    /// Whether it has its row in the timeline yet.
    pub is_shown: bool,
}

/// A request that is tried again and again until a receive is posted. The tries in between change
/// nothing, so they are left out.
pub struct Waiter {
    pub work: Rc<Work>,
    pub epoch: u32,
    pub since: Time,
    pub interval: Time,
}

pub struct ReceiveQueue {
    pub pd: Handle,
    pub is_shared: bool,
    pub attr: SrqAttr,
    pub receives: VecDeque<Receive>,
    pub waiters: Vec<Waiter>,
}

impl ReceiveQueue {
    pub fn new(pd: Handle, is_shared: bool, attr: SrqAttr) -> Self {
        Self {
            pd,
            is_shared,
            attr,
            receives: VecDeque::new(),
            waiters: Vec::new(),
        }
    }
}
