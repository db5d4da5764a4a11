//! Ranks as child processes. A child plays the first run that it reaches, so each test has one.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Child;
use std::time::Duration;

use muslin_backend::command::sacrificial;
use muslin_transport::{Addr, Blame, Caps, Job, Op, Outcome, Result};

use crate::support::{
    again_as, ends_with, eventually, finding, on, passes, ring, role, text_of, this_test,
};

fn has_shm_files(pid: &str) -> bool {
    let mut names = std::fs::read_dir("/dev/shm")
        .unwrap()
        .map(|file| file.unwrap().file_name());
    names.any(|name| name.to_string_lossy().starts_with(&format!("{pid}:")))
}

fn is_running(pid: &str) -> bool {
    std::fs::read_to_string(Path::new("/proc").join(pid).join("stat"))
        .is_ok_and(|stat| !stat.contains(") Z "))
}

fn signal(pid: u32, signal: i32) {
    // SAFETY: it touches no memory.
    assert_eq!(unsafe { libc::kill(pid as i32, signal) }, 0);
}

/// Rank 1 meets its fate with an endpoint open, while rank 0 waits for it.
async fn doomed(job: Job, fate: impl Fn()) -> Result {
    let _endpoint = job.open(Caps::MSG).await?;
    if job.rank() == 1 {
        assert!(has_shm_files(&std::process::id().to_string()));
        job.observe("pid", std::process::id());
        fate();
    }
    job.barrier().await
}

#[test]
#[ignore = "needs libfabric: shm"]
fn each_rank_is_a_process_with_its_parents_settings() {
    let seed = if muslin_backend::Libfabric::is_child() {
        0
    } else {
        9
    };
    let report = passes(
        on("shm").ranks(3).seed(seed).processes(this_test()),
        |job| async move {
            let pids = job.exchange(&std::process::id().to_ne_bytes()).await?;
            assert!(pids[0] != pids[1] && job.seed() == 9);
            ring(job).await
        },
    );
    assert_eq!(report.observed("rank2"), Some("1"));
}

#[test]
#[ignore = "needs libfabric: shm"]
fn a_killed_rank_keeps_its_observations_and_leaves_no_files() {
    let report = on("shm")
        .processes(this_test())
        .run(|job| doomed(job, || signal(std::process::id(), libc::SIGKILL)));
    ends_with(
        &report,
        Outcome::Error,
        "crash",
        "rank 1 was killed by signal: 9",
    );
    assert_eq!(report.observed("died"), Some("crash"));
    assert!(!has_shm_files(report.observed("pid").unwrap()));
}

#[test]
#[ignore = "needs libfabric: shm"]
fn an_abort_is_told_from_a_crash() {
    let report = on("shm")
        .processes(this_test())
        .run(|job| doomed(job, || std::process::abort()));
    assert_eq!(
        (report.outcome, report.observed("died")),
        (Outcome::Error, Some("abort"))
    );
}

#[test]
#[ignore = "needs libfabric: shm"]
fn a_rank_that_ignores_the_end_is_killed() {
    let runner = on("shm")
        .processes(this_test())
        .hang_after(Duration::from_secs(1));
    let report = runner.run(|job| doomed(job, || std::thread::sleep(Duration::MAX)));
    ends_with(&report, Outcome::Hang, "spin", "rank 1 was told to stop");
    assert!(!is_running(report.observed("pid").unwrap()));
}

#[test]
#[ignore = "needs libfabric: shm"]
fn a_provider_that_spins_is_stuck() {
    let runner = on("shm")
        .processes(this_test())
        .hang_after(Duration::from_secs(1));
    let report = runner.run(|job| async move {
        // shm never stops copying a large message that does not fit.
        let endpoint = job.open(Caps::MSG).await?;
        match job.rank() {
            0 => endpoint
                .send(&endpoint.buffer(1 << 20)?, Addr::rank(1))
                .await
                .map(drop),
            _ => endpoint.recv(&endpoint.buffer(4096)?).await.map(drop),
        }
    });
    ends_with(
        &report,
        Outcome::Hang,
        "stuck",
        "rank 1 never returned from fi_cq_read",
    );
    assert_eq!(
        (finding(&report, "stuck").blame, report.observed("died")),
        (Blame::Provider, Some("hang"))
    );
}

#[test]
#[ignore = "needs libfabric: tcp;ofi_rxm"]
fn without_guards_an_unknown_address_crashes_the_child() {
    let report = sacrificial(on("tcp-rxm").processes(this_test())).run(|job| async move {
        job.open(Caps::MSG)
            .await?
            .post(&Op::inject(b"x", Addr(1 << 40)))
    });
    ends_with(&report, Outcome::Error, "crash", "SIGSEGV");
}

#[test]
#[ignore = "needs libfabric: shm"]
fn arguments_that_miss_the_run_are_an_error() {
    let report = on("shm").processes(["--exact", "no_such_test"]).run(ring);
    ends_with(
        &report,
        Outcome::Error,
        "launch",
        "before it reached the run",
    );
}

/// Starts a job that never ends, and returns it with the id of one of its ranks.
fn endless_job() -> Option<(Child, String)> {
    if role().is_some() {
        let runner = on("shm").processes(this_test()).stop_on_interrupt();
        let report = runner.run(|job| async move {
            let _endpoint = job.open(Caps::MSG).await?;
            job.observe("pid", std::process::id());
            job.barrier().await?;
            let line = format!("{}\n", std::process::id());
            std::io::stderr().write_all(line.as_bytes()).unwrap();
            job.sleep(Duration::from_secs(100)).await;
            Ok(())
        });
        ends_with(&report, Outcome::Error, "interrupted", "");
        assert!(report.observed("pid").is_some());
        return None;
    }
    let mut parent = again_as("parent", &[]).spawn().unwrap();
    let mut lines = BufReader::new(parent.stderr.as_mut().unwrap())
        .lines()
        .map(Result::unwrap);
    let pid = lines.find(|line| line.parse::<u32>().is_ok()).unwrap();
    assert!(has_shm_files(&pid));
    Some((parent, pid))
}

#[test]
#[ignore = "needs libfabric: shm"]
fn children_do_not_outlive_a_killed_parent() {
    if let Some((mut parent, pid)) = endless_job() {
        parent.kill().and(parent.wait()).unwrap();
        eventually("the rank has gone", || !is_running(&pid));
        assert!(!has_shm_files(&pid));
    }
}

#[test]
#[ignore = "needs libfabric: shm"]
fn an_interrupt_gives_the_report_so_far() {
    if let Some((parent, pid)) = endless_job() {
        signal(parent.id(), libc::SIGINT);
        assert!(text_of(parent.wait_with_output().unwrap()).contains("1 passed"));
        assert!(!is_running(&pid) && !has_shm_files(&pid));
    }
}
