//! The `fid_nic` of an `fi_info`, which libfabric copies, prints and frees through its table.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::null_mut;

use muslin_sys::*;

use super::object::table;
use super::{given, writable, write_text};
use crate::protocol::Nic;

const DEVICE_FIELDS: [&str; 6] = [
    "name",
    "device_id",
    "device_version",
    "vendor_id",
    "driver",
    "firmware",
];

/// The struct that programs see, and all that it points to.
#[repr(C)]
struct Object {
    head: fid_nic,
    device: fi_device_attr,
    bus: fi_bus_attr,
    link: fi_link_attr,
    strings: Vec<CString>,
    source: Nic,
}

pub fn build(nic: &Nic) -> *mut fid_nic {
    let mut strings = Vec::new();
    let mut keep = |text: Option<&String>| {
        let text = text.and_then(|text| CString::new(text.as_str()).ok());
        let pointer = text
            .as_ref()
            .map_or(null_mut(), |text| text.as_ptr().cast_mut());
        strings.extend(text);
        pointer
    };
    let [name, device_id, device_version, vendor_id, driver, firmware] =
        std::array::from_fn(|index| keep(nic.device.get(index).and_then(Option::as_ref)));
    let device = fi_device_attr {
        name,
        device_id,
        device_version,
        vendor_id,
        driver,
        firmware,
    };
    let bus = match nic.pci.as_ref().map(|(domain, rest)| (*domain, &rest[..])) {
        Some((domain_id, &[bus_id, device_id, function_id])) => fi_bus_attr {
            bus_type: FI_BUS_PCI,
            attr: fi_pci_attr {
                domain_id,
                bus_id,
                device_id,
                function_id,
            },
        },
        _ => fi_bus_attr::ZERO,
    };
    let link = fi_link_attr {
        address: keep(nic.address.as_ref()),
        mtu: nic.mtu,
        speed: nic.speed,
        state: FI_LINK_UP,
        network_type: keep(nic.network_type.as_ref()),
    };
    let (head, source) = (fid_nic::ZERO, nic.clone());
    let object = Box::leak(Box::new(Object {
        head,
        device,
        bus,
        link,
        strings,
        source,
    }));
    object.head = fid_nic {
        fid: fid {
            fclass: FI_CLASS_NIC,
            context: null_mut(),
            ops: table(&OPS),
        },
        device_attr: &raw mut object.device,
        bus_attr: &raw mut object.bus,
        link_attr: &raw mut object.link,
        prov_attr: null_mut(),
    };
    std::ptr::from_mut(object).cast()
}

/// The lines of `fi_info -v`.
fn describe(it: &Object) -> String {
    let mut text = String::new();
    let mut line =
        |depth: usize, line: String| text += &format!("{}{line}\n", "    ".repeat(depth));
    let or_null = |text: &Option<String>| text.clone().unwrap_or_else(|| "(null)".into());
    line(1, "nic:".into());
    line(2, "fi_device_attr:".into());
    for (name, value) in DEVICE_FIELDS.iter().zip(&it.source.device) {
        line(3, format!("{name}: {}", or_null(value)));
    }
    line(2, "fi_bus_attr:".into());
    if it.bus.bus_type == FI_BUS_PCI {
        line(3, "bus_type: FI_BUS_PCI".into());
        line(3, "fi_pci_attr:".into());
        line(4, format!("domain_id: {}", it.bus.attr.domain_id));
        line(4, format!("bus_id: {}", it.bus.attr.bus_id));
        line(4, format!("device_id: {}", it.bus.attr.device_id));
        line(4, format!("function_id: {}", it.bus.attr.function_id));
    } else {
        line(3, "bus_type: FI_BUS_UNKNOWN".into());
    }
    line(2, "fi_link_attr:".into());
    line(3, format!("address: {}", or_null(&it.source.address)));
    line(3, format!("mtu: {}", it.link.mtu));
    line(3, format!("speed: {}", it.link.speed));
    line(3, "state: FI_LINK_UP".into());
    line(
        3,
        format!("network_type: {}", or_null(&it.source.network_type)),
    );
    text
}

entry_points! {
    fn close(nic: *mut fid) -> c_int {
        drop(Box::from_raw(nic.cast::<Object>()));
        Ok(0)
    }

    fn control(nic: *mut fid, command: c_int, copy: *mut c_void) -> c_int {
        if command != FI_DUP {
            return Err(FI_ENOSYS);
        }
        *writable(copy.cast())? = build(&given(nic.cast::<Object>())?.source);
        Ok(0)
    }

    // The text goes behind what the buffer already holds.
    fn append_text(nic: *const fid, buffer: *mut c_char, room: usize) -> c_int {
        let used = CStr::from_ptr(given(buffer)?).count_bytes();
        write_text(&describe(given(nic.cast())?), buffer.add(used), room.saturating_sub(used));
        Ok(0)
    }
}

static OPS: fi_ops = fi_ops {
    close: Some(close),
    control: Some(control),
    tostr: Some(append_text),
    ..fi_ops::UNSUPPORTED
};
