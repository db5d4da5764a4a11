//! In a rank of an MPI launcher: its variables, and the hosts that it is told of.
//!
//! All ranks really share one machine, and their launcher says so. A rank learns its neighbours
//! through PMI or PMIx, so those answers are changed to the simulated hosts.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::OnceLock;

use crate::os;
use crate::preload::{find_next, next};
use crate::protocol::{Placement, Wire};
use crate::trap::{Trap, trap};

static PLACEMENT: OnceLock<Placement> = OnceLock::new();

#[cfg_attr(loadable, used, unsafe(link_section = ".init_array"))]
static AT_START: extern "C" fn() = learn_placement;

extern "C" fn learn_placement() {
    let mut words = [0; Placement::WORDS];
    let room = words.as_mut_ptr().expose_provenance() as u64;
    let answer = trap(Trap::Placement, [room, 0, 0, 0]);
    if answer == Placement::FIX_PID {
        crate::pids::fix_own();
    }
    let len = answer.clamp(0, words.len() as i64);
    let Some(placement) = Placement::take(&mut &words[..len as usize]) else {
        return;
    };
    for (name, value) in &placement.variables {
        if let (Ok(name), Ok(value)) = (CString::new(name.as_str()), CString::new(value.as_str())) {
            // SAFETY: both are C strings, and the process has no other thread yet.
            unsafe { os::setenv(name.as_ptr(), value.as_ptr(), 0) };
        }
    }
    let _ = PLACEMENT.set(placement);
}

pub fn placement() -> Option<&'static Placement> {
    PLACEMENT.get()
}

pub fn is_rank() -> bool {
    PLACEMENT.get().is_some()
}

/// The ranks on the host of one of them.
fn neighbours(it: &Placement, rank: usize) -> std::ops::Range<usize> {
    let first = rank - rank % it.ranks_per_host;
    first..it.size.min(first.saturating_add(it.ranks_per_host))
}

/// PMI's answer for `PMI_process_mapping` with the simulated hosts in it, if this is that answer.
fn with_hosts(it: &Placement, answer: &[u8]) -> Option<Vec<u8>> {
    let text = std::str::from_utf8(answer).ok()?;
    let (before, rest) = text
        .strip_prefix("cmd=get_result")?
        .split_once("value=(vector,")?;
    let (hosts, each) = (
        it.size.div_ceil(it.ranks_per_host),
        it.ranks_per_host.min(it.size),
    );
    let after = rest.split_once("))")?.1;
    Some(format!("cmd=get_result{before}value=(vector,(0,{hosts},{each})){after}").into())
}

#[cfg_attr(loadable, unsafe(no_mangle))]
pub unsafe extern "C-unwind" fn read(fd: c_int, buffer: *mut u8, room: usize) -> isize {
    let len = next!(c"read", (fd: c_int, buffer: *mut u8, room: usize) -> isize);
    let Some(it) = PLACEMENT
        .get()
        .filter(|it| it.pmi_fd == Some(fd) && len > 0)
    else {
        return len;
    };
    // SAFETY: the buffer has `room` bytes, of which the read has filled `len`.
    unsafe {
        match with_hosts(it, std::slice::from_raw_parts(buffer, len as usize)) {
            Some(answer) if answer.len() <= room => {
                buffer.copy_from(answer.as_ptr(), answer.len());
                answer.len() as isize
            }
            _ => len,
        }
    }
}

/// `pmix_proc_t`
#[repr(C)]
struct Process {
    namespace: [c_char; 256],
    rank: u32,
}

/// The start of `pmix_value_t`.
#[repr(C)]
struct Value {
    kind: u16,
    data: u64,
}

const STRING: u16 = 3;
const UINT16: u16 = 13;
const UINT32: u16 = 14;
const PROC_RANK: u16 = 40;

type Get = unsafe extern "C" fn(
    *const Process,
    *const c_char,
    *const c_void,
    usize,
    *mut *mut Value,
) -> c_int;

enum Answer {
    Number(usize),
    Text(String),
}

/// What a key of PMIx is for a rank on its simulated host.
fn simulated(it: &Placement, key: &[u8], rank: usize) -> Option<Answer> {
    let (host, ranks) = (rank / it.ranks_per_host, neighbours(it, rank));
    Some(match key {
        b"pmix.lrank" | b"pmix.nrank" | b"pmix.pkgrank" => Answer::Number(rank - ranks.start),
        b"pmix.local.size" | b"pmix.node.size" => Answer::Number(ranks.len()),
        b"pmix.lldr" => Answer::Number(ranks.start),
        b"pmix.nodeid" => Answer::Number(host),
        b"pmix.num.nodes" => Answer::Number(it.size.div_ceil(it.ranks_per_host)),
        b"pmix.hname" => Answer::Text(Placement::host_name(host)),
        b"pmix.lpeers" => Answer::Text(Vec::from_iter(ranks.map(|it| it.to_string())).join(",")),
        _ => return None,
    })
}

fn real_get() -> Option<Get> {
    let found = find_next(c"PMIx_Get", c"libpmix.so.2");
    // SAFETY: the function is null or has this type.
    unsafe { std::mem::transmute::<*mut c_void, Option<Get>>(found) }
}

#[cfg_attr(loadable, unsafe(export_name = "PMIx_Get"))]
unsafe extern "C" fn pmix_get(
    process: *const Process,
    key: *const c_char,
    directives: *const c_void,
    count: usize,
    value: *mut *mut Value,
) -> c_int {
    const NOT_SUPPORTED: c_int = -47;
    static REAL: OnceLock<Option<Get>> = OnceLock::new();
    let Some(real) = REAL.get_or_init(real_get) else {
        return NOT_SUPPORTED;
    };
    // SAFETY: the contract of PMIx_Get. On success the value is the caller's, with its text on the heap.
    unsafe {
        let status = real(process, key, directives, count, value);
        let Some(it) = PLACEMENT.get().filter(|_| status == 0 && !key.is_null()) else {
            return status;
        };
        // A wildcard, or no process at all, asks about the caller's own host.
        let named = process.as_ref().map(|process| process.rank as usize);
        let rank = named.filter(|rank| *rank < it.size).unwrap_or(it.rank);
        let answer = simulated(it, CStr::from_ptr(key).to_bytes(), rank);
        match (answer, value.as_ref().and_then(|value| value.as_mut())) {
            (
                Some(Answer::Number(number)),
                Some(
                    value @ Value {
                        kind: UINT16 | UINT32 | PROC_RANK,
                        ..
                    },
                ),
            ) => value.data = number as u64,
            // The old text may be the library's own, so it is not freed.
            (Some(Answer::Text(text)), Some(value @ Value { kind: STRING, .. })) => {
                value.data = os::on_c_heap(text.as_bytes()).expose_provenance() as u64
            }
            _ => {}
        }
        status
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_host_has_the_ranks_that_are_left() {
        let it = Placement {
            size: 5,
            ranks_per_host: 2,
            ..Placement::default()
        };
        assert_eq!(
            [0, 3, 4].map(|rank| neighbours(&it, rank)),
            [0..2, 2..4, 4..5]
        );
        let answer = with_hosts(
            &it,
            b"cmd=get_result rc=0 value=(vector,(0,1,1)) found=TRUE\n",
        );
        assert_eq!(
            answer.unwrap(),
            b"cmd=get_result rc=0 value=(vector,(0,3,2)) found=TRUE\n"
        );
        assert_eq!(with_hosts(&it, b"cmd=get_result rc=0 value=0A1B\n"), None);
    }
}
