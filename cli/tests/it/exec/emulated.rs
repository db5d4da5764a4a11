//! The real efa and verbs providers, on the simulated adapter, against their recordings and models.

use std::process::Command;

use muslin_cases::Recording;
use serde_json::Value;

use super::exec;
use super::probe::recording_of;
use crate::drift::on_its_libfabric;

const MUSLIN: &str = env!("CARGO_BIN_EXE_muslin");

struct Provider {
    model: &'static str,
    adapter: &'static str,
    target: &'static str,
    /// Where the adapter and Soft-RoCE, which the recording is from, give different answers.
    unlike_recording: &'static [&'static str],
}

const EFA: Provider = Provider {
    model: "efa-2.6",
    adapter: "efa",
    target: "ofi:efa",
    unlike_recording: &[],
};
const RXM: Provider = Provider {
    model: "verbs-rxm-2.6",
    adapter: "roce",
    target: "ofi:verbs-rxm",
    unlike_recording: &[],
};
const OLD_RXM: Provider = Provider {
    model: "verbs-rxm-1.17",
    ..RXM
};
const MSG: Provider = Provider {
    model: "verbs-msg-2.6",
    target: "ofi:verbs",
    ..RXM
};
const OLD_MSG: Provider = Provider {
    model: "verbs-msg-1.17",
    unlike_recording: &["msg_truncation", "msg_bad_rkey"],
    ..MSG
};

impl Provider {
    fn run(&self, command: &str) -> Command {
        let mut job = exec(&format!("--on nic:{} --timeout 15m", self.adapter), command);
        on_its_libfabric(&mut job, self.model).env("FI_EFA_ENABLE_SHM_TRANSFER", "0");
        job
    }

    /// The job's status says nothing here, since some cases crash the provider.
    fn conform(&self, with: &str, options: &str) -> Value {
        let (model, target) = (self.model, self.target);
        let command = format!("{MUSLIN} conform {with}:{model} {target} -j 1 --json {options}");
        let output = self.run(&command).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{model}: {stderr}"))
    }

    /// The cases that differ from the recording, out of at least so many.
    fn differing(&self, options: &str, least: usize) -> Vec<String> {
        let result = self.conform("recorded", options);
        let rows = result["cases"].as_array().unwrap();
        assert!(rows.len() >= least, "{}: {result:#}", self.model);
        let differing = rows.iter().filter(|row| row["same"] == false);
        differing
            .map(|row| row["name"].as_str().unwrap().into())
            .collect()
    }

    fn assert_group_is_as_recorded(&self, group: &str, least: usize) {
        let mut differing = self.differing(&format!("--only {group}"), least);
        differing.retain(|case| !self.unlike_recording.contains(&case.as_str()));
        assert_eq!(differing, [""; 0], "{}", self.model);
    }

    fn assert_programs_agree(&self, seeds: &str, least: u64) {
        let result = self.conform("sim", &format!("--random {seeds} --shrink 0"));
        let matched = result["matched"].as_u64().unwrap();
        assert!(matched >= least, "{}: {result:#}", self.model);
    }
}

#[test]
#[ignore = "needs libfabric: 1.17, and 2.6 in MUSLIN_LIBFABRIC_2"]
fn a_sample_of_answers_is_as_recorded() {
    for (provider, cases) in [
        (EFA, "first_send,bad_rkey"),
        (RXM, "multi_recv,bad_rkey"),
        (OLD_RXM, "multi_recv,write_cq_data"),
        (MSG, "msg_reject,msg_shutdown"),
        (OLD_MSG, "msg_reject,msg_shutdown"),
    ] {
        let differing = provider.differing(&format!("--only {cases}"), 2);
        assert_eq!(differing, [""; 0], "{}", provider.model);
    }
}

#[test]
#[ignore = "needs libfabric: its headers, a C compiler, and 2.6 in MUSLIN_LIBFABRIC_2"]
fn the_c_probe_prints_its_recorded_line() {
    for (provider, name) in [(EFA, "efa"), (RXM, "verbs;ofi_rxm")] {
        let path = recording_of(provider.model);
        let recorded = &Recording::load(path.to_str().unwrap()).unwrap().answers["counters"];
        let output = provider.run(&format!("@probe {name} counters")).output();
        let printed = String::from_utf8(output.unwrap().stdout).unwrap();
        assert_eq!(printed.trim_end(), format!("counters: {recorded}"));
    }
}

#[test]
#[ignore = "needs libfabric: its headers, a C compiler, and 2.6 in MUSLIN_LIBFABRIC_2"]
fn efa_and_its_model_lose_or_defer_the_same_writes() {
    for (case, line) in [
        ("injected_write", "landed=64 after_inject=0 after_write=1"),
        ("write_more", "alone=none landed=0 followed=ok landed=64"),
        ("first_contact", "send=ok write=none later=ok"),
    ] {
        let command = format!("@writes efa {case}");
        // The model has the fix that followed the release under test.
        let model = "--on sim:efa-2.6 --with injected-write-is-not-counted";
        for mut job in [EFA.run(&command), exec(model, &command)] {
            let printed = String::from_utf8(job.output().unwrap().stdout).unwrap();
            assert_eq!(printed.trim_end(), format!("{case}: {line}"), "{job:?}");
        }
    }
}

#[test]
#[ignore = "needs libfabric: 2.6 in MUSLIN_LIBFABRIC_2"]
fn slow_efa_answers_as_recorded_and_modelled() {
    EFA.assert_group_is_as_recorded("probe", 45);
    EFA.assert_programs_agree("6..9", 3);
}

#[test]
#[ignore = "needs libfabric: 1.17, and 2.6 in MUSLIN_LIBFABRIC_2"]
fn slow_roce_answers_as_recorded_and_modelled() {
    // rxm 1.17 gives all its answers on Soft-RoCE itself, in `drift`.
    RXM.assert_group_is_as_recorded("probe", 45);
    for provider in [MSG, OLD_MSG] {
        provider.assert_group_is_as_recorded("connected", 24);
    }
    for provider in [RXM, OLD_RXM] {
        provider.assert_programs_agree("20..23", 3);
    }
    MSG.assert_programs_agree("8..11", 3);
}
