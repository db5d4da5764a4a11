//! A fault as users write it: `KIND`, or `KIND:KEY=VALUE,…`.

use std::fmt;
use std::str::FromStr;

use muslin_models::units::{Chance, Number, Picos, Range};
use muslin_text::{printable, suggestion};
use muslin_transport::{Code, OpKind};

use super::{Kind, Moment};

const KEYS: [&str; 11] = [
    "rank", "peer", "op", "nth", "at", "after", "before", "chance", "limit", "for", "code",
];
const OPS: [&str; 5] = ["send", "recv", "write", "read", "atomic"];

/// A fault that runs may suffer.
///
/// With `nth`, `at` or `chance` it strikes as written. With none of them it is only allowed: each
/// seed decides whether it is on, and how often it strikes.
///
/// ```
/// # use muslin_sim::Fault;
/// let allowed: Fault = "lost-completion".parse()?;
/// let placed: Fault = "partition:rank=1,at=10us,for=2ms".parse()?;
/// # Ok::<(), muslin_sim::FaultError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    text: String,
    pub(super) kind: Kind,
    pub(super) rank: Option<Range>,
    pub(super) peer: Option<Range>,
    op: Option<&'static str>,
    pub(super) nth: Option<Range>,
    pub(super) at: Option<Picos>,
    after: Option<Picos>,
    before: Option<Picos>,
    pub(super) chance: Option<Chance>,
    pub(super) limit: Option<Number>,
    pub(super) duration: Option<Picos>,
    pub(super) code: Option<Code>,
}

/// Why a text does not describe a [`Fault`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", printable(.0))]
pub struct FaultError(String);

impl Fault {
    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        fn once<T>(slot: &mut Option<T>, value: T) -> Result<(), String> {
            let is_new = slot.replace(value).is_none();
            is_new.then_some(()).ok_or("it is given twice".into())
        }
        let kind = self.kind;
        let is_meaningful = match key {
            "for" => kind.lasts(),
            "code" => kind.has_code(),
            "op" => !kind.strikes_ranks(),
            "peer" => !kind.strikes_ranks() || kind == Kind::Partition,
            _ => true,
        };
        if !is_meaningful {
            return Err(format!("it means nothing for {kind}"));
        }
        match key {
            "rank" => once(&mut self.rank, value.parse()?),
            "peer" => once(&mut self.peer, value.parse()?),
            "nth" => once(&mut self.nth, value.parse()?),
            "at" => once(&mut self.at, value.parse()?),
            "after" => once(&mut self.after, value.parse()?),
            "before" => once(&mut self.before, value.parse()?),
            "chance" => once(&mut self.chance, value.parse()?),
            "limit" => once(&mut self.limit, value.parse()?),
            "for" => once(&mut self.duration, value.parse()?),
            "code" => once(&mut self.code, value.parse().map_err(|e| format!("{e}"))?),
            "op" => {
                let op = OPS.into_iter().find(|op| *op == value);
                let unknown = || format!("`{value}` is none of {}", OPS.join(", "));
                once(&mut self.op, op.ok_or_else(unknown)?)
            }
            _ => Err(match suggestion(key, KEYS) {
                near if near.is_empty() => format!("unknown key; the keys are {}", KEYS.join(", ")),
                near => format!("unknown key{near}"),
            }),
        }
    }

    /// Refuses settings under which it could never strike, or that contradict each other.
    fn check(&self) -> Result<(), &'static str> {
        let start = self.at.max(self.after).unwrap_or_default();
        let sees_receives = self.kind.strikes_entries() || self.kind == Kind::Eagain;
        let is_timed = self.at.is_some();
        let mistakes = [
            (
                self.kind == Kind::Delay,
                "every seed but 0 brings its own delays; for more, use late-message or pause",
            ),
            (self.nth.is_some_and(|it| it.max == 0), "nth counts from 1"),
            (self.limit == Some(Number(0)), "the limit is at least 1"),
            (
                self.before.is_some_and(|end| end <= start),
                "`before` leaves no time for it",
            ),
            (
                is_timed && (self.nth.is_some() || self.chance.is_some() || self.after.is_some()),
                "`at` goes with none of nth, chance and after",
            ),
            (
                is_timed && self.kind.strikes_ranks() && self.rank.is_none(),
                "with `at`, say which rank",
            ),
            (
                self.is_alarm() && self.limit.is_some(),
                "with `at` it strikes each of its ranks once, and takes no limit",
            ),
            (
                self.kind == Kind::Eagain && self.op == Some("recv") && self.peer.is_some(),
                "a receive that is being posted has no peer",
            ),
            (
                self.op == Some("recv") && !sees_receives,
                "it strikes what is sent, not receives",
            ),
            (
                self.kind == Kind::DroppedSource && self.op.is_some_and(|op| op != "recv"),
                "only a target's entry has a source",
            ),
            (
                self.kind == Kind::Partition && self.peer.is_some_and(|it| it.min != it.max),
                "a partition has one peer, or else all",
            ),
            (
                self.kind == Kind::Partition && self.peer.is_some() && self.peer == self.rank,
                "a rank cannot be cut off from itself",
            ),
        ];
        let first = mistakes.into_iter().find(|(is_made, _)| *is_made);
        first.map_or(Ok(()), |(_, why)| Err(why))
    }

    #[doc(hidden)]
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// Says so if it names only ranks that a job of this size lacks.
    #[doc(hidden)]
    pub fn check_ranks(&self, ranks: usize) -> Result<(), FaultError> {
        let mut named = [self.rank, self.peer].into_iter().flatten();
        match named.find(|range| range.min >= ranks as u64) {
            Some(range) => Err(FaultError(format!(
                "fault `{self}` names rank {}, and the job has only {ranks}, counted from 0",
                range.min
            ))),
            None => Ok(()),
        }
    }

    /// Whether the seed decides how often it strikes.
    #[doc(hidden)]
    pub fn is_left_to_seed(&self) -> bool {
        self.nth.is_none() && self.at.is_none() && self.chance.is_none()
    }

    /// Whether it ties faults of this kind to a time or a count.
    pub(crate) fn places(&self, kind: Kind) -> bool {
        self.kind == kind
            && (self.nth.is_some() || self.at.or(self.after).or(self.before).is_some())
    }

    /// Whether it strikes a rank at a time, whatever the rank does.
    pub(super) fn is_alarm(&self) -> bool {
        self.at.is_some() && self.kind.strikes_ranks()
    }

    pub(super) fn covers(&self, moment: &Moment) -> bool {
        let op = moment.op.map(|op| match op {
            OpKind::Send => "send",
            OpKind::Recv => "recv",
            OpKind::Write => "write",
            OpKind::Read => "read",
            _ => "atomic",
        });
        let is_peer = |range: Range| moment.peer.is_some_and(|peer| range.contains(peer.into()));
        self.rank.is_none_or(|it| it.contains(moment.victim.into()))
            && (self.kind.strikes_ranks() || self.peer.is_none_or(is_peer))
            && (self.op.is_none() || self.op == op)
            && self.at.or(self.after).is_none_or(|it| moment.time >= it.0)
            && self.before.is_none_or(|it| moment.time < it.0)
    }
}

impl FromStr for Fault {
    type Err = FaultError;

    fn from_str(text: &str) -> Result<Self, FaultError> {
        let text = text.trim();
        let (kind, settings) = text.split_once([':', ',']).unwrap_or((text, ""));
        let mut fault = Self {
            text: text.to_owned(),
            kind: kind.parse().map_err(FaultError)?,
            rank: None,
            peer: None,
            op: None,
            nth: None,
            at: None,
            after: None,
            before: None,
            chance: None,
            limit: None,
            duration: None,
            code: None,
        };
        let mistake = |why: &str| FaultError(format!("fault `{text}`: {why}"));
        for setting in settings.split(',').filter(|it| !it.trim().is_empty()) {
            let (key, value) = setting.split_once('=').ok_or_else(|| {
                mistake(&format!(
                    "`{setting}` is not KEY=VALUE; give each fault by itself"
                ))
            })?;
            let key = key.trim();
            let set = fault.set(key, value.trim());
            set.map_err(|why| mistake(&format!("`{key}`: {why}")))?;
        }
        fault.check().map_err(mistake)?;
        Ok(fault)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.text)
    }
}
