//! Endpoints, their options and connection management.

use std::ffi::{c_int, c_void};

use muslin_sys::*;

use super::object::{self, Head, State, header, id, table};
use super::{
    address_at, ask_address, ask_value, atomics, copy_out, event_data, given, info, messages,
    perform, rma,
};
use crate::protocol::{Address, Opening, Refusal, Request};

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
        object::open(domain, what, head(FI_CLASS_EP, context), State::default(), out).map(|_| 0)
    }

    fn open_passive(fabric: *mut fid_fabric, info: *mut fi_info, out: *mut *mut fid_pep,
        context: *mut c_void) -> c_int {
        let what = Opening::Listener { info: Box::new(info::describe(info)?) };
        object::open(fabric, what, head(FI_CLASS_PEP, context), State::default(), out).map(|_| 0)
    }

    fn cancel(endpoint: *mut fid, context: *mut c_void) -> isize {
        perform(Request::Cancel { fid: id(endpoint), context: context as u64 })
    }

    fn get_option(endpoint: *mut fid, level: c_int, option: c_int, value: *mut c_void,
        len: *mut usize) -> c_int {
        if level != FI_OPT_ENDPOINT {
            return Err(FI_ENOPROTOOPT);
        }
        let found = ask_value(Request::GetOption { fid: id(endpoint), option })?;
        copy_out(&found.to_ne_bytes(), value, len)
    }

    fn set_option(endpoint: *mut fid, level: c_int, option: c_int, value: *const c_void,
        len: usize) -> c_int {
        if level != FI_OPT_ENDPOINT {
            return Err(FI_ENOPROTOOPT);
        }
        if option != FI_OPT_MIN_MULTI_RECV {
            return perform(Request::SetOption { fid: id(endpoint), option });
        }
        if len != size_of::<usize>() {
            return Err(FI_EINVAL);
        }
        let value = usize::from_ne_bytes(*given(value.cast())?);
        perform(Request::SetMinMultiRecv { fid: id(endpoint), value })
    }

    fn set_name(endpoint: *mut fid, name: *mut c_void, len: usize) -> c_int {
        if len != Address::LEN {
            return Err(FI_EINVAL);
        }
        perform(Request::SetName { fid: id(endpoint), address: address_at(name)? })
    }

    fn get_name(endpoint: *mut fid, name: *mut c_void, len: *mut usize) -> c_int {
        // With no buffer, the program only asks for the length.
        let has_buffer = !name.is_null() && *given(len)? > 0;
        copy_out(&ask_address(Request::GetName { fid: id(endpoint) })?.to_bytes(), name, len)
            .map_err(|code| if has_buffer { super::refuse(Refusal::ShortNameBuffer, code) } else { code })
    }

    fn get_peer(endpoint: *mut fid_ep, name: *mut c_void, len: *mut usize) -> c_int {
        copy_out(&ask_address(Request::GetPeer { fid: id(endpoint) })?.to_bytes(), name, len)
    }

    fn connect(endpoint: *mut fid_ep, name: *const c_void, data: *const c_void,
        len: usize) -> c_int {
        let address = if name.is_null() { None } else { Some(address_at(name)?) };
        perform(Request::Connect { fid: id(endpoint), address, data: event_data(data, len)? })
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
    getopt: Some(get_option),
    setopt: Some(set_option),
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
