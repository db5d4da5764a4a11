//! Domains, each on a fabric of its own.

use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, PoisonError};

use muslin_sys as sys;
use muslin_transport::{DomainId, Info, Mode, MrMode, Result};

use super::deferred::Deferred;
use super::info::RawInfo;
use super::providers::{Quirk, Quirks};
use super::quarantine::Quarantine;
use super::{Fabric, Returned};

/// To be held while a fabric opens or closes. psm2 and psm3 keep one for the whole process, in a
/// variable with no lock, and ranks that are threads all open theirs at the same moment.
pub(super) fn fabric_lock() -> MutexGuard<'static, ()> {
    static LOCK: Mutex<()> = Mutex::new(());
    LOCK.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) struct Domain {
    pub fabric: *mut sys::fid_fabric,
    pub fid: *mut sys::fid_domain,
    pub granted: Info,
    pub raw: RawInfo,
    /// Its demands, without the legacy bits.
    pub mr_mode: MrMode,
    /// The quirks to guard against: none, if the guards are off.
    pub quirks: Quirks,
    /// Whether RMA may copy to any address that it names, so that the guards keep it in the arena.
    pub is_confined: bool,
    pub deferred: Deferred,
    pub next_key: u64,
    pub quarantine: Quarantine,
}

impl Fabric {
    pub fn open_domain(&mut self, info: &Info) -> Result<DomainId> {
        let (raw, mut granted) = self.raw_info(info, "fi_domain")?;
        let (mut fabric, mut domain) = (null_mut(), null_mut());
        let lock = fabric_lock();
        // SAFETY: the attributes are the provider's own answer.
        let value = self.pulse.during(&"fi_fabric", || unsafe {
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
            is_confined: self.is_guarded && trusts_addresses,
            deferred: Deferred::default(),
            granted,
            raw,
            mr_mode,
            // Clear of the small keys that programs choose.
            next_key: 0x1000,
            quarantine: Quarantine::default(),
        })))
    }
}
