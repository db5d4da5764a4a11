//! What the observing cases do, by topic. `groups` says on which nodes each scene is played.
//!
//! A key's value is what a call returned, how an entry ended (`ok`, a code, or `none` if it never
//! came), or a count of bytes found in memory. `next_*` is an ordinary message sent after a fault.

pub(crate) mod atomics;
pub(crate) mod connections;
pub(crate) mod datagrams;
pub(crate) mod matching;
pub(crate) mod messages;
pub(crate) mod peeking;
pub(crate) mod peers;
pub(crate) mod progress;
pub(crate) mod queues;
pub(crate) mod rma;
pub(crate) mod setup;
pub(crate) mod sizes;
pub(crate) mod two_ranks;

use muslin_transport::Result;

use crate::rig::words::{outcome, returned};
use crate::rig::{A, B, BIG, Rig};

/// After a fault: can A still get a message to B?
async fn say_still_usable(rig: &Rig) -> Result {
    let receive = (
        "next_recv_post",
        B,
        rig[B].recv(2 * BIG, 8, 0x77).context(90),
    );
    let send = ("next_post", A, rig[A].send(B, 8, 0x77).context(91));
    for (key, who, op) in [receive, send] {
        let posted = rig.offer(who, op).await;
        if posted.is_err() {
            rig.say(key, returned(&posted));
            return Ok(());
        }
    }
    rig.say("next_rx", outcome(rig.rx(B, 90).await));
    rig.say("next_tx", outcome(rig.tx(A, 91).await));
    Ok(())
}
