//! A file gives the same result however it was saved, or a message that names the cause.

use super::{Folder, READERS};
use crate::command::{assert_refused, ended};

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn each_line(text: &str, before: &str, after: &str) -> String {
    let line = |line| [before, line, after, "\n"].concat();
    text.lines().map(line).collect()
}

#[test]
fn every_kind_of_file_reads_the_same_however_it_was_saved() {
    let folder = Folder::new();
    for (name, command) in READERS {
        let run = || ended(&mut folder.muslin(&command.replace("FILE", name)), 0);
        let (text, expected) = (folder.read(name), run());
        let mut forms = vec![
            utf16(&format!("\u{feff}{}", text.replace('\n', "\r\n"))),
            format!("\u{feff}{}", text.replace('\n', "\r")).into(),
            format!("\n```text\n{text}```\n").into(),
        ];
        if ["info.txt", "osu.txt", "a.rec"].contains(&name) {
            forms.push(each_line(&text, "\x1b[1;32m", "\x1b[0m\x1b[K").into());
        }
        if ["info.txt", "osu.txt"].contains(&name) {
            for label in [" 0: ", "[1,0]<stdout>:", "[0] "] {
                forms.push((each_line(&text, label, "") + "1: 16 9.99\n").into());
            }
        }
        for form in forms {
            folder.write(name, &form);
            assert_eq!(run(), expected, "{}", form.escape_ascii());
        }
    }
}

#[test]
fn what_cannot_be_read_is_named() {
    let folder = Folder::new();
    let (check, export) = ("models check x.toml", "export x.toml");
    let (osu, record) = (folder.read("osu.txt"), folder.read("a.rec"));
    let cases: [(_, Vec<u8>, _); 9] = [
        (check, "extends\u{a0}= 'ideal'".into(), "no-break"),
        (check, "extends = “ideal”".into(), "curly quotes"),
        (check, "\x1b[1mextends = 'ideal'".into(), "colour codes"),
        (check, b"\n# caf\xe9".into(), "2:6: this is not UTF-8"),
        (check, utf16("extends = 'ideal'"), "UTF-16"),
        (check, "\n".into(), "is empty"),
        (export, "\n".into(), "is empty"),
        (export, utf16(&osu), "UTF-16"),
        (export, format!("// mine\n{record}").into(), "before it"),
    ];
    for (command, bytes, cause) in cases {
        folder.write("x.toml", bytes);
        assert_refused(&mut folder.muslin(command), &[cause]);
    }
}
