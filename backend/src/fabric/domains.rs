//! Domains, each on a fabric of its own.

use std::ptr::null_mut;

use muslin_transport::{DomainId, Info, Mode, MrMode, Result};

use super::objects::{Deferred, Domain};
use super::providers::{Quirk, Quirks};
use super::quarantine::Quarantine;
use super::returned::Returned;
use super::state::{Fabric, fabric_lock};

impl Fabric {
    pub fn open_domain(&mut self, info: &Info) -> Result<DomainId> {
        let (raw, mut granted) = self.raw_info(info, "fi_domain")?;
        let (mut fabric, mut domain) = (null_mut(), null_mut());
        let lock = fabric_lock();
        // SAFETY: the attributes are the provider's own answer.
        let value = self.activity.during(&"fi_fabric", || unsafe {
            (self.library.fabric)(raw.head().fabric_attr, &mut fabric, null_mut())
        }) as isize;
        drop(lock);
        let fabric = Returned {
            call: "fi_fabric",
            value,
        }
        .opened(fabric)?;
        // SAFETY: the fabric is open, and the info outlives the domain.
        let opened = unsafe {
            invoke!(
                self.activity,
                "fi_domain",
                (*fabric).ops,
                domain(fabric, raw.as_ptr(), &mut domain, null_mut())
            )
        };
        let fid = opened.opened(domain).inspect_err(|_| {
            // SAFETY: nothing else has seen the fabric.
            let _ = unsafe { self.close_fid(fabric.cast()) };
        })?;
        let mut mr_mode = granted.mr_mode.spelled_out();
        if granted.mode.contains(Mode::LOCAL_MR) {
            mr_mode |= MrMode::LOCAL;
        }
        granted.av_type = info.av_type;
        let quirks = match self.is_guarded {
            true => self.device.quirks(&granted),
            false => Quirks::default(),
        };
        let trusts_addresses = mr_mode.contains(MrMode::VIRT_ADDR)
            && !quirks.has(Quirk::ChecksKeys)
            || quirks.has(Quirk::HandsRmaToShm);
        Ok(DomainId(self.domains.insert(Domain {
            fabric,
            fid,
            quirks,
            is_confined: self.is_guarded && trusts_addresses && !self.trusts_remote_addresses,
            trusts_addresses,
            deferred: Deferred::default(),
            neighbours: Default::default(),
            granted,
            raw,
            mr_mode,
            // Above the small keys that programs choose.
            next_key: 0x1000,
            quarantine: Quarantine::default(),
        })))
    }
}
