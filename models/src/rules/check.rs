//! Finds the point where a clause acts, or says why it can never fire.

use muslin_transport::{Code, Flags};

use super::edit::{Edit, Value};
use super::facts::Fact;
use super::points::{Call, Point};
use super::rule::{Clause, Rule};
use super::settings::SettingsPatch;
use super::then::{Hold, Kill, Loss, Payload, Then};
use super::usage::{POST_TO_ENTRY, Usage, at, listed};
use super::when::When;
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
    /// Whether it refuses every retry and adds an entry each time. The entries would look like
    /// progress, so the run would never be found to hang.
    fn floods(&self) -> bool {
        let when = &self.when;
        let lets_one_through = when.chance.is_some_and(|it| it.times < it.out_of)
            || when.nth.is_some_and(|nth| nth.max < u64::MAX)
            || when.every.is_some_and(|every| every.0 > 1)
            || when.before.is_some()
            || when.is.contains(&Fact::QueueFull);
        self.then.refuse == Some(Code::EAGAIN) && self.then.extra.is_some() && !lets_one_through
    }

    /// The point where it acts, or why there is none.
    pub fn point(&self) -> Result<Point, String> {
        let (when, then) = (&self.when, &self.then);
        if let Some(why) = contradiction(when).or_else(|| conflict(when, then).map(String::from)) {
            return Err(why);
        }
        let usages = (then.usages().chain(when.usages())).chain(combined_usages(when, then));
        let needs =
            usages.map(|(word, usage)| usage.points_for(&word, &when.op).map(|it| (word, it)));
        let needs = needs.collect::<Result<Vec<_>, String>>()?;
        let fits = |point: &Point| needs.iter().all(|(_, points)| points.contains(point));
        if let Some(point) = self.at {
            let Some((word, points)) = needs.iter().find(|(_, points)| !points.contains(&point))
            else {
                return Ok(point);
            };
            let points = listed(points);
            return Err(format!(
                "as used here, `{word}` has no meaning at {point}, only at {points}"
            ));
        }
        let is_about_entry = then.edit.is_some() || then.extra.is_some();
        let mut tried = is_about_entry
            .then_some(Point::Entry)
            .into_iter()
            .chain(Point::ALL);
        tried.find(fits).ok_or_else(|| {
            // Names the first word that leaves no point, and an earlier word that it conflicts with.
            let mut left = Point::ALL.to_vec();
            let last = needs.iter().find(|(_, points)| {
                left.retain(|point| points.contains(point));
                left.is_empty()
            });
            let (word, points) = last.unwrap_or(&needs[0]);
            let is_apart = |other: &[Point]| !other.iter().any(|it| points.contains(it));
            let rival = needs.iter().find(|(_, other)| is_apart(other));
            let (rival, _) = rival.unwrap_or(&needs[0]);
            format!("`{word}` and `{rival}` have meaning at no common point")
        })
    }
}

/// The limits that come from two words together.
fn combined_usages(when: &When, then: &Then) -> impl Iterator<Item = (String, Usage)> {
    let is_only = |call: Call| !when.op.is_empty() && when.op.iter().all(|op| *op == call);
    let is_near = |fact: &Fact| matches!(fact, Fact::Own | Fact::SameHost | Fact::SameProcess);
    let asks_for_peer = !when.op.is_empty() && when.is.iter().chain(&*when.is_not).any(is_near);
    // The peers of `fi_enable` are the closed endpoints in the address vector.
    let has_peer_at_call =
        is_only(Call::Connect) || is_only(Call::Enable) && when.is.contains(&Fact::Dead);
    let source = then.edit.as_ref().and_then(|edit| edit.source);
    let accepts_any_peer = is_only(Call::Recv) && source == Some(Value::None);
    let has_other_effect =
        then.refuse.is_some() || then.die.is_some() || then.hold.is_some() || then.kill.is_some();
    let limits = [
        (
            "the peer",
            asks_for_peer && !has_peer_at_call,
            POST_TO_ENTRY,
        ),
        (
            "edit.source",
            source.is_some() && !accepts_any_peer,
            at(&[Point::Entry, Point::Read]),
        ),
        (
            "onload",
            then.onload.is_some() && !is_only(Call::Recv),
            at(&[Point::Arrival]),
        ),
        (
            "edit with another effect",
            then.edit.is_some() && has_other_effect,
            at(&[Point::Post, Point::Entry]),
        ),
    ];
    (limits.into_iter())
        .filter(|(_, applies, _)| *applies)
        .map(|(words, _, usage)| (words.to_owned(), usage))
}

/// Says why the conditions can never hold together.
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
        return Some(format!("`{fact}` is both required and ruled out"));
    }
    if let Some((a, b)) = IMPLIED
        .iter()
        .find(|(a, b)| when.is.contains(a) && when.is_not.contains(b))
    {
        return Some(format!("whatever is `{a}` is also `{b}`"));
    }
    for group in EXCLUSIVE {
        if let [a, b, ..] = group
            .iter()
            .filter(|fact| when.is.contains(fact))
            .collect::<Vec<_>>()[..]
        {
            return Some(format!("nothing is both `{a}` and `{b}`"));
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

/// Says why nothing can meet the conditions on times, counts and bits.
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

/// Says which effect does nothing, or cannot go with another word of its clause.
fn conflict(when: &When, then: &Then) -> Option<&'static str> {
    use Call::*;
    /// The program needs an object or a value from these, or must be rid of an object.
    const UNDROPPABLE: &[Call] = &[
        OpenDomain,
        OpenEndpoint,
        OpenAv,
        OpenCq,
        OpenCounter,
        Register,
        AvInsert,
        CloseEndpoint,
        CloseCq,
        CloseDomain,
        CloseAv,
        CloseCounter,
        Getopt,
        CounterRead,
        Fork,
    ];
    const COUNTED_KINDS: [Flags; 6] = [
        Flags::SEND,
        Flags::RECV,
        Flags::READ,
        Flags::WRITE,
        Flags::REMOTE_READ,
        Flags::REMOTE_WRITE,
    ];
    let it = then.edit.clone().unwrap_or_default();
    let has_no_effect = *then == Then::default()
        || then.edit == Some(Edit::default())
        || then.set == Some(SettingsPatch::default());
    let endings = [
        then.refuse.is_some(),
        then.fail.is_some(),
        then.drop.is_some(),
        then.die.is_some(),
    ];
    let is_break = matches!(then.kill, Some(Kill::Connection | Kill::Reset));
    let is_timed = matches!(then.hold, Some(Hold::For(_)));
    Some(if has_no_effect {
        "it has no effect"
    } else if endings.into_iter().filter(|is_given| *is_given).count() > 1 {
        "only one of `refuse`, `fail`, `drop` and `die` can end an operation"
    } else if is_break && (then.refuse.is_some() || then.drop == Some(Loss::Operation)) {
        "a post that is refused or dropped never reaches the connection"
    } else if [it.context, it.len, it.olen, it.buf, it.data, it.tag]
        .contains(&Some(Value::Untouched))
    {
        "only `source` can be left `untouched`"
    } else if [it.context, it.olen, it.buf, it.data, it.source, it.ignore]
        .contains(&Some(Value::Posted))
    {
        "only `len` and `tag` can be as `posted`"
    } else if (then.hold_per.is_some() || then.overtake.is_some()) && !is_timed {
        "`hold_per` and `overtake` need a `hold` for a time"
    } else if then.payload == Some(Payload::LastBytesFirst) && !is_timed {
        "`last-bytes-first` needs a `hold` for a time"
    } else if [then.hold_per, then.repeat_per].contains(&Some(Number(0))) {
        "`hold_per` and `repeat_per` cannot be 0"
    } else if when.is.contains(&Fact::Response) && then.hold.is_some() {
        "a `response` cannot be held; hold the entry"
    } else if when.from_percent.is_some() && when.empty.is_none() {
        "`from_percent` needs `empty`"
    } else if then
        .log
        .as_ref()
        .is_some_and(|line| line.contains(char::is_control))
    {
        "`log` must be one line of plain text"
    } else if then.signal == Some(false) {
        "`signal = false` does nothing; `drop = \"entry\"` removes an entry"
    } else if then
        .count_as
        .is_some_and(|kind| !COUNTED_KINDS.contains(&kind))
    {
        "`count_as` is one of FI_SEND, FI_RECV, FI_READ, FI_WRITE, FI_REMOTE_READ and FI_REMOTE_WRITE"
    } else if then.drop.is_some() && when.op.iter().any(|op| UNDROPPABLE.contains(op)) {
        "a call that opens, closes or returns something cannot be dropped"
    } else if then.refuse.is_some() && when.op.contains(&Fork) {
        "a provider cannot refuse a `fork`"
    } else if then.unchecked.is_some()
        && when.op.0 == [Recv]
        && !when.is.contains(&Fact::BadDescriptor)
    {
        "for a receive, `unchecked` applies only to a `bad-descriptor`"
    } else {
        return None;
    })
}

#[cfg(test)]
mod tests {
    use super::Point::{Arrival, Entry, Open, Post};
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
