//! Whether a post is accepted: first the rules, and then the limits of the correct core.

use super::connection::{Reason, State};
use super::incidents::Effect;
use super::ledger::{Post, Transfer};
use super::post::{Decisions, End, Quirks, promised_level};
use super::random::{Purpose, Random};
use super::table::Tx;
use super::{Fabric, Memory};
use muslin_models::rules::{
    AfterBreak, CompiledClause, Connect, Edit, Fact, Hold, Kill, Loss, Payload, Point, Protocol,
    RuleId, Value,
};
use muslin_transport::{Code, Error, Result};

impl Transfer {
    /// Applies an edit at the post, and says what that amounts to.
    fn edit(&mut self, edit: &Edit, random: Random) -> Option<Effect> {
        let edited = |value: Option<Value>, old, field| {
            let garbage = || random.draw(self.origin.serial, Purpose::Garbage(field));
            value.map_or(old, |it| {
                it.apply(old, self.size as u64, 0, garbage).unwrap_or(0)
            })
        };
        let flags = edit.apply_to_flags(self.flags);
        let new = (
            flags,
            edited(edit.tag, self.tag, 0),
            edited(edit.data, self.data, 1),
        );
        if new == (self.flags, self.tag, self.data) {
            return None;
        }
        let level = |flags| promised_level(self.kind, flags, self.facts.has(Fact::Dgram));
        if level(flags) != level(self.flags) {
            self.level = level(flags);
        }
        let effect = if new.1 == self.tag {
            Effect::Altered
        } else {
            Effect::Retagged
        };
        (self.flags, self.tag, self.data) = new;
        Some(effect)
    }
}

impl<M: Memory> Fabric<M> {
    pub(super) fn apply_post_rules(
        &mut self,
        tx: Tx,
        decisions: &mut Decisions,
        quirks: &mut Quirks,
    ) -> Result {
        let transfer = &self.transfers[tx];
        let profile = self.endpoints[transfer.origin.ep].profile.clone();
        if profile.rules.asks_for_strangers() {
            self.note_stranger(tx);
        }
        let it = &self.transfers[tx];
        for clause in (profile.at_post(it.kind)).sift(it.facts, it.flags, it.size as u64) {
            let transfer = &self.transfers[tx];
            if !clause.may_match(transfer.facts, transfer.flags, transfer.size as u64) {
                continue;
            }
            let (origin, to) = (transfer.origin, transfer.to);
            if clause.is_plain()
                || self.fires(
                    clause,
                    &self.occasion_of(tx),
                    &origin,
                    Some(to),
                    Point::Post,
                )
            {
                let effect = self.apply_at_post(tx, clause, decisions);
                if clause.is_mechanism && effect == Some(Effect::CompletedEarly) {
                    self.note_freedom(Some(clause.rule), &origin);
                }
                quirks.extend(
                    effect
                        .filter(|_| !clause.is_mechanism)
                        .map(|it| (it, clause.rule)),
                );
                self.apply_to_call(clause, &origin, Some(to))?;
                if clause.then.is_final() {
                    break;
                }
            }
        }
        Ok(())
    }

    pub(super) fn note_stranger(&mut self, tx: Tx) {
        let transfer = &self.transfers[tx];
        let has_av = self.endpoints[transfer.to].av.is_some();
        let is_stranger = has_av && self.source_on(transfer.link).is_none();
        self.transfers[tx].facts = transfer
            .facts
            .without(Fact::Stranger)
            .with(Fact::Stranger, is_stranger);
    }

    fn apply_at_post(
        &mut self,
        tx: Tx,
        clause: &CompiledClause,
        decisions: &mut Decisions,
    ) -> Option<Effect> {
        let (then, rule) = (&*clause.then, clause.rule);
        let transfer = &mut self.transfers[tx];
        let mut effect = (then.edit.as_ref()).and_then(|edit| transfer.edit(edit, self.random));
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
        effect
    }

    /// The checks and limits of the correct core, for a post that no rule has ended.
    #[inline(always)]
    pub(super) fn admit(&mut self, tx: Tx, post: &Post, decisions: &mut Decisions) -> Result {
        if let Some((end, _)) = &mut decisions.end {
            let link = &mut self.links[self.transfers[tx].link];
            if let (End::Fail(code), Some(reset)) = (end, &mut link.reset) {
                // A socket reports its reset once, ahead of any other error.
                *code = std::mem::replace(reset, Code::ENOTCONN);
            }
            return Ok(());
        }
        let transfer = &self.transfers[tx];
        let (link, profile) = (
            &self.links[transfer.link],
            &*self.endpoints[transfer.origin.ep].profile,
        );
        let is_plain = post.local.len() <= 1 && post.remote.len() <= 1 && post.atomic.is_none();
        let is_clear = is_plain
            && !(transfer.facts).has_any(&[Fact::Oversize, Fact::QueueFull, Fact::Dead])
            && transfer.size as u64 <= profile.info.max_msg_size
            && link.is_clear(profile)
            && self.endpoints[link.to].inbox_fill(profile) < profile.inbox_limit;
        if !is_clear {
            decisions.end = self.examine(tx, post, decisions.is_unchecked)?;
        }
        Ok(())
    }

    /// Finds which check or limit stands in the way of a post, if any does, and how that ends it.
    #[inline(never)]
    fn examine(
        &mut self,
        tx: Tx,
        post: &Post,
        is_unchecked: bool,
    ) -> Result<Option<(End, Option<RuleId>)>> {
        if !is_unchecked {
            self.check_sizes(tx, post)?;
        }
        let Transfer {
            origin,
            to,
            link: key,
            facts,
            ..
        } = self.transfers[tx];
        if self.links[key].state == State::Idle {
            self.reach_out(key);
        }
        let (link, profile) = (&self.links[key], &self.endpoints[origin.ep].profile);
        let settings = &profile.settings;
        let is_refused_unconnected = link.state != State::Up && settings.connect == Connect::Refuse;
        let (reason, rule) = if link.state == State::Broken || link.reset.is_some() {
            let (code, rule) = (link.reset.unwrap_or(Code::ECANCELED), link.broken_by);
            // A socket reports its reset once.
            self.links[key].reset = link.reset.map(|_| Code::ENOTCONN);
            return Ok(Some((End::Fail(code), rule)));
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
        } else if link.unfinished >= profile.peer_limit {
            (Reason::PeerQueueFull, settings.causes.peer_limit)
        } else if let Some((_, rule)) = link.exclusive {
            (Reason::Exclusive, Some(rule))
        } else if self.endpoints[to].inbox_fill(profile) >= profile.inbox_limit {
            let rule = settings.causes.inbox_limit;
            let blocked = self.endpoints[to].blocked_senders.get_or_insert_default();
            if !blocked.contains(&origin.serial.rank) {
                blocked.push(origin.serial.rank);
            }
            (Reason::InboxFull, rule)
        } else {
            let is_told = settings.after_break != AfterBreak::Unnoticed
                && settings.connect != Connect::Refuse;
            let is_refused = facts.has(Fact::Dead)
                && is_told
                && !facts.has(Fact::Dgram)
                && !facts.has(Fact::Msg);
            return Ok(is_refused.then_some((End::Fail(Code::ECONNREFUSED), None)));
        };
        Err(self.again(&origin, Some(to), reason, rule))
    }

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
}
