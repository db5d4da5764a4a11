//! Ranks of several threads.

use std::collections::BTreeSet;

use super::{marked_line, run, under_load};
use crate::command::assert_holds;

#[test]
#[ignore = "needs libfabric: a C compiler"]
fn the_seed_orders_the_threads() {
    for case in ["unlocked", "with_mutex", "with_atomic", "beside_poller"] {
        let order = |seed| {
            let options = format!("--on sim:ideal --seed {seed} --verify");
            run(&options, &format!("@threads {case}"), 0).stdout
        };
        let plain = order(0);
        let others = (1..80).map(order).filter(|it| *it != plain);
        assert_eq!(others.take(2).count(), 2, "{case}");
    }
}

/// Under load the launcher often interrupts a thread, at moments that must not matter.
#[test]
#[ignore = "needs libfabric: a C compiler"]
fn slow_threads_that_spin_repeat_on_a_busy_machine() {
    let digest = |_| run("--on sim:ideal --seed 3", "@threads beside_poller", 0).stderr;
    let digests = under_load(|| BTreeSet::from_iter((0..500).map(digest)));
    assert_eq!(digests.len(), 1, "{digests:#?}");
}

#[test]
#[ignore = "needs libfabric: a C compiler"]
fn strict_reports_two_threads_in_one_domain() {
    let search = "--on sim:strict --fail-on-findings --seeds 0..20";
    let found = run(search, "@threads unlocked domain", 1);
    assert!(found.has("threading"));
    let place = marked_line("threads", "inject");
    assert_holds(&found.stderr, &["FI_THREAD_DOMAIN", &place]);
    for correct in ["unlocked", "with_mutex domain", "with_atomic domain"] {
        run(search, &format!("@threads {correct}"), 0);
    }
}

#[test]
#[ignore = "needs libfabric: a C compiler"]
fn a_hang_says_where_each_thread_waits() {
    for target in ["sim:ideal", "ofi:tcp-rxm"] {
        let hung = run(&format!("--on {target}"), "@threads hang", 1);
        assert_eq!(hung.report["outcome"], "hang");
        let [join, poll] = ["join", "poll"].map(|mark| marked_line("threads", mark));
        assert_holds(&hung.stderr, &[&join, &poll]);
    }
}

#[test]
#[ignore = "needs libfabric: a C compiler"]
fn a_deadlock_shrinks_to_switches_with_their_lines() {
    let found = run("--on sim:ideal --seeds 0..10", "@locks-crossed", 1).report;
    let causes = found["causes"].as_array().unwrap();
    assert!((1..=3).contains(&causes.len()), "{found}");
    for cause in causes {
        assert_holds(cause.as_str().unwrap(), &["is held up", "locks-crossed.c:"]);
    }
    run("--on sim:ideal --seeds 0..10", "@locks-crossed fixed", 0);
}
