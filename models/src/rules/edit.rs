//! Changes to the fields of an entry, or of an operation at its post.

use std::fmt;
use std::str::FromStr;

use muslin_transport::Flags;
use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Status;
use super::random::{Purpose, Random, Serial};
use super::then::choices;
use crate::files::units::Number;

choices! {
    /// One of an endpoint's two CQs.
    Queue {
        /// The transmit CQ.
        Tx,
        /// The receive CQ.
        Rx,
        /// Each gets a copy.
        Both,
    }
}

/// A field's new value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    /// This number.
    Constant(u64),
    /// `& MASK`: only these of its bits.
    Masked(u64),
    /// `+ N` or `- N`: so much more or less.
    Shifted(i64),
    /// `none`: a null pointer, or for a source `FI_ADDR_NOTAVAIL`.
    None,
    /// `garbage`: a seeded random number.
    Garbage,
    /// `untouched`: for a source, whatever the caller's variable held.
    Untouched,
    /// `size`: the size of the whole message.
    Size,
    /// `address`: where the data was put.
    Address,
    /// `posted`: the length of the buffer, or the tag, that the program posted.
    Posted,
}

const VALUE_WORDS: [(&str, Value); 6] = [
    ("none", Value::None),
    ("garbage", Value::Garbage),
    ("untouched", Value::Untouched),
    ("size", Value::Size),
    ("address", Value::Address),
    ("posted", Value::Posted),
];

impl FromStr for Value {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some((_, value)) = VALUE_WORDS.into_iter().find(|(word, _)| *word == text) {
            return Ok(value);
        }
        let number = |digits: &str| digits.parse().map(|Number(value)| value);
        let parsed = match text.split_at_checked(1) {
            Some(("&", mask)) => number(mask).map(Self::Masked),
            Some(("+", more)) => number(more).map(|by| Self::Shifted(by as i64)),
            Some(("-", less)) => number(less).map(|by| Self::Shifted(by.wrapping_neg() as i64)),
            _ => number(text).map(Self::Constant),
        };
        parsed.map_err(|_| {
            format!("`{text}` is not a number, `& MASK`, `+ N`, `- N`, `none`, `garbage`, `untouched`, `size`, `address` or `posted`")
        })
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Constant(value) => Number(*value).fmt(f),
            Self::Masked(mask) => write!(f, "& {mask:#x}"),
            Self::Shifted(by @ 0..) => write!(f, "+ {by}"),
            Self::Shifted(by) => write!(f, "- {}", by.unsigned_abs()),
            named => VALUE_WORDS
                .iter()
                .filter(|(_, value)| value == named)
                .try_for_each(|(word, _)| f.write_str(word)),
        }
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

// By hand, because `source = -1` must not be taken for "one less".
impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct NumberOrText;

        impl Visitor<'_> for NumberOrText {
            type Value = Value;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a number, \"& MASK\", \"+ N\", \"- N\" or a word such as \"none\"")
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Value, E> {
                text.trim().parse().map_err(E::custom)
            }

            fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
                Ok(Value::Constant(number))
            }

            fn visit_i64<E: Error>(self, number: i64) -> Result<Value, E> {
                number.try_into().map(Value::Constant).map_err(|_| {
                    let less = number.unsigned_abs();
                    E::custom(format!(
                        "a field has no sign: write \"{number:#x}\" for those bits, or \"- {less}\" for so much less"
                    ))
                })
            }
        }

        input.deserialize_any(NumberOrText)
    }
}

/// Changes to the fields of an entry. At a post, only the flags, tag and data can change, and
/// the source and `ignore` of a receive.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(
    missing_docs,
    reason = "each is the field of `fi_cq_err_entry` of that name"
)]
pub struct Edit {
    pub status: Option<Status>,
    pub context: Option<Value>,
    pub flags: Option<Flags>,
    pub flags_add: Option<Flags>,
    pub flags_remove: Option<Flags>,
    /// The entry gets those of these flags that its operation was posted with.
    pub flags_echo: Option<Flags>,
    pub len: Option<Value>,
    pub olen: Option<Value>,
    pub buf: Option<Value>,
    pub data: Option<Value>,
    pub tag: Option<Value>,
    pub source: Option<Value>,
    /// The bits of the tag that a receive ignores.
    pub ignore: Option<Value>,
    /// The CQ that the entry goes to.
    pub queue: Option<Queue>,
}

/// The fields of an operation that an edit can change at its post.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the field of that name in `Edit`")]
pub struct Posted {
    pub flags: Flags,
    pub tag: u64,
    pub data: u64,
    pub ignore: u64,
}

/// A field of an entry that holds a number. A seed's garbage is keyed by these values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the field of that name in `Edit`")]
pub enum Field {
    Context = 1,
    Len = 3,
    Olen,
    Buf,
    Data,
    Tag,
    Source,
}

impl Edit {
    /// The values that it gives to fields.
    pub(super) fn fields(&self) -> impl Iterator<Item = (Field, Value)> {
        let all = [
            (Field::Context, self.context),
            (Field::Len, self.len),
            (Field::Olen, self.olen),
            (Field::Buf, self.buf),
            (Field::Data, self.data),
            (Field::Tag, self.tag),
            (Field::Source, self.source),
        ];
        (all.into_iter()).filter_map(|(field, value)| Some((field, value?)))
    }

    pub(super) fn only_sets_fields(&self) -> bool {
        let flags = self
            .flags
            .or(self.flags_add)
            .or(self.flags_remove)
            .or(self.flags_echo);
        self.status.is_none() && flags.is_none() && self.queue.is_none()
    }

    /// What this edit makes of a post of `size` bytes.
    pub fn apply_to_post(&self, post: Posted, size: u64, random: Random, serial: Serial) -> Posted {
        let edited = |value: Option<Value>, old, field| {
            let garbage = || random.draw(serial, Purpose::Garbage(field));
            value.map_or(old, |it| it.apply(old, size, 0, garbage).unwrap_or(0))
        };
        Posted {
            flags: self.apply_to_flags(post.flags),
            tag: edited(self.tag, post.tag, 0),
            data: edited(self.data, post.data, 1),
            ignore: edited(self.ignore, post.ignore, 2),
        }
    }

    /// `flags`, as this edit leaves them.
    #[inline]
    pub fn apply_to_flags(&self, flags: Flags) -> Flags {
        (self.flags.unwrap_or(flags) | self.flags_add.unwrap_or_default())
            - self.flags_remove.unwrap_or_default()
    }
}

impl Value {
    /// What a field that holds `old` becomes. `None` stands for `none` and `untouched`.
    /// `posted` is the caller's to resolve.
    #[inline]
    pub fn apply(
        self,
        old: u64,
        size: u64,
        address: u64,
        garbage: impl FnOnce() -> u64,
    ) -> Option<u64> {
        match self {
            Self::Constant(value) => Some(value),
            Self::Masked(mask) => Some(old & mask),
            Self::Shifted(by) => Some(old.wrapping_add_signed(by)),
            Self::Posted => Some(old),
            Self::Garbage => Some(garbage()),
            Self::Size => Some(size),
            Self::Address => Some(address),
            Self::None | Self::Untouched => None,
        }
    }
}
