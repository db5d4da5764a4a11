//! Changing the state and attributes of a queue pair, and the size of a queue.

use muslin_models::device::LinkLayer;
use muslin_verbs::errno::EINVAL;
use muslin_verbs::{Handle, QpAttr, Reply, SrqAttr, event, mask, srq_mask, state};

use super::{Engine, completion, notes, paths, requester, wire};
use crate::nic::{Caller, QueuePair, Result, Topic, transitions};

pub fn describe(e: &Engine, handle: Handle) -> Reply {
    let qp = &e.nic.qps[handle];
    let attr = Box::new(QpAttr {
        cur_qp_state: qp.state(),
        ..qp.attr
    });
    Reply::Qp {
        handle,
        number: qp.address.1,
        attr,
        signals_all: qp.spec.signals_all,
    }
}

/// What is wrong with a step or its mask, if anything.
fn flaw_of_step(qp: &QueuePair, to: u32, bits: u32) -> Option<String> {
    let from = qp.state();
    let step = format!("from {} to {}", state::name(from), state::name(to));
    let Some((required, optional)) = transitions::attributes(qp.transport, from, to) else {
        let because = qp
            .breakage
            .as_ref()
            .map(|why| format!(". It is in that state since {why}"));
        return Some(format!(
            "a queue pair cannot go {step}{}",
            because.unwrap_or_default()
        ));
    };
    let (missing, extra) = (
        required & !bits,
        bits & !(required | optional | mask::STATE),
    );
    let step = format!("going {step} on {}", qp.transport.name());
    match (missing, extra) {
        (0, 0) => None,
        (0, _) => Some(format!(
            "{step} does not take {}",
            transitions::names(extra)
        )),
        _ => Some(format!(
            "{step} needs {} in the mask too",
            transitions::names(missing)
        )),
    }
}

fn flaw_of_values(e: &Engine, from: u32, attr: &QpAttr, bits: u32) -> Option<String> {
    let (identity, limits) = (&e.nic.device.identity, &e.nic.device.limits);
    let largest_mtu = u64::from(identity.mtu.0.ilog2() - 7);
    if bits & mask::ALT_PATH != 0 && identity.link_layer != LinkLayer::Infiniband {
        return Some("only InfiniBand has alternate paths".into());
    } else if bits & mask::PATH_MTU != 0 && (largest_mtu + 1..=5).contains(&attr.path_mtu.into()) {
        return Some(format!(
            "its path_mtu is {} bytes, and the port's active_mtu is {}",
            128 << attr.path_mtu,
            identity.mtu.0
        ));
    }
    let ranges = [
        (
            mask::CUR_STATE,
            "cur_qp_state",
            attr.cur_qp_state,
            from.into()..=from.into(),
        ),
        (mask::PORT, "port_num", attr.port_num.into(), 1..=1),
        (
            mask::PKEY_INDEX,
            "pkey_index",
            attr.pkey_index.into(),
            0..=0,
        ),
        (mask::PATH_MTU, "path_mtu", attr.path_mtu, 1..=largest_mtu),
        (mask::TIMEOUT, "timeout", attr.timeout.into(), 0..=31),
        (
            mask::MAX_QP_RD_ATOMIC,
            "max_rd_atomic",
            attr.max_rd_atomic.into(),
            0..=limits.max_qp_init_rd_atom.0,
        ),
        (
            mask::MAX_DEST_RD_ATOMIC,
            "max_dest_rd_atomic",
            attr.max_dest_rd_atomic.into(),
            0..=limits.max_qp_rd_atom.0,
        ),
    ];
    let (_, name, value, range) = ranges
        .into_iter()
        .find(|(bit, _, value, range)| bits & bit != 0 && !range.contains(&u64::from(*value)))?;
    Some(match range.into_inner() {
        (least, most) if least == most => format!("its {name} is {value}, and must be {most}"),
        (least, most) => format!("its {name} is {value}, and must be from {least} to {most}"),
    })
}

/// Takes the attributes that the mask names. As on hardware, a value loses the bits that its field lacks.
fn copy(to: &mut QpAttr, from: &QpAttr, bits: u32) {
    macro_rules! fields {
        ($($bit:ident $field:ident $(& $width:literal)?),*) => {$(
            if bits & mask::$bit != 0 {
                to.$field = from.$field $(& $width)?;
            }
        )*};
    }
    fields!(
        ACCESS_FLAGS qp_access_flags, PKEY_INDEX pkey_index, PORT port_num, QKEY qkey, AV ah_attr, PATH_MTU path_mtu,
        TIMEOUT timeout, RETRY_CNT retry_cnt & 7, RNR_RETRY rnr_retry & 7, RQ_PSN rq_psn & 0xff_ffff,
        MAX_QP_RD_ATOMIC max_rd_atomic, ALT_PATH alt_ah_attr, MIN_RNR_TIMER min_rnr_timer & 31, SQ_PSN sq_psn & 0xff_ffff,
        MAX_DEST_RD_ATOMIC max_dest_rd_atomic, PATH_MIG_STATE path_mig_state, DEST_QPN dest_qp_num & 0xff_ffff
    );
}

/// Discards a queue pair's requests, and those of its completions that have not been polled.
pub fn reset(e: &mut Engine, handle: Handle) {
    let qp = &mut e.nic.qps[handle];
    let (spec, queue, epoch) = (qp.spec, qp.receive_queue, qp.epoch.wrapping_add(1));
    qp.item = QueuePair {
        epoch,
        ..QueuePair::new(spec, qp.transport, qp.address, queue)
    };
    for cq in [spec.send_cq, spec.recv_cq] {
        e.nic.cqs[cq].entries.retain(|it| it.qp != handle);
    }
    if spec.srq.is_none() {
        e.nic.receive_queues[queue].receives.clear();
    }
    wire::release_waiters(e, queue);
}

pub fn queue_pair(
    e: &mut Engine,
    caller: Caller,
    handle: Handle,
    attr: &QpAttr,
    bits: u32,
) -> Result {
    let qp = e.nic.qps.find(caller, handle)?;
    let (adapter, context, from) = (qp.adapter, qp.context, qp.state());
    let to = if bits & mask::STATE == 0 {
        from
    } else {
        attr.qp_state
    };
    if let Some(why) = flaw_of_step(&e.nic.qps[handle], to, bits) {
        return Err(Topic::Attributes.refusal(EINVAL, why));
    } else if let Some(why) = flaw_of_values(e, from, attr, bits) {
        return Err(Topic::BadValue.refusal(EINVAL, why));
    }
    if bits & mask::AV != 0 {
        e.nic.qps[handle].peer = paths::resolve(e, adapter, &attr.ah_attr, Topic::BadValue)?;
    }
    let qp = &mut e.nic.qps[handle];
    copy(&mut qp.attr, attr, bits);
    match to {
        state::RESET => reset(e, handle),
        state::ERR => completion::break_qp(
            e,
            handle,
            &format!("its owner put it there{}", notes::at(e, caller)),
        ),
        _ => qp.attr.qp_state = to,
    }
    // The call takes long enough for the requests under way to finish, as a rule.
    if (from, to) == (state::RTS, state::SQD)
        && bits & mask::EN_SQD_ASYNC_NOTIFY != 0
        && attr.en_sqd_async_notify != 0
    {
        completion::raise(e, context, event::SQ_DRAINED, handle);
    }
    requester::pump(e, handle);
    Ok(describe(e, handle))
}

/// Fails unless a size lies between `least` and one of the device's limits.
pub fn check_size(what: &str, size: u32, least: u32, (limit, most): (&str, u64)) -> Result<()> {
    let why = match size {
        _ if size < least => format!("its {what} is {size}, and must be at least {least}"),
        _ if u64::from(size) > most => format!(
            "its {what} is {}, and the adapter's {limit} is {most}",
            size as i32
        ),
        _ => return Ok(()),
    };
    Err(Topic::FailedCall.refusal(EINVAL, why))
}

pub fn cq(e: &mut Engine, caller: Caller, handle: Handle, size: u32) -> Result {
    let cq = e.nic.cqs.find(caller, handle)?;
    check_size(
        "cqe",
        size,
        cq.entries.len().max(1) as u32,
        ("max_cqe", e.nic.device.limits.max_cqe.0),
    )?;
    cq.size = e.nic.behaviour.cq_rounding.of(size);
    Ok(Reply::Created {
        handle,
        number: cq.size,
    })
}

pub fn srq(e: &mut Engine, caller: Caller, handle: Handle, wanted: SrqAttr, bits: u32) -> Result {
    let queue = e.nic.receive_queues.find(caller, handle)?;
    let mut attr = Some(queue.attr).filter(|_| queue.is_shared).ok_or(EINVAL)?;
    if bits & srq_mask::MAX_WR != 0 {
        check_size(
            "max_wr",
            wanted.max_wr,
            queue.receives.len().max(1) as u32,
            ("max_srq_wr", e.nic.device.limits.max_srq_wr.0),
        )?;
        attr.max_wr = e.nic.behaviour.queue_rounding.of(wanted.max_wr);
    }
    if bits & srq_mask::LIMIT != 0 {
        check_size(
            "srq_limit",
            wanted.srq_limit,
            0,
            ("max_wr for this queue", attr.max_wr.into()),
        )?;
        attr.srq_limit = wanted.srq_limit;
    }
    queue.attr = attr;
    Ok(Reply::Srq { handle, attr })
}
