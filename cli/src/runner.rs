//! Runs a case on a target. On a real provider each rank is a process that runs `muslin repro`.

use std::time::Duration;

use muslin::{Report, Target};
use muslin_backend::command::unguarded_in_children;
use muslin_cases::{Case, Group, Program};

use crate::args::{Device, Variation};
use crate::exit::{Context, Result};

/// The flags that say how to run a case.
#[derive(clap::Args, Clone, Default)]
pub struct Conditions {
    #[command(flatten)]
    pub device: Device,
    /// How long a real provider may make no progress before that is a hang [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = crate::values::duration)]
    pub hang_after: Option<Duration>,
}

/// A case's program, or its fixed form.
pub fn program(case: &Case, fixed: bool) -> Result<&Program> {
    if !fixed {
        return Ok(&case.program);
    }
    let name = &case.name;
    (case.fixed.as_ref()).with_context(|| match case.rule() {
        Some(rule) => format!("`{name}` has no --fixed form; try --without {rule}"),
        None => format!("`{name}` only observes a provider, so it has no --fixed form"),
    })
}

/// One run of one case.
pub struct Run<'a> {
    pub case: &'static Case,
    pub fixed: bool,
    /// By default, the case's own model.
    pub on: Option<&'a str>,
    pub conditions: &'a Conditions,
    pub variation: &'a Variation,
}

impl Run<'_> {
    /// The target, with the job that the case needs.
    pub fn target(&self) -> Result<Target> {
        let is_bug = !self.case.group.only_observes();
        let mut target = self.conditions.device.target(self.on_or_own())?;
        if let Some(rule) = self.added_rule() {
            target = target.with(rule)?;
        }
        for (name, value) in self.case.settings.iter().filter(|_| self.on.is_none()) {
            target = target.set(name, value)?;
        }
        if let (Some(limit), None) = (self.conditions.hang_after, target.model()) {
            target = target.hang_after(limit);
        }
        let target = (self.variation.apply(target)?)
            .ranks(self.case.ranks)
            .ranks_per_host(self.case.ranks_per_host)
            .processes(self.arguments());
        // The observing cases ask what the provider does with calls that Muslin would refuse.
        let observed = target.libfabric().filter(|_| !is_bug).cloned();
        Ok(observed.map_or(target, |real| unguarded_in_children(real).into()))
    }

    /// The rule that a catalogue case adds to its default model, if the model lacks it.
    pub fn added_rule(&self) -> Option<&'static str> {
        let is_own_model = self.case.group == Group::Catalogue && self.on.is_none();
        let rule = self.case.rule().filter(|_| is_own_model)?;
        let target: Target = self.case.target.parse().ok()?;
        let has_it = target.model()?.rules().iter().any(|own| own.name == rule);
        (!has_it).then_some(rule)
    }

    pub fn on(&self, target: &Target) -> Result<Report> {
        let case = self.case;
        let program = program(case, self.fixed)?;
        Ok(case.tidy(target.run(|job| program.run(job))))
    }

    fn on_or_own(&self) -> &str {
        self.on.unwrap_or(self.case.target)
    }

    /// The command line of a rank's process. The other settings come from its parent.
    fn arguments(&self) -> Vec<String> {
        let mut arguments = vec![
            "repro".into(),
            self.case.name.clone(),
            format!("--on={}", self.on_or_own()),
        ];
        arguments.extend(
            self.variation
                .with
                .iter()
                .map(|rule| format!("--with={rule}")),
        );
        arguments.extend(self.fixed.then(|| "--fixed".into()));
        arguments
    }
}
