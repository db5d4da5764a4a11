//! Reading and printing libfabric's constants. They print in full (`FI_ORDER_SAS`), and are read
//! in either case, with or without their prefix.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use serde::de::{Error as _, SeqAccess, Visitor};

/// A word that names no constant of the expected kind.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown {kind} `{word}`{suggestion}")]
pub struct UnknownName {
    kind: &'static str,
    word: String,
    suggestion: String,
}

impl UnknownName {
    pub(super) fn new(kind: &'static str, word: &str, suggestion: String) -> Self {
        Self {
            kind,
            word: word.to_owned(),
            suggestion,
        }
    }
}

pub(super) fn look_up<T>(
    kind: &'static str,
    prefix: &str,
    word: &str,
    known: impl Iterator<Item = (&'static str, T)> + Clone,
) -> Result<T, UnknownName> {
    let upper = word.trim().to_ascii_uppercase().replace('-', "_");
    let unprefixed = upper.strip_prefix("FI_").unwrap_or(&upper);
    let bare = unprefixed
        .strip_prefix(&prefix["FI_".len()..])
        .unwrap_or(unprefixed);
    if let Some((_, value)) = known.clone().find(|(name, _)| *name == bare) {
        return Ok(value);
    }
    let suggestion = muslin_text::closest(bare, known.map(|(name, _)| name))
        .map_or_else(String::new, |name| {
            format!("; did you mean `{prefix}{name}`?")
        });
    Err(UnknownName::new(kind, word.trim(), suggestion))
}

/// Reads a set of flags from one string or from a list of strings.
pub(super) struct FlagsVisitor<T>(pub PhantomData<T>);

impl<'de, T: bitflags::Flags + FromStr<Err = UnknownName>> Visitor<'de> for FlagsVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("flags, as \"FI_A | FI_B\" or [\"FI_A\", \"FI_B\"]")
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_i64<E: serde::de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut words: A) -> Result<T, A::Error> {
        let mut all = T::empty();
        while let Some(word) = words.next_element::<String>()? {
            all.insert(word.parse().map_err(A::Error::custom)?);
        }
        Ok(all)
    }
}

macro_rules! serialize_as_text {
    ($name:ident) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    };
}

macro_rules! serde_as_text {
    ($name:ident) => {
        serialize_as_text!($name);

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                String::deserialize(input)?
                    .parse()
                    .map_err(serde::de::Error::custom)
            }
        }
    };
}

/// A set of flags with libfabric's bit values.
macro_rules! named_flags {
    ($(#[$doc:meta])* $name:ident, $kind:literal, $prefix:literal { $($flag:ident = $bit:literal),* $(,)? }) => {
        bitflags::bitflags! {
            $(#[$doc])*
            #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
            pub struct $name: u64 {
                $(#[doc = concat!("`", $prefix, stringify!($flag), "`")] const $flag = 1 << $bit;)*
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                let mut words: Vec<_> =
                    self.iter_names().map(|(name, _)| format!("{}{name}", $prefix)).collect();
                match self.bits() & !Self::all().bits() {
                    0 if words.is_empty() => words.push("0".into()),
                    0 => {}
                    unnamed => words.push(format!("{unnamed:#x}")),
                }
                f.pad(&words.join("|"))
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }

        impl std::str::FromStr for $name {
            type Err = super::UnknownName;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let known = [$((stringify!($flag), Self::$flag)),*];
                text.split(|c: char| c == '|' || c == ',' || c.is_whitespace())
                    .filter(|word| !word.is_empty() && *word != "0")
                    .map(|word| super::names::look_up($kind, $prefix, word, known.into_iter()))
                    .collect()
            }
        }

        serialize_as_text!($name);

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                input.deserialize_any(super::names::FlagsVisitor(std::marker::PhantomData))
            }
        }
    };
}

/// An enumeration with libfabric's values.
macro_rules! named_enum {
    ($(#[$doc:meta])* $name:ident, $kind:literal, $prefix:literal { $($variant:ident = $value:literal $text:literal),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $(#[doc = concat!("`", $prefix, $text, "`")] $variant = $value,)*
        }

        impl $name {
            /// Every value, in libfabric's order.
            #[doc(hidden)]
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];

            /// Converts from libfabric's number. `as u32` converts back.
            #[doc(hidden)]
            pub fn from_raw(raw: u32) -> Option<Self> {
                Self::ALL.iter().copied().find(|value| *value as u32 == raw)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => concat!($prefix, $text),)* })
            }
        }

        impl std::str::FromStr for $name {
            type Err = super::UnknownName;

            fn from_str(word: &str) -> Result<Self, Self::Err> {
                super::names::look_up($kind, $prefix, word, [$(($text, Self::$variant)),*].into_iter())
            }
        }

        serde_as_text!($name);
    };
}
