//! A failure that has been shrunk, and can be stored and run again.

mod checkpoints;
mod describe;
mod file;

use std::fmt;

use checkpoints::Checkpoints;
pub use file::ReplayError;
use muslin_text::{counted, paragraph};
use muslin_transport::{Job, Outcome, Report, Result};

use crate::faults::{Cause, Choice, Detail, Journal, Schedule};
use crate::search::Subject;
pub use crate::setting::{Program, Setting};
use crate::shrink::shrink;
use crate::{Sim, Trace};

/// How many runs shrinking may take, in this process.
const MOST_RUNS: usize = 5000;

/// A failing run, cut down to the fewest faults and delays that still make it fail.
///
/// [`Sim::shrink`] makes one. It holds its model, and `Display` lists the causes and the result.
#[derive(Clone, Debug, PartialEq)]
pub struct Replay {
    setting: Setting,
    seed: u64,
    outcome: Outcome,
    digest: String,
    /// One sentence for each cause, in the order in which they struck.
    causes: Vec<(Cause, String)>,
    ending: String,
    /// How many causes the seed had before shrinking.
    shrunk_from: usize,
    trail: Checkpoints,
}

/// A run of a [`Replay`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "the run may have failed again; see `report`"]
pub struct Replayed {
    /// How it went.
    pub report: Report,
    /// Where it first differed from the saved run, if it did.
    pub divergence: Option<String>,
}

impl Replay {
    /// Shrinks a failing run. `None` if it does not fail, or does not fail twice.
    #[doc(hidden)]
    pub fn of<S: Subject>(
        subject: &S,
        setting: Setting,
        schedule: &Schedule,
        most_runs: Option<usize>,
    ) -> Result<Option<(Self, Report)>, S::Error> {
        let Some(shrunk) = shrink(subject, schedule, most_runs.unwrap_or(MOST_RUNS))? else {
            return Ok(None);
        };
        let (report, journal) = (shrunk.report, shrunk.journal);
        let told = |(cause, time): &(Cause, _)| (*cause, describe::cause(cause, *time, &journal));
        let replay = Self {
            setting,
            seed: schedule.seed,
            outcome: report.outcome,
            digest: report.digest.clone().unwrap_or_default(),
            causes: journal.causes.iter().map(told).collect(),
            ending: describe::ending(&report),
            shrunk_from: shrunk.before,
            trail: Checkpoints::of(&journal),
        };
        Ok(Some((replay, report)))
    }

    /// Runs `program` with exactly the saved causes, on the saved model.
    pub fn run<F: Future<Output = Result>>(&self, program: impl Fn(Job) -> F) -> Replayed {
        let sim = Sim::set_as(&self.setting);
        let Ok((report, journal)) = sim.subject(program).run(&self.schedule());
        self.compared_with(report, &journal)
    }

    /// The same run as [`Self::run`], with a record of every operation.
    pub fn trace<F: Future<Output = Result>>(&self, program: impl Fn(Job) -> F) -> Trace {
        let sim = Sim::set_as(&self.setting);
        let Ok((report, journal)) = sim.subject(program).run(&self.schedule().traced());
        journal.trace.unwrap_or_else(|| Trace::empty(&report))
    }

    /// The saved causes, and no others.
    #[doc(hidden)]
    pub fn schedule(&self) -> Schedule {
        Schedule {
            is_traced: false,
            is_checked: false,
            seed: self.seed,
            choice: Choice::Exactly(self.causes.iter().map(|(cause, _)| *cause).collect()),
            detail: Detail::Steps,
        }
    }

    /// Compares a run of [`Self::schedule`] with the saved run.
    #[doc(hidden)]
    pub fn compared_with(&self, report: Report, journal: &Journal) -> Replayed {
        let divergence = self.trail.divergence(journal).or_else(|| {
            let (now, then) = (report.outcome, self.outcome);
            if report.digest.as_ref() == Some(&self.digest) {
                let same = "The ranks posted and were told the same";
                (now != then)
                    .then(|| format!("{same}, and the outcome is {now} where it was {then}."))
            } else if self.trail.covers(journal) {
                let same = "The same operations were posted";
                Some(format!(
                    "{same}, and what the ranks were told of them differs."
                ))
            } else {
                Some("What the ranks were told differs, and the file does not say where.".into())
            }
        });
        Replayed { report, divergence }
    }

    /// The seed that it was found with.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// Each fault or delay that it needs, as a sentence, in the order in which they strike.
    pub fn causes(&self) -> impl ExactSizeIterator<Item = &str> {
        self.causes.iter().map(|(_, story)| story.as_str())
    }

    #[doc(hidden)]
    pub fn setting(&self) -> &Setting {
        &self.setting
    }
}

impl fmt::Display for Replay {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const MOST_SHOWN: usize = 12;
        let (seed, count) = (self.seed, self.causes.len());
        match count {
            0 => writeln!(f, "Seed {seed} fails with no fault and no delay.")?,
            _ => writeln!(
                f,
                "Seed {seed} fails with {}, of the {} that it had:",
                counted(count, "cause", "causes"),
                self.shrunk_from
            )?,
        }
        for (number, story) in (1..).zip(self.causes()).take(MOST_SHOWN) {
            writeln!(f, "{}", paragraph(&format!("  {number}. "), story))?;
        }
        if count > MOST_SHOWN {
            writeln!(f, "  and {} more.", count - MOST_SHOWN)?;
        }
        f.write_str(&paragraph("  Then: ", &self.ending))
    }
}

impl fmt::Display for Replayed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}\n\n", self.report)?;
        match &self.divergence {
            Some(divergence) => f.write_str(&paragraph("Diverged: ", divergence)),
            None => f.write_str("This is the saved run: the digest is the same."),
        }
    }
}

impl Sim {
    /// Cuts this seed's failure down to the fewest faults and delays that still cause it. `None`
    /// if `program` does not fail, or does not fail again when it is run in the same way.
    pub fn shrink<F: Future<Output = Result>>(&self, program: impl Fn(Job) -> F) -> Option<Replay> {
        let setting = self.setting(Program::Library {});
        let Ok(found) = Replay::of(&self.subject(program), setting, &self.schedule(), None);
        found.map(|(replay, _)| replay)
    }
}
