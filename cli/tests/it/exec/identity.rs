//! A model answers as its provider does.

use std::process::Command;

use super::{exec, isolated};
use crate::command::assert_holds;
use crate::drift::on_its_libfabric;

fn printed(command: &mut Command) -> String {
    String::from_utf8(command.output().unwrap().stdout).unwrap()
}

/// The first answer of `fi_info -v` for a provider and an endpoint type, less any name made of a
/// process id.
fn first_answer(text: &str, provider: &str) -> Vec<String> {
    let is_it = |it: &&str| {
        it.contains(&format!("prov_name: {provider}\n"))
            && !it.contains("FI_COLLECTIVE")
            && !it.contains("FI_HMEM")
    };
    let answer = text.split("---\n").find(is_it).expect(provider);
    let is_fixed = |line: &&str| {
        provider != "shm" || !line.contains("src_addr") && !line.contains("dest_addr")
    };
    answer.lines().filter(is_fixed).map(Into::into).collect()
}

#[test]
#[ignore = "needs libfabric"]
fn fi_info_prints_what_the_real_provider_does() {
    for (model, provider, endpoint) in [
        ("tcp-rxm-1.17", "tcp;ofi_rxm", "RDM"),
        ("tcp-rxm-2.6", "tcp;ofi_rxm", "RDM"),
        ("tcp-msg-1.17", "tcp", "MSG"),
        ("tcp-2.6", "tcp", "RDM"),
        ("tcp-2.6", "tcp", "MSG"),
        ("net-1.17", "net", "RDM"),
        ("udp-1.17", "udp", "DGRAM"),
        ("udp-rxd-1.17", "udp;ofi_rxd", "RDM"),
        ("udp-rxd-2.6", "udp;ofi_rxd", "RDM"),
        ("shm-1.17", "shm", "RDM"),
        ("shm-2.6", "shm", "RDM"),
    ] {
        let domain = if provider == "shm" { "shm" } else { "lo" };
        let command = format!("fi_info -v -p {provider} -t FI_EP_{endpoint} -d {domain}");
        let real = isolated(&Vec::from_iter(command.split(' ')));
        let [real, modelled] = [real, exec(&format!("--on sim:{model}"), &command)]
            .map(|mut it| first_answer(&printed(on_its_libfabric(&mut it, model)), provider));
        let differences = real.iter().zip(&modelled).filter(|(a, b)| a != b);
        assert_eq!(Vec::from_iter(differences), [], "{model} {endpoint}");
        assert_eq!(real.len(), modelled.len(), "{model} {endpoint}");
    }
}

#[test]
#[ignore = "needs libfabric"]
fn hardware_models_have_their_names_formats_and_devices() {
    for (model, words) in [
        ("cxi", ["prov_name: cxi", "FI_ADDR_CXI", "name: cxi0"]),
        ("efa", ["prov_name: efa", "FI_ADDR_EFA", "fi_link_attr"]),
        (
            "verbs-rxm",
            ["prov_name: verbs;ofi_rxm", "FI_SOCKADDR_IB", "name: rxe0"],
        ),
        // The real rxm copies and frees the model's `fid_nic`.
        (
            "verbs-msg",
            [
                "prov_name: verbs prov_version",
                "prov_name: verbs;ofi_rxm",
                "name: rxe0",
            ],
        ),
    ] {
        let mut command = exec(&format!("--on sim:{model}"), "fi_info -v");
        assert_holds(&printed(on_its_libfabric(&mut command, "tcp-2.6")), &words);
    }
}

#[test]
#[ignore = "needs libfabric"]
fn other_names_answer_only_when_asked_for() {
    let names = |options: &str, command: &str| {
        let text = printed(&mut exec(options, command));
        Vec::from_iter(
            text.lines()
                .filter_map(|it| Some(it.strip_prefix("provider: ")?.to_owned())),
        )
        .join(" ")
    };
    assert_eq!(names("--on sim:cxi", "fi_info"), "cxi");
    assert_eq!(names("--on sim:cxi", "fi_info -p muslin"), "muslin");
    assert_eq!(names("--on sim:cxi --as slingshot", "fi_info"), "slingshot");
}
