//! Generates `docs/reference/catalogue.md` from the rules, the models and the cases.

use std::{env, fs};

use muslin_models::rules::Rule;
use muslin_models::{Model, catalogue};

use crate::catalogue::shown;

const PATH: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../docs/reference/catalogue.md"
);
const REGENERATE: &str = "MUSLIN_BLESS=1 cargo test -p muslin-cases --test it page";

const INTRODUCTION: &str = "
Every rule and mechanism that Muslin has built in. A rule is a quirk. A mechanism is how a provider
normally works. `--with NAME` adds either to any model, `--without NAME` switches it off, and
[rules.md](rules.md) says how to write your own.

```sh
muslin repro peek-starves-progress
muslin repro peek-starves-progress --without peek-starves-progress
muslin repro peek-starves-progress --on sim:tcp-rxm-2.6 --with peek-starves-progress
```

A case runs on its own model, with its rule added where that model lacks it. With `--on` it runs on
the target as it is, so it also tells whether a real provider has the quirk.

| Standing | Meaning | Evidence | Meaning |
|---|---|---|---|
| legal | The man pages allow it | measured | Seen on the real provider |
| documented | The provider's page or maintainers describe it | emulated | Seen on the real provider, over a simulated adapter |
| bug | The man pages forbid it | source | Read in its source or manual, and never run |
| | | reported | Someone reported it in public |
";

fn cases() -> String {
    let row = |(case, rule): (&muslin_cases::Case, &str)| {
        let model = case.target.trim_start_matches("sim:");
        format!(
            "| [`{}`](#{rule}) | {} | `{model}` |\n",
            case.name, case.summary
        )
    };
    let rows: String = shown().map(row).collect();
    format!(
        "\n## Cases\n\n| `muslin repro …` | What the program sees | Model |\n|---|---|---|\n{rows}"
    )
}

fn entry(rule: &Rule, models: &[Model]) -> String {
    let has_it = |model: &&Model| model.rules().iter().any(|own| own.name == rule.name);
    let name = |model: &Model| format!("`{}`", model.name());
    let names: Vec<_> = models.iter().filter(has_it).map(name).collect();
    let models = match names.is_empty() {
        true => "none; add it with `--with`".to_owned(),
        false => names.join(", "),
    };
    format!(
        "\n### {}\n\n{}\n\n- Advice: {}\n- Versions: {}\n- Standing: {}. Evidence: [{}]({})\n- Models: {models}\n",
        rule.name,
        rule.summary,
        rule.advice.as_ref().unwrap(),
        rule.versions.as_ref().unwrap(),
        rule.standing.unwrap(),
        rule.evidence.unwrap(),
        rule.link.as_ref().unwrap(),
    )
}

fn page() -> String {
    let models: Vec<_> = Model::built_in()
        .map(|name| Model::named(name).unwrap())
        .collect();
    let mut rules = catalogue::all().unwrap();
    rules.sort_by_key(|rule| &rule.name);
    let section = |is_mechanism: bool| -> String {
        let own = rules
            .iter()
            .filter(|rule| rule.is_mechanism == is_mechanism);
        own.map(|rule| entry(rule, &models)).collect()
    };
    format!(
        "# The catalogue\n\n<!-- Generated from models/data by: {REGENERATE} -->\n{INTRODUCTION}{}\n## Rules\n{}\n## Mechanisms\n{}",
        cases(),
        section(false),
        section(true),
    )
}

#[test]
fn the_page_is_up_to_date() {
    let page = page();
    if env::var_os("MUSLIN_BLESS").is_some() {
        fs::write(PATH, &page).unwrap();
    }
    let stored = fs::read_to_string(PATH).unwrap().replace("\r\n", "\n");
    assert!(
        stored == page,
        "docs/reference/catalogue.md is stale; run: {REGENERATE}"
    );
}
