//! What /proc tells of a process or a thread. One that has gone tells nothing.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use muslin_transport::Iface;
use nix::time::{clock_getcpuclockid, clock_gettime};
use procfs_core::FromBufRead;
use procfs_core::process::{MemoryMap, MemoryMaps};

use super::os::{self, Pid};
use crate::software::{Membership, SOFTWARE};

/// Lossily, since a name or path in it need not be UTF-8.
fn text(id: Pid, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{id}/{file}")).unwrap_or_default())
        .into_owned()
}

pub fn name(process: Pid) -> String {
    // The kernel cuts the name to 15 bytes, and the command line may have the rest.
    let (short, words) = (
        text(process, "comm").trim_end().to_owned(),
        text(process, "cmdline"),
    );
    let mut names = words
        .split('\0')
        .take(2)
        .filter_map(|word| word.rsplit('/').next());
    names
        .find(|name| short.len() == 15 && name.starts_with(&short))
        .map_or(short.clone(), str::to_owned)
}

pub fn maps(id: Pid) -> Vec<MemoryMap> {
    MemoryMaps::from_buf_read(text(id, "maps").as_bytes()).map_or(Vec::new(), |maps| maps.0)
}

/// The device that a file stands for: that of `memfd_create("FI_HMEM_CUDA", 0)` is a GPU's memory.
pub fn device_of(path: &Path) -> Option<Iface> {
    let name = path.to_str()?.trim_end_matches(" (deleted)");
    let iface = name.strip_prefix("/memfd:FI_HMEM_")?.parse().ok();
    iface.filter(|it| *it != Iface::System)
}

/// Whether an address lies in a shared mapping.
pub fn is_shared(id: Pid, address: u64) -> bool {
    let holds = |it: &MemoryMap| (it.address.0..it.address.1).contains(&address);
    maps(id)
        .iter()
        .any(|it| holds(it) && it.perms.as_str().ends_with('s'))
}

fn field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status
        .lines()
        .find_map(|line| Some(line.strip_prefix(name)?.trim()))
}

/// The letter that `ps` shows, such as `R` for a thread that runs.
pub fn state(thread: Pid) -> Option<char> {
    // It follows the name, which may itself hold brackets.
    let stat = text(thread, &format!("task/{thread}/stat"));
    stat.rsplit_once(") ")?.1.chars().next()
}

pub fn process_of(thread: Pid) -> Option<Pid> {
    field(&text(thread, "status"), "Tgid:")?.parse().ok()
}

/// Whether it has ended, and is now a child of the launcher's that no job traces.
pub fn is_adopted_zombie(process: Pid) -> bool {
    let status = text(process, "status");
    field(&status, "State:").is_some_and(|state| state.starts_with('Z'))
        && field(&status, "PPid:") == Some(&os::own_pid().to_string())
        && field(&status, "TracerPid:") == Some("0")
}

/// Whether a signal is pending that would interrupt the thread, under `mask` or else its own.
pub fn has_signal(thread: Pid, mask: Option<u64>) -> bool {
    let status = text(thread, "status");
    let set = |name| {
        field(&status, name)
            .and_then(|it| u64::from_str_radix(it, 16).ok())
            .unwrap_or(0)
    };
    let harmless = [
        libc::SIGCHLD,
        libc::SIGCONT,
        libc::SIGURG,
        libc::SIGWINCH,
        libc::SIGTSTP,
        libc::SIGTTIN,
        libc::SIGTTOU,
    ];
    let harmless = harmless
        .iter()
        .fold(0, |bits, signal| bits | 1 << (signal - 1));
    let ignored = set("SigIgn:") | harmless & !set("SigCgt:");
    (set("SigPnd:") | set("ShdPnd:")) & !mask.unwrap_or_else(|| set("SigBlk:")) & !ignored != 0
}

/// The system call in which a thread is blocked: its number and its first two arguments.
pub fn blocked_call(thread: Pid) -> Option<(i64, [u64; 2])> {
    let call = text(thread, "syscall");
    let mut words = call.split(' ');
    let number = words.next()?.parse().ok()?;
    let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    Some((number, [argument()?, argument()?]))
}

/// A process's place under the MPI launcher that its variables name.
pub fn membership(process: Pid) -> Option<Membership> {
    let environment = text(process, "environ");
    SOFTWARE.membership(|name| {
        (environment.split('\0')).find_map(|it| it.strip_prefix(name)?.strip_prefix('='))
    })
}

/// The files that the launcher's programs inherit from it, by their names in /proc.
pub fn inherited_files() -> Vec<PathBuf> {
    let entries = fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten();
    let is_inherited = |entry: &fs::DirEntry| {
        entry
            .file_name()
            .to_string_lossy()
            .parse()
            .is_ok_and(os::outlasts_exec)
    };
    entries
        .filter(is_inherited)
        .filter_map(|entry| fs::read_link(entry.path()).ok())
        .collect()
}

pub fn cpu_time(process: Pid) -> Duration {
    let clock = clock_getcpuclockid(nix::unistd::Pid::from_raw(process));
    clock
        .and_then(clock_gettime)
        .map_or(Duration::ZERO, Into::into)
}
