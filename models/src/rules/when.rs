//! The conditions of a clause.

use std::fmt;
use std::str::FromStr;

use muslin_transport::{AtomicOp, Caps, Code, Datatype, Flags, Iface, MrMode, Order, Version};

use super::facts::Fact;
use super::points::Call::{self, *};
use super::usage::*;
use super::words::keys;
use crate::files::list::{List, any_of};
use crate::files::units::{Chance, Number, Picos, Range, serde_as_text};

keys! {
    /// The conditions of a clause. All must hold.
    When {
        /// The operation or call is one of these.
        #[serde(skip_serializing_if = "List::is_empty", deserialize_with = "any_of")]
        op: List<Call>,
        /// This formula of parameters, such as `"${mode == hybrid}"`, is not 0.
        r#if: Option<Number>,
        /// All of these facts hold.
        #[serde(skip_serializing_if = "List::is_empty")]
        is: List<Fact>,
        /// None of these facts holds.
        #[serde(skip_serializing_if = "List::is_empty")]
        is_not: List<Fact>,
        /// The operation has all of these flags, which include its kind, such as `FI_TAGGED`. For a
        /// region they are its access.
        flags: Option<Flags> => POST_TO_READ.or_calls(REGION_CALLS),
        /// The operation has none of these flags.
        flags_lack: Option<Flags> => POST_TO_READ.or_calls(REGION_CALLS),
        /// The endpoint has all of these capabilities.
        caps: Option<Caps> => ANYWHERE,
        /// The endpoint has none of these capabilities.
        caps_lack: Option<Caps> => ANYWHERE,
        /// The peer has all of these capabilities.
        peer_caps: Option<Caps> => POST_TO_ENTRY,
        /// The peer has none of these capabilities.
        peer_caps_lack: Option<Caps> => POST_TO_ENTRY,
        /// The endpoint has all of these `mr_mode` bits.
        mr_mode: Option<MrMode> => ANYWHERE,
        /// The endpoint has none of these `mr_mode` bits.
        mr_mode_lack: Option<MrMode> => ANYWHERE,
        /// The endpoint has any of these orderings.
        order: Option<Order> => ANYWHERE,
        /// The endpoint has none of these orderings.
        order_lack: Option<Order> => ANYWHERE,
        /// The endpoint's transmit `op_flags` have any of these.
        op_flags: Option<Flags> => ANYWHERE,
        /// The endpoint's receive `op_flags` have none of these.
        rx_op_flags_lack: Option<Flags> => ANYWHERE,
        /// The program asked for an older API version than this.
        api_below: Option<Version> => ANYWHERE,
        /// The size in bytes is in this range. A receive has its buffer's size at post, and its
        /// message's at entry. At a call it is a region's bytes, an AV's `count`, a CQ's `size` or a
        /// counter's threshold.
        size: Option<Range> => POST_TO_READ.or_calls(SIZED_CALLS),
        /// The number of local buffers is in this range.
        segments: Option<Range> => POST_TO_ENTRY,
        /// The number of remote buffers is in this range.
        remote_segments: Option<Range> => POST_TO_ENTRY,
        /// The size of the transfer that last used the same record is in this range. It is 0 if none
        /// has, and else at least 1.
        stale_size: Option<Range> => POST_TO_ENTRY,
        /// The tag has any of these bits.
        tag_bits: Option<Number> => POST_TO_READ.only(&[Send, Recv, CqRead]),
        /// The key of the first remote buffer is in this range.
        key: Option<Range> => POST_TO_ENTRY.only(ONE_SIDED),
        /// The remote CQ data has any of these bits.
        data_bits: Option<Number> => POST_TO_READ.of_message(),
        /// The operation is an atomic on one of these types.
        #[serde(skip_serializing_if = "List::is_empty", deserialize_with = "any_of")]
        datatype: List<Datatype> => POST_TO_ENTRY.only(ATOMICS),
        /// The operation is one of these atomics.
        #[serde(skip_serializing_if = "List::is_empty", deserialize_with = "any_of")]
        atomic_op: List<AtomicOp> => POST_TO_ENTRY.only(ATOMICS),
        /// The operation ends in one of these: `success`, any `error`, or an error code.
        #[serde(skip_serializing_if = "List::is_empty", deserialize_with = "any_of")]
        status: List<Verdict> => ENTRY,
        /// The number of entries in the CQ is in this range. At arrival that is the target's receive CQ.
        cq_fill: Option<Range> => POST_TO_READ,
        /// The number of the sender's messages that wait for a receive is in this range.
        unexpected: Option<Range> => POST_TO_ENTRY.of_message(),
        /// The number of operations in the queue is in this range; at arrival, of the target's
        /// receives. At a call it counts the process's domains, the domain's endpoints or regions, or
        /// the AV's addresses.
        outstanding: Option<Range> => POST_TO_ENTRY.or_calls(&[OpenDomain, OpenEndpoint, Register, AvInsert, Fork]),
        /// This pool has no room for the operation.
        empty: Option<String> => POST_OR_ARRIVAL.or_calls(HOLDING_CALLS),
        /// Not a test: the pool of `empty` counts as having no room once this percentage is in use.
        from_percent: Option<Number> => POST_OR_ARRIVAL,
        /// The bytes that the domain has registered, with those of this call, are in this range.
        registered: Option<Range> => at_calls(&[Register, Fork]),
        /// The memory is registered for one of these interfaces, such as `cuda` or `system`.
        #[serde(skip_serializing_if = "List::is_empty", deserialize_with = "any_of")]
        iface: List<Iface> => at_calls(&[Register]),
        /// The number of the `FI_OPT_` option is in this range. Without this key, a clause on `setopt`
        /// sees only `FI_OPT_MIN_MULTI_RECV`.
        option: Option<Range> => at_calls(&[Setopt, Getopt]),
        /// The rank that posts or calls is in this range.
        rank: Option<Range> => AT_RUN_TIME,
        /// The peer's rank is in this range.
        peer_rank: Option<Range> => POST_TO_ENTRY,
        /// Virtual time has reached this.
        after: Option<Picos> => AT_RUN_TIME,
        /// Virtual time has not reached this.
        before: Option<Picos> => AT_RUN_TIME,
        /// The event's number is in this range. Events that meet the other conditions are numbered
        /// from 1, for each pair of endpoints.
        nth: Option<Range> => AT_RUN_TIME,
        /// The event's number is a multiple of this.
        every: Option<Number> => AT_RUN_TIME,
        /// Not a test: the numbering for `nth` and `every` starts after this, to reach a wrap-around soon.
        counted_from: Option<Number>,
        /// A seeded chance comes up, such as `"1/100"` or `"5%"`. A post that is retried after
        /// `FI_EAGAIN` counts as one event, and is not refused twice.
        chance: Option<Chance> => AT_RUN_TIME,
    }
}

impl When {
    /// Each word that it uses, and where that word has meaning.
    pub(super) fn usages(&self) -> impl Iterator<Item = (String, Usage)> {
        let ops = (self.op.iter()).map(|op| (format!("op = {op}"), at(op.points())));
        let required = self.is.iter().map(|fact| (fact.to_string(), fact.usage()));
        // Any operation can lack a fact.
        let barred = (self.is_not.iter()).map(|fact| (fact.to_string(), fact.usage().only(&[])));
        ops.chain(required).chain(barred).chain(self.key_usages())
    }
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
