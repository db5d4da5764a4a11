//! Datagram endpoints: `FI_EP_DGRAM`.

use muslin_transport::Caps;

use crate::harness::Config;
use crate::scenarios::{datagrams, messages, peers, progress, queues, setup};
use crate::{Case, Group};

const PLAIN: Config = Config::new(Group::Datagram, Caps::MSG);
const SOURCED: Config = PLAIN.and(Caps::SOURCE);

#[rustfmt::skip]
pub(super) fn cases() -> Vec<Case> {
    vec![
        PLAIN.nodes(0).case("dgram_capabilities", "Which capabilities a datagram endpoint can have",
            setup::capabilities),
        PLAIN.nodes(0).case("dgram_attributes", "What fi_getinfo advertises", setup::attributes),
        SOURCED.case("dgram_send", "A datagram, and its entries", messages::first_send),
        SOURCED.case("dgram_send_to_self", "A datagram to oneself", messages::send_to_self),
        PLAIN.case("dgram_no_receive", "Send with no receive posted", progress::no_receive),
        PLAIN.case("dgram_idle_receiver", "Send to a peer that makes no calls",
            progress::plain_send_to_idle_receiver),
        PLAIN.case("dgram_truncation", "100 bytes into a receive of 40",
            async |harness| messages::truncation(harness, 100, 40, false).await),
        PLAIN.case("dgram_largest", "Send the advertised size, and a byte more",
            datagrams::largest),
        PLAIN.case("dgram_zero_length", "A datagram of no bytes", messages::zero_length),
        PLAIN.case("dgram_injects", "An inject, and a buffer reused after FI_INJECT",
            messages::injects),
        PLAIN.case("dgram_scatter_gather", "A datagram from three pieces into two",
            async |harness| messages::scatter_gather(harness, &[10]).await),
        PLAIN.case("dgram_burst", "32 datagrams in a row", datagrams::burst),
        PLAIN.case("dgram_rx_until_eagain", "Post receives until one is refused",
            queues::rx_until_eagain),
        SOURCED.b_has_empty_av()
            .case("dgram_unknown_source", "A datagram from a peer not in the address vector",
                peers::unknown_sender),
        PLAIN.case("dgram_closed_peer", "Send to a peer that has closed", peers::closed_peer),
    ]
}
