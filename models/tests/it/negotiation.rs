//! Hints against models. `cli/tests` holds the models against the real providers.

use muslin_models::negotiate::{Field, explain_by_probing};
use muslin_models::{Model, hints, tags};
use muslin_transport::{
    Caps, Code, EndpointType, Error, Hints, Mode, MrMode, Order, Progress, TagField, TagLayout,
    Version,
};

use crate::assert_holds;

fn model(name: &str) -> Model {
    Model::named(name).unwrap()
}

/// From "gni provider and FI_REMOTE_CQ_DATA" (libfabric-users, September 2020).
fn reported_hints() -> Hints {
    let mut hints = Hints::default();
    hints.endpoint = Some(EndpointType::Rdm);
    hints.caps = Caps::RMA | Caps::REMOTE_WRITE | Caps::RMA_EVENT;
    hints.rx_caps = hints.caps;
    hints.mode = Mode::CONTEXT | Mode::CONTEXT2;
    hints.mr_mode = MrMode::BASIC;
    hints.order = Order::WAW | Order::RMA_WAW;
    hints
}

#[test]
fn the_reported_hints_pass_on_gni_and_rxd_but_not_on_rxm() {
    let hints = reported_hints();
    let info = model("gni").get_info(&hints).unwrap();
    // As in the reporter's debug log.
    assert_eq!(info.caps.bits(), 0x0118_0000_0031_2004);
    assert_eq!((info.order, info.tx_size), (Order::SAS, 500));
    assert!(model("udp-rxd-1.17").get_info(&hints).is_ok());
    let refusal = model("tcp-rxm-1.17").get_info(&hints).unwrap_err();
    assert_eq!(refusal.code, Code::ENODATA);
    assert_holds(
        Error::from(refusal),
        &[
            "FI_ENODATA",
            "lacks FI_RMA_EVENT",
            "drop FI_RMA_EVENT from caps, and drop FI_RMA_EVENT from rx_caps",
        ],
    );
}

#[test]
fn what_is_accepted_but_not_granted_is_a_warning() {
    let gni = model("gni");
    assert_holds(
        gni.negotiate(&reported_hints()),
        &[
            "FI_ORDER_WAW|FI_ORDER_RMA_WAW was accepted but not granted",
            "(rule order-hint-unchecked)",
            "naming FI_REMOTE_WRITE narrows FI_RMA, so the endpoint lacks FI_READ|FI_WRITE",
        ],
    );
    let strict = gni.without("order-hint-unchecked").unwrap();
    assert_holds(
        strict.get_info(&reported_hints()).unwrap_err(),
        &["order: the provider lacks"],
    );

    let mut hints = Hints::new(Caps::RMA);
    assert_eq!(
        model("efa").negotiate(&hints).candidates[0].warnings,
        [""; 0]
    );
    hints.mr_mode = MrMode::empty();
    assert_holds(
        model("efa").negotiate(&hints),
        &["granted without FI_REMOTE_READ|FI_REMOTE_WRITE"],
    );
}

#[test]
fn neither_layer_takes_the_new_provider_under_open_mpi_4() {
    let mut hints = hints::load("openmpi-4.0").unwrap();
    let refusal = model("bringup").get_info(&hints).unwrap_err();
    let [.., rxm, rxd] = &refusal.negotiation.candidates[..] else {
        panic!("{refusal}")
    };
    assert_holds(
        rxm,
        &[
            "lf;ofi_rxm",
            "lacks FI_RMA|FI_READ|FI_REMOTE_READ,",
            "no change to the hints",
        ],
    );
    assert_holds(
        rxd,
        &[
            "lf;ofi_rxd",
            "mr_mode: below API 1.5",
            "smallest change: request API 1.5",
        ],
    );

    let mended = "extends = 'bringup'\n[[offer]]\nendpoint = 'dgram'\nmr_mode = 'basic scalable'";
    let mended = Model::from_toml(mended, "mended.toml").unwrap();
    assert_eq!(mended.get_info(&hints).unwrap().provider, "lf;ofi_rxd");
    hints.api = Some(Version(1, 5));
    assert_eq!(
        model("bringup").get_info(&hints).unwrap().provider,
        "lf;ofi_rxd"
    );
}

#[test]
fn a_layer_says_which_endpoint_it_misses() {
    let text = "extends = 'bringup'\nendpoints = 'dgram'";
    let refusal = Model::from_toml(text, "")
        .unwrap()
        .get_info(&hints::load("openmpi-4.0").unwrap());
    assert_holds(
        refusal.unwrap_err(),
        &["ofi_rxm asked FI_EP_MSG, offered FI_EP_DGRAM"],
    );
}

#[test]
fn open_mpi_5_runs_between_hosts_on_the_reliable_providers() {
    let hints = hints::load("openmpi").unwrap();
    for name in [
        "ideal",
        "tcp-rxm",
        "tcp",
        "udp-rxd",
        "verbs-rxm",
        "gni",
        "efa",
        "cxi",
        "psm2",
    ] {
        model(name)
            .get_info(&hints)
            .unwrap_or_else(|why| panic!("{name}: {why}"));
    }
    assert_holds(
        model("shm").get_info(&hints).unwrap_err(),
        &["drop FI_REMOTE_COMM from caps"],
    );
}

#[test]
fn verbs_under_rxm_is_the_measured_offer() {
    let hints = Hints::new(Caps::TAGGED | Caps::RMA);
    let [layered, mut measured] =
        ["verbs-msg", "verbs-rxm"].map(|name| model(name).get_info(&hints).unwrap());
    (measured.domain, measured.entry) = (layered.domain.clone(), layered.entry);
    assert_eq!(layered, measured);
}

#[test]
fn the_smallest_change_is_the_same_when_found_only_by_asking() {
    let mut hints = Hints::new(Caps::RMA | Caps::TAGGED | Caps::MULTICAST);
    (hints.inject_size, hints.tag_format) = (1000, u64::MAX);
    hints.mr_mode = MrMode::ALLOCATED;
    hints.progress = Some(Progress::Auto);
    hints.api = Some(Version(9, 0));
    let cxi = model("cxi");
    assert_eq!(cxi.get_info(&hints).unwrap_err().code, Code::ENOSYS);
    for negotiation in [
        cxi.negotiate(&hints),
        explain_by_probing("cxi", &hints, &|hints| Ok(cxi.get_info(hints)?)),
    ] {
        let candidate = &negotiation.candidates[0];
        let changes: Vec<_> = candidate
            .changes
            .iter()
            .map(|change| change.text.as_str())
            .collect();
        assert_eq!(
            changes,
            [
                "request API 2.6",
                "drop FI_MULTICAST from caps",
                "add FI_MR_ENDPOINT to mr_mode",
                "leave progress unspecified",
                "lower inject_size to 192",
                "lower tag_format to 0x0000ffffffffffff",
            ]
        );
        let fields: Vec<Field> = candidate
            .mismatches
            .iter()
            .filter_map(|one| one.field)
            .collect();
        assert!(
            candidate
                .changes
                .iter()
                .all(|change| fields.contains(&change.field))
        );
        assert_eq!(fields.len(), changes.len());
    }
}

#[test]
fn a_rule_can_refuse_hints() {
    let text = "extends = 'ideal'\nendpoints = 'rdm'\n[[rule]]\nname = 'no-atomics'\n\
                when = { op = 'getinfo', caps = 'ATOMIC' }\nthen = { refuse = 'EINVAL' }";
    let picky = Model::from_toml(text, "picky.toml").unwrap();
    assert!(picky.get_info(&Hints::new(Caps::MSG)).is_ok());
    let refusal = picky
        .get_info(&Hints::new(Caps::MSG | Caps::ATOMIC))
        .unwrap_err();
    assert_eq!(refusal.code, Code::EINVAL);
    assert_holds(
        refusal,
        &[
            "rule no-atomics answers FI_EINVAL",
            "drop FI_ATOMIC from caps",
        ],
    );
}

#[test]
fn tag_layouts_meet_each_providers_format() {
    let on = |name, layout| {
        let model = model(name);
        tags::check_on(layout, &|hints| Ok(model.get_info(hints)?))
    };
    for (name, comm_bits) in [("tcp-rxm", 30), ("psm2", 26), ("cxi", 14)] {
        let verdict = on(name, TagLayout::OFI_TAG_FULL);
        assert_eq!(
            (verdict.layout.width(TagField::Comm), verdict.problems),
            (comm_bits, vec![])
        );
    }
    assert_holds(
        &on("cxi", TagLayout::OFI_TAG_1).problems[0],
        &["a 48-bit tag leaves no room"],
    );
    assert_holds(
        &on("psm2", TagLayout::OPENMPI_3_1).problems[0],
        &["no room for proto"],
    );
    assert_holds(
        &on("open-mx", TagLayout::OFI_TAG_FULL).problems[0],
        &["4 bytes of CQ data"],
    );
}

#[test]
fn strict_grants_little_unless_it_is_asked_for_more() {
    let strict = Model::named("strict").unwrap();
    let granted = |hints: &Hints| {
        let info = strict.get_info(hints).unwrap();
        let tag_bits = u64::BITS - info.tag_format.leading_zeros();
        (
            info.iov_limit,
            info.rx_iov_limit,
            info.max_order_waw_size,
            tag_bits,
        )
    };
    let mut hints = Hints::new(Caps::TAGGED | Caps::RMA);
    assert_eq!(granted(&hints), (4, 1, 256, 48));
    (hints.iov_limit, hints.max_order_waw_size, hints.tag_format) = (2, 1 << 20, 1 << 48);
    assert_eq!(granted(&hints), (2, 2, 1 << 20, 64));
    hints.rx_iov_limit = Some(0);
    assert_eq!(granted(&hints).1, 1);
}

#[test]
fn too_large_an_order_size_is_refused_with_the_largest_that_passes() {
    let mut hints = Hints::new(Caps::RMA);
    hints.max_order_waw_size = 1 << 20;
    let refusal = Model::named("psm2-2.6")
        .unwrap()
        .get_info(&hints)
        .unwrap_err();
    assert!(
        refusal
            .to_string()
            .contains("lower max_order_waw_size to 4096"),
        "{refusal}"
    );
}
