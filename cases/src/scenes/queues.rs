//! Completion queues, counters and back-pressure.

use muslin_transport::{Code, Completion, Flags, Op, Result};

use crate::rig::words::{context, outcome, pattern, returned};
use crate::rig::{A, B, Node, Rig};

const FLOOD: u64 = 16384;

pub(crate) async fn selective_completion(rig: &Rig) -> Result {
    let has_completion = rig.info.tx_flags.contains(Flags::COMPLETION);
    rig.say_whether("default_has_completion", has_completion);
    for index in 0..3 {
        rig.recv(B, 64 * index, 64, 5, index as u64).await?;
    }
    let send = rig[A].send(B, 8, 5);
    rig.post(A, send.clone().context(10)).await?;
    rig.post(A, send.clone().flags(Flags::empty()).context(11))
        .await?;
    rig.post(A, send.flags(Flags::COMPLETION).context(12))
        .await?;
    rig.nth(&rig[B].rx, 3).await;
    rig.settle().await;
    for (key, context) in [("plain", 10), ("unflagged", 11), ("flagged", 12)] {
        rig.say(key, outcome(rig[A].tx.find(context)));
    }
    rig.say("received", rig[B].rx.count());
    Ok(())
}

pub(crate) async fn selective_recv(rig: &Rig) -> Result {
    let receives = [
        ("unflagged", 1, 64, Flags::empty()),
        ("flagged", 2, 64, Flags::COMPLETION),
        ("unflagged_truncated", 3, 4, Flags::empty()),
    ];
    for (_, tag, room, flags) in receives {
        rig.post(B, rig[B].recv(0, room, tag).flags(flags).context(tag))
            .await?;
    }
    for tag in 1..=3 {
        rig.send(A, B, 8, tag, 10 + tag).await?;
    }
    rig.rx(B, 2).await;
    rig.settle().await;
    for (key, context, ..) in receives {
        rig.say(key, outcome(rig[B].rx.find(context)));
    }
    Ok(())
}

/// Posts until the first refusal, with nobody polling. Returns how many were accepted.
fn flood(rig: &Rig, node: &Node, op: &Op) -> usize {
    let refusal = (0..FLOOD)
        .map(|context| (context, node.post(&op.clone().context(context))))
        .find(|(_, posted)| posted.is_err());
    let (accepted, stop) = match refusal {
        Some((accepted, refused)) => (accepted, returned(&refused)),
        None => (FLOOD, "never".into()),
    };
    rig.say("accepted", accepted);
    rig.say("stop", stop);
    accepted as usize
}

pub(crate) async fn tx_until_eagain(rig: &Rig) -> Result {
    rig.say("tx_size", rig.info.tx_size);
    let accepted = flood(rig, &rig[A], &rig[A].send(B, 64, 5));
    let mut delivered = 0;
    while delivered < accepted {
        rig[B].rx.clear();
        rig.recv(B, 0, 64, 5, FLOOD).await?;
        if rig.rx(B, FLOOD).await.is_none() {
            break;
        }
        delivered += 1;
    }
    rig.nth(&rig[A].tx, accepted).await;
    rig.say("undelivered", accepted - delivered);
    rig.say("uncompleted", accepted as i64 - rig[A].tx.count() as i64);
    Ok(())
}

pub(crate) async fn rx_until_eagain(rig: &Rig) -> Result {
    rig.say("rx_size", rig.info.rx_size);
    flood(rig, &rig[B], &rig[B].recv(0, 64, 5));
    Ok(())
}

/// 64 messages into a receive CQ that is not read until the end.
pub(crate) async fn cq_overrun(rig: &Rig) -> Result {
    const COUNT: u64 = 64;
    rig[B].rx.is_paused.set(true);
    for context in 0..COUNT {
        rig.recv(B, 64 * context as usize, 64, 5, context).await?;
    }
    let mut sent = 0;
    let send = rig[A].send(B, 8, 5);
    while sent < COUNT && rig.offer(A, send.clone().context(100 + sent)).await.is_ok() {
        sent += 1;
    }
    rig.settle().await;
    rig.say("sent", sent);
    rig.say("tx_done_unread", rig[A].tx.count());
    rig[B].rx.is_paused.set(false);
    rig.nth(&rig[B].rx, sent as usize).await;
    let entries = rig[B].rx.entries();
    let errors = entries.iter().filter(|entry| entry.error.is_some());
    let is_in_order = (0..)
        .zip(&entries)
        .all(|(at, entry)| entry.context == Some(at));
    rig.say("rx_entries", entries.len());
    rig.say("errors", errors.count());
    rig.say_whether("in_order", is_in_order);
    Ok(())
}

/// B's CQ is given a success, a cancellation and a success, in that order.
pub(crate) async fn error_pending(rig: &Rig) -> Result {
    let cq = &rig[B].rx.cq;
    rig.say_returned("readerr_empty", &cq.read_error());
    rig[B].rx.is_paused.set(true);
    for tag in 1..=3 {
        rig.recv(B, 64 * tag as usize, 64, tag, tag).await?;
    }
    rig.send(A, B, 8, 1, 11).await?;
    rig.settle().await;
    rig[B].endpoint()?.cancel(2)?;
    rig.send(A, B, 8, 3, 13).await?;
    rig.settle().await;
    let mut batch = [Completion::default(); 4];
    let has_error = |read: &Result<usize>| matches!(read, Err(e) if e.code() == Some(Code::EAVAIL));
    for index in 0..5 {
        let (key, read) = (format!("read{index}"), cq.read(&mut batch));
        if let Ok(count) = read {
            rig.say(key, format_args!("{count}:ctx{}", context(&batch[0])));
            continue;
        }
        rig.say_returned(key, &read);
        if !has_error(&read) {
            break;
        }
        rig.say_whether("sticky", has_error(&cq.read(&mut batch[..1])));
        let entry = cq.read_error()?;
        rig.say(
            "err",
            format_args!("{}:ctx{}", outcome(Some(entry)), context(&entry)),
        );
    }
    Ok(())
}

/// A's transmit counter and B's receive counter, as successes/errors.
pub(super) async fn say_counters(rig: &Rig, key: &str) -> Result {
    rig.settle().await;
    for (side, counter) in [("tx", &rig[A].counters[0]), ("rx", &rig[B].counters[1])] {
        let count = counter.read()?;
        rig.say(
            format!("{key}_{side}"),
            format_args!("{}/{}", count.successes, count.errors),
        );
    }
    Ok(())
}

pub(crate) async fn counters(rig: &Rig) -> Result {
    for index in 0..3 {
        rig.recv(B, 64 * index, 64, 5, index as u64).await?;
    }
    rig.send(A, B, 8, 5, 10).await?;
    rig.send(A, B, 8, 5, 11).await?;
    let bytes = pattern(8, 1);
    rig.post(A, rig[A].tagged(Op::inject(&bytes, rig[A].addr(B)), 5))
        .await?;
    rig.nth(&rig[B].rx, 3).await;
    say_counters(rig, "sends").await?;
    rig.recv(B, 0, 64, 6, 3).await?;
    rig[B].endpoint()?.cancel(3)?;
    say_counters(rig, "cancel").await?;
    rig.recv(B, 0, 4, 7, 4).await?;
    rig.send(A, B, 8, 7, 12).await?;
    say_counters(rig, "truncate").await
}
