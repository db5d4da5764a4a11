//! RMA writes and reads, from A into B's window.

use muslin_transport::{Buf, Caps, Flags, Mode, Op, RemoteSpan, Result};

use super::queues::say_counters;
use super::say_still_usable;
use crate::rig::words::{bare, context, fill, filled, flags, hex, outcome, pattern};
use crate::rig::{A, B, BIG, Rig};

/// Where in B's window an operation aims, and how wrongly.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Aim {
    Start,
    /// The start, with a key that B never made.
    BadKey,
    /// The last 32 bytes, and as many behind them.
    PastTheEnd,
}

impl Aim {
    pub fn offset(self) -> usize {
        if self == Self::PastTheEnd {
            4096 - 32
        } else {
            0
        }
    }

    pub fn span(self, rig: &Rig) -> RemoteSpan {
        let mut span = rig.window(B, self.offset(), 64);
        if self == Self::BadKey {
            span.key = span.key.wrapping_add(1000);
        }
        span
    }
}

/// Fills the start of A's buffer with the pattern of seed 1, and returns a write of it.
#[track_caller]
pub(super) fn write(rig: &Rig, target: RemoteSpan) -> Result<Op<'static>> {
    fill(&rig[A].buf, target.len, 1)?;
    Ok(Op::write(rig[A].span(0, target.len), rig[A].addr(B), target).context(1))
}

#[track_caller]
fn read(rig: &Rig, origin: RemoteSpan) -> Op<'static> {
    Op::read(rig[A].span(BIG, origin.len), rig[A].addr(B), origin).context(2)
}

/// Posts the receive that CQ data uses up on a provider with `FI_RX_CQ_DATA`.
async fn make_room_for_cq_data(rig: &Rig) -> Result {
    if rig.info.mode.contains(Mode::RX_CQ_DATA) {
        rig.recv(B, 0, 64, 0, 7).await?;
    }
    Ok(())
}

pub(crate) async fn write_cq_data(rig: &Rig) -> Result {
    make_room_for_cq_data(rig).await?;
    let op = write(rig, rig.window(B, 128, 64))?.data(0xc0ffee);
    rig.say_returned("post", &rig.offer(A, op.flags(Flags::COMPLETION)).await);
    let (rx, tx) = (rig.nth(&rig[B].rx, 1).await, rig.tx(A, 1).await);
    rig.say("tx", outcome(tx));
    rig.say("tx_flags", flags(tx));
    rig.say("rx", outcome(rx));
    if let Some(rx) = rx {
        let buf = match rig[B].window.offset_of(rx.buf) {
            Some(128) => "target",
            _ if rx.buf == Buf::Null => "null",
            _ => "other",
        };
        rig.say("flags", bare(rx.flags));
        rig.say("len", rx.len);
        rig.say("buf", buf);
        rig.say("data", hex(rx.data));
        rig.say("ctx", context(&rx));
        rig.say("src", rig[B].source(&rx));
    }
    rig.say("landed", filled(&rig[B].window, 128, 64, 1)?);
    Ok(())
}

pub(crate) async fn write_no_cap(rig: &Rig) -> Result {
    let roles = Caps::READ | Caps::WRITE | Caps::REMOTE_READ | Caps::REMOTE_WRITE;
    rig.say("granted", bare(rig.info.caps & roles));
    let op = write(rig, Aim::Start.span(rig))?.data(0xc0ffee);
    if rig.say_returned("post", &rig.offer(A, op.flags(Flags::COMPLETION)).await) {
        rig.say("tx", outcome(rig.tx(A, 1).await));
        rig.say("rx", outcome(rig.nth(&rig[B].rx, 1).await));
        rig.say("landed", filled(&rig[B].window, 0, 64, 1)?);
    }
    Ok(())
}

/// Posts, says how that and the entry went, and lets the dust settle.
pub(super) async fn say_fate(rig: &Rig, op: Op<'_>) {
    let context = op.context.unwrap_or_default();
    let tx = match rig.say_returned("post", &rig.offer(A, op).await) {
        true => rig.tx(A, context).await,
        false => None,
    };
    rig.say("tx", outcome(tx));
    rig.settle().await;
}

pub(crate) async fn aimed_write(rig: &Rig, aim: Aim, flags: Flags) -> Result {
    say_fate(
        rig,
        write(rig, aim.span(rig))?.flags(flags | Flags::COMPLETION),
    )
    .await;
    rig.say("landed", filled(&rig[B].window, aim.offset(), 64, 1)?);
    rig.say("target_entries", rig[B].rx.count() + rig[B].tx.count());
    say_still_usable(rig).await
}

pub(crate) async fn aimed_read(rig: &Rig, aim: Aim) -> Result {
    rig[B].window.write(aim.offset(), &pattern(64, 1))?;
    say_fate(rig, read(rig, aim.span(rig))).await;
    rig.say("tx_flags", flags(rig[A].tx.find(2)));
    rig.say("fetched", filled(&rig[A].buf, BIG, 64, 1)?);
    rig.say("target_entries", rig[B].rx.count() + rig[B].tx.count());
    say_still_usable(rig).await
}

pub(crate) async fn write_closed_region(rig: &Rig) -> Result {
    rig.say_returned("close", &rig[B].window.close());
    let flags = Flags::DELIVERY_COMPLETE | Flags::COMPLETION;
    say_fate(rig, write(rig, Aim::Start.span(rig))?.flags(flags)).await;
    say_still_usable(rig).await
}

pub(crate) async fn inject_write(rig: &Rig) -> Result {
    let bytes = pattern(32, 1);
    let inject = |offset| Op::inject_write(&bytes, rig[A].addr(B), rig.window(B, offset, 32));
    make_room_for_cq_data(rig).await?;
    rig.post(A, inject(0)).await?;
    rig.post(A, inject(32).data(0xc0ffee)).await?;
    let rx = rig.nth(&rig[B].rx, 1).await;
    rig.settle().await;
    rig.say("rx", outcome(rx));
    rig.say("data", hex(rx.map_or(0, |rx| rx.data)));
    rig.say("landed", filled(&rig[B].window, 0, 32, 1)?);
    rig.say("landed_with_data", filled(&rig[B].window, 32, 32, 1)?);
    rig.say("tx_entries", rig[A].tx.count());
    rig.say("rx_entries", rig[B].rx.count());
    Ok(())
}

/// Two local pieces are written to as many remote ones as are allowed, and read back.
pub(crate) async fn scatter_gather(rig: &Rig) -> Result {
    let bytes = pattern(300, 1);
    rig[A].buf.write(0, &bytes[..100])?;
    rig[A].buf.write(1000, &bytes[100..])?;
    rig.say("rma_iov", rig.info.rma_iov_limit);
    let first_len = if rig.info.rma_iov_limit > 1 { 50 } else { 300 };
    let first = rig.window(B, 2000, first_len);
    let finish = |op: Op<'static>, second_offset| {
        let op = op.and(rig[A].span(second_offset, 200));
        match 300 - first_len {
            0 => op,
            rest => op.and_remote(rig.window(B, 0, rest)),
        }
    };
    let write = Op::write(rig[A].span(0, 100), rig[A].addr(B), first);
    rig.post(A, finish(write, 1000).context(1)).await?;
    rig.say("write", outcome(rig.tx(A, 1).await));
    rig.settle().await;
    rig.say("landed_first", filled(&rig[B].window, 2000, 300, 1)?);
    let read = Op::read(rig[A].span(BIG, 100), rig[A].addr(B), first);
    rig.post(A, finish(read, BIG + 100).context(2)).await?;
    rig.say("read", outcome(rig.tx(A, 2).await));
    rig.say("fetched", filled(&rig[A].buf, BIG, 300, 1)?);
    Ok(())
}

/// A large write, then at once a read of it and a send, both with `flags`.
pub(crate) async fn after_a_write(rig: &Rig, flags: Flags) -> Result {
    const LEN: usize = 100_000;
    let flags = flags | Flags::COMPLETION;
    rig.recv(B, 0, 8, 5, 4).await?;
    rig.post(A, write(rig, rig.window(B, 0, LEN))?).await?;
    rig.post(A, rig[A].send(B, 8, 5).flags(flags).context(3))
        .await?;
    rig.post(A, read(rig, rig.window(B, 0, LEN)).flags(flags))
        .await?;
    rig.say("rx", outcome(rig.rx(B, 4).await));
    rig.say("landed_before_send", filled(&rig[B].window, 0, LEN, 1)?);
    rig.say("read", outcome(rig.tx(A, 2).await));
    rig.say("fetched", filled(&rig[A].buf, BIG, LEN, 1)?);
    rig.say("write", outcome(rig.tx(A, 1).await));
    Ok(())
}

pub(crate) async fn counters(rig: &Rig) -> Result {
    rig.post(A, write(rig, Aim::Start.span(rig))?).await?;
    rig.tx(A, 1).await;
    say_counters(rig, "write").await?;
    let bytes = pattern(8, 1);
    rig.post(
        A,
        Op::inject_write(&bytes, rig[A].addr(B), rig.window(B, 0, 8)),
    )
    .await?;
    say_counters(rig, "inject").await?;
    rig.post(A, read(rig, Aim::Start.span(rig))).await?;
    rig.tx(A, 2).await;
    say_counters(rig, "read").await
}
