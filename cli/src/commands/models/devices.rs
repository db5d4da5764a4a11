//! What `muslin models` does with a simulated adapter's device.

use muslin_models::device::{self, Device};
use muslin_models::import::Choice;
use muslin_text::{counted, paragraph};
use serde_json::{Value, json};

use crate::exit::{Result, bail};
use crate::output::{Format, columns, note};

fn described(device: &Device) -> Value {
    json!({
        "name": device.name,
        "evidence": device.evidence,
        "rules": Vec::from_iter(device.rules.iter().map(|it| &it.name)),
        "provider": device.provider,
        "summary": device.summary,
        "link": device.link,
    })
}

/// The built-in devices, as objects and as a table.
pub fn list() -> Result<(Vec<Value>, String)> {
    let devices = Device::built_in()
        .map(Device::load)
        .collect::<Result<Vec<_>, _>>()?;
    let mut rows = vec![["DEVICE, FOR EXEC", "EVIDENCE", "RULES", "SUMMARY"].map(String::from)];
    rows.extend(devices.iter().map(|it| {
        [
            format!("nic:{}", it.name),
            it.evidence.to_string(),
            it.rules.len().to_string(),
            it.summary.clone(),
        ]
    }));
    Ok((devices.iter().map(described).collect(), columns(&rows)))
}

pub fn show(format: Format, device: &Device) -> Result<()> {
    let toml = device.to_toml();
    format.print(
        &json!({ "devices": [described(device)], "toml": toml }),
        &toml,
    )
}

pub fn check(format: Format, file: &str) -> Result<()> {
    let device = Device::load(file)?;
    let rules = counted(device.rules.len(), "rule", "rules");
    let text = format!("{file} is a valid device: {}, with {rules}", device.name);
    format.print(
        &json!({ "valid": true, "devices": [described(&device)] }),
        text,
    )
}

pub fn start_from(format: Format, (text, origin): (&str, &str), choice: Choice) -> Result<()> {
    if choice.provider.is_some() {
        bail!(
            "{origin} is from ibv_devinfo, which has no providers; choose an adapter with --domain"
        );
    }
    let imported = device::import(text, origin, choice.domain)?;
    imported
        .notes
        .iter()
        .for_each(|line| note(paragraph("note: ", line)));
    let object = json!({ "devices": [described(&imported.device)], "notes": imported.notes, "toml": imported.text });
    format.print(&object, &imported.text)
}
