//! The files of a job on a simulated adapter: the libraries that stand in for rdma-core's, and what
//! programs read of an adapter in /sys and /dev.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use muslin_models::device::{Device, LinkLayer};

use super::os;

macro_rules! built {
    ($($soname:literal),*) => {
        [$(($soname, include_bytes!(concat!(env!("OUT_DIR"), "/", $soname)).as_slice())),*]
    };
}

const LIBRARIES: [(&str, &[u8]); 3] = built!("libibverbs.so.1", "librdmacm.so.1", "libefa.so.1");

fn write(folder: &Path, name: &str, text: &str) -> io::Result<()> {
    let path = folder.join(name);
    path.parent().map(fs::create_dir_all).transpose()?;
    fs::write(path, format!("{text}\n"))
}

fn describe(root: &Path, device: &Device, index: usize) -> io::Result<()> {
    let (it, name) = (&device.identity, device.adapter_name(index));
    let (class, slot) = (
        root.join("sys/class/infiniband").join(&name),
        format!("0000:00:{index:02x}.0"),
    );
    let pci = root.join("sys/devices").join(&slot);
    write(&pci, "vendor", &format!("{:#06x}", it.vendor_id.0))?;
    write(&pci, "device", &format!("{:#06x}", it.vendor_part_id.0))?;
    write(&pci, "numa_node", "-1")?;
    fs::create_dir_all(root.join("sys/drivers").join(&it.driver))?;
    symlink(format!("../../drivers/{}", it.driver), pci.join("driver"))?;
    write(&class, "fw_ver", &it.firmware)?;
    write(&class, "ports/1/state", "4: ACTIVE")?;
    let is_roce = it.link_layer == LinkLayer::Ethernet;
    write(
        &class,
        "ports/1/link_layer",
        if is_roce { "Ethernet" } else { "InfiniBand" },
    )?;
    for gid in (0..2).filter(|_| is_roce) {
        write(&class, &format!("ports/1/gid_attrs/types/{gid}"), "RoCE v2")?;
        write(
            &class,
            &format!("ports/1/gid_attrs/ndevs/{gid}"),
            &format!("rdma{index}"),
        )?;
    }
    symlink(format!("../../../devices/{slot}"), class.join("device"))?;
    write(
        root,
        &format!("sys/class/infiniband_verbs/uverbs{index}/ibdev"),
        &name,
    )?;
    // UCX skips an adapter whose file is no character device.
    symlink(
        "/dev/null",
        root.join(format!("dev/infiniband/uverbs{index}")),
    )
}

/// Returns the libraries, which must stay open for as long as the job runs.
pub fn lay_out(root: &Path, device: &Device) -> io::Result<Vec<File>> {
    write(root, "sys/class/infiniband_verbs/abi_version", "6")?;
    ["dev/infiniband", "dev/shm", "lib"]
        .into_iter()
        .try_for_each(|it| fs::create_dir_all(root.join(it)))?;
    (0..device.count).try_for_each(|index| describe(root, device, index))?;
    let open = |(soname, bytes): (&str, &[u8])| {
        let library = os::sealed_file(&format!("libmuslin-{soname}"), bytes)?;
        // NCCL opens the name without a version first, which no soname matches.
        symlink(
            os::path_of(&library),
            root.join("lib").join(soname.trim_end_matches(".1")),
        )?;
        Ok(library)
    };
    LIBRARIES.into_iter().map(open).collect()
}
