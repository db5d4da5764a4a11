//! Packets, and the other things that fall due.

use muslin_models::rules::{Level, Settings};
use muslin_transport::{Caps, Flags, OpKind, Order};

use super::incidents::Effect;
use super::ledger::Stage;
use super::random::{Purpose, Serial};
use super::table::{Ep, LateKey, LinkKey, RequestKey, Tx};
use super::{Fabric, Memory, Time};

/// The places in [`Link::last_by_class`](super::connection::Link::last_by_class).
const READ: usize = 0;
const WRITE: usize = 1;
const SEND: usize = 2;
const FENCE: usize = 3;
/// The first of three places for RMA that is small enough to keep its data in order: a write before
/// a read, a read before a write, and a write before a write.
const WITHIN_ORDER_SIZE: usize = 4;
pub(super) const CLASSES: usize = WITHIN_ORDER_SIZE + ORDERED_PAIRS.len();
/// The class of the later and of the earlier operation, for each of those places.
const ORDERED_PAIRS: [(usize, usize); 3] = [(READ, WRITE), (WRITE, READ), (WRITE, WRITE)];

/// What a packet says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Word {
    /// Asks for a connection.
    Hello,
    /// Grants it.
    Welcome,
    /// The sender's side of the connection is gone.
    Reset,
    /// From an endpoint to itself: its socket has been reset.
    Abort,
    /// The first window of a large operation.
    Knock(Tx),
    /// Makes room for the rest.
    Credit(Tx),
    /// The operation itself, or the header of a rendezvous.
    Operation(Tx),
    /// The operation has reached its level of completion, or has failed.
    Ack(Tx),

    /// Asks for the data of a rendezvous.
    Fetch(Tx),
    /// The data of a rendezvous.
    Data(Tx),
    /// The answer to a read or a fetching atomic.
    Response(Tx),
    /// From an endpoint to itself: the bytes have left, which is all that the completion needs.
    Sent(Tx),
    /// From an endpoint to itself: a write has landed, and its remote CQ data is due.
    Landed(Tx),
}

impl Word {
    #[inline]
    pub fn transfer(self) -> Option<Tx> {
        match self {
            Self::Hello | Self::Welcome | Self::Reset | Self::Abort => None,
            Self::Operation(tx)
            | Self::Knock(tx)
            | Self::Credit(tx)
            | Self::Ack(tx)
            | Self::Fetch(tx)
            | Self::Data(tx)
            | Self::Response(tx)
            | Self::Sent(tx)
            | Self::Landed(tx) => Some(tx),
        }
    }

    /// Whether a target that has stopped reading a peer's stream does not see it.
    #[inline]
    pub fn waits_behind_stall(self, settings: &Settings, was_accepted: bool) -> bool {
        match self {
            Self::Operation(_) | Self::Reset => true,
            Self::Response(_) => settings.byte_stream || settings.stall_holds_answers,
            // A target that opened the old connection, and takes it for alive, turns down a new one.
            Self::Hello => settings.byte_stream && !was_accepted,
            Self::Ack(_) | Self::Fetch(_) | Self::Data(_) => settings.byte_stream,
            _ => false,
        }
    }

    /// Gives each packet of a transfer a delay of its own.
    #[inline]
    fn number(self) -> u8 {
        match self {
            Self::Operation(_) => 0,
            Self::Ack(_) => 1,
            Self::Fetch(_) => 2,
            Self::Data(_) | Self::Response(_) | Self::Sent(_) | Self::Landed(_) => 3,
            Self::Hello | Self::Welcome | Self::Reset | Self::Abort => 4,
            Self::Knock(_) | Self::Credit(_) => 6,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Packet {
    pub word: Word,
    pub link: LinkKey,
    /// The end of that link.
    pub to: Ep,
    /// The incarnation of the connection that it was sent on.
    pub epoch: u32,
}

#[derive(Clone, Copy)]
pub(super) enum Due {
    Packet(Packet),
    Alarm(u32),
    /// A stream that was held for a time goes on.
    Resume(LinkKey),
    Entry(LateKey),
    /// A connection request, or its answer, arrives.
    Request(RequestKey),
}

impl<M: Memory> Fabric<M> {
    /// When the next thing is due, if anything is.
    #[inline]
    pub fn next_time(&self) -> Option<Time> {
        self.agenda.next_time()
    }

    /// Jumps to the next thing that is due, and does it. False if there is none.
    pub fn step(&mut self) -> bool {
        let Some((time, due)) = self.agenda.pop() else {
            return false;
        };
        self.now = self.now.max(time);
        self.acting_at = self.now;
        match due {
            Due::Packet(packet) => self.arrive(packet),
            Due::Alarm(rank) => {
                self.ranks[rank as usize]
                    .alarm
                    .take_if(|alarm| *alarm == time);
                self.wake(rank as usize);
            }
            Due::Resume(link) => self.resume(link),
            Due::Entry(late) => self.write_late(late),
            Due::Request(request) => self.on_request(request),
        }
        self.run_follow_ups();
        true
    }

    #[cold]
    fn write_late(&mut self, late: LateKey) {
        let (cq, queued) = self.late_entries[late];
        self.late_entries.recycle(late);
        self.enqueue(cq, queued);
    }

    /// Does what fell due while a running rank was busy, unless another rank has to run first.
    /// True if anything was done.
    #[inline(always)]
    pub fn catch_up(&mut self, rank: usize) -> bool {
        self.next_time()
            .is_some_and(|time| time <= self.clock(rank))
            && self.step_to_clock(rank)
    }

    #[inline(never)]
    fn step_to_clock(&mut self, rank: usize) -> bool {
        let clock = self.clock(rank);
        let mut has_stepped = false;
        while self.woken.is_empty() && self.next_time().is_some_and(|time| time <= clock) {
            has_stepped = self.step();
        }
        has_stepped
    }

    /// Wakes a rank at a time, at the latest.
    pub fn set_alarm(&mut self, rank: usize, time: Time) {
        if self.ranks[rank].alarm.is_none_or(|alarm| time < alarm) {
            self.ranks[rank].alarm = Some(time);
            self.agenda.add(time, Due::Alarm(rank as u32));
        }
    }

    /// Sends a packet, `delay` later than it would otherwise arrive.
    #[inline(never)]
    pub(super) fn send(&mut self, key: LinkKey, word: Word, bytes: usize, delay: Time) {
        let (arrival, packet) = self.dispatch(key, word, bytes, delay);
        self.agenda.add(arrival, Due::Packet(packet));
    }

    /// Makes a packet, and says when it arrives.
    #[inline(always)]
    pub(super) fn dispatch(
        &mut self,
        key: LinkKey,
        word: Word,
        bytes: usize,
        delay: Time,
    ) -> (Time, Packet) {
        let link = &self.links[key];
        let (route, to, epoch, may_reorder) = (link.route, link.to, link.epoch, link.may_reorder);
        let (serial, is_unordered) = match word.transfer() {
            Some(tx) => {
                let transfer = &mut self.transfers[tx];
                transfer.holders += 1;
                let is_operation = matches!(word, Word::Operation(_));
                (
                    transfer.origin.serial,
                    is_operation && transfer.is_unordered,
                )
            }
            None => {
                let [rank, peer] = [link.from, link.to].map(|ep| self.endpoints[ep].rank);
                let number = peer.into();
                (Serial { rank, number }, false)
            }
        };
        let random = self.random.draw(serial, Purpose::Delay(word.number()));
        let mut arrival =
            (self.network.arrival(route, bytes, self.acting_at, random)).saturating_add(delay);
        if self.disturbance.is_some() {
            arrival = self.disturb_packet(key, word, arrival);
        }
        match word {
            Word::Reset => {
                arrival = (self.links[key].last_arrival.into_iter()).fold(arrival, Time::max)
            }
            Word::Operation(tx) if may_reorder && !is_unordered => {
                arrival = self.keep_promised_order(tx, arrival);
            }
            _ => {
                // A packet that others may pass still holds back the end of its connection.
                let last = &mut self.links[key].last_arrival[usize::from(is_unordered)];
                *last = arrival.max(*last);
                if !is_unordered {
                    arrival = *last;
                }
            }
        }
        let link = key;
        (
            arrival,
            Packet {
                word,
                link,
                to,
                epoch,
            },
        )
    }

    /// Delays an operation just enough to follow the earlier ones that it was promised to follow.
    #[inline(never)]
    fn keep_promised_order(&mut self, tx: Tx, mut arrival: Time) -> Time {
        let transfer = &self.transfers[tx];
        let profile = &self.endpoints[transfer.origin.ep].profile;
        let (info, order) = (&profile.info, profile.info.order);
        let is_small = [
            info.max_order_raw_size,
            info.max_order_war_size,
            info.max_order_waw_size,
        ]
        .map(|most| transfer.size as u64 <= most);
        // fi_cq(3): a completion at the target vouches for the data of all that is ordered before it.
        let is_seen_at_target = transfer.flags.contains(Flags::REMOTE_CQ_DATA)
            || !self.endpoints[transfer.to].counters.is_empty()
                && self.endpoints[transfer.to]
                    .profile
                    .info
                    .caps
                    .contains(Caps::RMA_EVENT);
        let heeds_sizes = profile.settings.heeds_order_sizes && !is_seen_at_target;
        let cause = profile.settings.causes.heeds_order_sizes;
        let classes: &[usize] = match transfer.kind {
            OpKind::Send => &[SEND],
            OpKind::Read => &[READ],
            OpKind::Write | OpKind::Atomic => &[WRITE],
            _ => &[READ, WRITE],
        };
        let promised = |this: usize, earlier: usize| {
            let general = 1 << (3 * this + earlier);
            let first_specific = if transfer.atomic().is_some() {
                Order::ATOMIC_RAR
            } else {
                Order::RMA_RAR
            };
            let specific = if this.max(earlier) < SEND {
                first_specific.bits() << (2 * this + earlier)
            } else {
                0
            };
            order.bits() & (general | specific) != 0
        };
        let link = &mut self.links[transfer.link];
        let last = link.last_by_class.get_or_insert_default();
        // What a fence waited for may have completed before it arrived.
        if transfer.flags.contains(Flags::FENCE) {
            last[FENCE] = last.iter().copied().max().unwrap_or(0);
        }
        arrival = arrival.max(last[FENCE]);
        let mut in_message_order = 0;
        for &this in classes {
            for earlier in [READ, WRITE, SEND]
                .into_iter()
                .filter(|it| promised(this, *it))
            {
                in_message_order = in_message_order.max(last[earlier]);
                let pair = ORDERED_PAIRS.iter().position(|it| *it == (this, earlier));
                arrival = arrival.max(match pair.filter(|_| heeds_sizes) {
                    Some(pair) if is_small[pair] => last[WITHIN_ORDER_SIZE + pair],
                    Some(_) => 0,
                    None => last[earlier],
                });
            }
        }
        let small_places = (ORDERED_PAIRS.iter().zip(is_small).zip(WITHIN_ORDER_SIZE..))
            .filter(|(((_, earlier), is_small), _)| *is_small && classes.contains(earlier))
            .map(|(_, place)| place);
        for place in classes.iter().copied().chain(small_places) {
            last[place] = last[place].max(arrival);
        }
        let (origin, reorder) = (transfer.origin, profile.settings.causes.reorder);
        if arrival < link.last_arrival[1] {
            self.note_freedom(reorder, &origin);
        } else {
            link.last_arrival[1] = arrival;
        }
        if arrival < in_message_order {
            self.record_on(tx, Effect::Overtook, cause);
        }
        arrival
    }

    /// `fi_atomic(3)`: what is posted after an atomic's completion sees its result, even if the
    /// atomic completed before it arrived.
    pub(super) fn order_behind_atomic(&mut self, key: LinkKey) {
        if let Some(last) = &mut self.links[key].last_by_class {
            last[FENCE] = last[FENCE].max(last[WRITE]);
        }
    }

    /// Tells the initiator that its operation has come as far as `reached`, if that completes it.
    pub(super) fn acknowledge(&mut self, tx: Tx, reached: Level) {
        let transfer = &mut self.transfers[tx];
        if transfer.is_acknowledged || reached < transfer.level {
            return;
        }
        transfer.is_acknowledged = true;
        let (link, epoch) = (transfer.link.reverse(), transfer.epoch);
        let is_needed = !matches!(transfer.stage, Stage::Visible | Stage::Lost);
        if is_needed && !transfer.is_read_late {
            self.stage_payload(tx);
        }
        if self.links[link].epoch == epoch {
            self.send(link, Word::Ack(tx), 0, 0);
        }
    }

    /// Throws away a packet whose endpoint has closed, or whose connection has broken.
    #[cold]
    pub(super) fn discard(&mut self, packet: Packet) {
        let Some(tx) = packet.word.transfer() else {
            return;
        };
        if let Word::Operation(_) = packet.word {
            self.leave_stream(tx);
            let to = self.transfers[tx].to;
            let (effect, cause) = if self.endpoints[to].is_open {
                (Effect::ConnectionLost, self.links[packet.link].broken_by)
            } else {
                (Effect::PeerClosed, None)
            };
            self.lose(tx, effect, cause);
        }
        self.release(tx);
    }

    /// A transfer will get no further.
    #[cold]
    pub(super) fn lose(
        &mut self,
        tx: Tx,
        effect: Effect,
        cause: Option<muslin_models::rules::RuleId>,
    ) {
        self.set_stage(tx, Stage::Lost);
        self.transfers[tx].cause = cause;
        self.record_on(tx, effect, cause);
    }
}
