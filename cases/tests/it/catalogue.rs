use muslin_cases::Case;
use muslin_models::symptoms::Symptoms;
use muslin_models::{Model, catalogue, variables};
use muslin_sim::Sim;
use muslin_transport::{Caps, Job, Report};

/// Each case that shows a rule, with that rule.
pub fn shown() -> impl Iterator<Item = (&'static Case, &'static str)> {
    (muslin_cases::all().iter()).filter_map(|case| Some((case, case.rule()?)))
}

fn model_with(case: &Case, rule: &str) -> Model {
    let name = case.target.strip_prefix("sim:").unwrap();
    let model = Model::named(name).unwrap().with(rule).unwrap();
    (case.settings.iter()).fold(model, |model, (name, value)| {
        model.set(name, value).unwrap()
    })
}

fn run(case: &Case, model: Model) -> Report {
    let sim = Sim::new(model)
        .ranks(case.ranks)
        .ranks_per_host(case.ranks_per_host);
    let faults = case.faults.iter().filter(|_| case.rule().is_some());
    let sim = faults.fold(sim, |sim, fault| sim.fault(fault.parse().unwrap()));
    sim.run(|job| case.program.run(job))
}

#[test]
fn each_case_fails_with_its_rule_and_the_report_names_it() {
    let mut faults = String::new();
    for (case, rule) in shown() {
        let report = run(case, model_with(case, rule));
        let names_rule = report
            .findings
            .iter()
            .any(|it| it.rule.as_deref() == Some(rule));
        if report.is_ok() || !names_rule {
            faults += &format!("{}: {report}\n\n", case.name);
        }
    }
    assert!(faults.is_empty(), "{faults}");
}

#[test]
fn each_case_passes_without_its_rule() {
    let mut faults = String::new();
    for (case, rule) in shown() {
        let report = run(case, model_with(case, rule).without(rule).unwrap());
        if !report.is_ok() {
            faults += &format!("{}: {report}\n\n", case.name);
        }
    }
    assert!(faults.is_empty(), "{faults}");
}

#[test]
fn every_rule_says_how_it_is_known_and_what_to_do() {
    let mut names = std::collections::BTreeSet::new();
    for rule in catalogue::all().unwrap() {
        let is_whole = !rule.summary.is_empty()
            && rule.advice.is_some()
            && rule.standing.is_some()
            && rule.evidence.is_some()
            && rule.versions.is_some()
            && rule
                .link
                .as_ref()
                .is_some_and(|link| link.starts_with("https://"));
        assert!(is_whole, "{rule:#?}");
        assert!(
            names.insert(&rule.name),
            "two rules are called {}",
            rule.name
        );
    }
}

#[test]
fn no_advice_names_a_variable_that_cannot_be_tried() {
    let models = Vec::from_iter(Model::built_in().map(|name| Model::named(name).unwrap()));
    let (mut faults, mut named) = (Vec::new(), 0);
    for rule in catalogue::all().unwrap() {
        let has_it = |model: &&Model| model.rules().iter().any(|own| own.name == rule.name);
        let mut hosts = Vec::from_iter(models.iter().filter(has_it).cloned());
        if hosts.is_empty() {
            hosts.push(Model::named("ideal").unwrap().with(&rule.name).unwrap());
        }
        let patches = rule
            .clauses()
            .filter_map(|it| it.then.set)
            .flat_map(|it| it.pools);
        let text = Vec::from_iter(
            patches
                .filter_map(|it| it.1.raised_by)
                .chain(rule.advice.clone()),
        )
        .join(" ");
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        // FI_HMEM is a variable too, but advice means the capability.
        for variable in words.filter(|it| *it != "FI_HMEM" && variables::check_real(it).is_ok()) {
            named += 1;
            if !hosts.iter().any(|it| it.honours(variable)) {
                faults.push((&rule.name, variable.to_owned()));
            }
        }
    }
    assert!(faults.is_empty() && named > 20, "{named}: {faults:?}");
}

#[test]
fn no_symptoms_advice_names_a_variable_that_cannot_be_tried() {
    // These choose a provider or its logging, and Muslin has a flag or a report for each.
    const GENERAL: [&str; 3] = ["FI_HMEM", "FI_LOG_LEVEL", "FI_PROVIDER"];
    let models = Vec::from_iter(Model::built_in().map(|name| Model::named(name).unwrap()));
    let symptoms = Symptoms::built_in().unwrap().all;
    let causes = symptoms.iter().flat_map(|it| &it.causes);
    let words = (causes.flat_map(|it| &it.advice))
        .flat_map(|it| it.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'));
    let named = words.filter(|it| !GENERAL.contains(it) && variables::check_real(it).is_ok());
    let (honoured, others): (Vec<_>, Vec<_>) =
        named.partition(|name| models.iter().any(|it| it.honours(name)));
    assert!(honoured.len() > 3 && others.is_empty(), "{others:?}");
}

#[test]
fn a_core_providers_model_does_not_pass_for_the_layer_on_top() {
    for (core, pair) in [
        ("tcp-msg", "tcp-rxm"),
        ("verbs-msg", "verbs-rxm"),
        ("udp", "udp-rxd"),
    ] {
        let sim = Sim::new(Model::named(core).unwrap());
        let report = sim.run(async |job: Job| job.open(Caps::MSG).await.map(drop));
        let names_pair = report.to_string().contains(&format!("sim:{pair}"));
        assert!(!report.is_ok() && names_pair, "{report}");
    }
}

/// How a run ended, and what its ranks were told.
fn course(report: &Report) -> impl PartialEq + use<> {
    // Two hangs before the first entry have one digest, and differ in what the ranks wait for.
    let first = report.findings.first().map(|it| it.message.clone());
    (report.outcome, report.digest.clone(), first)
}

#[test]
fn a_failure_changes_without_each_rule_that_its_report_names() {
    let (mut faults, mut tried) = (String::new(), 0);
    for case in muslin_cases::all() {
        let own = Model::named(case.target.strip_prefix("sim:").unwrap()).unwrap();
        let own = case
            .rule()
            .iter()
            .fold(own, |model, rule| model.with(rule).unwrap());
        let others = [
            "tcp-rxm-2.6",
            "shm-1.17",
            "udp-rxd-1.17",
            "cxi-2.6",
            "gni-1.11",
        ];
        for model in others
            .map(|name| Model::named(name).unwrap())
            .into_iter()
            .chain([own])
        {
            let report = run(case, model.clone());
            let named = report.findings.iter().filter(|_| !report.is_ok());
            let rules = named.filter_map(|it| it.rule.as_deref());
            for rule in rules.filter(|it| !it.starts_with("fault:")) {
                tried += 1;
                if course(&run(case, model.without(rule).unwrap())) == course(&report) {
                    faults += &format!("{} without {rule}: {report}\n\n", case.name);
                }
            }
        }
    }
    assert!(faults.is_empty() && tried > 40, "{tried} tried\n{faults}");
}
