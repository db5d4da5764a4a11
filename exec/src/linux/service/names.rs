//! The addresses that programs see.
//!
//! Each host has a made-up IP address, and each endpoint a port on it. Programs name their peers by
//! hosts that do not exist here, so any other IP address means whoever asked for that port.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use muslin_provider::protocol::Address;
use muslin_transport::Code;

/// From the block that is reserved for benchmarks, so that it is no real host's.
const FIRST_HOST: u32 = Ipv4Addr::new(198, 18, 0, 1).to_bits();
const FIRST_FREE_PORT: u16 = 32768;

struct Owner {
    rank: usize,
    /// The fabric's name for it.
    name: Vec<u8>,
    is_open: bool,
}

#[derive(Default)]
pub struct Names {
    owners: BTreeMap<Address, Owner>,
    addresses: BTreeMap<Vec<u8>, Address>,
    /// The addresses whose port a program chose, oldest first.
    chosen: Vec<Address>,
    /// For each host that has an endpoint, the last port that was handed out.
    last_ports: BTreeMap<u32, u16>,
    /// The names that ranks have given their own hosts, in lower case.
    hosts: BTreeSet<String>,
    /// The ranks that wait for someone to take a name.
    pub waiting: BTreeSet<usize>,
}

pub fn ip_of(host: usize) -> u32 {
    FIRST_HOST + host as u32
}

/// Whether one of the system's tables of names, such as /etc/hosts, has this word.
fn is_listed(table: &str, name: &str) -> bool {
    let text = std::fs::read_to_string(table).unwrap_or_default();
    let entries = text.lines().filter_map(|line| line.split('#').next());
    entries
        .flat_map(str::split_whitespace)
        .any(|word| word.eq_ignore_ascii_case(name))
}

/// Whether `getaddrinfo` would find a port for a service.
pub fn is_service(service: &str) -> bool {
    service.bytes().all(|byte| byte.is_ascii_digit()) || is_listed("/etc/services", service)
}

/// Whether a node is an address, or a name that some network could have. RFC 6761 keeps the domain
/// `invalid` for names that never resolve.
pub fn may_be_host(node: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && label
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let mut labels = node
        .strip_suffix('.')
        .unwrap_or(node)
        .rsplit('.')
        .peekable();
    let is_reserved = |top: &&str| {
        top.eq_ignore_ascii_case("invalid") || top.bytes().all(|byte| byte.is_ascii_digit())
    };
    is_address(node) || !labels.peek().is_some_and(is_reserved) && labels.all(is_label)
}

fn is_address(node: &str) -> bool {
    node.contains("://")
        || node.parse::<IpAddr>().is_ok()
        || node.parse::<std::net::SocketAddr>().is_ok()
        || node.parse::<u32>().is_ok()
}

/// The address for a node and a service. No name server is asked.
pub fn resolve(node: Option<&str>, service: Option<&str>) -> Address {
    let node = node.map_or("", |node| node.rsplit("://").next().unwrap_or(node));
    let (node, port) = match node.split_once(':') {
        Some((ip, port)) if ip.parse::<Ipv4Addr>().is_ok() => (ip, Some(port)),
        _ => (node, None),
    };
    let port = service
        .or(port)
        .filter(|service| !service.is_empty())
        .map_or(0, |service| {
            let hash = service.bytes().fold(0u16, |hash, byte| {
                hash.wrapping_mul(31).wrapping_add(byte.into())
            });
            service
                .parse()
                .unwrap_or(1024 + hash % (FIRST_FREE_PORT - 1024))
        });
    Address {
        ip: node.parse().unwrap_or(Ipv4Addr::LOCALHOST).to_bits(),
        port,
    }
}

impl Names {
    /// Whether a name resolves. A rank's own host may have any name. Another host is known if this
    /// machine or a rank has named it, or if a rank listens on the service.
    pub fn knows_host(&self, node: &str, service: Option<&str>, is_own: bool) -> bool {
        let port = resolve(None, service).port;
        let is_known = || {
            is_address(node)
                || node.eq_ignore_ascii_case("localhost")
                || self.hosts.contains(&node.to_ascii_lowercase())
                || self.chosen.iter().any(|address| address.port == port)
                || is_listed("/proc/sys/kernel/hostname", node)
                || is_listed("/etc/hosts", node)
        };
        may_be_host(node) && (is_own || is_known())
    }

    /// Notes what a rank calls its own host.
    pub fn add_host(&mut self, node: &str) {
        const MOST_HOSTS: usize = 1 << 16;
        if self.hosts.len() < MOST_HOSTS {
            self.hosts.insert(node.to_ascii_lowercase());
        }
    }

    /// Gives an endpoint the port that it wants, or with port 0 a free one.
    pub fn bind(
        &mut self,
        rank: usize,
        host: usize,
        port: u16,
        name: Vec<u8>,
    ) -> Result<Address, Code> {
        let ip = ip_of(host);
        let is_free = |port: &u16| {
            self.owners
                .get(&Address { ip, port: *port })
                .is_none_or(|owner| !owner.is_open)
        };
        let last = self.last_ports.entry(ip).or_insert(u16::MAX);
        let address = if port == 0 {
            let mut ports = (*last..=u16::MAX).skip(1).chain(FIRST_FREE_PORT..=*last);
            *last = ports.find(is_free).ok_or(Code::EADDRNOTAVAIL)?;
            Address { ip, port: *last }
        } else if is_free(&port) {
            self.chosen
                .retain(|address| *address != Address { ip, port });
            self.chosen.push(Address { ip, port });
            Address { ip, port }
        } else {
            return Err(Code::EADDRINUSE);
        };
        self.addresses.insert(name.clone(), address);
        self.owners.insert(
            address,
            Owner {
                rank,
                name,
                is_open: true,
            },
        );
        Ok(address)
    }

    /// The fabric's name for the endpoint that has, or last had, a port of a host.
    pub fn owner_of(&self, host: usize, port: u16) -> Option<&[u8]> {
        let owner = self.owners.get(&Address {
            ip: ip_of(host),
            port,
        })?;
        Some(&owner.name)
    }

    /// Frees a port. Its address leads to the closed endpoint until another takes it.
    pub fn release(&mut self, address: Address) {
        if let Some(owner) = self.owners.get_mut(&address) {
            owner.is_open = false;
        }
    }

    /// Gives a listener's address the name that it gets when it starts to listen.
    pub fn rename(&mut self, address: Address, name: Vec<u8>) {
        if let Some(owner) = self.owners.get_mut(&address) {
            owner.name = name;
        }
    }

    /// Records the address by which a rank referred to an endpoint that has no port.
    pub fn alias(&mut self, name: Vec<u8>, address: Address) {
        self.addresses.insert(name, address);
    }

    /// The fabric's name for the endpoint that a rank means by an address.
    pub fn find(&self, asker: usize, address: Address) -> Option<&[u8]> {
        let by_port = || {
            let on_port = self
                .chosen
                .iter()
                .filter(|chosen| chosen.port == address.port);
            on_port
                .filter_map(|chosen| self.owners.get(chosen))
                .min_by_key(|owner| (!owner.is_open, owner.rank == asker))
        };
        let owner = if self.last_ports.contains_key(&address.ip) {
            self.owners.get(&address)
        } else {
            by_port()
        };
        owner.map(|owner| owner.name.as_slice())
    }

    pub fn address_of(&self, name: &[u8]) -> Option<Address> {
        self.addresses.get(name).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_is_found_under_any_host_name() {
        let mut names = Names::default();
        names.bind(0, 0, 9228, b"server".into()).unwrap();
        let client = names.bind(1, 1, 9228, b"client".into()).unwrap();
        assert_eq!(
            names.find(1, resolve(Some("node07"), Some("9228"))),
            Some(&b"server"[..])
        );
        assert_eq!(
            names.find(0, resolve(Some("fi_sockaddr_in://10.1.2.3:9228"), None)),
            Some(&b"client"[..])
        );
        assert_eq!(names.find(1, client), Some(&b"client"[..]));
        assert_eq!(names.find(1, resolve(None, Some("9229"))), None);
    }

    #[test]
    fn a_host_is_known_by_its_address_its_owner_or_its_service() {
        let mut names = Names::default();
        let knows = |names: &Names, node| names.knows_host(node, Some("9228"), false);
        for node in ["10.1.2.3", "localhost", "fi_sockaddr_in://10.1.2.3:9228"] {
            assert!(knows(&names, node), "{node}");
        }
        assert!(!knows(&names, "nid-00017"));
        assert!(names.knows_host("nid-00017", None, true));
        names.add_host("NID-00017");
        assert!(knows(&names, "nid-00017") && !knows(&names, "nid-00018"));
        names.bind(0, 0, 9228, b"server".into()).unwrap();
        assert!(knows(&names, "nid-00018"));
        for node in [
            "x.invalid",
            "X.INVALID.",
            "no such host",
            "a..b",
            "",
            "300.1.2.3",
        ] {
            assert!(
                !knows(&names, node) && !names.knows_host(node, None, true),
                "{node}"
            );
        }
    }

    #[test]
    fn a_port_has_one_owner_on_a_host() {
        let mut names = Names::default();
        let first = names.bind(0, 0, 0, b"a".into()).unwrap();
        assert_eq!(first.to_string(), "198.18.0.1:32768");
        assert_eq!(
            names.bind(1, 0, first.port, b"b".into()),
            Err(Code::EADDRINUSE)
        );
        names.release(first);
        assert_eq!(names.bind(1, 0, first.port, b"b".into()), Ok(first));
        assert_eq!(names.bind(1, 0, 0, b"c".into()).unwrap().port, 32769);
    }
}
