//! Providers' variables: where a model gets them from, and whether the real providers agree.

use super::{exec, run, run_with};
use crate::command::{assert_holds, assert_refused, ended, muslin};
use crate::drift::on_its_libfabric;

const SIZES: &str = "@variables cxi sizes";

#[test]
#[ignore = "needs libfabric"]
fn a_model_reads_the_environment_of_each_rank() {
    let variables = [
        ("FI_CXI_DEFAULT_TX_SIZE", "0x100"),
        ("FI_CXI_DEFAULT_RX_SIZE", "99999"),
    ];
    assert_holds(
        &run_with(&variables, "--on sim:cxi", SIZES, 0).stdout,
        &["tx=256 rx=1024"],
    );
    let flag = run_with(
        &variables,
        "--on sim:cxi --set FI_CXI_DEFAULT_TX_SIZE=64",
        SIZES,
        0,
    );
    assert_holds(&flag.stdout, &["tx=64 "]);
    let two = run(
        "--on sim:cxi",
        &format!("env FI_CXI_DEFAULT_TX_SIZE=32 {SIZES} : {SIZES}"),
        0,
    );
    assert_holds(&two.stdout, &["tx=32 ", "tx=1024 "]);
    assert_eq!(
        two.report["observed"]["variables"],
        "FI_CXI_DEFAULT_TX_SIZE=32"
    );
}

#[test]
#[ignore = "needs libfabric"]
fn a_variable_that_does_not_do_what_was_meant_is_named() {
    let variables = [
        ("FI_CXI_DEFAULT_TX_SIZE", "64K"),
        ("FI_CXI_RX_MATCH_MODE", "hybird"),
        ("FI_CXI_RDZV_TRESHOLD", "0"),
        ("FI_CXI_COLL_MCAST_TOKEN", "secret"),
        ("FI_EFA_TX_SIZE", "1"),
        ("FI_PSM3_NEW_THING", "1"),
        ("FI_LOG_PROV", "cxi"),
    ];
    let run = run_with(&variables, "--on sim:cxi", SIZES, 0);
    let words = [
        "64K as 64",
        "`hybird` is none of",
        "Did you mean FI_CXI_RDZV_THRESHOLD?",
        "FI_CXI_COLL_MCAST_TOKEN is set",
    ];
    assert_holds(&run.stderr, &words);
    assert_eq!(
        run.report["findings"].as_array().unwrap().len(),
        words.len()
    );
    assert!(!run.stderr.contains("secret"));
}

#[test]
#[ignore = "needs libfabric"]
fn a_replay_holds_the_variables_and_sets_no_others() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("run.replay");
    let program = super::program("variables");
    let script = format!("{program} cxi sizes | grep -v tx=48");
    let mut search = exec(
        &format!("--on sim:cxi --seeds 0..1 --save {}", file.display()),
        "sh -c",
    );
    ended(
        search
            .arg(&script)
            .env("FI_CXI_DEFAULT_TX_SIZE", "48")
            .env("FI_CXI_COLL_MCAST_TOKEN", "secret"),
        1,
    );
    let replay = || {
        let mut replay = muslin(&format!("replay {} -- sh -c", file.display()));
        replay
            .arg(&script)
            .env("FI_CXI_DEFAULT_TX_SIZE", "100")
            .env("FI_CXI_DEFAULT_RX_SIZE", "100");
        replay
    };
    let (stdout, _) = ended(&mut replay(), 1);
    assert_holds(&stdout, &["variables = FI_CXI_DEFAULT_TX_SIZE=48"]);
    let text = std::fs::read_to_string(&file).unwrap();
    assert!(!text.contains("secret") && !stdout.contains("RX_SIZE"));
    for name in ["LD_PRELOAD", "FI_PROVIDER_PATH", "FI_TCP_IFACE"] {
        std::fs::write(
            &file,
            text.replace("\nFI_CXI_DEFAULT_TX_SIZE = ", &format!("\n{name} = ")),
        )
        .unwrap();
        assert_refused(&mut replay(), &["sets only providers' variables"]);
    }
}

/// Each trial is a case of `variables.c`, the settings, and what the provider then prints.
fn agree(model: &str, real: &str, provider: &str, trials: &[(&str, &str, &str)]) {
    for (case, settings, expected) in trials {
        for target in [real, &format!("sim:{model}")] {
            let flags = String::from_iter(
                settings
                    .split_whitespace()
                    .map(|it| format!(" --set FI_{it}")),
            );
            let mut job = exec(
                &format!("--on {target}{flags}"),
                &format!("@variables {provider} {case}"),
            );
            let output = on_its_libfabric(&mut job, model)
                .env("FI_EFA_ENABLE_SHM_TRANSFER", "0")
                .output()
                .unwrap();
            let printed = String::from_utf8_lossy(&output.stdout);
            assert!(
                printed.contains(expected),
                "{target} with {settings}: {printed}"
            );
        }
    }
}

const RXM: [(&str, &str, &str); 2] = [
    (
        "sizes",
        "OFI_RXM_BUFFER_SIZE=4096 OFI_RXM_TX_SIZE=100 OFI_RXM_RX_SIZE=200",
        "min_multi_recv=4096",
    ),
    ("eager_limit", "OFI_RXM_BUFFER_SIZE=65536", "limit=65536"),
];
const SEGMENTS: [(&str, &str, &str); 2] = [
    ("eager_limit", "OFI_RXM_BUFFER_SIZE=4096", "limit=32768"),
    ("eager_limit", "OFI_RXM_SAR_LIMIT=524288", "limit=524288"),
];

#[test]
#[ignore = "needs libfabric"]
fn rxm_over_tcp_heeds_its_variables_as_its_models_do() {
    let (real, provider) = ("ofi:tcp-rxm", "tcp;ofi_rxm");
    let old = [
        ("eager_limit", "OFI_RXM_EAGER_LIMIT=65536", "limit=65536"),
        ("eager_limit", "OFI_RXM_ENABLE_DYN_RBUF=0", "limit=131072"),
        (
            "sizes",
            "OFI_RXM_TX_SIZE=100 OFI_RXM_RX_SIZE=200",
            "tx=100 rx=200",
        ),
    ];
    agree("tcp-rxm-1.17", real, provider, &[&RXM[..], &old].concat());
    agree("tcp-rxm-2.6", real, provider, &[RXM, SEGMENTS].concat());
}

#[test]
#[ignore = "slow: needs libfabric"]
fn slow_rxm_on_the_adapter_heeds_its_variables_as_its_models_do() {
    let buffers = [
        ("idle_receiver", "", "completed=128"),
        ("idle_receiver", "OFI_RXM_MSG_RX_SIZE=32", "completed=32"),
        ("idle_receiver", "OFI_RXM_USE_SRX=1", "completed=4096"),
        (
            "idle_receiver",
            "OFI_RXM_USE_SRX=1 OFI_RXM_MSG_RX_SIZE=256",
            "completed=256",
        ),
        (
            "crowded_receiver",
            "OFI_RXM_MSG_TX_SIZE=16 OFI_RXM_MSG_RX_SIZE=200 UNIVERSE_SIZE=1",
            "recovered=no",
        ),
        (
            "crowded_receiver",
            "OFI_RXM_MSG_TX_SIZE=16 OFI_RXM_MSG_RX_SIZE=200 UNIVERSE_SIZE=2",
            "recovered=yes",
        ),
    ];
    for model in ["verbs-rxm-1.17", "verbs-rxm-2.6"] {
        agree(
            model,
            "nic:roce",
            "verbs;ofi_rxm",
            &[&RXM[..], &SEGMENTS, &buffers].concat(),
        );
    }
}

#[test]
#[ignore = "slow: needs libfabric"]
fn slow_efa_heeds_its_variables_as_its_model_does() {
    let trials = [
        ("idle_target", "", "write=ok"),
        ("idle_target", "EFA_USE_DEVICE_RDMA=0", "write=none"),
        (
            "eager_limit",
            "EFA_INTER_MAX_MEDIUM_MESSAGE_SIZE=16384",
            "limit=16384",
        ),
        (
            "sizes",
            "EFA_TX_SIZE=100 EFA_RX_SIZE=300",
            "tx=100 rx=300 inject=8760",
        ),
        ("sizes", "EFA_ENABLE_SHM_TRANSFER=1", "inject=4096"),
        ("eager_limit", "EFA_ENABLE_SHM_TRANSFER=1", "limit=1048576"),
    ];
    agree("efa-2.6", "nic:efa", "efa", &trials);
}

#[test]
#[ignore = "needs libfabric"]
fn set_reaches_a_real_provider_outside_exec() {
    let hints = tempfile::Builder::new().suffix(".toml").tempfile().unwrap();
    std::fs::write(
        &hints,
        "caps = 'TAGGED'\nendpoint = 'rdm'\ninject_size = 32768",
    )
    .unwrap();
    for (options, status) in [("", 1), ("--set FI_OFI_RXM_BUFFER_SIZE=65536", 0)] {
        for target in ["ofi:tcp-rxm", "sim:tcp-rxm-1.17"] {
            let mut command =
                super::isolated(&[env!("CARGO_BIN_EXE_muslin"), "negotiate", "--on", target]);
            ended(
                command
                    .args(options.split_whitespace())
                    .arg("--hints")
                    .arg(hints.path()),
                status,
            );
        }
    }
}
