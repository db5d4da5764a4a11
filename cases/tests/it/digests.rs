//! What each seed produces is pinned, so that it changes only on purpose.

use std::{env, fs};

use muslin_cases::Case;
use muslin_models::Model;
use muslin_sim::Sim;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/digests.txt");
const REGENERATE: &str = "MUSLIN_BLESS=1 cargo test -p muslin-cases --test it digests";
/// Between them they have manual and automatic progress, reordering, and every protocol.
const MODELS: [&str; 3] = ["verbs-rxm-1.17", "strict", "shm-1.17"];

/// FNV-1a, which no upgrade can change.
fn hash(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

fn own_model(case: &Case) -> Model {
    let model = Model::named(case.target.strip_prefix("sim:").unwrap()).unwrap();
    let model = (case.rule().iter()).fold(model, |model, rule| model.with(rule).unwrap());
    (case.settings.iter()).fold(model, |model, (name, value)| {
        model.set(name, value).unwrap()
    })
}

fn cases() -> impl Iterator<Item = &'static Case> {
    muslin_cases::all().iter().chain(muslin_cases::planted())
}

/// A case's job under the first seeds.
fn sims(case: &Case, model: &Model) -> impl Iterator<Item = Sim> {
    let sim = Sim::new(model.clone()).ranks(case.ranks);
    let sim = (case.faults.iter()).fold(sim.ranks_per_host(case.ranks_per_host), |sim, fault| {
        sim.fault(fault.parse().unwrap())
    });
    let seeds = if case.faults.is_empty() { 0..2 } else { 0..8 };
    seeds.map(move |seed| sim.clone().seed(seed))
}

/// A hash of what a case's ranks were told, and of what was found.
fn summary(case: &Case, model: &Model) -> String {
    let runs = sims(case, model).map(|sim| {
        let report = sim.run(|job| case.program.run(job));
        let findings = report.findings.iter().map(|it| (&it.kind, &it.rule));
        let findings: Vec<_> = findings.collect();
        format!("{:?} {:?} {findings:?}", report.outcome, report.digest)
    });
    format!("{:08x}", hash(&runs.collect::<String>()) >> 32)
}

#[test]
fn seeds_produce_what_they_did() {
    let models = MODELS.map(|name| Model::named(name).unwrap());
    let mut lines = vec![format!("# case, its own model, {}", MODELS.join(", "))];
    for case in cases() {
        let own = own_model(case);
        let summaries = [&own].into_iter().chain(&models);
        let summaries: Vec<_> = summaries.map(|model| summary(case, model)).collect();
        lines.push(format!("{} {}", case.name, summaries.join(" ")));
    }
    if env::var_os("MUSLIN_BLESS").is_some() {
        fs::write(PATH, lines.join("\n") + "\n").unwrap();
    }
    let stored = fs::read_to_string(PATH).unwrap();
    lines.retain(|line| !stored.lines().any(|stored| stored == line));
    assert!(
        lines.is_empty(),
        "These runs have changed. If that is meant, say so in the commit and run: {REGENERATE}\n{}",
        lines.join("\n")
    );
}

#[test]
fn tracing_changes_no_report() {
    let verbs = Model::named(MODELS[0]).unwrap();
    for case in cases() {
        for sim in sims(case, &own_model(case)).chain(sims(case, &verbs).skip(1)) {
            let program = |job| case.program.run(job);
            assert_eq!(
                sim.trace(program).report(),
                &sim.run(program),
                "{}",
                case.name
            );
        }
    }
}
