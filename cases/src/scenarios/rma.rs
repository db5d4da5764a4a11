//! RMA writes and reads, from A into B's window.

use muslin_transport::{Buf, Caps, Flags, Mode, Op, RemoteSpan, Result};

use super::queues::observe_counters;
use super::recovery::observe_recovery;
use crate::harness::format::{bare, context, fill, filled, flags, hex, outcome, pattern};
use crate::harness::{A, B, BIG, Harness};

/// Where in B's window an operation points, validly or not.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Target {
    Start,
    /// The start, with a key that B never made.
    BadKey,
    /// The last 32 bytes, and as many behind them.
    PastTheEnd,
}

impl Target {
    pub fn offset(self) -> usize {
        if self == Self::PastTheEnd {
            4096 - 32
        } else {
            0
        }
    }

    pub fn span(self, harness: &Harness) -> RemoteSpan {
        let mut span = harness.window(B, self.offset(), 64);
        if self == Self::BadKey {
            span.key = span.key.wrapping_add(1000);
        }
        span
    }
}

/// Fills the start of A's buffer with the pattern of seed 1, and returns a write of it.
#[track_caller]
pub(super) fn write(harness: &Harness, target: RemoteSpan) -> Result<Op<'static>> {
    fill(&harness[A].buf, target.len, 1)?;
    Ok(Op::write(harness[A].span(0, target.len), harness[A].addr(B), target).context(1))
}

#[track_caller]
fn read(harness: &Harness, origin: RemoteSpan) -> Op<'static> {
    Op::read(harness[A].span(BIG, origin.len), harness[A].addr(B), origin).context(2)
}

/// Posts the receive that CQ data uses up on a provider with `FI_RX_CQ_DATA`.
async fn make_room_for_cq_data(harness: &Harness) -> Result {
    if harness.info.mode.contains(Mode::RX_CQ_DATA) {
        harness.recv(B, 0, 64, 0, 7).await?;
    }
    Ok(())
}

pub(crate) async fn write_cq_data(harness: &Harness) -> Result {
    make_room_for_cq_data(harness).await?;
    let op = write(harness, harness.window(B, 128, 64))?.data(0xc0ffee);
    harness.observe_result(
        "post",
        &harness.try_post(A, op.flags(Flags::COMPLETION)).await,
    );
    let (rx, tx) = (harness.nth(&harness[B].rx, 1).await, harness.tx(A, 1).await);
    harness.observe("tx", outcome(tx));
    harness.observe("tx_flags", flags(tx));
    harness.observe("rx", outcome(rx));
    if let Some(rx) = rx {
        let buf = match harness[B].window.offset_of(rx.buf) {
            Some(128) => "target",
            _ if rx.buf == Buf::Null => "null",
            _ => "other",
        };
        harness.observe("flags", bare(rx.flags));
        harness.observe("len", rx.len);
        harness.observe("buf", buf);
        harness.observe("data", hex(rx.data));
        harness.observe("ctx", context(&rx));
        harness.observe("src", harness[B].source(&rx));
    }
    harness.observe("landed", filled(&harness[B].window, 128, 64, 1)?);
    Ok(())
}

pub(crate) async fn write_no_cap(harness: &Harness) -> Result {
    let roles = Caps::READ | Caps::WRITE | Caps::REMOTE_READ | Caps::REMOTE_WRITE;
    harness.observe("granted", bare(harness.info.caps & roles));
    let op = write(harness, Target::Start.span(harness))?.data(0xc0ffee);
    if harness.observe_result(
        "post",
        &harness.try_post(A, op.flags(Flags::COMPLETION)).await,
    ) {
        harness.observe("tx", outcome(harness.tx(A, 1).await));
        harness.observe("rx", outcome(harness.nth(&harness[B].rx, 1).await));
        harness.observe("landed", filled(&harness[B].window, 0, 64, 1)?);
    }
    Ok(())
}

/// Posts, observes the call's result and its entry, and polls until nothing more happens.
pub(super) async fn post_and_observe(harness: &Harness, op: Op<'_>) {
    let context = op.context.unwrap_or_default();
    let tx = match harness.observe_result("post", &harness.try_post(A, op).await) {
        true => harness.tx(A, context).await,
        false => None,
    };
    harness.observe("tx", outcome(tx));
    harness.settle().await;
}

pub(crate) async fn write_to(harness: &Harness, target: Target, flags: Flags) -> Result {
    post_and_observe(
        harness,
        write(harness, target.span(harness))?.flags(flags | Flags::COMPLETION),
    )
    .await;
    harness.observe(
        "landed",
        filled(&harness[B].window, target.offset(), 64, 1)?,
    );
    harness.observe(
        "target_entries",
        harness[B].rx.count() + harness[B].tx.count(),
    );
    observe_recovery(harness).await
}

pub(crate) async fn read_from(harness: &Harness, target: Target) -> Result {
    harness[B].window.write(target.offset(), &pattern(64, 1))?;
    post_and_observe(harness, read(harness, target.span(harness))).await;
    harness.observe("tx_flags", flags(harness[A].tx.find(2)));
    harness.observe("fetched", filled(&harness[A].buf, BIG, 64, 1)?);
    harness.observe(
        "target_entries",
        harness[B].rx.count() + harness[B].tx.count(),
    );
    observe_recovery(harness).await
}

pub(crate) async fn write_closed_region(harness: &Harness) -> Result {
    harness.observe_result("close", &harness[B].window.close());
    let flags = Flags::DELIVERY_COMPLETE | Flags::COMPLETION;
    post_and_observe(
        harness,
        write(harness, Target::Start.span(harness))?.flags(flags),
    )
    .await;
    observe_recovery(harness).await
}

pub(crate) async fn inject_write(harness: &Harness) -> Result {
    let bytes = pattern(32, 1);
    let inject =
        |offset| Op::inject_write(&bytes, harness[A].addr(B), harness.window(B, offset, 32));
    make_room_for_cq_data(harness).await?;
    harness.post(A, inject(0)).await?;
    harness.post(A, inject(32).data(0xc0ffee)).await?;
    let rx = harness.nth(&harness[B].rx, 1).await;
    harness.settle().await;
    harness.observe("rx", outcome(rx));
    harness.observe("data", hex(rx.map_or(0, |rx| rx.data)));
    harness.observe("landed", filled(&harness[B].window, 0, 32, 1)?);
    harness.observe("landed_with_data", filled(&harness[B].window, 32, 32, 1)?);
    harness.observe("tx_entries", harness[A].tx.count());
    harness.observe("rx_entries", harness[B].rx.count());
    Ok(())
}

/// Two local pieces are written to as many remote ones as are allowed, and read back.
pub(crate) async fn scatter_gather(harness: &Harness) -> Result {
    let bytes = pattern(300, 1);
    harness[A].buf.write(0, &bytes[..100])?;
    harness[A].buf.write(1000, &bytes[100..])?;
    harness.observe("rma_iov", harness.info.rma_iov_limit);
    let first_len = if harness.info.rma_iov_limit > 1 {
        50
    } else {
        300
    };
    let first = harness.window(B, 2000, first_len);
    let finish = |op: Op<'static>, second_offset| {
        let op = op.and(harness[A].span(second_offset, 200));
        match 300 - first_len {
            0 => op,
            rest => op.and_remote(harness.window(B, 0, rest)),
        }
    };
    let write = Op::write(harness[A].span(0, 100), harness[A].addr(B), first);
    harness.post(A, finish(write, 1000).context(1)).await?;
    harness.observe("write", outcome(harness.tx(A, 1).await));
    harness.settle().await;
    harness.observe("landed_first", filled(&harness[B].window, 2000, 300, 1)?);
    let read = Op::read(harness[A].span(BIG, 100), harness[A].addr(B), first);
    harness.post(A, finish(read, BIG + 100).context(2)).await?;
    harness.observe("read", outcome(harness.tx(A, 2).await));
    harness.observe("fetched", filled(&harness[A].buf, BIG, 300, 1)?);
    Ok(())
}

/// A large write, then at once a read of it and a send, both with `flags`.
pub(crate) async fn after_a_write(harness: &Harness, flags: Flags) -> Result {
    const LEN: usize = 100_000;
    let flags = flags | Flags::COMPLETION;
    harness.recv(B, 0, 8, 5, 4).await?;
    harness
        .post(A, write(harness, harness.window(B, 0, LEN))?)
        .await?;
    harness
        .post(A, harness[A].send(B, 8, 5).flags(flags).context(3))
        .await?;
    harness
        .post(A, read(harness, harness.window(B, 0, LEN)).flags(flags))
        .await?;
    harness.observe("rx", outcome(harness.rx(B, 4).await));
    harness.observe("landed_before_send", filled(&harness[B].window, 0, LEN, 1)?);
    harness.observe("read", outcome(harness.tx(A, 2).await));
    harness.observe("fetched", filled(&harness[A].buf, BIG, LEN, 1)?);
    harness.observe("write", outcome(harness.tx(A, 1).await));
    Ok(())
}

pub(crate) async fn counters(harness: &Harness) -> Result {
    harness
        .post(A, write(harness, Target::Start.span(harness))?)
        .await?;
    harness.tx(A, 1).await;
    observe_counters(harness, "write").await?;
    let bytes = pattern(8, 1);
    harness
        .post(
            A,
            Op::inject_write(&bytes, harness[A].addr(B), harness.window(B, 0, 8)),
        )
        .await?;
    observe_counters(harness, "inject").await?;
    harness
        .post(A, read(harness, Target::Start.span(harness)))
        .await?;
    harness.tx(A, 2).await;
    observe_counters(harness, "read").await
}
