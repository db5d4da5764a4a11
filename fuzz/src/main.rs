//! Every fuzz target, in one binary. `MUSLIN_FUZZ` names the one to run; see `fuzz/run`.

#![no_main]

#[path = "../../cli/tests/it/bad_input/mutate.rs"]
mod mutate;
#[path = "../../cli/tests/it/bad_input/samples.rs"]
mod samples;
#[path = "../../cli/tests/it/bad_input/targets.rs"]
mod targets;
#[path = "../../cli/src/values.rs"]
mod values;

use std::sync::LazyLock;
use std::{env, fs, process};

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use muslin::Libfabric;
use targets::Target;

/// The handshake and the messages between hosts. It needs libfabric.
static JOB: Target = Target {
    name: "job",
    samples: || {
        let scripts = include_str!("../job-scripts.txt").split("\n\n");
        scripts.map(str::to_owned).collect()
    },
    run: |script| {
        static RUNNER: LazyLock<Libfabric> = LazyLock::new(|| Libfabric::new("shm").unwrap());
        RUNNER.fuzz_links(script);
        true
    },
};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let all = || targets::ALL.iter().chain([&JOB]);
    let name = env::var("MUSLIN_FUZZ").unwrap_or_default();
    all().find(|target| target.name == name).unwrap_or_else(|| {
        all().for_each(|target| println!("{}", target.name));
        process::exit(if name.is_empty() { 0 } else { 2 })
    })
});
static SAMPLES: LazyLock<Vec<String>> = LazyLock::new(|| (TARGET.samples)());

fn plant_samples() {
    let folder = format!("corpus/{}", TARGET.name);
    fs::create_dir_all(&folder).unwrap();
    for (index, sample) in SAMPLES.iter().enumerate() {
        fs::write(format!("{folder}/sample-{index}"), sample).unwrap();
    }
}

fuzz_target!(init: plant_samples(), |bytes: &[u8]| {
    (TARGET.run)(&String::from_utf8_lossy(bytes));
});

// Mutating bytes alone seldom gets past a parser, to the code that uses its result.
fuzz_mutator!(|bytes: &mut [u8], len: usize, max_len: usize, seed: u32| {
    if seed.is_multiple_of(3) {
        return fuzzer_mutate(bytes, len, max_len);
    }
    let text = mutate::damaged(
        &String::from_utf8_lossy(&bytes[..len]),
        &SAMPLES,
        seed.into(),
    );
    let len = text.len().min(max_len);
    bytes[..len].copy_from_slice(&text.as_bytes()[..len]);
    len
});
