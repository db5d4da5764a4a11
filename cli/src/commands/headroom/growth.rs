//! Extrapolating a pool's peak from a few numbers of ranks.

use serde::Serialize;

/// Beyond this many ranks, a pool is taken never to run out.
pub const MOST_RANKS: u64 = 10_000_000;

/// How a peak grows with the number of ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Growth {
    Flat,
    Linear,
    Logarithmic,
    Quadratic,
}

impl Growth {
    fn of(self, ranks: f64) -> f64 {
        match self {
            Self::Flat => 0.0,
            Self::Linear => ranks,
            Self::Logarithmic => ranks.ln(),
            Self::Quadratic => ranks * (ranks - 1.0),
        }
    }

    pub fn name(self) -> &'static str {
        ["flat", "linear", "logarithmic", "quadratic"][self as usize]
    }
}

/// A curve through the largest run.
pub struct Curve {
    pub growth: Growth,
    slope: f64,
    last: (f64, f64),
}

impl Curve {
    /// `points` are ranks and peaks, by rising ranks. Two points give a line.
    pub fn fit(points: &[(u64, u64)]) -> Self {
        let points = Vec::from_iter(
            points
                .iter()
                .map(|(ranks, peak)| (*ranks as f64, *peak as f64)),
        );
        let last = points.last().copied().unwrap_or_default();
        let through_last = |growth: Growth| {
            let offsets = || {
                points
                    .iter()
                    .map(|(ranks, peak)| (growth.of(*ranks) - growth.of(last.0), peak - last.1))
            };
            let spread: f64 = offsets().map(|(x, _)| x * x).sum();
            let slope = offsets().map(|(x, y)| x * y).sum::<f64>() / spread.max(f64::MIN_POSITIVE);
            let error: f64 = offsets().map(|(x, y)| (y - slope * x).powi(2)).sum();
            (
                error,
                Self {
                    growth,
                    slope,
                    last,
                },
            )
        };
        // A peak that has stopped rising has met some other bound.
        let is_rising = matches!(points[..], [.., before, _] if before.1 < last.1);
        let candidates: &[_] = match points.len() {
            _ if !is_rising => &[Growth::Flat],
            2 => &[Growth::Linear],
            _ => &[Growth::Linear, Growth::Logarithmic, Growth::Quadratic],
        };
        let fits = candidates
            .iter()
            .map(|it| through_last(*it))
            .filter(|it| it.1.slope > 0.0);
        fits.min_by(|a, b| a.0.total_cmp(&b.0))
            .unwrap_or_else(|| through_last(Growth::Flat))
            .1
    }

    /// The fewest ranks that need more than `size`.
    pub fn exceeds(&self, size: u64) -> Option<u64> {
        let is_over = |ranks: u64| {
            let rise = self.growth.of(ranks as f64) - self.growth.of(self.last.0);
            (self.last.1 + self.slope * rise).round() > size as f64
        };
        (self.last.0 as u64..=MOST_RANKS).find(|ranks| is_over(*ranks))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_curve_follows_the_points() {
        let predict = |peak: fn(u64) -> u64, size| {
            let curve = Curve::fit(&[4, 8, 16].map(|ranks| (ranks, peak(ranks))));
            (curve.growth, curve.exceeds(size))
        };
        assert_eq!(
            predict(|n| 300 * (n - 1) + 8, 15_360),
            (Growth::Linear, Some(53))
        );
        assert_eq!(
            predict(|n| n * (n - 1), 9_900),
            (Growth::Quadratic, Some(101))
        );
        assert_eq!(
            predict(|n| 10 * u64::from(n.ilog2()), 100).0,
            Growth::Logarithmic
        );
        assert_eq!(predict(|n| n.min(6), 7), (Growth::Flat, None));
        assert_eq!(Curve::fit(&[(2, 10), (4, 20)]).exceeds(100), Some(21));
    }
}
