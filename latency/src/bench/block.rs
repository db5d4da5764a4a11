//! The timed loop. A block is a run of iterations at one size and window.

use std::time::Duration;

use muslin_transport::{Job, Result};
use serde::{Deserialize, Serialize};

use super::exchange::{decode, gather};
use super::links::Links;
use super::machine;
use super::payload::Payload;
use super::plan::{Plan, Point};
use super::traffic::Traffic;
use crate::record::{Histogram, Tally, Timed};

/// What the ranks have measured of one point.
#[derive(Serialize, Deserialize)]
pub(super) struct Samples {
    pub tally: Tally,
    pub posts: Histogram,
    pub elapsed: Duration,
    pub senders_cpu: CpuUse,
    pub receivers_cpu: CpuUse,
}

/// The processor time of some processes, and the time that they had for it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct CpuUse {
    used: Duration,
    passed: Duration,
}

impl CpuUse {
    fn add(&mut self, other: Self) {
        self.used = self.used.saturating_add(other.used);
        self.passed = self.passed.saturating_add(other.passed);
    }

    /// In cores.
    pub fn share(self) -> Option<f64> {
        let share = self.used.div_duration_f64(self.passed);
        share.is_finite().then(|| (share * 100.0).round() / 100.0)
    }
}

impl Samples {
    pub fn new(histogram: Histogram) -> Self {
        Self {
            tally: Tally::new(histogram),
            posts: Histogram::growing(),
            elapsed: Duration::ZERO,
            senders_cpu: CpuUse::default(),
            receivers_cpu: CpuUse::default(),
        }
    }

    /// Adds those of a later block.
    pub fn add(&mut self, other: &Self) {
        self.tally.add(&other.tally);
        self.posts.add(&other.posts);
        self.elapsed = self.elapsed.saturating_add(other.elapsed);
        self.senders_cpu.add(other.senders_cpu);
        self.receivers_cpu.add(other.receivers_cpu);
    }
}

#[derive(Clone, Copy)]
pub(super) struct Block {
    pub point: Point,
    pub warm_up: u64,
    pub iterations: u64,
}

/// The state with which one rank runs blocks.
pub(super) struct Bench<'a> {
    pub job: &'a Job,
    pub plan: &'a Plan,
    pub links: &'a Links,
    pub payload: Payload,
    pub has_real_clock: bool,
}

impl Bench<'_> {
    /// Runs a block on all ranks. The sender of a pair gets its own samples, and otherwise the
    /// receiver gets those of all.
    pub async fn run(&mut self, block: Block) -> Result<Samples> {
        let mine = self.measure(block).await?;
        self.links.barrier(self.job).await?;
        if self.plan.pairs.is_some() {
            return Ok(mine);
        }
        let (mut sum, mut longest) = (Samples::new(Histogram::growing()), Duration::ZERO);
        for samples in gather(self.job, &mine).await? {
            sum.add(&samples);
            longest = longest.max(samples.elapsed);
        }
        sum.elapsed = longest;
        Ok(sum)
    }

    /// Gives the sender of a pair what its receiver noted of each point.
    pub async fn add_receivers_share(&self, sums: &mut [Samples]) -> Result {
        let noted = |it: &Samples| (it.tally.preemptions, it.receivers_cpu);
        let mine = serde_json::json!(Vec::from_iter(sums.iter().map(noted))).to_string();
        let (gathered, role) = (self.job.exchange(mine.as_bytes()).await?, &self.links.role);
        if let Some(&peer) = role.peers.first().filter(|_| !role.is_receiver) {
            let theirs: Vec<(u64, CpuUse)> = decode(peer, &gathered[peer])?;
            for (sum, (preemptions, cpu)) in sums.iter_mut().zip(theirs) {
                sum.tally.preemptions = sum.tally.preemptions.saturating_add(preemptions);
                sum.receivers_cpu = cpu;
            }
        }
        Ok(())
    }

    async fn measure(&mut self, block: Block) -> Result<Samples> {
        let (job, plan, has_real_clock) = (self.job, self.plan, self.has_real_clock);
        let preemptions = || has_real_clock.then(machine::preemptions).unwrap_or(0);
        let mut samples = Samples::new(match has_real_clock {
            true => Histogram::preallocated(),
            false => Histogram::growing(),
        });
        if self.links.peers.is_empty() {
            return self.links.barrier(job).await.map(|()| samples);
        }
        // That takes one more iteration, so it cannot time the first contact.
        let is_between_posts = has_real_clock && plan.rate.is_none() && block.warm_up > 0;
        let total = block.warm_up + block.iterations + u64::from(is_between_posts);
        let (links, payload, point) = (self.links, &mut self.payload, block.point);
        let mut traffic = Traffic::new(job, links, payload, plan, point, total, has_real_clock)?;
        self.links.barrier(job).await?;
        let preemptions_before = preemptions();
        let cpu_before = has_real_clock.then(|| (job.now(), machine::cpu_time()));
        if links.role.is_receiver {
            traffic.serve(block.warm_up, total).await?;
        } else {
            // Posts are timed only here, where a second reading of the clock distorts no sample.
            for iteration in 0..block.warm_up {
                let start = job.now();
                traffic.transmit(iteration).await?;
                let per_post = (job.now() - start) / block.point.window;
                samples.posts.record(per_post.as_nanos() as u64);
                traffic.await_answer(iteration).await?;
            }
            traffic.forget_retries();
            let pace = Pace {
                job,
                has_real_clock,
                is_between_posts,
            };
            time_requests(&pace, plan, block, &mut traffic, &mut samples).await?;
            traffic.finish().await?;
        }
        if let Some((start, used_before)) = cpu_before {
            let used = machine::cpu_time().saturating_sub(used_before);
            let passed = job.now() - start;
            match links.role.is_receiver {
                true => samples.receivers_cpu = CpuUse { used, passed },
                false => samples.senders_cpu = CpuUse { used, passed },
            }
        }
        samples.tally.preemptions = preemptions().saturating_sub(preemptions_before);
        samples.tally.retries = traffic.retries;
        samples.tally.retry_ns = traffic.retry_time.as_nanos() as u64;
        Ok(samples)
    }
}

/// One reading of the clock ends an iteration and starts the next, so no time goes uncounted.
///
/// On a schedule, an iteration that starts late is charged its whole delay. A stall then shows in
/// every sample that it held up, and not just in one: there is no coordinated omission.
async fn time_requests(
    pace: &Pace<'_>,
    plan: &Plan,
    block: Block,
    traffic: &mut Traffic<'_>,
    samples: &mut Samples,
) -> Result {
    let share = match plan.timed(block.point) {
        Timed::HalfRoundTrip => 0.5,
        Timed::PerMessage if plan.bidirectional => 0.5 / f64::from(block.point.window),
        Timed::PerMessage => 1.0 / f64::from(block.point.window) / f64::from(plan.senders),
        _ => 1.0,
    };
    let delay_share = if block.point.window == 1 { 1.0 } else { share };
    let nanoseconds = |time: Duration| time.as_nanos() as u64 as f64;
    let mut record = |(took, delay)| {
        let ns = nanoseconds(took) * share + nanoseconds(delay) * delay_share;
        samples.tally.record(ns);
    };
    if pace.is_between_posts {
        // On shm a reading of the clock is a twentieth of a round trip, so it too is made while the
        // message is in flight. A sample then runs from one post's return to the next one's.
        let (mut first, mut start) = (Duration::ZERO, Duration::ZERO);
        for index in 0..=block.iterations {
            traffic.transmit(block.warm_up + index).await?;
            let now = pace.job.now();
            match index {
                0 => first = now,
                _ => record((now - start, Duration::ZERO)),
            }
            start = now;
            traffic.await_answer(block.warm_up + index).await?;
        }
        samples.elapsed = start - first;
        return Ok(());
    }
    let first = pace.job.now();
    let (mut start, mut last) = (first, None);
    for index in 0..block.iterations {
        let mut delay = Duration::ZERO;
        if let Some(rate) = plan.rate {
            let due = first + Duration::from_nanos(index * 1_000_000_000 / rate);
            start = pace.until(due).await;
            delay = start - due;
        }
        traffic.transmit(block.warm_up + index).await?;
        // Record the previous sample while this message is in flight, where that adds no latency.
        last.map(&mut record);
        traffic.await_answer(block.warm_up + index).await?;
        let end = pace.job.now();
        (last, start) = (Some((end - start, delay)), end);
    }
    last.map(record);
    let scheduled = (plan.rate).map_or(0, |rate| block.iterations * 1_000_000_000 / rate);
    samples.elapsed = (start - first).max(Duration::from_nanos(scheduled));
    Ok(())
}

struct Pace<'a> {
    job: &'a Job,
    has_real_clock: bool,
    is_between_posts: bool,
}

impl Pace<'_> {
    /// Waits for `due`, and returns the time then.
    async fn until(&self, due: Duration) -> Duration {
        /// A real sleep may overshoot, so the last stretch is spent watching the clock.
        const SPIN: Duration = Duration::from_millis(2);
        let spin = if self.has_real_clock {
            SPIN
        } else {
            Duration::ZERO
        };
        loop {
            let now = self.job.now();
            match due.saturating_sub(now) {
                Duration::ZERO => return now,
                left if left > spin => self.job.sleep(left - spin).await,
                _ => std::hint::spin_loop(),
            }
        }
    }
}
