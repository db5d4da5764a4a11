//! Single messages: their entries, their limits and their buffers.

use muslin_transport::{Buf, Flags, Op, OpKind, Result};

use super::recovery::observe_recovery;
use crate::harness::format::{bare, fill, filled, flags, hex, outcome, pattern};
use crate::harness::{A, B, BIG, Harness};

pub(crate) async fn first_send(harness: &Harness) -> Result {
    fill(&harness[A].buf, 64, 1)?;
    harness.recv(B, 0, 256, 5, 1).await?;
    let first = harness[A].post(&harness[A].send(B, 64, 5).context(2));
    harness.observe_result("first_post", &first);
    if first.is_err_and(|error| error.is_again()) {
        harness.send(A, B, 64, 5, 2).await?;
    }
    let (rx, tx) = (harness.rx(B, 1).await, harness.tx(A, 2).await);
    harness.observe("tx", outcome(tx));
    harness.observe("rx", outcome(rx));
    if let (Some(tx), Some(rx)) = (tx, rx) {
        harness.observe("tx_flags", bare(tx.flags));
        harness.observe("tx_len", tx.len);
        harness.observe("rx_flags", bare(rx.flags));
        harness.observe("len", rx.len);
        harness.observe("buf", if rx.buf == Buf::Null { "null" } else { "set" });
        harness.observe("src", harness[B].source(&rx));
        harness.observe("intact", filled(&harness[B].buf, 0, 64, 1)?);
    }
    Ok(())
}

pub(crate) async fn send_to_self(harness: &Harness) -> Result {
    const TAG: u64 = 0xc000_0001_0000_0100;
    fill(&harness[A].buf, 64, 1)?;
    harness.recv(A, 1024, 64, TAG, 1).await?;
    harness.send(A, A, 64, TAG, 2).await?;
    let rx = harness.rx(A, 1).await;
    harness.observe("rx", outcome(rx));
    harness.observe("tx", outcome(harness.tx(A, 2).await));
    if let Some(rx) = rx {
        harness.observe("tag", hex(rx.tag));
        harness.observe("src", harness[A].source(&rx));
        harness.observe("intact", filled(&harness[A].buf, 1024, 64, 1)?);
    }
    Ok(())
}

pub(crate) async fn send_cq_data(harness: &Harness, data: u64) -> Result {
    for (context, key) in [(0, "posted"), (1, "unexpected")] {
        let is_late = context == 1;
        if !is_late {
            harness.recv(B, 0, 64, 5, context).await?;
        }
        let send = harness[A].send(B, 8, 5).data(data);
        harness.post(A, send.context(10 + context)).await?;
        harness.settle().await;
        if is_late {
            harness.recv(B, 0, 64, 5, context).await?;
        }
        let rx = harness.rx(B, context).await;
        harness.observe(format!("{key}_rx"), outcome(rx));
        if let Some(rx) = rx {
            let is_flagged = rx.flags.contains(Flags::REMOTE_CQ_DATA);
            harness.observe_bool(format!("{key}_flag"), is_flagged);
            harness.observe(format!("{key}_data"), hex(rx.data));
        }
    }
    Ok(())
}

/// Sends `sent` bytes to a receive with `room`, which is posted before they arrive or `is_late`.
pub(crate) async fn truncation(
    harness: &Harness,
    sent: usize,
    room: usize,
    is_late: bool,
) -> Result {
    fill(&harness[A].buf, sent, 1)?;
    if !is_late {
        harness.recv(B, 0, room, 5, 1).await?;
    }
    harness.send(A, B, sent, 5, 2).await?;
    if is_late {
        harness.settle().await;
        harness.recv(B, 0, room, 5, 1).await?;
    }
    let rx = harness.rx(B, 1).await;
    harness.observe("rx", outcome(rx));
    if let Some(rx) = rx {
        harness.observe("len", rx.len);
        harness.observe("olen", rx.olen);
        if harness.is_tagged() {
            harness.observe("tag", rx.tag);
        }
        harness.observe("flags", bare(rx.flags));
    }
    harness.observe("tx", outcome(harness.tx(A, 2).await));
    harness.observe("copied", filled(&harness[B].buf, 0, sent, 1)?);
    harness.observe("rx_entries", harness[B].rx.count());
    observe_recovery(harness).await
}

pub(crate) async fn zero_length(harness: &Harness) -> Result {
    harness.recv(B, 0, 64, 5, 1).await?;
    let send = harness[A].tagged(Op::new(OpKind::Send, harness[A].addr(B)), 5);
    harness.observe_result("post", &harness.try_post(A, send.context(2)).await);
    let rx = harness.rx(B, 1).await;
    harness.observe("rx", outcome(rx));
    harness.observe("len", rx.map_or(0, |rx| rx.len));
    harness.observe("tx", outcome(harness.tx(A, 2).await));
    Ok(())
}

pub(crate) async fn inject_limit(harness: &Harness) -> Result {
    let limit = harness.info.inject_size;
    harness.observe("limit", limit);
    harness.warm_up(A, B).await?;
    for (over, key) in [(0, "at"), (1, "over")] {
        harness.recv(B, over * BIG, BIG, 5, over as u64).await?;
        let bytes = pattern(limit + over, 1);
        let inject = harness[A].tagged(Op::inject(&bytes, harness[A].addr(B)), 5);
        if harness.observe_result(format!("{key}_post"), &harness.try_post(A, inject).await) {
            let rx = harness.rx(B, over as u64).await;
            harness.observe(format!("{key}_rx"), outcome(rx));
            harness.observe(format!("{key}_len"), rx.map_or(0, |rx| rx.len));
            harness.observe(
                format!("{key}_intact"),
                filled(&harness[B].buf, over * BIG, BIG, 1)?,
            );
        }
    }
    Ok(())
}

/// An inject, then a send with `FI_INJECT` whose buffer is overwritten at once.
pub(crate) async fn injects(harness: &Harness) -> Result {
    harness.recv(B, 0, 64, 5, 1).await?;
    let bytes = pattern(32, 1);
    let inject = harness[A].tagged(Op::inject(&bytes, harness[A].addr(B)), 5);
    harness.post(A, inject).await?;
    harness.observe("inject_rx", outcome(harness.rx(B, 1).await));
    harness.observe("inject_intact", filled(&harness[B].buf, 0, 32, 1)?);
    harness.settle().await;
    harness.observe("inject_entries", harness[A].tx.count());

    fill(&harness[A].buf, 32, 2)?;
    let send = harness[A]
        .send(B, 32, 5)
        .flags(Flags::INJECT | Flags::COMPLETION);
    harness.post(A, send.context(2)).await?;
    fill(&harness[A].buf, 32, 3)?;
    harness.recv(B, 0, 64, 5, 3).await?;
    harness.observe("flagged_rx", outcome(harness.rx(B, 3).await));
    harness.observe("flagged_intact", filled(&harness[B].buf, 0, 32, 2)?);
    harness.observe("flagged_tx", outcome(harness.tx(A, 2).await));
    Ok(())
}

/// Three pieces are gathered into one message, which is scattered into two others.
pub(crate) async fn scatter_gather(harness: &Harness, units: &[usize]) -> Result {
    for (index, &unit) in units.iter().enumerate() {
        let (context, key) = (index as u64, 6 * unit);
        let bytes = pattern(6 * unit, context);
        let mut send = harness[A].tagged(Op::new(OpKind::Send, harness[A].addr(B)), 5);
        for (piece, range) in [0..unit, unit..3 * unit, 3 * unit..6 * unit]
            .into_iter()
            .enumerate()
        {
            harness[A].buf.write(piece * BIG, &bytes[range.clone()])?;
            send = send.and(harness[A].span(piece * BIG, range.len()));
        }
        let (head, tail) = (harness[B].span(BIG, 4 * unit), harness[B].span(0, 2 * unit));
        let receive = harness[B].tagged(Op::recv(&head).and(&tail), 5);
        harness.post(B, receive.context(context)).await?;
        harness.post(A, send.context(context)).await?;
        let rx = harness.rx(B, context).await;
        harness.observe(format!("rx_{key}"), outcome(rx));
        harness.observe(format!("len_{key}"), rx.map_or(0, |rx| rx.len));
        harness.observe(format!("tx_{key}"), outcome(harness.tx(A, context).await));
        let is_intact = [head.to_vec()?, tail.to_vec()?].concat() == bytes;
        harness.observe_bool(format!("intact_{key}"), is_intact);
    }
    Ok(())
}

pub(crate) async fn cancel(harness: &Harness) -> Result {
    let endpoint = harness[B].endpoint()?;
    harness.recv(B, 0, 64, 5, 1).await?;
    harness.recv(B, 64, 64, 5, 2).await?;
    harness.observe_result("cancel", &endpoint.cancel(1));
    let entry = harness.rx(B, 1).await;
    harness.observe("entry", outcome(entry));
    if let Some(cancelled) = entry {
        harness.observe("flags", flags(entry));
        harness.observe("len", cancelled.len);
    }
    harness.send(A, B, 8, 5, 3).await?;
    harness.observe("other_recv", outcome(harness.rx(B, 2).await));
    harness.observe_result("cancel_finished", &endpoint.cancel(2));
    harness.observe_result("cancel_unknown", &endpoint.cancel(50));
    harness.settle().await;
    harness.observe("rx_entries", harness[B].rx.count());
    Ok(())
}
