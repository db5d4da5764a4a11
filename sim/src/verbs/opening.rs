//! Making objects.

use std::collections::{BTreeSet, VecDeque};

use muslin_models::device::{Operation, Transport};
use muslin_verbs::errno::{EFAULT, EINVAL, ENODEV, ENOMEM, EOPNOTSUPP};
use muslin_verbs::{AhAttr, Handle, QpCap, QpSpec, RegionSpec, Reply, SrqAttr, access};

use super::modify::{self, check_size};
use super::{Engine, paths, post, query};
use crate::memory::Protection;
use crate::nic::{
    Adapter, AddressHandle, Caller, Cq, Held, QueuePair, ReceiveQueue, Refusal, Region, Result,
    Topic,
};

/// The name and the value of one of the device's limits.
macro_rules! limit {
    ($e:ident.$name:ident) => {
        (stringify!($name), $e.nic.device.limits.$name.0)
    };
}

fn refusal(errno: i32, why: impl Into<String>) -> Refusal {
    Topic::FailedCall.refusal(errno, why)
}

/// A handle for one more object that counts against a limit.
fn admit(
    e: &mut Engine,
    adapter: Adapter,
    limit @ (name, most): (&'static str, u64),
) -> Result<Handle> {
    match e.nic.ports.admit(adapter, limit) {
        true => Ok(e.nic.handles.next()),
        false if most == 0 => Err(refusal(EOPNOTSUPP, format!("the adapter's {name} is 0"))),
        false => Err(refusal(
            ENOMEM,
            format!("the adapter has reached its {name} of {most}"),
        )),
    }
}

fn created(handle: Handle, number: u32) -> Result {
    Ok(Reply::Created { handle, number })
}

pub fn context(e: &mut Engine, maker: Caller, index: usize) -> Result {
    let adapter = query::adapters(e, maker.rank).nth(index).ok_or(ENODEV)?;
    let context = e.nic.handles.next();
    e.nic.contexts.insert(
        context,
        Held {
            maker,
            adapter,
            context,
            item: VecDeque::new(),
        },
    );
    created(context, 0)
}

pub fn pd(e: &mut Engine, caller: Caller, context: Handle) -> Result {
    let pd = e.nic.contexts.find(caller, context)?.beside(caller, ());
    let handle = admit(e, pd.adapter, limit!(e.max_pd))?;
    e.nic.pds.insert(handle, pd);
    created(handle, 0)
}

/// `freed` are the pinned bytes of a region that this one replaces.
fn check_region(e: &mut Engine, rank: usize, spec: &RegionSpec, freed: u64) -> Result<()> {
    /// Flags that an adapter may ignore, such as `IBV_ACCESS_RELAXED_ORDERING`.
    const OPTIONAL: u32 = 0x3ff << 20;
    let known = access::NAMES.iter().fold(OPTIONAL, |all, it| all | it.0) & !access::ON_DEMAND;
    let (limits, has) = (&e.nic.device.limits, |rights| spec.access & rights != 0);
    let allowed = limits
        .locked_memory
        .0
        .min(spec.locked_limit.unwrap_or(u64::MAX));
    let (pinned, wanted) = (
        e.nic.regions.pinned_by(rank) - freed,
        Region::pinned_bytes(spec),
    );
    if has(!known) {
        return Err(refusal(
            if has(access::ON_DEMAND) {
                EOPNOTSUPP
            } else {
                EINVAL
            },
            format!(
                "the adapter lacks the access flags {:#x}",
                spec.access & !known
            ),
        ));
    } else if has(access::REMOTE_WRITE | access::REMOTE_ATOMIC) && !has(access::LOCAL_WRITE) {
        return Err(Topic::LocalKey.refusal(
            EINVAL,
            "remote writes and atomics need IBV_ACCESS_LOCAL_WRITE too",
        ));
    } else if spec.len == 0
        || spec.len > limits.max_mr_size.0
        || spec.address.max(spec.iova).checked_add(spec.len).is_none()
    {
        return Err(refusal(
            EINVAL,
            format!(
                "the adapter cannot register {} bytes at that address",
                spec.len
            ),
        ));
    } else if pinned.saturating_add(wanted) > allowed {
        return Err(Topic::LockedMemory.refusal(
            ENOMEM,
            format!("it would pin {wanted} bytes on top of {pinned}, and the limit is {allowed}"),
        ));
    }
    match e.memory.protection(rank, spec.address, spec.len as usize) {
        Protection::Hole(offset) => Err(refusal(
            EFAULT,
            format!("the memory is not mapped, from offset {offset} on"),
        )),
        Protection::ReadOnly if has(access::LOCAL_WRITE) => Err(refusal(
            EFAULT,
            "it asks for IBV_ACCESS_LOCAL_WRITE, and the memory is read-only",
        )),
        _ => Ok(()),
    }
}

pub fn region(
    e: &mut Engine,
    caller: Caller,
    mut spec: RegionSpec,
    former: Option<Handle>,
) -> Result {
    let adapter = e.nic.pds.find(caller, spec.pd)?.adapter;
    if spec.access & access::ZERO_BASED != 0 {
        spec.iova = 0;
    }
    if let Some(handle) = former {
        let region = e.nic.regions.table.find(caller, handle)?;
        let (key, freed) = (region.key, Region::pinned_bytes(&region.spec));
        check_context(region, e.nic.pds[spec.pd].context)?;
        check_region(e, caller.rank, &spec, freed)?;
        e.nic.regions.remove(handle, caller);
        e.nic.regions.insert(
            handle,
            e.nic.pds[spec.pd].beside(caller, Region::new(spec, key)),
        );
        return created(handle, key);
    }
    check_region(e, caller.rank, &spec, 0)?;
    let handle = admit(e, adapter, limit!(e.max_mr))?;
    let mut key = e.nic.ports.next_key(adapter);
    while e.nic.regions.with_key(adapter, key).is_some() {
        key = e.nic.ports.next_key(adapter);
    }
    e.nic.regions.insert(
        handle,
        e.nic.pds[spec.pd].beside(caller, Region::new(spec, key)),
    );
    e.history
        .limiter
        .count_registration(e.ranks, caller.rank, "ibv_reg_mr");
    created(handle, key)
}

pub fn channel(e: &mut Engine, caller: Caller, context: Handle) -> Result {
    let channel = e
        .nic
        .contexts
        .find(caller, context)?
        .beside(caller, VecDeque::new());
    let handle = e.nic.handles.next();
    e.nic.channels.insert(handle, channel);
    created(handle, 0)
}

fn check_context<T>(object: &Held<T>, context: Handle) -> Result<()> {
    (object.context == context)
        .then_some(())
        .ok_or_else(|| Topic::BadHandle.refusal(EINVAL, "it is given objects of two contexts"))
}

/// `cq` has the size that was asked for.
pub fn cq(e: &mut Engine, caller: Caller, context: Handle, cq: Cq, vector: u32) -> Result {
    let mut cq = e.nic.contexts.find(caller, context)?.beside(caller, cq);
    if let Some(channel) = cq.channel {
        check_context(e.nic.channels.find(caller, channel)?, context)?;
    }
    check_size("cqe", cq.size, 1, limit!(e.max_cqe))?;
    check_size(
        "comp_vector",
        vector,
        0,
        ("highest", (muslin_verbs::COMPLETION_VECTORS - 1).into()),
    )?;
    let (handle, size) = (
        admit(e, cq.adapter, limit!(e.max_cq))?,
        e.nic.behaviour.cq_rounding.of(cq.size),
    );
    cq.size = size;
    e.nic.cqs.insert(handle, cq);
    created(handle, size)
}

pub fn srq(e: &mut Engine, caller: Caller, pd: Handle, wanted: SrqAttr) -> Result {
    let adapter = e.nic.pds.find(caller, pd)?.adapter;
    if e.nic.device.limits.max_srq.0 > 0 {
        check_size("max_wr", wanted.max_wr, 1, limit!(e.max_srq_wr))?;
        check_size("max_sge", wanted.max_sge, 0, limit!(e.max_srq_sge))?;
    }
    let handle = admit(e, adapter, limit!(e.max_srq))?;
    let attr = SrqAttr {
        max_wr: e.nic.behaviour.queue_rounding.of(wanted.max_wr),
        max_sge: wanted.max_sge.max(1),
        srq_limit: 0,
    };
    e.nic.receive_queues.insert(
        handle,
        e.nic.pds[pd].beside(caller, ReceiveQueue::new(pd, true, attr)),
    );
    Ok(Reply::Srq { handle, attr })
}

/// The sizes that a queue pair gets.
fn grant(e: &Engine, spec: &QpSpec) -> Result<QpCap> {
    let (mut cap, rounding) = (spec.cap, e.nic.behaviour.queue_rounding);
    if spec.srq.is_some() {
        (cap.max_recv_wr, cap.max_recv_sge) = (0, 0);
    }
    check_size("max_send_wr", cap.max_send_wr, 0, limit!(e.max_qp_wr))?;
    check_size("max_recv_wr", cap.max_recv_wr, 0, limit!(e.max_recv_wr))?;
    check_size("max_send_sge", cap.max_send_sge, 0, limit!(e.max_sge))?;
    check_size("max_recv_sge", cap.max_recv_sge, 0, limit!(e.max_recv_sge))?;
    check_size(
        "max_inline_data",
        cap.max_inline_data,
        0,
        limit!(e.max_inline_data),
    )?;
    // Inline data takes the place of the list of buffers, so each makes room for the other.
    let list_bytes = cap.max_send_sge * size_of::<muslin_verbs::Sge>() as u32;
    cap.max_inline_data = cap
        .max_inline_data
        .max(list_bytes)
        .min(e.nic.device.limits.max_inline_data.0 as u32);
    Ok(QpCap {
        max_send_wr: rounding.of(cap.max_send_wr),
        max_recv_wr: rounding.of(cap.max_recv_wr),
        ..cap
    })
}

pub fn queue_pair(e: &mut Engine, caller: Caller, mut spec: QpSpec) -> Result {
    let pd = e.nic.pds.find(caller, spec.pd)?.beside(caller, ());
    for cq in [spec.send_cq, spec.recv_cq] {
        check_context(e.nic.cqs.find(caller, cq)?, pd.context)?;
    }
    if let Some(srq) = spec.srq {
        let queue = e.nic.receive_queues.find(caller, srq)?;
        check_context(
            Some(queue).filter(|it| it.is_shared).ok_or(EINVAL)?,
            pd.context,
        )?;
    }
    let identity = &e.nic.device.identity;
    let transport = Transport::of(spec.qp_type)
        .filter(|it| identity.transports.contains(it))
        .ok_or_else(|| {
            let names = Vec::from_iter(identity.transports.iter().map(|it| it.name())).join(", ");
            refusal(
                EOPNOTSUPP,
                format!(
                    "its qp_type is {}, and the adapter has only {names}",
                    spec.qp_type
                ),
            )
        })?;
    let is_possible = |code| {
        Operation::of(code)
            .is_some_and(|it| identity.operations.contains(&it) && post::carries(transport, it))
    };
    if let Some(bit) = (0..u64::BITS).find(|bit| spec.opcodes >> bit & 1 == 1 && !is_possible(*bit))
    {
        return Err(refusal(
            EOPNOTSUPP,
            format!(
                "this adapter's {} queue pairs lack bit {bit} of send_ops_flags",
                transport.name()
            ),
        ));
    } else if spec.takes_unsolicited_writes && !e.nic.behaviour.has_unsolicited_writes {
        return Err(refusal(
            EOPNOTSUPP,
            "on this adapter every write with immediate data takes a receive",
        ));
    }
    spec.cap = grant(e, &spec)?;
    let handle = admit(e, pd.adapter, limit!(e.max_qp))?;
    let address = loop {
        let address = (
            pd.adapter,
            e.nic
                .ports
                .next_qp_number(pd.adapter, e.nic.device.limits.max_qp.0 as u32),
        );
        if !e.nic.qp_numbers.contains_key(&address) {
            break address;
        }
    };
    if spec.srq.is_none() {
        let attr = SrqAttr {
            max_wr: spec.cap.max_recv_wr,
            max_sge: spec.cap.max_recv_sge,
            srq_limit: 0,
        };
        e.nic.receive_queues.insert(
            handle,
            pd.beside(caller, ReceiveQueue::new(spec.pd, false, attr)),
        );
    }
    e.nic.qp_numbers.insert(address, handle);
    e.nic.qps.insert(
        handle,
        pd.beside(
            caller,
            QueuePair::new(spec, transport, address, spec.srq.unwrap_or(handle)),
        ),
    );
    Ok(modify::describe(e, handle))
}

pub fn address_handle(e: &mut Engine, caller: Caller, pd: Handle, attr: AhAttr) -> Result {
    let adapter = e.nic.pds.find(caller, pd)?.adapter;
    let peer = paths::resolve(e, adapter, &attr, Topic::FailedCall)?;
    let handle = admit(e, adapter, limit!(e.max_ah))?;
    let numbers = &mut e.nic.address_numbers;
    let number = numbers.get(&(pd, peer)).map(|it| it.0).unwrap_or_else(|| {
        let taken: BTreeSet<_> = numbers
            .range((pd, None)..)
            .take_while(|it| it.0.0 == pd)
            .map(|it| it.1.0)
            .collect();
        (0..u16::MAX)
            .find(|it| !taken.contains(it))
            .unwrap_or(u16::MAX)
    });
    numbers.entry((pd, peer)).or_insert((number, 0)).1 += 1;
    e.nic.address_handles.insert(
        handle,
        e.nic.pds[pd].beside(caller, AddressHandle { pd, attr, peer }),
    );
    created(handle, number.into())
}
