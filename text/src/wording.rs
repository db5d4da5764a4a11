//! Helpers for messages: plurals, spelling suggestions, escaping and wrapping.

use std::borrow::Cow;

/// The candidate that `name` is most likely a misspelling of.
pub fn closest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Edit distance is quadratic in time and memory.
    const LONGEST: usize = 80;
    if name.len() > LONGEST {
        return None;
    }
    let name = name.to_ascii_lowercase();
    let likeness = |candidate: &str| {
        let candidate = candidate.to_ascii_lowercase();
        let edits = strsim::normalized_damerau_levenshtein(&name, &candidate);
        let is_part = name.len() >= 3 && candidate.contains(&name);
        if is_part { edits.max(0.6) } else { edits }
    };
    candidates
        .into_iter()
        .map(|candidate| (likeness(candidate), candidate))
        .filter(|(score, _)| *score >= 0.55)
        .reduce(|best, next| if next.0 > best.0 { next } else { best })
        .map(|(_, candidate)| candidate)
}

/// `"; did you mean `x`?"`, or nothing if no candidate is close.
pub fn suggestion<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    closest(name, candidates).map_or_else(String::new, |best| format!("; did you mean `{best}`?"))
}

/// `"1 entry"` or `"600 entries"`.
pub fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// Escapes control characters other than newlines, and those that reorder what follows them, so
/// that a user's text cannot drive a terminal. JSON still means the same afterwards.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_harmful = |c: char| {
        c.is_control() && c != '\n'
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_harmful) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::new();
    for c in text.chars() {
        match c {
            _ if !is_harmful(c) => escaped.push(c),
            ..' ' => escaped.extend(c.escape_default()),
            _ => escaped += &format!("\\u{:04x}", u32::from(c)),
        }
    }
    Cow::Owned(escaped)
}

/// Quotes `word` for a POSIX shell, if it needs quoting.
pub fn shell_word(word: &str) -> Cow<'_, str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-./:,+@".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return Cow::Borrowed(word);
    }
    Cow::Owned(format!("'{}'", word.replace('\'', r"'\''")))
}

/// Wraps `text` for a terminal, with `lead` before the first line and the others aligned under it.
pub fn paragraph(lead: &str, text: &str) -> String {
    let hanging = " ".repeat(lead.len());
    let options = textwrap::Options::new(100)
        .initial_indent(lead)
        .subsequent_indent(&hanging)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .break_words(false);
    // Text with line breaks has been laid out already.
    let width = if text.contains('\n') {
        usize::MAX
    } else {
        options.width
    };
    textwrap::fill(&printable(text), options.width(width))
}

/// `Rank 1`, or `Ranks 0, 2, 5 to 9`. The ranks are in order.
pub fn name_ranks(ranks: &[usize]) -> String {
    const MOST_RUNS: usize = 8;
    let (mut words, mut shown) = (Vec::new(), 0);
    for run in ranks.chunk_by(|one, next| one + 1 == *next).take(MOST_RUNS) {
        shown += run.len();
        match run {
            [first, _, .., last] => words.push(format!("{first} to {last}")),
            _ => words.extend(run.iter().map(usize::to_string)),
        }
    }
    let more = if shown < ranks.len() {
        format!(" and {} more", ranks.len() - shown)
    } else {
        String::new()
    };
    format!(
        "Rank{} {}{more}",
        if ranks.len() == 1 { "" } else { "s" },
        words.join(", ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_only_near_names() {
        let names = ["tcp-rxm", "udp-rxd", "ideal"];
        assert_eq!(closest("idael", names), Some("ideal"));
        assert_eq!(closest("rxd", names), Some("udp-rxd"));
        assert_eq!(closest("slingshot", names), None);
    }

    #[test]
    fn laid_out_text_is_only_indented() {
        let long = "word ".repeat(30) + "end";
        assert_eq!(
            paragraph("> ", &format!("a\n{long}")),
            format!("> a\n  {long}")
        );
    }

    #[test]
    fn escape_sequences_stay_text() {
        assert_eq!(printable("a\x1b[2Jb\n"), "a\\u{1b}[2Jb\n");
    }
}
