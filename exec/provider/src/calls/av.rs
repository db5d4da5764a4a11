//! Address vectors.

use std::ffi::{c_char, c_int, c_void};

use muslin_sys::*;

use super::object::{self, Head, State, header, id, table};
use super::{
    address_at, ask_address, ask_value, copy_out, items, perform, text, unsupported, writable,
    write_text,
};
use crate::protocol::{Address, Opening, Refusal, Reply, Request};

entry_points! {
    fn open(domain: *mut fid_domain, attr: *mut fi_av_attr, out: *mut *mut fid_av,
        context: *mut c_void) -> c_int {
        let attr = writable(attr)?;
        if !attr.name.is_null() {
            return Err(unsupported("fi_av_open with a name"));
        }
        if attr.flags & FI_EVENT != 0 {
            return Err(unsupported("fi_av_open with FI_EVENT"));
        }
        let what = Opening::Av { kind: attr.type_, count: attr.count };
        let head = Head { av: fid_av { fid: header(FI_CLASS_AV, context), ops: table(&OPS) } };
        let Reply::Value { value } = object::open(domain, what, head, State::default(), out)? else {
            return Err(FI_EIO);
        };
        if attr.type_ == FI_AV_UNSPEC {
            attr.type_ = value as u32;
        }
        Ok(0)
    }

    fn insert(av: *mut fid_av, names: *const c_void, count: usize, addrs: *mut fi_addr_t,
        flags: u64, context: *mut c_void) -> c_int {
        let names = items(names.cast::<[u8; Address::LEN]>(), count, c_int::MAX as usize)?;
        let mut inserted = 0;
        for (index, name) in names.iter().enumerate() {
            let addr = address_at(name)
                .map_err(|code| super::refuse(Refusal::MalformedName, code))
                .and_then(|address| ask_value(Request::AvInsert { fid: id(av), address }));
            inserted += c_int::from(addr.is_ok());
            if !addrs.is_null() {
                addrs.add(index).write(addr.unwrap_or(FI_ADDR_NOTAVAIL));
            }
            if flags & FI_SYNC_ERR != 0 && !context.is_null() {
                context.cast::<c_int>().add(index).write(addr.err().unwrap_or(0));
            }
        }
        Ok(inserted)
    }

    fn insert_service(av: *mut fid_av, node: *const c_char, service: *const c_char,
        addr: *mut fi_addr_t, flags: u64, context: *mut c_void) -> c_int {
        let address = ask_address(Request::Resolve { node: text(node), service: text(service) })?;
        Ok(insert(av, address.to_bytes().as_ptr().cast(), 1, addr, flags, context))
    }

    fn remove(av: *mut fid_av, addrs: *mut fi_addr_t, count: usize, _: u64) -> c_int {
        for &addr in items(addrs, count, count)? {
            perform::<()>(Request::AvRemove { fid: id(av), addr })?;
        }
        Ok(0)
    }

    fn look_up(av: *mut fid_av, addr: fi_addr_t, name: *mut c_void, len: *mut usize) -> c_int {
        let address = ask_address(Request::AvLookup { fid: id(av), addr })?;
        // fi_av(3): a name that does not fit is cut, which is no error.
        copy_out(&address.to_bytes(), name, len)
            .or_else(|code| if code == FI_ETOOSMALL { Ok(0) } else { Err(code) })
    }

    fn spell(_: *mut fid_av, name: *const c_void, buffer: *mut c_char,
        len: *mut usize) -> *const c_char {
        let spelled = format!("fi_sockaddr_in://{}", address_at(name)?);
        write_text(&spelled, buffer, std::mem::replace(writable(len)?, spelled.len() + 1));
        Ok(buffer.cast_const())
    }
}

static OPS: fi_ops_av = fi_ops_av {
    insert: Some(insert),
    insertsvc: Some(insert_service),
    insertsym: unsupported!("fi_av_insertsym"),
    remove: Some(remove),
    lookup: Some(look_up),
    straddr: Some(spell),
    av_set: unsupported!("fi_av_set"),
    ..fi_ops_av::UNSUPPORTED
};
