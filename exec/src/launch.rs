//! What to run, and on what.

use std::ffi::OsString;
use std::time::Duration;

use muslin_models::Model;
use muslin_sim::fabric::Limits;
use muslin_sim::faults::{Choice, Schedule};
use muslin_sim::{Fault, FaultError};
use muslin_text::printable;

use crate::Input;

/// The most processes that one job starts by itself.
const MAX_PROGRAMS: usize = 1024;

/// A job of programs, and the model to run it on.
///
/// Several threads may each run one. Meanwhile the process adopts orphans and catches the signals
/// that end a command.
#[derive(Clone)]
#[non_exhaustive]
pub struct Launch {
    /// The model.
    pub model: Model,
    /// The seed of every random decision.
    pub seed: u64,
    /// The name under which programs find the provider, such as `gni` or `tcp;ofi_rxm`.
    pub provider: String,
    /// Each program with its arguments. One starts when those before it are waiting.
    pub programs: Vec<Vec<OsString>>,
    /// How many copies of each program to start.
    pub copies: usize,
    /// How many consecutive ranks share a host.
    pub ranks_per_host: usize,
    /// The wall time for which a job may wait without progress before it counts as hung.
    pub hang_after: Duration,
    /// For how long a job may sleep, compute or wait for input while no data moves.
    pub idle_limit: Duration,
    /// The wall time after which the job is ended, whatever it does.
    pub timeout: Option<Duration>,
    /// How many operations the job may post, if not the default.
    pub max_operations: Option<u64>,
    /// Whether to discard all that the programs print.
    pub is_muted: bool,
    /// What the first program reads in every run, in place of the launcher's standard input.
    pub input: Option<Input>,
    /// The faults and delays. Its seed is not used.
    pub(crate) schedule: Schedule,
}

impl Launch {
    /// The provider's name, unless another is chosen.
    pub const PROVIDER: &str = "muslin";
    /// The default of [`Self::hang_after`].
    pub const HANG_AFTER: Duration = Duration::from_secs(8);
    /// The default of [`Self::idle_limit`].
    pub const IDLE_LIMIT: Duration = Duration::from_secs(600);

    /// One copy of each program in `command`, where `:` separates programs.
    pub fn new(model: Model, command: &[OsString]) -> Self {
        Self {
            model,
            seed: 0,
            provider: Self::PROVIDER.to_owned(),
            programs: programs_in(command),
            copies: 1,
            ranks_per_host: 1,
            hang_after: Self::HANG_AFTER,
            idle_limit: Self::IDLE_LIMIT,
            timeout: None,
            max_operations: None,
            is_muted: false,
            input: None,
            schedule: Schedule::seeded(0, [].into(), true),
        }
    }

    /// Sets the faults that the seed may pick from, and whether it adds delays.
    pub fn allow(&mut self, faults: &[Fault], has_delays: bool) {
        self.schedule = Schedule::seeded(0, faults.into(), has_delays);
    }

    /// The fabric's own limits. The launcher itself ends a loop of sleeps, at `idle_limit`.
    pub fn limits(&self) -> Limits {
        Limits {
            operations: self.max_operations,
            hang_after: None,
        }
    }

    /// The schedule for this seed and these faults.
    pub fn schedule(&self) -> Schedule {
        Schedule {
            seed: self.seed,
            ..self.schedule.clone()
        }
    }

    /// Fails if a fault names a rank that a job of this size lacks.
    pub(crate) fn check_faults(&self, ranks: usize) -> Result<(), FaultError> {
        match &self.schedule.choice {
            Choice::Seeded { faults, .. } => faults.iter().try_for_each(|it| it.check_ranks(ranks)),
            Choice::Exactly(_) => Ok(()),
        }
    }

    pub(crate) fn flaw(&self) -> Option<String> {
        let is_word = |word: &str| {
            (1..=32).contains(&word.len())
                && word
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
        };
        let is_name = match self.provider.split_once(';') {
            Some((core, layer)) => is_word(core) && is_word(layer) && layer.starts_with("ofi_"),
            None => is_word(&self.provider) && !self.provider.starts_with("ofi_"),
        };
        Some(if !is_name {
            format!(
                "`{}` is not a provider's name: write one like gni, verbs or 'tcp;ofi_rxm'",
                printable(&self.provider)
            )
        } else if self.programs.is_empty() || self.programs.iter().any(Vec::is_empty) {
            "a program is missing: write one after `--`, and one on each side of a `:`".into()
        } else if !(1..=MAX_PROGRAMS).contains(&self.copies.saturating_mul(self.programs.len())) {
            format!("a job starts from 1 to {MAX_PROGRAMS} programs")
        } else if self.ranks_per_host == 0 {
            "a host takes at least one rank".into()
        } else {
            return None;
        })
    }
}

/// Splits at each `:`, but leaves those of mpirun's own syntax to it.
fn programs_in(command: &[OsString]) -> Vec<Vec<OsString>> {
    let is_mpirun = |word: &OsString| {
        let name = std::path::Path::new(word).file_stem().unwrap_or_default();
        ["mpirun", "mpiexec", "orterun"]
            .iter()
            .any(|known| name == *known)
    };
    let mut programs = vec![Vec::new()];
    for word in command {
        match programs.last_mut() {
            Some(program) if word != ":" || program.first().is_some_and(is_mpirun) => {
                program.push(word.clone())
            }
            _ => programs.push(Vec::new()),
        }
    }
    programs
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lengths(command: &str) -> Vec<usize> {
        let words: Vec<OsString> = command.split(' ').map(Into::into).collect();
        programs_in(&words).iter().map(Vec::len).collect()
    }

    #[test]
    fn colons_split_programs_unless_they_are_mpiruns() {
        assert_eq!(lengths("server -p 1 : client a:b"), [3, 2]);
        assert_eq!(lengths("server :"), [1, 0]);
        assert_eq!(lengths("/usr/bin/mpirun -np 1 a : -np 2 b"), [8]);
    }
}
