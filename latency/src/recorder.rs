//! Records the latencies of a user's own program.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use muslin_transport::{
    Binding, Completion, CqId, DomainId, EndpointId, Flags, Info, Job, Layer, Op, OpKind, Result,
    Transport,
};

use crate::record::{Basis, Histogram, Measurement, Record, Tally, Timed};

/// Past this many on one rank, further operations go untimed until some complete.
const MAX_IN_FLIGHT: usize = 1 << 20;

/// Times every operation of a program, from its first post until its completion is read.
///
/// Results are kept by call (`fi_tsend`, `fi_write`, …) and by size, rounded up to a power of two.
/// An operation is timed if it has a context and will be signalled, as those of futures are.
/// One recorder serves all ranks in a process.
#[derive(Clone, Debug, Default)]
pub struct Recorder {
    ranks: Arc<Mutex<Vec<Arc<Mutex<RankStats>>>>>,
    own: Arc<Mutex<RankStats>>,
}

type Class = (&'static str, u64);

#[derive(Debug, Default)]
struct RankStats {
    classes: BTreeMap<Class, Totals>,
    endpoints: BTreeMap<EndpointId, [Direction; 2]>,
    /// When a post was first answered with `FI_EAGAIN`, and what it was.
    refused: BTreeMap<(CqId, u64), (Duration, Class)>,
    in_flight: BTreeMap<(CqId, u64), VecDeque<(Duration, Class)>>,
    in_flight_count: usize,
}

#[derive(Clone, Copy, Debug, Default)]
struct Direction {
    cq: Option<CqId>,
    is_selective: bool,
    default_flags: Flags,
}

#[derive(Debug)]
struct Totals {
    tally: Tally,
    errors: u64,
    unfinished: u64,
}

impl Default for Totals {
    fn default() -> Self {
        Self {
            tally: Tally::new(Histogram::growing()),
            errors: 0,
            unfinished: 0,
        }
    }
}

/// Ignores poisoning: a panic cannot leave these statistics inconsistent in a way that matters.
fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

fn size_class(size: usize) -> u64 {
    match size as u64 {
        0 => 0,
        size => size.checked_next_power_of_two().unwrap_or(u64::MAX),
    }
}

impl Recorder {
    /// A recorder that has seen nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// The same job, with all that is opened from it timed.
    #[must_use]
    pub fn wrap(&self, job: &Job) -> Job {
        let stats = Arc::new(Mutex::default());
        lock(&self.ranks).push(Arc::clone(&stats));
        job.layer(TimingLayer(stats))
    }

    /// Adds a time that the program took itself, such as that of a request and its retries.
    pub fn add(&self, name: &'static str, size: usize, time: Duration) {
        let mut stats = lock(&self.own);
        let totals = stats.classes.entry((name, size_class(size))).or_default();
        // A record that is read back may hold no time above 30 years.
        totals.tally.record((time.as_nanos() as f64).min(9e17));
    }

    /// All that it has seen so far, on `target`. The times of a `sim:` target are marked simulated.
    pub fn record(&self, target: impl fmt::Display) -> Record {
        let mut results = merge(&lock(&self.ranks), Timed::PostToCompletion);
        results.extend(merge(std::slice::from_ref(&self.own), Timed::ByProgram));
        let target = target.to_string();
        let basis = if target.starts_with("sim:") || crate::bench::has_virtual_clock() {
            Basis::Simulated
        } else {
            Basis::Measured
        };
        Record::new(&target, basis, results)
    }
}

fn merge(ranks: &[Arc<Mutex<RankStats>>], timed: Timed) -> Vec<Measurement> {
    let mut merged = BTreeMap::<Class, Totals>::new();
    for stats in ranks {
        let stats = lock(stats);
        for (class, totals) in &stats.classes {
            let sum = merged.entry(*class).or_default();
            sum.tally.add(&totals.tally);
            sum.errors += totals.errors;
        }
        for (_, class) in stats.in_flight.values().flatten() {
            merged.entry(*class).or_default().unfinished += 1;
        }
    }
    let describe = |((op, size), totals): (Class, Totals)| Measurement {
        errors: totals.errors,
        unfinished: totals.unfinished,
        ..totals.tally.describe(Measurement::new(op, size, timed))
    };
    merged.into_iter().map(describe).collect()
}

impl RankStats {
    /// The queue and context by which the operation's entry will be known.
    fn key(&self, endpoint: EndpointId, op: &Op) -> Option<(CqId, u64)> {
        let direction = self.endpoints.get(&endpoint)?[usize::from(op.kind == OpKind::Recv)];
        let flags = op.flags.unwrap_or(direction.default_flags);
        let is_signalled = !direction.is_selective || flags.contains(Flags::COMPLETION);
        let has_room = self.in_flight_count + self.refused.len() < MAX_IN_FLIGHT;
        (is_signalled && has_room && op.injected().is_none())
            .then_some((direction.cq?, op.context?))
    }

    fn accept(&mut self, key: (CqId, u64), class: Class, now: Duration) {
        let mut start = now;
        if let Some((first, _)) = self.refused.remove(&key).filter(|(_, was)| *was == class) {
            let tally = &mut self.classes.entry(class).or_default().tally;
            tally.retries += 1;
            tally.retry_ns += now.saturating_sub(first).as_nanos() as u64;
            start = first;
        }
        let sharing_context = self.in_flight.entry(key).or_default();
        sharing_context.push_back((start, class));
        self.in_flight_count += 1;
    }

    fn complete(&mut self, cq: CqId, entry: &Completion, now: Duration) -> Option<()> {
        let key = (cq, entry.context?);
        let sharing_context = self.in_flight.get_mut(&key)?;
        let (start, class) = sharing_context.pop_front()?;
        if sharing_context.is_empty() {
            self.in_flight.remove(&key);
        }
        self.in_flight_count -= 1;
        let totals = self.classes.entry(class).or_default();
        match entry.error {
            Some(_) => totals.errors += 1,
            None => (totals.tally).record(now.saturating_sub(start).as_nanos() as f64),
        }
        Some(())
    }
}

struct TimingLayer(Arc<Mutex<RankStats>>);

impl Layer for TimingLayer {
    fn open_endpoint(
        &self,
        inner: &dyn Transport,
        domain: DomainId,
        info: &Info,
    ) -> Result<EndpointId> {
        let endpoint = inner.open_endpoint(domain, info)?;
        let directions = [info.tx_flags, info.rx_flags].map(|default_flags| Direction {
            default_flags,
            ..Direction::default()
        });
        lock(&self.0).endpoints.insert(endpoint, directions);
        Ok(endpoint)
    }

    fn bind(&self, inner: &dyn Transport, endpoint: EndpointId, binding: Binding) -> Result {
        inner.bind(endpoint, binding)?;
        if let Binding::Cq {
            cq,
            directions,
            selective,
        } = binding
        {
            let mut stats = lock(&self.0);
            let known = stats.endpoints.entry(endpoint).or_default();
            for (direction, flag) in known.iter_mut().zip([Flags::SEND, Flags::RECV]) {
                if directions.contains(flag) {
                    (direction.cq, direction.is_selective) = (Some(cq), selective);
                }
            }
        }
        Ok(())
    }

    fn post(&self, inner: &dyn Transport, endpoint: EndpointId, op: &Op) -> Result {
        let now = inner.now();
        let posted = inner.post(endpoint, op);
        let mut stats = lock(&self.0);
        if let Some(key) = stats.key(endpoint, op) {
            let class = (op.call(), size_class(op.size()));
            match &posted {
                Ok(()) => stats.accept(key, class, now),
                Err(error) if error.is_again() => {
                    stats.refused.entry(key).or_insert((now, class));
                }
                Err(_) => _ = stats.refused.remove(&key),
            }
        }
        posted
    }

    fn cq_read(
        &self,
        inner: &dyn Transport,
        cq: CqId,
        entries: &mut [Completion],
        sources: bool,
    ) -> Result<usize> {
        let count = inner.cq_read(cq, entries, sources)?;
        if count > 0 {
            let (now, mut stats) = (inner.now(), lock(&self.0));
            for entry in entries.iter().take(count) {
                stats.complete(cq, entry, now);
            }
        }
        Ok(count)
    }

    fn cq_read_error(&self, inner: &dyn Transport, cq: CqId) -> Result<Option<Completion>> {
        let entry = inner.cq_read_error(cq)?;
        if let Some(entry) = &entry {
            lock(&self.0).complete(cq, entry, inner.now());
        }
        Ok(entry)
    }
}
