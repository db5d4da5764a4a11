//! Which function answers which call, packet and fault.

use muslin_verbs::errno::EOPNOTSUPP;
use muslin_verbs::{Call, Event, Handle, Kind, Reply, event};

use super::{
    Engine, closing, cm, cm_wire, completion, modify, notes, opening, post, query, requester,
    responder, wire,
};
use crate::base::PacketKey;
use crate::faults::{self, Cause};
use crate::nic::{Caller, Cq, Packet, Refusal, Result, Topic, Verdict};

/// What a call means for its caller's turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// The job has got somewhere.
    Advanced,
    /// This CQ, channel or context has nothing for the caller.
    Empty(Handle),
    /// It changed nothing, and may be repeated for ever.
    None,
}

fn next_event(e: &mut Engine, caller: Caller, kind: Kind, source: Handle) -> Result {
    let table = match kind {
        Kind::Context => &mut e.nic.contexts,
        Kind::CmChannel => &mut e.nic.cm_channels,
        _ => &mut e.nic.channels,
    };
    let mut event = table.find(caller, source)?.pop_front();
    let told = match &mut event {
        None => return Ok(Reply::Event { event }),
        Some(Event::Completion { cq }) => *cq,
        Some(Event::Async { kind, .. }) => *kind,
        Some(Event::Cm { event }) => {
            cm::take_event(e, caller, event);
            e.history.limiter.count_delivery();
            event.kind
        }
    };
    e.ranks.add_to_digest(caller.rank, told.into());
    Ok(Reply::Event { event })
}

// A table, which reads best with a line for each call.
#[rustfmt::skip]
fn answer(e: &mut Engine, caller: Caller, call: &Call) -> Result {
    match *call {
        Call::Poll { cq, count } => completion::poll(e, caller, cq, count),
        Call::PostSend { qp, ref requests, batch } => post::send(e, caller, call.name(), qp, requests, batch),
        Call::PostRecv { queue, is_shared, ref requests } => post::receive(e, caller, call.name(), (queue, is_shared), requests),
        Call::Notify { cq, is_solicited_only } => completion::notify(e, caller, cq, is_solicited_only),
        Call::NextEvent { kind, source } => next_event(e, caller, kind, source),
        Call::List => Ok(query::list(e, caller)),
        Call::QueryDevice { context } => query::device(e, caller, context),
        Call::QueryEfa { context } => query::efa(e, caller, context),
        Call::QueryPort { context, port } => query::port(e, caller, context, port),
        Call::QueryGid { context, port, index } => query::gid(e, caller, context, port, index),
        Call::QueryQp { qp } => e.nic.qps.find(caller, qp).map(drop).map(|()| modify::describe(e, qp)),
        Call::Open { adapter } => opening::context(e, caller, adapter),
        Call::AllocPd { context } => opening::pd(e, caller, context),
        Call::Register { spec, former } => opening::region(e, caller, spec, former),
        Call::CreateChannel { context } => opening::channel(e, caller, context),
        Call::CreateCq { context, size, channel, vector, ignores_overrun } => {
            opening::cq(e, caller, context, Cq { size, channel, ignores_overrun, ..Cq::default() }, vector)
        }
        Call::CreateSrq { pd, attr } => opening::srq(e, caller, pd, attr),
        Call::CreateQp { spec } => opening::queue_pair(e, caller, spec),
        Call::CreateAh { pd, attr } => opening::address_handle(e, caller, pd, attr),
        Call::ResizeCq { cq, size } => modify::cq(e, caller, cq, size),
        Call::ModifySrq { srq, attr, mask } => modify::srq(e, caller, srq, attr, mask),
        Call::ModifyQp { qp, ref attr, mask } => modify::queue_pair(e, caller, qp, attr, mask),
        Call::Destroy { kind, handle } => closing::destroy(e, caller, kind, handle),
        Call::CreateCmChannel => Ok(cm::create_channel(e, caller)),
        Call::CreateCmId { channel, port_space, qp_type } => cm::create_id(e, caller, channel, port_space, qp_type),
        Call::Cm { id, ref call } => cm::call(e, caller, id, call),
        Call::AwaitAcks { count: 0, kind } => { e.nic.log.withdraw(caller.rank, kind.destroyer()); Ok(Reply::Done) }
        Call::AwaitAcks { count, kind } => {
            let events = muslin_text::counted(count as usize, "event", "events");
            let message = format!("Rank {}'s {} waits for {events} to be acknowledged.", caller.rank, kind.destroyer());
            e.nic.log.add(Topic::Unacknowledged, caller, Some(kind.destroyer()), message);
            Ok(Reply::Done)
        }
        Call::Unsupported { ref name } => {
            let message = format!("Rank {} called {}, which the simulated adapter does not have.", caller.rank, muslin_text::printable(name));
            e.nic.log.add(Topic::FailedCall, caller, None, message);
            Err(EOPNOTSUPP.into())
        }
    }
}

pub fn call(e: &mut Engine, caller: Caller, call: &Call) -> (Reply, Effect) {
    e.net.set_now(e.ranks.clock(caller.rank));
    let reply = answer(e, caller, call).unwrap_or_else(|Refusal { errno, problem }| {
        problem.inspect(|problem| notes::of_call(e, caller, call.name(), errno, problem));
        Reply::Failed { errno }
    });
    let effect = match (call, &reply) {
        (_, Reply::Failed { .. } | Reply::Refused { posted: 0, .. }) => Effect::None,
        (&Call::Poll { cq, .. }, Reply::Completions { entries, has_more })
            if entries.is_empty() =>
        {
            if *has_more {
                Effect::None
            } else {
                Effect::Empty(cq)
            }
        }
        (&Call::NextEvent { source, .. }, Reply::Event { event: None }) => Effect::Empty(source),
        (
            Call::List
            | Call::QueryDevice { .. }
            | Call::QueryEfa { .. }
            | Call::QueryPort { .. }
            | Call::QueryGid { .. },
            _,
        )
        | (Call::QueryQp { .. } | Call::ModifySrq { mask: 0, .. } | Call::Notify { .. }, _) => {
            Effect::None
        }
        _ => Effect::Advanced,
    };
    if effect == Effect::Advanced {
        e.ranks.advance(caller.rank);
        if !matches!(reply, Reply::Refused { .. }) {
            e.nic.log.forgive(caller.rank, call.name());
        }
    }
    (reply, effect)
}

fn tell_host(e: &mut Engine, host: u32, kind: u32) {
    for context in e.nic.contexts.select(|it| it.adapter.host == host) {
        completion::raise(e, context, kind, 1);
    }
}

pub fn handle(e: &mut Engine, key: PacketKey) {
    match e
        .nic
        .packets
        .remove(key)
        .expect("each packet is on the agenda once")
    {
        Packet::Request { work, epoch } => responder::arrive(e, &work, epoch),
        Packet::Answer {
            work,
            epoch,
            verdict,
        } => {
            let ends = (
                (work.from.0, work.caller.rank),
                (
                    work.to.unwrap_or(work.from.0),
                    wire::target_rank(e, &work).unwrap_or(work.caller.rank),
                ),
            );
            match wire::outage(e, ends) {
                // A target that has broken says so only once, so that answer is let through.
                Some((problem, _)) if !matches!(verdict, Verdict::Failed(..)) => {
                    wire::lose(e, &work, epoch, problem)
                }
                _ => requester::take_answer(e, &work, epoch, verdict),
            }
        }
        Packet::Timeout { work, epoch } => requester::time_out(e, &work, epoch),
        Packet::Resume { work, epoch } => requester::resume(e, &work, epoch),
        Packet::Entry { cq, entry }
            if e.nic
                .qps
                .get(entry.qp)
                .is_some_and(|it| it.used_slots > 0 || entry.freed_slots == 0) =>
        {
            completion::write(e, cq, entry)
        }
        Packet::Entry { .. } => {}
        Packet::Cm { from, to, message } => cm_wire::arrive(e, from, to, message),
        Packet::LinkUp { host } => {
            if e.nic.ports.bring_up(host, e.net.now()) {
                tell_host(e, host, event::PORT_ACTIVE);
            }
        }
    }
}

/// Notes a fault that strikes a rank, and takes its host's links down if that is the fault.
pub fn strike_rank(e: &mut Engine, rank: usize, cause: &Cause) {
    let duration = muslin_models::units::Picos(cause.duration);
    let what = match cause.kind {
        faults::Kind::Death => " was killed".into(),
        faults::Kind::Partition => format!(" was cut off for {duration}"),
        faults::Kind::LinkDown => format!("'s link went down for {duration}"),
        _ => format!(" was paused for {duration}"),
    };
    notes::of_rank(
        e,
        Caller {
            rank,
            ..Caller::default()
        },
        Topic::Fault(cause.kind),
        &what,
    );
    if cause.kind == faults::Kind::LinkDown {
        let (host, until) = (
            e.ranks[rank].host,
            e.net.now().saturating_add(cause.duration),
        );
        if e.nic.ports.take_down(host, until) {
            tell_host(e, host, event::PORT_ERR);
        }
        wire::schedule(e, until, Packet::LinkUp { host });
    }
}
