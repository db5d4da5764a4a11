//! What a rule, a fault or an error can do to an operation, in the terms of a report.

use muslin_models::rules::EntryFields;
use muslin_transport::Code;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    Refused(Code),
    Failed(Code),
    Forgotten,
    Lost,
    FalseSuccess,
    PeerClosed,
    ConnectionLost,
    BrokeConnection,
    BrokeCq,
    NoEntry,
    NoTargetEntry,
    ExtraEntry,
    Edited(EntryFields),
    Miscounted,
    Delayed,
    Held,
    Starved,
    Damaged,
    Unchecked,
    CompletedEarly,
    Retagged,
    ReleasedEarly,
    ReadLate,
    FetchedEarly,
    Overtook,
    Passed,
    Overfilled,
    OtherMinimum,
    Altered,
    Paused,
    CutOff,
    Killed,
}

impl Effect {
    /// Whether it happens to a whole rank, and not to an operation.
    pub fn is_on_rank(self) -> bool {
        matches!(self, Self::Paused | Self::CutOff | Self::Killed)
    }

    /// Whether it leaves wrong data or a wrong count behind, which a program may find much later.
    pub fn is_lasting(self) -> bool {
        use Effect::*;
        matches!(
            self,
            Damaged
                | Miscounted
                | CompletedEarly
                | ReleasedEarly
                | ReadLate
                | FetchedEarly
                | Overtook
                | Passed
                | Retagged
                | Overfilled
                | ExtraEntry
        )
    }

    /// Whether a rank may wait for ever because of it.
    pub fn can_hang(self) -> bool {
        use Effect::*;
        matches!(
            self,
            Failed(_)
                | Forgotten
                | Lost
                | FalseSuccess
                | PeerClosed
                | ConnectionLost
                | NoEntry
                | NoTargetEntry
                | Held
                | Killed
        )
    }

    /// Whether it gives a program an entry that is wrong, early or one too many.
    pub fn can_mislead(self) -> bool {
        use Effect::*;
        matches!(
            self,
            ExtraEntry | CompletedEarly | ReleasedEarly | ReadLate | Edited(_)
        )
    }

    /// The predicate of a sentence whose subject is `count` operations.
    pub fn describe(self, count: usize) -> String {
        let was = if count == 1 { "was" } else { "were" };
        match self {
            Self::Refused(code) => format!("returned {code}"),
            Self::Failed(code) => format!("{was} accepted and then failed with {code}"),
            Self::Forgotten => "returned 0 and did nothing".into(),
            Self::Lost => format!("{was} lost on the way"),
            Self::FalseSuccess => "completed as a success, and had no effect at the target".into(),
            Self::PeerClosed => "found the peer's endpoint closed".into(),
            Self::ConnectionLost => format!("{was} lost with the connection"),
            Self::BrokeConnection => "broke the connection".into(),
            Self::BrokeCq => "left the CQ unusable".into(),
            Self::NoEntry => "ended, and no entry says so".into(),
            Self::NoTargetEntry => "landed, and the target got no entry".into(),
            Self::ExtraEntry => "got an entry that the man pages do not call for".into(),
            Self::Edited(EntryFields::CQ) => format!("{was} reported on the wrong CQ"),
            Self::Edited(fields) => format!("gave an entry with a wrong or missing {fields}"),
            Self::Retagged => "had bits of the tag changed".into(),
            Self::Miscounted => format!("{was} counted wrongly"),
            Self::Delayed => format!("{was} delayed"),
            Self::Held => format!("{was} held back for ever"),
            Self::Starved => "did not process the packets that were waiting".into(),
            Self::Damaged => "did not deliver the bytes as sent".into(),
            Self::Unchecked => format!("{was} carried out despite a bad key, range or access"),
            Self::CompletedEarly => "completed earlier than was asked".into(),
            Self::ReleasedEarly => "had the buffer released while a message was still arriving".into(),
            Self::ReadLate => "had the buffer read after the call had returned".into(),
            Self::FetchedEarly => "read the old value before the target had processed it".into(),
            Self::Overtook => "passed earlier RMA, as one of the two was above the max_order size".into(),
            Self::Passed => "arrived before an earlier operation to the same peer".into(),
            Self::Overfilled => format!("{was} accepted with tx_attr->size operations unfinished"),
            Self::OtherMinimum => "released its buffer by the default FI_OPT_MIN_MULTI_RECV, not by the one that was set".into(),
            Self::Altered => format!("{was} not carried out as posted"),
            Self::Paused => "was paused".into(),
            Self::CutOff => "was cut off by a partition".into(),
            Self::Killed => "was killed".into(),
        }
    }
}
