//! Lists of words.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use serde::de::value::{SeqAccessDeserializer, StrDeserializer};
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// A list that a file may also write as one bare word.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct List<T>(pub Vec<T>);

impl<T> List<T> {
    /// Whether it has no items.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct OneOrMany<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for OneOrMany<T> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a word or a list of words")
            }

            fn visit_str<E: serde::de::Error>(self, word: &str) -> Result<Vec<T>, E> {
                Ok(vec![T::deserialize(StrDeserializer::new(word))?])
            }

            fn visit_seq<A: SeqAccess<'de>>(self, words: A) -> Result<Vec<T>, A::Error> {
                const MAX_WORDS: usize = 256;
                let words = Vec::deserialize(SeqAccessDeserializer::new(words))?;
                if words.len() > MAX_WORDS {
                    let message = format!("this list is past the limit of {MAX_WORDS} words");
                    return Err(serde::de::Error::custom(message));
                }
                Ok(words)
            }
        }

        input.deserialize_any(OneOrMany(PhantomData)).map(Self)
    }
}

/// Refuses an empty list. It would read as "none", but a list that is left out means "all".
pub fn any_of<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<List<T>, D::Error> {
    let list = List::deserialize(input)?;
    if list.is_empty() {
        let message = "nothing is in an empty list; leave the key out to allow all";
        return Err(serde::de::Error::custom(message));
    }
    Ok(list)
}
