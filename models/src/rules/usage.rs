//! Where a word of a clause may be used: at which points, and for which operations and calls.

use std::fmt;

use super::points::Call::{self, *};
use super::points::Point;

/// Where a word has meaning.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub points: &'static [Point],
    /// If not empty, a clause that has an `op` must name one of these.
    pub ops: &'static [Call],
    /// The set-up calls at which it also has meaning, in a clause whose `op` names one of them.
    pub calls: &'static [Call],
    /// Whether it is about a message or a peer. A receive has those only at its entry.
    pub needs_message: bool,
}

pub const ANYWHERE: Usage = at(&Point::ALL);
pub const AT_RUN_TIME: Usage = at(&[
    Point::Post,
    Point::Arrival,
    Point::Entry,
    Point::Read,
    Point::Call,
]);
pub const POST_TO_READ: Usage = at(&[Point::Post, Point::Arrival, Point::Entry, Point::Read]);
pub const POST_TO_ENTRY: Usage = at(&[Point::Post, Point::Arrival, Point::Entry]);
pub const POST_TO_ENTRY_OR_CALL: Usage =
    at(&[Point::Post, Point::Arrival, Point::Entry, Point::Call]);
pub const POST_OR_ARRIVAL: Usage = at(&[Point::Post, Point::Arrival]);
pub const ARRIVAL_OR_ENTRY: Usage = at(&[Point::Arrival, Point::Entry]);
pub const POST: Usage = at(&[Point::Post]);
pub const ARRIVAL: Usage = at(&[Point::Arrival]);
pub const ENTRY: Usage = at(&[Point::Entry]);
pub const CALL: Usage = at(&[Point::Call]);

pub const MESSAGES: &[Call] = &[Send, Recv];
pub const ATOMICS: &[Call] = &[Atomic, FetchAtomic, CompareAtomic];
pub const ONE_SIDED: &[Call] = &[Write, Read, Atomic, FetchAtomic, CompareAtomic];
pub const TRANSFERS: &[Call] = &[Send, Write, Read, Atomic, FetchAtomic, CompareAtomic];
/// The transfers that carry data to their target.
pub const CARRIERS: &[Call] = &[Send, Write, Atomic, FetchAtomic, CompareAtomic];
pub const REGION_CALLS: &[Call] = &[Register, BindRegion, EnableRegion, CloseRegion];
/// The set-up calls whose object can hold a unit of a pool until it closes.
pub const HOLDING_CALLS: &[Call] = &[Enable, EnableRegion, Connect];
/// The set-up calls that have a `size`.
pub const SIZED_CALLS: &[Call] = &[
    Register,
    BindRegion,
    EnableRegion,
    CloseRegion,
    OpenAv,
    OpenCq,
    CounterWait,
];

pub const fn at(points: &'static [Point]) -> Usage {
    Usage {
        points,
        ops: &[],
        calls: &[],
        needs_message: false,
    }
}

/// Only at these set-up calls.
pub const fn at_calls(calls: &'static [Call]) -> Usage {
    at(&[]).or_calls(calls)
}

impl Usage {
    pub const fn only(self, ops: &'static [Call]) -> Self {
        Self { ops, ..self }
    }

    pub const fn or_calls(self, calls: &'static [Call]) -> Self {
        Self { calls, ..self }
    }

    pub const fn of_message(self) -> Self {
        Self {
            needs_message: true,
            ..self
        }
    }

    /// The points at which `word` has meaning in a clause with this `op`, or why it has none.
    pub fn points_for(self, word: &str, op: &[Call]) -> Result<Vec<Point>, String> {
        let names_any = |calls: &[Call]| op.iter().any(|op| calls.contains(op));
        if !op.is_empty() && !self.ops.is_empty() && !names_any(self.ops) {
            return Err(format!("`{word}` applies only to {}", listed(self.ops)));
        }
        let is_about_calls = !op.is_empty() && op.iter().all(|op| op.points() == [Point::Call]);
        if !self.calls.is_empty() && (is_about_calls || self.points.is_empty()) {
            let calls = listed(self.calls);
            return match names_any(self.calls) {
                true => Ok(vec![Point::Call]),
                false => Err(format!(
                    "at a set-up call, `{word}` needs an `op` that names one of {calls}"
                )),
            };
        }
        let mut points = self.points.to_vec();
        if self.needs_message && op.contains(&Recv) {
            points.retain(|point| *point == Point::Entry);
        }
        Ok(points)
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.points == Point::ALL {
            return f.write_str("any");
        }
        let calls = self.calls.iter().map(|call| format!("`{call}`"));
        let words: Vec<_> = self
            .points
            .iter()
            .map(Point::to_string)
            .chain(calls)
            .collect();
        f.write_str(&words.join(", "))
    }
}

pub fn listed(words: &[impl ToString]) -> String {
    let words: Vec<_> = words.iter().map(ToString::to_string).collect();
    words.join(", ")
}
