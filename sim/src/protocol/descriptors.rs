//! `FI_MR_LOCAL`: every buffer comes with the descriptor of a region that covers it.

use muslin_models::rules::{CompiledClause, Fact, Facts};
use muslin_transport::{Access, Code, Error, Flags, OpKind, Result};

use super::record::accuse;
use crate::base::Origin;
use crate::history::Misuse;
use crate::ledger::Post;
use crate::memory::{Segment, WRITABLE};
use crate::parts::Parts;

/// What is wrong with a buffer's descriptor. Each text continues "has a buffer".
#[derive(Debug, thiserror::Error)]
enum Flaw {
    #[error("with no descriptor")]
    Missing,
    #[error("whose descriptor is not that of an open region")]
    NotOpen,
    #[error("that was registered in another domain")]
    OtherDomain,
    #[error("that does not lie within the region of its descriptor")]
    Outside,
    #[error("that was registered without {0}")]
    Lacks(Access),
}

/// Refuses a post with a bad descriptor, unless a rule says what the provider does with one.
/// Returns whether the post goes on with a bad descriptor.
#[inline(always)]
pub fn check(p: &mut Parts, origin: &Origin, post: &Post, known: Facts) -> Result<bool> {
    match (post.local, post.atomic) {
        ([only], None) if flaw_of(p, origin, only, access_of(post.kind)).is_none() => Ok(false),
        _ => check_all(p, origin, post, known),
    }
}

#[inline(always)]
fn access_of(kind: OpKind) -> Access {
    match kind {
        OpKind::Send => Access::SEND,
        OpKind::Recv => Access::RECV,
        OpKind::Read => Access::READ,
        _ => Access::WRITE,
    }
}

#[inline(never)]
fn check_all(p: &mut Parts, origin: &Origin, post: &Post, known: Facts) -> Result<bool> {
    let Some(flaw) = first_flaw(p, origin, post) else {
        return Ok(false);
    };
    let endpoint = &p.endpoints[origin.ep];
    let (flags, facts) = endpoint.describe(post, post.size());
    let handles_it = |clause: &&CompiledClause| {
        clause.when.is.contains(&Fact::BadDescriptor)
            && clause.may_match(
                facts.union(known).with(Fact::BadDescriptor, true),
                flags,
                post.size() as u64,
            )
    };
    let Some(clause) = endpoint
        .profile
        .of(post.kind)
        .at_post
        .all()
        .iter()
        .find(handles_it)
    else {
        let error = Error::refused(post.call, Code::EINVAL, format!("it {flaw}"));
        accuse(
            p,
            Misuse::BadDescriptor,
            origin,
            flaw + ", and returned FI_EINVAL",
        );
        return Err(error);
    };
    if clause.then.unchecked != Some(true) || endpoint.is_audited() {
        accuse(p, Misuse::BadDescriptor, origin, flaw);
    }
    Ok(true)
}

fn first_flaw(p: &Parts, origin: &Origin, post: &Post) -> Option<String> {
    let info = &p.endpoints[origin.ep].profile.info;
    let has = |defaults, flags| post.flags.unwrap_or(defaults).intersects(flags);
    // No device touches a buffer that is copied during the call, or that is never used.
    let is_spared = match post.kind {
        OpKind::Recv => has(info.rx_flags, Flags::PEEK | Flags::DISCARD),
        OpKind::Read => false,
        _ => has(info.tx_flags, Flags::INJECT),
    };
    let flaw_in = |buffers: &[Segment], access, role, is_used: bool| {
        let mut used = buffers.iter().filter(|it| is_used && it.len > 0);
        used.find_map(|it| flaw_of(p, origin, it, access))
            .map(|flaw| format!("has a {role} {flaw}"))
    };
    let has_operands = post.kind == OpKind::Read || post.sends_bytes();
    flaw_in(
        post.local,
        access_of(post.kind),
        "buffer",
        !is_spared && has_operands,
    )
    .or_else(|| {
        let atomic = post.atomic?;
        flaw_in(
            atomic.compare,
            Access::empty(),
            "compare buffer",
            !is_spared,
        )
        .or_else(|| flaw_in(atomic.result, Access::READ, "result buffer", true))
    })
}

#[inline(always)]
fn flaw_of(p: &Parts, origin: &Origin, buffer: &Segment, access: Access) -> Option<Flaw> {
    let Some(key) = buffer.region else {
        return Some(Flaw::Missing);
    };
    let Some(region) = p.regions.find(origin.rank(), key) else {
        return Some(Flaw::NotOpen);
    };
    let endpoint = &p.endpoints[origin.ep];
    // A real device checks only for write access. The audit checks the exact flags.
    let is_allowed = match endpoint.is_audited() {
        true => region.access.contains(access),
        false => !access.intersects(WRITABLE) || region.access.intersects(WRITABLE),
    };
    if region.domain != endpoint.domain {
        Some(Flaw::OtherDomain)
    } else if !region.holds(buffer.address.wrapping_sub(region.address), buffer.len) {
        Some(Flaw::Outside)
    } else if !is_allowed {
        Some(Flaw::Lacks(access))
    } else {
        None
    }
}
