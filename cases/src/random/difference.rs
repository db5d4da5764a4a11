//! The first step in which two runs of a script differ.

use std::fmt;

use super::script::{END, GRANTED, StepId};
use crate::Answer;

/// What each side observed in the first step that differs.
#[derive(Clone, Debug)]
pub struct Difference {
    pub(super) step: StepId,
    /// The differing observations of each side, as lines of text.
    pub sides: [Vec<String>; 2],
}

/// How two sides' answers to a script compare.
#[derive(Clone, Debug)]
pub enum Verdict {
    /// They agree in everything.
    Same,
    /// They differ before any step whose answer varies.
    Differs(Difference),
    /// They agree up to this step, in which one side's own runs differ from each other.
    Varies(Place),
}

/// A step, as a script's listing names it.
#[derive(Clone, Copy, Debug)]
pub struct Place(StepId);

/// The key of the first step that differed between runs on one target.
const VARIES: &str = "varies";

/// Merges several runs on one target: the first answer, marked with the first step in which they
/// differ.
pub fn consensus(first: &Answer, others: &[&Answer]) -> Answer {
    let differences = others
        .iter()
        .filter_map(|it| Difference::between(first, it));
    let mut answer = first.clone();
    if let Some(step) = differences.map(|it| it.step).min() {
        answer.0.insert(VARIES.into(), step.to_string());
    }
    answer
}

impl Verdict {
    /// Compares two answers, either of which may be a [`consensus`].
    pub fn of(left: &Answer, right: &Answer) -> Self {
        let varies = [left, right].into_iter().filter_map(|it| it.get(VARIES));
        let varies = varies.map(|step| split(step).0).min();
        match (Difference::between(left, right), varies) {
            (Some(it), _) if varies.is_none_or(|step| it.step < step) => Self::Differs(it),
            (_, Some(step)) => Self::Varies(Place(step)),
            _ => Self::Same,
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            0 | GRANTED => f.write_str("fi_getinfo"),
            END => f.write_str("the end"),
            step => write!(f, "#{step}"),
        }
    }
}

/// A key is a step's number, and perhaps a dot and who observed it.
fn split(key: &str) -> (StepId, &str) {
    let (step, who) = key.split_once('.').unwrap_or((key, ""));
    (step.parse().unwrap_or(END), who)
}

impl Difference {
    /// `None` if the answers agree. A crash agrees with an abort in the same step.
    pub fn between(left: &Answer, right: &Answer) -> Option<Self> {
        let keys = left.differences(right);
        let step = keys.iter().map(|key| split(key).0).min();
        let deaths = [left, right].map(|side| {
            let (how, step) = side.death()?.split_once('@')?;
            Some((how, split(step).0))
        });
        let death_steps = deaths.map(|death| death.map(|(_, step)| step));
        let is_one_death = death_steps[0] == death_steps[1] && !keys.contains(&"died");
        let death_step = death_steps.into_iter().flatten().min();
        let step = (step.into_iter().chain(death_step.filter(|_| !is_one_death))).min()?;
        let lines = |(side, death): (&Answer, Option<(&str, StepId)>)| {
            if let Some((how, _)) = death.filter(|(_, at)| *at == step) {
                return vec![format!("the process ends: {how}")];
            }
            let here = keys.iter().filter(|key| split(key).0 == step);
            let other = |key| {
                [left, right]
                    .into_iter()
                    .find(|it| it.get(key) != side.get(key))
            };
            let mut lines = Vec::new();
            for key in here.filter(|key| **key != "died") {
                let theirs = other(key).and_then(|it| it.get(key)).unwrap_or_default();
                let ours = side.get(key).into_iter().flat_map(|value| value.split(';'));
                let own = ours.filter(|item| !theirs.split(';').any(|it| it == *item));
                lines.extend(own.map(|item| line(split(key).1, item)));
            }
            lines
        };
        let sides = [(left, deaths[0]), (right, deaths[1])].map(lines);
        Some(Self { step, sides })
    }

    /// The step.
    pub fn place(&self) -> Place {
        Place(self.step)
    }
}

fn line(who: &str, item: &str) -> String {
    let item = item.replace(',', " ");
    match who {
        "" => format!("returns {item}"),
        "alone" => format!("polling alone: {item}"),
        _ => format!("{who}: {item}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Recording;

    fn between(left: &str, right: &str) -> Option<(StepId, [Vec<String>; 2])> {
        let text = format!("muslin-answers 1\nleft: {left}\nright: {right}");
        let answers = text.parse::<Recording>().unwrap().answers;
        Difference::between(&answers["left"], &answers["right"]).map(|it| (it.step, it.sides))
    }

    #[test]
    fn only_what_differs_in_the_earliest_step_is_shown() {
        let (step, sides) = between("10=ok 9.B=rx,#1;rx,#2", "10=EIO 9.B=rx,#1").unwrap();
        assert_eq!((step, sides), (9, [vec!["B: rx #2".to_owned()], vec![]]));
    }

    #[test]
    fn a_step_that_varies_hides_only_later_differences() {
        let text = "muslin-answers 1\na: 1=ok 2=ok\nb: 1=ok 2=EIO\nc: 1=EIO 2=ok";
        let answers = text.parse::<Recording>().unwrap().answers;
        let unsteady = consensus(&answers["a"], &[&answers["a"], &answers["b"]]);
        let verdict = |name: &str| Verdict::of(&answers[name], &unsteady);
        assert!(matches!(verdict("a"), Verdict::Varies(Place(2))));
        assert!(matches!(verdict("b"), Verdict::Varies(Place(2))));
        assert!(matches!(verdict("c"), Verdict::Differs(it) if it.step == 1));
    }

    #[test]
    fn deaths_agree_in_kind_and_step() {
        assert_eq!(between("1=ok died=crash@2", "1=ok died=abort@2"), None);
        for other in ["died=hang@2", "died=crash@3", "2=ok", ""] {
            let (step, sides) = between("1=ok died=crash@2", &format!("1=ok {other}")).unwrap();
            assert_eq!((step, &*sides[0][0]), (2, "the process ends: crash"));
        }
    }
}
