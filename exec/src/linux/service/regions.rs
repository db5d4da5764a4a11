//! The audit of `FI_MR_ALLOCATED` and `FI_MR_ENDPOINT`.

use std::collections::BTreeMap;
use std::fs;

use muslin_provider::protocol::Fid;
use muslin_transport::{Addr, Code, MrMode, Object, RemoteSpan};

use super::charges::{Call, Duty};
use super::objects::Held;
use super::places::range_of;
use super::{Result, Service};

/// A key that no region has, for all practical purposes.
const BAD_KEY: u64 = 0xbad0_bad0_bad0_bad0;

/// A rank, and one of its domains.
type Owner = (usize, Fid);

/// How far a region has been set up.
#[derive(Default)]
struct Setup {
    /// The names of the endpoints that it is bound to.
    endpoints: Vec<Vec<u8>>,
    is_enabled: bool,
}

/// What is known of the domains that have `FI_MR_ENDPOINT`.
#[derive(Default)]
pub struct Regions {
    /// By endpoint name.
    owners: BTreeMap<Vec<u8>, Owner>,
    by_key: BTreeMap<(Owner, u64), Setup>,
    keys: BTreeMap<(usize, Fid), (Owner, u64)>,
}

impl Regions {
    fn setup(&mut self, rank: usize, region: Fid) -> Option<&mut Setup> {
        self.by_key.get_mut(self.keys.get(&(rank, region))?)
    }

    pub fn forget(&mut self, rank: usize, region: Fid) {
        if let Some(key) = self.keys.remove(&(rank, region)) {
            self.by_key.remove(&key);
        }
    }
}

/// The first of these bytes that no usable mapping holds.
fn first_hole(maps: &str, address: u64, len: usize) -> Option<u64> {
    let usable = maps.lines().filter(|line| !line.contains(" ---"));
    let reach = usable.filter_map(range_of).fold(address, |next, range| {
        if range.contains(&next) {
            range.end
        } else {
            next
        }
    });
    (reach - address < len as u64).then_some(reach)
}

impl Service<'_> {
    fn audits(&mut self, rank: usize, domain: Fid, bit: MrMode) -> bool {
        let demands = |mode: MrMode| mode.spelled_out().contains(bit);
        self.is_audited && (self.domain(rank, domain)).is_ok_and(|it| demands(it.info.mr_mode))
    }

    pub(super) fn check_allocated(
        &mut self,
        (rank, domain): Owner,
        address: u64,
        len: usize,
    ) -> Result<()> {
        if self.audits(rank, domain, MrMode::ALLOCATED)
            && let Some(pid) = self.fabric.memory.pids[rank]
            && let Ok(maps) = fs::read(format!("/proc/{pid}/maps"))
            && !maps.is_empty()
            && let Some(hole) = first_hole(&String::from_utf8_lossy(&maps), address, len)
        {
            let detail = format!(
                "of {len} bytes had no memory at byte {}, and returned FI_EFAULT",
                hole - address
            );
            let call = Call::unplaced(rank, "fi_mr_reg");
            self.charges.add(Duty::Allocated, call, detail);
            return Err(Code::EFAULT.into());
        }
        Ok(())
    }

    pub(super) fn note_region(&mut self, owner: Owner, region: Fid, key: u64) {
        if self.audits(owner.0, owner.1, MrMode::ENDPOINT) {
            self.regions.keys.insert((owner.0, region), (owner, key));
            self.regions.by_key.insert((owner, key), Setup::default());
        }
    }

    pub(super) fn note_endpoint(&mut self, owner: Owner, name: &[u8]) {
        if self.audits(owner.0, owner.1, MrMode::ENDPOINT) {
            self.regions.owners.insert(name.into(), owner);
        }
    }

    pub(super) fn bind_region(&mut self, rank: usize, region: Fid, endpoint: Object) -> Result<()> {
        let name = self.fabric.name(rank, endpoint)?;
        if let Some(setup) = self.regions.setup(rank, region) {
            setup.endpoints.push(name);
        }
        Ok(())
    }

    pub(super) fn enable_region(&mut self, rank: usize, region: Fid) -> Result<()> {
        match self.regions.setup(rank, region) {
            Some(setup) if setup.endpoints.is_empty() => {
                let call = Call::unplaced(rank, "fi_mr_enable");
                let detail = "came before fi_mr_bind, and returned FI_EINVAL";
                self.charges.add(Duty::Endpoint, call, detail.into());
                return Err(Code::EINVAL.into());
            }
            Some(setup) => setup.is_enabled = true,
            None => {}
        }
        Ok(())
    }

    /// Spoils the keys of the regions that the target has not made ready, so that the operation
    /// fails as the model's do with any bad key. Returns what is wrong with the last of them.
    pub(super) fn spoil_unready_keys(
        &self,
        rank: usize,
        endpoint: Fid,
        peer: Addr,
        spans: &mut [RemoteSpan],
    ) -> Option<String> {
        if spans.is_empty() || self.regions.by_key.is_empty() {
            return None;
        }
        let Held::Endpoint(endpoint) = self.ranks[rank].objects.get(&endpoint)? else {
            return None;
        };
        let name = match endpoint.av {
            Some(av) => self.fabric.av_lookup(rank, av, peer).ok()?,
            None => self.fabric.peer_name(rank, endpoint.id).ok()?,
        };
        let owner = *self.regions.owners.get(&name)?;
        let mut detail = None;
        for span in spans.iter_mut().filter(|span| span.len > 0) {
            let flaw = match self.regions.by_key.get(&(owner, span.key)) {
                Some(setup) if !setup.is_enabled => "had not enabled",
                Some(setup) if !setup.endpoints.contains(&name) => "had bound to another endpoint",
                _ => continue,
            };
            span.key = BAD_KEY;
            detail = Some(format!(
                "named a region that rank {} {flaw}, so its key counted as a bad one",
                owner.0
            ));
        }
        detail
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_may_span_mappings_that_touch() {
        let maps = "1000-2000 rw-p 0 0 0\n2000-3000 r--p 0 0 0 /a\n3000-4000 ---p 0 0 0\n";
        assert_eq!(first_hole(maps, 0x1800, 0x1800), None);
        assert_eq!(first_hole(maps, 0x1800, 0x1801), Some(0x3000));
        assert_eq!(first_hole(maps, 0, usize::MAX), Some(0));
        assert_eq!(first_hole(maps, 0, 0), None);
    }
}
