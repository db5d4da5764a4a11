//! On random programs: every accepted operation ends exactly once, bytes arrive intact, and the
//! promised orders hold.

use muslin_transport::{
    Access, Addr, AtomicOp, Caps, Completion, Datatype, Endpoint, Flags, Hints, Job, Op, Order,
    Progress, Region, RemoteSpan, Result, Span,
};
use proptest::prelude::*;

use crate::{seeded_runner, sim};

const RANKS: usize = 3;
const LARGEST: usize = 150_000;
/// A rank's window has, for each peer, a counter and then room for the largest write.
const LANE: usize = 8 + LARGEST;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Send,
    Write,
    Read,
    FetchAdd,
}

#[derive(Clone, Copy, Debug)]
struct Step {
    kind: Kind,
    from: usize,
    to: usize,
    size: usize,
    flags: Flags,
    is_split: bool,
}

fn step() -> impl Strategy<Value = Step> {
    let kinds = prop::sample::select(vec![
        Kind::Send,
        Kind::Send,
        Kind::Write,
        Kind::Read,
        Kind::FetchAdd,
    ]);
    let sizes = prop_oneof![8 => 0..200_usize, 3 => 0..20_000_usize, 1 => 0..=LARGEST];
    let flags = [
        Flags::empty(),
        Flags::INJECT_COMPLETE,
        Flags::DELIVERY_COMPLETE,
        Flags::FENCE,
    ];
    (
        kinds,
        0..RANKS,
        0..RANKS,
        sizes,
        prop::sample::select(flags.to_vec()),
        any::<bool>(),
    )
        .prop_map(|(kind, from, to, size, flags, is_split)| {
            let size = if kind == Kind::FetchAdd { 8 } else { size };
            Step {
                kind,
                from,
                to,
                size,
                flags,
                is_split,
            }
        })
}

fn pattern(step: usize, size: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..251).map(|at| (at + step * 7) as u8).collect();
    let mut bytes = period.repeat(size / 251 + 1);
    bytes.truncate(size);
    bytes
}

/// What the writes of one rank to another, before step `end`, leave in its lane if they keep order.
fn lane_after(script: &[Step], end: usize, (from, to): (usize, usize), size: usize) -> Vec<u8> {
    let mut lane = vec![0; LARGEST];
    for (index, step) in script[..end].iter().enumerate() {
        if (step.kind, step.from, step.to) == (Kind::Write, from, to) {
            lane[..step.size].copy_from_slice(&pattern(index, step.size));
        }
    }
    lane.truncate(size);
    lane
}

fn operation(index: usize, step: Step, buffer: &Region, window: RemoteSpan) -> Result<Op<'static>> {
    let (peer, lane) = (Addr::rank(step.to), step.from * LANE);
    let cut = if step.is_split {
        step.size / 3
    } else {
        step.size
    };
    let with_rest = |op: Op<'static>| {
        if step.is_split {
            op.and(buffer.span(cut..step.size))
        } else {
            op
        }
    };
    let (first, target) = (buffer.span(..cut), window.at(lane + 8, step.size));
    if step.kind != Kind::Read {
        buffer.write(0, &pattern(index, step.size))?;
    }
    let op = match step.kind {
        Kind::Send => with_rest(Op::send(first, peer).tag(step.from as u64)),
        Kind::Write => with_rest(Op::write(first, peer, target)),
        Kind::Read => with_rest(Op::read(first, peer, target)),
        Kind::FetchAdd => {
            buffer.write_u64(0, 1)?;
            Op::atomic(
                AtomicOp::Sum,
                Datatype::Uint64,
                buffer.span(..8),
                peer,
                window.at(lane, 8),
            )
            .fetch(buffer.span(8..16))
        }
    };
    Ok(op.flags(step.flags).context(index as u64))
}

/// Reads both CQs until each has given its count of entries, and then checks that no more come.
async fn drain(job: &Job, endpoint: &Endpoint, counts: [usize; 2]) -> Result<[Vec<Completion>; 2]> {
    let (cqs, mut entries) = (
        [endpoint.tx_cq()?, endpoint.rx_cq()?],
        [Vec::new(), Vec::new()],
    );
    while entries[0].len() < counts[0] || entries[1].len() < counts[1] {
        for (cq, entries) in cqs.iter().zip(&mut entries) {
            entries.extend(cq.poll()?);
        }
        job.idle().await;
    }
    endpoint.barrier().await?;
    job.sleep(std::time::Duration::from_millis(50)).await;
    assert_eq!(
        [cqs[0].poll()?, cqs[1].poll()?],
        [None; 2],
        "an entry too many"
    );
    Ok(entries)
}

async fn play(job: Job, script: &[Step], progress: Progress) -> Result {
    let mut hints = Hints::new(Caps::TAGGED | Caps::RMA | Caps::ATOMIC | Caps::FENCE);
    hints.order = Order::SAS | Order::WAW | Order::RAW | Order::WAR | Order::RAR;
    [
        hints.max_order_raw_size,
        hints.max_order_war_size,
        hints.max_order_waw_size,
    ] = [u64::MAX; 3];
    hints.progress = Some(progress);
    let endpoint = job.open(hints).await?;
    let window = endpoint.register(RANKS * LANE, Access::REMOTE)?;
    let windows = job.share(&window).await?;
    let me = job.rank();

    let mut posted = Vec::new();
    for (index, step) in script
        .iter()
        .enumerate()
        .filter(|(_, step)| step.from == me)
    {
        let buffer = endpoint.buffer(step.size.max(16))?;
        endpoint
            .submit(operation(index, *step, &buffer, windows[step.to])?)
            .await?;
        posted.push((index, buffer));
    }
    // All receives from one peer have one tag, so they must match in the order sent.
    let mut expected: Vec<(usize, Span)> = Vec::new();
    for (index, step) in script
        .iter()
        .enumerate()
        .filter(|(_, step)| step.kind == Kind::Send && step.to == me)
    {
        let span = endpoint.buffer(step.size + 1)?.span(..step.size);
        endpoint
            .submit(Op::recv(&span).tag(step.from as u64).context(index as u64))
            .await?;
        expected.push((index, span));
    }

    let [sent, received] = drain(&job, &endpoint, [posted.len(), expected.len()]).await?;
    let ends = |entries: &[Completion]| {
        let mut ends: Vec<_> = entries
            .iter()
            .map(|entry| (entry.context.unwrap() as usize, entry.error))
            .collect();
        ends.sort();
        ends
    };
    assert_eq!(
        ends(&sent),
        posted
            .iter()
            .map(|(index, _)| (*index, None))
            .collect::<Vec<_>>()
    );
    assert_eq!(
        ends(&received),
        expected
            .iter()
            .map(|(index, _)| (*index, None))
            .collect::<Vec<_>>()
    );
    for (index, span) in expected {
        assert!(
            span.to_vec()? == pattern(index, span.len()),
            "message {index} is damaged"
        );
    }
    let adds_before = |end: usize, from, to| {
        script[..end]
            .iter()
            .filter(|it| (it.kind, it.from, it.to) == (Kind::FetchAdd, from, to))
            .count() as u64
    };
    for (index, buffer) in posted {
        let Step { kind, to, size, .. } = script[index];
        if kind == Kind::Read {
            assert!(
                buffer.span(..size).to_vec()? == lane_after(script, index, (me, to), size),
                "read {index} is stale"
            );
        } else if kind == Kind::FetchAdd {
            assert_eq!(buffer.read_u64(8)?, adds_before(index, me, to));
        }
    }
    for from in 0..RANKS {
        assert_eq!(
            window.read_u64(from * LANE)?,
            adds_before(script.len(), from, me)
        );
        let lane = window.span(from * LANE + 8..(from + 1) * LANE).to_vec()?;
        assert!(
            lane == lane_after(script, script.len(), (from, me), LARGEST),
            "writes from {from} are out of order"
        );
    }
    job.barrier().await
}

#[test]
fn operations_end_once_intact_and_in_order() {
    let ideal = sim("ideal").ranks(RANKS);
    let inputs = (
        prop::collection::vec(step(), 0..60),
        any::<u64>(),
        1..=RANKS,
        prop::sample::select(Progress::ALL),
    );
    let check = |(script, seed, per_host, progress): (Vec<Step>, u64, usize, Progress)| {
        let sim = ideal.clone().seed(seed).ranks_per_host(per_host);
        let report = sim.run(|job| play(job, &script, progress));
        prop_assert!(report.is_ok() && report.findings.is_empty(), "{report}");
        prop_assert_eq!(sim.run(|job| play(job, &script, progress)), report);
        Ok(())
    };
    seeded_runner(120).run(&inputs, check).unwrap();
}
