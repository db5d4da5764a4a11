//! Completion queues, counters and back-pressure.

use muslin_transport::{Code, Completion, Flags, Op, Result};

use crate::harness::format::{context, outcome, pattern, returned};
use crate::harness::{A, B, Harness, Node};

const FLOOD: u64 = 16384;

pub(crate) async fn selective_completion(harness: &Harness) -> Result {
    let has_completion = harness.info.tx_flags.contains(Flags::COMPLETION);
    harness.observe_bool("default_has_completion", has_completion);
    for index in 0..3 {
        harness.recv(B, 64 * index, 64, 5, index as u64).await?;
    }
    let send = harness[A].send(B, 8, 5);
    harness.post(A, send.clone().context(10)).await?;
    harness
        .post(A, send.clone().flags(Flags::empty()).context(11))
        .await?;
    harness
        .post(A, send.flags(Flags::COMPLETION).context(12))
        .await?;
    harness.nth(&harness[B].rx, 3).await;
    harness.settle().await;
    for (key, context) in [("plain", 10), ("unflagged", 11), ("flagged", 12)] {
        harness.observe(key, outcome(harness[A].tx.find(context)));
    }
    harness.observe("received", harness[B].rx.count());
    Ok(())
}

pub(crate) async fn selective_recv(harness: &Harness) -> Result {
    let receives = [
        ("unflagged", 1, 64, Flags::empty()),
        ("flagged", 2, 64, Flags::COMPLETION),
        ("unflagged_truncated", 3, 4, Flags::empty()),
    ];
    for (_, tag, room, flags) in receives {
        harness
            .post(B, harness[B].recv(0, room, tag).flags(flags).context(tag))
            .await?;
    }
    for tag in 1..=3 {
        harness.send(A, B, 8, tag, 10 + tag).await?;
    }
    harness.rx(B, 2).await;
    harness.settle().await;
    for (key, context, ..) in receives {
        harness.observe(key, outcome(harness[B].rx.find(context)));
    }
    Ok(())
}

/// Posts until the first refusal, with nobody polling. Returns how many were accepted.
fn flood(harness: &Harness, node: &Node, op: &Op) -> usize {
    let refusal = (0..FLOOD)
        .map(|context| (context, node.post(&op.clone().context(context))))
        .find(|(_, posted)| posted.is_err());
    let (accepted, stop) = match refusal {
        Some((accepted, refused)) => (accepted, returned(&refused)),
        None => (FLOOD, "never".into()),
    };
    harness.observe("accepted", accepted);
    harness.observe("stop", stop);
    accepted as usize
}

pub(crate) async fn tx_until_eagain(harness: &Harness) -> Result {
    harness.observe("tx_size", harness.info.tx_size);
    let accepted = flood(harness, &harness[A], &harness[A].send(B, 64, 5));
    let mut delivered = 0;
    while delivered < accepted {
        harness[B].rx.clear();
        harness.recv(B, 0, 64, 5, FLOOD).await?;
        if harness.rx(B, FLOOD).await.is_none() {
            break;
        }
        delivered += 1;
    }
    harness.nth(&harness[A].tx, accepted).await;
    harness.observe("undelivered", accepted - delivered);
    harness.observe(
        "uncompleted",
        accepted as i64 - harness[A].tx.count() as i64,
    );
    Ok(())
}

pub(crate) async fn rx_until_eagain(harness: &Harness) -> Result {
    harness.observe("rx_size", harness.info.rx_size);
    flood(harness, &harness[B], &harness[B].recv(0, 64, 5));
    Ok(())
}

/// 64 messages into a receive CQ that is not read until the end.
pub(crate) async fn cq_overrun(harness: &Harness) -> Result {
    const COUNT: u64 = 64;
    harness[B].rx.is_paused.set(true);
    for context in 0..COUNT {
        harness
            .recv(B, 64 * context as usize, 64, 5, context)
            .await?;
    }
    let mut sent = 0;
    let send = harness[A].send(B, 8, 5);
    while sent < COUNT
        && harness
            .try_post(A, send.clone().context(100 + sent))
            .await
            .is_ok()
    {
        sent += 1;
    }
    harness.settle().await;
    harness.observe("sent", sent);
    harness.observe("tx_done_unread", harness[A].tx.count());
    harness[B].rx.is_paused.set(false);
    harness.nth(&harness[B].rx, sent as usize).await;
    let entries = harness[B].rx.entries();
    let errors = entries.iter().filter(|entry| entry.error.is_some());
    let is_in_order = (0..)
        .zip(&entries)
        .all(|(at, entry)| entry.context == Some(at));
    harness.observe("rx_entries", entries.len());
    harness.observe("errors", errors.count());
    harness.observe_bool("in_order", is_in_order);
    Ok(())
}

/// B's CQ is given a success, a cancellation and a success, in that order.
pub(crate) async fn error_pending(harness: &Harness) -> Result {
    let cq = &harness[B].rx.cq;
    harness.observe_result("readerr_empty", &cq.read_error());
    harness[B].rx.is_paused.set(true);
    for tag in 1..=3 {
        harness.recv(B, 64 * tag as usize, 64, tag, tag).await?;
    }
    harness.send(A, B, 8, 1, 11).await?;
    harness.settle().await;
    harness[B].endpoint()?.cancel(2)?;
    harness.send(A, B, 8, 3, 13).await?;
    harness.settle().await;
    let mut batch = [Completion::default(); 4];
    let has_error = |read: &Result<usize>| matches!(read, Err(e) if e.code() == Some(Code::EAVAIL));
    for index in 0..5 {
        let (key, read) = (format!("read{index}"), cq.read(&mut batch));
        if let Ok(count) = read {
            harness.observe(key, format_args!("{count}:ctx{}", context(&batch[0])));
            continue;
        }
        harness.observe_result(key, &read);
        if !has_error(&read) {
            break;
        }
        harness.observe_bool("sticky", has_error(&cq.read(&mut batch[..1])));
        let entry = cq.read_error()?;
        harness.observe(
            "err",
            format_args!("{}:ctx{}", outcome(Some(entry)), context(&entry)),
        );
    }
    Ok(())
}

/// A's transmit counter and B's receive counter, as successes/errors.
pub(super) async fn observe_counters(harness: &Harness, key: &str) -> Result {
    harness.settle().await;
    for (side, counter) in [
        ("tx", &harness[A].counters[0]),
        ("rx", &harness[B].counters[1]),
    ] {
        let count = counter.read()?;
        harness.observe(
            format!("{key}_{side}"),
            format_args!("{}/{}", count.successes, count.errors),
        );
    }
    Ok(())
}

pub(crate) async fn counters(harness: &Harness) -> Result {
    for index in 0..3 {
        harness.recv(B, 64 * index, 64, 5, index as u64).await?;
    }
    harness.send(A, B, 8, 5, 10).await?;
    harness.send(A, B, 8, 5, 11).await?;
    let bytes = pattern(8, 1);
    harness
        .post(
            A,
            harness[A].tagged(Op::inject(&bytes, harness[A].addr(B)), 5),
        )
        .await?;
    harness.nth(&harness[B].rx, 3).await;
    observe_counters(harness, "sends").await?;
    harness.recv(B, 0, 64, 6, 3).await?;
    harness[B].endpoint()?.cancel(3)?;
    observe_counters(harness, "cancel").await?;
    harness.recv(B, 0, 4, 7, 4).await?;
    harness.send(A, B, 8, 7, 12).await?;
    observe_counters(harness, "truncate").await
}
