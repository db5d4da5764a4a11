//! Starting a program under the tracer.
//!
//! `std::process::Command` will not do: the child must be traced before it installs the filter, and
//! `Command::spawn` returns only after the `exec`.

use std::ffi::{CString, OsString};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};

use super::filter;
use super::stops::{Stop, Stops};
use super::tracee::Tracee;
use crate::Error;
use crate::error::cannot;
use crate::linux::os;

const TRACE: &str =
    "trace a program with ptrace, which this system, its container or a debugger must allow";
const FILTER: &str = "install a seccomp filter, which needs a kernel with CONFIG_SECCOMP_FILTER";

/// All that a program starts with.
pub struct Invocation<'a> {
    pub words: &'a [OsString],
    /// Each as `NAME=VALUE`.
    pub environment: &'a [OsString],
    /// Standard input, output and error, where they are not the launcher's own.
    pub streams: [Option<BorrowedFd<'a>>; 3],
    /// A descriptor that every process of the job keeps, and the number that it has there.
    pub reserved: (BorrowedFd<'a>, RawFd),
    pub open_files: libc::rlimit,
    /// Whether calls that take pages away stop for the launcher.
    pub sees_unmaps: bool,
}

/// What the child writes to its pipe, before the code, if it fails.
const FILTER_FAILED: i32 = 0;
const EXEC_FAILED: i32 = 1;

fn c_strings(words: &[OsString]) -> io::Result<(Vec<CString>, Vec<*const libc::c_char>)> {
    let strings = words.iter().map(|word| CString::new(word.as_bytes()));
    let strings = strings.collect::<Result<Vec<_>, _>>()?;
    let pointers = strings
        .iter()
        .map(|it| it.as_ptr())
        .chain([std::ptr::null()])
        .collect();
    Ok((strings, pointers))
}

/// Returns the program's main thread, stopped at its [`Stop::Exec`].
pub fn spawn(invocation: &Invocation, stops: &Rc<Stops>) -> Result<Tracee, Error> {
    let not_started = |cause| Error::Start {
        program: invocation.words[0].to_string_lossy().into_owned(),
        cause,
    };
    let (_words, words) = c_strings(invocation.words).map_err(not_started)?;
    let (_settings, settings) = c_strings(invocation.environment).map_err(not_started)?;
    let mut filter = filter::program(invocation.reserved.1, invocation.sees_unmaps);
    let filter = libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_mut_ptr(),
    };
    let (permission, mut permit) = io::pipe().map_err(not_started)?;
    let (mut failure, complaint) = io::pipe().map_err(not_started)?;
    // SAFETY: the child makes only system calls, on memory that was prepared above.
    let child = unsafe {
        let child = Errno::result(libc::fork()).map_err(|cause| not_started(cause.into()))?;
        if child == 0 {
            libc::close(permit.as_raw_fd());
            let stage = prepare_child(invocation, permission.as_raw_fd(), &filter);
            if stage == EXEC_FAILED {
                libc::execvpe(words[0], words.as_ptr(), settings.as_ptr());
            }
            let message = [stage, Errno::last_raw()];
            libc::write(
                complaint.as_raw_fd(),
                message.as_ptr().cast(),
                size_of_val(&message),
            );
            libc::_exit(127);
        }
        child
    };
    drop(complaint);
    let mut tracee = Tracee::new(child, stops);
    let options = Options::PTRACE_O_EXITKILL
        | Options::PTRACE_O_TRACESECCOMP
        | Options::PTRACE_O_TRACESYSGOOD
        | Options::PTRACE_O_TRACECLONE
        | Options::PTRACE_O_TRACEFORK
        | Options::PTRACE_O_TRACEVFORK
        | Options::PTRACE_O_TRACEEXEC;
    let seized = ptrace::seize(nix::unistd::Pid::from_raw(child), options).map_err(io::Error::from);
    let permitted = seized.and_then(|()| permit.write_all(&[1]));
    if permitted.is_err() {
        os::kill(child);
    }
    while let Ok(stop) = tracee.await_stop() {
        if stop == Stop::Exec {
            return Ok(tracee);
        }
        let _ = tracee.resume(0);
    }
    stops.poll(child);
    permitted.map_err(cannot(TRACE))?;
    let mut message = [[0; 4]; 2];
    failure
        .read_exact(message.as_flattened_mut())
        .map_err(not_started)?;
    let [stage, code] = message.map(i32::from_ne_bytes);
    let cause = io::Error::from_raw_os_error(code);
    Err(if stage == FILTER_FAILED {
        cannot(FILTER)(cause)
    } else {
        not_started(cause)
    })
}

/// Runs in the child. Returns the step that failed, or that is to fail next if any does.
unsafe fn prepare_child(
    invocation: &Invocation,
    permission: RawFd,
    filter: &libc::sock_fprog,
) -> i32 {
    // SAFETY: the pointers are to live values, and the descriptors are open.
    unsafe {
        if libc::read(permission, [0u8].as_mut_ptr().cast(), 1) != 1 {
            libc::_exit(127);
        }
        for (number, stream) in (0..).zip(invocation.streams) {
            stream.map(|stream| libc::dup2(stream.as_raw_fd(), number));
        }
        libc::dup2(invocation.reserved.0.as_raw_fd(), invocation.reserved.1);
        libc::setrlimit(libc::RLIMIT_NOFILE, &invocation.open_files);
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        // A system may refuse these two. The report then says what was left real.
        let persona = libc::personality(0xffff_ffff);
        libc::personality((persona | libc::ADDR_NO_RANDOMIZE) as libc::c_ulong);
        libc::prctl(libc::PR_SET_TSC, libc::PR_TSC_SIGSEGV);
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        let (mode, flags) = (
            libc::SECCOMP_SET_MODE_FILTER,
            libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW,
        );
        match libc::syscall(libc::SYS_seccomp, mode, flags, filter) {
            0 => EXEC_FAILED,
            _ => FILTER_FAILED,
        }
    }
}
