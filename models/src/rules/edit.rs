//! Changes to the fields of an entry, or of an operation at its post.

use std::fmt;
use std::str::FromStr;

use muslin_transport::{Code, Flags};
use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::points::{Call, Point};
use super::random::{Purpose, Random, Serial};
use super::usage::{ENTRY, POST, Usage, at};
use super::words::{choices, keys};
use crate::files::units::{Number, serde_as_text};

const IN_ENTRY: Usage = at(&[Point::Entry, Point::Read]);
const IN_POST_OR_ENTRY: Usage = at(&[Point::Post, Point::Entry, Point::Read]);

keys! {
    /// Changes to the fields of an entry, or at a post to those of the operation.
    Edit {
        /// The status becomes `success` or this code, which may be negative.
        status: Option<Status> => ENTRY,
        /// `op_context` gets this value.
        context: Option<Value> => IN_ENTRY,
        /// The flags become these.
        flags: Option<Flags> => IN_POST_OR_ENTRY,
        /// These flags are added.
        flags_add: Option<Flags> => IN_POST_OR_ENTRY,
        /// These flags are removed.
        flags_remove: Option<Flags> => IN_POST_OR_ENTRY,
        /// Each of these flags is added if the operation was posted with it. `FI_COMPLETION` counts as
        /// posted unless the CQ is selective.
        flags_echo: Option<Flags> => ENTRY,
        /// `len` gets this value.
        len: Option<Value> => IN_ENTRY,
        /// `olen` gets this value.
        olen: Option<Value> => IN_ENTRY,
        /// `buf` gets this value.
        buf: Option<Value> => IN_ENTRY,
        /// The remote CQ data gets this value.
        data: Option<Value> => IN_POST_OR_ENTRY.of_message(),
        /// The tag gets this value.
        tag: Option<Value> => IN_POST_OR_ENTRY,
        /// The source address gets this value. At the post of a receive, `none` makes it accept any peer.
        source: Option<Value> => IN_POST_OR_ENTRY,
        /// The tag bits that a receive ignores get this value.
        ignore: Option<Value> => POST.only(&[Call::Recv]),
        /// The entry goes to the `tx` CQ, the `rx` CQ or `both`.
        queue: Option<Queue> => ENTRY,
    }
}

/// The status of an entry: `success`, or an error code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub Option<Code>);

impl FromStr for Status {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "success" {
            return Ok(Self(None));
        }
        text.parse()
            .map(|code| Self(Some(code)))
            .map_err(|error| format!("{error} (or `success`)"))
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            Some(code) => code.fmt(f),
            None => f.write_str("success"),
        }
    }
}

serde_as_text!(Status, "\"success\" or an error code");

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
    /// `+ N` or `- N`: the old value plus or minus N.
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

// Not derived, because the number in `source = -1` must not be read as the text "- 1".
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

/// The fields of an operation that an edit can change at its post.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the field of that name in `Edit`")]
pub struct Posted {
    pub flags: Flags,
    pub tag: u64,
    pub data: u64,
    pub ignore: u64,
}

/// A field of an entry that holds a number. The discriminants key its `garbage`, so they must not change.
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
    /// Each key that it has, and where that key has meaning.
    pub(super) fn usages(&self) -> impl Iterator<Item = (String, Usage)> {
        // With `ignore` the edit is at a post, where `posted` changes nothing.
        let is_posted =
            [self.len, self.tag].contains(&Some(Value::Posted)) && self.ignore.is_none();
        let keys = (self.key_usages()).map(|(key, usage)| (format!("edit.{key}"), usage));
        keys.chain(is_posted.then(|| ("posted".into(), ENTRY)))
    }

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

    /// Applies this edit to a post of `size` bytes.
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

    /// Applies this edit's `flags`, `flags_add` and `flags_remove`.
    #[inline]
    pub fn apply_to_flags(&self, flags: Flags) -> Flags {
        (self.flags.unwrap_or(flags) | self.flags_add.unwrap_or_default())
            - self.flags_remove.unwrap_or_default()
    }
}

impl Value {
    /// What a field that holds `old` becomes. `None` stands for `none` and `untouched`.
    /// `posted` gives `old`, so the caller must handle it for an entry.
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
