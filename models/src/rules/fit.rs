//! What conditions and effects demand of the kind of operation, so that none is accepted where the
//! fabric would pass over it.

use muslin_transport::Flags;

use super::check::word;
use super::{Call, Fact, Hold, Kill, Loss, Payload, Protocol, Then, Value, When};

const FETCHES: &[Call] = &[Call::FetchAtomic, Call::CompareAtomic];
const ANSWERED: &[Call] = &[Call::Read, Call::FetchAtomic, Call::CompareAtomic];
const MESSAGES: &[Call] = &[Call::Send, Call::Recv];
/// The calls that must give the program an object, or take one away.
const LIFETIMES: &[Call] = &[
    Call::OpenDomain,
    Call::OpenEndpoint,
    Call::OpenAv,
    Call::OpenCq,
    Call::OpenCounter,
    Call::Register,
    Call::AvInsert,
    Call::CloseEndpoint,
    Call::CloseCq,
    Call::CloseDomain,
    Call::CloseAv,
    Call::CloseCounter,
    Call::Getopt,
    Call::CounterRead,
    Call::Fork,
];
const REGIONS: &[Call] = &[
    Call::Register,
    Call::BindRegion,
    Call::EnableRegion,
    Call::CloseRegion,
];
const SIZED: &[Call] = &[Call::OpenAv, Call::OpenCq, Call::CounterWait];
const COUNTED: &[Call] = &[
    Call::OpenDomain,
    Call::OpenEndpoint,
    Call::Register,
    Call::AvInsert,
    Call::Fork,
];
const POLLS: &[Call] = &[Call::CounterRead, Call::CounterWait, Call::CqWait];
const CARRIERS: &[Call] = &[
    Call::Send,
    Call::Write,
    Call::Atomic,
    Call::FetchAtomic,
    Call::CompareAtomic,
];
const ONE_SIDED: &[Call] = &[
    Call::Write,
    Call::Read,
    Call::Atomic,
    Call::FetchAtomic,
    Call::CompareAtomic,
];
const TRANSFERS: &[Call] = &[
    Call::Send,
    Call::Write,
    Call::Read,
    Call::Atomic,
    Call::FetchAtomic,
    Call::CompareAtomic,
];

/// Says which word of a clause suits none of the operations that it names, or another of its words.
pub(super) fn out_of_reach(when: &When, then: &Then) -> Option<String> {
    let is_named =
        |calls: &[Call]| when.op.is_empty() || when.op.iter().any(|op| calls.contains(op));
    let is_call_fact = |fact: &&Fact| {
        calls_with(**fact)
            .is_some_and(|it| it.contains(&Call::Register) || it.contains(&Call::OpenCq))
    };
    if let Some(fact) = when
        .is
        .iter()
        .find(is_call_fact)
        .filter(|_| when.op.is_empty())
    {
        return Some(format!(
            "`{}` needs an `op` that names the call",
            word(fact)
        ));
    }
    let facts = (when.is.iter()).filter_map(|fact| Some((word(fact), calls_with(*fact)?)));
    let mut demands = facts.chain(calls_for(then));
    if let Some((words, calls)) = demands.find(|(_, calls)| !is_named(calls)) {
        let calls: Vec<_> = calls.iter().map(word).collect();
        return Some(format!("`{words}` applies only to {}", calls.join(", ")));
    }
    out_of_reach_at_call(when, then).or_else(|| clash(when, then).map(String::from))
}

/// The same for a clause on calls that are not posts, each of which has only a few of the words.
fn out_of_reach_at_call(when: &When, then: &Then) -> Option<String> {
    let is_post_or_read = |op: &Call| op.is_operation() || *op == Call::CqRead;
    let has_call_words = when.registered.is_some() || when.option.is_some();
    if when.op.iter().any(is_post_or_read) || (when.op.is_empty() && !has_call_words) {
        return None;
    }
    let sized = [REGIONS, SIZED].concat();
    let demands: [(&str, bool, &[Call]); 8] = [
        (
            "flags",
            when.flags.is_some() || when.flags_lack.is_some(),
            REGIONS,
        ),
        ("size", when.size.is_some(), &sized),
        ("hold_per", then.hold_per.is_some(), &sized),
        ("outstanding", when.outstanding.is_some(), COUNTED),
        (
            "registered",
            when.registered.is_some(),
            &[Call::Register, Call::Fork],
        ),
        (
            "option",
            when.option.is_some(),
            &[Call::Setopt, Call::Getopt],
        ),
        ("unchecked", then.unchecked.is_some(), &[Call::Register]),
        ("forever", then.hold == Some(Hold::Forever), POLLS),
    ];
    let is_named = |calls: &[Call]| when.op.iter().any(|op| calls.contains(op));
    let (words, _, calls) =
        (demands.iter()).find(|(_, is_given, calls)| *is_given && !is_named(calls))?;
    let calls: Vec<_> = calls.iter().map(word).collect();
    Some(format!(
        "of the calls that are not posts, `{words}` applies only to {}",
        calls.join(", ")
    ))
}

fn calls_with(fact: Fact) -> Option<&'static [Call]> {
    Some(match fact {
        Fact::Inject | Fact::Injectable | Fact::Oversize | Fact::Unconnected => TRANSFERS,
        Fact::Accepted | Fact::Restarted => TRANSFERS,
        Fact::Dead => &[
            Call::Send,
            Call::Write,
            Call::Read,
            Call::Atomic,
            Call::FetchAtomic,
            Call::CompareAtomic,
            Call::Enable,
        ],
        Fact::Rendezvous | Fact::OverHalf | Fact::LastMessage | Fact::LaterMessage => MESSAGES,
        Fact::LastBufferCut | Fact::Stalled | Fact::Disconnected => MESSAGES,
        Fact::MultiRecv | Fact::BadAccessPending | Fact::Contested | Fact::Discarded => {
            &[Call::Send]
        }
        Fact::Directed | Fact::Closing | Fact::StaleTag => &[Call::Recv],
        Fact::Unfetched | Fact::Retried => &[Call::CloseDomain],
        Fact::Direct => ONE_SIDED,

        Fact::Response => ANSWERED,
        Fact::InUse => &[
            Call::CloseCq,
            Call::CloseDomain,
            Call::CloseAv,
            Call::CloseCounter,
            Call::CloseRegion,
        ],
        Fact::Duplicate => &[Call::Register, Call::AvInsert],
        Fact::WideKey | Fact::Overlapping | Fact::Unaligned => &[Call::Register],
        Fact::LocalDuplicate | Fact::ReadOnly | Fact::Unmapped => &[Call::Register],
        Fact::TaggedFormat => &[Call::OpenCq],
        Fact::WaitObject => &[
            Call::OpenCq,
            Call::OpenCounter,
            Call::CqWait,
            Call::CounterWait,
        ],
        // The target's entry for a message is that of its receive.
        Fact::Target => &[
            Call::Recv,
            Call::Write,
            Call::Read,
            Call::Atomic,
            Call::FetchAtomic,
            Call::CompareAtomic,
        ],
        _ => return None,
    })
}

fn calls_for(then: &Then) -> impl Iterator<Item = (String, &'static [Call])> {
    let payload = then.payload.map(|payload| match payload {
        Payload::Overrun => &[Call::Send],
        Payload::LastBytesFirst => &[Call::Write],
        Payload::None => TRANSFERS,
        Payload::Address => &[Call::Atomic, Call::FetchAtomic, Call::CompareAtomic],
        Payload::FirstSegment | Payload::ReadLate | Payload::Garbage => CARRIERS,
    });
    let protocol = then.protocol.map(|protocol| match protocol {
        Protocol::Eager => TRANSFERS,
        Protocol::Rendezvous | Protocol::Pull => &[Call::Send],
        Protocol::Direct => ONE_SIDED,
        Protocol::EarlyFetch => FETCHES,
    });
    let is_lost = matches!(then.drop, Some(Loss::Message | Loss::Data));
    let waits_for_match = then.hold == Some(Hold::UntilMatched);
    let ignore = then.edit.as_ref().and_then(|edit| edit.ignore);
    let demands: [(&str, Option<&[Call]>); 8] = [
        ("payload", payload),
        ("protocol", protocol),
        ("drop", is_lost.then_some(TRANSFERS)),
        (
            "until-matched",
            waits_for_match.then_some(&[Call::Send, Call::Write]),
        ),
        ("overtake", then.overtake.map(|_| TRANSFERS)),
        ("complete", then.complete.map(|_| TRANSFERS)),
        ("exclusive", then.exclusive.map(|_| TRANSFERS)),
        ("ignore", ignore.map(|_| &[Call::Recv][..])),
    ];
    (demands.into_iter()).filter_map(|(words, calls)| Some((words.to_owned(), calls?)))
}

fn clash(when: &When, then: &Then) -> Option<&'static str> {
    let edit = then.edit.clone().unwrap_or_default();
    let unposted = [
        edit.context,
        edit.olen,
        edit.buf,
        edit.data,
        edit.source,
        edit.ignore,
    ];
    let endings = [
        then.refuse.is_some(),
        then.fail.is_some(),
        then.drop.is_some(),
        then.die.is_some(),
    ];
    let counted_kinds = Flags::SEND
        | Flags::RECV
        | Flags::READ
        | Flags::WRITE
        | Flags::REMOTE_READ
        | Flags::REMOTE_WRITE;
    let is_counted_kind =
        |kind: Flags| kind.bits().is_power_of_two() && counted_kinds.contains(kind);
    let is_break = matches!(then.kill, Some(Kill::Connection | Kill::Reset));
    Some(
        if endings.into_iter().filter(|is_given| *is_given).count() > 1 {
            "only one of `refuse`, `fail`, `drop` and `die` can end an operation"
        } else if is_break && (then.refuse.is_some() || then.drop == Some(Loss::Operation)) {
            "a post that is refused or forgotten never reaches the connection"
        } else if unposted.contains(&Some(Value::Posted)) {
            "only `len` and `tag` can be as `posted`"
        } else if then.signal == Some(false) {
            "`signal = false` does nothing; `drop = \"entry\"` removes an entry"
        } else if then.count_as.is_some_and(|kind| !is_counted_kind(kind)) {
            "`count_as` is one of FI_SEND, FI_RECV, FI_READ, FI_WRITE, FI_REMOTE_READ and FI_REMOTE_WRITE"
        } else if when.is.contains(&Fact::Response) && then.hold.is_some() {
            "a `response` cannot be held; hold the entry"
        } else if then.drop.is_some() && when.op.iter().any(|op| LIFETIMES.contains(op)) {
            "a call that opens, closes or returns something cannot be dropped"
        } else if then.refuse.is_some() && when.op.contains(&Call::Fork) {
            "a provider cannot refuse a `fork`"
        } else if then.unchecked.is_some()
            && when.op.0 == [Call::Recv]
            && !when.is.contains(&Fact::BadDescriptor)
        {
            "for a receive, `unchecked` applies only to a `bad-descriptor`"
        } else if then.payload == Some(Payload::LastBytesFirst)
            && !matches!(then.hold, Some(Hold::For(_)))
        {
            "`last-bytes-first` needs a `hold` for a time"
        } else {
            return None;
        },
    )
}
