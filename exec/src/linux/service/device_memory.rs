//! Device memory with no device: a shared mapping of a `memfd` that is named after an interface.

use muslin_transport::Iface;
use procfs_core::process::MMapPath;
use rustc_hash::FxHashMap;

use crate::linux::os::Pid;
use crate::linux::procfs;

#[derive(Default)]
pub struct DeviceMaps {
    /// Whether any process of the job has mapped such a file.
    is_used: bool,
    /// The ranges that each process had when it was last looked at.
    known: FxHashMap<Pid, Vec<(u64, u64, Iface)>>,
}

fn read(pid: Pid) -> Vec<(u64, u64, Iface)> {
    let maps = procfs::maps(pid).into_iter();
    maps.filter_map(|map| match &map.pathname {
        MMapPath::Path(path) => Some((map.address.0, map.address.1, procfs::device_of(path)?)),
        _ => None,
    })
    .collect()
}

impl DeviceMaps {
    /// A process is about to map device memory.
    pub fn note_mapping(&mut self) {
        self.is_used = true;
        self.known.clear();
    }

    pub fn iface_at(&mut self, pid: Pid, address: u64) -> Iface {
        let find = |ranges: &[(u64, u64, Iface)]| {
            let holder = ranges
                .iter()
                .find(|(start, end, _)| (*start..*end).contains(&address));
            holder.map(|(.., iface)| *iface)
        };
        // Unmapping is not always seen, so only a miss is taken from what is known.
        if !self.is_used || self.known.get(&pid).is_some_and(|it| find(it).is_none()) {
            return Iface::System;
        }
        let ranges = self.known.entry(pid).insert_entry(read(pid)).into_mut();
        find(ranges).unwrap_or(Iface::System)
    }
}
