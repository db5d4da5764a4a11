//! Telling a thread that spins from one that computes.
//!
//! A loop that waits for memory to change passes through the same few states again and again, and
//! a computation does not. So the thread is stopped a few times, and its registers are compared.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::time::{Duration, Instant};

use super::os::{Pid, checked};
use super::task::Task;

const SAMPLES: usize = 12;
/// CPU time between two samples, which is far more than stopping and resuming take.
const STRIDE: Duration = Duration::from_micros(300);

fn trace(request: libc::c_uint, thread: Pid, address: usize, data: usize) -> io::Result<()> {
    // SAFETY: only PTRACE_GETREGSET writes to our memory, and its caller passes a live buffer.
    checked(unsafe { libc::ptrace(request, thread, address, data) }).map(drop)
}

/// Waits for the thread to stop, and returns the signal that it was about to get, or 0.
fn stopped(thread: Pid) -> io::Result<usize> {
    // SAFETY: all zeros is a valid siginfo_t, which waitid fills in.
    let (code, status) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        // An exit is left to be reaped in the usual place.
        let options = libc::WSTOPPED | libc::WEXITED | libc::WNOWAIT | libc::__WALL;
        while libc::waitid(libc::P_PID, thread as libc::id_t, &mut info, options) != 0 {
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
        (info.si_code, info.si_status())
    };
    match code {
        libc::CLD_TRAPPED if status >> 8 == 0 => Ok(status as usize),
        libc::CLD_TRAPPED | libc::CLD_STOPPED => Ok(0),
        _ => Err(io::ErrorKind::NotFound.into()),
    }
}

/// Whether the thread is reading its CPU time. The kernel tends to preempt a thread in those calls,
/// so a computation that makes them can show the same registers at every sample.
fn is_reading_cpu_time(thread: Pid) -> bool {
    let call = std::fs::read_to_string(format!("/proc/{thread}/syscall")).unwrap_or_default();
    let number = call.split(' ').next().and_then(|word| word.parse().ok());
    let readers = [
        libc::SYS_clock_gettime,
        libc::SYS_getrusage,
        libc::SYS_times,
    ];
    number.is_some_and(|number| readers.contains(&number))
}

/// A hash of the thread's integer and floating-point registers.
fn snapshot(thread: Pid) -> io::Result<u64> {
    trace(libc::PTRACE_SEIZE, thread, 0, 0)?;
    let _ = trace(libc::PTRACE_INTERRUPT, thread, 0, 0);
    let signal = stopped(thread)?;
    let mut registers = [[0u8; 1024]; 2];
    let mut read = Ok(());
    for (set, buffer) in [libc::NT_PRSTATUS, libc::NT_PRFPREG]
        .into_iter()
        .zip(&mut registers)
    {
        let mut iov = libc::iovec {
            iov_base: buffer.as_mut_ptr().cast(),
            iov_len: buffer.len(),
        };
        read = read.and(trace(
            libc::PTRACE_GETREGSET,
            thread,
            set as usize,
            (&raw mut iov) as usize,
        ));
    }
    if is_reading_cpu_time(thread) {
        read = Err(io::ErrorKind::Interrupted.into());
    }
    trace(libc::PTRACE_DETACH, thread, 0, signal)?;
    read.map(|()| BuildHasherDefault::<DefaultHasher>::default().hash_one(registers))
}

/// Whether the thread is going round a loop that changes nothing. In doubt, it is not.
pub fn is_spinning(thread: Pid, task: &Task) -> bool {
    let mut states = Vec::new();
    for _ in 0..SAMPLES {
        let (enough, deadline) = (
            task.usage().time + STRIDE,
            Instant::now() + Duration::from_millis(100),
        );
        while task.usage().time < enough {
            std::thread::sleep(STRIDE);
            if Instant::now() > deadline || !task.is_running() {
                return false;
            }
        }
        match snapshot(thread) {
            Ok(state) if states.contains(&state) => {}
            Ok(state) if states.len() < SAMPLES / 2 => states.push(state),
            _ => return false,
        }
    }
    true
}
