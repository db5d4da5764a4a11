//! The words that a plan is made of.

use std::fmt;
use std::str::FromStr;

use muslin_text::suggestion;
use muslin_transport::Iface;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, refuse};

macro_rules! choices {
    ($(#[$doc:meta])* $name:ident, $what:literal { $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $word)] $variant,)*
        }

        impl $name {
            /// Every choice.
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $word,)* })
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                let words = [$($word),*];
                match words.iter().position(|word| word.eq_ignore_ascii_case(text)) {
                    Some(index) => Ok(Self::ALL[index]),
                    None => refuse!(
                        "unknown {} `{text}` (there are {}){}",
                        $what, words.join(", "), suggestion(text, words)
                    ),
                }
            }
        }
    };
}

choices! {
    /// An operation that can be timed.
    Operation, "operation" {
        /// `fi_tsend`
        Tagged = "tagged",
        /// `fi_send`
        Send = "send",
        /// `fi_inject`
        Inject = "inject",
        /// `fi_writedata`, which the target sees on its CQ.
        WriteData = "writedata",
        /// `fi_write`, which the target sees by watching its memory.
        Write = "write",
        /// `fi_read`
        Read = "read",
        /// `fi_fetch_atomic`, adding to 64-bit integers.
        Atomic = "atomic",
    }
}

choices! {
    /// When a transmit operation completes. See `fi_cq(3)`.
    Level, "completion level" {
        /// The provider's default.
        Default = "default",
        /// `FI_INJECT_COMPLETE`
        Inject = "inject",
        /// `FI_TRANSMIT_COMPLETE`
        Transmit = "transmit",
        /// `FI_DELIVERY_COMPLETE`
        Delivery = "delivery",
    }
}

choices! {
    /// The type of endpoint.
    Connection, "endpoint type" {
        /// `FI_EP_RDM`
        Rdm = "rdm",
        /// `FI_EP_MSG`
        Msg = "msg",
        /// `FI_EP_DGRAM`. Nothing is sent again, so a lost datagram ends the run as a hang.
        Dgram = "dgram",
    }
}

choices! {
    /// Which pairs of ranks are measured.
    Pattern, "pattern of pairs" {
        /// Every pair.
        All = "all",
        /// Each rank and the next.
        Ring = "ring",
        /// Each rank of the first half and its counterpart in the second.
        Bisection = "bisection",
    }
}

choices! {
    /// Where the buffers are.
    Memory, "kind of memory" {
        /// The host's.
        Host = "host",
        /// An NVIDIA GPU's.
        Cuda = "cuda",
        /// An AMD GPU's.
        Rocr = "rocr",
    }
}

impl Memory {
    /// Its name in libfabric.
    pub fn iface(self) -> Iface {
        match self {
            Self::Host => Iface::System,
            Self::Cuda => Iface::Cuda,
            Self::Rocr => Iface::Rocr,
        }
    }
}

impl Operation {
    /// Whether the initiator's completion ends the round trip, so that the target sends no reply.
    pub(crate) fn is_fetch(self) -> bool {
        matches!(self, Self::Read | Self::Atomic)
    }

    pub(crate) fn is_message(self) -> bool {
        matches!(self, Self::Tagged | Self::Send | Self::Inject)
    }
}
