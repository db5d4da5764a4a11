//! What is peculiar to datagrams.

use muslin_transport::Result;

use crate::rig::words::{fill, filled, outcome};
use crate::rig::{A, B, BIG, Rig};

/// A datagram of the largest advertised size, and one of a byte more.
pub(crate) async fn largest(rig: &Rig) -> Result {
    let limit = rig.info.max_msg_size.min(BIG as u64 - 1) as usize;
    rig.say("limit", limit);
    fill(&rig[A].buf, BIG, 1)?;
    for (over, key) in [(0, "at"), (1, "over")] {
        let context = over as u64;
        rig.recv(B, over * BIG, BIG, 0, context).await?;
        let posted = rig
            .offer(A, rig[A].send(B, limit + over, 0).context(context))
            .await;
        if rig.say_returned(format!("{key}_post"), &posted) {
            rig.say(format!("{key}_tx"), outcome(rig.tx(A, context).await));
            rig.say(format!("{key}_rx"), outcome(rig.rx(B, context).await));
            rig.say(
                format!("{key}_intact"),
                filled(&rig[B].buf, over * BIG, BIG, 1)?,
            );
        }
    }
    Ok(())
}

/// 32 messages of growing size, into receives that are all posted.
pub(crate) async fn burst(rig: &Rig) -> Result {
    const COUNT: usize = 32;
    for index in 0..COUNT {
        rig.recv(B, 64 * index, 64, 0, index as u64).await?;
    }
    for index in 0..COUNT {
        rig.send(A, B, 1 + index, 0, index as u64).await?;
    }
    rig.nth(&rig[B].rx, COUNT).await;
    rig.nth(&rig[A].tx, COUNT).await;
    let entries = rig[B].rx.entries();
    rig.say("sent", rig[A].tx.count());
    rig.say("received", entries.len());
    rig.say_whether("in_order", entries.is_sorted_by_key(|entry| entry.len));
    Ok(())
}
