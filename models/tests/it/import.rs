//! `fi_info -v`, as it is printed and as it is pasted. The fixtures are real output.

use muslin_models::import::{self, Choice, Imported};
use muslin_models::{Model, ModelError};
use muslin_transport::{
    Caps, EndpointType, Evidence, Hints, Mode, MrMode, Order, Progress, Version,
};

use crate::{SHM_INFO, TCP_INFO, assert_holds};

fn imported(text: &str) -> Result<Imported, ModelError> {
    import::from_text(text, "info.txt", Choice::default())
}

fn prefixed(text: &str, prefixes: &[&str]) -> String {
    let lines = text
        .lines()
        .flat_map(|line| prefixes.iter().map(move |lead| format!("{lead}{line}\n")));
    lines.collect()
}

#[test]
fn a_known_provider_comes_out_as_its_built_in_model() {
    for (text, name) in [(SHM_INFO, "shm-2.6"), (TCP_INFO, "tcp-rxm-1.17")] {
        let (mine, built_in) = (imported(text).unwrap().model, Model::named(name).unwrap());
        assert_eq!(
            (mine.version(), mine.evidence()),
            (built_in.version(), Evidence::Reported)
        );
        assert_eq!(
            (mine.rules(), mine.timing()),
            (built_in.rules(), built_in.timing())
        );
        let mut expected = built_in.offers()[0].clone();
        // The capture is of the loopback interface.
        expected.caps -= Caps::REMOTE_COMM;
        assert_eq!(mine.offers(), [expected]);
    }
}

#[test]
fn the_clusters_own_values_win() {
    let text = SHM_INFO
        .replace("inject_size: 4096", "inject_size: 77")
        .replace("mr_mode: [ FI_MR_VIRT_ADDR", "mr_mode: [ FI_MR_PROV_KEY");
    for text in [text.replace("prov_name: shm", "prov_name: novel"), text] {
        let info = imported(&text)
            .unwrap()
            .model
            .get_info(&Hints::new(Caps::RMA))
            .unwrap();
        assert_eq!((info.inject_size, info.mr_mode), (77, MrMode::PROV_KEY));
    }
}

#[test]
fn pasted_text_gives_the_same_model() {
    let expected = imported(TCP_INFO).unwrap().text;
    for text in [
        format!("\u{feff}{}", TCP_INFO.replace('\n', "\r\n")),
        format!("me@login1:~$ srun fi_info -v -p tcp\nsrun: job 7 queued\n{TCP_INFO}me@login1:~$ "),
        format!("bash: fi_info: command not found\n$ ./fi_info -v\n{TCP_INFO}"),
        prefixed(TCP_INFO, &["0: "]),
        prefixed(TCP_INFO, &[" 0: ", "10: "]),
        prefixed(TCP_INFO, &["[1,0]<stdout>:", "[1,1]<stdout>:"]),
        prefixed(TCP_INFO, &["nid00012: "]),
        prefixed(&TCP_INFO.replace("FI_READ, ", "FI_READ,\n"), &["> "]),
        TCP_INFO.replace("FI_MULTI_RECV", "FI_MUL\nTI_RECV"),
        TCP_INFO.replace("    ", ""),
        TCP_INFO.replace("    ", "\t"),
        TCP_INFO
            .replace("FI_MSG", "msg")
            .replace("FI_ORDER_SAS", "sas"),
        TCP_INFO.replacen("---\nfi_info:\n", "", 1),
    ] {
        assert_eq!(imported(&text).unwrap().text, expected, "{text}");
    }
}

#[test]
fn one_provider_of_many_is_chosen() {
    assert_holds(
        imported(TCP_INFO).unwrap().notes.join(" "),
        &["of tcp;ofi_rxm, tcp", "--provider"],
    );
    let choose =
        |provider, domain| import::from_text(TCP_INFO, "info.txt", Choice { provider, domain });
    let core = choose(Some("tcp"), Some("lo")).unwrap().model;
    assert_eq!(core.offers()[0].endpoint, EndpointType::Msg);
    assert_eq!(
        core.get_info(&Hints::new(Caps::TAGGED)).unwrap().provider,
        "tcp;ofi_rxm"
    );
    assert_eq!(
        choose(Some("tcp-rxm"), None).unwrap().model.provider(),
        "tcp;ofi_rxm"
    );
    assert_holds(
        choose(Some("verbs"), None).unwrap_err(),
        &["no provider `verbs`, only tcp;ofi_rxm, tcp"],
    );
    assert_holds(
        choose(None, Some("ib0")).unwrap_err(),
        &["no domain `ib0`, only lo"],
    );
}

/// gni, by its source, prints its own version and repeats the modes that `fi_info` accepts.
#[test]
fn gni_is_not_taken_to_demand_every_mode() {
    let text = TCP_INFO
        .replace("tcp;ofi_rxm", "gni")
        .replace("prov_version: 117.0", "prov_version: 1.1")
        .replace("api_version: 1.17", "api_version: 1.11")
        .replace(
            "FI_BUFFERED_RECV",
            "FI_CONTEXT, FI_CONTEXT2, FI_RX_CQ_DATA, FI_LOCAL_MR",
        );
    let model = imported(&text).unwrap().model;
    assert_eq!(
        (model.version(), model.offers()[0].mode),
        (Version(1, 11), Mode::empty())
    );
}

/// An entry as efa's source says that it answers `fi_info`.
fn efa_entry(fabric: &str, progress: &str) -> String {
    let (caps, mode, prefix, largest) = match fabric {
        "efa" => (
            "FI_MSG, FI_TAGGED, FI_RMA, FI_ATOMIC",
            "FI_MSG_PREFIX",
            136,
            1 << 30,
        ),
        _ => ("FI_MSG, FI_RMA", "FI_CONTEXT2", 0, 8928),
    };
    format!(
        "---\nfi_info:\ncaps: [ {caps} ]\nmode: [ {mode} ]\nfi_tx_attr:\nmsg_order: [  ]\n\
         inject_size: 32\nsize: 4096\niov_limit: 2\nrma_iov_limit: 1\nfi_rx_attr:\nsize: 8192\n\
         fi_ep_attr:\ntype: FI_EP_RDM\nmax_msg_size: {largest}\nmsg_prefix_size: {prefix}\n\
         mem_tag_format: 0xaaaaaaaaaaaaaaaa\nfi_domain_attr:\nname: rdmap0s6-rdm\n\
         data_progress: FI_PROGRESS_{progress}\nresource_mgmt: FI_RM_ENABLED\ncq_data_size: 4\n\
         mr_mode: [ FI_MR_LOCAL, FI_MR_VIRT_ADDR, FI_MR_ALLOCATED, FI_MR_PROV_KEY ]\n\
         fi_fabric_attr:\nname: {fabric}\nprov_name: efa\nprov_version: 201.0\napi_version: 2.1\n"
    )
}

#[test]
fn efa_is_imported_as_programs_get_it_and_not_as_fi_info_does() {
    let (direct, full) = (efa_entry("efa-direct", "AUTO"), efa_entry("efa", "MANUAL"));
    let model = imported(&format!("{direct}{full}")).unwrap().model;
    let mut hints = Hints::new(Caps::TAGGED);
    (hints.mode, hints.order) = (Mode::empty(), Order::SAS);
    hints.mr_mode = MrMode::VIRT_ADDR | MrMode::ALLOCATED | MrMode::PROV_KEY;
    let info = model.get_info(&hints).unwrap();
    assert_eq!((info.mode, info.prefix_size), (Mode::empty(), 0));
    assert_eq!((info.progress, info.inject_size), (Progress::Manual, 32));
}

#[test]
fn efa_direct_is_imported_only_on_request() {
    let direct = efa_entry("efa-direct", "AUTO");
    assert_holds(
        imported(&direct).unwrap_err(),
        &["-f efa", "--provider efa-direct"],
    );
    let choice = Choice {
        provider: Some("efa-direct"),
        domain: None,
    };
    let model = import::from_text(&direct, "info.txt", choice)
        .unwrap()
        .model;
    assert_eq!(
        (model.offers()[0].mode, model.rules()),
        (Mode::CONTEXT2, &[][..])
    );
}

#[test]
fn automatic_progress_that_the_built_in_model_contradicts_is_only_advertised() {
    let has_rule = |text: &str| imported(text).unwrap().text.contains("is-only-advertised");
    let old = efa_entry("efa", "AUTO");
    assert!(has_rule(&old) && !has_rule(&efa_entry("efa", "MANUAL")));
    assert!(has_rule(&SHM_INFO.replace("_MANUAL", "_AUTO")));
    let mut hints = Hints::new(Caps::TAGGED);
    hints.progress = Some(Progress::Auto);
    imported(&old).unwrap().model.get_info(&hints).unwrap();
    let novel = imported(&old.replace("efa", "novel")).unwrap();
    assert_holds(novel.notes.join(" "), &["the model believes that"]);
}

#[test]
fn what_is_left_out_is_said() {
    assert_holds(
        imported(&SHM_INFO.replace("FI_PEER", "FI_NOVEL"))
            .unwrap()
            .text,
        &["left out of FI_EP_RDM: FI_NOVEL"],
    );
    let text = (SHM_INFO.replace("FI_PROGRESS_MANUAL", "FI_PROGRESS_AUT"))
        .replace("FI_RM_ENABLED", "Unknown");
    assert_holds(
        imported(&text).unwrap().notes.join(" "),
        &["progress FI_PROGRESS_AUT, resource_mgmt Unknown"],
    );
}

#[test]
fn bad_text_is_pointed_at() {
    for (text, words) in [
        ("", "run fi_info with -v"),
        (
            "provider: shm\n    fabric: shm\n    type: FI_EP_RDM\n",
            "run fi_info with -v",
        ),
        (
            &SHM_INFO[..900],
            "info.txt:2:1: this entry has no `prov_name`",
        ),
        (
            &SHM_INFO.replace("4096", "lots"),
            "info.txt:16:22: `lots` is not a number",
        ),
        (
            &SHM_INFO.replacen("FI_PEER ]", "FI_PE", 1),
            "info.txt:3:11: this list has no closing",
        ),
        (
            &SHM_INFO.replace("FI_EP_RDM", "FI_EP_SOCK_STREAM"),
            "is not FI_EP_RDM",
        ),
        (
            &SHM_INFO.replace("cq_data_size: 8", "cq_data_size: 9"),
            "`cq_data_size` must be at most 8",
        ),
    ] {
        assert_holds(imported(text).unwrap_err(), &[words]);
    }
}

#[test]
fn the_receive_side_and_the_order_sizes_are_imported() {
    let text = SHM_INFO.replace("shm", "mine");
    let (transmit, rest) = text.split_once("fi_rx_attr:").unwrap();
    let rest = rest
        .replacen("iov_limit: 4", "iov_limit: 2", 1)
        .replace("max_order_waw_size: 0", "max_order_waw_size: 512");
    let model = imported(&format!("{transmit}fi_rx_attr:{rest}"))
        .unwrap()
        .model;
    let info = model
        .get_info(&muslin_models::negotiate::lenient())
        .unwrap();
    assert_eq!((info.iov_limit, info.rx_iov_limit), (4, 2));
    assert_eq!((info.max_order_raw_size, info.max_order_waw_size), (0, 512));
}

#[test]
fn the_names_of_the_domain_and_its_device_are_kept() {
    let device = "    nic:\n        fi_device_attr:\n            name: mlx5_0\n        fi_link_attr:\n            mtu: 4096\n";
    let first = SHM_INFO
        .split("---")
        .find(|it| it.contains("caps"))
        .unwrap();
    let model = imported(&format!("{first}{device}")).unwrap().model;
    let (identity, nic) = (model.identity(), model.identity().nic.clone().unwrap());
    assert_eq!(identity.domain.as_deref(), Some("shm"));
    assert_eq!((nic.name.as_deref(), nic.mtu.0), (Some("mlx5_0"), 4096));
}
