//! Which program shows each limit and error of today's clusters.

use super::{limits, messages, one_sided, peers, quirk};
use crate::Case;

const CXI: &str = "sim:cxi-2.6";

pub(super) fn cases() -> Vec<Case> {
    vec![
        Case {
            ranks: 8,
            ranks_per_host: 4,
            settings: &[("queue_pairs", "16")],
            ..quirk(
                "connections-take-queue-pairs",
                "sim:verbs-rxm-2.6",
                limits::greet_every_rank,
                "A first send to one more peer fails with FI_ENOMEM",
            )
        },
        quirk(
            "late-receive-lacks-its-flags",
            "sim:verbs-rxm-2.6",
            peers::receive_late_by_flags,
            "A program that looks for FI_RECV misses a message",
        ),
        Case {
            ranks: 4,
            settings: &[("FI_UNIVERSE_SIZE", "1")],
            ..quirk(
                "more-peers-than-the-universe",
                "sim:verbs-rxm-2.6",
                limits::report_to_a_busy_rank,
                "Sends to a busy rank fail, once it has more peers than FI_UNIVERSE_SIZE",
            )
        },
        Case {
            settings: &[
                ("FI_CXI_DEFAULT_CQ_SIZE", "1024"),
                ("FI_CXI_DISABLE_EQ_HUGETLB", "1"),
            ],
            ..quirk(
                "full-event-queue-stops-senders",
                CXI,
                limits::receive_a_backlog,
                "With a small CQ, receiving many waiting messages aborts the process",
            )
        },
        quirk(
            "full-overflow-buffers-stop-senders",
            CXI,
            limits::send_ahead_of_the_receiver,
            "Small sends stop completing while their receiver is busy",
        ),
        quirk(
            "flow-control-refuses-receives",
            CXI,
            limits::receive_while_the_sender_works,
            "A receive gets FI_EAGAIN for as long as a sender is busy",
        ),
        quirk(
            "finished-transfers-keep-their-credit",
            CXI,
            limits::send_without_reading,
            "A send gets FI_EAGAIN for ever, although all before it have arrived",
        ),
        quirk(
            "untagged-rendezvous-has-256-ids",
            CXI,
            limits::post_large_sends_first,
            "The 257th large send is never accepted",
        ),
        quirk(
            "nic-has-254-endpoints",
            CXI,
            limits::open_an_endpoint_per_core,
            "An endpoint for each core ends in FI_EDOMAIN",
        ),
        quirk(
            "domain-needs-a-service",
            CXI,
            peers::open_and_close,
            "fi_domain returns FI_ENOSYS",
        ),
        quirk(
            "closed-peer-is-ptlte-not-found",
            CXI,
            peers::report_to_a_finished_peer,
            "A message to a rank that has finished fails with FI_EIO",
        ),
        Case {
            faults: &["broken-connection:nth=1"],
            ..quirk(
                "unreachable-nic-is-undeliverable",
                CXI,
                peers::report_over_a_bad_link,
                "A message over a link that is down fails with FI_EHOSTUNREACH",
            )
        },
        quirk(
            "missing-region-is-eio",
            CXI,
            peers::write_too_late,
            "A write to a closed window fails with FI_EIO",
        ),
        quirk(
            "optimized-regions-keep-no-order",
            CXI,
            peers::write_then_flag,
            "A flag arrives before the data that was written first",
        ),
        Case {
            settings: &[("FI_CXI_RX_MATCH_MODE", "software")],
            ..quirk(
                "software-fetches-rendezvous-data",
                CXI,
                peers::receive_in_the_background,
                "With software matching, a large send waits for a receiver that has posted its receive",
            )
        },
        quirk(
            "closed-peer-is-enotconn",
            "sim:efa-2.6",
            peers::report_to_a_finished_peer,
            "A message to a rank that has finished fails with FI_ENOTCONN",
        ),
        quirk(
            "injected-write-is-not-counted",
            "sim:efa-2.6",
            one_sided::count_an_injected_write,
            "A counter never counts an injected write",
        ),
        quirk(
            "bad-access-is-einval",
            "sim:efa-2.6",
            peers::write_too_late,
            "A write to a closed window fails with FI_EINVAL",
        ),
        quirk(
            "bad-access-ends-connection",
            "sim:verbs-rxm-2.6",
            peers::write_too_late,
            "A write to a closed window fails with FI_EIO",
        ),
        quirk(
            "sends-have-no-delivery-complete",
            "sim:gni-1.11",
            messages::send_synchronously,
            "A send with FI_DELIVERY_COMPLETE is refused",
        ),
    ]
}
