//! rxm and rxd: what each asks of a core provider, and what it then offers.

use muslin_transport::{Caps, EndpointType, Flags, Hints, Mode, MrMode, Order, Version};

use super::matching::{LEGACY, MODE_BITS_API, REACH, is_target};
use crate::model::Definition;
use crate::schema::{
    INITIATOR_ROLES, MESSAGE_ROLES, MESSAGING, ONE_SIDED, Offer, TARGET_ROLES, Utility, Variant,
};
use crate::units::Number;

const BASIC_BITS: MrMode = MrMode::VIRT_ADDR
    .union(MrMode::ALLOCATED)
    .union(MrMode::PROV_KEY);
const ROLES: Caps = MESSAGE_ROLES.union(INITIATOR_ROLES).union(TARGET_ROLES);
const RDM_CAPS: Caps = MESSAGING
    .union(ONE_SIDED)
    .union(ROLES)
    .union(Caps::SOURCE)
    .union(Caps::DIRECTED_RECV)
    .union(Caps::MULTI_RECV);
const RXM_HEADER: u64 = 64;
const RXM_EAGER_LIMIT: Number = Number(16 << 10);
const RXD_HEADERS: u64 = 216;
const RXD_MAX_PACKET: u64 = 4096;

/// A model's own offers, then what each of its layers makes of the one that it can sit on.
pub(crate) fn with_layers(model: &Definition) -> Vec<Offer> {
    let mut offers = model.offers.clone();
    for &layer in &model.layers {
        let mut cores = model.offers.iter().enumerate();
        if let Some((index, core)) = cores.find(|(_, core)| core.endpoint == layer.core_endpoint())
        {
            let mut offer = match layer {
                Utility::Rxm => rxm_offer(core),
                Utility::Rxd => rxd_offer(core),
            };
            offer.layered = Some((layer, index));
            offers.push(offer);
        }
    }
    offers
}

impl Utility {
    /// Its name in `prov_name`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rxm => "ofi_rxm",
            Self::Rxd => "ofi_rxd",
        }
    }

    pub(super) fn core_endpoint(self) -> EndpointType {
        match self {
            Self::Rxm => EndpointType::Msg,
            Self::Rxd => EndpointType::Dgram,
        }
    }

    /// The hints with which it calls `fi_getinfo` itself.
    pub(super) fn core_hints(self, hints: &Hints, library: Version) -> Hints {
        let mut core = Hints::default();
        core.api = hints.api;
        core.endpoint = Some(self.core_endpoint());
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
        if core.caps.contains(Caps::MSG) {
            core.caps |= Caps::RMA | Caps::READ | Caps::REMOTE_READ;
            if library >= Version(1, 12) {
                core.caps |= Caps::REMOTE_WRITE;
            }
        }
        core.order = hints.order;
        core.threading = hints.threading;
        core.tx_flags = hints.tx_flags & Flags::TRANSMIT_COMPLETE;
        (core.tx_size, core.rx_size) = (128, 128);
        core
    }
}

fn rxm_offer(core: &Offer) -> Offer {
    let core = core.seen_by(&Utility::Rxm.core_hints(&Hints::default(), MODE_BITS_API));
    let unordered_with_atomics =
        Order::RAR | Order::RAW | Order::WAR | Order::WAW | Order::SAR | Order::SAW;
    let mut variant = vec![Variant {
        if_caps: Some(Caps::ATOMIC),
        order: Some(core.order - unordered_with_atomics),
        clears_order_sizes: Some(true),
        ..Variant::default()
    }];
    // rxm registers buffers itself for a program that does not.
    if core.mr_mode.contains(MrMode::LOCAL) {
        variant.push(Variant {
            if_mr_mode: Some(core.mr_mode & (MrMode::LOCAL | MrMode::ALLOCATED)),
            mr_mode: Some(core.mr_mode | LEGACY),
            ..Variant::default()
        });
    }
    let [raw, war, waw] = core.order_sizes();
    Offer {
        caps: RDM_CAPS | (core.caps & REACH),
        on_request: Caps::ATOMIC | Caps::SOURCE | Caps::DIRECTED_RECV,
        mode: core.mode - Mode::RX_CQ_DATA,
        mr_mode: (core.mr_mode | LEGACY) - MrMode::LOCAL,
        order: core.order,
        auto_progress: true,
        inject_size: match core.inject_size.0 {
            ..=RXM_HEADER => RXM_EAGER_LIMIT,
            size => Number(size - RXM_HEADER),
        },
        max_inject_size: Some(RXM_EAGER_LIMIT),
        tx_size: Number(2048),
        max_tx_size: Some(Number(16 << 10)),
        rx_size: Number(2048),
        max_rx_size: Some(Number(64 << 10)),
        iov_limit: core.iov_limit.min(Number(4)),
        rma_iov_limit: core.rma_iov_limit.min(Number(4)),
        cq_data_size: core.cq_data_size,
        max_msg_size: core.max_msg_size,
        max_order_raw_size: Some(raw),
        max_order_war_size: Some(war),
        max_order_waw_size: Some(waw),
        order_size_limit: Some(Number(u64::MAX)),
        echoes_tag_format: true,
        variant,
        ..Offer::new(EndpointType::Rdm)
    }
}

fn rxd_offer(core: &Offer) -> Offer {
    let packet = core.max_msg_size.0.min(RXD_MAX_PACKET);
    let unordered = Order::WAR | Order::SAR | Order::RMA_WAR;
    Offer {
        caps: RDM_CAPS | Caps::RMA_EVENT | (core.caps & REACH),
        order: Order::all() - unordered,
        inject_size: Number(packet.saturating_sub(RXD_HEADERS + core.prefix_size.0)),
        max_inject_size: Some(Number(4080)),
        iov_limit: Number(4),
        rma_iov_limit: Number(4),
        cq_data_size: Number(8),
        max_order_war_size: Some(Number(0)),
        ..Offer::new(EndpointType::Rdm)
    }
}
