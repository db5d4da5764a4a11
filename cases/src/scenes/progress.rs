//! Who has to poll for a transfer to move, and what a completion then means.

use muslin_transport::{Flags, Progress, Result};

use crate::rig::words::{fill, filled, outcome};
use crate::rig::{A, B, BIG, Rig};

/// B has a receive posted, and makes no call until the very end.
async fn send_to_idle_receiver(
    rig: &Rig,
    key: &str,
    len: usize,
    flags: Flags,
    context: u64,
) -> Result {
    fill(&rig[A].buf, len, context)?;
    rig.recv(B, 0, len, 5, context).await?;
    rig[B].is_idle.set(true);
    let send = rig[A].send(B, len, 5).flags(flags | Flags::COMPLETION);
    let posted = rig.offer(A, send.context(context + 1)).await;
    if rig.say_returned(format!("{key}_post"), &posted) {
        rig.say(format!("{key}_tx"), outcome(rig.tx(A, context + 1).await));
    }
    rig.settle().await;
    let landed = filled(&rig[B].buf, 0, len, context)?;
    rig.say_whether(format!("{key}_landed"), landed == len);
    rig[B].is_idle.set(false);
    if posted.is_err() {
        rig.send(A, B, len, 5, context + 1).await?;
    }
    rig.require(&rig[B].rx, context, "both_polling").await?;
    rig.require(&rig[A].tx, context + 1, "both_polling").await?;
    Ok(())
}

pub(crate) async fn sender_only_polls(rig: &Rig) -> Result {
    send_to_idle_receiver(rig, "cold", 64, Flags::empty(), 10).await?;
    send_to_idle_receiver(rig, "warm", 64, Flags::empty(), 20).await?;
    send_to_idle_receiver(rig, "big", BIG, Flags::empty(), 30).await
}

pub(crate) async fn auto_progress(rig: &Rig) -> Result {
    rig.say_whether("granted", rig.info.progress == Progress::Auto);
    send_to_idle_receiver(rig, "cold", 64, Flags::empty(), 10).await?;
    send_to_idle_receiver(rig, "warm", 64, Flags::DELIVERY_COMPLETE, 20).await
}

pub(crate) async fn delivery_by_hint(rig: &Rig) -> Result {
    send_to_idle_receiver(rig, "delivery", 64, Flags::DELIVERY_COMPLETE, 10).await
}

pub(crate) async fn completion_levels(rig: &Rig) -> Result {
    send_to_idle_receiver(rig, "transmit", 64, Flags::TRANSMIT_COMPLETE, 10).await?;
    send_to_idle_receiver(rig, "delivery", 64, Flags::DELIVERY_COMPLETE, 20).await
}

pub(crate) async fn plain_send_to_idle_receiver(rig: &Rig) -> Result {
    send_to_idle_receiver(rig, "small", 64, Flags::empty(), 10).await
}

async fn send_unexpected(rig: &Rig, key: &str, len: usize, flags: Flags, context: u64) -> Result {
    fill(&rig[A].buf, len, context)?;
    let send = rig[A].send(B, len, 5).flags(flags | Flags::COMPLETION);
    rig.post(A, send.context(context)).await?;
    rig.settle().await;
    rig.say(
        format!("{key}_tx_before_recv"),
        outcome(rig[A].tx.find(context)),
    );
    rig.recv(B, 0, len, 5, context + 1).await?;
    rig.say(format!("{key}_rx"), outcome(rig.rx(B, context + 1).await));
    rig.say(format!("{key}_tx"), outcome(rig.tx(A, context).await));
    let intact = filled(&rig[B].buf, 0, len, context)?;
    rig.say_whether(format!("{key}_intact"), intact == len);
    Ok(())
}

pub(crate) async fn unexpected(rig: &Rig) -> Result {
    send_unexpected(rig, "small", 64, Flags::empty(), 10).await?;
    send_unexpected(rig, "big", BIG, Flags::empty(), 20).await?;
    send_unexpected(rig, "delivery", 64, Flags::DELIVERY_COMPLETE, 30).await
}

pub(crate) async fn no_receive(rig: &Rig) -> Result {
    send_unexpected(rig, "small", 64, Flags::empty(), 10).await
}
