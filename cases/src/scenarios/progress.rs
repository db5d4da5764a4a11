//! Who has to poll for a transfer to move, and what a completion then means.

use muslin_transport::{Flags, Progress, Result};

use crate::harness::format::{fill, filled, outcome};
use crate::harness::{A, B, BIG, Harness};

/// B has a receive posted, and makes no call until the very end.
async fn send_to_idle_receiver(
    harness: &Harness,
    key: &str,
    len: usize,
    flags: Flags,
    context: u64,
) -> Result {
    fill(&harness[A].buf, len, context)?;
    harness.recv(B, 0, len, 5, context).await?;
    harness[B].is_idle.set(true);
    let send = harness[A].send(B, len, 5).flags(flags | Flags::COMPLETION);
    let posted = harness.try_post(A, send.context(context + 1)).await;
    if harness.observe_result(format!("{key}_post"), &posted) {
        harness.observe(
            format!("{key}_tx"),
            outcome(harness.tx(A, context + 1).await),
        );
    }
    harness.settle().await;
    let landed = filled(&harness[B].buf, 0, len, context)?;
    harness.observe_bool(format!("{key}_landed"), landed == len);
    harness[B].is_idle.set(false);
    if posted.is_err() {
        harness.send(A, B, len, 5, context + 1).await?;
    }
    harness
        .require(&harness[B].rx, context, "both_polling")
        .await?;
    harness
        .require(&harness[A].tx, context + 1, "both_polling")
        .await?;
    Ok(())
}

pub(crate) async fn sender_only_polls(harness: &Harness) -> Result {
    send_to_idle_receiver(harness, "cold", 64, Flags::empty(), 10).await?;
    send_to_idle_receiver(harness, "warm", 64, Flags::empty(), 20).await?;
    send_to_idle_receiver(harness, "big", BIG, Flags::empty(), 30).await
}

pub(crate) async fn auto_progress(harness: &Harness) -> Result {
    harness.observe_bool("granted", harness.info.progress == Progress::Auto);
    send_to_idle_receiver(harness, "cold", 64, Flags::empty(), 10).await?;
    send_to_idle_receiver(harness, "warm", 64, Flags::DELIVERY_COMPLETE, 20).await
}

pub(crate) async fn delivery_by_hint(harness: &Harness) -> Result {
    send_to_idle_receiver(harness, "delivery", 64, Flags::DELIVERY_COMPLETE, 10).await
}

pub(crate) async fn completion_levels(harness: &Harness) -> Result {
    send_to_idle_receiver(harness, "transmit", 64, Flags::TRANSMIT_COMPLETE, 10).await?;
    send_to_idle_receiver(harness, "delivery", 64, Flags::DELIVERY_COMPLETE, 20).await
}

pub(crate) async fn plain_send_to_idle_receiver(harness: &Harness) -> Result {
    send_to_idle_receiver(harness, "small", 64, Flags::empty(), 10).await
}

async fn send_unexpected(
    harness: &Harness,
    key: &str,
    len: usize,
    flags: Flags,
    context: u64,
) -> Result {
    fill(&harness[A].buf, len, context)?;
    let send = harness[A].send(B, len, 5).flags(flags | Flags::COMPLETION);
    harness.post(A, send.context(context)).await?;
    harness.settle().await;
    harness.observe(
        format!("{key}_tx_before_recv"),
        outcome(harness[A].tx.find(context)),
    );
    harness.recv(B, 0, len, 5, context + 1).await?;
    harness.observe(
        format!("{key}_rx"),
        outcome(harness.rx(B, context + 1).await),
    );
    harness.observe(format!("{key}_tx"), outcome(harness.tx(A, context).await));
    let intact = filled(&harness[B].buf, 0, len, context)?;
    harness.observe_bool(format!("{key}_intact"), intact == len);
    Ok(())
}

pub(crate) async fn unexpected(harness: &Harness) -> Result {
    send_unexpected(harness, "small", 64, Flags::empty(), 10).await?;
    send_unexpected(harness, "big", BIG, Flags::empty(), 20).await?;
    send_unexpected(harness, "delivery", 64, Flags::DELIVERY_COMPLETE, 30).await
}

pub(crate) async fn no_receive(harness: &Harness) -> Result {
    send_unexpected(harness, "small", 64, Flags::empty(), 10).await
}
