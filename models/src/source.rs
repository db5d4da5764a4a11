//! Reading the files that people save, and pointing at their mistakes.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use muslin_transport::text::closest;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::Spanned;

use crate::ModelError;

/// The newest version of the model, rule and hint formats.
pub const FORMAT: u32 = 1;
/// The most that any file may hold.
const MAX_BYTES: u64 = 16 << 20;

/// Whether a user's word stands for a file rather than for something built in.
pub fn is_path(word: &str) -> bool {
    word.to_ascii_lowercase().ends_with(".toml") || word.contains(['/', '\\'])
}

/// The text of a file.
pub fn read(path: &Path) -> Result<String, ModelError> {
    let origin = path.display().to_string();
    let file = File::open(path)
        .map_err(|error| ModelError::new(format!("cannot read {origin}: {error}")))?;
    read_from(file, &origin)
}

/// Text in UTF-8, or in UTF-16 with a byte-order mark, as Windows shells write it.
pub fn read_from(input: impl Read, origin: &str) -> Result<String, ModelError> {
    let mut bytes = Vec::new();
    input
        .take(MAX_BYTES + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| ModelError::new(format!("cannot read {origin}: {error}")))?;
    if bytes.len() as u64 > MAX_BYTES {
        let limit = MAX_BYTES >> 20;
        return Err(ModelError::new(format!(
            "{origin} is larger than the limit of {limit} MiB"
        )));
    }
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = bytes[2..].as_chunks();
        let units: Vec<_> = pairs.iter().copied().map(unit).collect();
        let text = String::from_utf16(&units).ok().filter(|_| odd.is_empty());
        text.ok_or_else(|| ModelError::new(format!("{origin} is damaged UTF-16; save it as UTF-8")))
    };
    match bytes[..] {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8(bytes).map_err(|error| {
            let text = String::from_utf8_lossy(error.as_bytes());
            let offset = error.utf8_error().valid_up_to();
            ModelError::at(origin, &text, offset, "this is not UTF-8; save it as UTF-8")
        }),
    }
}

/// A file's text, and its name for messages.
pub struct Source<'a> {
    pub origin: &'a str,
    pub text: std::borrow::Cow<'a, str>,
}

impl<'a> Source<'a> {
    pub fn new(text: &'a str, origin: &'a str) -> Self {
        let text = text.trim_start_matches('\u{feff}');
        let text = if text.contains('\r') {
            let lines = text.replace("\r\r\n", "\n").replace("\r\n", "\n");
            lines.replace('\r', "\n").into()
        } else {
            text.into()
        };
        Self { origin, text }
    }

    pub fn error(&self, span: Range<usize>, message: impl Into<String>) -> ModelError {
        ModelError::at(self.origin, &self.text, span.start, message)
    }

    /// Reads it as TOML. A newer format is refused as such, not for the keys that it has added.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, ModelError> {
        #[derive(Deserialize)]
        struct Header {
            format: Option<Spanned<u32>>,
        }
        toml::from_str(&self.text).or_else(|error| {
            if let Ok(Header { format }) = toml::from_str(&self.text) {
                self.check_format(format.as_ref())?;
            }
            let span = error.span().unwrap_or_default();
            Err(self.error(span, reworded(error.message().trim_end())))
        })
    }

    /// Refuses a format that this release does not know. A file that names none is of format 1.
    pub fn check_format(&self, format: Option<&Spanned<u32>>) -> Result<(), ModelError> {
        let Some(format) = format else { return Ok(()) };
        let message = match *format.get_ref() {
            0 => "formats count from 1".to_owned(),
            1..=FORMAT => return Ok(()),
            newer => {
                format!("format {newer} needs a newer Muslin; this one reads up to format {FORMAT}")
            }
        };
        Err(self.error(format.span(), message))
    }
}

/// Puts serde's complaints in a TOML user's words, with a suggestion where one is close.
fn reworded(message: &str) -> String {
    let message = message
        .replacen("unknown field", "unknown key", 1)
        .replacen("expected u32", "expected a whole number, without quotes", 1)
        .replacen("expected a string", "expected text in quotes", 1)
        .replacen("missing field", "missing key", 1)
        .replacen("unknown variant", "unknown word", 1);
    let suggested = message
        .split_once("`, expected ")
        .and_then(|(head, known)| {
            let (_, word) = head.strip_prefix("unknown ")?.split_once('`')?;
            let best = closest(word, known.split('`').skip(1).step_by(2))?;
            Some(format!("{head}`; did you mean `{best}`?"))
        });
    suggested.unwrap_or(message)
}
