//! libefa's own calls. Their structures grow, so each comes with its size.

use std::ffi::c_int;

use muslin_verbs::errno::{EINVAL, EOPNOTSUPP};
use muslin_verbs::{Call, EfaAttr, Reply, qp_type};

use super::addresses::Ah;
use super::client::{Result, ask_for, handle_of, or_errno, or_null};
use super::cq::{self, Cq, EfaReaders};
use super::device::Context;
use super::memory::Pd;
use super::qp::{self, Qp, QpInit, QpInitEx};

const SRD: u32 = 0;

/// The start of `efadv_qp_init_attr`.
#[repr(C)]
struct EfaQpInit {
    comp_mask: u64,
    driver_qp_type: u32,
    flags: u16,
}

fn attributes(context: Option<&Context>) -> Result<EfaAttr> {
    ask_for!(Call::QueryEfa { context: handle_of(context) }, Reply::Efa { attr } => attr)
}

/// Fills as much of a structure as the program has, with zeros beyond what is known here.
///
/// # Safety
/// `into` is null or has `size` bytes, and `T` has no padding.
unsafe fn fill<T>(into: *mut u8, size: u32, value: T) -> Result {
    let size = Some(size as usize)
        .filter(|it| !into.is_null() && *it > size_of::<u64>())
        .ok_or(EINVAL)?;
    // SAFETY: the caller's promise.
    unsafe {
        into.write_bytes(0, size);
        into.copy_from((&raw const value).cast(), size.min(size_of::<T>()));
    }
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn muslin_efadv_query_device(
    context: Option<&Context>,
    into: *mut u8,
    size: u32,
) -> c_int {
    // SAFETY: the contract of efadv_query_device.
    or_errno(|| unsafe { fill(into, size, attributes(context)?) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn muslin_efadv_query_ah(ah: Option<&Ah>, into: *mut u8, size: u32) -> c_int {
    // SAFETY: the contract of efadv_query_ah.
    or_errno(|| unsafe { fill(into, size, [0, u64::from(ah.ok_or(EINVAL)?.number)]) })
}

/// No interconnect id is valid.
#[unsafe(no_mangle)]
unsafe extern "C" fn muslin_efadv_query_mr(_: usize, into: *mut u8, size: u32) -> c_int {
    // SAFETY: the contract of efadv_query_mr.
    or_errno(|| unsafe { fill(into, size, 0u64) })
}

#[unsafe(no_mangle)]
extern "C" fn muslin_efadv_get_max_sq_depth(context: Option<&Context>) -> c_int {
    attributes(context).map_or_else(|errno| -errno, |it| it.max_sq_wr as c_int)
}

/// `attr` is a mask, and then the buffers of each receive. Each of those takes a slot.
#[unsafe(no_mangle)]
extern "C" fn muslin_efadv_get_max_rq_depth(context: Option<&Context>, attr: &[u32; 3]) -> c_int {
    attributes(context).map_or_else(
        |errno| -errno,
        |it| 1 << (it.max_rq_wr / attr[2].max(1)).max(1).ilog2(),
    )
}

#[unsafe(no_mangle)]
extern "C" fn muslin_efadv_create_driver_qp(
    pd: Option<&Pd>,
    init: Option<&mut QpInit>,
    kind: u32,
) -> *mut Qp {
    or_null(|| {
        qp::create(
            pd,
            init.filter(|it| it.qp_type == qp_type::DRIVER && kind == SRD)
                .ok_or(EINVAL)?,
            None,
            false,
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn muslin_efadv_create_qp_ex(
    _: Option<&Context>,
    init: Option<&mut QpInitEx>,
    own: Option<&EfaQpInit>,
) -> *mut Qp {
    const UNSOLICITED_WRITE_RECV: u16 = 1;
    or_null(|| {
        let (init, own) = init
            .zip(own)
            .filter(|it| it.1.comp_mask == 0)
            .ok_or(EINVAL)?;
        match own.driver_qp_type == SRD && own.flags & !UNSOLICITED_WRITE_RECV == 0 {
            true => init.create(own.flags != 0),
            false => Err(EOPNOTSUPP),
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn muslin_efadv_create_cq(
    context: Option<&Context>,
    init: Option<&cq::InitAttr>,
) -> *mut Cq {
    or_null(|| attributes(context).map(|_| cq::create_cq_ex(context, init)))
}

#[unsafe(no_mangle)]
extern "C" fn muslin_efadv_cq_from_ibv_cq_ex(cq: *const Cq) -> *const EfaReaders {
    cq.wrapping_byte_add(std::mem::offset_of!(Cq, efa)).cast()
}
