//! Scenarios with A and B in different processes, which matters to shm.

use muslin_transport::Result;

use super::peers::send_to_closed_peer;
use super::rma::{Target, write};
use crate::harness::format::{fill, filled, outcome};
use crate::harness::{A, B, BIG, Harness};

pub(crate) async fn write_to(harness: &Harness, target: Target) -> Result {
    if harness.owns(A) {
        harness.observe_result(
            "post",
            &harness
                .try_post(A, write(harness, target.span(harness))?)
                .await,
        );
        harness.observe("tx", outcome(harness.tx(A, 1).await));
    }
    harness.rendezvous().await?;
    if harness.owns(B) {
        harness.settle().await;
        harness.observe(
            "landed",
            filled(&harness[B].window, target.offset(), 64, 1)?,
        );
    }
    harness.rendezvous().await
}

pub(crate) async fn truncation_big(harness: &Harness) -> Result {
    if harness.owns(B) {
        harness.recv(B, 0, 4096, 5, 1).await?;
    }
    harness.rendezvous().await?;
    if harness.owns(A) {
        fill(&harness[A].buf, BIG, 1)?;
        harness.send(A, B, BIG, 5, 2).await?;
    }
    // B starts to wait only once the message is on its way.
    harness.rendezvous().await?;
    if harness.owns(B) {
        let rx = harness.rx(B, 1).await;
        harness.observe("rx", outcome(rx));
        if let Some(rx) = rx {
            harness.observe("len", rx.len);
            harness.observe("olen", rx.olen);
        }
        harness.observe("copied", filled(&harness[B].buf, 0, BIG, 1)?);
    }
    harness.rendezvous().await
}

pub(crate) async fn closed_peer(harness: &Harness) -> Result {
    if harness.owns(B) {
        harness[B].endpoint()?.close()?;
    }
    harness.job.barrier().await?;
    if harness.owns(A) {
        send_to_closed_peer(harness).await;
    }
    harness.job.barrier().await
}
