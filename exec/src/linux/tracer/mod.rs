//! Starting, stopping and steering a job's threads with ptrace. It knows nothing of scheduling.
//!
//! A seccomp filter stops a thread at each system call that can wait or tell the time. That needs no
//! seccomp listener, no `pidfd_getfd` and no privilege, so containers and WSL 2 allow it.

mod filter;
mod spawn;
mod stops;
mod ticker;
mod tracee;

pub use spawn::{Invocation, spawn};
pub use stops::{Stop, Stops};
pub use ticker::Ticker;
pub use tracee::{Gone, Registers, Traced, Tracee, Watch};
