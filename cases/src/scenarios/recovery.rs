//! The check that ends a scenario with a fault.

use muslin_transport::Result;

use crate::harness::format::{outcome, returned};
use crate::harness::{A, B, BIG, Harness};

/// After a fault: can A still get a message to B?
pub(super) async fn observe_recovery(harness: &Harness) -> Result {
    let receive = (
        "next_recv_post",
        B,
        harness[B].recv(2 * BIG, 8, 0x77).context(90),
    );
    let send = ("next_post", A, harness[A].send(B, 8, 0x77).context(91));
    for (key, who, op) in [receive, send] {
        let posted = harness.try_post(who, op).await;
        if posted.is_err() {
            harness.observe(key, returned(&posted));
            return Ok(());
        }
    }
    harness.observe("next_rx", outcome(harness.rx(B, 90).await));
    harness.observe("next_tx", outcome(harness.tx(A, 91).await));
    Ok(())
}
