//! Destroying objects, and all that a context or a process leaves behind.

use muslin_verbs::errno::{EBUSY, EINVAL};
use muslin_verbs::{Event, Handle, Kind, Reply, event};

use super::{Engine, cm, modify, notes};
use crate::nic::{Caller, Held, Objects, Result, Topic};

/// The noun and the maker of an object that depends on this one, if any does.
fn dependant(e: &Engine, kind: Kind, handle: Handle) -> Option<(&'static str, Caller)> {
    fn first<T>(
        noun: &'static str,
        table: &Objects<T>,
        depends: impl Fn(&Held<T>) -> bool,
    ) -> Option<(&'static str, Caller)> {
        table
            .iter()
            .find(|(_, it)| depends(it))
            .map(|(_, it)| (noun, it.maker))
    }
    let nic = &e.nic;
    match kind {
        Kind::Pd => first("a queue pair", &nic.qps, |it| it.spec.pd == handle)
            .or_else(|| {
                first("a memory region", &nic.regions.table, |it| {
                    it.spec.pd == handle
                })
            })
            .or_else(|| {
                first("a shared receive queue", &nic.receive_queues, |it| {
                    it.pd == handle
                })
            })
            .or_else(|| {
                first("an address handle", &nic.address_handles, |it| {
                    it.pd == handle
                })
            }),
        Kind::Channel => first("a CQ", &nic.cqs, |it| it.channel == Some(handle)),
        Kind::Cq => first("a queue pair", &nic.qps, |it| {
            [it.spec.send_cq, it.spec.recv_cq].contains(&handle)
        }),
        Kind::Srq => first("a queue pair", &nic.qps, |it| it.spec.srq == Some(handle)),
        _ => None,
    }
}

/// Takes an object out of its table, with its share of a limit and its unread asynchronous events.
fn forget<T>(
    e: &mut Engine,
    handle: Handle,
    object: Option<Held<T>>,
    limit: &'static str,
) -> Option<Held<T>> {
    let object = object?;
    e.nic.ports.release(object.adapter, limit);
    let is_its = |it: &Event| matches!(*it, Event::Async { kind, object } if object == handle && ![event::PORT_ACTIVE, event::PORT_ERR].contains(&kind));
    e.nic.contexts[object.context].retain(|it| !is_its(it));
    Some(object)
}

/// Nothing may depend on the object.
fn remove(e: &mut Engine, caller: Caller, kind: Kind, handle: Handle) {
    match kind {
        Kind::Context => {
            for kind in [
                Kind::Qp,
                Kind::Srq,
                Kind::Cq,
                Kind::Channel,
                Kind::Ah,
                Kind::Mr,
                Kind::Pd,
            ] {
                select(e, kind, |_, context| context == handle)
                    .into_iter()
                    .for_each(|it| remove(e, caller, kind, it));
            }
            e.nic.contexts.remove(handle);
        }
        Kind::Pd => {
            let pd = e.nic.pds.remove(handle);
            forget(e, handle, pd, "max_pd");
        }
        Kind::Mr => {
            e.nic
                .ports
                .release(e.nic.regions.table[handle].adapter, "max_mr");
            e.nic.regions.remove(handle, caller);
            e.history.limiter.note_closed_region();
        }
        Kind::Channel => _ = e.nic.channels.remove(handle),
        Kind::Cq => {
            let cq = e.nic.cqs.remove(handle);
            if let Some(channel) = forget(e, handle, cq, "max_cq").and_then(|it| it.channel) {
                e.nic.channels[channel]
                    .retain(|it| !matches!(it, Event::Completion { cq } if *cq == handle));
            }
        }
        Kind::Srq => {
            let queue = e.nic.receive_queues.remove(handle);
            forget(e, handle, queue, "max_srq");
        }
        Kind::Qp => {
            modify::reset(e, handle);
            e.nic.receive_queues.remove(handle);
            e.nic.qp_numbers.remove(&e.nic.qps[handle].address);
            let qp = e.nic.qps.remove(handle);
            forget(e, handle, qp, "max_qp");
        }
        Kind::Ah => {
            let ah = e.nic.address_handles.remove(handle);
            if let Some(key) = forget(e, handle, ah, "max_ah").map(|it| (it.pd, it.peer))
                && let Some((number, users @ 2..)) = e.nic.address_numbers.remove(&key)
            {
                e.nic.address_numbers.insert(key, (number, users - 1));
            }
        }
        Kind::CmChannel => {
            e.nic
                .cm_ids
                .select(|it| it.channel == handle)
                .into_iter()
                .for_each(|id| cm::destroy_id(e, caller, id));
            e.nic.cm_channels.remove(handle);
        }
        Kind::CmId => cm::destroy_id(e, caller, handle),
    }
}

/// Applies `work` to the table that holds the objects of a kind.
macro_rules! with_table {
    ($nic:expr, $kind:expr, |$table:pat_param| $work:expr) => {
        with_table!($nic, $kind, $table, $work, Context contexts, Pd pds, Mr regions.table, Channel channels, Cq cqs,
            Srq receive_queues, Qp qps, Ah address_handles, CmChannel cm_channels, CmId cm_ids)
    };
    ($nic:expr, $kind:expr, $table:pat_param, $work:expr, $($name:ident $($field:ident).+),*) => {
        match $kind { $(Kind::$name => { let $table = &mut $nic.$($field).+; $work })* }
    };
}

/// The objects of a kind for whose rank and context `is_wanted` holds.
fn select(e: &mut Engine, kind: Kind, is_wanted: impl Fn(usize, Handle) -> bool) -> Vec<Handle> {
    with_table!(e.nic, kind, |table| table
        .select(|it| is_wanted(it.rank(), it.context)))
}

pub fn destroy(e: &mut Engine, caller: Caller, kind: Kind, handle: Handle) -> Result {
    with_table!(e.nic, kind, |table| table.find(caller, handle).map(drop))?;
    if kind == Kind::Srq && !e.nic.receive_queues[handle].is_shared {
        return Err(EINVAL.into());
    } else if let Some((noun, maker)) = dependant(e, kind, handle) {
        return Err(Topic::FailedCall.refusal(
            EBUSY,
            format!("{noun}{} still uses it", notes::at(e, maker)),
        ));
    }
    remove(e, caller, kind, handle);
    Ok(Reply::Done)
}

/// A process has ended, and the kernel closes what it had open.
pub fn end_rank(e: &mut Engine, rank: usize) {
    let caller = Caller {
        rank,
        ..Caller::default()
    };
    for kind in [Kind::CmId, Kind::CmChannel, Kind::Context] {
        select(e, kind, |owner, _| owner == rank)
            .into_iter()
            .for_each(|it| remove(e, caller, kind, it));
    }
}
