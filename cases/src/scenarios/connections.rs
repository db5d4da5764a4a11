//! Making and breaking connections. A connects, and B listens.

use muslin_transport::{Event, Result};

use super::peers::send_to_closed_peer;
use super::recovery::observe_recovery;
use crate::harness::format::{event, list, outcome};
use crate::harness::{A, B, Harness};

/// Whether connection data came. Some providers pad it, so only its start counts.
fn carries(event: Option<&Event>, data: &[u8]) -> bool {
    event.is_some_and(|event| event.data.starts_with(data))
}

pub(crate) async fn accept(harness: &Harness) -> Result {
    let listener = harness.listen()?;
    let (request, data) = harness.request(&listener, b"hello").await?;
    harness.observe_bool("request_data", data.starts_with(b"hello"));
    harness.observe("request_data_len", data.len());
    harness.observe_result(
        "accept",
        &harness[B].open_endpoint(&request)?.accept(b"welcome"),
    );
    let (client, server) = (harness.event(A).await, harness.event(B).await);
    harness.observe("client", event(client.as_ref()));
    harness.observe("server", event(server.as_ref()));
    harness.observe_bool("accept_data", carries(client.as_ref(), b"welcome"));
    observe_recovery(harness).await
}

pub(crate) async fn reject(harness: &Harness) -> Result {
    let listener = harness.listen()?;
    let (request, _) = harness.request(&listener, b"hello").await?;
    harness.observe_result("reject", &listener.reject(&request, b"go away"));
    let client = harness.event(A).await;
    harness.observe("client", event(client.as_ref()));
    harness.observe_bool("reject_data", carries(client.as_ref(), b"go away"));
    harness.settle().await;
    harness.observe("server_events", harness[B].take_events().len());
    Ok(())
}

/// A connects to an address at which B has stopped listening.
pub(crate) async fn connect_to_nobody(harness: &Harness) -> Result {
    let name = harness.listen()?.name()?;
    let connected = harness[A].open_endpoint(&harness.info)?.connect(&name, &[]);
    if harness.observe_result("connect", &connected) {
        harness.observe("client", event(harness.event(A).await.as_ref()));
    }
    Ok(())
}

/// B has a receive posted before it accepts, and A sends as soon as it is connected.
pub(crate) async fn receive_before_accept(harness: &Harness) -> Result {
    let listener = harness.listen()?;
    let (request, _) = harness.request(&listener, &[]).await?;
    let server = harness[B].open_endpoint(&request)?;
    harness.observe_result(
        "post",
        &harness[B].post(&harness[B].recv(0, 64, 0).context(1)),
    );
    server.accept(&[])?;
    harness.observe("client", event(harness.event(A).await.as_ref()));
    harness.send(A, B, 8, 0, 2).await?;
    harness.observe("rx", outcome(harness.rx(B, 1).await));
    harness.observe("tx", outcome(harness.tx(A, 2).await));
    Ok(())
}

/// Both sides have a receive posted when B shuts down, or closes its endpoint.
pub(crate) async fn hang_up(harness: &Harness, closes: bool) -> Result {
    harness.recv(A, 0, 64, 0, 1).await?;
    harness.recv(B, 0, 64, 0, 1).await?;
    let server = harness[B].endpoint()?;
    harness.observe_result(
        "call",
        &if closes {
            server.close()
        } else {
            server.shutdown()
        },
    );
    harness.observe("client", event(harness.event(A).await.as_ref()));
    observe_events(harness).await?;
    for (key, who) in [("client_recv", A), ("server_recv", B)] {
        harness.observe(key, outcome(harness[who].rx.find(1)));
    }
    Ok(())
}

pub(crate) async fn send_after_shutdown(harness: &Harness) -> Result {
    harness[B].endpoint()?.shutdown()?;
    harness.observe("client", event(harness.event(A).await.as_ref()));
    send_to_closed_peer(harness).await;
    Ok(())
}

/// Observes the events that each side has not looked at, which show whether the connection is gone.
pub(crate) async fn observe_events(harness: &Harness) -> Result {
    harness.settle().await;
    for (key, who) in [("client_events", A), ("server_events", B)] {
        let events = harness[who].take_events();
        harness.observe(key, list(events.iter().map(|one| event(Some(one)))));
    }
    Ok(())
}
