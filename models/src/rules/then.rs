//! What a rule may do.

use std::fmt;
use std::str::FromStr;

use muslin_transport::{Code, Flags};
use serde::{Deserialize, Serialize};

use super::SettingsPatch;
use crate::units::{Number, Picos, serde_as_text};

/// The effects of a clause. `docs/rules.md` says at which points each has meaning.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Then {
    /// The call returns this code.
    pub refuse: Option<Code>,
    /// Nothing moves, and the initiator gets an error entry with this code.
    pub fail: Option<Code>,
    /// Something is lost.
    pub drop: Option<Loss>,
    /// The provider takes the process with it.
    pub die: Option<Death>,
    /// Something breaks.
    pub kill: Option<Kill>,
    /// The message, its stream or its entry is kept back.
    pub hold: Option<Hold>,
    /// The time of `hold` is taken once for each so many bytes.
    pub hold_per: Option<Number>,
    /// Later operations may pass a held message.
    pub overtake: Option<bool>,
    /// Fields of the entry, or at a post of the operation, are changed.
    pub edit: Option<Edit>,
    /// There is one more entry for the operation, with this status.
    pub extra: Option<Status>,
    /// An entry is written although the man pages call for none.
    pub signal: Option<bool>,
    /// How counters count the operation.
    pub count: Option<Counted>,
    /// The kind of operation that counters take it for.
    pub count_as: Option<Flags>,
    /// How its bytes are treated.
    pub payload: Option<Payload>,
    /// Only this many of its bytes are sent.
    pub cut: Option<Number>,
    /// When the initiator's completion is written.
    pub complete: Option<Level>,
    /// How its data moves.
    pub protocol: Option<Protocol>,
    /// Posts to the same peer get `FI_EAGAIN` until it completes.
    pub exclusive: Option<bool>,
    /// The checks that the man pages call for are skipped: of size at a post, of access at arrival.
    pub unchecked: Option<bool>,
    /// The endpoint gets these settings.
    pub set: Option<SettingsPatch>,
}

impl Then {
    /// Whether later rules have nothing left to act on.
    #[inline]
    pub fn is_final(&self) -> bool {
        self.refuse.is_some() || self.fail.is_some() || self.drop.is_some() || self.die.is_some()
    }
}

macro_rules! choices {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "kebab-case")]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }
    };
}
pub(super) use choices;

choices! {
    /// What `drop` loses.
    Loss {
        /// The call reports success and does nothing at all.
        Operation,
        /// The message vanishes on its way, and is not acknowledged.
        Message,
        /// The message vanishes, and the initiator is told that it arrived.
        Data,
        /// The data moves, and no entry is written.
        Entry,
    }
}

choices! {
    /// How a provider takes its process with it.
    Death {
        /// A segmentation fault.
        Crash,
        /// `abort()`
        Abort,
        /// The call never returns.
        Hang,
    }
}

impl fmt::Display for Death {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Crash => "crash",
            Self::Abort => "abort",
            Self::Hang => "hang",
        })
    }
}

choices! {
    /// What `kill` breaks.
    Kill {
        /// The connection. The peer's sends seem to succeed until it notices.
        Connection,
        /// The connection, so that the peer's next send fails even before it notices.
        Reset,
        /// The CQ, which from then on returns `FI_EOVERRUN`.
        Cq,
        /// The process's heap, so that it aborts when it next closes something.
        Heap,
    }
}

choices! {
    /// How counters count an operation.
    Counted {
        /// Not at all.
        None,
        /// As a success.
        Success,
        /// As an error.
        Error,
        /// As two successes.
        Twice,
    }
}

choices! {
    /// How an operation's bytes are treated.
    Payload {
        /// Only the first buffer's bytes are sent, and the rest are zeros.
        FirstSegment,
        /// They are read from the buffer only when they are delivered.
        ReadLate,
        /// Seeded garbage arrives in their place.
        Garbage,
        /// None is copied into the receive buffer.
        None,
        /// All are copied, past the end of the receive buffer if need be.
        Overrun,
    }
}

choices! {
    /// The stage at which the initiator's completion is written.
    Level {
        /// During the post.
        Posted,
        /// When the bytes have left the buffer.
        Sent,
        /// When they have reached the target's host.
        Arrived,
        /// When the target's provider has taken them up.
        Received,
        /// When they are in the target's buffer.
        Delivered,
    }
}

choices! {
    /// How an operation's data moves.
    Protocol {
        /// With its header.
        Eager,
        /// Once a receive matches, the target asks the initiator for it.
        Rendezvous,
        /// Once a receive matches, the target copies it from the initiator's memory.
        Pull,
        /// The initiator copies it, during the post, to or from the target's memory.
        Direct,
        /// The initiator of a fetching atomic reads the old value during the post, and only the update travels.
        EarlyFetch,
    }
}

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

/// How long something is kept back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// For this time.
    For(Picos),
    /// The peer's stream, until a receive takes this message.
    UntilMatched,
    /// For ever.
    Forever,
}

impl FromStr for Hold {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "until-matched" => Ok(Self::UntilMatched),
            "forever" => Ok(Self::Forever),
            time => time
                .parse()
                .map(Self::For)
                .map_err(|error| format!("{error}, `until-matched` or `forever`")),
        }
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::For(time) => time.fmt(f),
            Self::UntilMatched => f.write_str("until-matched"),
            Self::Forever => f.write_str("forever"),
        }
    }
}

serde_as_text!(Hold, "a time, \"until-matched\" or \"forever\"");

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

serde_as_text!(
    Value,
    "a number, \"& MASK\", \"+ N\", \"- N\" or a word such as \"none\""
);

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

/// A field of an entry that holds a number. Each has a bit of its own, for sets of fields.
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
        let flags = self.flags.or(self.flags_add).or(self.flags_remove);
        self.status.is_none() && flags.is_none() && self.queue.is_none()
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
