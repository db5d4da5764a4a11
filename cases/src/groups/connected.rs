//! Connected endpoints: `FI_EP_MSG`.

use muslin_transport::{Caps, Flags};

use crate::harness::Config;
use crate::scenarios::rma::Target;
use crate::scenarios::{connections, matching, messages, progress, queues, rma, setup, sizes};
use crate::{Case, Group};

const CONNECTED: Config = Config::new(Group::Connected, Caps::MSG);

pub(super) fn cases() -> Vec<Case> {
    [connecting(), sending(), one_sided()].concat()
}

#[rustfmt::skip]
fn connecting() -> Vec<Case> {
    let apart = CONNECTED.with(|config| config.connects = false);
    vec![
        apart.nodes(0).case("msg_capabilities", "Which capabilities a connected endpoint can have",
            setup::capabilities),
        apart.nodes(0).case("msg_attributes", "What fi_getinfo advertises", setup::attributes),
        apart.case("msg_accept", "Connect and accept, with data both ways", connections::accept),
        apart.case("msg_reject", "Reject a request, with data", connections::reject),
        apart.case("msg_connect_to_nobody", "Connect to a listener that has closed",
            connections::connect_to_nobody),
        apart.case("msg_receive_before_accept", "Post a receive before accepting",
            connections::receive_before_accept),
        CONNECTED.case("msg_shutdown", "Shut down while both sides have a receive posted",
            async |harness| connections::hang_up(harness, false).await),
        CONNECTED.case("msg_peer_close", "Close while both sides have a receive posted",
            async |harness| connections::hang_up(harness, true).await),
        CONNECTED.case("msg_send_after_shutdown", "Send after the peer has shut down",
            connections::send_after_shutdown),
    ]
}

#[rustfmt::skip]
fn sending() -> Vec<Case> {
    vec![
        CONNECTED.case("msg_send", "A message, and its entries", messages::first_send),
        CONNECTED.case("msg_no_receive", "Send with no receive posted", progress::no_receive),
        CONNECTED.case("msg_completion_levels", "Transmit and delivery completion, to an idle peer",
            progress::completion_levels),
        CONNECTED.case("msg_sizes_idle_receiver", "By size: a send to a peer that makes no calls",
            sizes::idle_receiver),
        CONNECTED.case("msg_order", "A big and two small messages", matching::match_order),
        CONNECTED.case("msg_truncation", "100 bytes into a receive of 40", async |harness| {
            messages::truncation(harness, 100, 40, false).await?;
            connections::observe_events(harness).await
        }),
        CONNECTED.case("msg_zero_length", "A message of no bytes", messages::zero_length),
        CONNECTED.case("msg_injects", "An inject, and a buffer reused after FI_INJECT",
            messages::injects),
        CONNECTED.case("msg_scatter_gather", "Messages from three pieces into two",
            async |harness| messages::scatter_gather(harness, &[10, 10_000]).await),
        CONNECTED.case("msg_cq_data", "CQ data on a message",
            async |harness| messages::send_cq_data(harness, 0xc0ffee).await),
        CONNECTED.selective(Flags::SEND)
            .case("msg_selective_completion", "Sends under FI_SELECTIVE_COMPLETION",
                queues::selective_completion),
    ]
}

#[rustfmt::skip]
fn one_sided() -> Vec<Case> {
    let config = CONNECTED.and(Caps::RMA);
    vec![
        config.case("msg_write", "An RMA write",
            async |harness| rma::write_to(harness, Target::Start, Flags::empty()).await),
        config.case("msg_read", "An RMA read", async |harness| rma::read_from(harness, Target::Start).await),
        config.case("msg_write_cq_data", "The target's entry for a write with CQ data",
            rma::write_cq_data),
        config.case("msg_bad_rkey", "Write with a wrong key", async |harness| {
            rma::write_to(harness, Target::BadKey, Flags::empty()).await?;
            connections::observe_events(harness).await
        }),
    ]
}
