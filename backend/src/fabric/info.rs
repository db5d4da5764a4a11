//! `fi_info`, to and from [`Hints`] and [`Info`].

use std::ffi::{CStr, CString, c_char};
use std::net::{IpAddr, Ipv4Addr};
use std::ptr;
use std::ptr::NonNull;

use muslin_sys as sys;
use muslin_transport::{
    AvType, Caps, Code, EndpointType, Error, Flags, Hints, Info, Mode, MrMode, Order, Progress,
    Result, Version,
};

use super::Library;
use super::returned::{Returned, require};

/// One `fi_info` with all five of its attributes, which the library allocated.
pub(super) struct RawInfo {
    library: &'static Library,
    info: NonNull<sys::fi_info>,
}

struct Parts<'a> {
    info: &'a mut sys::fi_info,
    tx: &'a mut sys::fi_tx_attr,
    rx: &'a mut sys::fi_rx_attr,
    endpoint: &'a mut sys::fi_ep_attr,
    domain: &'a mut sys::fi_domain_attr,
    fabric: &'a mut sys::fi_fabric_attr,
}

impl RawInfo {
    /// # Safety
    /// `info` is null, or the library allocated it and nothing else will free it.
    pub unsafe fn adopt(library: &'static Library, info: *mut sys::fi_info) -> Option<Self> {
        let info = NonNull::new(info)?;
        let owned = Self { library, info };
        // SAFETY: the caller hands it over.
        let info = unsafe { info.as_ref() };
        let is_partial = info.tx_attr.is_null()
            || info.rx_attr.is_null()
            || info.ep_attr.is_null()
            || info.domain_attr.is_null()
            || info.fabric_attr.is_null();
        (!is_partial).then_some(owned)
    }

    fn duplicate(library: &'static Library, info: *const sys::fi_info) -> Result<Self> {
        // SAFETY: both callers pass null or a live info, and the copy is ours.
        unsafe { Self::adopt(library, (library.dupinfo)(info)) }
            .ok_or(Error::call("fi_dupinfo", Code::ENOMEM))
    }

    pub fn copy(&self) -> Result<Self> {
        Self::duplicate(self.library, self.as_ptr())
    }

    pub fn as_ptr(&self) -> *mut sys::fi_info {
        self.info.as_ptr()
    }

    /// A copy of the outer structure.
    pub fn head(&self) -> sys::fi_info {
        // SAFETY: it lives as long as `self`.
        unsafe { self.info.read() }
    }

    fn parts(&mut self) -> Parts<'_> {
        // SAFETY: `adopt` saw all the attributes, which are separate allocations that `self` owns.
        unsafe {
            let info = self.info.as_mut();
            Parts {
                tx: &mut *info.tx_attr,
                rx: &mut *info.rx_attr,
                endpoint: &mut *info.ep_attr,
                domain: &mut *info.domain_attr,
                fabric: &mut *info.fabric_attr,
                info,
            }
        }
    }

    pub fn hints(
        library: &'static Library,
        hints: &Hints,
        provider: Option<&str>,
        domain_name: Option<&str>,
    ) -> Result<Self> {
        let mut raw = Self::duplicate(library, ptr::null())?;
        let Parts {
            info,
            tx,
            rx,
            endpoint,
            domain,
            fabric,
        } = raw.parts();
        (info.caps, tx.caps, rx.caps) = (
            hints.caps.bits(),
            hints.tx_caps.bits(),
            hints.rx_caps.bits(),
        );
        info.mode = hints.mode.bits();
        (tx.op_flags, rx.op_flags) = (hints.tx_flags.bits(), hints.rx_flags.bits());
        (tx.msg_order, rx.msg_order) = (hints.order.bits(), hints.order.bits());
        (tx.size, rx.size) = (hints.tx_size, hints.rx_size);
        tx.iov_limit = hints.iov_limit;
        rx.iov_limit = hints.rx_iov_limit.unwrap_or(hints.iov_limit);
        (tx.inject_size, tx.rma_iov_limit) = (hints.inject_size, hints.rma_iov_limit);
        endpoint.type_ = hints.endpoint.map_or(0, |value| value as u32);
        endpoint.max_msg_size = hints.max_msg_size as usize;
        endpoint.mem_tag_format = hints.tag_format;
        endpoint.max_order_raw_size = hints.max_order_raw_size as usize;
        endpoint.max_order_war_size = hints.max_order_war_size as usize;
        endpoint.max_order_waw_size = hints.max_order_waw_size as usize;
        domain.mr_mode = hints.mr_mode.bits() as i32;
        domain.data_progress = hints.progress.map_or(0, |value| value as u32);
        domain.threading = hints.threading.map_or(0, |value| value as u32);
        domain.av_type = hints.av_type.map_or(0, |value| value as u32);
        domain.cq_data_size = hints.cq_data_size;
        domain.resource_mgmt = match hints.resource_mgmt {
            None => sys::FI_RM_UNSPEC,
            Some(false) => sys::FI_RM_DISABLED,
            Some(true) => sys::FI_RM_ENABLED,
        };
        for (field, text) in [
            (&mut fabric.prov_name, provider),
            (&mut domain.name, domain_name),
        ] {
            if let Some(text) = text {
                // SAFETY: the string ends in a zero. `fi_freeinfo` gives the copy to `free`.
                *field = unsafe { libc::strdup(c_string(text)?.as_ptr()) };
            }
        }
        Ok(raw)
    }

    /// Converts to an [`Info`], unless the endpoint type is unknown to Muslin.
    pub fn describe(&mut self, api: Version) -> Option<Info> {
        let Parts {
            info,
            tx,
            rx,
            endpoint,
            domain,
            fabric,
        } = self.parts();
        let names = [fabric.prov_name, fabric.name, domain.name];
        // SAFETY: each name is null or a C string that the info owns.
        let [provider, fabric_name, domain_name] = names.map(|name| unsafe { text(name) });
        let mut granted = Info::new(provider, EndpointType::from_raw(endpoint.type_)?);
        (granted.fabric, granted.domain) = (fabric_name, domain_name);
        granted.api = api;
        granted.caps = Caps::from_bits_retain(info.caps);
        granted.mode = Mode::from_bits_retain(info.mode);
        granted.mr_mode = MrMode::from_bits_retain(u64::from(domain.mr_mode as u32));
        granted.order = Order::from_bits_retain(tx.msg_order);
        granted.tx_flags = Flags::from_bits_retain(tx.op_flags);
        granted.rx_flags = Flags::from_bits_retain(rx.op_flags);
        granted.progress = Progress::from_raw(domain.data_progress).unwrap_or(Progress::Manual);
        granted.av_type = AvType::from_raw(domain.av_type);
        granted.inject_size = tx.inject_size;
        (granted.tx_size, granted.rx_size) = (tx.size, rx.size);
        (granted.iov_limit, granted.rma_iov_limit) = (tx.iov_limit, tx.rma_iov_limit);
        granted.cq_data_size = domain.cq_data_size;
        granted.max_msg_size = endpoint.max_msg_size as u64;
        granted.prefix_size = endpoint.msg_prefix_size;
        granted.tag_format = endpoint.mem_tag_format;
        granted.rx_iov_limit = rx.iov_limit;
        granted.max_order_raw_size = endpoint.max_order_raw_size as u64;
        granted.max_order_war_size = endpoint.max_order_war_size as u64;
        granted.max_order_waw_size = endpoint.max_order_waw_size as u64;
        Some(granted)
    }

    /// Applies what the program changed in its copy of `granted`. The provider judges the result.
    pub fn narrow(&mut self, granted: &Info, wanted: &Info) {
        let Parts {
            info,
            tx,
            rx,
            endpoint,
            domain,
            ..
        } = self.parts();
        let given_up = (granted.caps - wanted.caps).bits();
        info.caps = wanted.caps.bits();
        tx.caps &= !given_up;
        rx.caps &= !given_up;
        domain.caps &= !given_up;
        tx.msg_order = wanted.order.bits();
        rx.msg_order &= !(granted.order - wanted.order).bits();
        (tx.op_flags, rx.op_flags) = (wanted.tx_flags.bits(), wanted.rx_flags.bits());
        (tx.size, rx.size) = (wanted.tx_size, wanted.rx_size);
        (tx.inject_size, tx.rma_iov_limit) = (wanted.inject_size, wanted.rma_iov_limit);
        if wanted.iov_limit != granted.iov_limit {
            tx.iov_limit = wanted.iov_limit;
            rx.iov_limit = rx.iov_limit.min(wanted.iov_limit);
        }
        rx.iov_limit = rx.iov_limit.min(wanted.rx_iov_limit);
        if wanted.progress != granted.progress {
            domain.data_progress = wanted.progress as u32;
        }
        domain.av_type = wanted.av_type.map_or(0, |value| value as u32);
        domain.cq_data_size = wanted.cq_data_size;
        endpoint.max_msg_size = wanted.max_msg_size as usize;
        endpoint.mem_tag_format = wanted.tag_format;
    }

    /// Sets `dest_addr`, which must be as long as the source address.
    pub fn set_destination(&mut self, address: &[u8]) -> Result {
        let info = self.parts().info;
        let reason = "the name is not in the domain's address format";
        require(
            address.len() == info.src_addrlen,
            "fi_connect",
            Code::EINVAL,
            reason,
        )?;
        // SAFETY: the old address is null or from `malloc`, and the new one has the room.
        unsafe {
            let copy = NonNull::new(libc::malloc(address.len()))
                .ok_or(Error::call("malloc", Code::ENOMEM))?;
            copy.as_ptr()
                .copy_from(address.as_ptr().cast(), address.len());
            libc::free(std::mem::replace(&mut info.dest_addr, copy.as_ptr()));
        }
        info.dest_addrlen = address.len();
        Ok(())
    }

    pub fn source(&self) -> Option<&[u8]> {
        let info = self.head();
        // SAFETY: the info owns an address of that length, if it has one.
        (!info.src_addr.is_null())
            .then(|| unsafe { std::slice::from_raw_parts(info.src_addr.cast(), info.src_addrlen) })
    }

    pub fn has_endpoint_type(&mut self) -> bool {
        self.parts().endpoint.type_ != sys::FI_EP_UNSPEC
    }

    pub fn rx_iov_limit(&mut self) -> usize {
        self.parts().rx.iov_limit
    }

    /// The IP address that its endpoints will use, if they use one.
    pub fn source_ip(&self) -> Option<IpAddr> {
        let formats = [sys::FI_SOCKADDR, sys::FI_SOCKADDR_IN, sys::FI_SOCKADDR_IN6];
        let bytes = self
            .source()
            .filter(|_| formats.contains(&self.head().addr_format))?;
        match i32::from(u16::from_ne_bytes(*bytes.first_chunk()?)) {
            libc::AF_INET => Some(Ipv4Addr::from(*bytes.get(4..)?.first_chunk::<4>()?).into()),
            libc::AF_INET6 => Some(IpAddr::from(*bytes.get(8..)?.first_chunk::<16>()?)),
            _ => None,
        }
    }

    /// `fi_getinfo`, with these as the hints and `source` as the local address.
    pub fn query(&self, api: Version, source: Option<&str>) -> Result<Vec<Self>> {
        let source = source.map(c_string).transpose()?;
        let (node, flags) = match &source {
            Some(node) => (node.as_ptr(), sys::FI_SOURCE),
            None => (ptr::null(), 0),
        };
        let (version, mut next) = (sys::fi_version(api.0, api.1), ptr::null_mut());
        // SAFETY: the hints are the library's own allocation, and the node is null or a C string.
        let value = unsafe {
            (self.library.getinfo)(version, node, ptr::null(), flags, self.as_ptr(), &mut next)
        } as isize;
        Returned {
            call: "fi_getinfo",
            value,
        }
        .ok()?;
        let mut answers = Vec::new();
        while !next.is_null() {
            // SAFETY: the list is ours. Each entry is unlinked before it is adopted.
            unsafe {
                let entry = next;
                next = std::mem::take(&mut (*entry).next);
                answers.extend(Self::adopt(self.library, entry));
            }
        }
        Ok(answers)
    }
}

impl Drop for RawInfo {
    fn drop(&mut self) {
        // SAFETY: the library allocated it, and this is its only owner.
        unsafe { (self.library.freeinfo)(self.as_ptr()) }
    }
}

fn c_string(text: &str) -> Result<CString> {
    let reason = || format!("{text:?} has a zero byte");
    CString::new(text).map_err(|_| Error::refused("fi_getinfo", Code::EINVAL, reason()))
}

/// # Safety
/// `string` is null or a C string.
unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        return String::new();
    }
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(string) }
        .to_string_lossy()
        .into_owned()
}
