//! What an answer of `fi_getinfo` says about the provider and its host: names, addresses and the NIC.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use muslin_models::Model;
use muslin_models::nics::numbered;
use muslin_models::schema::{Identity, Offer};
use muslin_provider::protocol::{Description, NEUTRAL_NAME, Nic, Query};
use muslin_sys::{FI_FORMAT_UNSPEC, FI_REMOTE_COMM, FI_SOURCE, fi_version};
use muslin_transport::{AddrFormat, Version};

use super::super::address::{Address, Format, NETWORK, NETWORK_V6, host_of, ip_of};
use super::super::names;
use super::super::objects::Objects;

/// A name of text that is a process's has this prefix. One from a service has another.
const PROCESS_PREFIX: &str = "fi_shm://";
const SERVICE_PREFIX: &str = "fi_ns://";
/// A name of text holds this plus its rank in place of a process id, which differs between runs.
const FIRST_PID: usize = 1000;

/// The address that an endpoint asks for, given the `src_addr` that it is opened with.
pub fn endpoint_name(
    objects: &mut Objects,
    (format, node): (Format, usize),
    source: Option<Address>,
) -> Address {
    match source {
        // A user id and a count tell a process's endpoints apart.
        Some(Address::Text(text)) if text.starts_with(PROCESS_PREFIX) => {
            objects.text_names += 1;
            Address::Text(format!("{text}:0:{}", objects.text_names - 1))
        }
        Some(address) => address,
        None => Address::Ip((ip_of(node, format.is_v6()), 0).into()),
    }
}

/// One way to reach an offer.
struct Entry {
    nic: usize,
    format: Format,
    source: Address,
    destination: Option<Address>,
    /// Whether it stands for an interface that reaches no other host.
    is_local: bool,
}

/// A model as one rank sees it.
pub struct View<'a> {
    pub model: &'a Model,
    pub rank: usize,
    /// The node of its host's first NIC.
    pub first_node: usize,
    pub nics: usize,
    /// Under the name `muslin`, a model has none of its provider's identity.
    pub is_neutral: bool,
}

impl View<'_> {
    fn identity<T>(&self, part: impl Fn(&Identity) -> &Option<T>) -> Option<&T> {
        part(self.model.identity())
            .as_ref()
            .filter(|_| !self.is_neutral)
    }

    fn lists_interfaces(&self) -> bool {
        self.identity(|it| &it.lists_interfaces) == Some(&true)
    }

    /// `prov_version`
    pub fn version(&self) -> u32 {
        let Version(major, minor) = self.model.version();
        let usual = Version(major.saturating_mul(100).saturating_add(minor), 0);
        let Version(major, minor) = *self.identity(|it| &it.version).unwrap_or(&usual);
        fi_version(major, minor)
    }

    /// The offer's formats that suit the hints, or why there is none.
    fn formats(&self, offer: &Offer, asked: &Description) -> Result<Vec<Format>, String> {
        let wanted = Format::from_raw(asked.addr_format);
        let is_any = matches!(wanted.0, AddrFormat::Sockaddr | AddrFormat::SockaddrIp);
        let Some(own) = offer.addr_format else {
            let is_open = is_any && asked.addr_format != wanted.0 as u32;
            return Ok(vec![if is_open {
                Format(AddrFormat::SockaddrIn)
            } else {
                wanted
            }]);
        };
        let others = self.model.identity().other_addr_formats.iter().flatten();
        let mut formats: Vec<_> = [own]
            .into_iter()
            .chain(others.copied())
            .map(Format)
            .collect();
        let names: Vec<_> = formats.iter().map(|it| it.0.to_string()).collect();
        formats.retain(|it| {
            asked.addr_format == FI_FORMAT_UNSPEC || *it == wanted || is_any && it.is_sockaddr()
        });
        // A program may pass an answer back with its names and their format.
        let has_own_name = wanted.0 == AddrFormat::SockaddrIn
            && (asked.source.is_some() || asked.destination.is_some());
        match self.is_neutral {
            true if !formats.is_empty() || has_own_name => Ok(vec![Format(AddrFormat::SockaddrIn)]),
            false if !formats.is_empty() => Ok(formats),
            _ => Err(format!(
                "addr_format: the provider has only {}",
                names.join(", ")
            )),
        }
    }

    /// The name of text for a node and a service.
    fn text_name(&self, node: Option<&str>, service: Option<&str>) -> Address {
        Address::Text(match (node, service) {
            (Some(node), Some(service)) => format!("{SERVICE_PREFIX}{node}:{service}"),
            (None, Some(service)) => format!("{SERVICE_PREFIX}{service}"),
            (Some(node), None) => format!("{PROCESS_PREFIX}{node}"),
            (None, None) => format!("{PROCESS_PREFIX}{}", FIRST_PID + self.rank),
        })
    }

    /// The endpoint's own address and its peer's, as `fi_getinfo(3)` derives them.
    fn addresses(
        &self,
        (format, is_text): (Format, bool),
        own_node: usize,
        query: &Query,
        asked: &Description,
    ) -> Result<[Option<Address>; 2], String> {
        let (node, service) = (query.node.as_deref(), query.service.as_deref());
        let is_source = query.flags & FI_SOURCE != 0;
        let malformed = || format!("the hints hold an address that is no {}", format.0);
        let decode = |name: &Option<Vec<u8>>| {
            (name
                .as_deref()
                .map(|name| format.decode(name).ok_or_else(malformed)))
            .transpose()
        };
        let mut addresses = [decode(&asked.source)?, decode(&asked.destination)?];
        let named = &mut addresses[usize::from(!is_source)];
        if is_text {
            named.get_or_insert_with(|| self.text_name(node, service));
            addresses[0].get_or_insert_with(|| self.text_name(None, None));
        } else if node.or(service).is_some() {
            let own_host = is_source.then_some(own_node);
            *named = Some(Address::Ip(names::resolve(
                format, node, service, own_host,
            )?));
        }
        Ok(addresses)
    }

    fn entries(
        &self,
        (offer, nic): (&Offer, usize),
        query: &Query,
        asked: &Description,
    ) -> Result<Vec<Entry>, String> {
        let node = self.first_node + nic;
        let (mut entries, formats) = (Vec::new(), self.formats(offer, asked)?);
        let mut loopbacks = Vec::new();
        for &format in &formats {
            let is_text = format.0 == AddrFormat::Str && offer.addr_format.is_some();
            let [source, destination] = self.addresses((format, is_text), node, query, asked)?;
            let given = match source.as_ref().or(destination.as_ref()) {
                Some(Address::Ip(address)) => Some(address.ip()),
                _ => None,
            };
            let is_v6 = given.map_or(format.is_v6(), |ip| ip.is_ipv6());
            let format = match format.0 {
                AddrFormat::SockaddrIn if is_v6 && offer.addr_format.is_none() => {
                    Format(AddrFormat::SockaddrIn6)
                }
                _ if format.is_sockaddr() && is_v6 != format.is_v6() => continue,
                _ => format,
            };
            let any_port = |ip: IpAddr| Address::Ip((ip, 0).into());
            let is_listed = self.lists_interfaces() && asked.caps & FI_REMOTE_COMM == 0;
            if is_listed && given.is_none() && nic + 1 == self.nics {
                let ip = if is_v6 {
                    Ipv6Addr::LOCALHOST.into()
                } else {
                    Ipv4Addr::LOCALHOST.into()
                };
                loopbacks.push(Entry {
                    nic: 0,
                    format,
                    source: any_port(ip),
                    destination: None,
                    is_local: true,
                });
            }
            let loopback = given.filter(|ip| self.lists_interfaces() && ip.is_loopback());
            let source = source.unwrap_or_else(|| any_port(loopback.unwrap_or(ip_of(node, is_v6))));
            entries.push(Entry {
                nic,
                format,
                source,
                destination,
                is_local: false,
            });
            if given.is_some() {
                break;
            }
        }
        entries.append(&mut loopbacks);
        if entries.is_empty() {
            return Err(format!(
                "the address does not have the format {}",
                formats[0].0
            ));
        }
        Ok(entries)
    }

    /// Whether an entry's source address is its NIC's. One that no NIC of the host has is the first's.
    fn is_on_its_nic(&self, entry: &Entry) -> bool {
        let node = match entry.source {
            Address::Ip(address) => host_of(address.ip()),
            Address::Text(_) => None,
        };
        let index = node.and_then(|node| node.checked_sub(self.first_node));
        entry.nic == index.filter(|index| *index < self.nics).unwrap_or(0)
    }

    /// The names of the fabric and the domain.
    fn names(&self, entry: &Entry) -> (String, String) {
        match entry.source {
            Address::Ip(address) if self.lists_interfaces() => {
                interface_of(address, self.model.nic_domain(entry.nic))
            }
            _ => {
                let usual = if self.is_neutral {
                    NEUTRAL_NAME
                } else {
                    self.model.provider()
                };
                let fabric = self.identity(|it| &it.fabric).map_or(usual, String::as_str);
                let domain = match self.identity(|it| &it.domain) {
                    _ if self.nics > 1 => self.model.nic_domain(entry.nic),
                    own => own.map_or(self.model.name(), String::as_str).into(),
                };
                (fabric.into(), domain)
            }
        }
    }

    fn nic(&self, format: Format, index: usize) -> Option<Box<Nic>> {
        let it = self.identity(|it| &it.nic)?.clone();
        Some(Box::new(Nic {
            device: vec![
                it.name.map(|name| numbered(&name, index)),
                it.device_id,
                it.device_version,
                it.vendor_id,
                it.driver,
                it.firmware,
            ],
            address: it
                .has_address
                .then(|| format.link_address(self.first_node + index)),
            mtu: it.mtu.0 as usize,
            speed: it.speed.0 as usize,
            network_type: it.network_type,
        }))
    }

    /// An offer's answer, once for each NIC and each of its addresses that suits the query.
    pub fn answers(
        &self,
        offer: &Offer,
        attributes: &Description,
        query: &Query,
        asked: &Description,
    ) -> Result<Vec<Description>, String> {
        let describe = |entry: &Entry| {
            let ((fabric, domain), format) = (self.names(entry), entry.format);
            Description {
                caps: attributes.caps & !if entry.is_local { FI_REMOTE_COMM } else { 0 },
                addr_format: format.0 as u32,
                source: Some(format.encode(&entry.source)),
                destination: entry.destination.as_ref().map(|it| format.encode(it)),
                fabric_name: Some(fabric),
                domain_name: Some(domain),
                nic: self.nic(format, entry.nic),
                ..attributes.clone()
            }
        };
        let mut answers = Vec::new();
        for nic in 0..self.nics {
            let entries = self.entries((offer, nic), query, asked)?;
            answers.extend(
                entries
                    .iter()
                    .filter(|it| self.is_on_its_nic(it))
                    .map(describe),
            );
        }
        // A name that no simulated host has may be that of the cluster's interface or device.
        type Field = fn(&mut Description) -> &mut Option<String>;
        let names: [(_, Field); 2] = [
            (&asked.domain_name, |it| &mut it.domain_name),
            (&asked.fabric_name, |it| &mut it.fabric_name),
        ];
        for (wanted, name_of) in names.into_iter().filter(|(wanted, _)| wanted.is_some()) {
            let is_known = answers.iter_mut().any(|it| name_of(it) == wanted);
            let first = name_of(&mut answers[0]).clone();
            answers.retain_mut(|it| name_of(it) == if is_known { wanted } else { &first });
            answers
                .iter_mut()
                .for_each(|it| name_of(it).clone_from(wanted));
        }
        Ok(answers)
    }
}

/// The network and the name of the interface that has an address. A program may have found the
/// address among this machine's interfaces, and then looks for that interface's name.
fn interface_of(address: SocketAddr, simulated: String) -> (String, String) {
    let (ip, is_v6) = (address.ip(), address.is_ipv6());
    if ip.is_loopback() {
        return (
            format!("{ip}/{}", if is_v6 { 128 } else { 32 }),
            "lo".into(),
        );
    }
    let real = || {
        if_addrs::get_if_addrs()
            .ok()?
            .into_iter()
            .find(|it| it.ip() == ip)
    };
    let name = host_of(ip).is_none().then(real).flatten().map(|it| it.name);
    let network = if is_v6 { NETWORK_V6 } else { NETWORK };
    (network.into(), name.unwrap_or(simulated))
}
