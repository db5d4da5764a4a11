//! Completion queues and their channels, with both ways to poll.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;

use muslin_verbs::errno::{EINVAL, EIO, ENOENT, EOPNOTSUPP};
use muslin_verbs::{Call, Completion, Event, Gid, Handle, Kind, MOST_COMPLETIONS, Reply, Wc};

use super::client::{
    self, Acks, Locks, Result, ask, create, create_source, destroy, handle_of, next_event, object,
    or_errno, or_minus_one, or_null, pointer_to, publish,
};
use super::device::Context;
use crate::session;

/// `ibv_comp_channel`
#[repr(C)]
pub struct Channel {
    context: *const Context,
    fd: c_int,
    refcnt: c_int,
    handle: Handle,
}

/// `efadv_cq`
#[repr(C)]
pub struct EfaReaders {
    comp_mask: u64,
    read_sgid: extern "C" fn(*const Self, &mut Gid) -> c_int,
    is_unsolicited: extern "C" fn(*const Self) -> bool,
}

/// `ibv_cq_ex`, which begins as `ibv_cq` does.
#[repr(C)]
pub struct Cq {
    context: *const Context,
    channel: *const Channel,
    cq_context: *mut c_void,
    handle: Handle,
    cqe: Cell<u32>,
    locks: Locks,
    events_completed: [u32; 2],
    comp_mask: u32,
    status: Cell<u32>,
    wr_id: Cell<u64>,
    start_poll: extern "C" fn(&Self, Option<&u32>) -> c_int,
    next_poll: extern "C" fn(&Self) -> c_int,
    end_poll: extern "C" fn(&Self),
    /// From `read_opcode` to `read_completion_wallclock_ns`.
    readers: [extern "C" fn(&Self) -> u64; 15],
    pub efa: EfaReaders,
    current: Cell<Completion>,
    /// The mailbox's epoch when a poll took the last entry. Until that changes there is no other.
    emptied_in: Cell<Option<u64>>,
    pub acks: Acks,
}

/// `ibv_cq_init_attr_ex`
#[repr(C)]
pub struct InitAttr {
    cqe: u32,
    cq_context: *mut c_void,
    channel: Option<&'static Channel>,
    comp_vector: u32,
    wc_flags: u64,
    comp_mask: u32,
    flags: u32,
}

object!(Channel is Channel);
object!(Cq is Cq with acks);

#[unsafe(no_mangle)]
pub extern "C" fn muslin_ibv_create_comp_channel(context: Option<&Context>) -> *mut Channel {
    or_null(|| {
        let (handle, fd) = create_source(Call::CreateChannel {
            context: handle_of(context),
        })?;
        Ok(publish(Channel {
            context: pointer_to(context),
            fd,
            refcnt: 0,
            handle,
        }))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn muslin_ibv_destroy_comp_channel(channel: Option<&Channel>) -> c_int {
    or_errno(|| destroy(channel).map(|()| channel.into_iter().for_each(|it| client::close(it.fd))))
}

macro_rules! readers {
    ($($field:ident),*; $($absent:literal),*) => {[
        $({
            extern "C" fn read(cq: &Cq) -> u64 {
                cq.current.get().wc.$field.into()
            }
            read
        },)*
        $({
            extern "C" fn read(_: &Cq) -> u64 {
                $absent
            }
            read
        },)*
    ]};
}

pub extern "C" fn create_cq_ex(context: Option<&Context>, attr: Option<&InitAttr>) -> *mut Cq {
    const STANDARD_FIELDS: u64 = 0x7f;
    const HAS_FLAGS: u32 = 1;
    const IGNORE_OVERRUN: u32 = 2;
    or_null(|| {
        let attr = attr.ok_or(EINVAL)?;
        if attr.wc_flags & !STANDARD_FIELDS != 0 || attr.comp_mask & !HAS_FLAGS != 0 {
            return Err(EOPNOTSUPP);
        }
        let (handle, size) = create(Call::CreateCq {
            context: handle_of(context),
            size: attr.cqe,
            channel: attr.channel.map(|it| it.handle),
            vector: attr.comp_vector,
            ignores_overrun: attr.comp_mask != 0 && attr.flags & IGNORE_OVERRUN != 0,
        })?;
        Ok(publish(Cq {
            context: pointer_to(context),
            channel: pointer_to(attr.channel),
            cq_context: attr.cq_context,
            handle,
            cqe: size.into(),
            locks: Locks::default(),
            events_completed: [0; 2],
            comp_mask: 0,
            status: 0.into(),
            wr_id: 0.into(),
            start_poll,
            next_poll,
            end_poll,
            readers: readers!(opcode, vendor_err, byte_len, imm_data, qp_num, src_qp, wc_flags, slid, sl, dlid_path_bits; 0, 0, 0, 0, 0),
            efa: EfaReaders {
                comp_mask: 0,
                read_sgid,
                is_unsolicited,
            },
            current: Cell::default(),
            emptied_in: Cell::default(),
            acks: Acks::default(),
        }))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn muslin_ibv_create_cq(
    context: Option<&Context>,
    cqe: u32,
    cq_context: *mut c_void,
    channel: Option<&'static Channel>,
    comp_vector: u32,
) -> *mut Cq {
    create_cq_ex(
        context,
        Some(&InitAttr {
            cqe,
            cq_context,
            channel,
            comp_vector,
            wc_flags: 0,
            comp_mask: 0,
            flags: 0,
        }),
    )
}

#[unsafe(no_mangle)]
extern "C" fn muslin_ibv_resize_cq(cq: &Cq, size: u32) -> c_int {
    or_errno(|| {
        create(Call::ResizeCq {
            cq: cq.handle,
            size,
        })
        .map(|(_, size)| cq.cqe.set(size))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn muslin_ibv_destroy_cq(cq: Option<&Cq>) -> c_int {
    or_errno(|| destroy(cq))
}

fn epoch() -> Option<u64> {
    session::mailbox().map(|it| it.epoch.load(Relaxed))
}

/// Takes up to so many entries, and says whether more are left.
fn take(cq: &Cq, count: usize) -> Result<(Vec<Completion>, bool)> {
    if crate::link::repeats_empty(cq.handle.into()) {
        return Ok((Vec::new(), false));
    }
    match client::poll(cq.handle, count)? {
        Reply::Completions { entries, has_more } if entries.len() <= count => {
            Ok((entries, has_more))
        }
        _ => Err(EIO),
    }
}

pub unsafe extern "C" fn poll_cq(cq: &Cq, room: c_int, into: *mut Wc) -> c_int {
    let (room, mut filled) = (usize::try_from(room).unwrap_or(0), 0);
    while filled < room {
        let (entries, has_more) = match take(cq, MOST_COMPLETIONS.min(room - filled)) {
            Ok(taken) => taken,
            Err(errno) => return -errno,
        };
        for entry in entries {
            // SAFETY: the program has room for `room` entries.
            unsafe { into.add(filled).write(entry.wc) };
            filled += 1;
        }
        if !has_more {
            break;
        }
    }
    filled as c_int
}

extern "C" fn start_poll(cq: &Cq, comp_mask: Option<&u32>) -> c_int {
    cq.emptied_in.set(None);
    if comp_mask.is_some_and(|it| *it != 0) {
        EINVAL
    } else {
        next_poll(cq)
    }
}

extern "C" fn next_poll(cq: &Cq) -> c_int {
    if cq
        .emptied_in
        .take()
        .is_some_and(|then| Some(then) == epoch())
    {
        return ENOENT;
    }
    let result = take(cq, 1).and_then(|(entries, has_more)| {
        let entry = entries.first().ok_or(ENOENT)?;
        cq.current.set(*entry);
        cq.status.set(entry.wc.status);
        cq.wr_id.set(entry.wc.wr_id);
        cq.emptied_in.set(epoch().filter(|_| !has_more));
        Ok(())
    });
    result.err().unwrap_or(0)
}

extern "C" fn end_poll(_: &Cq) {}

fn current_of(readers: *const EfaReaders) -> Completion {
    // SAFETY: `efadv_cq_from_ibv_cq_ex` gave the program that field of a CQ.
    unsafe {
        (*readers.byte_sub(std::mem::offset_of!(Cq, efa)).cast::<Cq>())
            .current
            .get()
    }
}

extern "C" fn read_sgid(readers: *const EfaReaders, gid: &mut Gid) -> c_int {
    current_of(readers)
        .sgid
        .map(|it| *gid = it)
        .map_or(-ENOENT, |()| 0)
}

extern "C" fn is_unsolicited(readers: *const EfaReaders) -> bool {
    current_of(readers).is_unsolicited
}

pub extern "C" fn req_notify_cq(cq: &Cq, solicited_only: c_int) -> c_int {
    or_errno(|| {
        ask(Call::Notify {
            cq: cq.handle,
            is_solicited_only: solicited_only != 0,
        })
        .map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn muslin_ibv_get_cq_event(
    channel: Option<&Channel>,
    cq: &mut *const Cq,
    cq_context: &mut *mut c_void,
) -> c_int {
    or_minus_one(|| {
        let Event::Completion { cq: handle } = next_event(
            Kind::Channel,
            handle_of(channel),
            channel.map_or(-1, |it| it.fd),
        )?
        else {
            return Err(EIO);
        };
        // SAFETY: the event names a CQ.
        let found: &Cq = unsafe { client::find(handle)? };
        found.acks.add(1);
        (*cq, *cq_context) = (found, found.cq_context);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn muslin_ibv_ack_cq_events(cq: &Cq, events: u32) {
    cq.acks.add(-i64::from(events));
}
