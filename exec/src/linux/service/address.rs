//! An endpoint's address, and the bytes and text that stand for it in each `addr_format`.
//!
//! Every host has a made-up IP address and every endpoint a port on it. A format with no IP address
//! in it holds the host's number and the port in the fields that its provider has. Where
//! hosts have several NICs, each NIC is a *node*, which counts as a host here and in `names`.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;

use muslin_provider::protocol::{AF_IB, AF_INET, AF_INET6, fixed_name_len};
use muslin_transport::AddrFormat;

/// Both are from the blocks that are reserved for benchmarks, so that they are no real host's.
const FIRST_HOST: u32 = Ipv4Addr::new(198, 18, 0, 1).to_bits();
const FIRST_HOST_V6: u128 = Ipv6Addr::new(0x2001, 2, 0, 0, 0, 0, 0, 1).to_bits();
const MOST_HOSTS: usize = (1 << 17) - 2;
/// The networks of those blocks, as libfabric prints them.
pub const NETWORK: &str = "198.18.0.0/15";
pub const NETWORK_V6: &str = "2001:2::/48";
/// The address of a host that is known only by a name.
pub const NAMED_HOST: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 19, 255, 254));

/// `FI_ADDR_CXI` has a process id of nine bits, of which the highest stands for any.
const ANY_PID: u16 = 511;
/// `RDMA_PS_IB`, the port space in an InfiniBand service id.
const IB_PORT_SPACE: u64 = 0x13f;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Address {
    /// Port 0 stands for any.
    Ip(SocketAddr),
    /// A name of a provider whose names are text, with its prefix.
    Text(String),
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

pub fn ip_of(host: usize, is_v6: bool) -> IpAddr {
    match is_v6 {
        false => Ipv4Addr::from_bits(FIRST_HOST.wrapping_add(host as u32)).into(),
        true => Ipv6Addr::from_bits(FIRST_HOST_V6 + host as u128).into(),
    }
}

/// The simulated host that an IP address would belong to.
pub fn host_of(ip: IpAddr) -> Option<usize> {
    let offset = match ip {
        IpAddr::V4(ip) => ip.to_bits().checked_sub(FIRST_HOST)?.into(),
        IpAddr::V6(ip) => ip.to_bits().checked_sub(FIRST_HOST_V6)?,
    };
    (offset < MOST_HOSTS as u128).then_some(offset as usize)
}

/// An `addr_format`. One that is unspecified is any `sockaddr`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format(pub AddrFormat);

impl Format {
    pub fn from_raw(raw: u32) -> Self {
        Self(AddrFormat::from_raw(raw).unwrap_or(AddrFormat::Sockaddr))
    }

    pub fn is_sockaddr(self) -> bool {
        use AddrFormat::{Sockaddr, SockaddrIb, SockaddrIn, SockaddrIn6, SockaddrIp};
        [Sockaddr, SockaddrIn, SockaddrIn6, SockaddrIb, SockaddrIp].contains(&self.0)
    }

    pub fn is_v6(self) -> bool {
        matches!(self.0, AddrFormat::SockaddrIn6 | AddrFormat::SockaddrIb)
    }

    /// The ports that are handed out to endpoints that ask for none.
    pub fn free_ports(self) -> RangeInclusive<u16> {
        match self.0 {
            AddrFormat::Cxi => 1..=ANY_PID,
            _ => 32768..=u16::MAX,
        }
    }

    /// The port for a service that is a number, if the format can hold that number.
    pub fn port_of(self, service: u16) -> Option<u16> {
        match self.0 {
            AddrFormat::Cxi => (service < ANY_PID).then(|| service + 1),
            _ => Some(service),
        }
    }

    pub fn encode(self, address: &Address) -> Vec<u8> {
        let address = match address {
            Address::Text(text) => return [text.as_bytes(), &[0]].concat(),
            Address::Ip(address) => *address,
        };
        let (node, port) = (
            host_of(address.ip()).map_or(0, |host| host as u32 + 1),
            address.port(),
        );
        let mut bytes = match self.0 {
            AddrFormat::Str => return self.encode(&Address::Text(spell_sockaddr(address))),
            AddrFormat::SockaddrIb => sockaddr_ib(address),
            _ if self.is_sockaddr() => return sockaddr(address),
            AddrFormat::Cxi => {
                let pid = port.checked_sub(1).unwrap_or(ANY_PID) & ANY_PID;
                (node << 9 | u32::from(pid)).to_le_bytes().into()
            }
            AddrFormat::Gni => [node, port.into()].map(u32::to_le_bytes).concat(),
            AddrFormat::Efa => [&link_local(node).octets()[..], &port.to_le_bytes()].concat(),
            _ => (u64::from(node) << 16 | u64::from(port))
                .to_le_bytes()
                .into(),
        };
        bytes.resize(fixed_name_len(self.0 as u32).unwrap_or(bytes.len()), 0);
        bytes
    }

    pub fn decode(self, bytes: &[u8]) -> Option<Address> {
        let word = |at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
        let (node, port) = match self.0 {
            AddrFormat::Str => return from_text(bytes),
            _ if self.is_sockaddr() => return from_sockaddr(bytes).map(Address::Ip),
            AddrFormat::Cxi => {
                let pid = word(0)? as u16 & ANY_PID;
                (word(0)? >> 9 & 0xf_ffff, (pid + 1) & ANY_PID)
            }
            AddrFormat::Gni => (word(0)?, word(4)? as u16),
            AddrFormat::Efa => (word(12)?.swap_bytes(), word(16)? as u16),
            _ => (word(2)?, word(0)? as u16),
        };
        let host = node.checked_sub(1).map(|host| host as usize);
        let ip = host.map_or(NAMED_HOST, |host| ip_of(host, false));
        Some(Address::Ip((ip, port).into()))
    }

    /// What `fi_av_straddr` gives.
    pub fn spell(self, bytes: &[u8]) -> Option<String> {
        let address = match self.decode(bytes)? {
            Address::Text(text) => return Some(text),
            Address::Ip(address) => address,
        };
        let word = |at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
        Some(match self.0 {
            AddrFormat::SockaddrIb => {
                format!(
                    "fi_sockaddr_ib://[{}]:0xffff:{IB_PORT_SPACE:#x}:0x0",
                    address.ip()
                )
            }
            AddrFormat::Str => spell_sockaddr(address),
            _ if self.is_sockaddr() => spell_sockaddr(address),
            AddrFormat::Cxi => format!("fi_addr_cxi://{:#010x}", word(0)?),
            AddrFormat::Gni => format!(
                "0001:{:#010x}:{:#010x}:00:0x000000:0x00000000:00",
                word(0)?,
                word(4)?
            ),
            AddrFormat::Efa => {
                let gid = Ipv6Addr::from(*bytes.first_chunk::<16>()?);
                format!("fi_addr_efa://[{gid}]:{}:{}", address.port(), word(20)?)
            }
            other => {
                let id = u64::from_le_bytes(*bytes.first_chunk()?);
                format!("{}://{id:x}:0", other.to_string().to_lowercase())
            }
        })
    }

    /// What `link_attr->address` is on a host.
    pub fn link_address(self, host: usize) -> String {
        match self.0 {
            AddrFormat::Efa => format!("EFA-{}", link_local(host as u32 + 1)),
            _ => format!("{:#x}", host + 1),
        }
    }
}

fn link_local(node: u32) -> Ipv6Addr {
    Ipv6Addr::from_bits(0xfe80 << 112 | u128::from(node))
}

fn spell_sockaddr(address: SocketAddr) -> String {
    let family = if address.is_ipv6() { "in6" } else { "in" };
    format!("fi_sockaddr_{family}://{address}")
}

fn from_text(bytes: &[u8]) -> Option<Address> {
    let text = String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next()?);
    let rest = text
        .strip_prefix("fi_sockaddr")
        .and_then(|it| it.split_once("://"));
    match rest.and_then(|(_, address)| address.parse().ok()) {
        Some(address) => Some(Address::Ip(address)),
        None => (!text.is_empty()).then(|| Address::Text(text.into())),
    }
}

fn sockaddr(address: SocketAddr) -> Vec<u8> {
    let port = address.port().to_be_bytes();
    match address.ip() {
        IpAddr::V4(ip) => [&AF_INET.to_ne_bytes()[..], &port, &ip.octets(), &[0; 8]].concat(),
        IpAddr::V6(ip) => [
            &AF_INET6.to_ne_bytes()[..],
            &port,
            &[0; 4],
            &ip.octets(),
            &[0; 4],
        ]
        .concat(),
    }
}

/// The family, the partition key, the GID, and a service id whose low bits are the port.
fn sockaddr_ib(address: SocketAddr) -> Vec<u8> {
    let gid = match address.ip() {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    };
    let service = (IB_PORT_SPACE << 16 | u64::from(address.port())).to_be_bytes();
    let head = [&AF_IB.to_ne_bytes()[..], &[0xff; 2], &[0; 4]].concat();
    [&head[..], &gid.octets(), &service].concat()
}

fn from_sockaddr(bytes: &[u8]) -> Option<SocketAddr> {
    let port = |at: usize| Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
    let v6 = || Some(IpAddr::from(*bytes.get(8..)?.first_chunk::<16>()?).to_canonical());
    let (ip, port) = match u16::from_ne_bytes(*bytes.first_chunk()?) {
        AF_INET => (IpAddr::from(*bytes.get(4..)?.first_chunk::<4>()?), port(2)?),
        AF_INET6 => (v6()?, port(2)?),
        AF_IB => (v6()?, port(30)?),
        _ => return None,
    };
    Some((ip, port).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_format_gives_back_the_address_that_it_was_given() {
        for format in AddrFormat::ALL.iter().copied().map(Format) {
            for (host, port) in [(0, 0), (0, 1), (70_000, *format.free_ports().end())] {
                let address = Address::Ip((ip_of(host, format.is_v6()), port).into());
                let bytes = format.encode(&address);
                assert_eq!(format.decode(&bytes), Some(address), "{format:?}");
                assert!(format.spell(&bytes).is_some(), "{format:?}");
                assert_eq!(format.decode(&[]), None, "{format:?}");
            }
        }
    }

    #[test]
    fn names_are_spelled_as_libfabric_spells_them() {
        let spelled = |format, port| {
            let format = Format(format);
            let address = Address::Ip((ip_of(2, format.is_v6()), port).into());
            format.spell(&format.encode(&address)).unwrap()
        };
        assert_eq!(spelled(AddrFormat::Cxi, 0), "fi_addr_cxi://0x000007ff");
        assert_eq!(spelled(AddrFormat::Cxi, 6), "fi_addr_cxi://0x00000605");
        assert_eq!(spelled(AddrFormat::Efa, 7), "fi_addr_efa://[fe80::3]:7:0");
        assert_eq!(
            spelled(AddrFormat::SockaddrIn6, 7),
            "fi_sockaddr_in6://[2001:2::3]:7"
        );
    }
}
