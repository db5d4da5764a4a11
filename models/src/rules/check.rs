//! Finds the point where a clause acts, or says why it can never fire.

use muslin_transport::Code;
use serde::Serialize;

use super::Point::{Entry, Post};
use super::{Call, Clause, Edit, Fact, Hold, Point, Rule, SettingsPatch, Then, Value, When};
use super::{fit, points};
use crate::files::units::{Number, Range};

const MAX_CLAUSES: usize = 64;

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
        let needs = points::needs(&self.when, &self.then);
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
                "as used here, `{words}` has no meaning at {}, only at {}",
                word(&point),
                elsewhere.join(", ")
            ),
            None => {
                let is_apart = |other: &[Point]| !other.iter().any(|it| points.contains(it));
                let rival = needs.iter().find(|(_, other)| is_apart(other));
                let (rival, _) = rival.unwrap_or(&needs[0]);
                format!("`{words}` and `{rival}` have meaning at no common point")
            }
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
    if let Some(why) = never_due(when) {
        return Some(why.into());
    }
    overlap(when.flags, when.flags_lack)
        .or_else(|| overlap(when.caps, when.caps_lack))
        .or_else(|| overlap(when.peer_caps, when.peer_caps_lack))
        .or_else(|| overlap(when.mr_mode, when.mr_mode_lack))
}

/// Conditions on times, counts and bits that nothing can meet.
fn never_due(when: &When) -> Option<&'static str> {
    let numbers = [when.every, when.tag_bits, when.data_bits];
    let counted_from = when.counted_from.unwrap_or_default().0;
    let nth = when.nth.unwrap_or(Range::ALL);
    let first = nth.min.max(counted_from.saturating_add(1));
    let first_due = first.checked_next_multiple_of(when.every.map_or(1, |every| every.0));
    Some(
        if when
            .before
            .is_some_and(|before| when.after.unwrap_or_default() >= before)
        {
            "`before` must be later than `after`, and than 0"
        } else if numbers.contains(&Some(Number(0))) {
            "`every`, `tag_bits` and `data_bits` cannot be 0"
        } else if when.order.is_some_and(|order| order.is_empty()) {
            "`order` names no ordering"
        } else if when.counted_from.is_some() && when.nth.is_none() && when.every.is_none() {
            "`counted_from` needs `nth` or `every`"
        } else if nth.max <= counted_from {
            "`nth` counts from 1, or from just past `counted_from`"
        } else if first_due.is_none_or(|due| due > nth.max) {
            "no count that `nth` allows is a multiple of `every`"
        } else {
            return None;
        },
    )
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
    let is_blank = then.edit == Some(Edit::default()) || then.set == Some(SettingsPatch::default());
    let why = if *then == Then::default() || is_blank {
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
        && !allows(&[Call::Send, Call::Recv, Call::CqRead, Call::CounterWait])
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

#[cfg(test)]
mod tests {
    use super::Point::{Arrival, Open};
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
            "as used here, `drop` has no meaning at post, only at entry"
        );
        assert_eq!(
            why("when = { caps = 'RMA', caps_lack = 'RMA|MSG' }\nthen.fail = 'EIO'"),
            "FI_RMA is both required and ruled out"
        );
        assert_eq!(
            why("when.op = ['send', 'enable']\nthen.refuse = 'EIO'"),
            "`op = enable` and `op = send` have meaning at no common point"
        );
        assert_eq!(
            why("when.before = '1us'\nthen.set.audit = true"),
            "`before` and `set` have meaning at no common point"
        );
        assert_eq!(why("when.op = 'send'\nthen = {}"), "it has no effect");
    }
}
