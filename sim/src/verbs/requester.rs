//! The side that posted a request: sending it, trying it again, and finishing it.

use std::rc::Rc;

use muslin_models::device::{LinkLayer, Transport};
use muslin_text::counted;
use muslin_verbs::{Handle, access as rights, event, send_flag, state, status};

use super::access::{self, Domain, Span};
use super::{Engine, completion, notes, wire};
use crate::faults::{Kind, Stage};
use crate::nic::{Packet, Problem, Progress, Topic, Verdict, Waiter, Work};
use crate::trace::StepKind;

/// As `rnr_retry`, this means for ever. It is also the most that `retry_cnt` can be.
const MOST_RETRIES: u8 = 7;

pub type Failure = (u32, Problem);

/// Where a request's own buffers lie. Its queue pair must still exist.
pub fn local_spans(e: &Engine, work: &Work) -> Result<Vec<Span>, Failure> {
    let domain = Domain {
        adapter: work.from.0,
        pd: e.nic.qps[work.qp].spec.pd,
        rank: work.caller.rank,
    };
    let right = if work.request.fetches() {
        rights::LOCAL_WRITE
    } else {
        0
    };
    access::translate_all(e, domain, &work.request.sges, u64::MAX, right)
        .map_err(|why| (status::LOC_PROT_ERR, why))
}

/// The errors that the adapter finds as it takes a request from the queue.
fn check(e: &Engine, work: &Work) -> Result<(), Failure> {
    let (device, request, len) = (&e.nic.device, &work.request, work.request.size());
    let (limit, most) = match work.transport {
        Transport::Ud if device.identity.link_layer != LinkLayer::Efa => {
            ("the MTU", device.identity.mtu)
        }
        _ if request.is_send() => ("the adapter's limit", device.limits.max_msg_sz),
        _ => ("the adapter's limit", device.limits.max_rdma_size),
    };
    let mistake = |status, why: String| Err((status, Topic::BadRequest.because(why)));
    if len > most.0 {
        mistake(
            status::LOC_LEN_ERR,
            format!("it is longer than {limit} of {} bytes", most.0),
        )
    } else if request.is_atomic() && len != 8 {
        mistake(
            status::LOC_LEN_ERR,
            "an atomic's buffer must have 8 bytes".into(),
        )
    } else if work.path.is_none() {
        mistake(
            status::LOC_QP_OP_ERR,
            "its address handle is null, has been destroyed, or is of another protection domain"
                .into(),
        )
    } else if work.is_inline() {
        Ok(())
    } else {
        local_spans(e, work).map(drop)
    }
}

/// Sends the queued requests that nothing holds back.
pub fn pump(e: &mut Engine, handle: Handle) {
    loop {
        let qp = &mut e.nic.qps[handle];
        let Some(slot) = qp
            .slots
            .get(qp.next_slot)
            .filter(|_| qp.state() == state::RTS && !qp.is_backing_off)
        else {
            return;
        };
        let (work, place) = (slot.work.clone(), qp.next_slot);
        let most_fetches = match () {
            () if !qp.transport.is_connected() => u32::MAX,
            () if work.has(send_flag::FENCE) => 1,
            () if work.request.fetches() => qp.attr.max_rd_atomic.max(1).into(),
            () => u32::MAX,
        };
        match slot.progress {
            Progress::Finished(status) if status != status::SUCCESS => return,
            Progress::Queued if qp.fetches >= most_fetches => return,
            Progress::Queued => {
                qp.next_slot += 1;
                transmit(e, &work, place);
            }
            _ => qp.next_slot += 1,
        }
    }
}

/// Injects faults into a request's first try. Returns its extra delay, unless a fault has ended the try.
fn strike(e: &mut Engine, work: &Rc<Work>, target: Option<usize>, epoch: u32) -> Option<u64> {
    let (ranks, op) = (
        (work.serial.rank, target.map(|it| it as u32)),
        notes::kind_of(&work.request),
    );
    let mut delay = 0;
    for kind in [
        Kind::FailedOperation,
        Kind::BrokenConnection,
        Kind::LostMessage,
        Kind::LateMessage,
    ] {
        let Some(cause) =
            e.policy
                .faults
                .strike(kind, (work.serial, Stage::Post), ranks, op, e.net.now())
        else {
            continue;
        };
        let struck = |why| Topic::Fault(kind).because(why);
        match kind {
            Kind::FailedOperation => finish(
                e,
                work,
                Err((status::GENERAL_ERR, struck("a fault struck it"))),
            ),
            Kind::BrokenConnection => {
                notes::of_fault(e, work, kind, "was posted as its queue pair broke");
                completion::raise(e, e.nic.qps[work.qp].context, event::QP_FATAL, work.qp);
                completion::break_qp(e, work.qp, "a fault struck it");
            }
            Kind::LostMessage => drop_packet(e, work, epoch, struck("the network lost it")),
            _ => {
                notes::of_fault(e, work, kind, "was delayed");
                delay = cause.duration;
                continue;
            }
        }
        return None;
    }
    Some(delay)
}

fn transmit(e: &mut Engine, work: &Rc<Work>, place: usize) {
    let qp = &mut e.nic.qps[work.qp];
    qp.fetches += u32::from(work.request.fetches());
    let (epoch, after) = (
        qp.epoch,
        if work.transport.is_connected() {
            qp.last_request
        } else {
            0
        },
    );
    let slot = &mut qp.slots[place];
    slot.progress = Progress::Sent;
    let is_first = !std::mem::replace(&mut slot.is_repeat, true);
    match check(e, work) {
        Err((status::LOC_LEN_ERR, why))
            if work.transport == Transport::Ud && e.nic.behaviour.drops_long_datagrams =>
        {
            return drop_packet(e, work, epoch, why);
        }
        Err(failure) => return finish(e, work, Err(failure)),
        Ok(()) => notes::step(e, work.serial, StepKind::Sent, ""),
    }
    let target = wire::target_rank(e, work);
    let may_strike = is_first && e.policy.faults.may_strike_transfers();
    let Some(delay) = (if may_strike {
        strike(e, work, target, epoch)
    } else {
        Some(0)
    }) else {
        return;
    };
    let ends = (
        (work.from.0, work.caller.rank),
        (
            work.to.unwrap_or(work.from.0),
            target.unwrap_or(work.caller.rank),
        ),
    );
    let bytes = if work.request.fetches() {
        0
    } else {
        work.request.size()
    };
    let arrival = wire::arrival(e, ends, bytes, (work.serial, Stage::Post), is_first, after)
        .saturating_add(delay);
    e.nic.qps[work.qp].last_request = arrival;
    wire::schedule(
        e,
        arrival,
        Packet::Request {
            work: work.clone(),
            epoch,
        },
    );
}

/// A request has got nowhere, and nobody tells its requester.
pub fn drop_packet(e: &mut Engine, work: &Rc<Work>, epoch: u32, problem: Problem) {
    if !work.transport.is_reliable() {
        notes::step(e, work.serial, StepKind::Lost, "");
        notes::of_work(
            e,
            work,
            problem.topic,
            &format!(
                "was dropped, which {} does in silence: {}",
                work.transport.name(),
                problem.why
            ),
        );
        return finish(e, work, Ok(()));
    }
    notes::step(
        e,
        work.serial,
        StepKind::Note,
        &format!("gets no answer: {}", problem.why),
    );
    if let Topic::Fault(kind @ Kind::LostMessage) = problem.topic {
        notes::of_fault(e, work, kind, "was lost once");
    }
    wire::lose(e, work, epoch, problem);
}

/// Ends a request, unless its queue pair has already. Completions keep the order of a connection.
pub fn finish(e: &mut Engine, work: &Work, result: Result<(), Failure>) {
    let Some((qp, place)) = e
        .nic
        .qps
        .get_mut(work.qp)
        .and_then(|qp| qp.place_of(work).map(|place| (qp, place)))
    else {
        return;
    };
    let status = result
        .as_ref()
        .map_or_else(|failure| failure.0, |()| status::SUCCESS);
    let before = std::mem::replace(&mut qp.slots[place].progress, Progress::Finished(status));
    qp.fetches -= u32::from(matches!(before, Progress::Sent) && work.request.fetches());
    let is_connected = work.transport.is_connected();
    if let Err((_, problem)) = result {
        // Nothing behind a failed request is sent.
        qp.is_backing_off |= is_connected;
        notes::of_work(
            e,
            work,
            problem.topic,
            &format!("failed with {}: {}", status::name(status), problem.why),
        );
    }
    loop {
        let (qp, place) = (
            &mut e.nic.qps[work.qp],
            if is_connected { 0 } else { place },
        );
        let Some(&Progress::Finished(status)) = qp.slots.get(place).map(|it| &it.progress) else {
            return;
        };
        let done = qp.slots.remove(place).expect("the slot is there").work;
        qp.next_slot -= usize::from(qp.next_slot > place);
        // SRD has many peers, so an error that concerns one of them leaves the queue pair alone.
        let is_fatal = work.transport != Transport::Srd
            || [status::LOC_LEN_ERR, status::LOC_PROT_ERR].contains(&status);
        if completion::complete_send(e, &done, status) && is_fatal {
            return completion::break_qp(
                e,
                work.qp,
                &format!(
                    "a {} of its own failed{}",
                    done.request.name(),
                    notes::at(e, done.caller)
                ),
            );
        } else if !is_connected {
            return;
        }
    }
}

/// Where an unfinished request is, unless its queue pair has started over since `epoch`.
fn current(e: &Engine, work: &Work, epoch: u32) -> Option<usize> {
    e.nic
        .qps
        .get(work.qp)
        .filter(|qp| qp.epoch == epoch)?
        .place_of(work)
}

/// A connection starts over from its oldest unfinished request. SRD repeats only the one.
fn repeat(e: &mut Engine, work: &Rc<Work>, place: usize) {
    let qp = &mut e.nic.qps[work.qp];
    if work.transport.is_connected() {
        qp.rewind();
        qp.is_backing_off = false;
        return pump(e, work.qp);
    }
    qp.fetches -= u32::from(work.request.fetches());
    transmit(e, work, place);
}

pub fn resume(e: &mut Engine, work: &Rc<Work>, epoch: u32) {
    if let Some(place) = current(e, work, epoch) {
        repeat(e, work, place);
    }
}

/// The oldest request of a connection is the one that is counted, and that fails.
pub fn time_out(e: &mut Engine, work: &Rc<Work>, epoch: u32) {
    let Some(own_place) = current(e, work, epoch) else {
        return;
    };
    let (qp, is_connected) = (&mut e.nic.qps[work.qp], work.transport.is_connected());
    let (place, most) = if is_connected {
        (0, qp.attr.retry_cnt)
    } else {
        (own_place, MOST_RETRIES)
    };
    let obstacle = qp.slots[place]
        .obstacle
        .clone()
        .or(qp.slots[own_place].obstacle.clone());
    let slot = &mut qp.slots[place];
    slot.retries += 1;
    if slot.retries <= most {
        return repeat(e, work, own_place);
    }
    let (failed, Problem { topic, why }) = (
        slot.work.clone(),
        obstacle.unwrap_or(Topic::Unreachable.because("no answer came")),
    );
    let status = if is_connected {
        status::RETRY_EXC_ERR
    } else {
        status::RESP_TIMEOUT_ERR
    };
    let why = format!(
        "{why}. It was tried {}",
        counted(usize::from(most) + 1, "time", "times")
    );
    finish(e, &failed, Err((status, topic.because(why))));
}

fn back_off(e: &mut Engine, mut waiter: Waiter, queue: Handle, problem: Problem) {
    let work = waiter.work.clone();
    let Some(place) = current(e, &work, waiter.epoch) else {
        return;
    };
    notes::step(
        e,
        work.serial,
        StepKind::Note,
        "finds no receive, and is refused (RNR)",
    );
    let qp = &mut e.nic.qps[work.qp];
    let (most, slot) = (qp.attr.rnr_retry, &mut qp.slots[place]);
    if most < MOST_RETRIES && slot.rnr_retries >= most {
        let why = format!("{}, and the queue pair's rnr_retry is {most}", problem.why);
        return finish(
            e,
            &work,
            Err((status::RNR_RETRY_EXC_ERR, problem.topic.because(why))),
        );
    }
    (slot.rnr_retries, slot.obstacle) = (slot.rnr_retries.saturating_add(1), Some(problem));
    if work.transport.is_connected() {
        qp.rewind();
        (qp.is_backing_off, waiter.epoch) = (true, qp.epoch);
    }
    let target = work
        .to
        .and_then(|to| e.nic.qp_numbers.get(&(to, work.to_number)));
    let is_alive =
        target.is_some_and(|it| (state::RTR..=state::SQD).contains(&e.nic.qps[*it].state()));
    match e.nic.receive_queues.get_mut(queue) {
        Some(queue) if most == MOST_RETRIES && is_alive && queue.receives.is_empty() => {
            queue.waiters.push(waiter)
        }
        _ => wire::resume(e, waiter),
    }
}

pub fn take_answer(e: &mut Engine, work: &Rc<Work>, epoch: u32, verdict: Verdict) {
    if e.nic
        .qps
        .get(work.qp)
        .and_then(|qp| qp.place_of(work))
        .is_none()
    {
        return;
    }
    match verdict {
        Verdict::Done(bytes) if work.request.fetches() => {
            let result = local_spans(e, work).map(|spans| {
                access::scatter(e, work.caller.rank, &spans, (0, &bytes), work.caller)
            });
            e.history.limiter.note_answer(
                work.caller.rank,
                work.caller.place,
                work.request.remote_addr,
                &bytes,
            );
            e.ranks.wake(work.caller.rank);
            finish(e, work, result);
        }
        Verdict::Done(_) => finish(e, work, Ok(())),
        Verdict::Failed(status, problem) => finish(e, work, Err((status, problem))),
        Verdict::NotReady {
            queue,
            wait,
            problem,
        } => {
            back_off(
                e,
                Waiter {
                    work: work.clone(),
                    epoch,
                    since: e.net.now(),
                    interval: wait,
                },
                queue,
                problem,
            );
        }
        Verdict::OutOfSequence(problem) => {
            if let Some(place) = current(e, work, epoch) {
                e.nic.qps[work.qp].slots[place].obstacle = Some(problem);
                time_out(e, work, epoch);
            }
        }
    }
    pump(e, work.qp);
}
