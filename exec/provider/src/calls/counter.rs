//! Counters.

use std::ffi::{c_int, c_void};

use muslin_sys::*;

use super::object::{self, Head, header, id, patience, table};
use super::{given, perform, unsupported};
use crate::link::{self, Result};
use crate::protocol::{Fid, Opening, Reply, Request};

/// Successes and errors.
fn counts(fid: Fid) -> Result<(u64, u64)> {
    match link::poll(fid, &Request::CounterRead { fid })? {
        Reply::Count { successes, errors } => Ok((successes, errors)),
        _ => Err(FI_EIO),
    }
}

unsafe extern "C" fn change<const ERRORS: bool, const ADD: bool>(
    counter: *mut fid_cntr,
    value: u64,
) -> c_int {
    super::guarded(|| {
        perform(Request::CounterChange {
            fid: id(counter),
            errors: ERRORS,
            add: ADD,
            value,
        })
    })
}

entry_points! {
    fn open(domain: *mut fid_domain, attr: *mut fi_cntr_attr, out: *mut *mut fid_cntr,
        context: *mut c_void) -> c_int {
        let attr = given(attr)?;
        if attr.events != FI_CNTR_EVENTS_COMP {
            return Err(unsupported("fi_cntr_open for other events than completions"));
        }
        let fid = header(FI_CLASS_CNTR, context);
        let head = Head { counter: fid_cntr { fid, ops: table(&OPS) } };
        let wait_set = object::wait_set_of(attr.wait_obj, attr.wait_set);
        let what = Opening::Counter { wait_obj: attr.wait_obj, wait_set };
        object::open(domain, what, head, object::waitable(attr.wait_obj)?, out).map(|_| 0)
    }

    fn read(counter: *mut fid_cntr) -> u64 {
        counts(id(counter)).map(|(successes, _)| successes)
    }

    fn read_errors(counter: *mut fid_cntr) -> u64 {
        counts(id(counter)).map(|(_, errors)| errors)
    }

    fn wait(counter: *mut fid_cntr, threshold: u64, timeout: c_int) -> c_int {
        perform(Request::CounterWait { fid: id(counter), threshold, patience: patience(timeout) })
    }
}

static OPS: fi_ops_cntr = fi_ops_cntr {
    read: Some(read),
    readerr: Some(read_errors),
    add: Some(change::<false, true>),
    set: Some(change::<false, false>),
    wait: Some(wait),
    adderr: Some(change::<true, true>),
    seterr: Some(change::<true, false>),
    ..fi_ops_cntr::UNSUPPORTED
};
