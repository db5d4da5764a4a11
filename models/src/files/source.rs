//! Reading a TOML file, with errors that give a line and a column.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use muslin_text::input;
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::error::ModelError;
use super::reader::{self, Mistake, Node};

/// The newest version of the format of models and rules.
pub const FORMAT: u32 = 2;
/// The most that a file may hold, in MiB.
pub(crate) const MAX_MIB: usize = 16;
/// The parser's memory use grows with the number of tokens, so they are counted before parsing.
const MAX_TOKENS: usize = 1_000_000;

/// Whether a name that the user gave is a file's path, and not a built-in name.
pub(crate) fn is_path(word: &str) -> bool {
    word.to_ascii_lowercase().ends_with(".toml") || word.contains(['/', '\\'])
}

/// Reads a file's text.
pub fn read(path: &Path) -> Result<String, ModelError> {
    let origin = path.display().to_string();
    let file = File::open(path)
        .map_err(|error| ModelError::new(format!("cannot read {origin}: {error}")))?;
    read_from(file, &origin)
}

/// Reads a stream's text. `origin` names it in errors.
pub fn read_from(input: impl Read, origin: &str) -> Result<String, ModelError> {
    match input::read(input, MAX_MIB) {
        Ok((text, true)) => Ok(text),
        Ok((text, false)) => {
            let source = Source::new(&text, origin);
            let offset = source.text.find('\u{fffd}').unwrap_or(0);
            Err(source.error(offset..offset, "this is not UTF-8; save it as UTF-8"))
        }
        Err(why) => Err(ModelError::new(format!("cannot read {origin}: {why}"))),
    }
}

/// A file's text, and its name for messages.
pub struct Source<'a> {
    pub origin: &'a str,
    pub text: std::borrow::Cow<'a, str>,
}

impl<'a> Source<'a> {
    pub fn new(text: &'a str, origin: &'a str) -> Self {
        let text = input::normalize(text);
        Self { origin, text }
    }

    pub fn error(&self, span: Range<usize>, message: impl Into<String>) -> ModelError {
        ModelError::at(self.origin, &self.text, span.start, message)
    }

    /// Reads it as TOML, in the format of models.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, ModelError> {
        self.parse_as(|format| self.check_format(format.as_ref(), FORMAT))
    }

    /// Like [`Self::parse`], for a kind of file with formats of its own, which `check` accepts or refuses.
    pub fn parse_as<T: DeserializeOwned>(
        &self,
        check: impl Fn(Option<Spanned<u32>>) -> Result<(), ModelError>,
    ) -> Result<T, ModelError> {
        let (document, format) = self.document()?;
        check(format)?;
        self.read(&document)
    }

    /// Parses the TOML and returns it with its `format`. Callers check the format before they read the
    /// rest, so that a file of a newer format is not refused for a key that the format added.
    pub(crate) fn document(&self) -> Result<(Node<'_>, Option<Spanned<u32>>), ModelError> {
        self.check_size()?;
        let table = DeTable::parse(&self.text).map_err(|error| {
            let message = error.message().trim_end().to_owned();
            self.locate(Mistake {
                message,
                span: error.span(),
            })
        })?;
        let format = table
            .get_ref()
            .get("format")
            .map(|format| self.read(format));
        let format = format.transpose()?;
        Ok((
            Node::new(table.span(), DeValue::Table(table.into_inner())),
            format,
        ))
    }

    /// Deserializes a value of this file.
    pub(crate) fn read<T: DeserializeOwned>(&self, node: &Node) -> Result<T, ModelError> {
        reader::read(node).map_err(|mistake| self.locate(mistake))
    }

    pub(crate) fn locate(&self, Mistake { message, span }: Mistake) -> ModelError {
        let span = span.unwrap_or_default();
        self.error(span.clone(), message + self.odd_character_hint(span.start))
    }

    fn check_size(&self) -> Result<(), ModelError> {
        match toml_parser::Source::new(&self.text).lex().nth(MAX_TOKENS) {
            Some(token) => Err(self.error(
                token.span().start()..token.span().end(),
                format!("this is past the limit of {MAX_TOKENS} words, marks and spaces"),
            )),
            None => Ok(()),
        }
    }

    /// A hint for an error whose line has a character that is hard to see, as pasted text often does.
    fn odd_character_hint(&self, offset: usize) -> &'static str {
        let mut before = self.text.as_bytes()[..offset.min(self.text.len())].iter();
        let start = before.rposition(|&byte| byte == b'\n');
        let line = self.text[start.map_or(0, |at| at + 1)..].lines().next();
        let mark = |c: char| match c {
            '“' | '”' | '‘' | '’' => {
                Some(" (this line has curly quotes; TOML needs straight ones)")
            }
            '\0' => Some(" (this looks like UTF-16 or a binary file; save it as UTF-8)"),
            '\x1b' => Some(" (this line has a terminal's colour codes)"),
            _ if c == '\u{200b}' || c.is_whitespace() && !c.is_ascii() => {
                Some(" (this line has a no-break or invisible space; type a plain one)")
            }
            _ => None,
        };
        line.and_then(|line| line.chars().find_map(mark))
            .unwrap_or_default()
    }

    /// Refuses a format that this release does not know. A file that names none is of format 1.
    pub fn check_format(
        &self,
        format: Option<&Spanned<u32>>,
        newest: u32,
    ) -> Result<(), ModelError> {
        let Some(format) = format else { return Ok(()) };
        let message = match *format.get_ref() {
            0 => "formats count from 1".to_owned(),
            known if known <= newest => return Ok(()),
            newer => {
                format!("format {newer} needs a newer Muslin; this one reads up to format {newest}")
            }
        };
        Err(self.error(format.span(), message))
    }
}
