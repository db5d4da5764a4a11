//! A test that runs over many seeds and models.

use std::cell::Cell;
use std::fmt::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, thread};

use muslin_models::Model;
use muslin_sim::replay::Program;
use muslin_sim::search::Search;
use muslin_sim::{Replay, Sim, Trace};
use muslin_text::files;
use muslin_text::shell_word;
use muslin_transport::{Job, Result};

/// Runs a program over many seeds and models, from a test. It panics at the first failure, with
/// the report, the causes, the path of a timeline and a command that replays the run.
///
/// ```
/// use muslin::{Addr, Caps, Check, Job};
///
/// Check::on(["ideal", "tcp-rxm"]).seeds(0..50).fault("late-message").run(async |job: Job| {
///     let endpoint = job.open(Caps::MSG).await?;
///     let buffer = endpoint.buffer(8)?;
///     match job.rank() {
///         0 => endpoint.send(&buffer, Addr::rank(1)).await?,
///         _ => endpoint.recv(&buffer).await?,
///     };
///     endpoint.barrier().await
/// });
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing is checked until `run`"]
pub struct Check {
    sims: Vec<Sim>,
    seeds: Range<u64>,
}

impl Check {
    /// The variable that names a replay file to run in place of the search.
    #[doc(hidden)]
    pub const REPLAY: &str = "MUSLIN_REPLAY";

    /// Checks two ranks under seeds 0 to 999 on each model. A model is a name or a path, as for
    /// [`Model::load`].
    ///
    /// # Panics
    ///
    /// If a model cannot be loaded.
    #[track_caller]
    pub fn on(models: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let mut sims = Vec::new();
        for name in models {
            match Model::load(name.as_ref()) {
                Ok(model) => sims.push(Sim::new(model)),
                Err(error) => panic!("{error}"),
            }
        }
        Self::new(sims)
    }

    /// Checks each of these simulated jobs under seeds 0 to 999.
    pub fn new(sims: impl IntoIterator<Item = Sim>) -> Self {
        Self {
            sims: sims.into_iter().collect(),
            seeds: 0..1000,
        }
    }

    /// Sets the seeds.
    pub fn seeds(self, seeds: Range<u64>) -> Self {
        Self { seeds, ..self }
    }

    /// Sets how many ranks each job has.
    pub fn ranks(self, ranks: usize) -> Self {
        self.each(|sim| sim.ranks(ranks))
    }

    /// Sets how many operations each run may post. See [`Sim::max_operations`].
    pub fn max_operations(self, operations: u64) -> Self {
        self.each(|sim| sim.max_operations(operations))
    }

    /// Sets how much virtual time may pass on timers alone before a run counts as hung. See
    /// [`Sim::hang_after`].
    pub fn hang_after(self, limit: Duration) -> Self {
        self.each(|sim| sim.hang_after(limit))
    }

    /// Allows a [`Fault`](crate::Fault).
    ///
    /// # Panics
    ///
    /// If the text does not describe a fault.
    #[track_caller]
    pub fn fault(self, fault: &str) -> Self {
        match fault.parse::<crate::Fault>() {
            Ok(fault) => self.each(|sim| sim.fault(fault.clone())),
            Err(error) => panic!("{error}"),
        }
    }

    fn each(mut self, change: impl Fn(Sim) -> Sim) -> Self {
        self.sims = self.sims.into_iter().map(change).collect();
        self
    }

    /// Runs `program` under every seed of every model, on all cores.
    ///
    /// # Panics
    ///
    /// If a run does not end `ok`, or if there is no model or no seed to check.
    #[track_caller]
    pub fn run<F: Future<Output = Result>>(&self, program: impl Fn(Job) -> F + Sync) {
        let identity = identity();
        let checked = match replay_for(&identity) {
            Ok(Some(replay)) => run_again(&replay, &program),
            Ok(None) => self.search(&identity, &program),
            Err(error) => Err(error),
        };
        if let Err(failure) = checked {
            panic!("{failure}");
        }
    }

    fn search<F: Future<Output = Result>>(
        &self,
        identity: &Program,
        program: &(impl Fn(Job) -> F + Sync),
    ) -> Result<(), String> {
        if self.sims.is_empty() || self.seeds.is_empty() {
            return Err("a check needs at least one model and one seed".into());
        }
        let mut search = Search::new(self.seeds.clone());
        search.stops_at_failure = true;
        for sim in &self.sims {
            sim.check_faults().map_err(|error| error.to_string())?;
            let Ok(summary) = search.run(&sim.schedule(), || sim.subject(program), |_| ());
            let Some(seed) = summary.first_failing_seed else {
                continue;
            };
            let (setting, schedule) = (
                sim.setting(identity.clone()),
                sim.clone().seed(seed).schedule(),
            );
            let Ok(found) = Replay::of(&sim.subject(program), setting, &schedule, None);
            return Err(match found {
                Some((replay, report)) => {
                    let saved = save(&replay, &replay.trace(program));
                    format!("{report}\n\n{replay}\n\n{saved}")
                }
                None => format!(
                    "seed {seed} failed on sim:{}, and passed when it was run again. Look for state \
                     that outlives a run, a real clock, entropy or the order of a hash map.",
                    sim.model().name()
                ),
            });
        }
        Ok(())
    }
}

/// Identifies this check by its test's name, which the harness gives to the thread, and by its
/// number within that test.
fn identity() -> Program {
    thread_local!(static CHECKS: Cell<u32> = const { Cell::new(0) });
    CHECKS.set(CHECKS.get() + 1);
    Program::Test {
        name: thread::current().name().unwrap_or_default().to_owned(),
        check: CHECKS.get(),
    }
}

/// The replay that `MUSLIN_REPLAY` names, if this check wrote it.
fn replay_for(identity: &Program) -> Result<Option<Replay>, String> {
    let Some(path) = env::var_os(Check::REPLAY).filter(|path| !path.is_empty()) else {
        return Ok(None);
    };
    let replay = Replay::from_file(path).map_err(|error| format!("{}: {error}", Check::REPLAY))?;
    Ok(Some(replay).filter(|replay| replay.setting().program == *identity))
}

fn run_again<F: Future<Output = Result>>(
    replay: &Replay,
    program: impl Fn(Job) -> F,
) -> Result<(), String> {
    let replayed = replay.run(program);
    let text = format!("{replay}\n\n{replayed}");
    if !replayed.report.is_ok() {
        return Err(text);
    }
    eprintln!("{text}");
    Ok(())
}

/// Writes the replay and its timeline to files, and returns a message that says how to use them.
fn save(replay: &Replay, trace: &Trace) -> String {
    let thread = thread::current();
    let test = thread.name().filter(|name| *name != "main");
    let text = replay.to_toml();
    // Tests that fail at the same time must not share a file.
    let hash = text.bytes().fold(0_u32, |hash, byte| {
        hash.wrapping_mul(31).wrapping_add(byte.into())
    });
    let stem = test
        .and_then(|name| name.rsplit("::").next())
        .unwrap_or("test");
    let stem: String = stem
        .chars()
        .filter(|c| c.is_ascii_alphanumeric() || *c == '_')
        .take(64)
        .collect();
    let folder = replay_folder();
    let path = folder.join(format!("{stem}-{hash:08x}.toml"));
    // A failure to make the folder shows when the file is written.
    let _ = std::fs::create_dir_all(&folder);
    let page = path.with_extension("html");
    let timeline = match files::write(&page, &trace.to_html()) {
        Ok(()) => format!("Its timeline is in:\n  {}", page.display()),
        Err(error) => format!("The timeline was not saved: {error}"),
    };
    match files::write(&path, &text) {
        Ok(()) => format!(
            "{timeline}\nReplay it with:\n  {}",
            replay_command(&path, test)
        ),
        Err(error) => format!("The replay was not saved: {error}"),
    }
}

/// The folder for replays: in Cargo's target directory if the test binary is there, and otherwise
/// in the temporary directory.
fn replay_folder() -> PathBuf {
    let binary = env::current_exe().unwrap_or_default();
    let deps = binary.parent().filter(|folder| folder.ends_with("deps"));
    let base = deps
        .and_then(Path::parent)
        .map_or_else(env::temp_dir, Path::to_owned);
    base.join("muslin-replays")
}

fn replay_command(path: &Path, test: Option<&str>) -> String {
    let path = path.display().to_string();
    let mut command = match cfg!(windows) {
        true => format!(
            "$env:{}='{}'; cargo test",
            Check::REPLAY,
            path.replace('\'', "''")
        ),
        false => format!("{}={} cargo test", Check::REPLAY, shell_word(&path)),
    };
    if let Ok(package) = env::var("CARGO_PKG_NAME") {
        let _ = write!(command, " -p {}", shell_word(&package));
    }
    if let Some(test) = test {
        let _ = write!(
            command,
            " -- --include-ignored --exact {}",
            shell_word(test)
        );
    }
    command
}
