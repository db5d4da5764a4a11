//! `muslin exec`, on C programs that are built with the system's compiler.

mod adapter;
mod adapter_findings;
mod adapter_software;
mod applications;
mod debugging;
mod emulated;
mod endings;
mod faults;
mod findings;
mod headroom;
mod hints;
mod identity;
mod launchers;
mod memory;
mod middleware;
mod mpi;
mod mpi_reports;
mod objects;
mod parity;
mod porting;
mod probe;
mod programs;
mod real;
mod search;
mod system;
mod threads;
mod usage;
mod variables;
mod verify;

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;

use crate::command::ended;

/// No test's job takes this long, so one that does has gone wrong.
const PATIENT: &str = "--timeout 5m";

/// Builds a program from tests/c, examples/c or cases/planted, once, and gives its path. An option
/// for the compiler may follow the name, as in `system+-fopenmp`.
pub fn program(name: &str) -> String {
    static BUILT: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let examples = root.join("../examples/c");
    let (stem, option) = name.split_at(name.find('+').unwrap_or(name.len()));
    let sources = [
        &root.join("tests/c"),
        &examples,
        &root.join("../cases/planted"),
    ]
    .map(|folder| folder.join(format!("{stem}.c")));
    let source = sources.iter().find(|source| source.exists()).unwrap();
    let binary = format!("{}/{name}", env!("CARGO_TARGET_TMPDIR"));
    let mut built = BUILT.lock().unwrap();
    if built.insert(name.into()) {
        let is_mpi = std::fs::read_to_string(source).unwrap().contains("<mpi.h>");
        let mut compiler = Command::new(if is_mpi { "mpicc" } else { "cc" });
        compiler
            .args(["-std=gnu11", "-g", "-O1", "-pthread", "-I"])
            .arg(&examples)
            .args(option.strip_prefix('+'))
            .arg(source)
            .args(["-o", &binary]);
        let libraries: &[_] = match () {
            () if is_mpi => &[],
            () if name.starts_with("verbs_") => &["-lrdmacm", "-libverbs"],
            () => &["-lfabric"],
        };
        ended(compiler.args(libraries), 0);
    }
    binary
}

/// A command in namespaces of its own, with loopback alone and a 64 MiB /dev/shm. It fails with
/// status 99 if the command leaves anything there.
pub fn isolated(command: &[&str]) -> Command {
    let script = r#"ip link set lo up && mount -t tmpfs -o size=64m tmpfs /dev/shm || exit 98
        "$@"; status=$?; [ -z "$(ls -A /dev/shm)" ] || exit 99; exit $status"#;
    let mut unshare = Command::new("unshare");
    unshare
        .args(["-rnm", "sh", "-c", script, "sh"])
        .args(command);
    // Debian's libfabric brings a library that leaves a file behind each crash.
    unshare.env("IPATH_NO_BACKTRACE", "1");
    unshare
}

/// `muslin exec OPTIONS -- COMMAND`, isolated. Both are split at spaces, and `@name` is a program.
pub fn exec(options: &str, command: &str) -> Command {
    let mut exec = isolated(&[env!("CARGO_BIN_EXE_muslin"), "exec"]);
    exec.args(options.split_whitespace());
    if !options.contains("--timeout") {
        exec.args(PATIENT.split(' '));
    }
    let word = |word: &str| {
        word.strip_prefix('@')
            .map_or_else(|| word.to_owned(), program)
    };
    exec.arg("--").args(command.split_whitespace().map(word));
    exec
}

/// `file.c:LINE`, for the line of a program in tests/c that ends with the comment `mark`.
pub fn marked_line(name: &str, mark: &str) -> String {
    let path = format!("{}/tests/c/{name}.c", env!("CARGO_MANIFEST_DIR"));
    let source = std::fs::read_to_string(path).unwrap();
    let comment = format!("/* {mark} */");
    let index = source.lines().position(|line| line.ends_with(&comment));
    format!("{name}.c:{}", index.unwrap() + 1)
}

/// Runs `work` while every core is busy.
pub fn under_load<T>(work: impl FnOnce() -> T) -> T {
    /// Stops the load, also when the work fails.
    struct Load<'a>(&'a AtomicBool);
    impl Drop for Load<'_> {
        fn drop(&mut self) {
            self.0.store(false, Ordering::Relaxed);
        }
    }
    let is_loading = AtomicBool::new(true);
    std::thread::scope(|scope| {
        let _load = Load(&is_loading);
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while is_loading.load(Ordering::Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        work()
    })
}

pub struct Run {
    pub stdout: String,
    pub stderr: String,
    pub report: Value,
}

impl Run {
    pub fn has(&self, kind: &str) -> bool {
        self.report["findings"]
            .as_array()
            .unwrap()
            .iter()
            .any(|finding| finding["kind"] == kind)
    }
}

#[track_caller]
pub fn run(options: &str, command: &str, status: i32) -> Run {
    run_with(&[], options, command, status)
}

#[track_caller]
pub fn run_with(variables: &[(&str, &str)], options: &str, command: &str, status: i32) -> Run {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("report.json");
    let mut exec = exec(&format!("{options} --report {}", path.display()), command);
    let (stdout, stderr) = ended(exec.envs(variables.iter().copied()), status);
    let report = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    Run {
        stdout,
        stderr,
        report,
    }
}
