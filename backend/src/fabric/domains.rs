//! Domains, each on a fabric of its own.

use std::ptr::null_mut;

use muslin_sys as sys;
use muslin_transport::{DomainId, Info, Mode, MrMode, Result};

use super::info::RawInfo;
use super::memory::Mapping;
use super::{Fabric, Returned};

pub(super) struct Domain {
    pub fabric: *mut sys::fid_fabric,
    pub fid: *mut sys::fid_domain,
    pub granted: Info,
    pub raw: RawInfo,
    /// Its demands, without the legacy bits.
    pub mr_mode: MrMode,
    /// Whether this is the shm provider, and the guards are on.
    pub is_guarded_shm: bool,
    /// Whether closing anything in it must wait for the end of the job.
    pub is_parking: bool,
    pub next_key: u64,
    /// The memory of closed regions that a provider may still touch.
    pub lingering: Vec<Mapping>,
}

impl Fabric {
    pub fn open_domain(&mut self, info: &Info) -> Result<DomainId> {
        let (raw, mut granted) = self.raw_info(info, "fi_domain")?;
        let (mut fabric, mut domain) = (null_mut(), null_mut());
        // SAFETY: the attributes are the provider's own answer.
        let value = self.pulse.during(&"fi_fabric", || unsafe {
            (self.library.fabric)(raw.head().fabric_attr, &mut fabric, null_mut())
        }) as isize;
        let fabric = Returned {
            call: "fi_fabric",
            value,
        }
        .opened(fabric)?;
        // SAFETY: the fabric is open, and the info outlives the domain.
        let opened = unsafe {
            invoke!(
                self.pulse,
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
        Ok(DomainId(self.domains.insert(Domain {
            fabric,
            fid,
            is_guarded_shm: self.is_guarded && granted.provider == "shm",
            is_parking: false,
            granted,
            raw,
            mr_mode,
            // Clear of the small keys that programs choose.
            next_key: 0x1000,
            lingering: Vec::new(),
        })))
    }
}
