//! A generated program, as data.

use muslin_transport::{
    Access, AtomicOp, AvType, Caps, Datatype, EndpointType, Flags, Order, Progress,
};
use serde::{Deserialize, Serialize};

use crate::Answer;

/// The number of a step. It also names the operation or region that the step makes.
pub(super) type StepId = u16;
/// The last step of every script, which closes everything.
pub(super) const END: StepId = 999;
/// What `fi_getinfo` granted is compared last. Two releases often differ in that, and it would
/// hide how they behave.
pub(super) const GRANTED: StepId = 1000;
/// The bytes at the start of a remote region that only atomics touch, 128 for each datatype.
pub(super) const ATOMIC_AREA: usize = 2048;

/// A program for two or three nodes, each with a domain of its own.
///
/// A step is skipped when it would not be legal, as when its endpoint is closed or a capability
/// was not granted. So a script stays legal on any provider, and with any of its steps removed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Script {
    pub(super) request: Request,
    pub(super) nodes: usize,
    /// Whether each node is a process. Otherwise one process has them all.
    pub(super) is_spread: bool,
    pub(super) steps: Vec<Step>,
}

/// What a script asks of `fi_getinfo`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Request {
    pub endpoint: EndpointType,
    pub caps: Caps,
    pub order: Order,
    pub tx_flags: Flags,
    pub progress: Option<Progress>,
    pub av_type: AvType,
    /// Whether it first asks for regions that are addressed by offset, with keys of its choice.
    pub prefers_offsets: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Step {
    pub id: StepId,
    pub node: usize,
    pub call: Call,
    pub then: Polling,
}

/// Who reads their queues after a step, until nothing more happens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Polling {
    /// Nobody, provided that the same node makes the next call.
    Nobody,
    /// The caller alone and then all, which shows what needs the peer's progress.
    CallerFirst,
    All,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Call {
    /// Opens and enables an endpoint. The first also opens the node's domain and queues. A
    /// connected node gets its endpoint later, from `Connect` or `Accept`.
    Open(Bindings),
    /// Opens, enables and closes a further endpoint that only sends, with no receive CQ.
    OpenSender,
    SetMinMultiRecv(usize),
    Insert(usize),
    Remove(usize),
    Register {
        len: usize,
        access: Access,
        key: Option<u64>,
    },
    Deregister(StepId),
    Post(Post),
    /// Posts small sends to a peer, or else receives, until the queue should be full.
    Fill(Option<usize>),
    Cancel(StepId),
    SetCounters(u64),
    Close,
    /// Tries to close a CQ that the endpoint still uses.
    CloseBoundCq,
    Listen,
    Connect {
        peer: usize,
        data: usize,
    },
    Accept(usize),
    Reject(usize),
    Shutdown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Bindings {
    pub shares_cq: bool,
    /// The directions with `FI_SELECTIVE_COMPLETION`.
    pub selective: Flags,
    /// Each kind of operation here gets a counter.
    pub counted: Flags,
    /// `FI_OPT_MIN_MULTI_RECV`, set before `fi_enable`.
    pub min_multi_recv: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Verb {
    #[default]
    Send,
    Recv,
    Write,
    Read,
    Atomic(AtomicOp, Datatype),
    Fetch(AtomicOp, Datatype),
    Compare(AtomicOp, Datatype),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Post {
    pub verb: Verb,
    /// The destination, or the only source that a receive accepts.
    pub peer: Option<usize>,
    /// The bytes of each local buffer. They are cut to the provider's limits.
    pub sizes: Vec<usize>,
    /// Whether the call is of the `fi_inject` family.
    pub is_inject: bool,
    pub tag: Option<u64>,
    pub ignore: u64,
    pub data: Option<u64>,
    pub flags: Option<Flags>,
    pub target: Option<Target>,
    /// The peek whose message it claims.
    pub claims: Option<StepId>,
    /// How many more times it is posted.
    pub repeats: usize,
}

/// Where RMA or an atomic aims.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Target {
    pub region: StepId,
    pub offset: usize,
    pub key: Key,
    /// Whether the remote side is given as two spans.
    pub is_split: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Key {
    Right,
    Unknown,
    /// That of a region which has been closed.
    Of(StepId),
}

impl Verb {
    pub fn atomic(self) -> Option<(AtomicOp, Datatype)> {
        match self {
            Self::Atomic(op, datatype)
            | Self::Fetch(op, datatype)
            | Self::Compare(op, datatype) => Some((op, datatype)),
            _ => None,
        }
    }
}

impl Post {
    pub fn size(&self) -> usize {
        self.sizes.iter().sum()
    }

    pub fn has(&self, flags: Flags) -> bool {
        self.flags.is_some_and(|own| own.intersects(flags))
    }
}

impl Script {
    /// How many processes it needs.
    pub fn ranks(&self) -> usize {
        if self.is_spread { self.nodes } else { 1 }
    }

    /// The type of its endpoints.
    pub fn endpoint(&self) -> EndpointType {
        self.request.endpoint
    }

    /// Its name in a recording. The hash keeps the answers to another version of the script from
    /// matching.
    pub fn name(&self, seed: u64) -> String {
        format!("random-{seed}-{:08x}", hash(self.to_string().as_bytes()))
    }

    /// The libfabric name of each step that was made, and not skipped, in the run that gave `answer`.
    pub fn calls_made(&self, answer: &Answer) -> Vec<String> {
        let was_made = |step: &&Step| answer.get(&step.id.to_string()).is_some();
        let made = self.steps.iter().filter(was_made);
        made.map(|step| step.call.name()).collect()
    }
}

pub(super) fn letter(node: usize) -> char {
    char::from(b'A' + node as u8)
}

/// FNV-1a. Recordings hold such hashes, so it must be the same in every build.
pub(super) fn hash(bytes: &[u8]) -> u32 {
    let mix = |hash: u32, byte: &u8| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193);
    bytes.iter().fold(0x811c_9dc5, mix)
}
