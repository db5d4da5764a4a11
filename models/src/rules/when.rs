//! What a rule may test.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, RangeInclusive};
use std::str::FromStr;

use muslin_transport::{AtomicOp, Caps, Code, Datatype, Flags, MrMode, OpKind, Order, Version};
use serde::de::value::{SeqAccessDeserializer, StrDeserializer};
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::files::units::{Chance, Number, Picos, Range, serde_as_text};

/// Where in the life of an operation a rule acts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Point {
    /// The program posts it.
    Post,
    /// The target's provider takes it up.
    Arrival,
    /// The provider writes its entry.
    Entry,
    /// The program reads a CQ.
    Read,
    /// An endpoint is opened, and gets its settings.
    Open,
    /// The program makes a set-up call: see [`Call`].
    Call,
    /// The program calls `fi_getinfo`.
    Getinfo,
}

impl Point {
    /// Every point, in the order in which they are tried for a clause that names none.
    pub const ALL: [Self; 7] = [
        Self::Post,
        Self::Arrival,
        Self::Entry,
        Self::Read,
        Self::Open,
        Self::Call,
        Self::Getinfo,
    ];
}

/// A kind of operation, or a call that is not a post.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs, reason = "each is libfabric's call of that name")]
pub enum Call {
    Send,
    Recv,
    Write,
    Read,
    Atomic,
    FetchAtomic,
    CompareAtomic,
    Bind,
    Enable,
    Setopt,
    Cancel,
    Connect,
    Accept,
    Shutdown,
    CloseEndpoint,
    CloseCq,
    CloseDomain,
    Getopt,
    OpenDomain,
    OpenEndpoint,
    OpenAv,
    OpenCq,
    OpenCounter,
    CloseAv,
    CloseCounter,
    Register,
    BindRegion,
    EnableRegion,
    CloseRegion,
    AvInsert,
    AvRemove,
    CounterRead,
    CounterWait,
    CqWait,
    Fork,
    CqRead,
    Open,
    Getinfo,
}

impl Call {
    pub(super) const COUNT: usize = Self::Getinfo as usize + 1;
    /// The calls that a clause sees only if its `op` names them.
    pub(super) const NAMED_ONLY: RangeInclusive<usize> =
        Self::Getopt as usize..=Self::Fork as usize;

    /// Whether it is a post.
    pub fn is_operation(self) -> bool {
        (self as usize) <= Self::CompareAtomic as usize
    }
}

impl From<OpKind> for Call {
    #[inline]
    fn from(kind: OpKind) -> Self {
        match kind {
            OpKind::Send => Self::Send,
            OpKind::Recv => Self::Recv,
            OpKind::Write => Self::Write,
            OpKind::Read => Self::Read,
            OpKind::FetchAtomic => Self::FetchAtomic,
            OpKind::CompareAtomic => Self::CompareAtomic,
            _ => Self::Atomic,
        }
    }
}

/// Something that is true or false of an operation or its endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fact {
    /// The endpoint is an RDM one.
    Rdm,
    /// The endpoint is a connected one.
    Msg,
    /// The endpoint is a datagram one.
    Dgram,
    /// The endpoint was granted automatic progress.
    AutoProgress,
    /// The endpoint's `cq_data_size` is not 0.
    CqDataSize,
    /// The endpoint has a transmit CQ.
    TxCq,
    /// The endpoint has a receive CQ.
    RxCq,
    /// The endpoint is enabled.
    Enabled,
    /// The object that is being closed is still in use.
    InUse,
    /// The operation is one of the `fi_inject` calls.
    Inject,
    /// The operation's CQ was bound with `FI_SELECTIVE_COMPLETION`.
    Selective,
    /// A counter counts the operation.
    Counted,
    /// The operation is an inject, or has `FI_INJECT`, and is above `inject_size`.
    Oversize,
    /// The operation is no larger than `inject_size`, whichever call posts it.
    Injectable,
    /// The operation's queue is full.
    QueueFull,
    /// The peer is the endpoint itself.
    #[serde(rename = "self")]
    Own,
    /// The peer is on the same host.
    SameHost,
    /// The peer is in the same process.
    SameProcess,
    /// No connection to the peer is up.
    Unconnected,
    /// The peer has closed its endpoint. At `fi_enable`, one in the address vector has.
    Dead,
    /// The initiator is not in the target's address vector.
    Stranger,
    /// The message waits for a receive before its data moves.
    Rendezvous,
    /// The initiator performs the operation by itself.
    Direct,
    /// The message came before its receive.
    Unexpected,
    /// The message is longer than its receive.
    Truncated,
    /// The message is shorter than its receive, or the counter is below the threshold of a wait.
    Short,
    /// The target has no region with that key.
    BadKey,
    /// The operation goes past the end of the target's region.
    OutOfBounds,
    /// The target's region does not allow the operation.
    Forbidden,
    /// Any of the last three.
    BadAccess,
    /// What arrives is the answer to a read or a fetching atomic.
    Response,
    /// The entry is the target's, for a receive or for remote CQ data.
    Target,
    /// The man pages call for no entry: the operation is an inject, or was not flagged.
    Silent,
    /// The CQ already holds as many entries as its size.
    CqFull,
    /// Under `FI_MR_LOCAL`, a buffer lacks the descriptor of a region that allows its use.
    BadDescriptor,
    /// The requested key is in use, or the name is already in the address vector.
    Duplicate,
    /// The requested key is in use, but only by a region that allows no remote access.
    LocalDuplicate,
    /// The requested key does not fit in four bytes.
    WideKey,
    /// Some of the memory to register is in an open region already.
    Overlapping,
    /// The memory to register does not start on a page of 4 KiB.
    Unaligned,
    /// Some of the memory to register cannot be written.
    ReadOnly,
    /// Some of the memory to register is not mapped.
    Unmapped,
    /// The CQ has `FI_CQ_FORMAT_TAGGED`.
    TaggedFormat,
    /// The CQ or counter has a wait object.
    WaitObject,
    /// The call takes no flags, so the endpoint's `op_flags` stand in for them.
    DefaultFlags,
    /// The receive accepts only one source.
    Directed,
    /// The message goes into a multi-receive buffer.
    MultiRecv,
    /// The message takes more than half of its receive's room.
    OverHalf,
    /// The message leaves its receive with no room for another.
    LastMessage,
    /// Earlier messages have used a part of its multi-receive buffer.
    LaterMessage,

    /// The receive has no room for any of the message's last buffer.
    LastBufferCut,
    /// The target stopped reading its stream at this message.
    Stalled,
    /// When a receive takes the message, its stream is stopped at a later operation with a bad access.
    BadAccessPending,
    /// When a receive takes the message, its connection or its sender has gone. At the post of a
    /// receive, the endpoint's connection has ended.
    Disconnected,
    /// The target discarded the message, with `FI_DISCARD`.
    Discarded,
    /// The entry is written because its endpoint is being closed.
    Closing,
    /// A rendezvous send of the domain was cancelled or discarded, and its data never fetched.
    Unfetched,
    /// The provider's record for the receive last served a tagged message.
    StaleTag,
    /// It was the peer that opened the connection.
    Accepted,
    /// One receive that is directed at the sender and one for any source both accept the message.
    Contested,
    /// The peer has taken the address of a closed one, which the sender still takes for connected.
    Restarted,
    /// An earlier `fi_close` of the domain was refused.
    Retried,
}

/// How an operation is about to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// In success.
    Success,
    /// In any error.
    Error,
    /// In this error.
    Code(Code),
}

impl FromStr for Verdict {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "success" => Ok(Self::Success),
            "error" => Ok(Self::Error),
            code => code
                .parse()
                .map(Self::Code)
                .map_err(|error| format!("{error} (or `success` or `error`)")),
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Success => f.write_str("success"),
            Self::Error => f.write_str("error"),
            Self::Code(code) => code.fmt(f),
        }
    }
}

serde_as_text!(Verdict, "\"success\", \"error\" or an error code");

/// The conditions of a clause. All must hold. `docs/reference/rules.md` says what each means at each point.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct When {
    /// Any of these operations or calls.
    #[serde(skip_serializing_if = "List::is_empty", deserialize_with = "any_of")]
    pub op: List<Call>,
    /// All of these facts.
    #[serde(skip_serializing_if = "List::is_empty")]
    pub is: List<Fact>,
    /// None of these facts.
    #[serde(skip_serializing_if = "List::is_empty")]
    pub is_not: List<Fact>,
    /// The operation has all of these flags.
    pub flags: Option<Flags>,
    /// The operation has none of these flags.
    pub flags_lack: Option<Flags>,
    /// The endpoint that posted it has all of these capabilities.
    pub caps: Option<Caps>,
    /// The endpoint that posted it has none of these capabilities.
    pub caps_lack: Option<Caps>,
    /// The other end has all of these capabilities.
    pub peer_caps: Option<Caps>,
    /// The other end has none of these capabilities.
    pub peer_caps_lack: Option<Caps>,
    /// The endpoint has all of these `mr_mode` bits.
    pub mr_mode: Option<MrMode>,
    /// The endpoint has none of these `mr_mode` bits.
    pub mr_mode_lack: Option<MrMode>,
    /// The endpoint has any of these orderings.
    pub order: Option<Order>,
    /// The endpoint's transmit `op_flags` have any of these.
    pub op_flags: Option<Flags>,
    /// The program asked for an older API than this.
    pub api_below: Option<Version>,
    /// The size of the message, in bytes.
    pub size: Option<Range>,
    /// How many local buffers it has.
    pub segments: Option<Range>,
    /// How many remote buffers it has.
    pub remote_segments: Option<Range>,
    /// The size of the transfer that last used the provider's record for this one.
    pub stale_size: Option<Range>,
    /// Its tag has any of these bits.
    pub tag_bits: Option<Number>,
    /// Its remote CQ data has any of these bits.
    pub data_bits: Option<Number>,
    /// It is an atomic on any of these types.
    #[serde(skip_serializing_if = "List::is_empty", deserialize_with = "any_of")]
    pub datatype: List<Datatype>,
    /// It is any of these atomic operations.
    #[serde(skip_serializing_if = "List::is_empty", deserialize_with = "any_of")]
    pub atomic_op: List<AtomicOp>,
    /// It is about to end in any of these ways.
    #[serde(skip_serializing_if = "List::is_empty", deserialize_with = "any_of")]
    pub status: List<Verdict>,
    /// How many entries wait in the CQ.
    pub cq_fill: Option<Range>,
    /// How many unexpected messages from this peer wait.
    pub unexpected: Option<Range>,
    /// How many operations the queue in question already holds.
    pub outstanding: Option<Range>,
    /// How many bytes the domain has registered, with those that the call adds.
    pub registered: Option<Range>,
    /// The number of the `FI_OPT_` option that is set or read.
    pub option: Option<Range>,
    /// The rank that posted it.
    pub rank: Option<Range>,
    /// The rank at the other end.
    pub peer_rank: Option<Range>,
    /// Not before this virtual time.
    pub after: Option<Picos>,
    /// Only before this virtual time.
    pub before: Option<Picos>,
    /// Which of the events that meet the other conditions, counted from 1 for each pair of endpoints.
    pub nth: Option<Range>,
    /// Only those events whose count is a multiple of this.
    pub every: Option<Number>,
    /// How many events the count for `nth` and `every` starts with, to reach a wrap-around soon.
    pub counted_from: Option<Number>,
    /// A seeded chance.
    pub chance: Option<Chance>,
}

/// An empty list stands for a condition that is left out, so a file may not write one.
fn any_of<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<List<T>, D::Error> {
    let list = List::deserialize(input)?;
    if list.is_empty() {
        let message = "nothing is in an empty list; leave the key out to allow all";
        return Err(serde::de::Error::custom(message));
    }
    Ok(list)
}

/// A list that a file may also write as one bare word.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct List<T>(pub Vec<T>);

impl<T> List<T> {
    /// Whether it has no items.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct OneOrMany<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for OneOrMany<T> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a word or a list of words")
            }

            fn visit_str<E: serde::de::Error>(self, word: &str) -> Result<Vec<T>, E> {
                Ok(vec![T::deserialize(StrDeserializer::new(word))?])
            }

            fn visit_seq<A: SeqAccess<'de>>(self, words: A) -> Result<Vec<T>, A::Error> {
                const MAX_WORDS: usize = 256;
                let words = Vec::deserialize(SeqAccessDeserializer::new(words))?;
                if words.len() > MAX_WORDS {
                    let message = format!("this list is past the limit of {MAX_WORDS} words");
                    return Err(serde::de::Error::custom(message));
                }
                Ok(words)
            }
        }

        input.deserialize_any(OneOrMany(PhantomData)).map(Self)
    }
}
