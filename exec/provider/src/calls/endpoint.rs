//! Endpoints, their options and connection management.

use std::ffi::{c_int, c_void};

use muslin_sys::*;

use super::object::{self, Head, State, header, id, table};
use super::{
    ask_bytes, atomics, copy_out, event_data, given, info, items, messages, options, perform, rma,
};
use crate::protocol::{MAX_NAME, Opening, Refusal, Request};

/// A passive endpoint is the first three fields of an active one.
fn head(class: usize, context: *mut c_void) -> Head {
    Head {
        endpoint: fid_ep {
            fid: header(class, context),
            ops: table(&OPS),
            cm: table(&CM_OPS),
            msg: table(&messages::OPS),
            rma: table(&rma::OPS),
            tagged: table(&messages::TAGGED_OPS),
            atomic: table(&atomics::OPS),
            collective: table(&COLLECTIVE_OPS).cast(),
        },
    }
}

entry_points! {
    fn open(domain: *mut fid_domain, info: *mut fi_info, out: *mut *mut fid_ep,
        context: *mut c_void) -> c_int {
        let what = Opening::Endpoint { info: Box::new(info::describe(info)?) };
        object::open(domain, what, head(FI_CLASS_EP, context), info::state_of(info)?, out).map(|_| 0)
    }

    fn open_passive(fabric: *mut fid_fabric, info: *mut fi_info, out: *mut *mut fid_pep,
        context: *mut c_void) -> c_int {
        let what = Opening::Listener { info: Box::new(info::describe(info)?) };
        object::open(fabric, what, head(FI_CLASS_PEP, context), info::state_of(info)?, out).map(|_| 0)
    }

    fn cancel(endpoint: *mut fid, context: *mut c_void) -> isize {
        perform(Request::Cancel { fid: id(endpoint), context: context as u64 })
    }

    fn open_shared_receives(domain: *mut fid_domain, attr: *mut fi_rx_attr, out: *mut *mut fid_ep,
        context: *mut c_void) -> c_int {
        let attr = attr.as_ref().copied().unwrap_or_default();
        let what = Opening::SharedReceives { size: attr.size, op_flags: attr.op_flags };
        object::open(domain, what, head(FI_CLASS_SRX_CTX, context), State::default(), out).map(|_| 0)
    }

    fn set_name(endpoint: *mut fid, name: *mut c_void, len: usize) -> c_int {
        let name = items(name.cast(), len, MAX_NAME)?.to_vec();
        perform(Request::SetName { fid: id(endpoint), name })
    }

    fn get_name(endpoint: *mut fid, name: *mut c_void, len: *mut usize) -> c_int {
        // With no buffer, the program only asks for the length.
        let has_buffer = !name.is_null() && *given(len)? > 0;
        copy_out(&ask_bytes(Request::GetName { fid: id(endpoint) })?, name, len)
            .map_err(|code| if has_buffer { super::refuse(Refusal::ShortNameBuffer, code) } else { code })
    }

    fn get_peer(endpoint: *mut fid_ep, name: *mut c_void, len: *mut usize) -> c_int {
        copy_out(&ask_bytes(Request::GetPeer { fid: id(endpoint) })?, name, len)
    }

    fn connect(endpoint: *mut fid_ep, name: *const c_void, data: *const c_void,
        len: usize) -> c_int {
        let name = if name.is_null() { None } else { Some(object::name_for(endpoint, name)?) };
        perform(Request::Connect { fid: id(endpoint), name, data: event_data(data, len)? })
    }

    fn listen(listener: *mut fid_pep) -> c_int {
        perform(Request::Listen { fid: id(listener) })
    }

    fn accept(endpoint: *mut fid_ep, data: *const c_void, len: usize) -> c_int {
        perform(Request::Accept { fid: id(endpoint), data: event_data(data, len)? })
    }

    fn reject(listener: *mut fid_pep, handle: *mut fid, data: *const c_void, len: usize) -> c_int {
        let request = info::request_behind(handle).ok_or(FI_EINVAL)?;
        perform(Request::Reject { fid: id(listener), request, data: event_data(data, len)? })
    }

    fn shut_down(endpoint: *mut fid_ep, _: u64) -> c_int {
        perform(Request::Shutdown { fid: id(endpoint) })
    }
}

static OPS: fi_ops_ep = fi_ops_ep {
    cancel: Some(cancel),
    getopt: Some(options::get),
    setopt: Some(options::set),
    tx_ctx: unsupported!("fi_tx_context"),
    rx_ctx: unsupported!("fi_rx_context"),
    rx_size_left: unsupported!("fi_rx_size_left"),
    tx_size_left: unsupported!("fi_tx_size_left"),
    ..fi_ops_ep::UNSUPPORTED
};

static CM_OPS: fi_ops_cm = fi_ops_cm {
    setname: Some(set_name),
    getname: Some(get_name),
    getpeer: Some(get_peer),
    connect: Some(connect),
    listen: Some(listen),
    accept: Some(accept),
    reject: Some(reject),
    shutdown: Some(shut_down),
    join: unsupported!("fi_join"),
    ..fi_ops_cm::UNSUPPORTED
};

/// `fi_ops_collective`, with room for the calls that later releases add.
#[repr(C)]
struct CollectiveOps {
    size: usize,
    calls: [Option<unsafe extern "C" fn() -> c_int>; 24],
}

static COLLECTIVE_OPS: CollectiveOps = CollectiveOps {
    size: size_of::<CollectiveOps>(),
    calls: [unsupported!("the calls of fi_collective(3)"); 24],
};
