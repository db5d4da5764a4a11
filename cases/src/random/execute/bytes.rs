//! What operations carry, and short words for what is found in memory.

use muslin_transport::Datatype;

use crate::harness::format::pattern;
use crate::random::script::{StepId, hash};

const MOST_RUNS: usize = 6;
/// Comparing slices is fast even in a debug build, and comparing bytes is not.
const CHUNK: usize = 256;

/// The bytes that a step sends, or puts in its region. The first tells which step it is.
pub(super) fn payload(step: StepId, len: usize) -> Vec<u8> {
    pattern(len, step.into())
}

/// Small numbers as the elements of an atomic, so that comparisons go both ways.
pub(super) fn operands(datatype: Datatype, len: usize, salt: usize) -> Vec<u8> {
    let numbers = (salt..).map(|index| [1_i8, 0, 3, -2, 2][index % 5]);
    let element = |number: i8| match datatype {
        Datatype::Float | Datatype::FloatComplex => f32::from(number).to_ne_bytes().to_vec(),
        Datatype::Double | Datatype::DoubleComplex => f64::from(number).to_ne_bytes().to_vec(),
        // The format of a long double depends on the machine, and zero is the same in all.
        Datatype::LongDouble | Datatype::LongDoubleComplex => vec![0],
        _ => i128::from(number).to_le_bytes()[..datatype.size()].to_vec(),
    };
    numbers.flat_map(element).take(len).collect()
}

/// How many bytes at the start of both are the same.
pub(super) fn common_prefix(ours: &[u8], theirs: &[u8]) -> usize {
    let chunks = ours.chunks(CHUNK).zip(theirs.chunks(CHUNK));
    let whole = chunks.take_while(|(a, b)| a == b).count() * CHUNK;
    let whole = whole.min(ours.len()).min(theirs.len());
    let rest = ours[whole..].iter().zip(&theirs[whole..]);
    whole + rest.take_while(|(a, b)| a == b).count()
}

/// Runs such as `100of#7+28zeros`: the first 100 bytes of step 7's payload, and then zeros.
/// Anything more mixed is hashed.
pub(super) fn describe(bytes: &[u8]) -> String {
    let (mut runs, mut rest) = (Vec::new(), bytes);
    while let Some(&first) = rest.first() {
        if runs.len() == MOST_RUNS {
            runs.push(format!("{}hashed:{:08x}", rest.len(), hash(rest)));
            break;
        }
        let (expected, name) = match first.checked_sub(1) {
            None => (vec![0; rest.len()], "zeros".to_owned()),
            Some(step) => (payload(step.into(), rest.len()), format!("of#{step}")),
        };
        let len = common_prefix(rest, &expected).max(1);
        runs.push(format!("{len}{name}"));
        rest = &rest[len..];
    }
    if runs.is_empty() {
        "empty".into()
    } else {
        runs.join("+")
    }
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_byte_shows_anywhere() {
        let right = [payload(7, 1000), vec![0; 28]].concat();
        assert_eq!(describe(&right), "1000of#7+28zeros");
        for at in 0..right.len() {
            let mut wrong = right.clone();
            wrong[at] ^= 0x10;
            assert_ne!(describe(&wrong), describe(&right), "{at}");
        }
    }
}
