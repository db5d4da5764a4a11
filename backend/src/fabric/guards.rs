//! The checks before a post. Each refuses something that a provider may answer with a crash.

use muslin_transport::{Addr, Caps, Code, Error, Flags, Mode, Op, OpKind, Result, Span};

use super::addresses::Av;
use super::endpoints::{Endpoint, Role};
use super::invoker::Invoker;
use super::memory::ARENA;
use super::providers::Quirk;
use super::table::Table;

/// The flags that make a receive search the unexpected messages.
const PROBING: Flags = Flags::PEEK.union(Flags::CLAIM).union(Flags::DISCARD);

#[cold]
fn refuse(op: &Op, code: Code, reason: impl Into<Box<str>>) -> Result {
    Err(Error::refused(op.call(), code, reason))
}

/// `flags` are the operation's own, or else the endpoint's defaults.
#[inline]
pub(super) fn check_post(
    invoker: &Invoker,
    avs: &Table<Av>,
    endpoint: &Endpoint,
    op: &Op,
    flags: Flags,
) -> Result {
    check_state(endpoint, op)?;
    if !endpoint.quirks.has(Quirk::SurvivesMissingCapability) {
        check_capabilities(endpoint.info.caps, op)?;
    }
    check_peer(avs, endpoint, op)?;
    check_sizes(endpoint, op, flags)?;
    if op.flags.is_some() || flags.intersects(PROBING | Flags::MULTI_RECV) {
        check_flags(op, flags)?;
    }
    if !matches!(op.kind, OpKind::Send | OpKind::Recv) {
        check_remote(endpoint, op)?;
        check_atomic(invoker, endpoint, op)?;
    }
    Ok(())
}

#[inline]
fn check_peer(avs: &Table<Av>, endpoint: &Endpoint, op: &Op) -> Result {
    let is_ignored = endpoint.role != Role::Unconnected
        || op.kind == OpKind::Recv
            && (op.peer == Addr::UNSPEC || !endpoint.info.caps.contains(Caps::DIRECTED_RECV));
    if is_ignored {
        return Ok(());
    }
    let av = endpoint.av.and_then(|av| avs.find(av.0));
    let flaw = match av.and_then(|av| av.entries.get(&op.peer)) {
        Some(entry) if !entry.is_blank => return Ok(()),
        Some(_) => "has a blank name: its endpoint has no capability to receive",
        None => "is not in the address vector",
    };
    refuse(op, Code::EINVAL, format!("address {} {flaw}", op.peer))
}

fn check_atomic(invoker: &Invoker, endpoint: &Endpoint, op: &Op) -> Result {
    let Some(atomic) = &op.atomic else {
        return Ok(());
    };
    let limit = endpoint
        .atomic_limit(invoker, op.kind, atomic.op, atomic.datatype)
        .map_err(|error| {
            let reason = format!("the provider has no {} on {}", atomic.op, atomic.datatype);
            Error::refused(op.call(), error.code().unwrap_or(Code::EOPNOTSUPP), reason)
        })?;
    let size = atomic.datatype.size();
    if op.size() / size > limit {
        return refuse(
            op,
            Code::EMSGSIZE,
            format!("such an atomic has at most {limit} elements"),
        );
    }
    // The target's processor faults on a wide atomic that is not aligned.
    if size >= 16 && op.remote().any(|span| span.addr % 16 != 0) {
        return refuse(op, Code::EINVAL, "the target is not aligned to 16 bytes");
    }
    Ok(())
}

#[inline]
fn check_state(endpoint: &Endpoint, op: &Op) -> Result {
    let is_receive = op.kind == OpKind::Recv;
    let is_counter = |object: &_| matches!(object, muslin_transport::Object::Counter(_));
    if !endpoint.is_enabled {
        refuse(op, Code::EOPBADSTATE, "the endpoint is not enabled")
    } else if !is_receive && matches!(endpoint.role, Role::Connector | Role::Acceptor) {
        refuse(op, Code::EOPBADSTATE, "the endpoint is not connected")
    } else if endpoint.cqs[usize::from(is_receive)].is_none()
        && !endpoint.bound.iter().any(is_counter)
    {
        refuse(op, Code::ENOCQ, "no CQ is bound in this direction")
    } else {
        Ok(())
    }
}

/// By `fi_getinfo(3)`, a capability such as `FI_RMA` allows every direction unless some are named.
#[inline]
fn check_capabilities(caps: Caps, op: &Op) -> Result {
    const OF_MESSAGES: Caps = Caps::SEND.union(Caps::RECV);
    const INITIATES: Caps = Caps::READ.union(Caps::WRITE);
    const OF_RMA: Caps = INITIATES.union(Caps::REMOTE_READ).union(Caps::REMOTE_WRITE);
    let message = op.tag.map_or(Caps::MSG, |_| Caps::TAGGED);
    let (primary, direction, directions) = match op.kind {
        OpKind::Send => (message, Caps::SEND, OF_MESSAGES),
        OpKind::Recv => (message, Caps::RECV, OF_MESSAGES),
        OpKind::Write => (Caps::RMA, Caps::WRITE, OF_RMA),
        OpKind::Read => (Caps::RMA, Caps::READ, OF_RMA),
        OpKind::Atomic => (Caps::ATOMIC, Caps::WRITE, OF_RMA),
        _ => (Caps::ATOMIC, INITIATES, OF_RMA),
    };
    let missing = if !caps.contains(primary) {
        primary
    } else if caps.intersects(directions) && !caps.intersects(direction) {
        direction
    } else {
        return Ok(());
    };
    let reason = format!("the endpoint lacks {missing}; add it to the capabilities");
    refuse(op, Code::EOPNOTSUPP, reason)
}

#[inline]
fn check_sizes(endpoint: &Endpoint, op: &Op, flags: Flags) -> Result {
    let (info, size, is_receive) = (&endpoint.info, op.size(), op.kind == OpKind::Recv);
    let prefix = match op.kind {
        OpKind::Send | OpKind::Recv if info.mode.contains(Mode::MSG_PREFIX) => info.prefix_size,
        _ => 0,
    };
    let iov_limit = if is_receive {
        endpoint.rx_iov_limit
    } else {
        info.iov_limit
    };
    let is_inject =
        op.injected().is_some() || flags.contains(Flags::INJECT) && op.kind != OpKind::Read;
    if op.local().len() > iov_limit.max(1) {
        refuse(
            op,
            Code::EINVAL,
            format!("it has more spans than the iov_limit of {iov_limit}"),
        )
    } else if op.local().first().map_or(size, Span::len) < prefix {
        refuse(
            op,
            Code::EINVAL,
            format!("FI_MSG_PREFIX needs {prefix} bytes before the message"),
        )
    } else if is_receive {
        Ok(())
    } else if is_inject && size - prefix > info.inject_size {
        refuse(
            op,
            Code::EINVAL,
            format!(
                "{size} bytes exceed the inject_size of {}",
                info.inject_size
            ),
        )
    } else if (size - prefix) as u64 > info.max_msg_size {
        refuse(
            op,
            Code::EMSGSIZE,
            format!(
                "{size} bytes exceed the max_msg_size of {}",
                info.max_msg_size
            ),
        )
    } else {
        Ok(())
    }
}

fn check_flags(op: &Op, flags: Flags) -> Result {
    let is_receive = op.kind == OpKind::Recv;
    if op.flags.is_some() && !Flags::all().contains(flags) {
        refuse(op, Code::EBADFLAGS, "a flag is unknown to Muslin")
    } else if flags.intersects(PROBING) && !(is_receive && op.tag.is_some() && op.flags.is_some()) {
        refuse(
            op,
            Code::EBADFLAGS,
            "FI_PEEK, FI_CLAIM and FI_DISCARD are flags of fi_trecvmsg",
        )
    } else if flags & PROBING == Flags::DISCARD || flags.contains(PROBING) {
        refuse(
            op,
            Code::EBADFLAGS,
            "FI_DISCARD goes with either FI_PEEK or FI_CLAIM",
        )
    } else if flags.contains(Flags::CLAIM) && op.context.is_none() {
        refuse(op, Code::EINVAL, "FI_CLAIM needs a context")
    } else if is_receive && flags.contains(Flags::MULTI_RECV) && op.local().len() != 1 {
        refuse(op, Code::EINVAL, "FI_MULTI_RECV takes one span")
    } else {
        Ok(())
    }
}

fn check_remote(endpoint: &Endpoint, op: &Op) -> Result {
    let limit = endpoint.info.rma_iov_limit;
    if op.remote().len() > limit.max(1) {
        return refuse(
            op,
            Code::EINVAL,
            format!("it has more remote spans than the rma_iov_limit of {limit}"),
        );
    }
    let is_stray = |span: muslin_transport::RemoteSpan| {
        span.addr < ARENA.start || span.addr.saturating_add(span.len as u64) > ARENA.end
    };
    if endpoint.is_confined && op.remote().any(is_stray) {
        return refuse(
            op,
            Code::EINVAL,
            "the remote address is no region's, and the provider might use it whatever the key",
        );
    }
    Ok(())
}
