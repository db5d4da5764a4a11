//! A full disk, a closed pipe and Ctrl-C lose nothing, and print no panic.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use super::Folder;
use crate::command::{assert_holds, assert_refused, ended};

/// Each command that writes `FILE`, its status, and a word of the result that it prints.
const WRITERS: [(&str, i32, &str); 8] = [
    (
        "repro lost-completion --seeds 0..100 --save FILE",
        1,
        "seeds fail",
    ),
    ("repro tx-only-endpoint --trace FILE", 0, "FI_ENOCQ"),
    ("replay replay.toml --trace FILE", 0, "Saved"),
    (
        "conform sim:ideal sim:ideal --only dgram_send --record FILE",
        0,
        "1",
    ),
    (
        "bench send --on sim:ideal --sizes 8 --iters 9 --out FILE",
        0,
        "p99",
    ),
    ("compare a.rec a.rec --html FILE", 0, "B/A"),
    ("calibrate one.txt --base ideal --out FILE", 0, "fitted"),
    ("export a.rec FILE --json", 0, "p99_ns"),
];

fn folder() -> Folder {
    let folder = Folder::new();
    let brief = "bench send --on sim:ideal --sizes 8 --iters 9 --out one.txt";
    ended(&mut folder.muslin(brief), 0);
    folder
}

fn closed_pipe() -> Stdio {
    std::io::pipe().unwrap().1.into()
}

fn full_device() -> Stdio {
    File::options()
        .write(true)
        .open("/dev/full")
        .unwrap()
        .into()
}

#[test]
fn a_file_that_cannot_be_written_loses_no_result() {
    let folder = folder();
    std::os::unix::fs::symlink("/dev/full", folder.0.path().join("full.json")).unwrap();
    for (command, _, word) in WRITERS {
        let (stdout, stderr) = ended(&mut folder.muslin(&command.replace("FILE", "full.json")), 2);
        assert_holds(&stdout, &[word]);
        assert_holds(&stderr, &["cannot write full.json: No space left"]);
        assert!(!stdout.contains("Replay it") && !stderr.contains("wrote"));
    }
    let both = "bench send --on sim:ideal --sizes 8 --iters 9 --out full.json --out b.rec";
    ended(&mut folder.muslin(both), 2);
    assert_eq!(folder.read("b.rec"), folder.read("one.txt"));
}

#[test]
#[ignore = "needs libfabric: for exec, and mount namespaces"]
fn a_full_disk_keeps_the_old_file_and_no_draft() {
    let folder = folder();
    let exec = ("exec --on sim:ideal --report FILE -- true", 1, "");
    for (command, ..) in WRITERS.into_iter().chain([exec]) {
        let command = command.replace("FILE", "disk/x.json");
        let script = format!(
            "mkdir -p disk; mount -t tmpfs -o size=4k none disk && echo old >disk/x.json || exit 9
            \"$0\" {command} >/dev/null; status=$?; ls -A disk; cat disk/x.json; exit $status"
        );
        let (stdout, stderr) = ended(&mut folder.script("unshare -rmn", &script), 2);
        assert_eq!(stdout, "x.json\nold\n", "{command}");
        assert_holds(&stderr, &["cannot write disk/x.json: No space left"]);
    }
}

#[test]
fn an_output_that_is_closed_or_full_loses_no_file() {
    let folder = folder();
    for (command, status, _) in WRITERS {
        let run = |stdout, stderr, status| {
            folder.write("x.json", "");
            let mut command = folder.muslin(&command.replace("FILE", "x.json"));
            ended(
                command.stdout::<Stdio>(stdout).stderr::<Stdio>(stderr),
                status,
            );
            folder.read("x.json")
        };
        let whole = run(closed_pipe(), closed_pipe(), status);
        assert!(!whole.is_empty(), "{command}");
        assert_eq!(run(full_device(), full_device(), 2), whole);
    }
    for arguments in [
        "models",
        "repro",
        "tags 12/18/2/32",
        "completions bash",
        "--help",
    ] {
        assert_eq!(
            ended(folder.muslin(arguments).stdout(closed_pipe()), 0).1,
            ""
        );
        let mut command = folder.muslin(arguments);
        assert_refused(command.stdout(full_device()), &["cannot write to stdout"]);
    }
}

#[test]
fn writing_to_stdout_by_name_keeps_what_its_file_holds() {
    let folder = Folder::new();
    folder.write("log", "earlier\n");
    ended(
        &mut folder.script("", "\"$0\" export a.rec /dev/stdout >>log"),
        0,
    );
    assert!(folder.read("log").starts_with("earlier\n{"));
}

#[test]
fn no_output_replaces_an_input_or_another_output() {
    let folder = Folder::new();
    folder.write("replay.json", folder.read("replay.toml"));
    fs::create_dir(folder.0.path().join("below")).unwrap();
    for arguments in [
        "bench send --on sim:model.toml --out model.toml",
        "bench send --on sim:ideal --out x.rec --out below/../x.rec",
        "repro manual-progress --on sim:model.toml --save ./model.toml",
        "repro manual-progress --save x.json --trace x.json",
        "conform recorded:answers.txt sim:ideal --record answers.txt",
        "replay replay.json --trace replay.json",
        "exec --on sim:ideal --report x.json --trace x.json -- true",
        "compare a.rec sim:model.toml --html model.toml",
        "calibrate a.rec --base model.toml --out model.toml",
        "export a.rec a.rec",
    ] {
        assert_refused(&mut folder.muslin(arguments), &["would be lost"]);
    }
}

#[test]
fn a_read_only_file_is_not_replaced() {
    let folder = Folder::new();
    let (path, before) = (folder.0.path().join("a.rec"), folder.read("a.rec"));
    fs::set_permissions(path, fs::Permissions::from_mode(0o444)).unwrap();
    assert_refused(&mut folder.muslin("export osu.txt a.rec"), &["read-only"]);
    assert_eq!(folder.read("a.rec"), before);
}

#[test]
fn an_interrupted_search_has_named_a_failing_seed_and_keeps_the_old_file() {
    let folder = Folder::new();
    let before = (
        folder.read("replay.toml"),
        fs::read_dir(&folder.0).unwrap().count(),
    );
    // A job in the background would ignore the signal.
    let script = "ulimit -t 60; exec \"$0\" repro lost-completion --jobs 1 \
        --seeds 0..18446744073709551615 --save replay.toml";
    let mut search = folder.script("--default-signal=INT", script);
    let mut search = search.stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(search.stderr.take().unwrap()).lines();
    let first = lines.next().unwrap().unwrap();
    ended(
        &mut folder.script("", &format!("kill -INT {}", search.id())),
        0,
    );
    assert_eq!(
        (search.wait().unwrap().signal(), lines.count()),
        (Some(2), 0)
    );
    let after = (
        folder.read("replay.toml"),
        fs::read_dir(&folder.0).unwrap().count(),
    );
    assert_eq!(after, before);
    let (seed, _) = first.split_once(" fails").unwrap();
    let report = crate::command::json(&format!("repro lost-completion {seed}"), 0);
    assert_eq!(report["outcome"], "hang");
}
