//! Posting sends and receives.

use std::cell::Cell;
use std::rc::Rc;

use muslin_models::device::{Operation, Transport};
use muslin_verbs::errno::{EINVAL, ENOMEM};
use muslin_verbs::{
    Handle, RecvRequest, Reply, SendRequest, opcode, send_flag, state, total_length,
};

use super::access::{self, Span};
use super::{Engine, completion, notes, requester, wire};
use crate::history::Posting;
use crate::nic::{Caller, Progress, QueuePair, Receive, Refusal, Result, Slot, Topic, Work};

/// How much of a payload is read at the post, to see later whether the program has changed it.
const LONGEST_SNAPSHOT: u64 = 64 << 10;

/// Programs post thousands of receives. One behind so many others enters the timeline when it is taken.
const MOST_SHOWN_RECEIVES: usize = 8;

fn mistake(why: impl Into<String>) -> Refusal {
    Topic::BadRequest.refusal(EINVAL, why)
}

fn check_buffers(count: usize, listed: usize, most: u32) -> Result<()> {
    match count == listed && count <= most as usize {
        true => Ok(()),
        false if count <= most as usize => Err(mistake(format!(
            "its num_sge is {count}, and its sg_list is null"
        ))),
        false => Err(mistake(format!(
            "its num_sge is {}, and the limit for it is {most}",
            count as isize
        ))),
    }
}

fn check_send(e: &Engine, qp: &QueuePair, request: &SendRequest, is_extended: bool) -> Result<()> {
    let (operation, cap, name) = (
        Operation::of(request.opcode),
        qp.spec.cap,
        opcode::name(request.opcode),
    );
    let is_possible = operation.is_some_and(|it| {
        e.nic.device.identity.operations.contains(&it) && carries(qp.transport, it)
    });
    let most_sges = match operation {
        Some(Operation::Read) => cap
            .max_send_sge
            .min(e.nic.device.limits.max_sge_rd.0 as u32),
        _ if request.flags & send_flag::INLINE != 0 => muslin_verbs::MOST_SGES as u32,
        _ => cap.max_send_sge,
    };
    if qp.state() < state::RTS {
        return Err(Topic::WrongState.refusal(
            EINVAL,
            format!("the queue pair is still in {}", state::name(qp.state())),
        ));
    } else if !is_possible {
        return Err(mistake(format!(
            "this adapter's {} queue pairs do not take opcode {} ({name})",
            qp.transport.name(),
            request.opcode
        )));
    } else if is_extended && qp.spec.opcodes & 1 << request.opcode == 0 {
        return Err(mistake(format!(
            "the queue pair was created without {name} in its send_ops_flags"
        )));
    } else if e.nic.behaviour.needs_signalling
        && !qp.spec.signals_all
        && request.flags & send_flag::SIGNALED == 0
    {
        return Err(mistake(
            "this adapter takes only requests with IBV_SEND_SIGNALED",
        ));
    } else if request.flags & send_flag::INLINE != 0 && request.fetches() {
        return Err(mistake("IBV_SEND_INLINE is only for sends and writes"));
    } else if request.flags & send_flag::INLINE != 0 && request.size() > cap.max_inline_data.into()
    {
        return Err(mistake(format!(
            "it has {} bytes inline, and the queue pair's max_inline_data is {}",
            request.size(),
            cap.max_inline_data
        )));
    }
    check_buffers(request.num_sge, request.sges.len(), most_sges)
}

pub fn carries(transport: Transport, operation: Operation) -> bool {
    match operation {
        Operation::Send => true,
        Operation::Write => transport != Transport::Ud,
        Operation::Read => transport.is_reliable(),
        Operation::Atomic => transport == Transport::Rc,
    }
}

fn check_room(qp: &QueuePair, wanted: usize) -> Result<()> {
    let size = qp.spec.cap.max_send_wr;
    if wanted <= (size - qp.used_slots) as usize {
        return Ok(());
    }
    let unfinished = qp.slots.len() as u32;
    let will_complete = qp.used_slots > unfinished + qp.unsignalled_slots
        || qp.slots.iter().any(|it| qp.signals(&it.work));
    Err(match will_complete || qp.used_slots == 0 {
        true => Topic::QueueFull.refusal(ENOMEM, format!(
            "the send queue has {size} slots, of which {unfinished} hold unfinished requests and {} wait for a completion to be polled", qp.used_slots - unfinished)),
        false => Topic::Unsignalled.refusal(ENOMEM, format!(
            "the send queue is full, and none of its {} requests is signalled, so no completion will ever free a slot", qp.used_slots)),
    })
}

/// Whether a fence holds a request back until an earlier read is done, which may fill its buffer.
fn may_await_a_read(qp: &QueuePair, work: &Work) -> bool {
    let mut unsent = qp.slots.range(qp.next_slot..).map(|it| &*it.work);
    let is_fenced = work.has(send_flag::FENCE) || unsent.any(|it| it.has(send_flag::FENCE));
    is_fenced && qp.slots.iter().any(|it| it.work.request.fetches())
}

/// The start of a request's payload. An inline one needs no keys, and is taken whole.
fn snapshot(e: &mut Engine, work: &Work) -> Result<Vec<u8>> {
    let spans = match work.is_inline() {
        true => work
            .request
            .sges
            .iter()
            .map(|it| Span {
                address: it.addr,
                len: it.length as usize,
                region: 0,
            })
            .collect(),
        false if work.request.fetches() || may_await_a_read(&e.nic.qps[work.qp], work) => {
            Vec::new()
        }
        false => requester::local_spans(e, work).unwrap_or_default(),
    };
    let mut bytes = Vec::new();
    for span @ Span { address, len, .. } in spans {
        if span.region != 0 && access::is_stale(e, span) {
            break;
        }
        let (start, len) = (
            bytes.len(),
            len.min(LONGEST_SNAPSHOT as usize - bytes.len()),
        );
        if len > 0 && !e.memory.append(work.caller.rank, address, len, &mut bytes) {
            if work.is_inline() {
                return Err(Topic::BadRequest.refusal(
                    muslin_verbs::errno::EFAULT,
                    "its inline data is at an address that is not mapped",
                ));
            }
            bytes.truncate(start);
            break;
        }
    }
    Ok(bytes)
}

fn describe(work: &Work, peer: Option<u32>) -> Posting {
    let flags = send_flag::NAMES
        .iter()
        .filter(|it| work.has(it.0))
        .map(|it| it.1);
    Posting {
        kind: notes::kind_of(&work.request),
        call: opcode::name(work.request.opcode),
        peer,
        size: work.request.size() as usize,
        tag: None,
        data: work
            .request
            .has_immediate()
            .then(|| u32::from_be(work.request.imm_data).into()),
        flags: Vec::from_iter(flags).join(" | "),
    }
}

fn enqueue(
    e: &mut Engine,
    caller: Caller,
    call: &'static str,
    handle: Handle,
    request: &SendRequest,
) -> Result<()> {
    let qp = &e.nic.qps[handle];
    let mut request = request.clone();
    let (path, to, to_number) = match qp.transport.is_connected() {
        true => (Some(qp.attr.ah_attr), qp.peer, qp.attr.dest_qp_num),
        false => {
            let ah = e
                .nic
                .address_handles
                .get(request.ah)
                .filter(|it| it.pd == qp.spec.pd);
            // A qkey with its top bit set stands for the queue pair's own.
            if request.remote_qkey >> 31 == 1 && qp.transport == Transport::Ud {
                request.remote_qkey = qp.attr.qkey;
            }
            (
                ah.map(|it| it.attr),
                ah.and_then(|it| it.peer),
                request.remote_qpn,
            )
        }
    };
    let (len, mtu) = (request.size(), qp.mtu());
    let mut work = Work {
        request,
        serial: e.ranks.next_serial(caller.rank),
        caller,
        qp: handle,
        transport: qp.transport,
        from: qp.address,
        path,
        to,
        to_number,
        psn: qp.attr.sq_psn,
        packets: len.div_ceil(mtu).max(1) as u32,
        mtu,
        snapshot: Vec::new(),
        result: Cell::new(None),
        is_answered: Cell::new(false),
    };
    work.snapshot = snapshot(e, &work)?;
    let peer = wire::target_rank(e, &work).map(|it| it as u32);
    notes::count(e, caller, call, peer, len);
    notes::begin(e, work.serial, caller, || describe(&work, peer));
    e.history
        .limiter
        .count_post(e.ranks, caller.rank, call, caller.place);
    let qp = &mut e.nic.qps[handle];
    qp.attr.sq_psn = work.psn.wrapping_add(work.packets) & 0xff_ffff;
    qp.used_slots += 1;
    qp.slots.push_back(Slot {
        work: Rc::new(work),
        progress: Progress::Queued,
        obstacle: None,
        rnr_retries: 0,
        retries: 0,
        is_repeat: false,
    });
    Ok(())
}

/// The reply to a list of requests, of which `posted` came before a failure.
fn conclude(
    e: &mut Engine,
    caller: Caller,
    call: &'static str,
    posted: usize,
    result: Result<()>,
) -> Reply {
    let Err(Refusal { errno, problem }) = result else {
        return Reply::Done;
    };
    problem.inspect(|problem| notes::of_call(e, caller, call, errno, problem));
    Reply::Refused { posted, errno }
}

pub fn send(
    e: &mut Engine,
    caller: Caller,
    call: &'static str,
    handle: Handle,
    requests: &[SendRequest],
    batch: Option<usize>,
) -> Result {
    let adapter = e.nic.qps.find(caller, handle)?.adapter;
    if let Some(count) = batch {
        requests
            .iter()
            .try_for_each(|it| check_send(e, &e.nic.qps[handle], it, true))?;
        check_room(&e.nic.qps[handle], count)?;
    }
    let mut posted = 0;
    let result = requests.iter().try_for_each(|request| {
        check_send(e, &e.nic.qps[handle], request, false)?;
        check_room(&e.nic.qps[handle], 1)?;
        enqueue(e, caller, call, handle, request).map(|()| posted += 1)
    });
    if posted > 0 {
        // One doorbell serves the whole list.
        let route = wire::route(e, adapter, adapter);
        let overhead = e.net.overhead(route, requests[0].size() as usize);
        e.net.set_now(e.ranks.spend(caller.rank, overhead));
        match e.nic.qps[handle].state() {
            state::ERR => completion::flush(e, handle),
            _ => requester::pump(e, handle),
        }
    }
    Ok(conclude(e, caller, call, posted, result))
}

pub fn receive(
    e: &mut Engine,
    caller: Caller,
    call: &'static str,
    (handle, is_shared): (Handle, bool),
    requests: &[RecvRequest],
) -> Result {
    let qp_state = match is_shared {
        true => None,
        false => Some(e.nic.qps.find(caller, handle)?.state()),
    };
    if !is_shared && e.nic.qps[handle].spec.srq.is_some() {
        return Err(mistake(
            "the queue pair has a shared receive queue, which takes ibv_post_srq_recv",
        ));
    } else if qp_state == Some(state::RESET) {
        return Err(Topic::WrongState.refusal(EINVAL, "the queue pair is still in IBV_QPS_RESET"));
    }
    let (attr, mut posted) = (e.nic.receive_queues.find(caller, handle)?.attr, 0);
    let result = requests.iter().try_for_each(|request| {
        check_buffers(request.num_sge, request.sges.len(), attr.max_sge)?;
        if e.nic.receive_queues[handle].receives.len() >= attr.max_wr as usize {
            return Err(Topic::QueueFull.refusal(
                ENOMEM,
                format!(
                    "the receive queue already holds its {} receives",
                    attr.max_wr
                ),
            ));
        }
        let size = total_length(&request.sges);
        let serial = notes::count(e, caller, call, None, size);
        let is_shown = e.nic.receive_queues[handle].receives.len() < MOST_SHOWN_RECEIVES;
        let receive = Receive {
            request: request.clone(),
            serial,
            caller,
            call,
            is_shown,
        };
        if is_shown {
            notes::begin_receive(e, &receive);
        }
        e.nic.receive_queues[handle].receives.push_back(receive);
        posted += 1;
        Ok(())
    });
    match qp_state {
        Some(state::ERR) => completion::flush(e, handle),
        _ if posted > 0 => wire::release_waiters(e, handle),
        _ => {}
    }
    Ok(conclude(e, caller, call, posted, result))
}
