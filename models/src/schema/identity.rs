//! What a provider calls itself and its device, and the optional calls that it has.

use std::collections::BTreeMap;

use muslin_transport::{AddrFormat, Code, Version};
use serde::{Deserialize, Serialize};

use super::Utility;
use crate::files::units::Number;

/// The longest text in an identity.
const MAX_TEXT: usize = 128;

macro_rules! identity {
    ($($(#[$doc:meta])* $name:ident: $type:ty,)*) => {
        /// An `[identity]` table. Only C programs see it.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Identity {
            $($(#[$doc])* pub $name: Option<$type>,)*
        }

        impl Identity {
            /// Takes the keys that `patch` gives.
            pub(crate) fn apply(&mut self, patch: Self) {
                $(self.$name = patch.$name.or(self.$name.take());)*
            }
        }
    };
}

identity! {
    /// `prov_version`. By default it follows from libfabric's: 117.0 for 1.17.
    version: Version,
    /// `fabric_attr->name`. By default, the provider's name.
    fabric: String,
    /// `domain_attr->name`. By default, the model's name.
    domain: String,
    /// Whether it has a domain for each IP interface, named after that interface.
    lists_interfaces: bool,
    /// The address formats that it offers after the offer's own.
    other_addr_formats: Vec<AddrFormat>,
    /// The real utility providers that may run on top of it, besides the model's `layers`.
    real_layers: Vec<Utility>,
    /// Whether it has `fi_wait_open`.
    wait_sets: bool,
    /// Whether `fi_mr_bind` takes a counter.
    region_counters: bool,
    /// The bits of an authorization key's first eight bytes that two peers must share. By default,
    /// they must share the whole key.
    auth_key_mask: Number,
    /// The name under which `fi_open_ops` gives a domain's `set_val`, `get_val` and `flush_cache`.
    domain_ops: String,
    /// `fid_nic`
    nic: Nic,
    /// The values that a program can get or set.
    options: Vec<ProviderOption>,
    /// What `fi_cq_strerror` gives for each `prov_errno`.
    errors: BTreeMap<String, String>,
}

/// The attributes of `fid_nic`. See `fi_nic(3)`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs, reason = "each is the field of that name")]
pub struct Nic {
    pub name: Option<String>,
    pub device_id: Option<String>,
    pub device_version: Option<String>,
    pub vendor_id: Option<String>,
    pub driver: Option<String>,
    pub firmware: Option<String>,
    /// Whether `link_attr->address` is set.
    pub has_address: bool,
    pub mtu: Number,
    /// In bits a second.
    pub speed: Number,
    pub network_type: Option<String>,
}

/// The calls through which a program reaches an option.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OptionCalls {
    /// `fi_getopt` and `fi_setopt` of an endpoint.
    #[default]
    Endpoint,
    /// `fi_control` of a domain.
    Control,
    /// `get_val` and `set_val` of the domain's extension table.
    DomainOps,
}

/// A value that the provider stores and gives back. It changes nothing else in a model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProviderOption {
    /// Its name in the provider's headers.
    pub name: String,
    /// How it is reached.
    #[serde(default)]
    pub calls: OptionCalls,
    /// The number by which it is read, if it can be.
    pub get: Option<i32>,
    /// The number by which it is written, if it can be.
    pub set: Option<i32>,
    /// Its size in bytes.
    pub size: u8,
    /// What it starts as.
    #[serde(default)]
    pub value: Number,
    /// What an attempt to change it returns, if that always fails.
    pub refuse: Option<Code>,
}

impl Identity {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn can_hold(text: &str) -> bool {
        text.len() <= MAX_TEXT && !text.contains(char::is_control)
    }

    /// Refuses values that no provider could have.
    pub(crate) fn check(&self) -> Result<(), String> {
        let nic = self.nic.clone().unwrap_or_default();
        let texts = [
            ("fabric", &self.fabric),
            ("domain", &self.domain),
            ("domain_ops", &self.domain_ops),
            ("nic.name", &nic.name),
            ("nic.device_id", &nic.device_id),
            ("nic.device_version", &nic.device_version),
            ("nic.vendor_id", &nic.vendor_id),
            ("nic.driver", &nic.driver),
            ("nic.firmware", &nic.firmware),
            ("nic.network_type", &nic.network_type),
        ];
        let is_bad = |text: &String| !Self::can_hold(text);
        if let Some((key, _)) = texts.iter().find(|it| it.1.as_ref().is_some_and(is_bad)) {
            return Err(format!(
                "`{key}` must be one line of at most {MAX_TEXT} bytes"
            ));
        }
        let mut errors = self.errors.iter().flatten();
        if errors.any(|(code, text)| code.parse::<u16>().is_err() || is_bad(text)) {
            return Err(format!(
                "`errors` has numbers as its keys, each with one line of at most {MAX_TEXT} bytes"
            ));
        }
        if self.other_addr_formats.iter().flatten().count() > 3 {
            return Err("`other_addr_formats` takes at most three".into());
        }
        let mut options = self.options.iter().flatten();
        match options.find(|it| ![1, 2, 4, 8].contains(&it.size)) {
            Some(it) => Err(format!("the `size` of `{}` must be 1, 2, 4 or 8", it.name)),
            None => Ok(()),
        }
    }
}
