//! Damage that leaves a text close enough to good input to get past its parser. `fuzz/` includes this.

use std::hash::{DefaultHasher, Hash, Hasher};

const NUMBERS: &str = "0 1 2 3 7 63 64 65 255 1000 65535 65536 86399 1048577 2147483647 4294967295 \
    4294967296 9007199254740993 999999999999 9223372036854775807 18446744073709551615 -1 0.000001 \
    1e17 1e308";
const SCRAPS: &[&str] = &[
    "", "\"\"", "[]", "{}", "null", "true", "\r", "é", "\0", "\x1b[2J", "\\u001b", "\\n",
    "<script>",
];

/// The seeded sample of a target: `rounds` texts, each with up to three edits.
///
/// `MUSLIN_ROUNDS=calibration=500` asks for more of one target.
#[cfg(test)]
pub fn sample(target: &str, samples: &[String], rounds: u64) -> impl Iterator<Item = String> {
    let asked = std::env::var("MUSLIN_ROUNDS").unwrap_or_default();
    let asked = asked.strip_prefix(&format!("{target}="));
    (0..asked.map_or(rounds, |rounds| rounds.parse().unwrap())).map(move |round| {
        let text = samples[round as usize * 11 % samples.len()].clone();
        let edits = 0..=round / 40 % 3;
        edits.fold(text, |text, edit| {
            damaged(&text, samples, round + (edit << 32))
        })
    })
}

/// One edit of `text`. Words and lines are borrowed from `samples`.
pub fn damaged(text: &str, samples: &[String], seed: u64) -> String {
    let mut hasher = DefaultHasher::new();
    let mut below = |limit: usize| {
        seed.hash(&mut hasher);
        hasher.finish() as usize % limit.max(1)
    };
    let donor = &samples[below(samples.len())];
    let is_word = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    let (runs, scraps): (_, Vec<&str>) = match below(8) {
        0..4 => (
            runs(text, |c| c.is_ascii_digit()),
            NUMBERS.split_whitespace().collect(),
        ),
        4 => (runs(text, is_word), runs(donor, is_word)),
        5 => (runs(text, is_word), SCRAPS.into()),
        6 => (text.split_inclusive('\n').collect(), vec![""]),
        _ => (
            text.split_inclusive('\n').map(|line| &line[..0]).collect(),
            donor.split_inclusive('\n').collect(),
        ),
    };
    let (Some(run), Some(scrap)) = (runs.get(below(runs.len())), scraps.get(below(scraps.len())))
    else {
        return text.to_owned();
    };
    let start = run.as_ptr().addr() - text.as_ptr().addr();
    [&text[..start], scrap, &text[start + run.len()..]].concat()
}

fn runs(text: &str, belongs: impl Fn(char) -> bool) -> Vec<&str> {
    let runs = text.split(|c| !belongs(c));
    runs.filter(|run| !run.is_empty()).collect()
}
