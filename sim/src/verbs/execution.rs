//! What a send, write, read or atomic does at its target, once that has accepted it.

use std::net::Ipv6Addr;

use muslin_models::device::{LinkLayer, Transport};
use muslin_verbs::{
    GRH_BYTES, Handle, Sge, access as rights, completed, completion_flag, event, opcode, send_flag,
    status, total_length,
};

use super::access::{self, Domain, Span};
use super::{Engine, completion, notes, requester};
use crate::base::Time;
use crate::faults::Stage;
use crate::nic::{Problem, Receive, Topic, Verdict, Work};
use crate::trace::StepKind;

/// Why a request is not carried out.
pub(super) enum Stop {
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
pub(super) fn refuse(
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

pub(super) fn receive(e: &mut Engine, work: &Work, handle: Handle) -> Result<(), Stop> {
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

pub(super) fn write(e: &mut Engine, work: &Work, handle: Handle) -> Result<(), Stop> {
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
pub(super) fn fetch(e: &mut Engine, work: &Work, handle: Handle) -> Result<Vec<u8>, Stop> {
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
