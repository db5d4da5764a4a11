//! Search, shrinking and replay.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::time::Duration;

use muslin_models::Model;
use muslin_sim::faults::{Choice, Detail, Kind, SwitchPoint, Trigger};
use muslin_sim::search::{Search, Subject};
use muslin_sim::{Replay, Sim};
use muslin_transport::*;

use crate::sim;

const FIXTURE: &str = include_str!("../fixtures/replay-format-1.toml");

/// Rank 1 sends so many messages of so many bytes, and awaits each one's completion.
async fn chain(job: Job, sizes: &[usize]) -> Result {
    let endpoint = job.open(Caps::MSG).await?;
    let buffer = endpoint.buffer(64)?;
    for size in sizes {
        match job.rank() {
            0 => endpoint.recv(&buffer).await?,
            _ => endpoint.send(buffer.span(..*size), Addr::rank(0)).await?,
        };
    }
    endpoint.barrier().await
}

async fn eight(job: Job) -> Result {
    chain(job, &[8; 8]).await
}

fn lossy() -> Sim {
    sim("ideal").fault("lost-completion".parse().unwrap())
}

/// Three senders race three messages each.
async fn race(job: Job) -> Result {
    let endpoint = job.open(Caps::MSG).await?;
    let inbox = endpoint.buffer(2)?;
    let (mut order, mut next) = (String::new(), [0; 4]);
    for number in 0..if job.rank() == 0 { 9 } else { 3 } {
        if job.rank() > 0 {
            let message = [job.rank() as u8, number];
            endpoint.submit(Op::inject(&message, Addr::rank(0))).await?;
            continue;
        }
        endpoint.recv(&inbox).await?;
        let message = inbox.span(..).to_vec()?;
        let sender = usize::from(message[0]);
        ensure!(message[1] == next[sender], "a message passed another");
        next[sender] += 1;
        order += &sender.to_string();
        job.observe("order", &order);
    }
    endpoint.barrier().await
}

#[test]
fn seeds_reach_many_orders_and_only_legal_ones() {
    let orders = |sim: Sim| {
        let order = |seed| {
            let report = sim.clone().ranks(4).seed(seed).run(race);
            assert!(report.is_ok(), "{report}");
            report.observed("order").unwrap().to_owned()
        };
        (0..100).map(order).collect::<BTreeSet<_>>().len()
    };
    let (with, without) = (orders(sim("ideal")), orders(sim("ideal").plain_timing()));
    assert!(with >= 80 && with > without, "{with} against {without}");
}

#[test]
fn a_search_equals_its_seeds_run_alone_on_any_threads_and_shards() {
    let sim = lossy();
    let is_failing = |seed: &u64| !sim.clone().seed(*seed).run(eight).is_ok();
    let failing: Vec<_> = (5..205).filter(is_failing).collect();
    assert!((1..100).contains(&failing.len()));
    let search = |threads, shard, stops_at_failure| {
        let mut search = Search::new(5..205);
        search.threads = NonZeroUsize::new(threads);
        (search.shard, search.stops_at_failure) = (shard, stops_at_failure);
        let Ok(it) = search.run(&sim.schedule(), || sim.subject(eight), |_| ());
        (it.runs, it.failures, it.first_failing_seed)
    };
    for threads in [1, 2, 7] {
        let expected = (200, failing.len() as u64, Some(failing[0]));
        assert_eq!(search(threads, (0, 1), false), expected);
        assert_eq!(search(threads, (0, 1), true).2, expected.2);
    }
    for index in 0..3 {
        let own: Vec<_> = failing.iter().filter(|seed| *seed % 3 == index).collect();
        let runs = (5..205).filter(|seed| seed % 3 == index).count() as u64;
        let expected = (runs, own.len() as u64, own.first().map(|seed| **seed));
        assert_eq!(search(2, (index, 3), false), expected);
    }
    assert_eq!(sim.search(u64::MAX - 3..u64::MAX, eight).runs, 3);
}

/// Rank 1 does one of everything to rank 0, with a message and a write above every send window.
async fn assortment(job: Job) -> Result {
    let endpoint = job.open(Caps::MSG | Caps::RMA | Caps::ATOMIC).await?;
    let region = endpoint.register(3 << 20, Access::LOCAL | Access::REMOTE)?;
    let (peer, remote) = (Addr::rank(0), job.share(&region).await?[0]);
    if job.rank() == 0 {
        endpoint.recv(&region).await?;
    } else {
        endpoint.send(&region, peer).await?;
        endpoint.write(&region, peer, remote).await?;
        endpoint.read(region.span(..64), peer, remote).await?;
        let (op, datatype) = (AtomicOp::Sum, Datatype::Uint64);
        let add = Op::atomic(op, datatype, region.span(..8), peer, remote);
        endpoint.start(add.fetch(region.span(8..16))).await?;
    }
    endpoint.barrier().await
}

fn assert_causes_repeat(sim: &Sim, seeds: u64, program: impl AsyncFn(Job) -> Result) {
    let subject = sim.subject(|job| program(job));
    for seed in 0..seeds {
        let mut schedule = sim.clone().seed(seed).schedule();
        schedule.detail = Detail::Causes;
        let Ok((first, journal)) = subject.run(&schedule);
        assert!(
            first.findings.iter().all(|it| it.kind != "panic"),
            "{first}"
        );
        schedule.choice = Choice::Exactly(journal.causes.iter().map(|it| it.0).collect());
        let Ok((second, again)) = subject.run(&schedule);
        assert_eq!(journal.causes, again.causes, "{first}");
        assert_eq!(
            (first.outcome, first.digest),
            (second.outcome, second.digest)
        );
    }
}

/// Shrinking rests on this. It also puts every fault to every model, which must never panic.
#[test]
fn a_seed_s_causes_give_its_run_again() {
    for name in Model::built_in() {
        let faults = Kind::ALL[1..]
            .iter()
            .map(|kind| kind.name().parse().unwrap());
        assert_causes_repeat(&faults.fold(sim(name).ranks(4), Sim::fault), 12, race);
        assert_causes_repeat(&sim(name), 3, assortment);
    }
}

fn shrunk(seeds: std::ops::Range<u64>) -> Replay {
    let seed = lossy().search(seeds, eight).first_failing_seed.unwrap();
    lossy().seed(seed).shrink(eight).unwrap()
}

#[test]
fn a_replay_survives_its_file_and_gives_the_same_run() {
    for replay in [shrunk(0..100), shrunk(u64::MAX - 100..u64::MAX)] {
        assert_eq!(replay.causes().len(), 1);
        let read = Replay::from_toml(&replay.to_toml(), "bug.toml").unwrap();
        assert_eq!(read, replay);
        let replayed = read.run(eight);
        assert_eq!(
            (replayed.report.outcome, replayed.divergence),
            (Outcome::Hang, None)
        );
    }
    assert!(sim("ideal").seed(3).shrink(eight).is_none());
}

#[test]
fn a_replay_at_the_limits_can_be_read() {
    let sim = sim("ideal").ranks_per_host(usize::MAX);
    let sim = sim.fault("pause:rank=0,at=1us,for=86000s".parse().unwrap());
    let replay = sim.shrink(async |job: Job| {
        job.sleep(Duration::from_millis(1)).await;
        ensure!(job.now() < Duration::from_secs(1), "late");
        Ok(())
    });
    let replay = replay.unwrap();
    assert_eq!(replay.causes().len(), 1);
    assert_eq!(Replay::from_toml(&replay.to_toml(), "bug.toml"), Ok(replay));
}

#[test]
fn a_replay_with_no_trail_does_not_vouch_for_the_posts() {
    let text = shrunk(0..100).to_toml();
    let (start, end) = (text.find("[trail]").unwrap(), text.find("[model]").unwrap());
    let bare = Replay::from_toml(&[&text[..start], &text[end..]].concat(), "bug.toml").unwrap();
    assert_eq!(bare.run(eight).divergence, None);
    let divergence = bare.run(|job| chain(job, &[16; 8])).divergence.unwrap();
    assert!(divergence.contains("does not say where"), "{divergence}");
}

#[test]
fn every_model_fits_in_a_replay() {
    let fails = async |_: Job| Err(Error::wrong("always"));
    for name in Model::built_in() {
        let replay = sim(name).seed(1).shrink(fails).unwrap();
        assert_eq!(replay.causes().len(), 0);
        assert_eq!(Replay::from_toml(&replay.to_toml(), "bug.toml"), Ok(replay));
    }
}

#[test]
fn a_replay_says_where_a_changed_program_diverged() {
    let sim = sim("ideal").fault("lost-completion:rank=1,nth=6".parse().unwrap());
    let replay = sim.shrink(eight).unwrap();
    let resized = replay.run(|job| chain(job, &[8, 8, 16, 8, 8, 8, 8, 8]));
    let place = resized.divergence.unwrap();
    assert!(
        place.contains("rank 1's operation 3 (fi_send to rank 0, "),
        "{place}"
    );
    assert!(place.contains("search.rs:"), "{place}");

    let shortened = replay.run(|job| chain(job, &[8; 3]));
    assert!(shortened.report.is_ok());
    assert!(shortened.divergence.unwrap().contains("only 3 of its"));
}

#[test]
fn a_race_shrinks_to_one_delay() {
    async fn assumes_order(job: Job) -> Result {
        let endpoint = job.open(Caps::MSG).await?;
        let inbox = endpoint.buffer(8)?;
        if job.rank() == 0 {
            endpoint.recv(&inbox).await?;
            assert_eq!(inbox.read_u64(0)?, 1);
        } else {
            let rank = job.rank() as u64;
            job.sleep(Duration::from_micros(50 * rank)).await;
            endpoint
                .submit(Op::inject(&rank.to_ne_bytes(), Addr::rank(0)))
                .await?;
        }
        endpoint.barrier().await
    }
    let sim = sim("ideal").ranks(3);
    assert_eq!(
        sim.clone()
            .plain_timing()
            .search(0..200, assumes_order)
            .failures,
        0
    );
    let seed = sim
        .search(0..200, assumes_order)
        .first_failing_seed
        .unwrap();
    let replay = sim.seed(seed).shrink(assumes_order).unwrap();
    assert_eq!(replay.causes().len(), 1, "{replay}");
    assert!(replay.to_string().contains("panicked"), "{replay}");
}

#[test]
fn format_1_opens_and_fails_again() {
    let replay = Replay::from_toml(FIXTURE, "bug.toml").unwrap();
    assert_eq!((replay.seed(), replay.causes().len()), (7, 4));
    let report = replay.run(eight).report;
    assert_eq!(report.outcome, Outcome::Hang);
    assert_eq!(
        report.observed("faults"),
        Some("1 lost-completion, 1 partition, 1 pause")
    );
}

#[test]
fn format_2_keeps_switch_points_and_needs_no_model() {
    let text = include_str!("../fixtures/replay-format-2.toml");
    let replay = Replay::from_toml(text, "bug.toml").unwrap();
    let at = |thread, round, index| {
        Trigger::Thread(SwitchPoint {
            thread,
            round,
            index,
        })
    };
    let Choice::Exactly(causes) = replay.schedule().choice else {
        panic!("the seed chooses")
    };
    let triggers: Vec<_> = causes.iter().map(|it| it.trigger).collect();
    assert_eq!(triggers, [at(0, 19, 5), at(1, 2, 3)]);
    for (old, new, words) in [
        ("round = 19\n", "", "round"),
        ("point = 5", "point = 5\nbarrier = 1", "barrier"),
        ("\"delay\"", "\"eagain\"", "eagain"),
        ("exec-real", "exec", "model"),
    ] {
        let error = Replay::from_toml(&text.replacen(old, new, 1), "bug.toml").unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn format_2_keeps_a_device() {
    let text = include_str!("../fixtures/replay-with-device-format-2.toml");
    let replay = Replay::from_toml(text, "bug.toml").unwrap();
    let Choice::Exactly(causes) = replay.schedule().choice else {
        panic!("the seed chooses")
    };
    assert_eq!(causes.len(), 1);
    let device = replay.setting().device.as_ref().unwrap();
    assert_eq!(
        (
            device.name.as_str(),
            device.limits.max_srq_sge.0,
            device.rules.len()
        ),
        ("roce", 27, 2)
    );
}

#[test]
fn a_damaged_replay_is_refused_with_its_place() {
    let table = [
        (
            "format = 1\nmuslin",
            "format = 3\nnovel = 1\nmuslin",
            "needs a newer Muslin",
        ),
        ("ranks = 2", "ranks = 0", "expected 1 to"),
        ("seed = 7", "sede = 7", "did you mean `seed`"),
        ("\"lost-completion\"", "\"lost\"", "unknown fault"),
        ("stage = \"entry\"", "stage = \"ack\"", "cannot strike"),
        ("operation = 3", "operation = 0", "count from 1"),
        ("for = \"2ms\"", "", "needs `for`"),
        ("rank = 0", "rank = 2", "only 2 ranks"),
        ("peer = 0", "peer = 2", "only 2 ranks"),
        ("barrier = 2", "barrier = 2\npeer = 1", "takes no `peer`"),
        (
            "barrier = 2",
            "barrier = 2\ncode = 'FI_EIO'",
            "takes no `code`",
        ),
        ("stride = 1", "stride = 0", "trail is damaged"),
        (
            "name = \"plain\"",
            "extends = \"other.toml\"",
            "stands alone",
        ),
    ];
    for (old, new, words) in table {
        let error = Replay::from_toml(&FIXTURE.replacen(old, new, 1), "bug.toml").unwrap_err();
        let error = error.to_string();
        assert!(
            error.contains(words) && error.contains("bug.toml:"),
            "{error}"
        );
    }
    let lines: Vec<_> = FIXTURE.lines().collect();
    for kept in 0..lines.len() {
        assert!(Replay::from_toml(&lines[..kept].join("\n"), "cut.toml").is_err());
    }
}
