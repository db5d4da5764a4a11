//! The `fid_nic` of an `fi_info`, which libfabric copies, prints and frees through its table.
//!
//! A utility provider copies one by itself, and keeps the table. So each part is a block of the C
//! heap, as in libfabric's own.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;

use muslin_sys::*;

use super::object::table;
use super::{given, writable, write_text};
use crate::os;
use crate::protocol::Nic;

const DEVICE_FIELDS: [&str; 6] = [
    "name",
    "device_id",
    "device_version",
    "vendor_id",
    "driver",
    "firmware",
];

fn device_texts(it: &fi_device_attr) -> [*mut c_char; 6] {
    [
        it.name,
        it.device_id,
        it.device_version,
        it.vendor_id,
        it.driver,
        it.firmware,
    ]
}

fn on_c_heap<T>(value: T) -> *mut T {
    let block = os::on_c_heap(&vec![0; size_of::<T>()]).cast::<T>();
    if !block.is_null() {
        // SAFETY: the block is large enough, and aligned for any C type.
        unsafe { block.write(value) };
    }
    block
}

pub fn build(nic: &Nic) -> *mut fid_nic {
    let copy =
        |text: Option<&String>| text.map_or(null_mut(), |it| os::on_c_heap(it.as_bytes()).cast());
    let [name, device_id, device_version, vendor_id, driver, firmware] =
        std::array::from_fn(|index| copy(nic.device.get(index).and_then(Option::as_ref)));
    on_c_heap(fid_nic {
        fid: fid {
            fclass: FI_CLASS_NIC,
            context: null_mut(),
            ops: table(&OPS),
        },
        device_attr: on_c_heap(fi_device_attr {
            name,
            device_id,
            device_version,
            vendor_id,
            driver,
            firmware,
        }),
        // The bus is unknown. MPICH looks a PCI address up on this machine, and crashes if no device
        // is there.
        bus_attr: on_c_heap(fi_bus_attr::ZERO),
        link_attr: on_c_heap(fi_link_attr {
            address: copy(nic.address.as_ref()),
            mtu: nic.mtu,
            speed: nic.speed,
            state: FI_LINK_UP,
            network_type: copy(nic.network_type.as_ref()),
        }),
        prov_attr: null_mut(),
    })
}

/// # Safety
/// Each pointer in `nic` is null or valid.
unsafe fn read(nic: &fid_nic) -> Nic {
    // SAFETY: the caller's promise.
    unsafe {
        let text =
            |it: *mut c_char| Some(CStr::from_ptr(it.as_ref()?).to_string_lossy().into_owned());
        let device = nic.device_attr.as_ref().unwrap_or(&fi_device_attr::ZERO);
        let link = nic.link_attr.as_ref().unwrap_or(&fi_link_attr::ZERO);
        Nic {
            device: device_texts(device).map(text).into(),
            address: text(link.address),
            mtu: link.mtu,
            speed: link.speed,
            network_type: text(link.network_type),
        }
    }
}

/// The lines of `fi_info -v`.
fn describe(it: &Nic) -> String {
    let mut text = String::new();
    let mut line =
        |depth: usize, line: String| text += &format!("{}{line}\n", "    ".repeat(depth));
    let or_null = |text: &Option<String>| text.clone().unwrap_or_else(|| "(null)".into());
    line(1, "nic:".into());
    line(2, "fi_device_attr:".into());
    for (name, value) in DEVICE_FIELDS.iter().zip(&it.device) {
        line(3, format!("{name}: {}", or_null(value)));
    }
    line(2, "fi_bus_attr:".into());
    line(3, "bus_type: FI_BUS_UNKNOWN".into());
    line(2, "fi_link_attr:".into());
    line(3, format!("address: {}", or_null(&it.address)));
    line(3, format!("mtu: {}", it.mtu));
    line(3, format!("speed: {}", it.speed));
    line(3, "state: FI_LINK_UP".into());
    line(3, format!("network_type: {}", or_null(&it.network_type)));
    text
}

entry_points! {
    fn close(nic: *mut fid) -> c_int {
        let it = given(nic.cast::<fid_nic>())?;
        let device = it.device_attr.as_ref().map(device_texts);
        let link = it.link_attr.as_ref().map(|it| [it.address, it.network_type]);
        for text in device.into_iter().flatten().chain(link.into_iter().flatten()) {
            os::free(text.cast());
        }
        for part in [it.device_attr.cast(), it.bus_attr.cast(), it.link_attr.cast(), nic.cast()] {
            os::free(part);
        }
        Ok(0)
    }

    fn control(nic: *mut fid, command: c_int, copy: *mut c_void) -> c_int {
        if command != FI_DUP {
            return Err(FI_ENOSYS);
        }
        *writable(copy.cast())? = build(&read(given(nic.cast())?));
        Ok(0)
    }

    // The text goes behind what the buffer already holds.
    fn append_text(nic: *const fid, buffer: *mut c_char, room: usize) -> c_int {
        let used = CStr::from_ptr(given(buffer)?).count_bytes();
        let text = describe(&read(given(nic.cast())?));
        write_text(&text, buffer.add(used), room.saturating_sub(used));
        Ok(0)
    }
}

static OPS: fi_ops = fi_ops {
    close: Some(close),
    control: Some(control),
    tostr: Some(append_text),
    ..fi_ops::UNSUPPORTED
};
