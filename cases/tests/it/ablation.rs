//! Generated programs tell a measured model from the same model with a rule removed.

use std::collections::BTreeMap;
use std::{env, fs, slice};

use muslin_cases::random::{Difference, Pace, Script, answers, endpoint_types, execute};
use muslin_cases::{Answer, Recording};
use muslin_models::Model;
use muslin_sim::Sim;
use muslin_transport::EndpointType;

const MISSES: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/recordings/unreached-rules.txt"
);

fn answer(model: &Model, script: &Script) -> Answer {
    let sim = Sim::new(model.clone())
        .ranks(script.ranks())
        .ranks_per_host(script.ranks());
    let report = sim.run(|job| execute(job, slice::from_ref(script), Pace::Simulated));
    answers(&report, 1).remove(0)
}

/// The rules of a model whose removal changes none of the first `seeds` programs.
fn missed_rules(name: &str, seeds: u64, is_tried: impl Fn(&str) -> bool) -> Vec<String> {
    let model = Model::named(name).unwrap();
    let rules = model.rules().iter().filter(|rule| is_tried(&rule.name));
    let mut left: Vec<_> = rules
        .map(|it| (it.name.clone(), model.without(&it.name).unwrap()))
        .collect();
    assert!(!left.is_empty());
    for seed in 0..seeds {
        let endpoint = endpoint_types(seed)
            .into_iter()
            .find(|it| model.has_own(*it));
        let script = Script::generate(seed, endpoint.unwrap());
        let whole = answer(&model, &script);
        left.retain(|(_, lesser)| Difference::between(&whole, &answer(lesser, &script)).is_none());
        if left.is_empty() {
            break;
        }
    }
    left.into_iter().map(|(name, _)| name).collect()
}

#[test]
fn a_few_programs_catch_a_missing_rule() {
    for (model, rules) in [
        (
            "tcp-rxm-1.17",
            [
                "peek-lacks-cq-data-flag",
                "orphaned-rendezvous-aborts-at-close",
            ],
        ),
        (
            "shm-1.17",
            [
                "answers-are-read-in-order",
                "mask-misses-unexpected-messages",
            ],
        ),
        (
            "net-1.17",
            [
                "stored-message-with-counter-crashes",
                "untagged-message-waits-in-socket",
            ],
        ),
        (
            "udp-rxd-2.6",
            ["source-is-always-zero", "claim-corrupts-unexpected-list"],
        ),
    ] {
        assert_eq!(
            missed_rules(model, 100, |rule| rules.contains(&rule)),
            [""; 0],
            "{model}"
        );
    }
}

#[test]
fn verbs_needs_these_rules_to_give_its_recorded_answers() {
    let recording: Recording = include_str!("../../recordings/verbs/generated-2.6.txt")
        .parse()
        .unwrap();
    let model = Model::named("verbs-msg-2.6").unwrap();
    for (seed, rule) in [
        (10, "failed-silent-transfer-gives-no-entry"),
        (14, "unsupported-datatype-gives-enosys"),
        (22, "failed-completion-gives-shutdown"),
        (25, "every-receive-gives-an-entry"),
        (25, "nic-needs-no-progress"),
        (27, "failed-queue-pair-flushes-new-receives"),
        (41, "atomic-entry-has-the-nics-flags"),
        (45, "close-flushes-send-queue"),
    ] {
        let script = Script::generate(seed, EndpointType::Msg);
        let real = &recording.answers[&script.name(seed)];
        let agrees = |model| Difference::between(&answer(model, &script), real).is_none();
        let lesser = model.without(rule).unwrap();
        assert!(agrees(&model), "seed {seed}");
        assert!(!agrees(&lesser), "seed {seed} without {rule}");
    }
}

#[test]
#[ignore = "slow: every rule of every measured model"]
fn slow_only_the_listed_rules_are_missed() {
    let mut missed: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    let is_software = |name: &&str| !name.starts_with("verbs") && !name.starts_with("efa");
    for model in Recording::names().filter(is_software) {
        for rule in missed_rules(model, 500, |_| true) {
            missed.entry(rule).or_default().push(model);
        }
    }
    let lines = missed
        .iter()
        .map(|(rule, models)| format!("{rule}: {}\n", models.join(" ")));
    let heading = "# The rules whose removal changes none of the programs of seeds 0..500, and on which models.\n";
    let text = heading.to_owned() + &lines.collect::<String>();
    if env::var_os("MUSLIN_BLESS").is_some() {
        fs::write(MISSES, &text).unwrap();
    }
    assert_eq!(
        fs::read_to_string(MISSES).unwrap(),
        text,
        "MUSLIN_BLESS=1 rewrites {MISSES}"
    );
}
