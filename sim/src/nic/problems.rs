//! What went wrong on the adapter, kept for the report.

use muslin_transport::Blame;

use super::caller::Caller;
use crate::faults::Kind;

/// How many different problems one run keeps.
const MOST_RECORDS: usize = 256;

/// What a report says of a [`Topic`], besides the case at hand.
pub struct Words {
    pub kind: &'static str,
    pub blame: Blame,
    pub cause: &'static str,
    pub advice: &'static str,
    /// The page of rdma-core's manual.
    pub page: &'static str,
}

macro_rules! topics {
    ($($name:ident: $kind:literal, $blame:ident, $page:literal, $cause:literal, $advice:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Topic { $($name,)* Fault(Kind) }

        impl Topic {
            /// A fault's words are those of its rule.
            pub fn words(self) -> std::result::Result<Words, Kind> {
                match self {
                    $(Self::$name => Ok(Words { kind: $kind, blame: Blame::$blame, cause: $cause, advice: $advice, page: $page }),)*
                    Self::Fault(kind) => Err(kind),
                }
            }
        }
    };
}

topics! {
    NoReceive: "no-receive", Program, "ibv_post_recv.3",
        "An adapter has nowhere to keep a message. A send, or a write with immediate data, needs a receive that is already posted.",
        "Post receives before the peer can send, and send no more than the peer has room for.";
    Backpressure: "no-receive", Unspecified, "ibv_post_recv.3",
        "An adapter has nowhere to keep a message, so one that finds no receive is not delivered.", "";
    ShortReceive: "short-receive", Program, "ibv_post_recv.3",
        "A message must fit in the receive that is first in the queue. On UD that also takes 40 bytes of header.",
        "Post receives as long as the longest message.";
    Unsignalled: "queue-full", Program, "ibv_post_send.3",
        "A send keeps its slot until its own completion has been polled, or that of a later send.",
        "Set IBV_SEND_SIGNALED at least once in each queue's length of sends, and poll for that completion.";
    QueueFull: "queue-full", Unspecified, "ibv_post_send.3",
        "A work queue holds only as many requests as it was created for.",
        "Poll for completions before posting more, or create a longer queue.";
    LocalKey: "bad-local-key", Program, "ibv_reg_mr.3",
        "Each local buffer must lie in the region that its lkey names, in the queue pair's protection domain. One that the adapter writes needs IBV_ACCESS_LOCAL_WRITE.", "";
    RemoteKey: "bad-remote-key", Program, "ibv_reg_mr.3",
        "A remote buffer must lie in the region that its rkey names. That region and the target's queue pair must both allow the access.", "";
    Deregistered: "released-memory", Program, "ibv_reg_mr.3",
        "The adapter reaches memory after the post has returned, for as long as a request is unfinished.",
        "Keep memory mapped and registered until every request that uses it has completed, the peers' too.";
    StalePages: "released-memory", Program, "ibv_reg_mr.3",
        "Registering pins pages, not addresses. The adapter goes on using the old pages, whatever is later mapped at their address.",
        "Deregister memory before freeing it, and only once every request that uses it has completed. A cache of registrations must drop its entry then.";
    BufferReused: "buffer-reused", Program, "ibv_post_send.3",
        "The adapter reads a buffer at any time up to the request's completion, so the peer got the newer bytes.",
        "Poll the completion before changing the buffer, or post with IBV_SEND_INLINE.";
    Attributes: "qp-attributes", Program, "ibv_modify_qp.3",
        "A queue pair goes from RESET through INIT and RTR to RTS. Each step needs certain attributes, and takes few others.", "";
    BadValue: "qp-attributes", Program, "ibv_modify_qp.3", "", "";
    BadAddress: "qp-mismatch", Program, "ibv_create_ah.3",
        "A path names the peer's port: by its LID on InfiniBand, and otherwise by its GID.", "";
    WrongState: "qp-state", Program, "ibv_modify_qp.3",
        "A queue pair takes receives from INIT on, gets messages from RTR on, and takes sends only in RTS.", "";
    Mismatch: "qp-mismatch", Program, "ibv_modify_qp.3",
        "Two connected queue pairs must name each other and have the same path_mtu, and each one's sq_psn must be the other's rq_psn. A datagram needs its target's qkey.", "";
    BadRequest: "bad-request", Program, "ibv_post_send.3", "", "";
    BadHandle: "bad-handle", Program, "", "", "";
    CqOverrun: "cq-overrun", Program, "ibv_create_cq.3",
        "A CQ that overflows loses completions, and its queue pairs go to the error state.",
        "Give a CQ room for every request that its queue pairs can have outstanding.";
    Unacknowledged: "unacknowledged-events", Program, "ibv_get_cq_event.3",
        "Destroying an object waits until each event that was taken for it has been acknowledged.",
        "Call ibv_ack_cq_events, ibv_ack_async_event or rdma_ack_cm_event first.";
    Unreachable: "unreachable", Unspecified, "", "", "";
    LockedMemory: "locked-memory", Unspecified, "ibv_reg_mr.3",
        "Registered pages are pinned, and count against the limit on locked memory each time that they are registered.",
        "Raise `ulimit -l`, or register less at a time.";
    FailedCall: "failed-call", Unspecified, "", "", "";
}

/// Why something fails, as the end of a sentence.
#[derive(Clone)]
pub struct Problem {
    pub topic: Topic,
    pub why: String,
}

/// A call's failure. Most have a reason that a report can give.
pub struct Refusal {
    pub errno: i32,
    pub problem: Option<Problem>,
}

pub type Result<T = muslin_verbs::Reply> = std::result::Result<T, Refusal>;

impl From<i32> for Refusal {
    fn from(errno: i32) -> Self {
        Self {
            errno,
            problem: None,
        }
    }
}

impl Topic {
    pub fn because(self, why: impl Into<String>) -> Problem {
        Problem {
            topic: self,
            why: why.into(),
        }
    }

    pub fn refusal(self, errno: i32, why: impl Into<String>) -> Refusal {
        Refusal {
            errno,
            problem: Some(self.because(why)),
        }
    }
}

pub struct Record {
    pub topic: Topic,
    pub caller: Caller,
    /// The call that failed, if it was a call and not a work request.
    pub call: Option<&'static str>,
    /// About the first time that it happened.
    pub message: String,
    pub count: usize,
}

#[derive(Default)]
pub struct Log(Vec<Record>);

impl Log {
    /// Problems of one topic at one place share a record, whatever their ranks.
    pub fn add(
        &mut self,
        topic: Topic,
        caller: Caller,
        call: Option<&'static str>,
        message: String,
    ) {
        let is_alike =
            |it: &&mut Record| (it.topic, it.caller.place, it.call) == (topic, caller.place, call);
        if let Some(known) = self.0.iter_mut().find(is_alike) {
            known.count += 1;
        } else if self.0.len() < MOST_RECORDS {
            self.0.push(Record {
                topic,
                caller,
                call,
                message,
                count: 1,
            });
        }
    }

    /// A call has succeeded. Programs try calls to find limits, so its earlier failures do not matter.
    pub fn forgive(&mut self, rank: usize, call: &str) {
        self.0.retain(|it| {
            !matches!(
                it.topic,
                Topic::FailedCall | Topic::QueueFull | Topic::LockedMemory
            ) || (it.caller.rank, it.call) != (rank, Some(call))
        });
    }

    /// A call no longer waits for events to be acknowledged.
    pub fn withdraw(&mut self, rank: usize, call: &str) {
        self.0.retain(|it| {
            (it.topic, it.caller.rank, it.call) != (Topic::Unacknowledged, rank, Some(call))
        });
    }

    pub fn records(&self) -> &[Record] {
        &self.0
    }
}
