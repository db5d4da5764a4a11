//! The legal delays that one seed adds, so that rare orders become common.
//!
//! Jitter on every packet shuffles what runs side by side. A few long delays, at places that are
//! uniformly random as PCT's change points are, let one party fall far behind. The seed picks how
//! much there is of each, since no one mixture suits every bug.

use super::Kind;
use crate::base::Time;
use muslin_models::random::mix;

const MICROSECOND: Time = 1_000_000;
/// No delay is longer, so that a program with a generous timeout never meets it.
pub(crate) const LONGEST_DELAY: Time = 1000 * MICROSECOND;

#[derive(Clone, Copy, Debug)]
pub(super) struct Weather {
    /// The mean jitter, in multiples of a packet's flight.
    jitter: u64,
    /// Picks a quarter of the directions between ranks, whose jitter is 16 times as much.
    slow_links: Option<u64>,
    /// One packet in two to this power has a long delay.
    spikes: Option<u32>,
    /// One wait in two to this power finds its rank descheduled.
    stalls: Option<u32>,
}

impl Weather {
    pub fn new(key: u64) -> Self {
        let pick = |purpose: u64, choices: u64| mix(mix(key, purpose), 0) % choices;
        Self {
            jitter: if pick(0, 32) == 0 { 0 } else { 2 << pick(1, 5) },
            slow_links: (pick(2, 8) == 0).then(|| mix(key, 3)),
            spikes: (pick(4, 2) == 0).then(|| 2 + pick(5, 7) as u32),
            stalls: (pick(6, 2) == 0).then(|| 1 + pick(7, 7) as u32),
        }
    }

    /// The delay of a packet that would be under way for `flight`, and would then wait `queued` for
    /// those that it may not pass.
    #[inline]
    pub fn of_packet(&self, random: u64, link: (u32, u32), flight: Time, queued: Time) -> Time {
        let unit = flight.clamp(MICROSECOND / 4, 16 * MICROSECOND);
        let is_slow = |key| mix(key, u64::from(link.0) << 32 | u64::from(link.1)) & 3 == 0;
        let slowness = if self.slow_links.is_some_and(is_slow) {
            16
        } else {
            1
        };
        // Long, roughly exponential gaps behind the packet ahead: streams then merge in any order
        // about equally often, where independent delays would leave each stream in one clump.
        let mean = unit * self.jitter * slowness * if queued > 0 { 6 } else { 1 };
        let gap = u64::from((random as u8).leading_zeros()) << 8 | random >> 8 & 0xff;
        let mut delay = queued.min(8 * mean) + mean * gap / 384;
        if is_hit(random, self.spikes) {
            delay += spread(mix(random, 1), 4 * unit, 7);
        }
        delay.min(LONGEST_DELAY) / 1000 * 1000
    }

    #[inline]
    pub fn has_stalls(&self) -> bool {
        self.stalls.is_some()
    }

    /// How long a rank stays asleep after it is woken.
    #[inline]
    pub fn of_rank(&self, random: u64) -> Time {
        match is_hit(random, self.stalls) {
            true => spread(mix(random, 1), MICROSECOND, 9),
            false => 0,
        }
    }

    /// How long a thread is held up at a switch point, if it is. The shortest delay only lets the
    /// other threads go first. A longer one lets messages and timers go first too.
    pub fn of_thread(&self, seed_key: u64, random: u64) -> Option<Time> {
        let rarity = |purpose, least| Some(least + (mix(mix(seed_key, purpose), 0) % 6) as u32);
        if is_hit(mix(random, 2), rarity(8, 3)) {
            Some(spread(mix(random, 1), MICROSECOND, 10).min(LONGEST_DELAY))
        } else {
            is_hit(random, rarity(9, 1)).then_some(MICROSECOND / 1000)
        }
    }
}

#[inline]
fn is_hit(random: u64, rarity: Option<u32>) -> bool {
    rarity.is_some_and(|rarity| random.leading_zeros() >= rarity)
}

/// A roughly log-uniform time from `least` to `least << doublings`.
fn spread(random: u64, least: Time, doublings: u64) -> Time {
    let octave = least << ((random >> 32) % doublings);
    (octave + octave * (random & 0xff) / 256) / 1000 * 1000
}

/// How long a fault lasts that does not say: from 100 µs to about 50 ms.
pub(super) fn duration_of(kind: Kind, random: u64) -> Time {
    match kind.lasts() {
        true => spread(mix(random, 1), 100 * MICROSECOND, 9),
        false => 0,
    }
}
