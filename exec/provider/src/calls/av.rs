//! Address vectors.

use std::ffi::{c_char, c_int, c_void};

use muslin_sys::*;

use super::object::{self, Head, State, header, id, table};
use super::{
    ask_bytes, ask_value, copy_out, given, items, perform, text, unsupported, writable, write_text,
};
use crate::protocol::{MAX_NAME, Opening, Reply, Request};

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
        let what = Opening::Av { kind: attr.type_, count: attr.count, flags: attr.flags };
        let head = Head { av: fid_av { fid: header(FI_CLASS_AV, context), ops: table(&OPS).cast() } };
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
        let (mut next, mut inserted) = (names, 0);
        for index in 0..count {
            let name = object::name_for(av, next)?;
            next = next.byte_add(name.len());
            let has_input = flags & (FI_AV_USER_ID | FI_AUTH_KEY) != 0;
            let given = if has_input { *given(addrs.wrapping_add(index))? } else { 0 };
            let addr = ask_value(Request::AvInsert { fid: id(av), name, flags, given });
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
        let (node, service) = (text(node), text(service));
        let name = ask_bytes(Request::Resolve { fid: id(av), node, service })?;
        Ok(insert(av, name.as_ptr().cast(), 1, addr, flags, context))
    }

    fn remove(av: *mut fid_av, addrs: *mut fi_addr_t, count: usize, _: u64) -> c_int {
        for &addr in items(addrs, count, count)? {
            perform::<()>(Request::AvRemove { fid: id(av), addr })?;
        }
        Ok(0)
    }

    fn look_up(av: *mut fid_av, addr: fi_addr_t, name: *mut c_void, len: *mut usize) -> c_int {
        let bytes = ask_bytes(Request::AvLookup { fid: id(av), addr })?;
        // fi_av(3): a name that does not fit is cut, which is no error.
        copy_out(&bytes, name, len)
            .or_else(|code| if code == FI_ETOOSMALL { Ok(0) } else { Err(code) })
    }

    fn insert_auth_key(av: *mut fid_av, key: *const c_void, len: usize, handle: *mut fi_addr_t,
        _: u64) -> c_int {
        let (key, handle) = (items(key.cast(), len, MAX_NAME)?.to_vec(), writable(handle)?);
        *handle = ask_value(Request::InsertAuthKey { fid: id(av), key })?;
        Ok(0)
    }

    fn look_up_auth_key(av: *mut fid_av, addr: fi_addr_t, key: *mut c_void,
        len: *mut usize) -> c_int {
        copy_out(&ask_bytes(Request::LookUpAuthKey { fid: id(av), addr })?, key, len)
    }

    fn set_user_id(av: *mut fid_av, addr: fi_addr_t, user_id: fi_addr_t, flags: u64) -> c_int {
        perform(Request::SetUserId { fid: id(av), addr, user_id, flags })
    }

    fn spell(av: *mut fid_av, name: *const c_void, buffer: *mut c_char,
        len: *mut usize) -> *const c_char {
        let spelled = ask_bytes(Request::Spell { fid: id(av), name: object::name_for(av, name)? })?;
        let spelled = String::from_utf8_lossy(&spelled);
        write_text(&spelled, buffer, std::mem::replace(writable(len)?, spelled.len() + 1));
        Ok(buffer.cast_const())
    }
}

static OPS: fi_ops_av_2 = fi_ops_av_2 {
    base: fi_ops_av {
        size: size_of::<fi_ops_av_2>(),
        insert: Some(insert),
        insertsvc: Some(insert_service),
        insertsym: unsupported!("fi_av_insertsym"),
        remove: Some(remove),
        lookup: Some(look_up),
        straddr: Some(spell),
        av_set: unsupported!("fi_av_set"),
    },
    insert_auth_key,
    lookup_auth_key: look_up_auth_key,
    set_user_id,
};
