//! Runs scripts on a target. On a real provider each rank is a process that runs a batch of them.

use std::time::Duration;

use indicatif::ProgressBar;
use muslin::Target;
use muslin_backend::command::unguarded_in_children;
use muslin_cases::Answer;
use muslin_cases::random::{Difference, Pace, Script, answers, consensus, execute};

use crate::commands::conform::parallel::map_in_parallel;
use crate::exit::{Result, Status, bail};

/// The most scripts that run in one process, which spreads the cost of starting libfabric.
const LARGEST_BATCH: usize = 16;
/// The scripts never wait for long, so this only bounds a call that does not return.
pub const HANG_AFTER: Duration = Duration::from_secs(2);

pub struct Runner<'a> {
    /// The target as it was typed, for the ranks' processes.
    pub text: &'a str,
    pub target: Target,
    pub jobs: usize,
    pub bar: &'a ProgressBar,
}

impl Runner<'_> {
    pub fn is_real(&self) -> bool {
        self.target.libfabric().is_some()
    }

    /// One quick run of each script.
    pub fn run(&self, scripts: &[&Script]) -> Result<Vec<Answer>> {
        match self.is_real() {
            true => self.run_in_batches(scripts, Pace::Quick, self.batch_len(scripts)),
            false => self.run_in_batches(scripts, Pace::Simulated, 1),
        }
    }

    fn batch_len(&self, scripts: &[&Script]) -> usize {
        scripts.len().div_ceil(self.jobs).clamp(1, LARGEST_BATCH)
    }

    /// Confirms or corrects the answers of quick runs. A quick run may not have waited long enough,
    /// and an earlier script may have corrupted its process.
    ///
    /// A patient run that gives the quick answer confirms it. Otherwise three more follow, each in a
    /// process of its own, and their answer is marked with any step in which they differ.
    pub fn confirm(&self, scripts: &[&Script], quick: &[&Answer]) -> Result<Vec<Answer>> {
        // Reversed, so that each script has other predecessors than before.
        let reversed = Vec::from_iter(scripts.iter().rev().copied());
        let mut patient = self.run_in_batches(&reversed, Pace::Patient, self.batch_len(scripts))?;
        patient.reverse();
        let is_new = |index: &usize| Difference::between(quick[*index], &patient[*index]).is_some();
        let unsure: Vec<_> = (0..scripts.len()).filter(is_new).collect();
        let thrice: Vec<_> = unsure.iter().flat_map(|it| [scripts[*it]; 3]).collect();
        let alone = self.run_in_batches(&thrice, Pace::Patient, 1)?;
        for (index, runs) in unsure.into_iter().zip(alone.chunks(3)) {
            patient[index] = consensus(&runs[0], &[&runs[1], &runs[2]]);
        }
        Ok(patient)
    }

    fn run_in_batches(&self, scripts: &[&Script], pace: Pace, len: usize) -> Result<Vec<Answer>> {
        let mut order: Vec<_> = (0..scripts.len()).collect();
        order.sort_by_key(|index| std::cmp::Reverse(scripts[*index].ranks()));
        let alike = order.chunk_by(|a, b| scripts[*a].ranks() == scripts[*b].ranks());
        let batches: Vec<_> = alike.flat_map(|indices| indices.chunks(len)).collect();
        self.bar.inc_length(scripts.len() as u64);
        let done = map_in_parallel(&batches, self.jobs, |batch| {
            let batch: Vec<_> = batch.iter().map(|it| scripts[*it].clone()).collect();
            self.run_batch(&batch, pace)
        })?;
        let mut done: Vec<_> = order.iter().zip(done.into_iter().flatten()).collect();
        done.sort_unstable_by_key(|(index, _)| **index);
        Ok(done.into_iter().map(|(_, answer)| answer).collect())
    }

    /// After a script that ends its process, the rest go on in a new one.
    fn run_batch(&self, scripts: &[Script], pace: Pace) -> Result<Vec<Answer>> {
        let mut done = Vec::new();
        while let rest @ [first, ..] = &scripts[done.len()..] {
            let target = (self.target.clone().ranks(first.ranks())).ranks_per_host(first.ranks());
            let target = match target.libfabric().cloned() {
                Some(real) => {
                    unguarded_in_children(real.processes(self.arguments(rest, pace)?)).into()
                }
                None => target,
            };
            let report = target.run(|job| execute(job, rest, pace));
            let answers = answers(&report, rest.len());
            if answers.is_empty() {
                bail!("cannot run generated programs: {report}");
            }
            self.bar.inc(answers.len() as u64);
            done.extend(answers);
        }
        Ok(done)
    }

    fn arguments(&self, scripts: &[Script], pace: Pace) -> Result<Vec<String>> {
        let mut arguments = ["conform", self.text, self.text].map(String::from).to_vec();
        arguments.push(format!("--script={}", serde_json::to_string(&pace)?));
        for script in scripts {
            arguments.push(format!("--script={}", serde_json::to_string(script)?));
        }
        Ok(arguments)
    }
}

/// What a rank's process does with the arguments above. Its other settings come from its parent.
pub fn run_rank(target: &str, pace: &str, scripts: &[String]) -> Result<Status> {
    if !muslin_backend::Libfabric::is_child() {
        bail!("--script is for the processes that --random starts");
    }
    let pace = serde_json::from_str(pace)?;
    let scripts = scripts.iter().map(|script| serde_json::from_str(script));
    let scripts: Vec<Script> = scripts.collect::<Result<_, _>>()?;
    let report = (target.parse::<Target>()?).run(|job| execute(job, &scripts, pace));
    Ok(Status::from_check(report.is_ok()))
}
