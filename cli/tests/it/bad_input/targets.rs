//! Each parser, and then whatever the command does with what it accepts. `fuzz/` includes this.
//!
//! A target says whether it accepted its text. It fails by a panic, or by not returning.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::ZlibEncoder;
use muslin::{Caps, Fault, Hints, Job, Model, Record, Replay, Sim, TagField, TagLayout};
use muslin_cases::{Case, Recording};
use muslin_latency::bench::{self, Local, Operation, Plan};
use muslin_latency::calibrate::{Calibration, HoldOut};
use muslin_latency::compare::{Comparison, Threshold, Trend};
use muslin_models::device::{self as devices, Device};
use muslin_models::{diff, hints, import, tags};
use muslin_sim::replay::Program;
use muslin_sim::search::Subject;

use super::samples;
use super::values;

pub struct Target {
    pub name: &'static str,
    pub samples: fn() -> Vec<String>,
    pub run: fn(&str) -> bool,
}

macro_rules! targets {
    ($($name:ident),*) => {
        &[$(Target { name: stringify!($name), samples: samples::$name, run: $name }),*]
    };
}

pub const ALL: &[Target] = targets![
    model,
    hint_file,
    fi_info,
    device,
    devinfo,
    replay,
    record,
    histogram,
    benchmark,
    calibration,
    answers,
    fault,
    value,
    bench_peer
];

/// The messages of a refusal must be text too.
fn accepted<T>(result: Result<T, impl ToString>) -> Option<T> {
    result.map_err(|error| shown(error)).ok()
}

#[track_caller]
fn shown(text: impl ToString) {
    let text = text.to_string();
    let is_harmful = |c: char| c.is_control() && c != '\n';
    assert!(!text.contains(is_harmful), "{text:?}");
}

fn built_in(text: &str) -> Model {
    thread_local! {
        static MODELS: Vec<Model> = Model::built_in().flat_map(Model::named).collect();
    }
    MODELS.with(|models| models[text.len() % models.len()].clone())
}

fn run_case(case: &Case, sim: Sim) {
    let sim = sim.ranks(case.ranks).ranks_per_host(case.ranks_per_host);
    let trace = sim.trace(|job| case.program.run(job));
    shown(case.tidy(trace.report().clone()));
}

/// A first line `# CASE` says which case to run on it.
fn model(text: &str) -> bool {
    let Some(model) = accepted(Model::from_toml(text, "no-such-folder/model.toml")) else {
        return false;
    };
    let copy = Model::from_toml(&model.to_toml(), "copy.toml");
    assert_eq!(copy.as_ref(), Ok(&model));
    drop(diff::between(&model, &built_in(text)));
    drop(model.negotiate(&Hints::new(Caps::TAGGED)).to_string());
    let name = text.lines().next().unwrap_or_default();
    let sim = Sim::new(model).seed(text.len() as u64 % 3);
    match (muslin_cases::all().iter()).find(|case| name.strip_prefix("# ") == Some(&case.name)) {
        Some(case) => run_case(case, sim),
        None => {
            let op = Operation::ALL[text.len() % Operation::ALL.len()];
            let report = sim.run(|job| bench::run(job, brief_plan(op), simulated()));
            accepted(bench::collect(&report))
                .into_iter()
                .for_each(shown);
        }
    }
    true
}

fn brief_plan(op: Operation) -> Plan {
    Plan {
        sizes: vec![8, 20_000],
        iters: Some(2),
        ..Plan::new(op)
    }
}

fn simulated() -> Local {
    Local {
        simulated_ranks_per_host: Some(1),
        ..Local::default()
    }
}

fn device(text: &str) -> bool {
    let Some(device) = accepted(Device::from_toml(text, "device.toml")) else {
        return false;
    };
    let copy = Device::from_toml(&device.to_toml(), "copy.toml");
    assert_eq!(copy.as_ref(), Ok(&device));
    drop(device.stand_in_model());
    true
}

fn devinfo(text: &str) -> bool {
    let imported = accepted(devices::import(text, "devinfo.txt", None));
    imported.is_some_and(|it| device(&it.device.to_toml()))
}

fn hint_file(text: &str) -> bool {
    let Some(hints) = accepted(hints::from_toml(text, "hints.toml")) else {
        return false;
    };
    let model = built_in(text);
    let negotiation = model.negotiate(&hints);
    assert_eq!(negotiation.granted(), model.get_info(&hints).ok().as_ref());
    shown(negotiation);
    true
}

fn fi_info(text: &str) -> bool {
    let imported = import::from_text(text, "fi_info.txt", import::Choice::default());
    let Some(imported) = accepted(imported) else {
        return false;
    };
    let copy = Model::from_toml(&imported.model.to_toml(), "copy.toml");
    assert_eq!(copy.as_ref(), Ok(&imported.model));
    shown(imported.text);
    let (sim, op) = (
        Sim::new(imported.model),
        Operation::ALL[text.len() % Operation::ALL.len()],
    );
    shown(sim.run(|job| bench::run(job, brief_plan(op), simulated())));
    true
}

fn replay(text: &str) -> bool {
    let Some(replay) = accepted(Replay::from_toml(text, "replay.toml")) else {
        return false;
    };
    let copy = Replay::from_toml(&replay.to_toml(), "copy.toml");
    assert_eq!(copy.as_ref(), Ok(&replay));
    shown(&replay);
    let setting = replay.setting();
    if let Program::Case { name, .. } = &setting.program
        && let Ok(case) = muslin_cases::find(name)
        && setting.ranks == case.ranks
    {
        let sim = Sim::set_as(setting);
        let subject = sim.subject(|job| case.program.run(job));
        let Ok((report, journal)) = subject.run(&replay.schedule());
        shown(replay.compared_with(report, &journal));
    }
    true
}

fn record(text: &str) -> bool {
    let Some(record) = accepted(text.parse::<Record>()) else {
        return false;
    };
    shown(&record);
    drop((record.summary_json(), Plan::repeating(&record)));
    let stored = serde_json::to_string(&record).unwrap();
    assert!(stored.parse::<Record>().is_ok(), "{stored}");
    thread_local! {
        static OTHER: Record = samples::record()[1].parse().unwrap();
    }
    let other = OTHER.with(Record::clone);
    let (a, b) = [(&record, &record), (&record, &other), (&other, &record)][text.len() % 3];
    let thresholds: [Threshold; 1] = ["1.1".parse().unwrap()];
    let thresholds = &thresholds[..text.len() % 2];
    let mut pages = vec![record.html()];
    let comparison = Comparison::new(("a", a), ("b", b)).and_then(|it| it.held_to(thresholds));
    if let Some(comparison) = accepted(comparison) {
        pages.push(comparison.html());
        drop(comparison.json());
        shown(comparison);
    }
    if let Some(trend) = accepted(Trend::new(vec![("a", a), ("b", b), ("c", a)], thresholds)) {
        pages.push(trend.html());
        drop(trend.json());
        shown(trend);
    }
    assert!(pages.iter().all(|it| !it.contains("<script")), "{pages:?}");
    true
}

/// Mutated base64 seldom decompresses, so this target takes a histogram as numbers: the record's
/// count; the header's cookie, digits, lowest and highest; and then the counts, where `-N` is N
/// zeros.
fn histogram(text: &str) -> bool {
    let numbers = text.split_whitespace().flat_map(str::parse::<i64>);
    let [count, cookie, digits, lowest, highest, counts @ ..] = &numbers.collect::<Vec<_>>()[..]
    else {
        return false;
    };
    let histogram = packed([*cookie, *digits, *lowest, *highest], counts);
    thread_local! {
        static WHOLE: String = samples::record().remove(1);
    }
    let counted = format!("\"histogram\": \"{histogram}\", \"count\": {count}");
    record(&WHOLE.with(|whole| whole.replacen("\"count\": 400", &counted, 1)))
}

/// A histogram as a record stores it.
pub fn packed([cookie, digits, lowest, highest]: [i64; 4], counts: &[i64]) -> String {
    let mut payload = Vec::new();
    for count in counts {
        let (mut zigzag, end) = ((count << 1 ^ count >> 63) as u64, payload.len() + 8);
        while zigzag > 127 && payload.len() < end {
            payload.push(zigzag as u8 | 128);
            zigzag >>= 7;
        }
        payload.push(zigzag as u8);
    }
    let header = [cookie, payload.len() as i64, 0, digits].map(|it| (it as u32).to_be_bytes());
    let bounds = [lowest, highest, 1f64.to_bits() as i64].map(i64::to_be_bytes);
    let mut packed = ZlibEncoder::new(vec![0; 8], Compression::none());
    let plain = [header.concat(), bounds.concat(), payload].concat();
    packed.write_all(&plain).unwrap();
    BASE64_STANDARD.encode(packed.finish().unwrap())
}

fn benchmark(text: &str) -> bool {
    record(text)
}

fn calibration(text: &str) -> bool {
    let Ok(mut record) = text.parse::<Record>() else {
        return false;
    };
    // Calibrating repeats the run, so a long one is legitimately slow.
    for result in &mut record.results {
        (result.size, result.count) = (result.size.min(1 << 16), 30);
        (result.window, result.senders) = (result.window.min(4), result.senders.min(2));
    }
    let calibration = Calibration::new(&[record], &built_in(text), &HoldOut::default());
    let Some(calibration) = accepted(calibration) else {
        return false;
    };
    Model::from_toml(&calibration.model_toml("fit").unwrap(), "fit.toml").unwrap();
    drop(calibration.json());
    shown(calibration);
    true
}

fn answers(text: &str) -> bool {
    let Ok(recording) = text.parse::<Recording>() else {
        return false;
    };
    let other = Recording::load("udp-1.17").unwrap();
    let row = |case: &'static Case| {
        let answer = recording.answers.get(&case.name)?;
        let other = other.answers.get(&case.name).unwrap_or(answer);
        Some(muslin_cases::Row::new(case, answer.clone(), other.clone()))
    };
    let comparison = muslin_cases::Comparison {
        rows: muslin_cases::all().iter().filter_map(row).collect(),
        sides: ["a".into(), "b".into()],
        left_out: Vec::new(),
    };
    drop(comparison.to_string());
    true
}

/// One fault to a line.
fn fault(text: &str) -> bool {
    let faults = text.lines().map(str::parse::<Fault>);
    let Some(faults) = accepted(faults.collect::<Result<Vec<_>, _>>()) else {
        return false;
    };
    let cases = muslin_cases::planted();
    let sim = Sim::new(built_in(text)).seed(text.len() as u64 % 4);
    let sim = faults.into_iter().fold(sim, Sim::fault);
    run_case(&cases[text.len() % cases.len()], sim);
    true
}

/// Sizes, durations, ranges of seeds, shards, thresholds and tag layouts.
fn value(text: &str) -> bool {
    let layout = text.parse::<TagLayout>().inspect(|&layout| {
        drop(tags::check(layout));
        let model = built_in(text);
        let verdict = tags::check_on(layout, &|hints| Ok(model.get_info(hints)?));
        for &field in TagField::ALL {
            let limit = verdict.layout.limit(field);
            assert!(limit.count_ones() <= verdict.layout.width(field));
        }
        shown(format!("{layout} {}", verdict.layout.max_tag()));
    });
    let seeds = values::seeds(text).inspect(|seeds| {
        let mut search = muslin_sim::search::Search::new(seeds.clone());
        search.shard = (seeds.start, seeds.end);
        assert!(search.first().is_some_and(|first| seeds.contains(&first)));
    });
    let sizes = values::size_range(text).inspect(|sizes| {
        let mut plan = Plan::new(Operation::Atomic);
        plan.sizes.clone_from(&sizes.0);
        accepted(plan.checked());
    });
    layout.is_ok()
        | seeds.is_ok()
        | sizes.is_ok()
        | values::shard(text).is_ok()
        | values::duration(text).is_ok()
        | text.parse::<Threshold>().is_ok()
}

/// The other rank of `bench` gives each line in turn to an exchange.
fn bench_peer(text: &str) -> bool {
    let sim = Sim::new(built_in(""));
    let report = sim.run(async |job: Job| {
        if job.rank() == 0 {
            return bench::run(job, brief_plan(Operation::Write), simulated()).await;
        }
        for line in text.lines() {
            job.exchange(line.as_bytes()).await?;
        }
        Ok(())
    });
    shown(bench::collect(&report).unwrap_err());
    !report.to_string().contains("garbage")
}
