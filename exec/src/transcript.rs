//! What each rank did and was told, kept so that a second run can be compared with the first.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use muslin_sim::fabric::Place;
use muslin_transport::{Blame, Finding};

/// Every step is compared by its hash. Texts and bytes are kept only up to this size, to show how
/// two steps differ.
const MOST_KEPT_BYTES: usize = 512 << 20;
/// How many bytes are shown from the first that differs.
const SHOWN_BYTES: usize = 8;

/// One call that had an effect, or one delivery of bytes.
#[derive(Hash)]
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

/// The bytes that a step sent or delivered.
pub struct Payload {
    pub bytes: Vec<u8>,
    pub sender: Option<usize>,
    /// Where the step's rank posted the operation.
    pub place: Place,
}

#[derive(Default)]
pub struct Transcript {
    hashes: Vec<u64>,
    /// The first steps, with their bytes.
    kept: Vec<(Step, Vec<u8>)>,
    kept_bytes: usize,
    /// In the second run, how many steps it has made.
    compared: Option<usize>,
    difference: Option<Finding>,
}

fn hex(bytes: &[u8]) -> String {
    let shown = bytes
        .iter()
        .take(SHOWN_BYTES)
        .map(|byte| format!("{byte:02x}"));
    shown.collect::<Vec<_>>().join(" ")
}

impl Transcript {
    /// From now on, steps are compared with those that it has.
    pub fn start_second_run(&mut self) {
        self.compared = Some(0);
    }

    pub fn add(
        &mut self,
        step: Step,
        payload: Option<Payload>,
        name: impl Fn(Place) -> Option<String>,
    ) {
        if self.difference.is_some() {
            return;
        }
        let bytes = payload.as_ref().map_or(&[][..], |it| &it.bytes);
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((&step, bytes));
        if let Some(index) = self.compared {
            self.compared = Some(index + 1);
            if self.hashes.get(index) != Some(&hash) {
                let mut finding = self.explain(index, Some(&step), payload.as_ref());
                finding.site = payload.and_then(|it| name(it.place));
                self.difference = Some(finding);
            }
            return;
        }
        self.hashes.push(hash);
        self.kept_bytes += size_of::<(Step, Vec<u8>)>() + step.text.len() + bytes.len();
        if self.kept_bytes <= MOST_KEPT_BYTES {
            self.kept
                .push((step, payload.map_or_else(Vec::new, |it| it.bytes)));
        }
    }

    fn explain(&self, index: usize, second: Option<&Step>, payload: Option<&Payload>) -> Finding {
        let first = self.kept.get(index);
        let [one, other] = [first.map(|it| &it.0), second].map(|it| it.map(Step::to_string));
        let mut message = format!(
            "Two runs of this seed first differ at step {}.\n",
            index + 1
        );
        let offset = first.zip(payload).and_then(|((_, bytes), payload)| {
            let offset = bytes
                .iter()
                .zip(&payload.bytes)
                .position(|(one, other)| one != other)?;
            Some((offset, hex(&bytes[offset..]), hex(&payload.bytes[offset..])))
        });
        let whose = payload
            .and_then(|it| it.sender)
            .map(|rank| format!(" that rank {rank} sent"));
        let lacking = if index < self.hashes.len() {
            "too far in to have been kept"
        } else {
            "nothing more"
        };
        message += &match (offset, one == other) {
            (Some((offset, before, now)), true) => format!(
                "{}\nThe bytes{} differ from offset {offset}.\nfirst run:  {before}\nsecond run: {now}",
                one.unwrap_or_default(),
                whose.unwrap_or_default(),
            ),
            _ => format!(
                "first run:  {}\nsecond run: {}",
                one.as_deref().unwrap_or(lacking),
                other.as_deref().unwrap_or("nothing more")
            ),
        };
        let mut finding = Finding::new("diverged", Blame::Unspecified, message);
        finding.rank = payload
            .and_then(|it| it.sender)
            .or(second.map(|it| it.rank));
        finding
    }

    /// Where the second run first differed, once it has ended.
    pub fn difference(self) -> Option<Finding> {
        let steps = self.compared.filter(|steps| *steps < self.hashes.len());
        let early_end = steps.map(|steps| self.explain(steps, None, None));
        self.difference.or(early_end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn difference(first: &[&str], second: &[&str]) -> Option<Finding> {
        let mut transcript = Transcript::default();
        let run = |transcript: &mut Transcript, payloads: &[&str]| {
            for bytes in payloads {
                let step = Step {
                    picoseconds: 5000,
                    rank: 1,
                    text: "fi_send".into(),
                };
                let payload = Payload {
                    bytes: bytes.as_bytes().into(),
                    sender: Some(1),
                    place: Place::Unknown,
                };
                transcript.add(step, Some(payload), |_| Some("a.c:3".into()));
            }
        };
        run(&mut transcript, first);
        transcript.start_second_run();
        run(&mut transcript, second);
        transcript.difference()
    }

    #[test]
    fn a_shorter_run_differs_where_it_ends() {
        assert_eq!(difference(&["a", "b"], &["a", "b"]), None);
        let message = difference(&["a", "b"], &["a"]).unwrap().message;
        assert!(
            message.ends_with(
                "step 2.\nfirst run:  at 5 ns, rank 1: fi_send\nsecond run: nothing more"
            )
        );
    }

    #[test]
    fn other_bytes_have_their_sender_offset_and_place() {
        let finding = difference(&["same", "abcd"], &["same", "abXd"]).unwrap();
        assert!(
            finding.message.ends_with(
                "rank 1 sent differ from offset 2.\nfirst run:  63 64\nsecond run: 58 64"
            )
        );
        assert_eq!(
            (finding.rank, finding.site.as_deref()),
            (Some(1), Some("a.c:3"))
        );
    }
}
