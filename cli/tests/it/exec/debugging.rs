//! gdb and AddressSanitizer on a rank.

use std::io::{Seek, Write};

use super::{exec, marked_line, run};
use crate::command::{assert_holds, ended};

/// What gdb and the launcher print, when gdb is given these commands.
fn debug(options: &str, job: &str, commands: &str, status: i32) -> String {
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(commands.as_bytes()).unwrap();
    input.rewind().unwrap();
    let (stdout, stderr) = ended(exec(options, job).stdin(input), status);
    stdout + &stderr
}

#[test]
#[ignore = "needs libfabric: gdb and a C compiler"]
fn breakpoints_leave_the_digest_alone() {
    for target in ["sim:ideal", "ofi:tcp-rxm"] {
        let (options, job) = (format!("--on {target} --seed 5"), "@threads+-O0 with_mutex");
        let plain = run(&options, job, 0);
        let commands = "break send_letters\ncontinue\nnext\ncontinue\ninfo threads\ncontinue\n";
        let told = debug(&format!("{options} --gdb 0"), job, commands, 0);
        assert_eq!(
            told.matches("Breakpoint 1, send_letters").count(),
            2,
            "{told}"
        );
        let digest = plain.report["digest"].as_str().unwrap();
        assert_holds(&told, &[digest, plain.stdout.trim()]);
    }
}

#[test]
#[ignore = "needs libfabric: gdb and a C compiler"]
fn gdb_stops_just_before_the_call_of_a_finding() {
    let options = "--on sim:ideal --gdb 0 --gdb-at finding";
    let commands = "frame function bad_peer\nprint round\ncontinue\n";
    let told = debug(options, "@threads+-O0 bad_peer", commands, 1);
    assert_holds(&told, &[&marked_line("threads", "bad_peer"), "$1 = 2"]);
}

#[test]
#[ignore = "needs libfabric: a C compiler"]
fn address_sanitizer_sees_what_the_fabric_writes() {
    let sanitized = "@threads+-fsanitize=address";
    let freed = run("--on sim:ideal", &format!("{sanitized} freed_buffer"), 1);
    let place = marked_line("threads", "free");
    assert_holds(
        &freed.stderr,
        &["heap-use-after-free", "WRITE of size 32", &place],
    );
    run(
        "--on sim:ideal --seed 1",
        &format!("{sanitized} with_mutex"),
        0,
    );
}
