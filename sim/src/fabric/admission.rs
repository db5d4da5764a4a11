//! Whether a post is accepted: first the rules, and then the limits of the correct core.

use super::connection::{Reason, State};
use super::incidents::Effect;
use super::ledger::{Post, Transfer};
use super::post::{Decisions, End, promised_level};
use super::random::Purpose;
use super::table::Tx;
use super::{Fabric, Memory};
use muslin_models::rules::{
    AfterBreak, Armed, Connect, Fact, Hold, Kill, Loss, Payload, Point, Protocol,
};
use muslin_transport::{Code, Error, Result};

impl<M: Memory> Fabric<M> {
    #[inline]
    pub(super) fn apply_post_rules(&mut self, tx: Tx, decisions: &mut Decisions) -> Result {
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
    pub(super) fn admit(&mut self, tx: Tx, post: &Post, decisions: &mut Decisions) -> Result {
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
}
