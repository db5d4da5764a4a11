//! How an endpoint works, where that does not depend on the operation.

use std::collections::BTreeMap;

use muslin_transport::{Code, Order};

use super::ids::RuleId;
use super::pools::{Pool, PoolPatch};
use super::words::{Word, choices, keys};
use crate::files::list::List;
use crate::files::units::{Limit, Number, Picos};

choices! {
    /// What happens at the first post to a peer.
    Connect {
        /// Nothing: no connection is needed.
        None,
        /// Posts get `FI_EAGAIN` until a handshake is done.
        Refuse,
        /// Posts are accepted, and wait for a handshake.
        Queue,
        /// Only reads and writes wait for the handshake, which any post starts.
        BeforeRma,
    }
}

choices! {
    /// What follows when a connection breaks or a peer closes.
    AfterBreak {
        /// What was in flight is cancelled, and the next post connects again.
        Reconnect,
        /// What was in flight is cancelled, and so is every later post.
        StayBroken,
        /// The other side is not told.
        Unnoticed,
    }
}

choices! {
    /// What carries the packets to a peer.
    Channel {
        /// Separate messages. If the target stops reading operations from a peer, that peer's
        /// acknowledgements and responses still get through.
        Messages,
        /// One sequence of operations and responses, so responses wait too.
        Sequenced,
        /// A socket, so acknowledgements wait as well. Writing to one that the peer has closed resets it.
        Socket,
    }
}

choices! {
    /// What survives when a connection breaks.
    BreakKeeps {
        /// Nothing: its unexpected messages are lost.
        Nothing,
        /// Its unexpected messages.
        Unexpected,
        /// Those, and the send of an unexpected rendezvous, which goes on over the next connection.
        Rendezvous,
    }
}

choices! {
    /// What `fi_av_remove` does to the connection with that peer.
    AfterRemove {
        /// Nothing. The peer's messages no longer have a source.
        Nothing,
        /// The connection remembers the removed address, and gives it as the source of the peer's messages.
        KeepSource,
        /// Both sides need a new handshake.
        Disconnect,
    }
}

choices! {
    /// Which findings fail a run.
    FailOn {
        /// None, except a breach of the `mode` or `mr_mode` bits.
        Nothing,
        /// Those that blame the program.
        Misuse,
        /// All.
        Findings,
    }
}

choices! {
    /// A kind of traffic that may advance with no call from the program.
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
    /// Which endpoints make progress when the program reads a CQ or counter.
    Scope {
        /// Those bound to that CQ or counter.
        Bound,
        /// All those of its domain.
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
        /// That of the last message to complete.
        LastCompleted,
        /// That of the last message to be given room, even if others are unfinished.
        LastAllocated,
        /// An extra entry, with no message.
        OwnEntry,
        /// As `own-entry` if unexpected messages filled the buffer, and else as `last-allocated`.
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
        /// Tagged and untagged receives separately: each kind has the whole limit.
        EachQueue,
        /// All posted receives, and the unexpected messages.
        WithUnexpected,
    }
}

macro_rules! settings {
    ($($(#[doc = $doc:literal])+ $name:ident: $type:ty = $default:expr,)*) => {
        /// An endpoint's settings. The defaults follow the man pages.
        #[derive(Clone, Debug, PartialEq)]
        pub struct Settings {
            $($(#[doc = $doc])+ pub $name: $type,)*
            /// Which rule gave each setting.
            pub causes: Causes,
            /// Its pools, in the order in which a post is checked against them.
            pub pools: Vec<Pool>,
            /// The size that the model's `limits` give every CQ.
            pub cq_limit: Option<u64>,
        }

        keys! {
            /// The settings that one rule changes.
            SettingsPatch {
                $($(#[doc = $doc])+ $name: Option<$type>,)*
                /// A table of pools, by name.
                #[serde(skip_serializing_if = "BTreeMap::is_empty")]
                pools: BTreeMap<String, PoolPatch>,
            }
        }

        /// For each setting, the rule that gave it.
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct Causes { $($(#[doc = $doc])+ pub $name: Option<RuleId>,)* }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($name: $default,)* causes: Causes::default(), pools: Vec::new(), cq_limit: None }
            }
        }

        impl Settings {
            /// Every setting with its default, for the manual.
            pub fn words() -> Vec<Word> {
                let defaults = [$(toml::Value::try_from($default).expect("a default has a TOML form")),*];
                let words = SettingsPatch::words().into_iter().zip(defaults);
                words.map(|(word, default)| word.with_detail(default)).collect()
            }

            /// Applies the changes that a rule makes, other than to pools.
            pub(super) fn apply(&mut self, patch: &SettingsPatch, rule: RuleId) {
                $(if let Some(value) = &patch.$name {
                    self.$name.clone_from(value);
                    self.causes.$name = Some(rule);
                })*
            }
        }
    };
}

settings! {
    /// What happens at the first post to a peer:
    connect: Connect = Connect::None,
    /// What follows when a connection breaks or a peer closes:
    after_break: AfterBreak = AfterBreak::Reconnect,
    /// A NIC refuses an operation that arrives after its endpoint has closed. Otherwise nothing answers.
    closed_peer_refuses: bool = false,
    /// The error of such an operation.
    closed_peer_error: Code = Code::EIO,
    /// How long the peer takes to notice a broken connection.
    break_notice: Picos = Picos(0),
    /// What carries the packets to a peer:
    channel: Channel = Channel::Messages,
    /// A reset ends a connection at once, even while the target has stopped reading from it.
    reset_ends_stall: bool = false,
    /// What survives when a connection breaks:
    break_keeps: BreakKeeps = BreakKeeps::Unexpected,
    /// A new connection reuses the memory of one that has ended. The old one's unexpected messages then
    /// have the new peer as their source.
    reuses_connections: bool = false,
    /// What `fi_av_remove` does to the connection with that peer:
    after_remove: AfterRemove = AfterRemove::Nothing,
    /// A peer's shutdown gives only an event, and a broken connection only cancels the receives.
    /// Otherwise each does both.
    ends_by_halves: bool = false,
    /// Under `ends_by_halves`, a broken connection gives the event as well, except to the target
    /// of a failed read or write.
    break_gives_event: bool = false,
    /// An endpoint that shuts down gets `FI_SHUTDOWN` too.
    shutdown_echo: bool = false,
    /// The most bytes of data that connect, accept and reject carry.
    cm_data_size: Number = Number(256),
    /// That data arrives padded with zeros to `cm_data_size`.
    cm_data_padded: bool = false,
    /// Closing an endpoint gives its posted receives `FI_ECANCELED` entries.
    close_cancels: bool = false,
    /// Closing an endpoint gives its unfinished transfers `FI_ECANCELED` entries.
    close_cancels_transfers: bool = false,

    /// A list of the traffic that advances with no call from the program, even under manual progress:
    unaided: List<Traffic> = List::<Traffic>::default(),
    /// A list of the further traffic that advances by itself under automatic progress.
    automatic: List<Traffic> = List(vec![Traffic::Connections, Traffic::Messages, Traffic::Rma, Traffic::Atomics]),
    /// Which endpoints make progress when the program reads a CQ or counter:
    progress_scope: Scope = Scope::Bound,
    /// A post that returns `FI_EAGAIN` drives progress.
    progress_on_again: bool = false,
    /// A peek drives progress.
    progress_on_peek: bool = true,

    /// A receive's ignore mask applies to unexpected messages. If not, each is matched with the mask
    /// that an earlier receive left in its record.
    masks_unexpected: bool = true,
    /// A receive that is directed at the sender gets a message before older ones for any source.
    directed_first: bool = false,
    /// A message from a sender that is not in the address vector matches any directed receive.
    strangers_match_any: bool = false,
    /// Receiving a claimed message unlinks it from the list of unexpected messages again, which joins
    /// the neighbours that it had at the peek.
    claim_unlinks_twice: bool = false,
    /// The default of `FI_OPT_MIN_MULTI_RECV`.
    min_multi_recv: Number = Number(64),
    /// Which entry has the `FI_MULTI_RECV` that releases a multi-receive buffer:
    multi_recv_release: Release = Release::LastCompleted,

    /// How many transmit operations may be unfinished: a number, `none`, or as `advertised`.
    tx_limit: Limit = Limit::Advertised,
    /// How many receives may be posted: a number, `none`, or as `advertised`.
    rx_limit: Limit = Limit::Advertised,
    /// What counts against `rx_limit`:
    rx_limit_scope: RxScope = RxScope::Receives,
    /// How many bytes of one operation can leave before the target, and then the initiator, must drive
    /// progress.
    send_window: Limit = Limit::None,
    /// An endpoint acknowledges no message before its first progress.
    acks_after_first_progress: bool = false,
    /// The smallest rendezvous whose data is fetched as `rma` traffic. That of a smaller one is sent as
    /// `messages`.
    min_read_rendezvous: Number = Number(0),
    /// A rendezvous that finds its receive posted starts only when its target drives progress, even if
    /// messages are `unaided`.
    fetch_needs_progress: bool = false,
    /// The most bytes that one atomic may act on. One element is always allowed.
    atomic_bytes: Number = Number(4096),

    /// A counter may be bound to an endpoint that is already enabled.
    late_counters: bool = false,
    /// An endpoint's counter counts the reads and writes that reach it. If not, binding one for them
    /// succeeds and does nothing.
    counts_remote_access: bool = true,
    /// All senders share one queue at the target, so their operations arrive in the order of posting.
    one_queue: bool = false,
    /// Operations may pass each other where no order was promised.
    reorder: bool = false,
    /// Under `reorder`, the orderings that operations keep even if they were not granted.
    kept_order: Order = Order::empty(),
    /// Under `reorder`, RMA that is larger than `max_order_raw_size`, `max_order_war_size` or
    /// `max_order_waw_size` keeps no order with other RMA.
    heeds_order_sizes: bool = false,
    /// Transfers that wait for an acknowledgement or a response complete in the order of posting,
    /// across all peers.
    answers_in_order: bool = false,
    /// A buffer is read only when its bytes are delivered or its operation completes.
    late_reads: bool = false,
    /// A transfer with `FI_MORE` starts only at its endpoint's next post without the flag.
    defers_more: bool = false,

    /// Which CQs `fi_enable` demands:
    cq_check: CqCheck = CqCheck::ByCaps,
    /// The size of a CQ that was opened with 0.
    cq_size: Number = Number(1024),
    /// An error entry stays behind earlier entries, instead of failing the very next read.
    errors_in_order: bool = false,
    /// The addresses of an `FI_AV_MAP` are not indices.
    opaque_addresses: bool = false,

    /// Registering pins pages, which the NIC goes on using whatever is later mapped at their address.
    pins_memory: bool = false,
    /// The most bytes that a process may pin. Under `exec`, a limit that the job sets itself also holds.
    locked_memory: Limit = Limit::None,
    /// The bytes that the provider pins for itself when an endpoint is opened.
    pinned_at_open: Number = Number(0),
    /// The further bytes when it is enabled.
    pinned_at_enable: Number = Number(0),
    /// The NIC reads a larger send from its buffer, which is registered if it has no descriptor.
    pins_sends_above: Limit = Limit::None,
    /// The same for a write. Unless this is `none`, it holds for every read.
    pins_writes_above: Limit = Limit::None,
    /// The same for every receive, at its post. Otherwise it holds for a receive once that takes a
    /// rendezvous of at least `min_read_rendezvous` bytes.
    pins_posted_receives: bool = false,
    /// How many registrations a domain's cache keeps. With 0 it has none.
    mr_cache_count: Number = Number(0),
    /// How many bytes that cache keeps.
    mr_cache_size: Limit = Limit::None,
    /// The cache also serves `fi_mr_reg`, and not only the provider's own registrations.
    caches_regions: bool = true,
    /// The cache's monitor misses an unmapping that bypasses the C library's functions.
    monitor_misses_system_calls: bool = false,
    /// After a `fork`, a process that writes to a pinned page gets a copy, and the NIC keeps the old one.
    fork_moves_pages: bool = false,

    /// The program's use of buffers, regions, tags and CQ data is checked, and so are descriptors that
    /// the provider would not look at.
    audit: bool = false,
    /// The report says how full each pool became, and not only those that came near their limit.
    reports_pools: bool = false,
    /// Which findings make a run end `wrong` that would otherwise end `ok`:
    fail_on: FailOn = FailOn::Nothing,
}

impl Settings {
    /// Whether a connection is a socket.
    #[inline]
    pub fn is_socket(&self) -> bool {
        self.channel == Channel::Socket
    }
}
