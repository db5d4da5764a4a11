//! Programs that would never end get a report, and long ones are left alone.

use std::future::poll_fn;
use std::pin::pin;
use std::process::Command;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use muslin_sim::{Replay, Sim};
use muslin_transport::*;

use crate::sim;

const TICK: Duration = Duration::from_millis(100);
const SOURCE: &str = include_str!("endless.rs");

/// A limit that is quick to reach.
fn limited(model: &str) -> Sim {
    sim(model).max_operations(100_000)
}

/// The report's first finding is of this kind, and at the line that ends with this marker.
#[track_caller]
fn assert_hangs(report: &Report, kind: &str, marker: &str, words: &str) {
    let is_marked = |line: &str| line.ends_with(&format!("// {marker}"));
    let site = format!(
        "endless.rs:{}",
        SOURCE.lines().position(is_marked).unwrap() + 1
    );
    let first = &report.findings[0];
    assert_eq!(
        (report.outcome, &*first.kind),
        (Outcome::Hang, kind),
        "{report}"
    );
    assert!(first.site.as_ref().unwrap().ends_with(&site), "{report}");
    assert!(first.message.contains(words), "{report}");
}

/// Gives `None` if the time runs out first.
async fn within<T>(timer: impl Future<Output = ()>, work: impl Future<Output = T>) -> Option<T> {
    let (mut timer, mut work) = (pin!(timer), pin!(work));
    poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Ready(value) => Poll::Ready(Some(value)),
        Poll::Pending => timer.as_mut().poll(cx).map(|()| None),
    })
    .await
}

/// Rank 1 waits with a timeout that it starts again and again. Rank 0 sends after `delay`, if ever.
async fn tick(job: Job, delay: Option<Duration>) -> Result {
    let endpoint = job.open(Caps::MSG).await?;
    let buffer = endpoint.buffer(8)?;
    if job.rank() == 1 {
        let mut receive = endpoint.recv(&buffer);
        while within(job.sleep(TICK), &mut receive).await.is_none() {} // tick
    } else if let Some(delay) = delay {
        job.sleep(delay).await;
        endpoint.send(&buffer, Addr::rank(1)).await?;
    }
    endpoint.barrier().await
}

#[test]
fn a_timer_that_ticks_for_ever_is_a_hang_under_the_default_limits() {
    let report = sim("tcp-rxm-1.17").run(|job| tick(job, None));
    assert_hangs(
        &report,
        "livelock",
        "tick",
        "Nothing was delivered in the last 3600s",
    );
    assert!(
        report.findings[1]
            .message
            .contains("No message is on its way"),
        "{report}"
    );
}

#[test]
fn hang_after_is_virtual_time_on_a_model() {
    let late = |job| tick(job, Some(Duration::from_secs(20)));
    assert!(sim("ideal").run(late).is_ok());
    let impatient = sim("ideal").hang_after(Duration::from_secs(5));
    assert_hangs(&impatient.run(late), "livelock", "tick", "last 5s");
    let saved = impatient.shrink(late).unwrap().to_toml();
    let replayed = Replay::from_toml(&saved, "saved").unwrap().run(late);
    assert_eq!(
        (replayed.report.outcome, replayed.divergence),
        (Outcome::Hang, None)
    );
}

#[test]
fn long_sleeps_are_no_hang() {
    let report = sim("ideal").run(async |job: Job| {
        for _ in 0..7200 {
            job.sleep(Duration::from_secs(1)).await;
        }
        job.sleep(Duration::from_secs(86_400)).await;
        job.barrier().await
    });
    assert!(report.is_ok(), "{report}");
}

/// Rank 0 resends until it is acknowledged. Rank 1 takes each copy, and answers with the wrong tag.
async fn resend(job: Job, pause: Duration) -> Result {
    let endpoint = job.open(Caps::TAGGED).await?;
    let buffer = endpoint.buffer(8)?;
    while job.rank() == 1 {
        endpoint.trecv(&buffer, 1).await?;
        endpoint.tsend(&buffer, Addr::rank(0), 3).await?;
    }
    let mut answer = endpoint.trecv(&buffer, 2);
    loop {
        endpoint.tsend(&buffer, Addr::rank(1), 1).await?;
        let timer = job.sleep(pause); // resend
        if within(timer, &mut answer).await.is_some() {
            return Ok(());
        }
    }
}

#[test]
fn resending_for_ever_is_a_hang_although_each_copy_arrives() {
    let slow = limited("ideal").run(|job| resend(job, Duration::from_secs(10)));
    assert_hangs(&slow, "livelock", "resend", "has not ended");
    let fast = limited("ideal").run(|job| resend(job, Duration::from_micros(20)));
    assert!(
        fast.findings[0]
            .message
            .contains("limit of 100000 operations"),
        "{fast}"
    );
    for report in [slow, fast] {
        assert!(
            report.to_string().contains("arrived that it does not"),
            "{report}"
        );
    }
}

/// Rank 1 polls a word of rank 0's, which rank 0 sets after `delay`, if ever.
async fn poll_word(job: Job, delay: Option<Duration>) -> Result {
    let endpoint = job.open(Caps::RMA).await?;
    let word = endpoint.register(8, Access::LOCAL | Access::REMOTE)?;
    let home = job.share(&word).await?[0];
    while job.rank() == 1 && word.read_u64(0)? == 0 {
        endpoint.read(&word, Addr::rank(0), home).await?; // poll
    }
    if let (0, Some(delay)) = (job.rank(), delay) {
        within(job.sleep(delay), endpoint.rx_cq()?.next()).await;
        word.write_u64(0, 1)?;
    }
    endpoint.barrier().await
}

#[test]
fn polling_a_remote_word_for_ever_is_a_hang_unless_its_owner_sleeps() {
    let report = limited("verbs-rxm-1.17").run(|job| poll_word(job, None));
    assert_hangs(&report, "livelock", "poll", "no fetch gave a new value");
    let report = limited("verbs-rxm-1.17").run(|job| poll_word(job, Some(TICK / 2)));
    assert!(report.is_ok(), "{report}");
}

#[test]
fn a_run_may_use_all_of_its_limit() {
    let ping = async |job: Job| {
        let endpoint = job.open(Caps::MSG).await?;
        let buffer = endpoint.buffer(8)?;
        for _ in 0..1500 {
            match job.rank() {
                0 => endpoint.send(&buffer, Addr::rank(1)).await?,
                _ => endpoint.recv(&buffer).await?,
            };
        }
        endpoint.barrier().await
    };
    // Each rank also joins three barriers.
    let outcome = |limit| {
        sim("verbs-rxm-1.17")
            .max_operations(limit)
            .run(ping)
            .outcome
    };
    assert_eq!(
        [3005, 3006, u64::MAX].map(outcome),
        [Outcome::Hang, Outcome::Ok, Outcome::Ok]
    );
    assert_eq!(outcome(0), Outcome::Hang);
}

#[test]
fn a_loop_that_never_awaits_is_reported_with_its_line() {
    let report = sim("ideal").run(async |job: Job| {
        let cq = job.open(Caps::MSG).await?.rx_cq()?;
        while cq.poll()?.is_none() {} // spin
        Ok(())
    });
    assert_hangs(&report, "spin", "spin", "never awaited");
}

/// As `block_on` of the futures crate and of tokio does.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (waker, mut future) = (
        Waker::from(Arc::new(Unpark(thread::current()))),
        pin!(future),
    );
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(value) => return value,
            Poll::Pending => thread::park(),
        }
    }
}

#[test]
fn an_executor_inside_a_rank_is_reported_with_its_line() {
    let report = sim("ideal").run(async |job: Job| {
        block_on(job.barrier()) // nested
    });
    assert_hangs(&report, "blocked", "nested", "block_on");
}

#[test]
#[cfg(target_os = "linux")]
fn a_rank_that_waits_on_a_channel_ends_the_process_with_a_report() {
    const TEST: &str = "endless::a_rank_that_waits_on_a_channel_ends_the_process_with_a_report";
    if std::env::var_os("IS_CHILD").is_some() {
        let (_sender, receiver) = mpsc::channel::<()>();
        let _ = sim("ideal").seed(7).run(async |job: Job| {
            job.barrier().await?;
            ensure!(job.rank() == 0 || receiver.recv().is_ok(), "no sender");
            Ok(())
        });
        return;
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output = child
        .args(["--exact", TEST])
        .env("IS_CHILD", "1")
        .output()
        .unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(101), "{stderr}");
    assert!(
        stderr.contains("seed 7") && stderr.contains("rank 1 has kept its thread"),
        "{stderr}"
    );
}

#[test]
fn a_loop_of_awaited_peeks_lets_its_sender_run() {
    let probe = async |job: Job, delay: Option<Duration>| {
        let endpoint = job.open(Caps::TAGGED).await?;
        let buffer = endpoint.buffer(8)?;
        if job.rank() == 1 {
            let peek = Op::recv(&buffer).tag(9).flags(Flags::PEEK); // peek
            while endpoint.start(peek.clone()).await.is_err() {}
            endpoint.trecv(&buffer, 9).await?;
        } else if let Some(delay) = delay {
            job.sleep(delay).await;
            endpoint.tsend(&buffer, Addr::rank(1), 9).await?;
        }
        endpoint.barrier().await
    };
    for model in ["ideal", "strict", "tcp-rxm-1.17"] {
        let report = sim(model).run(|job| probe(job, Some(Duration::from_secs(1))));
        assert!(report.is_ok(), "{report}");
    }
    assert_hangs(
        &sim("ideal").run(|job| probe(job, None)),
        "hang",
        "peek",
        "polls",
    );
}

#[test]
fn a_scan_of_equal_words_is_no_polling_and_a_holder_may_work_in_steps() {
    let report = limited("verbs-rxm-1.17").run(async |job: Job| {
        let endpoint = job.open(Caps::RMA).await?;
        let words = endpoint.register(64, Access::LOCAL | Access::REMOTE)?;
        let home = job.share(&words).await?[0];
        let read =
            |index: usize| endpoint.read(words.span(..8), Addr::rank(0), home.at(8 * index, 8));
        for index in (0..5000).filter(|_| job.rank() == 1) {
            read(index % 8).await?;
        }
        endpoint.barrier().await?;
        while job.rank() == 1 && words.read_u64(0)? == 0 {
            read(0).await?;
        }
        for _ in (0..200).filter(|_| job.rank() == 0) {
            within(job.sleep(TICK / 1000), endpoint.rx_cq()?.next()).await;
        }
        words.write_u64(0, 1)?;
        endpoint.barrier().await
    });
    assert!(report.is_ok(), "{report}");
}

#[test]
fn loops_that_post_nothing_end_too() {
    let report = limited("ideal").run(async |job: Job| {
        loop {
            job.barrier().await?; // barrier
        }
    });
    assert_hangs(&report, "livelock", "barrier", "limit of 100000");
    let report = limited("ideal").run(async |job: Job| {
        let endpoint = job.open(Caps::MSG).await?;
        loop {
            endpoint.buffer(8)?; // register
            job.idle().await;
        }
    });
    assert_hangs(&report, "livelock", "register", "fi_mr_reg");
    let report = limited("ideal").run(async |job: Job| {
        loop {
            job.sleep(Duration::from_micros(1)).await; // fast
        }
    });
    assert_hangs(&report, "livelock", "fast", "timers");
}

#[test]
fn many_ranks_may_fill_their_queues_before_any_delivery() {
    let report = sim("ideal").ranks(200).run(|job| async move {
        let endpoint = job.open(Caps::TAGGED).await?;
        let buffer = endpoint.buffer(8)?;
        for _ in 0..1000 {
            endpoint.post(&Op::recv(&buffer).tag(1))?;
        }
        endpoint.barrier().await
    });
    assert!(report.is_ok(), "{report}");
}
