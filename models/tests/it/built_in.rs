//! The built-in models: that they load, and grant what their providers were seen to.

use muslin_models::{Model, catalogue};
use muslin_transport::{Caps, Hints, Progress};

#[test]
fn every_model_loads_under_its_own_name_and_survives_flattening() {
    for name in Model::built_in() {
        let model = Model::named(name).unwrap_or_else(|error| panic!("{error}"));
        assert_eq!(model.name(), name);
        assert!(
            !model.summary().is_empty() && model.link().is_some(),
            "{name}"
        );
        let copy = Model::from_toml(&model.to_toml(), "copy.toml");
        assert_eq!(copy.unwrap_or_else(|error| panic!("{error}")), model);
    }
}

#[test]
fn every_rule_of_the_catalogue_has_its_own_name_and_survives_flattening() {
    let mut model = Model::named("ideal").unwrap();
    let rules = catalogue::all().unwrap_or_else(|error| panic!("{error}"));
    for rule in &rules {
        assert_eq!(catalogue::rule(&rule.name), Ok(*rule), "named twice");
        model = model.with(&rule.name).unwrap();
    }
    assert_eq!(model.rules().len(), rules.len());
    assert_eq!(Model::from_toml(&model.to_toml(), "all.toml"), Ok(model));
}

#[test]
fn a_name_without_a_version_is_the_newest() {
    for (name, newest) in [
        ("tcp-rxm", "tcp-rxm-2.6"),
        ("tcp", "tcp-2.6"),
        ("udp;ofi_rxd", "udp-rxd-2.6"),
    ] {
        assert_eq!(Model::load(name).unwrap().name(), newest);
    }
}

#[test]
fn a_model_crosses_threads() {
    let model = Model::named("ideal").unwrap();
    let name = std::thread::spawn(move || model.name().to_owned());
    assert_eq!(name.join().unwrap(), "ideal");
}

/// The values were printed by a C program with the same hints, on each real provider.
#[test]
fn attributes_are_those_of_the_real_providers() {
    use Progress::{Auto, Manual};
    const GENERIC: u64 = 0xaaaa_aaaa_aaaa_aaaa;
    for (name, inject, queue, cq_data, progress, mr_mode, tags, has_source) in [
        ("tcp-rxm-1.17", 64, 2048, 8, Manual, 0, GENERIC, false),
        ("net-1.17", 128, 256, 8, Auto, 0, GENERIC >> 1, true),
        ("udp-rxd-1.17", 1256, 1024, 8, Manual, 0, GENERIC, true),
        ("shm-1.17", 4096, 1024, 8, Manual, 0x10, GENERIC, true),
        ("verbs-rxm-1.17", 192, 2048, 4, Manual, 0x74, GENERIC, false),
        ("tcp-rxm-2.6", 64, 2048, 8, Manual, 0, GENERIC, false),
        ("tcp-2.6", 128, 256, 8, Auto, 0, GENERIC, false),
        ("udp-rxd-2.6", 1256, 1024, 8, Manual, 0, GENERIC, false),
        ("shm-2.6", 4096, 1024, 8, Manual, 0x10, GENERIC, false),
    ] {
        let hints = Hints::new(Caps::MSG | Caps::TAGGED | Caps::RMA);
        let info = Model::named(name).unwrap().get_info(&hints).unwrap();
        let sizes = (
            info.inject_size,
            info.tx_size,
            info.rx_size,
            info.iov_limit,
            info.cq_data_size,
        );
        assert_eq!(sizes, (inject, queue, queue, 4, cq_data), "{name}");
        let modes = (
            info.progress,
            info.mode.bits(),
            info.mr_mode.bits(),
            info.tag_format,
        );
        assert_eq!(modes, (progress, 0, mr_mode, tags), "{name}");
        assert_eq!(info.caps.contains(Caps::SOURCE), has_source, "{name}");
        assert!(!info.caps.contains(Caps::DIRECTED_RECV), "{name}");
    }
}
