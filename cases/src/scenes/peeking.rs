//! Receives that are not one buffer for one message: peek, claim, discard and multi-receive.

use muslin_transport::{Addr, EndpointOption, Flags, Op, OpKind, Result};

use crate::rig::words::{bare, fill, filled, outcome, returned};
use crate::rig::{A, B, Rig};

/// One receive with these flags. A `room` of 0 posts no buffer at all.
async fn step(rig: &Rig, key: &str, room: usize, context: u64, flags: Flags) {
    rig[B].rx.clear();
    let receive = match room {
        0 => Op::new(OpKind::Recv, Addr::UNSPEC).tag(5),
        _ => rig[B].recv(0, room, 5),
    };
    let receive = receive.flags(flags | Flags::COMPLETION).context(context);
    let posted = rig.offer(B, receive).await;
    if posted.is_err() {
        return rig.say(key, format_args!("post:{}", returned(&posted)));
    }
    match rig.rx(B, context).await {
        Some(entry) if entry.error.is_none() => rig.say(key, format_args!("ok:{}", entry.len)),
        entry => rig.say(key, outcome(entry)),
    }
}

pub(crate) async fn peek_claim(rig: &Rig) -> Result {
    step(rig, "empty", 0, 1, Flags::PEEK).await;
    fill(&rig[A].buf, 48, 1)?;
    rig.send(A, B, 48, 5, 2).await?;
    rig.settle().await;
    step(rig, "peek", 0, 3, Flags::PEEK).await;
    step(rig, "peek_claim", 0, 4, Flags::PEEK | Flags::CLAIM).await;
    step(rig, "peek_again", 0, 5, Flags::PEEK).await;
    step(rig, "claim", 64, 4, Flags::CLAIM).await;
    rig.say("intact", filled(&rig[B].buf, 0, 48, 1)?);
    Ok(())
}

pub(crate) async fn peek_discard(rig: &Rig) -> Result {
    rig.send(A, B, 48, 5, 1).await?;
    rig.settle().await;
    step(rig, "discard", 0, 2, Flags::PEEK | Flags::DISCARD).await;
    step(rig, "peek_again", 0, 3, Flags::PEEK).await;
    rig.say("tx", outcome(rig.tx(A, 1).await));
    Ok(())
}

/// As `MPI_Mprobe` and `MPI_Mrecv`: the buffer has exactly the size of the message.
pub(crate) async fn claim_exact(rig: &Rig, len: usize) -> Result {
    fill(&rig[A].buf, len, 1)?;
    rig.send(A, B, len, 5, 1).await?;
    rig.settle().await;
    step(rig, "peek_claim", 0, 2, Flags::PEEK | Flags::CLAIM).await;
    if rig[B].rx.find(2).is_some_and(|entry| entry.error.is_none()) {
        step(rig, "claim", len, 2, Flags::CLAIM).await;
        rig.say("intact", filled(&rig[B].buf, 0, len, 1)?);
        rig.say("tx", outcome(rig.tx(A, 1).await));
    }
    Ok(())
}

/// Four messages of 100 bytes into 350 bytes. With a minimum of 128, three fit.
pub(crate) async fn multi_recv(rig: &Rig, is_late: bool) -> Result {
    let buffer = Op::recv(rig[B].span(0, 350)).flags(Flags::MULTI_RECV | Flags::COMPLETION);
    if !is_late {
        rig.post(B, buffer.clone().context(1)).await?;
    }
    for context in 10..14 {
        rig.send(A, B, 100, 0, context).await?;
    }
    if is_late {
        rig.settle().await;
        rig.post(B, buffer.context(1)).await?;
    }
    rig.nth(&rig[B].rx, 3).await;
    rig.settle().await;
    rig.say("entries", rig[B].rx.count());
    for (index, entry) in rig[B].rx.entries().into_iter().take(6).enumerate() {
        let at = rig[B].buf.offset_of(entry.buf).map_or(-1, |at| at as i64);
        let (outcome, flags) = (outcome(Some(entry)), bare(entry.flags));
        rig.say(
            format!("e{index}"),
            format_args!("{outcome}:{flags}:{}@{at}", entry.len),
        );
    }
    Ok(())
}

pub(crate) async fn multi_recv_late_opt(rig: &Rig) -> Result {
    rig[B]
        .endpoint()?
        .set_option(EndpointOption::MinMultiRecv(128))?;
    multi_recv(rig, false).await
}
