//! Checkpoints: short hashes of each rank's operations, which show where a later run diverges.

use serde::{Deserialize, Serialize};

use super::describe::{operation, rounded};
use crate::faults::{Journal, Step};

/// These limits keep a file small. A longer run has a hash for only every 2nd, 4th, … operation.
const MOST_MARKS: usize = 1024;
const MOST_RANKS: usize = 64;
const DIGITS: usize = 4;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Checkpoints {
    /// How many operations one hash covers.
    stride: usize,
    /// By rank, how many operations it posted.
    operations: Vec<usize>,
    /// By rank, its hashes, concatenated.
    marks: Vec<String>,
}

fn mark(steps: &[Step]) -> String {
    format!("{:04x}", steps.last().map_or(0, |step| step.mark as u16))
}

impl Checkpoints {
    pub fn of(journal: &Journal) -> Self {
        let ranks = || journal.steps.iter().take(MOST_RANKS);
        let total = ranks().map(Vec::len).sum::<usize>();
        let stride = total.div_ceil(MOST_MARKS).next_power_of_two();
        Self {
            stride,
            operations: ranks().map(Vec::len).collect(),
            marks: (ranks().map(|steps| steps.chunks(stride).map(mark).collect())).collect(),
        }
    }

    pub fn is_valid(&self) -> bool {
        let fits = |(count, marks): (&usize, &String)| {
            marks.is_ascii() && count.div_ceil(self.stride).checked_mul(DIGITS) == Some(marks.len())
        };
        self.marks.len() == self.operations.len()
            && (self.stride > 0 || self.marks.is_empty())
            && self.operations.iter().zip(&self.marks).all(fits)
    }

    /// Whether there are hashes for every rank of this run.
    pub fn covers(&self, journal: &Journal) -> bool {
        self.marks.len() >= journal.steps.len()
    }

    /// The earliest difference between the saved run and this one.
    pub fn divergence(&self, journal: &Journal) -> Option<String> {
        let steps = |rank| journal.steps.get(rank).map_or(&[][..], Vec::as_slice);
        let differences =
            (0..self.marks.len()).filter_map(|rank| self.first_difference(rank, steps(rank)));
        differences.min().map(|(_, difference)| difference)
    }

    /// When and how one rank first differs. A rank that merely stops early sorts last, since it is
    /// usually waiting for another.
    fn first_difference(&self, rank: usize, steps: &[Step]) -> Option<(u64, String)> {
        let saved = self.operations[rank];
        let named = |step: &Step| operation(rank as u32, step.number, Some(step));
        for (index, chunk) in steps[..saved.min(steps.len())]
            .chunks(self.stride)
            .enumerate()
        {
            let is_whole = chunk.len() == self.stride || steps.len() >= saved;
            if is_whole && self.marks[rank][index * DIGITS..][..DIGITS] != mark(chunk) {
                let first = &chunk[0];
                let within = match chunk.len() {
                    1 => String::new(),
                    count => format!(" or one of the {} after it", count - 1),
                };
                let text = format!(
                    "At {}, {}{within} is not as saved: another call, peer, size, tag or time, or \
                     other completions before it.",
                    rounded(first.time),
                    named(first)
                );
                return Some((first.time, text));
            }
        }
        if let Some(extra) = steps.get(saved) {
            let (time, name) = (rounded(extra.time), named(extra));
            return Some((
                extra.time,
                format!("At {time}, {name} goes beyond the saved run."),
            ));
        }
        (steps.len() < saved).then(|| {
            let text = format!(
                "Rank {rank} posts only {} of its {saved} saved operations.",
                steps.len()
            );
            (u64::MAX, text)
        })
    }
}
