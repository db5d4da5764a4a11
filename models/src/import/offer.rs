//! One entry of `fi_info -v` as an `[[offer]]` table.
//!
//! `fi_info` shows one answer, to hints that ask for nothing and accept every mode bit. Where a built-in
//! model gives the same answer, its offer is kept, since it also knows the answers to other hints.

use std::fmt::Display;
use std::ops::BitOrAssign;
use std::str::FromStr;

use muslin_transport::{Caps, EndpointType, Info, Mode, MrMode, Order, Progress, WireProtocol};

use super::entries::{Entry, Key};
use super::progress;
use crate::files::error::ModelError;
use crate::files::units::Number;
use crate::model::Model;
use crate::negotiate::lenient;
use crate::schema::Offer;
use crate::schema::bits::{MESSAGING, ONE_SIDED};

const CAPS: Key = ("fi_info", "caps");

/// The `[[offer]]` table for an entry. What it leaves out is added to `notes`.
pub fn table(
    entry: &Entry,
    endpoint: EndpointType,
    base: Option<&Model>,
    notes: &mut Vec<String>,
) -> Result<String, ModelError> {
    let mut left_out = Vec::new();
    let mut shown = shown(entry, endpoint, &mut left_out)?;
    if !left_out.is_empty() {
        notes.push(format!(
            "Not modelled, and left out of {endpoint}: {}.",
            left_out.join(", ")
        ));
    }
    let known = base.and_then(|base| {
        let mut hints = lenient();
        hints.endpoint = Some(endpoint);
        let answer = base.get_info(&hints).ok()?;
        let offer = &base.offers()[answer.entry as usize];
        offer.layered.is_none().then_some((offer, answer))
    });
    // gni repeats the modes that it is offered, and demands none of them.
    if shown
        .mode
        .contains(Mode::CONTEXT | Mode::CONTEXT2 | Mode::RX_CQ_DATA)
    {
        shown.mode = Mode::empty();
    }
    if let Some((offer, _)) = &known {
        if base.is_some_and(|base| base.provider() == "efa") {
            undo_efa_echoes(&mut shown, offer, notes);
        }
        let kinds = (offer.caps - offer.on_request) & (MESSAGING | ONE_SIDED);
        if !shown.caps.contains(kinds) {
            notes.push(format!(
                "Its {endpoint} lacks {}, which the built-in model has. If fi_info was run with \
                 -c, run it again without.",
                kinds - shown.caps
            ));
        }
    }
    let keeps_variants = known
        .as_ref()
        .is_some_and(|(offer, answer)| undo_hints(&mut shown, offer, answer));
    if !keeps_variants {
        shown.mr_mode = with_legacy_modes(shown.mr_mode);
    }
    shown
        .check()
        .map_err(|why| entry.error(CAPS, format!("no provider could offer this entry: {why}")))?;
    let mut text = written(&shown);
    text += &optional_keys(entry, &shown, known.as_ref())?;
    if !keeps_variants && known.is_some_and(|(offer, _)| !offer.variant.is_empty()) {
        text += "variant = []\n";
    }
    Ok(text)
}

fn shown(
    entry: &Entry,
    endpoint: EndpointType,
    left_out: &mut Vec<String>,
) -> Result<Offer, ModelError> {
    let mut offer = Offer::new(endpoint);
    offer.caps = flags(entry, CAPS, left_out)?;
    let unmodelled = offer.caps & Caps::COLLECTIVE;
    if !unmodelled.is_empty() {
        offer.caps -= unmodelled;
        left_out.push(unmodelled.to_string());
    }
    offer.mode = flags(entry, ("fi_info", "mode"), left_out)?;
    offer.mr_mode = flags(entry, ("fi_domain_attr", "mr_mode"), left_out)?;
    offer.order = flags::<Order>(entry, ("fi_tx_attr", "msg_order"), left_out)?;
    let choices = ["AUTO", "MANUAL", "UNSPEC"];
    offer.progress = match choice(entry, progress::key(entry), choices, left_out)? {
        "AUTO" => Progress::Auto,
        _ => Progress::Manual,
    };
    let (management, choices) = (
        ("fi_domain_attr", "resource_mgmt"),
        ["ENABLED", "DISABLED", "UNSPEC"],
    );
    offer.resource_mgmt = choice(entry, management, choices, left_out)? != "DISABLED";
    offer.inject_size = entry.parsed(("fi_tx_attr", "inject_size"))?;
    offer.tx_size = entry.parsed(("fi_tx_attr", "size"))?;
    offer.rx_size = entry.parsed(("fi_rx_attr", "size"))?;
    offer.iov_limit = entry.parsed(("fi_tx_attr", "iov_limit"))?;
    offer.rma_iov_limit = entry.parsed(("fi_tx_attr", "rma_iov_limit"))?;
    offer.cq_data_size = entry.parsed(("fi_domain_attr", "cq_data_size"))?;
    offer.max_msg_size = entry.parsed(("fi_ep_attr", "max_msg_size"))?;
    offer.prefix_size = entry.parsed(("fi_ep_attr", "msg_prefix_size"))?;
    offer.tag_format = entry.parsed(("fi_ep_attr", "mem_tag_format"))?;
    Ok(offer)
}

/// The last word of a value such as `FI_RM_ENABLED`, or "" if it is not one of `known`.
fn choice(
    entry: &Entry,
    key: Key,
    known: [&'static str; 3],
    left_out: &mut Vec<String>,
) -> Result<&'static str, ModelError> {
    let value = entry.required(key)?;
    let last = value.rsplit('_').next().unwrap_or(value);
    let word = known
        .into_iter()
        .find(|word| word.eq_ignore_ascii_case(last));
    if word.is_none() {
        left_out.push(format!("{} {value}", key.1));
    }
    Ok(word.unwrap_or_default())
}

/// The flags of a list that Muslin knows. Each release of libfabric brings new ones.
fn flags<T>(entry: &Entry, key: Key, left_out: &mut Vec<String>) -> Result<T, ModelError>
where
    T: FromStr + Default + BitOrAssign,
{
    const MOST_UNKNOWN: usize = 64;
    let mut set = T::default();
    for word in entry.words(key)? {
        match word.parse() {
            Ok(flag) => set |= flag,
            Err(_) if left_out.len() < MOST_UNKNOWN => left_out.push(word.to_owned()),
            Err(_) => {
                return Err(entry.error(key, "this is not a list of libfabric's flags".into()));
            }
        }
    }
    Ok(set)
}

/// efa repeats `FI_MSG_PREFIX` and `FI_MR_LOCAL` to hints that accept them, as `fi_info`'s do, and
/// shows only the orderings that were asked for. See `efa_user_info_alter_rdm` in its source.
fn undo_efa_echoes(shown: &mut Offer, built_in: &Offer, notes: &mut Vec<String>) {
    let before = shown.clone();
    shown.mode -= Mode::MSG_PREFIX - built_in.mode;
    shown.mr_mode -= MrMode::LOCAL - built_in.mr_mode;
    if !shown.mode.contains(Mode::MSG_PREFIX) {
        shown.prefix_size = Number(0);
    }
    if shown.order.is_empty() {
        shown.order = built_in.order;
    }
    if *shown != before {
        notes.push(
            "efa shows fi_info the FI_MSG_PREFIX and FI_MR_LOCAL that it does not demand, and \
             hides its orderings, so those are the built-in model's."
                .into(),
        );
    }
}

/// Undoes the effect of `fi_info`'s own hints on the answer. Returns whether the built-in offer's
/// variants explain what was shown.
fn undo_hints(shown: &mut Offer, built_in: &Offer, answer: &Info) -> bool {
    shown.caps |= built_in.on_request & built_in.caps;
    let mut plain = shown.clone();
    if shown.mr_mode.spelled_out() == answer.mr_mode {
        plain.mr_mode = built_in.mr_mode;
    } else if answer.mr_mode == built_in.mr_mode - MrMode::BASIC - MrMode::SCALABLE {
        plain.mr_mode = with_legacy_modes(shown.mr_mode);
    } else {
        return false;
    }
    let size = |bytes: usize| Number(bytes as u64);
    let agrees = undo(&mut plain.mode, answer.mode, built_in.mode)
        && undo(&mut plain.order, answer.order, built_in.order)
        && undo(
            &mut plain.inject_size,
            size(answer.inject_size),
            built_in.inject_size,
        )
        && undo(
            &mut plain.cq_data_size,
            size(answer.cq_data_size),
            built_in.cq_data_size,
        )
        && undo(
            &mut plain.tag_format,
            Number(answer.tag_format),
            built_in.tag_format,
        );
    if agrees {
        *shown = plain;
    }
    agrees
}

/// Undoes one field. `answered` is the built-in model's answer to the same hints, and `plain` its
/// value without variants. Returns false if a variant would override a differing `shown`.
fn undo<T: PartialEq>(shown: &mut T, answered: T, plain: T) -> bool {
    if *shown != answered {
        return answered == plain;
    }
    *shown = plain;
    true
}

/// `fi_info` hides the legacy modes. A provider is taken to support those that fit its demands.
fn with_legacy_modes(shown: MrMode) -> MrMode {
    let demands = shown.spelled_out();
    let beyond = |covered: MrMode| !(demands - covered - MrMode::LOCAL - MrMode::HMEM).is_empty();
    let mut modes = demands;
    modes.set(MrMode::BASIC, !beyond(MrMode::BASIC.spelled_out()));
    modes.set(MrMode::SCALABLE, !beyond(MrMode::empty()));
    modes
}

fn quoted(value: impl Display) -> String {
    format!("\"{}\"", value.to_string().replace('|', " | "))
}

fn number(number: Number) -> String {
    u32::try_from(number.0).map_or_else(|_| quoted(number), |small| small.to_string())
}

/// The lines for the attributes that a pasted text may lack. `known` is the built-in model's offer,
/// with its answer.
fn optional_keys(
    entry: &Entry,
    shown: &Offer,
    known: Option<&(&Offer, Info)>,
) -> Result<String, ModelError> {
    let read = |key: Key| {
        entry
            .text(key)
            .map(|_| entry.parsed::<Number>(key))
            .transpose()
    };
    let mut lines = Vec::new();
    let rx_iov_limit = read(("fi_rx_attr", "iov_limit"))?;
    let differs = |limit: &Number| limit.0 > 0 && *limit != shown.iov_limit;
    lines.extend(
        rx_iov_limit
            .filter(differs)
            .map(|limit| ("rx_iov_limit", number(limit))),
    );
    let orders = [
        "max_order_raw_size",
        "max_order_war_size",
        "max_order_waw_size",
    ];
    let answered = known.map(|(_, it)| {
        [
            it.max_order_raw_size,
            it.max_order_war_size,
            it.max_order_waw_size,
        ]
    });
    for (index, key) in orders.into_iter().enumerate() {
        // shm and efa show 0 to the hints of fi_info, which ask for no ordering.
        let is_new =
            |size: &Number| answered.is_none_or(|sizes| ![0, sizes[index]].contains(&size.0));
        lines.extend(
            read(("fi_ep_attr", key))?
                .filter(is_new)
                .map(|size| (key, number(size))),
        );
    }
    for key in ["cntr_cnt", "mr_cnt", "max_err_data"] {
        lines.extend(read(("fi_domain_attr", key))?.map(|count| (key, number(count))));
    }
    let inherited = known.map_or([None; 2], |(offer, _)| {
        [offer.tx_comp_order, offer.rx_comp_order]
    });
    let keys = [
        ("fi_tx_attr", "tx_comp_order"),
        ("fi_rx_attr", "rx_comp_order"),
    ];
    for ((section, key), inherited) in keys.into_iter().zip(inherited) {
        let name = |list: &str| match (list.contains("STRICT"), list.contains("DATA")) {
            (true, true) => Some("strict-and-data"),
            (true, false) => Some("strict"),
            _ => inherited.and(Some("none")),
        };
        let order = entry.text((section, "comp_order")).and_then(name);
        lines.extend(order.map(|order| (key, quoted(order))));
    }
    if let Ok(protocol) = entry.parsed::<WireProtocol>(("fi_ep_attr", "protocol")) {
        lines.push(("protocol", quoted(protocol)));
    }
    if let Ok(version) = entry.parsed::<u32>(("fi_ep_attr", "protocol_version")) {
        lines.push(("protocol_version", version.to_string()));
    }
    Ok(lines
        .iter()
        .map(|(key, value)| format!("{key} = {value}\n"))
        .collect())
}

fn written(offer: &Offer) -> String {
    let lines = [
        ("endpoint", quoted(offer.endpoint)),
        ("caps", quoted(offer.caps)),
        ("mode", quoted(offer.mode)),
        ("mr_mode", quoted(offer.mr_mode)),
        ("order", quoted(offer.order)),
        ("progress", quoted(offer.progress)),
        ("resource_mgmt", offer.resource_mgmt.to_string()),
        ("inject_size", number(offer.inject_size)),
        ("tx_size", number(offer.tx_size)),
        ("rx_size", number(offer.rx_size)),
        ("iov_limit", number(offer.iov_limit)),
        ("rma_iov_limit", number(offer.rma_iov_limit)),
        ("cq_data_size", number(offer.cq_data_size)),
        ("max_msg_size", number(offer.max_msg_size)),
        ("prefix_size", number(offer.prefix_size)),
        ("tag_format", number(offer.tag_format)),
    ];
    let lines = lines.map(|(key, value)| format!("{key} = {value}\n"));
    format!("\n[[offer]]\n{}", lines.concat())
}
