//! Starts a model from the text of `fi_info -v`.

mod entries;
mod offer;
mod progress;

use muslin_text::{input, paragraph, suggestion};
use muslin_transport::{EndpointType, Version};

use crate::files::error::ModelError;
use crate::files::source::{FORMAT, Source};
use crate::model::Model;
use crate::schema::Identity;
use entries::{Entry, Key};

const PROVIDER: Key = ("fi_fabric_attr", "prov_name");
const FABRIC: Key = ("fi_fabric_attr", "name");
const DOMAIN: Key = ("fi_domain_attr", "name");
const TYPE: Key = ("fi_ep_attr", "type");

/// efa lists this fabric first. It is the bare device, with no tags and no large messages, and has
/// none of efa's protocols, so it counts as a provider of its own.
const EFA_DIRECT: &str = "efa-direct";

/// Which entries to take. By default, those of the first provider that has an RDM endpoint.
#[derive(Clone, Copy, Debug, Default)]
pub struct Choice<'a> {
    /// A `prov_name`, as `tcp;ofi_rxm` or `tcp-rxm`.
    pub provider: Option<&'a str>,
    /// A domain's name.
    pub domain: Option<&'a str>,
}

/// A new model file.
#[derive(Clone, Debug)]
pub struct Imported {
    /// Its text.
    pub text: String,
    /// The model that the text describes.
    pub model: Model,
    /// What was chosen and what was left out. The text has these as comments.
    pub notes: Vec<String>,
}

/// Imports a text, which `origin` names in errors.
pub fn from_text(text: &str, origin: &str, choice: Choice) -> Result<Imported, ModelError> {
    let text = input::normalize_output(text);
    let source = Source::new(&text, origin);
    let mut entries = entries::parse(&source)?;
    for entry in &mut entries {
        if entry.text(FABRIC) == Some(EFA_DIRECT) {
            entry.replace(PROVIDER, EFA_DIRECT);
        }
    }
    let mut notes = Vec::new();
    let chosen = choose(&entries, origin, choice, &mut notes)?;
    let provider = chosen[0].1.required(PROVIDER)?;
    let version = version(chosen[0].1)?;
    let base = nearest_built_in(provider, version, chosen[0].0)?;
    notes.push(match &base {
        Some(base) => format!(
            "Its rules, mechanisms and timing are those of {}, the nearest built-in model.",
            base.name()
        ),
        None => {
            "No built-in model has this provider, so it has no rules, and nominal timing.".into()
        }
    });
    let mut body = header(provider, version, base.as_ref(), &chosen);
    for (endpoint, entry) in &chosen {
        body += &offer::table(entry, *endpoint, base.as_ref(), &mut notes)?;
    }
    body += &progress::rules(&chosen, base.as_ref(), &mut notes);
    let comment = |note: &String| format!("# {}\n", paragraph("", note).replace('\n', "\n# "));
    let text = notes.iter().map(comment).collect::<String>() + &body;
    let model = Model::from_toml(&text, "the imported model")?;
    Ok(Imported { text, model, notes })
}

/// One entry for each type of endpoint that the chosen provider has, with RDM first.
fn choose<'a>(
    entries: &'a [Entry<'a>],
    origin: &str,
    choice: Choice,
    notes: &mut Vec<String>,
) -> Result<Vec<(EndpointType, &'a Entry<'a>)>, ModelError> {
    let first = entries.first().ok_or_else(|| {
        ModelError::new(format!("{origin} holds no entry of `fi_info -v`; run fi_info with -v, and save all that it prints"))
    })?;
    let mut usable: Vec<_> = entries
        .iter()
        .filter(|entry| entry.text(PROVIDER).is_some())
        .collect();
    if usable.is_empty() {
        first.required(PROVIDER)?;
    } else if usable.len() < entries.len() {
        notes.push("An entry that is cut short was left out.".into());
    }
    if let Some(domain) = choice.domain {
        keep(&mut usable, DOMAIN, "domain", domain, origin)?;
    }
    let providers = distinct(&usable, PROVIDER);
    let endpoint = |entry: &Entry| entry.parsed::<EndpointType>(TYPE).ok();
    let is_direct = |entry: &Entry| entry.text(PROVIDER) == Some(EFA_DIRECT);
    let of_rdm = usable
        .iter()
        .filter(|entry| endpoint(entry) == Some(EndpointType::Rdm));
    let usual = of_rdm
        .min_by_key(|entry| is_direct(entry))
        .unwrap_or(&usable[0]);
    let has_efa = |entry: &&Entry| {
        entry.text(PROVIDER) == Some("efa") && endpoint(entry) == Some(EndpointType::Rdm)
    };
    if choice.provider.is_none()
        && usable.iter().any(|entry| is_direct(entry))
        && !usable.iter().any(has_efa)
    {
        return Err(ModelError::new(format!(
            "{origin} has efa only as the fabric {EFA_DIRECT}, which lacks tagged and large \
             messages; save `fi_info -v -p efa -f efa` for what MPI uses, or choose \
             --provider {EFA_DIRECT}"
        )));
    }
    let provider = match choice.provider {
        Some(provider) => provider,
        None => usual.required(PROVIDER)?,
    };
    keep(&mut usable, PROVIDER, "provider", provider, origin)?;
    if providers.len() > 1 && choice.provider.is_none() {
        notes.push(format!(
            "Took the provider {provider}, out of {}. Choose another with --provider.",
            providers.join(", ")
        ));
    }
    // A provider may list an entry without FI_TAGGED before its full one.
    let is_tagged = |entry: &Entry| {
        entry
            .text(("fi_info", "caps"))
            .is_some_and(|caps| caps.to_ascii_uppercase().contains("TAGGED"))
    };
    let chosen: Vec<_> = [EndpointType::Rdm, EndpointType::Msg, EndpointType::Dgram]
        .into_iter()
        .filter_map(|kind| {
            let of_kind = usable.iter().filter(|entry| endpoint(entry) == Some(kind));
            let best =
                of_kind.min_by_key(|entry| kind == EndpointType::Rdm && !is_tagged(entry))?;
            Some((kind, *best))
        })
        .collect();
    let Some((_, entry)) = chosen.first() else {
        return Err(usable[0].error(
            TYPE,
            "this entry's `type` is not FI_EP_RDM, FI_EP_MSG or FI_EP_DGRAM".into(),
        ));
    };
    let domains = distinct(&usable, DOMAIN);
    if let (2.., Some(domain)) = (domains.len(), entry.text(DOMAIN)) {
        notes.push(format!(
            "Took the domain {domain}, out of {}. Choose another with --domain.",
            domains.join(", ")
        ));
    }
    Ok(chosen)
}

/// The first few values that the entries have for a key.
fn distinct<'a>(entries: &[&'a Entry], key: Key) -> Vec<&'a str> {
    const MOST: usize = 32;
    let mut values = Vec::new();
    for value in entries.iter().filter_map(|entry| entry.text(key)) {
        if values.len() < MOST && !values.contains(&value) {
            values.push(value);
        }
    }
    values
}

fn keep(
    entries: &mut Vec<&Entry>,
    key: Key,
    what: &str,
    wanted: &str,
    origin: &str,
) -> Result<(), ModelError> {
    let known = distinct(entries, key);
    entries.retain(|entry| {
        entry
            .text(key)
            .is_some_and(|value| short(value) == short(wanted))
    });
    if entries.is_empty() {
        let near = suggestion(wanted, known.iter().copied());
        return Err(ModelError::new(format!(
            "{origin} has no {what} `{wanted}`, only {}{near}",
            known.join(", ")
        )));
    }
    Ok(())
}

/// A `prov_name` as models spell it: `tcp-rxm` for `tcp;ofi_rxm`.
fn short(provider: &str) -> String {
    provider.to_ascii_lowercase().replace(";ofi_", "-")
}

/// The library's version. Most providers print it as `117.0`, and the rest only as the API's.
fn version(entry: &Entry) -> Result<Version, ModelError> {
    let api: Version = entry.parsed(("fi_fabric_attr", "api_version"))?;
    Ok(match entry.parsed(("fi_fabric_attr", "prov_version")) {
        Ok(Version(packed @ 100..300, _)) => api.max(Version(packed / 100, packed % 100)),
        _ => api,
    })
}

fn nearest_built_in(
    provider: &str,
    version: Version,
    endpoint: EndpointType,
) -> Result<Option<Model>, ModelError> {
    // Numbers the releases in order: 2.0 followed 1.22.
    let ordinal = |Version(major, minor)| u32::from(major) * 23 + u32::from(minor);
    let mut models = Model::built_in()
        .map(Model::named)
        .collect::<Result<Vec<_>, _>>()?;
    models.retain(|model| short(model.provider()) == short(provider) && model.has_own(endpoint));
    Ok(models
        .into_iter()
        .min_by_key(|model| ordinal(model.version()).abs_diff(ordinal(version))))
}

fn header(
    provider: &str,
    version: Version,
    base: Option<&Model>,
    chosen: &[(EndpointType, &Entry)],
) -> String {
    let mut table = toml::Table::new();
    let mut put = |key: &str, value: toml::Value| table.insert(key.into(), value);
    put("format", FORMAT.into());
    put(
        "name",
        format!("imported-{}-{version}", short(provider)).into(),
    );
    put(
        "summary",
        "What fi_info -v advertised. Its behaviour was not measured.".into(),
    );
    put("provider", provider.into());
    put("libfabric", version.to_string().into());
    put("evidence", "reported".into());
    if let Some(base) = base {
        put("extends", base.name().into());
        let kinds: Vec<_> = chosen.iter().map(|(kind, _)| kind.to_string()).collect();
        put("endpoints", kinds.into());
    } else if chosen[0].0 != EndpointType::Rdm {
        put("layers", vec!["rxm", "rxd"].into());
    }
    put("identity", identity(chosen[0].1).into());
    table.to_string()
}

/// The names that the entry gives its provider and its device.
fn identity(entry: &Entry) -> toml::Table {
    let texts = |keys: &[(&str, Key)]| -> toml::Table {
        let given = keys
            .iter()
            .filter_map(|(name, key)| Some((name, entry.text(*key)?)));
        let given = given.filter(|(_, text)| *text != "(null)" && Identity::can_hold(text));
        given
            .map(|(name, text)| (name.to_string(), text.into()))
            .collect()
    };
    let mut table = texts(&[("fabric", FABRIC), ("domain", DOMAIN)]);
    let device = [
        "name",
        "device_id",
        "device_version",
        "vendor_id",
        "driver",
        "firmware",
    ];
    let mut nic = texts(&device.map(|name| (name, ("nic", name))));
    nic.extend(texts(&[("network_type", ("nic", "network_type"))]));
    for name in ["mtu", "speed"] {
        let number = entry
            .text(("nic", name))
            .and_then(|it| it.parse::<i64>().ok());
        nic.extend(
            number
                .filter(|it| *it >= 0)
                .map(|it| (name.to_owned(), it.into())),
        );
    }
    table.extend((!nic.is_empty()).then(|| ("nic".to_owned(), nic.into())));
    table
}
