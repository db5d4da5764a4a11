//! Where a program runs, chosen at run time.

use std::ffi::OsString;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use muslin_backend::{Libfabric, LibfabricError};
use muslin_models::{Model, ModelError};
use muslin_sim::Sim;
use muslin_text::printable;
use muslin_transport::{Job, Report, Result};

/// A model in the simulator, or a real provider: `sim:MODEL`, `sim:PATH.toml` or `ofi:PROVIDER`.
///
/// A model ignores the settings for real providers, and the reverse, so one chain of calls serves
/// both. [`Sim`] and [`Libfabric`] have further settings of their own.
///
/// ```
/// use muslin::{Job, Target};
///
/// let target: Target = "sim:tcp-rxm-1.17".parse()?;
/// let report = target.ranks(3).seed(7).run(async |job: Job| job.barrier().await);
/// assert!(report.is_ok());
/// # Ok::<(), muslin::TargetError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Target(Kind);

#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "a program has few targets")]
enum Kind {
    Simulated(Sim),
    Real(Libfabric),
}

/// Why a target cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TargetError {
    /// The text does not name a target.
    #[error("`{}` is not a target; {}", printable(.0), syntax_advice(.0))]
    Syntax(String),
    /// The model, or one of its rules, is unknown or broken.
    #[error(transparent)]
    Model(#[from] ModelError),
    /// libfabric or the provider is missing, or a rule cannot be applied to a real provider.
    #[error(transparent)]
    Libfabric(#[from] LibfabricError),
    /// A real provider's own behaviour cannot be switched off.
    #[error("rule `{}` cannot be switched off on a real provider; use a sim: target", printable(.0))]
    CannotSwitchOff(String),
    /// A real provider has read its variables by now, and its pools are its own.
    #[error("`{}` can be changed only on a sim: target; a real provider reads its variables from the environment", printable(.0))]
    NeedsModel(String),
}

fn syntax_advice(text: &str) -> String {
    if text.starts_with("nic:") {
        return "a simulated adapter runs under `muslin exec`, so put `muslin exec --on nic:… --` before the command, and give that ofi:verbs or ofi:efa".into();
    }
    let name = text.split_once(':').map_or(text, |(_, name)| name);
    let guess = match Model::named(name) {
        Ok(_) => format!("; did you mean `sim:{name}`?"),
        Err(_) => String::new(),
    };
    format!("write sim:MODEL, sim:PATH.toml or ofi:PROVIDER{guess}")
}

impl FromStr for Target {
    type Err = TargetError;

    /// Loads the model, or finds the provider in the installed libfabric.
    fn from_str(text: &str) -> Result<Self, TargetError> {
        match text.split_once(':').filter(|(_, name)| !name.is_empty()) {
            Some(("sim", name)) => Ok(Model::load(name)?.into()),
            Some(("ofi", provider)) => Ok(Libfabric::new(provider)?.into()),
            _ => Err(TargetError::Syntax(text.to_owned())),
        }
    }
}

impl From<Model> for Target {
    fn from(model: Model) -> Self {
        Self(Kind::Simulated(Sim::new(model)))
    }
}

impl From<Sim> for Target {
    fn from(sim: Sim) -> Self {
        Self(Kind::Simulated(sim))
    }
}

impl From<Libfabric> for Target {
    fn from(libfabric: Libfabric) -> Self {
        Self(Kind::Real(libfabric))
    }
}

impl Target {
    /// Sets how many ranks run the program. The default is 2.
    #[must_use]
    pub fn ranks(self, ranks: usize) -> Self {
        self.if_simulated(|sim| sim.ranks(ranks))
            .if_real(|real| real.ranks(ranks))
    }

    /// Sets the seed. The default is 0.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        self.if_simulated(|sim| sim.seed(seed))
            .if_real(|real| real.seed(seed))
    }

    /// Sets how many ranks share each simulated host. The default is 1.
    #[must_use]
    pub fn ranks_per_host(self, ranks: usize) -> Self {
        self.if_simulated(|sim| sim.ranks_per_host(ranks))
    }

    /// Sets how many NICs each simulated host has. The default is 1. See [`Sim::nics`].
    #[must_use]
    pub fn nics(self, nics: usize) -> Self {
        self.if_simulated(|sim| sim.nics(nics))
    }

    /// Leaves out the random delays that a seed adds to a simulated run. See [`Sim::plain_timing`].
    #[must_use]
    pub fn plain_timing(self) -> Self {
        self.if_simulated(Sim::plain_timing)
    }

    /// Chooses a real provider's fabric, such as `efa-direct`.
    #[must_use]
    pub fn fabric(self, name: impl Into<String>) -> Self {
        self.if_real(|real| real.fabric(name))
    }

    /// Chooses a real provider's domain, such as `mlx5_0`.
    #[must_use]
    pub fn domain(self, name: impl Into<String>) -> Self {
        self.if_real(|real| real.domain(name))
    }

    /// Chooses a real provider's local address. By default, IP providers use loopback.
    #[must_use]
    pub fn bind(self, address: impl Into<String>) -> Self {
        self.if_real(|real| real.bind(address))
    }

    /// Sets how many operations a simulated run may post. See [`Sim::max_operations`].
    #[must_use]
    pub fn max_operations(self, operations: u64) -> Self {
        self.if_simulated(|sim| sim.max_operations(operations))
    }

    /// Sets how long a run may make no progress before it counts as hung. On a model the limit is
    /// in virtual time, and matters only while timers keep the run going: see [`Sim::hang_after`].
    #[must_use]
    pub fn hang_after(self, limit: Duration) -> Self {
        self.if_simulated(|sim| sim.hang_after(limit))
            .if_real(|real| real.hang_after(limit))
    }

    /// Makes a real provider's ranks processes instead of threads. See [`Libfabric::processes`].
    #[must_use]
    pub fn processes(self, arguments: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.if_real(|real| real.processes(arguments))
    }

    /// Adds a rule from the catalogue to the model, or applies it on top of the real provider.
    pub fn with(mut self, rule: &str) -> Result<Self, TargetError> {
        match &mut self.0 {
            Kind::Simulated(sim) => *sim = sim.clone().on(sim.model().with(rule)?),
            Kind::Real(real) => *real = real.clone().with(rule)?,
        }
        Ok(self)
    }

    /// Switches one of the model's rules or mechanisms off.
    pub fn without(mut self, rule: &str) -> Result<Self, TargetError> {
        match &mut self.0 {
            Kind::Simulated(sim) => *sim = sim.clone().on(sim.model().without(rule)?),
            Kind::Real(_) => return Err(TargetError::CannotSwitchOff(rule.to_owned())),
        }
        Ok(self)
    }

    /// Gives a value to an environment variable of the modelled provider's. See [`Model::set`].
    pub fn set(self, variable: &str, value: &str) -> Result<Self, TargetError> {
        self.change_model(variable, |model| model.set(variable, value))
    }

    /// Gives one of the model's pools another size. See [`Model::limit`].
    pub fn limit(self, pool: &str, size: u64) -> Result<Self, TargetError> {
        self.change_model(pool, |model| model.limit(pool, size))
    }

    fn change_model(
        self,
        name: &str,
        change: impl FnOnce(&Model) -> Result<Model, ModelError>,
    ) -> Result<Self, TargetError> {
        let sim = self
            .sim()
            .ok_or_else(|| TargetError::NeedsModel(name.to_owned()))?;
        Ok(sim.clone().on(change(sim.model())?).into())
    }

    /// The model, if the target is simulated.
    pub fn model(&self) -> Option<&Model> {
        match &self.0 {
            Kind::Simulated(sim) => Some(sim.model()),
            Kind::Real(_) => None,
        }
    }

    /// The simulator with these settings, if the target is simulated.
    pub fn sim(&self) -> Option<&Sim> {
        match &self.0 {
            Kind::Simulated(sim) => Some(sim),
            Kind::Real(_) => None,
        }
    }

    /// The real provider with these settings, if the target is one.
    pub fn libfabric(&self) -> Option<&Libfabric> {
        match &self.0 {
            Kind::Simulated(_) => None,
            Kind::Real(real) => Some(real),
        }
    }

    /// Runs `program` on every rank, until all have returned or the run hangs.
    pub fn run<P, F>(&self, program: P) -> Report
    where
        P: Fn(Job) -> F + Sync,
        F: Future<Output = Result>,
    {
        match &self.0 {
            Kind::Simulated(sim) => sim.run(program),
            Kind::Real(real) => real.run(program),
        }
    }

    fn if_simulated(self, change: impl FnOnce(Sim) -> Sim) -> Self {
        match self.0 {
            Kind::Simulated(sim) => change(sim).into(),
            real => Self(real),
        }
    }

    fn if_real(self, change: impl FnOnce(Libfabric) -> Libfabric) -> Self {
        match self.0 {
            Kind::Real(real) => change(real).into(),
            simulated => Self(simulated),
        }
    }
}

/// The target as reports name it, such as `sim:tcp-rxm-2.6` or `ofi:tcp;ofi_rxm`.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.0 {
            Kind::Simulated(sim) => write!(f, "sim:{}", sim.model().name()),
            Kind::Real(real) => f.write_str(&real.target()),
        }
    }
}
