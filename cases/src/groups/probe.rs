//! The 45 situations of the C probe. Its lines, in `recordings/c-probe`, fix their keys and values.

use muslin_transport::{Access, Caps, Flags, Progress};

use crate::harness::{BIG, Config};
use crate::scenarios::rma::Target;
use crate::scenarios::{atomics, matching, messages, peeking, peers, progress, queues, rma, setup};
use crate::{Case, Group};

const COLD: Config = rdm(Caps::TAGGED);
const WARM: Config = COLD.warm();

const fn rdm(caps: Caps) -> Config {
    Config::new(Group::Probe, caps)
}

pub(super) fn cases() -> Vec<Case> {
    [
        set_up(),
        advancing(),
        receiving(),
        completing(),
        one_sided(),
        other_peers(),
    ]
    .concat()
}

#[rustfmt::skip]
fn set_up() -> Vec<Case> {
    vec![
        rdm(Caps::MSG | Caps::TAGGED | Caps::RMA).nodes(0)
            .case("attributes", "What fi_getinfo advertises", setup::attributes),
        rdm(Caps::MSG | Caps::SEND).nodes(0)
            .case("tx_only_enable", "Enable a send-only endpoint with no receive CQ",
                setup::enable_with_tx_cq_only),
        rdm(Caps::MSG).nodes(0)
            .case("missing_rx_cq", "Enable a two-way endpoint with no receive CQ",
                setup::enable_with_tx_cq_only),
        COLD.case("close_bound_cq", "Close a CQ that an endpoint uses", setup::close_bound_cq),
    ]
}

#[rustfmt::skip]
fn advancing() -> Vec<Case> {
    vec![
        COLD.and(Caps::SOURCE)
            .case("first_send", "The first message to a peer, and its entries",
                messages::first_send),
        COLD.case("sender_only_polls", "Send to a peer that makes no calls",
            progress::sender_only_polls),
        COLD.with(|config| config.progress = Some(Progress::Auto))
            .case("auto_progress", "Send to an idle peer under FI_PROGRESS_AUTO",
                progress::auto_progress),
        WARM.case("completion_levels", "Transmit and delivery completion, to an idle peer",
            progress::completion_levels),
        WARM.with(|config| config.tx_flags = Flags::DELIVERY_COMPLETE)
            .case("delivery_by_hint", "Delivery completion, asked for in the hints",
                progress::delivery_by_hint),
        COLD.and(Caps::SOURCE)
            .case("send_to_self", "A message to oneself, with the top tag bits set",
                messages::send_to_self),
    ]
}

#[rustfmt::skip]
fn receiving() -> Vec<Case> {
    let multi = rdm(Caps::MSG | Caps::MULTI_RECV);
    vec![
        COLD.case("tag_ignore", "Ignore masks, and bit 63 of a tag", matching::tag_ignore),
        COLD.and(Caps::DIRECTED_RECV).nodes(3)
            .case("directed_recv", "A receive that names its sender",
                async |harness| matching::receive_from_c(harness, false).await),
        COLD.nodes(3)
            .case("directed_no_cap", "A receive that names its sender, without the capability",
                async |harness| matching::receive_from_c(harness, false).await),
        WARM.case("unexpected", "Send before a receive is posted", progress::unexpected),
        COLD.case("send_cq_data", "CQ data on a posted and on an unexpected message",
            async |harness| messages::send_cq_data(harness, 0xc0ffee).await),
        WARM.case("head_of_line", "Receive a message that is behind an unexpected one",
            matching::head_of_line),
        WARM.case("match_order", "A big and two small messages with one tag",
            matching::match_order),
        WARM.case("truncation", "100 bytes into a receive of 40",
            async |harness| messages::truncation(harness, 100, 40, false).await),
        WARM.case("truncation_unexpected", "100 bytes into a late receive of 40",
            async |harness| messages::truncation(harness, 100, 40, true).await),
        WARM.case("truncation_big", "1 MiB into a receive of 4 KiB",
            async |harness| messages::truncation(harness, BIG, 4096, false).await),
        COLD.case("cancel", "Cancel a posted, a finished and an unknown receive", messages::cancel),
        WARM.case("peek_claim", "Peek at a message, claim it and receive it", peeking::peek_claim),
        WARM.case("peek_discard", "Peek at a message and discard it", peeking::peek_discard),
        multi.with(|config| config.min_multi_recv = Some(128))
            .case("multi_recv", "Fill a multi-receive buffer",
                async |harness| peeking::multi_recv(harness, false).await),
        multi.case("multi_recv_late_opt", "Set FI_OPT_MIN_MULTI_RECV after fi_enable",
            peeking::multi_recv_late_opt),
        COLD.case("zero_length", "A message of no bytes", messages::zero_length),
        COLD.case("inject_limit", "Inject the advertised size, and a byte more",
            messages::inject_limit),
    ]
}

#[rustfmt::skip]
fn completing() -> Vec<Case> {
    vec![
        WARM.selective(Flags::SEND)
            .case("selective_completion", "Sends under FI_SELECTIVE_COMPLETION",
                queues::selective_completion),
        COLD.selective(Flags::RECV)
            .case("selective_recv", "Receives under FI_SELECTIVE_COMPLETION",
                queues::selective_recv),
        WARM.case("tx_until_eagain", "Post sends, with nobody polling, until one is refused",
            queues::tx_until_eagain),
        COLD.case("rx_until_eagain", "Post receives until one is refused", queues::rx_until_eagain),
        WARM.with(|config| config.cq_size = 8)
            .case("cq_overrun", "64 unread entries in a CQ of 8", queues::cq_overrun),
        WARM.case("error_pending", "Read a CQ with an error between two successes",
            queues::error_pending),
        COLD.counting(Flags::SEND, Flags::RECV)
            .case("counters", "Count sends, injects, a cancellation and a truncation",
                queues::counters),
    ]
}

#[rustfmt::skip]
fn one_sided() -> Vec<Case> {
    let warm = WARM.and(Caps::RMA);
    vec![
        warm.and(Caps::SOURCE)
            .case("write_cq_data", "The target's entry for a write with CQ data",
                rma::write_cq_data),
        rdm(Caps::RMA | Caps::REMOTE_WRITE)
            .case("write_no_cap", "Write without FI_WRITE", rma::write_no_cap),
        warm.case("bad_rkey", "Write with a wrong key",
            async |harness| rma::write_to(harness, Target::BadKey, Flags::empty()).await),
        warm.case("bad_rkey_delivery", "Write with a wrong key and FI_DELIVERY_COMPLETE",
            async |harness| rma::write_to(harness, Target::BadKey, Flags::DELIVERY_COMPLETE).await),
        warm.case("write_out_of_bounds", "Write past the end of a region",
            async |harness| rma::write_to(harness, Target::PastTheEnd, Flags::empty()).await),
        warm.with(|config| config.window_access = Access::REMOTE_READ)
            .case("write_read_only", "Write to a region that allows only reads",
                async |harness| rma::write_to(harness, Target::Start, Flags::empty()).await),
        rdm(Caps::ATOMIC)
            .case("atomics", "Fetch-and-add, and compare-and-swap", atomics::fetch_and_swap),
    ]
}

#[rustfmt::skip]
fn other_peers() -> Vec<Case> {
    let empty_av = COLD.and(Caps::SOURCE).b_has_empty_av();
    vec![
        empty_av.case("unknown_source", "A message from a peer that is not in the address vector",
            peers::unknown_sender),
        empty_av.and(Caps::SOURCE_ERR)
            .case("source_err", "A message from an unknown peer, with FI_SOURCE_ERR",
                peers::unknown_sender),
        COLD.case("closed_peer_cold", "Send to a peer that closed before any contact",
            peers::closed_peer),
        WARM.case("closed_peer_warm", "Send to a peer that closed after a message",
            peers::closed_peer),
    ]
}
