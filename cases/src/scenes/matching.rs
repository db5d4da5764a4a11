//! Which receive a message goes to, and in what order.

use muslin_transport::{Caps, Completion, Op, Result};

use crate::rig::words::{context, hex, list, outcome};
use crate::rig::{A, B, BIG, C, Rig};

pub(crate) async fn tag_ignore(rig: &Rig) -> Result {
    const TOP: u64 = 1 << 63 | 7;
    let masked = rig[B].recv(0, 64, 0x12aa).ignore(0xff);
    rig.post(B, masked.context(1)).await?;
    rig.recv(B, 64, 64, TOP, 2).await?;
    rig.send(A, B, 8, 0x1334, 3).await?;
    rig.send(A, B, 8, 7, 4).await?;
    rig.settle().await;
    rig.say("false_matches", rig[B].rx.count());
    rig.send(A, B, 8, 0x1234, 5).await?;
    rig.send(A, B, 8, TOP, 6).await?;
    let (masked, top) = (rig.rx(B, 1).await, rig.rx(B, 2).await);
    rig.say("masked", outcome(masked));
    rig.say("tag", hex(masked.map_or(0, |entry| entry.tag)));
    rig.say("bit63", outcome(top));
    Ok(())
}

/// The message waits for a receive that fits it only under its mask.
pub(crate) async fn tag_ignore_unexpected(rig: &Rig) -> Result {
    rig.send(A, B, 8, 0x1234, 2).await?;
    rig.settle().await;
    let masked = rig[B].recv(0, 64, 0x12aa).ignore(0xff);
    rig.post(B, masked.context(1)).await?;
    let entry = rig.rx(B, 1).await;
    rig.say("masked", outcome(entry));
    rig.say("tag", hex(entry.map_or(0, |entry| entry.tag)));
    Ok(())
}

/// B asks for C's message, and A's arrives first. The length tells whose matched.
pub(crate) async fn receive_from_c(rig: &Rig, is_late: bool) -> Result {
    let sender = |entry: Option<Completion>| match entry.map(|entry| entry.len) {
        None => "none",
        Some(30) => "C",
        Some(_) => "A",
    };
    rig.say_whether("granted", rig.info.caps.contains(Caps::DIRECTED_RECV));
    let directed = rig[B].recv(0, 64, 5).from(rig[B].addr(C)).context(1);
    if !is_late {
        rig.post(B, directed.clone()).await?;
    }
    rig.send(A, B, 10, 5, 2).await?;
    rig.settle().await;
    rig.send(C, B, 30, 5, 3).await?;
    if is_late {
        rig.settle().await;
        rig.post(B, directed).await?;
    }
    rig.say("directed_got", sender(rig.rx(B, 1).await));
    rig.recv(B, 64, 64, 5, 4).await?;
    rig.say("wildcard_got", sender(rig.rx(B, 4).await));
    Ok(())
}

/// Two messages are sent, and B waits for the second before it receives the first.
pub(crate) async fn head_of_line(rig: &Rig) -> Result {
    for (key, len, context) in [("small", 64, 10), ("big", BIG, 20)] {
        rig.send(A, B, len, 1, context).await?;
        rig.send(A, B, 8, 2, context + 1).await?;
        rig.recv(B, BIG, 8, 2, context + 2).await?;
        rig.say(
            format!("behind_{key}"),
            outcome(rig.rx(B, context + 2).await),
        );
        rig.recv(B, 0, len, 1, context + 3).await?;
        let is_drained =
            rig.rx(B, context + 3).await.is_some() && rig.rx(B, context + 2).await.is_some();
        rig.say_whether(format!("drained_{key}"), is_drained);
        rig.tx(A, context).await;
        rig.tx(A, context + 1).await;
    }
    Ok(())
}

/// For each count: so many small messages wait for receives, and B asks for the last one first.
pub(crate) async fn deep_head_of_line(rig: &Rig) -> Result {
    for count in [4, 5, 6, 64, 65, 66, 200] {
        for tag in 0..count {
            rig.send(A, B, 8, tag, tag).await?;
        }
        rig.settle().await;
        rig.recv(B, 0, 8, count - 1, 1000).await?;
        rig.settle().await;
        rig.say(format!("last_of_{count}"), outcome(rig[B].rx.find(1000)));
        for tag in 0..count - 1 {
            rig.recv(B, 8 + 8 * tag as usize, 8, tag, tag).await?;
        }
        rig.nth(&rig[B].rx, count as usize).await;
        rig.nth(&rig[A].tx, count as usize).await;
        rig.say(format!("received_of_{count}"), rig[B].rx.count());
        rig[A].tx.clear();
        rig[B].rx.clear();
    }
    Ok(())
}

/// A big message, then two small ones, all with one tag.
pub(crate) async fn match_order(rig: &Rig) -> Result {
    const LENS: [usize; 3] = [BIG, 8, 16];
    let post_receives = async || -> Result {
        for index in 0..3 {
            rig.recv(B, index * BIG, BIG, 5, index as u64).await?;
        }
        Ok(())
    };
    for (key, is_late) in [("posted", false), ("unexpected", true)] {
        if !is_late {
            post_receives().await?;
        }
        for (context, len) in (10..).zip(LENS) {
            rig.send(A, B, len, 5, context).await?;
        }
        rig.settle().await;
        if is_late {
            post_receives().await?;
        }
        let (rx, tx) = (&rig[B].rx, &rig[A].tx);
        if rig.nth(rx, 3).await.is_none() || rig.nth(tx, 3).await.is_none() {
            rig.say(format!("{key}_rx"), rx.count());
            rig.say(format!("{key}_tx"), tx.count());
            break;
        }
        let got = [0, 1, 2].map(|context| rx.find(context).map(|entry| entry.len));
        rig.say_whether(format!("{key}_matched_in_order"), got == LENS.map(Some));
        rig.say(
            format!("{key}_cq_order"),
            list(rx.entries()[..3].iter().map(context)),
        );
        rx.clear();
        tx.clear();
    }
    Ok(())
}

/// An untagged message waits while B asks for a tagged one that was sent after it.
pub(crate) async fn tagged_behind_untagged(rig: &Rig) -> Result {
    let untagged = Op::send(rig[A].span(0, 10), rig[A].addr(B));
    rig.post(A, untagged.context(1)).await?;
    rig.send(A, B, 20, 0, 2).await?;
    let any_tag = rig[B].recv(0, 64, 0).ignore(u64::MAX >> 16);
    rig.post(B, any_tag.context(3)).await?;
    rig.say("tagged_first", outcome(rig.rx(B, 3).await));
    rig.post(B, Op::recv(rig[B].span(64, 64)).context(4))
        .await?;
    rig.say(
        "untagged_len",
        rig.rx(B, 4).await.map_or(0, |entry| entry.len),
    );
    rig.say(
        "tagged_len",
        rig.rx(B, 3).await.map_or(0, |entry| entry.len),
    );
    Ok(())
}
