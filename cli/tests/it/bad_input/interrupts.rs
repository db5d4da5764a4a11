//! Ctrl-C waits for a write, and keeps what `bench` has measured.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use muslin::Record;

use super::Folder;
use crate::command::{assert_holds, ended};

/// Starts the command, and sends it Ctrl-C once the fields of its `/proc/PID/stat` say it is time.
fn interrupted(folder: &Folder, arguments: &str, is_time: impl Fn(&[&str]) -> bool) -> Child {
    // A job in the background would ignore the signal.
    let mut command = folder.script("--default-signal=INT", &format!("exec \"$0\" {arguments}"));
    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        let stat = fs::read_to_string(format!("/proc/{}/stat", child.id())).unwrap();
        let fields: Vec<_> = stat.split(' ').collect();
        if fields[1] == "(muslin)" && is_time(&fields) {
            break;
        }
        if Instant::now() > deadline {
            child.kill().unwrap();
            panic!(
                "`{arguments}` ended with {:?} before it was time",
                child.wait()
            );
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    ended(
        &mut folder.script("", &format!("kill -INT {}", child.id())),
        0,
    );
    child
}

#[test]
fn a_write_is_finished_before_the_command_ends() {
    let folder = Folder::new();
    ended(&mut folder.script("", "mkfifo pipe"), 0);
    let catches_it = |stat: &[&str]| stat[33].parse::<u64>().unwrap() & 2 != 0;
    for (arguments, end) in [
        ("export a.rec pipe", "}\n"),
        ("compare a.rec a.rec --html pipe", "</html>\n"),
    ] {
        // The write cannot end until the pipe is read.
        let mut child = interrupted(&folder, arguments, catches_it);
        let (written, _) = ended(&mut folder.script("timeout 60", "exec cat pipe"), 0);
        assert!(written.ends_with(end), "{written}");
        assert_eq!(child.wait().unwrap().signal(), Some(2));
    }
}

#[test]
fn a_simulated_bench_keeps_the_sizes_that_it_finished() {
    let folder = Folder::new();
    // With `--rate`, each size is one block. The first ends quickly, and the others take far
    // longer.
    let bench = "bench send --on sim:ideal --sizes 8,4M,8M --rate 1000 --iters 1000 --check \
        --out kept.rec 2>said";
    let has_run_for_a_second = |stat: &[&str]| stat[13].parse::<u64>().unwrap() >= 100;
    let mut child = interrupted(&folder, bench, has_run_for_a_second);
    assert_eq!(child.wait().unwrap().code(), Some(2));
    assert_holds(&folder.read("said"), &["the run ended early"]);
    let record: Record = folder.read("kept.rec").parse().unwrap();
    assert_eq!((record.results[0].size, record.results[0].count), (8, 1000));
    assert_holds(&record.incomplete.unwrap(), &["interrupted"]);
}
