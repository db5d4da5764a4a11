//! The side that a request is addressed to: accepting it in sequence, and answering.

use std::rc::Rc;

use muslin_models::device::{Operation, Transport};
use muslin_verbs::{Handle, event, opcode, state, status};

use super::execution::{Stop, fetch, receive, refuse, write};
use super::{Engine, completion, notes, requester, wire};
use crate::faults::Stage;
use crate::nic::{Packet, Problem, Topic, Verdict, Work};
use crate::trace::StepKind;

const PSN_MASK: u32 = (1 << 24) - 1;

/// The queue pair that takes a request, or why none does.
fn find_target(e: &Engine, work: &Work) -> Result<Handle, Problem> {
    let Some(adapter) = work.to else {
        let lid = work.path.map_or(0, |it| it.dlid);
        return Err(Topic::BadAddress.because(format!(
            "no port has the address that it was sent to, with LID {lid}"
        )));
    };
    let (number, handle) = (
        work.to_number,
        e.nic.qp_numbers.get(&(adapter, work.to_number)),
    );
    let rank = handle.map_or(work.caller.rank, |it| e.nic.qps[*it].rank());
    if let Some((problem, _)) = wire::outage(e, ((work.from.0, work.caller.rank), (adapter, rank)))
    {
        return Err(problem);
    }
    let Some((handle, qp)) = handle.map(|it| (*it, &e.nic.qps[*it])) else {
        let mut ranks = (0..e.ranks.count()).filter(|rank| e.ranks[*rank].host == adapter.host);
        return Err(Topic::Unreachable.because(match ranks.find(|rank| e.ranks[*rank].has_ended) {
            Some(rank) => format!("its target has no queue pair {number:#x}, and rank {rank} on that host has ended"),
            None if adapter == work.from.0 => format!("its path leads to its own port, which has no queue pair {number:#x}"),
            None => format!("its target has no queue pair {number:#x}, or has destroyed it"),
        }));
    };
    let is_connected = work.transport.is_connected();
    let (topic, flaw) = match qp.state() {
        _ if qp.transport != work.transport => (
            Topic::Mismatch,
            format!("is of type {}", qp.transport.name()),
        ),
        state::ERR => (
            Topic::Unreachable,
            format!(
                "was in the error state, since {}",
                qp.breakage.as_deref().unwrap_or_default()
            ),
        ),
        early @ ..state::RTR => (
            Topic::WrongState,
            format!("was still in {}", state::name(early)),
        ),
        _ if is_connected && qp.peer != Some(work.from.0) => {
            (Topic::BadAddress, "has the address of another port".into())
        }
        _ if !is_connected && qp.attr.qkey != work.request.remote_qkey => {
            // A datagram's qkey is how a program tells a queue pair from an earlier one with its number.
            let topic = if work.caller.is_direct {
                Topic::Mismatch
            } else {
                Topic::Unreachable
            };
            (
                topic,
                format!(
                    "has qkey {:#x}, and not {:#x}",
                    qp.attr.qkey, work.request.remote_qkey
                ),
            )
        }
        _ => return Ok(handle),
    };
    Err(topic.because(format!("rank {rank}'s queue pair {number:#x} {flaw}")))
}

/// Compares a request's sequence number with the one that a connection expects. Returns the answer to
/// one that is not carried out because it has been already.
fn check_sequence(e: &mut Engine, work: &Work, handle: Handle) -> Result<Option<Vec<u8>>, Stop> {
    let qp = &mut e.nic.qps[handle];
    let lead = work.psn.wrapping_sub(qp.attr.rq_psn) & PSN_MASK;
    if work.transport != Transport::Rc || lead == 0 {
        qp.awaits_resend = false;
        return Ok(None);
    }
    let why = format!(
        "its packet sequence number is {:#x}, and rank {} expects {:#x}",
        work.psn,
        qp.rank(),
        qp.attr.rq_psn
    );
    match work.result.get() {
        Some(_) if work.request.opcode == opcode::RDMA_READ => fetch(e, work, handle).map(Some),
        Some(found) => Ok(Some(found.to_le_bytes().into())),
        // One that is behind is taken for a duplicate, and its requester ignores the answer to that.
        None if lead > PSN_MASK / 2 => Err(Stop::Drop(Topic::Mismatch.because(why))),
        None if std::mem::replace(&mut qp.awaits_resend, true) => {
            Err(Stop::Drop(Topic::Mismatch.because(why)))
        }
        None => Err(Stop::Refuse(Verdict::OutOfSequence(
            Topic::Mismatch.because(why),
        ))),
    }
}

/// Each packet but a message's last must have exactly the target's MTU, and none may have more.
/// That is rule C9-92 of the InfiniBand specification, as Linux's `rxe_resp_check_length` has it.
fn check_mtu(e: &mut Engine, work: &Work, handle: Handle) -> Result<(), Stop> {
    let (qp, theirs) = (&e.nic.qps[handle], work.mtu);
    let own = qp.mtu();
    if !work.transport.is_connected() || own == theirs || work.request.size() <= own.min(theirs) {
        return Ok(());
    }
    let why = format!(
        "its queue pair's path_mtu is {theirs} bytes, and rank {}'s is {own}",
        qp.rank()
    );
    let outcome = (status::REM_INV_REQ_ERR, Some(event::QP_REQ_ERR));
    Err(refuse(
        e,
        work,
        handle,
        outcome,
        Topic::Mismatch.because(why),
    ))
}

fn carry_out(e: &mut Engine, work: &Work, handle: Handle) -> Result<Vec<u8>, Stop> {
    if let Some(answer) = check_sequence(e, work, handle)? {
        return Ok(answer);
    } else if work.result.get().is_some() && !work.request.fetches() {
        // SRD delivers once, though its answer was lost.
        return Ok(Vec::new());
    }
    let qp = &mut e.nic.qps[handle];
    if !std::mem::replace(&mut qp.has_received, true)
        && qp.state() == state::RTR
        && work.transport.is_connected()
    {
        completion::raise(e, e.nic.qps[handle].context, event::COMM_EST, handle);
    }
    check_mtu(e, work, handle)?;
    let answer = match Operation::of(work.request.opcode) {
        Some(Operation::Send) => receive(e, work, handle).map(|()| Vec::new()),
        Some(Operation::Write) => write(e, work, handle).map(|()| Vec::new()),
        _ => fetch(e, work, handle),
    }?;
    work.result.set(work.result.get().or(Some(0)));
    e.nic.qps[handle].attr.rq_psn = work.psn.wrapping_add(work.packets) & PSN_MASK;
    if !work.request.fetches() {
        e.history.limiter.count_delivery();
    }
    notes::step(e, work.serial, StepKind::Delivered, "");
    Ok(answer)
}

/// `handle` is the queue pair that answers, if there is one.
fn answer(e: &mut Engine, work: &Rc<Work>, epoch: u32, handle: Option<Handle>, verdict: Verdict) {
    let qp = handle.map(|it| &e.nic.qps[it]);
    let ends = (
        (
            work.to.unwrap_or(work.from.0),
            qp.map_or(work.caller.rank, |it| it.rank()),
        ),
        (work.from.0, work.caller.rank),
    );
    let connected = qp.filter(|_| work.transport.is_connected());
    if let Some(qp) = connected.filter(|it| it.attr.dest_qp_num != work.from.1) {
        let why = format!(
            "rank {} answers to queue pair {:#x}, its dest_qp_num, and this one is {:#x}",
            qp.rank(),
            qp.attr.dest_qp_num,
            work.from.1
        );
        return wire::lose(e, work, epoch, Topic::Mismatch.because(why));
    }
    let (bytes, stage, is_first) = match &verdict {
        Verdict::Done(bytes) if work.request.fetches() => (bytes.len() as u64, Stage::Data, true),
        Verdict::Done(_) => (0, Stage::Ack, true),
        _ => (0, Stage::Ack, false),
    };
    let is_first = is_first && !work.is_answered.replace(true);
    let arrival = wire::arrival(
        e,
        ends,
        bytes,
        (work.serial, stage),
        is_first,
        connected.map_or(0, |it| it.last_answer),
    );
    if let Some(handle) = handle {
        e.nic.qps[handle].last_answer = arrival;
    }
    wire::schedule(
        e,
        arrival,
        Packet::Answer {
            work: work.clone(),
            epoch,
            verdict,
        },
    );
}

pub fn arrive(e: &mut Engine, work: &Rc<Work>, epoch: u32) {
    let handle = match find_target(e, work) {
        Ok(handle) => handle,
        // SRD's adapter answers for a queue pair that it does not have.
        Err(problem)
            if work.transport == Transport::Srd
                && work.to.is_some()
                && !matches!(problem.topic, Topic::Fault(_)) =>
        {
            return answer(
                e,
                work,
                epoch,
                None,
                Verdict::Failed(status::REM_INV_RD_REQ_ERR, problem),
            );
        }
        Err(problem) => return requester::drop_packet(e, work, epoch, problem),
    };
    notes::step(e, work.serial, StepKind::Arrived, "");
    match (carry_out(e, work, handle), work.transport.is_reliable()) {
        (Ok(bytes), true) => answer(e, work, epoch, Some(handle), Verdict::Done(bytes)),
        (Ok(_), false) => requester::finish(e, work, Ok(())),
        (Err(Stop::Unsent(failure)), _) => {
            e.nic.qps[handle].awaits_resend = true;
            requester::finish(e, work, Err(failure));
        }
        (Err(Stop::Refuse(verdict)), true) => {
            e.nic.qps[handle].awaits_resend = true;
            answer(e, work, epoch, Some(handle), verdict);
        }
        (Err(Stop::Refuse(Verdict::NotReady { problem, .. })), false) => {
            requester::drop_packet(e, work, epoch, Topic::Backpressure.because(problem.why));
        }
        (
            Err(
                Stop::Drop(problem)
                | Stop::Refuse(Verdict::Failed(_, problem) | Verdict::OutOfSequence(problem)),
            ),
            _,
        ) => {
            requester::drop_packet(e, work, epoch, problem);
        }
        (Err(Stop::Refuse(Verdict::Done(_))), _) => unreachable!("that is no refusal"),
    }
}
