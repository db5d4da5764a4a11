//! What a replay stores of a job's configuration.

use std::collections::BTreeMap;

use muslin_models::Model;
use muslin_models::device::Device;
use serde::{Deserialize, Serialize};

/// The kind of program that failed, with what is needed to start it again.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Program {
    /// A Rust program that called `Sim::shrink`.
    Library {},
    /// A Rust test, and which of its checks, from 1.
    Test { name: String, check: u32 },
    /// A case of `muslin repro`.
    Case { name: String, fixed: bool },
    /// A job of `muslin exec`. Its command is only ever shown.
    Exec {
        provider: String,
        command: String,
        /// Whether ranks are numbered by their first calls even under MPI, as in format 1.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        numbers_by_arrival: bool,
    },
    /// The same, on a real provider.
    ExecReal { provider: String, command: String },
    /// The same, on a simulated adapter.
    ExecDevice {
        command: String,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        fails_on_findings: bool,
    },
}

impl Program {
    /// The command of a job of `muslin exec`.
    pub fn command(&self) -> Option<&str> {
        match self {
            Self::Exec { command, .. }
            | Self::ExecReal { command, .. }
            | Self::ExecDevice { command, .. } => Some(command),
            _ => None,
        }
    }

    pub fn is_real(&self) -> bool {
        matches!(self, Self::ExecReal { .. })
    }
}

/// A job's configuration, as a replay stores it.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    pub program: Program,
    pub model: Model,
    /// Present for a job on a simulated adapter. The model is then its stand-in.
    pub device: Option<Device>,
    /// Under `exec`, the copies of each program.
    pub ranks: usize,
    pub ranks_per_host: usize,
    /// On each host. A device has its own count.
    pub nics: usize,
    pub limits: crate::fabric::Limits,
    /// Under `exec`, the providers' variables that the programs started with.
    pub variables: BTreeMap<String, String>,
}

impl Setting {
    /// The model of a job on a real provider. No call reaches it: the engine only keeps the ranks'
    /// clocks and decides their faults.
    pub fn stand_in_model() -> Model {
        Model::named("ideal").expect("`ideal` is built in")
    }
}
