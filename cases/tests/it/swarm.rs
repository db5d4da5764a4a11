//! Generated programs on every model, under a seeded mix of faults, with the engine's invariants
//! checked after each step.

use std::ops::Range;
use std::slice;

use muslin_cases::random::{Pace, Script, endpoint_types, execute};
use muslin_models::Model;
use muslin_models::random::mix;
use muslin_sim::Sim;
use muslin_sim::faults::Kind;

/// A check takes time in proportion to the live operations, so a program that floods a queue is cut short.
const MOST_OPERATIONS: u64 = 400;

/// Each seed allows a quarter of the faults, since a fault that is always on hides the others.
fn with_faults(sim: Sim, seed: u64) -> Sim {
    let allowed = Kind::ALL[1..]
        .iter()
        .filter(|kind| mix(seed, **kind as u64).is_multiple_of(4));
    allowed.fold(sim, |sim, kind| {
        let rarity = if matches!(kind, Kind::Death | Kind::Restart) {
            64
        } else {
            12
        };
        sim.fault(format!("{kind}:chance=1/{rarity}").parse().unwrap())
    })
}

/// cxi in each way of matching, with pools that a short program empties.
fn starved() -> [Model; 3] {
    let limits = [
        ("list-entries", 3),
        ("event-queue", 2),
        ("overflow-buffers", 64),
        ("request-buffers", 64),
        ("transmit-credits", 2),
    ];
    ["hardware", "hybrid", "software"].map(|mode| {
        let model = Model::named("cxi")
            .unwrap()
            .set("rx_match_mode", mode)
            .unwrap();
        (limits.iter()).fold(model, |model, (pool, size)| {
            model.limit(pool, *size).unwrap()
        })
    })
}

fn swarm(seeds: Range<u64>) {
    let mut struck = String::new();
    let models = Model::built_in().map(|name| Model::named(name).unwrap());
    for (index, model) in (0..).zip(models.chain(starved())) {
        let name = model.name();
        for seed in seeds.clone().map(|seed| seed * 64 + index) {
            let endpoint = endpoint_types(seed)
                .into_iter()
                .find(|it| model.has_own(*it));
            let script = Script::generate(seed, endpoint.unwrap());
            let sim = Sim::new(model.clone())
                .ranks(script.ranks())
                .seed(seed)
                .max_operations(MOST_OPERATIONS)
                .checked();
            let sim = with_faults(
                sim.ranks_per_host(1 + mix(seed, 0) as usize % script.ranks()),
                seed,
            );
            eprintln!("{name}, seed {seed}");
            let report = sim.run(|job| execute(job, slice::from_ref(&script), Pace::Simulated));
            // An invariant that breaks during a rank's call unwinds that rank.
            assert!(
                report.findings.iter().all(|it| it.kind != "panic"),
                "{report}"
            );
            struck += report.observed("faults").unwrap_or_default();
        }
    }
    for kind in &Kind::ALL[1..] {
        assert!(struck.contains(kind.name()), "{kind} never struck");
    }
}

#[test]
fn a_sample_keeps_the_invariants() {
    swarm(0..25);
}

#[test]
#[ignore = "slow: 500 programs on each model"]
fn slow_all_keep_the_invariants() {
    swarm(25..525);
}
