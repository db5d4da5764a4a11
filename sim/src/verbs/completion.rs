//! Writing completions and events, polling for them, and the error state that flushes a queue pair.

use muslin_models::device::Operation;
use muslin_models::random::mix;
use muslin_transport::OpKind;
use muslin_verbs::{
    Completion, Event, Handle, MOST_COMPLETIONS, Reply, Wc, completed, event, opcode, state, status,
};

use super::{Engine, notes, wire};
use crate::faults::{Kind, Stage};
use crate::nic::{Caller, Entry, Packet, Receive, Result, Topic, Work};
use crate::trace::StepKind;

/// Gives a context an asynchronous event.
pub fn raise(e: &mut Engine, context: Handle, kind: u32, object: u32) {
    if let Some(it) = e.nic.contexts.get_mut(context) {
        it.push_back(Event::Async { kind, object });
        e.ranks.wake(it.rank());
    }
}

/// A completion with nothing but what every one has.
pub fn entry(
    e: &Engine,
    qp: Handle,
    (wr_id, serial): (u64, muslin_models::random::Serial),
    opcode: u32,
    status: u32,
) -> Entry {
    let codes = &e.nic.behaviour.vendor_errors;
    let vendor_err = if status == status::SUCCESS {
        0
    } else {
        codes.get(status::name(status)).copied().unwrap_or(0)
    };
    let wc = Wc {
        wr_id,
        status,
        opcode,
        vendor_err,
        qp_num: e.nic.qps[qp].address.1,
        ..Wc::default()
    };
    Entry {
        completion: Completion {
            wc,
            ..Completion::default()
        },
        qp,
        freed_slots: 0,
        serial,
        is_solicited: false,
    }
}

pub fn write(e: &mut Engine, handle: Handle, entry: Entry) {
    let Some(cq) = e.nic.cqs.get_mut(handle).filter(|it| !it.has_overrun) else {
        return;
    };
    if cq.entries.len() >= cq.size as usize {
        if !cq.ignores_overrun {
            return overrun(e, handle);
        }
        cq.entries.pop_front();
    }
    cq.entries.push_back(entry);
    e.ranks.wake(cq.rank());
    let is_urgent = entry.is_solicited || entry.completion.wc.status != status::SUCCESS;
    if cq
        .armed
        .take_if(|only_solicited| is_urgent || !*only_solicited)
        .is_some()
        && let Some(channel) = cq.channel
    {
        e.nic.channels[channel].push_back(Event::Completion { cq: handle });
    }
}

fn overrun(e: &mut Engine, handle: Handle) {
    let cq = &mut e.nic.cqs[handle];
    cq.has_overrun = true;
    let (maker, context, size) = (cq.maker, cq.context, cq.size);
    let what = format!(
        "'s CQ overflowed: it has room for {size} completions, and none of those had been polled when another came"
    );
    notes::of_rank(e, maker, Topic::CqOverrun, &what);
    raise(e, context, event::CQ_ERR, handle);
    for qp in e.nic.qps.select(|it| {
        [it.spec.send_cq, it.spec.recv_cq].contains(&handle) && it.state() != state::ERR
    }) {
        raise(e, context, event::QP_FATAL, qp);
        break_qp(e, qp, "its CQ overflowed");
    }
}

/// Writes the completion of a request that went well, unless a fault strikes it. `stage` says whether
/// that is the requester's or the target's. Returns whether a fault has made it an error.
pub fn write_success(
    e: &mut Engine,
    cq: Handle,
    mut entry: Entry,
    work: &Work,
    stage: Stage,
) -> bool {
    let (mut copies, mut delay) = (1, 0);
    if e.policy.faults.may_strike_entries() {
        let (owner, is_own) = (e.nic.cqs[cq].rank() as u32, stage == Stage::Entry);
        let peer = if is_own {
            wire::target_rank(e, work)
        } else {
            Some(work.caller.rank)
        };
        let op = if is_own {
            notes::kind_of(&work.request)
        } else {
            OpKind::Recv
        };
        for kind in [
            Kind::FailedCompletion,
            Kind::LostCompletion,
            Kind::LateCompletion,
            Kind::DoubledCompletion,
        ] {
            let ranks = (owner, peer.map(|it| it as u32));
            let Some(cause) =
                e.policy
                    .faults
                    .strike(kind, (work.serial, stage), ranks, op, e.net.now())
            else {
                continue;
            };
            let what = match kind {
                Kind::FailedCompletion => {
                    let wc = &mut entry.completion.wc;
                    *wc = self::entry(
                        e,
                        entry.qp,
                        (wc.wr_id, entry.serial),
                        wc.opcode,
                        status::GENERAL_ERR,
                    )
                    .completion
                    .wc;
                    "report an error, although the data moved"
                }
                Kind::LostCompletion => {
                    copies = 0;
                    "lost"
                }
                Kind::LateCompletion => {
                    delay = cause.duration;
                    "written late"
                }
                _ => {
                    copies *= 2;
                    "written twice"
                }
            };
            notes::of_fault(
                e,
                work,
                kind,
                &format!("had its completion on rank {owner} {what}"),
            );
        }
    }
    for _ in 0..copies {
        match delay {
            0 => write(e, cq, entry),
            _ => wire::schedule(
                e,
                e.net.now().saturating_add(delay),
                Packet::Entry { cq, entry },
            ),
        }
        entry.freed_slots = 0;
    }
    entry.completion.wc.status != status::SUCCESS
}

/// Ends a send request that has left its queue. Returns whether it has failed.
pub fn complete_send(e: &mut Engine, work: &Work, status: u32) -> bool {
    let (qp, is_well) = (&mut e.nic.qps[work.qp], status == status::SUCCESS);
    let freed_slots = match e.nic.behaviour.frees_slots_unpolled {
        true => {
            qp.used_slots -= 1;
            e.ranks.wake(qp.rank());
            0
        }
        false => std::mem::take(&mut qp.unsignalled_slots) + 1,
    };
    if is_well && !qp.signals(work) {
        qp.unsignalled_slots = freed_slots;
        notes::step(e, work.serial, StepKind::Ended, "");
        return false;
    }
    let (cq, request) = (qp.spec.send_cq, &work.request);
    let code = match Operation::of(request.opcode) {
        Some(Operation::Write) => completed::RDMA_WRITE,
        Some(Operation::Read) if !e.nic.behaviour.reports_reads_as_sends => completed::RDMA_READ,
        _ if request.opcode == opcode::ATOMIC_CMP_AND_SWP => completed::COMP_SWAP,
        Some(Operation::Atomic) => completed::FETCH_ADD,
        _ => completed::SEND,
    };
    let mut entry = Entry {
        freed_slots,
        ..entry(e, work.qp, (request.wr_id, work.serial), code, status)
    };
    if !is_well {
        notes::step(e, work.serial, StepKind::Failed, status::name(status));
        write(e, cq, entry);
        return true;
    }
    entry.completion.wc.byte_len = request.size() as u32;
    notes::step(e, work.serial, StepKind::Completed, "");
    write_success(e, cq, entry, work, Stage::Entry)
}

pub fn fail_receive(e: &mut Engine, qp: Handle, receive: &Receive, status: u32) {
    notes::step(e, receive.serial, StepKind::Failed, status::name(status));
    let entry = entry(
        e,
        qp,
        (receive.request.wr_id, receive.serial),
        completed::RECV,
        status,
    );
    write(e, e.nic.qps[qp].spec.recv_cq, entry);
}

/// Completes all that is in the queues of a queue pair in the error state.
pub fn flush(e: &mut Engine, handle: Handle) {
    let qp = &mut e.nic.qps[handle];
    qp.rewind();
    let queue = qp.receive_queue;
    for slot in std::mem::take(&mut qp.slots) {
        complete_send(e, &slot.work, status::WR_FLUSH_ERR);
    }
    if !e.nic.receive_queues[queue].is_shared {
        for receive in std::mem::take(&mut e.nic.receive_queues[queue].receives) {
            fail_receive(e, handle, &receive, status::WR_FLUSH_ERR);
        }
    }
}

/// Puts a queue pair in the error state. `why` ends a sentence.
pub fn break_qp(e: &mut Engine, handle: Handle, why: &str) {
    let qp = &mut e.nic.qps[handle];
    if std::mem::replace(&mut qp.attr.qp_state, state::ERR) == state::ERR {
        return;
    }
    qp.breakage = Some(why.into());
    let (context, queue) = (qp.context, qp.receive_queue);
    flush(e, handle);
    wire::release_waiters(e, queue);
    if e.nic.receive_queues[queue].is_shared {
        raise(e, context, event::QP_LAST_WQE_REACHED, handle);
    }
}

pub fn poll(e: &mut Engine, caller: Caller, cq: Handle, count: usize) -> Result {
    let cq = e.nic.cqs.find(caller, cq)?;
    let count = count.min(MOST_COMPLETIONS).min(cq.entries.len());
    let taken: Vec<_> = cq.entries.drain(..count).collect();
    let has_more = !cq.entries.is_empty();
    if count > 0 {
        e.net.set_now(e.ranks.spend(caller.rank, e.net.poll_cost()));
    }
    for entry in &taken {
        if let Some(qp) = e.nic.qps.get_mut(entry.qp) {
            qp.used_slots = qp.used_slots.saturating_sub(entry.freed_slots);
        }
        let wc = &entry.completion.wc;
        let told = [wc.status, wc.opcode, wc.byte_len, wc.qp_num, wc.src_qp].map(u64::from);
        e.ranks
            .add_to_digest(caller.rank, told.into_iter().fold(entry.serial.number, mix));
        if let Some(recorder) = &mut e.history.recorder {
            recorder.read(e.net.now(), entry.serial, caller.rank);
        }
    }
    Ok(Reply::Completions {
        entries: taken.iter().map(|it| it.completion).collect(),
        has_more,
    })
}

pub fn notify(e: &mut Engine, caller: Caller, cq: Handle, is_solicited_only: bool) -> Result {
    let cq = e.nic.cqs.find(caller, cq)?;
    cq.armed = Some(is_solicited_only && cq.armed.unwrap_or(true));
    Ok(Reply::Done)
}
