//! Scenes with A and B in different processes, which matters to shm.

use muslin_transport::Result;

use super::peers::send_to_the_departed;
use super::rma::{Aim, write};
use crate::rig::words::{fill, filled, outcome};
use crate::rig::{A, B, BIG, Rig};

pub(crate) async fn aimed_write(rig: &Rig, aim: Aim) -> Result {
    if rig.owns(A) {
        rig.say_returned("post", &rig.offer(A, write(rig, aim.span(rig))?).await);
        rig.say("tx", outcome(rig.tx(A, 1).await));
    }
    rig.rendezvous().await?;
    if rig.owns(B) {
        rig.settle().await;
        rig.say("landed", filled(&rig[B].window, aim.offset(), 64, 1)?);
    }
    rig.rendezvous().await
}

pub(crate) async fn truncation_big(rig: &Rig) -> Result {
    if rig.owns(B) {
        rig.recv(B, 0, 4096, 5, 1).await?;
    }
    rig.rendezvous().await?;
    if rig.owns(A) {
        fill(&rig[A].buf, BIG, 1)?;
        rig.send(A, B, BIG, 5, 2).await?;
    }
    // B's patience starts only when the message is on its way.
    rig.rendezvous().await?;
    if rig.owns(B) {
        let rx = rig.rx(B, 1).await;
        rig.say("rx", outcome(rx));
        if let Some(rx) = rx {
            rig.say("len", rx.len);
            rig.say("olen", rx.olen);
        }
        rig.say("copied", filled(&rig[B].buf, 0, BIG, 1)?);
    }
    rig.rendezvous().await
}

pub(crate) async fn closed_peer(rig: &Rig) -> Result {
    if rig.owns(B) {
        rig[B].endpoint()?.close()?;
    }
    rig.job.barrier().await?;
    if rig.owns(A) {
        send_to_the_departed(rig).await;
    }
    rig.job.barrier().await
}
