//! `fid_nic`, from `fabric.h`

use std::ffi::{c_char, c_void};

use crate::fid;

structs! {
    fi_device_attr {
        name: *mut c_char, device_id: *mut c_char, device_version: *mut c_char,
        vendor_id: *mut c_char, driver: *mut c_char, firmware: *mut c_char,
    }
    fi_pci_attr { domain_id: u16, bus_id: u8, device_id: u8, function_id: u8 }
    fi_bus_attr { bus_type: u32, attr: fi_pci_attr }
    fi_link_attr {
        address: *mut c_char, mtu: usize, speed: usize, state: u32, network_type: *mut c_char,
    }
    fid_nic {
        fid: fid, device_attr: *mut fi_device_attr, bus_attr: *mut fi_bus_attr,
        link_attr: *mut fi_link_attr, prov_attr: *mut c_void,
    }
}
