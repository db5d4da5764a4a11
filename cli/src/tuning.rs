//! `--set` and `--limit`.

use std::collections::BTreeMap;
use std::env;

use muslin::Target;
use muslin_models::units::Number;
use muslin_models::{Model, variables};

use crate::exit::{Context, Result};
use muslin_backend::command::{arguments, this_program};

#[derive(clap::Args, Clone, Default)]
pub struct Tuning {
    /// Set one of the provider's environment variables, such as FI_CXI_RX_MATCH_MODE=hybrid
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = assignment)]
    pub settings: Vec<(String, String)>,
    /// Give a model's pool another size, so that a small job meets what a large one would
    #[arg(long = "limit", value_name = "POOL=N", value_parser = limit)]
    pub limits: Vec<(String, u64)>,
}

fn assignment(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("it needs a `=`")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

fn limit(text: &str) -> Result<(String, u64), String> {
    let (pool, size) = assignment(text)?;
    size.parse().map(|Number(size)| (pool, size))
}

impl Tuning {
    /// On a real provider with settings, this starts the command again and does not return.
    pub fn apply(&self, mut target: Target) -> Result<Target> {
        for (pool, size) in &self.limits {
            target = target.limit(pool, *size)?;
        }
        if target.model().is_none() {
            return restart_with(self.environment(false)?).map(|()| target);
        }
        for (name, value) in &self.settings {
            target = target.set(name, value)?;
        }
        Ok(target)
    }

    /// The settings that are environment variables. A model also has parameters, and has checked both.
    pub fn environment(&self, is_for_model: bool) -> Result<BTreeMap<String, String>> {
        if !is_for_model {
            (self.settings.iter()).try_for_each(|(name, _)| variables::check_real(name))?;
        }
        let is_variable = |it: &&(String, String)| it.0.starts_with(char::is_uppercase);
        Ok(self.settings.iter().filter(is_variable).cloned().collect())
    }

    /// For each target, the part that it has a use for. What none has a use for goes to all, which
    /// then refuse it.
    pub fn share_out(&self, targets: &[String]) -> Result<Vec<Self>> {
        let load = |on: &String| on.starts_with("sim:").then(|| Model::load(on)).transpose();
        let models = targets.iter().map(load).collect::<Result<Vec<_>, _>>()?;
        let is_for = |own: &Option<Model>, takes: &dyn Fn(&Model) -> bool| {
            own.as_ref().is_none_or(takes) || !models.iter().flatten().any(takes)
        };
        let share = |own| {
            let mut share = self.clone();
            (share.settings).retain(|(name, value)| is_for(own, &|it| it.set(name, value).is_ok()));
            (share.limits).retain(|(pool, size)| is_for(own, &|it| it.limit(pool, *size).is_ok()));
            share
        };
        Ok(models.iter().map(share).collect())
    }

    /// Each setting and limit, as it was given.
    pub fn words(&self) -> impl Iterator<Item = String> {
        let settings = self
            .settings
            .iter()
            .map(|(name, value)| format!("{name}={value}"));
        settings.chain(
            self.limits
                .iter()
                .map(|(pool, size)| format!("{pool}={size}")),
        )
    }
}

/// libfabric read its variables when the target was found, so they need a new process.
fn restart_with(variables: BTreeMap<String, String>) -> Result<()> {
    if (variables.iter()).all(|(name, value)| env::var(name).as_ref() == Ok(value)) {
        return Ok(());
    }
    let mut command = this_program()?;
    command.args(arguments()).envs(variables);
    #[cfg(unix)]
    let error = std::os::unix::process::CommandExt::exec(&mut command);
    #[cfg(not(unix))]
    let error = std::io::Error::from(std::io::ErrorKind::Unsupported);
    Err(error).context("cannot start again with the variables of --set")
}
