//! What all posts have in common, and `fi_cancel`.

use muslin_models::rules::{Call, Fact, Facts};
use muslin_transport::{Code, EndpointId, Error, Flags, OpKind, Result};

use super::record::{again, record};
use super::{
    call_rules, completion, descriptors, device_memory, launch, lookup, nic_buffers, progress,
    receive, transmit,
};
use crate::base::Origin;
use crate::endpoint::{Batch, Reason};
use crate::faults::Step;
use crate::ledger::Post;
use crate::memory::Segments;
use crate::parts::Parts;
use crate::policy::Effect;

#[inline(never)]
pub fn post(p: &mut Parts, rank: usize, id: EndpointId, post: &Post) -> Result {
    let ep = lookup::endpoint(p, rank, id, post.call)?;
    let endpoint = &p.endpoints[ep];
    if !endpoint.facts.has(Fact::Enabled) {
        return Err(Error::refused(
            post.call,
            Code::EOPBADSTATE,
            "the endpoint is not enabled",
        ));
    }
    let origin = Origin {
        is_receive: post.kind == OpKind::Recv,
        context: post.context,
        ..endpoint.origin(ep, p.ranks.next_serial(rank), post.call, post.place)
    };
    let is_batched = endpoint.profile.settings.defers_more
        && (endpoint.batch.is_some() || post.has_flag(Flags::MORE));
    let has_prefix =
        endpoint.profile.prefix > 0 && matches!(post.kind, OpKind::Send | OpKind::Recv);
    p.enter(rank);
    let (mut buffers, mut trimmed) = (None, None);
    let post = match has_prefix {
        true => trimmed.insert(without_prefix(
            post,
            p.endpoints[ep].profile.prefix,
            &mut buffers,
        )?),
        false => post,
    };
    let result = attempt(p, &origin, post);
    if is_batched {
        batch(p, &origin, post, result.is_ok());
    }
    progress::follow_up(p);
    if let Err(error) = result {
        let route = p.endpoints[ep]
            .last_route
            .filter(|(to, _)| *to == post.peer);
        if !error.is_again() && !origin.is_receive {
            p.history
                .calls
                .explain_failure(None, route.map(|(_, link)| p.channels[link].to));
        }
        return Err(error);
    }
    p.ranks.count_operation(rank);
    p.endpoints.note_acceptance(&origin);
    // A program may peek any number of times while it waits, so peeks count as no advance or step.
    if !post.has_flag(Flags::PEEK) {
        p.ranks.advance(rank);
        p.history
            .limiter
            .count_post(&p.ranks, rank, post.call, post.place);
        if p.policy.faults.notes_steps() {
            note_step(p, &origin, post);
        }
    }
    Ok(())
}

#[inline(always)]
fn attempt(p: &mut Parts, origin: &Origin, post: &Post) -> Result {
    if p.policy.faults.may_refuse() {
        refuse_by_fault(p, origin, post)?;
    }
    if p.inspects_buffers {
        return attempt_inspected(p, origin, post);
    }
    let facts = check_descriptors(p, origin, post, Facts::default())?;
    dispatch(p, origin, post, facts)
}

/// The same for buffers that may be a device's, have no descriptor, or be stale.
#[inline(never)]
fn attempt_inspected(p: &mut Parts, origin: &Origin, post: &Post) -> Result {
    let facts = device_memory::inspect(p, origin, post);
    let facts = check_descriptors(p, origin, post, facts)?;
    let redirected = nic_buffers::of_post(p, origin, post)?;
    let local = redirected.as_deref().unwrap_or(post.local);
    dispatch(p, origin, &Post { local, ..*post }, facts)
}

#[inline(always)]
fn check_descriptors(p: &mut Parts, origin: &Origin, post: &Post, facts: Facts) -> Result<Facts> {
    let needs_descriptors = p.endpoints[origin.ep].profile.demands_descriptors && !post.is_inject;
    let is_bad = needs_descriptors && descriptors::check(p, origin, post, facts)?;
    Ok(facts.with(Fact::BadDescriptor, is_bad))
}

#[inline(always)]
fn dispatch(p: &mut Parts, origin: &Origin, post: &Post, facts: Facts) -> Result {
    let result = match post.kind {
        OpKind::Recv => receive::post(p, origin, post, facts),
        _ => transmit::post(p, origin, post, facts),
    };
    if result.as_ref().is_err_and(Error::is_again)
        && p.endpoints[origin.ep].profile.settings.progress_on_again
    {
        progress::drive(p, origin.ep);
    }
    result
}

/// Under `FI_MSG_PREFIX`, the first bytes of a message's buffer are the provider's.
#[cold]
fn without_prefix<'a>(
    post: &Post<'a>,
    prefix: usize,
    buffers: &'a mut Option<Segments>,
) -> Result<Post<'a>> {
    let too_short = || {
        Error::refused(
            post.call,
            Code::EINVAL,
            "its buffer is shorter than the FI_MSG_PREFIX",
        )
    };
    let local = buffers.insert(Segments::from_slice(post.local));
    if let Some(first) = local.first_mut() {
        first.len = first.len.checked_sub(prefix).ok_or_else(too_short)?;
        first.address = first.address.wrapping_add(prefix as u64);
    }
    let bytes = post
        .bytes
        .map(|bytes| bytes.get(prefix..).ok_or_else(too_short))
        .transpose()?;
    Ok(Post {
        local,
        bytes,
        ..*post
    })
}

#[inline(never)]
fn refuse_by_fault(p: &mut Parts, origin: &Origin, post: &Post) -> Result {
    let link = if origin.is_receive {
        None
    } else {
        Some(lookup::route(p, origin.ep, post.peer, post.call)?)
    };
    let peer = link.map(|link| p.channels[link].to);
    let Some(rule) = p.policy.faults.refuse(
        origin.serial,
        post.kind,
        peer.map(|ep| p.endpoints[ep].rank),
        p.net.now(),
    ) else {
        return Ok(());
    };
    p.ranks.wake(origin.rank());
    record(p, Effect::Refused(Code::EAGAIN), Some(rule), origin, peer);
    Err(again(p, origin, peer, Reason::Rule, Some(rule)))
}

/// Adds a post with `FI_MORE` to its endpoint's batch. Any other post starts the batch, and as
/// `fi_msg(3)` says, so does one that fails.
#[cold]
fn batch(p: &mut Parts, origin: &Origin, post: &Post, is_accepted: bool) {
    let mut links = p
        .endpoints
        .replace_batch(origin.ep, None)
        .map_or_else(Vec::new, |batch| batch.links);
    if is_accepted && post.has_flag(Flags::MORE) {
        let endpoint = &p.endpoints[origin.ep];
        let link = endpoint
            .last_route
            .filter(|_| !origin.is_receive)
            .map(|(_, link)| link);
        links.extend(link.filter(|link| !links.contains(link)));
        let batch = Batch {
            last: *origin,
            last_progress: endpoint.inbox.last_progress(),
            links,
        };
        p.endpoints.replace_batch(origin.ep, Some(batch));
        return;
    }
    for link in links {
        p.channels[link]
            .backlog
            .iter()
            .for_each(|tx| p.ledger[*tx].is_deferred = false);
        launch::drain_backlog(p, link);
    }
}

#[cold]
fn note_step(p: &mut Parts, origin: &Origin, post: &Post) {
    let (rank, route) = (
        origin.rank(),
        p.endpoints[origin.ep]
            .last_route
            .filter(|_| !origin.is_receive),
    );
    let peer = route.map(|(_, link)| p.endpoints[p.channels[link].to].rank);
    let time = p.ranks.clock(rank);
    let (tag, data, flags) = (
        post.tag.unwrap_or(0),
        post.data.unwrap_or(0),
        post.flags.unwrap_or_default(),
    );
    let facts = [
        post.kind as u64,
        peer.map_or(u64::MAX, u64::from),
        post.size() as u64,
        tag,
        data,
        flags.bits(),
        p.ranks[rank].digest,
        time,
    ];
    let step = Step {
        number: origin.serial.number + 1,
        time,
        call: post.call,
        peer,
        site: None,
        mark: 0,
    };
    p.policy.faults.note_step(rank, post.place, step, &facts);
}

/// Only a posted receive can be cancelled. Any other context is ignored.
pub fn cancel(p: &mut Parts, rank: usize, id: EndpointId, context: u64) -> Result {
    let ep = lookup::endpoint(p, rank, id, "fi_cancel")?;
    if call_rules::goes_ahead(
        p,
        call_rules::on_endpoint(p, ep, (Call::Cancel, "fi_cancel")),
    )? && let Some(rx) = p.endpoints.matching(ep).cancel(&p.ledger, context)
    {
        completion::fail_receive(p, rx, Code::ECANCELED);
    }
    Ok(())
}
