//! A simulated RDMA adapter, as a file describes it: its identity, limits, timing and rules.

mod file;
mod import;
mod schema;

use std::path::Path;

use muslin_text::suggestion;
use muslin_transport::Evidence;

use crate::files::error::ModelError;
use crate::files::{data, source};
use crate::model::Model;
use crate::schema::Timing;
pub use file::{FORMAT, MOST_ADAPTERS};
pub use import::{Imported, import, is_devinfo};
pub use schema::{Behaviour, Identity, Limits, LinkLayer, Operation, Rounding, Rule, Transport};

/// One kind of adapter.
#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    pub name: String,
    pub summary: String,
    pub evidence: Evidence,
    pub link: Option<String>,
    /// The provider of libfabric that drives it, which MPI is told to use.
    pub provider: String,
    /// How many each host has.
    pub count: usize,
    pub identity: Identity,
    pub limits: Limits,
    pub timing: Timing,
    pub rules: Vec<Rule>,
}

impl Device {
    /// A built-in device, or the one in a file if the text ends in `.toml` or holds a slash. It may
    /// start with `nic:`, as a target does.
    pub fn load(name_or_path: &str) -> Result<Self, ModelError> {
        let name = name_or_path.strip_prefix("nic:").unwrap_or(name_or_path);
        match source::is_path(name) {
            true => file::from_file(Path::new(name), 0),
            false => file::built_in(name),
        }
    }

    /// The device in a text, which may extend only a built-in one. `origin` names it in errors.
    pub fn from_toml(text: &str, origin: &str) -> Result<Self, ModelError> {
        file::from_text(text, origin, None)
    }

    /// The names of the built-in devices.
    pub fn built_in() -> impl Iterator<Item = &'static str> {
        data::DEVICES.iter().map(|file| file.name)
    }

    /// Whether a target or a file is a device, and not a model. Only a device has `[adapter]`.
    pub fn is_meant_by(name_or_path: &str) -> bool {
        let has_adapter = |text: String| {
            let table = source::Source::new(&text, name_or_path).parse::<toml::Table>();
            table.is_ok_and(|it| {
                let extends = it.get("extends").and_then(toml::Value::as_str);
                it.contains_key("adapter") || extends.is_some_and(|it| it.starts_with("nic:"))
            })
        };
        let path = Path::new(name_or_path);
        name_or_path.starts_with("nic:")
            || path.is_file() && source::read(path).is_ok_and(has_adapter)
    }

    /// The whole device as one file, which extends nothing.
    pub fn to_toml(&self) -> String {
        file::to_toml(self)
    }

    /// The same device with one more rule, from among those of the built-in devices.
    pub fn with(mut self, name: &str) -> Result<Self, ModelError> {
        let devices = Self::built_in()
            .map(Self::load)
            .collect::<Result<Vec<_>, _>>()?;
        let rules = || devices.iter().flat_map(|it| &it.rules);
        let rule = rules().find(|it| it.name == name).ok_or_else(|| {
            let help = suggestion(name, rules().map(|it| it.name.as_str()));
            ModelError::new(format!("no built-in device has a rule `{name}`{help}"))
        })?;
        self.put(rule.clone());
        Ok(self)
    }

    /// The same device without one of its rules.
    pub fn without(mut self, name: &str) -> Result<Self, ModelError> {
        self.remove(name).map_err(ModelError::new)?;
        Ok(self)
    }

    /// What its rules add up to.
    pub fn behaviour(&self) -> Behaviour {
        let mut behaviour = Behaviour::default();
        self.rules
            .iter()
            .for_each(|rule| rule.set.clone().apply_to(&mut behaviour));
        behaviour
    }

    /// The model under a job on this device. No call reaches it: it gives the network its timing.
    pub fn stand_in_model(&self) -> Model {
        let ideal = Model::named("ideal").expect("`ideal` is built in");
        (ideal.with_timing(self.timing.clone())).expect("the timing was checked as it was read")
    }

    /// What programs call a host's adapter of this index, such as `mlx5_0`.
    pub fn adapter_name(&self, index: usize) -> String {
        format!("{}{index}", self.identity.name)
    }

    fn put(&mut self, rule: Rule) {
        self.rules.retain(|it| it.name != rule.name);
        self.rules.push(rule);
    }

    fn remove(&mut self, name: &str) -> Result<(), String> {
        let place = self
            .rules
            .iter()
            .position(|it| it.name == name)
            .ok_or_else(|| {
                let help = suggestion(name, self.rules.iter().map(|it| it.name.as_str()));
                format!("device `{}` has no rule `{name}`{help}", self.name)
            })?;
        self.rules.remove(place);
        Ok(())
    }
}
