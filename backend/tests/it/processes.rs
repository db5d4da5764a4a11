//! Ranks as child processes. A child joins the first run that it reaches, so each test has one.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use muslin_backend::command::unguarded_in_children;
use muslin_transport::{
    Addr, Blame, Caps, Finding, Hints, Job, Op, Outcome, Progress, Report, Result,
};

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

/// Rank 1 dies with an endpoint open, while rank 0 waits for it.
async fn rank_1_dies(job: Job, die: impl Fn()) -> Result {
    let _endpoint = job.open(Caps::MSG).await?;
    if job.rank() == 1 {
        assert!(has_shm_files(&std::process::id().to_string()));
        job.observe("pid", std::process::id());
        die();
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
        .run(|job| rank_1_dies(job, || signal(std::process::id(), libc::SIGKILL)));
    ends_with(
        &report,
        Outcome::Error,
        "crash",
        "rank 1 was killed by signal: 9",
    );
    assert_eq!(report.observed("died"), Some("crash"));
    assert_eq!(finding(&report, "crash").blame, Blame::Unspecified);
    assert!(!has_shm_files(report.observed("pid").unwrap()));
}

#[test]
#[ignore = "needs libfabric: shm"]
fn an_abort_is_told_from_a_crash() {
    let report = on("shm")
        .processes(this_test())
        .run(|job| rank_1_dies(job, || std::process::abort()));
    assert_eq!(
        (report.outcome, report.observed("died")),
        (Outcome::Error, Some("abort"))
    );
    is_blamed(
        &report,
        Blame::Unspecified,
        "(SIGABRT)",
        "outside any libfabric call",
    );
}

#[track_caller]
fn is_blamed(report: &Report, blame: Blame, signal: &str, place: &str) {
    ends_with(report, Outcome::Error, "crash", signal);
    ends_with(report, Outcome::Error, "crash", place);
    assert_eq!(finding(report, "crash").blame, blame, "{report}");
}

/// Rank 1 polls without pause, so it is mostly inside libfabric, while another thread acts.
async fn polling_beside(job: Job, act: fn()) -> Result {
    let endpoint = job.open(Caps::MSG).await?;
    if job.rank() == 0 {
        return job.barrier().await;
    }
    std::thread::spawn(act);
    endpoint.rx_cq()?.next().await.map(drop)
}

#[test]
#[ignore = "needs libfabric: tcp;ofi_rxm"]
fn a_crash_on_the_programs_other_thread_is_not_the_providers() {
    let runner = on("tcp-rxm").processes(this_test());
    let report = runner.run(|job| polling_beside(job, || std::process::abort()));
    is_blamed(
        &report,
        Blame::Unspecified,
        "(SIGABRT)",
        "a thread other than the rank's",
    );
}

#[test]
#[ignore = "needs libfabric: tcp;ofi_rxm"]
fn a_signal_from_another_process_is_not_the_providers() {
    let report = on("tcp-rxm").processes(this_test()).run(|job| {
        polling_beside(job, || {
            let script = format!("kill -SEGV {}", std::process::id());
            let _ = Command::new("sh").args(["-c", &script]).status();
        })
    });
    is_blamed(&report, Blame::Unspecified, "(SIGSEGV)", "which process");
}

#[test]
#[ignore = "needs libfabric: tcp;ofi_rxm"]
fn a_crash_on_a_thread_of_the_provider_is_the_providers() {
    let report = on("tcp-rxm")
        .ranks(1)
        .processes(this_test())
        .run(|job| async move {
            let threads = || -> BTreeSet<i32> {
                let tasks = std::fs::read_dir("/proc/self/task").unwrap();
                tasks
                    .map(|it| it.unwrap().file_name().to_str().unwrap().parse().unwrap())
                    .collect()
            };
            let (before, mut hints) = (threads(), Hints::new(Caps::MSG));
            hints.progress = Some(Progress::Auto);
            let _endpoint = job.open(hints).await?;
            let progress_thread = *threads().difference(&before).next().unwrap();
            // SAFETY: it touches no memory.
            unsafe {
                libc::syscall(
                    libc::SYS_tgkill,
                    std::process::id(),
                    progress_thread,
                    libc::SIGABRT,
                )
            };
            std::future::pending().await
        });
    is_blamed(
        &report,
        Blame::Provider,
        "(SIGABRT)",
        "a thread that libfabric started",
    );
}

#[test]
#[ignore = "needs libfabric: shm"]
fn a_stack_overflow_still_ends_as_rust_ends_it() {
    fn descend(depth: u64) -> u64 {
        let frame = std::hint::black_box([depth; 512]);
        if frame[0] == u64::MAX {
            0
        } else {
            descend(depth + 1) + frame[1]
        }
    }
    let report = on("shm")
        .processes(this_test())
        .run(|job| rank_1_dies(job, || _ = descend(0)));
    is_blamed(
        &report,
        Blame::Unspecified,
        "(SIGABRT)",
        "outside any libfabric call",
    );
}

#[test]
#[ignore = "needs libfabric: shm"]
fn a_suspended_rank_is_given_up_within_the_timeout() {
    let runner = on("shm")
        .processes(this_test())
        .hang_after(Duration::from_secs(1));
    let report = runner.run(|job| rank_1_dies(job, || signal(std::process::id(), libc::SIGSTOP)));
    let words = "rank 1 was suspended by a signal, and did not resume within 2s";
    ends_with(&report, Outcome::Error, "lost", words);
    assert!(!is_running(report.observed("pid").unwrap()));
}

#[test]
#[ignore = "needs libfabric: shm"]
fn an_interrupt_blames_nobody_for_computing() {
    // The signal goes to the whole parent process, so this test needs one of its own.
    if role().is_none() {
        assert!(text_of(again_as("parent", &[]).output().unwrap()).contains("1 passed"));
        return;
    }
    let runner = on("shm").processes(this_test()).stop_on_interrupt();
    let report = runner.run(|job| {
        rank_1_dies(job, || {
            signal(std::os::unix::process::parent_id(), libc::SIGTERM);
            std::thread::sleep(Duration::MAX);
        })
    });
    ends_with(&report, Outcome::Error, "interrupted", "");
    let is_neutral =
        |it: &Finding| it.blame == Blame::Unspecified && !["hang", "spin"].contains(&&*it.kind);
    assert!(report.findings.iter().all(is_neutral), "{report}");
}

#[test]
#[ignore = "needs libfabric: shm"]
fn a_rank_that_ignores_the_end_is_killed() {
    let runner = on("shm")
        .processes(this_test())
        .hang_after(Duration::from_secs(1));
    let report = runner.run(|job| rank_1_dies(job, || std::thread::sleep(Duration::MAX)));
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
    let report =
        unguarded_in_children(on("tcp-rxm").processes(this_test())).run(|job| async move {
            job.open(Caps::MSG)
                .await?
                .post(&Op::inject(b"x", Addr(1 << 40)))
        });
    is_blamed(&report, Blame::Provider, "(SIGSEGV)", "inside fi_inject");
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
