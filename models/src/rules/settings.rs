//! How an endpoint works, where that does not depend on the operation.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::then::choices;
use super::{List, RuleId};
use crate::files::units::{Number, Picos, serde_as_text};

choices! {
    /// What happens at first contact with a peer.
    Connect {
        /// Nothing.
        None,
        /// Posts get `FI_EAGAIN` until a handshake is done.
        Refuse,
        /// Posts are accepted, and wait for a handshake.
        Queue,
    }
}

choices! {
    /// What follows when a connection breaks or a peer closes.
    AfterBreak {
        /// What was in flight is cancelled, and the next post connects again.
        Reconnect,
        /// What was in flight is cancelled, and so is every later post.
        StayBroken,
        /// Nobody notices.
        Unnoticed,
    }
}

choices! {
    /// A kind of traffic that may advance without the program's help.
    Traffic {
        /// Handshakes.
        Connections,
        /// Sends and receives.
        Messages,
        /// RMA reads and writes.
        Rma,
        /// Atomics.
        Atomics,
    }
}

choices! {
    /// Which endpoints a read of a CQ or counter drives.
    Scope {
        /// Those bound to it.
        Bound,
        /// All of its domain.
        Domain,
    }
}

choices! {
    /// Which CQs `fi_enable` demands.
    CqCheck {
        /// One for each direction that the capabilities allow.
        ByCaps,
        /// None.
        None,
    }
}

choices! {
    /// How the release of a multi-receive buffer is reported.
    Release {
        /// By a flag on the last message to complete.
        LastCompleted,
        /// By a flag on the last message to be given room, even if others are unfinished.
        LastAllocated,
        /// By an entry of its own.
        OwnEntry,
        /// By an entry of its own if unexpected messages filled it, and else as `last-allocated`.
        OwnEntryIfLate,
        /// As `last-completed` or as `own-entry`, chosen for each buffer by the seed.
        Either,
    }
}

choices! {
    /// What counts against `rx_limit`.
    RxScope {
        /// All posted receives.
        Receives,
        /// Tagged and untagged receives, each on their own.
        EachQueue,
        /// All posted receives, and the unexpected messages.
        WithUnexpected,
    }
}

/// The true size of a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// What `fi_getinfo` said.
    Advertised,
    /// It grows as needed.
    None,
    /// This many.
    Of(u64),
}

impl Limit {
    /// How many it holds.
    pub fn resolve(self, advertised: usize) -> u64 {
        match self {
            Self::Advertised => advertised as u64,
            Self::None => u64::MAX,
            Self::Of(count) => count,
        }
    }
}

impl FromStr for Limit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "advertised" => Ok(Self::Advertised),
            "none" => Ok(Self::None),
            count => count.parse().map(|Number(count)| Self::Of(count)),
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Advertised => f.write_str("advertised"),
            Self::None => f.write_str("none"),
            Self::Of(count) => count.fmt(f),
        }
    }
}

serde_as_text!(Limit, "a number, \"advertised\" or \"none\"");

macro_rules! settings {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $default:expr,)*) => {
        /// An endpoint's settings. The defaults follow the man pages.
        #[derive(Clone, Debug, PartialEq)]
        pub struct Settings {
            $($(#[$doc])* pub $name: $type,)*
            /// Which rule gave each setting.
            pub causes: Causes,
            /// The pools that its operations take from.
            pub pools: Vec<super::Pool>,
        }

        /// The settings that one rule changes.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct SettingsPatch { $($(#[$doc])* pub $name: Option<$type>,)* }

        /// For each setting, the rule that gave it.
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct Causes { $($(#[$doc])* pub $name: Option<RuleId>,)* }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($name: $default,)* causes: Causes::default(), pools: Vec::new() }
            }
        }

        impl Settings {
            /// Takes the changes that a rule makes.
            pub fn apply(&mut self, patch: &SettingsPatch, rule: RuleId) {
                $(if let Some(value) = &patch.$name {
                    self.$name.clone_from(value);
                    self.causes.$name = Some(rule);
                })*
            }
        }
    };
}

settings! {
    /// What happens at first contact with a peer.
    connect: Connect = Connect::None,
    /// What follows when a connection breaks or a peer closes.
    after_break: AfterBreak = AfterBreak::Reconnect,
    /// How long the peer takes to notice a broken connection.
    break_notice: Picos = Picos(0),
    /// The traffic that advances without the program's help, whatever progress was granted.
    unaided: List<Traffic> = List::default(),
    /// The further traffic that does if automatic progress was granted.
    automatic: List<Traffic> = List(vec![Traffic::Connections, Traffic::Messages, Traffic::Rma, Traffic::Atomics]),
    /// Whether a connection is a socket: a stalled stream also holds back acknowledgements and
    /// answers, and writing to one that the peer has closed resets it.
    byte_stream: bool = false,
    /// Whether a stalled stream holds back the answers to reads and fetching atomics.
    stall_holds_answers: bool = false,
    /// Whether a reset ends a connection at once, even while its stream is stalled.
    reset_ends_stall: bool = false,
    /// Whether closing an endpoint gives its unfinished transfers `FI_ECANCELED` entries.
    close_cancels_transfers: bool = false,
    /// Whether a receive that is directed at the sender gets a message before older ones for any source.
    directed_first: bool = false,
    /// Whether a message from a sender that is not in the address vector matches any directed receive.
    strangers_match_any: bool = false,
    /// Whether `fi_av_remove` undoes the handshake with that peer, on both sides.
    remove_undoes_handshake: bool = false,
    /// Whether the messages of a connection that has ended get the peer of the next as their source.
    reuses_connections: bool = false,
    /// Whether taking a claimed message unlinks it from the unexpected messages a second time.
    claim_unlinks_twice: bool = false,
    /// What counts against `rx_limit`.
    rx_limit_scope: RxScope = RxScope::Receives,
    /// Whether a broken connection takes its unexpected messages with it.
    break_drops_unexpected: bool = false,
    /// Whether a rendezvous whose header has arrived goes on over the next connection.
    rendezvous_survives_break: bool = false,
    /// Whether a connection keeps the address of a peer that has been removed from the address vector.
    keeps_removed_source: bool = false,
    /// Whether operations that wait for an answer complete in the order of posting, across all peers.
    answers_in_order: bool = false,
    /// Whether unexpected messages count against `inbox_limit`.
    inbox_holds_unexpected: bool = false,

    /// Which endpoints a read of a CQ or counter drives.
    progress_scope: Scope = Scope::Bound,
    /// Whether a post that returns `FI_EAGAIN` drives progress.
    progress_on_again: bool = false,
    /// Whether a peek drives progress.
    progress_on_peek: bool = true,
    /// Whether a receive's ignore mask applies to messages that came before it. If not, each such
    /// message has the mask that an earlier receive left in its record.
    masks_unexpected: bool = true,
    /// How many transmit operations may be unfinished.
    tx_limit: Limit = Limit::Advertised,
    /// How many receives may be posted.
    rx_limit: Limit = Limit::Advertised,
    /// How many transmit operations to one peer may be unfinished.
    peer_limit: Limit = Limit::None,
    /// How many operations, from all peers, may wait for the target to take them up.
    inbox_limit: Limit = Limit::None,
    /// How many bytes to one peer may wait for it. Beyond them a send completes only once taken up.
    stream_buffer: Limit = Limit::None,
    /// How many bytes of one operation can leave before the target, and then the initiator, have
    /// driven progress.
    send_window: Limit = Limit::None,
    /// Whether closing an endpoint gives its posted receives `FI_ECANCELED` entries.
    close_cancels: bool = false,
    /// Whether packets whose order was not promised may pass each other.
    reorder: bool = false,
    /// Whether, under `reorder`, RMA above the `max_order_…_size` keeps no order with other RMA.
    heeds_order_sizes: bool = false,
    /// Whether a buffer is read only when its bytes are delivered or its completion is due.
    late_reads: bool = false,
    /// Whether the program's use of buffers, descriptors and contexts is checked.
    audit: bool = false,
    /// Whether a run that would end `ok` with a finding ends `wrong`.
    fail_on_findings: bool = false,
    /// Whether a run that would end `ok` with a finding that blames the program ends `wrong`.
    fail_on_misuse: bool = false,
    /// Whether a transfer with `FI_MORE` waits for its endpoint's next post without the flag.
    defers_more: bool = false,
    /// Which CQs `fi_enable` demands.
    cq_check: CqCheck = CqCheck::ByCaps,
    /// The size of a CQ that was opened with 0.
    cq_size: Number = Number(1024),
    /// Whether an error entry keeps its place, instead of failing the very next read.
    errors_in_order: bool = false,
    /// Whether `FI_AV_MAP` addresses are unlike indices.
    opaque_addresses: bool = false,
    /// The default of `FI_OPT_MIN_MULTI_RECV`.
    min_multi_recv: Number = Number(64),
    /// How the release of a multi-receive buffer is reported.
    multi_recv_release: Release = Release::LastCompleted,
    /// The most bytes that one atomic may act on.
    atomic_bytes: Number = Number(4096),
    /// The most bytes of data that connect, accept and reject carry.
    cm_data_size: Number = Number(256),
    /// Whether that data arrives padded with zeros to `cm_data_size`.
    cm_data_padded: bool = false,
    /// Whether a peer's shutdown gives only an event, and a broken connection only cancelled receives.
    ends_by_halves: bool = false,
    /// Whether an endpoint that shuts down gets `FI_SHUTDOWN` too.
    shutdown_echo: bool = false,
}
