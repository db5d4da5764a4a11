//! Names from users' files stay text, wherever they are shown.

use serde_json::Value;

use super::Folder;

/// As TOML and JSON both spell it: a formula, markup, two escape codes, and a change of direction.
const NAME: &str = r"=MARK</script><img/src=x>\u001b[2J\u009b2J\u202e";

fn is_live(c: char) -> bool {
    c.is_control() && c != '\n' || c == '\u{202e}'
}

fn marked() -> Folder {
    let folder = Folder::new();
    let plain = NAME.replace(r"\u001b", "").replace(r"\u009b", "");
    let rule = format!(
        "[[rule]]\nname = \"{plain}\"\nsummary = \"{NAME}\"\nadvice = \"{NAME}\"\n\
         link = \"{NAME}\"\nwhen.op = 'enable'\nthen.refuse = 'EIO'"
    );
    let model = format!("extends = 'ideal'\nname = \"{plain}\"\nsummary = \"{NAME}\"\n{rule}");
    folder.write("model.toml", model);
    let edit = |file, olds: &[&str], new: &str| {
        let replace = |text: String, old: &&str| text.replace(old, new);
        folder.write(file, olds.iter().fold(folder.read(file), replace));
    };
    let mut record: Value = serde_json::from_str(&folder.read("a.rec")).unwrap();
    let raw: String = serde_json::from_str(&format!("\"{NAME}\"")).unwrap();
    for place in [
        "/target",
        "/incomplete",
        "/setup/ranks/0/host",
        "/results/0/op",
    ] {
        *record.pointer_mut(place).unwrap() = raw.clone().into();
    }
    folder.write("a.rec", record.to_string());
    edit("replay.toml", &["On leaving", "Rank 1 waits"], NAME);
    edit("answers.txt", &["ok"], &raw.replace('=', ""));
    edit("info.txt", &["FI_TAGGED"], &raw);
    edit("hints.toml", &["FI_TAGGED"], NAME);
    folder
}

#[test]
fn names_cannot_drive_a_terminal() {
    let folder = marked();
    let commands = [
        "models show model.toml",
        "models diff model.toml ideal",
        "models import info.txt",
        "negotiate --on sim:ideal --hints hints.toml",
        "repro tx-only-endpoint --on sim:model.toml",
        "bench send --on sim:model.toml",
        "export a.rec",
        "compare a.rec a.rec",
        "replay replay.toml",
        "conform sim:udp-1.17 recorded:answers.txt",
        "bench MARK\x1b[2J --on sim:ideal",
    ];
    for arguments in commands {
        for format in ["", "--json"] {
            let mut command = folder.muslin(&format!("{arguments} {format}"));
            let output = command.env("CLICOLOR_FORCE", "1").output().unwrap();
            if format == "--json" && !output.stdout.is_empty() {
                serde_json::from_slice::<Value>(&output.stdout).unwrap();
            }
            let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            let is_text = text.contains("MARK") && !text.contains(is_live);
            assert!(is_text, "{arguments} {format}: {text:?}");
        }
    }
}

#[test]
fn a_shown_model_keeps_such_names() {
    let folder = marked();
    let run = |arguments| crate::command::ended(&mut folder.muslin(arguments), 0).0;
    folder.write("copy.toml", run("models show model.toml"));
    assert!(run("models diff model.toml copy.toml").contains("do not differ"));
}

#[test]
fn names_are_neither_markup_nor_formulas() {
    let folder = marked();
    let written = |arguments: &str, file| {
        crate::command::ended(&mut folder.muslin(&format!("{arguments} {file}")), 0);
        folder.read(file)
    };
    let trace = "repro tx-only-endpoint --on sim:model.toml --trace";
    for arguments in ["compare a.rec a.rec --html", trace] {
        let page = written(arguments, "x.html");
        assert!(page.contains("MARK") && !page.contains("MARK<") && !page.contains("<img/"));
    }
    let table = written("export a.rec", "x.csv");
    assert_eq!(table.matches("=MARK").count(), 5);
    assert_eq!(table.matches("'=MARK").count(), 5);
    assert!(!table.contains(is_live) && !written("export a.rec", "x.hlog").contains(is_live));
}

#[cfg(target_os = "linux")]
#[test]
fn a_printed_command_runs_as_printed_and_runs_nothing_else() {
    let folder = Folder::new();
    for name in ["it's $(touch pwned); `touch pwned` *", "-x"] {
        let mut search = folder.muslin("repro lost-completion --seeds 0..100");
        let (text, _) = crate::command::ended(search.arg(format!("--save={name}")), 1);
        let (_, arguments) = text.split_once("Replay it with: muslin").unwrap();
        let (text, _) =
            crate::command::ended(&mut folder.script("", &format!("\"$0\"{arguments}")), 1);
        assert!(text.contains("This is the saved run"), "{text}");
        assert!(!folder.0.path().join("pwned").exists());
    }
}
