//! Safe wrappers of the system calls that the launcher needs, beyond those of the tracer.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;

use nix::fcntl::{FcntlArg, OFlag, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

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

/// The path by which this user's other processes reach one of our open files. Slashes pad it to one
/// length, since the length of a program's environment moves the addresses on its stack.
pub fn path_of(file: &impl AsRawFd) -> String {
    format!("/proc/{:/>7}/fd/{:/>5}", own_pid(), file.as_raw_fd())
}

fn memory_file(name: &str) -> io::Result<File> {
    Ok(memfd_create(name, MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?.into())
}

/// A file in memory that nobody can change.
pub fn sealed_file(name: &str, bytes: &[u8]) -> io::Result<File> {
    let mut file = memory_file(name)?;
    file.write_all(bytes)?;
    file.rewind()?;
    let seals = SealFlag::F_SEAL_SEAL
        | SealFlag::F_SEAL_SHRINK
        | SealFlag::F_SEAL_GROW
        | SealFlag::F_SEAL_WRITE;
    fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
    Ok(file)
}

/// A file of zeros in memory, which nobody can shorten under a mapping of it.
pub fn fixed_size_file(len: usize) -> io::Result<File> {
    let mut file = memory_file("mailbox")?;
    file.write_all(&vec![0; len])?;
    fcntl(
        &file,
        FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SEAL | SealFlag::F_SEAL_SHRINK),
    )?;
    Ok(file)
}

pub fn set_nonblocking(file: &File) -> io::Result<()> {
    Ok(fcntl(file, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map(drop)?)
}

/// Whether a descriptor is open, and stays so in a program that the launcher starts.
pub fn outlasts_exec(fd: i32) -> bool {
    // SAFETY: the command changes nothing, and takes any number.
    unsafe { libc::fcntl(fd, libc::F_GETFD) == 0 }
}

pub fn kill(pid: Pid) {
    // SAFETY: no memory is involved.
    unsafe { libc::kill(pid, libc::SIGKILL) };
}

/// Sends a signal as a timer would. A POSIX timer's has a `value`.
pub fn send_signal(process: Pid, thread: Option<Pid>, signal: i32, value: Option<u64>) {
    // A siginfo_t: the signal, its code, and a timer's id and overruns before the value.
    let mut info = [0u64; size_of::<libc::siginfo_t>() / 8];
    (info[0], info[1], info[3]) = (
        signal as u64,
        libc::SI_TIMER as u32 as u64,
        value.unwrap_or(0),
    );
    // SAFETY: `info` is as large as a siginfo_t.
    unsafe {
        match thread {
            Some(thread) => libc::syscall(
                libc::SYS_rt_tgsigqueueinfo,
                process,
                thread,
                signal,
                &raw const info,
            ),
            None => libc::syscall(libc::SYS_rt_sigqueueinfo, process, signal, &raw const info),
        };
    }
}

/// Collects a child that has ended.
pub fn reap(child: Pid) {
    let _ = nix::sys::wait::waitpid(
        nix::unistd::Pid::from_raw(child),
        Some(nix::sys::wait::WaitPidFlag::WNOHANG),
    );
}

pub fn read_word(pid: Pid, address: u64) -> io::Result<u64> {
    let mut word = [0; 8];
    read_memory(pid, address, &mut word).map(|()| u64::from_ne_bytes(word))
}

/// Replaces `words` with so many from another process.
pub fn read_words(pid: Pid, address: u64, count: usize, words: &mut Vec<u64>) -> io::Result<()> {
    words.resize(count, 0);
    read_memory(pid, address, object::bytes_of_slice_mut(words))
}

pub fn write_words(pid: Pid, address: u64, words: &[u64]) -> io::Result<()> {
    write_memory(pid, address, object::bytes_of_slice(words))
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

/// This process's soft `RLIMIT_MEMLOCK`, which a job inherits.
pub fn locked_memory_limit() -> Option<u64> {
    nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_MEMLOCK)
        .ok()
        .map(|it| it.0)
}

/// Another process's soft `RLIMIT_MEMLOCK`.
pub fn locked_memory_limit_of(process: Pid) -> Option<u64> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: the call only fills `limit`.
    let result =
        unsafe { libc::prlimit(process, libc::RLIMIT_MEMLOCK, std::ptr::null(), &mut limit) };
    (result == 0).then_some(limit.rlim_cur)
}
