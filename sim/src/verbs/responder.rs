//! The side that a request is addressed to: accepting it, carrying it out, and answering.

use std::net::Ipv6Addr;
use std::rc::Rc;

use muslin_models::device::{LinkLayer, Operation, Transport};
use muslin_verbs::{
    GRH_BYTES, Handle, Sge, access as rights, completed, completion_flag, event, opcode, send_flag,
    state, status, total_length,
};

use super::access::{self, Domain, Span};
use super::{Engine, completion, notes, requester, wire};
use crate::base::Time;
use crate::faults::Stage;
use crate::nic::{Packet, Problem, Receive, Topic, Verdict, Work};
use crate::trace::StepKind;

const PSN_MASK: u32 = (1 << 24) - 1;

/// Why a request is not carried out.
enum Stop {
    /// The target ignores it.
    Drop(Problem),
    Refuse(Verdict),
    /// The requester could not read its own buffers.
    Unsent(requester::Failure),
}

/// How long a code of `min_rnr_timer` stands for: 10 µs, then steps of about √2. Code 0 is the longest.
fn rnr_wait(code: u8) -> Time {
    let tens_of_microseconds = match if code == 0 { 32 } else { u32::from(code) } {
        1 => 1,
        even if even % 2 == 0 => 1 << (even / 2),
        odd => 3 << ((odd - 3) / 2),
    };
    tens_of_microseconds * 10_000_000
}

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

/// The payload, as the requester's adapter reads it now.
fn payload(e: &mut Engine, work: &Work) -> Result<Vec<u8>, Stop> {
    let is_live = e
        .nic
        .qps
        .get(work.qp)
        .is_some_and(|qp| qp.place_of(work).is_some());
    if work.is_inline() || !is_live {
        // A short message has left by the time that its requester can close anything.
        let is_whole = work.snapshot.len() as u64 == work.request.size();
        return is_whole.then(|| work.snapshot.clone()).ok_or(Stop::Drop(
            Topic::Unreachable.because("its queue pair was closed before all of it had left"),
        ));
    }
    let spans = requester::local_spans(e, work).map_err(Stop::Unsent)?;
    let bytes = access::gather(e, work.caller.rank, &spans, work.caller);
    if !bytes.starts_with(&work.snapshot) {
        let offset = bytes
            .iter()
            .zip(&work.snapshot)
            .take_while(|(now, then)| now == then)
            .count();
        notes::of_work(
            e,
            work,
            Topic::BufferReused,
            &format!("had its buffer changed, at offset {offset}, before the adapter had read it"),
        );
    }
    Ok(bytes)
}

/// Refuses a request for good. A connection's target then breaks too, with this asynchronous event.
fn refuse(
    e: &mut Engine,
    work: &Work,
    handle: Handle,
    (status, event): (u32, Option<u32>),
    problem: Problem,
) -> Stop {
    if work.transport == Transport::Rc {
        if let Some(event) = event {
            completion::raise(e, e.nic.qps[handle].context, event, handle);
        }
        completion::break_qp(
            e,
            handle,
            &format!(
                "it refused a {} of rank {}'s",
                work.request.name(),
                work.caller.rank
            ),
        );
    }
    Stop::Refuse(Verdict::Failed(status, problem))
}

/// Where the remote buffer of a write, read or atomic lies. An empty one needs no key.
fn remote_span(e: &mut Engine, work: &Work, handle: Handle, right: u32) -> Result<Span, Stop> {
    let (qp, request) = (&e.nic.qps[handle], &work.request);
    let (domain, rank) = (
        Domain {
            adapter: qp.adapter,
            pd: qp.spec.pd,
            rank: qp.rank(),
        },
        qp.rank(),
    );
    let invalid = |topic: Topic, why: String| {
        Err((
            (status::REM_INV_REQ_ERR, Some(event::QP_REQ_ERR)),
            topic.because(why),
        ))
    };
    let result = if work.transport.is_connected() && qp.attr.qp_access_flags & right == 0 {
        invalid(
            Topic::RemoteKey,
            format!(
                "rank {rank}'s queue pair lacks {} in its qp_access_flags",
                rights::name(right)
            ),
        )
    } else if work.transport == Transport::Rc
        && request.fetches()
        && qp.attr.max_dest_rd_atomic == 0
    {
        invalid(
            Topic::BadValue,
            format!(
                "rank {rank}'s queue pair takes no reads or atomics: its max_dest_rd_atomic, or responder_resources, is 0"
            ),
        )
    } else if e.nic.behaviour.needs_reverse_address
        && !e
            .nic
            .address_numbers
            .contains_key(&(domain.pd, Some(work.from.0)))
    {
        Err((
            (status::REM_OP_ERR, None),
            Topic::Unreachable.because(format!(
                "rank {rank} has no address handle for the requester"
            )),
        ))
    } else if request.size() == 0 {
        Ok(Span::default())
    } else {
        let sge = Sge {
            addr: request.remote_addr,
            length: request.size() as u32,
            lkey: request.rkey,
        };
        match access::translate(e, domain, sge, right) {
            Ok(span) if request.is_atomic() && span.address % 8 != 0 => invalid(
                Topic::BadRequest,
                "an atomic's remote address must be a multiple of 8".into(),
            ),
            result => {
                result.map_err(|why| ((status::REM_ACCESS_ERR, Some(event::QP_ACCESS_ERR)), why))
            }
        }
    };
    result.map_err(|(outcome, problem)| refuse(e, work, handle, outcome, problem))
}

/// Fails unless a receive is posted.
fn expect_receive(e: &Engine, work: &Work, handle: Handle) -> Result<(), Stop> {
    let qp = &e.nic.qps[handle];
    if !e.nic.receive_queues[qp.receive_queue].receives.is_empty() {
        return Ok(());
    }
    // SRD's users rely on this refusal for flow control, and it has no timer to set.
    let (topic, code) = if work.transport == Transport::Srd {
        (Topic::Backpressure, 7)
    } else {
        (Topic::NoReceive, qp.attr.min_rnr_timer)
    };
    let problem = topic.because(format!("rank {} had no receive posted", qp.rank()));
    Err(Stop::Refuse(Verdict::NotReady {
        queue: qp.receive_queue,
        wait: rnr_wait(code),
        problem,
    }))
}

fn take_receive(e: &mut Engine, work: &Work, handle: Handle) -> Receive {
    let key = e.nic.qps[handle].receive_queue;
    let queue = &mut e.nic.receive_queues[key];
    let receive = queue.receives.pop_front().expect("a receive is posted");
    if queue.receives.len() < queue.attr.srq_limit as usize {
        queue.attr.srq_limit = 0;
        completion::raise(e, e.nic.qps[handle].context, event::SRQ_LIMIT_REACHED, key);
    }
    if !receive.is_shown {
        notes::begin_receive(e, &receive);
    }
    notes::step(e, work.serial, StepKind::Matched, "");
    notes::step(e, receive.serial, StepKind::Matched, "");
    if let Some(recorder) = &mut e.history.recorder {
        recorder.pair(work.serial, receive.serial);
    }
    receive
}

/// The header before a datagram, if it has one. On RoCE over IPv4 that is an IP header, at the end.
fn global_route_header(e: &Engine, work: &Work) -> Option<[u8; GRH_BYTES]> {
    const UDP: u8 = 17;
    const INFINIBAND: u8 = 0x1b;
    let route = work
        .path
        .filter(|it| it.is_global != 0 && e.nic.device.identity.link_layer != LinkLayer::Efa)?
        .grh;
    let (source, len) = (
        work.from.0.gid(&e.nic.device, route.sgid_index.into())?,
        (work.request.size() as u16).to_be_bytes(),
    );
    let header = match Ipv6Addr::from(route.dgid).to_ipv4_mapped() {
        Some(to) => [
            &[0; 20][..],
            &[0x45, route.traffic_class],
            &len,
            &[0, 0, 0x40, 0, route.hop_limit, UDP, 0, 0],
            &source[12..],
            &to.octets(),
        ]
        .concat(),
        None => {
            let first =
                6 << 28 | u32::from(route.traffic_class) << 20 | route.flow_label & 0xf_ffff;
            [
                &first.to_be_bytes()[..],
                &len,
                &[INFINIBAND, route.hop_limit],
                &source,
                &route.dgid,
            ]
            .concat()
        }
    };
    header.try_into().ok()
}

/// Writes the target's completion for a send, or for a write with immediate data.
fn announce(
    e: &mut Engine,
    work: &Work,
    handle: Handle,
    receive: Option<&Receive>,
    (byte_len, flags): (u32, u32),
) {
    let (request, qp) = (&work.request, &e.nic.qps[handle]);
    let code = if request.is_send() {
        completed::RECV
    } else {
        completed::RECV_RDMA_WITH_IMM
    };
    let id = receive.map_or((0, work.serial), |it| (it.request.wr_id, it.serial));
    let (mut entry, cq) = (
        completion::entry(e, handle, id, code, status::SUCCESS),
        qp.spec.recv_cq,
    );
    let it = &mut entry.completion;
    (it.wc.byte_len, it.wc.src_qp, it.wc.wc_flags) = (byte_len, work.from.1, flags);
    (it.wc.slid, it.wc.sl) = (
        work.from.0.lid(&e.nic.device),
        work.path.map_or(0, |it| it.sl),
    );
    if e.nic.behaviour.reports_packet_type && flags & completion_flag::GRH != 0 {
        let is_ipv4 =
            |path: muslin_verbs::AhAttr| Ipv6Addr::from(path.grh.dgid).to_ipv4_mapped().is_some();
        it.wc.sl = 1 + u8::from(work.path.is_some_and(is_ipv4));
    }
    if request.has_immediate() {
        (it.wc.imm_data, it.wc.wc_flags) = (request.imm_data, flags | completion_flag::WITH_IMM);
    }
    if e.nic.device.identity.link_layer == LinkLayer::Efa {
        let number = e.nic.address_numbers.get(&(qp.spec.pd, Some(work.from.0)));
        it.wc.slid = number.map_or(u16::MAX, |it| it.0);
        it.sgid = work
            .from
            .0
            .gid(&e.nic.device, 0)
            .filter(|_| number.is_none());
    }
    (it.is_unsolicited, entry.is_solicited) = (receive.is_none(), work.has(send_flag::SOLICITED));
    notes::step(
        e,
        id.1,
        if receive.is_some() {
            StepKind::Completed
        } else {
            StepKind::Announced
        },
        "",
    );
    if completion::write_success(e, cq, entry, work, Stage::TargetEntry)
        && work.transport != Transport::Srd
    {
        completion::break_qp(e, handle, "a fault struck one of its completions");
    }
}

fn receive(e: &mut Engine, work: &Work, handle: Handle) -> Result<(), Stop> {
    expect_receive(e, work, handle)?;
    let bytes = payload(e, work)?;
    let (receive, qp) = (take_receive(e, work, handle), &e.nic.qps[handle]);
    let domain = Domain {
        adapter: qp.adapter,
        pd: e.nic.receive_queues[qp.receive_queue].pd,
        rank: qp.rank(),
    };
    let skip = if work.transport == Transport::Ud {
        GRH_BYTES
    } else {
        0
    };
    let (len, room) = (
        (skip + bytes.len()) as u64,
        total_length(&receive.request.sges),
    );
    let spans = match len <= room {
        true => access::translate_all(e, domain, &receive.request.sges, len, rights::LOCAL_WRITE)
            .map_err(|it| (status::LOC_PROT_ERR, status::REM_OP_ERR, it)),
        false => Err((
            status::LOC_LEN_ERR,
            status::REM_INV_REQ_ERR,
            Topic::ShortReceive.because(format!(
                "it has room for {room} bytes, and the message needs {len}"
            )),
        )),
    };
    let spans = spans.map_err(|(mut own, mut theirs, Problem { topic, why })| {
        if e.nic.behaviour.calls_bad_receives_malformed {
            (own, theirs) = (status::LOC_QP_OP_ERR, status::REM_OP_ERR);
        }
        completion::fail_receive(e, handle, &receive, own);
        if work.transport != Transport::Srd {
            completion::break_qp(e, handle, "a receive of its own failed");
        }
        let why = format!(
            "rank {}'s receive{} failed with {}, since {why}",
            domain.rank,
            notes::at(e, receive.caller),
            status::name(own)
        );
        Stop::Refuse(Verdict::Failed(theirs, topic.because(why)))
    })?;
    let header = global_route_header(e, work).filter(|_| skip > 0);
    if let Some(header) = &header {
        access::scatter(e, domain.rank, &spans, (0, header), receive.caller);
    }
    access::scatter(e, domain.rank, &spans, (skip, &bytes), receive.caller);
    announce(
        e,
        work,
        handle,
        Some(&receive),
        (len as u32, header.map_or(0, |_| completion_flag::GRH)),
    );
    Ok(())
}

fn write(e: &mut Engine, work: &Work, handle: Handle) -> Result<(), Stop> {
    let needs_receive =
        work.request.has_immediate() && !e.nic.qps[handle].spec.takes_unsolicited_writes;
    if needs_receive {
        expect_receive(e, work, handle)?;
    }
    let bytes = payload(e, work)?;
    let (span, rank) = (
        remote_span(e, work, handle, rights::REMOTE_WRITE)?,
        e.nic.qps[handle].rank(),
    );
    access::scatter(e, rank, &[span], (0, &bytes), work.caller);
    e.ranks.wake(rank);
    if work.request.has_immediate() {
        let receive = needs_receive.then(|| take_receive(e, work, handle));
        announce(e, work, handle, receive.as_ref(), (bytes.len() as u32, 0));
    }
    Ok(())
}

/// Carries out a read or an atomic, and returns what it found.
fn fetch(e: &mut Engine, work: &Work, handle: Handle) -> Result<Vec<u8>, Stop> {
    let (request, rank) = (&work.request, e.nic.qps[handle].rank());
    let span = remote_span(
        e,
        work,
        handle,
        if request.is_atomic() {
            rights::REMOTE_ATOMIC
        } else {
            rights::REMOTE_READ
        },
    )?;
    let bytes = access::gather(e, rank, &[span], work.caller);
    if let Some(found) = bytes
        .first_chunk()
        .map(|it| u64::from_le_bytes(*it))
        .filter(|_| request.is_atomic())
    {
        let value = match request.opcode {
            opcode::ATOMIC_FETCH_AND_ADD => found.wrapping_add(request.compare_add),
            _ if found == request.compare_add => request.swap,
            _ => found,
        };
        work.result.set(Some(found));
        if value != found {
            access::scatter(e, rank, &[span], (0, &value.to_le_bytes()), work.caller);
            e.history.limiter.count_delivery();
            e.ranks.wake(rank);
        }
    }
    Ok(bytes)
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

#[cfg(test)]
mod tests {
    use super::*;

    /// As the table in ibv_modify_qp's documentation has them.
    #[test]
    fn rnr_timers_have_their_published_lengths() {
        let microseconds = [0, 1, 2, 3, 12, 13, 31].map(|code| rnr_wait(code) / 1_000_000);
        assert_eq!(microseconds, [655_360, 10, 20, 30, 640, 960, 491_520]);
    }
}
