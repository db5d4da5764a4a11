//! Posting lists of work requests.

use std::ffi::c_int;
use std::iter::successors;

use muslin_verbs::{Call, Handle, MOST_REQUESTS, MOST_SGES, RecvRequest, Reply, SendRequest, Sge};

use super::addresses::Ah;
use super::client::{array, ask, handle_of};
use super::qp::{Qp, Srq};

/// `ibv_recv_wr`, which is also how `ibv_send_wr` begins.
#[repr(C)]
pub struct RecvWr {
    wr_id: u64,
    next: Option<&'static Self>,
    sg_list: *const Sge,
    num_sge: c_int,
}

/// `ibv_send_wr`, up to its union `wr`.
#[repr(C)]
pub struct SendWr {
    wr_id: u64,
    next: Option<&'static Self>,
    sg_list: *const Sge,
    num_sge: c_int,
    opcode: u32,
    send_flags: u32,
    imm_data: u32,
    wr: [u64; 4],
}

/// A list that is too long stays empty, and the launcher refuses its length.
///
/// # Safety
/// `list` is null, or points to so many buffers.
pub unsafe fn buffers(list: *const Sge, count: usize) -> Vec<Sge> {
    // SAFETY: the caller's promise.
    if count <= MOST_SGES {
        unsafe { array(list, count) }.to_vec()
    } else {
        Vec::new()
    }
}

/// Posts a list in parts. On failure `bad` is the first request that was not posted.
fn post<W, R>(
    list: impl Iterator<Item = (*const W, R)>,
    bad: Option<&mut *const W>,
    call: impl Fn(Vec<R>) -> Call,
) -> c_int {
    let mut list = list.peekable();
    while list.peek().is_some() {
        let (pointers, requests): (Vec<_>, _) = list.by_ref().take(MOST_REQUESTS).unzip();
        let (posted, errno) = match ask(call(requests)) {
            Ok(Reply::Refused { posted, errno }) => (posted, errno),
            Ok(_) => continue,
            Err(errno) => (0, errno),
        };
        bad.zip(pointers.get(posted))
            .into_iter()
            .for_each(|(bad, first)| *bad = *first);
        return errno;
    }
    0
}

fn send_request(qp: &Qp, wr: &SendWr) -> SendRequest {
    let (num_sge, [first, second, third, fourth]) = (wr.num_sge as usize, wr.wr);
    // SAFETY: the contract of ibv_post_send.
    let sges = unsafe { buffers(wr.sg_list, num_sge) };
    let mut request = SendRequest {
        wr_id: wr.wr_id,
        opcode: wr.opcode,
        flags: wr.send_flags,
        imm_data: wr.imm_data,
        num_sge,
        sges,
        ..SendRequest::default()
    };
    if !qp.is_connected() {
        // SAFETY: a datagram's request begins its union with its address handle.
        let ah = request
            .is_send()
            .then(|| unsafe { std::ptr::with_exposed_provenance::<Ah>(first as usize).as_ref() });
        (request.ah, request.remote_qpn, request.remote_qkey) = (
            handle_of(ah.flatten()),
            second as u32,
            (second >> 32) as u32,
        );
    } else if request.is_atomic() {
        (
            request.remote_addr,
            request.compare_add,
            request.swap,
            request.rkey,
        ) = (first, second, third, fourth as u32);
    } else if !request.is_send() {
        (request.remote_addr, request.rkey) = (first, second as u32);
    }
    request
}

pub extern "C" fn post_send(
    qp: &Qp,
    first: Option<&'static SendWr>,
    bad: Option<&mut *const SendWr>,
) -> c_int {
    let list =
        successors(first, |it| it.next).map(|it| (std::ptr::from_ref(it), send_request(qp, it)));
    post(list, bad, |requests| Call::PostSend {
        qp: qp.handle,
        requests,
        batch: None,
    })
}

fn post_receives(
    queue: Handle,
    is_shared: bool,
    first: Option<&'static RecvWr>,
    bad: Option<&mut *const RecvWr>,
) -> c_int {
    let list = successors(first, |it| it.next).map(|it| {
        let num_sge = it.num_sge as usize;
        // SAFETY: the contract of ibv_post_recv.
        (
            std::ptr::from_ref(it),
            RecvRequest {
                wr_id: it.wr_id,
                num_sge,
                sges: unsafe { buffers(it.sg_list, num_sge) },
            },
        )
    });
    post(list, bad, |requests| Call::PostRecv {
        queue,
        is_shared,
        requests,
    })
}

pub extern "C" fn post_recv(
    qp: &Qp,
    first: Option<&'static RecvWr>,
    bad: Option<&mut *const RecvWr>,
) -> c_int {
    post_receives(qp.handle, false, first, bad)
}

pub extern "C" fn post_srq_recv(
    srq: &Srq,
    first: Option<&'static RecvWr>,
    bad: Option<&mut *const RecvWr>,
) -> c_int {
    post_receives(srq.handle, true, first, bad)
}
