//! Finds the ranks and links that are slower than the rest.
//!
//! A slow rank is in many pairs: in half of all, among four ranks. So each is held against the pairs
//! that it is not in, and its pairs are set aside before the next is looked for.

use crate::record::{Basis, Pair};

/// How many of each kind are named.
const MOST_NAMED: usize = 32;
/// How many robust standard deviations above the others a rank, and a single link, must be.
const RANK_DEVIATIONS: f64 = 4.0;
const LINK_DEVIATIONS: f64 = 6.0;
const LEAST_LINK_RATIO: f64 = 1.5;
/// A pair has stalled if its slowest sample is this many times the usual pair's slowest.
const STALL_RATIO: f64 = 10.0;
/// On a real host, a shorter delay may be the job's own messages to rank 0.
const SHORTEST_REAL_STALL_NS: f64 = 200_000.0;
/// The chance that stalls which strike at random get any rank named.
const FALSE_BLAME: f64 = 0.001;

/// What stands out.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Outlier {
    /// The median of a rank's pairs, and that of the others.
    Slow { rank: usize, ns: f64, usual_ns: f64 },
    /// How many of a rank's pairs stalled, and how many of the others, each with their number.
    Stalls {
        rank: usize,
        own: (usize, usize),
        others: (usize, usize),
    },
    Link {
        ranks: [usize; 2],
        ns: f64,
        usual_ns: f64,
    },
}

impl Outlier {
    pub fn ranks(&self) -> &[usize] {
        match self {
            Self::Slow { rank, .. } | Self::Stalls { rank, .. } => std::slice::from_ref(rank),
            Self::Link { ranks, .. } => ranks,
        }
    }
}

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values
}

/// The lower one, if there are two.
fn median(sorted: &[f64]) -> f64 {
    sorted[(sorted.len() - 1) / 2]
}

fn was_descheduled(pair: &Pair) -> bool {
    pair.preemptions > pair.count / 10
}

/// The median. If the ranks were often off their cores, the fastest sample is nearest to the network's.
fn typical_ns(pair: &Pair) -> f64 {
    (if was_descheduled(pair) {
        pair.min_ns
    } else {
        pair.p50_ns
    })
    .max(1) as f64
}

/// The pairs that another is held against.
struct Rest {
    median_ns: f64,
    /// Of the logarithm, from the median absolute deviation.
    deviation: f64,
    /// Few pairs say little of the spread, so more is needed to stand out from them.
    least_ratio: f64,
}

impl Rest {
    fn of<'a>(pairs: impl Iterator<Item = &'a Pair>) -> Option<Self> {
        let times = sorted(pairs.map(typical_ns));
        let least_ratio = match times.len() {
            0 => return None,
            1..3 => 10.0,
            3..10 => 2.0,
            _ => 1.2,
        };
        let median_ns = median(&times);
        let distances = sorted(times.iter().map(|ns| (ns / median_ns).ln().abs()));
        Some(Self {
            median_ns,
            deviation: 1.4826 * median(&distances),
            least_ratio,
        })
    }

    fn is_exceeded_by(&self, ns: f64, deviations: f64) -> bool {
        ns / self.median_ns > self.least_ratio.max((deviations * self.deviation).exp())
    }
}

/// The worst of each kind first. If any pairs cross between hosts, only those are looked at.
pub(super) fn find(pairs: &[&Pair], hosts: &[&str], basis: Basis) -> Vec<Outlier> {
    let crosses = |pair: &&Pair| hosts[pair.ranks[0]] != hosts[pair.ranks[1]];
    let mut pairs = pairs.to_vec();
    if pairs.iter().any(crosses) {
        pairs.retain(crosses);
    }
    let mut found = Vec::new();
    while found.len() < MOST_NAMED {
        let slow = slowest_rank(&pairs, hosts.len());
        let Some(next) = slow.or_else(|| stalling_rank(&pairs, hosts.len(), basis)) else {
            break;
        };
        pairs.retain(|pair| !pair.has(next.ranks()[0]));
        found.push(next);
    }
    found.extend(slow_links(pairs));
    found
}

fn by_rank<'a>(pairs: &[&'a Pair], ranks: usize) -> Vec<Vec<&'a Pair>> {
    let mut own = vec![Vec::new(); ranks];
    for pair in pairs {
        pair.ranks.iter().for_each(|rank| own[*rank].push(*pair));
    }
    own
}

/// The rank of which three pairs in four are slow. One slow pair could be either rank's fault.
fn slowest_rank(pairs: &[&Pair], ranks: usize) -> Option<Outlier> {
    let times = |own: Vec<&Pair>| sorted(own.into_iter().map(typical_ns));
    let quartile = |times: &[f64]| times[(times.len() - 1) / 4];
    let all = by_rank(pairs, ranks).into_iter().map(times).enumerate();
    let (rank, own) = (all.filter(|it| it.1.len() >= 2))
        .max_by(|a, b| quartile(&a.1).total_cmp(&quartile(&b.1)))?;
    let rest = Rest::of(pairs.iter().copied().filter(|it| !it.has(rank)))?;
    (rest.is_exceeded_by(quartile(&own), RANK_DEVIATIONS)).then(|| Outlier::Slow {
        rank,
        ns: median(&own),
        usual_ns: rest.median_ns,
    })
}

/// The rank whose pairs stall more often than chance allows.
fn stalling_rank(pairs: &[&Pair], ranks: usize, basis: Basis) -> Option<Outlier> {
    let slowest = sorted(pairs.iter().map(|it| it.max_ns as f64));
    let mut limit_ns = STALL_RATIO * slowest.get(slowest.len() / 4)?;
    if basis == Basis::Measured {
        limit_ns = limit_ns.max(SHORTEST_REAL_STALL_NS / f64::from(pairs[0].window.max(1)));
    }
    let tally = |pairs: &[&Pair]| {
        let stalled = pairs.iter().filter(|it| it.max_ns as f64 > limit_ns);
        (stalled.count(), pairs.len())
    };
    let all = tally(pairs);
    let tallies = by_rank(pairs, ranks).into_iter().map(|own| tally(&own));
    let (rank, own) = tallies.enumerate().max_by_key(|(_, own)| own.0)?;
    let is_unlikely = own.0 >= 2 && chance_of_at_least(own, all) * (ranks as f64) < FALSE_BLAME;
    is_unlikely.then_some(Outlier::Stalls {
        rank,
        own,
        others: (all.0 - own.0, all.1 - own.1),
    })
}

/// Fisher's exact test: the chance that so many of all the stalled pairs are among so many pairs.
fn chance_of_at_least((hits, drawn): (usize, usize), (stalled, all): (usize, usize)) -> f64 {
    let mut ln_factorials = vec![0.0];
    (1..=all).for_each(|n| ln_factorials.push(ln_factorials[n - 1] + (n as f64).ln()));
    let ln_choose = |n: usize, k: usize| ln_factorials[n] - ln_factorials[k] - ln_factorials[n - k];
    let exactly = |k| {
        (ln_choose(stalled, k) + ln_choose(all - stalled, drawn - k) - ln_choose(all, drawn)).exp()
    };
    (hits..=drawn.min(stalled)).map(exactly).sum()
}

fn slow_links(mut pairs: Vec<&Pair>) -> Vec<Outlier> {
    pairs.sort_by(|a, b| typical_ns(b).total_cmp(&typical_ns(a)));
    let Some(rest) = Rest::of(pairs.iter().copied().skip(1)) else {
        return Vec::new();
    };
    let stands_out = |pair: &&&Pair| {
        let ns = typical_ns(pair);
        ns > LEAST_LINK_RATIO * rest.median_ns && rest.is_exceeded_by(ns, LINK_DEVIATIONS)
    };
    let link = |pair: &&Pair| Outlier::Link {
        ranks: pair.ranks,
        ns: typical_ns(pair),
        usual_ns: rest.median_ns,
    };
    // A host is blamed on many pairs, but one pair alone may only have been unlucky with its cores.
    let slow = (pairs.iter().take_while(stands_out)).filter(|it| !was_descheduled(it));
    slow.take(MOST_NAMED).map(link).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Measurement, Timed};

    /// The ranks of each outlier among all pairs, which have this median and this slowest sample.
    fn named(ranks: usize, times: impl Fn(usize, usize) -> (u64, u64)) -> Vec<Vec<usize>> {
        let pair = |(a, b)| {
            let blank = Pair::new([a, b], &Measurement::new("", 8, Timed::HalfRoundTrip));
            let (p50_ns, max_ns) = times(a, b);
            // Up to 8% of noise.
            let p50_ns = p50_ns + p50_ns * ((a * 7 + b * 13) % 9) as u64 / 100;
            Pair {
                p50_ns,
                max_ns,
                ..blank
            }
        };
        let all = (0..ranks).flat_map(|a| (a + 1..ranks).map(move |b| (a, b)));
        let (pairs, hosts) = (
            Vec::from_iter(all.map(pair)),
            Vec::from_iter((0..ranks).map(|it| it.to_string())),
        );
        let hosts = Vec::from_iter(hosts.iter().map(String::as_str));
        let found = find(&Vec::from_iter(&pairs), &hosts, Basis::Measured);
        found.iter().map(|it| it.ranks().to_vec()).collect()
    }

    fn slow_if(is_slow: bool) -> (u64, u64) {
        (if is_slow { 3000 } else { 1000 }, 9000)
    }

    #[test]
    fn a_slow_rank_is_named_and_not_its_peers() {
        for ranks in [4, 5, 16, 64] {
            assert_eq!(named(ranks, |a, b| slow_if(a == 2 || b == 2)), [[2]]);
            assert_eq!(named(ranks, |a, b| slow_if((a, b) == (1, 3))), [[1, 3]]);
            assert!(named(ranks, |_, _| slow_if(false)).is_empty());
        }
        let mut two = named(16, |a, b| slow_if(a % 8 == 2 || b % 8 == 2));
        two.sort();
        assert_eq!(two, [[2], [10]]);
    }

    #[test]
    fn ranks_that_lacked_a_core_do_not_make_a_link_slow() {
        let blank = Pair::new([0, 1], &Measurement::new("", 8, Timed::HalfRoundTrip));
        let hosts = ["a", "b", "c", "d", "e", "f", "g", "h"];
        let found = |preemptions| {
            let pair = |first| match first {
                0 => Pair {
                    min_ns: 40_000,
                    p50_ns: 50_000,
                    preemptions,
                    ..blank.clone()
                },
                _ => Pair {
                    ranks: [first, first + 1],
                    p50_ns: 1000,
                    ..blank.clone()
                },
            };
            let pairs = [0, 2, 4, 6].map(|first| Pair {
                count: 100,
                ..pair(first)
            });
            find(&pairs.each_ref(), &hosts, Basis::Measured).len()
        };
        assert_eq!([2, 40].map(found), [1, 0]);
    }

    #[test]
    fn a_second_switch_blames_no_host() {
        let by_switch = |a: usize, b: usize| (if a / 8 == b / 8 { 1000 } else { 1700 }, 9000);
        for ranks in [16, 24, 64] {
            assert!(named(ranks, by_switch).is_empty());
        }
    }

    #[test]
    fn stalls_count_only_if_they_gather_on_one_rank() {
        let stalled_if = |has_stalled| (1000, if has_stalled { 900_000 } else { 9000 });
        assert_eq!(named(64, |a, b| stalled_if(a == 9 && b % 10 == 0)), [[9]]);
        assert!(named(64, |a, b| stalled_if((a * 31 + b * 17) % 23 == 0)).is_empty());
    }
}
