//! Fits the pieces of one path.
//!
//! A first guess comes from the measurements alone. The simulator then runs the same workload on
//! it, and the guess is corrected by the difference. So handshakes, acknowledgements and whatever
//! else the base model's mechanisms add are allowed for, without being known here.

use muslin_models::Model;
use muslin_models::schema::{Piece, Spread, Timing};
use muslin_models::units::{Number, Picos};

use super::curve::{Curve, Knot, Line, line_at, protocol};
use super::spread::{Excess, SHARES_PPM};
use super::{Data, Runs, thinned};
use crate::bench::Plan;
use crate::error::{Error, Result};
use crate::record::Measurement;

const CORRECTIONS: usize = 4;
/// Enough for a median within about 1%.
const PING_PONGS: u64 = 300;
/// With no spread, every ping-pong of a size takes the same time.
const STEADY_PING_PONGS: u64 = 10;
/// The most sizes whose spread is worked out. A piece takes the mean of those near it.
const MAX_SPREADS: usize = 64;
const WINDOWS: u64 = 9;
/// The most of a packet's time that may be overhead. The rest is left for corrections to act on.
const OVERHEAD_SHARE: f64 = 0.75;

pub(super) struct Fitted {
    pub pieces: Vec<Piece>,
    /// Sizes at which the data changed course, apart from the base model's switches.
    pub bends: Vec<u64>,
}

/// The first size of each protocol but the first: where a mechanism starts or stops.
pub(super) fn switches(base: &Model) -> Vec<u64> {
    let mechanisms = base.rules().iter().filter(|rule| rule.is_mechanism);
    let conditions = mechanisms
        .flat_map(|rule| (rule.when.iter()).chain(rule.also.iter().map(|clause| &clause.when)));
    let ranges = conditions.filter_map(|when| when.size);
    let edges = ranges.flat_map(|range| [Some(range.min), range.max.checked_add(1)]);
    let mut switches: Vec<_> = edges.flatten().filter(|&size| size > 1).collect();
    switches.sort_unstable();
    switches.dedup();
    switches
}

struct Guess<'a> {
    data: &'a Data,
    runs: &'a Runs,
    switches: &'a [u64],
    /// The median time from a post to the packet's arrival.
    latency: Curve<'a>,
    /// The latency as it was measured, including any handshake.
    measured: Vec<Line>,
    /// The time between packets in a stream, if windows were measured.
    gap: Option<Curve<'a>>,
    base_gap_ns: f64,
    spreads: Vec<(u64, Excess)>,
}

/// How many simulated runs [`fit`] makes.
pub(super) fn runs(data: &Data) -> usize {
    CORRECTIONS * if data.windowed.is_empty() { 1 } else { 2 }
}

pub(super) fn fit(base: &Model, data: &Data, runs: &Runs) -> Result<Fitted> {
    let switches = switches(base);
    let mut guess = Guess::new(base, data, &switches, runs);
    let bends = guess.latency.bends();
    for _ in 0..CORRECTIONS {
        guess.correct(base)?;
    }
    Ok(Fitted {
        pieces: guess.pieces()?,
        bends,
    })
}

fn typical(result: &Measurement) -> Knot {
    Knot {
        size: result.size,
        ns: result.typical_ns().unwrap_or(0.0),
    }
}

impl<'a> Guess<'a> {
    fn new(base: &Model, data: &'a Data, switches: &'a [u64], runs: &'a Runs) -> Self {
        let base_piece = |size| base.timing().piece(data.path(), size);
        let base_slope = base_piece(u64::MAX).per_kib.0 as f64 / 1024e3;
        let through = |results: &[Measurement]| {
            let points: Vec<_> = results.iter().map(typical).collect();
            Curve::through(&points, switches, base_slope)
        };
        let spread = |result: &Measurement| Some((result.size, Excess::of(result)?));
        let latency = through(&data.single);
        let mut sampled = thinned(&data.single.iter().collect::<Vec<_>>(), MAX_SPREADS);
        let is_knot = |one: &&Measurement| latency.knots.iter().any(|knot| knot.size == one.size);
        sampled.extend(data.single.iter().filter(is_knot));
        sampled.sort_by_key(|one| one.size);
        sampled.dedup_by_key(|one| one.size);
        Self {
            data,
            runs,
            switches,
            measured: latency.lines(),
            latency,
            gap: (!data.windowed.is_empty()).then(|| through(&data.windowed)),
            base_gap_ns: base_piece(0).gap.0 as f64 / 1e3,
            spreads: sampled.into_iter().filter_map(spread).collect(),
        }
    }

    fn correct(&mut self, base: &Model) -> Result {
        // A read or an atomic is timed both ways, and only one of them grows with the size.
        let small_gain = if self.data.plan.op.is_fetch() {
            0.5
        } else {
            1.0
        };
        let iters = if self.spreads.is_empty() {
            STEADY_PING_PONGS
        } else {
            PING_PONGS
        };
        let residuals = self.residuals(base, &self.latency, &self.data.single, iters)?;
        let smallest = self.latency.knots[0].ns;
        for (knot, miss) in self.latency.knots.iter_mut().zip(residuals) {
            let gain = if knot.ns < 2.0 * smallest {
                small_gain
            } else {
                1.0
            };
            knot.ns = (knot.ns + miss * gain).max(knot.ns / 8.0);
        }
        let Some(gap) = &self.gap else {
            return Ok(());
        };
        let residuals = self.residuals(base, gap, &self.data.windowed, WINDOWS)?;
        let window = f64::from(self.data.windowed[0].window);
        let knots = self.gap.iter_mut().flat_map(|gap| &mut gap.knots);
        for (knot, miss) in knots.zip(residuals) {
            knot.ns =
                (knot.ns + miss * window / (window - 1.0)).clamp(knot.ns / 8.0, knot.ns * 2.0);
        }
        Ok(())
    }

    /// At each knot, by how much the measurement exceeds what the simulator now gives.
    fn residuals(
        &self,
        base: &Model,
        curve: &Curve,
        measured: &[Measurement],
        iters: u64,
    ) -> Result<Vec<f64>> {
        let timing = Timing {
            own: Vec::new(),
            host: Vec::new(),
            network: self.pieces()?,
            ..base.timing().clone()
        };
        let plan = Plan {
            sizes: curve.knots.iter().map(|knot| knot.size).collect(),
            windows: vec![measured[0].window],
            iters: Some(iters),
            ..self.data.plan.clone()
        };
        let model = base.with_timing(timing).map_err(Error::new)?;
        let simulated = self
            .runs
            .simulate(&model, plan, self.data.ranks_per_host())?;
        let miss = |simulated: Knot| {
            let mut measured = measured.iter().map(typical);
            let measured = measured.find(|knot| knot.size == simulated.size);
            measured.map_or(0.0, |knot| knot.ns - simulated.ns)
        };
        Ok(simulated.results.iter().map(typical).map(miss).collect())
    }

    fn pieces(&self) -> Result<Vec<Piece>> {
        let latency = self.latency.lines();
        let gap = self.gap.as_ref().map(Curve::lines);
        // Without windows, a stream is taken to go as fast as the largest messages' bytes did.
        let gap = gap.unwrap_or(vec![Line {
            from: 0,
            ns: self.base_gap_ns.min(latency[0].ns / 2.0),
            ns_per_byte: line_at(&latency, u64::MAX).ns_per_byte,
        }]);
        let mut starts: Vec<_> = latency.iter().chain(&gap).map(|line| line.from).collect();
        starts.sort_unstable();
        starts.dedup();
        let ends = starts.iter().skip(1).copied().chain([u64::MAX]);
        let piece =
            |(&from, to)| self.piece(from, to, line_at(&latency, from), line_at(&gap, from));
        starts.iter().zip(ends).map(piece).collect()
    }

    fn piece(&self, from: u64, to: u64, latency: &Line, gap: &Line) -> Result<Piece> {
        let near = self.neighbours(from, to);
        let spreads = self
            .spreads
            .iter()
            .filter(|(size, _)| near.iter().any(|one| one.size == *size));
        let spreads: Vec<_> = spreads.map(|(_, spread)| *spread).collect();
        // In a rendezvous the payload's packet takes only part of the time, but must account for
        // all of the spread.
        let middle = from.saturating_mul(2).min(from.midpoint(to));
        let whole = line_at(&self.measured, middle).at(middle) / latency.at(middle).max(1.0);
        let spread = Excess(
            Excess::mean(&spreads)
                .0
                .map(|excess| excess * whole.clamp(1.0, 3.0)),
        );
        let to_quickest = 1.0 / (1.0 + spread.typical());
        let quickest = latency.at(from) * to_quickest;
        let posts = near.iter().filter_map(|one| one.post_ns);
        let overhead = posts.min().map_or(gap.at(0).max(0.0), |ns| ns as f64);
        let overhead = overhead.min(quickest * OVERHEAD_SHARE);
        // The overhead limits a stream's rate, so it cannot exceed the gap. The gap must not make a
        // ping-pong queue.
        let (overhead, gap_ns) = match self.gap {
            Some(_) => (overhead.min(gap.at(from)), gap.at(from).min(2.0 * quickest)),
            None => (overhead, gap.at(from).min(quickest)),
        };
        let percents = spread
            .0
            .map(|excess| (excess * 100.0).round().min(1e8) as u32);
        let points = SHARES_PPM
            .into_iter()
            .zip(percents)
            .filter(|_| !spreads.is_empty());
        Ok(Piece {
            from: Number(from),
            overhead: picos(overhead),
            latency: picos(quickest - overhead),
            latency_per_kib: Some(picos(latency.ns_per_byte * 1024.0 * to_quickest)),
            gap: picos(gap_ns),
            per_kib: picos(gap.ns_per_byte * 1024.0),
            spread: Spread::new(points.collect()).map_err(Error::new)?,
        })
    }

    /// The ping-pongs in and next to a range of sizes, of its own protocol if there are any.
    fn neighbours(&self, from: u64, to: u64) -> Vec<&Measurement> {
        let all = &self.data.single;
        let first = all
            .partition_point(|one| one.size <= from)
            .saturating_sub(1);
        let last = all.partition_point(|one| one.size < to).min(all.len() - 1);
        let near = all[first..=last].iter();
        let is_alike =
            |one: &&Measurement| protocol(self.switches, one.size) == protocol(self.switches, from);
        match near.clone().filter(is_alike).collect::<Vec<_>>() {
            alike if alike.is_empty() => near.collect(),
            alike => alike,
        }
    }
}

/// To four significant digits, and at most an hour.
pub(super) fn picos(ns: f64) -> Picos {
    let exact = (ns * 1e3).clamp(0.0, 3.6e15) as u64;
    let unit = 10u64.pow(exact.checked_ilog10().unwrap_or(0).saturating_sub(3));
    Picos((exact + unit / 2) / unit * unit)
}
