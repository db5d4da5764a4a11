//! Each fault does what it says, where it is told to.

use std::time::Duration;

use muslin_sim::{Fault, Sim};
use muslin_transport::*;

use crate::sim;

const MESSAGES: u64 = 4;

fn with(fault: &str) -> Sim {
    sim("ideal").fault(fault.parse().unwrap())
}

/// Rank 1 sends four messages, one each 100 µs. Both ranks list the entries that they get.
async fn stream(job: Job) -> Result {
    let endpoint = job.open(Caps::TAGGED | Caps::SOURCE).await?;
    let buffer = endpoint.buffer(8)?;
    let cq = [endpoint.rx_cq()?, endpoint.tx_cq()?][job.rank()].clone();
    let mut told = Vec::new();
    for number in 1..=MESSAGES {
        let op = match job.rank() {
            0 => Op::recv(&buffer),
            _ => Op::send(&buffer, Addr::rank(0)),
        };
        let op = op.tag(number).context(number);
        while endpoint.post(&op).is_err_and(|error| error.is_again()) {
            told.push("again".to_owned());
        }
        if job.rank() == 1 {
            job.sleep(Duration::from_micros(100)).await;
        }
    }
    let mut last = Duration::ZERO;
    while job.now() < Duration::from_millis(100) {
        while let Some(entry) = cq.poll()? {
            let error = entry.error.map(|code| format!(":{code}"));
            let is_nameless = job.rank() == 0 && entry.source == Addr::NOTAVAIL;
            let mark = error.unwrap_or(if is_nameless { "?" } else { "" }.into());
            told.push(format!("{}{mark}", entry.context.unwrap()));
            last = job.now();
        }
        job.idle().await;
    }
    job.observe(["received", "sent"][job.rank()], told.join(" "));
    job.observe(&format!("last {}", job.rank()), last.as_millis());
    Ok(())
}

#[test]
fn faults_strike_the_operation_that_they_name() {
    let table = [
        ("lost-completion:op=send,nth=2", "1 3 4", "1 2 3 4"),
        ("lost-completion:op=recv,nth=2..=3", "1 2 3 4", "1 4"),
        ("late-completion:rank=0,nth=1,for=1ms", "1 2 3 4", "2 3 4 1"),
        ("doubled-completion:rank=1,nth=4", "1 2 3 4 4", "1 2 3 4"),
        (
            "failed-completion:op=send,nth=1",
            "1:FI_EIO 2 3 4",
            "1 2 3 4",
        ),
        (
            "failed-operation:nth=1,code=FI_ETIMEDOUT",
            "1:FI_ETIMEDOUT 2 3 4",
            "2 3 4",
        ),
        ("dropped-source:nth=3", "1 2 3 4", "1 2 3? 4"),
        ("lost-message:at=150us", "1 2 3 4", "1 2 4"),
        (
            "lost-message:after=50us,before=250us,chance=100%",
            "1 2 3 4",
            "1 4",
        ),
        ("lost-message:chance=100%,limit=3", "1 2 3 4", "4"),
        ("lost-message:peer=1,chance=100%", "1 2 3 4", "1 2 3 4"),
        ("eagain:rank=1,nth=2", "again 1 2 3 4", "1 2 3 4"),
    ];
    for (fault, sent, received) in table {
        let report = with(fault).run(stream);
        let seen = (report.observed("sent"), report.observed("received"));
        assert_eq!(seen, (Some(sent), Some(received)), "{fault}: {report}");
    }
}

#[test]
fn a_broken_connection_cancels_what_is_on_it() {
    let report = with("broken-connection:nth=2").run(stream);
    assert!(
        report.observed("sent").unwrap().contains("2:FI_ECANCELED"),
        "{report}"
    );
}

#[test]
fn what_is_late_arrives_in_order_when_its_time_is_up() {
    for fault in [
        "late-message:nth=2,for=20ms",
        "partition:rank=0,at=50us,for=20ms",
        "partition:rank=1,peer=0,nth=1,for=20ms",
        "pause:rank=0,at=50us,for=20ms",
        "pause:rank=1,nth=2,for=20ms",
    ] {
        let report = with(fault).run(stream);
        let seen = (report.observed("received"), report.observed("last 0"));
        assert_eq!(seen, (Some("1 2 3 4"), Some("20")), "{fault}: {report}");
    }
}

#[test]
fn a_dead_rank_does_nothing_more_and_fails_nobody() {
    let report = with("death:rank=1,at=150us").run(stream);
    assert!(report.is_ok(), "{report}");
    assert_eq!(report.observed("received"), Some("1 2"));
    assert_eq!(report.observed("sent"), None);
    assert_eq!(report.observed("faults"), Some("1 death"));
}

#[test]
fn no_seed_brings_a_fault_that_is_not_allowed() {
    for seed in 0..50 {
        let report = sim("ideal").seed(seed).run(stream);
        assert_eq!(report.observed("received"), Some("1 2 3 4"));
        assert_eq!(report.observed("faults"), None);
    }
}

#[test]
fn mistakes_in_a_fault_are_named() {
    let table = [
        ("lost-compleiton", "did you mean `lost-completion`"),
        ("pause:rnak=1", "did you mean `rank`"),
        ("pause,death", "not KEY=VALUE"),
        ("death:for=1ms", "means nothing for death"),
        ("death:at=1ms", "say which rank"),
        ("eagain:nth=0", "counts from 1"),
        ("eagain:nth=1,nth=2", "twice"),
        ("lost-message:op=recv", "not receives"),
        ("lost-message:chance=2", "not a chance"),
        ("late-message:after=2ms,before=1ms", "no time"),
        ("pause:rank=0..4,at=1us,limit=1", "takes no limit"),
        ("partition:rank=1,peer=1", "from itself"),
        ("eagain:op=recv,peer=1", "has no peer"),
        ("\x1b[2J", "\\u{1b}"),
    ];
    for (text, words) in table {
        let error = text.parse::<Fault>().unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn any_rank_may_be_late_to_leave_a_barrier() {
    let leave = async |job: Job| {
        job.barrier().await?;
        job.observe(&job.rank().to_string(), job.now().as_micros());
        Ok(())
    };
    for rank in ["0", "1"] {
        let report = with(&format!("pause:rank={rank},chance=100%,for=7us")).run(leave);
        assert_eq!(report.observed(rank), Some("7"), "{report}");
    }
}
