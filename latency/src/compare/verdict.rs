//! Whether B differs from A by more than the noise between their runs.

use std::fmt;

use serde::Serialize;

/// With fewer runs on a side, no interval reaches 99%.
pub(super) const FEWEST_RUNS: usize = 5;
/// The normal quantile of a two-sided 99% interval.
const Z: f64 = 2.576;

/// The answer of a comparison. Of several, the greatest stands for all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// The difference is within the margin.
    Same,
    /// B is faster by more than the margin.
    Faster,
    /// The interval reaches across the margin.
    CannotTell,
    /// B is slower by more than the margin.
    Slower,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Same => "the same",
            Self::Faster => "faster",
            Self::CannotTell => "cannot tell",
            Self::Slower => "slower",
        })
    }
}

impl Verdict {
    /// For a slowdown that lies between `low` and `high`, where up to `limit` is allowed.
    pub(super) fn of([low, high]: [f64; 2], limit: f64) -> Self {
        let margin = limit.max(limit.recip());
        if low > limit {
            Self::Slower
        } else if high < margin.recip() {
            Self::Faster
        } else if high <= limit && low >= margin.recip() {
            Self::Same
        } else {
            Self::CannotTell
        }
    }
}

/// The 99% interval of Hodges and Lehmann for the ratio of B's runs over A's. It assumes no shape of
/// the noise, and one wild run hardly moves it.
pub(super) fn interval(a: &[f64], b: &[f64]) -> Option<[f64; 2]> {
    if a.len().min(b.len()) < FEWEST_RUNS {
        return None;
    }
    let over = |a: f64| b.iter().map(move |&b| if a == b { 1.0 } else { b / a });
    let mut ratios = Vec::from_iter(a.iter().copied().flat_map(over));
    ratios.sort_by(f64::total_cmp);
    // The critical value of the Mann-Whitney test. This approximation errs on the wide side.
    let (pairs, runs) = (ratios.len() as f64, (a.len() + b.len()) as f64);
    let critical = pairs / 2.0 - Z * (pairs * (runs + 1.0) / 12.0).sqrt() - 0.5;
    let skipped = critical.max(0.0) as usize;
    Some([ratios[skipped], ratios[ratios.len() - 1 - skipped]])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_misses_the_true_ratio_in_under_one_case_of_a_hundred() {
        // With no difference, each choice of A's ranks among all the runs is equally likely.
        for (n, m) in [(5, 5), (5, 10), (8, 8)] {
            let choices = (0_u32..1 << (n + m)).filter(|bits| bits.count_ones() == n);
            let misses = |bits: &u32| {
                let side = |bit| {
                    let ranks = (0..n + m).filter(|rank| bits >> rank & 1 == bit);
                    Vec::from_iter(ranks.map(|rank| f64::from(rank + 1)))
                };
                let [low, high] = interval(&side(1), &side(0)).unwrap();
                low > 1.0 || high < 1.0
            };
            let share = choices.clone().filter(misses).count() as f64 / choices.count() as f64;
            assert!((0.002..=0.01).contains(&share), "{n} and {m}: {share}");
        }
    }

    #[test]
    fn swapping_the_sides_mirrors_the_verdict() {
        use Verdict::*;
        for (range, verdict, mirrored) in [
            ([1.2, 1.4], Slower, Faster),
            ([0.95, 1.05], Same, Same),
            ([1.05, 1.4], CannotTell, CannotTell),
        ] {
            assert_eq!(Verdict::of(range, 1.1), verdict);
            assert_eq!(Verdict::of([1.0 / range[1], 1.0 / range[0]], 1.1), mirrored);
        }
    }
}
