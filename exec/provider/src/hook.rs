//! Wrappers round a real provider's calls, installed through libfabric's `FI_HOOK`.
//!
//! They change no result. They make each call a switch point and tell the launcher how it ended,
//! since an empty poll must give up the turn and may make no system call.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_int, c_void};
use std::mem::offset_of;
use std::sync::Mutex;

use muslin_sys::*;

use crate::locks::POINTS;
use crate::protocol::{HOOK_NAME, HOOKED_VARIABLE};
use crate::session::{reset_idle, switch_point};
use crate::trap::{Trap, trap};

/// What a call did for its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It opened an endpoint.
    Endpoint,
    /// It started an operation.
    Posted,
    /// It gave entries or an event.
    Read,
    /// It gave a counter's value.
    Counted,
    /// It found nothing, or must be tried again.
    Nothing,
    /// Anything else.
    Other,
}

impl Effect {
    /// Every effect, by its number.
    pub const ALL: [Self; 6] = [
        Self::Endpoint,
        Self::Posted,
        Self::Read,
        Self::Counted,
        Self::Nothing,
        Self::Other,
    ];
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Fabric,
    Domain,
    Endpoint,
    Listener,
    Cq,
    Counter,
    Eq,
}

#[derive(Clone, Copy)]
enum Role {
    /// It returns an object of this class through the argument with this index.
    Opens(Class, usize),
    /// The provider may change the endpoint's tables in it.
    Configures,
    Posts,
    /// A post that may be a peek.
    Peeks,
    Reads,
    ReadsError,
    Counts,
    Acts,
}

/// One wrapped entry of one table.
pub struct Hook {
    /// The call's name in libfabric.
    pub name: &'static str,
    class: Class,
    /// The offset of the table's pointer in the object, and of the entry in the table.
    table: usize,
    entry: usize,
    role: Role,
}

macro_rules! hooks {
    ($($class:ident $object:ident.$field:ident: $table:ident {
        $($entry:ident $name:literal $role:expr),* $(,)?
    })*) => {
        /// Every wrapped call.
        pub const HOOKS: &[Hook] = {
            use {Class::*, Role::*};
            &[$($(Hook {
                name: $name,
                class: $class,
                table: offset_of!($object, $field),
                entry: offset_of!($table, $entry),
                role: $role,
            },)*)*]
        };
    };
}

hooks! {
    Fabric fid_fabric.ops: fi_ops_fabric {
        domain "fi_domain" Opens(Domain, 2), domain2 "fi_domain2" Opens(Domain, 2),
        passive_ep "fi_passive_ep" Opens(Listener, 2), eq_open "fi_eq_open" Opens(Eq, 2),
    }
    Domain fid_domain.ops: fi_ops_domain {
        cq_open "fi_cq_open" Opens(Cq, 2), cntr_open "fi_cntr_open" Opens(Counter, 2),
        endpoint "fi_endpoint" Opens(Endpoint, 2), endpoint2 "fi_endpoint2" Opens(Endpoint, 2),
        srx_ctx "fi_srx_context" Opens(Endpoint, 2),
    }
    Listener fid_pep.cm: fi_ops_cm { listen "fi_listen" Acts, reject "fi_reject" Acts }
    Endpoint fid.ops: fi_ops {
        close "fi_close" Acts, bind "fi_ep_bind" Configures, control "fi_enable" Configures,
    }
    Endpoint fid_ep.ops: fi_ops_ep { cancel "fi_cancel" Acts }
    Endpoint fid_ep.cm: fi_ops_cm {
        connect "fi_connect" Acts, accept "fi_accept" Acts, shutdown "fi_shutdown" Acts,
    }
    Endpoint fid_ep.msg: fi_ops_msg {
        recv "fi_recv" Posts, recvv "fi_recvv" Posts, recvmsg "fi_recvmsg" Posts,
        send "fi_send" Posts, sendv "fi_sendv" Posts, sendmsg "fi_sendmsg" Posts,
        inject "fi_inject" Posts, senddata "fi_senddata" Posts, injectdata "fi_injectdata" Posts,
    }
    Endpoint fid_ep.tagged: fi_ops_tagged {
        recv "fi_trecv" Posts, recvv "fi_trecvv" Posts, recvmsg "fi_trecvmsg" Peeks,
        send "fi_tsend" Posts, sendv "fi_tsendv" Posts, sendmsg "fi_tsendmsg" Posts,
        inject "fi_tinject" Posts, senddata "fi_tsenddata" Posts, injectdata "fi_tinjectdata" Posts,
    }
    Endpoint fid_ep.rma: fi_ops_rma {
        read "fi_read" Posts, readv "fi_readv" Posts, readmsg "fi_readmsg" Posts,
        write "fi_write" Posts, writev "fi_writev" Posts, writemsg "fi_writemsg" Posts,
        inject "fi_inject_write" Posts, writedata "fi_writedata" Posts,
        injectdata "fi_inject_writedata" Posts,
    }
    Endpoint fid_ep.atomic: fi_ops_atomic {
        write "fi_atomic" Posts, writev "fi_atomicv" Posts, writemsg "fi_atomicmsg" Posts,
        inject "fi_inject_atomic" Posts, readwrite "fi_fetch_atomic" Posts,
        readwritev "fi_fetch_atomicv" Posts, readwritemsg "fi_fetch_atomicmsg" Posts,
        compwrite "fi_compare_atomic" Posts, compwritev "fi_compare_atomicv" Posts,
        compwritemsg "fi_compare_atomicmsg" Posts,
    }
    Cq fid.ops: fi_ops { close "fi_close" Acts }
    Cq fid_cq.ops: fi_ops_cq {
        read "fi_cq_read" Reads, readfrom "fi_cq_readfrom" Reads, readerr "fi_cq_readerr" ReadsError,
        sread "fi_cq_sread" Reads, sreadfrom "fi_cq_sreadfrom" Reads, signal "fi_cq_signal" Acts,
    }
    Counter fid_cntr.ops: fi_ops_cntr { read "fi_cntr_read" Counts, wait "fi_cntr_wait" Acts }
    Eq fid_eq.ops: fi_ops_eq {
        read "fi_eq_read" Reads, readerr "fi_eq_readerr" Reads, sread "fi_eq_sread" Reads,
    }
}

/// The most arguments that a call has. In this ABI a function may be given more than it takes.
type Arguments = [usize; 14];
#[rustfmt::skip]
type Function = unsafe extern "C-unwind" fn(
    usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize,
) -> isize;

/// Our copy of a provider's table, behind the address of the original.
#[repr(C)]
#[derive(PartialEq)]
struct WrappedTable {
    original: usize,
    words: [usize; 32],
}

thread_local! {
    /// A provider's calls to its own objects are not the program's.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

#[rustfmt::skip]
#[allow(clippy::too_many_arguments)]
unsafe extern "C-unwind" fn wrapper<const NUMBER: usize>(
    a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize,
    h: usize, i: usize, j: usize, k: usize, l: usize, m: usize, n: usize,
) -> isize {
    // SAFETY: `wrap` put this function into a table of the object that is the first argument.
    unsafe { call(NUMBER, [a, b, c, d, e, f, g, h, i, j, k, l, m, n]) }
}

macro_rules! wrappers {
    ($($tens:literal)*) => { [$(wrappers!(@ $tens: 0 1 2 3 4 5 6 7 8 9)),*] };
    (@ $tens:literal: $($ones:literal)*) => { [$(wrapper::<{ $tens + $ones }> as Function),*] };
}

static WRAPPERS: [[Function; 10]; 7] = wrappers!(0 10 20 30 40 50 60);
const _: () = assert!(HOOKS.len() <= 70);

/// Points each table of an object at a copy that has our wrappers.
unsafe fn wrap(class: Class, object: usize) {
    static COPIES: Mutex<Vec<&'static WrappedTable>> = Mutex::new(Vec::new());
    let Ok(mut copies) = COPIES.lock() else {
        return;
    };
    for offset in HOOKS
        .iter()
        .filter(|it| it.class == class)
        .map(|it| it.table)
    {
        let pointer = (object + offset) as *mut usize;
        // SAFETY: the object is of this class, so it has a table's pointer or null here.
        let table = unsafe { *pointer };
        if table == 0 || copies.iter().any(|it| it.words.as_ptr().addr() == table) {
            continue;
        }
        // SAFETY: as above.
        let new = unsafe { copy_of(class, offset, table) };
        let known = copies.iter().copied().find(|it| **it == new);
        let copy = known.unwrap_or_else(|| {
            let copy = &*Box::leak(Box::new(new));
            copies.push(copy);
            copy
        });
        // SAFETY: as above, and the copy lives for good.
        unsafe { *pointer = copy.words.as_ptr().expose_provenance() };
    }
}

unsafe fn copy_of(class: Class, offset: usize, table: usize) -> WrappedTable {
    let mut words = [0; 32];
    // SAFETY: a table starts with its size in bytes.
    unsafe {
        let len = (*(table as *const usize) / size_of::<usize>()).min(words.len());
        words.as_mut_ptr().copy_from(table as *const usize, len);
    }
    for (hook, wrapper) in HOOKS.iter().zip(WRAPPERS.as_flattened()) {
        let entry = &mut words[hook.entry / size_of::<usize>()];
        if (hook.class, hook.table) == (class, offset) && *entry != 0 {
            *entry = *wrapper as usize;
        }
    }
    WrappedTable {
        original: table,
        words,
    }
}

#[inline(never)]
unsafe fn call(number: usize, arguments: Arguments) -> isize {
    let (hook, [a, b, c, d, e, f, g, h, i, j, k, l, m, n]) = (&HOOKS[number], arguments);
    // SAFETY: the object's table is a `WrappedTable`, whose original has this entry.
    let real = unsafe {
        let copy = (*((a + hook.table) as *const usize) - offset_of!(WrappedTable, words))
            as *const WrappedTable;
        *(((*copy).original + hook.entry) as *const Function)
    };
    let is_nested = IS_INSIDE.get();
    if !is_nested {
        switch_point(POINTS.len() + number);
    }
    IS_INSIDE.set(true);
    // SAFETY: these are the program's own arguments.
    let result = unsafe { real(a, b, c, d, e, f, g, h, i, j, k, l, m, n) };
    IS_INSIDE.set(is_nested);
    if !is_nested {
        // Some calls return an int, and leave the upper half of the register undefined.
        let value = if matches!(hook.role, Role::Counts) {
            result
        } else {
            result as i32 as isize
        };
        // SAFETY: as above.
        let effect = unsafe { conclude(hook.role, &arguments, value) };
        reset_idle();
        trap(
            Trap::Observed,
            [number as u64, a as u64, value as u64, effect as u64],
        );
    }
    result
}

/// Wraps what the call has opened or changed, and says what it did.
unsafe fn conclude(role: Role, arguments: &Arguments, result: isize) -> Effect {
    let is_retry = [FI_EAGAIN, FI_EAVAIL, FI_ETIMEDOUT].contains(&(result.wrapping_neg() as c_int));
    // SAFETY: a call that succeeded has filled in what its arguments point at.
    unsafe {
        match role {
            Role::Counts => Effect::Counted,
            _ if is_retry => Effect::Nothing,
            _ if result < 0 => Effect::Other,
            Role::Opens(class, out) => {
                wrap(class, *(arguments[out] as *const usize));
                if class == Class::Endpoint {
                    Effect::Endpoint
                } else {
                    Effect::Other
                }
            }
            Role::Configures => {
                wrap(Class::Endpoint, arguments[0]);
                Effect::Other
            }
            Role::Peeks if arguments[2] as u64 & FI_PEEK != 0 => Effect::Nothing,
            Role::Posts | Role::Peeks => Effect::Posted,
            Role::Reads | Role::ReadsError if result == 0 => Effect::Nothing,
            Role::ReadsError if (*(arguments[1] as *const fi_cq_err_entry)).err == FI_ENOMSG => {
                Effect::Nothing
            }
            Role::Reads | Role::ReadsError => Effect::Read,
            Role::Acts => Effect::Other,
        }
    }
}

/// libfabric offers a hook each fabric that is opened, with its provider as the context.
unsafe extern "C" fn adopt_fabric(
    attr: *mut fi_fabric_attr,
    out: *mut *mut fid_fabric,
    context: *mut c_void,
) -> c_int {
    // SAFETY: libfabric passes the open fabric, room for the hook's, and a provider with a name.
    unsafe {
        *out = (*attr).fabric;
        let name = CStr::from_ptr((*context.cast::<fi_provider>()).name)
            .to_str()
            .ok();
        if name == std::env::var(HOOKED_VARIABLE).ok().as_deref() {
            wrap(Class::Fabric, (*out).addr());
            trap(Trap::Join, [0; 4]);
        }
    }
    0
}

/// What this library registers as in a job on a real provider.
pub(crate) fn provider() -> Option<*mut fi_provider> {
    std::env::var_os(HOOKED_VARIABLE)?;
    Some(Box::into_raw(Box::new(fi_provider {
        version: 1,
        fi_version: fi_version(99, 0),
        name: CString::new(HOOK_NAME).ok()?.into_raw(),
        fabric: Some(adopt_fabric),
        ..fi_provider::ZERO
    })))
}
