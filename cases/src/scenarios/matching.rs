//! Which receive a message goes to, and in what order.

use muslin_transport::{Caps, Completion, Op, Result};

use crate::harness::format::{context, hex, list, outcome};
use crate::harness::{A, B, BIG, C, Harness};

pub(crate) async fn tag_ignore(harness: &Harness) -> Result {
    const TOP: u64 = 1 << 63 | 7;
    let masked = harness[B].recv(0, 64, 0x12aa).ignore(0xff);
    harness.post(B, masked.context(1)).await?;
    harness.recv(B, 64, 64, TOP, 2).await?;
    harness.send(A, B, 8, 0x1334, 3).await?;
    harness.send(A, B, 8, 7, 4).await?;
    harness.settle().await;
    harness.observe("false_matches", harness[B].rx.count());
    harness.send(A, B, 8, 0x1234, 5).await?;
    harness.send(A, B, 8, TOP, 6).await?;
    let (masked, top) = (harness.rx(B, 1).await, harness.rx(B, 2).await);
    harness.observe("masked", outcome(masked));
    harness.observe("tag", hex(masked.map_or(0, |entry| entry.tag)));
    harness.observe("bit63", outcome(top));
    Ok(())
}

/// The message waits for a receive that fits it only under its mask.
pub(crate) async fn tag_ignore_unexpected(harness: &Harness) -> Result {
    harness.send(A, B, 8, 0x1234, 2).await?;
    harness.settle().await;
    let masked = harness[B].recv(0, 64, 0x12aa).ignore(0xff);
    harness.post(B, masked.context(1)).await?;
    let entry = harness.rx(B, 1).await;
    harness.observe("masked", outcome(entry));
    harness.observe("tag", hex(entry.map_or(0, |entry| entry.tag)));
    Ok(())
}

/// B asks for C's message, and A's arrives first. The length shows which one matched.
pub(crate) async fn receive_from_c(harness: &Harness, is_unexpected: bool) -> Result {
    let sender = |entry: Option<Completion>| match entry.map(|entry| entry.len) {
        None => "none",
        Some(30) => "C",
        Some(_) => "A",
    };
    harness.observe_bool("granted", harness.info.caps.contains(Caps::DIRECTED_RECV));
    let directed = harness[B]
        .recv(0, 64, 5)
        .from(harness[B].addr(C))
        .context(1);
    if !is_unexpected {
        harness.post(B, directed.clone()).await?;
    }
    harness.send(A, B, 10, 5, 2).await?;
    harness.settle().await;
    harness.send(C, B, 30, 5, 3).await?;
    if is_unexpected {
        harness.settle().await;
        harness.post(B, directed).await?;
    }
    harness.observe("directed_got", sender(harness.rx(B, 1).await));
    harness.recv(B, 64, 64, 5, 4).await?;
    harness.observe("wildcard_got", sender(harness.rx(B, 4).await));
    Ok(())
}

/// Two messages are sent, and B waits for the second before it receives the first.
pub(crate) async fn head_of_line(harness: &Harness) -> Result {
    for (key, len, context) in [("small", 64, 10), ("big", BIG, 20)] {
        harness.send(A, B, len, 1, context).await?;
        harness.send(A, B, 8, 2, context + 1).await?;
        harness.recv(B, BIG, 8, 2, context + 2).await?;
        harness.observe(
            format!("behind_{key}"),
            outcome(harness.rx(B, context + 2).await),
        );
        harness.recv(B, 0, len, 1, context + 3).await?;
        let is_drained = harness.rx(B, context + 3).await.is_some()
            && harness.rx(B, context + 2).await.is_some();
        harness.observe_bool(format!("drained_{key}"), is_drained);
        harness.tx(A, context).await;
        harness.tx(A, context + 1).await;
    }
    Ok(())
}

/// `count` small messages arrive unexpected, and B receives the last one first.
pub(crate) async fn deep_head_of_line(harness: &Harness) -> Result {
    for count in [4, 5, 6, 64, 65, 66, 200] {
        for tag in 0..count {
            harness.send(A, B, 8, tag, tag).await?;
        }
        harness.settle().await;
        harness.recv(B, 0, 8, count - 1, 1000).await?;
        harness.settle().await;
        harness.observe(
            format!("last_of_{count}"),
            outcome(harness[B].rx.find(1000)),
        );
        for tag in 0..count - 1 {
            harness.recv(B, 8 + 8 * tag as usize, 8, tag, tag).await?;
        }
        harness.nth(&harness[B].rx, count as usize).await;
        harness.nth(&harness[A].tx, count as usize).await;
        harness.observe(format!("received_of_{count}"), harness[B].rx.count());
        harness[A].tx.clear();
        harness[B].rx.clear();
    }
    Ok(())
}

/// A big message, then two small ones, all with one tag.
pub(crate) async fn match_order(harness: &Harness) -> Result {
    const LENS: [usize; 3] = [BIG, 8, 16];
    let post_receives = async || -> Result {
        for index in 0..3 {
            harness.recv(B, index * BIG, BIG, 5, index as u64).await?;
        }
        Ok(())
    };
    for (key, is_unexpected) in [("posted", false), ("unexpected", true)] {
        if !is_unexpected {
            post_receives().await?;
        }
        for (context, len) in (10..).zip(LENS) {
            harness.send(A, B, len, 5, context).await?;
        }
        harness.settle().await;
        if is_unexpected {
            post_receives().await?;
        }
        let (rx, tx) = (&harness[B].rx, &harness[A].tx);
        if harness.nth(rx, 3).await.is_none() || harness.nth(tx, 3).await.is_none() {
            harness.observe(format!("{key}_rx"), rx.count());
            harness.observe(format!("{key}_tx"), tx.count());
            break;
        }
        let got = [0, 1, 2].map(|context| rx.find(context).map(|entry| entry.len));
        harness.observe_bool(format!("{key}_matched_in_order"), got == LENS.map(Some));
        harness.observe(
            format!("{key}_cq_order"),
            list(rx.entries()[..3].iter().map(context)),
        );
        rx.clear();
        tx.clear();
    }
    Ok(())
}

/// An untagged message waits while B asks for a tagged one that was sent after it.
pub(crate) async fn tagged_behind_untagged(harness: &Harness) -> Result {
    let untagged = Op::send(harness[A].span(0, 10), harness[A].addr(B));
    harness.post(A, untagged.context(1)).await?;
    harness.send(A, B, 20, 0, 2).await?;
    let any_tag = harness[B].recv(0, 64, 0).ignore(u64::MAX >> 16);
    harness.post(B, any_tag.context(3)).await?;
    harness.observe("tagged_first", outcome(harness.rx(B, 3).await));
    harness
        .post(B, Op::recv(harness[B].span(64, 64)).context(4))
        .await?;
    harness.observe(
        "untagged_len",
        harness.rx(B, 4).await.map_or(0, |entry| entry.len),
    );
    harness.observe(
        "tagged_len",
        harness.rx(B, 3).await.map_or(0, |entry| entry.len),
    );
    Ok(())
}
