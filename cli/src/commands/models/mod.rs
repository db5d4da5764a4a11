//! `muslin models`: lists, prints, checks, compares and imports models.

mod devices;
mod variables;

use std::io;
use std::path::{Path, PathBuf};

use muslin::Evidence;
use muslin_models::device::Device;
use muslin_models::rules::Rule;
use muslin_models::{Model, catalogue, diff, import, source};
use muslin_text::{counted, paragraph};
use serde_json::{Value, json};

use crate::exit::{Result, Status};
use crate::measuring::timing_warnings;
use crate::output::{Format, columns, note};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print one JSON object
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print a model or a device as one self-contained file
    Show {
        /// A built-in model, nic:DEVICE, or a file
        name: String,
    },
    /// Check a model's or a device's file
    Check {
        /// The file
        file: String,
    },
    /// Show how two models differ
    Diff {
        /// A built-in model or a file
        a: String,
        /// Another
        b: String,
    },
    /// Start a model from the output of `fi_info -v`, or a device from that of `ibv_devinfo -v`
    Import {
        /// The saved output, or - for standard input
        file: PathBuf,
        /// The provider to take [default: the first with an RDM endpoint]
        #[arg(long, value_name = "NAME")]
        provider: Option<String>,
        /// The domain to take, or the adapter [default: the first]
        #[arg(long, value_name = "NAME")]
        domain: Option<String>,
    },
    /// List the variables that a model honours, and the pools that --limit can change
    Variables {
        /// A built-in model or a file
        name: String,
    },
    /// List the rules that --with and model files can cite, or explain one
    Rules {
        /// The rule to explain
        name: Option<String>,
    },
}

pub fn run(args: Args) -> Result<Status> {
    let format = Format { json: args.json };
    match args.action {
        None => list(format),
        Some(Action::Show { name }) if Device::is_meant_by(&name) => {
            devices::show(format, &Device::load(&name)?)
        }
        Some(Action::Check { file }) if Device::is_meant_by(&file) => devices::check(format, &file),
        Some(Action::Show { name }) => show(format, &Model::load(&name)?),
        Some(Action::Check { file }) => check(format, &file),
        Some(Action::Diff { a, b }) if Device::is_meant_by(&a) || Device::is_meant_by(&b) => {
            anyhow::bail!(
                "`models diff` compares models; for devices, compare what `models show` prints"
            )
        }
        Some(Action::Diff { a, b }) => compare(format, &Model::load(&a)?, &Model::load(&b)?),
        Some(Action::Import {
            file,
            provider,
            domain,
        }) => {
            let (provider, domain) = (provider.as_deref(), domain.as_deref());
            start_from(format, &file, import::Choice { provider, domain })
        }
        Some(Action::Variables { name }) => variables::list(format, &Model::load(&name)?),
        Some(Action::Rules { name: None }) => list_rules(format),
        Some(Action::Rules { name: Some(name) }) => explain_rule(format, catalogue::rule(&name)?),
    }?;
    Ok(Status::Done)
}

fn described(model: &Model) -> Value {
    let names = |mechanisms: bool| -> Vec<_> {
        let rules = model
            .rules()
            .iter()
            .filter(|rule| rule.is_mechanism == mechanisms);
        rules.map(|rule| &rule.name).collect()
    };
    json!({
        "name": model.name(),
        "evidence": model.evidence(),
        "rules": names(false),
        "mechanisms": names(true),
        "provider": model.provider(),
        "libfabric": model.version(),
        "summary": model.summary(),
        "link": model.link(),
        "warnings": model.timing().warnings,
    })
}

fn meaning(evidence: Evidence) -> &'static str {
    match evidence {
        Evidence::Measured => "checked against the real provider",
        Evidence::Emulated => {
            "checked against the real provider on a simulated adapter, never on hardware"
        }
        Evidence::Source => "only read from source or man pages, and never run",
        _ => "only as someone reported it",
    }
}

fn contents(model: &Model) -> String {
    let mechanisms = model
        .rules()
        .iter()
        .filter(|rule| rule.is_mechanism)
        .count();
    let rules = counted(model.rules().len() - mechanisms, "rule", "rules");
    format!(
        "{rules}, {}",
        counted(mechanisms, "mechanism", "mechanisms")
    )
}

fn list(format: Format) -> Result<()> {
    let models = Model::built_in()
        .map(Model::named)
        .collect::<Result<Vec<_>, _>>()?;
    let mut rows = vec![["MODEL", "EVIDENCE", "RULES", "SUMMARY"].map(String::from)];
    for model in &models {
        let rules = model
            .rules()
            .iter()
            .filter(|rule| !rule.is_mechanism)
            .count();
        let (evidence, summary) = (model.evidence().to_string(), model.summary().into());
        rows.push([model.name().into(), evidence, rules.to_string(), summary]);
    }
    let legend = [
        Evidence::Measured,
        Evidence::Emulated,
        Evidence::Source,
        Evidence::Reported,
    ]
    .map(|evidence| [format!("{evidence}:"), meaning(evidence).into()]);
    let (device_objects, device_table) = devices::list()?;
    let object = json!({ "models": models.iter().map(described).collect::<Vec<_>>(), "devices": device_objects });
    format.print(
        &object,
        format!(
            "{}\n\n{device_table}\n\n{}",
            columns(&rows),
            columns(&legend)
        ),
    )
}

fn show(format: Format, model: &Model) -> Result<()> {
    let (mut object, toml) = (described(model), model.to_toml());
    let comment = |warning: String| format!("# {}\n", warning.replace('\n', "\n# "));
    let warnings: String = timing_warnings(model).map(comment).collect();
    let text = format!(
        "# Evidence: {}.\n{warnings}{toml}",
        meaning(model.evidence())
    );
    object["models"] = json!([object]);
    object["toml"] = toml.into();
    format.print(&object, text)
}

fn check(format: Format, file: &str) -> Result<()> {
    let model = Model::load(file)?;
    timing_warnings(&model).for_each(note);
    let text = format!(
        "{file} is a valid model: {}, with {}",
        model.name(),
        contents(&model)
    );
    format.print(
        &json!({ "valid": true, "models": [described(&model)] }),
        text,
    )
}

fn compare(format: Format, a: &Model, b: &Model) -> Result<()> {
    let differences = diff::between(a, b);
    let mut text = format!("- {}\n+ {}\n", a.name(), b.name());
    for difference in &differences {
        text += &format!("\n{}", difference.key);
        for (lead, value) in [("  - ", &difference.left), ("  + ", &difference.right)] {
            if let Some(value) = value {
                text += &format!("\n{}", paragraph(lead, value));
            }
        }
    }
    if differences.is_empty() {
        text += "\nThey do not differ.";
    }
    let object = json!({ "models": [described(a), described(b)], "differences": differences });
    format.print(&object, text)
}

fn start_from(format: Format, file: &Path, choice: import::Choice) -> Result<()> {
    let (text, origin) = match file == Path::new("-") {
        true => (
            source::read_from(io::stdin().lock(), "standard input")?,
            "standard input".into(),
        ),
        false => (source::read(file)?, file.display().to_string()),
    };
    if muslin_models::device::is_devinfo(&text) {
        return devices::start_from(format, (&text, &origin), choice);
    }
    let imported = import::from_text(&text, &origin, choice)?;
    for line in &imported.notes {
        note(paragraph("note: ", line));
    }
    let models = [described(&imported.model)];
    let object = json!({ "models": models, "notes": imported.notes, "toml": imported.text });
    format.print(&object, &imported.text)
}

fn word(choice: Option<impl ToString>) -> String {
    choice.map_or_else(|| "-".into(), |choice| choice.to_string())
}

fn kind(rule: &Rule) -> &'static str {
    if rule.is_mechanism {
        "mechanism"
    } else {
        "rule"
    }
}

fn described_rule(rule: &Rule) -> Value {
    let mut object = json!(rule);
    object["kind"] = kind(rule).into();
    object
}

fn list_rules(format: Format) -> Result<()> {
    let rules = catalogue::all()?;
    let mut rows = vec![["NAME", "KIND", "STANDING", "EVIDENCE", "VERSIONS"].map(String::from)];
    for rule in &rules {
        let (standing, evidence) = (word(rule.standing), word(rule.evidence));
        rows.push([
            rule.name.clone(),
            kind(rule).into(),
            standing,
            evidence,
            word(rule.versions.as_ref()),
        ]);
    }
    let objects: Vec<_> = rules.into_iter().map(described_rule).collect();
    format.print(&json!({ "rules": objects }), columns(&rows))
}

fn explain_rule(format: Format, rule: &Rule) -> Result<()> {
    format.print(
        &json!({ "rules": [described_rule(rule)] }),
        catalogue::to_toml(rule),
    )
}
