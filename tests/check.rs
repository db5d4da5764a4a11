//! `Check`, as a user's test uses it.

use std::process::Command;
use std::time::Duration;

use muslin::{Addr, Caps, Check, Job, Result, Target};

async fn one_message(job: Job) -> Result {
    let endpoint = job.open(Caps::MSG).await?;
    let buffer = endpoint.buffer(8)?;
    match job.rank() {
        0 => endpoint.send(&buffer, Addr::rank(1)).await?,
        _ => endpoint.recv(&buffer).await?,
    };
    endpoint.barrier().await
}

#[test]
#[should_panic(expected = "is lost")]
fn a_failure_panics_with_its_story() {
    let check = Check::on(["tcp-rxm-1.17", "ideal"]).seeds(0..200);
    check.run(one_message);
    check.fault("lost-completion").run(one_message);
}

#[test]
#[should_panic(expected = "at least one model and one seed")]
fn a_check_of_nothing_does_not_pass() {
    Check::on(["ideal"]).seeds(0..0).run(one_message);
}

#[test]
#[cfg(unix)]
fn the_printed_command_replays_the_failure() {
    const TEST: &str = "a_failure_panics_with_its_story";
    let stderr = |command: &mut Command| {
        let output = command.arg("--nocapture").output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    let binary = std::env::current_exe().unwrap();
    let found = stderr(Command::new(&binary).args(["--exact", TEST]));
    let printed = found.lines().find(|line| line.contains("MUSLIN_REPLAY="));
    let (variable, arguments) = printed
        .unwrap()
        .split_once(" cargo test -p muslin -- ")
        .unwrap();

    let page = found
        .lines()
        .find(|line| line.ends_with(".html"))
        .unwrap()
        .trim();
    assert!(
        std::fs::read_to_string(page)
            .unwrap()
            .contains("lost-completion")
    );

    // This binary stands in for Cargo, which is busy running it.
    let line = format!("{variable} \"$0\" {arguments} \"$1\"");
    let replayed = stderr(Command::new("sh").args(["-c", &line]).arg(&binary));
    assert!(replayed.contains("This is the saved run"), "{replayed}");
    let digest = |text: &str| {
        text.lines()
            .find(|line| line.contains(", digest "))
            .map(str::to_owned)
    };
    assert_eq!(digest(&replayed).unwrap(), digest(&found).unwrap());
}

#[test]
#[should_panic(expected = "buffer-reused")]
fn a_finding_that_blames_the_program_fails_on_strict() {
    Check::on(["strict"]).seeds(0..20).run(async |job: Job| {
        let endpoint = job.open(Caps::MSG).await?;
        let buffer = endpoint.buffer(8)?;
        if job.rank() == 0 {
            let send = endpoint.send(&buffer, Addr::rank(1));
            buffer.write_u64(0, 1)?;
            send.await?;
        } else {
            endpoint.recv(&buffer).await?;
        }
        endpoint.barrier().await
    });
}

async fn tick_for_ever(job: Job) -> Result {
    loop {
        job.sleep(Duration::from_millis(100)).await;
    }
}

#[test]
#[should_panic(expected = "Seed 3 fails")]
fn a_run_that_never_ends_fails_with_its_seed() {
    Check::on(["ideal"]).seeds(3..9).run(tick_for_ever);
}

#[test]
fn a_target_has_its_hang_after_on_a_model_too() {
    let target: Target = "sim:ideal".parse().unwrap();
    let report = target.hang_after(Duration::from_secs(2)).run(tick_for_ever);
    assert!(report.findings[0].message.contains("last 2s"), "{report}");
}
