//! The fields of `fi_info` that only C programs can ask for, since [`Hints`](muslin_transport::Hints) has no place for them.

use muslin_models::Model;
use muslin_models::negotiate::Field;
use muslin_models::schema::{CompletionOrder, Offer};
use muslin_models::units::Number;
use muslin_provider::protocol::Description;
use muslin_sys::*;
use muslin_transport::{Info, Progress, Version};

/// The counts of objects that a domain advertises. The fabric has no limits of its own.
const PLENTY: usize = 1 << 16;
const DOMAIN_CAPS: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM | FI_SHARED_AV | FI_AV_USER_ID | FI_PEER;
const RECEIVE_ONLY: u64 = FI_RECV
    | FI_REMOTE_READ
    | FI_REMOTE_WRITE
    | FI_MULTI_RECV
    | FI_SOURCE
    | FI_SOURCE_ERR
    | FI_DIRECTED_RECV
    | FI_RMA_EVENT;
const TRANSMIT_ONLY: u64 = FI_SEND | FI_READ | FI_WRITE | FI_FENCE | FI_MULTICAST | FI_NAMED_RX_CTX;
const KINDS_AND_ROLES: [(u64, u64); 2] = [
    (FI_MSG | FI_TAGGED, FI_SEND | FI_RECV),
    (
        FI_RMA | FI_ATOMIC,
        FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE,
    ),
];
/// `FI_PROGRESS_CONTROL_UNIFIED`, which came with libfabric 2.
const CONTROL_UNIFIED: u32 = 3;
const LIBFABRIC_2: Version = Version(2, 0);

/// One offer, and the hints that it is held against.
pub struct Attributes<'a> {
    pub model: &'a Model,
    pub offer: &'a Offer,
    pub asked: &'a Description,
}

fn comp_order_bits(order: Option<CompletionOrder>) -> u64 {
    match order {
        None | Some(CompletionOrder::None) => 0,
        Some(CompletionOrder::Strict) => FI_ORDER_STRICT,
        Some(CompletionOrder::StrictAndData) => FI_ORDER_STRICT | FI_ORDER_DATA,
    }
}

/// The capabilities of one direction: those that its own hints name, or else the endpoint's.
fn directed_caps(granted: u64, asked: u64, other_direction: u64) -> u64 {
    let mut caps = granted;
    if asked != 0 {
        caps = asked;
        let mut secondary = granted & !FI_DIRECTED_RECV;
        for (kinds, roles) in KINDS_AND_ROLES {
            secondary &= !(kinds | roles);
            if asked & kinds != 0 && asked & roles == 0 {
                caps |= roles;
            }
        }
        caps |= secondary;
    }
    caps & !(other_direction | DOMAIN_CAPS)
}

fn amount(limit: Option<Number>, otherwise: usize) -> usize {
    limit.map_or(otherwise, |limit| limit.0 as usize)
}

impl Attributes<'_> {
    /// Why the offer refuses the hints, if it does.
    pub fn objection(&self) -> Option<String> {
        self.missing_contexts()
            .or_else(|| self.invalid_choice())
            .or_else(|| self.other_choice())
            .or_else(|| self.missing_bits())
            .or_else(|| self.excess())
    }

    fn missing_contexts(&self) -> Option<String> {
        let (tx, rx) = (self.asked.ep.tx_ctx_cnt, self.asked.ep.rx_ctx_cnt);
        let why = if rx == FI_SHARED_CONTEXT && amount(self.offer.max_ep_srx_ctx, 0) == 0 {
            "rx_ctx_cnt: the provider has no shared receive contexts"
        } else if tx == FI_SHARED_CONTEXT {
            "tx_ctx_cnt: the model has no shared transmit contexts"
        } else if tx > 1 || (2..FI_SHARED_CONTEXT).contains(&rx) {
            "the model has no scalable endpoints"
        } else {
            return None;
        };
        Some(why.into())
    }

    fn invalid_choice(&self) -> Option<String> {
        let domain = &self.asked.domain;
        let last_progress = if self.model.version() >= LIBFABRIC_2 {
            CONTROL_UNIFIED
        } else {
            FI_PROGRESS_MANUAL
        };
        let choices = [
            ("threading", domain.threading, FI_THREAD_ENDPOINT),
            ("control_progress", domain.control_progress, last_progress),
            ("data_progress", domain.data_progress, last_progress),
            ("resource_mgmt", domain.resource_mgmt, FI_RM_ENABLED),
            ("av_type", domain.av_type, FI_AV_TABLE),
        ];
        let (name, value, _) = choices.into_iter().find(|(_, value, last)| value > last)?;
        Some(format!(
            "{name}: libfabric {} has no value {value}",
            self.model.version()
        ))
    }

    fn other_choice(&self) -> Option<String> {
        let (asked, offer) = (self.asked, self.offer);
        if let Some(protocol) = offer.protocol
            && ![FI_PROTO_UNSPEC, protocol as u32].contains(&asked.ep.protocol)
        {
            return Some(format!("protocol: the provider has only {protocol}"));
        }
        // libfabric 1 does not check the domain's.
        let is_in_av =
            asked.domain.auth_key_size == FI_AV_AUTH_KEY && offer.max_ep_auth_key.is_some();
        let is_checked = self.model.version() >= LIBFABRIC_2 && !is_in_av;
        let domain_key = if is_checked {
            asked.domain.auth_key_size
        } else {
            0
        };
        let key_size = amount(offer.auth_key_size, 0);
        if let Some(size) = [asked.ep.auth_key_size, domain_key]
            .into_iter()
            .find(|size| ![0, key_size].contains(size))
        {
            return Some(format!("auth_key_size: asked {size}, offered {key_size}"));
        }
        // libfabric 2 no longer checks it.
        let is_too_automatic = asked.domain.control_progress == FI_PROGRESS_AUTO
            && offer.control_progress == Some(Progress::Manual)
            && self.model.version() < LIBFABRIC_2;
        is_too_automatic
            .then(|| "control_progress: the provider has only FI_PROGRESS_MANUAL".into())
    }

    fn missing_bits(&self) -> Option<String> {
        let (asked, offer) = (self.asked, self.offer);
        // shm 1.17 names FI_LOCAL_COMM in its domain alone.
        let domain_caps = offer.caps.bits() & DOMAIN_CAPS | FI_LOCAL_COMM;
        let unchecked = if self.model.is_lax(Field::Order) {
            u64::MAX
        } else {
            0
        };
        let sets = [
            ("domain_attr->caps", asked.domain.caps, domain_caps),
            (
                "tx_attr->comp_order",
                asked.tx.comp_order,
                comp_order_bits(offer.tx_comp_order) | unchecked,
            ),
            (
                "rx_attr->comp_order",
                asked.rx.comp_order,
                comp_order_bits(offer.rx_comp_order) | unchecked,
            ),
        ];
        let (name, asked, offered) = sets
            .into_iter()
            .find(|(_, asked, offered)| asked & !offered != 0)?;
        Some(format!("{name}: asked {asked:#x}, offered {offered:#x}"))
    }

    fn excess(&self) -> Option<String> {
        let (asked, offer) = (self.asked, self.offer);
        let (domain, ep) = (&asked.domain, &asked.ep);
        let most = |limit| amount(limit, usize::MAX);
        let checked = [
            ("cntr_cnt", domain.cntr_cnt, most(offer.cntr_cnt)),
            (
                "mr_iov_limit",
                domain.mr_iov_limit,
                amount(offer.mr_iov_limit, 1),
            ),
            (
                "max_ep_auth_key",
                asked.max_ep_auth_key,
                amount(offer.max_ep_auth_key, 0),
            ),
            ("mr_cnt", domain.mr_cnt, most(offer.mr_cnt)),
            (
                "max_err_data",
                domain.max_err_data,
                most(offer.max_err_data),
            ),
            (
                "total_buffered_recv",
                asked.rx.total_buffered_recv,
                most(offer.max_buffered_recv),
            ),
            (
                "protocol_version",
                ep.protocol_version as usize,
                offer.protocol_version.unwrap_or(u32::MAX) as usize,
            ),
        ];
        let passed_over_by_libfabric = [
            ("mr_key_size", domain.mr_key_size, size_of::<u64>()),
            ("max_ep_tx_ctx", domain.max_ep_tx_ctx, 1),
            ("max_ep_rx_ctx", domain.max_ep_rx_ctx, 1),
            ("max_ep_stx_ctx", domain.max_ep_stx_ctx, 0),
            (
                "max_ep_srx_ctx",
                domain.max_ep_srx_ctx,
                amount(offer.max_ep_srx_ctx, 0),
            ),
            (
                "msg_prefix_size",
                ep.msg_prefix_size,
                offer.prefix_size.0 as usize,
            ),
        ];
        let rest = passed_over_by_libfabric
            .into_iter()
            .filter(|_| offer.checks_every_hint);
        let mut limits = checked.into_iter().chain(rest);
        let (name, asked, most) = limits.find(|(_, asked, most)| asked > most)?;
        Some(format!("{name}: asked {asked}, offered at most {most}"))
    }

    pub fn tx(&self, info: &Info) -> fi_tx_attr {
        fi_tx_attr {
            caps: directed_caps(info.caps.bits(), self.asked.tx.caps, RECEIVE_ONLY),
            mode: info.mode.bits() & !FI_RX_CQ_DATA,
            op_flags: info.tx_flags.bits(),
            tclass: self.asked.tx.tclass,
            msg_order: info.order.bits(),
            comp_order: comp_order_bits(self.offer.tx_comp_order),
            inject_size: info.inject_size,
            size: info.tx_size,
            iov_limit: info.iov_limit,
            rma_iov_limit: info.rma_iov_limit,
        }
    }

    /// `plain` is the offer before its variants.
    pub fn rx(&self, info: &Info, plain: &Offer) -> fi_rx_attr {
        let (offer, asked) = (self.offer, self.asked.rx.caps);
        // Since 1.18 FI_SOURCE is granted on request alone, but libfabric still lists it here.
        let is_listed = asked == 0 && offer.unasked.is_none();
        let source = (offer.caps - offer.on_request).bits() & if is_listed { FI_SOURCE } else { 0 };
        fi_rx_attr {
            caps: directed_caps(info.caps.bits() | source, asked, TRANSMIT_ONLY),
            mode: info.mode.bits(),
            op_flags: info.rx_flags.bits(),
            // A variant that is chosen by the transmit order changes no other.
            msg_order: match plain.grants_asked_order
                || plain.variant.iter().any(|it| it.if_order_within.is_some())
            {
                true => plain.order.bits(),
                false => info.order.bits(),
            },
            comp_order: comp_order_bits(self.offer.rx_comp_order),
            total_buffered_recv: self.asked.rx.total_buffered_recv,
            size: info.rx_size,
            iov_limit: info.rx_iov_limit,
        }
    }

    pub fn ep(&self, info: &Info) -> fi_ep_attr {
        let (asked, offer) = (&self.asked.ep, self.offer);
        fi_ep_attr {
            type_: info.endpoint as u32,
            protocol: offer
                .protocol
                .map_or(asked.protocol, |protocol| protocol as u32),
            protocol_version: offer
                .protocol_version
                .unwrap_or(asked.protocol_version.max(1)),
            max_msg_size: info.max_msg_size as usize,
            msg_prefix_size: info.prefix_size,
            max_order_raw_size: info.max_order_raw_size as usize,
            max_order_war_size: info.max_order_war_size as usize,
            max_order_waw_size: info.max_order_waw_size as usize,
            mem_tag_format: info.tag_format,
            auth_key_size: asked.auth_key_size,
            tx_ctx_cnt: 1,
            rx_ctx_cnt: asked.rx_ctx_cnt.max(1),
            ..fi_ep_attr::ZERO
        }
    }

    pub fn domain(&self, info: &Info) -> fi_domain_attr {
        let (asked, offer) = (&self.asked.domain, self.offer);
        let or = |asked: u32, offered: u32| if asked == 0 { offered } else { asked };
        let control_progress = offer.control_progress.unwrap_or(info.progress);
        let resource_mgmt = if offer.resource_mgmt {
            FI_RM_ENABLED
        } else {
            FI_RM_DISABLED
        };
        let own = offer.domain_caps.unwrap_or(info.caps).bits();
        // Before 1.20, a domain has only the reach that the hints name.
        let reach = match self.asked.caps {
            named @ 1.. if self.model.version() < Version(1, 20) => named,
            _ => own,
        };
        fi_domain_attr {
            threading: or(asked.threading, offer.threading as u32),
            control_progress: or(asked.control_progress, control_progress as u32),
            data_progress: match asked.data_progress {
                CONTROL_UNIFIED => CONTROL_UNIFIED,
                _ => info.progress as u32,
            },
            resource_mgmt: or(asked.resource_mgmt, resource_mgmt),
            av_type: info.av_type.map_or(FI_AV_UNSPEC, |kind| kind as u32),
            mr_mode: info.mr_mode.bits() as i32,
            mr_key_size: amount(offer.mr_key_size, size_of::<u64>()),
            cq_data_size: info.cq_data_size,
            cq_cnt: amount(offer.cq_cnt, asked.cq_cnt.max(PLENTY)),
            ep_cnt: amount(offer.ep_cnt, asked.ep_cnt.max(PLENTY)),
            tx_ctx_cnt: amount(offer.ctx_cnt, asked.tx_ctx_cnt.max(PLENTY)),
            rx_ctx_cnt: amount(offer.ctx_cnt, asked.rx_ctx_cnt.max(PLENTY)),
            max_ep_tx_ctx: amount(offer.max_ep_ctx, 1),
            max_ep_rx_ctx: amount(offer.max_ep_ctx, 1),
            max_ep_srx_ctx: amount(offer.max_ep_srx_ctx, 0),
            cntr_cnt: amount(offer.cntr_cnt, asked.cntr_cnt.max(PLENTY)),
            mr_iov_limit: amount(offer.mr_iov_limit, 1),
            auth_key_size: match asked.auth_key_size {
                FI_AV_AUTH_KEY if offer.max_ep_auth_key.is_some() => FI_AV_AUTH_KEY,
                size => size.min(amount(offer.auth_key_size, 0)),
            },
            tclass: asked.tclass,
            mr_cnt: amount(offer.mr_cnt, asked.mr_cnt.max(PLENTY)),
            max_err_data: amount(offer.max_err_data, asked.max_err_data),
            caps: (asked.caps | reach) & DOMAIN_CAPS,
            ..fi_domain_attr::ZERO
        }
    }
}
