//! Where a program runs, chosen at run time.

use std::fmt;
use std::str::FromStr;

use muslin_transport::text::printable;

/// A model in the simulator, or a real provider.
#[derive(Clone, Debug)]
pub struct Target {
    text: String,
    domain: Option<String>,
    bind: Option<String>,
    seed: u64,
    switches: Vec<(String, bool)>,
}

/// Why a target cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TargetError {
    /// The text does not name a target.
    #[error("`{}` is not a target: write sim:MODEL, sim:PATH.toml or ofi:PROVIDER", printable(.0))]
    Syntax(String),
}

impl FromStr for Target {
    type Err = TargetError;

    fn from_str(text: &str) -> Result<Self, TargetError> {
        match text.split_once(':') {
            Some(("sim" | "ofi", name)) if !name.is_empty() => Ok(Self {
                text: text.to_owned(),
                domain: None,
                bind: None,
                seed: 0,
                switches: Vec::new(),
            }),
            _ => Err(TargetError::Syntax(text.to_owned())),
        }
    }
}

impl Target {
    /// Sets the seed. The default is 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Chooses a real provider's domain, such as `mlx5_0`.
    pub fn domain(mut self, name: &str) -> Self {
        self.domain = Some(name.to_owned());
        self
    }

    /// Chooses the local address of a real provider.
    pub fn bind(mut self, address: &str) -> Self {
        self.bind = Some(address.to_owned());
        self
    }

    /// Adds a rule from the catalogue.
    pub fn with(mut self, rule: &str) -> Result<Self, TargetError> {
        self.switches.push((rule.to_owned(), true));
        Ok(self)
    }

    /// Switches a rule or a mechanism off.
    pub fn without(mut self, rule: &str) -> Result<Self, TargetError> {
        self.switches.push((rule.to_owned(), false));
        Ok(self)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}
