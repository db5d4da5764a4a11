//! IP addresses in their C form, and the numbers of the simulated interfaces.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use muslin_verbs::errno::{EAFNOSUPPORT, EINVAL};

use super::client::Result;
use crate::protocol::{AF_INET, AF_INET6};

/// `sockaddr_storage`
pub type Storage = [u8; 128];

/// Above any real interface's.
pub fn interface_index(adapter: usize) -> u32 {
    30_000 + adapter as u32
}

/// # Safety
/// `address` is null, or a whole address of its family.
pub unsafe fn decode(address: *const u8) -> Result<SocketAddr> {
    if address.is_null() {
        return Err(EINVAL);
    }
    // SAFETY: the caller's promise.
    unsafe {
        let [family, port] = address.cast::<[u16; 2]>().read_unaligned();
        match family {
            AF_INET => Ok((
                Ipv4Addr::from(*address.add(4).cast::<[u8; 4]>()),
                u16::from_be(port),
            )
                .into()),
            AF_INET6 => Ok((
                Ipv6Addr::from(*address.add(8).cast::<[u8; 16]>()),
                u16::from_be(port),
            )
                .into()),
            _ => Err(EAFNOSUPPORT),
        }
    }
}

pub fn encode(address: SocketAddr) -> Vec<u8> {
    let port = address.port().to_be_bytes();
    match address {
        SocketAddr::V4(it) => [
            &AF_INET.to_ne_bytes()[..],
            &port,
            &it.ip().octets(),
            &[0; 8],
        ]
        .concat(),
        SocketAddr::V6(it) => [
            &AF_INET6.to_ne_bytes()[..],
            &port,
            &[0; 4],
            &it.ip().octets(),
            &[0; 4],
        ]
        .concat(),
    }
}

pub fn stored(address: Option<SocketAddr>) -> Storage {
    let bytes = address.map(encode).unwrap_or_default();
    std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))
}
