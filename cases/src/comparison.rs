//! Two targets' answers, side by side.

use std::fmt;

use muslin_text::paragraph;
use serde::Serialize;

use crate::{Answer, Case, Group};

/// One case on both sides.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Row {
    /// The case.
    pub name: &'static str,
    /// Its group.
    pub group: Group,
    /// The first target's answer.
    pub left: Answer,
    /// The second target's answer.
    pub right: Answer,
    /// Whether they agree.
    pub same: bool,
}

impl Row {
    /// Compares two answers to a case.
    pub fn new(case: &'static Case, left: Answer, right: Answer) -> Self {
        Self {
            name: &case.name,
            group: case.group,
            same: left.agrees_with(&right),
            left,
            right,
        }
    }
}

/// How many of some cases agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Score {
    /// The cases that both sides answered.
    pub compared: usize,
    /// Those on which they agree.
    pub matched: usize,
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} of {}", self.matched, self.compared)
    }
}

/// The result of `muslin conform`.
#[derive(Clone, Debug, Default)]
pub struct Comparison {
    /// The two targets.
    pub sides: [String; 2],
    /// The cases that both answered.
    pub rows: Vec<Row>,
    /// Why the others were left out.
    pub left_out: Vec<String>,
}

impl Comparison {
    /// The score over the groups for which `counts` is true.
    pub fn score(&self, counts: impl Fn(Group) -> bool) -> Score {
        let rows = || self.rows.iter().filter(|row| counts(row.group));
        Score {
            compared: rows().count(),
            matched: rows().filter(|row| row.same).count(),
        }
    }

    /// The cases that either side refused at `fi_getinfo`.
    pub fn skips(&self) -> impl Iterator<Item = &Row> {
        let is_skip = |row: &&Row| row.left.is_skip() || row.right.is_skip();
        self.rows.iter().filter(is_skip)
    }

    /// The cases in which either provider died.
    pub fn deaths(&self) -> impl Iterator<Item = &Row> {
        let has_died = |row: &&Row| row.left.death().or(row.right.death()).is_some();
        self.rows.iter().filter(has_died)
    }

    /// Each side's values of the keys that differ.
    fn write_difference(&self, f: &mut fmt::Formatter, row: &Row) -> fmt::Result {
        writeln!(f, "{} differs", row.name)?;
        let keys = row.left.differences(&row.right);
        let width = self.sides[0].len().max(self.sides[1].len());
        for (side, answer) in self.sides.iter().zip([&row.left, &row.right]) {
            let pair = |key: &&str| Some(format!("{key}={}", answer.get(key)?));
            let pairs: Vec<_> = keys.iter().filter_map(pair).collect();
            let text = if pairs.is_empty() {
                "(none of these keys)".into()
            } else {
                pairs.join(" ")
            };
            writeln!(f, "{}", paragraph(&format!("  {side:width$}  "), &text))?;
        }
        Ok(())
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for row in self.rows.iter().filter(|row| !row.same) {
            self.write_difference(f, row)?;
        }
        if self.rows.iter().any(|row| !row.same) {
            writeln!(f)?;
        }
        writeln!(f, "{} against {}", self.sides[0], self.sides[1])?;
        for group in Group::ALL {
            let score = self.score(|other| other == group);
            if score.compared > 0 {
                writeln!(f, "  {group:10} {score} match")?;
            }
        }
        let skips: Vec<_> = self.skips().map(|row| row.name.to_owned()).collect();
        let death = |row: &Row| {
            let [left, right] = [&row.left, &row.right].map(|side| side.death().unwrap_or("lived"));
            format!("{} ({left}/{right})", row.name)
        };
        let deaths: Vec<_> = self.deaths().map(death).collect();
        for (lead, names) in [("  skipped    ", skips), ("  died       ", deaths)] {
            if !names.is_empty() {
                writeln!(f, "{}", paragraph(lead, &names.join(", ")))?;
            }
        }
        let mut reasons = self.left_out.iter();
        reasons.try_for_each(|reason| writeln!(f, "{}", paragraph("  left out   ", reason)))
    }
}
