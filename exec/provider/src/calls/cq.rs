//! Completion queues.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;

use muslin_sys::*;

use super::errors;
use super::object::{self, Head, State, header, id, patience, table};
use super::{perform, writable};
use crate::link::{self, Result};
use crate::protocol::{Entry, MAX_ENTRIES, Opening, Patience, Reply, Request};

fn tagged(entry: &Entry) -> fi_cq_tagged_entry {
    fi_cq_tagged_entry {
        op_context: entry.context as *mut c_void,
        flags: entry.flags,
        len: entry.len,
        buf: entry.buf as *mut c_void,
        data: entry.data,
        tag: entry.tag,
    }
}

fn entries_in(reply: Reply) -> Result<Vec<Entry>> {
    match reply {
        Reply::Entries { entries } => Ok(entries),
        _ => Err(FI_EIO),
    }
}

unsafe fn read_into(
    cq: *mut fid_cq,
    buffer: *mut c_void,
    count: usize,
    sources: *mut fi_addr_t,
    patience: Patience,
) -> Result<isize> {
    // SAFETY: the contract of fi_cq_sreadfrom. Each format is a prefix of the tagged one.
    unsafe {
        let size = object::state(cq)?.entry_size;
        if buffer.is_null() && count > 0 {
            return Err(FI_EINVAL);
        }
        let request = Request::CqRead {
            fid: id(cq),
            count: count.min(MAX_ENTRIES),
            patience,
        };
        let reply = match patience {
            Patience::Poll => link::poll(id(cq), &request),
            _ => link::call(&request),
        };
        let entries = entries_in(reply?)?;
        for (index, entry) in entries.iter().enumerate().take(count) {
            let whole = tagged(entry);
            buffer
                .byte_add(index * size)
                .copy_from((&raw const whole).cast(), size);
            if let Some(source) = entry.source.filter(|_| !sources.is_null()) {
                sources.add(index).write(source);
            }
        }
        Ok(entries.len() as isize)
    }
}

entry_points! {
    fn open(domain: *mut fid_domain, attr: *mut fi_cq_attr, out: *mut *mut fid_cq,
        context: *mut c_void) -> c_int {
        let attr = writable(attr)?;
        let entry_size = match attr.format {
            FI_CQ_FORMAT_UNSPEC | FI_CQ_FORMAT_CONTEXT => size_of::<fi_cq_entry>(),
            FI_CQ_FORMAT_MSG => size_of::<fi_cq_msg_entry>(),
            FI_CQ_FORMAT_DATA => size_of::<fi_cq_data_entry>(),
            FI_CQ_FORMAT_TAGGED => size_of::<fi_cq_tagged_entry>(),
            _ => return Err(FI_EINVAL),
        };
        let state = State { entry_size, ..object::waitable(attr.wait_obj)? };
        let head = Head { cq: fid_cq { fid: header(FI_CLASS_CQ, context), ops: table(&OPS) } };
        let (wait_obj, wait_set) = (attr.wait_obj, object::wait_set_of(attr.wait_obj, attr.wait_set));
        let what = Opening::Cq { size: attr.size, format: attr.format, wait_obj, wait_set };
        object::open(domain, what, head, state, out).map(|_| 0)
    }

    fn read(cq: *mut fid_cq, buffer: *mut c_void, count: usize) -> isize {
        read_into(cq, buffer, count, null_mut(), Patience::Poll)
    }

    fn read_from(cq: *mut fid_cq, buffer: *mut c_void, count: usize,
        sources: *mut fi_addr_t) -> isize {
        read_into(cq, buffer, count, sources, Patience::Poll)
    }

    fn wait(cq: *mut fid_cq, buffer: *mut c_void, count: usize, _: *const c_void,
        timeout: c_int) -> isize {
        read_into(cq, buffer, count, null_mut(), patience(timeout))
    }

    fn wait_from(cq: *mut fid_cq, buffer: *mut c_void, count: usize, sources: *mut fi_addr_t,
        _: *const c_void, timeout: c_int) -> isize {
        read_into(cq, buffer, count, sources, patience(timeout))
    }

    fn read_error(cq: *mut fid_cq, out: *mut fi_cq_err_entry, _: u64) -> isize {
        let state = object::state(cq)?;
        let api = state.api;
        if out.is_null() {
            return Err(FI_EINVAL);
        }
        let Reply::Error { entry, data, detail } = link::call(&Request::CqReadError { fid: id(cq) })? else {
            return Err(FI_EIO);
        };
        // The struct has grown twice, so write only the fields that this API version has.
        out.cast::<fi_cq_tagged_entry>().write(tagged(&entry));
        let prov_errno = detail.map_or(entry.error, errors::remember);
        ((*out).olen, (*out).err, (*out).prov_errno) = (entry.olen, entry.error, prov_errno);
        let has_size = api >= fi_version(1, 5);
        let room = if has_size { (*out).err_data_size } else { 0 };
        let len = state.give_error_data(data, &mut (*out).err_data, room)?;
        if has_size {
            (*out).err_data_size = len;
        }
        if api >= fi_version(1, 20) {
            out.add(1).cast::<fi_addr_t>().write(entry.source.unwrap_or(FI_ADDR_NOTAVAIL));
        }
        Ok(1)
    }

    fn signal(cq: *mut fid_cq) -> c_int {
        perform(Request::CqSignal { fid: id(cq) })
    }

    fn describe_error(_: *mut fid_cq, code: c_int, _: *const c_void, buffer: *mut c_char,
        len: usize) -> *const c_char {
        Ok(errors::describe_error(code, buffer, len))
    }
}

static OPS: fi_ops_cq = fi_ops_cq {
    read: Some(read),
    readfrom: Some(read_from),
    readerr: Some(read_error),
    sread: Some(wait),
    sreadfrom: Some(wait_from),
    signal: Some(signal),
    strerror: Some(describe_error),
    ..fi_ops_cq::UNSUPPORTED
};
