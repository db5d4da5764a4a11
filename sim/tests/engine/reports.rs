//! How runs end, and what they say.

use std::time::Duration;

use muslin_transport::{Addr, Caps, Job, Op, Outcome, Report, Result};

use crate::sim;

#[track_caller]
fn first_message(report: &Report, outcome: Outcome) -> &str {
    assert_eq!(report.outcome, outcome, "{report}");
    &report.findings[0].message
}

#[test]
fn a_receive_of_the_wrong_tag_is_shown_the_message_that_came() {
    let report = sim("ideal").run(async |job| {
        let endpoint = job.open(Caps::TAGGED).await?;
        let buffer = endpoint.buffer(8)?;
        match job.rank() {
            0 => endpoint.trecv(&buffer, 0x10).await?,
            _ => endpoint.tsend(&buffer, Addr::rank(0), 0x11).await?,
        };
        job.barrier().await
    });
    let message = first_message(&report, Outcome::Hang);
    assert!(
        message.starts_with("Rank 0 waits for its fi_trecv of tag 0x10. 1 message has arrived"),
        "{message}"
    );
    assert!(
        message.contains("rank 1's fi_tsend of tag 0x11 (posted at sim/tests/engine/reports.rs:"),
        "{message}"
    );
    assert_eq!(
        report.findings[1].message,
        "Rank 1 waits in a barrier or exchange for rank 0."
    );
}

#[test]
fn a_message_that_a_mask_misses_is_blamed_on_the_provider() {
    let late_receive = async |job: Job| {
        let endpoint = job.open(Caps::TAGGED).await?;
        let buffer = endpoint.buffer(8)?;
        if job.rank() == 1 {
            endpoint.tsend(&buffer, Addr::rank(0), 0x11).await?;
            endpoint.tsend(&buffer, Addr::rank(0), 0x20).await?;
        } else {
            endpoint.trecv(&buffer, 0x20).await?;
            (endpoint.start(Op::recv(&buffer).tag(0x10).ignore(0xf))).await?;
        }
        endpoint.barrier().await
    };
    assert!(sim("shm-2.6").run(late_receive).is_ok());
    let report = sim("shm-1.17").run(late_receive);
    let message = first_message(&report, Outcome::Hang);
    assert!(message.ends_with("only under its mask."), "{message}");
    let rule = report.findings[0].rule.as_deref();
    assert_eq!(rule, Some("mask-misses-unexpected-messages"));
}

async fn send_before_receiving(job: Job, size: usize) -> Result {
    let endpoint = job.open(Caps::MSG).await?;
    let (outbox, inbox) = (endpoint.buffer(size)?, endpoint.buffer(size)?);
    endpoint.send(&outbox, Addr::rank(1 - job.rank())).await?;
    endpoint.recv(&inbox).await?;
    endpoint.barrier().await
}

#[test]
fn two_large_sends_deadlock_exactly_above_the_eager_limit() {
    let rxm = sim("tcp-rxm-1.17");
    assert!(rxm.run(|job| send_before_receiving(job, 16384)).is_ok());
    let report = rxm.run(|job| send_before_receiving(job, 16385));
    assert!(
        first_message(&report, Outcome::Hang)
            .ends_with("cannot complete until a receive there matches it.")
    );
    assert_eq!(
        report.findings[0].rule.as_deref(),
        Some("rxm-rendezvous-above-16k")
    );
}

#[test]
fn a_post_to_a_closed_peer_is_explained() {
    let report = sim("tcp-rxm-1.17").run(async |job| {
        let endpoint = job.open(Caps::MSG).await?;
        if job.rank() == 0 {
            job.sleep(Duration::from_millis(1)).await;
            endpoint.submit(Op::inject(b"late", Addr::rank(1))).await?;
        }
        Ok(())
    });
    assert!(
        first_message(&report, Outcome::Hang)
            .ends_with("for ever, because rank 1 has closed its endpoint.")
    );
}

#[test]
fn a_loop_that_never_awaits_is_a_spin() {
    let report = sim("ideal").run(async |job| {
        let cq = job.open(Caps::MSG).await?.rx_cq()?;
        while cq.poll()?.is_none() {}
        Ok(())
    });
    assert_eq!(
        (report.outcome, report.findings[0].kind.as_str()),
        (Outcome::Hang, "spin")
    );
}

#[test]
fn a_loop_that_gives_up_by_itself_is_not_hung() {
    let report = sim("ideal").run(async |job| {
        let cq = job.open(Caps::MSG).await?.rx_cq()?;
        while job.now() < Duration::from_secs(5) && cq.poll()?.is_none() {
            job.idle().await;
        }
        for _ in 0..1000 {
            cq.poll()?;
            job.idle().await;
        }
        Ok(())
    });
    assert!(report.is_ok(), "{report}");
}

#[test]
fn loops_that_never_give_up_are_hung() {
    let idler = sim("ideal").run(async |job| {
        loop {
            job.now();
            job.idle().await;
        }
    });
    let sleeper = sim("ideal").ranks(1).run(async |job| {
        loop {
            job.sleep(Duration::from_micros(1)).await;
        }
    });
    assert_eq!([idler.outcome, sleeper.outcome], [Outcome::Hang; 2]);
}

#[test]
fn a_panic_is_a_wrong_result_and_what_was_observed_is_kept() {
    let report = sim("ideal").run(async |job| {
        job.observe("before", job.rank());
        job.barrier().await?;
        assert!(job.rank() != 1, "not one");
        job.barrier().await
    });
    assert_eq!(
        first_message(&report, Outcome::Wrong),
        "Rank 1 panicked: not one"
    );
    assert_eq!(report.observed("before"), Some("1"));
}

#[test]
fn seeds_differ_and_each_repeats() {
    let digest = |seed| {
        sim("ideal")
            .seed(seed)
            .run(|job| send_before_receiving(job, 64))
            .digest
    };
    assert_eq!(digest(1), digest(1));
    assert!((2..10).any(|seed| digest(seed) != digest(1)));
}

#[test]
fn the_three_paths_cost_more_the_further_they_go() {
    let latency = |per_host, to| {
        let report = sim("ideal").ranks_per_host(per_host).run(async |job| {
            let endpoint = job.open(Caps::MSG).await?;
            if job.rank() == 0 {
                endpoint.post(&Op::inject(b"x", Addr::rank(to)))?;
            }
            if job.rank() == to {
                endpoint.recv(&endpoint.buffer(8)?).await?;
                job.observe("ns", job.now().as_nanos());
            }
            job.barrier().await
        });
        report.observed("ns").unwrap().parse::<u64>().unwrap()
    };
    let [own, host, network] = [latency(1, 0), latency(2, 1), latency(1, 1)];
    assert!(
        0 < own && own < host && host < network,
        "{own} {host} {network}"
    );
}

/// The first `senders` ranks each send to every other rank. All sends fail, and nobody looks.
fn unread_errors(ranks: usize, senders: usize) -> Vec<String> {
    let sim = sim("ideal").fault("failed-operation:chance=100%".parse().unwrap());
    let report = sim.ranks(ranks).run(async |job| {
        let endpoint = job.open(Caps::MSG).await?;
        let buffer = endpoint.buffer(8)?;
        for peer in (0..job.size()).filter(|peer| job.rank() < senders && *peer != job.rank()) {
            endpoint.post(&Op::send(&buffer, Addr::rank(peer)))?;
        }
        job.barrier().await
    });
    report.findings.into_iter().map(|it| it.message).collect()
}

#[test]
fn unread_errors_are_summed_over_peers_and_cut_short_over_ranks() {
    assert_eq!(
        unread_errors(4, 1),
        ["Rank 0's CQ holds 3 unread FI_EIO entries, for fi_send."]
    );
    let many = unread_errors(20, 20);
    assert_eq!(many.len(), 9, "{many:?}");
    assert_eq!(many[8], "12 more such findings are not shown.");
}

#[test]
fn a_rank_s_pauses_are_no_calls() {
    let sim = sim("ideal").fault("pause:nth=1..=3,for=1us".parse().unwrap());
    let report = sim.run(async |job| {
        let endpoint = job.open(Caps::MSG).await?;
        for _ in 0..3 {
            endpoint.post(&Op::recv(&endpoint.buffer(8)?))?;
            job.sleep(Duration::from_millis(1)).await;
        }
        job.barrier().await?;
        Err(muslin_transport::Error::wrong("on purpose"))
    });
    assert_eq!(
        report.findings[1].message,
        "Rank 0's process was paused 3 times. That also happened 3 times to other ranks."
    );
}

#[test]
fn a_killed_rank_is_not_told_to_retry() {
    let faults = ["eagain:rank=1,nth=1", "death:rank=1,at=500us"];
    let faults = faults.map(|fault| fault.parse().unwrap());
    let sim = faults
        .into_iter()
        .fold(sim("ideal"), muslin_sim::Sim::fault);
    let report = sim.run(async |job| {
        let endpoint = job.open(Caps::MSG).await?;
        while endpoint.post(&Op::inject(b"x", Addr::rank(0))).is_err() {
            job.sleep(Duration::from_millis(1)).await;
        }
        job.barrier().await
    });
    let kinds: Vec<_> = report.findings.iter().map(|it| &it.kind).collect();
    assert_eq!(kinds, ["hang", "quirk", "quirk"], "{report}");
}

#[test]
fn a_panic_before_the_future_is_made_is_a_wrong_result() {
    let report = sim("ideal").run(|job| {
        assert!(job.rank() == 0, "too early");
        async { Ok(()) }
    });
    let message = first_message(&report, Outcome::Wrong);
    assert_eq!(message, "Rank 1 panicked: too early");
}

#[test]
fn a_receive_is_shown_the_send_that_was_never_retried() {
    let report = sim("tcp-rxm-1.17").run(async |job| {
        let endpoint = job.open(Caps::MSG).await?;
        let buffer = endpoint.buffer(8)?;
        if job.rank() == 0 {
            return endpoint.recv(&buffer).await.map(drop);
        }
        let _send = endpoint.send(&buffer, Addr::rank(0));
        job.barrier().await
    });
    let message = first_message(&report, Outcome::Hang);
    assert!(message.contains("Rank 1's fi_send to it"), "{message}");
}
