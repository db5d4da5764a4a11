//! The answers of one target, as text:
//!
//! ```text
//! muslin-answers 1
//! # A comment.
//! zero_length: post=ok rx=ok len=0 tx=ok
//! ```

use std::fmt;
use std::fs::File;
use std::str::FromStr;

use indexmap::IndexMap;
use muslin_text::input;
use muslin_text::suggestion;

use crate::Answer;

const HEADER: &str = "muslin-answers";
const VERSION: u32 = 1;
const MAX_MIB: usize = 64;

macro_rules! bundle {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../recordings/", $name, ".txt")))),*]
    };
}

/// What the real providers answered, under the names of their models.
const BUNDLED: &[(&str, &str)] = bundle![
    "tcp-rxm-1.17",
    "tcp-rxm-2.6",
    "udp-rxd-1.17",
    "udp-rxd-2.6",
    "shm-1.17",
    "shm-2.6",
    "net-1.17",
    "tcp-2.6",
    "verbs-rxm-1.17",
    "verbs-rxm-2.6",
    "efa-2.6",
    "tcp-msg-1.17",
    "verbs-msg-1.17",
    "verbs-msg-2.6",
    "udp-1.17"
];

/// Answers by the names of their cases.
#[derive(Clone, Debug, Default)]
pub struct Recording {
    /// Where they came from.
    pub comment: String,
    /// The answers. Those of cases that this version does not have are kept too.
    pub answers: IndexMap<String, Answer>,
}

/// Why a recording cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct RecordingError(String);

impl Recording {
    /// The names of the bundled recordings.
    pub fn names() -> impl Iterator<Item = &'static str> {
        BUNDLED.iter().map(|(name, _)| *name)
    }

    /// A bundled recording, or else the file at this path.
    pub fn load(name: &str) -> Result<Self, RecordingError> {
        if let Some((_, text)) = BUNDLED.iter().find(|(known, _)| *known == name) {
            return text.parse();
        }
        let file = File::open(name).map_err(|error| {
            let hint = suggestion(name, Self::names());
            RecordingError(format!(
                "no bundled recording is named `{name}`, and as a file: {error}{hint}"
            ))
        })?;
        let parsed = match input::read(file, MAX_MIB) {
            Ok((text, true)) => text.parse(),
            Ok((_, false)) => Err(RecordingError("it is not UTF-8 text".into())),
            Err(why) => Err(RecordingError(why)),
        };
        parsed.map_err(|error| RecordingError(format!("{name}: {error}")))
    }

    fn add_line(&mut self, line: &str) -> Result<(), String> {
        let (name, pairs) = line
            .split_once(':')
            .ok_or("expected `CASE: KEY=VALUE ...`")?;
        let mut answer = Answer::default();
        for pair in pairs.split_whitespace() {
            let (key, value) = pair
                .split_once('=')
                .ok_or(format!("`{pair}` is not KEY=VALUE"))?;
            if answer.0.insert(key.into(), value.into()).is_some() {
                return Err(format!("the key `{key}` comes twice"));
            }
        }
        match self.answers.insert(name.trim().into(), answer) {
            Some(_) => Err(format!("the case `{name}` comes twice")),
            None => Ok(()),
        }
    }
}

fn check_header(line: &str) -> Result<(), String> {
    match line
        .strip_prefix(HEADER)
        .map(|version| version.trim().parse())
    {
        Some(Ok(VERSION)) => Ok(()),
        Some(Ok(newer)) if newer > VERSION => Err(format!(
            "this is version {newer} of the format, and this Muslin reads up to {VERSION}"
        )),
        _ => Err(format!("a recording starts with `{HEADER} {VERSION}`")),
    }
}

impl FromStr for Recording {
    type Err = RecordingError;

    fn from_str(text: &str) -> Result<Self, RecordingError> {
        let text = input::normalize_output(text);
        let mut lines = (1..)
            .zip(text.lines().map(str::trim))
            .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        let at = |number| move |cause| RecordingError(format!("line {number}: {cause}"));
        let (number, header) = lines.next().unwrap_or((1, ""));
        check_header(header).map_err(at(number))?;
        let mut recording = Self::default();
        for (number, line) in lines {
            recording.add_line(line).map_err(at(number))?;
        }
        Ok(recording)
    }
}

impl fmt::Display for Recording {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{HEADER} {VERSION}")?;
        for line in self.comment.lines() {
            writeln!(f, "# {line}")?;
        }
        let mut answers = self.answers.iter();
        answers.try_for_each(|(name, answer)| writeln!(f, "{name}: {answer}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str =
        "muslin-answers 1\ncancel: cancel=ok e0=ok:MSG|RECV:100@0\nread: skip=ENODATA\n";

    #[test]
    fn version_1_is_read_however_it_was_saved() {
        let saved = [
            VERSION_1.to_owned(),
            VERSION_1.replace("cancel:", "\x1b[32mcancel\x1b[0m:"),
            format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n")),
            format!("# Mine.\n\n{}", VERSION_1.replace('\n', " \r").trim_end()),
        ];
        for text in saved {
            assert_eq!(text.parse::<Recording>().unwrap().to_string(), VERSION_1);
        }
    }

    #[test]
    fn a_flaw_is_named_with_its_line() {
        let flawed = [
            ("", "line 1: a recording starts with"),
            ("muslin-answers 2", "line 1: this is version 2"),
            ("muslin-answers 1\n\ncancel ok", "line 3: expected"),
            ("muslin-answers 1\ncancel: ok", "line 2: `ok` is not"),
            ("muslin-answers 1\na: k=1 k=2", "line 2: the key `k`"),
            ("muslin-answers 1\na: k=1\na: k=1", "line 3: the case `a`"),
        ];
        for (text, message) in flawed {
            let error = text.parse::<Recording>().unwrap_err().to_string();
            assert!(error.starts_with(message), "{error}");
        }
    }
}
