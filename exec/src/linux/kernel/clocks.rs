//! Clocks, sleeps and CPU time.

use muslin_provider::clock::origin;
use rustc_hash::FxHashMap;

use super::call::{Block, Blocker, Caller, ERESTARTNOHAND, Handled, Precision, Verdict, time_at};
use crate::linux::units::{MICROSECOND, MILLISECOND, NANOSECOND, ProcessId, Time};

/// Linux's default timer slack. No sleep is shorter.
const SHORTEST_SLEEP_NS: u128 = 50_000;
const TICK: Time = 10 * MILLISECOND;
const LARGEST_CPU_STEP: Time = 16 * MILLISECOND;

/// A process's CPU time: the virtual time since its first look, and a little for each look.
/// Computing takes no virtual time, so a loop that computes until its CPU time is up relies on those.
struct CpuTime {
    born: Time,
    charged: Time,
    /// When it last looked, and what it is charged for another look at that moment.
    last_look: Time,
    step: Time,
}

#[derive(Default)]
pub struct Clocks(FxHashMap<ProcessId, CpuTime>);

impl Clocks {
    fn cpu_time(&mut self, caller: &Caller) -> Time {
        let now = caller.now;
        let it = self.0.entry(caller.process).or_insert(CpuTime {
            born: now,
            charged: 0,
            last_look: now,
            step: MICROSECOND,
        });
        let is_repeat = std::mem::replace(&mut it.last_look, now) == now;
        it.step = if is_repeat {
            LARGEST_CPU_STEP.min(it.step + it.step / 4)
        } else {
            MICROSECOND
        };
        it.charged += it.step;
        now.saturating_sub(it.born) + it.charged
    }

    pub fn forget_process(&mut self, process: ProcessId) {
        self.0.remove(&process);
    }

    /// The calls that read a clock.
    pub fn read(&mut self, caller: &Caller) -> Handled {
        let [first, second, ..] = caller.call.arguments;
        let shown = |origin: u64| {
            let nanoseconds = origin + caller.now / NANOSECOND;
            [nanoseconds / 1_000_000_000, nanoseconds % 1_000_000_000]
        };
        let [seconds, nanoseconds] = shown(origin(libc::CLOCK_REALTIME).unwrap_or(0));
        let mut result = 0;
        match (caller.call.number, origin(first as i32)) {
            (libc::SYS_clock_gettime, Some(origin)) => {
                caller.write_words(second, &shown(origin))?
            }
            (libc::SYS_clock_gettime, None) if first as i32 > libc::CLOCK_TAI => {
                return Ok(Verdict::Pass);
            }
            (libc::SYS_clock_gettime, None) => {
                caller.write_time(second, self.cpu_time(caller), Precision::Nanoseconds)?
            }
            (libc::SYS_gettimeofday, _) => {
                caller.write_words(first, &[seconds, nanoseconds / 1000])?;
                caller.write_words(second, &[0])?;
            }
            (libc::SYS_time, _) => {
                caller.write_words(first, &[seconds])?;
                result = seconds;
            }
            (libc::SYS_times, _) => {
                caller.write_words(first, &[self.cpu_time(caller) / TICK, 0, 0, 0])?;
                result = caller.now / TICK;
            }
            _ => {
                caller.write_words(second, &[0; size_of::<libc::rusage>() / 8])?;
                if first as i32 != libc::RUSAGE_CHILDREN {
                    caller.write_time(second, self.cpu_time(caller), Precision::Microseconds)?;
                }
            }
        }
        Ok(Verdict::Clock(result as i64))
    }
}

/// `nanosleep` and `clock_nanosleep`.
pub fn sleep(caller: &mut Caller) -> Handled {
    let (clock, flags, length, left) = match (caller.call.number, caller.call.arguments) {
        (libc::SYS_nanosleep, [length, left, ..]) => (libc::CLOCK_MONOTONIC, 0, length, left),
        (_, [clock, flags, length, left, ..]) => (clock as i32, flags as i32, length, left),
    };
    let is_absolute = flags & libc::TIMER_ABSTIME != 0;
    if !caller.call.is_retry {
        let nanoseconds = caller.read_time(length, Precision::Nanoseconds)?;
        caller.call.deadline = match origin(clock) {
            Some(origin) if is_absolute => time_at(origin, nanoseconds),
            _ => caller.deadline_in(nanoseconds.max(SHORTEST_SLEEP_NS)),
        };
    }
    let deadline = caller.call.deadline;
    if caller.has_passed(deadline) {
        return Ok(if caller.call.is_retry {
            Verdict::TimedOut(0)
        } else {
            Verdict::Clock(0)
        });
    }
    // Only a signal wakes a sleeper early, and its caller may then want to know what is left.
    if caller.call.is_retry && !is_absolute {
        caller.write_time(
            left,
            deadline.unwrap_or(Time::MAX) - caller.now,
            Precision::Nanoseconds,
        )?;
    }
    Ok(Verdict::Block(Block::new(
        Blocker::Sleep,
        deadline,
        ERESTARTNOHAND,
    )))
}
