//! Ranks as child processes.

use std::ffi::OsString;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::{CommandExt, parent_id};
use std::process::Stdio;
use std::{env, io, process};

use muslin_transport::{Blame, Outcome, Report};
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::{Deserialize, Serialize};

use super::child::Child;
use super::config::{Config, LocalRank, Place, Program, finding_of};
use super::hub::Hub;
use super::link::{Link, ToHub};
use super::member::Member;
use super::{crash, supervisor};
use crate::settings::Settings;
use crate::this_program::this_program;

const VARIABLE: &str = "MUSLIN_CHILD_RANK";

/// What a parent tells its child, in [`VARIABLE`].
#[derive(Serialize, Deserialize)]
struct ChildConfig {
    /// The parent's pid. Grandchildren inherit the variable, and must not take it for theirs.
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

impl ChildConfig {
    fn for_this_process() -> Option<Self> {
        let child: Self = serde_json::from_str(&env::var(VARIABLE).ok()?).ok()?;
        (child.parent == parent_id()).then_some(child)
    }
}

pub(crate) fn is_child() -> bool {
    ChildConfig::for_this_process().is_some()
}

pub(super) fn run(config: &Config, args: &[OsString]) -> Result<Report, String> {
    let start = |rank| {
        spawn(config, rank, args).map_err(|error| format!("cannot start rank {rank}: {error}"))
    };
    Hub::run(
        config,
        (0..config.settings.ranks)
            .map(start)
            .collect::<Result<_, _>>()?,
    )
}

fn spawn(config: &Config, rank: usize, args: &[OsString]) -> io::Result<Member> {
    let (near, far) = Link::pair()?;
    let (crashes, childs_crashes) = UnixDatagram::pair()?;
    crashes.set_nonblocking(true)?;
    let output = io::stdout().as_fd().try_clone_to_owned()?;
    let child = ChildConfig {
        parent: process::id(),
        rank,
        provider: config.opened.name().to_owned(),
        settings: config.settings.clone(),
        link: far.descriptor(),
        crashes: childs_crashes.as_raw_fd(),
        output: output.as_raw_fd(),
    };
    let mut command = this_program()?;
    command
        .args(args)
        .env(VARIABLE, serde_json::to_string(&child)?);
    // In its own process group the child gets no Ctrl-C, so the parent decides when it ends.
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .process_group(0);
    let (parent, inherited) = (child.parent, [child.link, child.crashes, child.output]);
    // SAFETY: between fork and exec it makes only system calls, on descriptors that are open.
    unsafe {
        command.pre_exec(move || {
            libc::signal(libc::SIGHUP, libc::SIG_DFL);
            set_parent_process_death_signal(Some(Signal::HUP))?;
            libc::signal(libc::SIGTTOU, libc::SIG_IGN);
            if parent_id() != parent {
                return Err(Errno::SRCH.into());
            }
            for fd in inherited {
                fcntl_setfd(BorrowedFd::borrow_raw(fd), FdFlags::empty())?;
            }
            Ok(())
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

/// In a child process, runs its rank and exits.
pub(super) fn run_if_child(config: &Config, program: Program) {
    static ONLY_RUN: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let Some(child) = ChildConfig::for_this_process() else {
        return;
    };
    let _only_run = ONLY_RUN.lock();
    let _ = io::stdout().flush();
    // SAFETY: the parent left these descriptors open for this, and the lock is never released.
    let link = unsafe {
        libc::dup2(child.output, libc::STDOUT_FILENO);
        libc::close(child.output);
        libc::fcntl(child.link, libc::F_SETFD, libc::FD_CLOEXEC);
        libc::fcntl(child.crashes, libc::F_SETFD, libc::FD_CLOEXEC);
        // From here on the supervisor notices the parent's death, and cleans /dev/shm before it
        // exits.
        libc::signal(libc::SIGHUP, libc::SIG_IGN);
        Link::new(OwnedFd::from_raw_fd(child.link))
    };
    crash::report_to(child.crashes);
    if config.opened.name() == child.provider {
        let config = Config {
            settings: child.settings,
            ..config.clone()
        };
        let _ = supervisor::run_rank(
            &LocalRank::local(&config, child.rank, Place::Process),
            link,
            program,
        );
    } else {
        let what = format!(
            "reached a run on {} first; check the arguments of `processes`",
            config.target()
        );
        let finding = finding_of(child.rank, "launch", Blame::Program, what);
        let _ = link.send(&ToHub::Failed(Outcome::Error, Box::new(finding)));
        let _ = link.send(&ToHub::Goodbye);
        process::exit(0);
    }
    process::exit(1);
}
