//! `--seeds`, `--fault`, `--save` and `muslin replay`, on the bundled cases.

use std::path::Path;

use serde_json::Value;

use crate::command::{assert_holds, assert_refused, ended, json, muslin, stdout};

fn json_in(folder: &Path, arguments: &str, status: i32) -> Value {
    let mut command = muslin(&format!("{arguments} --json"));
    serde_json::from_str(&ended(command.current_dir(folder), status).0).unwrap()
}

#[test]
fn a_lost_completion_is_found_saved_and_replayed() {
    let folder = tempfile::tempdir().unwrap();
    let run = |arguments: &str, status| json_in(folder.path(), arguments, status);
    let found = run("repro lost-completion --seeds 0..100 --save bug.toml", 1);
    assert_eq!(found["runs"], 100);
    assert!((1..50).contains(&found["failures"].as_u64().unwrap()));
    assert_eq!(
        found,
        run(
            "repro lost-completion --seeds 0..100 --jobs 5 --save bug.toml",
            1
        )
    );
    let seed = &found["first_failing_seed"];
    let alone = run(&format!("repro lost-completion --seed {seed}"), 0);
    assert_eq!(alone["digest"], found["digest"]);

    let replayed = run("replay bug.toml", 1);
    assert_eq!(replayed["outcome"], "hang");
    assert_eq!(replayed["causes"].as_array().unwrap().len(), 1);
    assert_eq!(replayed["divergence"], Value::Null);
    assert_eq!(replayed, run("replay bug.toml --trace bug.json", 1));
    let trace = std::fs::read_to_string(folder.path().join("bug.json")).unwrap();
    assert!(trace.contains("fault:lost-completion"));
    assert!(run("replay bug.toml --fixed", 0)["divergence"].is_string());
}

#[test]
fn merged_shards_give_the_report_of_the_whole_search() {
    let folder = tempfile::tempdir().unwrap();
    let search = "repro lost-completion --seeds 1..121";
    let write = |name: &str, arguments: &str| {
        let text = format!(
            "--seed 9 fails; the search goes on\n{}",
            stdout(arguments, 1)
        );
        std::fs::write(folder.path().join(name), text).unwrap();
    };
    for shard in ["0", "1", "2"] {
        write(shard, &format!("{search} --shard {shard}/3 --json"));
    }
    write(
        "other",
        &format!("{search} --shard 2/3 --fault eagain --json"),
    );
    write(
        "changed",
        &format!("{search} --shard 2/3 --with audit --json"),
    );
    write("words", search);
    let merge = |files: &str| {
        let mut command = muslin(&format!("merge {files}"));
        command.current_dir(folder.path());
        command
    };
    let merged = ended(&mut merge("2 0 1"), 1).0;
    assert_eq!(format!("lost-completion: {merged}"), stdout(search, 1));
    assert_holds(
        &ended(&mut merge("0 2"), 1).1,
        &["40 seeds have no report", "missing: 1"],
    );
    assert_refused(&mut merge("0 0"), &["both shard 0"]);
    assert_refused(&mut merge("0 other"), &["different searches"]);
    assert_refused(&mut merge("0 changed"), &["different searches"]);
    assert_refused(&mut merge("0 words"), &["words", "--json"]);
}

#[test]
fn shards_add_up_to_the_search() {
    let count = |shard: &str, key: &str| {
        let arguments = format!("repro lost-completion --seeds 1..121 {shard}");
        json(&arguments, 1)[key].as_u64().unwrap()
    };
    for key in ["runs", "failures"] {
        assert_eq!(
            count("--shard 1/2", key) + count("--shard 2/2", key),
            count("", key)
        );
    }
}

#[test]
fn a_replay_file_starts_nothing() {
    let folder = tempfile::tempdir().unwrap();
    json_in(
        folder.path(),
        "repro lost-completion --seeds 0..50 --save bug.toml",
        1,
    );
    let path = folder.path().join("bug.toml");
    let text = std::fs::read_to_string(&path).unwrap().replace(
        "kind = \"case\"\nname = \"lost-completion\"\nfixed = false",
        "kind = \"exec\"\nprovider = \"muslin\"\ncommand = \"touch started\"",
    );
    std::fs::write(path, text).unwrap();
    let mut replay = muslin("replay bug.toml");
    assert_refused(
        replay.current_dir(&folder),
        &["after `--`", "touch started"],
    );
    assert!(!folder.path().join("started").exists());
}

#[test]
fn mistakes_are_refused_before_the_search() {
    let table = [
        ("--seeds 5..5", "no seed"),
        ("--seeds 0..9 --shard 3/2", "I/N"),
        ("--seeds 0..3 --shard 5/8", "has no seed of 0..3"),
        ("--fault lost-mesage", "did you mean `lost-message`"),
        ("--fault death:rank=2", "has only 2"),
        (
            "--seeds 0..99999999999 --save no/such/bug.toml",
            "cannot write",
        ),
    ];
    for (flags, words) in table {
        assert_refused(
            &mut muslin(&format!("repro lost-completion {flags}")),
            &[words],
        );
    }
    let (_, stderr) = ended(&mut muslin("replay no-such.toml"), 2);
    assert_holds(&stderr, &["cannot read no-such.toml"]);
}

/// Each is found within `seeds` and shrinks to at most three causes, and its fix passes them all.
fn judge_planted_bugs(seeds: u64, fixed_seeds: u64) {
    const NEEDING_SEVERAL: [&str; 3] = ["stale-reply", "timer-not-rearmed", "second-worker-dies"];
    let planted = muslin_cases::planted()
        .iter()
        .map(|case| case.name.as_str());
    for name in planted.chain(["lost-completion"]) {
        let found = json(&format!("repro {name} --seeds 0..{seeds}"), 1);
        let causes = found["causes"].as_array().unwrap();
        assert!(causes.len() <= 3, "{name}: {causes:#?}");
        assert!(
            causes.len() >= 2 || !NEEDING_SEVERAL.contains(&name),
            "{name}: {causes:#?}"
        );
        json(&format!("repro {name} --fixed --seeds 0..{fixed_seeds}"), 0);
    }
}

#[test]
fn planted_bugs_are_found_and_their_fixes_pass() {
    judge_planted_bugs(50, 50);
}

#[test]
#[ignore = "takes minutes"]
fn slow_planted_bugs_are_found_and_their_fixes_pass_ten_thousand_seeds() {
    judge_planted_bugs(50, 10_000);
}
