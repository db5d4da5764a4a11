//! Telling a thread that spins on memory from one that computes, by stepping it.
//!
//! No other thread runs, so one that goes twice through the same instructions with the same inputs is
//! in a loop that it cannot leave. It is then moved to a fixed place in that loop. Where it was first
//! noticed does not matter, so the run replays although wall time chose that moment.

use rustc_hash::FxHashMap;

use super::stepper::{Access, Step, Stepper, general};
use super::thread::{KnownLoop, Word};
use crate::linux::tracer::{Stop, Traced};

/// Memory this close to the stack pointer holds the locals of the loop and of what it calls.
const LOCALS: u64 = 4096;
/// A cycle with more instructions than this is slow to recognise.
const LONG_CYCLE: usize = 100;
/// The most steps for a loop in which nothing has yet shown that it computes.
pub const MOST_STEPS: usize = 20_000;

pub struct Spin {
    /// Only a change of one of these can end the loop. The likeliest come first.
    pub words: Vec<Word>,
    /// The steps that it took to tell.
    pub steps: usize,
    /// Whether it changes shared memory and puts it back, as with a lock.
    pub toggles: bool,
    /// Whether it counts its rounds for some use outside the loop. Wall time decides that count.
    pub counts: bool,
    /// Present if it is worth remembering.
    pub known: Option<KnownLoop>,
}

pub enum Finding {
    Spins(Spin),
    /// It changes only its locals, and has read these addresses. That is no proof that it waits.
    Reads(Vec<u64>),
    /// It computes, or the steps were too few to tell.
    Nothing,
    /// It has stopped for another reason.
    Stopped(Stop),
}

/// The thread's state as it came back to the instruction at which it was interrupted.
struct Lap {
    steps: usize,
    general: [u64; 16],
    extended: Vec<u8>,
}

/// The start of a cycle that the thread has just been through twice, if there is one.
fn cycle_start<'a>(steps: &[Step], laps: &'a [Lap]) -> Option<&'a Lap> {
    let last = laps.last()?;
    let outlines = |from: &Lap, to: &Lap| {
        steps[from.steps..to.steps]
            .iter()
            .rev()
            .map(|step| step.outline)
    };
    let mut pairs = (1..=(laps.len() - 1) / 2).map(|period| {
        (
            &laps[laps.len() - 1 - 2 * period],
            &laps[laps.len() - 1 - period],
        )
    });
    let repeats = |(first, second): &(&Lap, &Lap)| {
        outlines(first, second).eq(outlines(second, last)) && second.extended == last.extended
    };
    pairs.find(repeats).map(|(_, second)| second)
}

/// Steps a thread that has been interrupted in its own code. It gets `budget` steps once it has come
/// to an instruction again with other inputs. `choice` picks among the places at which it can be left.
pub fn examine(mut stepper: Stepper, budget: usize, choice: usize) -> Traced<Finding> {
    let (start, mut inputs) = (stepper.registers.rip, FxHashMap::default());
    let (mut steps, mut laps, mut has_varied) = (Vec::new(), Vec::new(), false);
    while steps.len()
        < if has_varied || laps.is_empty() {
            budget
        } else {
            MOST_STEPS
        }
    {
        let count = stepper.registers.rcx;
        let step = match stepper.step()? {
            Ok(step) => step,
            Err(stop) => return Ok(stop.map_or(Finding::Nothing, Finding::Stopped)),
        };
        // A string instruction, as in memset, takes a step for each element. Those steps are no laps,
        // and with too many to go the thread is computing.
        let left = stepper.registers.rcx;
        let is_in_string = stepper.registers.rip == step.outline.rip && left != count;
        if is_in_string && (step.outline.rip == start || left > MOST_STEPS as u64) {
            return Ok(Finding::Nothing);
        }
        // In the first lap the flags may stem from before the first step.
        has_varied |= !laps.is_empty()
            && *inputs
                .entry(step.outline.rip)
                .or_insert(step.outline.inputs)
                != step.outline.inputs;
        steps.push(step);
        if stepper.registers.rip == start {
            laps.push(Lap {
                steps: steps.len(),
                general: general(&stepper.registers),
                extended: stepper.tracee.extended_registers()?,
            });
            if let Some(lap) = cycle_start(&steps, &laps) {
                let counts_in_register = lap.general != general(&stepper.registers);
                return settle(
                    stepper,
                    &steps[lap.steps..],
                    steps.len(),
                    counts_in_register,
                    choice,
                );
            }
        }
    }
    let accesses = steps.iter().flat_map(|step| &step.accesses);
    let shared = accesses.filter(|it| it.before.address.abs_diff(stepper.registers.rsp) > LOCALS);
    let reads: Option<_> = shared
        .map(|it| it.after.is_none().then_some(it.before.address))
        .collect();
    Ok(reads.map_or(Finding::Nothing, Finding::Reads))
}

/// Steps a spinning thread from the start of `cycle` to a fixed place in it, where it will be parked.
/// That place must not depend on where the thread was first interrupted.
fn settle(
    mut stepper: Stepper,
    cycle: &[Step],
    steps: usize,
    counts_in_register: bool,
    choice: usize,
) -> Traced<Finding> {
    let (id, stack) = (stepper.tracee.id, stepper.registers.rsp);
    let mut written = FxHashMap::default();
    for access in cycle
        .iter()
        .flat_map(|step| &step.accesses)
        .filter(|it| it.after.is_some())
    {
        written
            .entry(access.before.address)
            .or_insert(access.before);
    }
    let counters: Vec<_> = written
        .values()
        .filter(|word| word.has_changed(id))
        .map(|word| word.address)
        .collect();
    let is_local = |it: &Access| it.before.address.abs_diff(stack) <= LOCALS;
    let is_counter = |it: &Access| counters.contains(&it.before.address);
    let toggles = |step: &Step| {
        step.accesses.iter().any(|it| {
            it.after.is_some_and(|after| after != it.before) && !is_local(it) && !is_counter(it)
        })
    };

    // A loop that takes a lock must not always be left holding it.
    let mut places: Vec<_> = (0..cycle.len())
        .filter(|index| toggles(&cycle[*index]))
        .map(|index| (index + 1) % cycle.len())
        .collect();
    let from = |index: usize| {
        cycle[index..]
            .iter()
            .chain(&cycle[..index])
            .map(|step| step.outline)
    };
    let order = |one: &usize, other: &usize| from(*one).cmp(from(*other));
    places.sort_by(order);
    let place = places
        .get(choice % places.len().max(1))
        .copied()
        .or((0..cycle.len()).min_by(order));
    for _ in 0..place.unwrap_or(0) {
        if let Err(stop) = stepper.step()? {
            return Ok(stop.map_or(Finding::Nothing, Finding::Stopped));
        }
    }

    let mut looks: Vec<_> = cycle
        .iter()
        .flat_map(|step| &step.accesses)
        .filter(|it| !it.is_plumbing && !is_counter(it))
        .collect();
    looks.sort_by_key(|it| {
        (
            is_local(it),
            !written.contains_key(&it.before.address),
            it.before.len == 8,
            it.before.address,
            it.before.len,
        )
    });
    looks.dedup_by_key(|it| (it.before.address, it.before.len));
    // A count whose low bits steer the loop is there for that, and the place fixes those bits.
    let mut low_bits = FxHashMap::default();
    let steers = cycle
        .iter()
        .map(|step| step.outline)
        .any(|it| *low_bits.entry(it.rip).or_insert(it.low_bits) != it.low_bits);
    let shared: Vec<_> = looks
        .iter()
        .filter(|it| !is_local(it))
        .filter_map(|it| it.before.reread(id))
        .collect();
    // The access to the likeliest word marks the loop.
    let anchor = cycle
        .iter()
        .filter(|step| {
            step.accesses
                .iter()
                .any(|it| Some(it.before.address) == shared.first().map(|word| word.address))
        })
        .map(|step| step.outline.rip)
        .min();
    Ok(Finding::Spins(Spin {
        known: anchor
            .filter(|_| cycle.len() > LONG_CYCLE && places.is_empty())
            .map(|anchor| KnownLoop {
                anchor,
                words: shared,
            }),
        words: looks.iter().filter_map(|it| it.before.reread(id)).collect(),
        steps,
        toggles: !places.is_empty(),
        counts: (counts_in_register || !counters.is_empty()) && !steers,
    }))
}
