//! Bad input, and writes that fail.

mod formats;
#[cfg(target_os = "linux")]
mod interrupts;
#[cfg(target_os = "linux")]
mod limits;
mod mutate;
mod names;
mod pasted;
mod samples;
mod targets;
#[path = "../../../src/values.rs"]
mod values;
#[cfg(target_os = "linux")]
mod writes;

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::command::muslin;

/// A folder that holds a file of each kind, in which the command runs.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        let files = [
            ("model.toml", "models/tests/fixtures/model-format-1.toml"),
            ("hints.toml", "models/tests/fixtures/hints-format-1.toml"),
            ("info.txt", "models/tests/fixtures/fi_info-shm-2.6.txt"),
            ("a.rec", "latency/tests/fixtures/version-1.rec"),
            ("osu.txt", "latency/tests/fixtures/osu_latency.txt"),
            ("answers.txt", "cli/tests/fixtures/answers-1.txt"),
        ];
        for (name, path) in files {
            folder.write(name, samples::file(path));
        }
        let program = "kind = 'case'\nname = 'tx-only-endpoint'\nfixed = false";
        let replay = samples::file("sim/tests/fixtures/replay-format-1.toml");
        folder.write("replay.toml", replay.replace("kind = \"library\"", program));
        folder
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn muslin(&self, arguments: &str) -> Command {
        let mut command = muslin(arguments);
        command.current_dir(&self.0);
        command
    }

    /// A shell script, in which `$0` is the command.
    #[cfg(target_os = "linux")]
    fn script(&self, wrapper: &str, script: &str) -> Command {
        let mut command = Command::new("env");
        command.args(wrapper.split_whitespace());
        command.args(["sh", "-c", script, env!("CARGO_BIN_EXE_muslin")]);
        command.current_dir(&self.0);
        command
    }
}

/// Each kind of file, and a command that reads it as `FILE`.
const READERS: [(&str, &str); 7] = [
    ("model.toml", "models show FILE"),
    ("hints.toml", "negotiate --on sim:ideal --hints FILE"),
    ("info.txt", "models import FILE"),
    ("a.rec", "export FILE"),
    ("osu.txt", "export FILE"),
    ("answers.txt", "conform sim:udp-1.17 recorded:FILE"),
    ("replay.toml", "replay FILE"),
];

/// A sample of what `fuzz/run` does at length.
#[test]
fn damaged_input_is_used_or_refused() {
    for target in targets::ALL {
        let (samples, mut accepted) = ((target.samples)(), 0);
        let rounds = if target.name == "calibration" { 6 } else { 40 };
        for text in mutate::sample(target.name, &samples, rounds) {
            let outcome = std::panic::catch_unwind(|| (target.run)(&text));
            accepted += usize::from(outcome.unwrap_or_else(|_| panic!("{}: {text}", target.name)));
        }
        assert!(accepted > 0, "no {} got past its parser", target.name);
    }
}

#[test]
fn a_case_gives_up_when_all_its_messages_are_lost() {
    let report = crate::command::json("repro stale-reply --fault lost-message:nth=>2", 0);
    assert_eq!(report["outcome"], "wrong");
}

#[test]
fn a_replay_cannot_give_a_case_other_ranks() {
    let folder = Folder::new();
    let replay = folder.read("replay.toml");
    folder.write("replay.toml", replay.replace("ranks = 2", "ranks = 3"));
    let words = ["`ranks = 3`, and the case `tx-only-endpoint` has 2"];
    crate::command::assert_refused(&mut folder.muslin("replay replay.toml"), &words);
}

#[test]
fn a_rule_that_would_fill_a_queue_for_ever_is_refused() {
    let folder = Folder::new();
    let rule = "[[rule]]\nname = 'r'\nthen = { refuse = 'EAGAIN', extra = 'success' }";
    for condition in ["op = 'write'", "chance = '1/1'", "nth = '>3'", "every = 1"] {
        let model = format!("extends = 'ideal'\n{rule}\nwhen.{condition}");
        folder.write("x.toml", model);
        crate::command::assert_refused(&mut folder.muslin("models check x.toml"), &["for ever"]);
    }
}
