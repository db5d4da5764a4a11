//! Sweeps over sizes, to find where a provider changes protocol.

use muslin_transport::{Flags, Op, Result};

use super::rma::write;
use crate::rig::words::{context, fill, filled, list, outcome};
use crate::rig::{A, B, BIG, Rig};

/// Each side of the limits that the measured providers have: inject sizes, rxd's packet, shm's
/// inject buffer, and rxm's eager and segmented protocols.
const SIZES: [usize; 15] = [
    1, 64, 65, 192, 193, 1256, 1257, 4096, 4097, 16384, 16385, 131_072, 131_073, 262_144, 262_145,
];

/// Says what `step` gives at the first size, and at each size where that changes.
async fn sweep(rig: &Rig, step: impl AsyncFn(usize, u64) -> Result<String>) -> Result {
    let mut last = String::new();
    for (seed, len) in (1..).zip(SIZES) {
        let seen = step(len, seed).await?;
        if seen != last {
            rig.say(format!("from_{len}"), &seen);
        }
        last = seen;
        rig[A].tx.clear();
        rig[B].rx.clear();
    }
    Ok(())
}

/// Lets both sides finish a message, and says whether it arrived whole.
async fn finish(rig: &Rig, len: usize, seed: u64) -> Result<&'static str> {
    rig[A].is_idle.set(false);
    rig[B].is_idle.set(false);
    let rx = rig.require(&rig[B].rx, 1, "both_polling").await?;
    let tx = rig.require(&rig[A].tx, 2, "both_polling").await?;
    let is_whole = rx.len == len && filled(&rig[B].buf, 0, len, seed)? == len;
    Ok(intact(is_whole && rx.error.or(tx.error).is_none()))
}

fn intact(is_intact: bool) -> &'static str {
    if is_intact { "intact" } else { "damaged" }
}

/// Does the send complete while no receive is posted?
pub(crate) async fn unexpected(rig: &Rig, flags: Flags) -> Result {
    sweep(rig, async |len, seed| {
        fill(&rig[A].buf, len, seed)?;
        let send = rig[A].send(B, len, 5).flags(flags | Flags::COMPLETION);
        rig.post(A, send.context(2)).await?;
        rig.settle().await;
        let tx = outcome(rig[A].tx.find(2));
        rig.recv(B, 0, len, 5, 1).await?;
        Ok(format!("tx:{tx},{}", finish(rig, len, seed).await?))
    })
    .await
}

/// Does the send complete, and does the data land, while the receiver makes no call?
pub(crate) async fn idle_receiver(rig: &Rig) -> Result {
    sweep(rig, async |len, seed| {
        fill(&rig[A].buf, len, seed)?;
        rig.recv(B, 0, len, 5, 1).await?;
        rig[B].is_idle.set(true);
        rig.send(A, B, len, 5, 2).await?;
        rig.settle().await;
        let tx = outcome(rig[A].tx.find(2));
        let landed = u8::from(filled(&rig[B].buf, 0, len, seed)? == len);
        Ok(format!(
            "tx:{tx},landed:{landed},{}",
            finish(rig, len, seed).await?
        ))
    })
    .await
}

/// Does the receive complete while the sender makes no call after its post?
pub(crate) async fn idle_sender(rig: &Rig) -> Result {
    sweep(rig, async |len, seed| {
        fill(&rig[A].buf, len, seed)?;
        rig.recv(B, 0, len, 5, 1).await?;
        rig.send(A, B, len, 5, 2).await?;
        rig[A].is_idle.set(true);
        rig.settle().await;
        let rx = outcome(rig[B].rx.find(1));
        Ok(format!("rx:{rx},{}", finish(rig, len, seed).await?))
    })
    .await
}

/// Does a small message (context 3) complete before the one sent ahead of it (context 1)?
pub(crate) async fn overtaking(rig: &Rig) -> Result {
    sweep(rig, async |len, seed| {
        fill(&rig[A].buf, len.max(8), seed)?;
        rig.recv(B, 0, len, 5, 1).await?;
        rig.recv(B, BIG, 8, 5, 3).await?;
        rig.send(A, B, len, 5, 2).await?;
        rig.send(A, B, 8, 5, 4).await?;
        rig.require(&rig[B].rx, 3, "both_polling").await?;
        rig.require(&rig[A].tx, 4, "both_polling").await?;
        let arrived = finish(rig, len, seed).await?;
        Ok(format!(
            "order:{},{arrived}",
            list(rig[B].rx.entries().iter().map(context))
        ))
    })
    .await
}

/// Does a write or a read complete, and does the data move, while the target makes no call?
pub(crate) async fn idle_target(rig: &Rig, is_read: bool) -> Result {
    sweep(rig, async |len, _| {
        let (remote, zeros) = (rig.window(B, 0, len), vec![0; len]);
        let (op, destination) = if is_read {
            fill(&rig[B].window, len, 1)?;
            let read = Op::read(rig[A].span(0, len), rig[A].addr(B), remote);
            (read.context(1), &rig[A].buf)
        } else {
            (write(rig, remote)?, &rig[B].window)
        };
        destination.write(0, &zeros)?;
        rig[B].is_idle.set(true);
        rig.post(A, op).await?;
        rig.settle().await;
        let tx = outcome(rig[A].tx.find(1));
        let moved = u8::from(filled(destination, 0, len, 1)? == len);
        rig[B].is_idle.set(false);
        rig.require(&rig[A].tx, 1, "both_polling").await?;
        rig.settle().await;
        let arrived = intact(filled(destination, 0, len, 1)? == len);
        Ok(format!("tx:{tx},moved:{moved},{arrived}"))
    })
    .await
}
