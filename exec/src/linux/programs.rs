//! Starting the job's programs, in the environment that leads them to the simulator.

use std::collections::VecDeque;
use std::env;
use std::ffi::OsString;
use std::process::{Command, ExitStatus, Stdio};

use muslin_provider::protocol::{NAME_VARIABLE, SOCKET_VARIABLE};

use super::os::Pid;
use super::process_settings::SettingsGuard;
use super::run_dir::RunDir;
use super::stdin::Stdin;
use super::threads::ThreadTable;
use crate::error::cannot;
use crate::{Error, Launch};

/// The variable that numbers the programs that the launcher starts.
pub const RANK_VARIABLE: &str = "MUSLIN_RANK";

/// One started copy of a program.
pub struct Started {
    pub pid: Pid,
    pub name: String,
    /// Its place in the thread table's order of birth.
    pub birth: Option<u64>,
    pub status: Option<ExitStatus>,
}

pub struct Programs<'a> {
    launch: &'a Launch,
    waiting: VecDeque<&'a [OsString]>,
    environment: Vec<(&'static str, OsString)>,
    pub started: Vec<Started>,
    /// The processes that a fault has killed. Their status is no failure.
    pub killed: Vec<Pid>,
    pub stdin: Stdin<'a>,
}

/// `ours` in front of what the variable already holds.
fn prepended(name: &'static str, ours: &str) -> (&'static str, OsString) {
    let mut value = OsString::from(ours);
    if let Some(theirs) = env::var_os(name).filter(|theirs| !theirs.is_empty()) {
        value.extend([":".into(), theirs]);
    }
    (name, value)
}

/// What makes Open MPI use libfabric and nothing else. `--mca` and the user's variables override it.
fn open_mpi_defaults(provider: &str, run_dir: &RunDir) -> Vec<(&'static str, OsString)> {
    let mut settings = vec![
        ("OMPI_MCA_pml", "cm".into()),
        ("OMPI_MCA_mtl", "ofi".into()),
        ("OMPI_MCA_btl", "self".into()),
        ("OMPI_MCA_osc", "pt2pt".into()),
        ("OMPI_MCA_mtl_ofi_provider_include", provider.into()),
        // One rank runs at a time, so there is no core to share out or to give up.
        ("OMPI_MCA_rmaps_base_oversubscribe", "1".into()),
        ("OMPI_MCA_hwloc_base_binding_policy", "none".into()),
        ("OMPI_MCA_mpi_yield_when_idle", "0".into()),
        ("OMPI_MCA_orte_tmpdir_base", run_dir.scratch().into()),
        ("OMPI_ALLOW_RUN_AS_ROOT", "1".into()),
        ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1".into()),
    ];
    settings.retain(|(name, _)| env::var_os(name).is_none());
    settings
}

impl<'a> Programs<'a> {
    pub fn new(launch: &'a Launch, run_dir: &RunDir) -> Self {
        // libfabric matches no name that holds a `;`, so the provider takes the last part.
        let registered = launch.provider.rsplit(';').next().unwrap_or_default();
        let size = launch.programs.len() * launch.copies;
        let mut environment = vec![
            (SOCKET_VARIABLE, run_dir.socket().into()),
            (NAME_VARIABLE, registered.into()),
            ("MUSLIN_EXEC", "1".into()),
            ("MUSLIN_SIZE", size.to_string().into()),
            ("FI_PROVIDER", launch.provider.as_str().into()),
            prepended("FI_PROVIDER_PATH", &run_dir.provider_path()),
            // AddressSanitizer refuses to start behind another preloaded library.
            prepended("ASAN_OPTIONS", "verify_asan_link_order=0"),
        ];
        let mut preloaded = env::var_os("LD_PRELOAD").unwrap_or_default();
        preloaded.extend([" ".into(), OsString::from(run_dir.library())]);
        environment.push(("LD_PRELOAD", preloaded));
        environment.extend(open_mpi_defaults(&launch.provider, run_dir));
        Self {
            launch,
            waiting: launch.programs.iter().map(Vec::as_slice).collect(),
            environment,
            started: Vec::new(),
            killed: Vec::new(),
            stdin: Stdin::default(),
        }
    }

    pub fn has_more(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Starts all copies of the next program.
    pub fn start_next(
        &mut self,
        settings: &SettingsGuard,
        threads: &mut ThreadTable,
    ) -> Result<(), Error> {
        let Some([program, arguments @ ..]) = self.waiting.pop_front() else {
            return Ok(());
        };
        let name = program.to_string_lossy().into_owned();
        for _ in 0..self.launch.copies {
            let mut command = Command::new(program);
            command
                .args(arguments)
                .envs(self.environment.iter().cloned())
                .env(RANK_VARIABLE, self.started.len().to_string());
            if self.launch.is_muted {
                command.stdout(Stdio::null()).stderr(Stdio::null());
            }
            command.stdin(self.next_input()?);
            settings.prepare(&mut command);
            let child = command.spawn().map_err(|cause| Error::Start {
                program: name.clone(),
                cause,
            })?;
            let pid = child.id() as Pid;
            threads
                .adopt(pid)
                .map_err(cannot("watch the job's threads"))?;
            let birth = threads
                .processes
                .get(&pid)
                .and_then(|process| process.lineage.first().copied());
            self.started.push(Started {
                pid,
                name: name.clone(),
                birth,
                status: None,
            });
        }
        Ok(())
    }

    fn next_input(&mut self) -> Result<Stdio, Error> {
        if !self.started.is_empty() {
            return Ok(Stdio::null());
        }
        let programs_end;
        (self.stdin, programs_end) = Stdin::open(self.launch)?;
        Ok(programs_end)
    }

    pub fn note_end(&mut self, pid: Pid, status: ExitStatus) {
        let program = self
            .started
            .iter_mut()
            .find(|program| program.pid == pid && program.status.is_none());
        if let Some(program) = program {
            program.status = Some(status);
        }
    }

    pub fn have_ended(&self) -> bool {
        !self.has_more() && self.started.iter().all(|program| program.status.is_some())
    }

    pub fn failures(&self) -> impl Iterator<Item = (usize, &Started, ExitStatus)> {
        self.started
            .iter()
            .enumerate()
            .filter(|(_, program)| !self.killed.contains(&program.pid))
            .filter_map(|(number, program)| {
                Some((
                    number,
                    program,
                    program.status.filter(|status| !status.success())?,
                ))
            })
    }
}
