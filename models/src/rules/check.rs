//! Finds the point where a clause acts, or says why it can never fire.

use muslin_transport::Code;
use serde::Serialize;

use super::Point::{Arrival, Entry, Getinfo, Open, Post, Read};
use super::fit;
use super::{Call, Clause, Edit, Fact, Hold, Kill, Loss, Payload, Point, Rule, Then, Value, When};

/// Some words of a clause, and the points where they have meaning.
pub(super) type Need = (String, &'static [Point]);

const MAX_CLAUSES: usize = 64;

const ANYWHERE: &[Point] = &Point::ALL;
const OPERATIONS: &[Point] = &[Post, Arrival, Entry, Read];
const IN_TRANSIT: &[Point] = &[Post, Arrival, Entry];
const AT_RUN_TIME: &[Point] = &[Post, Arrival, Entry, Read, Point::Call];
const FROM_ARRIVAL: &[Point] = &[Arrival, Entry];

impl Rule {
    /// Says why the rule, or one of its clauses, can never fire.
    pub fn check(&self) -> Result<(), String> {
        let never = |why: String| format!("rule `{}` can never fire: {why}", self.name);
        if self.also.len() >= MAX_CLAUSES {
            let name = &self.name;
            return Err(format!(
                "rule `{name}` is past the limit of {MAX_CLAUSES} clauses"
            ));
        }
        if self.then.is_none() && (self.when.is_some() || self.at.is_some()) {
            return Err(never("it has conditions but no `then`".into()));
        }
        if self.clauses().next().is_none() && self.lax.is_empty() {
            return Err(never("it has no `then`, `set` or `lax`".into()));
        }
        if self.clauses().any(|clause| clause.floods()) {
            return Err(format!(
                "rule `{}` would add an entry at each retry, for ever; give it a `chance` below 1, \
                 a last `nth`, an `every` above 1, a `before` or `is = \"queue-full\"`",
                self.name
            ));
        }
        self.clauses()
            .try_for_each(|clause| clause.point().map(drop).map_err(never))
    }
}

impl Clause {
    /// Whether a program that retries would never be let through, and never be seen to hang.
    fn floods(&self) -> bool {
        let when = &self.when;
        let relents = when.chance.is_some_and(|it| it.times < it.out_of)
            || when.nth.is_some_and(|nth| nth.max < u64::MAX)
            || when.every.is_some_and(|every| every.0 > 1)
            || when.before.is_some()
            || when.is.contains(&Fact::QueueFull);
        self.then.refuse == Some(Code::EAGAIN) && self.then.extra.is_some() && !relents
    }

    /// The point where it acts, or why there is none.
    pub fn point(&self) -> Result<Point, String> {
        if let Some(why) = contradiction(&self.when)
            .or_else(|| misfit(&self.when, &self.then))
            .or_else(|| fit::out_of_reach(&self.when, &self.then))
        {
            return Err(why);
        }
        let mut needs = effect_needs(&self.then);
        needs.extend(condition_needs(&self.when));
        needs.extend(fit::needs(&self.when, &self.then));
        let fits = |point: &Point| needs.iter().all(|(_, points)| points.contains(point));
        // An edit or an extra entry means the entry, unless the clause says otherwise.
        let is_about_entry = self.then.edit.is_some() || self.then.extra.is_some();
        let preferred = self.at.or(is_about_entry.then_some(Entry).filter(fits));
        if let Some(point) = preferred
            .or_else(|| Point::ALL.into_iter().find(fits))
            .filter(fits)
        {
            return Ok(point);
        }
        let point = self
            .at
            .unwrap_or(needs[0].1.first().copied().unwrap_or(Post));
        let culprit = needs.iter().find(|(_, points)| !points.contains(&point));
        let (words, points) = culprit.unwrap_or(&needs[0]);
        let elsewhere: Vec<_> = points.iter().map(word).collect();
        Err(match self.at {
            Some(_) => format!(
                "`{words}` has no meaning at {}, only at {}",
                word(&point),
                elsewhere.join(", ")
            ),
            None => format!(
                "`{words}` and `{}` have meaning at no common point",
                needs[0].0
            ),
        })
    }
}

pub(super) fn word(choice: &impl Serialize) -> String {
    toml::Value::try_from(choice)
        .ok()
        .and_then(|value| value.as_str().map(str::to_owned))
        .unwrap_or_default()
}

fn contradiction(when: &When) -> Option<String> {
    fn overlap<T: std::ops::BitAnd<Output = T> + Default + PartialEq + std::fmt::Display>(
        has: Option<T>,
        lacks: Option<T>,
    ) -> Option<String> {
        let both = has? & lacks?;
        (both != T::default()).then(|| format!("{both} is both required and ruled out"))
    }
    const EXCLUSIVE: [&[Fact]; 2] = [
        &[Fact::Rdm, Fact::Msg, Fact::Dgram],
        &[Fact::Truncated, Fact::Short],
    ];
    const IMPLIED: [(Fact, Fact); 6] = [
        (Fact::Own, Fact::SameProcess),
        (Fact::Own, Fact::SameHost),
        (Fact::SameProcess, Fact::SameHost),
        (Fact::BadKey, Fact::BadAccess),
        (Fact::OutOfBounds, Fact::BadAccess),
        (Fact::Forbidden, Fact::BadAccess),
    ];
    if let Some(fact) = when.is.iter().find(|fact| when.is_not.contains(fact)) {
        return Some(format!("`{}` is both required and ruled out", word(fact)));
    }
    if let Some((a, b)) = IMPLIED
        .iter()
        .find(|(a, b)| when.is.contains(a) && when.is_not.contains(b))
    {
        return Some(format!("whatever is `{}` is also `{}`", word(a), word(b)));
    }
    for group in EXCLUSIVE {
        if let [a, b, ..] = group
            .iter()
            .filter(|fact| when.is.contains(fact))
            .collect::<Vec<_>>()[..]
        {
            return Some(format!("nothing is both `{}` and `{}`", word(a), word(b)));
        }
    }
    if when
        .after
        .zip(when.before)
        .is_some_and(|(after, before)| after >= before)
    {
        return Some("`after` is not earlier than `before`".into());
    }
    if when
        .nth
        .is_some_and(|nth| nth.max <= when.counted_from.unwrap_or_default().0)
    {
        return Some("`nth` counts from 1, or from just past `counted_from`".into());
    }
    if [when.every, when.tag_bits, when.data_bits]
        .iter()
        .flatten()
        .any(|number| number.0 == 0)
    {
        return Some("`every`, `tag_bits` and `data_bits` cannot be 0".into());
    }
    overlap(when.flags, when.flags_lack)
        .or_else(|| overlap(when.caps, when.caps_lack))
        .or_else(|| overlap(when.peer_caps, when.peer_caps_lack))
        .or_else(|| overlap(when.mr_mode, when.mr_mode_lack))
}

/// Conditions and effects that do not suit the kinds of operation named, or each other.
fn misfit(when: &When, then: &Then) -> Option<String> {
    let allows = |calls: &[Call]| when.op.is_empty() || when.op.iter().any(|op| calls.contains(op));
    let requires = |facts: &[Fact]| when.is.iter().any(|fact| facts.contains(fact));
    let atomics = [Call::Atomic, Call::FetchAtomic, Call::CompareAtomic];
    let one_sided = [&atomics[..], &[Call::Write, Call::Read]].concat();
    let edit = then.edit.clone().unwrap_or_default();
    let fields = [
        edit.context,
        edit.len,
        edit.olen,
        edit.buf,
        edit.data,
        edit.tag,
    ];
    let why = if *then == Then::default() || then.edit == Some(Edit::default()) {
        "it has no effect"
    } else if (!when.datatype.is_empty() || !when.atomic_op.is_empty()) && !allows(&atomics) {
        "only atomics have a `datatype` or an `atomic_op`"
    } else if requires(&[
        Fact::BadKey,
        Fact::OutOfBounds,
        Fact::Forbidden,
        Fact::BadAccess,
    ]) && !allows(&one_sided)
    {
        "only RMA and atomics can have a bad key or access"
    } else if (requires(&[Fact::Unexpected, Fact::Truncated, Fact::Short])
        || when.tag_bits.is_some())
        && !allows(&[Call::Send, Call::Recv, Call::CqRead])
    {
        "only messages have tags, or can be unexpected, truncated or short"
    } else if fields.contains(&Some(Value::Untouched)) {
        "only `source` can be left `untouched`"
    } else if (then.hold_per.is_some() || then.overtake.is_some())
        && !matches!(then.hold, Some(Hold::For(_)))
    {
        "`hold_per` and `overtake` need a `hold` for a time"
    } else if then.hold_per.is_some_and(|bytes| bytes.0 == 0) {
        "`hold_per` cannot be 0"
    } else {
        return None;
    };
    Some(why.into())
}

fn condition_needs(when: &When) -> Vec<Need> {
    let mut needs = Vec::new();
    for op in when.op.iter() {
        let points: &[Point] = match op {
            Call::Recv => &[Post, Entry],
            Call::CqRead => &[Read],
            Call::Open => &[Open],
            Call::Getinfo => &[Getinfo],
            op if op.is_operation() => IN_TRANSIT,
            _ => &[Point::Call],
        };
        needs.push((format!("op = {}", word(op)), points));
    }
    needs.extend(
        when.is
            .iter()
            .chain(when.is_not.iter())
            .map(|fact| (word(fact), fact_points(*fact))),
    );
    let given: [(&str, bool, &[Point]); 13] = [
        (
            "flags",
            when.flags.is_some() || when.flags_lack.is_some(),
            OPERATIONS,
        ),
        (
            "peer_caps or peer_rank",
            when.peer_caps.is_some() || when.peer_caps_lack.is_some() || when.peer_rank.is_some(),
            IN_TRANSIT,
        ),
        ("size", when.size.is_some(), OPERATIONS),
        ("segments", when.segments.is_some(), IN_TRANSIT),
        (
            "tag_bits",
            when.tag_bits.is_some() || when.data_bits.is_some(),
            OPERATIONS,
        ),
        (
            "datatype",
            !when.datatype.is_empty() || !when.atomic_op.is_empty(),
            IN_TRANSIT,
        ),
        ("status", !when.status.is_empty(), &[Entry]),
        ("cq_fill", when.cq_fill.is_some(), OPERATIONS),
        ("unexpected", when.unexpected.is_some(), IN_TRANSIT),
        ("outstanding", when.outstanding.is_some(), IN_TRANSIT),
        ("rank", when.rank.is_some(), AT_RUN_TIME),
        (
            "after",
            when.after.is_some() || when.before.is_some(),
            AT_RUN_TIME,
        ),
        (
            "nth or chance",
            when.nth.is_some() || when.every.is_some() || when.chance.is_some(),
            AT_RUN_TIME,
        ),
    ];
    needs.extend(
        given
            .into_iter()
            .filter(|given| given.1)
            .map(|(key, _, points)| (key.into(), points)),
    );
    needs
}

fn fact_points(fact: Fact) -> &'static [Point] {
    match fact {
        Fact::Rdm | Fact::Msg | Fact::Dgram | Fact::AutoProgress | Fact::CqDataSize => ANYWHERE,
        Fact::TxCq | Fact::RxCq | Fact::Enabled => AT_RUN_TIME,
        Fact::InUse => &[Point::Call],
        Fact::Own | Fact::SameHost | Fact::SameProcess => &[Post, Arrival, Entry, Point::Call],
        Fact::Inject | Fact::Selective | Fact::Counted | Fact::Oversize => IN_TRANSIT,
        Fact::Unconnected | Fact::Dead | Fact::Stranger => IN_TRANSIT,
        Fact::Injectable => IN_TRANSIT,
        Fact::QueueFull => &[Post],
        Fact::Direct => FROM_ARRIVAL,
        Fact::Rendezvous | Fact::Unexpected | Fact::Truncated | Fact::Short => FROM_ARRIVAL,
        Fact::BadKey | Fact::OutOfBounds | Fact::Forbidden | Fact::BadAccess => FROM_ARRIVAL,
        Fact::Response => &[Arrival],
        Fact::Target | Fact::Silent | Fact::CqFull => &[Entry],
    }
}

fn effect_needs(then: &Then) -> Vec<Need> {
    let points_of_drop = |loss| -> &[Point] {
        match loss {
            Loss::Operation => &[Post, Point::Call],
            Loss::Message | Loss::Data => &[Post, Arrival],
            Loss::Entry => &[Entry],
        }
    };
    let points_of_hold = |hold| -> &[Point] {
        match hold {
            Hold::For(_) => IN_TRANSIT,
            Hold::UntilMatched => &[Arrival],
            Hold::Forever => OPERATIONS,
        }
    };
    let points_of_kill = |kill| -> &[Point] {
        match kill {
            Kill::Connection | Kill::Reset => &[Arrival, Post, Entry],
            Kill::Cq => &[Entry],
            Kill::Heap => AT_RUN_TIME,
        }
    };
    let points_of_payload = |payload| -> &[Point] {
        match payload {
            Payload::FirstSegment | Payload::ReadLate | Payload::Garbage => &[Post],
            Payload::None | Payload::Overrun => &[Arrival],
        }
    };
    let points_of_edit = |edit: &Edit| -> &[Point] {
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
        } else if is_posted {
            &[Entry]
        } else if rest == Edit::default() {
            &[Entry, Post, Read]
        } else if edit.status.is_none() && edit.queue.is_none() {
            &[Entry, Read]
        } else {
            &[Entry]
        }
    };
    let given: [(&str, Option<&[Point]>); 19] = [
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
        ("edit", then.edit.as_ref().map(points_of_edit)),
        ("extra", then.extra.map(|_| &[Entry, Post][..])),
        ("signal", then.signal.map(|_| &[Entry][..])),
        ("count", then.count.map(|_| &[Entry][..])),
        ("count_as", then.count_as.map(|_| &[Entry][..])),
        ("payload", then.payload.map(points_of_payload)),
        ("cut", then.cut.map(|_| &[Post][..])),
        ("complete", then.complete.map(|_| &[Post][..])),
        ("protocol", then.protocol.map(|_| &[Post][..])),
        ("exclusive", then.exclusive.map(|_| &[Post][..])),
        ("unchecked", then.unchecked.map(|_| &[Post, Arrival][..])),
        ("set", then.set.as_ref().map(|_| &[Open][..])),
    ];
    given
        .into_iter()
        .filter_map(|(key, points)| Some((key.to_owned(), points?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn point(clause: &str) -> Result<Point, String> {
        toml::from_str::<Clause>(clause).unwrap().point()
    }

    #[test]
    fn a_clause_acts_where_its_words_have_meaning() {
        assert_eq!(point("when.op = 'write'\nthen.fail = 'EIO'"), Ok(Post));
        assert_eq!(point("when.is = 'bad-key'\nthen.fail = 'EIO'"), Ok(Arrival));
        assert_eq!(point("when.op = 'send'\nthen.edit.tag = 0"), Ok(Entry));
        assert_eq!(
            point("when.op = 'enable'\nthen.refuse = 'ENOCQ'"),
            Ok(Point::Call)
        );
        assert_eq!(point("then.set.connect = 'refuse'"), Ok(Open));
    }

    #[test]
    fn a_clause_that_cannot_fire_says_why() {
        let why = |clause| point(clause).unwrap_err();
        assert_eq!(
            why("when.status = 'error'\nthen.refuse = 'EIO'"),
            "`status` and `refuse` have meaning at no common point"
        );
        assert_eq!(
            why("at = 'post'\nthen.drop = 'entry'"),
            "`drop` has no meaning at post, only at entry"
        );
        assert_eq!(
            why("when = { caps = 'RMA', caps_lack = 'RMA|MSG' }\nthen.fail = 'EIO'"),
            "FI_RMA is both required and ruled out"
        );
        assert_eq!(why("when.op = 'send'\nthen = {}"), "it has no effect");
    }
}
