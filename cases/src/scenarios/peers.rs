//! Peers that are unknown, many, removed or gone.

use muslin_transport::{Addr, Caps, Result};

use super::recovery::observe_recovery;
use crate::harness::format::{hex, list, outcome};
use crate::harness::{A, B, C, D, Harness, NodeId};

/// One message to B. Observes how it ended and whom B takes for its sender.
async fn observe_source(
    harness: &Harness,
    key: &str,
    from: NodeId,
    context: u64,
) -> Result<Option<Addr>> {
    harness.recv(B, 0, 64, 5, context).await?;
    harness.send(from, B, 8, 5, 10 + context).await?;
    let rx = harness.rx(B, context).await;
    harness.observe(format!("{key}_rx"), outcome(rx));
    harness.observe(
        format!("{key}_src"),
        rx.map_or("none", |rx| harness[B].source(&rx)),
    );
    Ok(rx.map(|rx| rx.source))
}

pub(crate) async fn unknown_sender(harness: &Harness) -> Result {
    harness.observe_bool(
        "granted_source_err",
        harness.info.caps.contains(Caps::SOURCE_ERR),
    );
    let source = observe_source(harness, "stranger", A, 0).await?;
    if let Some(source) = source.filter(|&source| source != Addr::NOTAVAIL) {
        harness.observe("raw_src", hex(source.0));
    }
    harness.insert_address(B, A)?;
    observe_source(harness, "after_insert", A, 1)
        .await
        .map(drop)
}

/// A's two sends to a peer that has gone.
pub(super) async fn send_to_closed_peer(harness: &Harness) {
    harness.settle().await;
    for context in 1..=2 {
        let posted = harness
            .try_post(A, harness[A].send(B, 8, 5).context(context))
            .await;
        if harness.observe_result(format!("post{context}"), &posted) {
            harness.observe(
                format!("tx{context}"),
                outcome(harness.tx(A, context).await),
            );
        }
    }
}

pub(crate) async fn closed_peer(harness: &Harness) -> Result {
    harness.stage("peer_close");
    harness[B].endpoint()?.close()?;
    harness.stage("run");
    harness[B].is_idle.set(true);
    send_to_closed_peer(harness).await;
    Ok(())
}

/// Three peers send to B one after another, before B posts any receive.
pub(crate) async fn three_senders(harness: &Harness) -> Result {
    for (len, from) in [(10, C), (20, A), (30, D)] {
        harness.send(from, B, len, 5, 1).await?;
        harness.settle().await;
    }
    let mut got = Vec::new();
    for context in 0..3 {
        harness.recv(B, 0, 64, 5, context).await?;
        got.extend(harness.rx(B, context).await);
    }
    harness.observe("lens", list(got.iter().map(|entry| entry.len)));
    harness.observe(
        "sources",
        list(got.iter().map(|entry| harness[B].source(entry))),
    );
    Ok(())
}

/// A has reached B. Is it then cheaper for B to reach A, or for A to reach C?
pub(crate) async fn second_contact(harness: &Harness) -> Result {
    for (key, from, to) in [("reply", B, A), ("third", A, C)] {
        harness.recv(to, 64, 64, 5, 1).await?;
        let first = harness[from].post(&harness[from].send(to, 8, 5).context(2));
        if !harness.observe_result(format!("{key}_first_post"), &first) {
            harness.send(from, to, 8, 5, 2).await?;
        }
        harness.observe(format!("{key}_rx"), outcome(harness.rx(to, 1).await));
        harness.observe(format!("{key}_tx"), outcome(harness.tx(from, 2).await));
    }
    Ok(())
}

/// A forgets B, learns of it again, and sends to it.
pub(crate) async fn av_remove(harness: &Harness) -> Result {
    let old = harness[A].addr(B);
    harness.observe_result("remove", &harness[A].av()?.remove(old));
    harness.settle().await;
    harness.observe_bool("same_address", harness.insert_address(A, B)? == old);
    observe_recovery(harness).await
}

pub(crate) async fn av_insert_twice(harness: &Harness) -> Result {
    let old = harness[B].addr(A);
    harness.observe_bool("same_address", harness.insert_address(B, A)? == old);
    let source = observe_source(harness, "next", A, 0).await?;
    harness.observe_bool("source_is_first_address", source == Some(old));
    Ok(())
}
