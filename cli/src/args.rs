//! Arguments that several commands share. Use them with `#[command(flatten)]`.

use std::path::Path;

use muslin::Target;

use crate::exit::Result;
use crate::output::note;
use crate::tuning::Tuning;

/// The path in a target or in a side of a comparison, in case it names a file.
pub fn file_of(side: &str) -> &Path {
    let rest = ["sim:", "nic:", "recorded:"]
        .into_iter()
        .find_map(|kind| side.strip_prefix(kind));
    Path::new(rest.unwrap_or(side))
}

/// Warns of flags that apply only to the other kind of target. They are accepted, so that one
/// script can serve both kinds.
pub fn note_unused(target: &Target, for_real: &[(&str, bool)], for_model: &[(&str, bool)]) {
    let (flags, kind) = match target.model() {
        Some(_) => (for_real, "a model"),
        None => (for_model, "a real provider"),
    };
    for (flag, _) in flags.iter().filter(|(_, is_given)| *is_given) {
        note(format_args!("note: {flag} has no effect on {kind}"));
    }
}

/// `--on`, for a command that needs a target, with its device.
#[derive(clap::Args)]
pub struct On {
    /// Where to run: sim:MODEL, sim:PATH.toml or ofi:PROVIDER
    #[arg(long, value_name = "TARGET")]
    pub on: String,
    #[command(flatten)]
    pub device: Device,
}

impl On {
    pub fn target(&self) -> Result<Target> {
        self.device.target(&self.on)
    }
}

/// `--fabric`, `--domain` and `--bind`.
#[derive(clap::Args, Clone, Default)]
pub struct Device {
    /// A real provider's fabric, such as efa-direct or 10.0.0.0/24
    #[arg(long, value_name = "NAME")]
    pub fabric: Option<String>,
    /// A real provider's domain, such as mlx5_0 or eth0
    #[arg(long, value_name = "NAME")]
    pub domain: Option<String>,
    /// A real provider's local address [default: loopback, when all ranks are on one machine]
    #[arg(long, value_name = "ADDRESS")]
    pub bind: Option<String>,
}

impl Device {
    /// Parses a target, and puts it on this device.
    pub fn target(&self, text: &str) -> Result<Target> {
        let mut target: Target = text.parse()?;
        if let Some(name) = &self.fabric {
            target = target.fabric(name);
        }
        if let Some(name) = &self.domain {
            target = target.domain(name);
        }
        if let Some(address) = &self.bind {
            target = target.bind(address);
        }
        Ok(target)
    }
}

/// `--seed`, `--with`, `--without`, `--set` and `--limit`.
#[derive(clap::Args, Default)]
pub struct Variation {
    /// The seed of every random decision
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// Add a rule from the catalogue
    #[arg(long, value_name = "RULE", value_delimiter = ',')]
    pub with: Vec<String>,
    /// Switch a rule or a mechanism off
    #[arg(long, value_name = "RULE", value_delimiter = ',')]
    pub without: Vec<String>,
    #[command(flatten)]
    pub tuning: Tuning,
}

impl Variation {
    pub fn apply(&self, target: Target) -> Result<Target> {
        self.tuning.apply(self.apply_rules(target)?)
    }

    /// All but the tuning.
    pub fn apply_rules(&self, mut target: Target) -> Result<Target> {
        for rule in &self.with {
            target = target.with(rule)?;
        }
        for rule in &self.without {
            target = target.without(rule)?;
        }
        Ok(target.seed(self.seed))
    }
}
