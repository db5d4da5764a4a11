//! The settings that the launcher's own process needs while it has jobs.

use std::io;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Mutex, PoisonError};

use super::os::checked;

/// Never cleared: a signal that comes as one job ends must stop the next.
static CAUGHT: AtomicI32 = AtomicI32::new(0);

extern "C" fn note_signal(signal: libc::c_int) {
    CAUGHT.store(signal, Ordering::Relaxed);
}

/// The signal that asked the launcher to stop, if one has.
pub fn interruption() -> Option<i32> {
    Some(CAUGHT.load(Ordering::Relaxed)).filter(|signal| *signal != 0)
}

/// Forgets a signal that was meant for another program.
pub fn dismiss(signal: i32) {
    let _ = CAUGHT.compare_exchange(signal, 0, Ordering::Relaxed, Ordering::Relaxed);
}

/// What this system does not let the launcher take under its control.
pub fn left_real() -> Vec<&'static str> {
    // SAFETY: each setting is put back as it was, and nothing in between depends on it.
    let (fixes_addresses, traps_tsc) = unsafe {
        let persona = libc::personality(0xffff_ffff) as libc::c_ulong;
        let fixes_addresses =
            libc::personality(persona | libc::ADDR_NO_RANDOMIZE as libc::c_ulong) >= 0;
        libc::personality(persona);
        let mut mode = 0;
        (
            fixes_addresses,
            libc::prctl(libc::PR_GET_TSC, &raw mut mode) == 0
                && libc::prctl(libc::PR_SET_TSC, mode) == 0,
        )
    };
    [(fixes_addresses, "addresses"), (traps_tsc, "rdtsc")]
        .into_iter()
        .filter(|it| !it.0)
        .map(|it| it.1)
        .collect()
}

/// How many jobs are running, and what to restore after the last.
static JOBS: Mutex<Option<(usize, Settings)>> = Mutex::new(None);

/// Keeps the settings in force while one job runs.
pub struct SettingsGuard {
    /// The limit that programs get, which is the launcher's own from before.
    pub open_files: libc::rlimit,
}

/// What was in force before.
struct Settings {
    handlers: [(libc::c_int, libc::sighandler_t); 4],
    open_files: libc::rlimit,
}

impl Settings {
    /// Adopts orphans, catches the signals that end a command, and allows many open files.
    fn change() -> io::Result<Self> {
        let mut open_files = libc::rlimit {
            rlim_cur: 0,
            rlim_max: 0,
        };
        // SAFETY: the pointers are to live locals, and the handler only stores to an atomic.
        unsafe {
            checked(libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1))?;
            checked(libc::getrlimit(libc::RLIMIT_NOFILE, &mut open_files))?;
            libc::setrlimit(
                libc::RLIMIT_NOFILE,
                &libc::rlimit {
                    rlim_cur: open_files.rlim_max,
                    ..open_files
                },
            );
            let handlers =
                [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGCHLD].map(|signal| {
                    // An inherited SIG_IGN for SIGCHLD would throw exit statuses away.
                    let ours = if signal == libc::SIGCHLD {
                        libc::SIG_DFL
                    } else {
                        note_signal as extern "C" fn(_) as usize
                    };
                    let before = libc::signal(signal, ours);
                    if signal == libc::SIGHUP && before == libc::SIG_IGN {
                        libc::signal(signal, before);
                    }
                    (signal, before)
                });
            Ok(Self {
                handlers,
                open_files,
            })
        }
    }
}

impl SettingsGuard {
    pub fn acquire() -> io::Result<Self> {
        let mut jobs = JOBS.lock().unwrap_or_else(PoisonError::into_inner);
        let (count, before) = match &mut *jobs {
            Some(jobs) => jobs,
            None => jobs.insert((0, Settings::change()?)),
        };
        *count += 1;
        ask_for_short_slices();
        Ok(Self {
            open_files: before.open_files,
        })
    }

    /// A descriptor that programs can have, and are unlikely to want.
    pub fn highest_fd(&self) -> i32 {
        self.open_files.rlim_cur.min(libc::FD_SETSIZE as u64) as i32 - 1
    }
}

/// A job hands over thousands of times a second. With short slices, which its programs inherit, a
/// woken thread need not wait out another's on a busy machine. Kernels before 6.12 ignore this.
fn ask_for_short_slices() {
    const SLICE_NS: u64 = 100_000;
    let size = size_of::<libc::sched_attr>();
    // SAFETY: all zeros is a valid sched_attr, and the calls are given its size.
    unsafe {
        let mut attr: libc::sched_attr = std::mem::zeroed();
        let is_known = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attr, size, 0) == 0;
        if is_known && attr.sched_policy == libc::SCHED_OTHER as u32 {
            attr.sched_runtime = SLICE_NS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attr, 0);
        }
    }
}

impl Drop for SettingsGuard {
    fn drop(&mut self) {
        let mut jobs = JOBS.lock().unwrap_or_else(PoisonError::into_inner);
        jobs.take_if(|(count, _)| {
            *count -= 1;
            *count == 0
        });
    }
}

impl Drop for Settings {
    fn drop(&mut self) {
        // SAFETY: these are the values that were in force before.
        unsafe {
            for (signal, handler) in self.handlers {
                libc::signal(signal, handler);
            }
            libc::setrlimit(libc::RLIMIT_NOFILE, &self.open_files);
            libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_at_the_end_of_one_job_stops_the_next() {
        let first = SettingsGuard::acquire().unwrap();
        // SAFETY: no memory is involved, and the signal is caught.
        unsafe { libc::raise(libc::SIGTERM) };
        drop(first);
        let _next = SettingsGuard::acquire().unwrap();
        assert_eq!(interruption(), Some(libc::SIGTERM));
    }
}
