//! What lies between two endpoints: first contact, back-pressure, and breaking.

use muslin_models::rules::{AfterBreak, Connect, Fact, Facts, RuleId};
use muslin_models::schema::Path;
use muslin_transport::{Code, Error, EventKind, Flags};

use super::fifo::Fifo;
use super::incidents::Effect;
use super::ledger::{Origin, Stage, Transfer, Window};
use super::progress::Stall;
use super::rulebook::Profile;
use super::table::{Ep, LinkKey, Tx};
use super::timing::Route;
use super::watch::Sight;
use super::wire::Word;
use super::{Fabric, Memory, Time};

/// One side's belief about a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Idle,
    Connecting,
    Up,
    Broken,
}

/// One direction between two endpoints, made on first use.
#[repr(C, align(64))]
pub(super) struct Link {
    pub from: Ep,
    pub to: Ep,
    /// Grows with each break, so that packets from before it are known.
    pub epoch: u32,
    pub state: State,
    /// The error of the next post, if the peer has reset the connection and `from` has yet to notice.
    pub reset: Option<Code>,
    /// Whether operations whose order was not promised may pass each other.
    pub may_reorder: bool,
    pub route: Route,
    /// The transfer that has the link to itself.
    pub exclusive: Option<(Tx, RuleId)>,
    /// The last of its live transfers, each of which names the one before.
    pub newest: Option<Tx>,
    /// How near the two are, and whether `to` has closed.
    pub facts: Facts,
    /// Transfers that have not completed.
    pub unfinished: u64,
    /// Bytes that `to` has not taken up.
    pub unread_bytes: u64,
    /// When the last ordered, and the last unordered, packet arrives.
    pub last_arrival: [Time; 2],
    /// Transfers that wait for a connection, or behind a fence.
    pub backlog: Fifo<Tx>,
    pub stall: Option<Box<Stall>>,
    /// When the last read, write and send arrive, the last operation before a fence, and the last
    /// RMA within each `max_order_…_size`.
    pub last_by_class: Option<Box<[Time; super::wire::CLASSES]>>,
    /// Messages that wait at `to` for a receive.
    pub unexpected: u32,
    pub broken_by: Option<RuleId>,
}

impl Link {
    /// Whether a message's sender has closed, or its connection has gone and none has replaced it.
    pub fn is_down_since(&self, message: &Transfer) -> bool {
        self.facts.has(Fact::Dead) || (self.state != State::Up && self.epoch != message.epoch)
    }

    /// Whether it is up, and has room for one more transfer.
    #[inline(always)]
    pub fn is_clear(&self, sender: &Profile) -> bool {
        self.state == State::Up
            && self.reset.is_none()
            && self.exclusive.is_none()
            && self.unfinished < sender.peer_limit
    }
}

/// Why a post got `FI_EAGAIN`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    Connecting,
    PeerClosed,
    TransmitQueueFull,
    ReceiveQueueFull,
    PeerQueueFull,
    InboxFull,
    Exclusive,
    Rule,
}

/// An endpoint's last `FI_EAGAIN`.
pub(super) struct Refusal {
    pub origin: Origin,
    pub peer: Option<Ep>,
    pub reason: Reason,
    pub rule: Option<RuleId>,
    /// When the post was first refused, and whether it has been since.
    pub since: Time,
    pub is_repeated: bool,
}

impl<M: Memory> Fabric<M> {
    /// The direction from one endpoint to another.
    #[inline]
    pub(super) fn link(&mut self, from: Ep, to: Ep) -> LinkKey {
        let first_few = self.endpoints[from].links.iter().take(2);
        match first_few
            .into_iter()
            .find(|link| self.links[**link].to == to)
        {
            Some(link) => *link,
            None => self
                .link_by_ends
                .get(&(from, to))
                .copied()
                .unwrap_or_else(|| self.add_links(from, to)),
        }
    }

    fn add_links(&mut self, from: Ep, to: Ep) -> LinkKey {
        let facts = self
            .nearness(from, self.rank_of(to))
            .with(Fact::Own, from == to);
        let path = match (from == to, facts.has(Fact::SameHost)) {
            (true, _) => Path::Own,
            (false, true) => Path::Host,
            (false, false) => Path::Network,
        };
        [(from, to), (to, from)].map(|(from, to)| {
            let route = self.route_between(path, self.rank_of(from), self.rank_of(to));
            let link = self.links.insert(Link {
                from,
                to,
                route,
                may_reorder: self.endpoints[from].profile.settings.reorder,
                facts: facts.with(Fact::Dead, !self.endpoints[to].is_open),
                newest: None,
                state: State::Idle,
                epoch: 0,
                broken_by: None,
                reset: None,
                last_arrival: [0; 2],
                last_by_class: None,
                unfinished: 0,
                unread_bytes: 0,
                unexpected: 0,
                exclusive: None,
                backlog: Fifo::default(),
                stall: None,
            });
            let links = &mut self.endpoints[from].links;
            links.push(link);
            if links.len() > 2 {
                self.link_by_ends.entry((from, to)).or_insert(link);
            }
            link
        })[0]
    }

    pub(super) fn nearness(&self, ep: Ep, other_rank: usize) -> Facts {
        let rank = self.rank_of(ep);
        Facts::default()
            .with(Fact::SameProcess, rank == other_rank)
            .with(
                Fact::SameHost,
                self.ranks[rank].host == self.ranks[other_rank].host,
            )
    }

    /// Starts to connect an idle link, if that is needed.
    #[cold]
    pub(super) fn reach_out(&mut self, key: LinkKey) {
        let link = &mut self.links[key];
        if self.endpoints[link.from].profile.settings.connect == Connect::None {
            link.state = State::Up;
        } else if self.endpoints[link.to].is_open {
            link.state = State::Connecting;
            self.send(
                key,
                Word::Hello,
                0,
                self.rulebook.model().timing().connect.0,
            );
        }
    }

    /// A handshake has reached the `from` side of this link.
    pub(super) fn establish(&mut self, key: LinkKey) {
        self.links[key].state = State::Up;
        self.end_watch(key);
        let ep = self.links[key].from;
        self.stale_sources.connect(ep, key);
        if self.endpoints[ep].facts.has(Fact::Msg) {
            self.report_connection(ep);
        }
        self.wake(self.rank_of(ep));
        self.drain_backlog(key);
    }

    /// Starts the waiting transfers that nothing holds back any more.
    pub(super) fn drain_backlog(&mut self, key: LinkKey) {
        while let Some(&tx) = self.links[key].backlog.front() {
            let link = &self.links[key];
            let is_fenced = self.transfers[tx].flags.contains(Flags::FENCE)
                && link.unfinished > link.backlog.len() as u64;
            if link.state != State::Up || is_fenced || self.transfers[tx].is_deferred {
                return;
            }
            match self.transfers[tx].window {
                Window::Open => {}
                Window::Asked => return,
                Window::Closed => {
                    self.transfers[tx].window = Window::Asked;
                    return self.send(key, Word::Knock(tx), 0, 0);
                }
            }
            self.links[key].backlog.pop_front();
            self.launch(tx);
        }
    }

    /// An endpoint's last `FI_EAGAIN`, if its rank has had no post accepted since.
    pub(super) fn standing_refusal(&self, ep: Ep) -> Option<&Refusal> {
        let operations = self.ranks[self.rank_of(ep)].operations;
        let refusal = self.endpoints[ep].last_refusal.as_deref();
        refusal.filter(|it| it.origin.serial.number == operations)
    }

    /// Answers a post with `FI_EAGAIN`, and remembers why.
    #[cold]
    pub(super) fn again(
        &mut self,
        origin: &Origin,
        peer: Option<Ep>,
        reason: Reason,
        rule: Option<RuleId>,
    ) -> Error {
        self.watch(Sight::Again(origin, reason, rule));

        let last = self.endpoints[origin.ep].last_refusal.as_ref();
        let earlier = last.filter(|last| last.origin.serial == origin.serial);
        let refusal = Refusal {
            since: earlier.map_or(self.acting_at, |earlier| earlier.since),
            is_repeated: earlier.is_some(),
            origin: *origin,
            peer,
            reason,
            rule,
        };
        match &mut self.endpoints[origin.ep].last_refusal {
            Some(last) => **last = refusal,
            none => *none = Some(Box::new(refusal)),
        }
        Error::call(origin.call, Code::EAGAIN)
    }

    /// Whether the target of a link has left bytes in its socket, so that closing it resets it.
    fn has_unread_bytes(&self, key: LinkKey) -> bool {
        /// What a provider reads ahead, into a buffer of its own.
        const READ_AHEAD: usize = 9000;
        let stall = self.links[key].stall.as_ref();
        stall.is_some_and(|it| !it.packets.is_empty() || self.transfers[it.head].size > READ_AHEAD)
    }

    /// The `from` side of a link gives up the connection, and the other side is told.
    pub(super) fn break_link(&mut self, key: LinkKey, cause: Option<RuleId>, is_abrupt: bool) {
        let link = &self.links[key];
        let profile = self.endpoints[link.from].profile.clone();
        if profile.settings.after_break == AfterBreak::Unnoticed && cause.is_none() {
            self.flush(key);
            return;
        }
        self.links[key].broken_by = cause;
        self.links[key.reverse()].broken_by = cause;
        let is_only_shut = profile.settings.byte_stream
            && self.endpoints[self.links[key].from].facts.has(Fact::Msg)
            && self.endpoints[self.links[key].from].is_open;
        if is_only_shut {
            // Only closing a socket resets it.
        } else if is_abrupt {
            self.reset(key.reverse(), Code::ENOTCONN);
        } else if cause.is_none()
            && profile.settings.byte_stream
            && self.has_unread_bytes(key.reverse())
        {
            self.reset(key.reverse(), Code::ECONNRESET);
        }
        self.tear_down(key, self.links[key].epoch + 1);
        if self.endpoints[self.links[key].to].is_open
            && profile.settings.after_break != AfterBreak::Unnoticed
        {
            self.send(key, Word::Reset, 0, profile.settings.break_notice.0);
        }
    }

    /// The `from` side's socket is reset. Its next post fails with `code`.
    #[cold]
    fn reset(&mut self, key: LinkKey, code: Code) {
        let link = &mut self.links[key];
        if link.reset.is_none() {
            link.reset = Some(code);
            if self.endpoints[link.from].profile.settings.reset_ends_stall
                && self.endpoints[link.from].is_open
            {
                self.hand_to_self(key.reverse(), Word::Abort);
            }
        }
    }

    /// Bytes that are written to a socket whose other end has closed bring a reset.
    #[inline]
    pub(super) fn reset_if_closed(&mut self, key: LinkKey, epoch: u32) {
        let is_closed = self.links[key.reverse()].epoch > epoch;
        let link = &self.links[key];
        if is_closed
            && link.epoch == epoch
            && self.endpoints[link.from].profile.settings.byte_stream
        {
            // The kernel also resets a socket that gets bytes after its own shutdown.
            if link.reset.is_none() && self.links[key.reverse()].state == State::Broken {
                self.links[key.reverse()].reset = Some(Code::ECONNRESET);
            }
            self.reset(key, Code::ENOTCONN);
        }
    }

    /// The `from` side of a link learns that its connection is gone.
    pub(super) fn tear_down(&mut self, key: LinkKey, epoch: u32) {
        let link = &mut self.links[key];
        let (ep, was_up) = (link.from, link.state == State::Up);
        let endpoint = &self.endpoints[ep];
        let is_connected_type = endpoint.facts.has(Fact::Msg);
        let stays_broken = endpoint.profile.settings.after_break == AfterBreak::StayBroken
            && link.broken_by.is_some();
        link.state = if is_connected_type || stays_broken {
            State::Broken
        } else {
            State::Idle
        };
        link.epoch = epoch;
        link.reset = None;
        link.facts = link.facts.without(Fact::Accepted);
        let settings = &endpoint.profile.settings;
        let (drops_all, drops_stalled) = (settings.break_drops_unexpected, settings.byte_stream);
        if self.links[key.reverse()].unexpected == 0 {
            self.stale_sources.removed.remove(&key);
        }
        if was_up && self.endpoints[ep].profile.settings.reuses_connections {
            self.stale_sources
                .ended
                .entry(ep)
                .or_default()
                .push(key.reverse());
        }
        if is_connected_type {
            self.endpoints[ep].facts = self.endpoints[ep].facts.with(Fact::Disconnected, true);
        }
        self.end_watch(key);
        self.flush(key);
        if (drops_all || drops_stalled) && self.links[key.reverse()].unexpected > 0 {
            self.drop_unexpected(key.reverse(), drops_all);
        }
        if is_connected_type && was_up && self.endpoints[ep].is_open {
            let is_both = !self.endpoints[ep].profile.settings.ends_by_halves;
            let is_fault = self.links[key].broken_by.is_some();
            if is_both || is_fault {
                self.cancel_receives(ep);
            }
            if is_both || !is_fault {
                self.notify(ep, EventKind::Shutdown, Vec::new());
            }
        }
        self.wake(self.rank_of(ep));
    }

    /// Forgets the unexpected messages of a link: all, or only one that is still in its socket.
    fn drop_unexpected(&mut self, key: LinkKey, drops_all: bool) {
        let to = self.links[key].to;
        let rule = self.endpoints[to]
            .profile
            .settings
            .causes
            .break_drops_unexpected;
        for queue in 0..2 {
            while let Some((position, tx)) =
                self.endpoints[to].unexpected[queue].find(0, u64::MAX, |tx| {
                    let it = &self.transfers[tx];
                    it.link == key && (drops_all || it.facts.has(Fact::Stalled))
                })
            {
                self.remove_unexpected(to, queue, position);
                self.lose(
                    tx,
                    Effect::ConnectionLost,
                    rule.or(self.links[key].broken_by),
                );
                self.stop_waiting(tx);
            }
        }
    }

    /// Cancels all that the `from` side has unfinished on this connection, oldest first.
    fn flush(&mut self, key: LinkKey) {
        self.drop_stall(key.reverse());
        self.cancel_transfers(key);
    }

    pub(super) fn cancel_transfers(&mut self, key: LinkKey) {
        self.links[key].backlog = Fifo::default();
        let link = &self.links[key];
        let are_open = self.endpoints[link.from].is_open && self.endpoints[link.to].is_open;
        let may_survive = are_open
            && self.endpoints[link.from]
                .profile
                .settings
                .rendezvous_survives_break;
        let survives = |it: &Transfer| {
            may_survive && it.facts.has(Fact::Rendezvous) && it.stage == Stage::Unexpected
        };
        let unfinished = self
            .transfers_on(key)
            .filter(|(_, it)| !it.is_complete && !survives(it));
        let fetching = self
            .transfers_on(key.reverse())
            .filter(|(_, it)| it.is_being_fetched());
        let mut doomed: Vec<_> = (unfinished.chain(fetching))
            .map(|(tx, it)| (it.origin.serial.number, tx))
            .collect();
        doomed.sort_unstable();
        for (_, tx) in doomed {
            let transfer = &mut self.transfers[tx];
            transfer.cause = self.links[key].broken_by;
            if transfer.link != key {
                self.abandon_fetch(tx);
                continue;
            }
            // What has left the buffer and only waits for a local completion did succeed.
            let has_left =
                transfer.is_acknowledged && transfer.level <= muslin_models::rules::Level::Sent;
            if transfer.stage == Stage::Posted {
                self.set_stage(tx, Stage::Lost);
            }
            self.complete(tx, (!has_left).then_some(Code::ECANCELED));
        }
    }
}
