//! An adapter's addresses, and the state of its one port.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use muslin_models::device::{Device, LinkLayer, MOST_ADAPTERS};
use muslin_verbs::{Gid, Handle};

use crate::base::Time;

/// 198.18.0.0/15 is set aside for benchmarks, so no real network routes it: RFC 2544.
const FIRST_IP: u32 = Ipv4Addr::new(198, 18, 0, 0).to_bits();
/// The addresses of all hosts' adapters of one index form a subnet of this size.
const SUBNET: u32 = 1 << 13;
const FIRST_GUID: u64 = 0x0200_00ff_fe00_0000;
const LINK_LOCAL: u128 = 0xfe80 << 112;

/// Whether an IP address is one that only simulated hosts have.
pub fn is_adapter_address(ip: IpAddr) -> bool {
    matches!(ip.to_canonical(), IpAddr::V4(ip) if ip.to_bits().wrapping_sub(FIRST_IP) < SUBNET * MOST_ADAPTERS as u32)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Adapter {
    pub host: u32,
    /// Its place among its host's adapters.
    pub index: u32,
}

impl Adapter {
    /// Whether a host's adapters can have addresses.
    pub fn fits(host: u32, device: &Device) -> bool {
        const FIRST_MULTICAST_LID: usize = 0xc000;
        host < SUBNET - 2 && (host as usize + 1) * device.count < FIRST_MULTICAST_LID
    }

    fn number(self) -> u32 {
        self.index * SUBNET + self.host + 1
    }

    fn numbered(number: u128) -> Option<Self> {
        let number = u32::try_from(number).ok()?.checked_sub(1)?;
        Some(Self {
            host: number % SUBNET,
            index: number / SUBNET,
        })
    }

    /// Its place among all the job's adapters.
    pub fn ordinal(self, device: &Device) -> usize {
        self.host as usize * device.count + self.index as usize
    }

    pub fn guid(self) -> u64 {
        FIRST_GUID + u64::from(self.number())
    }

    pub fn ip(self) -> Ipv4Addr {
        Ipv4Addr::from_bits(FIRST_IP + self.number())
    }

    /// Only InfiniBand has LIDs.
    pub fn lid(self, device: &Device) -> u16 {
        match device.identity.link_layer {
            LinkLayer::Infiniband => self.ordinal(device) as u16 + 1,
            _ => 0,
        }
    }

    /// How many entries of a port's table hold a GID.
    pub fn gid_count(device: &Device) -> u32 {
        match device.identity.link_layer {
            LinkLayer::Ethernet if device.identity.has_roce_v1 => 4,
            LinkLayer::Ethernet => 2,
            _ => 1,
        }
    }

    /// The first GID is link-local. On Ethernet the last is the IP address.
    pub fn gid(self, device: &Device, index: u32) -> Option<Gid> {
        match (
            index / Self::gid_count(device).div_ceil(2),
            device.identity.link_layer,
        ) {
            (0, _) => Some((LINK_LOCAL | u128::from(self.guid())).to_be_bytes()),
            (1, LinkLayer::Ethernet) => Some(self.ip().to_ipv6_mapped().octets()),
            _ => None,
        }
    }

    /// The adapter that would have this GID, if its host exists.
    pub fn with_gid(gid: Gid, device: &Device) -> Option<Self> {
        let firsts = [
            LINK_LOCAL | u128::from(FIRST_GUID),
            Ipv4Addr::from_bits(FIRST_IP).to_ipv6_mapped().to_bits(),
        ];
        let mut candidates = firsts
            .into_iter()
            .filter_map(|first| Self::numbered(u128::from_be_bytes(gid).checked_sub(first)?));
        candidates.find(|it| {
            (it.index as usize) < device.count
                && (0..Self::gid_count(device)).any(|index| it.gid(device, index) == Some(gid))
        })
    }

    pub fn with_lid(lid: u16, device: &Device) -> Option<Self> {
        let (ordinal, count) = (u32::from(lid.checked_sub(1)?), device.count as u32);
        Some(Self {
            host: ordinal / count,
            index: ordinal % count,
        })
    }

    pub fn with_ip(ip: IpAddr, device: &Device) -> Option<Self> {
        let IpAddr::V4(ip) = ip.to_canonical() else {
            return None;
        };
        Self::numbered(ip.to_bits().checked_sub(FIRST_IP)?.into())
            .filter(|it| (it.index as usize) < device.count)
    }
}

#[derive(Default)]
struct Port {
    qps_made: u32,
    keys_made: u32,
    /// How many objects of each kind it holds, by the name of the limit on them.
    counts: BTreeMap<&'static str, u64>,
}

#[derive(Default)]
pub struct Ports {
    ports: BTreeMap<Adapter, Port>,
    /// By host, until when its links are down.
    down_until: BTreeMap<u32, Time>,
    last_ip_port: u16,
}

impl Ports {
    /// Counts one more object against a limit. False if there is no room.
    pub fn admit(&mut self, adapter: Adapter, (limit, most): (&'static str, u64)) -> bool {
        let count = self
            .ports
            .entry(adapter)
            .or_default()
            .counts
            .entry(limit)
            .or_default();
        let has_room = *count < most;
        *count += u64::from(has_room);
        has_room
    }

    pub fn release(&mut self, adapter: Adapter, limit: &'static str) {
        *self
            .ports
            .entry(adapter)
            .or_default()
            .counts
            .entry(limit)
            .or_insert(1) -= 1;
    }

    /// Numbers come round again only after `most` others, and differ between adapters at first, so
    /// that a stale or mistaken one is unlikely to work.
    pub fn next_qp_number(&mut self, adapter: Adapter, most: u32) -> Handle {
        const FIRST: u32 = 17;
        const STAGGER: u32 = 32;
        let made = &mut self.ports.entry(adapter).or_default().qps_made;
        *made = made.wrapping_add(1);
        FIRST + (*made - 1).wrapping_add((adapter.number() - 1) * STAGGER) % most
    }

    /// An index above a byte that varies, as real keys have.
    pub fn next_key(&mut self, adapter: Adapter) -> u32 {
        let made = &mut self.ports.entry(adapter).or_default().keys_made;
        *made = made.wrapping_add(1);
        let salt = muslin_models::random::mix(adapter.guid(), (*made).into()) as u8;
        (made.wrapping_mul(2).wrapping_add(adapter.number() << 4)) << 8 | u32::from(salt)
    }

    /// The ephemeral ports of the connection manager take turns across the job.
    pub fn next_ip_port(&mut self) -> u16 {
        self.last_ip_port = match self.last_ip_port {
            last @ 32768..60999 => last + 1,
            _ => 32768,
        };
        self.last_ip_port
    }

    /// Returns whether the links were up.
    pub fn take_down(&mut self, host: u32, until: Time) -> bool {
        let known = self.down_until.get(&host).copied();
        self.down_until.insert(host, until.max(known.unwrap_or(0)));
        known.is_none()
    }

    /// Returns whether the links have come up.
    pub fn bring_up(&mut self, host: u32, now: Time) -> bool {
        self.down_until
            .get(&host)
            .is_some_and(|until| *until <= now)
            && self.down_until.remove(&host).is_some()
    }

    pub fn down_until(&self, host: u32) -> Option<Time> {
        self.down_until.get(&host).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_leads_back_to_its_adapter() {
        for name in Device::built_in() {
            let device = Device {
                count: 3,
                ..Device::load(name).unwrap()
            };
            for (host, index) in [(0, 0), (1, 2), (8189, 1)] {
                let it = Adapter { host, index };
                for gid in (0..3).filter_map(|index| it.gid(&device, index)) {
                    assert_eq!(Adapter::with_gid(gid, &device), Some(it));
                }
                assert!(is_adapter_address(it.ip().into()));
                assert_eq!(Adapter::with_ip(it.ip().into(), &device), Some(it));
                let by_lid = Adapter::with_lid(it.lid(&device), &device);
                assert_eq!(by_lid, (name == "ib").then_some(it));
            }
            assert_eq!(Adapter::with_gid([0; 16], &device), None);
        }
    }
}
