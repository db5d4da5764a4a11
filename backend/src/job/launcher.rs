//! Jobs under a launcher such as `mpirun` or `srun`, whose ranks meet through a file.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;
use std::{env, fs, io};

use rustix::rand::{GetRandomFlags, getrandom};
use serde::{Deserialize, Serialize};
use tempfile::{NamedTempFile, TempPath};

/// The variables in which one launcher describes a job.
struct Variables {
    rank: &'static str,
    size: &'static str,
    /// Whether the launcher may set only the rank variable, and not the size.
    may_lack_size: bool,
    /// Variables whose values together identify the job.
    job: &'static [&'static str],
    /// The number of ranks on this host.
    local_size: &'static str,
}

/// The first match wins. Slurm is listed after the launchers that run inside its allocations,
/// because their ranks inherit Slurm's variables.
const LAUNCHERS: [Variables; 7] = [
    Variables {
        rank: "OMPI_COMM_WORLD_RANK",
        size: "OMPI_COMM_WORLD_SIZE",
        may_lack_size: false,
        job: &[
            "PMIX_NAMESPACE",
            "OMPI_MCA_ess_base_jobid",
            "OMPI_MCA_orte_precondition_transports",
        ],
        local_size: "OMPI_COMM_WORLD_LOCAL_SIZE",
    },
    Variables {
        rank: "FLUX_TASK_RANK",
        size: "FLUX_JOB_SIZE",
        may_lack_size: false,
        job: &["FLUX_JOB_ID"],
        local_size: "",
    },
    // The `aprun` of Cray XC.
    Variables {
        rank: "ALPS_APP_PE",
        size: "PMI_SIZE",
        may_lack_size: true,
        job: &["ALPS_APP_ID", "PALS_APID"],
        local_size: "PALS_LOCAL_SIZE",
    },
    Variables {
        rank: SLURM_RANK,
        size: "SLURM_STEP_NUM_TASKS",
        may_lack_size: false,
        job: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
        local_size: "SLURM_STEP_TASKS_PER_NODE",
    },
    // The `mpiexec` and `aprun` of Cray EX.
    Variables {
        rank: "PALS_RANKID",
        size: "PMI_SIZE",
        may_lack_size: true,
        job: &["PALS_APID"],
        local_size: "PALS_LOCAL_SIZE",
    },
    // MPICH's mpiexec gives a job no name, so two of them at once need a folder each.
    Variables {
        rank: "PMI_RANK",
        size: "PMI_SIZE",
        may_lack_size: false,
        job: &["SLURM_JOB_ID", "PBS_JOBID"],
        local_size: "MPI_LOCALNRANKS",
    },
    // MVAPICH's `mpirun_rsh`.
    Variables {
        rank: "MV2_COMM_WORLD_RANK",
        size: "MV2_COMM_WORLD_SIZE",
        may_lack_size: false,
        job: &["SLURM_JOB_ID", "PBS_JOBID"],
        local_size: "MV2_COMM_WORLD_LOCAL_SIZE",
    },
];

const SLURM_RANK: &str = "SLURM_PROCID";
/// The rank variables that `srun` may set, depending on its `--mpi`.
const SET_BY_SRUN: [&str; 3] = [SLURM_RANK, "PMI_RANK", "PALS_RANKID"];

#[derive(Debug, PartialEq)]
pub(super) struct Launcher {
    pub rank: usize,
    pub size: Option<usize>,
    is_on_one_host: bool,
    job: u64,
}

/// This process's rank and the job's size, if a launcher gave both.
pub(crate) fn launcher() -> Option<(usize, usize)> {
    Launcher::detect().and_then(|launcher| Some((launcher.rank, launcher.size?)))
}

pub(crate) fn launched_rank() -> Option<usize> {
    Launcher::detect().map(|launcher| launcher.rank)
}

/// Whether this process was started from the shell of `srun --pty`. That shell is task 0 of a step
/// whose other tasks do not run this program.
fn is_under_slurm_shell(variable: impl Fn(&str) -> Option<String>) -> bool {
    let task = variable("SLURM_TASK_PID").and_then(|pid| pid.trim().parse::<u32>().ok());
    // A task of a nested `srun` inherits `SLURM_PTY_PORT` too, but its stdin is a pipe.
    let has_pipe = |pid| {
        fs::metadata(format!("/proc/{pid}/fd/0")).is_ok_and(|input| input.file_type().is_fifo())
    };
    variable("SLURM_PTY_PORT").is_some()
        && variable(SLURM_RANK).is_some_and(|rank| rank.trim() == "0")
        && !task.is_some_and(|pid| pid == std::process::id() || has_pipe(pid))
}

impl Launcher {
    pub fn detect() -> Option<Self> {
        Self::from_variables(|name| env::var(name).ok())
    }

    fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let number = |name| variable(name)?.trim().parse::<usize>().ok();
        // MPICH's Hydra starts its proxies with srun, so its ranks inherit a proxy's Slurm rank.
        let is_hydra = variable("MPI_LOCALNRANKS").is_some();
        let is_inherited = |rank| match is_hydra {
            true => rank == SLURM_RANK,
            false => SET_BY_SRUN.contains(&rank) && is_under_slurm_shell(&variable),
        };
        let mut launchers = LAUNCHERS.iter().filter(|it| !is_inherited(it.rank));
        launchers.find_map(|names| {
            let (rank, size) = (number(names.rank)?, number(names.size));
            let mut job = DefaultHasher::new();
            names
                .job
                .iter()
                .for_each(|name| variable(name).hash(&mut job));
            let is_on_one_host = size.is_some() && number(names.local_size) == size;
            size.map_or(names.may_lack_size, |size| rank < size)
                .then_some(Self {
                    rank,
                    size,
                    is_on_one_host,
                    job: job.finish(),
                })
        })
    }

    fn rendezvous_path(&self) -> PathBuf {
        let folder = env::var_os("MUSLIN_RENDEZVOUS").unwrap_or(".".into());
        PathBuf::from(folder).join(format!(".muslin-{:016x}", self.job))
    }

    /// Writes the rendezvous file, which is removed when the result is dropped.
    pub fn write_rendezvous(&self, contents: &RendezvousFile) -> Result<TempPath, String> {
        let path = self.rendezvous_path();
        let write = || {
            let mut draft = NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
            draft.write_all(&serde_json::to_vec(contents)?)?;
            draft.as_file().sync_all()?;
            draft.persist(&path)?;
            TempPath::try_from_path(&path)
        };
        write().map_err(|error| format!("cannot write {}: {error}. {ADVICE}", path.display()))
    }

    pub fn read_rendezvous(&self) -> Result<RendezvousFile, String> {
        let path = self.rendezvous_path();
        let read = || -> io::Result<_> {
            // NFS remembers that a file was absent until its folder is opened again.
            let _ = path.parent().map(fs::read_dir);
            Ok(serde_json::from_reader(io::BufReader::new(
                File::open(&path)?.take(4096),
            ))?)
        };
        read().map_err(|error| format!("cannot read {}: {error}. {ADVICE}", path.display()))
    }

    /// The one address at which rank 0 listens.
    pub fn own_ip(&self, bind: Option<&str>) -> Result<IpAddr, String> {
        let lookup = |host: &str| -> Vec<_> {
            let addresses = (host, 0).to_socket_addrs().into_iter().flatten();
            addresses.map(|address| address.ip()).collect()
        };
        // An address in libfabric's own form, such as `fi_addr_efa://…`, is for the provider alone.
        if let Some(host) = bind.filter(|bind| !bind.contains("://")) {
            let unknown = || format!("cannot bind `{host}`: it is no IP address or known host");
            return lookup(host).first().copied().ok_or_else(unknown);
        }
        if self.is_on_one_host {
            return Ok(Ipv4Addr::LOCALHOST.into());
        }
        let mut interfaces = if_addrs::get_if_addrs().unwrap_or_default();
        interfaces.retain(|interface| interface.ip().is_ipv4() && !interface.is_loopback());
        // A new interface may carry traffic before the kernel marks it as running.
        interfaces.sort_by_key(|interface| !interface.is_oper_up());
        let own: Vec<_> = interfaces.iter().map(if_addrs::Interface::ip).collect();
        let named = lookup(&rustix::system::uname().nodename().to_string_lossy());
        let chosen = named.iter().find(|ip| own.contains(ip)).or(own.first());
        chosen
            .copied()
            .ok_or("this host has no address but loopback; give the one to bind".into())
    }
}

const ADVICE: &str =
    "Start the job in a folder that all hosts share, or name one in MUSLIN_RENDEZVOUS";

#[derive(Serialize, Deserialize)]
pub(super) struct RendezvousFile {
    pub address: SocketAddr,
    /// A client must show this, which proves that it could read the file.
    pub secret: String,
}

impl RendezvousFile {
    pub fn new(address: SocketAddr) -> Result<Self, String> {
        let mut bytes = [0; 16];
        let random = getrandom(&mut bytes, GetRandomFlags::empty());
        random.map_err(|error| format!("cannot make a secret: {error}"))?;
        Ok(Self {
            address,
            secret: format!("{:032x}", u128::from_ne_bytes(bytes)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launcher(variables: &str) -> Option<(usize, Option<usize>, bool)> {
        let variable = |name: &str| {
            let mut pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            pairs
                .find(|pair| pair.0 == name)
                .map(|pair| pair.1.to_owned())
        };
        Launcher::from_variables(variable)
            .map(|found| (found.rank, found.size, found.is_on_one_host))
    }

    #[test]
    fn the_innermost_launcher_gives_the_rank() {
        let step = "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_TASKS_PER_NODE=1(x2)";
        assert_eq!(launcher(step), Some((1, Some(2), false)));
        let open_mpi = "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=4";
        assert_eq!(
            launcher(&format!("{step} {open_mpi}")),
            Some((3, Some(4), true))
        );
        let mpich = "PMI_RANK=2 PMI_SIZE=4 MPI_LOCALNRANKS=2";
        assert_eq!(
            launcher(&format!("{step} {mpich}")),
            Some((2, Some(4), false))
        );
    }

    #[test]
    fn rank_0_listens_at_the_address_to_bind_or_nowhere() {
        let launcher = Launcher {
            rank: 0,
            size: Some(2),
            is_on_one_host: true,
            job: 0,
        };
        let ip = |bind| launcher.own_ip(Some(bind)).map(|ip| ip.to_string());
        assert_eq!(ip("127.0.0.2").unwrap(), "127.0.0.2");
        assert_eq!(ip("fi_addr_efa://x").unwrap(), "127.0.0.1");
        // No resolver is asked about a name with a NUL in it.
        assert!(ip("no\0host").unwrap_err().starts_with("cannot bind `no"));
    }

    #[test]
    fn the_shell_of_srun_pty_is_not_a_launch() {
        let shell = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2 SLURM_PTY_PORT=4 PMI_RANK=0 PMI_SIZE=2";
        assert_eq!(launcher(shell), None);
        let open_mpi = "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=4";
        assert_eq!(
            launcher(&format!("{shell} {open_mpi}")),
            Some((0, Some(4), false))
        );
        // A further srun, of this program or of a script that runs it.
        let as_task = |pid: u32| launcher(&format!("{shell} SLURM_TASK_PID={pid}"));
        assert_eq!(as_task(std::process::id()), Some((0, Some(2), false)));
        let mut script = std::process::Command::new("cat");
        let mut script = script.stdin(std::process::Stdio::piped()).spawn().unwrap();
        assert_eq!(as_task(script.id()), Some((0, Some(2), false)));
        script.wait().unwrap();
    }

    #[test]
    fn some_launchers_tell_only_the_rank() {
        assert_eq!(launcher("ALPS_APP_PE=1"), Some((1, None, false)));
        assert_eq!(launcher("PALS_RANKID=3"), Some((3, None, false)));
        let pals = "PALS_RANKID=1 PMI_SIZE=2 PALS_LOCAL_SIZE=2";
        assert_eq!(launcher(pals), Some((1, Some(2), true)));
        let flux = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 FLUX_TASK_RANK=2 FLUX_JOB_SIZE=3";
        assert_eq!(launcher(flux), Some((2, Some(3), false)));
    }

    #[test]
    fn a_batch_script_is_not_a_launch() {
        assert_eq!(
            launcher("SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_JOB_ID=7"),
            None
        );
        assert_eq!(launcher("PMI_RANK=2 PMI_SIZE=2"), None);
    }
}
