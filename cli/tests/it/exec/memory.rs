//! Registration, device memory and several NICs, in a C program.

use std::process::Command;

use super::{Run, exec, isolated, marked_line, program, run, run_with};
use crate::command::{assert_holds, ended};
use crate::drift::on_its_libfabric;

const RXM: &str = "verbs;ofi_rxm";
const NO_CACHE: (&str, &str) = ("FI_MR_CACHE_MAX_COUNT", "0");

type Variables = &'static [(&'static str, &'static str)];

fn line(mark: &str) -> String {
    marked_line("memory", mark)
}

/// The report's text, without its line breaks.
fn text_of(run: &Run) -> String {
    Vec::from_iter(run.stderr.split_whitespace()).join(" ")
}

/// Variables, a mode, and what verbs and efa print. The real ones do too, on the simulated adapter.
#[rustfmt::skip]
const ANSWERS: &[(Variables, &str, [&str; 2])] = &[
    (&[], "new_pages source", ["first=a second=b"; 2]),
    (&[], "new_pages source raw", ["first=a second=a"; 2]),
    (&[], "new_pages source raw small", ["first=a second=b"; 2]),
    (&[], "new_pages raw", ["first=a second=+"; 2]),
    (&[], "new_pages target raw", ["first=a second=+", "first=a second=b"]),
    (&[], "new_pages target open", ["first=a second=+"; 2]),
    (&[NO_CACHE], "new_pages source raw", ["first=a second=b", "first=a second=a"]),
    (&[("FI_EFA_MR_CACHE_ENABLE", "0")], "new_pages source raw", ["first=a second=a", "first=a second=b"]),
    (&[], "locked", ["in_turn=ok again=ok together=ENOMEM", "in_turn=ok again=ENOMEM together=ENOMEM"]),
    (&[], "read_only", ["domain=ok remote_read=EFAULT recv=EFAULT", "domain=ok remote_read=ok recv=EFAULT"]),
    (&[("FI_MR_CACHE_MAX_SIZE", "0")], "read_only", ["domain=ok remote_read=EFAULT recv=EFAULT", "domain=ok remote_read=ok recv=EFAULT"]),
    (&[("FI_MR_CACHE_MONITOR", "disabled")], "read_only", ["domain=ok remote_read=ok recv=EFAULT", "domain=ENOSYS"]),
];

fn assert_answers(target_of: impl Fn(&str, &str) -> String) {
    for (model, adapter, provider, column) in [
        ("verbs-rxm-1.17", "roce", RXM, 0),
        ("verbs-rxm-2.6", "roce", RXM, 0),
        ("efa-2.6", "efa", "efa", 1),
    ] {
        for (variables, mode, answers) in ANSWERS {
            let mut job = exec(
                &target_of(model, adapter),
                &format!("@memory {provider} {mode}"),
            );
            let output = on_its_libfabric(&mut job, model)
                .envs(variables.iter().copied())
                .output()
                .unwrap();
            let (printed, stderr) = (
                String::from_utf8_lossy(&output.stdout),
                String::from_utf8_lossy(&output.stderr),
            );
            assert_eq!(
                printed.trim(),
                answers[column],
                "{model} {variables:?} {mode}: {stderr}"
            );
        }
    }
}

#[test]
#[ignore = "needs libfabric: 1.17, and 2.6 in MUSLIN_LIBFABRIC_2"]
fn the_models_cache_and_limit_registrations() {
    assert_answers(|model, _| format!("--on sim:{model}"));
}

#[test]
#[ignore = "needs libfabric: 1.17, and 2.6 in MUSLIN_LIBFABRIC_2"]
fn slow_the_real_providers_do_the_same_on_the_adapter() {
    assert_answers(|_, adapter| format!("--on nic:{adapter}"));
}

#[test]
#[ignore = "needs libfabric"]
fn a_stale_registration_is_explained_with_its_lines_and_another_monitor_cures_it() {
    let command = "@memory cxi new_pages source raw";
    let stale = run("--on sim:cxi", command, 0);
    assert_eq!(stale.stdout, "first=a second=a\n");
    let words = [
        "stale-registration",
        "memhooks-misses-system-calls",
        &line("send"),
        &line("raw unmapping"),
    ];
    assert_holds(&text_of(&stale), &words);
    for monitor in ["userfaultfd", "kdreg2", "disabled"] {
        let cured = run_with(
            &[("FI_MR_CACHE_MONITOR", monitor)],
            "--on sim:cxi",
            command,
            0,
        );
        assert_eq!(cured.stdout, "first=a second=b\n");
        assert!(!cured.has("stale-registration"), "{}", cured.stderr);
    }
    let open = run("--on sim:cxi", "@memory cxi new_pages target open", 0);
    let words = [
        "released-memory (blame: program)",
        &line("write"),
        &line("registration"),
        &line("unmapping"),
    ];
    assert_holds(&text_of(&open), &words);
}

#[test]
#[ignore = "needs libfabric"]
fn a_fork_matters_on_an_old_kernel_unless_it_is_made_safe() {
    for (model, provider, rule, variable, status) in [
        (
            "cxi",
            "cxi",
            "cxi-fork-moves-pinned-pages",
            "CXI_FORK_SAFE",
            0,
        ),
        (
            "verbs-rxm",
            RXM,
            "verbs-fork-moves-pinned-pages",
            "RDMAV_FORK_SAFE",
            0,
        ),
        (
            "efa",
            "efa",
            "fork-aborts-without-kernel-support",
            "FI_EFA_FORK_SAFE",
            1,
        ),
    ] {
        let (options, command) = (
            format!("--on sim:{model} --with {rule}"),
            format!("@memory {provider} new_pages fork"),
        );
        let unsafe_ = run(&options, &command, status);
        assert_holds(&text_of(&unsafe_), &[rule, &line("fork")]);
        assert!(
            status != 0 || unsafe_.stdout.ends_with("second=+\n"),
            "{}",
            unsafe_.stdout
        );
        for safe in [
            run_with(&[(variable, "1")], &options, &command, 0),
            run(&format!("--on sim:{model}"), &command, 0),
        ] {
            assert!(
                safe.stdout.ends_with("second=b\n") && !safe.has("stale-registration"),
                "{}",
                safe.stderr
            );
        }
    }
}

#[test]
#[ignore = "needs libfabric"]
fn the_cache_keeps_as_much_as_its_variables_allow() {
    let times =
        |variables: Variables| run_with(variables, "--on sim:cxi", "@memory cxi cost", 0).stdout;
    assert_eq!(times(&[]), "slow slow fast\n");
    assert_eq!(times(&[("FI_MR_CACHE_MAX_COUNT", "2")]), "slow slow fast\n");
    assert_eq!(times(&[("FI_MR_CACHE_MAX_COUNT", "1")]), "slow slow slow\n");
    assert_eq!(
        times(&[("FI_MR_CACHE_MAX_SIZE", "1048576")]),
        "slow slow slow\n"
    );
}

#[test]
#[ignore = "needs libfabric"]
fn an_inherited_limit_counts_unless_it_is_a_systems_default() {
    let job = |kib: u32, status| {
        let (muslin, program) = (env!("CARGO_BIN_EXE_muslin"), program("memory"));
        let script = format!("ulimit -l {kib} && {muslin} exec --on sim:efa -- {program} efa nics");
        let mut command: Command = isolated(&["sh", "-c", &script]);
        ended(&mut command, status).1
    };
    job(64, 0);
    assert_holds(&job(32, 1), &["locked-memory", "efa-needs-locked-memory"]);
}

#[test]
#[ignore = "needs libfabric"]
fn a_device_buffer_meets_what_its_provider_does() {
    const CRASH: &str = "undeclared-device-memory-is-copied";
    #[rustfmt::skip]
    let trials = [
        ("efa", "efa", "registered", None),
        ("efa", "efa", "registered large", None),
        ("verbs-rxm", RXM, "registered atomic", None),
        ("efa", "efa", "registered malloc", None),
        ("efa", "efa", "dmabuf", None),
        ("efa", "efa", "freed", None),
        ("efa", "efa", "dmabuf closed", Some("FI_EBADF")),
        ("efa", "efa", "", Some(CRASH)),
        ("verbs-rxm", RXM, "atomic", Some(CRASH)),
        ("efa", "efa", "registered injected", Some(CRASH)),
        ("efa", "efa", "registered injected malloc", Some(CRASH)),
        ("efa", "efa", "as-host", Some("undeclared-device-memory-cannot-be-pinned")),
        ("verbs-rxm", RXM, "large", Some("undeclared-device-memory-cannot-be-pinned")),
        ("cxi", "cxi", "injected", None),
        ("cxi", "cxi", "large", None),
        ("cxi", "cxi", "as-host", None),
        ("cxi", "cxi", "no-hmem", Some(CRASH)),
        ("cxi", "cxi", "no-hmem large", Some("cxil_map: write error")),
        ("shm", "shm", "registered", None),
        ("tcp-2.6", "tcp", "no-hmem large", Some("socket-cannot-read-device-memory")),
        ("strict", "strict", "registered", None),
        ("strict", "strict", "registered injected", Some("device-memory (blame: program)")),
    ];
    for (model, provider, words, failure) in trials {
        let run = run(
            &format!("--on sim:{model}"),
            &format!("@memory {provider} device {words}"),
            failure.is_some().into(),
        );
        match failure {
            Some(cause) => assert_holds(&text_of(&run), &[cause, "memory.c:"]),
            None => assert!(
                run.stdout == "got=g\n" && !run.has("device-memory"),
                "{model} {words}: {}",
                run.stderr
            ),
        }
    }
}

#[test]
#[ignore = "needs libfabric"]
fn each_nic_is_a_domain_that_reaches_the_others() {
    for (target, provider, printed) in [
        ("sim:cxi --nics 4", "cxi", "cxi0 cxi1 cxi2 cxi3 got=n\n"),
        ("sim:efa --nics 2", "efa", "efa_0-rdm efa_1-rdm got=n\n"),
        ("sim:cxi", "cxi", "cxi0 got=n\n"),
    ] {
        assert_eq!(
            run(
                &format!("--on {target}"),
                &format!("@memory {provider} nics"),
                0
            )
            .stdout,
            printed
        );
    }
    assert_holds(
        &ended(&mut exec("--on sim:cxi --nics 17", "true"), 2).1,
        &["1 to 16 NICs"],
    );
}

#[test]
#[ignore = "needs libfabric"]
fn a_replay_holds_the_number_of_nics() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("replay.toml").display().to_string();
    let script = folder.path().join("job.sh").display().to_string();
    std::fs::write(
        &script,
        format!("! {} cxi nics | grep -q cxi2", program("memory")),
    )
    .unwrap();
    ended(
        &mut exec(
            &format!("--on sim:cxi --nics 3 --seeds 0..1 --save {path}"),
            &format!("sh {script}"),
        ),
        1,
    );
    assert_holds(&std::fs::read_to_string(&path).unwrap(), &["nics = 3"]);
    let mut replay = isolated(&[
        env!("CARGO_BIN_EXE_muslin"),
        "replay",
        &path,
        "--",
        "sh",
        &script,
    ]);
    let output = replay.output().unwrap();
    assert_holds(
        &String::from_utf8_lossy(&[output.stdout, output.stderr].concat()),
        &["error on sim:cxi"],
    );
}
