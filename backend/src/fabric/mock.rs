//! A mock of libfabric, to test providers whose hardware is not at hand.
//!
//! It answers `fi_getinfo` from a list, accepts every post, and records the calls.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ffi::{CString, c_char, c_int, c_void};
use std::net::Ipv4Addr;
use std::ptr::null_mut;

use muslin_sys as sys;
use muslin_transport::{Mode, MrMode, Version};

use super::state::Fabric;
use super::{Device, Library, Provider};

/// One entry of `fi_getinfo`'s list. Its capabilities and type of endpoint are those of the hints.
#[derive(Clone, Copy)]
pub(crate) struct Offer {
    pub provider: &'static str,
    pub fabric: &'static str,
    pub mode: Mode,
    pub mr_mode: MrMode,
}

#[derive(Default)]
pub(crate) struct State {
    offers: Vec<Offer>,
    /// The API version of the last `fi_getinfo`.
    pub api: u32,
    /// The open objects, each with the endpoint that it is bound to if it is a region.
    pub open: BTreeMap<*mut sys::fid, (usize, *mut sys::fid)>,
    addresses: u64,
    pub posts: usize,
    /// The context of the last `fi_recvmsg`, and the flags of the entries that it is to get.
    context: usize,
    pub entries: VecDeque<u64>,
    /// The `iface`, `device`, flags and length of the last `fi_mr_regattr`, and its dmabuf's file.
    pub attributes: Option<(u32, u64, u64, usize, Option<std::path::PathBuf>)>,
    /// The descriptor that the last `fi_recv` had.
    pub descriptor: usize,
    /// The vector of the last `fi_sendv`.
    pub vector: Option<(*const sys::iovec, usize)>,
}

thread_local!(pub(crate) static STATE: RefCell<State> = RefCell::default());

static LIBRARY: Library = Library {
    version: Version(2, 6),
    getinfo,
    freeinfo,
    dupinfo,
    fabric: open_fabric,
};

/// A guarded fabric on the provider of the first offer.
pub(crate) fn fabric_with(offers: &[Offer], fabric: Option<&str>) -> Fabric {
    STATE.set(State {
        offers: offers.to_vec(),
        ..State::default()
    });
    let device = Device {
        library: &LIBRARY,
        provider: Provider::find(&LIBRARY, offers[0].provider).unwrap(),
        fabric: fabric.map(str::to_owned),
        domain: None,
        bind: None,
        preferred_ip: Ipv4Addr::LOCALHOST.into(),
    };
    Fabric::new(device, true, Default::default()).unwrap()
}

pub(crate) fn count_open(class: usize) -> usize {
    STATE.with_borrow(|state| state.open.values().filter(|it| it.0 == class).count())
}

/// The mock frees nothing.
fn leak<T>(value: T) -> *mut T {
    Box::into_raw(Box::new(value))
}

fn new_fid(fclass: usize) -> sys::fid {
    let ops = sys::fi_ops {
        close: Some(close),
        bind: Some(bind),
        control: Some(control),
        ..sys::fi_ops::UNSUPPORTED
    };
    sys::fid {
        fclass,
        context: null_mut(),
        ops: leak(ops),
    }
}

/// # Safety
/// `object` starts with a `fid`, and `into` may be written.
unsafe fn open<T>(object: T, into: *mut *mut T) -> c_int {
    let object = leak(object);
    // SAFETY: the caller vouches for both.
    let class = unsafe {
        *into = object;
        (*object.cast::<sys::fid>()).fclass
    };
    STATE.with_borrow_mut(|state| state.open.insert(object.cast(), (class, null_mut())));
    0
}

fn post() -> isize {
    STATE.with_borrow_mut(|state| state.posts += 1);
    0
}

macro_rules! calls {
    ($(fn $name:ident($($arg:tt: $type:ty),*) -> $returns:ty $body:block)*) => {$(
        #[allow(unused_unsafe)]
        unsafe extern "C" fn $name($($arg: $type),*) -> $returns {
            // SAFETY: the backend passes what libfabric's manual asks for.
            unsafe { $body }
        }
    )*};
}

calls! {
    fn dupinfo(from: *const sys::fi_info) -> *mut sys::fi_info {
        fn copy<T: Copy + Default>(attr: *mut T) -> *mut T {
            // SAFETY: it is null, or the mock's own allocation.
            leak(unsafe { attr.as_ref() }.copied().unwrap_or_default())
        }
        let from = from.as_ref().copied().unwrap_or_default();
        leak(sys::fi_info {
            tx_attr: copy(from.tx_attr),
            rx_attr: copy(from.rx_attr),
            ep_attr: copy(from.ep_attr),
            domain_attr: copy(from.domain_attr),
            fabric_attr: copy(from.fabric_attr),
            ..from
        })
    }

    fn freeinfo(_: *mut sys::fi_info) -> () {}

    fn getinfo(api: u32, _: *const c_char, _: *const c_char, _: u64, hints: *const sys::fi_info,
        list: *mut *mut sys::fi_info) -> c_int {
        let name = |text| CString::new(text).unwrap().into_raw();
        STATE.with_borrow_mut(|state| {
            state.api = api;
            for offer in state.offers.iter().rev() {
                let info = &mut *dupinfo(hints);
                (info.next, info.mode) = (*list, offer.mode.bits());
                (*info.domain_attr).mr_mode = offer.mr_mode.bits() as c_int;
                (*info.fabric_attr).prov_name = name(offer.provider);
                (*info.fabric_attr).name = name(offer.fabric);
                (*info.ep_attr).max_msg_size = 1 << 20;
                ((*info.tx_attr).iov_limit, (*info.rx_attr).iov_limit) = (4, 1);
                *list = info;
            }
        });
        0
    }

    fn close(fid: *mut sys::fid) -> c_int {
        STATE.with_borrow_mut(|state| {
            if state.open.values().any(|(_, endpoint)| *endpoint == fid) {
                return -sys::FI_EBUSY;
            }
            state.open.remove(&fid).expect("it is open");
            0
        })
    }

    fn bind(fid: *mut sys::fid, target: *mut sys::fid, _: u64) -> c_int {
        if (*fid).fclass == sys::FI_CLASS_MR {
            STATE.with_borrow_mut(|state| state.open.insert(fid, (sys::FI_CLASS_MR, target)));
        }
        0
    }

    fn control(_: *mut sys::fid, _: c_int, _: *mut c_void) -> c_int { 0 }

    fn open_fabric(_: *mut sys::fi_fabric_attr, into: *mut *mut sys::fid_fabric, _: *mut c_void)
        -> c_int {
        let ops = sys::fi_ops_fabric { domain: Some(domain), ..sys::fi_ops_fabric::UNSUPPORTED };
        let fid = new_fid(sys::FI_CLASS_FABRIC);
        open(sys::fid_fabric { fid, ops: leak(ops), api_version: 0 }, into)
    }

    fn domain(_: *mut sys::fid_fabric, _: *mut sys::fi_info, into: *mut *mut sys::fid_domain,
        _: *mut c_void) -> c_int {
        let ops = leak(sys::fi_ops_domain {
            av_open: Some(av_open),
            cq_open: Some(cq_open),
            endpoint: Some(endpoint),
            ..sys::fi_ops_domain::UNSUPPORTED
        });
        let mr = leak(sys::fi_ops_mr { reg: Some(register), regattr: Some(register_with), ..sys::fi_ops_mr::UNSUPPORTED });
        open(sys::fid_domain { fid: new_fid(sys::FI_CLASS_DOMAIN), ops, mr }, into)
    }

    fn av_open(_: *mut sys::fid_domain, _: *mut sys::fi_av_attr, into: *mut *mut sys::fid_av,
        _: *mut c_void) -> c_int {
        let ops = leak(sys::fi_ops_av { insert: Some(insert), ..sys::fi_ops_av::UNSUPPORTED });
        open(sys::fid_av { fid: new_fid(sys::FI_CLASS_AV), ops }, into)
    }

    fn insert(_: *mut sys::fid_av, _: *const c_void, _: usize, addr: *mut u64, _: u64,
        _: *mut c_void) -> c_int {
        *addr = STATE.with_borrow_mut(|state| {
            state.addresses += 1;
            state.addresses - 1
        });
        1
    }

    fn cq_open(_: *mut sys::fid_domain, _: *mut sys::fi_cq_attr, into: *mut *mut sys::fid_cq,
        _: *mut c_void) -> c_int {
        let ops = leak(sys::fi_ops_cq { read: Some(cq_read), ..sys::fi_ops_cq::UNSUPPORTED });
        open(sys::fid_cq { fid: new_fid(sys::FI_CLASS_CQ), ops }, into)
    }

    fn cq_read(_: *mut sys::fid_cq, into: *mut c_void, _: usize) -> isize {
        STATE.with_borrow_mut(|state| {
            let Some(flags) = state.entries.pop_front() else {
                return -sys::FI_EAGAIN as isize;
            };
            let entry = &mut *into.cast::<sys::fi_cq_tagged_entry>();
            (entry.op_context, entry.flags) = (state.context as *mut c_void, flags);
            1
        })
    }

    fn register(_: *mut sys::fid, buf: *const c_void, _: usize, _: u64, _: u64, key: u64, _: u64,
        into: *mut *mut sys::fid_mr, _: *mut c_void) -> c_int {
        open(sys::fid_mr { fid: new_fid(sys::FI_CLASS_MR), mem_desc: buf.cast_mut(), key }, into)
    }

    fn register_with(domain: *mut sys::fid, attr: *const sys::fi_mr_attr, flags: u64,
        into: *mut *mut sys::fid_mr) -> c_int {
        let attr = *attr;
        let (buf, len, file) = if flags & sys::FI_MR_DMABUF == 0 {
            ((*attr.mr_iov).iov_base, (*attr.mr_iov).iov_len, None)
        } else {
            let it = &*attr.mr_iov.cast::<sys::fi_mr_dmabuf>();
            (it.base_addr, it.len, std::fs::read_link(format!("/proc/self/fd/{}", it.fd)).ok())
        };
        let attributes = (attr.iface, attr.device, flags, len, file);
        STATE.with_borrow_mut(|state| state.attributes = Some(attributes));
        register(domain, buf, len, attr.access, 0, attr.requested_key, flags, into, null_mut())
    }

    fn endpoint(_: *mut sys::fid_domain, _: *mut sys::fi_info, into: *mut *mut sys::fid_ep,
        _: *mut c_void) -> c_int {
        let endpoint = sys::fid_ep {
            fid: new_fid(sys::FI_CLASS_EP),
            cm: leak(sys::fi_ops_cm { getname: Some(getname), ..sys::fi_ops_cm::UNSUPPORTED }),
            msg: leak(sys::fi_ops_msg {
                recv: Some(recv),
                recvmsg: Some(recvmsg),
                sendv: Some(sendv),
                inject: Some(inject),
                ..sys::fi_ops_msg::UNSUPPORTED
            }),
            rma: leak(sys::fi_ops_rma { inject: Some(write), ..sys::fi_ops_rma::UNSUPPORTED }),
            ..sys::fid_ep::ZERO
        };
        open(endpoint, into)
    }

    fn getname(_: *mut sys::fid, name: *mut c_void, len: *mut usize) -> c_int {
        name.write_bytes(1, 8);
        *len = 8;
        0
    }

    fn recv(_: *mut sys::fid_ep, _: *mut c_void, _: usize, desc: *mut c_void, _: u64,
        _: *mut c_void) -> isize {
        STATE.with_borrow_mut(|state| state.descriptor = desc.addr());
        post()
    }

    fn recvmsg(_: *mut sys::fid_ep, message: *const sys::fi_msg, _: u64) -> isize {
        STATE.with_borrow_mut(|state| state.context = (*message).context.addr());
        post()
    }

    fn inject(_: *mut sys::fid_ep, _: *const c_void, _: usize, _: u64) -> isize { post() }

    fn write(_: *mut sys::fid_ep, _: *const c_void, _: usize, _: u64, _: u64, _: u64) -> isize {
        post()
    }

    fn sendv(_: *mut sys::fid_ep, iov: *const sys::iovec, _: *mut *mut c_void, count: usize, _: u64,
        _: *mut c_void) -> isize {
        STATE.with_borrow_mut(|state| state.vector = Some((iov, count)));
        post()
    }
}
