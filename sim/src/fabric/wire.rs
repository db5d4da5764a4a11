//! Packets, and the agenda of things that are due.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use muslin_models::rules::Level;
use muslin_transport::{Flags, OpKind, Order};

use super::entries::Queued;
use super::incidents::Effect;
use super::ledger::Stage;
use super::random::{Purpose, Serial};
use super::table::{CqKey, LinkKey, RequestKey, Tx};
use super::{Fabric, Memory, Time};

/// What a packet says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Word {
    /// Asks for a connection.
    Hello,
    /// Grants it.
    Welcome,
    /// The sender's side of the connection is gone.
    Reset,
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
            Self::Hello | Self::Welcome | Self::Reset => None,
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

    /// Gives each packet of a transfer a delay of its own.
    fn number(self) -> u8 {
        match self {
            Self::Operation(_) => 0,
            Self::Ack(_) => 1,
            Self::Fetch(_) => 2,
            Self::Data(_) | Self::Response(_) | Self::Sent(_) | Self::Landed(_) => 3,
            Self::Hello | Self::Welcome | Self::Reset => 4,
            Self::Knock(_) | Self::Credit(_) => 6,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Packet {
    pub word: Word,
    pub link: LinkKey,
    /// The incarnation of the connection that it was sent on.
    pub epoch: u32,
}

pub(super) enum Due {
    Packet(Packet),
    Alarm(u32),
    /// A stream that was held for a time goes on.
    Resume(LinkKey),
    Entry(Box<(CqKey, Queued)>),
    /// A connection request, or its answer, arrives.
    Request(RequestKey),
}

struct Appointment {
    time: Time,
    /// Breaks ties in the order of making.
    order: u64,
    due: Due,
}

impl Appointment {
    #[inline]
    fn key(&self) -> u128 {
        u128::from(self.time) << 64 | u128::from(self.order)
    }
}

impl PartialEq for Appointment {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Appointment {}

impl PartialOrd for Appointment {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Appointment {
    #[inline]
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.key().cmp(&other.key())
    }
}

#[derive(Default)]
pub(super) struct Agenda {
    heap: BinaryHeap<Reverse<Appointment>>,
    made: u64,
}

impl Agenda {
    #[inline]
    pub fn add(&mut self, time: Time, due: Due) {
        self.made += 1;
        self.heap.push(Reverse(Appointment {
            time,
            order: self.made,
            due,
        }));
    }
}

impl<M: Memory> Fabric<M> {
    /// When the next thing is due, if anything is.
    pub fn next_time(&self) -> Option<Time> {
        self.agenda.heap.peek().map(|next| next.0.time)
    }

    /// Jumps to the next thing that is due, and does it. False if there is none.
    #[inline]
    pub fn step(&mut self) -> bool {
        let Some(Reverse(Appointment { time, due, .. })) = self.agenda.heap.pop() else {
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
            Due::Entry(late) => self.enqueue(late.0, late.1),
            Due::Request(request) => self.on_request(request),
        }
        true
    }

    /// Does what fell due while a running rank was busy, unless another rank has to run first.
    /// True if anything was done.
    #[inline]
    pub fn catch_up(&mut self, rank: usize) -> bool {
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
    #[inline]
    pub(super) fn send(&mut self, key: LinkKey, word: Word, bytes: usize, delay: Time) {
        let link = &self.links[key];
        let (from, to) = (&self.endpoints[link.from], &self.endpoints[link.to]);
        let mut serial = Serial {
            rank: from.rank,
            number: to.rank.into(),
        };
        let mut is_unordered = false;
        if let Some(tx) = word.transfer() {
            let transfer = &mut self.transfers[tx];
            transfer.holders += 1;
            serial = transfer.origin.serial;
            is_unordered = transfer.is_unordered && matches!(word, Word::Operation(_));
        }
        let trip = self.trip(key, bytes);
        let random = || self.random.draw(serial, Purpose::Delay(word.number()));
        let mut arrival = self
            .nics
            .arrival(self.rulebook.model().timing(), &trip, random)
            .saturating_add(delay);
        let reorders = from.profile.settings.reorder && !is_unordered;
        if self.disturbance.is_some() {
            arrival = self.disturb_packet(key, word, arrival);
        }
        if word == Word::Reset {
            arrival = arrival.max(self.links[key].last_arrival.into_iter().max().unwrap_or(0));
        } else if let (Word::Operation(tx), true) = (word, reorders) {
            arrival = self.keep_promised_order(tx, arrival);
        } else {
            // A packet that others may pass still holds back the end of its connection.
            let last = &mut self.links[key].last_arrival[usize::from(is_unordered)];
            *last = arrival.max(*last);
            if !is_unordered {
                arrival = *last;
            }
        }
        let packet = Packet {
            word,
            link: key,
            epoch: self.links[key].epoch,
        };
        self.agenda.add(arrival, Due::Packet(packet));
    }

    /// Delays an operation just enough to follow the earlier ones that it was promised to follow.
    fn keep_promised_order(&mut self, tx: Tx, mut arrival: Time) -> Time {
        const READ: usize = 0;
        const WRITE: usize = 1;
        const SEND: usize = 2;
        const FENCE: usize = 3;
        let transfer = &self.transfers[tx];
        let order = self.endpoints[transfer.origin.ep].profile.info.order;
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
        for earlier in [READ, WRITE, SEND] {
            if classes.iter().any(|this| promised(*this, earlier)) {
                arrival = arrival.max(last[earlier]);
            }
        }
        classes
            .iter()
            .for_each(|class| last[*class] = last[*class].max(arrival));
        link.last_arrival[1] = link.last_arrival[1].max(arrival);
        arrival
    }

    /// Tells the initiator that its operation has come as far as `reached`, if that completes it.
    #[inline]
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
        let (origin, to) = (self.transfers[tx].origin, self.transfers[tx].to);
        self.record(effect, cause, &origin, Some(to));
    }
}
