//! Safe wrappers of the system calls that the launcher needs.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicI32, Ordering};

/// The id of a process or of a thread.
pub type Pid = libc::pid_t;

pub fn checked<T: Default + PartialOrd>(result: T) -> io::Result<T> {
    if result < T::default() {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

pub fn own_pid() -> Pid {
    std::process::id() as Pid
}

/// The path by which this user's other processes reach one of our open files.
pub fn path_of(file: &impl AsRawFd) -> String {
    format!("/proc/{}/fd/{}", own_pid(), file.as_raw_fd())
}

/// A file in memory that nobody can change.
pub fn sealed_file(bytes: &[u8]) -> io::Result<File> {
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    // SAFETY: the name is a C string, and nothing else owns the new descriptor.
    let mut file = unsafe {
        File::from_raw_fd(checked(libc::memfd_create(
            c"muslin-provider".as_ptr(),
            flags,
        ))?)
    };
    file.write_all(bytes)?;
    let seals = libc::F_SEAL_SEAL | libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_WRITE;
    // SAFETY: the descriptor is open, and the command takes one integer.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, seals) })?;
    Ok(file)
}

/// Claims a file's blocks now, so that a full file system is an error and not a later SIGBUS.
pub fn reserve(file: &File, len: usize) -> io::Result<()> {
    // SAFETY: the descriptor is open.
    match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, len as libc::off_t) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

/// The process at the other end, if it belongs to this user.
pub fn peer_of(socket: &UnixStream) -> Option<Pid> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: `peer` has room for `len` bytes.
    unsafe {
        let result = libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut len,
        );
        (result == 0 && peer.uid == libc::geteuid()).then_some(peer.pid)
    }
}

pub fn kill(pid: Pid) {
    // SAFETY: no memory is involved.
    unsafe { libc::kill(pid, libc::SIGKILL) };
}

/// A child that has ended, if there is one.
pub fn reap() -> Option<(Pid, ExitStatus)> {
    let mut status = 0;
    // SAFETY: `status` is writable.
    let pid = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) };
    (pid > 0).then(|| (pid, ExitStatus::from_raw(status)))
}

/// What the real-time and monotonic clocks will show at their next whole second, in nanoseconds.
pub fn clock_origins() -> [u64; 2] {
    [libc::CLOCK_REALTIME, libc::CLOCK_MONOTONIC].map(|clock| {
        let mut time = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: `time` is writable.
        unsafe { libc::clock_gettime(clock, &mut time) };
        (time.tv_sec as u64 + 1) * 1_000_000_000
    })
}

/// Copies from another process. Fails unless all of it can be read.
pub fn read_memory(pid: Pid, address: u64, into: &mut [u8]) -> io::Result<()> {
    let start = into.as_mut_ptr();
    transfer(start, address, into.len(), |local, remote| {
        // SAFETY: `local` lies in `into`, which we may write. The kernel checks `remote`.
        unsafe { libc::process_vm_readv(pid, local, 1, remote, 1, 0) }
    })
}

/// Copies into another process. Fails unless all of it can be written.
pub fn write_memory(pid: Pid, address: u64, from: &[u8]) -> io::Result<()> {
    transfer(
        from.as_ptr().cast_mut(),
        address,
        from.len(),
        |local, remote| {
            // SAFETY: `local` lies in `from`, and is only read. The kernel checks `remote`.
            unsafe { libc::process_vm_writev(pid, local, 1, remote, 1, 0) }
        },
    )
}

fn transfer(
    start: *mut u8,
    address: u64,
    len: usize,
    copy: impl Fn(&libc::iovec, &libc::iovec) -> isize,
) -> io::Result<()> {
    let mut done = 0;
    while done < len {
        let iov_len = len - done;
        let local = libc::iovec {
            iov_base: start.wrapping_add(done).cast(),
            iov_len,
        };
        let remote = libc::iovec {
            iov_base: address.wrapping_add(done as u64) as *mut _,
            iov_len,
        };
        match checked(copy(&local, &remote))? {
            0 => return Err(io::Error::from_raw_os_error(libc::EFAULT)),
            copied => done += copied as usize,
        }
    }
    Ok(())
}

static CAUGHT: AtomicI32 = AtomicI32::new(0);

extern "C" fn note_signal(signal: libc::c_int) {
    CAUGHT.store(signal, Ordering::Relaxed);
}

/// The signal that asked the launcher to stop, if one has.
pub fn interruption() -> Option<i32> {
    Some(CAUGHT.load(Ordering::Relaxed)).filter(|signal| *signal != 0)
}

/// The settings of this process that a job needs. They are undone on drop.
pub struct Stewardship {
    handlers: [(libc::c_int, libc::sighandler_t); 4],
    open_files: libc::rlimit,
}

impl Stewardship {
    /// Adopts orphans, catches the signals that end a command, and allows many open files.
    pub fn assume() -> io::Result<Self> {
        let mut open_files = libc::rlimit {
            rlim_cur: 0,
            rlim_max: 0,
        };
        CAUGHT.store(0, Ordering::Relaxed);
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

    /// Makes a program die with the launcher, and gives it the same addresses on each run.
    pub fn prepare(&self, command: &mut Command) {
        let (open_files, launcher) = (self.open_files, own_pid());
        // SAFETY: the closure makes only system calls, which is allowed between fork and exec.
        unsafe {
            command.pre_exec(move || {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                if libc::getppid() != launcher {
                    libc::_exit(1);
                }
                libc::setrlimit(libc::RLIMIT_NOFILE, &open_files);
                // Some containers refuse this, which matters only to programs that send pointers.
                let persona = libc::personality(0xffff_ffff);
                libc::personality((persona | libc::ADDR_NO_RANDOMIZE) as libc::c_ulong);
                Ok(())
            });
        }
    }
}

impl Drop for Stewardship {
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
