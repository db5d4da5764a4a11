//! What mail, launchers and loggers put before each line.
//!
//! A table's label is whatever stands before its header, less any timestamp, such as `>`, `0:` or
//! `[1,0]<stdout>:`. Its rows are the later lines that have the same label.

use super::pattern::regex;

/// A timestamp lies within this many bytes of the start of its line.
const TIMESTAMP_REACH: usize = 96;

/// The line in lower case, with single spaces and no timestamp.
pub fn plain(line: &str) -> String {
    let words: Vec<_> = line.split_whitespace().collect();
    let mut line = words.join(" ").to_ascii_lowercase();
    let has_clock = line.bytes().filter(|&byte| byte == b':').count() >= 2;
    if has_clock || line.starts_with('[') || line.starts_with(|c: char| c.is_ascii_digit()) {
        let timestamp = regex!(
            r"(?x)
            (?:(?:mon|tue|wed|thu|fri|sat|sun),?\s)?
            (?:[a-z]{3}\s\d\d?\s | \d{4}[-/]\d\d[-/]\d\d[\st_])?
            \d\d?:\d\d:\d\d (?:[.,]\d+)? (?:z|[+-]\d\d:?\d\d)?
            | ^\[\s?\d+\.\d+s?\]
            | ^\d{10}\.\d+"
        );
        let found = timestamp.find(&line).map(|found| found.range());
        if let Some(range) = found.filter(|range| range.start < TIMESTAMP_REACH) {
            line.replace_range(range, "");
        }
    }
    line.trim().to_owned()
}

/// The label for a line that starts with `prefix`.
pub fn label(prefix: &str) -> String {
    prefix.replace(' ', "")
}

/// The rest of a line that has this label.
pub fn strip<'a>(line: &'a str, label: &str) -> Option<&'a str> {
    let rest = (label.chars()).try_fold(line, |rest, c| rest.trim_start().strip_prefix(c))?;
    let is_word = |c: char| c.is_alphanumeric();
    let splits_word = label.ends_with(is_word) && rest.starts_with(is_word);
    (!splits_word).then(|| rest.trim_start())
}

/// Whether `srun --label`, `mpirun --tag-output` or `mpiexec -l` would write this label.
pub fn is_rank(label: &str) -> bool {
    regex!(r"(^|\D)\d+:$|\[(rank)?\d+\]$|\]<std(out|err)>:$").is_match(label)
}
