//! Domains and memory registration.

use std::ffi::{c_int, c_void};

use muslin_sys::*;

use super::object::{self, Head, Object, State, header, table};
use super::{atomics, av, counter, cq, endpoint, given, info, items, unsupported};
use crate::link::Result;
use crate::protocol::{DESCRIPTOR_OFFSET, MAX_VECTOR, Opening, Reply};

unsafe fn register_attr(
    domain: *mut fid,
    attr: &fi_mr_attr,
    flags: u64,
    out: *mut *mut fid_mr,
) -> Result<c_int> {
    // SAFETY: the contract of fi_mr_regattr. On success `out` holds an object that we just made.
    unsafe {
        let (address, len, dmabuf) = if flags & FI_MR_DMABUF != 0 {
            let it = given(attr.mr_iov.cast::<fi_mr_dmabuf>())?;
            (
                (it.base_addr as u64).wrapping_add(it.offset),
                it.len,
                Some(it.fd),
            )
        } else {
            let buffers = items(attr.mr_iov, attr.iov_count, MAX_VECTOR)?;
            let first = buffers.first().copied().unwrap_or_default();
            (first.iov_base as u64, first.iov_len, None)
        };
        let what = Opening::Region {
            address,
            len,
            access: attr.access,
            key: attr.requested_key,
            buffers: attr.iov_count,
            // A device's runtime has allocated it, but it is the host's.
            iface: if flags & FI_HMEM_HOST_ALLOC != 0 {
                0
            } else {
                attr.iface
            },
            dmabuf,
        };
        let head = Head {
            region: fid_mr {
                fid: header(FI_CLASS_MR, attr.context),
                ..fid_mr::ZERO
            },
        };
        let Reply::Registered { key, base } =
            object::open(domain, what, head, State::default(), out)?
        else {
            return Err(FI_EIO);
        };
        let region = (*out).cast::<Object>();
        (*region).head.region.mem_desc = region.byte_add(DESCRIPTOR_OFFSET as usize).cast();
        (*region).head.region.key = key;
        (*region).state.base = base;
        Ok(0)
    }
}

entry_points! {
    fn open(fabric: *mut fid_fabric, info: *mut fi_info, out: *mut *mut fid_domain,
        context: *mut c_void) -> c_int {
        let what = Opening::Domain { info: Box::new(info::describe(info)?) };
        let fid = header(FI_CLASS_DOMAIN, context);
        let head = Head { domain: fid_domain { fid, ops: table(&OPS), mr: table(&MR_OPS) } };
        object::open(fabric, what, head, info::state_of(info)?, out).map(|_| 0)
    }

    fn open_endpoint_with_flags(domain: *mut fid_domain, info: *mut fi_info, out: *mut *mut fid_ep,
        flags: u64, context: *mut c_void) -> c_int {
        match flags {
            0 => Ok(endpoint::open(domain, info, out, context)),
            _ => Err(unsupported("fi_endpoint2 with flags")),
        }
    }

    fn register(domain: *mut fid, buf: *const c_void, len: usize, access: u64, offset: u64,
        key: u64, flags: u64, out: *mut *mut fid_mr, context: *mut c_void) -> c_int {
        let buffer = iovec { iov_base: buf.cast_mut(), iov_len: len };
        Ok(register_vector(domain, &buffer, 1, access, offset, key, flags, out, context))
    }

    fn register_vector(domain: *mut fid, mr_iov: *const iovec, iov_count: usize, access: u64,
        offset: u64, requested_key: u64, _: u64, out: *mut *mut fid_mr,
        context: *mut c_void) -> c_int {
        let attr = fi_mr_attr {
            mr_iov, iov_count, access, offset, requested_key, context, ..fi_mr_attr::ZERO
        };
        register_attr(domain, &attr, 0, out)
    }

    fn register_with(domain: *mut fid, attr: *const fi_mr_attr, flags: u64,
        out: *mut *mut fid_mr) -> c_int {
        register_attr(domain, given(attr)?, flags, out)
    }
}

static OPS: fi_ops_domain = fi_ops_domain {
    av_open: Some(av::open),
    cq_open: Some(cq::open),
    endpoint: Some(endpoint::open),
    scalable_ep: unsupported!("fi_scalable_ep"),
    cntr_open: Some(counter::open),
    poll_open: unsupported!("fi_poll_open"),
    stx_ctx: unsupported!("fi_stx_context"),
    srx_ctx: Some(endpoint::open_shared_receives),
    query_atomic: Some(atomics::query),
    query_collective: unsupported!("fi_query_collective"),
    endpoint2: Some(open_endpoint_with_flags),
    ..fi_ops_domain::UNSUPPORTED
};

static MR_OPS: fi_ops_mr = fi_ops_mr {
    reg: Some(register),
    regv: Some(register_vector),
    regattr: Some(register_with),
    ..fi_ops_mr::UNSUPPORTED
};
