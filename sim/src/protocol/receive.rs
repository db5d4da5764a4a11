//! Posting a receive, and peeking at, claiming and discarding unexpected messages.

use muslin_models::rules::{Death, EndpointQueue, Fact, Facts, Level, WhenEmpty};
use muslin_transport::{Addr, Caps, Code, Error, Flags, OpKind, Result};

use super::completion::{fail_receive, remove_unexpected, retire_receive, stop_waiting};
use super::matching::{deliver_late, judge_late_match, lose_from_list};
use super::record::{again, audit, die, end_call, note, record, set_stage};
use super::situation::surroundings;
use super::{arrival_rules, entries, lookup, pooling, progress, wire};
use crate::base::{Origin, RECEIVE, Rx, Tx};
use crate::endpoint::{Position, Reason, queue_of};
use crate::ledger::{Post, Receive, Slice, Stage, Transfer};
use crate::memory::copy_of;
use crate::parts::Parts;
use crate::policy::{Claim, Effect, End, PostDecision, UntilProgress, decide};

#[inline(always)]
pub fn post(p: &mut Parts, origin: &Origin, post: &Post, of_buffers: Facts) -> Result {
    let (ep, endpoint) = (origin.ep, &p.endpoints[origin.ep]);
    if endpoint.receiver != ep {
        let why = "the endpoint's receives are posted to its shared receive context";
        return Err(Error::refused(post.call, Code::ENOSYS, why));
    }
    // A claim finds its message by context, and Open MPI leaves its address at 0.
    let is_claim = || post.has_flag(Flags::CLAIM) && !post.has_flag(Flags::PEEK);
    let is_directed = post.peer != Addr::UNSPEC
        && endpoint.profile.info.caps.contains(Caps::DIRECTED_RECV)
        && endpoint.av.is_some()
        && !is_claim();
    let source = if is_directed {
        Some(lookup::peer_at(p, ep, post.peer, post.call)?)
    } else {
        None
    };
    let (flags, facts) = endpoint.describe_receive(post);
    let facts = facts
        .with(Fact::Directed, is_directed)
        .with(Fact::FlowControl, p.channels.awaited_resend(ep).is_some())
        .union(of_buffers);
    let mut it = Receive::new(*origin, (flags, facts), copy_of(post.local));
    (it.tag, it.ignore) = post.tag.map_or((0, 0), |tag| (tag, post.ignore));
    it.source = source;
    let applicable = endpoint.profile.of(OpKind::Recv);
    let has_rules = !applicable
        .at_post
        .candidates(facts, flags, it.size)
        .is_empty();
    let mut failure = None;
    if has_rules
        || facts.has(Fact::QueueFull)
        || post.local.len() > 1
        || !applicable.pools.is_empty()
        || applicable.at_post.asks_for(Fact::Matchable)
    {
        match admit(p, &mut it)? {
            Some(End::Lose(_)) => return Ok(()),
            Some(End::Fail(code)) => failure = Some(code),
            None => {}
        }
    }
    let (flags, rx) = (it.flags, p.ledger.insert_receive(it));
    p.endpoints.count_post(ep, RECEIVE);
    let endpoint = &p.endpoints[ep];
    let level = (
        endpoint.unfinished[RECEIVE].into(),
        endpoint.profile.rx_limit,
    );
    (p.policy.pools.peaks).note_queue(EndpointQueue::Receive, level, ep, origin);
    if let Some(recorder) = &mut p.history.recorder {
        let source = p.ledger[rx].source.map(|source| p.endpoints[source].rank);
        recorder.begin(p.net.now(), origin, post, flags, source);
    }
    audit(p, |auditor, ledger| auditor.post_receive(&ledger[rx], post));
    if p.endpoints[ep].matching.records.is_some() {
        take_record(p, rx);
    }
    let matching = p.endpoints.matching(ep);
    if let Some(code) = failure {
        fail_receive(p, rx, code);
    } else if flags.contains(Flags::TAGGED) && flags.intersects(Flags::PEEK | Flags::CLAIM) {
        return peek_or_claim(p, rx);
    } else if matching.unexpected(queue_of(flags)).is_empty() && matching.relinking().is_none() {
        matching.post(rx, &p.ledger[rx]);
    } else {
        match_unexpected(p, rx);
    }
    Ok(())
}

/// Runs the rules and the limits. Returns how a rule ends a receive that it lets be posted.
#[inline(never)]
fn admit(p: &mut Parts, it: &mut Receive) -> Result<Option<End>> {
    let (origin, source, profile) = (
        it.origin,
        it.source,
        p.endpoints[it.origin.ep].profile.clone(),
    );
    let (applicable, mut decision) = (profile.of(OpKind::Recv), PostDecision::default());
    if !applicable.pools.is_empty() || applicable.at_post.asks_for(Fact::Matchable) {
        it.facts = it.facts.with(Fact::Matchable, message_for(p, it).is_some());
    }
    if applicable.may_evict {
        pooling::evict_for_receive(p, it);
    }
    decide::on_receive(&mut p.policy.rules, &profile, it, &mut decision, |it| {
        surroundings!(p).of_receive(it)
    });
    for &(effect, rule) in &decision.effects {
        note(p, effect, rule, &origin, None);
    }
    end_call(p, decision.call, &origin, source)?;
    if decision.onloads {
        p.endpoints.add_fact(origin.ep, Fact::Onloaded);
    }
    if let Some((end, rule)) = decision.end {
        record(
            p,
            if let End::Lose(effect) = end {
                effect
            } else {
                Effect::Altered
            },
            rule,
            &origin,
            None,
        );
        return Ok(Some(end));
    }
    if it.facts.has(Fact::QueueFull) {
        return Err(again(
            p,
            &origin,
            None,
            Reason::ReceiveQueueFull,
            profile.settings.causes.rx_limit,
        ));
    }
    let (count, limit) = (it.local.len(), profile.info.rx_iov_limit.max(1));
    if it.flags.contains(Flags::MULTI_RECV) && count > 1 {
        return Err(Error::refused(
            origin.call,
            Code::EINVAL,
            format!("{count} buffers are more than the 1 that a multi-receive may have"),
        ));
    } else if count > limit {
        return Err(Error::refused(
            origin.call,
            Code::EINVAL,
            format!("{count} buffers are more than rx_attr->iov_limit, {limit}"),
        ));
    }
    let (pools, taken) = (&mut p.policy.pools, decision.pools(applicable.taken));
    let UntilProgress {
        at_post, at_target, ..
    } = applicable.until_progress;
    it.pools = taken.without(at_post).without(at_target);
    let claim = Claim::from(&*it);
    if let Some(pool) = pools.first_empty(&applicable.pools, &claim, WhenEmpty::Eagain) {
        pools.wait(pool, &claim, origin.rank());
        return Err(again(p, &origin, None, Reason::ReceiveQueueFull, pool.rule));
    }
    pools.take(&applicable.pools, &claim, it.pools);
    let until_progress = taken.intersection(match it.facts.has(Fact::Matchable) {
        true => at_post.union(at_target),
        false => at_post,
    });
    if !until_progress.is_empty() {
        pooling::take_for_receive(p, &origin, until_progress);
    }
    Ok(None)
}

#[cold]
fn take_record(p: &mut Parts, rx: Rx) {
    let Receive {
        origin,
        flags,
        ignore,
        ..
    } = p.ledger[rx];
    // Where masks are left over, a receive takes over the record of a message that waits for it.
    let may_take_over = !p.endpoints[origin.ep].profile.settings.masks_unexpected
        && !flags.contains(Flags::MULTI_RECV);
    if !(may_take_over && find_message(p, rx).is_some())
        && let Some(records) = &mut p.endpoints.matching(origin.ep).records
    {
        let facts = &mut p.ledger[rx].facts;
        *facts = facts.with(Fact::StaleTag, records.take_for_receive(rx, ignore));
    }
}

/// The unexpected message that a receive will get, before that is in the ledger.
fn message_for(p: &mut Parts, it: &Receive) -> Option<(Position, Tx)> {
    let (matching, profile) = p.endpoints.matching_with_profile(it.origin.ep);
    if matching.unexpected(queue_of(it.flags)).is_empty() {
        return None;
    }
    matching.find_message(&p.ledger, it, &profile.settings, |_| false)
}

fn find_message(p: &mut Parts, rx: Rx) -> Option<(Position, Tx)> {
    let (it, sources) = (&p.ledger[rx], &p.channels.sources);
    let address = it
        .source
        .filter(|_| sources.has_addresses())
        .and_then(|source| lookup::addr_of(p, it.origin.ep, source));
    let had_address = |message: &Transfer| {
        address.is_some() && sources.kept_address(message.link.reverse()) == address
    };
    let (matching, profile) = p.endpoints.matching_with_profile(it.origin.ep);
    matching.find_message(&p.ledger, it, &profile.settings, had_address)
}

/// Gives a new receive the unexpected messages that it matches, and posts what is left of it.
#[inline(never)]
fn match_unexpected(p: &mut Parts, rx: Rx) {
    let (origin, is_tagged) = (
        p.ledger[rx].origin,
        p.ledger[rx].flags.contains(Flags::TAGGED),
    );
    while let Some((position, tx)) = find_message(p, rx) {
        if is_tagged {
            p.endpoints.matching(origin.ep).unlink(tx);
        }
        remove_unexpected(p, tx, position);
        let treatment = judge_late_match(p, tx, rx);
        if deliver_late(p, tx, rx, treatment) {
            return;
        }
    }
    if is_tagged {
        walk_to_end(p, &origin);
    }
    p.endpoints.matching(origin.ep).post(rx, &p.ledger[rx]);
}

/// The provider walks its list of tagged messages to the end, and crashes if that dangles.
pub fn walk_to_end(p: &mut Parts, origin: &Origin) {
    let endpoint = &p.endpoints[origin.ep];
    if endpoint
        .matching
        .relinking()
        .is_some_and(|it| it.is_end_dangling())
    {
        let rule = endpoint.profile.settings.causes.claim_unlinks_twice;
        die(
            p,
            (Death::Crash, rule),
            origin.rank(),
            origin.call,
            origin.place,
        );
    }
}

/// `FI_PEEK`, `FI_CLAIM` and `FI_DISCARD`, as `fi_tagged(3)` combines them.
#[inline(never)]
fn peek_or_claim(p: &mut Parts, rx: Rx) -> Result {
    let Receive { origin, flags, .. } = p.ledger[rx];
    let found = if flags.contains(Flags::PEEK) {
        peek(p, rx)
    } else {
        Some(take_claimed(p, rx)?)
    };
    let Some(tx) = found else {
        walk_to_end(p, &origin);
        p.ranks.miss_peek(origin.rank());
        p.history
            .missed_peeks
            .insert(origin.rank(), p.ledger[rx].clone());
        fail_receive(p, rx, Code::ENOMSG);
        return Ok(());
    };
    if !flags.intersects(Flags::PEEK | Flags::DISCARD) {
        let treatment = judge_late_match(p, tx, rx);
        if treatment.is_stopped {
            fail_receive(p, rx, Code::ECANCELED);
            arrival_rules::finish(p, tx, treatment);
            stop_waiting(p, tx);
        } else if !deliver_late(p, tx, rx, treatment) && p.ledger[rx].withdraw() {
            // A claim takes one message, even with `FI_MULTI_RECV`.
            retire_receive(p, rx);
        }
        return Ok(());
    }
    let header = Slice {
        rx,
        offset: 0,
        room: p.ledger[tx].size,
        is_last: true,
        copied: 0,
    };
    entries::report_message(p, tx, &header, None, false);
    if let Some(records) = &mut p.endpoints.matching(origin.ep).records {
        records.copy_header(rx, true);
        if flags.contains(Flags::DISCARD) {
            records.free_message(tx);
        }
    }
    retire_receive(p, rx);
    if flags.contains(Flags::DISCARD) {
        p.ledger[tx].add_fact(Fact::Discarded, true);
        set_stage(p, tx, Stage::Visible);
        wire::acknowledge(p, tx, Level::Delivered);
        stop_waiting(p, tx);
    } else if flags.contains(Flags::CLAIM) {
        p.endpoints.matching(origin.ep).claim(origin.context, tx);
    }
    Ok(())
}

fn peek(p: &mut Parts, rx: Rx) -> Option<Tx> {
    let (ep, flags) = (p.ledger[rx].origin.ep, p.ledger[rx].flags);
    if p.endpoints[ep].profile.settings.progress_on_peek {
        progress::drive(p, ep);
    }
    let (position, tx) = find_message(p, rx)?;
    if flags.intersects(Flags::CLAIM | Flags::DISCARD) {
        p.endpoints.matching(ep).unlink(tx);
        remove_unexpected(p, tx, position);
    }
    Some(tx)
}

fn take_claimed(p: &mut Parts, rx: Rx) -> Result<Tx> {
    let origin = p.ledger[rx].origin;
    let matching = p.endpoints.matching(origin.ep);
    let Some(tx) = matching.take_claimed(origin.context) else {
        retire_receive(p, rx);
        return Err(Error::refused(
            origin.call,
            Code::EINVAL,
            "no peek has claimed a message with this context",
        ));
    };
    matching
        .unlink_again(tx)
        .into_iter()
        .for_each(|lost| lose_from_list(p, lost));
    Ok(tx)
}
