use muslin_latency::Record;
use muslin_latency::bench::{Operation, Plan};
use muslin_latency::calibrate::{Calibration, HoldOut};
use muslin_models::Model;

use crate::{assert_near, fixture, ideal_with, measure, plain_model, plan};

fn reloaded(calibration: &Calibration) -> Model {
    Model::from_toml(&calibration.model_toml("mine").unwrap(), "mine.toml").unwrap()
}

/// Unlike the base in every figure, with a jump after 4K and a heavy tail.
fn hidden_truth() -> Model {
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
        measure(&hidden_truth(), &plan(Operation::Tagged, &sizes, 1000)),
        measure(
            &hidden_truth(),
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
