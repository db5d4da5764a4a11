//! What is wrong with a name or a file, and where.

use std::fmt;

use muslin_text::printable;

/// Why a model, a rule or a file of hints cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModelError {
    message: String,
    place: Option<Box<Place>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Place {
    file: String,
    line: usize,
    column: usize,
    excerpt: String,
}

/// The most characters of a line, or of a message, that an error repeats.
const EXCERPT_CHARS: usize = 120;
const MESSAGE_CHARS: usize = 1500;

impl ModelError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self {
            message: shortened(&message.into(), MESSAGE_CHARS),
            place: None,
        }
    }

    /// An error at a byte of `text`.
    pub(crate) fn at(file: &str, text: &str, offset: usize, message: impl Into<String>) -> Self {
        let offset = (0..=offset.min(text.len()))
            .rfind(|offset| text.is_char_boundary(*offset))
            .unwrap_or(0);
        let start = text[..offset].rfind('\n').map_or(0, |newline| newline + 1);
        let line = text[start..].lines().next().unwrap_or_default();
        let place = Place {
            file: file.to_owned(),
            line: text[..start].matches('\n').count() + 1,
            column: text[start..offset].chars().count() + 1,
            excerpt: shortened(line.replace('\t', " ").trim_end(), EXCERPT_CHARS),
        };
        Self {
            place: Some(Box::new(place)),
            ..Self::new(message)
        }
    }

    /// The message without its place, for a mistake in a text that the user never saw. It quotes the
    /// line if that has a formula.
    pub(crate) fn unplaced(&self) -> String {
        match &self.place {
            Some(place) if place.excerpt.contains("${") => {
                format!("{}, at `{}`", self.message, place.excerpt)
            }
            _ => self.message.clone(),
        }
    }

    /// The line and the column of the mistake, both from 1, if it is in a file.
    pub fn position(&self) -> Option<(usize, usize)> {
        self.place.as_ref().map(|place| (place.line, place.column))
    }
}

fn shortened(text: &str, chars: usize) -> String {
    match text.char_indices().nth(chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

impl fmt::Display for ModelError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let message = printable(&self.message);
        let Some(place) = &self.place else {
            return f.write_str(&message);
        };
        let Place { line, column, .. } = **place;
        write!(f, "{}:{line}:{column}: {message}", printable(&place.file))?;
        if !place.excerpt.is_empty() {
            write!(f, "\n{line:>5} | {}", printable(&place.excerpt))?;
            if column <= EXCERPT_CHARS {
                write!(f, "\n      | {:>column$}", "^")?;
            }
        }
        Ok(())
    }
}

impl std::error::Error for ModelError {}
