//! What is peculiar to datagrams.

use muslin_transport::Result;

use crate::harness::format::{fill, filled, outcome};
use crate::harness::{A, B, BIG, Harness};

/// A datagram of the largest advertised size, and one of a byte more.
pub(crate) async fn largest(harness: &Harness) -> Result {
    let limit = harness.info.max_msg_size.min(BIG as u64 - 1) as usize;
    harness.observe("limit", limit);
    fill(&harness[A].buf, BIG, 1)?;
    for (over, key) in [(0, "at"), (1, "over")] {
        let context = over as u64;
        harness.recv(B, over * BIG, BIG, 0, context).await?;
        let posted = harness
            .try_post(A, harness[A].send(B, limit + over, 0).context(context))
            .await;
        if harness.observe_result(format!("{key}_post"), &posted) {
            harness.observe(format!("{key}_tx"), outcome(harness.tx(A, context).await));
            harness.observe(format!("{key}_rx"), outcome(harness.rx(B, context).await));
            harness.observe(
                format!("{key}_intact"),
                filled(&harness[B].buf, over * BIG, BIG, 1)?,
            );
        }
    }
    Ok(())
}

/// 32 messages of growing size, into receives that are all posted.
pub(crate) async fn burst(harness: &Harness) -> Result {
    const COUNT: usize = 32;
    for index in 0..COUNT {
        harness.recv(B, 64 * index, 64, 0, index as u64).await?;
    }
    for index in 0..COUNT {
        harness.send(A, B, 1 + index, 0, index as u64).await?;
    }
    harness.nth(&harness[B].rx, COUNT).await;
    harness.nth(&harness[A].tx, COUNT).await;
    let entries = harness[B].rx.entries();
    harness.observe("sent", harness[A].tx.count());
    harness.observe("received", entries.len());
    harness.observe_bool("in_order", entries.is_sorted_by_key(|entry| entry.len));
    Ok(())
}
