//! The effects of a clause.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use muslin_transport::{Code, Flags};
use serde::{Deserialize, Deserializer};

use super::edit::{Edit, Status};
use super::points::Call::*;
use super::points::Point;
use super::settings::SettingsPatch;
use super::usage::*;
use super::words::{Word, choices, keys};
use crate::files::units::{Number, Picos, serde_as_text};

keys! {
    /// The effects of a clause.
    Then {
        /// The call returns this code. `"FI_EIO"` and `"-FI_EIO"` mean the same.
        #[serde(deserialize_with = "returned_code")]
        refuse: Option<Code> => at(&[Point::Post, Point::Read, Point::Call, Point::Getinfo]),
        /// No data moves. The initiator gets an error entry with this code, sign included, unless the
        /// operation has already completed.
        fail: Option<Code> => POST_OR_ARRIVAL,
        /// Something is lost:
        drop: Option<Loss>,
        /// The process dies inside the provider, and the run ends with a finding:
        die: Option<Death> => AT_RUN_TIME,
        /// Something breaks:
        kill: Option<Kill>,
        /// Something is delayed, by a time such as `"1ms"` or until an event:
        hold: Option<Hold>,
        /// The time of `hold` is taken once for each so many bytes.
        hold_per: Option<Number> => POST_TO_ENTRY.or_calls(SIZED_CALLS),
        /// If `true`, later operations may pass a message that `hold` delays.
        overtake: Option<bool> => POST.only(TRANSFERS),
        /// If `true`, the operation keeps only the orderings that were granted, and not `kept_order`.
        relax: Option<bool> => POST.only(TRANSFERS),
        /// If `true`, the receiving endpoint matches in software from now on. It has the fact `onloaded`,
        /// and works as under `fetch_needs_progress`.
        onload: Option<bool> => POST_OR_ARRIVAL.only(MESSAGES),
        /// The provider logs this line, and the report quotes it.
        log: Option<String> => AT_RUN_TIME,
        /// An error entry has this `prov_errno`, whose text is in the identity's `errors`.
        prov_errno: Option<u16> => ENTRY,
        /// A table that changes fields of the entry, or at post of the operation.
        edit: Option<Edit>,
        /// The operation gets one more entry, with `success` or this code. At post, the entry comes even
        /// if the clause refuses the call.
        extra: Option<Status> => at(&[Point::Post, Point::Entry]).of_message(),
        /// A truncated receive gets its error, and is counted, once for each piece of this many bytes
        /// that did not fit.
        repeat_per: Option<Number> => ENTRY,
        /// Both CQs also get this error with no context, and the send, receive, read and write
        /// counters each count an error.
        #[serde(deserialize_with = "returned_code")]
        error_all: Option<Code> => ENTRY,
        /// If `true`, an entry is written where the man pages call for none. With the fact `target`,
        /// the target of plain RMA gets one.
        signal: Option<bool> => ENTRY,
        /// How the counter counts the operation. With the fact `target`, the target's remote counter:
        count: Option<Counted> => ENTRY,
        /// The operation is counted on the counter for this kind, such as `FI_READ`.
        count_as: Option<Flags> => ENTRY,
        /// What happens to the operation's bytes:
        payload: Option<Payload>,
        /// Only this many bytes are sent, or a receive takes only this many.
        cut: Option<Number> => POST,
        /// When the initiator's operation completes:
        complete: Option<Level> => POST.only(TRANSFERS),
        /// How the data moves:
        protocol: Option<Protocol>,
        /// A table of pools, each `true` if the operation takes from it and `false` if not.
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        take: BTreeMap<String, bool> => POST,
        /// If `true`, checks are skipped: at post, of size and descriptors; at arrival, of access and of
        /// the room in a multi-receive buffer; at `register`, of a key in use and of unmapped memory.
        unchecked: Option<bool> => POST_OR_ARRIVAL.or_calls(&[Register]),
        /// A table of settings, for the endpoints that meet the conditions.
        set: Option<SettingsPatch> => at(&[Point::Open]),
    }
}

/// C programs see `-FI_EAGAIN`, so files may write a call's code with either sign.
fn returned_code<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Code>, D::Error> {
    Ok(Option::deserialize(input)?.map(|Code(code)| Code(code.abs())))
}

impl Then {
    /// The picoseconds for which `hold` delays an operation of this size, if it is for a time.
    #[inline]
    pub fn hold_time(&self, size: u64) -> Option<u64> {
        let Some(Hold::For(time)) = self.hold else {
            return None;
        };
        let times = self.hold_per.map_or(1, |bytes| size / bytes.0);
        Some(time.0.saturating_mul(times))
    }

    /// Whether it ends the operation, so that later rules do not fire.
    #[inline]
    pub fn is_final(&self) -> bool {
        self.refuse.is_some() || self.fail.is_some() || self.drop.is_some() || self.die.is_some()
    }

    /// Each word that it uses, and where that word has meaning.
    pub(super) fn usages(&self) -> impl Iterator<Item = (String, Usage)> {
        let by_value = [
            ("drop", self.drop.map(Loss::usage)),
            ("kill", self.kill.map(Kill::usage)),
            ("hold", self.hold.map(Hold::usage)),
            ("payload", self.payload.map(Payload::usage)),
            ("protocol", self.protocol.map(Protocol::usage)),
        ];
        let by_value =
            (by_value.into_iter()).filter_map(|(key, usage)| Some((key.to_owned(), usage?)));
        let edits = self.edit.iter().flat_map(Edit::usages);
        self.key_usages().chain(by_value).chain(edits)
    }
}

choices! {
    /// What `drop` loses.
    Loss {
        /// The call returns 0 and does nothing.
        Operation => at(&[Point::Post, Point::Call]),
        /// The message is lost on its way, and is not acknowledged.
        Message => POST_OR_ARRIVAL.only(TRANSFERS),
        /// The message is lost, and the initiator sees success.
        Data => POST_OR_ARRIVAL.only(TRANSFERS),
        /// The data moves and the counter counts, but no entry is written.
        Entry => ENTRY,
    }
}

choices! {
    /// How a process dies inside its provider.
    Death {
        /// A segmentation fault.
        Crash,
        /// A call of `abort()`.
        Abort,
        /// The call never returns.
        Hang,
    }
}

choices! {
    /// What `kill` breaks.
    Kill {
        /// The connection. The peer's sends seem to succeed until it notices.
        Connection => POST_TO_ENTRY.of_message(),
        /// The connection, and the peer's next send fails even before it notices.
        Reset => POST_TO_ENTRY.of_message(),
        /// The sequence numbers: the target processes nothing from this peer after this operation.
        Sequence => POST,
        /// The CQ: from then on, reads return `FI_EOVERRUN`.
        Cq => ENTRY,
        /// The heap: the process aborts when it next closes something.
        Heap => AT_RUN_TIME,
    }
}

choices! {
    /// How a counter counts an operation.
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
    /// What happens to an operation's bytes.
    Payload {
        /// Only the first buffer's bytes are sent, and zeros for the rest.
        FirstSegment => POST.only(CARRIERS),
        /// They are read from the buffer only when they are delivered.
        ReadLate => POST.only(CARRIERS),
        /// Seeded random bytes arrive in their place.
        Garbage => POST.only(CARRIERS),
        /// An atomic sends the addresses of its operands, not their values.
        Address => POST.only(ATOMICS),
        /// No byte is copied to the destination.
        None => ARRIVAL.only(TRANSFERS),
        /// All are copied, even past the end of the receive buffer.
        Overrun => ARRIVAL.only(&[Send]),
        /// The last bytes of a write land at once, and the rest when its `hold` is over.
        LastBytesFirst => ARRIVAL.only(&[Write]),
    }
}

choices! {
    /// The stage at which the initiator's operation completes.
    Level {
        /// During the post.
        Posted,
        /// When the bytes have left the buffer.
        Sent,
        /// When the bytes have reached the target's host.
        Arrived,
        /// When the target's provider has processed the operation.
        Received,
        /// When the bytes are in the target's buffer.
        Delivered,
        /// Never, although the bytes are delivered.
        Never,
    }
}

choices! {
    /// How an operation's data moves.
    Protocol {
        /// The data travels with the header.
        Eager => POST.only(TRANSFERS),
        /// Once a receive matches, the target asks the initiator for the data.
        Rendezvous => POST.only(&[Send]),
        /// Once a receive matches, the target copies the data from the initiator's memory.
        Pull => POST.only(&[Send]),
        /// The initiator accesses the target's memory itself, during the post.
        Direct => POST.only(ONE_SIDED),
        /// A fetching atomic reads the old value during the post, and only the update travels.
        EarlyFetch => POST.only(&[FetchAtomic, CompareAtomic]),
    }
}

/// How long something is delayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// For this time.
    For(Picos),
    /// Until a receive takes this message.
    UntilMatched,
    /// Until the target, and then the sender, has driven progress.
    UntilResent,
    /// For ever.
    Forever,
}

impl Hold {
    /// Every form, for the manual.
    pub fn words() -> Vec<Word> {
        let word = |hold: Self, meaning| Word::new(hold, meaning).with_detail(hold.usage());
        vec![
            word(
                Self::For(Picos(1_000_000_000)),
                "The message and all behind it, the entry, or the caller waits for this time.",
            ),
            word(
                Self::UntilMatched,
                "The target stops reading from the sender until a receive takes this message.",
            ),
            word(
                Self::UntilResent,
                "The target drops this and all behind it. The sender sends them again once the target, and then the sender, has driven progress.",
            ),
            word(
                Self::Forever,
                "The message or entry never comes. A read or a wait drives no progress.",
            ),
        ]
    }

    fn usage(self) -> Usage {
        match self {
            Self::For(_) => POST_TO_ENTRY_OR_CALL.of_message(),
            Self::UntilMatched => ARRIVAL.only(&[Send, Write]),
            Self::UntilResent => ARRIVAL.only(TRANSFERS),
            Self::Forever => POST_TO_READ
                .or_calls(&[CounterRead, CounterWait, CqWait])
                .of_message(),
        }
    }
}

impl FromStr for Hold {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "until-matched" => Ok(Self::UntilMatched),
            "until-resent" => Ok(Self::UntilResent),
            "forever" => Ok(Self::Forever),
            time => time
                .parse()
                .map(Self::For)
                .map_err(|error| format!("{error}, `until-matched`, `until-resent` or `forever`")),
        }
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::For(time) => time.fmt(f),
            Self::UntilMatched => f.write_str("until-matched"),
            Self::UntilResent => f.write_str("until-resent"),
            Self::Forever => f.write_str("forever"),
        }
    }
}

serde_as_text!(
    Hold,
    "a time, \"until-matched\", \"until-resent\" or \"forever\""
);

impl Death {
    /// What the process does, as the predicate of a sentence.
    pub fn verb(self) -> &'static str {
        match self {
            Self::Crash => "crashes",
            Self::Abort => "aborts",
            Self::Hang => "spins for ever inside the library",
        }
    }
}
