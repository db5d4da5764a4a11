//! The points at which each word of a clause has meaning.

use super::Point::{Arrival, Entry, Getinfo, Open, Post, Read};
use super::check::word;
use super::{Call, Edit, Fact, Hold, Kill, Loss, Payload, Point, Then, Value, When};

/// Some words of a clause, and the points where they have meaning.
pub(super) type Need = (String, &'static [Point]);

const ANYWHERE: &[Point] = &Point::ALL;
const OPERATIONS: &[Point] = &[Post, Arrival, Entry, Read];
const IN_TRANSIT: &[Point] = &[Post, Arrival, Entry];
const AT_RUN_TIME: &[Point] = &[Post, Arrival, Entry, Read, Point::Call];
const FROM_ARRIVAL: &[Point] = &[Arrival, Entry];

/// The needs of all the words of a clause, with its effects first.
pub(super) fn needs(when: &When, then: &Then) -> Vec<Need> {
    [
        effect_needs(when, then),
        condition_needs(when),
        operation_needs(when, then),
    ]
    .concat()
}

fn condition_needs(when: &When) -> Vec<Need> {
    let ops = (when.op.iter()).map(|op| (format!("op = {}", word(op)), call_points(*op)));
    let facts = when.is.iter().chain(when.is_not.iter());
    let facts = facts.map(|fact| (word(fact), fact_points(*fact)));
    let keys: [(&str, bool, &[Point]); 25] = [
        ("flags", when.flags.is_some(), or_call(when, OPERATIONS)),
        (
            "flags_lack",
            when.flags_lack.is_some(),
            or_call(when, OPERATIONS),
        ),
        ("size", when.size.is_some(), or_call(when, OPERATIONS)),
        ("tag_bits", when.tag_bits.is_some(), OPERATIONS),
        ("data_bits", when.data_bits.is_some(), OPERATIONS),
        ("cq_fill", when.cq_fill.is_some(), OPERATIONS),
        ("peer_caps", when.peer_caps.is_some(), IN_TRANSIT),
        ("peer_caps_lack", when.peer_caps_lack.is_some(), IN_TRANSIT),
        ("peer_rank", when.peer_rank.is_some(), IN_TRANSIT),
        ("segments", when.segments.is_some(), IN_TRANSIT),
        ("stale_size", when.stale_size.is_some(), IN_TRANSIT),
        (
            "remote_segments",
            when.remote_segments.is_some(),
            IN_TRANSIT,
        ),
        ("datatype", !when.datatype.is_empty(), IN_TRANSIT),
        ("atomic_op", !when.atomic_op.is_empty(), IN_TRANSIT),
        ("unexpected", when.unexpected.is_some(), IN_TRANSIT),
        (
            "outstanding",
            when.outstanding.is_some(),
            or_call(when, IN_TRANSIT),
        ),
        ("registered", when.registered.is_some(), &[Point::Call]),
        ("option", when.option.is_some(), &[Point::Call]),
        ("status", !when.status.is_empty(), &[Entry]),
        ("rank", when.rank.is_some(), AT_RUN_TIME),
        ("after", when.after.is_some(), AT_RUN_TIME),
        ("before", when.before.is_some(), AT_RUN_TIME),
        ("nth", when.nth.is_some(), AT_RUN_TIME),
        ("every", when.every.is_some(), AT_RUN_TIME),
        ("chance", when.chance.is_some(), AT_RUN_TIME),
    ];
    let given = keys.into_iter().filter(|(_, is_given, _)| *is_given);
    let given = given.map(|(key, _, points)| (key.into(), points));
    ops.chain(facts).chain(given).collect()
}

/// Some words also have meaning for a few calls. `fit` checks which.
fn or_call(when: &When, points: &'static [Point]) -> &'static [Point] {
    let is_call = |op: &Call| call_points(*op) == [Point::Call];
    if !when.op.is_empty() && when.op.iter().all(is_call) {
        &[Point::Call]
    } else {
        points
    }
}

fn call_points(call: Call) -> &'static [Point] {
    match call {
        Call::Recv => &[Post, Entry],
        Call::CqRead => &[Read],
        Call::Open => &[Open],
        Call::Getinfo => &[Getinfo],
        _ if call.is_operation() => IN_TRANSIT,
        _ => &[Point::Call],
    }
}

fn fact_points(fact: Fact) -> &'static [Point] {
    match fact {
        Fact::Rdm | Fact::Msg | Fact::Dgram | Fact::AutoProgress | Fact::CqDataSize => ANYWHERE,
        Fact::TxCq | Fact::RxCq | Fact::Enabled => AT_RUN_TIME,
        Fact::InUse | Fact::Duplicate | Fact::WideKey | Fact::Overlapping => &[Point::Call],
        Fact::Unaligned | Fact::ReadOnly | Fact::Unmapped => &[Point::Call],
        Fact::LocalDuplicate | Fact::TaggedFormat | Fact::WaitObject => &[Point::Call],
        Fact::Own | Fact::SameHost | Fact::SameProcess => &[Post, Arrival, Entry, Point::Call],
        Fact::Inject | Fact::Selective | Fact::Counted | Fact::Oversize => IN_TRANSIT,
        Fact::Unconnected | Fact::Stranger => IN_TRANSIT,
        Fact::Dead => &[Post, Arrival, Entry, Point::Call],
        Fact::Injectable => IN_TRANSIT,
        Fact::QueueFull | Fact::BadDescriptor => &[Post],
        Fact::Direct => FROM_ARRIVAL,
        Fact::Rendezvous | Fact::Unexpected | Fact::Truncated => FROM_ARRIVAL,
        Fact::Short => &[Arrival, Entry, Point::Call],
        Fact::BadKey | Fact::OutOfBounds | Fact::Forbidden | Fact::BadAccess => FROM_ARRIVAL,
        Fact::DefaultFlags | Fact::Accepted | Fact::Restarted => IN_TRANSIT,
        Fact::Directed => &[Post, Entry],
        Fact::OverHalf | Fact::LastMessage | Fact::LastBufferCut | Fact::Stalled => FROM_ARRIVAL,
        Fact::LaterMessage => FROM_ARRIVAL,
        Fact::Response | Fact::MultiRecv | Fact::BadAccessPending | Fact::Contested => &[Arrival],
        Fact::Disconnected => &[Arrival, Post],
        Fact::Discarded | Fact::Closing | Fact::StaleTag => &[Entry],
        Fact::Unfetched | Fact::Retried => &[Point::Call],
        Fact::Target | Fact::Silent | Fact::CqFull => &[Entry],
    }
}

fn effect_needs(when: &When, then: &Then) -> Vec<Need> {
    let points_of_drop = |loss| -> &[Point] {
        match loss {
            Loss::Operation => &[Post, Point::Call],
            Loss::Message | Loss::Data => &[Post, Arrival],
            Loss::Entry => &[Entry],
        }
    };
    let points_of_hold = |hold| -> &[Point] {
        match hold {
            Hold::For(_) => or_call(when, IN_TRANSIT),
            Hold::UntilMatched => &[Arrival],
            Hold::Forever => or_call(when, OPERATIONS),
        }
    };
    let points_of_kill = |kill| -> &[Point] {
        match kill {
            Kill::Connection | Kill::Reset => &[Arrival, Post, Entry],
            Kill::Cq => &[Entry],
            Kill::Sequence => &[Post],
            Kill::Heap => AT_RUN_TIME,
        }
    };
    let points_of_payload = |payload| -> &[Point] {
        match payload {
            Payload::FirstSegment | Payload::ReadLate | Payload::Garbage | Payload::Address => {
                &[Post]
            }
            Payload::None | Payload::Overrun | Payload::LastBytesFirst => &[Arrival],
        }
    };
    let given: [(&str, Option<&[Point]>); 21] = [
        (
            "refuse",
            then.refuse.map(|_| &[Post, Read, Point::Call, Getinfo][..]),
        ),
        ("fail", then.fail.map(|_| &[Post, Arrival][..])),
        ("drop", then.drop.map(points_of_drop)),
        ("die", then.die.map(|_| AT_RUN_TIME)),
        ("kill", then.kill.map(points_of_kill)),
        ("hold", then.hold.map(points_of_hold)),
        ("overtake", then.overtake.map(|_| &[Post][..])),
        ("edit", then.edit.as_ref().map(edit_points)),
        ("extra", then.extra.map(|_| &[Entry, Post][..])),
        ("signal", then.signal.map(|_| &[Entry][..])),
        ("error_all", then.error_all.map(|_| &[Entry][..])),
        ("repeat_per", then.repeat_per.map(|_| &[Entry][..])),
        ("count", then.count.map(|_| &[Entry][..])),
        ("count_as", then.count_as.map(|_| &[Entry][..])),
        ("payload", then.payload.map(points_of_payload)),
        ("cut", then.cut.map(|_| &[Post][..])),
        ("complete", then.complete.map(|_| &[Post][..])),
        ("protocol", then.protocol.map(|_| &[Post][..])),
        ("exclusive", then.exclusive.map(|_| &[Post][..])),
        (
            "unchecked",
            then.unchecked.map(|_| or_call(when, &[Post, Arrival])),
        ),
        ("set", then.set.as_ref().map(|_| &[Open][..])),
    ];
    given
        .into_iter()
        .filter_map(|(key, points)| Some((key.to_owned(), points?)))
        .collect()
}

fn edit_points(edit: &Edit) -> &'static [Point] {
    let rest = Edit {
        flags: None,
        flags_add: None,
        flags_remove: None,
        tag: None,
        data: None,
        source: None,
        ignore: None,
        ..edit.clone()
    };
    let is_posted = [edit.len, edit.tag].contains(&Some(Value::Posted));
    if edit.ignore.is_some() {
        if rest == Edit::default() {
            &[Post]
        } else {
            &[]
        }
    } else if is_posted || edit.flags_echo.is_some() {
        &[Entry]
    } else if rest == Edit::default() {
        &[Entry, Post, Read]
    } else if edit.status.is_none() && edit.queue.is_none() {
        &[Entry, Read]
    } else {
        &[Entry]
    }
}

/// The points that are left to a clause, given the operations that it names.
fn operation_needs(when: &When, then: &Then) -> Vec<Need> {
    let is_only =
        |calls: &[Call]| !when.op.is_empty() && when.op.iter().all(|op| calls.contains(op));
    // The peers of `fi_enable` are the closed endpoints in the address vector.
    let has_peer_at_call =
        is_only(&[Call::Connect]) || (is_only(&[Call::Enable]) && when.is.contains(&Fact::Dead));
    let is_near = |fact: &Fact| matches!(fact, Fact::Own | Fact::SameHost | Fact::SameProcess);
    let mut facts = when.is.iter().chain(when.is_not.iter());
    let edit = then.edit.clone().unwrap_or_default();
    let mut needs: Vec<(&str, &'static [Point])> = Vec::new();
    if when.op.contains(&Call::Recv) {
        // A receive has no message, and no peer, until it is matched.
        let is_break = matches!(then.kill, Some(Kill::Connection | Kill::Reset));
        let of_message = [
            ("hold", then.hold.is_some()),
            ("extra", then.extra.is_some()),
            ("kill", is_break),
            ("data", edit.data.is_some() || when.data_bits.is_some()),
            ("unexpected", when.unexpected.is_some()),
            (
                "the peer",
                facts.any(|fact| is_near(fact) || *fact == Fact::Stranger),
            ),
        ];
        let given = of_message.into_iter().filter(|(_, is_given)| *is_given);
        needs.extend(given.map(|(words, _)| (words, &[Entry][..])));
    } else if !when.op.is_empty() && !has_peer_at_call && facts.any(is_near) {
        needs.push(("the peer", &[Post, Arrival, Entry]));
    }
    let unbinds_receive = is_only(&[Call::Recv]) && edit.source == Some(Value::None);
    if edit.source.is_some() && !unbinds_receive {
        needs.push(("source", &[Entry, Point::Read]));
    }
    if then.edit.is_some()
        && (then.refuse.is_some()
            || then.die.is_some()
            || then.hold.is_some()
            || then.kill.is_some())
    {
        needs.push(("edit with another effect", &[Post, Entry]));
    }
    (needs
        .into_iter()
        .map(|(words, points)| (words.to_owned(), points)))
    .collect()
}
