//! Receives: posting them, matching them with messages, and filling them.

use muslin_models::rules::{
    CompiledClause, Fact, Facts, Level, Loss, Payload, Point, RxScope, Situation, Value,
};
use muslin_transport::{Addr, Caps, Code, Error, Flags, OpKind, Result};

use super::arrival::Treatment;
use super::connection::Reason;
use super::incidents::Effect;
use super::ledger::{Origin, Post, Receive, Slice, Stage};

use super::memory::{copy_of, total_len};
use super::objects::Endpoint;
use super::table::{Ep, Rx, Tx};
use super::watch::Sight;
use super::{Fabric, Memory};

/// The facts that say how a message fits its receive.
const FIT: [Fact; 7] = [
    Fact::LaterMessage,
    Fact::Truncated,
    Fact::Short,
    Fact::OverHalf,
    Fact::MultiRecv,
    Fact::LastMessage,
    Fact::LastBufferCut,
];

/// Which of an endpoint's two queues an operation with these flags uses.
#[inline]
pub(super) fn queue_of(flags: Flags) -> usize {
    usize::from(flags.contains(Flags::TAGGED))
}

impl Endpoint {
    /// The flags and facts of a receive.
    #[inline(always)]
    pub(super) fn describe_receive(&self, given: Option<Flags>, is_tagged: bool) -> (Flags, Facts) {
        let facts = self.facts.with(Fact::DefaultFlags, given.is_none());
        let given = given.unwrap_or(self.profile.info.rx_flags);
        let queued = match self.profile.settings.rx_limit_scope {
            RxScope::Receives => self.receiving,
            RxScope::EachQueue => self.posted[usize::from(is_tagged)].len() as u64,
            RxScope::WithUnexpected => self.receiving + self.unexpected_count(),
        };
        let facts = (facts.with(Fact::Selective, self.is_selective[1]))
            .with(Fact::Counted, self.counted.contains(Flags::RECV))
            .with(Fact::QueueFull, queued >= self.profile.rx_limit);
        (given | OpKind::Recv.completion_flags(is_tagged), facts)
    }
}

impl<M: Memory> Fabric<M> {
    pub(super) fn post_receive(&mut self, origin: &Origin, post: &Post) -> Result {
        let endpoint = &self.endpoints[origin.ep];
        let profile = &*endpoint.profile;
        let is_directed = post.peer != Addr::UNSPEC
            && profile.info.caps.contains(Caps::DIRECTED_RECV)
            && endpoint.av.is_some()
            // A claim finds its message by context, and Open MPI leaves its address at 0.
            && !(post.flags).is_some_and(|it| it & (Flags::CLAIM | Flags::PEEK) == Flags::CLAIM);
        let source = match is_directed {
            true => Some(self.peer_at(origin.ep, post.peer, post.call)?),
            false => None,
        };
        let (rx, slot) = self.receives.vacancy(Receive::blank);
        let (local, size) = (copy_of(post.local), total_len(post.local));
        let (flags, facts) = endpoint.describe_receive(post.flags, post.tag.is_some());
        let facts = facts.with(Fact::Directed, is_directed);
        *slot = Receive {
            origin: *origin,
            flags,
            facts,
            tag: post.tag.unwrap_or(0),
            ignore: if post.tag.is_some() { post.ignore } else { 0 },
            source,
            local,
            size,
            ..Receive::blank()
        };
        let clauses = (profile.at_post(OpKind::Recv)).sift(facts, flags, size as u64);
        let mut failure = None;
        if !clauses.is_empty() || facts.has(Fact::QueueFull) || post.local.len() > 1 {
            let mut receive = std::mem::replace(slot, Receive::blank());
            match self.admit_receive(&mut receive) {
                Ok(Some(verdict)) => (failure, self.receives[rx]) = (verdict.err(), receive),
                ended => {
                    self.receives.recycle(rx);
                    return ended.map(drop);
                }
            }
        }

        self.endpoints[origin.ep].receiving += 1;
        let receive = &mut self.receives[rx];
        receive.is_live = true;
        let flags = receive.flags;
        self.watch(Sight::PostedReceive(rx, post));
        if self.endpoints[origin.ep].records.is_some() {
            self.take_record_for_receive(rx);
        }
        if let Some(code) = failure {
            self.fail_receive(rx, code);
        } else if flags.contains(Flags::TAGGED) && flags.intersects(Flags::PEEK | Flags::CLAIM) {
            return self.peek_or_claim(rx);
        } else {
            let (endpoint, receive) = (&mut self.endpoints[origin.ep], &self.receives[rx]);
            if endpoint.unexpected[queue_of(flags)].is_empty() && endpoint.relinking.is_none() {
                endpoint.posted[queue_of(flags)].push(receive.tag, receive.ignore, rx);
            } else {
                self.match_receive(rx);
            }
        }
        Ok(())
    }

    /// The rules and the limits. `None` if the receive is forgotten, and else whether it fails.
    #[inline(never)]
    fn admit_receive(&mut self, receive: &mut Receive) -> Result<Option<Result<(), Code>>> {
        let origin = receive.origin;
        let profile = self.endpoints[origin.ep].profile.clone();
        for clause in profile.at_post(OpKind::Recv).all() {
            if !clause.may_match(receive.facts, receive.flags, receive.size as u64) {
                continue;
            }
            let situation = Situation {
                facts: receive.facts,
                flags: receive.flags,
                size: receive.size as u64,
                segments: receive.local.len() as u64,
                tag: receive.tag,
                ..self.occasion_at(origin.ep, receive.source, 1)
            };
            if !self.fires(clause, &situation, &origin, receive.source, Point::Post) {
                continue;
            }
            self.apply_to_call(clause, &origin, receive.source)?;
            self.alter_receive(receive, clause);
            if clause.then.drop == Some(Loss::Operation) {
                self.record(Effect::Forgotten, Some(clause.rule), &origin, None);
                return Ok(None);
            }
            if let Some(code) = clause.then.fail {
                self.record(Effect::Altered, Some(clause.rule), &origin, None);
                return Ok(Some(Err(code)));
            }
        }
        if receive.facts.has(Fact::QueueFull) {
            return Err(self.again(
                &origin,
                None,
                Reason::ReceiveQueueFull,
                profile.settings.causes.rx_limit,
            ));
        }
        let limit = if receive.flags.contains(Flags::MULTI_RECV) {
            1
        } else {
            profile.info.rx_iov_limit.max(1)
        };
        if receive.local.len() > limit {
            let (count, is_multi) = (
                receive.local.len(),
                receive.flags.contains(Flags::MULTI_RECV),
            );
            let why = if is_multi {
                format!("{count} buffers are more than the 1 that a multi-receive may have")
            } else {
                format!("{count} buffers are more than rx_attr->iov_limit, {limit}")
            };
            return Err(Error::refused(origin.call, Code::EINVAL, why));
        }
        Ok(Some(Ok(())))
    }

    fn alter_receive(&mut self, receive: &mut Receive, clause: &CompiledClause) {
        let origin = receive.origin;
        if let Some(edit) = &clause.then.edit {
            let edited = |value: Option<Value>, old: u64| {
                value.map_or(old, |value| value.apply(old, 0, 0, || !old).unwrap_or(0))
            };
            let new = (
                edit.apply_to_flags(receive.flags),
                edited(edit.tag, receive.tag),
                edited(edit.ignore, receive.ignore),
                receive.source.filter(|_| edit.source != Some(Value::None)),
            );
            if new != (receive.flags, receive.tag, receive.ignore, receive.source) {
                let effect = if new.1 == receive.tag {
                    Effect::Altered
                } else {
                    Effect::Retagged
                };
                receive.removed_flags |= receive.flags - new.0;
                (receive.flags, receive.tag, receive.ignore, receive.source) = new;
                self.record_quirk(effect, clause.rule, &origin, None);
            }
        }
        if let Some(cut) = clause.then.cut.filter(|cut| receive.size as u64 > cut.0) {
            receive.size = cut.0 as usize;
            self.record_quirk(Effect::Altered, clause.rule, &origin, None);
        }
    }

    /// Gives a new receive the unexpected messages that it matches, and posts what is left of it.
    #[inline(never)]
    fn match_receive(&mut self, rx: Rx) {
        let Receive {
            origin: Origin { ep, .. },
            flags,
            tag,
            ignore,
            ..
        } = self.receives[rx];
        let relinks = self.endpoints[ep].relinking.is_some() && flags.contains(Flags::TAGGED);
        while let Some((position, tx)) = self.find_message(rx) {
            if relinks {
                self.note_unlinking(tx);
            }
            self.remove_unexpected(ep, queue_of(flags), position);
            let treatment = self.judge_waiting(tx, rx);
            if treatment.is_settled {
                self.give_up_waiting(tx, treatment);
                continue;
            }
            let slice = self.take_room(rx, tx, treatment);
            if slice.is_last {
                return self.deliver_waiting(tx, slice, treatment);
            }
            self.deliver_waiting(tx, slice, treatment);
        }
        if relinks {
            let origin = self.receives[rx].origin;
            self.walk_to_end(&origin);
        }
        self.endpoints[ep].posted[queue_of(flags)].push(tag, ignore, rx);
    }

    /// Notes, for the rules, how an arriving message is about to match.
    #[inline]
    pub(super) fn foresee_match(&mut self, tx: Tx) {
        let it = &self.transfers[tx];
        let sieve = self.endpoints[it.origin.ep].profile.on_arrival(it.kind);
        if sieve.asks_for(&[Fact::Contested]) && self.is_contested(tx) {
            self.transfers[tx].facts = self.transfers[tx].facts.with(Fact::Contested, true);
        }
        match self.find_receive(tx) {
            Some((_, rx)) => self.note_fit(tx, rx),
            None => {
                self.transfers[tx].facts = self.transfers[tx].facts.with(Fact::Unexpected, true)
            }
        }
    }

    #[inline(always)]
    fn note_fit(&mut self, tx: Tx, rx: Rx) {
        let (transfer, receive) = (&mut self.transfers[tx], &self.receives[rx]);
        if transfer.kind != OpKind::Send {
            return;
        }
        let (size, room) = (transfer.size, receive.size - receive.used);
        let is_multi = receive.flags.contains(Flags::MULTI_RECV);
        let min = || self.endpoints[receive.origin.ep].min_multi_recv;
        let is_last_cut =
            || matches!(&transfer.local[..], [_, .., last] if size - room >= last.len);
        transfer.facts = (FIT
            .iter()
            .fold(transfer.facts, |facts, it| facts.without(*it)))
        .with(Fact::Truncated, size > room)
        .with(Fact::Short, size < room)
        .with(Fact::OverHalf, size > room / 2)
        .with(Fact::MultiRecv, is_multi)
        .with(Fact::LaterMessage, receive.used > 0)
        .with(
            Fact::LastMessage,
            !is_multi || size > room || room - size < min(),
        )
        .with(Fact::LastBufferCut, size > room && is_last_cut());
    }

    /// Gives an arriving message its receive, or keeps it until one is posted.
    pub(super) fn match_message(&mut self, tx: Tx, treatment: Treatment) {
        let (to, queue) = (self.transfers[tx].to, queue_of(self.transfers[tx].flags));
        if let Some((position, rx)) = self.find_receive(tx) {
            let slice = self.take_room(rx, tx, treatment);
            if slice.is_last {
                self.endpoints[to].posted[queue].remove(position);
            }
            self.deliver(tx, slice, treatment);
        } else {
            self.keep_unexpected(tx, treatment);
        }
    }

    #[inline(never)]
    fn keep_unexpected(&mut self, tx: Tx, treatment: Treatment) {
        let (to, queue) = (self.transfers[tx].to, queue_of(self.transfers[tx].flags));
        self.set_stage(tx, Stage::Unexpected);
        if self.transfers[tx].level <= Level::Sent {
            self.read_before_completion(tx);
        }
        let transfer = &mut self.transfers[tx];
        transfer.facts = transfer.facts.with(Fact::Unexpected, true);
        transfer.holders += 1;
        self.links[transfer.link].unexpected += 1;
        self.endpoints[to].unexpected[queue].push(transfer.tag, 0, tx);
        match treatment.stall {
            Some(rule) => self.stall(tx, rule, true),
            None => {
                if self.endpoints[to].records.is_some() {
                    self.take_record_for_message(tx);
                }
                self.acknowledge(tx, Level::Received);
                if self.endpoints[to].relinking.is_some() {
                    self.note_linking(tx);
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn take_room(&mut self, rx: Rx, tx: Tx, treatment: Treatment) -> Slice {
        self.note_fit(tx, rx);
        let transfer = &mut self.transfers[tx];
        let size = if transfer.kind == OpKind::Send {
            transfer.size
        } else {
            0
        };
        let receive = &mut self.receives[rx];
        let is_multi = receive.flags.contains(Flags::MULTI_RECV);
        let (offset, mut room) = (receive.used, receive.size - receive.used);
        if is_multi && size > room && treatment.unchecked.is_some() {
            // The room that is left wraps around, so the buffer never fills.
            (receive.used, receive.size) = (offset + size, usize::MAX);
            if transfer.copying == Some(Payload::Overrun) {
                room = size;
                transfer.facts = transfer.facts.without(Fact::Truncated);
            }
            transfer.facts = transfer
                .facts
                .without(Fact::LastMessage)
                .without(Fact::OverHalf);
        } else {
            receive.used += size.min(room);
            let min = || self.endpoints[receive.origin.ep].min_multi_recv;
            receive.is_spent = !is_multi || size > room || receive.size - receive.used < min();
        }
        receive.filling += 1;
        let slice = Slice {
            rx,
            offset,
            room,
            is_last: receive.is_spent,
            copied: size.min(room),
        };
        if is_multi {
            self.note_ignored_minimum(rx);
        }
        slice
    }

    /// A rule that ignored `FI_OPT_MIN_MULTI_RECV` acts only where the option would have mattered.
    #[cold]
    fn note_ignored_minimum(&mut self, rx: Rx) {
        let receive = &self.receives[rx];
        let origin = receive.origin;
        if let Some(&(min, rule)) = self.endpoints[origin.ep].ignored_min_multi_recv.as_deref()
            && receive.is_spent != (receive.size - receive.used < min)
        {
            self.record(Effect::OtherMinimum, Some(rule), &origin, None);
        }
    }

    pub(super) fn remove_unexpected(
        &mut self,
        ep: Ep,
        queue: usize,
        position: super::matching::Position,
    ) {
        let endpoint = &mut self.endpoints[ep];
        endpoint.unexpected[queue].remove(position);
        if endpoint.profile.settings.inbox_holds_unexpected {
            self.unblock_senders(ep);
        }
    }

    /// Runs the rules on a message that has waited, now that they can see how it fits.
    pub(super) fn judge_waiting(&mut self, tx: Tx, rx: Rx) -> Treatment {
        if self.transfers[tx].kind != OpKind::Send {
            return Treatment::default();
        }
        self.note_fit(tx, rx);
        let stall = self.links[self.transfers[tx].link].stall.as_ref();
        let is_pending = stall.is_some_and(|it| self.transfers[it.head].facts.has(Fact::BadAccess));
        let transfer = &mut self.transfers[tx];
        transfer.facts = (transfer.facts)
            .with(Fact::BadAccessPending, is_pending)
            .with(
                Fact::Disconnected,
                self.links[transfer.link.reverse()].is_down_since(transfer),
            );
        let asks_for_fit = |fact: &Fact| {
            FIT.contains(fact) || matches!(fact, Fact::BadAccessPending | Fact::Disconnected)
        };
        self.apply_arrival_rules(tx, |clause| {
            clause.when.is.iter().any(asks_for_fit) && clause.then.hold.is_none()
        })
    }

    pub(super) fn deliver_waiting(&mut self, tx: Tx, slice: Slice, treatment: Treatment) {
        self.deliver(tx, slice, treatment);
        self.give_up_waiting(tx, treatment);
    }

    pub(super) fn give_up_waiting(&mut self, tx: Tx, treatment: Treatment) {
        self.apply_kill(tx, treatment);
        self.stop_waiting(tx);
    }

    /// An unexpected message has been consumed.
    pub(super) fn stop_waiting(&mut self, tx: Tx) {
        let key = self.transfers[tx].link;
        let link = &mut self.links[key];
        link.unexpected -= 1;

        if link.stall.as_ref().is_some_and(|stall| stall.head == tx) {
            self.follow_ups
                .push_back(super::progress::FollowUp::Resume(key, tx));
        }
        self.release(tx);
    }

    pub(super) fn cancel_receives(&mut self, ep: Ep) {
        for queue in std::mem::take(&mut self.endpoints[ep].posted) {
            queue
                .iter()
                .for_each(|(_, rx)| self.fail_receive(rx, Code::ECANCELED));
        }
    }

    /// Ends, with an error, a receive that is in no queue.
    #[cold]
    pub(super) fn fail_receive(&mut self, rx: Rx, code: Code) {
        self.report_receive_error(rx, code);
        self.receives[rx].is_spent = true;
        if self.receives[rx].filling == 0 {
            self.retire_receive(rx);
        }
    }
}
