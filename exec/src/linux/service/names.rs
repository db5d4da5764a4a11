//! Which endpoint has which address.
//!
//! Programs name their peers by hosts that do not exist here, so an IP address that is no simulated
//! host's means whoever asked for that port.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use muslin_transport::Code;

use super::address::{Address, Format, NAMED_HOST, host_of, ip_of};

/// What an endpoint occupies.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Slot {
    Port { host: usize, port: u16 },
    Text(String),
}

struct Owner {
    rank: usize,
    address: Address,
    /// The fabric's name for it.
    name: Vec<u8>,
    is_open: bool,
}

/// An address that an endpoint holds.
#[derive(Clone)]
pub struct Lease {
    pub address: Address,
    /// The NIC that it is on.
    pub node: usize,
    slot: Slot,
}

#[derive(Default)]
pub struct Names {
    owners: BTreeMap<Slot, Owner>,
    addresses: BTreeMap<Vec<u8>, Address>,
    /// For each port that is found under any IP address, the hosts that took it, oldest first.
    chosen: BTreeMap<u16, Vec<usize>>,
    /// For each host that has an endpoint, the last port that was handed out.
    last_ports: BTreeMap<usize, u16>,
    /// The names that ranks have given their own hosts, in lower case.
    hosts: BTreeSet<String>,
    /// The ranks that wait for someone to take a name.
    pub waiting: BTreeSet<usize>,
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

/// A service that is no number gets a port below those that are handed out.
fn port_of_service(service: &str) -> u16 {
    let hash = |hash: u16, byte: u8| hash.wrapping_mul(31).wrapping_add(byte.into());
    (service.parse()).unwrap_or_else(|_| 1024 + service.bytes().fold(0, hash) % (32768 - 1024))
}

/// The address for a node and a service. No name server is asked. `own_host` is given if the node
/// is the caller's own.
pub fn resolve(
    format: Format,
    node: Option<&str>,
    service: Option<&str>,
    own_host: Option<usize>,
) -> Result<SocketAddr, String> {
    let loopback = match format.is_v6() {
        true => IpAddr::from(Ipv6Addr::LOCALHOST),
        false => Ipv4Addr::LOCALHOST.into(),
    };
    let own = own_host.map(|host| ip_of(host, format.is_v6()));
    let node = node.map(|node| node.rsplit("://").next().unwrap_or(node));
    let whole = node.and_then(|node| node.parse::<SocketAddr>().ok());
    let ip = match node {
        None => own.unwrap_or(loopback),
        Some(node) if node.eq_ignore_ascii_case("localhost") => loopback,
        Some(node) => (whole.map(|it| it.ip()).or(node.parse().ok()))
            .or(own)
            .unwrap_or(NAMED_HOST),
    };
    let port = match service.filter(|service| !service.is_empty()) {
        None => whole.map_or(0, |it| it.port()),
        Some(service) => format.port_of(port_of_service(service)).ok_or_else(|| {
            let (service, end) = (muslin_text::printable(service), format.free_ports().count());
            format!(
                "the service `{service}` is no number below {end}, as {} needs",
                format.0
            )
        })?,
    };
    Ok((ip, port).into())
}

/// Names that differ only in their prefix are one name.
fn slot_of_text(text: &str) -> Slot {
    Slot::Text(text.split_once("://").map_or(text, |(_, rest)| rest).into())
}

impl Names {
    /// Whether a name resolves. A rank's own host may have any name. Another host is known if this
    /// machine or a rank has named it, or if a rank listens on the service.
    pub fn knows_host(&self, node: &str, service: Option<&str>, is_own: bool) -> bool {
        let port = service.map_or(0, port_of_service);
        let is_known = || {
            is_address(node)
                || node.eq_ignore_ascii_case("localhost")
                || self.hosts.contains(&node.to_ascii_lowercase())
                || self.chosen.contains_key(&port)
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

    fn open_owner(&self, host: usize, port: u16) -> Option<&Owner> {
        let owner = self.owners.get(&Slot::Port { host, port });
        owner.filter(|owner| owner.is_open)
    }

    /// The endpoints on any host that were given a port, with their owners, oldest first.
    fn on_port(&self, port: u16) -> impl Iterator<Item = &Owner> {
        let hosts = self.chosen.get(&port).into_iter().flatten();
        hosts.filter_map(move |&host| self.owners.get(&Slot::Port { host, port }))
    }

    fn choose_port(
        &mut self,
        host: usize,
        format: Format,
        wanted: SocketAddr,
    ) -> Result<SocketAddr, Code> {
        let own = ip_of(host, wanted.is_ipv6());
        let is_foreign = !wanted.ip().is_unspecified() && host_of(wanted.ip()).is_none();
        let is_taken = |port| {
            let address = Address::Ip((wanted.ip(), port).into());
            is_foreign && (self.on_port(port)).any(|it| it.is_open && it.address == address)
        };
        let (first, end) = format.free_ports().into_inner();
        let mut last = self
            .last_ports
            .get(&host)
            .map_or(end, |it| *it.clamp(&first, &end));
        let port = match wanted.port() {
            0 => {
                let mut ports = (last..=end).skip(1).chain(first..=last);
                let is_free =
                    |port: &u16| self.open_owner(host, *port).is_none() && !is_taken(*port);
                last = ports.find(is_free).ok_or(Code::EADDRNOTAVAIL)?;
                last
            }
            port if self.open_owner(host, port).is_some() => return Err(Code::EADDRINUSE),
            port => port,
        };
        // Two hosts cannot share an address, though each of their programs may say 127.0.0.1.
        let ip = if is_foreign && !is_taken(port) {
            wanted.ip()
        } else {
            own
        };
        self.last_ports.insert(host, last);
        if is_foreign || wanted.port() != 0 {
            let hosts = self.chosen.entry(port).or_default();
            hosts.retain(|other| *other != host);
            hosts.push(host);
        }
        Ok((ip, port).into())
    }

    /// Gives an endpoint the address that it wants, or with port 0 a free one. Also returns the
    /// fabric's name for a closed endpoint that had it.
    pub fn bind(
        &mut self,
        (rank, host): (usize, usize),
        (format, wanted): (Format, &Address),
        name: Vec<u8>,
    ) -> Result<(Lease, Option<Vec<u8>>), Code> {
        let (slot, address) = match wanted {
            Address::Text(text) => (slot_of_text(text), wanted.clone()),
            Address::Ip(wanted) => {
                let address = self.choose_port(host, format, *wanted)?;
                let port = address.port();
                (Slot::Port { host, port }, Address::Ip(address))
            }
        };
        if self.owners.get(&slot).is_some_and(|owner| owner.is_open) {
            return Err(Code::EBUSY);
        }
        self.addresses.insert(name.clone(), address.clone());
        let owner = Owner {
            rank,
            address: address.clone(),
            name,
            is_open: true,
        };
        let former = self.owners.insert(slot.clone(), owner);
        let is_chosen = !matches!(wanted, Address::Ip(it) if it.port() == 0);
        let former = former.filter(|_| is_chosen).map(|it| it.name);
        Ok((
            Lease {
                address,
                node: host,
                slot,
            },
            former,
        ))
    }

    /// Frees an address. It leads to the closed endpoint until another takes it.
    pub fn release(&mut self, lease: &Lease) {
        if let Some(owner) = self.owners.get_mut(&lease.slot) {
            owner.is_open = false;
        }
    }

    /// Gives a listener's address the name that it gets when it starts to listen.
    pub fn rename(&mut self, lease: &Lease, name: Vec<u8>) {
        if let Some(owner) = self.owners.get_mut(&lease.slot) {
            owner.name = name;
        }
    }

    /// Records the address by which a rank referred to an endpoint that has none.
    pub fn alias(&mut self, name: Vec<u8>, address: Address) {
        self.addresses.insert(name, address);
    }

    /// The fabric's name for the endpoint that a rank means by an address.
    pub fn find(&self, asker: usize, address: &Address) -> Option<&[u8]> {
        let owner = match address {
            Address::Text(text) => self.owners.get(&slot_of_text(text)),
            Address::Ip(it) => match host_of(it.ip()).filter(|it| self.last_ports.contains_key(it))
            {
                Some(host) => self.owners.get(&Slot::Port {
                    host,
                    port: it.port(),
                }),
                None => (self.on_port(it.port()))
                    .min_by_key(|it| (!it.is_open, it.address != *address, it.rank == asker)),
            },
        };
        owner.map(|owner| owner.name.as_slice())
    }

    pub fn address_of(&self, name: &[u8]) -> Option<&Address> {
        self.addresses.get(name)
    }
}

#[cfg(test)]
mod tests {
    use muslin_transport::AddrFormat;

    use super::*;

    const FORMAT: Format = Format(AddrFormat::SockaddrIn);

    /// Each rank has a host of its own.
    fn bind(names: &mut Names, rank: usize, address: &str, name: &str) -> Result<Lease, Code> {
        let wanted = Address::Ip(address.parse().unwrap());
        (names.bind((rank, rank), (FORMAT, &wanted), name.into())).map(|(lease, _)| lease)
    }

    #[test]
    fn a_service_is_found_under_any_host_name() {
        let mut names = Names::default();
        bind(&mut names, 0, "0.0.0.0:9228", "server").unwrap();
        let client = bind(&mut names, 1, "0.0.0.0:9228", "client").unwrap();
        let find = |rank, node, service| {
            let address = Address::Ip(resolve(FORMAT, node, service, None).unwrap());
            names.find(rank, &address).map(<[u8]>::to_vec)
        };
        assert_eq!(find(1, Some("node07"), Some("9228")), Some("server".into()));
        assert_eq!(
            find(0, Some("fi_sockaddr_in://10.1.2.3:9228"), None),
            Some("client".into())
        );
        assert_eq!(names.find(1, &client.address), Some(&b"client"[..]));
        assert_eq!(find(1, None, Some("9229")), None);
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
        bind(&mut names, 0, "0.0.0.0:9228", "server").unwrap();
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
        let first = bind(&mut names, 0, "0.0.0.0:0", "a").unwrap();
        assert_eq!(first.address.to_string(), "198.18.0.1:32768");
        assert_eq!(
            bind(&mut names, 0, "0.0.0.0:32768", "b").err(),
            Some(Code::EADDRINUSE)
        );
        names.release(&first);
        assert_eq!(
            bind(&mut names, 0, "0.0.0.0:32768", "b").unwrap().address,
            first.address
        );
    }

    #[test]
    fn hosts_that_all_say_loopback_get_addresses_of_their_own() {
        let mut names = Names::default();
        let wanted = ["127.0.0.1:0", "127.0.0.1:0", "127.0.0.1:80", "127.0.0.1:80"];
        let given = [
            "127.0.0.1:32768",
            "127.0.0.1:32769",
            "127.0.0.1:80",
            "198.18.0.4:80",
        ];
        for rank in 0..4 {
            let lease = bind(&mut names, rank, wanted[rank], &rank.to_string()).unwrap();
            assert_eq!(lease.address.to_string(), given[rank]);
            assert_eq!(
                names.find(0, &lease.address),
                Some(rank.to_string().as_bytes())
            );
        }
    }
}
