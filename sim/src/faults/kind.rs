//! The kinds of fault, and the stand-in rules through which reports name them.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use muslin_models::rules::{Rule, RuleId};
use muslin_text::{printable, suggestion};

/// Far above the id of any rule of a model.
const FIRST_RULE: u16 = 0xff00;

macro_rules! kinds {
    ($($variant:ident = $name:literal, $summary:literal;)*) => {
        /// A kind of fault, or a delay.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Kind { $(#[doc = $summary] $variant,)* }

        impl Kind {
            /// Every kind. A seed's draws are keyed by position, so new kinds go last.
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            /// What users call it.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            fn summary(self) -> &'static str {
                match self { $(Self::$variant => $summary,)* }
            }
        }
    };
}

kinds! {
    Delay = "delay", "A packet or a rank is a little late, as any may be.";
    LostCompletion = "lost-completion", "The data moves, and no entry is written.";
    LateCompletion = "late-completion", "An entry is written late, behind later ones.";
    DoubledCompletion = "doubled-completion", "An entry is written twice.";
    FailedCompletion = "failed-completion", "The data moves, and the entry reports an error.";
    DroppedSource = "dropped-source", "An entry's source is `FI_ADDR_NOTAVAIL`.";
    FailedOperation = "failed-operation", "Nothing moves, and the entry reports an error.";
    LostMessage = "lost-message", "An operation never reaches its target.";
    LateMessage = "late-message", "An operation is late, with all that must follow it.";
    Eagain = "eagain", "A post returns `FI_EAGAIN` once.";
    BrokenConnection = "broken-connection", "A connection breaks, and cancels what is on it.";
    Partition = "partition", "A rank's packets wait until the network is repaired.";
    Pause = "pause", "A rank does not run for a while.";
    Death = "death", "A rank's process ends without a word.";
    LinkDown = "link-down", "The link of a rank's host goes down, and comes up again.";
    Restart = "restart", "A rank's process ends without a word, and its program starts again.";
}

impl Kind {
    /// Whether it strikes a rank where that waits, rather than an operation.
    pub(crate) fn strikes_ranks(self) -> bool {
        matches!(
            self,
            Self::Partition | Self::Pause | Self::Death | Self::LinkDown | Self::Restart
        )
    }

    pub(crate) fn kills(self) -> bool {
        matches!(self, Self::Death | Self::Restart)
    }

    pub(crate) fn strikes_entries(self) -> bool {
        (Self::LostCompletion as u8..=Self::DroppedSource as u8).contains(&(self as u8))
    }

    pub(crate) fn lasts(self) -> bool {
        matches!(
            self,
            Self::Delay
                | Self::LateCompletion
                | Self::LateMessage
                | Self::Partition
                | Self::Pause
                | Self::LinkDown
                | Self::Restart
        )
    }

    pub(crate) fn has_code(self) -> bool {
        matches!(self, Self::FailedCompletion | Self::FailedOperation)
    }

    #[inline]
    pub(crate) fn bit(self) -> u32 {
        1 << self as u8
    }

    pub(crate) fn rule(self) -> RuleId {
        RuleId(FIRST_RULE + self as u16)
    }
}

/// The stand-in rule that [`Kind::rule`] names.
#[cold]
pub(crate) fn rule(id: RuleId) -> &'static Rule {
    static RULES: LazyLock<[Rule; Kind::ALL.len()]> = LazyLock::new(|| {
        Kind::ALL.map(|kind| {
            let summary = kind.summary().replace('`', "");
            let text = format!("name = 'fault:{kind}'\nsummary = \"An injected fault. {summary}\"");
            toml::from_str(&text).expect("a name and a summary make a rule")
        })
    });
    &RULES[usize::from(id.0 - FIRST_RULE)]
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = text.trim().replace('_', "-").to_ascii_lowercase();
        let found = Self::ALL.into_iter().find(|kind| kind.name() == plain);
        found.ok_or_else(|| {
            let names: Vec<_> = Self::ALL[1..].iter().map(|kind| kind.name()).collect();
            let mut help = suggestion(&plain, names.iter().copied());
            if help.is_empty() {
                help = format!("; the faults are {}", names.join(", "));
            }
            format!("unknown fault `{}`{help}", printable(text))
        })
    }
}
