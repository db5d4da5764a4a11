//! Past a limit of `docs/reference/commands.md`, the command refuses within 400 MB and 20 seconds of CPU time.

use serde_json::{Value, json};

use super::{Folder, READERS};
use crate::command::{assert_refused, ended};

const CAPS: &str = "ulimit -v 400000; ulimit -t 20";

#[track_caller]
fn refused(folder: &Folder, arguments: &str, words: &str) {
    let script = format!("{CAPS}; exec \"$0\" {arguments}");
    assert_refused(&mut folder.script("", &script), &[words]);
}

#[test]
fn an_endless_file_is_refused_by_every_reader() {
    let folder = Folder::new();
    for (_, command) in READERS {
        let limit = "larger than the limit of";
        refused(&folder, &command.replace("FILE", "/dev/zero"), limit);
        let piped = command.replace("FILE", "/dev/stdin");
        let script = format!("{CAPS}; yes 2>/dev/null | \"$0\" {piped}");
        assert_refused(&mut folder.script("", &script), &[limit]);
    }
    ended(&mut folder.script("", "mkfifo pipe.toml"), 0);
    folder.write("x.toml", "extends = 'pipe.toml'");
    refused(&folder, "models check x.toml", "pipe.toml is not a file");
}

#[test]
fn a_model_past_a_limit_is_refused() {
    let folder = Folder::new();
    let (long, many) = (|count| "a".repeat(count), str::repeat);
    let rule = "[[rule]]\nname = 'r'\nthen.fail = 'EIO'\n";
    let clause = "[[rule.also]]\nthen.fail = 'EIO'\n";
    let cases = [
        (format!("x = [{}]", many("{},", 5_000_000)), "1000000 words"),
        (format!("x = {}", many("[", 100_000)), "recursion"),
        (format!("x{} = 1", many(".x", 100_000)), "recursion"),
        (format!("timing = '{}'", long(2 << 20)), "unknown timing"),
        (format!("name = '{}'", long(257)), "256 bytes"),
        (
            rule.replace("'r'", &format!("'{}'", long(257))),
            "256 bytes",
        ),
        (format!("rules = [{}]", many("'r',", 4097)), "4096 rules"),
        (format!("{rule}{}", many(clause, 64)), "64 clauses"),
        (
            format!("{rule}when.is = [{}]", many("'rdm',", 257)),
            "256 words",
        ),
    ];
    for (text, words) in cases {
        folder.write("x.toml", format!("extends = 'ideal'\n{text}"));
        refused(&folder, "models check x.toml", words);
    }
}

#[test]
fn the_files_of_a_chain_share_one_limit() {
    let folder = Folder::new();
    folder.write(
        "x.toml",
        "extends = 'y.toml'\n#".to_owned() + &" ".repeat(1 << 20),
    );
    folder.write(
        "y.toml",
        "extends = 'ideal'\n#".to_owned() + &" ".repeat(15 << 20),
    );
    refused(
        &folder,
        "models check x.toml",
        "with y.toml, the model's files",
    );
}

#[test]
fn a_record_past_a_limit_is_refused_before_its_histograms_are_unpacked() {
    let folder = Folder::new();
    let record: Value = serde_json::from_str(&folder.read("a.rec")).unwrap();
    let mut result = record["results"][0].clone();
    result["histogram"] = super::targets::packed([0x1c84_9313, 3, 1, 1 << 42], &[400]).into();
    let mut sound = record.clone();
    sound["results"] = json!([result]);
    folder.write("x.rec", sound.to_string());
    ended(&mut folder.muslin("export x.rec"), 0);
    let cases = [
        ("/results", json!(vec![result; 4097]), "4096 results"),
        ("/setup/ranks", json!(vec![0; 4097]), "4096 ranks"),
        ("/target", json!("a".repeat(4097)), "4096 bytes"),
        ("/results/0/op", json!("a".repeat(4097)), "4096 bytes"),
    ];
    let bombs = [(5, 1 << 42, 400), (3, 1 << 62, 400), (3, 1 << 42, i64::MIN)];
    let bombs = bombs.map(|(digits, highest, count)| {
        let header = [0x1c84_9313, digits, 1, highest];
        let histogram = json!(super::targets::packed(header, &[count]));
        ("/results/0/histogram", histogram, "histogram is damaged")
    });
    for (place, value, words) in cases.into_iter().chain(bombs) {
        let mut record = record.clone();
        *record.pointer_mut(place).unwrap() = value;
        folder.write("x.rec", record.to_string());
        refused(&folder, "export x.rec", words);
    }
}

#[test]
fn a_flag_past_a_limit_is_refused() {
    let folder = Folder::new();
    let flags = [
        ("--iters 1000000001", "iterations must be from 1 to"),
        ("--window 65537", "window must be from 1 to"),
        ("--senders 1025", "senders must be from 1 to"),
        ("--sizes 3G", "over the limit of 4G"),
        ("--sizes 0..17179869183G", "over the limit of 4G"),
        ("--sizes 1M --window 8192", "over the limit of 4G"),
        ("--sizes $(seq -s, 4097)", "4096 results"),
        ("--hang-after 31d", "30 days"),
    ];
    for (flags, words) in flags {
        refused(
            &folder,
            &format!("bench send --on sim:ideal {flags}"),
            words,
        );
    }
    refused(
        &folder,
        "exec --on sim:ideal -n 99999999999 -- true",
        "1024",
    );
    let seeds = "repro lost-completion --seeds 0..99999999999999999999";
    refused(&folder, seeds, "two whole numbers");
    let replay = folder.read("replay.toml");
    folder.write("x.toml", replay.replace("ranks = 2", "ranks = 4194305"));
    refused(&folder, "replay x.toml", "1 to 4194304");
}

#[test]
fn many_jobs_fit_in_the_memory_that_the_cores_need() {
    let cores = std::thread::available_parallelism().unwrap().get();
    let search = "repro cancel --seeds 0..100 --jobs 1000";
    let script = format!("ulimit -v {}; exec \"$0\" {search}", 200_000 * (cores + 1));
    let (text, _) = ended(&mut Folder::new().script("", &script), 0);
    assert!(text.contains("100 of 100 seeds pass"), "{text}");
}
