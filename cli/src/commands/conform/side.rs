//! One side of a comparison: a target to run cases on, or its recorded answers.

use std::sync::{Mutex, PoisonError};

use indicatif::ProgressBar;
use muslin::{EndpointType, Target};
use muslin_cases::{Answer, Case, Group, Recording};

use super::parallel::map_in_parallel;
use crate::args::Variation;
use crate::exit::Result;
use crate::output::note;
use crate::runner::{Conditions, Run};

pub struct Side {
    pub text: String,
    pub name: String,
    /// `None` for a recording.
    pub target: Option<Target>,
    /// Its name, and for a real provider the version of libfabric.
    pub description: String,
    conditions: Conditions,
    /// Whether it is the model of a core provider, which has RDM endpoints only through rxm or rxd.
    is_core_model: bool,
    /// The answers so far.
    known: Mutex<Recording>,
}

impl Side {
    pub fn new(text: &str, conditions: &Conditions) -> Result<Self> {
        let recorded = text
            .strip_prefix("recorded:")
            .map(Recording::load)
            .transpose()?;
        let target = recorded
            .is_none()
            .then(|| conditions.device.target(text))
            .transpose()?;
        let name = target.as_ref().map_or(text.to_owned(), Target::to_string);
        let description = match target.as_ref().and_then(Target::libfabric) {
            Some(real) => format!("{name}, libfabric {}", real.version()),
            None => name.clone(),
        };
        Ok(Self {
            text: text.to_owned(),
            name,
            description,
            conditions: conditions.clone(),
            is_core_model: (target.as_ref().and_then(Target::model)).is_some_and(|model| {
                !model.layers().is_empty() && !model.has_own(EndpointType::Rdm)
            }),
            known: Mutex::new(recorded.unwrap_or_default()),
            target,
        })
    }

    /// Its answer, if the case has been run or recorded.
    pub fn answer(&self, case: &Case) -> Option<Answer> {
        self.answer_named(&case.name)
    }

    pub fn answer_named(&self, name: &str) -> Option<Answer> {
        let known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        known.answers.get(name).cloned()
    }

    /// Whether it has the type of endpoint that a group needs.
    pub fn offers(&self, group: Group) -> Result<bool> {
        if self.is_core_model && group.endpoint() == EndpointType::Rdm {
            return Ok(false);
        }
        self.run(group.gate())?;
        Ok(!self
            .answer(group.gate())
            .is_some_and(|answer| answer.is_skip()))
    }

    /// Whether it has an answer to the case, or can get one.
    pub fn can_answer(&self, case: &Case) -> bool {
        self.target.is_some() || self.answer(case).is_some()
    }

    /// Runs the cases, `jobs` at a time.
    pub fn run_all(&self, cases: &[&'static Case], jobs: usize, bar: &ProgressBar) -> Result<()> {
        let run = |case: &&'static Case| {
            bar.set_message(format!("{} on {}", case.name, self.name));
            self.run(case).inspect(|()| bar.inc(1))
        };
        map_in_parallel(cases, jobs, run).map(drop)
    }

    fn run(&self, case: &'static Case) -> Result<()> {
        if self.target.is_none() || self.answer(case).is_some() {
            return Ok(());
        }
        let run = Run {
            case,
            fixed: false,
            on: Some(&self.text),
            conditions: &self.conditions,
            variation: &Variation::default(),
        };
        let report = run.on(&run.target()?)?;
        let answer = case.answer(&report);
        if case.group.only_observes() && answer.get("outcome").is_some() {
            note(format_args!("{} could not observe: {report}", case.name));
        }
        if case.name == case.group.gate().name && report.target != self.name {
            note(format_args!(
                "{} is {} for {}",
                self.name,
                report.target,
                case.group.endpoint()
            ));
        }
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        known.answers.insert(case.name.clone(), answer);
        Ok(())
    }

    /// All its answers, in the order of the cases.
    pub fn recording(&self) -> Recording {
        let answered = |case: &Case| Some((case.name.clone(), self.answer(case)?));
        Recording {
            comment: self.description.clone(),
            answers: muslin_cases::all().iter().filter_map(answered).collect(),
        }
    }
}
