//! Peers that are unknown, many, removed or gone.

use muslin_transport::{Addr, Caps, Result};

use crate::rig::words::{hex, list, outcome};
use crate::rig::{A, B, C, D, Rig, Who};

/// One message to B. Says how it ended and whom B takes for its sender.
async fn say_source(rig: &Rig, key: &str, from: Who, context: u64) -> Result<Option<Addr>> {
    rig.recv(B, 0, 64, 5, context).await?;
    rig.send(from, B, 8, 5, 10 + context).await?;
    let rx = rig.rx(B, context).await;
    rig.say(format!("{key}_rx"), outcome(rx));
    rig.say(
        format!("{key}_src"),
        rx.map_or("none", |rx| rig[B].source(&rx)),
    );
    Ok(rx.map(|rx| rx.source))
}

pub(crate) async fn stranger(rig: &Rig) -> Result {
    rig.say_whether(
        "granted_source_err",
        rig.info.caps.contains(Caps::SOURCE_ERR),
    );
    let source = say_source(rig, "stranger", A, 0).await?;
    if let Some(source) = source.filter(|&source| source != Addr::NOTAVAIL) {
        rig.say("raw_src", hex(source.0));
    }
    rig.introduce(B, A)?;
    say_source(rig, "after_insert", A, 1).await.map(drop)
}

/// A's two sends to a peer that has gone.
pub(super) async fn send_to_the_departed(rig: &Rig) {
    rig.settle().await;
    for context in 1..=2 {
        let posted = rig.offer(A, rig[A].send(B, 8, 5).context(context)).await;
        if rig.say_returned(format!("post{context}"), &posted) {
            rig.say(format!("tx{context}"), outcome(rig.tx(A, context).await));
        }
    }
}

pub(crate) async fn closed_peer(rig: &Rig) -> Result {
    rig.stage("peer_close");
    rig[B].endpoint()?.close()?;
    rig.stage("run");
    rig[B].is_idle.set(true);
    send_to_the_departed(rig).await;
    Ok(())
}

/// Three peers send to B one after another, before B posts any receive.
pub(crate) async fn three_senders(rig: &Rig) -> Result {
    for (len, from) in [(10, C), (20, A), (30, D)] {
        rig.send(from, B, len, 5, 1).await?;
        rig.settle().await;
    }
    let mut got = Vec::new();
    for context in 0..3 {
        rig.recv(B, 0, 64, 5, context).await?;
        got.extend(rig.rx(B, context).await);
    }
    rig.say("lens", list(got.iter().map(|entry| entry.len)));
    rig.say(
        "sources",
        list(got.iter().map(|entry| rig[B].source(entry))),
    );
    Ok(())
}

/// A has reached B. Is it then cheaper for B to reach A, or for A to reach C?
pub(crate) async fn second_contact(rig: &Rig) -> Result {
    for (key, from, to) in [("reply", B, A), ("third", A, C)] {
        rig.recv(to, 64, 64, 5, 1).await?;
        let first = rig[from].post(&rig[from].send(to, 8, 5).context(2));
        if !rig.say_returned(format!("{key}_first_post"), &first) {
            rig.send(from, to, 8, 5, 2).await?;
        }
        rig.say(format!("{key}_rx"), outcome(rig.rx(to, 1).await));
        rig.say(format!("{key}_tx"), outcome(rig.tx(from, 2).await));
    }
    Ok(())
}

/// A forgets B, learns of it again, and sends to it.
pub(crate) async fn av_remove(rig: &Rig) -> Result {
    let old = rig[A].addr(B);
    rig.say_returned("remove", &rig[A].av()?.remove(old));
    rig.settle().await;
    rig.say_whether("same_address", rig.introduce(A, B)? == old);
    super::say_still_usable(rig).await
}

pub(crate) async fn av_insert_twice(rig: &Rig) -> Result {
    let old = rig[B].addr(A);
    rig.say_whether("same_address", rig.introduce(B, A)? == old);
    let source = say_source(rig, "next", A, 0).await?;
    rig.say_whether("source_is_first_address", source == Some(old));
    Ok(())
}
