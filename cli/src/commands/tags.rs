//! `muslin tags`: checks a 64-bit tag layout.

use muslin::{TagField, TagLayout};
use muslin_models::tags::{self, Verdict};
use muslin_text::paragraph;
use serde_json::{Map, Value, json};

use super::negotiate::asker;
use crate::args::Device;
use crate::exit::{Result, Status};
use crate::output::{Format, columns};

#[derive(clap::Args)]
pub struct Args {
    /// Widths from high to low, four hexadecimal masks, or a preset: openmpi-3.1, ofi_tag_full,
    /// ofi_tag_1 or ofi_tag_2
    #[arg(value_name = "COMM/SOURCE/PROTO/TAG|PRESET")]
    layout: String,
    /// Also check it against this target's mem_tag_format
    #[arg(long, value_name = "TARGET")]
    on: Option<String>,
    #[command(flatten)]
    device: Device,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> Result<Status> {
    let layout: TagLayout = args.layout.parse()?;
    let verdict = match &args.on {
        Some(on) => tags::check_on(layout, &asker(&args.device.target(on)?)?),
        None => tags::check(layout),
    };
    args.format
        .print(&described(&verdict), worded(layout, &verdict))?;
    Ok(Status::from_check(verdict.problems.is_empty()))
}

fn hex(bits: u64) -> String {
    format!("{bits:#018x}")
}

fn described(verdict: &Verdict) -> Value {
    let layout = verdict.layout;
    let by_field = |value: &dyn Fn(TagField) -> Value| -> Map<_, _> {
        TagField::ALL
            .iter()
            .map(|&field| (field.to_string(), value(field)))
            .collect()
    };
    json!({
        "valid": verdict.problems.is_empty(),
        "masks": by_field(&|field| hex(layout.mask(field)).into()),
        "widths": by_field(&|field| layout.width(field).into()),
        "limits": by_field(&|field| layout.limit(field).into()),
        "max_tag": layout.max_tag(),
        "provider": verdict.provider,
        "tag_format": verdict.tag_format.map(hex),
        "problems": verdict.problems,
        "notes": verdict.notes,
    })
}

fn worded(asked: TagLayout, verdict: &Verdict) -> String {
    let layout = verdict.layout;
    let mut rows = vec![["FIELD", "BITS", "MASK", "LARGEST"].map(String::from)];
    for &field in TagField::ALL {
        let (width, limit) = (layout.width(field), layout.limit(field));
        rows.push([
            field.to_string(),
            width.to_string(),
            hex(layout.mask(field)),
            limit.to_string(),
        ]);
    }
    let judgement = if verdict.problems.is_empty() {
        "valid"
    } else {
        "not valid"
    };
    let mut lines = vec![
        format!("{asked} is {judgement}\n\n{}\n", columns(&rows)),
        format!("largest MPI tag: {}", layout.max_tag()),
    ];
    if let Some((provider, format)) = verdict.provider.as_ref().zip(verdict.tag_format) {
        lines.push(format!("provider: {provider}"));
        lines.push(format!("mem_tag_format: {}", hex(format)));
    }
    lines.extend(
        verdict
            .problems
            .iter()
            .map(|problem| paragraph("problem: ", problem)),
    );
    lines.extend(verdict.notes.iter().map(|note| paragraph("note: ", note)));
    lines.join("\n")
}
