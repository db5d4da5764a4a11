//! Runs the built command.

use std::process::{Command, Output};

use serde_json::Value;

/// The command with these arguments, which are split at spaces.
pub fn muslin(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_muslin"));
    command.args(arguments.split_whitespace());
    command
}

/// Its stdout and stderr, once it has ended with this status.
#[track_caller]
pub fn ended(command: &mut Command, status: i32) -> (String, String) {
    let Output {
        status: ended,
        stdout,
        stderr,
    } = command.output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(ended.code(), Some(status), "{command:?}\n{stdout}{stderr}");
    (stdout, stderr)
}

#[track_caller]
pub fn stdout(arguments: &str, status: i32) -> String {
    ended(&mut muslin(arguments), status).0
}

#[track_caller]
pub fn json(arguments: &str, status: i32) -> Value {
    serde_json::from_str(&stdout(&format!("{arguments} --json"), status)).unwrap()
}

/// Bad input gives status 2 and one message, which must hold these words.
#[track_caller]
pub fn assert_refused(command: &mut Command, words: &[&str]) {
    let (stdout, stderr) = ended(command, 2);
    assert_eq!(stdout, "");
    assert_eq!(stderr.matches("error:").count(), 1, "{stderr}");
    assert_holds(&stderr, words);
}

#[track_caller]
pub fn assert_holds(text: &str, words: &[&str]) {
    let unwrapped = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for word in words {
        assert!(unwrapped.contains(word), "no `{word}` in:\n{text}");
    }
}

/// Checks the text between two marks of a reference page, or under `MUSLIN_BLESS` rewrites it.
pub fn assert_documented(page: &str, mark: &str, expected: &str) {
    let path = format!("{}/../docs/reference/{page}.md", env!("CARGO_MANIFEST_DIR"));
    let page = std::fs::read_to_string(&path).unwrap();
    let (start, end) = (format!("<!-- {mark} -->\n"), "<!-- end -->");
    let (before, rest) = page.split_once(&start).unwrap();
    let (documented, after) = rest.split_once(end).unwrap();
    if std::env::var_os("MUSLIN_BLESS").is_some() {
        std::fs::write(&path, [before, &start, expected, end, after].concat()).unwrap();
    } else {
        assert_eq!(
            documented, expected,
            "run this test with MUSLIN_BLESS=1 to update {path}"
        );
    }
}
