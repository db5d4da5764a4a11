use std::sync::{Arc, Mutex};

use muslin_latency::bench::{Operation, Plan};
use muslin_latency::calibrate::{Calibration, HoldOut};
use muslin_latency::{Basis, Record};
use muslin_models::Model;
use muslin_models::schema::Path;

use crate::{assert_near, fixture, ideal_with, measure, plain_model, plan};

fn reloaded(calibration: &Calibration) -> Model {
    Model::from_toml(&calibration.model_toml("mine").unwrap(), "mine.toml").unwrap()
}

/// Unlike the base in every figure, with a jump after 4K and a heavy tail.
fn reference_model() -> Model {
    ideal_with(
        "[[timing.network]]\noverhead = '300ns'\nlatency = '5us'\ngap = '900ns'\nper_kib = '400ns'\n\
         spread = 'p50 +5%, p95 +20%, p98 +200%, p100 +240%'\n\
         [[timing.network]]\nfrom = 4097\noverhead = '300ns'\nlatency = '20us'\ngap = '6us'\n\
         per_kib = '150ns'\nlatency_per_kib = '250ns'\nspread = 'p50 +5%, p95 +20%, p98 +200%, p100 +240%'",
    )
}

#[test]
fn a_hidden_model_is_recovered_on_sizes_and_windows_that_the_fit_did_not_see() {
    let sizes = [8, 1024, 4096, 8192, 16_384, 32_768];
    let records = [
        measure(&reference_model(), &plan(Operation::Tagged, &sizes, 1000)),
        measure(
            &reference_model(),
            &Plan {
                windows: vec![8, 32],
                ..plan(Operation::Tagged, &sizes, 30)
            },
        ),
    ];
    let hold_out = HoldOut {
        sizes: vec![1024, 16_384],
        windows: vec![8],
    };
    let calibration =
        Calibration::new(&records, &Model::named("ideal").unwrap(), &hold_out).unwrap();
    let report = calibration.json();
    let error = |key: &str| report["held_out"][key].as_f64().unwrap();
    assert!(
        error("p50_error") < 0.02 && error("p99_error") < 0.1,
        "{calibration}"
    );
    assert!(error("bandwidth_error") < 0.08, "{calibration}");
    assert_eq!(report["bends"], serde_json::json!([4096, 8192]));
    let model = reloaded(&calibration);
    assert!(model.timing().basis.contains("what the fit did not see"));
    assert_eq!(model.timing().network[0].overhead.0, 300_000);
}

#[test]
fn a_held_out_size_has_no_say_in_the_fit() {
    let mut record = measure(&plain_model(), &plan(Operation::Send, &[8, 1024, 4096], 10));
    record.results[1].p50_ns = Some(1_000_000);
    let hold_out = HoldOut {
        sizes: vec![1024],
        ..HoldOut::default()
    };
    let calibration = Calibration::new(&[record], &plain_model(), &hold_out).unwrap();
    let again = measure(&reloaded(&calibration), &plan(Operation::Send, &[1024], 10));
    assert_near(again.results[0].p50_ns.unwrap() as f64, 2024.0, 0.05);
    assert!(
        calibration.json()["held_out"]["p50_error"]
            .as_f64()
            .unwrap()
            > 0.99
    );
}

#[test]
fn the_time_to_connect_is_recovered_from_half_and_from_whole_round_trips() {
    let model = ideal_with(
        "[timing]\nconnect = '20us'\nnetwork = [{ latency = '5us' }]\n\
         [[mechanism]]\nname = 'lazy'\nsummary = 'Connects late.'\nevidence = 'source'\n\
         link = 'https://example.org'\nset = { connect = 'refuse' }",
    );
    for op in [Operation::Send, Operation::Read] {
        let records = [measure(&model, &plan(op, &[8], 10))];
        let calibration = Calibration::new(&records, &model, &HoldOut::default()).unwrap();
        assert_near(reloaded(&calibration).timing().connect.0 as f64, 20e6, 0.02);
    }
}

#[test]
fn another_tools_output_can_be_fitted() {
    let osu: Record = fixture("osu_latency.txt").parse().unwrap();
    let base = Model::named("verbs-rxm-1.17").unwrap();
    let calibration = Calibration::new(&[osu], &base, &HoldOut::default()).unwrap();
    let text = calibration.to_string();
    assert!(
        text.contains("fitted: mean") && !text.contains("p50"),
        "{text}"
    );
    let model = reloaded(&calibration);
    let again = measure(&model, &plan(Operation::Tagged, &[8, 4096, 65_536], 10));
    for (result, expected) in again.results.iter().zip([1520.0, 3250.0, 12_000.0]) {
        assert_near(result.mean_ns.unwrap(), expected, 0.03);
    }
    assert_eq!(model.rules(), base.rules());
}

#[test]
fn what_cannot_be_fitted_is_refused() {
    let simulated = measure(&plain_model(), &plan(Operation::Send, &[8], 10));
    let imported: Record = fixture("osu_latency.txt").parse().unwrap();
    let cases = [
        (vec![simulated.clone()], vec![8], "nothing to fit"),
        (
            vec![simulated.clone()],
            vec![9],
            "size 9 cannot be held out",
        ),
        (
            vec![simulated, imported],
            vec![],
            "cannot be fitted together",
        ),
    ];
    for (records, sizes, expected) in cases {
        let hold_out = HoldOut {
            sizes,
            ..HoldOut::default()
        };
        let why = Calibration::new(&records, &plain_model(), &hold_out)
            .err()
            .unwrap();
        assert!(why.to_string().contains(expected), "{why}");
    }
}

/// Rows of a size and its time in microseconds.
fn osu(rows: &[(u64, f64)]) -> Record {
    let rows = rows.iter().map(|(size, us)| format!("{size} {us:.3}\n"));
    let header = "# OSU MPI Latency Test\n# Size Latency (us)\n".to_owned();
    (header + &rows.collect::<String>()).parse().unwrap()
}

fn fi_pingpong(rows: &[(u64, f64)]) -> Record {
    let mut record = osu(rows);
    record.target = "fi_pingpong".into();
    record.results.iter_mut().for_each(|one| one.count = 10);
    record
}

fn fitted(record: Record, base: &str) -> Result<Calibration, String> {
    let base = Model::named(base).unwrap();
    Calibration::new(&[record], &base, &HoldOut::default()).map_err(|why| why.to_string())
}

#[test]
fn a_handshake_or_a_lone_spike_is_left_out_and_the_model_says_so() {
    let steady = [
        (64, 17.4),
        (256, 17.6),
        (1024, 18.1),
        (4096, 19.9),
        (16_384, 25.0),
    ];
    for (at, us) in [(0, 1466.0), (0, 20.0), (2, 90.0)] {
        let mut rows = steady;
        rows[at].1 = us;
        let model = reloaded(&fitted(fi_pingpong(&rows), "efa").unwrap());
        let again = measure(&model, &plan(Operation::Tagged, &[rows[at].0], 10));
        assert_near(again.results[0].mean_ns.unwrap(), steady[at].1 * 1e3, 0.02);
        assert!(model.timing().warnings[0].contains("was not fitted"));
    }
    let model = reloaded(&fitted(fi_pingpong(&steady), "efa").unwrap());
    assert_eq!(model.timing().warnings, [""; 0]);
}

#[test]
fn what_would_give_a_nonsensical_model_is_refused() {
    let on_device = fixture("osu_latency.txt").replace("MPI Latency", "MPI-CUDA Latency");
    for (record, expected) in [
        (
            osu(&[(8, 9.0), (64, 9.0), (512, 9.0), (1024, 3.0)]),
            "time falls with size",
        ),
        (
            osu(&[(8, 9.0), (64, 8.0), (512, 7.5), (65_536, 6.0)]),
            "time falls with size",
        ),
        (osu(&[(8, 0.0), (64, 2.0)]), "check the unit"),
        (osu(&[(8, 2e6)]), "check the unit"),
        (osu(&[(8, 2.0), (4 << 20, 2.5)]), "GB/s"),
        (fi_pingpong(&[(64, 1466.0)]), "-I 10000"),
        (on_device.parse().unwrap(), "device memory"),
    ] {
        let why = fitted(record, "efa").err().unwrap();
        assert!(why.contains(expected), "{why}");
    }
}

#[test]
fn a_fit_that_misses_its_own_input_is_refused() {
    let base =
        ideal_with("[[rule]]\nname = 'slow'\nwhen = { op = 'send' }\nthen = { hold = '50us' }");
    let why = Calibration::new(&[osu(&[(8, 2.0)])], &base, &HoldOut::default()).err();
    assert!(why.unwrap().to_string().contains("misses its own input"));
}

#[test]
fn a_record_from_one_host_leaves_the_network_as_it_was() {
    let shm = measure(
        &Model::named("shm").unwrap(),
        &plan(Operation::Tagged, &[8, 4096], 50),
    );
    let efa = Model::named("efa").unwrap();
    for record in [shm, osu(&[(8, 0.25), (4096, 0.9)])] {
        let one = record.results[0].clone();
        let model = reloaded(&fitted(record, "efa").unwrap());
        let timing = model.timing();
        assert_eq!(
            (&timing.network, timing.connect),
            (&efa.timing().network, efa.timing().connect)
        );
        let piece = timing.piece(Path::Host, 8);
        let typical = one.p50_ns.map_or(one.mean_ns.unwrap(), |ns| ns as f64);
        assert_near(
            (piece.overhead.0 + piece.latency.0) as f64 / 1e3,
            typical,
            0.3,
        );
    }
    let across = measure(&efa, &plan(Operation::Tagged, &[8], 10));
    assert!(
        fitted(across, "shm")
            .err()
            .unwrap()
            .contains("only within one")
    );
}

#[test]
fn a_model_remembers_that_its_record_was_disturbed() {
    let mut record = measure(&plain_model(), &plan(Operation::Send, &[8], 10));
    (record.basis, record.results[0].preemptions) = (Basis::Measured, 450);
    let model = reloaded(&fitted(record, "ideal").unwrap());
    assert!(model.timing().warnings[0].contains("450 preemptions"));
}

#[test]
fn many_noisy_sizes_give_few_pieces_and_steady_progress() {
    let row = |step: u64| {
        (
            step * 16,
            2.0 + step as f64 / 100.0 + (step * 7 % 5) as f64 / 20.0,
        )
    };
    let record = osu(&(1..=400).map(row).collect::<Vec<_>>());
    let shares = Arc::new(Mutex::new(Vec::new()));
    let told = shares.clone();
    let progress = Arc::new(move |share| told.lock().unwrap().push(share));
    let calibration =
        Calibration::with_progress(&[record], &plain_model(), &HoldOut::default(), progress)
            .unwrap();
    assert!(reloaded(&calibration).timing().network.len() <= 33);
    assert_eq!(calibration.json()["rows"].as_array().unwrap().len(), 32);
    assert!(calibration.json()["fitted"]["p50_error"].as_f64().unwrap() < 0.05);
    let shares = shares.lock().unwrap();
    assert!(shares.is_sorted() && shares.last() == Some(&1.0));
}
