//! Each MPI starts on the fabric with no settings, and sees the simulated hosts.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::Mutex;

use super::{Run, run};
use crate::command::{assert_holds, ended};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mpi {
    OpenMpi4,
    OpenMpi5,
    Mpich,
    Intel,
}

pub const EVERY_MPI: [Mpi; 4] = [Mpi::OpenMpi4, Mpi::OpenMpi5, Mpi::Mpich, Mpi::Intel];

/// Where `.ci/install` has put a package from conda-forge.
pub fn installed(name: &str) -> String {
    let folder = std::env::var("MUSLIN_SOFTWARE").expect("MUSLIN_SOFTWARE, as .ci/install sets it");
    format!("{folder}/{name}")
}

impl Mpi {
    fn prefix(self) -> String {
        match self {
            Self::OpenMpi4 => "/usr".into(),
            Self::OpenMpi5 => installed("openmpi-5"),
            Self::Mpich => installed("mpich"),
            Self::Intel => installed("intel-mpi"),
        }
    }

    pub fn launcher(self) -> String {
        self.prefix() + "/bin/mpiexec"
    }

    /// Builds tests/c/mpi_jobs.c, once.
    fn jobs(self) -> String {
        static BUILT: Mutex<BTreeSet<Mpi>> = Mutex::new(BTreeSet::new());
        let binary = format!("{}/mpi_jobs-{self:?}", env!("CARGO_TARGET_TMPDIR"));
        let mut built = BUILT.lock().unwrap();
        if built.insert(self) {
            let mut compiler = Command::new(if self == Self::OpenMpi4 {
                "mpicc"
            } else {
                "cc"
            });
            let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/c/mpi_jobs.c");
            compiler.args(["-g", "-pthread", source, "-o", &binary]);
            if self != Self::OpenMpi4 {
                // Intel's package has no headers, and shares MPICH's ABI.
                let headers = if self == Self::Intel {
                    Self::Mpich
                } else {
                    self
                }
                .prefix();
                let libraries = self.prefix() + "/lib";
                compiler.args(["-I", &(headers + "/include"), "-L", &libraries, "-lmpi"]);
                compiler.arg(format!("-Wl,-rpath,{libraries}"));
            }
            ended(&mut compiler, 0);
        }
        binary
    }

    pub fn command(self, ranks: usize, job: &str) -> String {
        format!("{} -n {ranks} {} {job}", self.launcher(), self.jobs())
    }

    #[track_caller]
    pub fn run(self, options: &str, ranks: usize, job: &str, status: i32) -> Run {
        run(options, &self.command(ranks, job), status)
    }
}

#[test]
#[ignore = "needs libfabric: every MPI"]
fn every_mpi_sees_the_simulated_hosts_and_repeats() {
    assert_every_mpi_sees_and_repeats(3);
}

#[test]
#[ignore = "needs libfabric: every MPI"]
fn slow_every_mpi_repeats_with_a_host_for_each_rank_and_with_threads() {
    assert_every_mpi_sees_and_repeats(1);
    for mpi in EVERY_MPI {
        mpi.run("--on sim:efa --verify", 4, "threads", 0);
    }
}

fn assert_every_mpi_sees_and_repeats(each: usize) {
    for mpi in EVERY_MPI {
        let options = format!("--on sim:efa --ranks-per-host {each} --verify");
        let run = mpi.run(&options, 4, "everything", 0);
        assert_eq!(
            run.stdout,
            format!("{each} on a host\neverything passed\n"),
            "{mpi:?}"
        );
        assert!(
            !run.has("bypass") && !run.has("not-replayable"),
            "{}",
            run.stderr
        );
    }
}

#[test]
#[ignore = "needs libfabric: every MPI"]
fn messages_and_windows_take_the_fabrics_time() {
    let folder = tempfile::tempdir().unwrap();
    let model = folder.path().join("far.toml");
    let text = "format = 2\nname = 'far'\nextends = 'ideal'\n[timing]\nbasis = 'Made up.'\npoll = '20ns'\n\
        connect = '0ns'\nnetwork = [{ overhead = '80ns', latency = '5ms' }]";
    std::fs::write(&model, text).unwrap();
    for mpi in EVERY_MPI {
        let run = mpi.run(&format!("--on sim:{}", model.display()), 2, "distance", 0);
        let figures = run.stdout.lines().filter_map(|line| line.split_once(": "));
        let figures: Vec<u32> = figures.map(|it| it.1.parse().unwrap()).collect();
        assert!(
            figures.len() == 2 && figures.iter().all(|it| (5..40).contains(it)),
            "{mpi:?}: {figures:?}"
        );
    }
}

#[test]
#[ignore = "needs libfabric: every MPI"]
fn scripts_may_start_the_launcher_and_the_ranks() {
    let folder = tempfile::tempdir().unwrap();
    let [outer, inner] = ["job.sh", "rank.sh"].map(|name| folder.path().join(name));
    std::fs::write(
        &inner,
        "job=$(echo COLLECTIVES | tr A-Z a-z)\nexec \"$1\" $job\n",
    )
    .unwrap();
    for mpi in EVERY_MPI {
        let line = format!(
            "{} -n 2 bash {} {}\n",
            mpi.launcher(),
            inner.display(),
            mpi.jobs()
        );
        std::fs::write(&outer, line.repeat(2)).unwrap();
        let run = run("--on sim:efa", &format!("sh {}", outer.display()), 0);
        assert_eq!(run.stdout, "collectives passed\n".repeat(2), "{mpi:?}");
    }
}

#[test]
#[ignore = "needs libfabric: Open MPI 5"]
fn windows_that_bypass_the_fabric_are_reported() {
    let run = Mpi::OpenMpi5.run("--on sim:tcp-rxm-2.6", 2, "windows", 0);
    assert_holds(
        &run.stderr,
        &[
            "bypass",
            "their windows used TCP sockets",
            "MPI_Win_allocate",
        ],
    );
}

#[test]
#[ignore = "needs libfabric: every MPI"]
fn slow_jobs_with_shared_memory_run_side_by_side() {
    for mpi in EVERY_MPI {
        let options = "--on sim:efa --ranks-per-host 2 --seeds 0..4 --jobs 4";
        assert_eq!(mpi.run(options, 4, "everything", 0).report["failures"], 0);
    }
}

#[test]
#[ignore = "needs libfabric: every MPI"]
fn slow_every_mpi_passes_on_the_models_that_it_accepts() {
    let common = "sim:efa,gni,psm2,ideal,strict,tcp-2.6,verbs-rxm,udp-rxd-2.6";
    for mpi in EVERY_MPI {
        let more = match mpi {
            Mpi::Intel => "shm-2.6",
            Mpi::Mpich => "cxi,tcp-rxm-1.17,tcp-rxm-2.6,shm-2.6",
            _ => "cxi,tcp-rxm-1.17,tcp-rxm-2.6",
        };
        mpi.run(
            &format!("--on {common},{more} --verify"),
            4,
            "everything",
            0,
        );
    }
}

#[test]
#[ignore = "needs libfabric: MPICH"]
fn slow_256_ranks_finish_their_collectives() {
    let run = Mpi::Mpich.run("--on sim:cxi", 256, "collectives", 0);
    assert_eq!(run.stdout, "collectives passed\n");
}
