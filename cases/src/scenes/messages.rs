//! Single messages: their entries, their limits and their buffers.

use muslin_transport::{Buf, Flags, Op, OpKind, Result};

use super::say_still_usable;
use crate::rig::words::{bare, fill, filled, flags, hex, outcome, pattern};
use crate::rig::{A, B, BIG, Rig};

pub(crate) async fn first_send(rig: &Rig) -> Result {
    fill(&rig[A].buf, 64, 1)?;
    rig.recv(B, 0, 256, 5, 1).await?;
    let first = rig[A].post(&rig[A].send(B, 64, 5).context(2));
    rig.say_returned("first_post", &first);
    if first.is_err_and(|error| error.is_again()) {
        rig.send(A, B, 64, 5, 2).await?;
    }
    let (rx, tx) = (rig.rx(B, 1).await, rig.tx(A, 2).await);
    rig.say("tx", outcome(tx));
    rig.say("rx", outcome(rx));
    if let (Some(tx), Some(rx)) = (tx, rx) {
        rig.say("tx_flags", bare(tx.flags));
        rig.say("tx_len", tx.len);
        rig.say("rx_flags", bare(rx.flags));
        rig.say("len", rx.len);
        rig.say("buf", if rx.buf == Buf::Null { "null" } else { "set" });
        rig.say("src", rig[B].source(&rx));
        rig.say("intact", filled(&rig[B].buf, 0, 64, 1)?);
    }
    Ok(())
}

pub(crate) async fn send_to_self(rig: &Rig) -> Result {
    const TAG: u64 = 0xc000_0001_0000_0100;
    fill(&rig[A].buf, 64, 1)?;
    rig.recv(A, 1024, 64, TAG, 1).await?;
    rig.send(A, A, 64, TAG, 2).await?;
    let rx = rig.rx(A, 1).await;
    rig.say("rx", outcome(rx));
    rig.say("tx", outcome(rig.tx(A, 2).await));
    if let Some(rx) = rx {
        rig.say("tag", hex(rx.tag));
        rig.say("src", rig[A].source(&rx));
        rig.say("intact", filled(&rig[A].buf, 1024, 64, 1)?);
    }
    Ok(())
}

pub(crate) async fn send_cq_data(rig: &Rig, data: u64) -> Result {
    for (context, key) in [(0, "posted"), (1, "unexpected")] {
        let is_late = context == 1;
        if !is_late {
            rig.recv(B, 0, 64, 5, context).await?;
        }
        let send = rig[A].send(B, 8, 5).data(data);
        rig.post(A, send.context(10 + context)).await?;
        rig.settle().await;
        if is_late {
            rig.recv(B, 0, 64, 5, context).await?;
        }
        let rx = rig.rx(B, context).await;
        rig.say(format!("{key}_rx"), outcome(rx));
        if let Some(rx) = rx {
            let is_flagged = rx.flags.contains(Flags::REMOTE_CQ_DATA);
            rig.say_whether(format!("{key}_flag"), is_flagged);
            rig.say(format!("{key}_data"), hex(rx.data));
        }
    }
    Ok(())
}

/// Sends `sent` bytes to a receive with `room`, which is posted before they arrive or `is_late`.
pub(crate) async fn truncation(rig: &Rig, sent: usize, room: usize, is_late: bool) -> Result {
    fill(&rig[A].buf, sent, 1)?;
    if !is_late {
        rig.recv(B, 0, room, 5, 1).await?;
    }
    rig.send(A, B, sent, 5, 2).await?;
    if is_late {
        rig.settle().await;
        rig.recv(B, 0, room, 5, 1).await?;
    }
    let rx = rig.rx(B, 1).await;
    rig.say("rx", outcome(rx));
    if let Some(rx) = rx {
        rig.say("len", rx.len);
        rig.say("olen", rx.olen);
        if rig.is_tagged() {
            rig.say("tag", rx.tag);
        }
        rig.say("flags", bare(rx.flags));
    }
    rig.say("tx", outcome(rig.tx(A, 2).await));
    rig.say("copied", filled(&rig[B].buf, 0, sent, 1)?);
    rig.say("rx_entries", rig[B].rx.count());
    say_still_usable(rig).await
}

pub(crate) async fn zero_length(rig: &Rig) -> Result {
    rig.recv(B, 0, 64, 5, 1).await?;
    let send = rig[A].tagged(Op::new(OpKind::Send, rig[A].addr(B)), 5);
    rig.say_returned("post", &rig.offer(A, send.context(2)).await);
    let rx = rig.rx(B, 1).await;
    rig.say("rx", outcome(rx));
    rig.say("len", rx.map_or(0, |rx| rx.len));
    rig.say("tx", outcome(rig.tx(A, 2).await));
    Ok(())
}

pub(crate) async fn inject_limit(rig: &Rig) -> Result {
    let limit = rig.info.inject_size;
    rig.say("limit", limit);
    rig.warm_up(A, B).await?;
    for (over, key) in [(0, "at"), (1, "over")] {
        rig.recv(B, over * BIG, BIG, 5, over as u64).await?;
        let bytes = pattern(limit + over, 1);
        let inject = rig[A].tagged(Op::inject(&bytes, rig[A].addr(B)), 5);
        if rig.say_returned(format!("{key}_post"), &rig.offer(A, inject).await) {
            let rx = rig.rx(B, over as u64).await;
            rig.say(format!("{key}_rx"), outcome(rx));
            rig.say(format!("{key}_len"), rx.map_or(0, |rx| rx.len));
            rig.say(
                format!("{key}_intact"),
                filled(&rig[B].buf, over * BIG, BIG, 1)?,
            );
        }
    }
    Ok(())
}

/// An inject, then a send with `FI_INJECT` whose buffer is overwritten at once.
pub(crate) async fn injects(rig: &Rig) -> Result {
    rig.recv(B, 0, 64, 5, 1).await?;
    let bytes = pattern(32, 1);
    let inject = rig[A].tagged(Op::inject(&bytes, rig[A].addr(B)), 5);
    rig.post(A, inject).await?;
    rig.say("inject_rx", outcome(rig.rx(B, 1).await));
    rig.say("inject_intact", filled(&rig[B].buf, 0, 32, 1)?);
    rig.settle().await;
    rig.say("inject_entries", rig[A].tx.count());

    fill(&rig[A].buf, 32, 2)?;
    let send = rig[A]
        .send(B, 32, 5)
        .flags(Flags::INJECT | Flags::COMPLETION);
    rig.post(A, send.context(2)).await?;
    fill(&rig[A].buf, 32, 3)?;
    rig.recv(B, 0, 64, 5, 3).await?;
    rig.say("flagged_rx", outcome(rig.rx(B, 3).await));
    rig.say("flagged_intact", filled(&rig[B].buf, 0, 32, 2)?);
    rig.say("flagged_tx", outcome(rig.tx(A, 2).await));
    Ok(())
}

/// Three pieces are gathered into one message, which is scattered into two others.
pub(crate) async fn scatter_gather(rig: &Rig, units: &[usize]) -> Result {
    for (index, &unit) in units.iter().enumerate() {
        let (context, key) = (index as u64, 6 * unit);
        let bytes = pattern(6 * unit, context);
        let mut send = rig[A].tagged(Op::new(OpKind::Send, rig[A].addr(B)), 5);
        for (piece, range) in [0..unit, unit..3 * unit, 3 * unit..6 * unit]
            .into_iter()
            .enumerate()
        {
            rig[A].buf.write(piece * BIG, &bytes[range.clone()])?;
            send = send.and(rig[A].span(piece * BIG, range.len()));
        }
        let (head, tail) = (rig[B].span(BIG, 4 * unit), rig[B].span(0, 2 * unit));
        let receive = rig[B].tagged(Op::recv(&head).and(&tail), 5);
        rig.post(B, receive.context(context)).await?;
        rig.post(A, send.context(context)).await?;
        let rx = rig.rx(B, context).await;
        rig.say(format!("rx_{key}"), outcome(rx));
        rig.say(format!("len_{key}"), rx.map_or(0, |rx| rx.len));
        rig.say(format!("tx_{key}"), outcome(rig.tx(A, context).await));
        let is_intact = [head.to_vec()?, tail.to_vec()?].concat() == bytes;
        rig.say_whether(format!("intact_{key}"), is_intact);
    }
    Ok(())
}

pub(crate) async fn cancel(rig: &Rig) -> Result {
    let endpoint = rig[B].endpoint()?;
    rig.recv(B, 0, 64, 5, 1).await?;
    rig.recv(B, 64, 64, 5, 2).await?;
    rig.say_returned("cancel", &endpoint.cancel(1));
    let entry = rig.rx(B, 1).await;
    rig.say("entry", outcome(entry));
    if let Some(cancelled) = entry {
        rig.say("flags", flags(entry));
        rig.say("len", cancelled.len);
    }
    rig.send(A, B, 8, 5, 3).await?;
    rig.say("other_recv", outcome(rig.rx(B, 2).await));
    rig.say_returned("cancel_finished", &endpoint.cancel(2));
    rig.say_returned("cancel_unknown", &endpoint.cancel(50));
    rig.settle().await;
    rig.say("rx_entries", rig[B].rx.count());
    Ok(())
}
