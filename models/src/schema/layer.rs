//! The utility providers rxm and rxd: what each asks of a core provider, and what it then offers.
//!
//! The figures are in `data/layers/NAME-VERSION.toml`. The code here derives the fields that depend
//! on the core provider.

use std::sync::LazyLock;

use muslin_transport::{Caps, EndpointType, Flags, Hints, Mode, MrMode, Order, Version};
use serde::Deserialize;

use super::bits::{LEGACY, MESSAGE_ROLES, MODE_BITS_API, REACH, ROLES, is_target};
use super::field::to_usize;
use super::offer::{Offer, OfferPatch, Utility, Variant};
use crate::files::data;
use crate::files::source::Source;
use crate::files::units::Number;

/// The `mr_mode` bits that `FI_MR_BASIC` stands for.
const BASIC_BITS: MrMode = MrMode::VIRT_ADDR
    .union(MrMode::ALLOCATED)
    .union(MrMode::PROV_KEY);

/// A utility provider at one version of libfabric.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layer {
    #[serde(rename = "format")]
    _format: u32,
    /// The type of the core provider's endpoint that it runs over.
    pub core_endpoint: EndpointType,
    /// The size of the queues that it asks the core provider for.
    #[serde(default)]
    core_queue_size: Number,
    /// The bytes that it adds to a message, which its `inject_size` leaves room for.
    header_size: Number,
    /// The largest packet that it gives to the core provider.
    max_packet_size: Option<Number>,
    /// The core provider's orderings that an endpoint with `FI_ATOMIC` loses.
    #[serde(default)]
    unordered_with_atomics: Order,
    offer: OfferPatch,
}

impl Utility {
    /// Its name in `prov_name`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rxm => "ofi_rxm",
            Self::Rxd => "ofi_rxd",
        }
    }

    /// The newest of its files that is no newer than `library`, or else the oldest.
    pub(crate) fn layer(self, library: Version) -> &'static Layer {
        static LAYERS: LazyLock<Vec<(String, Version, Layer)>> = LazyLock::new(|| {
            let parse = |file: &data::File| {
                let (name, version) = file.name.split_once('-')?;
                let layer = Source::new(file.text, file.name).parse().ok()?;
                Some((format!("ofi_{name}"), version.parse().ok()?, layer))
            };
            let layers: Option<_> = data::LAYERS.iter().map(parse).collect();
            layers.expect("the built-in layers are valid")
        });
        let own = || LAYERS.iter().filter(|(name, ..)| name == self.name());
        let released = own().filter(|(_, version, _)| *version <= library);
        let nearest = (released.max_by_key(|it| it.1)).or_else(|| own().min_by_key(|it| it.1));
        &nearest.expect("each utility provider has a file").2
    }

    /// The hints that it passes to the core provider's `fi_getinfo`, given the program's.
    pub(crate) fn core_hints(self, hints: &Hints, library: Version) -> Hints {
        let layer = self.layer(library);
        let mut core = Hints::default();
        core.api = hints.api;
        core.endpoint = Some(layer.core_endpoint);
        core.tx_size = to_usize(layer.core_queue_size.0);
        core.rx_size = core.tx_size;
        if hints.mr_mode.intersects(LEGACY) {
            (core.mode, core.mr_mode) = (Mode::LOCAL_MR, hints.mr_mode);
        } else if hints.api.unwrap_or(library) < MODE_BITS_API {
            core.mode = Mode::LOCAL_MR;
        } else if self == Self::Rxm && is_target(hints.caps) {
            core.mr_mode = MrMode::LOCAL | hints.mr_mode;
        } else {
            core.mr_mode = MrMode::LOCAL | BASIC_BITS;
        }
        if self == Self::Rxd {
            core.caps = Caps::MSG;
            core.mode = Mode::LOCAL_MR | Mode::CONTEXT | Mode::MSG_PREFIX;
            return core;
        }
        core.mode |= Mode::CONTEXT | Mode::RX_CQ_DATA;
        core.caps = hints.caps & (Caps::MSG | Caps::RMA | ROLES | Caps::HMEM);
        if hints.caps.intersects(Caps::TAGGED | Caps::ATOMIC) {
            core.caps |= Caps::MSG | MESSAGE_ROLES;
        }
        // rxm moves the data of large messages by RMA.
        if core.caps.contains(Caps::MSG) {
            core.caps |= Caps::RMA | Caps::READ | Caps::REMOTE_READ;
            if library >= Version(1, 12) {
                core.caps |= Caps::REMOTE_WRITE;
            }
        }
        core.order = hints.order;
        core.threading = hints.threading;
        core.tx_flags = hints.tx_flags & Flags::TRANSMIT_COMPLETE;
        core
    }

    /// What it offers over a core provider with these offers, if one is of the type that it needs.
    pub(crate) fn offer_over(self, cores: &[Offer], library: Version) -> Option<Offer> {
        let layer = self.layer(library);
        let index = (cores.iter()).position(|core| core.endpoint == layer.core_endpoint)?;
        let core = &cores[index];
        let mut offer = Offer::new(EndpointType::Rdm);
        offer.apply(layer.offer.clone());
        offer.layered = Some((self, index));
        offer.caps |= core.caps & REACH;
        match self {
            Self::Rxm => {
                let core =
                    core.for_hints(&self.core_hints(&Hints::default(), library.max(MODE_BITS_API)));
                layer.inherit_from_connection(&mut offer, &core);
            }
            Self::Rxd => {
                let packet = core
                    .max_msg_size
                    .min(layer.max_packet_size.unwrap_or(core.max_msg_size));
                let headers = layer.header_size.0 + core.prefix_size.0;
                offer.inject_size = Number(packet.0.saturating_sub(headers));
            }
        }
        Some(offer)
    }
}

impl Layer {
    /// rxm passes RMA straight to the core provider, so it has that provider's demands and limits.
    fn inherit_from_connection(&self, offer: &mut Offer, core: &Offer) {
        offer.mode = core.mode - Mode::RX_CQ_DATA;
        offer.mr_mode = (core.mr_mode | LEGACY) - MrMode::LOCAL;
        offer.order = core.order;
        if core.inject_size > self.header_size {
            offer.inject_size = Number(core.inject_size.0 - self.header_size.0);
        }
        offer.iov_limit = offer.iov_limit.min(core.iov_limit);
        offer.rma_iov_limit = offer.rma_iov_limit.min(core.rma_iov_limit);
        offer.cq_data_size = core.cq_data_size;
        offer.max_msg_size = core.max_msg_size;
        [
            offer.max_order_raw_size,
            offer.max_order_war_size,
            offer.max_order_waw_size,
        ] = core.order_sizes().map(Some);
        offer.variant.push(Variant {
            if_caps: Some(Caps::ATOMIC),
            order: Some(core.order - self.unordered_with_atomics),
            clears_order_sizes: Some(true),
            ..Variant::default()
        });
        // rxm registers buffers itself for a program that does not.
        if core.mr_mode.contains(MrMode::LOCAL) {
            offer.variant.push(Variant {
                if_mr_mode: Some(core.mr_mode & (MrMode::LOCAL | MrMode::ALLOCATED)),
                mr_mode: Some(core.mr_mode | LEGACY),
                ..Variant::default()
            });
        }
    }
}
