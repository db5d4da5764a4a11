//! What to run, and on what.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::time::Duration;

use muslin_models::device::Device;
use muslin_models::{Model, variables};
use muslin_sim::Fault;
use muslin_sim::fabric::Limits;
use muslin_sim::faults::{Choice, Kind, Schedule};
use muslin_sim::replay::Setting;
use muslin_text::printable;

use crate::Input;
use crate::software::SOFTWARE;

/// The most processes that one job starts by itself.
const MAX_PROGRAMS: usize = 1024;

/// The real providers that work through nothing but system calls and shared memory.
const REPLAYABLE: [&str; 7] = [
    "tcp",
    "tcp;ofi_rxm",
    "udp",
    "udp;ofi_rxd",
    "shm",
    "net",
    "net;ofi_rxm",
];

/// Where gdb stops a rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breakpoint {
    /// At its first call of libfabric.
    Start,
    /// Before the job's call of this number.
    Call(u64),
    /// Only where it crashes, or is found hung.
    End,
}

/// Whether each call has a place of its own, so that a finding stands for one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallNumbers {
    None,
    Kept,
    /// A place's name ends with `#` and the call's number.
    Shown,
}

/// A job of programs, and the model or real provider to run it on.
///
/// Several threads may each run one. Meanwhile the process adopts orphans and catches the signals
/// that end a command.
#[derive(Clone)]
#[non_exhaustive]
pub struct Launch {
    /// The model.
    pub model: Model,
    /// Whether the programs use the real provider called [`Self::provider`], and not the model.
    pub is_real: bool,
    /// Present if the programs use a simulated adapter, and not the model.
    pub device: Option<Device>,
    /// The rank that gdb is attached to, and where.
    pub(crate) gdb: Option<(usize, Breakpoint)>,
    pub(crate) call_numbers: CallNumbers,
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
    /// How many NICs each host has, on a model. A device has its own count.
    pub nics: usize,
    /// The CPU time that a job may spend polling without progress before it counts as hung.
    pub hang_after: Duration,
    /// For how long a job may sleep, compute or wait for input while no data moves.
    pub idle_limit: Duration,
    /// The wall time after which the job is ended, whatever it does.
    pub timeout: Option<Duration>,
    /// How many operations the job may post, if not the default.
    pub max_operations: Option<u64>,
    /// Whether to discard all that the programs print.
    pub is_muted: bool,
    /// Where what the programs print goes if it is muted. By default, nowhere.
    pub output: Option<std::path::PathBuf>,
    /// Whether ranks are numbered by their first calls of libfabric even under MPI, as a replay file
    /// of format 1 needs.
    pub numbers_by_arrival: bool,
    /// What the first program reads in every run, in place of the launcher's standard input.
    pub input: Option<Input>,
    /// Providers' variables for the programs, on top of the launcher's environment.
    pub variables: BTreeMap<String, String>,
    /// Whether the programs get none of the launcher's variables that a replay file can hold.
    pub hides_own_variables: bool,
    /// The faults and delays. Its seed is not used.
    pub(crate) schedule: Schedule,
}

impl Launch {
    /// The provider's name if the model's is none that libfabric takes.
    pub const PROVIDER: &str = "muslin";
    /// The default of [`Self::hang_after`].
    pub const HANG_AFTER: Duration = Duration::from_secs(8);
    /// The default of [`Self::idle_limit`].
    pub const IDLE_LIMIT: Duration = Duration::from_secs(600);

    /// One copy of each program in `command`, where `:` separates programs.
    pub fn new(model: Model, command: &[OsString]) -> Self {
        let provider = Some(model.provider()).filter(|name| is_provider_name(name));
        Self {
            provider: provider.unwrap_or(Self::PROVIDER).to_owned(),
            model,
            is_real: false,
            device: None,
            gdb: None,
            call_numbers: CallNumbers::None,
            seed: 0,
            programs: programs_in(command),
            copies: 1,
            ranks_per_host: 1,
            nics: 1,
            hang_after: Self::HANG_AFTER,
            idle_limit: Self::IDLE_LIMIT,
            timeout: None,
            max_operations: None,
            is_muted: false,
            output: None,
            numbers_by_arrival: false,
            input: None,
            variables: BTreeMap::new(),
            hides_own_variables: false,
            schedule: Schedule::seeded(0, [].into(), true),
        }
    }

    /// The same, on a real provider such as `tcp;ofi_rxm`.
    pub fn real(provider: &str, command: &[OsString]) -> Self {
        Self {
            is_real: true,
            provider: provider.to_owned(),
            ..Self::new(Setting::stand_in_model(), command)
        }
    }

    /// The same, on a simulated adapter.
    pub fn on_device(device: Device, command: &[OsString]) -> Self {
        let launch = Self::new(device.stand_in_model(), command);
        Self {
            provider: device.provider.clone(),
            device: Some(device),
            ..launch
        }
    }

    /// Whether the programs' calls of libfabric reach a model.
    pub(crate) fn is_modelled(&self) -> bool {
        !self.is_real && self.device.is_none()
    }

    /// Why a real provider cannot be used, if it cannot.
    pub fn refusal_of(provider: &str) -> Option<String> {
        (!REPLAYABLE.contains(&provider)).then(|| {
            format!(
                "exec cannot replay `{}`: hardware runs outside the launcher's control. Use a model (sim:MODEL), or one of ofi:tcp, ofi:tcp-rxm, ofi:udp-rxd and ofi:shm",
                printable(provider)
            )
        })
    }

    /// The environment that the programs start from.
    pub(crate) fn environment(&self) -> BTreeMap<OsString, OsString> {
        let inherited = env::vars_os()
            .filter(|it| !self.hides_own_variables || self.storable(it.clone()).is_none());
        let given = self
            .variables
            .iter()
            .map(|(name, value)| (name.into(), value.into()));
        inherited.chain(given).collect()
    }

    /// The providers' variables in that environment which a replay file can hold.
    pub fn storable_variables(&self) -> BTreeMap<String, String> {
        let all = self.environment().into_iter();
        all.filter_map(|it| self.storable(it)).collect()
    }

    fn storable(&self, (name, value): (OsString, OsString)) -> Option<(String, String)> {
        let (name, value) = (name.into_string().ok()?, value.into_string().ok()?);
        variables::is_storable(&name, &value, &self.model).then_some((name, value))
    }

    /// What a report calls the model or provider.
    pub fn target(&self) -> String {
        if let Some(device) = &self.device {
            format!("nic:{}", device.name)
        } else if self.is_real {
            format!("ofi:{}", self.provider)
        } else {
            format!("sim:{}", self.model.name())
        }
    }

    pub(crate) fn debugs(&self, rank: Option<usize>) -> bool {
        self.gdb.is_some_and(|(debugged, _)| Some(debugged) == rank)
    }

    /// Whether gdb is to stop a rank before a call, which has this number if calls are numbered.
    pub(crate) fn stops_for_gdb(&self, rank: usize, call: Option<u64>) -> bool {
        self.gdb == Some((rank, Breakpoint::Start))
            || call.is_some_and(|call| self.gdb == Some((rank, Breakpoint::Call(call))))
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

    /// Fails if a fault or `--gdb` names a rank that a job of this size lacks.
    pub(crate) fn check_ranks(&self, ranks: usize) -> Result<(), String> {
        if let Some((rank, _)) = self.gdb.filter(|(rank, _)| *rank >= ranks) {
            return Err(format!(
                "option --gdb names rank {rank}, and the job has only {ranks}"
            ));
        }
        match &self.schedule.choice {
            Choice::Seeded { faults, .. } => faults
                .iter()
                .try_for_each(|it| it.check_ranks(ranks))
                .map_err(|it| it.to_string()),
            Choice::Exactly(_) => Ok(()),
        }
    }

    /// A fault of the schedule's that would have to act inside a provider that is not a model.
    fn fault_beyond_reach(&self) -> Option<Kind> {
        let is_beyond = |kind: &Kind| match self.device {
            Some(_) => matches!(kind, Kind::Eagain | Kind::DroppedSource),
            None => self.is_real && !matches!(kind, Kind::Delay | Kind::Pause | Kind::Death),
        };
        self.find_fault(is_beyond)
    }

    fn find_fault(&self, is_it: impl Fn(&Kind) -> bool) -> Option<Kind> {
        match &self.schedule.choice {
            Choice::Seeded { faults, .. } => faults.iter().map(Fault::kind).find(is_it),
            Choice::Exactly(causes) => causes.iter().map(|it| it.kind).find(is_it),
        }
    }

    pub(crate) fn flaw(&self) -> Option<String> {
        Some(
            if let Some(refusal) = Self::refusal_of(&self.provider).filter(|_| self.is_real) {
                refusal
            } else if self.find_fault(|kind| *kind == Kind::Restart).is_some() {
                "the fault `restart` is for Rust and Python ranks; under exec use `death`, and let a script start the program again".into()
            } else if let Some(kind) = self.fault_beyond_reach().filter(|_| self.is_real) {
                format!(
                    "the fault `{kind}` needs a sim: target; on a real provider only pause and death can strike"
                )
            } else if let Some(kind) = self.fault_beyond_reach() {
                format!("the fault `{kind}` needs a sim: target; verbs has nothing like it")
            } else if !is_provider_name(&self.provider) {
                format!(
                    "`{}` is not a provider's name: write one like gni, verbs or 'tcp;ofi_rxm'",
                    printable(&self.provider)
                )
            } else if self.programs.is_empty() || self.programs.iter().any(Vec::is_empty) {
                "a program is missing: write one after `--`, and one on each side of a `:`".into()
            } else if !(1..=MAX_PROGRAMS).contains(&self.copies.saturating_mul(self.programs.len()))
            {
                format!("a job starts from 1 to {MAX_PROGRAMS} programs")
            } else if self.ranks_per_host == 0 {
                "a host takes at least one rank".into()
            } else if let Err(why) = muslin_models::nics::check_count(self.nics) {
                why
            } else {
                return None;
            },
        )
    }
}

fn is_provider_name(name: &str) -> bool {
    let is_word = |word: &str| {
        (1..=32).contains(&word.len())
            && word
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
    };
    match name.split_once(';') {
        Some((core, layer)) => is_word(core) && is_word(layer) && layer.starts_with("ofi_"),
        None => is_word(name) && !name.starts_with("ofi_"),
    }
}

/// Splits at each `:`, but leaves those of mpirun's own syntax to it.
fn programs_in(command: &[OsString]) -> Vec<Vec<OsString>> {
    let is_mpirun = |word: &OsString| SOFTWARE.is_launcher(word.as_ref());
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
