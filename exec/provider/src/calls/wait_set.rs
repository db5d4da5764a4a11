//! Wait sets.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use muslin_sys::*;

use super::object::{self, header, id, patience};
use super::{given, perform};
use crate::protocol::{Opening, Request};

/// `fid_wait`
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Head {
    fid: fid,
    ops: &'static Ops,
}

/// `fi_ops_wait`
#[repr(C)]
struct Ops {
    size: usize,
    wait: unsafe extern "C" fn(*mut Head, c_int) -> c_int,
}

static OPS: Ops = Ops {
    size: size_of::<Ops>(),
    wait,
};

entry_points! {
    // `fi_wait_attr` starts with its wait object.
    fn open(fabric: *mut fid_fabric, attr: *mut c_void, out: *mut *mut c_void) -> c_int {
        let state = object::waitable(*given(attr.cast())?)?;
        let wait_set = Head { fid: header(FI_CLASS_WAIT, null_mut()), ops: &OPS };
        object::open(fabric, Opening::WaitSet, object::Head { wait_set }, state, out).map(|_| 0)
    }

    fn wait(set: *mut Head, timeout: c_int) -> c_int {
        perform(Request::Wait { fid: id(set), patience: patience(timeout) })
    }
}
