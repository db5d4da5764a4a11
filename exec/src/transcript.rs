//! What each rank did and was told, kept so that two runs can be compared.

use std::fmt;

/// Past this many steps only the digests are compared.
const MAX_STEPS: usize = 2_000_000;

/// One call that had an effect, or one delivery of bytes.
#[derive(Debug, PartialEq, Eq)]
pub struct Step {
    pub picoseconds: u64,
    pub rank: usize,
    /// It holds no pointer, so that it reads the same in any address space.
    pub text: String,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "at {} ns, rank {}: {}",
            self.picoseconds / 1000,
            self.rank,
            self.text
        )
    }
}

#[derive(Default)]
pub struct Transcript {
    steps: Vec<Step>,
}

impl Transcript {
    pub fn add(&mut self, step: Step) {
        if self.steps.len() < MAX_STEPS {
            self.steps.push(step);
        }
    }

    pub fn first_difference(&self, other: &Self) -> Option<String> {
        let longest = self.steps.len().max(other.steps.len());
        let index = (0..longest).find(|index| self.steps.get(*index) != other.steps.get(*index))?;
        let [first, second] = [self, other].map(|run| {
            run.steps
                .get(index)
                .map_or_else(|| "nothing more".into(), Step::to_string)
        });
        Some(format!(
            "Two runs of this seed first differ at step {}.\nfirst run:  {first}\nsecond run: {second}",
            index + 1
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(texts: &[&str]) -> Transcript {
        let step = |text: &&str| Step {
            picoseconds: 5000,
            rank: 1,
            text: (*text).into(),
        };
        Transcript {
            steps: texts.iter().map(step).collect(),
        }
    }

    #[test]
    fn a_shorter_run_differs_where_it_ends() {
        assert_eq!(run(&["a", "b"]).first_difference(&run(&["a", "b"])), None);
        let difference = run(&["a", "b"]).first_difference(&run(&["a"])).unwrap();
        assert!(
            difference
                .ends_with("step 2.\nfirst run:  at 5 ns, rank 1: b\nsecond run: nothing more")
        );
    }
}
