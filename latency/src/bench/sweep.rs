//! Measures every size and window, a block at a time.

use std::time::Duration;

use muslin_transport::Result;

use super::block::{Bench, Block, Samples};
use super::exchange::decode;
use super::plan::{Plan, Point};
use crate::record::{Histogram, Measurement};

/// Each point is measured in at least this many blocks, interleaved with those of the other points,
/// so that a noisy period affects all points alike.
const MIN_BLOCKS: u64 = 20;
const MIN_BLOCK: u64 = 50;
const MAX_BLOCK: u64 = 20_000;
const MAX_WARM_UP: u64 = 200;

/// How far a point has come. All ranks have the same.
#[derive(Clone, Copy, Default)]
struct Done {
    iterations: u64,
    /// Kept only if the clock is to end the run.
    time: Duration,
}

/// Takes the points in turn until each has its iterations or its time. After each block, `report`
/// gets the point's index, its samples so far, and the share of the whole that is done.
pub(super) async fn run(
    bench: &mut Bench<'_>,
    mut report: impl FnMut(usize, &Samples, f64),
) -> Result<Vec<Samples>> {
    let (plan, points) = (bench.plan, &bench.links.points);
    let mut done = vec![Done::default(); points.len()];
    let start = |_| Samples::new(Histogram::growing());
    let mut sums: Vec<_> = points.iter().map(start).collect();
    let (mut has_measured, mut share) = (true, 0.0);
    while std::mem::take(&mut has_measured) {
        for (index, &point) in points.iter().enumerate() {
            let iterations = block_length(plan, point, done[index]);
            if iterations == 0 {
                continue;
            }
            // A real process meets a size for the first time with cold caches and small socket buffers.
            let warm_up = match bench.has_real_clock && done[index].iterations == 0 {
                true => iterations,
                false => iterations / 10,
            };
            let block = Block {
                point,
                warm_up: warm_up.clamp(2, MAX_WARM_UP),
                iterations,
            };
            sums[index].add(&bench.run(block).await?);
            let before = done[index].share(plan, point);
            done[index].iterations += iterations;
            if plan.iterations(point).is_none() {
                done[index].time = longest(bench, sums[index].elapsed).await?;
            }
            share += (done[index].share(plan, point) - before) / points.len() as f64;
            report(index, &sums[index], share);
            has_measured = true;
        }
    }
    Ok(sums)
}

/// The longest of all ranks' times.
async fn longest(bench: &Bench<'_>, mine: Duration) -> Result<Duration> {
    let mine = serde_json::json!(mine).to_string();
    let gathered = bench.job.exchange(mine.as_bytes()).await?;
    (gathered.iter().enumerate()).try_fold(Duration::ZERO, |longest, (rank, bytes)| {
        Ok(longest.max(decode(rank, bytes)?))
    })
}

impl Done {
    fn share(self, plan: &Plan, point: Point) -> f64 {
        match plan.iterations(point) {
            Some(all) => self.iterations as f64 / all as f64,
            None => self.time.div_duration_f64(time_of_a_run(plan)).min(1.0),
        }
    }
}

fn time_of_a_run(plan: &Plan) -> Duration {
    plan.duration.unwrap_or_default() / plan.runs
}

/// The iterations of a point's next block, or 0 once it is done.
fn block_length(plan: &Plan, point: Point, done: Done) -> u64 {
    /// Keeps a block of large messages short, since Ctrl-C loses it.
    const MAX_BLOCK_BYTES: u64 = 1 << 30;
    let bytes = (point.size + 4096) * u64::from(point.window);
    let longest = (MAX_BLOCK_BYTES / bytes).clamp(1, MAX_BLOCK);
    let shortest = MIN_BLOCK.div_ceil(point.window.into()).max(5);
    // Pairs have few iterations each, and every block costs the whole job two barriers.
    let blocks = if plan.pairs.is_some() { 1 } else { MIN_BLOCKS };
    match plan.iterations(point) {
        // With `--rate`, use one block: a pause would drain the backlog that the run is to show.
        Some(all) if plan.rate.is_some() => all - done.iterations,
        Some(all) => (all.div_ceil(blocks).max(shortest).min(longest)).min(all - done.iterations),
        None if done.iterations == 0 => shortest.min(longest),
        None if done.time.is_zero() => 0,
        None => {
            let all = time_of_a_run(plan);
            let next = all.saturating_sub(done.time).min(all / blocks as u32);
            let fitting = next.div_duration_f64(done.time) * done.iterations as f64;
            (fitting.ceil() as u64).min(longest)
        }
    }
}

pub(super) fn describe(plan: &Plan, point: Point, samples: &Samples) -> Measurement {
    let blank = Measurement::new(&plan.name(), point.size, plan.timed(point));
    let result = samples.tally.describe(blank);
    let directions = if plan.bidirectional { 2.0 } else { 1.0 };
    let messages = result.count as f64 * f64::from(point.window) * directions;
    let per_second = (messages / samples.elapsed.as_secs_f64() * 100.0).round() / 100.0;
    Measurement {
        window: point.window,
        senders: plan.senders,
        rate: plan.rate,
        bidirectional: plan.bidirectional,
        post_ns: Some(samples.posts.0.value_at_quantile(0.5)),
        messages_per_s: per_second.is_finite().then_some(per_second),
        sender_cpu: samples.senders_cpu.share(),
        receiver_cpu: samples.receivers_cpu.share(),
        ..result
    }
}
