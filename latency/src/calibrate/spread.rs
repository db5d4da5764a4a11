//! The spread of one packet's time, from that of round trips.
//!
//! A sample is the mean of two packets, one each way. A delay of one packet therefore shows in
//! twice as many samples at half its size, and the measured percentiles cannot just be copied.

use crate::record::Measurement;

/// The shares of packets, in parts per million, at which a spread is given.
pub(super) const SHARES_PPM: [u32; 12] = [
    100_000, 500_000, 750_000, 900_000, 950_000, 980_000, 990_000, 995_000, 998_000, 999_000,
    999_500, 999_900,
];
const KNOTS: usize = SHARES_PPM.len();

/// At each share, how much longer than the quickest a packet takes: 0.5 is half as long again.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Excess(pub [f64; KNOTS]);

impl Excess {
    /// The spread under which round trips come out as measured. It needs a histogram, or at least
    /// a median and a 99th percentile.
    pub fn of(result: &Measurement) -> Option<Self> {
        let floor = measured(result, 0.01)?.max(1.0);
        // Beyond this quantile there are too few samples for it to mean anything.
        let reach = 1.0 - 3.0 / result.count.max(300) as f64;
        let shares = SHARES_PPM.map(|ppm| {
            let (share, rest) = (f64::from(ppm) / 1e6, 1.0 - f64::from(ppm) / 1e6);
            if share < 0.5 {
                2.0 * share * rest
            } else {
                1.0 - 2.0 * share * rest
            }
        });
        let excess = |share: f64| Some(measured(result, share.min(reach))? / floor - 1.0);
        let targets: Vec<_> = shares.into_iter().map(excess).collect::<Option<_>>()?;
        let mut spread = Self(std::array::from_fn(|knot| targets[knot]));
        for _ in 0..8 {
            let slices = spread.slices();
            let (before, mut least) = (spread, 0.0);
            for knot in 0..KNOTS {
                let miss = targets[knot] - before.mean_of_two_at(&slices, shares[knot]);
                least = (before.0[knot] + miss).max(least);
                spread.0[knot] = least;
            }
        }
        Some(spread)
    }

    /// The geometric mean of several spreads, which one noisy size cannot move far.
    pub fn mean(spreads: &[Self]) -> Self {
        Self(std::array::from_fn(|knot| {
            let logs = spreads.iter().map(|spread| spread.0[knot].ln_1p());
            (logs.sum::<f64>() / spreads.len().max(1) as f64).exp_m1()
        }))
    }

    /// The median excess of a round trip.
    pub fn typical(&self) -> f64 {
        self.mean_of_two_at(&self.slices(), 0.5)
    }

    /// `(share, excess)` from 0 to 1, between which the simulator interpolates.
    fn corners(&self) -> impl Iterator<Item = (f64, f64)> {
        let shares = SHARES_PPM.map(|ppm| f64::from(ppm) / 1e6);
        let inner = shares.into_iter().zip(self.0);
        [(0.0, 0.0)]
            .into_iter()
            .chain(inner)
            .chain([(1.0, self.0[KNOTS - 1])])
    }

    /// The distribution as `(weight, excess)`.
    fn slices(&self) -> Vec<(f64, f64)> {
        const CUTS: u8 = 4;
        let cut = |((share, low), (next, high)): ((f64, f64), (f64, f64))| {
            let middle =
                move |index| low + (high - low) * (f64::from(index) + 0.5) / f64::from(CUTS);
            (0..CUTS).map(move |index| ((next - share) / f64::from(CUTS), middle(index)))
        };
        self.corners()
            .zip(self.corners().skip(1))
            .flat_map(cut)
            .collect()
    }

    /// The `share` quantile of the mean excess of two independent packets.
    fn mean_of_two_at(&self, slices: &[(f64, f64)], share: f64) -> f64 {
        let corners: Vec<_> = self.corners().collect();
        let within = |excess: f64| match corners.partition_point(|corner| corner.1 <= excess) {
            0 => 0.0,
            all if all == corners.len() => 1.0,
            next => {
                let ((share, low), (next, high)) = (corners[next - 1], corners[next]);
                share + (next - share) * (excess - low) / (high - low)
            }
        };
        let (mut low, mut high) = (0.0, self.0[KNOTS - 1].ln_1p());
        for _ in 0..14 {
            let middle = f64::midpoint(low, high);
            let sum = 2.0 * middle.exp_m1();
            let each = slices
                .iter()
                .map(|(weight, first)| weight * within(sum - first));
            if each.sum::<f64>() < share {
                low = middle;
            } else {
                high = middle;
            }
        }
        f64::midpoint(low, high).exp_m1()
    }
}

/// A measured quantile. Without a histogram, it is interpolated between the figures given.
fn measured(result: &Measurement, share: f64) -> Option<f64> {
    if let Some(ns) = result.quantile_ns(share) {
        return Some(ns as f64);
    }
    let (median, p99) = (result.p50_ns?, result.p99_ns?);
    let figures = [
        (0.0, result.min_ns.or(Some(median))),
        (0.5, Some(median)),
        (0.9, result.p90_ns),
        (0.99, Some(p99)),
        (0.999, result.p999_ns),
    ];
    let rarity = |share: f64| 1.0 / (1.0 - share);
    let known = figures
        .iter()
        .filter_map(|&(share, ns)| Some((rarity(share), ns? as f64)));
    let (mut below, wanted) = ((0.0, 0.0), rarity(share));
    for (at, ns) in known {
        if at >= wanted {
            return Some(below.1 + (ns - below.1) * (wanted - below.0) / (at - below.0));
        }
        below = (at, ns);
    }
    Some(below.1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Histogram, Tally, Timed};

    #[test]
    fn a_rare_delay_of_one_packet_is_recovered_whole() {
        // One packet in 50 takes 5 times as long, so one round trip in 25 takes 3 times as long.
        let mut tally = Tally::new(Histogram::growing());
        (0..10_000).for_each(|n| tally.record(if n % 25 == 0 { 3000.0 } else { 1000.0 }));
        let result = tally.describe(Measurement::new("tagged", 8, Timed::HalfRoundTrip));
        let spread = Excess::of(&result).unwrap();
        let at = |ppm| spread.0[SHARES_PPM.iter().position(|&share| share == ppm).unwrap()];
        assert!(at(950_000) < 0.05, "{spread:?}");
        assert!((3.8..4.2).contains(&at(995_000)), "{spread:?}");
    }
}
