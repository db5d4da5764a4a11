//! The simulator's timing, as the workloads see it.

use muslin_latency::bench::{Connection, Operation, Plan};
use muslin_models::Model;

use crate::{assert_near, measure, plain_model, plan};

#[test]
fn a_window_is_paced_by_the_gap_and_senders_share_the_receiver() {
    for senders in [1, 4] {
        let plan = Plan {
            windows: vec![64],
            senders,
            ..plan(Operation::Tagged, &[4096], 5)
        };
        let rate = measure(&plain_model(), &plan).results[0]
            .messages_per_s
            .unwrap();
        assert_near(1e9 / rate, 200.0 + 4096.0, 0.02);
    }
}

#[test]
fn hardware_models_give_their_published_figures() {
    let published: [(_, &[(u64, f64)], _); 5] = [
        ("gni-1.11", &[(8, 1660.0), (4096, 2930.0)], 9500.0),
        ("verbs-rxm-1.17", &[(8, 1050.0)], 12_100.0),
        ("efa-2.6", &[(8, 21_700.0)], 5610.0),
        (
            "cxi-2.6",
            &[
                (8, 2380.0),
                (256, 2990.0),
                (4096, 3440.0),
                (32 << 10, 6930.0),
                (1 << 20, 50_680.0),
            ],
            23_276.0,
        ),
        ("psm2-2.6", &[], 12_381.0),
    ];
    for (name, latencies, megabytes_per_s) in published {
        let model = Model::named(name).unwrap();
        assert!(model.timing().basis.starts_with("Published figures"));
        for &(size, ns) in latencies {
            let record = measure(&model, &plan(Operation::Send, &[size], 100));
            assert_near(record.results[0].p50_ns.unwrap() as f64, ns, 0.05);
        }
        let stream = Plan {
            windows: vec![16],
            ..plan(Operation::Send, &[1 << 20], 1)
        };
        let bandwidth = measure(&model, &stream).results[0].bytes_per_s().unwrap();
        assert_near(bandwidth / 1e6, megabytes_per_s, 0.05);
    }
}

#[test]
fn every_measured_model_can_be_benched() {
    let names = ["shm-", "tcp-", "udp-rxd-", "net-", "verbs-"];
    for name in Model::built_in().filter(|name| names.iter().any(|start| name.starts_with(start))) {
        let model = Model::named(name).unwrap();
        let endpoint = Connection::usual(Some(&model));
        let plan = Plan {
            windows: vec![1, 4],
            endpoint,
            check: true,
            ..plan(Operation::Send, &[8, 200_000], 3)
        };
        assert_eq!(measure(&model, &plan).results.len(), 4, "{name}");
    }
}

#[test]
fn datagrams_are_benched_up_to_their_largest_size() {
    let plan = Plan {
        endpoint: Connection::Dgram,
        check: true,
        ..plan(Operation::Send, &[], 3)
    };
    let record = measure(&Model::named("udp-1.17").unwrap(), &plan);
    let sizes: Vec<_> = record.results.iter().map(|one| one.size).collect();
    assert_eq!(sizes, [8, 64, 512]);
}
