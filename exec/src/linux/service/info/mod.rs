//! `fi_getinfo`: between what programs pass and the model's vocabulary.

mod attributes;
mod identity;

use muslin_models::Model;
use muslin_models::negotiate::lenient;
use muslin_models::schema::{Offer, Utility};
use muslin_provider::protocol::{Description, NEUTRAL_NAME, Query, Reply};
use muslin_sys::*;
use muslin_text::printable;
use muslin_transport::{
    AddrFormat, AvType, Caps, Code, EndpointType, Error, Flags, Hints, Info, Mode, MrMode, Order,
    Progress, RequestId, Threading, Version,
};

use super::names::{self, Names};
use super::refusals::{Refusals, reasons_of};
use attributes::Attributes;
use identity::View;
pub use identity::endpoint_name;

/// libfabric sets this flag when a utility provider looks for a core.
const CORE_PROVIDER_ONLY: u64 = 1 << 59;
/// The first API in which `mr_mode` is a set of bits.
const MODE_BITS_API: Version = Version(1, 5);

fn hints_in(from: &Description) -> Hints {
    let mut hints = Hints::default();
    hints.endpoint = EndpointType::from_raw(from.ep.type_);
    hints.caps = Caps::from_bits_retain(from.caps);
    hints.tx_caps = Caps::from_bits_retain(from.tx.caps);
    hints.rx_caps = Caps::from_bits_retain(from.rx.caps);
    hints.mode = Mode::from_bits_truncate(from.mode);
    hints.mr_mode = MrMode::from_bits_truncate(from.domain.mr_mode as u64);
    // shm narrows the order for transmits alone, and must do so again when given its own answer.
    hints.order = Order::from_bits_retain(match from.tx.msg_order {
        0 => from.rx.msg_order,
        order => order,
    });
    hints.tx_flags = Flags::from_bits_retain(from.tx.op_flags);
    hints.rx_flags = Flags::from_bits_retain(from.rx.op_flags);
    hints.progress = Progress::from_raw(from.domain.data_progress);
    hints.threading = Threading::from_raw(from.domain.threading);
    hints.resource_mgmt = (from.domain.resource_mgmt != FI_RM_UNSPEC)
        .then_some(from.domain.resource_mgmt == FI_RM_ENABLED);
    hints.av_type = AvType::from_raw(from.domain.av_type);
    hints.inject_size = from.tx.inject_size;
    (hints.tx_size, hints.rx_size) = (from.tx.size, from.rx.size);
    (hints.iov_limit, hints.rx_iov_limit) = (from.tx.iov_limit, Some(from.rx.iov_limit));
    hints.rma_iov_limit = from.tx.rma_iov_limit;
    hints.cq_data_size = from.domain.cq_data_size;
    hints.max_msg_size = from.ep.max_msg_size as u64;
    hints.max_order_raw_size = from.ep.max_order_raw_size as u64;
    hints.max_order_war_size = from.ep.max_order_war_size as u64;
    hints.max_order_waw_size = from.ep.max_order_waw_size as u64;
    hints.tag_format = from.ep.mem_tag_format;
    // The size is then that of the shared context, which an endpoint's limit does not bound.
    if from.ep.rx_ctx_cnt == FI_SHARED_CONTEXT {
        hints.rx_size = 0;
    }
    hints
}

fn version_in(word: u32) -> Version {
    Version((word >> 16) as u16, word as u16)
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

/// The mode bits that the program accepts. A direction's own `mode`, if it has one, takes the
/// place of the general one for the duties of that direction.
fn accepted_modes(from: &Description) -> Mode {
    let of_direction = |own: u64| {
        if own == 0 {
            u64::MAX
        } else {
            own | FI_LOCAL_MR
        }
    };
    let transmit = of_direction(from.tx.mode) | FI_RX_CQ_DATA;
    Mode::from_bits_truncate(from.mode & transmit & of_direction(from.rx.mode))
}

/// An answer in the terms of the APIs before 1.5.
fn with_legacy_mr_mode(mut info: Info) -> Info {
    if info.mr_mode.contains(MrMode::LOCAL) {
        info.mode |= Mode::LOCAL_MR;
    }
    info.mr_mode = if (info.mr_mode - MrMode::LOCAL).is_empty() {
        MrMode::SCALABLE
    } else {
        MrMode::BASIC
    };
    info
}

/// What a model offers under the provider's name.
#[derive(Clone, Copy)]
pub struct Offers<'a> {
    pub model: &'a Model,
    pub provider: &'a str,
    /// How many domains each host has.
    pub nics: usize,
}

impl<'a> Offers<'a> {
    pub fn offer_of(&self, info: &Info) -> &'a Offer {
        &self.model.offers()[info.entry as usize]
    }

    /// The NIC that an answer is for, as its index on a host.
    pub fn nic_in(&self, answer: &Description) -> usize {
        let name = answer.domain_name.as_deref().unwrap_or_default();
        self.model.nic_of_domain(name, self.nics)
    }

    /// The number under which a host's NIC has its addresses.
    pub fn node(&self, host: usize, nic: usize) -> usize {
        host * self.nics + nic
    }

    fn api(&self, requested: u32) -> Version {
        // On the modelled system the program would have been built against its headers.
        version_in(requested).min(self.model.version())
    }

    /// The model's answers, less those of its utility providers, for which the real ones stand in.
    /// Under a utility provider's name, it is the other way round.
    fn answers(&self, hints: &Hints) -> Vec<Info> {
        let model = self.model;
        let layer_of = |entry: usize| model.offers()[entry].layered.map(|(layer, _)| layer.name());
        let named = self.provider.split_once(';').map(|(_, layer)| layer);
        let shown =
            named.filter(|_| (0..model.offers().len()).any(|entry| layer_of(entry) == named));
        model
            .answers(hints)
            .filter(|info| layer_of(info.entry as usize) == shown)
            .collect()
    }

    /// An earlier libfabric would list a utility provider ahead of the model's own endpoints.
    fn real_layers(&self, query: &Query) -> impl Iterator<Item = &'a Utility> + use<'a> {
        let more = self.model.identity().real_layers.iter();
        let is_late_enough = version_in(query.library) >= self.model.version();
        let more = more.filter(move |_| is_late_enough).flatten();
        self.model.layers().iter().chain(more)
    }

    /// What is wrong with a query apart from what the model judges.
    fn objection(&self, query: &Query) -> Option<String> {
        if query.flags & CORE_PROVIDER_ONLY != 0
            && !self
                .real_layers(query)
                .any(|layer| layer_in(query).is_none_or(|name| name == layer.name()))
        {
            let advice = layer_in(query).map(|layer| {
                format!(
                    "; if the program wants this name, use --as '{};{layer}'",
                    self.provider
                )
            });
            return Some(format!(
                "the model allows no such provider on top of it{}",
                advice.unwrap_or_default()
            ));
        }
        let hints = query.hints.as_ref()?;
        let core = self.provider.split(';').next().unwrap_or_default();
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
            } else {
                return None;
            },
        )
    }

    /// Why the offer would not take the query's node and service.
    fn address_objection(names: &Names, offer: &Offer, query: &Query) -> Option<String> {
        let (node, service) = (query.node.as_deref(), query.service.as_deref());
        let is_source = query.flags & FI_SOURCE != 0;
        let is_ip = offer.addr_format == Some(AddrFormat::SockaddrIn);
        let is_text = offer.addr_format == Some(AddrFormat::Str);
        if is_source && node.or(service).is_none() && (is_ip || is_text || offer.checks_every_hint)
        {
            return Some("FI_SOURCE needs a node or a service".into());
        }
        if let Some(service) = service.filter(|name| is_ip && !names::is_service(name)) {
            return Some(format!(
                "`{}` is no port, and no service of /etc/services",
                printable(service)
            ));
        }
        let node = node.filter(|node| !is_text && !names.knows_host(node, service, is_source))?;
        Some(format!(
            "the host `{}` is unknown: it is not in /etc/hosts, and no rank has taken that name or that service",
            printable(node)
        ))
    }

    /// Whether a utility provider asks of a model that allows none. Its refusal is routine.
    pub fn is_from_absent_layer(&self, query: &Query) -> bool {
        query.flags & CORE_PROVIDER_ONLY != 0 && self.real_layers(query).next().is_none()
    }

    /// Whether a query names a host that is unknown, and that a rank may yet make known.
    pub fn awaits_host(&self, names: &Names, query: &Query) -> bool {
        let mut offers = self.model.offers().iter();
        let is_unknown = |node: &str| {
            let is_source = query.flags & FI_SOURCE != 0;
            names::may_be_host(node) && !names.knows_host(node, query.service.as_deref(), is_source)
        };
        offers.any(|offer| offer.addr_format != Some(AddrFormat::Str))
            && query.node.as_deref().is_some_and(is_unknown)
    }

    /// The answers to a query. Without any, the reason, unless the model's negotiation gives it.
    fn grants(
        &self,
        (names, view): (&Names, &View),
        query: &Query,
        hints: &Hints,
        asked: &Description,
    ) -> Result<Vec<Description>, Option<String>> {
        if let Some(objection) = self.objection(query) {
            return Err(Some(objection));
        }
        let infos = if query.hints.is_none() && hints.api < Some(MODE_BITS_API) {
            // With no hints, libfabric checks nothing.
            let answers = self.answers(&lenient()).into_iter();
            answers.map(with_legacy_mr_mode).collect()
        } else {
            self.answers(hints)
        };
        let (mut answers, mut first_objection) = (Vec::new(), None);
        for info in &infos {
            let (model, offer) = (self.model, self.offer_of(info));
            let objection = (Attributes {
                model,
                offer,
                asked,
            }
            .objection())
            .or_else(|| Self::address_objection(names, offer, query));
            let attributes = Description {
                api: query.api,
                listener: asked.listener,
                ..self.describe(info, asked, query.hints.is_some())
            };
            match objection.map_or_else(|| view.answers(offer, &attributes, query, asked), Err) {
                Ok(more) => answers.extend(more),
                Err(objection) => _ = first_objection.get_or_insert(objection),
            }
        }
        if answers.is_empty() {
            Err(first_objection)
        } else {
            Ok(answers)
        }
    }

    pub fn get_info(
        &self,
        names: &mut Names,
        refusals: &mut Refusals,
        (rank, host): (usize, usize),
        query: &Query,
    ) -> Result<Reply, Error> {
        let (model, provider) = (
            self.model,
            if query.is_neutral {
                NEUTRAL_NAME
            } else {
                self.provider
            },
        );
        let view = View {
            model,
            rank,
            first_node: self.node(host, 0),
            nics: self.nics,
            is_neutral: provider == NEUTRAL_NAME,
        };
        refusals.library = Some(version_in(query.library));
        let mut hints = query.hints.as_ref().map_or_else(lenient, hints_in);
        hints.api = Some(self.api(query.api));
        hints.mode = query.hints.as_ref().map_or(hints.mode, accepted_modes);
        let (asked, asker) = (query.hints.clone().unwrap_or_default(), layer_in(query));
        let infos = Offers { provider, ..*self }
            .grants((names, &view), query, &hints, &asked)
            .map_err(|objection| {
                let reason = objection
                    .clone()
                    .unwrap_or_else(|| reasons_of(self.model, &hints));
                refusals.add(asker, objection, hints);
                Error::refused("fi_getinfo", Code::ENODATA, reason)
            })?;
        if let Some(node) = query
            .node
            .as_deref()
            .filter(|_| query.flags & FI_SOURCE != 0)
        {
            names.add_host(node);
        }
        refusals.note_grant(asker);
        Ok(Reply::Infos {
            infos,
            version: view.version(),
        })
    }

    /// An answer's attributes. `asked` supplies what the model has no view on.
    pub fn describe(&self, info: &Info, asked: &Description, has_hints: bool) -> Description {
        let hints = if has_hints {
            hints_in(asked)
        } else {
            lenient()
        };
        let (model, offer) = (self.model, &self.offer_of(info).for_hints(&hints));
        let attributes = Attributes {
            model,
            offer,
            asked,
        };
        let is_buffered =
            offer.lists_buffered_recv && (!has_hints || asked.mode & FI_BUFFERED_RECV != 0);
        Description {
            caps: info.caps.bits(),
            mode: info.mode.bits() | if is_buffered { FI_BUFFERED_RECV } else { 0 },
            request: info.request.map(|request| request.0),
            tx: attributes.tx(info),
            rx: attributes.rx(info, self.offer_of(info)),
            ep: attributes.ep(info),
            domain: attributes.domain(info),
            domain_auth_key: asked.domain_auth_key.clone(),
            ep_auth_key: asked.ep_auth_key.clone(),
            max_ep_auth_key: asked
                .max_ep_auth_key
                .max(offer.max_ep_auth_key.is_some().into()),
            provider: self.provider.split_once(';').map(|(core, _)| core.into()),
            ..Description::default()
        }
    }

    /// The answer that a program passes back, with whatever it has changed in it.
    pub fn info_in(&self, from: &Description, api: u32) -> Result<Info, Code> {
        let mut any = lenient();
        any.endpoint = EndpointType::from_raw(from.ep.type_);
        let mut info = self.answers(&any).into_iter().next().ok_or(Code::EINVAL)?;
        let given = hints_in(from);
        let or = |given: usize, offered: usize| if given == 0 { offered } else { given };
        info.api = self.api(api);
        if self.nics > 1 {
            info.domain = self.model.nic_domain(self.nic_in(from));
        }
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
        info.rx_iov_limit = or(from.rx.iov_limit, info.rx_iov_limit);
        for (size, given) in [
            (&mut info.max_order_raw_size, given.max_order_raw_size),
            (&mut info.max_order_war_size, given.max_order_war_size),
            (&mut info.max_order_waw_size, given.max_order_waw_size),
            (&mut info.tag_format, given.tag_format),
        ] {
            if given != 0 {
                *size = given;
            }
        }
        info.prefix_size = from.ep.msg_prefix_size;
        info.request = from.request.map(RequestId);
        Ok(info)
    }
}
