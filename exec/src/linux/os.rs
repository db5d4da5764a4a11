//! Safe wrappers of the system calls that the launcher needs.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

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
    let mut file =
        unsafe { File::from_raw_fd(checked(libc::memfd_create(c"muslin".as_ptr(), flags))?) };
    file.write_all(bytes)?;
    file.rewind()?;
    let seals = libc::F_SEAL_SEAL | libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_WRITE;
    // SAFETY: the descriptor is open, and the command takes one integer.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, seals) })?;
    Ok(file)
}

pub fn set_nonblocking(file: &File) -> io::Result<()> {
    // SAFETY: the descriptor is open, and the command takes one integer.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) }).map(drop)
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

/// The status of a child, if it has ended. An error means that it is no child of ours.
pub fn reap(child: Pid) -> io::Result<Option<ExitStatus>> {
    let mut status = 0;
    // SAFETY: `status` is writable.
    let pid = checked(unsafe { libc::waitpid(child, &mut status, libc::WNOHANG) })?;
    Ok((pid > 0).then(|| ExitStatus::from_raw(status)))
}

pub fn pidfd(process: Pid) -> io::Result<OwnedFd> {
    // SAFETY: the call takes two integers, and nothing else owns the new descriptor.
    unsafe {
        let fd = checked(libc::syscall(libc::SYS_pidfd_open, process, 0))?;
        Ok(OwnedFd::from_raw_fd(fd as i32))
    }
}

/// The wait status of a process that has been reaped.
pub fn exit_code_of(pidfd: &OwnedFd) -> Option<i32> {
    let wanted = u64::from(libc::PIDFD_INFO_EXIT);
    // SAFETY: all zeros is a valid pidfd_info, and the request's number holds its size.
    unsafe {
        let mut info: libc::pidfd_info = std::mem::zeroed();
        info.mask = wanted;
        checked(libc::ioctl(
            pidfd.as_raw_fd(),
            libc::PIDFD_GET_INFO,
            &raw mut info,
        ))
        .ok()?;
        (info.mask & wanted != 0).then_some(info.exit_code)
    }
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
