//! `muslin conform --random`

mod runner;
mod summary;

use std::ops::Range;

use indicatif::{ProgressBar, ProgressStyle};
use muslin::EndpointType;
use muslin_cases::random::{Difference, Script, Verdict, endpoint_types, shrink};
use muslin_cases::{Answer, Group, Recording};
use muslin_text::files;
pub use runner::run_rank;
use runner::{HANG_AFTER, Runner};
use summary::Summary;

use super::args::Args;
use super::side::Side;
use crate::args::file_of;
use crate::exit::{Context, Result, Status};
use crate::output::save;

/// How many seeds are worked on, and held in memory, at a time.
const SEEDS_PER_ROUND: u64 = 1000;

/// A side, with a way to run scripts unless it is a recording.
struct Participant<'a> {
    side: &'a Side,
    runner: Option<Runner<'a>>,
    types: Vec<EndpointType>,
}

/// One seed's script, and both sides' answers.
struct Trial {
    seed: u64,
    script: Script,
    answers: [Answer; 2],
    /// Whether the quick runs differed.
    was_rerun: bool,
}

pub fn run(args: &Args, seeds: Range<u64>) -> Result<Status> {
    let left = Side::new(&args.left, &args.conditions)?;
    let right = Side::new(&args.right, &args.conditions)?;
    let inputs = [file_of(&args.left), file_of(&args.right)];
    files::check_outputs(args.record.as_deref(), &inputs)?;
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} runs {wide_msg}")?;
    let bar = ProgressBar::new(0).with_style(style);
    let participants = [
        Participant::new(&left, args, &bar)?,
        Participant::new(&right, args, &bar)?,
    ];

    let mut summary = Summary::new(args, [&left, &right], seeds.clone());
    let mut recording = Recording {
        comment: right.description.clone(),
        ..Recording::default()
    };
    for start in seeds.clone().step_by(SEEDS_PER_ROUND as usize) {
        let round = start..seeds.end.min(start.saturating_add(SEEDS_PER_ROUND));
        bar.set_message(format!("of seeds {round:?}"));
        let trials = round.map(|seed| Trial::new(seed, &participants));
        let mut trials = trials.collect::<Result<Vec<_>>>()?;
        answer(&mut trials, &participants, args.record.is_some())?;
        for trial in trials {
            summary.add(&trial);
            if args.record.is_some() {
                let [_, answer] = trial.answers;
                (recording.answers).insert(trial.script.name(trial.seed), answer);
            }
        }
    }
    if let Some(path) = &args.record {
        save(path, &recording.to_string());
    }
    if let [Some(left), Some(right)] = participants.each_ref().map(|it| it.runner.as_ref()) {
        for differing in summary.differing.iter_mut().take(args.shrink) {
            bar.set_message(format!("while shrinking seed {}", differing.seed));
            if let Some(shrunk) = shrunk(&differing.script, &differing.difference, [left, right])? {
                (differing.script, differing.difference) = shrunk;
                differing.is_shrunk = true;
            }
        }
    }
    bar.finish_and_clear();
    args.format.print(&summary.to_json(), &summary)?;
    Ok(Status::from_check(summary.differing.is_empty()))
}

impl<'a> Participant<'a> {
    fn new(side: &'a Side, args: &Args, bar: &'a ProgressBar) -> Result<Self> {
        let hang_after = args.conditions.hang_after.unwrap_or(HANG_AFTER);
        let runner = side.target.clone().map(|target| Runner {
            text: &side.text,
            // A model sleeps through the programs' waits, which is no hang.
            target: match target.model() {
                Some(_) => target,
                None => target.hang_after(hang_after),
            },
            jobs: args.jobs.unwrap_or(12).into(),
            bar,
        });
        let mut types = Vec::new();
        for group in [Group::Rdm, Group::Connected, Group::Datagram] {
            if runner.is_none() || side.offers(group)? {
                types.push(group.endpoint());
            }
        }
        Ok(Self {
            side,
            runner,
            types,
        })
    }

    fn can_answer(&self, seed: u64, script: &Script) -> bool {
        match self.runner {
            Some(_) => self.types.contains(&script.endpoint()),
            None => self.side.answer_named(&script.name(seed)).is_some(),
        }
    }
}

impl Trial {
    fn new(seed: u64, participants: &[Participant; 2]) -> Result<Self> {
        let scripts = endpoint_types(seed).into_iter();
        let script = (scripts.map(|endpoint| Script::generate(seed, endpoint)))
            .find(|script| participants.iter().all(|participant| participant.can_answer(seed, script)))
            .with_context(|| {
                let [left, right] = participants.each_ref().map(|participant| &participant.side.name);
                match participants.iter().find(|participant| participant.runner.is_none()) {
                    None => format!("{left} and {right} have no type of endpoint in common"),
                    Some(Participant { side, .. }) => format!(
                        "{} holds no answer for seed {seed} that can be compared; record it with \
                         this version of Muslin, these seeds, and a type of endpoint that both have",
                        side.name
                    ),
                }
            })?;
        let recorded =
            |participant: &Participant| participant.side.answer_named(&script.name(seed));
        Ok(Self {
            answers: participants
                .each_ref()
                .map(|it| recorded(it).unwrap_or_default()),
            was_rerun: false,
            seed,
            script,
        })
    }

    fn verdict(&self) -> Verdict {
        Verdict::of(&self.answers[0], &self.answers[1])
    }
}

/// Runs every trial once, and then confirms the real answers that differ or are to be recorded.
fn answer(trials: &mut [Trial], participants: &[Participant; 2], is_recording: bool) -> Result<()> {
    let runners = || (0..2).filter_map(|side| Some((side, participants[side].runner.as_ref()?)));
    for (side, runner) in runners() {
        let answers = runner.run(&Vec::from_iter(trials.iter().map(|it| &it.script)))?;
        for (trial, answer) in trials.iter_mut().zip(answers) {
            trial.answers[side] = answer;
        }
    }
    for trial in trials.iter_mut() {
        trial.was_rerun = matches!(trial.verdict(), Verdict::Differs(_));
    }
    for (side, runner) in runners().filter(|(_, runner)| runner.is_real()) {
        let is_unsure = |trial: &&mut Trial| trial.was_rerun || is_recording && side == 1;
        let unsure: Vec<_> = trials.iter_mut().filter(is_unsure).collect();
        let (scripts, quick): (Vec<_>, Vec<_>) =
            (unsure.iter().map(|it| (&it.script, &it.answers[side]))).unzip();
        let answers = runner.confirm(&scripts, &quick)?;
        for (trial, answer) in unsure.into_iter().zip(answers) {
            trial.answers[side] = answer;
        }
    }
    Ok(())
}

/// A smaller script that differs in the same step, if further runs confirm the difference.
fn shrunk(
    script: &Script,
    difference: &Difference,
    runners: [&Runner; 2],
) -> Result<Option<(Script, Difference)>> {
    let small = shrink(script, difference, |scripts| -> Result<_> {
        let scripts = Vec::from_iter(scripts);
        let (left, right) = (runners[0].run(&scripts)?, runners[1].run(&scripts)?);
        let pairs = left.iter().zip(&right);
        Ok(pairs.map(|(a, b)| Difference::between(a, b)).collect())
    })?;
    let mut answers = Vec::new();
    for runner in runners {
        let quick = runner.run(&[&small])?;
        answers.extend(match runner.is_real() {
            true => runner.confirm(&[&small], &[&quick[0]])?,
            false => quick,
        });
    }
    Ok(match Verdict::of(&answers[0], &answers[1]) {
        Verdict::Differs(difference) => Some((small, difference)),
        _ => None,
    })
}
