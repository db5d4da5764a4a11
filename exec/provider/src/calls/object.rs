//! What all objects share: their memory, closing, binding and `fi_control`.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::Mutex;

use muslin_sys::*;

use super::{ask_value, given, options, perform, unsupported, writable};
use crate::link::{self, Result};
use crate::os;
use crate::protocol::{Fid, Opening, Patience, Refusal, Reply, Request};

/// The part that the program sees.
#[repr(C)]
pub union Head {
    pub fid: fid,
    pub fabric: fid_fabric,
    pub domain: fid_domain,
    pub av: fid_av,
    pub cq: fid_cq,
    pub counter: fid_cntr,
    pub eq: fid_eq,
    pub endpoint: fid_ep,
    pub region: fid_mr,
    pub wait_set: super::wait_set::Head,
}

/// The little that the provider remembers of an object.
#[derive(Default)]
pub struct State {
    /// The API version of its fabric.
    pub api: u32,
    /// The `addr_format` of its domain, or its own.
    pub addr_format: Option<u32>,
    /// A CQ's entry size.
    pub entry_size: usize,
    pub wait_obj: u32,
    /// The read end of the pipe behind `FI_GETWAIT`.
    pub wait_fd: Mutex<Option<OwnedFd>>,
    /// The launcher's number for a connection request.
    pub request: u64,
    /// How peers address a region's first byte.
    pub base: u64,
    /// The data of the last error entry, for programs that bring no buffer for it.
    pub error_data: Mutex<Vec<u8>>,
}

impl State {
    /// Copies an error entry's data into the program's buffer of `room` bytes, or without one
    /// points it to a buffer of the object's. Returns the data's size.
    pub unsafe fn give_error_data(
        &self,
        data: Vec<u8>,
        buffer: &mut *mut c_void,
        room: usize,
    ) -> Result<usize> {
        if room > 0 && !buffer.is_null() {
            // SAFETY: the caller's buffer has `room` bytes.
            unsafe { buffer.copy_from(data.as_ptr().cast(), room.min(data.len())) };
            return Ok(room.min(data.len()));
        }
        let mut kept = self.error_data.lock().map_err(|_| FI_EOTHER)?;
        *kept = data;
        *buffer = if kept.is_empty() {
            std::ptr::null_mut()
        } else {
            kept.as_mut_ptr().cast()
        };
        Ok(kept.len())
    }
}

#[repr(C)]
pub struct Object {
    pub head: Head,
    pub state: State,
}

pub fn id<T>(object: *const T) -> Fid {
    object as Fid
}

pub unsafe fn state<'a, T>(object: *const T) -> Result<&'a State> {
    // SAFETY: the caller's pointer is null or came from `allocate`.
    unsafe { given(object.cast::<Object>()) }.map(|object| &object.state)
}

/// libfabric declares its tables mutable, and never writes to them.
pub const fn table<T>(table: &'static T) -> *mut T {
    std::ptr::from_ref(table).cast_mut()
}

pub fn header(class: usize, context: *mut c_void) -> fid {
    fid {
        fclass: class,
        context,
        ops: table(&OPS),
    }
}

/// The bytes of a name that is passed to one of an object's calls.
pub unsafe fn name_for<T>(object: *const T, name: *const c_void) -> Result<Vec<u8>> {
    // SAFETY: the caller's pointers are null or valid.
    unsafe { super::name_at(state(object)?.addr_format.unwrap_or_default(), name.cast()) }
}

pub fn allocate(head: Head, state: State) -> *mut Object {
    Box::into_raw(Box::new(Object { head, state }))
}

/// Opens an object in the launcher, and gives it to the program through `out`.
pub unsafe fn open<P, T>(
    parent: *mut P,
    what: Opening,
    head: Head,
    mut own: State,
    out: *mut *mut T,
) -> Result<Reply> {
    // SAFETY: the caller's pointers are null or valid, and a refused object was never shared.
    unsafe {
        let out = writable(out)?;
        if let Ok(parent) = state(parent) {
            (own.api, own.addr_format) = (parent.api, own.addr_format.or(parent.addr_format));
        }
        let object = allocate(head, own);
        let reply = link::call(&Request::Open {
            fid: id(object),
            parent: id(parent),
            what,
        });
        match reply {
            Ok(_) => *out = object.cast(),
            Err(_) => drop(Box::from_raw(object)),
        }
        reply
    }
}

/// The state of a queue or counter that is to be waited on in this way.
pub fn waitable(wait_obj: u32) -> Result<State> {
    match wait_obj {
        FI_WAIT_NONE | FI_WAIT_UNSPEC | FI_WAIT_FD | FI_WAIT_YIELD | FI_WAIT_SET => Ok(State {
            wait_obj,
            ..State::default()
        }),
        FI_WAIT_MUTEX_COND => Err(unsupported("FI_WAIT_MUTEX_COND")),
        FI_WAIT_POLLFD => Err(unsupported("FI_WAIT_POLLFD")),
        _ => Err(FI_EINVAL),
    }
}

/// The wait set that a queue or counter joins.
pub fn wait_set_of<T>(wait_obj: u32, set: *mut T) -> Option<Fid> {
    (wait_obj == FI_WAIT_SET).then(|| id(set))
}

pub fn patience(timeout: c_int) -> Patience {
    u32::try_from(timeout).map_or(Patience::Forever, |milliseconds| Patience::For {
        milliseconds,
    })
}

fn wait_fd(fid: Fid, state: &State) -> Result<c_int> {
    if !matches!(state.wait_obj, FI_WAIT_FD | FI_WAIT_UNSPEC) {
        return Err(super::refuse(Refusal::NoWaitDescriptor, FI_ENODATA));
    }
    let mut kept = state.wait_fd.lock().map_err(|_| FI_EOTHER)?;
    if let Some(fd) = &*kept {
        return Ok(fd.as_raw_fd());
    }
    let mut fds = [0; 2];
    // SAFETY: pipe2 fills in two new descriptors, which nothing else owns.
    let [reader, _writer] = unsafe {
        if os::pipe2(&mut fds, os::O_CLOEXEC | os::O_NONBLOCK) != 0 {
            return Err(FI_EMFILE);
        }
        fds.map(|fd| OwnedFd::from_raw_fd(fd))
    };
    link::call(&Request::WaitFd {
        fid,
        fd: reader.as_raw_fd(),
    })?;
    Ok(kept.insert(reader).as_raw_fd())
}

#[repr(C)]
struct RawKeyQuery {
    flags: u64,
    base: *mut u64,
    key: *mut u8,
    key_size: *mut usize,
}

#[repr(C)]
struct RawKeyMapping {
    flags: u64,
    base: u64,
    raw_key: *const [u8; 8],
    key_size: usize,
    key: *mut u64,
}

entry_points! {
    fn close(object: *mut fid) -> c_int {
        if given(object)?.fclass != FI_CLASS_CONNREQ {
            link::call(&Request::Close { fid: id(object) })?;
        }
        drop(Box::from_raw(object.cast::<Object>()));
        Ok(0)
    }

    fn bind(object: *mut fid, to: *mut fid, flags: u64) -> c_int {
        perform(Request::Bind { fid: id(object), to: id(to), flags })
    }

    fn control(object: *mut fid, command: c_int, argument: *mut c_void) -> c_int {
        let (fid, state) = (id(object), state(object)?);
        let region = object.cast::<fid_mr>();
        match (command, (*object).fclass) {
            (FI_ENABLE, FI_CLASS_MR) => (*region).key = ask_value(Request::Enable { fid })?,
            (FI_ENABLE, _) => return perform(Request::Enable { fid }),
            (FI_GETWAIT, _) => *writable(argument.cast())? = wait_fd(fid, state)?,
            (FI_GETWAITOBJ, _) => {
                let kind = if state.wait_obj == FI_WAIT_UNSPEC { FI_WAIT_FD } else { state.wait_obj };
                *writable(argument.cast())? = kind;
            }
            (FI_GET_RAW_MR, FI_CLASS_MR) => {
                let query = given(argument.cast::<RawKeyQuery>())?;
                super::copy_out(&(*region).key.to_ne_bytes(), query.key, query.key_size)?;
                *writable(query.base)? = state.base;
            }
            (FI_MAP_RAW_MR, FI_CLASS_DOMAIN) => {
                let mapping = given(argument.cast::<RawKeyMapping>())?;
                if mapping.key_size != size_of::<u64>() {
                    return Err(FI_EINVAL);
                }
                *writable(mapping.key)? = u64::from_ne_bytes(*given(mapping.raw_key)?);
            }
            // A mapped key holds nothing, and a listener's backlog has no limit.
            (FI_UNMAP_KEY, FI_CLASS_DOMAIN) | (FI_BACKLOG, FI_CLASS_PEP) => {}
            (FI_ALIAS, _) => return Err(unsupported("fi_alias")),
            (_, FI_CLASS_DOMAIN) => return options::control(fid, command, argument),
            _ => return Err(unsupported(&format!("fi_control (command {command})"))),
        }
        Ok(0)
    }
}

static OPS: fi_ops = fi_ops {
    close: Some(close),
    bind: Some(bind),
    control: Some(control),
    ops_open: Some(options::open_ops),
    tostr: None,
    ops_set: unsupported!("fi_set_ops"),
    ..fi_ops::UNSUPPORTED
};
