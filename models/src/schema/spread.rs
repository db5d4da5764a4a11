//! A distribution of delays, by its percentiles.

use std::fmt;
use std::str::FromStr;

use crate::files::units::serde_as_text;

const MILLION: u64 = 1_000_000;
const MAX_POINTS: usize = 64;
const MAX_PERCENT: u32 = 100_000_000;

/// How much longer than its minimum time a packet takes, written `p50 +4%, p99 +60%, p99.9 +900%`.
///
/// The delay is 0 at p0, is interpolated linearly between points, and is constant after the last.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spread(Vec<(u32, u32)>);

impl Spread {
    /// No delay at all.
    pub(super) const NONE: Self = Self(Vec::new());

    /// From points of (share of packets in parts per million, delay in percent).
    pub fn new(points: Vec<(u32, u32)>) -> Result<Self, String> {
        let rises = |a: &(u32, u32), b: &(u32, u32)| a.0 < b.0 && a.1 <= b.1;
        let is_within = |&(share, percent): &(u32, u32)| {
            (1..=MILLION).contains(&share.into()) && percent <= MAX_PERCENT
        };
        if !points.is_sorted_by(rises) {
            Err("a spread's percentiles must rise, and its delays must not fall".into())
        } else if points.len() > MAX_POINTS || !points.iter().all(is_within) {
            Err(format!(
                "a spread has up to {MAX_POINTS} points, above p0 and up to p100 and +{MAX_PERCENT}%"
            ))
        } else {
            Ok(Self(points))
        }
    }

    /// Whether it adds nothing.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The delay of a packet whose minimum time is `time`, given a uniformly random number.
    #[inline(always)]
    pub fn delay(&self, time: u64, random: u64) -> u64 {
        // Fixed-point, so that delays between two whole percents are reached too.
        const ONE: u64 = 1 << 10;
        let drawn = ((random >> 32) * MILLION) >> 32;
        let (mut share, mut percent) = (0, 0);
        for &(next_share, next_percent) in &self.0 {
            let (next_share, next_percent) = (u64::from(next_share), u64::from(next_percent) * ONE);
            if drawn < next_share {
                percent += (next_percent - percent) * (drawn - share) / (next_share - share);
                break;
            }
            (share, percent) = (next_share, next_percent);
        }
        (time / 100).saturating_mul(percent) / ONE
    }
}

impl FromStr for Spread {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let point = |text: &str| {
            let (percentile, percent) = text.trim().strip_prefix(['p', 'P'])?.split_once('+')?;
            let percentile = percentile.trim();
            let (whole, fraction) = percentile.split_once('.').unwrap_or((percentile, ""));
            let share = format!("{whole}{fraction:0<4}").parse().ok();
            let percent = percent.strip_suffix('%')?.trim().parse().ok()?;
            Some((share.filter(|_| fraction.len() <= 4)?, percent))
        };
        let unreadable =
            |text: &str| format!("`{}` is not a point such as `p99.9 +250%`", text.trim());
        let texts = text.split(',').filter(|text| !text.trim().is_empty());
        let points = texts.map(|text| point(text).ok_or_else(|| unreadable(text)));
        Self::new(points.collect::<Result<_, _>>()?)
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let point = |(share, percent): &(u32, u32)| {
            let fraction = format!(".{:04}", share % 10_000);
            let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
            format!("p{}{fraction} +{percent}%", share / 10_000)
        };
        f.write_str(&self.0.iter().map(point).collect::<Vec<_>>().join(", "))
    }
}

serde_as_text!(Spread, "percentiles such as \"p50 +4%, p99 +60%\"");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_follow_the_percentiles() {
        let text = "p50 +10%, p75 +110%, p99.95 +110%";
        let spread: Spread = text.parse().unwrap();
        assert_eq!(spread.to_string(), text);
        let eighths = [0, 2, 4, 5, 6].map(|eighths| spread.delay(1000, eighths << 61));
        assert_eq!(eighths, [0, 50, 100, 600, 1100]);
        assert_eq!(spread.delay(1000, u64::MAX), 1100);
    }

    #[test]
    fn a_spread_that_falls_or_passes_p100_is_refused() {
        for bad in [
            "p50 +9%, p90 +1%",
            "p9 +1%, p9 +2%",
            "p101 +1%",
            "p0 +1%",
            "p50 4",
            "p1.00001 +1%",
        ] {
            assert!(bad.parse::<Spread>().is_err(), "{bad}");
        }
    }
}
