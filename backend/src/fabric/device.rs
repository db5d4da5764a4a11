//! Which provider a name means, and which of its devices answers a program's hints.

use std::collections::BTreeSet;
use std::net::IpAddr;

use muslin_models::negotiate::explain_by_probing;
use muslin_text::suggestion;
use muslin_transport::{
    Code, EndpointType, Error, Hints, Info, Mode, MrMode, Result, Version, full_provider_name,
};

use super::Library;
use super::info::RawInfo;
use super::providers::{Quirk, Quirks};
use crate::LibfabricError;

/// A provider that the library offers.
#[derive(Clone, Debug)]
pub(crate) struct Provider {
    /// libfabric's name for it.
    pub name: String,
    /// The provider to ask for RDM endpoints: this one, or a utility provider on top of it.
    pub rdm_name: String,
}

impl Provider {
    pub fn find(library: &'static Library, typed: &str) -> Result<Self, LibfabricError> {
        let name = full_provider_name(typed);
        let offers = offers(library, Some(&name));
        let Some(first) = offers
            .iter()
            .find(|info| info.provider.eq_ignore_ascii_case(&name))
        else {
            return Err(not_found(library, typed, &name));
        };
        let name = first.provider.clone();
        let has_rdm = |name: &String| {
            let mut offers = offers.iter();
            offers.any(|info| info.provider == *name && info.endpoint == EndpointType::Rdm)
        };
        let candidates = ["", ";ofi_rxm", ";ofi_rxd"].map(|layer| format!("{name}{layer}"));
        let rdm_name = candidates.into_iter().find(has_rdm).unwrap_or(name.clone());
        Ok(Self { name, rdm_name })
    }
}

/// Every offer of one provider, or of all, for hints that accept every mode bit.
fn offers(library: &'static Library, provider: Option<&str>) -> Vec<Info> {
    let mut hints = Hints::default();
    hints.mode = Mode::all() - Mode::LOCAL_MR;
    hints.mr_mode = MrMode::all() - MrMode::BASIC - MrMode::SCALABLE;
    let query = Query {
        library,
        api: library.api(),
        provider,
        domain: None,
        source: None,
    };
    let answers = query.answers(&hints).unwrap_or_default();
    answers.into_iter().map(|(_, info)| info).collect()
}

/// What goes to `fi_getinfo` beside a program's hints.
#[derive(Clone, Copy)]
struct Query<'a> {
    pub library: &'static Library,
    pub api: Version,
    pub provider: Option<&'a str>,
    pub domain: Option<&'a str>,
    pub source: Option<&'a str>,
}

impl Query<'_> {
    /// Calls `fi_getinfo`. Leaves out endpoint types that Muslin does not know, or that the
    /// provider only echoes from the hints.
    fn answers(self, hints: &Hints) -> Result<Vec<(RawInfo, Info)>> {
        let ask = |hints: &Hints| {
            RawInfo::hints(self.library, hints, self.provider, self.domain)?
                .query(self.api, self.source)
        };
        let describe = |mut raw: RawInfo| raw.describe(self.api).map(|info| (raw, info));
        let mut raws = ask(hints)?;
        let has_untyped = raws.iter_mut().any(|raw| !raw.has_endpoint_type());
        let mut answers: Vec<_> = raws.into_iter().filter_map(describe).collect();
        // A provider that repeats `FI_EP_UNSPEC` back has to be asked for each type.
        let types = [EndpointType::Rdm, EndpointType::Msg, EndpointType::Dgram];
        let described = answers.len();
        for endpoint in types
            .into_iter()
            .filter(|_| has_untyped && hints.endpoint.is_none())
        {
            let mut hints = hints.clone();
            hints.endpoint = Some(endpoint);
            for (raw, info) in ask(&hints).into_iter().flatten().filter_map(describe) {
                let earlier = &answers[..described];
                if earlier
                    .iter()
                    .all(|(_, other)| other.provider != info.provider)
                {
                    answers.push((raw, info));
                }
            }
        }
        answers.retain(|(_, info)| {
            let quirks = Quirks::of(&info.provider, &info.fabric, self.library.version);
            info.endpoint == EndpointType::Rdm || !quirks.has(Quirk::EchoesEndpointType)
        });
        Ok(answers)
    }
}

fn not_found(library: &'static Library, typed: &str, name: &str) -> LibfabricError {
    let names = offers(library, None)
        .into_iter()
        .map(|info| info.provider.replace(";ofi_", "-"));
    let available = Vec::from_iter(names.collect::<BTreeSet<_>>());
    let hint = match std::env::var("FI_PROVIDER") {
        Ok(filter) => format!("; FI_PROVIDER is set to `{filter}`, which hides the others"),
        _ if Quirks::of(name, "", library.version).has(Quirk::NeedsHardware) => {
            "; either libfabric was built without it, or this machine has no such device".into()
        }
        _ => suggestion(typed, available.iter().map(String::as_str)),
    };
    LibfabricError::NoProvider {
        name: typed.to_owned(),
        version: library.version,
        available,
        hint,
    }
}

/// The user's choice of provider and device.
pub(crate) struct Device {
    pub library: &'static Library,
    pub provider: Provider,
    pub fabric: Option<String>,
    pub domain: Option<String>,
    pub bind: Option<String>,
    /// The source address to choose when the provider offers several.
    pub preferred_ip: IpAddr,
}

impl Device {
    pub fn offer(&self, hints: &Hints) -> Result<Info> {
        self.ask(hints).map(|(_, granted)| granted)
    }

    pub(super) fn quirks(&self, granted: &Info) -> Quirks {
        Quirks::of(&granted.provider, &granted.fabric, self.library.version)
    }

    fn provider_for(&self, hints: &Hints) -> &str {
        match hints.endpoint {
            Some(EndpointType::Rdm) => &self.provider.rdm_name,
            _ => &self.provider.name,
        }
    }

    pub(super) fn ask(&self, hints: &Hints) -> Result<(RawInfo, Info)> {
        let answer = self.ask_at(hints, self.bind.as_deref())?;
        let is_unreachable = answer.0.source_ip().is_some_and(|ip| ip.is_loopback())
            && !self.preferred_ip.is_loopback();
        if !is_unreachable || self.bind.is_some() || self.domain.is_some() || self.fabric.is_some()
        {
            return Ok(answer);
        }
        // libfabric lists no interface until the kernel marks it as running, which can be a second
        // after it first carries traffic. It still binds to an address that it is given.
        let (name, ip) = (self.provider_for(hints), self.preferred_ip);
        self.ask_at(hints, Some(&ip.to_string())).map_err(|_| {
            let reason = format!(
                "{name} offers only loopback, and the other hosts reach this one at {ip}; \
                 check that its interface is running"
            );
            Error::refused("fi_getinfo", Code::EADDRNOTAVAIL, reason)
        })
    }

    fn ask_at(&self, hints: &Hints, source: Option<&str>) -> Result<(RawInfo, Info)> {
        let (library, name) = (self.library, self.provider_for(hints));
        if let Some(api) = hints.api.filter(|api| *api > library.version) {
            let reason = format!("API {api} is newer than libfabric {}", library.version);
            return Err(Error::refused("fi_getinfo", Code::ENOSYS, reason));
        }
        let query = Query {
            library,
            api: hints.api.unwrap_or(library.api()),
            provider: Some(name),
            domain: self.domain.as_deref(),
            source,
        };
        let is_chosen = |(_, info): &(_, Info)| {
            // Asking for `tcp` also gives `tcp;ofi_rxm`, and not every provider heeds the domain.
            info.provider == name
                && self.fabric.as_ref().is_none_or(|name| *name == info.fabric)
                && self.domain.as_ref().is_none_or(|name| *name == info.domain)
        };
        let mut answers = query.answers(hints)?;
        answers.retain(is_chosen);
        answers.sort_by_key(|(raw, info)| {
            let distance = match raw.source_ip() {
                Some(ip) if ip == self.preferred_ip => 0,
                Some(IpAddr::V6(_)) => 2,
                _ => 1,
            };
            (self.quirks(info).has(Quirk::IsLastChoice), distance)
        });
        // A NIC is a domain of the best answer's kind: efa lists each again under `efa-direct`.
        let is_last = |info: &Info| self.quirks(info).has(Quirk::IsLastChoice);
        let kind = answers.first().map(|(_, it)| (it.endpoint, is_last(it)));
        let mut domains = BTreeSet::new();
        (answers.into_iter())
            .filter(|(_, it)| Some((it.endpoint, is_last(it))) == kind)
            .filter(|(_, it)| domains.insert(it.domain.clone()))
            .nth(hints.nic)
            .ok_or(Error::call("fi_getinfo", Code::ENODATA))
    }

    /// Adds to a bare `FI_ENODATA` what it was that the provider would not grant.
    pub(super) fn explain(&self, hints: &Hints, error: Error) -> Error {
        if error.code() != Some(Code::ENODATA) {
            return error;
        } else if hints.nic > 0 && self.ask(&hints.clone().nic(0)).is_ok() {
            let reason = format!(
                "the hints ask for NIC {}, and the provider has fewer domains",
                hints.nic
            );
            return Error::refused("fi_getinfo", Code::ENODATA, reason);
        }
        let name = self.provider_for(hints);
        let reason = self.missing_device(name);
        let reason = reason.unwrap_or_else(|| {
            let negotiation = explain_by_probing(name, hints, &|hints| self.offer(hints));
            format!("no endpoint suits these hints\n{negotiation}")
        });
        Error::refused("fi_getinfo", Code::ENODATA, reason)
    }

    /// The error message, if the provider has no offer for the chosen fabric, domain or address.
    fn missing_device(&self, name: &str) -> Option<String> {
        let mut offers = offers(self.library, Some(name));
        offers.retain(|info| info.provider == name);
        let mut narrow = |what: &str, chosen: &Option<String>, name_of: fn(&Info) -> &String| {
            let chosen = chosen.as_ref()?;
            let known: BTreeSet<_> = offers.iter().map(name_of).cloned().collect();
            offers.retain(|info| name_of(info) == chosen);
            offers.is_empty().then(|| {
                let known = Vec::from_iter(known).join(", ");
                format!("{name} has no {what} `{chosen}` that is running; it has {known}")
            })
        };
        let missing = narrow("fabric", &self.fabric, |info| &info.fabric)
            .or_else(|| narrow("domain", &self.domain, |info| &info.domain));
        if missing.is_some() {
            return missing;
        }
        let mut anything = Hints::new(Default::default());
        (anything.endpoint, anything.order, anything.av_type) = Default::default();
        let bind = self
            .bind
            .as_ref()
            .filter(|_| self.ask(&anything).is_err())?;
        Some(format!("{name} has no device at the address `{bind}`"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layered_names_are_read_in_each_spelling() {
        for typed in ["tcp-rxm", "tcp;ofi_rxm", "TCP;rxm", " tcp-ofi_rxm"] {
            assert_eq!(full_provider_name(typed), "tcp;ofi_rxm");
        }
        assert_eq!(full_provider_name("my-provider"), "my-provider");
    }
}
