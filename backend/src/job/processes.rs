//! Ranks as child processes.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::{CommandExt, ExitStatusExt, parent_id};
use std::process::{self, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, fmt};

use muslin_transport::{Blame, Outcome, Report};
use serde::{Deserialize, Serialize};

use super::crash::{self, Origin};
use super::hub::Hub;
use super::link::{Link, ToHub};
use super::member::{Member, Place};
use super::{Program, Seat, courier, finding_of};
use crate::Libfabric;
use crate::fabric::remove_shm_files;
use crate::settings::Settings;

const VARIABLE: &str = "MUSLIN_CHILD_RANK";

/// What a parent tells its child, in [`VARIABLE`].
#[derive(Serialize, Deserialize)]
struct Orders {
    /// Tells the child from its own children, which inherit the variable.
    parent: u32,
    rank: usize,
    provider: String,
    settings: Settings,
    link: RawFd,
    /// Where the child reports a fatal signal.
    crashes: RawFd,
    /// The parent's standard output. The child's own is discarded until it reaches the run.
    output: RawFd,
}

impl Orders {
    fn for_this_process() -> Option<Self> {
        let orders: Self = serde_json::from_str(&env::var(VARIABLE).ok()?).ok()?;
        (orders.parent == parent_id()).then_some(orders)
    }
}

pub(crate) fn is_child() -> bool {
    Orders::for_this_process().is_some()
}

pub(super) fn run(runner: &Libfabric, args: &[OsString]) -> Result<Report, String> {
    let start = |rank| {
        spawn(runner, rank, args).map_err(|error| format!("cannot start rank {rank}: {error}"))
    };
    Hub::run(
        runner,
        (0..runner.settings.ranks)
            .map(start)
            .collect::<Result<_, _>>()?,
    )
}

fn spawn(runner: &Libfabric, rank: usize, args: &[OsString]) -> io::Result<Member> {
    let (near, far) = Link::pair()?;
    let (crashes, childs_crashes) = UnixDatagram::pair()?;
    crashes.set_nonblocking(true)?;
    let output = io::stdout().as_fd().try_clone_to_owned()?;
    let orders = Orders {
        parent: process::id(),
        rank,
        provider: runner.opened.name().to_owned(),
        settings: runner.settings.clone(),
        link: far.descriptor(),
        crashes: childs_crashes.as_raw_fd(),
        output: output.as_raw_fd(),
    };
    let mut command = Command::new(env::current_exe()?);
    command
        .args(args)
        .env(VARIABLE, serde_json::to_string(&orders)?);
    // In a group of its own it is spared Ctrl-C, and its parent decides what becomes of it.
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .process_group(0);
    let (parent, inherited) = (orders.parent, [orders.link, orders.crashes, orders.output]);
    // SAFETY: between fork and exec it makes only system calls.
    unsafe {
        command.pre_exec(move || {
            libc::signal(libc::SIGHUP, libc::SIG_DFL);
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGHUP);
            libc::signal(libc::SIGTTOU, libc::SIG_IGN);
            let is_ready = parent_id() == parent
                && inherited
                    .iter()
                    .all(|fd| libc::fcntl(*fd, libc::F_SETFD, 0) == 0);
            if is_ready {
                Ok(())
            } else {
                Err(io::Error::last_os_error())
            }
        });
    }
    Ok(Member::new(
        near,
        Place::Process,
        Some(Child {
            process: command.spawn()?,
            crashes,
        }),
    ))
}

/// In a child, plays its rank and exits.
pub(super) fn play_if_child(runner: &Libfabric, program: Program) {
    static ONLY_RUN: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let Some(orders) = Orders::for_this_process() else {
        return;
    };
    let _only_run = ONLY_RUN.lock();
    let _ = io::stdout().flush();
    // SAFETY: the parent left these descriptors open for this, and the lock is never released.
    let link = unsafe {
        libc::dup2(orders.output, libc::STDOUT_FILENO);
        libc::close(orders.output);
        libc::fcntl(orders.link, libc::F_SETFD, libc::FD_CLOEXEC);
        libc::fcntl(orders.crashes, libc::F_SETFD, libc::FD_CLOEXEC);
        // From here the courier sees the parent go, and can clean /dev/shm first.
        libc::signal(libc::SIGHUP, libc::SIG_IGN);
        Link::new(OwnedFd::from_raw_fd(orders.link))
    };
    crash::report_to(orders.crashes);
    if runner.opened.name() == orders.provider {
        let runner = Libfabric {
            settings: orders.settings,
            ..runner.clone()
        };
        let _ = courier::attend(
            &Seat::local(&runner, orders.rank, Place::Process),
            link,
            program,
        );
    } else {
        let what = format!(
            "reached a run on {} first; check the arguments of `processes`",
            runner.target()
        );
        let finding = finding_of(orders.rank, "launch", Blame::Program, what);
        let _ = link.send(&ToHub::Failed(Outcome::Error, Box::new(finding)));
        let _ = link.send(&ToHub::Goodbye);
        process::exit(0);
    }
    process::exit(1);
}

/// A child that is killed, and cleaned up after, when it is dropped.
pub(super) struct Child {
    process: process::Child,
    crashes: UnixDatagram,
}

impl Child {
    /// How it ended. Its link has closed, so it has exited or is about to.
    pub fn reap(mut self) -> Ending {
        let deadline = Instant::now() + Duration::from_secs(10);
        let status = loop {
            match self.process.try_wait() {
                Ok(None) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_micros(500))
                }
                ended => break ended.ok().flatten(),
            }
        };
        let signal = status.and_then(|status| status.signal());
        let origin = signal.and_then(|signal| crash::origin_of(signal, &self.crashes));
        Ending { status, origin }
    }

    /// Whether a signal such as `SIGSTOP` has suspended it.
    pub fn is_suspended(&self) -> bool {
        let flags = libc::WSTOPPED | libc::WNOHANG | libc::WNOWAIT;
        // SAFETY: zeros are a valid info, and the call names a process in it only if it finds one.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            libc::waitid(libc::P_PID, self.process.id(), &mut info, flags) == 0
                && info.si_pid() != 0
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        remove_shm_files(self.process.id());
    }
}

pub(super) struct Ending {
    status: Option<ExitStatus>,
    origin: Option<Origin>,
}

impl Ending {
    pub fn is_success(&self) -> bool {
        self.status.is_some_and(|status| status.success())
    }

    /// The value of the observation `died`, if a signal killed it.
    pub fn death(&self) -> Option<&'static str> {
        Some(if self.status?.signal()? == libc::SIGABRT {
            "abort"
        } else {
            "crash"
        })
    }

    /// A death elsewhere is not surely the program's fault: it may follow from damaged memory.
    pub fn blame(&self) -> Blame {
        match self.origin {
            Some(Origin::Call(_) | Origin::ProviderThread) => Blame::Provider,
            _ => Blame::Unspecified,
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.status {
            Some(status) if status.signal().is_some() => write!(f, "was killed by {status}")?,
            Some(status) => write!(f, "ended with {status}")?,
            None => f.write_str("closed its link to the parent")?,
        }
        match &self.origin {
            Some(Origin::Call(call)) => write!(f, " inside {call}"),
            Some(Origin::ProviderThread) => f.write_str(" on a thread that libfabric started"),
            Some(Origin::Program) => f.write_str(" in the program, outside any libfabric call"),
            Some(Origin::OtherThread) => f.write_str(" on a thread other than the rank's"),
            Some(Origin::Sender(pid)) => write!(f, ", which process {pid} sent"),
            None => Ok(()),
        }
    }
}
