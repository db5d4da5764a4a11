//! Hints against one offer: the tests of libfabric's `ofi_check_info`, and what `ofi_alter_info`
//! then grants.

use muslin_transport::{Caps, Hints, Info, Mode, MrMode, Progress, Threading, Version};

use super::explain::Mismatch;
use crate::files::units::Number;
use crate::schema::Offer;
use crate::schema::bits::{
    INITIATOR_ROLES, LEGACY, MODE_BITS_API, ONE_SIDED, REACH, ROLES, TARGET_ROLES, is_target,
    tag_bits, with_roles,
};
use crate::schema::field::{Field, to_usize};

/// The `mr_mode` bits that matter only to the target of RMA.
const TARGET_DEMANDS: MrMode = MrMode::RAW
    .union(MrMode::VIRT_ADDR)
    .union(MrMode::PROV_KEY)
    .union(MrMode::RMA_EVENT);
const SECONDARY: Caps = Caps::TRIGGER
    .union(Caps::FENCE)
    .union(Caps::RMA_PMEM)
    .union(Caps::MULTI_RECV)
    .union(Caps::SOURCE)
    .union(Caps::SOURCE_ERR)
    .union(Caps::RMA_EVENT)
    .union(Caps::SHARED_AV);

/// Some hints and the offer to compare them with, under one version of libfabric.
pub struct Request<'a> {
    pub hints: &'a Hints,
    pub offer: &'a Offer,
    pub library: Version,
    /// Whether the offer is rxm's, which passes the hints on to its core provider.
    pub is_over_rxm: bool,
}

impl Request<'_> {
    fn api(&self) -> Version {
        self.hints.api.unwrap_or(self.library)
    }

    /// Every field that fails. libfabric stops at the first.
    pub fn mismatches(&self) -> Vec<Mismatch> {
        let (hints, offer) = (self.hints, self.offer);
        if hints.endpoint.is_some_and(|asked| asked != offer.endpoint) {
            return vec![Mismatch::new(Field::Endpoint, hints, offer.endpoint)];
        }
        let mut found = self.missing_flags();
        found.extend(self.unmet_mode());
        found.extend(self.unmet_mr_mode());
        found.extend(self.other_choices());
        found.extend(self.excess_sizes());
        found
    }

    fn missing_flags(&self) -> Vec<Mismatch> {
        let offer = self.offer;
        // `tx_caps` may name receive capabilities and `rx_caps` transmit ones, which are ignored.
        // Neither may name a capability of the domain.
        let rx_only = TARGET_ROLES
            | Caps::RECV
            | Caps::DIRECTED_RECV
            | Caps::MULTI_RECV
            | Caps::SOURCE
            | Caps::SOURCE_ERR
            | Caps::RMA_EVENT;
        let tx_only =
            INITIATOR_ROLES | Caps::SEND | Caps::FENCE | Caps::MULTICAST | Caps::NAMED_RX_CTX;
        let directed = offer.caps - REACH - Caps::SHARED_AV - Caps::AV_USER_ID - Caps::PEER;
        let sets = [
            (Field::Caps, offer.caps.bits(), 0),
            (Field::TxCaps, (directed - rx_only).bits(), rx_only.bits()),
            (Field::RxCaps, (directed - tx_only).bits(), tx_only.bits()),
            (Field::Order, offer.order.bits(), 0),
            (Field::TxFlags, offer.tx_flags.bits(), 0),
            (Field::RxFlags, offer.rx_flags.bits(), 0),
        ];
        let failing = sets.into_iter().filter_map(|(field, offered, ignored)| {
            let missing = field.bits(self.hints)? & !offered & !ignored;
            (missing != 0).then(|| {
                Mismatch::new(field, self.hints, field.flag_names(offered))
                    .because(format!("the provider lacks {}", field.flag_names(missing)))
            })
        });
        failing.collect()
    }

    fn unmet_mode(&self) -> Option<Mismatch> {
        let unmet = self.offer.mode - self.hints.mode;
        (!unmet.is_empty()).then(|| {
            Mismatch::new(Field::Mode, self.hints, self.offer.mode)
                .because(format!("the provider demands {unmet}"))
        })
    }

    fn unmet_mr_mode(&self) -> Option<Mismatch> {
        let (asked, offered) = (self.hints.mr_mode, self.offer.mr_mode);
        let is_old = self.api() < MODE_BITS_API;
        let registers =
            self.hints.mode.contains(Mode::LOCAL_MR) || !is_old && asked.contains(MrMode::LOCAL);
        let why = if offered.contains(MrMode::LOCAL) && !registers {
            "the provider demands FI_MR_LOCAL (or, with a legacy mr_mode, the mode FI_LOCAL_MR)"
                .into()
        } else if asked == MrMode::BASIC || asked == MrMode::SCALABLE {
            if offered.contains(asked) {
                return None;
            }
            format!("the provider does not declare {asked}")
        } else if is_old && asked.is_empty() {
            if offered.intersects(LEGACY) {
                return None;
            }
            "below API 1.5 a provider must declare FI_MR_BASIC or FI_MR_SCALABLE".into()
        } else if is_old {
            "below API 1.5 it must be 0, FI_MR_BASIC or FI_MR_SCALABLE".into()
        } else if asked.intersects(LEGACY) {
            "FI_MR_BASIC and FI_MR_SCALABLE must stand alone".into()
        } else {
            let unmet = demands_for(self.hints.caps, offered) - asked;
            // An `mr_mode` of 0 is not checked, but rxm adds a bit to it for its core provider.
            let is_checked = !asked.is_empty() || self.is_over_rxm && is_target(self.hints.caps);
            if !is_checked || unmet.is_empty() {
                return None;
            }
            format!("the provider demands {unmet}")
        };
        Some(Mismatch::new(Field::MrMode, self.hints, offered).because(why))
    }

    fn other_choices(&self) -> Vec<Mismatch> {
        let (hints, offer) = (self.hints, self.offer);
        let mut found = Vec::new();
        if let Some(asked) = hints.threading {
            let mismatch = || Mismatch::new(Field::Threading, hints, offer.threading);
            let is_retired = matches!(asked, Threading::Fid | Threading::Endpoint);
            if is_retired && self.library >= Version(2, 0) {
                found.push(mismatch().because(format!("libfabric 2 has retired {asked}")));
            } else if serialization(asked) < serialization(offer.threading) {
                found.push(mismatch());
            }
        }
        let can_be_auto = offer.auto_progress || offer.progress == Progress::Auto;
        if hints.progress == Some(Progress::Auto) && !can_be_auto {
            found.push(Mismatch::new(Field::Progress, hints, offer.progress));
        }
        if hints.resource_mgmt == Some(true) && !offer.resource_mgmt {
            found.push(Mismatch::new(Field::ResourceMgmt, hints, "FI_RM_DISABLED"));
        }
        if let (Some(asked), Some(offered)) = (hints.av_type, offer.av_type)
            && asked != offered
        {
            found.push(Mismatch::new(Field::AvType, hints, offered));
        }
        let (asked, offered) = (tag_bits(hints.tag_format), tag_bits(offer.tag_format.0));
        if hints.caps.contains(Caps::TAGGED) && asked > offered {
            let format = format!("{:#018x}", offer.tag_format.0);
            let why = format!("its tags have {offered} bits, not {asked}");
            found.push(Mismatch::new(Field::TagFormat, hints, format).because(why));
        }
        found
    }

    fn excess_sizes(&self) -> impl Iterator<Item = Mismatch> {
        let offer = self.offer;
        let most = |limit: Option<Number>, default: Number| limit.unwrap_or(default).max(default);
        let limits = [
            (
                Field::InjectSize,
                most(offer.max_inject_size, offer.inject_size),
            ),
            (Field::TxSize, most(offer.max_tx_size, offer.tx_size)),
            (Field::RxSize, most(offer.max_rx_size, offer.rx_size)),
            (Field::IovLimit, offer.iov_limit),
            (Field::RxIovLimit, most(offer.rx_iov_limit, offer.iov_limit)),
            (Field::RmaIovLimit, offer.rma_iov_limit),
            (Field::CqDataSize, offer.cq_data_size),
            (Field::MaxMsgSize, offer.max_msg_size),
        ];
        let order_fields = [
            Field::MaxOrderRawSize,
            Field::MaxOrderWarSize,
            Field::MaxOrderWawSize,
        ];
        let order_limits = order_fields
            .into_iter()
            .zip(
                offer
                    .order_sizes()
                    .map(|size| most(offer.order_size_limit, size)),
            )
            .filter(|_| self.hints.caps.intersects(ONE_SIDED));
        limits
            .into_iter()
            .chain(order_limits)
            .filter(|(field, limit)| field.size(self.hints) > Some(limit.0))
            .map(|(field, limit)| Mismatch::new(field, self.hints, format!("at most {}", limit.0)))
    }

    /// The answer to hints that have no mismatch.
    pub fn grant(&self, provider: &str) -> Info {
        let (hints, offer) = (self.hints, self.offer);
        let asked_or = |asked: usize, default: Number| match asked {
            0 => to_usize(default.0),
            asked => asked,
        };
        let mut info = Info::new(provider, offer.endpoint);
        info.api = self.api();
        info.caps = self.granted_caps();
        info.mr_mode = self.granted_mr_mode(info.caps);
        info.mode = offer.mode;
        if offer.mr_mode.contains(MrMode::LOCAL) && info.mr_mode.intersects(LEGACY) {
            info.mode |= Mode::LOCAL_MR;
        }
        info.order = offer.order;
        info.tx_flags = hints.tx_flags;
        info.rx_flags = hints.rx_flags;
        info.progress = hints.progress.unwrap_or(offer.progress);
        info.av_type = hints.av_type.or(offer.av_type);
        info.inject_size = asked_or(hints.inject_size, offer.inject_size);
        info.tx_size = asked_or(hints.tx_size, offer.tx_size);
        info.rx_size = asked_or(hints.rx_size, offer.rx_size);
        info.iov_limit = asked_or(hints.iov_limit, offer.iov_limit);
        info.rx_iov_limit = asked_or(
            hints.rx_iov_limit.unwrap_or(hints.iov_limit),
            offer.rx_iov_limit.unwrap_or(offer.iov_limit),
        );
        [
            info.max_order_raw_size,
            info.max_order_war_size,
            info.max_order_waw_size,
        ] = self.granted_order_sizes(info.caps);
        info.rma_iov_limit = asked_or(hints.rma_iov_limit, offer.rma_iov_limit);
        info.cq_data_size = to_usize(offer.cq_data_size.0);
        info.max_msg_size = offer.max_msg_size.0;
        info.prefix_size = to_usize(offer.prefix_size.0);
        let echoes = offer.echoes_tag_format && hints.tag_format != 0;
        info.tag_format = if echoes && info.caps.contains(Caps::TAGGED) {
            hints.tag_format
        } else {
            offer.tag_format.0
        };
        info
    }

    fn granted_order_sizes(&self, caps: Caps) -> [u64; 3] {
        let hints = self.hints;
        if self.offer.clears_order_sizes(hints) {
            return [0; 3];
        }
        let asked = [
            hints.max_order_raw_size,
            hints.max_order_war_size,
            hints.max_order_waw_size,
        ];
        let offered = self.offer.order_sizes();
        std::array::from_fn(|index| match asked[index] {
            size @ 1.. if caps.intersects(ONE_SIDED) => size,
            _ => offered[index].0,
        })
    }

    fn granted_caps(&self) -> Caps {
        let (asked, offer) = (self.hints.caps, self.offer);
        let mut secondary = SECONDARY;
        secondary.set(Caps::SOURCE, self.library < Version(1, 18));
        secondary.set(REACH, self.library >= Version(1, 20));
        let unasked = match offer.unasked {
            _ if asked.is_empty() => offer.caps,
            Some(unasked) => unasked,
            None => secondary,
        };

        let caps = asked | ((unasked & offer.caps) - offer.on_request);
        let caps = caps | (with_roles(caps) & ROLES & offer.caps);
        // If the hints lack the `mr_mode` bits that an RMA target needs, libfabric silently leaves
        // out FI_REMOTE_READ and FI_REMOTE_WRITE.
        let mr_mode = self.hints.mr_mode;
        let can_be_target = mr_mode == MrMode::BASIC
            || mr_mode.is_empty() && self.api() < MODE_BITS_API
            || mr_mode.contains(offer.mr_mode & TARGET_DEMANDS);
        if is_target(caps) && !can_be_target {
            caps - TARGET_ROLES
        } else {
            caps
        }
    }

    fn granted_mr_mode(&self, caps: Caps) -> MrMode {
        let (asked, offered) = (self.hints.mr_mode, self.offer.mr_mode);
        if asked.intersects(LEGACY) {
            asked
        } else if self.api() < MODE_BITS_API {
            if (offered - MrMode::SCALABLE).is_empty() {
                MrMode::SCALABLE
            } else {
                MrMode::BASIC
            }
        } else if asked.contains(offered - LEGACY) {
            offered - LEGACY
        } else {
            demands_for(caps, offered & asked)
        }
    }
}

/// Those of the demanded `mr_mode` bits that matter to an endpoint with these capabilities.
fn demands_for(caps: Caps, mut demands: MrMode) -> MrMode {
    if !caps.contains(Caps::HMEM) {
        demands -= MrMode::HMEM;
    }
    if is_target(caps) {
        demands - LEGACY
    } else if demands.intersects(MrMode::LOCAL | MrMode::HMEM) {
        demands - LEGACY - TARGET_DEMANDS
    } else {
        MrMode::empty()
    }
}

/// Ranks threading models by how much locking they leave to the program.
fn serialization(threading: Threading) -> u8 {
    match threading {
        Threading::Safe => 0,
        Threading::Fid => 1,
        Threading::Endpoint => 2,
        Threading::Completion => 3,
        _ => 4,
    }
}
