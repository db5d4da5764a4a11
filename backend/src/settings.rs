//! The settings that `Libfabric`'s builder methods collect.

#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

use std::ffi::OsString;
use std::time::Duration;

use muslin_models::rules::Rule;
use serde::{Deserialize, Serialize};

pub(crate) const MAX_RANKS: usize = 1024;

/// What every rank needs to know. A child process gets its parent's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub ranks: usize,
    pub seed: u64,
    pub fabric: Option<String>,
    pub domain: Option<String>,
    pub bind: Option<String>,
    pub hang_after: Option<Duration>,
    pub guards: Guards,
    pub trusts_remote_addresses: bool,
    pub rules: Vec<Rule>,
}

impl Settings {
    /// How long the job may go without progress.
    pub fn hang_timeout(&self) -> Duration {
        let limit = self.hang_after.unwrap_or(Duration::from_secs(5));
        limit.min(Duration::from_secs(u32::MAX.into()))
    }

    /// How long a rank may take to start, or to return from a call that opens something.
    pub fn set_up_timeout(&self) -> Duration {
        self.hang_timeout().max(Duration::from_secs(60))
    }

    /// How long one host waits for the others to come.
    pub fn rendezvous_timeout(&self) -> Duration {
        self.hang_after
            .map_or(Duration::from_secs(60), |_| self.hang_timeout())
    }

    /// How often a rank sends a heartbeat.
    pub fn heartbeat_interval(&self) -> Duration {
        (self.hang_timeout() / 8).clamp(Duration::from_millis(5), Duration::from_millis(250))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Guards {
    On,
    OffInChildren,
    Off,
}

/// How ranks on several hosts find each other.
#[derive(Clone, Debug)]
pub(crate) enum Rendezvous {
    Listen(String),
    Connect(String),
    Launched,
}

/// What only the process that starts the job needs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Launch {
    pub child_args: Option<Vec<OsString>>,
    pub rendezvous: Option<Rendezvous>,
    pub stops_on_interrupt: bool,
}
