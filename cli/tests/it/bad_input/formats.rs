//! Every stored format has a version. The crates' own tests check what their fixtures mean.

use serde_json::Value;

use super::{Folder, READERS, samples};
use crate::command::{assert_refused, ended};

#[test]
fn a_newer_version_is_refused_as_such_whatever_it_has_added() {
    let folder = Folder::new();
    let toml = (
        "\nformat = 1",
        "\nnew = 1\nformat = 3",
        "format 3 needs a newer",
    );
    let versions = [
        ("model.toml", toml),
        ("hints.toml", toml),
        ("replay.toml", toml),
        (
            "a.rec",
            (
                "\"version\": 1",
                "\"version\": 3, \"results\": 0",
                "has version 3",
            ),
        ),
        ("answers.txt", ("answers 1", "answers 2\nnew", "version 2")),
    ];
    for (name, (old, new, words)) in versions {
        let (_, command) = READERS.iter().find(|reader| reader.0 == name).unwrap();
        folder.write(name, folder.read(name).replacen(old, new, 1));
        assert_refused(&mut folder.muslin(&command.replace("FILE", name)), &[words]);
    }
}

/// Each path to a value, with that value's type. All items of a list share a path.
fn shape(value: &Value, path: &str) -> Vec<String> {
    match value {
        Value::Object(fields) => (fields.iter())
            .flat_map(|(key, value)| shape(value, &format!("{path}.{key}")))
            .collect(),
        Value::Array(items) => (items.iter())
            .flat_map(|item| shape(item, &format!("{path}[]")))
            .collect(),
        Value::Null => vec![],
        Value::Bool(_) => vec![format!("{path}: flag")],
        Value::Number(_) => vec![format!("{path}: number")],
        Value::String(_) => vec![format!("{path}: text")],
    }
}

/// Muslin never reads a trace, but users' scripts do.
#[test]
fn traces_keep_every_field_of_format_1() {
    let folder = Folder::new();
    let traced = |file| {
        let command = format!("repro rxd-dropped-source --trace {file}");
        ended(&mut folder.muslin(&command), 0);
        folder.read(file)
    };
    let page = traced("x.html");
    let data = &page[page.find("{\"format\":").unwrap()..];
    let traces = [
        ("page", &data[..data.find("</script>").unwrap()], "/format"),
        ("perfetto", &traced("x.json"), "/otherData/format"),
    ];
    for (kind, text, version) in traces {
        let fixture = samples::file(&format!("cli/tests/fixtures/trace-{kind}-1.json"));
        let [old, new] = [&fixture, text].map(|it| serde_json::from_str::<Value>(it).unwrap());
        assert_eq!(new.pointer(version), Some(&1.into()));
        let fields = shape(&new, "");
        for field in shape(&old, "") {
            assert!(fields.contains(&field), "the {kind} trace has lost {field}");
        }
    }
}
