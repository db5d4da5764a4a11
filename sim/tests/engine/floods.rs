//! Bursts of small messages, which fill the send queue.

use std::time::Duration;

use muslin_models::Model;
use muslin_sim::Sim;
use muslin_transport::{Access, Addr, Caps, Code, Flags, Hints, Job, Op, Progress, Result, ensure};
use proptest::prelude::*;

use crate::{seeded_runner, sim};

const RANKS: usize = 3;

#[derive(Clone, Copy, Debug)]
struct Burst {
    from: usize,
    to: usize,
    count: u64,
    size: usize,
    /// Of a send that is awaited. Without them it is an inject.
    flags: Option<Flags>,
    has_data: bool,
    is_expected: bool,
}

fn burst() -> impl Strategy<Value = Burst> {
    let flags = [None, None, Some(Flags::empty()), Some(Flags::FENCE)];
    let counts = prop_oneof![5 => 1..4_u64, 1 => 100..200_u64];
    let shape = (counts, 8..64_usize, prop::sample::select(flags.to_vec()));
    (0..RANKS, 1..RANKS, shape, any::<[bool; 2]>()).prop_map(
        |(from, step, (count, size, flags), [has_data, is_expected])| Burst {
            from,
            to: (from + step) % RANKS,
            count,
            size,
            flags,
            has_data,
            is_expected,
        },
    )
}

async fn play(job: Job, script: &[Burst]) -> Result {
    let endpoint = job.open(Caps::TAGGED).await?;
    let buffer = endpoint.buffer(64)?;
    for (tag, burst) in (0..).zip(script) {
        if burst.to == job.rank() && !burst.is_expected {
            job.sleep(Duration::from_micros(20)).await;
        }
        for number in 0..burst.count {
            let bytes = &number.to_ne_bytes().repeat(8)[..burst.size];
            if burst.to == job.rank() {
                let entry = endpoint.trecv(&buffer, tag).await?;
                let received = buffer.span(..entry.len).to_vec()?;
                let data = (entry.flags.contains(Flags::REMOTE_CQ_DATA)).then_some(entry.data);
                ensure!(received == bytes, "message {number} is damaged");
                ensure!(data == burst.has_data.then_some(number), "wrong CQ data");
            } else if burst.from == job.rank() {
                buffer.write(0, bytes)?;
                let (span, peer) = (buffer.span(..burst.size), Addr::rank(burst.to));
                let mut op = match burst.flags {
                    Some(flags) => Op::send(span, peer).flags(flags),
                    None => Op::inject(bytes, peer),
                };
                (op.tag, op.data) = (Some(tag), burst.has_data.then_some(number));
                match burst.flags {
                    Some(_) => endpoint.start(op).await.map(drop)?,
                    None => endpoint.submit(op).await?,
                }
            }
        }
    }
    endpoint.barrier().await
}

#[test]
fn bursts_arrive_whole_and_a_traced_run_agrees() {
    let models = ["ideal", "verbs-rxm-1.17", "tcp-rxm-1.17"].map(|name| sim(name).ranks(RANKS));
    let inputs = (prop::collection::vec(burst(), 1..12), 0..3_usize, 0..4_u64);
    let check = |(script, model, seed): (Vec<Burst>, usize, u64)| {
        let (sim, program) = (models[model].clone().seed(seed), |job| play(job, &script));
        let report = sim.run(program);
        prop_assert!(report.is_ok() && report.findings.is_empty(), "{report}");
        prop_assert_eq!(sim.trace(program).report().clone(), report);
        Ok(())
    };
    seeded_runner(90).run(&inputs, check).unwrap();
}

/// Rank 0 injects until `FI_EAGAIN` twice, with a pause between in which it reads no CQ.
async fn fill_twice(job: Job, progress: Progress) -> Result {
    let mut hints = Hints::new(Caps::MSG);
    hints.progress = Some(progress);
    let endpoint = job.open(hints).await?;
    if job.rank() == 0 {
        let inject = || endpoint.post(&Op::inject(&[0], Addr::rank(1)));
        let fill = || {
            std::iter::repeat_with(inject)
                .take_while(Result::is_ok)
                .count()
        };
        let first = fill();
        ensure!(first == endpoint.info().tx_size, "{first} were accepted");
        ensure!(
            inject().unwrap_err().code() == Some(Code::EAGAIN),
            "no FI_EAGAIN"
        );
        job.sleep(Duration::from_millis(50)).await;
        endpoint.tx_cq()?.progress()?;
        (0..10).try_for_each(|_| inject())?;
        job.sleep(Duration::from_millis(50)).await;
        job.observe("held", first - fill());
    }
    endpoint.barrier().await
}

#[test]
fn a_delivered_inject_holds_its_place_until_there_is_progress() {
    for (progress, held) in [(Progress::Manual, "10"), (Progress::Auto, "0")] {
        let report = sim("ideal").run(|job| fill_twice(job, progress));
        assert_eq!(report.observed("held"), Some(held), "{report}");
    }
}

/// Rank 0 injects ten messages, reads no CQ, and then counts the room that it has left.
async fn room_after(job: Job, is_written_to: bool) -> Result {
    let endpoint = job.open(Caps::MSG | Caps::RMA).await?;
    let region = endpoint.register(8, Access::LOCAL | Access::REMOTE)?;
    let target = job.share(&region).await?[0];
    let op = Op::inject(&[0], Addr::rank(1));
    if job.rank() == 0 {
        endpoint.submit(op.clone()).await?;
        (0..9).try_for_each(|_| endpoint.post(&op))?;
        job.sleep(Duration::from_millis(20)).await;
        let accepted = std::iter::repeat_with(|| endpoint.post(&op)).take_while(Result::is_ok);
        job.observe("room", accepted.count());
    } else {
        endpoint.recv(&region).await?;
        job.sleep(Duration::from_millis(5)).await;
        if is_written_to {
            endpoint.write(&region, Addr::rank(0), target).await?;
        }
    }
    endpoint.barrier().await
}

#[test]
fn incoming_rma_frees_no_place_in_the_send_queue() {
    let [alone, written_to] = [false, true].map(|is_written_to| {
        let report = sim("verbs-rxm-1.17").run(|job| room_after(job, is_written_to));
        report.observed("room").map(str::to_owned).unwrap()
    });
    assert_eq!(written_to, alone);
}

#[test]
fn a_near_peer_frees_its_place_while_a_far_one_has_yet_to() {
    let text = "format = 1\nname = 'far'\nextends = 'ideal'\n[timing]\nbasis = 'A test.'\n\
        [[timing.host]]\nfrom = 0\nlatency = '1us'\n[[timing.network]]\nfrom = 0\nlatency = '10ms'";
    let sim = Sim::new(Model::from_toml(text, "far.toml").unwrap());
    let report = sim.ranks(3).ranks_per_host(2).run(async |job| {
        let mut hints = Hints::new(Caps::MSG);
        hints.progress = Some(Progress::Manual);
        let endpoint = job.open(hints).await?;
        if job.rank() == 0 {
            let inject = |rank| endpoint.post(&Op::inject(&[0], Addr::rank(rank)));
            // The first posts open the connections.
            inject(1)?;
            inject(2)?;
            job.sleep(Duration::from_millis(12)).await;
            inject(1)?;
            job.sleep(Duration::from_millis(1)).await;
            endpoint.tx_cq()?.progress()?;
            let accepted = std::iter::repeat_with(|| inject(1)).take_while(Result::is_ok);
            job.observe("held", endpoint.info().tx_size - accepted.count());
        }
        endpoint.barrier().await
    });
    assert_eq!(report.observed("held"), Some("1"), "{report}");
}
