//! The NICs of a simulated host, and the names of their domains.

use muslin_transport::AddrFormat;

use crate::Model;

/// The most NICs on one host.
pub const MOST_NICS: usize = crate::device::MOST_ADAPTERS;

/// The name of the NIC that comes `index` places after `first`: `cxi0` gives `cxi1`, and
/// `efa_0-rdm` gives `efa_1-rdm`.
pub fn numbered(first: &str, index: usize) -> String {
    let is_digit = |it: char| it.is_ascii_digit();
    let (head, tail) = first.split_at(first.rfind(is_digit).map_or(first.len(), |last| last + 1));
    let stem = head.trim_end_matches(is_digit);
    match head[stem.len()..].parse::<u32>() {
        _ if index == 0 => first.to_owned(),
        Ok(number) => format!("{stem}{}{tail}", u64::from(number) + index as u64),
        Err(_) => format!("{first}{index}"),
    }
}

/// Says what is wrong with a number of NICs for each host.
pub fn check_count(nics: usize) -> Result<(), String> {
    match nics {
        1..=MOST_NICS => Ok(()),
        _ => Err(format!("a host has 1 to {MOST_NICS} NICs")),
    }
}

#[doc(hidden)]
impl Model {
    /// How many of a host's NICs have a domain. A provider that reaches no other host has one domain.
    pub fn usable_nics(&self, nics: usize) -> usize {
        // Its endpoints' names are text, and name no host.
        let is_local = (self.offers().iter()).all(|it| it.addr_format == Some(AddrFormat::Str));
        if is_local { 1 } else { nics }
    }

    /// The name of a NIC's domain, on a host that has several.
    pub fn nic_domain(&self, index: usize) -> String {
        let identity = self.identity();
        let first = match identity.lists_interfaces {
            Some(true) => "eth0",
            _ => identity.domain.as_deref().unwrap_or("nic0"),
        };
        numbered(first, index)
    }

    /// The NIC whose domain has this name. Any other name means the first.
    pub fn nic_of_domain(&self, name: &str, nics: usize) -> usize {
        (1..nics)
            .find(|index| self.nic_domain(*index) == name)
            .unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_counts_up_in_its_last_number() {
        let names = ["cxi0", "mlx5_0", "efa_0-rdm", "rdmap16s27-rdm", "gni", ""];
        assert_eq!(
            names.map(|it| numbered(it, 3)),
            ["cxi3", "mlx5_3", "efa_3-rdm", "rdmap16s30-rdm", "gni3", "3"]
        );
        assert_eq!(names.map(|it| numbered(it, 0)), names);
    }
}
