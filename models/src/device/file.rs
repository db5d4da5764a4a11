//! Reading and writing a device's file.

use std::path::Path;

use muslin_transport::Evidence;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::Device;
use super::schema::{Identity, IdentityPatch, Limits, LimitsPatch, Rule};
use crate::files::data;
use crate::files::error::ModelError;
use crate::files::source::{self, Source};
use crate::model::{TimingChoice, timing};
use crate::schema::Timing;

/// The newest version of the format.
pub const FORMAT: u32 = 1;
/// The most adapters in one host.
pub const MOST_ADAPTERS: usize = 16;
/// How many files may extend one another. A circle ends here too.
const DEEPEST: usize = 16;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "format")]
    _format: Option<u32>,
    extends: Option<Spanned<String>>,
    name: Option<Spanned<String>>,
    summary: Option<String>,
    evidence: Option<Evidence>,
    link: Option<String>,
    provider: Option<String>,
    count: Option<Spanned<usize>>,
    timing: Option<Spanned<TimingChoice>>,
    #[serde(default)]
    without: Vec<Spanned<String>>,
    adapter: Option<Spanned<IdentityPatch>>,
    limits: Option<Spanned<LimitsPatch>>,
    #[serde(default)]
    rule: Vec<Spanned<Rule>>,
}

#[derive(Serialize)]
struct Whole<'a> {
    format: u32,
    name: &'a str,
    summary: &'a str,
    evidence: Evidence,
    link: Option<&'a str>,
    provider: &'a str,
    count: usize,
    adapter: &'a Identity,
    limits: &'a Limits,
    timing: &'a Timing,
    #[serde(skip_serializing_if = "<[Rule]>::is_empty")]
    rule: &'a [Rule],
}

pub fn to_toml(device: &Device) -> String {
    let whole = Whole {
        format: FORMAT,
        name: &device.name,
        summary: &device.summary,
        evidence: device.evidence,
        link: device.link.as_deref(),
        provider: &device.provider,
        count: device.count,
        adapter: &device.identity,
        limits: &device.limits,
        timing: &device.timing,
        rule: &device.rules,
    };
    toml::to_string(&whole).expect("a device is tables of text and numbers")
}

pub fn built_in(name: &str) -> Result<Device, ModelError> {
    let file = data::find(data::DEVICES, name)
        .ok_or_else(|| ModelError::new(data::unknown(data::DEVICES, "device", name)))?;
    from_text(file.text, &format!("devices/{}.toml", file.name), None)
}

/// `depth` counts the files that extend this one.
pub fn from_file(path: &Path, depth: usize) -> Result<Device, ModelError> {
    let folder = path.parent().unwrap_or(Path::new(""));
    from_text(
        &source::read(path)?,
        &path.display().to_string(),
        Some((folder, depth)),
    )
}

fn bare() -> Device {
    Device {
        name: String::new(),
        summary: String::new(),
        evidence: Evidence::Reported,
        link: None,
        provider: "verbs;ofi_rxm".into(),
        count: 1,
        identity: Identity::default(),
        limits: Limits::default(),
        timing: timing(TimingChoice::Named("nominal".into())).expect("`nominal` is built in"),
        rules: Vec::new(),
    }
}

fn base(
    source: &Source,
    extends: &Spanned<String>,
    files: Option<(&Path, usize)>,
) -> Result<Device, ModelError> {
    let name = extends
        .get_ref()
        .strip_prefix("nic:")
        .unwrap_or(extends.get_ref());
    let refuse = |why: &str| Err(source.error(extends.span(), why));
    match files {
        _ if !source::is_path(name) => built_in(name).or_else(|why| refuse(&why.to_string())),
        None => refuse("this device can extend only a built-in one"),
        Some((_, DEEPEST..)) => refuse("the files extend one another in a circle"),
        Some((folder, depth)) => from_file(&folder.join(name), depth + 1),
    }
}

/// `files` is the folder that a path in `extends` starts from, with the depth so far.
pub fn from_text(
    text: &str,
    origin: &str,
    files: Option<(&Path, usize)>,
) -> Result<Device, ModelError> {
    let source = Source::new(text, origin);
    let file: File = source.parse_as(|format| source.check_format(format.as_ref(), FORMAT))?;
    let mut device = match (&file.extends, &file.adapter) {
        (Some(extends), _) => base(&source, extends, files)?,
        (None, Some(_)) => bare(),
        (None, None) => {
            return Err(source.error(
                0..0,
                "a device needs `extends`, such as \"nic:roce\", or an `[adapter]` table",
            ));
        }
    };
    let at = |span| {
        let source = &source;
        move |why: String| source.error(span, why)
    };
    device.name = match file.name {
        Some(name) if name.get_ref().is_empty() || name.get_ref().contains(char::is_control) => {
            return Err(source.error(name.span(), "`name` must be one line of plain text"));
        }
        Some(name) => name.into_inner(),
        None => Path::new(origin)
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .replace(char::is_control, "?"),
    };
    device.summary = file.summary.unwrap_or(device.summary);
    // The evidence for a device says nothing of one that differs from it.
    device.evidence = file.evidence.unwrap_or(Evidence::Reported);
    device.link = file.link.or(device.link);
    device.provider = file.provider.unwrap_or(device.provider);
    if let Some(count) = file.count {
        device.count = Some(*count.get_ref())
            .filter(|it| (1..=MOST_ADAPTERS).contains(it))
            .ok_or_else(|| {
                source.error(
                    count.span(),
                    format!("a host has 1 to {MOST_ADAPTERS} adapters"),
                )
            })?;
    }
    if let Some(choice) = file.timing {
        let span = choice.span();
        device.timing = timing(choice.into_inner()).map_err(at(span))?;
    }
    if let Some(patch) = file.adapter {
        patch.get_ref().clone().apply_to(&mut device.identity);
        device.identity.check().map_err(at(patch.span()))?;
    }
    if let Some(patch) = file.limits {
        patch.get_ref().clone().apply_to(&mut device.limits);
        device.limits.check().map_err(at(patch.span()))?;
    }
    for name in file.without {
        device.remove(name.get_ref()).map_err(at(name.span()))?;
    }
    for rule in file.rule {
        rule.get_ref().check().map_err(at(rule.span()))?;
        device.put(rule.into_inner());
    }
    Ok(device)
}
