//! The facts that `is` and `is_not` test.

use super::points::Call::{self, *};
use super::points::Point;
use super::usage::*;
use super::words::choices;

const NEAR: Usage = POST_TO_ENTRY_OR_CALL.of_message();
const REGISTER: Usage = at_calls(&[Register]);
const CLOSES: &[Call] = &[CloseCq, CloseDomain, CloseAv, CloseCounter, CloseRegion];

choices! {
    /// Something that is true or false of an operation or its endpoint.
    Fact {
        /// The endpoint is of type `FI_EP_RDM`.
        Rdm => ANYWHERE,
        /// The endpoint is of type `FI_EP_MSG`.
        Msg => ANYWHERE,
        /// The endpoint is of type `FI_EP_DGRAM`.
        Dgram => ANYWHERE,
        /// The endpoint was granted automatic progress.
        AutoProgress => ANYWHERE,
        /// The endpoint's `cq_data_size` is not 0.
        CqDataSize => ANYWHERE,
        /// The endpoint has a transmit CQ.
        TxCq => AT_RUN_TIME,
        /// The endpoint has a receive CQ.
        RxCq => AT_RUN_TIME,
        /// The endpoint is enabled. At `bind-region`, the endpoint to bind to is.
        Enabled => AT_RUN_TIME,
        /// The peer is the endpoint itself.
        #[serde(rename = "self")]
        Own => NEAR,
        /// The peer is on the same host.
        SameHost => NEAR,
        /// The peer is in the same process.
        SameProcess => NEAR,
        /// The peer had closed its endpoint at the post. At `enable`, the address vector holds a
        /// closed endpoint of another domain.
        Dead => POST_TO_ENTRY_OR_CALL.only(&[Send, Write, Read, Atomic, FetchAtomic, CompareAtomic, Enable]),
        /// The message is shorter than its receive. At `counter-wait`, the counter is below the threshold.
        Short => at(&[Point::Arrival, Point::Entry, Point::Call]).only(&[Send, Recv, CounterWait]),
        /// An `onload` has moved the endpoint's matching to software. At arrival, the target's.
        Onloaded => POST_OR_ARRIVAL.only(MESSAGES),
        /// A local buffer is device memory. An atomic's result does not count.
        Device => POST_TO_ENTRY.or_calls(&[Register]),
        /// A local buffer is device memory that the provider takes for the host's: the endpoint lacks
        /// `FI_HMEM`, or under `FI_MR_HMEM` no descriptor or `iface` tells of the device.
        Undeclared => POST_TO_ENTRY.or_calls(&[Register]),

        /// The call is one of the `fi_inject` family. For the flag `FI_INJECT`, use `flags`.
        Inject => POST_TO_ENTRY.only(TRANSFERS),
        /// The operation's CQ was bound with `FI_SELECTIVE_COMPLETION`.
        Selective => POST_TO_ENTRY,
        /// A counter counts the operation.
        Counted => POST_TO_ENTRY,
        /// The operation is an inject, or has `FI_INJECT`, and is larger than `inject_size`.
        Oversize => POST_TO_ENTRY.only(TRANSFERS),
        /// The operation is no larger than `inject_size`, whichever call posts it.
        Injectable => POST_TO_ENTRY.only(TRANSFERS),
        /// The operation's transmit or receive queue is full.
        QueueFull => POST,
        /// No connection to the peer was up at the post.
        Unconnected => POST_TO_ENTRY.only(TRANSFERS),
        /// The sender is not in the target's address vector.
        Stranger => POST_TO_ENTRY.of_message(),
        /// The message's data moves only once a receive matches it.
        Rendezvous => ARRIVAL_OR_ENTRY.only(MESSAGES),
        /// The initiator performs the operation without the target.
        Direct => ARRIVAL_OR_ENTRY.only(ONE_SIDED),
        /// The message came before its receive was posted.
        Unexpected => ARRIVAL_OR_ENTRY.only(MESSAGES),
        /// The message is longer than its receive.
        Truncated => ARRIVAL_OR_ENTRY.only(MESSAGES),
        /// The target has no region with that key.
        BadKey => ARRIVAL_OR_ENTRY.only(ONE_SIDED),
        /// The operation goes past the end of the target's region.
        OutOfBounds => ARRIVAL_OR_ENTRY.only(ONE_SIDED),
        /// The target's region does not allow the operation.
        Forbidden => ARRIVAL_OR_ENTRY.only(ONE_SIDED),
        /// Any of `bad-key`, `out-of-bounds` and `forbidden` holds.
        BadAccess => ARRIVAL_OR_ENTRY.only(ONE_SIDED),
        /// What arrives is the response to a read or a fetching atomic.
        Response => ARRIVAL.only(&[Read, FetchAtomic, CompareAtomic]),
        /// The entry is the target's: that of a receive, or for remote CQ data.
        Target => ENTRY.only(&[Recv, Write, Read, Atomic, FetchAtomic, CompareAtomic]),
        /// The man pages call for no entry, as for an inject. Only a clause with this fact, `signal`,
        /// `count` or `count_as` is tried on such a completion.
        Silent => ENTRY,
        /// The CQ already holds as many entries as its size.
        CqFull => ENTRY,
        /// Under `FI_MR_LOCAL`, a buffer lacks a descriptor that allows its use. Such a post gets
        /// `FI_EINVAL` unless a clause has this fact.
        BadDescriptor => POST,
        /// The call takes no flags, so the endpoint's `op_flags` apply.
        DefaultFlags => POST_TO_ENTRY,
        /// The receive accepts only one source.
        Directed => at(&[Point::Post, Point::Entry]).only(&[Recv]),
        /// The message goes into a multi-receive buffer.
        MultiRecv => ARRIVAL.only(&[Send]),
        /// The message takes more than half of the room left in its receive.
        OverHalf => ARRIVAL_OR_ENTRY.only(MESSAGES),
        /// The message leaves its receive with no room for another.
        LastMessage => ARRIVAL_OR_ENTRY.only(MESSAGES),
        /// Earlier messages have used a part of the message's multi-receive buffer.
        LaterMessage => ARRIVAL_OR_ENTRY.only(MESSAGES),
        /// The message was sent from several buffers, and its receive has no room for any of the last.
        LastBufferCut => ARRIVAL_OR_ENTRY.only(MESSAGES),
        /// The target stopped reading from the sender at this message.
        Stalled => ARRIVAL_OR_ENTRY.only(MESSAGES),
        /// When a receive takes the message, the target has stopped reading from the sender at a later
        /// operation with a bad access.
        BadAccessPending => ARRIVAL.only(&[Send]),
        /// When a receive takes the message, its sender has closed or its connection is down. At the
        /// post of a receive, the endpoint's connection has ended.
        /// Under `ends_by_halves`, a peer's shutdown alone does not end it.
        Disconnected => POST_OR_ARRIVAL.only(MESSAGES),
        /// The target discarded the message, with `FI_DISCARD`.
        Discarded => ENTRY.only(&[Send]),
        /// The operation ends because its endpoint is being closed.
        Closing => ENTRY,
        /// The provider's record for the receive last held a tagged message.
        StaleTag => ENTRY.only(&[Recv]),
        /// The peer opened the connection.
        Accepted => POST_TO_ENTRY.only(TRANSFERS),
        /// Both a receive that is directed at the sender and one for any source accept the message.
        Contested => ARRIVAL.only(&[Send]),
        /// The peer has the address of a closed endpoint, which the sender believes is still connected.
        /// That needs `after_break = "unnoticed"`.
        Restarted => POST_TO_ENTRY.only(TRANSFERS),
        /// The peer does not hold the authorization key that the operation is sent with.
        Unauthorized => POST_TO_ENTRY.only(TRANSFERS),
        /// The endpoint has noticed that it dropped a message, and waits for the sender to send it again.
        FlowControl => POST.only(&[Recv]),
        /// An unexpected message waits for the receive.
        Matchable => POST.only(&[Recv]),
        /// Unexpected messages have given up their place in a pool to make room for the operation.
        Evicted => POST_OR_ARRIVAL.only(MESSAGES),
        /// The target's region was `undeclared` when it was registered.
        UndeclaredTarget => ARRIVAL_OR_ENTRY.only(ONE_SIDED),
        /// A local buffer comes with no descriptor at all.
        NoDescriptor => POST,

        /// The object that is being closed is still in use.
        InUse => CALL.only(CLOSES),
        /// The requested key is in use, or the name is already in the address vector.
        Duplicate => at_calls(&[Register, AvInsert]),
        /// The requested key is in use, but only by a region that allows no remote access.
        LocalDuplicate => REGISTER,
        /// The requested key does not fit in four bytes.
        WideKey => REGISTER,
        /// Some of the memory is in an open region already.
        Overlapping => REGISTER,
        /// The memory does not start on a page of 4 KiB.
        Unaligned => REGISTER,
        /// Some of the memory cannot be written.
        ReadOnly => REGISTER,
        /// Some of the memory is not mapped.
        Unmapped => REGISTER,
        /// The CQ has `FI_CQ_FORMAT_TAGGED`.
        TaggedFormat => at_calls(&[OpenCq]),
        /// The CQ or counter has a wait object.
        WaitObject => at_calls(&[OpenCq, OpenCounter, CqWait, CounterWait]),
        /// A rendezvous send of the domain ended before all its data had moved.
        Unfetched => CALL.only(&[CloseDomain]),
        /// A rule refused an earlier `fi_close` of the domain.
        Retried => CALL.only(&[CloseDomain]),
        /// The call has `FI_MR_DMABUF`.
        Dmabuf => REGISTER,
        /// The provider registers a buffer by itself, for a post that gave no descriptor.
        OnDemand => REGISTER,
        /// The registration cache already holds the memory.
        Cached => REGISTER,
        /// Pinning the memory would pass the limit on locked memory. For an endpoint, that memory is
        /// `pinned_at_open` or `pinned_at_enable`.
        OverMemlock => at_calls(&[Register, OpenEndpoint, Enable]),
    }
}

impl Fact {
    /// The facts come in three runs: those that a set-up call or an endpoint may share with an
    /// operation, those of operations alone, and those of set-up calls alone.
    const FIRST_OF_OPERATIONS: u32 = Self::Inject as u32;
    const FIRST_OF_CALLS: u32 = Self::InUse as u32;

    /// Its bit in a set. No clause sees facts of both the last two runs, so those use the same bits.
    #[inline(always)]
    pub(super) const fn bit(self) -> u64 {
        1 << match self as u32 {
            index @ Self::FIRST_OF_CALLS.. => {
                index - Self::FIRST_OF_CALLS + Self::FIRST_OF_OPERATIONS
            }
            index => index,
        }
    }
}

const _: () = assert!(
    Fact::FIRST_OF_CALLS <= u64::BITS,
    "`Facts` has one bit for each"
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn facts_that_share_a_bit_never_meet() {
        for (index, word) in (0..).zip(Fact::words()) {
            let fact: Fact = toml::Value::from(word.name).try_into().unwrap();
            let Usage { points, calls, .. } = fact.usage();
            let is_at_calls = points.contains(&Point::Call) || !calls.is_empty();
            let is_elsewhere = points.iter().any(|it| *it != Point::Call);
            match index {
                ..Fact::FIRST_OF_OPERATIONS => {}
                Fact::FIRST_OF_CALLS.. => assert!(!is_elsewhere, "{fact}"),
                _ => assert!(!is_at_calls, "{fact}"),
            }
        }
    }
}
