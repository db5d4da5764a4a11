//! What a rule may do.

use std::fmt;
use std::str::FromStr;

use muslin_transport::{Code, Flags};
use serde::{Deserialize, Deserializer, Serialize};

use super::{Edit, SettingsPatch};
use crate::files::units::{Number, Picos, serde_as_text};

/// The effects of a clause. `docs/reference/rules.md` says at which points each has meaning.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Then {
    /// The call returns this code.
    #[serde(deserialize_with = "returned_code")]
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
    /// A truncated receive ends once for each piece of this many bytes that did not fit.
    pub repeat_per: Option<Number>,
    /// Each CQ of the endpoint also gets this error with no context, and each counter of its own
    /// operations counts one.
    #[serde(deserialize_with = "returned_code")]
    pub error_all: Option<Code>,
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
    /// The checks that the man pages call for are skipped: of size and descriptors at a post, of
    /// access at arrival, and of the key and the memory at a registration.
    pub unchecked: Option<bool>,
    /// The endpoint gets these settings.
    pub set: Option<SettingsPatch>,
}

/// C programs see `-FI_EAGAIN`, so the sign that a file gives to a call's code says nothing.
fn returned_code<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Code>, D::Error> {
    Ok(Option::deserialize(input)?.map(|Code(code)| Code(code.abs())))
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
        /// The sequence numbers to the peer, so that no later operation to it is taken up.
        Sequence,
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
        /// The address of each of an atomic's operands is sent in place of its value.
        Address,
        /// None is copied into the receive buffer.
        None,
        /// All are copied, past the end of the receive buffer if need be.
        Overrun,
        /// The last bytes of a write land at once, and the rest when its `hold` is over.
        LastBytesFirst,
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
        /// Never, although they are delivered.
        Never,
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
