//! What the probe leaves out on RDM endpoints: other sizes, operations and numbers of peers.

use muslin_transport::{Access, Caps, Flags, OpKind};

use crate::harness::Config;
use crate::scenarios::rma::Target;
use crate::scenarios::{
    atomics, matching, messages, peeking, peers, queues, rma, setup, sizes, two_ranks,
};
use crate::{Case, Group};

const TAGGED: Config = Config::new(Group::Rdm, Caps::TAGGED).warm();
const UNTAGGED: Config = Config::new(Group::Rdm, Caps::MSG).warm();
const RMA: Config = TAGGED.and(Caps::RMA);

pub(super) fn cases() -> Vec<Case> {
    let topics = [
        set_up,
        processes,
        sweeps,
        truncations,
        receiving,
        one_sided,
        atomic,
        other_peers,
    ];
    topics.iter().flat_map(|topic| topic()).collect()
}

#[rustfmt::skip]
fn set_up() -> Vec<Case> {
    vec![
        Config::new(Group::Rdm, Caps::MSG).nodes(0)
            .case("rdm_capabilities", "Which capabilities an RDM endpoint can have",
                setup::capabilities),
        TAGGED.case("close_bound_av", "Close an address vector that an endpoint uses",
            setup::close_bound_av),
        TAGGED.counting(Flags::SEND, Flags::RECV)
            .case("close_bound_counter", "Close a counter that an endpoint uses",
                setup::close_bound_counter),
        TAGGED.case("close_with_receives", "Close an endpoint that has receives posted",
            setup::close_with_receives),
        TAGGED.case("close_under_send", "Close an endpoint that a large message waits for",
            setup::close_under_send),
    ]
}

#[rustfmt::skip]
fn processes() -> Vec<Case> {
    let apart = TAGGED.nodes(1).with(|config| config.ranks = 2);
    let write = |name, what, target| apart.and(Caps::RMA).case(
        format!("two_process_{name}"),
        format!("{what}, between two processes"),
        async move |harness| two_ranks::write_to(harness, target).await,
    );
    vec![
        write("good_write", "A write", Target::Start),
        write("bad_rkey", "A write with a wrong key", Target::BadKey),
        write("write_out_of_bounds", "A write past the end of a region", Target::PastTheEnd),
        apart.case("two_process_truncation_big", "1 MiB into 4 KiB, between two processes",
            two_ranks::truncation_big),
        apart.case("two_process_closed_peer_warm", "Send to another process that has closed",
            two_ranks::closed_peer),
    ]
}

#[rustfmt::skip]
fn sweeps() -> Vec<Case> {
    vec![
        TAGGED.case("sizes_unexpected", "By size: a send with no receive posted",
            async |harness| sizes::unexpected(harness, Flags::empty()).await),
        UNTAGGED.case("sizes_unexpected_untagged", "By size: an untagged send with no receive",
            async |harness| sizes::unexpected(harness, Flags::empty()).await),
        TAGGED.case("sizes_unexpected_delivery", "By size: FI_DELIVERY_COMPLETE with no receive",
            async |harness| sizes::unexpected(harness, Flags::DELIVERY_COMPLETE).await),
        TAGGED.case("sizes_idle_receiver", "By size: a send to a peer that makes no calls",
            sizes::idle_receiver),
        TAGGED.case("sizes_idle_sender", "By size: a sender that makes no call after its post",
            sizes::idle_sender),
        TAGGED.case("sizes_overtaking", "By size: whether a small message completes first",
            sizes::overtaking),
        RMA.big_window().case("sizes_write", "By size: a write to a peer that makes no calls",
            async |harness| sizes::idle_target(harness, false).await),
        RMA.big_window().case("sizes_read", "By size: a read from a peer that makes no calls",
            async |harness| sizes::idle_target(harness, true).await),
    ]
}

fn truncations() -> Vec<Case> {
    let rows = [
        (TAGGED, "2k", 2000, 500, false),
        (TAGGED, "20k", 20_000, 5000, false),
        (TAGGED, "20k_unexpected", 20_000, 5000, true),
        (UNTAGGED, "untagged", 100, 40, false),
        (UNTAGGED, "untagged_unexpected", 100, 40, true),
    ];
    let case = |(config, name, sent, room, is_late): (Config, &str, usize, usize, bool)| {
        let late = if is_late { "late " } else { "" };
        let kind = if config.caps == Caps::MSG {
            "untagged "
        } else {
            ""
        };
        config.case(
            format!("truncation_{name}"),
            format!("{sent} {kind}bytes into a {late}receive of {room}"),
            async move |harness| messages::truncation(harness, sent, room, is_late).await,
        )
    };
    rows.map(case).into()
}

#[rustfmt::skip]
fn receiving() -> Vec<Case> {
    vec![
        UNTAGGED.and(Caps::SOURCE)
            .case("untagged_send", "An untagged message, and its entries", messages::first_send),
        UNTAGGED.case("untagged_order", "A big and two small untagged messages",
            matching::match_order),
        UNTAGGED.case("untagged_cq_data", "64 bits of CQ data on untagged messages",
            async |harness| messages::send_cq_data(harness, 0x0123_4567_89ab_cdef).await),
        UNTAGGED.case("untagged_cancel", "Cancel an untagged receive", messages::cancel),
        UNTAGGED.case("untagged_rx_until_eagain", "Post untagged receives until one is refused",
            queues::rx_until_eagain),
        TAGGED.and(Caps::MSG)
            .case("tagged_behind_untagged", "Receive a tagged message behind an untagged one",
                matching::tagged_behind_untagged),
        TAGGED.case("tag_ignore_unexpected", "A late receive with an ignore mask",
            matching::tag_ignore_unexpected),
        TAGGED.case("deep_head_of_line", "Receive the last of many unexpected messages",
            matching::deep_head_of_line),
        TAGGED.case("injects", "An inject, and a buffer reused after FI_INJECT", messages::injects),
        TAGGED.case("scatter_gather", "Messages from three pieces into two",
            async |harness| messages::scatter_gather(harness, &[10, 1000, 10_000, 100_000]).await),
        TAGGED.case("claim_exact", "Claim 48 bytes into a buffer of that size",
            async |harness| peeking::claim_exact(harness, 48).await),
        TAGGED.case("claim_big", "Claim 300,000 bytes into a buffer of that size",
            async |harness| peeking::claim_exact(harness, 300_000).await),
        UNTAGGED.and(Caps::MULTI_RECV).with(|config| config.min_multi_recv = Some(128))
            .case("multi_recv_unexpected", "Post a multi-receive buffer after its messages",
                async |harness| peeking::multi_recv(harness, true).await),
    ]
}

#[rustfmt::skip]
fn one_sided() -> Vec<Case> {
    let initiated = Flags::WRITE | Flags::READ;
    vec![
        RMA.case("read", "An RMA read", async |harness| rma::read_from(harness, Target::Start).await),
        RMA.case("read_bad_rkey", "Read with a wrong key",
            async |harness| rma::read_from(harness, Target::BadKey).await),
        RMA.case("read_out_of_bounds", "Read past the end of a region",
            async |harness| rma::read_from(harness, Target::PastTheEnd).await),
        RMA.with(|config| config.window_access = Access::REMOTE_WRITE)
            .case("read_write_only", "Read from a region that allows only writes",
                async |harness| rma::read_from(harness, Target::Start).await),
        RMA.case("write_closed_region", "Write to a region that has been closed",
            rma::write_closed_region),
        RMA.case("inject_write", "Injected writes, without and with CQ data", rma::inject_write),
        RMA.case("rma_scatter_gather", "A write and a read of several pieces", rma::scatter_gather),
        RMA.big_window().case("after_a_write", "A send and a read right behind a large write",
            async |harness| rma::after_a_write(harness, Flags::empty()).await),
        RMA.and(Caps::FENCE).big_window().case("fence", "The same send and read, with FI_FENCE",
            async |harness| rma::after_a_write(harness, Flags::FENCE).await),
        RMA.counting(initiated, Flags::RECV)
            .case("rma_counters", "Count writes and reads at the initiator", rma::counters),
        RMA.and(Caps::RMA_EVENT).counting(initiated, Flags::REMOTE_WRITE | Flags::REMOTE_READ)
            .case("remote_counters", "Count writes and reads at the target", rma::counters),
    ]
}

#[rustfmt::skip]
fn atomic() -> Vec<Case> {
    let config = TAGGED.and(Caps::ATOMIC).big_window();
    let results = |name, call, kind| config.case(
        name,
        format!("{call} with every valid datatype and operation"),
        async move |harness| atomics::results(harness, kind).await,
    );
    vec![
        config.case("atomic_validity", "Which datatypes and operations are valid",
            atomics::validity),
        results("atomic_updates", "fi_atomic", OpKind::Atomic),
        results("atomic_fetches", "fi_fetch_atomic", OpKind::FetchAtomic),
        results("atomic_compares", "fi_compare_atomic", OpKind::CompareAtomic),
        config.case("atomic_bad_rkey", "An atomic with a wrong key", atomics::bad_rkey),
    ]
}

#[rustfmt::skip]
fn other_peers() -> Vec<Case> {
    let sourced = TAGGED.and(Caps::SOURCE);
    vec![
        sourced.nodes(4)
            .case("three_senders", "Unexpected messages from three peers", peers::three_senders),
        TAGGED.and(Caps::DIRECTED_RECV).nodes(3)
            .case("directed_unexpected", "A late receive that names its sender",
                async |harness| matching::receive_from_c(harness, true).await),
        TAGGED.nodes(3)
            .case("second_contact", "The first reply, and the first message to another peer",
                peers::second_contact),
        TAGGED.case("av_remove", "Remove a peer, insert it again and send", peers::av_remove),
        sourced.case("av_insert_twice", "Insert a peer that is known", peers::av_insert_twice),
    ]
}
