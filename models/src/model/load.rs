//! From a model file, and the files that it extends, to one flat definition.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use muslin_text::suggestion;
use muslin_transport::{EndpointType, Evidence, Version};
use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use super::catalogue;
use super::definition::{DeclaredOffer, Definition};
use super::tables::{self, MAX_NAME, MAX_RULES, RuleTables, too_many_rules};
use crate::files::data;
use crate::files::error::ModelError;
use crate::files::list::List;
use crate::files::parameters::{Bindings, Formulas, Given, Parameters};
use crate::files::reader::Node;
use crate::files::source::{self, Source};
use crate::files::units::Number;
use crate::rules::Rule;
use crate::schema::offer::OfferPatch;
use crate::schema::{Identity, Offer, Timing, Utility};

/// How many files a chain of `extends` may have.
const MAX_DEPTH: usize = 32;
/// The version of libfabric in a model that names none.
const DEFAULT_LIBFABRIC: Version = Version(2, 6);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ModelFile {
    #[serde(rename = "format")]
    _format: Option<u32>,
    name: Option<Spanned<String>>,
    summary: Option<String>,
    provider: Option<Spanned<String>>,
    libfabric: Option<Version>,
    evidence: Option<Evidence>,
    link: Option<String>,
    extends: Option<Spanned<String>>,
    layers: Option<List<Utility>>,
    endpoints: Option<Spanned<List<EndpointType>>>,
    #[serde(default)]
    rules: Vec<Spanned<String>>,
    #[serde(default)]
    without: Vec<Spanned<String>>,
    timing: Option<Spanned<TimingChoice>>,
    identity: Option<Spanned<Identity>>,
    parameters: Option<Spanned<Parameters>>,
    #[serde(default)]
    values: BTreeMap<String, Spanned<Given>>,
    #[serde(default)]
    limits: BTreeMap<String, Spanned<Number>>,
    // These are taken out and read apart. They stand here so that a misspelling gets a suggestion.
    #[serde(default, rename = "offer")]
    _offer: (),
    #[serde(default, rename = "rule")]
    _rule: (),
    #[serde(default, rename = "mechanism")]
    _mechanism: (),
}

pub(crate) enum TimingChoice {
    Named(String),
    Table(Timing),
}

// Not derived, because an untagged enum would lose the place of a mistake inside the table.
impl<'de> Deserialize<'de> for TimingChoice {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct NameOrTable;

        impl<'de> Visitor<'de> for NameOrTable {
            type Value = TimingChoice;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("the name of a built-in timing, or a table")
            }

            fn visit_str<E>(self, name: &str) -> Result<TimingChoice, E> {
                Ok(TimingChoice::Named(name.to_owned()))
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<TimingChoice, A::Error> {
                Timing::deserialize(MapAccessDeserializer::new(table)).map(TimingChoice::Table)
            }
        }

        input.deserialize_any(NameOrTable)
    }
}

/// Follows one chain of `extends`.
#[derive(Default)]
pub struct Loader {
    /// The files that are being read: the name of each for messages, and its canonical path.
    chain: Vec<(String, PathBuf)>,
    /// How much text they hold.
    bytes: usize,
}

impl Loader {
    pub fn built_in(name: &str) -> Result<Definition, ModelError> {
        type Parsed = OnceLock<Result<Definition, ModelError>>;
        static PARSED: [Parsed; data::MODELS.len()] =
            [const { OnceLock::new() }; data::MODELS.len()];
        let file = data::find(data::MODELS, name)
            .ok_or_else(|| ModelError::new(data::unknown(data::MODELS, "model", name)))?;
        let index = data::MODELS.iter().take_while(|it| it.name != file.name);
        let origin = format!("{}.toml", file.name);
        let parse = || Self::default().resolve(&Source::new(file.text, &origin), file.name.into());
        PARSED[index.count()].get_or_init(parse).clone()
    }

    pub fn file(&mut self, path: &Path) -> Result<Definition, ModelError> {
        self.text(&source::read(path)?, &path.display().to_string())
    }

    pub fn text(&mut self, text: &str, origin: &str) -> Result<Definition, ModelError> {
        self.resolve(&Source::new(text, origin), canonical(Path::new(origin)))
    }

    fn resolve(&mut self, source: &Source, path: PathBuf) -> Result<Definition, ModelError> {
        self.bytes += source.text.len();
        if self.bytes > source::MAX_MIB << 20 {
            return Err(ModelError::new(format!(
                "with {}, the model's files are larger than the limit of {} MiB",
                source.origin,
                source::MAX_MIB
            )));
        }
        if source.text.trim().is_empty() {
            let message = "the file is empty; start a model with `extends = \"ideal\"`";
            return Err(source.error(0..0, message));
        }
        let (mut document, format) = source.document()?;
        source.check_format(format.as_ref(), source::FORMAT)?;
        let offers = tables::take(source, &mut document, "offer")?;
        let mut rules = RuleTables::take(source, &mut document)?;
        rules.migrate(source, format.map_or(1, Spanned::into_inner))?;
        let mut file: ModelFile = source.read(&document)?;
        self.chain.push((source.origin.to_owned(), path));
        let mut model = match &file.extends {
            Some(base) => self.base(source, base)?,
            None => blank()?,
        };
        describe(&mut model, source, &mut file)?;
        add_parameters(&mut model, source, &mut file)?;
        set_offers(&mut model, source, &mut file, offers)?;
        if let Some(choice) = file.timing.take() {
            let span = choice.span();
            model.timing = timing(choice.into_inner()).map_err(|why| source.error(span, why))?;
        }
        set_rules(&mut model, source, &file, rules)?;
        check_values(&model, source, &file)?;
        for (pool, size) in &file.limits {
            (model.limit(pool, *size.get_ref())).map_err(|why| source.error(size.span(), why))?;
        }
        if file.extends.is_none() && file.rules.is_empty() {
            return Ok(model);
        }
        let span = file.values.values().next().map_or(0..0, Spanned::span);
        Self::reevaluate(model)
            .map_err(|why| source.error(span, format!("with these `values`, {why}")))
    }

    /// Evaluates every formula again with the model's `values`, by writing the model and reading it back.
    /// That is needed when it has rules or offers that were read with other values.
    pub fn reevaluate(model: Definition) -> Result<Definition, String> {
        if model.values.is_empty() {
            return Ok(model);
        }
        let read = Self::default().text(&model.to_toml(), &model.name);
        read.map_err(|error| error.unplaced())
    }

    fn base(&mut self, source: &Source, base: &Spanned<String>) -> Result<Definition, ModelError> {
        let here = |message: String| source.error(base.span(), message);
        // A mistake inside the base has a position there. Any other points at `extends`.
        let placed = |error: ModelError| match error.position() {
            Some(_) => error,
            None => here(error.to_string()),
        };
        if self.chain.len() >= MAX_DEPTH {
            return Err(here(format!(
                "`extends` goes more than {MAX_DEPTH} files deep"
            )));
        }
        if !source::is_path(base.get_ref()) {
            return Self::built_in(base.get_ref()).map_err(placed);
        }
        let folder = Path::new(source.origin).parent().unwrap_or(Path::new(""));
        let path = folder.join(base.get_ref());
        let target = canonical(&path);
        if let Some(start) = self.chain.iter().position(|(_, file)| *file == target) {
            let cycle = self.chain[start..].iter().chain(&self.chain[start..=start]);
            let names: Vec<_> = cycle.map(|(name, _)| name.as_str()).collect();
            return Err(here(format!(
                "`extends` forms a cycle: {}",
                names.join(" -> ")
            )));
        }
        // A pipe or a terminal would keep us waiting for ever.
        if path.exists() && !path.is_file() {
            return Err(here(format!("{} is not a file", path.display())));
        }
        self.file(&path).map_err(placed)
    }
}

fn canonical(path: &Path) -> PathBuf {
    path.canonicalize()
        .unwrap_or_else(|_| Path::new(".").join(path))
}

fn blank() -> Result<Definition, ModelError> {
    Ok(Definition {
        name: String::new(),
        summary: String::new(),
        provider: String::new(),
        libfabric: DEFAULT_LIBFABRIC,
        evidence: Evidence::Reported,
        link: None,
        layers: Vec::new(),
        parameters: Parameters::default(),
        values: BTreeMap::new(),
        limits: BTreeMap::new(),
        identity: Identity::default(),
        offers: Vec::new(),
        timing: timing(TimingChoice::Named("nominal".into())).map_err(ModelError::new)?,
        rules: Vec::new(),
    })
}

pub(crate) fn timing(choice: TimingChoice) -> Result<Timing, String> {
    let timing = match choice {
        TimingChoice::Table(timing) => timing,
        TimingChoice::Named(name) => {
            let file = data::find(data::TIMING, &name)
                .ok_or_else(|| data::unknown(data::TIMING, "timing", &name))?;
            let origin = format!("timing/{}.toml", file.name);
            let parsed = Source::new(file.text, &origin).parse();
            parsed.map_err(|error| error.to_string())?
        }
    };
    timing.check().map(|()| timing)
}

fn describe(
    model: &mut Definition,
    source: &Source,
    file: &mut ModelFile,
) -> Result<(), ModelError> {
    let label = |key: &str, value: Option<Spanned<String>>| match value {
        Some(text) if text.get_ref().is_empty() || text.get_ref().contains(char::is_control) => {
            Err(source.error(
                text.span(),
                format!("`{key}` must be one line of plain text"),
            ))
        }
        Some(text) if text.get_ref().len() > MAX_NAME => Err(source.error(
            text.span(),
            format!("`{key}` is longer than the limit of {MAX_NAME} bytes"),
        )),
        text => Ok(text.map(Spanned::into_inner)),
    };
    model.name = label("name", file.name.take())?.unwrap_or_else(|| {
        let stem = Path::new(source.origin).file_stem();
        let stem = stem.map_or("model".into(), |stem| stem.to_string_lossy());
        stem.replace(char::is_control, "?")
    });
    match label("provider", file.provider.take())? {
        Some(provider) => model.provider = provider,
        None if model.provider.is_empty() => model.provider.clone_from(&model.name),
        None => {}
    }
    model.libfabric = file.libfabric.unwrap_or(model.libfabric);
    // The base's summary, evidence and link are not true of a changed model.
    model.summary = file.summary.take().unwrap_or_default();
    model.evidence = file.evidence.unwrap_or(Evidence::Reported);
    model.link = file.link.take();
    if let Some(identity) = file.identity.take() {
        let span = identity.span();
        model.identity.apply(identity.into_inner());
        (model.identity.check()).map_err(|why| source.error(span, why))?;
    }
    Ok(())
}

fn add_parameters(
    model: &mut Definition,
    source: &Source,
    file: &mut ModelFile,
) -> Result<(), ModelError> {
    if let Some(declared) = file.parameters.take() {
        let span = declared.span();
        for (name, parameter) in declared.into_inner().0 {
            if model.parameters.0.insert(name.clone(), parameter).is_some() {
                let message =
                    format!("the base already has a parameter `{name}`; change it under [values]");
                return Err(source.error(span, message));
            }
        }
    }
    let values = (file.values.iter()).map(|(name, value)| (name.clone(), value.get_ref().clone()));
    model.values.extend(values);
    Ok(())
}

fn check_values(model: &Definition, source: &Source, file: &ModelFile) -> Result<(), ModelError> {
    let known: BTreeSet<_> = model
        .all_parameters()
        .map(|(name, _)| name.as_str())
        .collect();
    match (file.values.iter()).find(|(name, _)| !known.contains(name.as_str())) {
        Some((name, value)) => {
            let message = format!("unknown parameter `{name}`{}", suggestion(name, known));
            Err(source.error(value.span(), message))
        }
        None => model.all_parameters().try_for_each(|(name, parameter)| {
            let Some(value) = file.values.get(name) else {
                return Ok(());
            };
            let number = parameter.number_of(value.get_ref());
            number
                .map(drop)
                .map_err(|why| source.error(value.span(), why))
        }),
    }
}

fn set_offers(
    model: &mut Definition,
    source: &Source,
    file: &mut ModelFile,
    tables: Vec<Node>,
) -> Result<(), ModelError> {
    if let Some(List(layers)) = file.layers.take() {
        model.layers = [Utility::Rxm, Utility::Rxd].into();
        model.layers.retain(|layer| layers.contains(layer));
    }
    let offers = &mut model.offers;
    if let Some(kept) = &file.endpoints {
        offers.retain(|it| kept.get_ref().contains(&it.offer.endpoint));
    }
    let bindings = Bindings {
        own: &Parameters::default(),
        model: &model.parameters,
        values: &model.values,
    };
    let mut seen = Vec::new();
    for mut table in tables {
        let formulas = Formulas::extract(&mut table, |_| true, bindings);
        let formulas = formulas.map_err(|mistake| source.locate(mistake))?;
        let patch: OfferPatch = source.read(&table)?;
        let first = offers.first().map(|it| it.offer.endpoint);
        let endpoint = patch.endpoint.or(first).unwrap_or(EndpointType::Rdm);
        if seen.contains(&endpoint) {
            let message = format!("this file already has an offer of {endpoint}");
            return Err(source.error(table.span(), message));
        }
        seen.push(endpoint);
        let known = offers.iter().position(|it| it.offer.endpoint == endpoint);
        let index = known.unwrap_or_else(|| {
            offers.push(DeclaredOffer {
                offer: Offer::new(endpoint),
                formulas: Formulas::default(),
            });
            offers.len() - 1
        });
        let declared = &mut offers[index];
        declared.offer.apply(patch);
        (declared.offer.check()).map_err(|why| source.error(table.span(), why))?;
        // A formula of the base's ends if this table replaces its key or removes it.
        let written = Formulas::default().restore(&declared.offer);
        let is_kept = |key: &str| table.get_ref().get(key).is_none() && written.get(key).is_some();
        declared.formulas.0.retain(|key, _| is_kept(key));
        declared.formulas.0.extend(formulas.0);
    }
    if offers.is_empty() {
        let span = file.endpoints.as_ref().map_or(0..0, Spanned::span);
        let message =
            "the model offers no endpoint: add an [[offer]] table, or `extends = \"ideal\"`";
        return Err(source.error(span, message));
    }
    Ok(())
}

fn set_rules(
    model: &mut Definition,
    source: &Source,
    file: &ModelFile,
    tables: RuleTables,
) -> Result<(), ModelError> {
    if let Some(excess) = file.rules.get(MAX_RULES) {
        return Err(source.error(excess.span(), too_many_rules()));
    }
    let mut cited = Vec::<Rule>::new();
    for name in &file.rules {
        let rule = catalogue::rule(name.get_ref());
        let rule = rule.map_err(|error| source.error(name.span(), error.to_string()))?;
        if cited.iter().all(|earlier| earlier.name != rule.name) {
            cited.push(rule.clone());
        }
    }
    model.put(cited).map_err(|why| source.error(0..0, why))?;
    for name in &file.without {
        model
            .remove(name.get_ref())
            .map_err(|why| source.error(name.span(), why))?;
    }
    let own = tables.read(source, &model.parameters, &model.values)?;
    let spans: BTreeMap<_, _> = own
        .iter()
        .map(|it| (it.get_ref().name.clone(), it.span()))
        .collect();
    let own = own.into_iter().map(Spanned::into_inner);
    model.put(own).map_err(|why| source.error(0..0, why))?;
    model.drop_unused_values();
    let settled = model.settle_pools(|rule| spans.contains_key(&rule.name));
    settled.map_err(|(index, why)| {
        let span = spans.get(&model.rules[index].name).cloned();
        source.error(
            span.or(file.without.first().map(Spanned::span))
                .unwrap_or_default(),
            why,
        )
    })
}
