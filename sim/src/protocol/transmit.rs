//! Posting a transfer: the rules, then the limits, then the faults, and then its acceptance.

use muslin_models::rules::{
    AfterBreak, ClauseFilter, Connect, EndpointQueue, Fact, Facts, Kill, Level, Per, RuleId,
    WhenEmpty,
};
use muslin_transport::{Code, Error, Flags, OpKind, Result};

use super::completion::complete;
use super::record::{again, audit, end_call, note_freedom, record_on_draft, set_stage};
use super::situation::surroundings;
use super::{connection, entries, launch, lookup, payload, pooling, wire};
use crate::base::{LinkKey, Origin, TRANSMIT, Tx};
use crate::channel::State;
use crate::endpoint::Reason;
use crate::ledger::{Post, Stage, Transfer, Window};
use crate::memory::{atomics, copy_of};
use crate::parts::Parts;
use crate::policy::{Claim, Effect, End, PostDecision, Profile, decide};

#[inline(always)]
pub fn post(p: &mut Parts, origin: &Origin, post: &Post, of_buffers: Facts) -> Result {
    let key = lookup::route(p, origin.ep, post.peer, post.call)?;
    let profile = p.endpoints[origin.ep].profile.clone();
    let (mut it, mut decision) = (
        draft(p, origin, key, post, of_buffers),
        PostDecision::default(),
    );
    let applicable = profile.of(it.kind);
    let filter = match &applicable.at_post_with_room {
        Some(fewer) if p.policy.pools.have_room(&applicable.pools, &(&it).into()) => fewer,
        _ => &applicable.at_post,
    };
    if !filter.candidates(it.facts, it.flags, it.size).is_empty() {
        apply_rules(p, filter, &mut it, &mut decision)?;
    }
    match &mut decision.end {
        // A socket reports its reset ahead of any other error.
        Some((End::Fail(code), _)) => *code = p.channels.report_reset(key).unwrap_or(*code),
        Some(_) => {}
        None => decision.end = admit(p, &profile, &it, post, decision.is_unchecked)?,
    }
    if decision.extra.is_some()
        || !decision.effects.is_empty()
        || p.policy.faults.may_strike_transfers()
    {
        report_and_strike(p, &mut it, &mut decision);
    }
    accept(p, &profile, it, post, &decision);
    Ok(())
}

/// A transfer as the man pages would have it.
#[inline(always)]
fn draft(p: &mut Parts, origin: &Origin, key: LinkKey, post: &Post, of_buffers: Facts) -> Transfer {
    let (endpoint, link, size) = (&p.endpoints[origin.ep], &p.channels[key], post.size());
    let (flags, facts) = endpoint.describe_transfer(post, size);
    let is_up = link.state == State::Up
        || (link.state == State::Idle && endpoint.profile.settings.connect == Connect::None);
    let is_stranger =
        endpoint.profile.rules.asks_for_strangers() && lookup::is_from_stranger(p, key);
    let facts = (facts.union(link.facts).with(Fact::Unconnected, !is_up))
        .with(Fact::Stranger, is_stranger)
        .union(of_buffers);
    let mut it = Transfer::new(
        *origin,
        post.kind,
        (flags, facts),
        (key, link.to, link.epoch),
    );
    (it.tag, it.data) = (
        post.tag.unwrap_or(0),
        post.data.unwrap_or(0) & endpoint.profile.data_mask,
    );
    (it.size, it.local) = (size, copy_of(post.local));
    if post.kind != OpKind::Send {
        it.extras = Some(p.ledger.extras_for(post));
    }
    it
}

#[inline(never)]
fn apply_rules(
    p: &mut Parts,
    filter: &ClauseFilter,
    it: &mut Transfer,
    decision: &mut PostDecision,
) -> Result {
    decide::on_post(&mut p.policy.rules, filter, it, decision, |it| {
        surroundings!(p).of_transfer(it)
    });
    decision.effects.retain(|(_, rule)| {
        let is_mechanism = p.rule(*rule).is_mechanism;
        note_freedom(p, is_mechanism.then_some(*rule), &it.origin);
        !is_mechanism
    });
    end_call(p, decision.call, &it.origin, Some(it.to)).inspect_err(|_| {
        decision
            .extra
            .into_iter()
            .for_each(|(status, rule)| entries::report_extra(p, it, status, rule));
    })
}

/// Reports what the rules did to a post that is accepted, and lets faults strike it.
#[inline(never)]
fn report_and_strike(p: &mut Parts, it: &mut Transfer, decision: &mut PostDecision) {
    if let Some((status, rule)) = decision.extra {
        entries::report_extra(p, it, status, rule);
    }
    if p.policy.faults.may_strike_transfers() {
        p.policy
            .faults
            .strike_transfer(it, p.endpoints[it.to].rank, p.net.now(), decision);
    }
    for &(effect, rule) in &decision.effects {
        record_on_draft(p, it, effect, Some(rule));
    }
}

/// The checks and limits of a correct provider. Returns the error, if any, that an accepted post
/// then fails with.
#[inline(always)]
fn admit(
    p: &mut Parts,
    profile: &Profile,
    it: &Transfer,
    post: &Post,
    is_unchecked: bool,
) -> Result<Option<(End, Option<RuleId>)>> {
    let is_simple = post.local.len() <= 1 && post.remote.len() <= 1 && post.atomic.is_none();
    if (!is_simple || it.facts.has(Fact::Oversize) || it.size as u64 > profile.info.max_msg_size)
        && !is_unchecked
    {
        check_sizes(profile, it, post)?;
    }
    let (settings, peer, link) = (&profile.settings, Some(it.to), &p.channels[it.link]);
    if (link.state != State::Up || link.reset.is_some())
        && let Some(end) = admit_unconnected(p, profile, it)?
    {
        return Ok(Some(end));
    }
    if it.facts.has(Fact::QueueFull) {
        return Err(again(
            p,
            &it.origin,
            peer,
            Reason::TransmitQueueFull,
            settings.causes.tx_limit,
        ));
    }
    let (pools, claim) = (&mut p.policy.pools, Claim::from(it));
    if let Some(pool) = pools.first_empty(&profile.of(it.kind).pools, &claim, WhenEmpty::Eagain) {
        pools.wait(pool, &claim, it.origin.rank());
        let rule = pools.rule_to_blame(pool, &claim);
        let reason = match pool.per {
            Per::Endpoint if pool.is_replenished() => Reason::NeedsProgress,
            per => Reason::PoolEmpty(per),
        };
        return Err(again(p, &it.origin, peer, reason, rule));
    }
    let is_refused = it.facts.has(Fact::Dead)
        && it.facts.has(Fact::Rdm)
        && settings.after_break != AfterBreak::Unnoticed
        && settings.connect != Connect::Refuse;
    Ok(is_refused.then_some((End::Fail(Code::ECONNREFUSED), None)))
}

#[cold]
fn admit_unconnected(
    p: &mut Parts,
    profile: &Profile,
    it: &Transfer,
) -> Result<Option<(End, Option<RuleId>)>> {
    if p.channels[it.link].state == State::Idle {
        pooling::admit_connection(p, it)?;
        connection::connect(p, it.link);
    }
    let (reset, link) = (p.channels.report_reset(it.link), &p.channels[it.link]);
    if link.state == State::Broken || reset.is_some() {
        return Ok(Some((
            End::Fail(reset.unwrap_or(Code::ECANCELED)),
            link.broken_by,
        )));
    }
    if link.state != State::Up && profile.settings.connect == Connect::Refuse {
        let reason = if it.facts.has(Fact::Dead) {
            Reason::PeerClosed
        } else {
            Reason::Connecting
        };
        return Err(again(
            p,
            &it.origin,
            Some(it.to),
            reason,
            profile.settings.causes.connect,
        ));
    }
    Ok(None)
}

#[inline(never)]
fn check_sizes(profile: &Profile, it: &Transfer, post: &Post) -> Result {
    let (info, size) = (&profile.info, it.size);
    let refuse = |code, why| Err(Error::refused(post.call, code, why));
    if it.facts.has(Fact::Oversize) {
        return refuse(
            Code::EINVAL,
            format!(
                "{size} bytes are more than inject_size, {}",
                info.inject_size
            ),
        );
    } else if size as u64 > info.max_msg_size {
        return refuse(
            Code::EMSGSIZE,
            format!(
                "{size} bytes are more than max_msg_size, {}",
                info.max_msg_size
            ),
        );
    } else if post.local.len() > info.iov_limit.max(1) {
        return refuse(
            Code::EINVAL,
            format!(
                "{} buffers are more than iov_limit, {}",
                post.local.len(),
                info.iov_limit
            ),
        );
    } else if post.remote.len() > info.rma_iov_limit.max(1) {
        return refuse(
            Code::EINVAL,
            format!(
                "{} remote buffers are more than rma_iov_limit, {}",
                post.remote.len(),
                info.rma_iov_limit
            ),
        );
    }
    if let Some(atomic) = post.atomic {
        let most = atomics::most_elements(
            post.call,
            post.kind,
            atomic.op,
            atomic.datatype,
            profile.settings.atomic_bytes.0 as usize,
        )?;
        if size / atomic.datatype.size() > most {
            return refuse(Code::EINVAL, format!("it takes at most {most} elements"));
        }
    }
    Ok(())
}

/// From here on, the call has succeeded.
#[inline(always)]
fn accept(
    p: &mut Parts,
    profile: &Profile,
    mut it: Transfer,
    post: &Post,
    decision: &PostDecision,
) {
    let (ep, key, link) = (it.origin.ep, it.link, &p.channels[it.link]);
    let overhead = p.net.overhead(link.route, it.size);
    p.net.set_now(p.ranks.spend(it.origin.rank(), overhead));
    let is_link_free = link.state == State::Up && link.backlog.is_empty();
    let mut may_leave = false;
    match decision.end {
        None => may_leave = choose_protocol(p, profile, &mut it) && is_link_free,
        Some((End::Lose(Effect::Forgotten), rule)) => {
            return record_on_draft(p, &it, Effect::Forgotten, rule);
        }
        Some(_) => {}
    }
    if p.endpoints[ep].unfinished[TRANSMIT] as usize == profile.info.tx_size
        && decision.end.is_none()
    {
        record_on_draft(p, &it, Effect::Overfilled, profile.settings.causes.tx_limit);
    }
    take_resources(p, profile, &mut it, decision);
    let tx = p.ledger.insert_transfer(it);
    if let Some(recorder) = &mut p.history.recorder {
        let it = &p.ledger[tx];
        recorder.begin(
            p.net.now(),
            &it.origin,
            post,
            it.flags,
            Some(p.endpoints[it.to].rank),
        );
    }
    audit(p, |auditor, ledger| {
        auditor.post_transfer(&ledger[tx], post)
    });
    if let Some((end, rule)) = decision.end {
        end_at_post(p, tx, end, rule);
    } else {
        payload::read_at_post(p, tx, post, decision.payload);
        if may_leave {
            launch::launch(p, tx);
        } else {
            p.channels.push_backlog(key, tx);
            launch::drain_backlog(p, key);
        }
    }
    match decision.kill {
        None => {}
        Some((Kill::Sequence, rule)) => p.ledger.extras(tx).ends_sequence = Some(rule),
        Some(kill) => connection::kill(p, tx, key, kill),
    }
}

/// Settles how a transfer travels and when it completes. Returns whether it need wait for nothing.
#[inline(always)]
fn choose_protocol(p: &Parts, profile: &Profile, it: &mut Transfer) -> bool {
    it.settle_protocol();
    if profile.of(it.kind).may_complete_late
        && it.level < Level::Received
        && let Some(pool) = p.policy.pools.first_empty(
            &profile.of(it.kind).pools,
            &Claim::from(&*it),
            WhenEmpty::CompleteLate,
        )
    {
        (it.level, it.paced_by) = (Level::Received, pool.rule);
    }
    if it.bytes_on_wire() as u64 > profile.send_window {
        it.window = Window::Closed;
    }
    it.is_deferred = it.flags.contains(Flags::MORE) && profile.settings.defers_more;
    !it.flags.contains(Flags::FENCE) && it.window == Window::Open && !it.is_deferred
}

/// Takes all that a transfer holds until it completes.
#[inline(always)]
fn take_resources(p: &mut Parts, profile: &Profile, it: &mut Transfer, decision: &PostDecision) {
    p.channels.count_post(it.link);
    p.endpoints.count_post(it.origin.ep, TRANSMIT);
    let level = (
        p.endpoints[it.origin.ep].unfinished[TRANSMIT].into(),
        profile.tx_limit,
    );
    (p.policy.pools.peaks).note_queue(EndpointQueue::Transmit, level, it.origin.ep, &it.origin);
    if let Some(records) = &mut p.endpoints.matching(it.origin.ep).records {
        records.take_for_transfer(it);
    }
    let applicable = profile.of(it.kind);
    if !applicable.pools.is_empty() {
        let taken = decision.pools(applicable.taken);
        let until_progress = applicable.until_progress.at_post.intersection(taken);
        if !until_progress.is_empty() {
            pooling::take_at_post(p, it, until_progress);
        }
        it.pools = applicable.phases_of(taken);
        let claim = Claim::from(&*it);
        p.policy
            .pools
            .take(&applicable.pools, &claim, it.pools.until_complete);
        if let Some((added, rule)) = decision.takes {
            p.policy
                .pools
                .note_taker(&applicable.pools, &claim, added, rule);
        }
    }
}

#[cold]
fn end_at_post(p: &mut Parts, tx: Tx, end: End, rule: Option<RuleId>) {
    match end {
        End::Fail(code) => {
            set_stage(p, tx, Stage::Lost).cause = rule;
            complete(p, tx, Some(code));
        }
        End::Lose(effect) => {
            wire::lose(p, tx, effect, rule);
            let completes_locally = p.ledger[tx].level <= Level::Sent && effect != Effect::Held;
            if completes_locally || effect == Effect::FalseSuccess {
                complete(p, tx, None);
            }
        }
    }
}
