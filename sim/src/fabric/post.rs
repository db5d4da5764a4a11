//! Posting a send, write, read or atomic.

mod faults;

use muslin_models::rules::{
    AfterBreak, Armed, Connect, Fact, Hold, Kill, Level, Loss, Payload, Point, Protocol, RuleId,
    Status,
};
use muslin_transport::{Code, EndpointId, Error, Flags, OpKind, Result};

use super::connection::{Reason, State};
use super::incidents::Effect;
use super::ledger::{OneSided, Origin, Post, Stage, Transfer, Window};
use super::memory::{self, total_len};
use super::random::Purpose;
use super::table::{Ep, LinkKey, Tx};
use super::watch::Sight;
use super::wire::Word;
use super::{Fabric, Memory};

/// Above this size a buffer is read as late as its completion allows, which saves a copy.
const LARGEST_EARLY_READ: usize = 16 << 10;

/// What the rules have decided for a post, beyond what they wrote into its transfer.
#[derive(Default)]
struct Decisions {
    end: Option<(End, Option<RuleId>)>,
    payload: Option<Payload>,
    exclusive: Option<RuleId>,
    kill: Option<(Kill, RuleId)>,
    extra: Option<(Status, RuleId)>,
    is_unchecked: bool,
    /// What the rules did to it, which counts only if the post is accepted.
    quirks: Vec<(Effect, RuleId)>,
}

/// The ways in which an accepted post never reaches the wire.
#[derive(Clone, Copy)]
enum End {
    Fail(Code),
    Lose(Effect),
}

impl Transfer {
    #[inline]
    pub(super) fn bytes_on_wire(&self) -> usize {
        if self.protocol == Protocol::Eager && self.kind != OpKind::Read {
            self.size
        } else {
            0
        }
    }
}

impl<M: Memory> Fabric<M> {
    /// Any call that starts a transfer.
    #[inline]
    pub fn post(&mut self, rank: usize, endpoint: EndpointId, post: &Post) -> Result {
        let ep = self.find_endpoint(rank, endpoint, post.call)?;
        if !self.endpoints[ep].facts.has(Fact::Enabled) {
            return Err(Error::refused(
                post.call,
                Code::EOPBADSTATE,
                "the endpoint is not enabled",
            ));
        }
        self.enter(rank);
        let origin = self.calling(ep, post.call, post.place, post.context);
        if self.disturbance.is_some() {
            self.refuse_by_fault(&origin, post)?;
        }
        self.vet(&origin, post)?;
        let result = match post.kind {
            OpKind::Recv => self.post_receive(origin, post),
            _ => self.post_transfer(origin, post),
        };
        match &result {
            Ok(()) => {
                self.ranks[rank].operations += 1;
                if self.disturbance.is_some() {
                    self.note_step(&origin, post);
                }
                if !post.flags.is_some_and(|flags| flags.contains(Flags::PEEK)) {
                    self.advance(rank);
                }
                self.endpoints[ep].last_refusal.take_if(|last| {
                    last.origin.call == post.call && last.origin.place == post.place
                });
            }
            Err(error)
                if error.is_again() && self.endpoints[ep].profile.settings.progress_on_again =>
            {
                self.progress(ep);
            }
            Err(_) => {}
        }
        result
    }

    #[inline]
    fn post_transfer(&mut self, origin: Origin, post: &Post) -> Result {
        let link = self.route(origin.ep, post)?;
        let tx = self.draft(origin, link, post);
        let mut decisions = Decisions::default();
        let ruling = self.apply_post_rules(tx, &mut decisions);
        let is_refused_by_rule = ruling.is_err();
        let verdict = ruling.and_then(|()| self.admit(tx, post, &mut decisions));
        if let Some((status, rule)) = decisions
            .extra
            .filter(|_| is_refused_by_rule || verdict.is_ok())
        {
            self.write_extra(tx, status, rule);
        }
        if let Err(error) = verdict {
            self.release(tx);
            return Err(error);
        }
        for &(effect, rule) in &decisions.quirks {
            self.record(effect, Some(rule), &origin, Some(self.transfers[tx].to));
        }
        if self.disturbance.is_some() {
            self.strike_transfer(tx, &mut decisions);
        }
        self.commit(tx, post, &decisions);
        Ok(())
    }

    #[inline]
    fn route(&mut self, ep: Ep, post: &Post) -> Result<LinkKey> {
        let endpoint = &self.endpoints[ep];
        if endpoint.facts.has(Fact::Msg) {
            let unconnected = || {
                Error::refused(
                    post.call,
                    Code::ENOTCONN,
                    "the endpoint is not connected yet",
                )
            };
            return endpoint.links.first().copied().ok_or_else(unconnected);
        }
        let peer = self.peer_at(ep, post.peer, post.call)?;
        Ok(self.link(ep, peer))
    }

    /// Enters a post in the ledger, as the man pages would have it.
    #[inline]
    fn draft(&mut self, origin: Origin, key: LinkKey, post: &Post) -> Tx {
        let (endpoint, link) = (&self.endpoints[origin.ep], &self.links[key]);
        let info = &endpoint.profile.info;
        let given = if post.is_inject {
            Flags::INJECT
        } else {
            post.flags.unwrap_or(info.tx_flags)
        };
        let mut flags = given | kind_flags(post.kind, post.tag.is_some());
        flags.set(Flags::REMOTE_CQ_DATA, post.data.is_some());
        let is_counted = endpoint.counter_for(flags).is_some();
        if post.is_inject && is_counted {
            // An inject frees its buffer at once, and its counter still waits for the default level.
            flags |= info.tx_flags & (Flags::TRANSMIT_COMPLETE | Flags::DELIVERY_COMPLETE);
        }
        let size = post
            .bytes
            .map_or_else(|| total_len(post.local), <[u8]>::len);
        let is_up = link.state == State::Up
            || (link.state == State::Idle && endpoint.profile.settings.connect == Connect::None);
        let facts = (endpoint.facts.and(link.facts))
            .with(Fact::Inject, post.is_inject)
            .with(Fact::Selective, endpoint.is_selective[0])
            .with(Fact::Counted, is_counted)
            .with(Fact::Injectable, size <= info.inject_size)
            .with(
                Fact::Oversize,
                flags.contains(Flags::INJECT) && size > info.inject_size,
            )
            .with(
                Fact::QueueFull,
                endpoint.transmitting >= endpoint.profile.tx_limit,
            )
            .with(Fact::Unconnected, !is_up)
            .with(Fact::Dead, !self.endpoints[link.to].is_open);
        let data_bits = if (1..8).contains(&info.cq_data_size) {
            8 * info.cq_data_size
        } else {
            64
        };
        let one_sided = (post.kind != OpKind::Send).then(|| {
            Box::new(OneSided {
                remote: post.remote.into(),
                atomic: post.atomic.map(|atomic| (atomic.op, atomic.datatype)),
                result: post
                    .atomic
                    .map(|atomic| atomic.result.into())
                    .unwrap_or_default(),
                compare: Vec::new(),
            })
        });
        self.transfers.insert(Transfer {
            origin,
            kind: post.kind,
            to: link.to,
            link: key,
            epoch: link.epoch,
            flags,
            facts,
            tag: post.tag.unwrap_or(0),
            data: post.data.unwrap_or(0) & u64::MAX >> (64 - data_bits),
            size,
            local: smallvec::SmallVec::from_slice(post.local),
            one_sided,
            payload: self.spare_payloads.pop().unwrap_or_default(),
            is_staged: false,
            is_pinned: false,
            is_read_late: false,
            copying: None,
            is_unordered: false,
            delay: 0,
            window: Window::Open,
            level: promised_level(post.kind, flags, facts.has(Fact::Dgram)),
            protocol: Protocol::Eager,
            stage: Stage::Posted,
            error: None,
            is_acknowledged: false,
            is_complete: false,
            slice: None,
            cause: None,
            paced_by: None,
            holders: 1,
        })
    }

    #[inline]
    fn apply_post_rules(&mut self, tx: Tx, decisions: &mut Decisions) -> Result {
        let transfer = &self.transfers[tx];
        let profile = self.endpoints[transfer.origin.ep].profile.clone();
        if profile.rules.asks_for_strangers() {
            self.note_stranger(tx);
        }
        for armed in profile
            .rules
            .at(Point::Post, self.transfers[tx].kind.into())
        {
            let transfer = &self.transfers[tx];
            if !armed.may_match(transfer.facts, transfer.flags, transfer.size as u64) {
                continue;
            }
            let (origin, to) = (transfer.origin, transfer.to);
            if armed.is_plain()
                || self.fires(armed, &self.occasion_of(tx), &origin, Some(to), Point::Post)
            {
                self.apply_at_post(tx, armed, decisions);
                self.apply_to_call(armed, &origin, Some(to))?;
                if armed.then.is_final() {
                    break;
                }
            }
        }
        Ok(())
    }

    pub(super) fn note_stranger(&mut self, tx: Tx) {
        let transfer = &self.transfers[tx];
        let has_av = self.endpoints[transfer.to].av.is_some();
        let is_stranger = has_av && self.addr_of(transfer.to, transfer.origin.ep).is_none();
        self.transfers[tx].facts = transfer
            .facts
            .without(Fact::Stranger)
            .with(Fact::Stranger, is_stranger);
    }

    fn apply_at_post(&mut self, tx: Tx, armed: &Armed, decisions: &mut Decisions) {
        let (then, rule) = (&*armed.then, armed.rule);
        let transfer = &mut self.transfers[tx];
        let mut effect = None;
        if let Some(edit) = &then.edit {
            let garbage = |field| {
                self.random
                    .draw(transfer.origin.serial, Purpose::Garbage(field))
            };
            let edited = |value: Option<muslin_models::rules::Value>, old, field| {
                value.map_or(old, |value| {
                    value
                        .apply(old, transfer.size as u64, 0, || garbage(field))
                        .unwrap_or(0)
                })
            };
            let new = (
                edit.apply_to_flags(transfer.flags),
                edited(edit.tag, transfer.tag, 0),
                edited(edit.data, transfer.data, 1),
            );
            if new != (transfer.flags, transfer.tag, transfer.data) {
                let level =
                    |flags| promised_level(transfer.kind, flags, transfer.facts.has(Fact::Dgram));
                if level(new.0) != level(transfer.flags) {
                    transfer.level = level(new.0);
                }
                let is_retagged = new.1 != transfer.tag;
                (transfer.flags, transfer.tag, transfer.data) = new;
                effect = Some(if is_retagged {
                    Effect::Retagged
                } else {
                    Effect::Altered
                });
            }
        }
        if let Some(level) = then.complete {
            effect = effect.or((level < transfer.level).then_some(Effect::CompletedEarly));
            transfer.level = level;
            transfer.paced_by = Some(rule);
        }
        if let Some(protocol) = then.protocol {
            effect = effect.or((protocol == Protocol::EarlyFetch).then_some(Effect::FetchedEarly));
            transfer.protocol = protocol;
            transfer.paced_by = Some(rule);
        }
        if let Some(Hold::For(time)) = then.hold {
            let times = then
                .hold_per
                .map_or(1, |bytes| transfer.size as u64 / bytes.0);
            transfer.delay = transfer.delay.saturating_add(time.0.saturating_mul(times));
            transfer.is_unordered |= then.overtake == Some(true);
            effect = Some(Effect::Delayed);
        }
        if let Some(cut) = then.cut.filter(|cut| transfer.size as u64 > cut.0) {
            transfer.size = cut.0 as usize;
            effect = Some(Effect::Damaged);
        }
        if let Some(payload) = then.payload {
            decisions.payload = Some(payload);
            effect = Some(if payload == Payload::ReadLate {
                Effect::ReadLate
            } else {
                Effect::Damaged
            });
        }
        decisions.is_unchecked = then.unchecked.unwrap_or(decisions.is_unchecked);
        decisions.exclusive = then
            .exclusive
            .map_or(decisions.exclusive, |is_on| is_on.then_some(rule));
        decisions.kill = then
            .kill
            .filter(|kill| *kill != Kill::Heap)
            .map(|kill| (kill, rule))
            .or(decisions.kill);
        decisions.extra = then.extra.map(|status| (status, rule)).or(decisions.extra);
        let loss = then.drop.map(|loss| match loss {
            Loss::Operation => Effect::Forgotten,
            Loss::Data => Effect::FalseSuccess,
            Loss::Message | Loss::Entry => Effect::Lost,
        });
        let held = (then.hold == Some(Hold::Forever)).then_some(Effect::Held);
        if let Some(end) = then.fail.map(End::Fail).or(loss.or(held).map(End::Lose)) {
            decisions.end = decisions.end.or(Some((end, Some(rule))));
        }
        if let Some(effect) = effect.filter(|_| !self.rulebook.rule(rule).is_mechanism) {
            decisions.quirks.push((effect, rule));
        }
    }

    /// The checks and limits of the correct core, for a post that no rule has ended.
    #[inline]
    fn admit(&mut self, tx: Tx, post: &Post, decisions: &mut Decisions) -> Result {
        if decisions.end.is_some() {
            return Ok(());
        }
        if !decisions.is_unchecked {
            self.check_sizes(tx, post)?;
        }
        let Transfer {
            origin,
            to,
            link: key,
            facts,
            ..
        } = self.transfers[tx];
        self.reach_out(key);
        let (link, settings) = (
            &self.links[key],
            &self.endpoints[origin.ep].profile.settings,
        );
        let is_refused_unconnected = link.state != State::Up && settings.connect == Connect::Refuse;
        let (reason, rule) = if link.state == State::Broken || link.is_reset {
            let code = if link.is_reset {
                Code::ENOTCONN
            } else {
                Code::ECANCELED
            };
            decisions.end = Some((End::Fail(code), link.broken_by));
            return Ok(());
        } else if is_refused_unconnected {
            (
                if facts.has(Fact::Dead) {
                    Reason::PeerClosed
                } else {
                    Reason::Connecting
                },
                settings.causes.connect,
            )
        } else if facts.has(Fact::QueueFull) {
            (Reason::TransmitQueueFull, settings.causes.tx_limit)
        } else if link.unfinished >= settings.peer_limit.resolve(usize::MAX) {
            (Reason::PeerQueueFull, settings.causes.peer_limit)
        } else if let Some((_, rule)) = link.exclusive {
            (Reason::Exclusive, Some(rule))
        } else if self.endpoints[to].incoming >= settings.inbox_limit.resolve(usize::MAX) {
            let rule = settings.causes.inbox_limit;
            let blocked = &mut self.endpoints[to].blocked_senders;
            if !blocked.contains(&origin.serial.rank) {
                blocked.push(origin.serial.rank);
            }
            (Reason::InboxFull, rule)
        } else {
            let is_told = settings.after_break != AfterBreak::Unnoticed
                && settings.connect != Connect::Refuse;
            if facts.has(Fact::Dead) && is_told && !facts.has(Fact::Dgram) && !facts.has(Fact::Msg)
            {
                decisions.end = Some((End::Fail(Code::ECONNREFUSED), None));
            }
            return Ok(());
        };
        Err(self.again(&origin, Some(to), reason, rule))
    }

    #[inline]
    fn check_sizes(&self, tx: Tx, post: &Post) -> Result {
        let transfer = &self.transfers[tx];
        let profile = &self.endpoints[transfer.origin.ep].profile;
        let (info, size) = (&profile.info, transfer.size);
        let (code, why) = if transfer.facts.has(Fact::Oversize) {
            (
                Code::EINVAL,
                format!(
                    "{size} bytes are more than inject_size, {}",
                    info.inject_size
                ),
            )
        } else if size as u64 > info.max_msg_size {
            (
                Code::EMSGSIZE,
                format!(
                    "{size} bytes are more than max_msg_size, {}",
                    info.max_msg_size
                ),
            )
        } else if post.local.len() > info.iov_limit.max(1) {
            (
                Code::EINVAL,
                format!(
                    "{} buffers are more than iov_limit, {}",
                    post.local.len(),
                    info.iov_limit
                ),
            )
        } else if post.remote.len() > info.rma_iov_limit.max(1) {
            (
                Code::EINVAL,
                format!(
                    "{} remote buffers are more than rma_iov_limit, {}",
                    post.remote.len(),
                    info.rma_iov_limit
                ),
            )
        } else if let Some(atomic) = &post.atomic {
            return super::atomic::check(post.call, post.kind, atomic, size, &profile.settings);
        } else {
            return Ok(());
        };
        Err(Error::refused(post.call, code, why))
    }

    /// From here on the post has succeeded.
    #[inline]
    fn commit(&mut self, tx: Tx, post: &Post, decisions: &Decisions) {
        let Transfer {
            origin,
            to,
            link,
            size,
            ..
        } = self.transfers[tx];
        let overhead = self
            .rulebook
            .model()
            .timing()
            .piece(self.links[link].path, size as u64)
            .overhead;
        self.charge(origin.serial.rank as usize, overhead.0);
        self.enter(origin.serial.rank as usize);
        if let Some((End::Lose(Effect::Forgotten), rule)) = decisions.end {
            self.record(Effect::Forgotten, rule, &origin, Some(to));
            return self.release(tx);
        }
        let endpoint = &self.endpoints[origin.ep];
        if endpoint.transmitting == endpoint.profile.info.tx_size as u64 && decisions.end.is_none()
        {
            let rule = endpoint.profile.settings.causes.tx_limit;
            self.record(Effect::Overfilled, rule, &origin, Some(to));
        }
        self.watch(Sight::Posted(tx, post));
        self.endpoints[origin.ep].transmitting += 1;
        self.links[link].unfinished += 1;
        match decisions.end {
            Some((end, rule)) => self.end_at_post(tx, end, rule),
            None => {
                self.settle_protocol(tx, decisions);
                self.read_buffers(tx, post, decisions.payload);
                let transfer = &self.transfers[tx];
                let must_wait =
                    transfer.flags.contains(Flags::FENCE) || transfer.window != Window::Open;
                let link_state = &mut self.links[link];
                if link_state.state == State::Up && link_state.backlog.is_empty() && !must_wait {
                    self.launch(tx);
                } else {
                    link_state.backlog.push_back(tx);
                    self.drain_backlog(link);
                }
            }
        }
        if let Some((kill, rule)) = decisions.kill {
            self.record(Effect::BrokeConnection, Some(rule), &origin, Some(to));
            self.break_link(link, Some(rule), kill == Kill::Reset);
        }
    }

    #[cold]
    fn end_at_post(&mut self, tx: Tx, end: End, rule: Option<RuleId>) {
        match end {
            End::Fail(code) => {
                self.set_stage(tx, Stage::Lost);
                self.transfers[tx].cause = rule;
                self.complete(tx, Some(code));
            }
            End::Lose(effect) => {
                self.lose(tx, effect, rule);
                let is_local = self.transfers[tx].level <= Level::Sent && effect != Effect::Held;
                if is_local || effect == Effect::FalseSuccess {
                    self.complete(tx, None);
                }
            }
        }
    }

    /// Makes the protocol, the level and the kind of operation agree.
    #[inline]
    fn settle_protocol(&mut self, tx: Tx, decisions: &Decisions) {
        let transfer = &mut self.transfers[tx];
        let is_possible = match transfer.protocol {
            Protocol::Eager => true,
            Protocol::Rendezvous | Protocol::Pull => {
                transfer.kind == OpKind::Send && !transfer.flags.contains(Flags::INJECT)
            }
            // What is held back must travel.
            Protocol::Direct => transfer.kind != OpKind::Send && transfer.delay == 0,
            Protocol::EarlyFetch => transfer.fetches() && transfer.kind != OpKind::Read,
        };
        if !is_possible {
            transfer.protocol = Protocol::Eager;
        } else if matches!(transfer.protocol, Protocol::Rendezvous | Protocol::Pull) {
            transfer.facts = transfer.facts.with(Fact::Rendezvous, true);
            transfer.level = Level::Delivered;
        }
        let is_direct = transfer.protocol == Protocol::Direct;
        transfer.facts = transfer.facts.with(Fact::Direct, is_direct);
        let link = &mut self.links[transfer.link];
        let settings = &self.endpoints[transfer.origin.ep].profile.settings;
        let waiting = link
            .unread_bytes
            .saturating_add(transfer.bytes_on_wire() as u64);
        if transfer.level < Level::Received && waiting > settings.stream_buffer.resolve(usize::MAX)
        {
            transfer.level = Level::Received;
            transfer.paced_by = settings.causes.stream_buffer;
        }
        if transfer.bytes_on_wire() as u64 > settings.send_window.resolve(usize::MAX) {
            transfer.window = Window::Closed;
        }
        link.exclusive = decisions.exclusive.map(|rule| (tx, rule));
    }

    /// Reads the buffers now, or pins them to be read later.
    #[inline]
    fn read_buffers(&mut self, tx: Tx, post: &Post, treatment: Option<Payload>) {
        let transfer = &mut self.transfers[tx];
        transfer.is_read_late = treatment == Some(Payload::ReadLate) && post.bytes.is_none();
        let is_early = transfer.level <= Level::Sent
            || post.atomic.is_some()
            || (transfer.size <= LARGEST_EARLY_READ && !transfer.facts.has(Fact::Rendezvous));
        let settings = &self.endpoints[transfer.origin.ep].profile.settings;
        let is_due = transfer.flags.contains(Flags::INJECT)
            || treatment.is_some()
            || (is_early && !settings.late_reads);
        if let Some(bytes) = post.bytes {
            transfer.payload.extend_from_slice(&bytes[..transfer.size]);
            transfer.is_staged = true;
        } else if transfer.kind == OpKind::Read
            || post
                .atomic
                .is_some_and(|it| it.op == muslin_transport::AtomicOp::Read)
        {
            transfer.is_staged = true;
        } else if is_due
            && !transfer.is_read_late
            && (transfer.protocol != Protocol::Direct || treatment.is_some())
        {
            self.stage_payload(tx);
        }
        let transfer = &mut self.transfers[tx];
        let origin = transfer.origin;
        match treatment {
            Some(Payload::FirstSegment) => {
                let kept = post.local.first().map_or(usize::MAX, |first| first.len);
                transfer
                    .payload
                    .iter_mut()
                    .skip(kept)
                    .for_each(|byte| *byte = 0);
            }
            Some(Payload::Garbage) => {
                for (word, chunk) in (16..).zip(transfer.payload.chunks_mut(8)) {
                    let garbage = self
                        .random
                        .draw(origin.serial, Purpose::Garbage(word))
                        .to_le_bytes();
                    chunk.copy_from_slice(&garbage[..chunk.len()]);
                }
            }
            _ => {}
        }
        let needs_pin = !transfer.is_staged || transfer.fetches();
        if let Some((atomic, more)) = post.atomic.zip(transfer.one_sided.as_mut())
            && !memory::gather(
                &mut self.memory,
                origin.serial.rank as usize,
                atomic.compare,
                transfer.size,
                &mut more.compare,
            )
        {
            self.fault(&origin);
        }
        if needs_pin {
            self.pin(tx);
        }
    }

    /// Puts a transfer on the wire.
    #[inline]
    pub(super) fn launch(&mut self, tx: Tx) {
        self.set_stage(tx, Stage::Sent);
        let transfer = &mut self.transfers[tx];
        if transfer.protocol == Protocol::Direct {
            return self.perform_directly(tx);
        }
        let (link, level, bytes, delay) = (
            transfer.link,
            transfer.level,
            transfer.bytes_on_wire(),
            transfer.delay,
        );
        transfer.is_acknowledged = level <= Level::Sent;
        self.endpoints[transfer.to].incoming += 1;
        self.links[link].unread_bytes += bytes as u64;
        self.send(link, Word::Operation(tx), bytes, delay);
        if self.transfers[tx].protocol == Protocol::EarlyFetch {
            return self.fetch_early(tx);
        }
        match level {
            Level::Posted => self.complete(tx, None),
            Level::Sent => self.hand_to_self(link.reverse(), Word::Sent(tx)),
            _ => {}
        }
    }
}

/// The flags by which a completion says what kind of operation it is for.
#[inline]
pub(super) fn kind_flags(kind: OpKind, is_tagged: bool) -> Flags {
    let message = if is_tagged { Flags::TAGGED } else { Flags::MSG };
    match kind {
        OpKind::Send => message | Flags::SEND,
        OpKind::Recv => message | Flags::RECV,
        OpKind::Write => Flags::RMA | Flags::WRITE,
        OpKind::Read => Flags::RMA | Flags::READ,
        OpKind::Atomic => Flags::ATOMIC | Flags::WRITE,
        _ => Flags::ATOMIC | Flags::READ,
    }
}

/// When `fi_cq(3)` lets an operation complete.
#[inline]
fn promised_level(kind: OpKind, flags: Flags, is_datagram: bool) -> Level {
    if flags.intersects(Flags::READ | Flags::DELIVERY_COMPLETE | Flags::MATCH_COMPLETE) {
        Level::Delivered
    } else if is_datagram
        || (flags.contains(Flags::INJECT_COMPLETE) && !flags.contains(Flags::TRANSMIT_COMPLETE))
    {
        Level::Sent
    } else if kind == OpKind::Send {
        Level::Arrived
    } else {
        // Only the target can find a bad key.
        Level::Received
    }
}
