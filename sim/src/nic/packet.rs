//! What travels between adapters, and their timers. A message travels whole.

use std::rc::Rc;

use muslin_verbs::Handle;

use super::connections::CmMessage;
use super::problems::Problem;
use super::queue_pair::Work;
use super::queues::Entry;
use crate::base::Time;

/// A target's answer to a request.
pub enum Verdict {
    /// With the bytes of a read or an atomic.
    Done(Vec<u8>),
    /// No receive is posted in this queue. The requester is to wait for so long.
    NotReady {
        queue: Handle,
        wait: Time,
        problem: Problem,
    },
    /// An earlier request is missing.
    OutOfSequence(Problem),
    /// With the status of the requester's completion.
    Failed(u32, Problem),
}

/// An `epoch` is that of the requester's queue pair when it sent the request.
pub enum Packet {
    Request {
        work: Rc<Work>,
        epoch: u32,
    },
    Answer {
        work: Rc<Work>,
        epoch: u32,
        verdict: Verdict,
    },
    /// No answer has come. It is scheduled only for a request that was lost, or whose answer was.
    Timeout {
        work: Rc<Work>,
        epoch: u32,
    },
    /// The wait after a [`Verdict::NotReady`] is over.
    Resume {
        work: Rc<Work>,
        epoch: u32,
    },
    /// A completion that a fault has held back.
    Entry {
        cq: Handle,
        entry: Entry,
    },
    Cm {
        from: Handle,
        to: Option<Handle>,
        message: CmMessage,
    },
    LinkUp {
        host: u32,
    },
}
