//! Receives that are not one buffer for one message: peek, claim, discard and multi-receive.

use muslin_transport::{Addr, EndpointOption, Flags, Op, OpKind, Result};

use crate::harness::format::{bare, fill, filled, outcome, returned};
use crate::harness::{A, B, Harness};

/// One receive with these flags. A `room` of 0 posts no buffer at all.
async fn step(harness: &Harness, key: &str, room: usize, context: u64, flags: Flags) {
    harness[B].rx.clear();
    let receive = match room {
        0 => Op::new(OpKind::Recv, Addr::UNSPEC).tag(5),
        _ => harness[B].recv(0, room, 5),
    };
    let receive = receive.flags(flags | Flags::COMPLETION).context(context);
    let posted = harness.try_post(B, receive).await;
    if posted.is_err() {
        return harness.observe(key, format_args!("post:{}", returned(&posted)));
    }
    match harness.rx(B, context).await {
        Some(entry) if entry.error.is_none() => {
            harness.observe(key, format_args!("ok:{}", entry.len))
        }
        entry => harness.observe(key, outcome(entry)),
    }
}

pub(crate) async fn peek_claim(harness: &Harness) -> Result {
    step(harness, "empty", 0, 1, Flags::PEEK).await;
    fill(&harness[A].buf, 48, 1)?;
    harness.send(A, B, 48, 5, 2).await?;
    harness.settle().await;
    step(harness, "peek", 0, 3, Flags::PEEK).await;
    step(harness, "peek_claim", 0, 4, Flags::PEEK | Flags::CLAIM).await;
    step(harness, "peek_again", 0, 5, Flags::PEEK).await;
    step(harness, "claim", 64, 4, Flags::CLAIM).await;
    harness.observe("intact", filled(&harness[B].buf, 0, 48, 1)?);
    Ok(())
}

pub(crate) async fn peek_discard(harness: &Harness) -> Result {
    harness.send(A, B, 48, 5, 1).await?;
    harness.settle().await;
    step(harness, "discard", 0, 2, Flags::PEEK | Flags::DISCARD).await;
    step(harness, "peek_again", 0, 3, Flags::PEEK).await;
    harness.observe("tx", outcome(harness.tx(A, 1).await));
    Ok(())
}

/// As `MPI_Mprobe` and `MPI_Mrecv`: the buffer has exactly the size of the message.
pub(crate) async fn claim_exact(harness: &Harness, len: usize) -> Result {
    fill(&harness[A].buf, len, 1)?;
    harness.send(A, B, len, 5, 1).await?;
    harness.settle().await;
    step(harness, "peek_claim", 0, 2, Flags::PEEK | Flags::CLAIM).await;
    if harness[B]
        .rx
        .find(2)
        .is_some_and(|entry| entry.error.is_none())
    {
        step(harness, "claim", len, 2, Flags::CLAIM).await;
        harness.observe("intact", filled(&harness[B].buf, 0, len, 1)?);
        harness.observe("tx", outcome(harness.tx(A, 1).await));
    }
    Ok(())
}

/// Four messages of 100 bytes into 350 bytes. With a minimum of 128, three fit.
pub(crate) async fn multi_recv(harness: &Harness, is_late: bool) -> Result {
    let buffer = Op::recv(harness[B].span(0, 350)).flags(Flags::MULTI_RECV | Flags::COMPLETION);
    if !is_late {
        harness.post(B, buffer.clone().context(1)).await?;
    }
    for context in 10..14 {
        harness.send(A, B, 100, 0, context).await?;
    }
    if is_late {
        harness.settle().await;
        harness.post(B, buffer.context(1)).await?;
    }
    harness.nth(&harness[B].rx, 3).await;
    harness.settle().await;
    harness.observe("entries", harness[B].rx.count());
    for (index, entry) in harness[B].rx.entries().into_iter().take(6).enumerate() {
        let at = harness[B]
            .buf
            .offset_of(entry.buf)
            .map_or(-1, |at| at as i64);
        let (outcome, flags) = (outcome(Some(entry)), bare(entry.flags));
        harness.observe(
            format!("e{index}"),
            format_args!("{outcome}:{flags}:{}@{at}", entry.len),
        );
    }
    Ok(())
}

pub(crate) async fn multi_recv_late_opt(harness: &Harness) -> Result {
    harness[B]
        .endpoint()?
        .set_option(EndpointOption::MinMultiRecv(128))?;
    multi_recv(harness, false).await
}
