//! Sweeps over sizes, to find where a provider changes protocol.

use muslin_transport::{Flags, Op, Result};

use super::rma::write;
use crate::harness::format::{context, fill, filled, list, outcome};
use crate::harness::{A, B, BIG, Harness};

/// Each side of the limits that the measured providers have: inject sizes, rxd's packet, shm's
/// inject buffer, and rxm's eager and segmented protocols.
const SIZES: [usize; 15] = [
    1, 64, 65, 192, 193, 1256, 1257, 4096, 4097, 16384, 16385, 131_072, 131_073, 262_144, 262_145,
];

/// Observes what `step` gives at the first size, and at each size where that changes.
async fn sweep(harness: &Harness, step: impl AsyncFn(usize, u64) -> Result<String>) -> Result {
    let mut last = String::new();
    for (seed, len) in (1..).zip(SIZES) {
        let seen = step(len, seed).await?;
        if seen != last {
            harness.observe(format!("from_{len}"), &seen);
        }
        last = seen;
        harness[A].tx.clear();
        harness[B].rx.clear();
    }
    Ok(())
}

/// Lets both sides finish a message, and returns whether it arrived whole.
async fn finish(harness: &Harness, len: usize, seed: u64) -> Result<&'static str> {
    harness[A].is_idle.set(false);
    harness[B].is_idle.set(false);
    let rx = harness.require(&harness[B].rx, 1, "both_polling").await?;
    let tx = harness.require(&harness[A].tx, 2, "both_polling").await?;
    let is_whole = rx.len == len && filled(&harness[B].buf, 0, len, seed)? == len;
    Ok(intact(is_whole && rx.error.or(tx.error).is_none()))
}

fn intact(is_intact: bool) -> &'static str {
    if is_intact { "intact" } else { "damaged" }
}

/// Does the send complete while no receive is posted?
pub(crate) async fn unexpected(harness: &Harness, flags: Flags) -> Result {
    sweep(harness, async |len, seed| {
        fill(&harness[A].buf, len, seed)?;
        let send = harness[A].send(B, len, 5).flags(flags | Flags::COMPLETION);
        harness.post(A, send.context(2)).await?;
        harness.settle().await;
        let tx = outcome(harness[A].tx.find(2));
        harness.recv(B, 0, len, 5, 1).await?;
        Ok(format!("tx:{tx},{}", finish(harness, len, seed).await?))
    })
    .await
}

/// Does the send complete, and does the data land, while the receiver makes no call?
pub(crate) async fn idle_receiver(harness: &Harness) -> Result {
    sweep(harness, async |len, seed| {
        fill(&harness[A].buf, len, seed)?;
        harness.recv(B, 0, len, 5, 1).await?;
        harness[B].is_idle.set(true);
        harness.send(A, B, len, 5, 2).await?;
        harness.settle().await;
        let tx = outcome(harness[A].tx.find(2));
        let landed = u8::from(filled(&harness[B].buf, 0, len, seed)? == len);
        Ok(format!(
            "tx:{tx},landed:{landed},{}",
            finish(harness, len, seed).await?
        ))
    })
    .await
}

/// Does the receive complete while the sender makes no call after its post?
pub(crate) async fn idle_sender(harness: &Harness) -> Result {
    sweep(harness, async |len, seed| {
        fill(&harness[A].buf, len, seed)?;
        harness.recv(B, 0, len, 5, 1).await?;
        harness.send(A, B, len, 5, 2).await?;
        harness[A].is_idle.set(true);
        harness.settle().await;
        let rx = outcome(harness[B].rx.find(1));
        Ok(format!("rx:{rx},{}", finish(harness, len, seed).await?))
    })
    .await
}

/// Does a small message (context 3) complete before the one sent ahead of it (context 1)?
pub(crate) async fn overtaking(harness: &Harness) -> Result {
    sweep(harness, async |len, seed| {
        fill(&harness[A].buf, len.max(8), seed)?;
        harness.recv(B, 0, len, 5, 1).await?;
        harness.recv(B, BIG, 8, 5, 3).await?;
        harness.send(A, B, len, 5, 2).await?;
        harness.send(A, B, 8, 5, 4).await?;
        harness.require(&harness[B].rx, 3, "both_polling").await?;
        harness.require(&harness[A].tx, 4, "both_polling").await?;
        let arrived = finish(harness, len, seed).await?;
        Ok(format!(
            "order:{},{arrived}",
            list(harness[B].rx.entries().iter().map(context))
        ))
    })
    .await
}

/// Does a write or a read complete, and does the data move, while the target makes no call?
pub(crate) async fn idle_target(harness: &Harness, is_read: bool) -> Result {
    sweep(harness, async |len, _| {
        let (remote, zeros) = (harness.window(B, 0, len), vec![0; len]);
        let (op, destination) = if is_read {
            fill(&harness[B].window, len, 1)?;
            let read = Op::read(harness[A].span(0, len), harness[A].addr(B), remote);
            (read.context(1), &harness[A].buf)
        } else {
            (write(harness, remote)?, &harness[B].window)
        };
        destination.write(0, &zeros)?;
        harness[B].is_idle.set(true);
        harness.post(A, op).await?;
        harness.settle().await;
        let tx = outcome(harness[A].tx.find(1));
        let moved = u8::from(filled(destination, 0, len, 1)? == len);
        harness[B].is_idle.set(false);
        harness.require(&harness[A].tx, 1, "both_polling").await?;
        harness.settle().await;
        let arrived = intact(filled(destination, 0, len, 1)? == len);
        Ok(format!("tx:{tx},moved:{moved},{arrived}"))
    })
    .await
}
