//! Cutting a failure down to the fewest faults and delays that still cause it.

use muslin_models::units::LONGEST_PICOS;
use muslin_transport::{Outcome, Report};

use crate::fabric::Time;
use crate::faults::{Cause, Choice, Detail, Journal, Kind, LONGEST_DELAY, Schedule, Step, Trigger};
use crate::search::{Subject, quietly};

/// Causes are lengthened or moved only in lists this short, since each try is a whole reduction.
const MOST_TO_CHANGE: usize = 24;
/// How many other operations a cause is tried on.
const MOST_MOVES: usize = 8;

/// A failure under an exact list of causes.
pub(crate) struct Shrunk {
    pub report: Report,
    pub journal: Journal,
    /// How many causes the seed had.
    pub before: usize,
}

/// What makes two failures the same one.
fn symptom(report: &Report) -> (Outcome, Option<String>) {
    let kind = report.findings.first().map(|first| first.kind.clone());
    (report.outcome, kind)
}

fn causes_of(journal: &Journal) -> Vec<Cause> {
    journal.causes.iter().map(|(cause, _)| *cause).collect()
}

/// `None` if the schedule does not fail, or its own causes do not make it fail again.
pub(crate) fn shrink<S: Subject>(
    subject: &S,
    schedule: &Schedule,
    most_runs: usize,
) -> Result<Option<Shrunk>, S::Error> {
    let mut recorded = schedule.clone();
    recorded.detail = Detail::Causes;
    let (report, journal) = quietly(|| subject.run(&recorded))?;
    if report.is_ok() {
        return Ok(None);
    }
    let mut shrinker = Shrinker {
        subject,
        original: schedule,
        symptom: symptom(&report),
        runs_left: most_runs,
    };
    let causes = shrinker.minimise(causes_of(&journal))?;
    let before = journal.causes.len();
    let (report, journal) = shrinker.run(causes, Detail::Steps)?;
    Ok((!report.is_ok()).then_some(Shrunk {
        report,
        journal,
        before,
    }))
}

struct Shrinker<'a, S> {
    subject: &'a S,
    original: &'a Schedule,
    symptom: (Outcome, Option<String>),
    runs_left: usize,
}

impl<S: Subject> Shrinker<'_, S> {
    fn run(&mut self, causes: Vec<Cause>, detail: Detail) -> Result<(Report, Journal), S::Error> {
        self.runs_left = self.runs_left.saturating_sub(1);
        let schedule = Schedule {
            is_traced: false,
            is_checked: false,
            seed: self.original.seed,
            choice: Choice::Exactly(causes),
            detail,
        };
        quietly(|| self.subject.run(&schedule))
    }

    /// Runs with these causes. If the same failure occurs, returns the causes that took effect.
    fn attempt(&mut self, causes: Vec<Cause>) -> Result<Option<Vec<Cause>>, S::Error> {
        if self.runs_left == 0 {
            return Ok(None);
        }
        let (report, journal) = self.run(causes, Detail::Causes)?;
        Ok((symptom(&report) == self.symptom).then(|| causes_of(&journal)))
    }

    fn minimise(&mut self, mut causes: Vec<Cause>) -> Result<Vec<Cause>, S::Error> {
        if let Some(none) = self.attempt(Vec::new())? {
            return Ok(none);
        }
        // Most delays do not matter, so first try without any: that often saves a long reduction.
        let faults = causes.iter().filter(|cause| cause.kind != Kind::Delay);
        causes = self.attempt(faults.copied().collect())?.unwrap_or(causes);
        causes = self.reduce(causes)?;
        loop {
            causes = match self.lengthen_one(&causes)? {
                Some(fewer) => fewer,
                None => match self.move_one(&causes)? {
                    Some(fewer) => fewer,
                    None => return self.round(causes),
                },
            };
        }
    }

    /// Delta debugging: leaves out ever smaller chunks, until no single cause can go.
    fn reduce(&mut self, mut causes: Vec<Cause>) -> Result<Vec<Cause>, S::Error> {
        let mut chunk = causes.len().div_ceil(2);
        while causes.len() > 1 && self.runs_left > 0 {
            let (mut start, before) = (0, causes.len());
            while start < causes.len() && causes.len() > 1 && self.runs_left > 0 {
                let end = causes.len().min(start + chunk);
                match self.attempt([&causes[..start], &causes[end..]].concat())? {
                    Some(fewer) => causes = fewer,
                    None => start = end,
                }
            }
            if chunk == 1 && causes.len() == before {
                break;
            }
            chunk = chunk.min(causes.len()).div_ceil(2);
        }
        Ok(causes)
    }

    /// Several short delays often only add up to one long one. Looks for a cause that, made
    /// longer, lets others go.
    fn lengthen_one(&mut self, causes: &[Cause]) -> Result<Option<Vec<Cause>>, S::Error> {
        if !(2..=MOST_TO_CHANGE).contains(&causes.len()) {
            return Ok(None);
        }
        let delays = causes.iter().filter(|cause| cause.kind == Kind::Delay);
        let total = delays.map(|cause| cause.duration).sum::<Time>();
        for duration in [total, 4 * total, LONGEST_DELAY].map(|time| time.min(LONGEST_DELAY)) {
            for (index, cause) in causes.iter().enumerate() {
                if cause.kind != Kind::Delay || cause.duration >= duration {
                    continue;
                }
                let mut longer = causes.to_vec();
                longer[index].duration = duration;
                let is_kept = |it: &&Cause| it.kind != Kind::Delay || it.key() == cause.key();
                let alone = longer.iter().filter(is_kept).copied().collect();
                let failing = match self.attempt(alone)? {
                    None => self.attempt(longer)?,
                    alone => alone,
                };
                let fewer = failing.map(|it| self.reduce(it)).transpose()?;
                if let Some(fewer) = fewer.filter(|fewer| fewer.len() < causes.len()) {
                    return Ok(Some(fewer));
                }
            }
        }
        Ok(None)
    }

    /// A delay often matters only because it changes an operation's number, say by making a loop
    /// turn more often. Tries each cause, without the delays, on other posts from the same call
    /// site.
    fn move_one(&mut self, causes: &[Cause]) -> Result<Option<Vec<Cause>>, S::Error> {
        let has_delay = causes.iter().any(|cause| cause.kind == Kind::Delay);
        if !has_delay || !(2..=MOST_TO_CHANGE).contains(&causes.len()) || self.runs_left == 0 {
            return Ok(None);
        }
        let (_, journal) = self.run(causes.to_vec(), Detail::Steps)?;
        for cause in causes {
            let Trigger::Operation(number, stage) = cause.trigger else {
                continue;
            };
            let is_other_fault = |it: &&Cause| it.kind != Kind::Delay && *it != cause;
            let others: Vec<_> = causes.iter().filter(is_other_fault).copied().collect();
            let is_worth_it =
                self.runs_left > 0 && others.len() + 1 < causes.len() && self.may_move(cause.kind);
            let Some(post) = journal.step(cause.rank, number).filter(|_| is_worth_it) else {
                continue;
            };
            let (_, undelayed) = self.run(others.clone(), Detail::Steps)?;
            let is_alike =
                |it: &&Step| (it.call, it.peer, &it.site) == (post.call, post.peer, &post.site);
            let steps = undelayed
                .steps
                .get(cause.rank as usize)
                .into_iter()
                .flatten();
            for step in steps.filter(is_alike).take(MOST_MOVES) {
                let trigger = Trigger::Operation(step.number, stage);
                let moved = [&others[..], &[Cause { trigger, ..*cause }]].concat();
                if let Some(fewer) = self.attempt(moved)? {
                    return self.reduce(fewer).map(Some);
                }
            }
        }
        Ok(None)
    }

    /// A fault that the user has placed stays where it is.
    fn may_move(&self, kind: Kind) -> bool {
        match &self.original.choice {
            Choice::Seeded { faults, .. } => !faults.iter().any(|fault| fault.places(kind)),
            Choice::Exactly(_) => false,
        }
    }

    /// Rounds each duration up to one significant digit, if the run still fails.
    fn round(&mut self, mut causes: Vec<Cause>) -> Result<Vec<Cause>, S::Error> {
        for index in 0..causes.len() {
            let Some(cause) = causes.get(index).filter(|cause| cause.duration > 0) else {
                continue;
            };
            let duration = (cause.duration).next_multiple_of(10_u64.pow(cause.duration.ilog10()));
            if duration != cause.duration && duration <= LONGEST_PICOS {
                let mut rounded = causes.clone();
                rounded[index].duration = duration;
                causes = self.attempt(rounded)?.unwrap_or(causes);
            }
        }
        Ok(causes)
    }
}
