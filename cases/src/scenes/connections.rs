//! Making and breaking connections. A connects, and B listens.

use muslin_transport::{Event, Result};

use super::peers::send_to_the_departed;
use crate::rig::words::{event, list, outcome};
use crate::rig::{A, B, Rig};

/// Whether connection data came. Some providers pad it, so only its start counts.
fn carries(event: Option<&Event>, data: &[u8]) -> bool {
    event.is_some_and(|event| event.data.starts_with(data))
}

pub(crate) async fn accept(rig: &Rig) -> Result {
    let listener = rig.listen()?;
    let (request, data) = rig.request(&listener, b"hello").await?;
    rig.say_whether("request_data", data.starts_with(b"hello"));
    rig.say("request_data_len", data.len());
    rig.say_returned(
        "accept",
        &rig[B].open_endpoint(&request)?.accept(b"welcome"),
    );
    let (client, server) = (rig.event(A).await, rig.event(B).await);
    rig.say("client", event(client.as_ref()));
    rig.say("server", event(server.as_ref()));
    rig.say_whether("accept_data", carries(client.as_ref(), b"welcome"));
    super::say_still_usable(rig).await
}

pub(crate) async fn reject(rig: &Rig) -> Result {
    let listener = rig.listen()?;
    let (request, _) = rig.request(&listener, b"hello").await?;
    rig.say_returned("reject", &listener.reject(&request, b"go away"));
    let client = rig.event(A).await;
    rig.say("client", event(client.as_ref()));
    rig.say_whether("reject_data", carries(client.as_ref(), b"go away"));
    rig.settle().await;
    rig.say("server_events", rig[B].take_events().len());
    Ok(())
}

/// A connects to an address at which B has stopped listening.
pub(crate) async fn connect_to_nobody(rig: &Rig) -> Result {
    let name = rig.listen()?.name()?;
    let connected = rig[A].open_endpoint(&rig.info)?.connect(&name, &[]);
    if rig.say_returned("connect", &connected) {
        rig.say("client", event(rig.event(A).await.as_ref()));
    }
    Ok(())
}

/// B has a receive posted before it accepts, and A sends as soon as it is connected.
pub(crate) async fn receive_before_accept(rig: &Rig) -> Result {
    let listener = rig.listen()?;
    let (request, _) = rig.request(&listener, &[]).await?;
    let server = rig[B].open_endpoint(&request)?;
    rig.say_returned("post", &rig[B].post(&rig[B].recv(0, 64, 0).context(1)));
    server.accept(&[])?;
    rig.say("client", event(rig.event(A).await.as_ref()));
    rig.send(A, B, 8, 0, 2).await?;
    rig.say("rx", outcome(rig.rx(B, 1).await));
    rig.say("tx", outcome(rig.tx(A, 2).await));
    Ok(())
}

/// Both sides have a receive posted when B shuts down, or closes its endpoint.
pub(crate) async fn hang_up(rig: &Rig, closes: bool) -> Result {
    rig.recv(A, 0, 64, 0, 1).await?;
    rig.recv(B, 0, 64, 0, 1).await?;
    let server = rig[B].endpoint()?;
    rig.say_returned(
        "call",
        &if closes {
            server.close()
        } else {
            server.shutdown()
        },
    );
    rig.say("client", event(rig.event(A).await.as_ref()));
    say_events(rig).await?;
    for (key, who) in [("client_recv", A), ("server_recv", B)] {
        rig.say(key, outcome(rig[who].rx.find(1)));
    }
    Ok(())
}

pub(crate) async fn send_after_shutdown(rig: &Rig) -> Result {
    rig[B].endpoint()?.shutdown()?;
    rig.say("client", event(rig.event(A).await.as_ref()));
    send_to_the_departed(rig).await;
    Ok(())
}

/// Says the events that each side has not looked at, which show whether the connection is gone.
pub(crate) async fn say_events(rig: &Rig) -> Result {
    rig.settle().await;
    for (key, who) in [("client_events", A), ("server_events", B)] {
        let events = rig[who].take_events();
        rig.say(key, list(events.iter().map(|one| event(Some(one)))));
    }
    Ok(())
}
