//! Damaged messages between ranks and the hub.

use crate::Libfabric;

#[path = "../../cli/tests/it/bad_input/mutate.rs"]
mod mutate;

/// A sample of what `fuzz/run` does at length.
#[test]
#[ignore = "needs libfabric: shm"]
fn a_damaged_script_is_understood_or_refused() {
    let scripts = include_str!("../../fuzz/job-scripts.txt").split("\n\n");
    let scripts: Vec<_> = scripts.map(str::to_owned).collect();
    let (runner, mut understood) = (Libfabric::new("shm").unwrap(), [false; 3]);
    for script in mutate::sample("job", &scripts, 120) {
        // Shown only if the test fails.
        println!("{script:?}");
        let heard = runner.fuzz_links(&script);
        understood = std::array::from_fn(|end| understood[end] | heard[end]);
    }
    assert_eq!(understood, [true; 3]);
}
