//! What a provider advertises for one type of endpoint.

use muslin_transport::{
    AddrFormat, AvType, Caps, EndpointType, Flags, Hints, Mode, MrMode, Order, Progress, Threading,
    WireProtocol,
};
use serde::{Deserialize, Serialize};

use super::bits::{LEGACY, MESSAGING, ONE_SIDED, tag_bits, with_roles};
use crate::files::units::Number;

macro_rules! offer {
    (
        always { $($(#[$doc:meta])* $name:ident: $type:ty = $default:expr,)* }
        optional { $($(#[$optional_doc:meta])* $optional:ident: $optional_type:ty,)* }
    ) => {
        /// What a provider advertises for one type of endpoint.
        #[derive(Clone, Debug, PartialEq, Serialize)]
        pub struct Offer {
            /// The type of endpoint.
            pub endpoint: EndpointType,
            $($(#[$doc])* pub $name: $type,)*
            $($(#[$optional_doc])* pub $optional: Option<$optional_type>,)*
            /// How it changes with the hints.
            #[serde(skip_serializing_if = "Vec::is_empty")]
            pub variant: Vec<Variant>,
            /// For an offer that no file declares: the layer that makes it, and the index of the
            /// offer beneath.
            #[serde(skip)]
            pub layered: Option<(Utility, usize)>,
        }

        /// An `[[offer]]` table: the fields that one file gives.
        #[derive(Clone, Debug, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub(crate) struct OfferPatch {
            pub endpoint: Option<EndpointType>,
            $($name: Option<$type>,)*
            $($optional: Option<$optional_type>,)*
            variant: Option<Vec<Variant>>,
        }

        impl Offer {
            /// What an `[[offer]]` table starts from.
            pub(crate) fn new(endpoint: EndpointType) -> Self {
                Self {
                    endpoint,
                    $($name: $default,)*
                    $($optional: None,)*
                    variant: Vec::new(),
                    layered: None,
                }
            }

            pub(crate) fn apply(&mut self, patch: OfferPatch) {
                // A size above the base's maximum replaces that maximum.
                self.max_inject_size.take_if(|most| patch.inject_size > Some(*most));
                self.max_tx_size.take_if(|most| patch.tx_size > Some(*most));
                self.max_rx_size.take_if(|most| patch.rx_size > Some(*most));
                $(if let Some(value) = patch.$name { self.$name = value; })*
                $(self.$optional = patch.$optional.or(self.$optional);)*
                if let Some(variant) = patch.variant {
                    self.variant = variant;
                }
                self.caps = with_roles(self.caps);
            }
        }
    };
}

offer! {
    always {
        /// Every capability that may be asked for.
        caps: Caps = Caps::MSG | Caps::SEND | Caps::RECV | Caps::LOCAL_COMM | Caps::REMOTE_COMM,
        /// The capabilities that are granted only if the hints name them.
        on_request: Caps = Caps::empty(),
        /// The mode bits that it demands.
        mode: Mode = Mode::empty(),
        /// The `mr_mode` bits that it demands, with the legacy modes that it supports.
        mr_mode: MrMode = MrMode::BASIC | MrMode::SCALABLE,
        /// The orderings that it keeps.
        order: Order = Order::empty(),
        /// The `tx_attr->op_flags` that may be asked for.
        tx_flags: Flags = Flags::COMPLETION | Flags::INJECT | Flags::INJECT_COMPLETE
            | Flags::TRANSMIT_COMPLETE | Flags::DELIVERY_COMPLETE,
        /// The `rx_attr->op_flags` that may be asked for.
        rx_flags: Flags = Flags::COMPLETION | Flags::MULTI_RECV,
        /// The data progress that is granted if the hints ask for none.
        progress: Progress = Progress::Manual,
        /// Whether hints may ask for automatic progress although `progress` is manual.
        auto_progress: bool = false,
        /// The most parallel threading model.
        threading: Threading = Threading::Safe,
        /// Whether hints may ask for `FI_RM_ENABLED`.
        resource_mgmt: bool = true,
        /// `tx_attr->inject_size`
        inject_size: Number = Number(0),
        /// `tx_attr->size`
        tx_size: Number = Number(1024),
        /// `rx_attr->size`
        rx_size: Number = Number(1024),
        /// `tx_attr->iov_limit`, and the default of `rx_iov_limit`.
        iov_limit: Number = Number(1),
        /// `tx_attr->rma_iov_limit`
        rma_iov_limit: Number = Number(1),
        /// `domain_attr->cq_data_size`
        cq_data_size: Number = Number(0),
        /// `ep_attr->max_msg_size`
        max_msg_size: Number = Number(u64::MAX),
        /// `ep_attr->msg_prefix_size`
        prefix_size: Number = Number(0),
        /// `ep_attr->mem_tag_format`
        tag_format: Number = Number(GENERIC_TAGS),
        /// Whether the answer repeats a `mem_tag_format` that was asked for.
        echoes_tag_format: bool = false,
        /// Whether it demands only those of `mode` and `mr_mode` that the hints accept, and keeps
        /// only those of `order` that they ask for.
        follows_hints: bool = false,
        /// Whether it grants only those of `order` that the hints ask for.
        grants_asked_order: bool = false,
        /// Whether it refuses every hint that it cannot meet. libfabric's own checks skip some.
        checks_every_hint: bool = false,
        /// Whether the answer has `FI_BUFFERED_RECV` if the hints accept it. The mode has no effect.
        lists_buffered_recv: bool = false,
    }
    optional {
        /// The capabilities that are granted without being asked for. By default, the secondary ones.
        unasked: Caps,
        /// The only type of address vector. By default, both.
        av_type: AvType,
        /// The largest `inject_size` that may be asked for, if that is above the default.
        max_inject_size: Number,
        /// The largest `tx_size` that may be asked for, if that is above the default.
        max_tx_size: Number,
        /// The largest `rx_size` that may be asked for, if that is above the default.
        max_rx_size: Number,
        /// `rx_attr->iov_limit`. By default, `iov_limit`.
        rx_iov_limit: Number,
        /// `ep_attr->max_order_raw_size`. By default, `max_msg_size` if it keeps that order.
        max_order_raw_size: Number,
        /// `ep_attr->max_order_war_size`, with the same default.
        max_order_war_size: Number,
        /// `ep_attr->max_order_waw_size`, with the same default.
        max_order_waw_size: Number,
        /// The most that may be asked for as any of those three, if that is above the default.
        order_size_limit: Number,
        /// `tx_attr->comp_order`. By default, none.
        tx_comp_order: CompletionOrder,
        /// `rx_attr->comp_order`. By default, none.
        rx_comp_order: CompletionOrder,
        /// `addr_format`. By default, whichever is asked for.
        addr_format: AddrFormat,
        /// `ep_attr->protocol`. By default, whichever is asked for.
        protocol: WireProtocol,
        /// `ep_attr->protocol_version`. By default, 1 or whichever is asked for.
        protocol_version: u32,
        /// `domain_attr->control_progress`. By default, as the data progress or as asked.
        control_progress: Progress,
        /// The `auth_key_size` that may be asked for. By default, none.
        auth_key_size: Number,
        /// The most `max_ep_auth_key` that may be asked for. With it, `FI_AV_AUTH_KEY` is offered.
        max_ep_auth_key: Number,
        /// `domain_attr->caps`. By default, those of `caps` that concern a domain.
        domain_caps: Caps,
        /// `domain_attr->mr_key_size`. By default, 8.
        mr_key_size: Number,
        /// `domain_attr->mr_iov_limit`. A region is its first buffer. By default, 1.
        mr_iov_limit: Number,
        /// `domain_attr->cq_cnt`. By default, as many as are asked for.
        cq_cnt: Number,
        /// `domain_attr->ep_cnt`, with the same default.
        ep_cnt: Number,
        /// `domain_attr->tx_ctx_cnt` and `rx_ctx_cnt`, with the same default.
        ctx_cnt: Number,
        /// `domain_attr->max_ep_tx_ctx` and `max_ep_rx_ctx`. By default, 1.
        max_ep_ctx: Number,
        /// `domain_attr->max_ep_srx_ctx`. Above 0, it has shared receive contexts. By default, 0.
        max_ep_srx_ctx: Number,
        /// `domain_attr->cntr_cnt`. By default, as many as are asked for.
        cntr_cnt: Number,
        /// `domain_attr->mr_cnt`, with the same default.
        mr_cnt: Number,
        /// `domain_attr->max_err_data`, with the same default.
        max_err_data: Number,
        /// The most `rx_attr->total_buffered_recv` that may be asked for. By default, any.
        max_buffered_recv: Number,
    }
}

/// `FI_TAG_GENERIC`: 64 usable bits.
const GENERIC_TAGS: u64 = 0xAAAA_AAAA_AAAA_AAAA;

/// A utility provider, which makes an RDM endpoint out of a core provider's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Utility {
    /// `ofi_rxm`, over connected endpoints.
    #[serde(alias = "ofi_rxm")]
    Rxm,
    /// `ofi_rxd`, over datagram endpoints.
    #[serde(alias = "ofi_rxd")]
    Rxd,
}

/// The order of completions that a provider promises. Each includes the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CompletionOrder {
    /// `FI_ORDER_NONE`
    None,
    /// `FI_ORDER_STRICT`
    Strict,
    /// `FI_ORDER_STRICT` and `FI_ORDER_DATA`
    StrictAndData,
}

/// Changes to an offer, for hints that meet all the `if_` conditions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(
    missing_docs,
    reason = "an undocumented field replaces the offer's field of that name"
)]
pub struct Variant {
    /// The hints have all these capabilities.
    pub if_caps: Option<Caps>,
    /// The hints have none of these capabilities.
    pub if_caps_lack: Option<Caps>,
    /// The hints have all these mode bits.
    pub if_mode: Option<Mode>,
    /// The hints have all these `mr_mode` bits.
    pub if_mr_mode: Option<MrMode>,
    /// The hints ask for no ordering beyond these.
    pub if_order_within: Option<Order>,
    /// The hints ask for at least this much remote CQ data.
    pub if_cq_data_size: Option<Number>,
    /// The hints ask for a `mem_tag_format` of at least this many bits.
    pub if_tag_bits: Option<u32>,
    /// Whether the three `max_order_…_size` of the answer are 0, whatever was asked.
    pub clears_order_sizes: Option<bool>,
    pub mode: Option<Mode>,
    pub mr_mode: Option<MrMode>,
    pub order: Option<Order>,
    pub inject_size: Option<Number>,
    pub cq_data_size: Option<Number>,
    pub tag_format: Option<Number>,
    pub mr_key_size: Option<Number>,
}

impl Variant {
    fn suits(&self, hints: &Hints) -> bool {
        hints.caps.contains(self.if_caps.unwrap_or_default())
            && !hints.caps.intersects(self.if_caps_lack.unwrap_or_default())
            && hints.mode.contains(self.if_mode.unwrap_or_default())
            && hints.mr_mode.contains(self.if_mr_mode.unwrap_or_default())
            && self
                .if_order_within
                .is_none_or(|order| order.contains(hints.order))
            && self.if_cq_data_size.unwrap_or_default().0 <= hints.cq_data_size as u64
            && self.if_tag_bits.unwrap_or_default() <= tag_bits(hints.tag_format)
    }
}

impl Offer {
    /// This offer, changed by the variants that these hints select.
    pub fn for_hints(&self, hints: &Hints) -> Self {
        let mut seen = self.clone();
        for variant in self.variant.iter().filter(|variant| variant.suits(hints)) {
            seen.mode = variant.mode.unwrap_or(seen.mode);
            seen.mr_mode = variant.mr_mode.unwrap_or(seen.mr_mode);
            seen.order = variant.order.unwrap_or(seen.order);
            seen.inject_size = variant.inject_size.unwrap_or(seen.inject_size);
            seen.cq_data_size = variant.cq_data_size.unwrap_or(seen.cq_data_size);
            seen.tag_format = variant.tag_format.unwrap_or(seen.tag_format);
            seen.mr_key_size = variant.mr_key_size.or(seen.mr_key_size);
        }
        if self.follows_hints {
            seen.narrow_to(hints);
        }
        if self.grants_asked_order {
            seen.order &= hints.order;
        }
        seen
    }

    /// Whether a variant that these hints select takes away the ordering of RMA data.
    pub(crate) fn clears_order_sizes(&self, hints: &Hints) -> bool {
        let selected = self.variant.iter().filter(|variant| variant.suits(hints));
        let mut settings = selected.filter_map(|variant| variant.clears_order_sizes);
        settings.next_back().unwrap_or(false)
    }

    /// The RAW, WAR and WAW sizes that are granted if the hints ask for none.
    pub(crate) fn order_sizes(&self) -> [Number; 3] {
        [
            (
                self.max_order_raw_size,
                Order::RAW | Order::RMA_RAW | Order::ATOMIC_RAW,
            ),
            (
                self.max_order_war_size,
                Order::WAR | Order::RMA_WAR | Order::ATOMIC_WAR,
            ),
            (
                self.max_order_waw_size,
                Order::WAW | Order::RMA_WAW | Order::ATOMIC_WAW,
            ),
        ]
        .map(|(size, orders)| match size {
            Some(size) => size,
            None if self.order.intersects(orders) => self.max_msg_size,
            None => Number(0),
        })
    }

    fn narrow_to(&mut self, hints: &Hints) {
        let mut accepted = hints.mr_mode | LEGACY;
        if hints.mode.contains(Mode::LOCAL_MR) && hints.mr_mode.intersects(LEGACY) {
            accepted |= MrMode::LOCAL;
        }
        self.mr_mode &= accepted;
        self.mode &= hints.mode;
        self.order &= hints.order;
        if !self.mode.contains(Mode::MSG_PREFIX) {
            self.prefix_size = Number(0);
        }
    }

    /// Refuses values that no provider could advertise.
    pub(crate) fn check(&self) -> Result<(), String> {
        const MAX_BUFFER: u64 = 1 << 30;
        let variants = || self.variant.iter();
        let cq_data_sizes = variants().filter_map(|variant| variant.cq_data_size);
        let cq_data_size = cq_data_sizes.fold(self.cq_data_size, Number::max);
        let inject_sizes = variants().filter_map(|variant| variant.inject_size);
        let inject_size =
            (inject_sizes.chain(self.max_inject_size)).fold(self.inject_size, Number::max);
        for (key, Number(value), allowed) in [
            ("tx_size", self.tx_size, 1..=u64::MAX),
            ("rx_size", self.rx_size, 1..=u64::MAX),
            ("iov_limit", self.iov_limit, 1..=u64::MAX),
            (
                "rx_iov_limit",
                self.rx_iov_limit.unwrap_or(Number(1)),
                1..=u64::MAX,
            ),
            ("max_msg_size", self.max_msg_size, 1..=u64::MAX),
            ("cq_data_size", cq_data_size, 0..=8),
            ("inject_size", inject_size, 0..=MAX_BUFFER),
            ("prefix_size", self.prefix_size, 0..=MAX_BUFFER),
        ] {
            if value < *allowed.start() {
                return Err(format!("`{key}` must be at least {}", allowed.start()));
            }
            if value > *allowed.end() {
                return Err(format!(
                    "`{key}` must be at most {}",
                    Number(*allowed.end())
                ));
            }
        }
        for (key, size, most) in [
            ("inject_size", self.inject_size, self.max_inject_size),
            ("tx_size", self.tx_size, self.max_tx_size),
            ("rx_size", self.rx_size, self.max_rx_size),
        ] {
            if most.is_some_and(|most| most < size) {
                return Err(format!("`max_{key}` is below `{key}`, which is {size}"));
            }
        }
        if !self.caps.intersects(MESSAGING | ONE_SIDED) {
            return Err("`caps` needs FI_MSG, FI_TAGGED, FI_RMA or FI_ATOMIC".into());
        }
        Ok(())
    }
}
