//! A serde deserializer for parsed TOML. Unlike that of the `toml` crate it has an error type of our
//! own, which speaks of keys and words, and suggests the nearest one for a misspelling.

use std::fmt::Display;
use std::ops::Range;

use muslin_text::closest;
use serde::de::value::SeqDeserializer;
use serde::de::{self, DeserializeSeed, Error as _, IntoDeserializer, Unexpected, Visitor};
use serde_spanned::de::{SpannedDeserializer, is_spanned};
use toml::Spanned;
use toml::de::{DeString, DeValue};

/// A value in a file, with its byte range.
pub type Node<'a> = Spanned<DeValue<'a>>;

/// What is wrong with a value, and its byte range in the file.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Mistake {
    pub message: String,
    pub span: Option<Range<usize>>,
}

impl Mistake {
    /// The innermost value that reports a mistake gives its place.
    pub fn at(mut self, span: Range<usize>) -> Self {
        self.span.get_or_insert(span);
        self
    }

    fn unknown(what: &str, word: &str, known: &[&str]) -> Self {
        Self::custom(match closest(word, known.iter().copied()) {
            Some(best) => format!("unknown {what} `{word}`; did you mean `{best}`?"),
            None => format!(
                "unknown {what} `{word}`, expected one of `{}`",
                known.join("`, `")
            ),
        })
    }
}

impl de::Error for Mistake {
    fn custom<T: Display>(message: T) -> Self {
        let message = message.to_string();
        Self {
            message,
            span: None,
        }
    }

    fn unknown_field(key: &str, known: &[&str]) -> Self {
        Self::unknown("key", key, known)
    }

    fn unknown_variant(word: &str, known: &[&str]) -> Self {
        Self::unknown("word", word, known)
    }

    fn missing_field(key: &str) -> Self {
        Self::custom(format!("missing key `{key}`"))
    }
}

/// Deserializes one value.
pub fn read<'a, T: de::Deserialize<'a>>(node: &'a Node<'a>) -> Result<T, Mistake> {
    T::deserialize(Reader(node)).map_err(|mistake| mistake.at(node.span()))
}

struct Reader<'a>(&'a Node<'a>);

impl<'a> IntoDeserializer<'a, Mistake> for Reader<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'a> de::Deserializer<'a> for Reader<'a> {
    type Error = Mistake;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mistake> {
        match self.0.get_ref() {
            DeValue::String(text) => visitor.visit_borrowed_str(text),
            DeValue::Boolean(flag) => visitor.visit_bool(*flag),
            DeValue::Integer(it) => match i64::from_str_radix(it.as_str(), it.radix()) {
                Ok(number) => visitor.visit_i64(number),
                Err(_) => u64::from_str_radix(it.as_str(), it.radix())
                    .map_err(|_| Mistake::custom("this number does not fit in 64 bits"))
                    .and_then(|number| visitor.visit_u64(number)),
            },
            DeValue::Float(number) => (number.as_str().parse().map_err(Mistake::custom))
                .and_then(|number| visitor.visit_f64(number)),
            DeValue::Datetime(_) => Err(Mistake::invalid_type(Unexpected::Other("date"), &visitor)),
            DeValue::Array(items) => {
                SeqDeserializer::new(items.iter().map(Reader)).deserialize_any(visitor)
            }
            DeValue::Table(table) => visitor.visit_map(Entries(table.iter(), self.0)),
        }
        .map_err(|mistake| mistake.at(self.0.span()))
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mistake> {
        visitor.visit_some(self)
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        name: &'static str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        if is_spanned(name) {
            return visitor.visit_map(SpannedDeserializer::new(Self(self.0), self.0.span()));
        }
        self.deserialize_any(visitor)
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &str,
        words: &[&str],
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        match self.0.get_ref().as_str() {
            Some(word) => visitor.visit_enum(word.into_deserializer()),
            None => Err(Mistake::custom(format!(
                "expected one of `{}`",
                words.join("`, `")
            ))),
        }
        .map_err(|mistake| mistake.at(self.0.span()))
    }

    fn deserialize_u32<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mistake> {
        match self.0.get_ref() {
            DeValue::Integer(_) => self.deserialize_any(visitor),
            _ => Err(Mistake::custom("expected a whole number, without quotes").at(self.0.span())),
        }
    }

    fn deserialize_string<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mistake> {
        match self.0.get_ref() {
            DeValue::String(_) => self.deserialize_any(visitor),
            _ => Err(Mistake::custom("expected text in quotes").at(self.0.span())),
        }
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        bool u8 u16 u64 i8 i16 i32 i64 f32 f64 char str bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map identifier ignored_any
    }
}

/// The rest of a table, and the value of the key that was read last.
struct Entries<'a, I>(I, &'a Node<'a>);

impl<'a, I> de::MapAccess<'a> for Entries<'a, I>
where
    I: Iterator<Item = (&'a Spanned<DeString<'a>>, &'a Node<'a>)>,
{
    type Error = Mistake;

    fn next_key_seed<K: DeserializeSeed<'a>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Mistake> {
        let Some((key, value)) = self.0.next() else {
            return Ok(None);
        };
        self.1 = value;
        let read = seed.deserialize(key.get_ref().as_ref().into_deserializer());
        read.map(Some)
            .map_err(|mistake: Mistake| mistake.at(key.span()))
    }

    fn next_value_seed<V: DeserializeSeed<'a>>(&mut self, seed: V) -> Result<V::Value, Mistake> {
        let read = seed.deserialize(Reader(self.1));
        read.map_err(|mistake| mistake.at(self.1.span()))
    }
}
