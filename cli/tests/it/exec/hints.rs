//! `fi_getinfo` as a C program sees it: one hint at a time, on the models and on the real providers.

use muslin::{Libfabric, Model};

use super::{exec, isolated, program, run};
use crate::command::{assert_holds, ended};

const NOT_GRANTED: &str = "NOT GRANTED";

/// What the probe says of each hint on a model. It opens no endpoint, so the job fails.
fn simulated(model: &str, endpoint: &str) -> String {
    let mut job = exec(
        &format!("--on sim:{model}"),
        &format!("@hints muslin {endpoint}"),
    );
    ended(&mut job, 1).0
}

#[test]
#[ignore = "needs libfabric: its headers and a C compiler"]
fn the_models_of_the_man_pages_meet_or_refuse_each_hint() {
    for model in ["ideal", "strict"] {
        for endpoint in ["rdm", "msg"] {
            let answers = simulated(model, endpoint);
            assert!(!answers.contains(NOT_GRANTED), "{model}:\n{answers}");
            for line in [
                "tx_attr->comp_order FI_ORDER_STRICT: refused",
                "rx_attr->iov_limit 4: met",
                "ep_attr->max_order_waw_size 8: met",
                "invalid host: refused",
                "no hints: met",
            ] {
                assert!(answers.contains(line), "{model}: no `{line}` in\n{answers}");
            }
        }
    }
}

#[test]
#[ignore = "needs libfabric: 1.17 or 2.6, with tcp, udp and shm"]
fn measured_models_answer_each_hint_as_their_providers_do() {
    let library = Libfabric::new("shm").unwrap().version();
    let pairs = [
        ("tcp-rxm-1.17", "rdm"),
        ("udp-rxd-1.17", "rdm"),
        ("shm-1.17", "rdm"),
        ("net-1.17", "rdm"),
        ("net-1.17", "msg"),
        ("tcp-msg-1.17", "msg"),
        ("udp-1.17", "dgram"),
        ("tcp-rxm-2.6", "rdm"),
        ("udp-rxd-2.6", "rdm"),
        ("shm-2.6", "rdm"),
        ("tcp-2.6", "rdm"),
        ("tcp-2.6", "msg"),
    ];
    let (mut differences, mut compared) = (Vec::new(), 0);
    for (name, endpoint) in pairs {
        let model = Model::named(name).unwrap();
        if model.version() != library {
            continue;
        }
        let mut probe = isolated(&[&program("hints"), model.provider(), endpoint]);
        let (real, answers) = (ended(&mut probe, 0).0, simulated(name, endpoint));
        assert_eq!(real.lines().count(), answers.lines().count());
        for (real, answer) in real.lines().zip(answers.lines()) {
            compared += 1;
            // Where the provider ignores a hint, the model may meet it.
            if real != answer && real.replace(NOT_GRANTED, "met") != answer {
                differences.push(format!(
                    "{name} {endpoint}: real `{real}`, model `{answer}`"
                ));
            }
        }
    }
    assert!(compared > 0, "no model is of libfabric {library}");
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
#[ignore = "needs libfabric: its utilities"]
fn an_unknown_host_is_refused_once_and_is_no_hang() {
    let run = run(
        "--on sim:tcp-rxm-1.17",
        "fi_info -p muslin -n nowhere-at-all -P 47311",
        1,
    );
    assert_holds(&run.stderr, &["the host `nowhere-at-all` is unknown"]);
    assert!(
        !run.has("hang") && run.stderr.matches("FI_ENODATA").count() == 1,
        "{}",
        run.stderr
    );
}
