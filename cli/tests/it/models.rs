//! `muslin models`, `muslin negotiate` and `muslin tags`.

use std::fs;
use std::process::Command;

use serde_json::json as value;

use crate::command::{assert_holds, assert_refused, ended, json, muslin, stdout};

#[test]
fn the_listing_says_which_models_were_measured() {
    let listing = json("models", 0);
    let models = listing["models"].as_array().unwrap();
    let named = |name: &str| models.iter().find(|model| model["name"] == name).unwrap();
    assert_eq!(named("tcp-rxm-1.17")["evidence"], "measured");
    assert_eq!(named("efa-2.6")["evidence"], "emulated");
    for name in ["gni-1.11", "cxi-2.6", "psm2-2.6"] {
        assert_eq!(named(name)["evidence"], "source");
    }
    assert_eq!(named("ideal")["rules"], value!([]));
    assert_holds(&stdout("models", 0), &["gni-1.11 source", "never run"]);
    assert_holds(
        &stdout("models rules", 0),
        &["order-hint-unchecked rule bug source"],
    );
}

#[test]
fn a_shown_model_is_a_file_that_checks_and_does_not_differ() {
    let folder = tempfile::tempdir().unwrap();
    let run = |arguments: &str| ended(muslin(arguments).current_dir(&folder), 0).0;
    let shown = run("models show gni");
    fs::write(folder.path().join("copy.toml"), &shown).unwrap();
    assert_holds(&run("models check copy.toml"), &["valid model: gni-1.11"]);
    assert_holds(&run("models diff gni-1.11 copy.toml"), &["do not differ"]);
    let edited = shown.replacen("tx_size = \"500\"", "tx_size = 9", 1);
    fs::write(folder.path().join("copy.toml"), edited).unwrap();
    assert_holds(
        &run("models diff gni copy.toml"),
        &["offer.FI_EP_RDM.tx_size - 500 + 9"],
    );
}

#[test]
fn bad_input_is_one_message() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("bad.toml"), "\nextend = 'ideal'\n").unwrap();
    for (arguments, words) in [
        (
            "models check bad.toml",
            "bad.toml:2:1: unknown key `extend`; did you mean `extends`?",
        ),
        ("models check absent.toml", "cannot read absent.toml"),
        ("models show tcp-rmx", "did you mean `tcp-rxm`?"),
        ("models import bad.toml", "holds no entry of `fi_info -v`"),
        (
            "models rules order-hint",
            "did you mean `order-hint-unchecked`?",
        ),
        (
            "negotiate --on sim:ideal --hints bad.toml",
            "bad.toml:2:1: unknown key",
        ),
        (
            "negotiate --on sim:ideal --hints openmpi-4",
            "did you mean `openmpi-4.0`?",
        ),
        ("tags 12/18/2", "COMM/SOURCE/PROTO/TAG"),
        ("tags ofi_tag_1 --on sim:cxj", "did you mean `cxi`?"),
    ] {
        assert_refused(muslin(arguments).current_dir(&folder), &[words]);
    }
}

#[test]
fn the_new_provider_is_refused_for_rma_and_mr_mode() {
    let arguments = "negotiate --on sim:bringup-1.8 --hints openmpi-4.0";
    assert_holds(
        &stdout(arguments, 1),
        &["lacks FI_RMA", "mr_mode", "request API 1.5"],
    );
    let refused = json(arguments, 1);
    assert_eq!(refused["accepted"], false);
    assert_holds(
        &refused["reasons"].to_string(),
        &["lacks FI_RMA", "mr_mode"],
    );
    let accepted = json("negotiate --on sim:tcp-rxm --hints openmpi-4.0", 0);
    assert_eq!(
        (&accepted["accepted"], &accepted["reasons"]),
        (&value!(true), &value!([]))
    );
}

#[test]
fn tag_layouts_are_checked() {
    let layered = json("tags ofi_tag_1 --on sim:udp-1.17", 0);
    assert_eq!(layered["provider"], "udp;ofi_rxd");
    let layout = json("tags 26/18/4/16", 0);
    assert_eq!(layout["masks"]["source"], "0x0000003ffff00000");
    assert_eq!(
        (&layout["max_tag"], &layout["valid"]),
        (&value!(32767), &value!(true))
    );
    assert_holds(
        &stdout("tags 12/18/2/32 --on sim:cxi-2.6", 1),
        &["a 48-bit tag leaves no room"],
    );
    assert_eq!(
        json("tags 30/18/4/32", 1)["problems"],
        value!(["the fields need 84 bits, and a tag has 64"])
    );
    assert_eq!(
        json("tags ofi_tag_full --on sim:psm2", 0)["widths"]["comm"],
        26
    );
}

#[test]
#[ignore = "needs libfabric: tcp, udp and rxm"]
fn a_real_provider_is_asked_which_hints_fail() {
    let folder = tempfile::tempdir().unwrap();
    let hints = "endpoint = 'rdm'\ncaps = 'rma remote_write rma_event'\ntx_size = '1M'";
    fs::write(folder.path().join("hints.toml"), hints).unwrap();
    for target in ["ofi:tcp-rxm", "sim:tcp-rxm"] {
        let mut command = muslin(&format!("negotiate --on {target} --hints hints.toml"));
        let remedy = "smallest change: drop FI_RMA_EVENT from caps, and lower tx_size to 16384";
        assert_holds(&ended(command.current_dir(&folder), 1).0, &[remedy]);
    }
    assert_eq!(
        json("negotiate --on ofi:udp-rxd --hints openmpi-4.0", 0)["accepted"],
        true
    );
    assert_eq!(
        json("tags ofi_tag_1 --on ofi:tcp-rxm", 0)["tag_format"],
        "0xaaaaaaaaaaaaaaaa"
    );
    for command in ["negotiate --hints openmpi-4.0", "tags ofi_tag_1"] {
        assert_refused(
            &mut muslin(&format!("{command} --on ofi:tcp-rxm --domain nowhere")),
            &["no device"],
        );
    }
}

#[test]
#[ignore = "needs libfabric: fi_info and shm"]
fn the_output_of_fi_info_becomes_a_model_that_runs() {
    let folder = tempfile::tempdir().unwrap();
    let (text, _) = ended(Command::new("fi_info").args(["-v", "-p", "shm"]), 0);
    fs::write(folder.path().join("shm.txt"), text).unwrap();
    let run = |arguments: &str| ended(muslin(arguments).current_dir(&folder), 0).0;
    fs::write(
        folder.path().join("mine.toml"),
        run("models import shm.txt"),
    )
    .unwrap();
    assert_holds(&run("models check mine.toml"), &["imported-shm"]);
    let measured = run("bench tagged --on sim:mine.toml --sizes 8 --iters 100 --json");
    let measured: serde_json::Value = serde_json::from_str(&measured).unwrap();
    assert_eq!(measured["results"][0]["count"], 100);
}

#[test]
fn a_users_own_model_claims_no_public_source() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("far.toml"), "extends = 'ideal'").unwrap();
    let mut command = muslin("repro cancel --on sim:far.toml");
    let (text, _) = ended(command.current_dir(&folder), 0);
    assert_holds(
        &text,
        &["(a model of what someone reported, never measured)"],
    );
}
