//! The fields of the hints, by the names that hint files and `lax` use.

use std::fmt;
use std::str::FromStr;

use muslin_text::suggestion;
use muslin_transport::Hints;

macro_rules! fields {
    ($($variant:ident: $name:ident,)*) => {
        /// One field of [`Hints`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs, reason = "each is the field of that name")]
        pub enum Field { $($variant,)* }

        impl Field {
            /// Every field.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Its key in a file of hints.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => stringify!($name),)* }
            }

            /// Copies this field from one set of hints to another.
            pub(crate) fn copy(self, from: &Hints, to: &mut Hints) {
                match self { $(Self::$variant => to.$name = from.$name,)* }
            }
        }
    };
}

fields! {
    Api: api,
    Endpoint: endpoint,
    Caps: caps,
    TxCaps: tx_caps,
    RxCaps: rx_caps,
    Mode: mode,
    MrMode: mr_mode,
    Order: order,
    TxFlags: tx_flags,
    RxFlags: rx_flags,
    Progress: progress,
    Threading: threading,
    ResourceMgmt: resource_mgmt,
    AvType: av_type,
    InjectSize: inject_size,
    TxSize: tx_size,
    RxSize: rx_size,
    IovLimit: iov_limit,
    RxIovLimit: rx_iov_limit,
    RmaIovLimit: rma_iov_limit,
    CqDataSize: cq_data_size,
    MaxMsgSize: max_msg_size,
    MaxOrderRawSize: max_order_raw_size,
    MaxOrderWarSize: max_order_war_size,
    MaxOrderWawSize: max_order_waw_size,
    TagFormat: tag_format,
}

impl Field {
    /// Its value in these hints, as libfabric would print it.
    pub fn value(self, hints: &Hints) -> String {
        fn chosen(choice: Option<impl ToString>) -> String {
            choice.map_or_else(|| "unspecified".into(), |value| value.to_string())
        }
        match self {
            Self::Api => chosen(hints.api),
            Self::Endpoint => chosen(hints.endpoint),
            Self::Caps => hints.caps.to_string(),
            Self::TxCaps => hints.tx_caps.to_string(),
            Self::RxCaps => hints.rx_caps.to_string(),
            Self::Mode => hints.mode.to_string(),
            Self::MrMode => hints.mr_mode.to_string(),
            Self::Order => hints.order.to_string(),
            Self::TxFlags => hints.tx_flags.to_string(),
            Self::RxFlags => hints.rx_flags.to_string(),
            Self::Progress => chosen(hints.progress),
            Self::Threading => chosen(hints.threading),
            Self::ResourceMgmt => chosen(hints.resource_mgmt.map(|enabled| {
                if enabled {
                    "FI_RM_ENABLED"
                } else {
                    "FI_RM_DISABLED"
                }
            })),
            Self::AvType => chosen(hints.av_type),
            Self::TagFormat => format!("{:#018x}", hints.tag_format),
            size => chosen(size.size(hints)),
        }
    }

    /// Its value, if it is a size.
    pub(crate) fn size(self, hints: &Hints) -> Option<u64> {
        Some(match self {
            Self::InjectSize => hints.inject_size as u64,
            Self::TxSize => hints.tx_size as u64,
            Self::RxSize => hints.rx_size as u64,
            Self::IovLimit => hints.iov_limit as u64,
            Self::RmaIovLimit => hints.rma_iov_limit as u64,
            Self::CqDataSize => hints.cq_data_size as u64,
            Self::MaxMsgSize => hints.max_msg_size,
            Self::RxIovLimit => hints.rx_iov_limit? as u64,
            Self::MaxOrderRawSize => hints.max_order_raw_size,
            Self::MaxOrderWarSize => hints.max_order_war_size,
            Self::MaxOrderWawSize => hints.max_order_waw_size,
            _ => return None,
        })
    }

    /// Its bits, if it is a set of flags.
    pub(crate) fn bits(self, hints: &Hints) -> Option<u64> {
        Some(match self {
            Self::Caps => hints.caps.bits(),
            Self::TxCaps => hints.tx_caps.bits(),
            Self::RxCaps => hints.rx_caps.bits(),
            Self::Mode => hints.mode.bits(),
            Self::MrMode => hints.mr_mode.bits(),
            Self::Order => hints.order.bits(),
            Self::TxFlags => hints.tx_flags.bits(),
            Self::RxFlags => hints.rx_flags.bits(),
            _ => return None,
        })
    }

    /// The same hints with another value for a size, a set of flags or the tag format.
    pub(crate) fn set(self, hints: &Hints, value: u64) -> Hints {
        use muslin_transport::{Caps, Flags, Mode, MrMode, Order};
        let (mut hints, size) = (hints.clone(), to_usize(value));
        match self {
            Self::Caps => hints.caps = Caps::from_bits_retain(value),
            Self::TxCaps => hints.tx_caps = Caps::from_bits_retain(value),
            Self::RxCaps => hints.rx_caps = Caps::from_bits_retain(value),
            Self::Mode => hints.mode = Mode::from_bits_retain(value),
            Self::MrMode => hints.mr_mode = MrMode::from_bits_retain(value),
            Self::Order => hints.order = Order::from_bits_retain(value),
            Self::TxFlags => hints.tx_flags = Flags::from_bits_retain(value),
            Self::RxFlags => hints.rx_flags = Flags::from_bits_retain(value),
            Self::InjectSize => hints.inject_size = size,
            Self::TxSize => hints.tx_size = size,
            Self::RxSize => hints.rx_size = size,
            Self::IovLimit => hints.iov_limit = size,
            Self::RmaIovLimit => hints.rma_iov_limit = size,
            Self::CqDataSize => hints.cq_data_size = size,
            Self::MaxMsgSize => hints.max_msg_size = value,
            Self::RxIovLimit => hints.rx_iov_limit = Some(size),
            Self::MaxOrderRawSize => hints.max_order_raw_size = value,
            Self::MaxOrderWarSize => hints.max_order_war_size = value,
            Self::MaxOrderWawSize => hints.max_order_waw_size = value,
            Self::TagFormat => hints.tag_format = value,
            choice => unreachable!("`{choice}` is not a number"),
        }
        hints
    }

    /// The names of some of its bits.
    pub(crate) fn flag_names(self, bits: u64) -> String {
        self.value(&self.set(&Hints::default(), bits))
    }
}

pub(crate) fn to_usize(value: u64) -> usize {
    value.try_into().unwrap_or(usize::MAX)
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

impl serde::Serialize for Field {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl FromStr for Field {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        let all = || Self::ALL.iter().copied();
        let key = if word == "msg_order" { "order" } else { word };
        all().find(|field| field.name() == key).ok_or_else(|| {
            let near = suggestion(word, all().map(Self::name));
            format!("`{word}` is not a field of the hints{near}")
        })
    }
}
