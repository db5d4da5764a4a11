//! Plain messages, in one step for each stage.
//!
//! Most traffic is small messages from one buffer, over a connection that is up, which no rule,
//! limit or fault touches. Each method here first checks that this is so, and then does at once
//! what the general path does piece by piece. Otherwise it changes nothing and returns false.
//!
//! A traced run takes only the general path. Tests hold the two to the same digests.

use muslin_models::rules::{Fact, Facts, Level, Protocol};
use muslin_transport::{Addr, Caps, Completion, EndpointId, Flags, Op, OpKind};

use super::arrival::KNOWN_AT_TARGET;
use super::edits::{Truth, set_fields};
use super::ending::is_unwanted;
use super::entries::{Entry, Queued, SHARED_FLAGS};
use super::ledger::{Origin, Receive, Stage, Transfer};
use super::memory::Segments;
use super::objects::Endpoint;
use super::post::promised_level;
use super::random::Serial;
use super::receive::queue_of;
use super::table::{Ep, Tx};
use super::wire::{Due, Packet, Word};
use super::{Fabric, Memory, Place, Rank, Segment};

/// The flags that call for more than this path does.
const SPECIAL: Flags = (Flags::FENCE.union(Flags::MULTI_RECV))
    .union(Flags::PEEK.union(Flags::CLAIM).union(Flags::DISCARD));

/// All that a send's plan depends on, beyond its endpoint's profile.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Shape {
    facts: Facts,
    flags: Option<Flags>,
    size: usize,
    /// Whether it is tagged, has CQ data, is an inject, and goes to a selective CQ.
    traits: [bool; 4],
}

/// What the man pages and the rules make of a plain send.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    flags: Flags,
    facts: Facts,
    level: Level,
    is_success_unseen: bool,
}

impl Endpoint {
    /// `None` if the send is not a plain one. It has room in the queue, and no counter.
    #[inline(always)]
    fn plan_send(&self, nearness: Facts, op: &Op, size: usize) -> Option<Plan> {
        let (is_tagged, has_data) = (op.tag.is_some(), op.data.is_some());
        let shape = Shape {
            facts: self.facts.and(nearness),
            flags: op.flags,
            size,
            traits: [
                is_tagged,
                has_data,
                op.injected().is_some(),
                self.is_selective[0],
            ],
        };
        match self.profile.last_send.get() {
            Some((last, plan)) if last == shape => plan,
            _ => self.plan_anew(shape),
        }
    }

    #[inline(never)]
    fn plan_anew(&self, shape: Shape) -> Option<Plan> {
        let (profile, size, [is_tagged, has_data, is_inject, _]) =
            (&self.profile, shape.size, shape.traits);
        let (flags, facts) = self.describe(
            OpKind::Send,
            shape.flags,
            (is_tagged, has_data, is_inject),
            size,
        );
        let facts = facts.and(shape.facts);
        let level = promised_level(OpKind::Send, flags, facts.has(Fact::Dgram));
        let clauses = profile
            .at_post(OpKind::Send)
            .sift(facts, flags, size as u64);
        let is_plain = profile.allows_express
            && !flags.intersects(SPECIAL)
            && !facts.has_any(&[Fact::Oversize, Fact::Dead])
            && level > Level::Sent
            && size as u64 <= profile.largest_express
            && clauses.is_empty();
        let plan = is_plain.then(|| Plan {
            flags,
            facts,
            level,
            is_success_unseen: self.is_success_unseen(OpKind::Send, facts, flags, size),
        });
        profile.last_send.set(Some((shape, plan)));
        plan
    }
}

impl Rank {
    /// Counts an accepted post, and returns its origin.
    #[inline(always)]
    fn accept(&mut self, (rank, ep): (u32, Ep), call: &'static str, op: &Op) -> Origin {
        let number = self.operations;
        self.operations += 1;
        self.is_stirred = true;
        Origin {
            ep,
            serial: Serial { rank, number },
            call,
            place: Place::Source(op.site),
            context: op.context,
        }
    }
}

impl<M: Memory> Fabric<M> {
    /// Posts a send whose bytes are injected, or else lie in `buffer`.
    #[inline(never)]
    pub(crate) fn send_express(
        &mut self,
        rank: usize,
        id: EndpointId,
        op: &Op,
        buffer: Option<Segment>,
    ) -> bool {
        let found = self.endpoints.find(id.0);
        let Some((ep, _)) = found.filter(|(_, it)| self.is_express && it.is_ready_for(rank)) else {
            return false;
        };
        let Ok(key) = self.route(ep, op.peer, "") else {
            return false;
        };
        let endpoint = &mut self.endpoints[ep];
        let (link, profile) = (&mut self.links[key], &*endpoint.profile);
        let size = buffer.map_or(op.injected().map_or(0, <[u8]>::len), |it| it.len);
        let has_room = endpoint.transmitting < profile.tx_room
            && endpoint.counted.is_empty()
            && link.is_clear(profile)
            && link.backlog.is_empty()
            && link.unread_bytes + size as u64 <= profile.stream_buffer;
        if !has_room {
            return false;
        }
        let Some(Plan {
            flags,
            facts,
            level,
            is_success_unseen,
        }) = endpoint.plan_send(link.facts, op, size)
        else {
            return false;
        };

        let state = &mut self.ranks[rank];
        let overhead = self.network.overhead(link.route, size);
        state.clock = state.clock.max(self.now).saturating_add(overhead);
        self.acting_at = state.clock;
        self.advances += 1;
        endpoint.transmitting += 1;
        link.unfinished += 1;
        link.unread_bytes += size as u64;
        let (tx, slot) = self.transfers.vacancy(Transfer::blank);
        let (to, older) = (link.to, link.newest.replace(tx));
        slot.begin(Transfer {
            origin: state.accept((rank as u32, ep), op.call(), op),
            to,
            link: key,
            epoch: link.epoch,
            flags,
            facts,
            tag: op.tag.unwrap_or(0),
            data: op.data.unwrap_or(0) & profile.data_mask,
            size,
            level,
            stage: Stage::Sent,
            is_staged: true,
            is_success_unseen,
            holders: 1,
            older,
            ..Transfer::blank()
        });
        self.spares.make_room(&mut slot.payload, slot.size);
        if let Some(bytes) = op.injected() {
            slot.payload.extend_from_slice(bytes);
        } else if let Some(buffer) = buffer {
            slot.local = Segments::from_buf([buffer]);
            (self.memory).append(rank, buffer.address, size, &mut slot.payload);
        }
        if let Some(older) = older {
            self.transfers[older].newer = Some(tx);
        }
        self.endpoints[to].incoming += 1;
        let (arrival, packet) = self.dispatch(key, Word::Operation(tx), size, 0);
        self.agenda.add(arrival, Due::Packet(packet));
        true
    }

    /// Posts a receive for which no message waits.
    #[inline(never)]
    pub(crate) fn receive_express(
        &mut self,
        rank: usize,
        id: EndpointId,
        op: &Op,
        buffer: Segment,
    ) -> bool {
        let Some((ep, endpoint)) = self.endpoints.find_mut(id.0) else {
            return false;
        };
        let profile = &*endpoint.profile;
        let (flags, facts) = endpoint.describe_receive(op.flags, op.tag.is_some());
        let queue = usize::from(op.tag.is_some());
        let is_plain = self.is_express
            && endpoint.is_ready_for(rank)
            && op.peer == Addr::UNSPEC
            && !profile.reuses_records
            && endpoint.relinking.is_none()
            && !flags.intersects(SPECIAL)
            && queue == queue_of(flags)
            && !facts.has(Fact::QueueFull)
            && endpoint.unexpected[queue].is_empty()
            && (profile
                .at_post(OpKind::Recv)
                .sift(facts, flags, buffer.len as u64))
            .is_empty();
        if !is_plain {
            return false;
        }

        let (rx, slot) = self.receives.vacancy(Receive::blank);
        let (tag, ignore) = op.tag.map_or((0, 0), |tag| (tag, op.ignore));
        *slot = Receive {
            origin: self.ranks[rank].accept((rank as u32, ep), op.call(), op),
            flags,
            facts,
            tag,
            ignore,
            local: Segments::from_buf([buffer]),
            size: buffer.len,
            is_live: true,
            ..Receive::blank()
        };
        self.advances += 1;
        endpoint.receiving += 1;
        endpoint.posted[queue].push(tag, ignore, rx);
        self.memory.pin(buffer.address);
        true
    }

    /// Takes up a message that fits a posted receive, and writes its entry.
    #[inline(always)]
    pub(super) fn deliver_express(&mut self, packet: Packet, tx: Tx) -> bool {
        let it = &mut self.transfers[tx];
        let arrival = self.endpoints[it.origin.ep]
            .profile
            .on_arrival(OpKind::Send);
        let answers_on = self.links[packet.link.reverse()].epoch;
        let link = &mut self.links[packet.link];
        let is_plain = self.is_express
            && (it.kind, it.protocol) == (OpKind::Send, Protocol::Eager)
            && it.is_staged
            && it.is_acknowledged
            && link.stall.is_none()
            && !self.endpoints[it.to].profile.settings.directed_first
            && packet.epoch == answers_on
            && !arrival.asks_for(&KNOWN_AT_TARGET)
            && arrival.sift(it.facts, it.flags, it.size as u64).is_empty();
        let target = &mut self.endpoints[it.to];
        let posted = &mut target.posted[queue_of(it.flags)];
        let wants = |rx| self.receives[rx].source.is_none_or(|ep| ep == it.origin.ep);
        let found = is_plain.then(|| posted.find(it.tag, 0, wants)).flatten();
        let (Some((position, rx)), Some(cq)) = (found, target.cqs[1]) else {
            return false;
        };
        let (receive, profile) = (&mut self.receives[rx], &*target.profile);
        let [buffer] = receive.local[..] else {
            return false;
        };
        let own_facts = (it.facts.with(Fact::Short, it.size < receive.size))
            .with(Fact::LastMessage, true)
            .with(Fact::OverHalf, it.size > receive.size / 2);
        let facts = (receive.facts.with(Fact::Target, true)).and(own_facts.shared_with_receive());
        let flags = receive.flags | it.flags & SHARED_FLAGS;
        let at_entry = profile.at_entry(OpKind::Recv);
        let (clauses, is_alone) = at_entry.sift_closely(facts, flags, it.size as u64);
        let is_plain = it.size <= receive.size
            && !receive.flags.intersects(SPECIAL)
            && !is_unwanted(facts, receive.flags)
            && !profile.info.caps.contains(Caps::SOURCE)
            && target.counted.is_empty()
            && target.blocked_senders.is_none()
            && !profile.reuses_records
            && !at_entry.asks_for(&[Fact::CqFull])
            && clauses
                .first()
                .is_none_or(|only| is_alone && only.is_filler());
        let rank = target.rank as usize;
        if !is_plain || !self.memory.write(rank, buffer.address, &it.payload) {
            return false;
        }

        posted.remove(position);
        self.budget.deliveries += 1;
        link.unread_bytes -= it.size as u64;
        target.incoming -= 1;
        target.receiving -= 1;
        receive.is_live = false;
        (it.facts, it.stage) = (own_facts, Stage::Visible);
        let mut entry = Entry::default();
        let completion: &mut Completion = &mut entry.completion;
        completion.context = receive.origin.context;
        completion.flags = receive.flags & (Flags::MSG | Flags::TAGGED | Flags::RECV)
            | it.flags & Flags::REMOTE_CQ_DATA;
        (completion.len, completion.tag, completion.data) = (it.size, it.tag, it.data);
        let serial = receive.origin.serial;
        if let Some(filler) = clauses.first() {
            let truth = Truth {
                size: it.size,
                address: buffer.address,
                posted: (receive.size as u64, receive.tag),
                serial,
            };
            set_fields(filler, &mut entry, &truth, self.random);
        }
        let incident = None;
        (self.cqs[cq].entries).push_back(Queued {
            entry,
            serial,
            incident,
        });
        self.receives.recycle(rx);
        self.memory.unpin(buffer.address);
        self.wake(rank);
        self.release(tx);
        true
    }
}
