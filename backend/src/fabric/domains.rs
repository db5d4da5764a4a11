//! Domains, each on a fabric of its own.

use std::ptr::null_mut;

use muslin_sys as sys;
use muslin_transport::{AvType, Code, Info, Mode, MrMode, Result};

use super::deferred::Deferred;
use super::device::Device;
use super::info::RawInfo;
use super::invoker::{Invoker, fabric_lock};
use super::neighbours::Neighbours;
use super::providers::{Quirk, Quirks};
use super::quarantine::Quarantine;
use super::returned::{Returned, require};

/// Far above any provider's address.
pub(super) const MAX_NAME: usize = 1024;

pub(super) struct Domain {
    pub fabric: *mut sys::fid_fabric,
    pub fid: *mut sys::fid_domain,
    pub granted: Info,
    pub raw: RawInfo,
    /// `mr_mode`, with `FI_MR_BASIC` and `FI_LOCAL_MR` expanded to today's bits.
    pub mr_mode: MrMode,
    /// The quirks to guard against: none, if the guards are off.
    pub quirks: Quirks,
    /// Whether a peer's process may copy to any address that an operation names.
    pub trusts_addresses: bool,
    /// Whether the guards therefore keep RMA in the arena.
    pub is_confined: bool,
    pub deferred: Deferred,
    pub neighbours: Neighbours,
    pub next_key: u64,
    pub quarantine: Quarantine,
}

impl Domain {
    pub fn open(
        invoker: &mut Invoker,
        device: &Device,
        (raw, mut granted): (RawInfo, Info),
        av_type: Option<AvType>,
        trusts_remote_addresses: bool,
    ) -> Result<Self> {
        let (mut fabric, mut domain) = (null_mut(), null_mut());
        let lock = fabric_lock();
        // SAFETY: the attributes are the provider's own answer.
        let value = invoker.activity.during(&"fi_fabric", || unsafe {
            (device.library.fabric)(raw.head().fabric_attr, &mut fabric, null_mut())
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
                invoker.activity,
                "fi_domain",
                (*fabric).ops,
                domain(fabric, raw.as_ptr(), &mut domain, null_mut())
            )
        };
        let fid = opened.opened(domain).inspect_err(|_| {
            // SAFETY: nothing else has seen the fabric.
            let _ = unsafe { invoker.close_fid(fabric.cast()) };
        })?;
        let mut mr_mode = granted.mr_mode.spelled_out();
        if granted.mode.contains(Mode::LOCAL_MR) {
            mr_mode |= MrMode::LOCAL;
        }
        invoker.binds_regions |= mr_mode.contains(MrMode::ENDPOINT);
        granted.av_type = av_type;
        let quirks = match invoker.is_guarded {
            true => device.quirks(&granted),
            false => Quirks::default(),
        };
        let trusts_addresses = mr_mode.contains(MrMode::VIRT_ADDR)
            && !quirks.has(Quirk::ChecksKeys)
            || quirks.has(Quirk::HandsRmaToShm);
        Ok(Self {
            fabric,
            fid,
            quirks,
            is_confined: invoker.is_guarded && trusts_addresses && !trusts_remote_addresses,
            trusts_addresses,
            deferred: Deferred::default(),
            neighbours: Default::default(),
            granted,
            raw,
            mr_mode,
            // Above the small keys that programs choose.
            next_key: 0x1000,
            quarantine: Quarantine::default(),
        })
    }

    /// Checks that the domain can open what `granted` describes.
    pub fn check_fit(&self, invoker: &Invoker, granted: &Info, call: &'static str) -> Result {
        let fits = self.granted.provider == granted.provider
            && self.granted.fabric == granted.fabric
            && self.granted.endpoint == granted.endpoint;
        let reason = "the domain was opened for another provider, fabric or type of endpoint";
        invoker.guard(fits, call, Code::EINVAL, reason)
    }

    /// Aligns a peer's name and pads it with zeros, since libfabric takes a name without a length.
    pub fn padded_name(
        &self,
        invoker: &Invoker,
        name: &[u8],
        call: &'static str,
    ) -> Result<Vec<u64>> {
        let is_sized = (1..=MAX_NAME).contains(&name.len());
        require(
            is_sized,
            call,
            Code::EINVAL,
            "a name has from 1 to 1024 bytes",
        )?;
        let family = name
            .first_chunk()
            .map(|bytes| i32::from(u16::from_ne_bytes(*bytes)));
        let fits = match self.raw.head().addr_format {
            sys::FI_SOCKADDR_IN => family == Some(libc::AF_INET) && name.len() >= 16,
            sys::FI_SOCKADDR_IN6 => family == Some(libc::AF_INET6) && name.len() >= 28,
            _ => true,
        };
        invoker.guard(
            fits,
            call,
            Code::EINVAL,
            "the name is not in the domain's address format",
        )?;
        let mut bytes = name.to_vec();
        bytes.resize(2 * MAX_NAME, 0);
        Ok(bytes
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u64::from_ne_bytes)
            .collect())
    }
}
