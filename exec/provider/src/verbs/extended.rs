//! The `ibv_wr_*` calls, which build a batch of requests and post it whole.

use std::ffi::c_int;

use muslin_verbs::errno::{EINVAL, EOPNOTSUPP};
use muslin_verbs::{Call, MOST_REQUESTS, MOST_SGES, Reply, SendRequest, Sge, opcode, send_flag};

use super::addresses::Ah;
use super::client::{array, ask, handle_of};
use super::post::buffers;
use super::qp::{Batch, Qp};
use crate::os;

/// More inline data than any adapter takes.
const LONGEST_INLINE: usize = 1 << 16;

/// `ibv_data_buf`
#[repr(C)]
struct DataBuf {
    addr: *const u8,
    length: usize,
}

#[unsafe(no_mangle)]
extern "C" fn muslin_ibv_qp_to_qp_ex(qp: Option<&Qp>) -> Option<&Qp> {
    macro_rules! table {
        ($($function:ident),*) => { [$($function as *const () as usize),*] };
    }
    qp.filter(|it| it.is_extended).inspect(|it| {
        it.builders.set(table![
            compare_and_swap,
            fetch_and_add,
            refuse,
            refuse,
            read,
            write,
            write_immediate,
            send,
            send_immediate,
            refuse,
            refuse,
            set_address,
            refuse,
            set_inline,
            set_inline_list,
            set_sge,
            set_sge_list,
            start,
            complete,
            abort,
            refuse,
            refuse
        ]);
    })
}

fn add(qp: &Qp, opcode: u32, request: SendRequest) {
    // Only the call that sets its data makes a request inline.
    let (wr_id, flags) = (qp.wr_id.get(), qp.wr_flags.get() & !send_flag::INLINE);
    qp.batch.borrow_mut().requests.push(SendRequest {
        wr_id,
        opcode,
        flags,
        ..request
    });
}

fn amend(qp: &Qp, change: impl FnOnce(&mut SendRequest)) {
    let batch = &mut *qp.batch.borrow_mut();
    match batch.requests.last_mut() {
        Some(request) => change(request),
        None => batch.error = Some(EINVAL),
    }
}

fn remote(rkey: u32, remote_addr: u64) -> SendRequest {
    SendRequest {
        rkey,
        remote_addr,
        ..SendRequest::default()
    }
}

extern "C" fn refuse(qp: &Qp) {
    qp.batch.borrow_mut().error = Some(EOPNOTSUPP);
}

extern "C" fn compare_and_swap(qp: &Qp, rkey: u32, address: u64, compare_add: u64, swap: u64) {
    add(
        qp,
        opcode::ATOMIC_CMP_AND_SWP,
        SendRequest {
            compare_add,
            swap,
            ..remote(rkey, address)
        },
    );
}

extern "C" fn fetch_and_add(qp: &Qp, rkey: u32, address: u64, compare_add: u64) {
    add(
        qp,
        opcode::ATOMIC_FETCH_AND_ADD,
        SendRequest {
            compare_add,
            ..remote(rkey, address)
        },
    );
}

extern "C" fn read(qp: &Qp, rkey: u32, address: u64) {
    add(qp, opcode::RDMA_READ, remote(rkey, address));
}

extern "C" fn write(qp: &Qp, rkey: u32, address: u64) {
    add(qp, opcode::RDMA_WRITE, remote(rkey, address));
}

extern "C" fn write_immediate(qp: &Qp, rkey: u32, address: u64, imm_data: u32) {
    add(
        qp,
        opcode::RDMA_WRITE_WITH_IMM,
        SendRequest {
            imm_data,
            ..remote(rkey, address)
        },
    );
}

extern "C" fn send(qp: &Qp) {
    add(qp, opcode::SEND, SendRequest::default());
}

extern "C" fn send_immediate(qp: &Qp, imm_data: u32) {
    add(
        qp,
        opcode::SEND_WITH_IMM,
        SendRequest {
            imm_data,
            ..SendRequest::default()
        },
    );
}

extern "C" fn set_address(qp: &Qp, ah: Option<&Ah>, number: u32, qkey: u32) {
    amend(qp, |it| {
        (it.ah, it.remote_qpn, it.remote_qkey) = (handle_of(ah), number, qkey)
    });
}

unsafe extern "C" fn set_sge_list(qp: &Qp, count: usize, list: *const Sge) {
    // SAFETY: the contract of ibv_wr_set_sge_list.
    amend(qp, |it| {
        (it.num_sge, it.sges) = (count, unsafe { buffers(list, count) })
    });
}

extern "C" fn set_sge(qp: &Qp, lkey: u32, addr: u64, length: u32) {
    amend(qp, |it| {
        (it.num_sge, it.sges) = (1, vec![Sge { addr, length, lkey }])
    });
}

/// The program may reuse the bytes at once, so they are copied.
unsafe extern "C" fn set_inline_list(qp: &Qp, count: usize, list: *const DataBuf) {
    let mut copy = Vec::<u8>::new();
    // SAFETY: the contract of ibv_wr_set_inline_data_list.
    for it in unsafe { array(list, count.min(MOST_SGES)) } {
        if count > MOST_SGES || it.length > LONGEST_INLINE {
            qp.batch.borrow_mut().error = Some(EINVAL);
            return;
        }
        // SAFETY: the same.
        copy.extend(unsafe { array(it.addr, it.length) });
    }
    set_sge(
        qp,
        0,
        copy.as_ptr().expose_provenance() as u64,
        copy.len() as u32,
    );
    amend(qp, |it| it.flags |= send_flag::INLINE);
    qp.batch.borrow_mut().inline_data.push(copy);
}

unsafe extern "C" fn set_inline(qp: &Qp, addr: *const u8, length: usize) {
    // SAFETY: the contract of ibv_wr_set_inline_data.
    unsafe { set_inline_list(qp, 1, &DataBuf { addr, length }) }
}

/// A batch has its queue pair to itself until it ends.
extern "C" fn start(qp: &Qp) {
    // SAFETY: the queue pair's mutex starts as zeros, which is an unlocked one.
    unsafe { os::pthread_mutex_lock(qp.base.locks.get().cast()) };
}

extern "C" fn abort(qp: &Qp) {
    qp.batch.take();
    // SAFETY: as in `start`.
    unsafe { os::pthread_mutex_unlock(qp.base.locks.get().cast()) };
}

extern "C" fn complete(qp: &Qp) -> c_int {
    let Batch {
        requests,
        error,
        inline_data: _kept,
    } = qp.batch.take();
    let post = |(index, part): (usize, &[SendRequest])| {
        let batch = Some(requests.len() - index * MOST_REQUESTS);
        match ask(Call::PostSend {
            qp: qp.handle,
            requests: part.to_vec(),
            batch,
        }) {
            Ok(Reply::Refused { errno, .. }) | Err(errno) => Some(errno),
            Ok(_) => None,
        }
    };
    let error = error.or_else(|| requests.chunks(MOST_REQUESTS).enumerate().find_map(post));
    abort(qp);
    error.unwrap_or(0)
}
