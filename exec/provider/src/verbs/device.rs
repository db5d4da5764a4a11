//! Listing adapters, and asking about one.

use std::ffi::{CString, c_char, c_int};
use std::sync::OnceLock;

use muslin_verbs::errno::{EINVAL, ENODATA, ENOENT};
use muslin_verbs::{Call, DeviceAttr, Gid, Handle, Listing, PortAttr, Reply, gid_type};

use super::client::{Result, ask_for, handle_of, object, or_errno, or_minus_one, or_null};
use crate::os;
use crate::protocol::FOLDER_VARIABLE;

const DEFAULT_PKEY: u16 = 0xffff;

/// `ibv_device`
#[repr(C)]
pub struct Device {
    ops: [usize; 2],
    node_type: u32,
    transport_type: u32,
    name: [u8; 64],
    dev_name: [u8; 64],
    dev_path: [u8; 256],
    ibdev_path: [u8; 256],
    /// libmlx5 reads rdma-core's private fields here, to see whether the device is its own.
    private: [usize; 16],
    pub index: usize,
    pub listing: Listing,
}

/// `ibv_context`
#[repr(C)]
pub struct Context {
    pub device: &'static Device,
    pub ops: [usize; 32],
    pub cmd_fd: c_int,
    pub async_fd: c_int,
    pub num_comp_vectors: u32,
    pub mutex: std::cell::UnsafeCell<[u64; 5]>,
    pub abi_compat: usize,
    pub handle: Handle,
}

object!(Context is Context);

/// `ibv_gid_entry`
#[repr(C)]
struct GidEntry {
    gid: Gid,
    gid_index: u32,
    port_num: u32,
    gid_type: u32,
    ndev_ifindex: u32,
}

static DEVICES: OnceLock<Vec<Device>> = OnceLock::new();

fn c_text<const N: usize>(text: &str) -> [u8; N] {
    std::array::from_fn(|index| {
        text.as_bytes()
            .get(index)
            .copied()
            .filter(|_| index + 1 < N)
            .unwrap_or(0)
    })
}

/// The folder that stands for /sys.
fn sysfs() -> String {
    std::env::var(FOLDER_VARIABLE).unwrap_or_default() + "/sys"
}

/// The adapters, if the process has listed them.
pub fn listed() -> &'static [Device] {
    DEVICES.get().map_or(&[], Vec::as_slice)
}

pub fn list() -> Result<&'static [Device]> {
    const CHANNEL_ADAPTER: u32 = 1;
    if let Some(devices) = DEVICES.get() {
        return Ok(devices);
    }
    let device = |(index, listing): (usize, Listing)| {
        // efa's node and transport are both "unspecified".
        let (node_type, transport_type) = if listing.is_efa {
            (7, 4)
        } else {
            (CHANNEL_ADAPTER, 0)
        };
        Device {
            ops: [0; 2],
            node_type,
            transport_type,
            name: c_text(&listing.name),
            dev_name: c_text(&format!("uverbs{index}")),
            dev_path: c_text(&format!("{}/class/infiniband_verbs/uverbs{index}", sysfs())),
            ibdev_path: c_text(&format!("{}/class/infiniband/{}", sysfs(), listing.name)),
            private: [0; 16],
            index,
            listing,
        }
    };
    let adapters = ask_for!(Call::List, Reply::Listings { adapters } => adapters)?;
    crate::adapter_files::note_listed();
    Ok(DEVICES.get_or_init(|| adapters.into_iter().enumerate().map(device).collect()))
}

/// A list that ends with a null, and that C can free.
pub fn c_list<T>(
    items: impl Iterator<Item = *const T>,
    count: Option<&mut c_int>,
) -> *mut *const T {
    let bytes: Vec<_> = items
        .map(<*const T>::expose_provenance)
        .chain([0])
        .flat_map(usize::to_ne_bytes)
        .collect();
    if let Some(count) = count {
        *count = (bytes.len() / size_of::<usize>() - 1) as c_int;
    }
    os::on_c_heap(&bytes).cast()
}

#[unsafe(no_mangle)]
extern "C" fn muslin_ibv_get_device_list(count: Option<&mut c_int>) -> *mut *const Device {
    or_null(|| Ok(c_list(list()?.iter().map(std::ptr::from_ref), count)))
}

#[unsafe(no_mangle)]
extern "C" fn muslin_ibv_get_device_name(device: Option<&Device>) -> *const u8 {
    device.map_or(std::ptr::null(), |it| it.name.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn muslin_ibv_get_device_guid(device: Option<&Device>) -> u64 {
    device.map_or(0, |it| it.listing.guid.to_be())
}

/// The kernel has no index for it. UCX would ask the kernel about one.
#[unsafe(no_mangle)]
extern "C" fn muslin_ibv_get_device_index() -> c_int {
    -1
}

#[unsafe(no_mangle)]
extern "C" fn muslin_ibv_get_sysfs_path() -> *const c_char {
    static PATH: OnceLock<CString> = OnceLock::new();
    PATH.get_or_init(|| CString::new(sysfs()).unwrap_or_default())
        .as_ptr()
}

/// `ibv_device_attr`
#[repr(C)]
pub struct Attributes {
    fw_ver: [u8; 64],
    rest: DeviceAttr,
}

fn attributes(context: Option<&Context>) -> Result<Attributes> {
    let call = Call::QueryDevice {
        context: handle_of(context),
    };
    ask_for!(call, Reply::Device { attr, firmware } => Attributes { fw_ver: c_text(&firmware), rest: *attr })
}

#[unsafe(no_mangle)]
pub extern "C" fn muslin_ibv_query_device(
    context: Option<&Context>,
    attr: Option<&mut Attributes>,
) -> c_int {
    or_errno(|| attributes(context).and_then(|it| attr.map(|attr| *attr = it).ok_or(EINVAL)))
}

/// Fills `size` bytes of an `ibv_device_attr_ex`. The adapter has none of its extensions.
pub unsafe extern "C" fn query_device_ex(
    context: Option<&Context>,
    input: Option<&u32>,
    attr: *mut u8,
    size: usize,
) -> c_int {
    const DEVICE_CAP_FLAGS_EX: usize = 280;
    const PHYS_PORT_CNT_EX: usize = 396;
    or_errno(|| {
        if attr.is_null() || size < size_of::<Attributes>() || input.is_some_and(|mask| *mask != 0)
        {
            return Err(EINVAL);
        }
        let whole = attributes(context)?;
        let repeated = [
            (DEVICE_CAP_FLAGS_EX, whole.rest.device_cap_flags),
            (PHYS_PORT_CNT_EX, 1),
        ];
        // SAFETY: the program has `size` bytes there.
        unsafe {
            attr.write_bytes(0, size);
            attr.cast::<Attributes>().write(whole);
            for (offset, value) in repeated.into_iter().filter(|it| it.0 + 4 <= size) {
                attr.add(offset).cast::<u32>().write(value);
            }
        }
        Ok(())
    })
}

fn port(context: Option<&Context>, port: u32) -> Result<PortAttr> {
    ask_for!(Call::QueryPort { context: handle_of(context), port }, Reply::Port { attr } => attr)
}

#[unsafe(no_mangle)]
pub extern "C" fn muslin_ibv_query_port(
    context: Option<&Context>,
    number: u8,
    attr: Option<&mut PortAttr>,
) -> c_int {
    or_errno(|| {
        port(context, number.into()).and_then(|it| attr.map(|attr| *attr = it).ok_or(EINVAL))
    })
}

fn gid_entry(context: Option<&Context>, port: u32, index: u32) -> Result<GidEntry> {
    let (gid, kind) = ask_for!(Call::QueryGid { context: handle_of(context), port, index }, Reply::Gid { gid, kind } => (gid, kind))?;
    let interface = context
        .filter(|_| kind != gid_type::IB)
        .map(|it| super::sockaddr::interface_index(it.device.index));
    Ok(GidEntry {
        gid,
        gid_index: index,
        port_num: port,
        gid_type: kind,
        ndev_ifindex: interface.unwrap_or(0),
    })
}

/// The entries of the port's table that are in use. They come first.
fn gid_table(context: Option<&Context>, port: u32) -> Result<Vec<GidEntry>> {
    let entries = (0..).map(|index| gid_entry(context, port, index));
    entries
        .take_while(|it| !it.as_ref().is_ok_and(|it| it.gid == [0; 16]))
        .collect()
}

/// Where a GID is in the port's table.
pub fn gid_index(context: Option<&Context>, port: u8, gid: Gid) -> Result<u8> {
    gid_table(context, port.into())?
        .iter()
        .position(|it| it.gid == gid)
        .map(|it| it as u8)
        .ok_or(ENOENT)
}

#[unsafe(no_mangle)]
extern "C" fn muslin_ibv_query_gid(
    context: Option<&Context>,
    port: u8,
    index: u32,
    gid: Option<&mut Gid>,
) -> c_int {
    or_minus_one(|| {
        gid_entry(context, port.into(), index)
            .and_then(|it| gid.map(|gid| *gid = it.gid).ok_or(EINVAL))
    })
}

/// Its types are sysfs's, in which 1 is RoCE v2.
#[unsafe(no_mangle)]
extern "C" fn muslin_ibv_query_gid_type(
    context: Option<&Context>,
    port: u8,
    index: u32,
    kind: &mut u32,
) -> c_int {
    or_minus_one(|| {
        gid_entry(context, port.into(), index)
            .map(|it| *kind = (it.gid_type == gid_type::ROCE_V2).into())
    })
}

#[unsafe(export_name = "muslin__ibv_query_gid_ex")]
extern "C" fn query_gid_ex(
    context: Option<&Context>,
    port: u32,
    index: u32,
    entry: Option<&mut GidEntry>,
    flags: u32,
) -> c_int {
    or_errno(|| {
        let (found, entry) = (
            gid_entry(context, port, index)?,
            entry.filter(|_| flags == 0).ok_or(EINVAL)?,
        );
        (found.gid != [0; 16])
            .then(|| *entry = found)
            .ok_or(ENODATA)
    })
}

#[unsafe(export_name = "muslin__ibv_query_gid_table")]
unsafe extern "C" fn query_gid_table(
    context: Option<&Context>,
    entries: *mut GidEntry,
    room: usize,
    flags: u32,
    size: usize,
) -> isize {
    match gid_table(context, 1) {
        Ok(table)
            if table.len() <= room
                && flags == 0
                && size == size_of::<GidEntry>()
                && !entries.is_null() =>
        {
            // SAFETY: the program has room for so many.
            unsafe { entries.copy_from(table.as_ptr(), table.len()) };
            table.len() as isize
        }
        other => -other.err().unwrap_or(EINVAL) as isize,
    }
}

#[unsafe(no_mangle)]
extern "C" fn muslin_ibv_query_pkey(
    _: usize,
    port: u8,
    index: c_int,
    pkey: Option<&mut u16>,
) -> c_int {
    or_minus_one(|| {
        pkey.filter(|_| (port, index) == (1, 0))
            .map(|it| *it = DEFAULT_PKEY)
            .ok_or(EINVAL)
    })
}

#[unsafe(no_mangle)]
extern "C" fn muslin_ibv_get_pkey_index(_: usize, port: u8, pkey: u16) -> c_int {
    or_minus_one(|| {
        ((port, pkey) == (1, DEFAULT_PKEY))
            .then_some(())
            .ok_or(ENOENT)
    })
}

/// `IBV_FORK_UNNEEDED`: registered pages stay the parent's, as since Linux 5.12.
#[unsafe(no_mangle)]
extern "C" fn muslin_ibv_is_fork_initialized() -> c_int {
    2
}
