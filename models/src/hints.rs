//! Hints from a TOML file, or from a preset.

use std::path::Path;

use muslin_transport::{
    AvType, Caps, EndpointType, Flags, Hints, Mode, MrMode, Order, Progress, Threading, Version,
};
use serde::Deserialize;
use serde::de::{Error, Visitor};

use crate::files::data;
use crate::files::error::ModelError;
use crate::files::source::{self, Source};
use crate::files::units::Number;
use crate::schema::field::to_usize;

/// The newest version of the format of hints.
const FORMAT: u32 = 1;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct HintsFile {
    #[serde(rename = "format")]
    _format: Option<u32>,
    #[serde(alias = "api_version", alias = "version")]
    api: Option<Version>,
    #[serde(alias = "ep_type", alias = "type")]
    endpoint: Option<EndpointType>,
    caps: Caps,
    tx_caps: Caps,
    rx_caps: Caps,
    mode: Mode,
    mr_mode: MrMode,
    #[serde(alias = "msg_order")]
    order: Order,
    tx_flags: Flags,
    rx_flags: Flags,
    #[serde(alias = "data_progress")]
    progress: Option<Progress>,
    threading: Option<Threading>,
    resource_mgmt: Option<ResourceMgmt>,
    av_type: Option<AvType>,
    inject_size: Number,
    tx_size: Number,
    rx_size: Number,
    iov_limit: Number,
    rx_iov_limit: Option<Number>,
    rma_iov_limit: Number,
    cq_data_size: Number,
    max_msg_size: Number,
    max_order_raw_size: Number,
    max_order_war_size: Number,
    max_order_waw_size: Number,
    #[serde(alias = "mem_tag_format")]
    tag_format: Number,
}

struct ResourceMgmt(bool);

impl Visitor<'_> for ResourceMgmt {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("\"FI_RM_ENABLED\", \"FI_RM_DISABLED\", true or false")
    }

    fn visit_bool<E>(self, enabled: bool) -> Result<Self, E> {
        Ok(Self(enabled))
    }

    fn visit_str<E: Error>(self, word: &str) -> Result<Self, E> {
        let upper = word.trim().to_ascii_uppercase();
        match upper.trim_start_matches("FI_").trim_start_matches("RM_") {
            "ENABLED" => Ok(Self(true)),
            "DISABLED" => Ok(Self(false)),
            _ => Err(E::invalid_value(serde::de::Unexpected::Str(word), &self)),
        }
    }
}

impl<'de> Deserialize<'de> for ResourceMgmt {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Self(false))
    }
}

/// The names of the presets.
pub fn presets() -> impl Iterator<Item = &'static str> {
    data::HINTS.iter().map(|file| file.name)
}

/// A preset such as `openmpi-4.0`, or else the hints in a file.
pub fn load(preset_or_path: &str) -> Result<Hints, ModelError> {
    let path = Path::new(preset_or_path);
    match data::find(data::HINTS, preset_or_path) {
        Some(preset) => from_toml(preset.text, preset.name),
        None if source::is_path(preset_or_path) || path.exists() => {
            from_toml(&source::read(path)?, preset_or_path)
        }
        None => Err(ModelError::new(data::unknown(
            data::HINTS,
            "preset of hints",
            preset_or_path,
        ))),
    }
}

/// The hints in a text, which `origin` names in errors.
pub fn from_toml(text: &str, origin: &str) -> Result<Hints, ModelError> {
    let source = Source::new(text, origin);
    if source.text.trim().is_empty() {
        return Err(source.error(
            0..0,
            "the file is empty; write hints such as caps = \"FI_TAGGED\"",
        ));
    }
    let file: HintsFile = source.parse_as(|format| source.check_format(format.as_ref(), FORMAT))?;
    let mut hints = Hints::default();
    (hints.api, hints.endpoint) = (file.api, file.endpoint);
    (hints.caps, hints.tx_caps, hints.rx_caps) = (file.caps, file.tx_caps, file.rx_caps);
    (hints.mode, hints.mr_mode, hints.order) = (file.mode, file.mr_mode, file.order);
    (hints.tx_flags, hints.rx_flags) = (file.tx_flags, file.rx_flags);
    (hints.progress, hints.threading) = (file.progress, file.threading);
    hints.resource_mgmt = file.resource_mgmt.map(|ResourceMgmt(enabled)| enabled);
    hints.av_type = file.av_type;
    hints.inject_size = to_usize(file.inject_size.0);
    hints.tx_size = to_usize(file.tx_size.0);
    hints.rx_size = to_usize(file.rx_size.0);
    hints.iov_limit = to_usize(file.iov_limit.0);
    hints.rma_iov_limit = to_usize(file.rma_iov_limit.0);
    hints.cq_data_size = to_usize(file.cq_data_size.0);
    (hints.max_msg_size, hints.tag_format) = (file.max_msg_size.0, file.tag_format.0);
    hints.rx_iov_limit = file.rx_iov_limit.map(|limit| to_usize(limit.0));
    hints.max_order_raw_size = file.max_order_raw_size.0;
    hints.max_order_war_size = file.max_order_war_size.0;
    hints.max_order_waw_size = file.max_order_waw_size.0;
    Ok(hints)
}
