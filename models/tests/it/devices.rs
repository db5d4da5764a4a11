//! Device files, and `ibv_devinfo -v`. That fixture is real output.

use muslin_models::device::{Device, LinkLayer, Rounding, import};
use muslin_transport::Evidence;

use crate::assert_holds;

const DEVICE: &str = include_str!("../fixtures/device-format-1.toml");
const DEVINFO: &str = include_str!("../fixtures/ibv_devinfo-soft-roce.txt");

#[test]
fn format_1_opens_whole() {
    let device = Device::from_toml(DEVICE, "efa.toml").unwrap();
    assert_eq!(device.identity.link_layer, LinkLayer::Efa);
    assert_eq!(device.limits.max_msg_sz.0, 8928);
    let behaviour = device.behaviour();
    assert_eq!(behaviour.cq_rounding, Rounding::PowerOfTwo);
    assert_eq!(behaviour.vendor_errors["IBV_WC_REM_OP_ERR"], 14);
}

#[test]
fn each_built_in_device_is_written_as_it_is_read_and_cites_its_rules() {
    for name in Device::built_in() {
        let device = Device::load(name).unwrap();
        assert_eq!(
            Device::from_toml(&device.to_toml(), "copy.toml").as_ref(),
            Ok(&device)
        );
        assert!(
            device
                .rules
                .iter()
                .all(|it| it.evidence.is_some() && it.link.is_some()),
            "{name}"
        );
    }
}

#[test]
fn a_changed_device_does_not_inherit_evidence() {
    let device =
        Device::from_toml("extends = 'nic:roce'\nlimits.max_cqe = 15", "small.toml").unwrap();
    assert_eq!(
        (device.name.as_str(), device.evidence),
        ("small", Evidence::Reported)
    );
}

#[test]
fn a_mistake_is_refused_with_its_line() {
    for (rest, line, words) in [
        ("count = 0", 2, "1 to 16 adapters"),
        (
            "without = ['rings-keep-a-slot-emty']",
            2,
            "rings-keep-a-slot-empty",
        ),
        ("[limits]\nmax_cqs = 4", 3, "max_cq"),
        ("[limits]\nmax_sge = 5000", 2, "max_sge"),
        ("[adapter]\nmtu = 1500", 2, "`mtu` is one of"),
        ("[adapter]\nname = '../x'", 2, "letters"),
        ("format = 2", 2, "format"),
    ] {
        let error =
            Device::from_toml(&format!("extends = 'nic:roce'\n{rest}"), "mine.toml").unwrap_err();
        assert_eq!(error.position().map(|it| it.0), Some(line), "{error}");
        assert_holds(error, &[words]);
    }
}

#[test]
fn an_import_has_the_printed_limits_however_it_was_pasted() {
    let clean = import(DEVINFO, "devinfo.txt", None).unwrap().device;
    assert_eq!((clean.identity.name.as_str(), clean.count), ("rxe", 1));
    assert_eq!(
        (clean.limits.max_cqe.0, clean.limits.max_srq_sge.0),
        (32767, 27)
    );
    let prefixed: String = DEVINFO.lines().map(|it| format!("node7: {it}\n")).collect();
    for pasted in [
        DEVINFO.replace('\n', "\r\n"),
        DEVINFO.replace('\t', "    "),
        format!("\u{feff}$ ibv_devinfo -v\n{DEVINFO}$ "),
        prefixed,
    ] {
        assert_eq!(import(&pasted, "devinfo.txt", None).unwrap().device, clean);
    }
    let with_v1 = import(
        &DEVINFO.replacen("RoCE v2", "RoCE v1", 1),
        "devinfo.txt",
        None,
    );
    assert!(with_v1.unwrap().device.identity.has_roce_v1 && !clean.identity.has_roce_v1);
    let error = import(DEVINFO, "devinfo.txt", Some("rxe1")).err().unwrap();
    assert_holds(error, &["no adapter `rxe1`", "rxe0"]);
}
