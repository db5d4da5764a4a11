//! Which program shows each rule, and on which model.

use super::{clusters, connected, flow, matching, messages, one_sided, quirk};
use crate::Case;

pub(crate) fn cases() -> Vec<Case> {
    [
        gni(),
        verbs(),
        rxm_and_rxd(),
        tcp(),
        shm(),
        efa(),
        cxi_and_omni_path(),
        clusters::cases(),
        super::device_memory::cases(),
        super::refusals::cases(),
    ]
    .concat()
}

fn gni() -> Vec<Case> {
    vec![
        quirk(
            "cq-data-needs-rma-event",
            "sim:gni-1.11",
            one_sided::notify_by_write,
            "A write lands, and its target is never told",
        ),
        quirk(
            "unbounded-transmit-queue",
            "sim:gni-1.11",
            flow::send_until_refused,
            "A sender relies on FI_EAGAIN to pace it, and never gets one",
        ),
        quirk(
            "order-hint-unchecked",
            "sim:gni-1.11",
            one_sided::ask_for_ordered_writes,
            "A request for ordered writes is accepted and not granted",
        ),
        quirk(
            "long-message-overruns-buffer",
            "sim:gni-1.11",
            messages::send_too_much,
            "A message that is too long overwrites the buffer's neighbour",
        ),
    ]
}

fn verbs() -> Vec<Case> {
    vec![
        quirk(
            "flushed-requests-get-no-entry",
            "sim:verbs-msg-1.17",
            connected::drain_after_shutdown,
            "Receives never come back after a shutdown",
        ),
        quirk(
            "unflagged-send-completes-anyway",
            "sim:verbs-msg-1.17",
            connected::signal_the_last_send,
            "Sends that asked for no completion get one",
        ),
        quirk(
            "inline-send-keeps-first-segment",
            "sim:verbs-msg-1.17",
            connected::send_header_and_body,
            "A header arrives without its body",
        ),
        quirk(
            "cq-overrun-is-fatal",
            "sim:verbs-msg-1.17",
            connected::receive_a_burst,
            "A burst of messages leaves a small CQ unusable",
        ),
        quirk(
            "error-entry-has-no-flags",
            "sim:verbs-msg-1.17",
            connected::sort_errors_by_flags,
            "An error entry does not say what failed",
        ),
        quirk(
            "rma-error-has-no-context",
            "sim:verbs-rxm-1.17",
            one_sided::write_to_a_closed_window,
            "A failed write is reported with no context",
        ),
    ]
}

fn rxm_and_rxd() -> Vec<Case> {
    vec![
        Case {
            ranks_per_host: 2,
            ..quirk(
                "lazy-connection",
                "sim:shm-2.6",
                flow::retry_without_reading,
                "A first send is retried for ever, because nothing reads a CQ",
            )
        },
        quirk(
            "dead-peer-is-retried",
            "sim:tcp-rxm-1.17",
            flow::send_to_a_closed_peer,
            "A send to a peer that is gone gets FI_EAGAIN for ever",
        ),
        quirk(
            "inject-is-counted-at-post",
            "sim:verbs-rxm-1.17",
            one_sided::count_an_injected_write,
            "A counter says delivered before the data is there",
        ),
        quirk(
            "core-lacks-legacy-mr-mode",
            "sim:udp-rxd-1.17",
            flow::ask_with_an_old_api,
            "fi_getinfo finds nothing under API 1.0",
        ),
        quirk(
            "window-waits-for-retransmission",
            "sim:udp-rxd-1.17",
            flow::send_whole_and_in_parts,
            "One large message is much slower than its parts",
        ),
    ]
}

fn tcp() -> Vec<Case> {
    vec![
        quirk(
            "failed-inject-is-silent",
            "sim:tcp-msg-1.17",
            connected::send_heartbeats,
            "Heartbeats to a peer that is gone never fail",
        ),
        quirk(
            "unexpected-limit-stalls-stream",
            "sim:tcp-2.6",
            matching::receive_in_reverse,
            "A receive hangs behind many unexpected messages",
        ),
        Case {
            ranks: 3,
            ..quirk(
                "multi-recv-is-released-early",
                "sim:tcp-rxm-2.6",
                matching::share_one_buffer,
                "A multi-receive buffer is released while it is being filled",
            )
        },
        quirk(
            "empty-transfer-disconnects",
            "sim:tcp-msg-1.17",
            connected::send_an_empty_message,
            "A message of no bytes ends the connection",
        ),
        quirk(
            "claim-source-is-zero",
            "sim:ideal",
            matching::probe_and_claim,
            "A claimed message seems to come from address 0",
        ),
        quirk(
            "readfrom-leaves-source-untouched",
            "sim:tcp-rxm-1.17",
            matching::read_an_unknown_source,
            "fi_cq_readfrom leaves an old source in place",
        ),
    ]
}

fn shm() -> Vec<Case> {
    vec![
        quirk(
            "transmit-error-goes-to-rx-cq",
            "sim:ideal",
            one_sided::write_to_a_closed_window,
            "A failed write is reported on the receive CQ",
        ),
        Case {
            ranks_per_host: 2,
            ..quirk(
                "fetch-reads-ahead-of-update",
                "sim:shm-1.17",
                one_sided::draw_tickets,
                "Two fetch-and-adds return the same value",
            )
        },
        Case {
            ranks_per_host: 2,
            ..quirk(
                "inject-flag-buffer-is-read-late",
                "sim:shm-1.17",
                messages::reuse_an_injected_buffer,
                "Reusing a buffer after FI_INJECT changes the message",
            )
        },
        Case {
            ranks_per_host: 2,
            ..quirk(
                "response-from-self-is-never-read",
                "sim:shm-1.17",
                messages::send_to_self,
                "A large send to the endpoint itself never completes",
            )
        },
    ]
}

fn efa() -> Vec<Case> {
    vec![
        quirk(
            "delivery-complete-is-only-advertised",
            "sim:efa-2.6",
            messages::send_synchronously,
            "A send with FI_DELIVERY_COMPLETE completes before its receive is posted",
        ),
        quirk(
            "message-number-wraps-wrongly",
            "sim:efa-2.6",
            flow::exchange_for_long,
            "A long exchange stops at the wrap of a 32-bit number",
        ),
        quirk(
            "partial-rma-is-reported-twice",
            "sim:efa-2.6",
            one_sided::gather_many_writes,
            "A write that got FI_EAGAIN completes twice",
        ),
        quirk(
            "peek-starves-progress",
            "sim:efa-2.6",
            matching::probe_and_claim,
            "A probe loop never sees the message",
        ),
    ]
}

fn cxi_and_omni_path() -> Vec<Case> {
    vec![
        quirk(
            "match-list-exhaustion-aborts",
            "sim:cxi-2.6",
            matching::post_every_receive_first,
            "Posting many receives aborts the process",
        ),
        quirk(
            "writedata-is-not-implemented",
            "sim:cxi-2.6",
            one_sided::notify_by_write,
            "cq_data_size is 8, and fi_writedata returns FI_ENOSYS",
        ),
        quirk(
            "gathered-send-loses-its-tag",
            "sim:psm2-2.6",
            matching::dispatch_by_tag,
            "A message sent from two buffers arrives with a wrong tag",
        ),
        quirk(
            "write-cq-data-is-cut-to-32-bits",
            "sim:psm2-2.6",
            one_sided::notify_by_write,
            "A write's CQ data loses its upper half",
        ),
        Case {
            ranks: 16,
            ..quirk(
                "lost-first-packet-is-acknowledged",
                "sim:ideal",
                flow::greet_every_rank,
                "Some first messages of an all-to-all complete and never arrive",
            )
        },
    ]
}
