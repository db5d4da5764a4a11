//! Tells a parent where its child was when a fatal signal came, so that the right party is blamed.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::io::Write;
use std::os::fd::RawFd;
use std::os::unix::net::UnixDatagram;
use std::sync::{Arc, OnceLock};
use std::{io, mem, ptr};

use serde::{Deserialize, Serialize};

use crate::fabric::Activity;

const SIGNALS: [c_int; 6] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGABRT,
    libc::SIGTRAP,
];
/// A rank's thread takes this name during set-up calls, so that the provider's threads inherit it.
const PROVIDER_THREAD: &CStr = c"libfabric";
const MAX_NOTE: usize = 128;

/// The socket to the parent, and the actions that the signals had before.
static REPORTING: OnceLock<(RawFd, [libc::sigaction; SIGNALS.len()])> = OnceLock::new();

thread_local! {
    /// Null on every thread but a rank's.
    static ACTIVITY: Cell<*const Activity> = const { Cell::new(ptr::null()) };
}

/// Where a signal arose. `Name` is the type of a call's name.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Origin<Name = String> {
    /// Inside this libfabric call.
    Call(Name),
    /// On a thread that libfabric started.
    ProviderThread,
    /// On the rank's thread, between calls.
    Program,
    /// On some other thread.
    OtherThread,
    /// The process with this id sent it.
    Sender(i32),
}

/// In a child, starts to report fatal signals on `socket`.
pub(super) fn report_to(socket: RawFd) {
    let swap = |signal, action| {
        // SAFETY: zeros are a valid `sigaction`, and `action` is null or one with our handler.
        unsafe {
            let mut earlier: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, action, &mut earlier);
            earlier
        }
    };
    REPORTING.get_or_init(|| (socket, SIGNALS.map(|signal| swap(signal, ptr::null()))));
    // SAFETY: zeros are a valid `sigaction`.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    action.sa_sigaction = on_signal as *const () as usize;
    action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
    for signal in SIGNALS {
        swap(signal, &action);
    }
}

/// In a child, marks this thread as the rank's.
pub(super) fn claim_thread(activity: &Arc<Activity>) {
    if REPORTING.get().is_some() {
        // It is never freed: a signal may come until the process has exited.
        ACTIVITY.set(Arc::into_raw(activity.clone()));
    }
}

/// Makes a call in which a provider may start threads, so that they can be told from the program's.
pub(super) fn marking_threads<T>(call: impl FnOnce() -> T) -> T {
    if REPORTING.get().is_none() {
        return call();
    }
    let own = rustix::thread::name().unwrap_or_default();
    let _ = rustix::thread::set_name(PROVIDER_THREAD);
    let result = call();
    let _ = rustix::thread::set_name(&own);
    result
}

/// Unlike `rustix::thread::name`, this does not allocate, so a signal handler may call it.
fn thread_name() -> [u8; 16] {
    let mut name = [0; 16];
    // SAFETY: the kernel writes at most 16 bytes, the last of them a zero.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name
}

fn origin_of_own_signal() -> Origin<&'static str> {
    // SAFETY: the pointer is null, or `claim_thread` leaked what it points at.
    match unsafe { ACTIVITY.get().as_ref() } {
        Some(activity) => activity.call().map_or(Origin::Program, Origin::Call),
        None if thread_name().starts_with(PROVIDER_THREAD.to_bytes_with_nul()) => {
            Origin::ProviderThread
        }
        None => Origin::OtherThread,
    }
}

/// Async-signal-safe: it allocates nothing and takes no lock.
extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let Some((socket, earlier)) = REPORTING.get() else {
        return;
    };
    // SAFETY: the kernel gives a valid info, which names a sender if its code is not positive.
    let sender = unsafe { ((*info).si_code <= 0).then(|| (*info).si_pid()) };
    let origin = match sender.filter(|pid| *pid as u32 != std::process::id()) {
        Some(pid) => Origin::Sender(pid),
        None => origin_of_own_signal(),
    };
    let mut note = io::Cursor::new([b' '; MAX_NOTE]);
    let _ = serde_json::to_writer(note.by_ref(), &origin);
    // SAFETY: these calls are allowed in a handler, and the actions are those that the process had.
    unsafe {
        let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        libc::send(*socket, note.get_ref().as_ptr().cast(), MAX_NOTE, flags);
        // A fault recurs on return, so restore the earlier handler, such as Rust's for stack
        // overflows. Any other signal has to be raised again.
        if sender.is_none() && signal != libc::SIGTRAP {
            // Restore all of them: that handler may abort, and the signal stack has no room for
            // ours too.
            for (signal, action) in SIGNALS.into_iter().zip(earlier) {
                libc::sigaction(signal, action, ptr::null_mut());
            }
        } else {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}

/// In the parent, reads the child's report of its fatal signal. `socket` must be non-blocking.
pub(super) fn origin_of(signal: c_int, socket: &UnixDatagram) -> Option<Origin> {
    let mut note = [b' '; MAX_NOTE];
    socket.recv(&mut note).ok()?;
    let origin = serde_json::from_slice(&note).ok();
    origin.filter(|_| SIGNALS.contains(&signal))
}
