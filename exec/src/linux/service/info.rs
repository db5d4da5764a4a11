//! `fi_getinfo`: between what programs pass and the model's vocabulary.

use muslin_provider::protocol::{Address, Description, Query, Reply};
use muslin_sys::*;
use muslin_transport::{
    AvType, Caps, Code, EndpointType, Flags, Hints, Info, Mode, MrMode, Order, Progress, RequestId,
    Threading, Version,
};

use super::{Service, names};

/// libfabric sets this flag when a utility provider looks for a core.
const CORE_PROVIDER_ONLY: u64 = 1 << 59;
const FABRIC_NAME: &str = "muslin";
/// The counts of objects that a domain advertises. The fabric has no limits of its own.
const PLENTY: usize = 1 << 16;
const RECEIVE_ONLY: u64 = FI_RECV
    | FI_REMOTE_READ
    | FI_REMOTE_WRITE
    | FI_MULTI_RECV
    | FI_SOURCE
    | FI_SOURCE_ERR
    | FI_DIRECTED_RECV
    | FI_RMA_EVENT;
const TRANSMIT_ONLY: u64 = FI_SEND | FI_READ | FI_WRITE | FI_FENCE | FI_NAMED_RX_CTX;
const REACH: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;

/// Hints that ask for nothing and accept every duty, as no hints at all do.
fn lenient() -> Hints {
    let mut hints = Hints::default();
    hints.mode = Mode::all();
    hints.mr_mode = MrMode::all() - MrMode::BASIC - MrMode::SCALABLE;
    hints
}

fn hints_in(from: &Description) -> Hints {
    let mut hints = Hints::default();
    hints.endpoint = EndpointType::from_raw(from.ep.type_);
    hints.caps = Caps::from_bits_retain(from.caps);
    hints.tx_caps = Caps::from_bits_retain(from.tx.caps);
    hints.rx_caps = Caps::from_bits_retain(from.rx.caps);
    hints.mode = Mode::from_bits_truncate(from.mode);
    hints.mr_mode = MrMode::from_bits_truncate(from.domain.mr_mode as u64);
    hints.order = Order::from_bits_truncate(from.tx.msg_order | from.rx.msg_order);
    hints.tx_flags = Flags::from_bits_retain(from.tx.op_flags);
    hints.rx_flags = Flags::from_bits_retain(from.rx.op_flags);
    hints.progress = Progress::from_raw(from.domain.data_progress);
    hints.threading = Threading::from_raw(from.domain.threading);
    hints.resource_mgmt = (from.domain.resource_mgmt != FI_RM_UNSPEC)
        .then_some(from.domain.resource_mgmt == FI_RM_ENABLED);
    hints.av_type = AvType::from_raw(from.domain.av_type);
    hints.inject_size = from.tx.inject_size;
    (hints.tx_size, hints.rx_size) = (from.tx.size, from.rx.size);
    hints.iov_limit = from.tx.iov_limit.max(from.rx.iov_limit);
    hints.rma_iov_limit = from.tx.rma_iov_limit;
    hints.cq_data_size = from.domain.cq_data_size;
    hints.max_msg_size = from.ep.max_msg_size as u64;
    hints.tag_format = from.ep.mem_tag_format;
    hints
}

/// The utility provider that asks. It shows itself by excluding its own name, or by what it wants.
fn layer_in(query: &Query) -> Option<&str> {
    let hints = query
        .hints
        .as_ref()
        .filter(|_| query.flags & CORE_PROVIDER_ONLY != 0)?;
    let excluded = hints
        .provider
        .as_deref()
        .and_then(|name| name.rsplit_once('^'));
    Some(match (excluded, hints.ep.type_) {
        (Some((_, layer)), _) => layer,
        (None, FI_EP_MSG) => "ofi_rxm",
        (None, FI_EP_DGRAM) => "ofi_rxd",
        (None, _) => "a utility provider",
    })
}

/// The endpoint's own address and its peer's, as `fi_getinfo(3)` derives them.
fn addresses(query: &Query) -> (Option<Address>, Option<Address>) {
    let given = query
        .hints
        .as_ref()
        .map_or((None, None), |hints| (hints.source, hints.destination));
    let named = names::resolve(query.node.as_deref(), query.service.as_deref());
    match query.node.as_ref().or(query.service.as_ref()) {
        None => given,
        Some(_) if query.flags & FI_SOURCE != 0 => (Some(named), given.1),
        Some(_) => (given.0, Some(named)),
    }
}

fn ep_attr(info: &Info) -> fi_ep_attr {
    let ordered_size = |orders: u64| {
        if info.order.bits() & orders == 0 {
            0
        } else {
            info.max_msg_size as usize
        }
    };
    fi_ep_attr {
        type_: info.endpoint as u32,
        protocol_version: 1,
        max_msg_size: info.max_msg_size as usize,
        msg_prefix_size: info.prefix_size,
        max_order_raw_size: ordered_size(FI_ORDER_RAW | FI_ORDER_RMA_RAW | FI_ORDER_ATOMIC_RAW),
        max_order_war_size: ordered_size(FI_ORDER_WAR | FI_ORDER_RMA_WAR | FI_ORDER_ATOMIC_WAR),
        max_order_waw_size: ordered_size(FI_ORDER_WAW | FI_ORDER_RMA_WAW | FI_ORDER_ATOMIC_WAW),
        mem_tag_format: info.tag_format,
        tx_ctx_cnt: 1,
        rx_ctx_cnt: 1,
        ..fi_ep_attr::ZERO
    }
}

impl Service<'_> {
    fn api(&self, requested: u32) -> Version {
        // On the modelled system the program would have been built against its headers.
        Version((requested >> 16) as u16, requested as u16).min(self.launch.model.version())
    }

    /// The model's answers, less those of its utility providers, for which the real ones stand in.
    /// Under a utility provider's name, it is the other way round.
    fn answers(&self, hints: &Hints) -> Vec<Info> {
        let model = &self.launch.model;
        let layer_of = |entry: usize| model.offers()[entry].layered.map(|(layer, _)| layer.name());
        let named = self.launch.provider.split_once(';').map(|(_, layer)| layer);
        let shown =
            named.filter(|_| (0..model.offers().len()).any(|entry| layer_of(entry) == named));
        model
            .answers(hints)
            .filter(|info| layer_of(info.entry as usize) == shown)
            .collect()
    }

    /// What is wrong with a query apart from what the model judges.
    fn objection(&self, query: &Query) -> Option<String> {
        let model = &self.launch.model;
        if query.flags & CORE_PROVIDER_ONLY != 0
            && !model
                .layers()
                .iter()
                .any(|layer| layer_in(query).is_none_or(|name| name == layer.name()))
        {
            let advice = layer_in(query).map(|layer| {
                format!(
                    "; if the program wants this name, use --as '{};{layer}'",
                    self.launch.provider
                )
            });
            return Some(format!(
                "the model allows no such provider on top of it{}",
                advice.unwrap_or_default()
            ));
        }
        let hints = query.hints.as_ref()?;
        let core = self.launch.provider.split(';').next().unwrap_or_default();
        let is_other_core = |part: &&str| {
            !part.starts_with(['^'])
                && !part.starts_with("ofi_")
                && !part.eq_ignore_ascii_case(core)
        };
        Some(
            if let Some(other) = hints
                .provider
                .as_ref()
                .and_then(|name| name.split(';').find(is_other_core))
            {
                format!("the program asks for provider `{other}`; see --as")
            } else if hints.ep.type_ > FI_EP_RDM {
                format!("endpoint type {} is not simulated", hints.ep.type_)
            } else if [FI_SOCKADDR_IN6, FI_ADDR_STR].contains(&hints.addr_format) {
                "addr_format: simulated names are FI_SOCKADDR_IN, and never IPv6 or strings".into()
            } else if hints.ep.tx_ctx_cnt.max(hints.ep.rx_ctx_cnt) > 1 {
                "scalable endpoints and shared contexts are not simulated".into()
            } else if hints.domain.mr_iov_limit > 1 {
                "mr_iov_limit: a simulated region is one buffer".into()
            } else {
                return None;
            },
        )
    }

    pub(super) fn get_info(&mut self, rank: usize, query: &Query) -> Result<Reply, Code> {
        let mut hints = query.hints.as_ref().map_or_else(lenient, hints_in);
        hints.api = Some(self.api(query.api));
        let objection = self.objection(query);
        let answers = if objection.is_some() {
            Vec::new()
        } else {
            self.answers(&hints)
        };
        let asker = layer_in(query);
        if answers.is_empty() {
            self.refusals.add(asker, objection, hints);
            return Err(Code::ENODATA);
        }
        self.refusals.note_grant(asker);
        let (source, destination) = addresses(query);
        let source = source.or(Some(Address {
            ip: names::ip_of(self.ranks[rank].host),
            port: 0,
        }));
        let asked = query.hints.clone().unwrap_or_default();
        let describe = |info: &Info| Description {
            source,
            destination,
            api: query.api,
            ..self.describe(info, &asked)
        };
        Ok(Reply::Infos {
            infos: answers.iter().map(describe).collect(),
        })
    }

    /// `asked` supplies what the model has no view on.
    pub(super) fn describe(&self, info: &Info, asked: &Description) -> Description {
        let (caps, mode, msg_order) = (info.caps.bits(), info.mode.bits(), info.order.bits());
        Description {
            caps,
            mode,
            addr_format: if asked.addr_format == FI_FORMAT_UNSPEC {
                FI_SOCKADDR_IN
            } else {
                asked.addr_format
            },
            request: info.request.map(|request| request.0),
            tx: fi_tx_attr {
                caps: caps & !RECEIVE_ONLY,
                mode,
                op_flags: info.tx_flags.bits(),
                msg_order,
                inject_size: info.inject_size,
                size: info.tx_size,
                iov_limit: info.iov_limit,
                rma_iov_limit: info.rma_iov_limit,
                ..fi_tx_attr::ZERO
            },
            rx: fi_rx_attr {
                caps: caps & !TRANSMIT_ONLY,
                mode,
                op_flags: info.rx_flags.bits(),
                msg_order,
                size: info.rx_size,
                iov_limit: info.iov_limit,
                ..fi_rx_attr::ZERO
            },
            ep: ep_attr(info),
            domain: self.domain_attr(info, &asked.domain),
            domain_name: asked
                .domain_name
                .clone()
                .or_else(|| Some(info.domain.clone())),
            fabric_name: asked
                .fabric_name
                .clone()
                .or_else(|| Some(FABRIC_NAME.into())),
            provider: self
                .launch
                .provider
                .split_once(';')
                .map(|(core, _)| core.into()),
            ..Description::default()
        }
    }

    fn domain_attr(&self, info: &Info, asked: &fi_domain_attr) -> fi_domain_attr {
        let offer = &self.launch.model.offers()[info.entry as usize];
        let or = |asked: u32, offered: u32| if asked == 0 { offered } else { asked };
        fi_domain_attr {
            threading: or(asked.threading, offer.threading as u32),
            control_progress: or(asked.control_progress, info.progress as u32),
            data_progress: info.progress as u32,
            resource_mgmt: or(
                asked.resource_mgmt,
                if offer.resource_mgmt {
                    FI_RM_ENABLED
                } else {
                    FI_RM_DISABLED
                },
            ),
            av_type: info.av_type.map_or(FI_AV_UNSPEC, |kind| kind as u32),
            mr_mode: info.mr_mode.bits() as i32,
            mr_key_size: size_of::<u64>(),
            cq_data_size: info.cq_data_size,
            cq_cnt: PLENTY,
            ep_cnt: PLENTY,
            tx_ctx_cnt: PLENTY,
            rx_ctx_cnt: PLENTY,
            max_ep_tx_ctx: 1,
            max_ep_rx_ctx: 1,
            cntr_cnt: PLENTY,
            mr_iov_limit: 1,
            mr_cnt: PLENTY,
            caps: offer.caps.bits() & REACH,
            ..fi_domain_attr::ZERO
        }
    }

    /// The answer that a program passes back, with whatever it has changed in it.
    pub(super) fn info_in(&self, from: &Description, api: u32) -> Result<Info, Code> {
        let mut any = lenient();
        any.endpoint = EndpointType::from_raw(from.ep.type_);
        let mut info = self.answers(&any).into_iter().next().ok_or(Code::EINVAL)?;
        let given = hints_in(from);
        let or = |given: usize, offered: usize| if given == 0 { offered } else { given };
        info.api = self.api(api);
        if !given.caps.is_empty() {
            info.caps = given.caps;
        }
        (info.mode, info.mr_mode) = (given.mode, given.mr_mode);
        info.order = Order::from_bits_truncate(from.tx.msg_order);
        (info.tx_flags, info.rx_flags) = (given.tx_flags, given.rx_flags);
        info.progress = given.progress.unwrap_or(info.progress);
        info.av_type = given.av_type;
        info.inject_size = or(given.inject_size, info.inject_size);
        info.tx_size = or(given.tx_size, info.tx_size);
        info.rx_size = or(given.rx_size, info.rx_size);
        info.cq_data_size = or(given.cq_data_size, info.cq_data_size);
        info.tag_format = given.tag_format;
        info.prefix_size = from.ep.msg_prefix_size;
        info.request = from.request.map(RequestId);
        Ok(info)
    }
}
