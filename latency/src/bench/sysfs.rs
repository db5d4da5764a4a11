//! What Linux says of a rank's adapter and core.

use std::fs;
use std::path::{Path, PathBuf};

use crate::record::Machine;

/// The folder at which sysfs is mounted.
pub(super) struct Sysfs<'a>(pub &'a Path);

fn text(path: PathBuf) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

/// Linux writes -1 for what it does not know, which is no `u64`.
fn number(path: PathBuf) -> Option<u64> {
    text(path)?.parse().ok()
}

fn names_in(folder: PathBuf) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|it| it.file_name().to_string_lossy().into_owned())
}

impl Sysfs<'_> {
    /// The facts about the adapter of this libfabric domain, and about this core.
    pub fn describe(&self, domain: &str, core: Option<usize>) -> Machine {
        let mut machine = self.adapter(domain).unwrap_or_default();
        if let Some(core) = core {
            let folder = self.0.join(format!("devices/system/cpu/cpu{core}"));
            machine.governor = text(folder.join("cpufreq/scaling_governor"));
            machine.numa_node =
                names_in(folder).find_map(|it| it.strip_prefix("node")?.parse().ok());
        }
        machine
    }

    fn adapter(&self, domain: &str) -> Option<Machine> {
        // efa and verbs add the type of endpoint to a device's name, as in `efa_0-rdm`.
        let bare = domain.rsplit_once('-').map(|it| it.0);
        let names = [domain].into_iter().chain(bare).filter(|it| !it.is_empty());
        let mut places = names.flat_map(|name| ["infiniband", "cxi", "net"].map(|it| (it, name)));
        let folder_of = |(class, name): (&str, &str)| self.0.join("class").join(class).join(name);
        let (class, name) = places.find(|place| folder_of(*place).is_dir())?;
        let folder = folder_of((class, name));
        let (device, port) = (folder.join("device"), folder.join("ports/1"));
        // The interface on an InfiniBand port is IPoIB's, whose MTU is not that of RDMA.
        let interface = match class {
            "net" => Some(folder.clone()),
            _ if text(port.join("link_layer")).is_some_and(|it| it == "InfiniBand") => None,
            _ => (names_in(device.join("net")).min()).map(|it| device.join("net").join(it)),
        };
        let of_interface = |file| number(interface.as_ref()?.join(file));
        let gigabits = text(port.join("rate")).and_then(|it| it.split(' ').next()?.parse().ok());
        let driver = fs::read_link(device.join("driver")).ok();
        let driver = driver.and_then(|it| Some(it.file_name()?.to_string_lossy().into_owned()));
        let details = Vec::from_iter(driver.into_iter().chain(text(folder.join("hca_type"))));
        Some(Machine {
            adapter: Some(match details.is_empty() {
                true => name.to_owned(),
                false => format!("{name} ({})", details.join(", ")),
            }),
            link_mbit_per_s: (gigabits.map(|it: f64| (it * 1000.0) as u64))
                .or_else(|| of_interface("speed")),
            mtu: of_interface("mtu"),
            adapter_numa_node: number(device.join("numa_node")),
            ..Machine::default()
        })
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_adapter_is_found_by_its_domain() {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            (
                "class/infiniband/mlx5_0/ports/1/rate",
                "2.5 Gb/sec (1X SDR)",
            ),
            ("class/infiniband/mlx5_0/ports/1/link_layer", "InfiniBand"),
            ("class/infiniband/mlx5_0/hca_type", "MT4123"),
            ("class/infiniband/mlx5_0/device/net/ib0/mtu", "65520"),
            ("class/infiniband/mlx5_0/device/numa_node", "1"),
            ("class/cxi/cxi0/device/net/hsn0/mtu", "9000"),
            ("class/cxi/cxi0/device/net/hsn0/speed", "200000"),
            ("class/net/br-a/speed", "-1"),
            ("class/net/br-a/mtu", "1500"),
            ("devices/system/cpu/cpu3/node2/any", ""),
            (
                "devices/system/cpu/cpu3/cpufreq/scaling_governor",
                "powersave",
            ),
        ] {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let driver = root.path().join("class/infiniband/mlx5_0/device/driver");
        std::os::unix::fs::symlink("../drivers/mlx5_core", driver).unwrap();
        let describe = |domain| Sysfs(root.path()).describe(domain, Some(3));
        let link = |it: Machine| (it.link_mbit_per_s, it.mtu, it.adapter_numa_node);
        let verbs = describe("mlx5_0-dgram");
        assert_eq!(verbs.adapter.as_deref(), Some("mlx5_0 (mlx5_core, MT4123)"));
        assert_eq!(
            (verbs.numa_node, verbs.governor.as_deref()),
            (Some(2), Some("powersave"))
        );
        assert_eq!(link(verbs), (Some(2500), None, Some(1)));
        assert_eq!(link(describe("cxi0")), (Some(200_000), Some(9000), None));
        assert_eq!(link(describe("br-a")), (None, Some(1500), None));
        assert_eq!(
            [describe("shm").adapter, describe("").adapter],
            [None, None]
        );
    }
}
