//! One provider at one version, ready to run.

pub mod catalogue;
mod definition;
mod load;
mod migrate;
mod tables;
pub mod variables;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use muslin_transport::{EndpointType, Evidence, Version};

use crate::files::error::ModelError;
use crate::files::units::Number;
use crate::files::{data, source};
use crate::rules::{Rule, RuleSet};
use crate::schema::{Identity, Offer, Timing, Utility};
use definition::Definition;
use load::Loader;
pub(crate) use load::{TimingChoice, timing};

/// A provider at one version: what it advertises, how it works, what it costs, and its quirks.
///
/// It is cheap to clone, and may be shared between threads.
///
/// ```
/// # use muslin_models::Model;
/// let model = Model::named("tcp-rxm-1.17")?;
/// assert_eq!(Model::from_toml(&model.to_toml(), "copy.toml")?, model);
/// # Ok::<(), muslin_models::ModelError>(())
/// ```
#[derive(Clone)]
pub struct Model(Arc<Built>);

struct Built {
    definition: Definition,
    offers: Vec<Offer>,
    compiled: RuleSet,
}

impl Model {
    /// A built-in model, or the one in a file if the text ends in `.toml` or holds a slash. It may
    /// start with `sim:`, as a target does.
    pub fn load(name_or_path: &str) -> Result<Self, ModelError> {
        let name_or_path = name_or_path.strip_prefix("sim:").unwrap_or(name_or_path);
        let is_built_in = data::find(data::MODELS, name_or_path).is_some();
        if source::is_path(name_or_path) || !is_built_in && Path::new(name_or_path).is_file() {
            Self::from_file(name_or_path)
        } else {
            Self::named(name_or_path)
        }
    }

    /// A built-in model. A name without a version stands for the newest.
    pub fn named(name: &str) -> Result<Self, ModelError> {
        Loader::built_in(name).map(Self::build)
    }

    /// The model in a file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ModelError> {
        Loader::default().file(path.as_ref()).map(Self::build)
    }

    /// The model in a text. `origin` names it in errors, and a path in `extends` is relative to it.
    pub fn from_toml(text: &str, origin: &str) -> Result<Self, ModelError> {
        Loader::default().text(text, origin).map(Self::build)
    }

    /// The names of the built-in models.
    pub fn built_in() -> impl Iterator<Item = &'static str> {
        data::MODELS.iter().map(|file| file.name)
    }

    /// The same model with one more rule or mechanism from the catalogue.
    pub fn with(&self, rule: &str) -> Result<Self, ModelError> {
        self.with_rule(catalogue::rule(rule)?.clone())
    }

    /// The same model without one of its rules or mechanisms.
    pub fn without(&self, rule: &str) -> Result<Self, ModelError> {
        self.changed(|definition| definition.remove(rule))
    }

    /// The same model with another size for one of its pools, or for `transmit-queue`, `receive-queue`
    /// or `completion-queue`.
    pub fn limit(&self, pool: &str, size: u64) -> Result<Self, ModelError> {
        self.changed(|definition| definition.limit(pool, Number(size)))
    }

    /// The whole model as one file, which extends nothing and cites nothing.
    pub fn to_toml(&self) -> String {
        self.definition().to_toml()
    }

    /// Its name, such as `tcp-rxm-1.17`.
    pub fn name(&self) -> &str {
        &self.definition().name
    }

    /// Whether it was measured, read in the source, or only reported.
    pub fn evidence(&self) -> Evidence {
        self.definition().evidence
    }

    fn build(definition: Definition) -> Self {
        let mut offers: Vec<_> = definition
            .offers
            .iter()
            .map(|it| it.offer.clone())
            .collect();
        let layered: Vec<_> = (definition.layers.iter())
            .filter_map(|layer| layer.offer_over(&offers, definition.libfabric))
            .collect();
        offers.extend(layered);
        Self(Arc::new(Built {
            offers,
            compiled: RuleSet::new(&definition.rules).with_limits(&definition.limits),
            definition,
        }))
    }

    fn changed(
        &self,
        change: impl FnOnce(&mut Definition) -> Result<(), String>,
    ) -> Result<Self, ModelError> {
        let mut definition = self.definition().clone();
        change(&mut definition).map_err(ModelError::new)?;
        definition.drop_unused_values();
        (definition.settle_pools(|_| false)).map_err(|(_, why)| ModelError::new(why))?;
        (Loader::reevaluate(definition).map(Self::build)).map_err(ModelError::new)
    }

    pub(crate) fn definition(&self) -> &Definition {
        &self.0.definition
    }
}

#[doc(hidden)]
impl Model {
    /// The same model with this rule at the end, or in place of the rule with its name.
    pub fn with_rule(&self, rule: Rule) -> Result<Self, ModelError> {
        self.changed(|definition| {
            tables::check(&rule)?;
            definition.put([rule])
        })
    }

    /// The names that [`Self::limit`] takes.
    pub fn pool_names(&self) -> std::collections::BTreeSet<&str> {
        self.definition().pool_names()
    }

    /// The same model with other timing.
    pub fn with_timing(&self, timing: Timing) -> Result<Self, ModelError> {
        self.changed(|definition| timing.check().map(|()| definition.timing = timing))
    }

    /// The same model under another name and summary.
    pub fn renamed(&self, name: &str, summary: &str) -> Self {
        Self::build(Definition {
            name: name.replace(char::is_control, "?"),
            summary: summary.to_owned(),
            ..self.definition().clone()
        })
    }

    pub fn summary(&self) -> &str {
        &self.definition().summary
    }

    pub fn link(&self) -> Option<&str> {
        self.definition().link.as_deref()
    }

    /// `fabric_attr->prov_name`, such as `tcp;ofi_rxm`.
    pub fn provider(&self) -> &str {
        &self.definition().provider
    }

    /// The version of libfabric.
    pub fn version(&self) -> Version {
        self.definition().libfabric
    }

    pub fn identity(&self) -> &Identity {
        &self.definition().identity
    }

    pub fn timing(&self) -> &Timing {
        &self.definition().timing
    }

    /// Its rules and mechanisms, in the order in which they fire.
    pub fn rules(&self) -> &[Rule] {
        &self.definition().rules
    }

    pub fn compiled(&self) -> &RuleSet {
        &self.0.compiled
    }

    /// The offers that it declares, then those of its layers. `Info::entry` is an index into them.
    pub fn offers(&self) -> &[Offer] {
        &self.0.offers
    }

    /// Whether the provider has this type of endpoint with no layer on top.
    pub fn has_own(&self, endpoint: EndpointType) -> bool {
        let mut own = self.definition().offers.iter();
        own.any(|it| it.offer.endpoint == endpoint)
    }

    /// The utility providers that may sit on it.
    pub fn layers(&self) -> &[Utility] {
        &self.definition().layers
    }
}

impl PartialEq for Model {
    fn eq(&self, other: &Self) -> bool {
        self.definition() == other.definition()
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Model").field(&self.name()).finish()
    }
}
