//! How the ranks' processes ended. Many are children of a program or of mpirun, so the launcher
//! cannot wait for them.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use super::os::{self, Pid};
use super::task::reread;

struct Watched {
    rank: usize,
    pid: Pid,
    /// It shows the status until the parent has reaped the process.
    stat: Option<File>,
    /// It gives the status after that, on Linux 6.15 and later.
    pidfd: Option<OwnedFd>,
    status: Option<ExitStatus>,
}

#[derive(Default)]
pub struct Exits {
    watched: Vec<Watched>,
    /// Indices into `watched`, in the order in which the processes left.
    gone: Vec<usize>,
}

/// The last field of a `stat` file that proc_pid_stat(5) lists, `exit_code`.
fn exit_code_in(stat: &[u8]) -> Option<i32> {
    const FIELDS_AFTER_NAME: usize = 50;
    let after_name = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    after_name
        .split_whitespace()
        .nth(FIELDS_AFTER_NAME - 1)?
        .parse()
        .ok()
}

impl Watched {
    fn look(&mut self) {
        let unreaped = || exit_code_in(reread(self.stat.as_ref()?, &mut [0; 1024]).ok()?);
        let code = unreaped().or_else(|| os::exit_code_of(self.pidfd.as_ref()?));
        self.status = self
            .status
            .or(code.filter(|code| *code != 0).map(ExitStatus::from_raw));
    }
}

impl Exits {
    pub fn watch(&mut self, rank: usize, pid: Pid) {
        self.watched.push(Watched {
            rank,
            pid,
            stat: File::open(format!("/proc/{pid}/stat")).ok(),
            pidfd: os::pidfd(pid).ok(),
            status: None,
        });
    }

    /// A rank's address space has gone. The kernel sets the status before it takes that away.
    pub fn note_gone(&mut self, rank: usize) {
        if let Some(index) = self.watched.iter().position(|it| it.rank == rank) {
            let watched = &mut self.watched[index];
            watched.look();
            (watched.stat, watched.pidfd) = (None, None);
            self.gone.push(index);
        }
    }

    /// The ranks that did not exit with 0, first to last.
    pub fn failures(&self) -> impl Iterator<Item = (usize, Pid, ExitStatus)> {
        let gone = self.gone.iter().map(|index| &self.watched[*index]);
        gone.filter_map(|it| Some((it.rank, it.pid, it.status?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_signal_is_read_from_a_process_that_nobody_has_reaped() {
        let mut child = std::process::Command::new("sleep")
            .arg("60")
            .spawn()
            .unwrap();
        let pid = child.id() as Pid;
        let task = super::super::task::Task::open(pid, pid).unwrap();
        let mut exits = Exits::default();
        exits.watch(3, pid);
        child.kill().unwrap();
        while !task.is_zombie() {
            std::thread::yield_now();
        }
        exits.note_gone(3);
        let status = child.wait().unwrap();
        assert_eq!(exits.failures().collect::<Vec<_>>(), [(3, pid, status)]);
    }
}
