//! A rank's child process, and how it ended.

use std::os::unix::net::UnixDatagram;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};
use std::{fmt, process};

use muslin_transport::Blame;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use super::crash;
use super::crash::Origin;
use crate::fabric::remove_shm_files;

/// A child that is killed, and cleaned up after, when it is dropped.
pub(super) struct Child {
    pub process: process::Child,
    pub crashes: UnixDatagram,
}

impl Child {
    /// Waits for the child's exit, which is due because its link has closed.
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
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&self.process)), options).is_ok_and(|it| it.is_some())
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

    /// A crash outside the provider blames nobody, since the provider may have corrupted memory.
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
