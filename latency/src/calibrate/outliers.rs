//! Finds outliers and implausible measurements, before they are fitted.

use crate::error::{Result, refuse};
use crate::record::{Basis, Measurement, Record};
use crate::units::{size_text, time_text};

/// A change of protocol may make a larger message quicker, but not by this factor.
const LARGEST_FALL: f64 = 2.0;
/// How much slower than a far larger message noise may make a small one.
const NOISE: f64 = 1.25;
/// Up to this size, the size adds little to a message's time.
const SMALL: u64 = 4096;
/// 500 GB/s, which is more than one stream gets from any link or cache.
const MOST_BYTES_PER_NS: f64 = 500.0;
/// No two processes exchange a message more quickly.
const SHORTEST_NS: f64 = 10.0;
/// No network on Earth takes this long over a small message.
const LONGEST_SMALL_NS: f64 = 1e9;
/// With fewer iterations, setting up a connection shows in the mean of a run with no warm-up.
const AMORTIZING_ITERATIONS: u64 = 1000;

fn ns(result: &Measurement) -> f64 {
    result.typical_ns().unwrap_or(0.0)
}

fn described(result: &Measurement) -> String {
    format!(
        "size {} takes {}",
        size_text(result.size),
        time_text(ns(result))
    )
}

/// Removes a few outliers from ping-pong results that are sorted by size, and returns a note for
/// each. Fails if the results are still implausible.
pub(super) fn remove_outliers(
    results: &mut Vec<Measurement>,
    record: &Record,
) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    if record.basis != Basis::Simulated {
        results.iter().try_for_each(check_plausible)?;
    }
    if record.basis == Basis::Imported && has_slow_start(results, record)? {
        notes.push(format!(
            "{}, more than the next size, as a first row does that includes setting up the \
             connection; it was not fitted",
            described(&results.remove(0))
        ));
    }
    let spikes: Vec<_> = (0..results.len())
        .filter(|&at| is_spike(results, at))
        .collect();
    if spikes.len() * 4 <= results.len() {
        for &at in spikes.iter().rev() {
            let spike = described(&results.remove(at));
            notes.push(format!(
                "{spike}, far more than the sizes around it; it was not fitted"
            ));
        }
    }
    check_monotonic(results)?;
    Ok(notes)
}

fn check_plausible(result: &Measurement) -> Result {
    let (time, what) = (ns(result), described(result));
    if time < SHORTEST_NS || result.size <= SMALL && time > LONGEST_SMALL_NS {
        refuse!("{what}, which no fabric does; check the unit of the times");
    }
    let bytes_per_ns = result.size as f64 / time;
    if bytes_per_ns > MOST_BYTES_PER_NS {
        refuse!(
            "{what}, which is {bytes_per_ns:.0} GB/s, and no fabric carries that in one stream"
        );
    }
    Ok(())
}

/// Whether the first row's mean includes a handshake. `fi_pingpong` has no warm-up at all.
fn has_slow_start(results: &[Measurement], record: &Record) -> Result<bool> {
    let first = &results[0];
    let is_cold = record.target == "fi_pingpong" && first.count < AMORTIZING_ITERATIONS;
    match results.get(1).filter(|second| second.size <= SMALL) {
        Some(second) if is_cold => Ok(ns(first) > 1.05 * ns(second)),
        Some(second) => Ok(first.p50_ns.is_none() && ns(first) > NOISE * ns(second)),
        None if is_cold => refuse!(
            "fi_pingpong has no warm-up, so its first row, of {} iterations, includes setting up \
             the connection, and no second small size can stand in for it; run it with -I 10000",
            first.count
        ),
        None => Ok(false),
    }
}

/// Whether a result is far above the one before it and both of the next two.
fn is_spike(results: &[Measurement], at: usize) -> bool {
    let Some(later) = results.get(at + 1..at + 3) else {
        return false;
    };
    let mut around = results[at.saturating_sub(1)..at].iter().chain(later);
    around.all(|other| ns(&results[at]) > LARGEST_FALL * ns(other))
}

fn check_monotonic(results: &[Measurement]) -> Result {
    for (at, small) in results.iter().enumerate() {
        let falls = |large: &&Measurement| {
            let is_far_larger = large.size >= SMALL.max(small.size.saturating_mul(16));
            ns(small) > ns(large) * if is_far_larger { NOISE } else { LARGEST_FALL }
        };
        if let Some(large) = results[at + 1..].iter().find(falls) {
            refuse!(
                "time falls with size: {}, but {}; measure again on idle cores, or leave the \
                 wrong size out with --hold-out",
                described(small),
                described(large)
            );
        }
    }
    Ok(())
}
