//! Programs on connected endpoints. Rank 0 listens, and rank 1 connects.

use std::time::Duration;

use muslin_transport::*;

const SERVER: usize = 0;
const PEER: Addr = Addr::UNSPEC;

/// A connected endpoint, with a CQ of this size for each direction.
async fn connect(job: &Job, cq_size: usize, selective: Flags) -> Result<Endpoint> {
    connect_with(job, Caps::MSG, cq_size, selective).await
}

pub(super) async fn connect_with(
    job: &Job,
    caps: Caps,
    cq_size: usize,
    selective: Flags,
) -> Result<Endpoint> {
    let mut info = job.get_info(&Hints::new(caps).endpoint(EndpointType::Msg))?;
    let domain = job.domain(&info)?;
    let eq = domain.event_queue()?;
    let listener = domain.listen(&eq)?;
    let names = job.exchange(&listener.name()?).await?;
    if job.rank() == SERVER {
        let EventKind::Request(request) = eq.next().await?.kind else {
            return Err(Error::wrong("the first event is not a connection request"));
        };
        info = *request;
    }
    let endpoint = domain.endpoint(&info)?;
    endpoint.bind_eq(&eq)?;
    for direction in [Flags::SEND, Flags::RECV] {
        match selective.contains(direction) {
            true => endpoint.bind_selective_cq(&domain.cq(cq_size)?, direction)?,
            false => endpoint.bind_cq(&domain.cq(cq_size)?, direction)?,
        }
    }
    endpoint.enable()?;
    match job.rank() {
        SERVER => endpoint.accept(&[])?,
        _ => endpoint.connect(&names[SERVER], &[])?,
    }
    let event = eq.next().await?.kind;
    ensure!(event == EventKind::Connected, "connecting gave {event:?}");
    job.barrier().await?;
    Ok(endpoint)
}

/// The server shuts down, and takes its posted buffers back.
pub(super) async fn drain_after_shutdown(job: Job) -> Result {
    let endpoint = connect(&job, 0, Flags::empty()).await?;
    let buffer = endpoint.buffer(64)?;
    if job.rank() == SERVER {
        let receive = endpoint.recv(&buffer);
        endpoint.shutdown()?;
        let code = receive.await.err().and_then(|error| error.code());
        ensure!(
            code == Some(Code::ECANCELED),
            "the receive was not cancelled"
        );
    }
    job.barrier().await
}

/// As [`drain_after_shutdown`], with raw entries, whose flags say which pool the buffer is from.
pub(super) async fn sort_errors_by_flags(job: Job) -> Result {
    let endpoint = connect(&job, 0, Flags::empty()).await?;
    let buffer = endpoint.buffer(64)?;
    if job.rank() == SERVER {
        endpoint.submit(Op::recv(&buffer).context(1)).await?;
        endpoint.shutdown()?;
        let entry = endpoint.rx_cq()?.next().await?;
        job.observe("flags", entry.flags);
        let is_known = entry.flags.intersects(Flags::SEND | Flags::RECV);
        ensure!(is_known, "neither a send nor a receive failed: {entry}");
    }
    job.barrier().await
}

/// The client asks for a completion only on the last send of a batch.
pub(super) async fn signal_the_last_send(job: Job) -> Result {
    const LAST: u64 = 4;
    let endpoint = connect(&job, 0, Flags::SEND).await?;
    let message = endpoint.buffer(8)?;
    if job.rank() == SERVER {
        for _ in 1..=LAST {
            endpoint.recv(&message).await?;
        }
    } else {
        for number in 1..=LAST {
            let flags = if number == LAST {
                Flags::COMPLETION
            } else {
                Flags::empty()
            };
            endpoint
                .submit(Op::send(&message, PEER).flags(flags).context(number))
                .await?;
        }
        let number = endpoint.tx_cq()?.next().await?.context.unwrap_or(0);
        ensure!(
            number == LAST,
            "send {number} completed, and only send {LAST} asked to"
        );
    }
    endpoint.barrier().await
}

/// The client gathers a header and a body into one small message.
pub(super) async fn send_header_and_body(job: Job) -> Result {
    let endpoint = connect(&job, 0, Flags::empty()).await?;
    if job.rank() == SERVER {
        let message = endpoint.buffer(16)?;
        endpoint.recv(&message).await?;
        let (header, body) = (message.read_u64(0)?, message.read_u64(8)?);
        ensure!(
            (header, body) == (1, 42),
            "header 1 and body 42 arrived as {header} and {body}"
        );
    } else {
        let (header, body) = (endpoint.buffer(8)?, endpoint.buffer(8)?);
        header.write_u64(0, 1)?;
        body.write_u64(0, 42)?;
        endpoint.start(Op::send(&header, PEER).and(&body)).await?;
    }
    endpoint.barrier().await
}

/// The server posts more receives than its CQ holds, and computes while they complete.
pub(super) async fn receive_a_burst(job: Job) -> Result {
    const BURST: usize = 32;
    let endpoint = connect(&job, BURST / 2, Flags::empty()).await?;
    let messages = endpoint.buffer(8 * BURST)?;
    let slots = (0..BURST).map(|slot| messages.span(8 * slot..8 * slot + 8));
    if job.rank() == SERVER {
        let receives: Vec<_> = slots.map(|slot| endpoint.recv(slot)).collect();
        job.sleep(Duration::from_millis(100)).await;
        for receive in receives {
            receive.await?;
        }
    } else {
        for slot in slots {
            endpoint.send(slot, PEER).await?;
        }
    }
    endpoint.barrier().await
}

/// The client injects heartbeats, and expects an error entry once the server has gone.
pub(super) async fn send_heartbeats(job: Job) -> Result {
    const BEATS: usize = 20;
    let endpoint = connect(&job, 0, Flags::empty()).await?;
    if job.rank() == SERVER {
        return endpoint.close();
    }
    for _ in 0..BEATS {
        endpoint.submit(Op::inject(b"alive", PEER)).await?;
        job.sleep(Duration::from_millis(10)).await;
        if let Some(entry) = endpoint.tx_cq()?.poll()? {
            job.observe("entry", entry);
            return Ok(());
        }
    }
    Err(Error::wrong(format!(
        "{BEATS} heartbeats to a closed peer, and no error"
    )))
}

/// The client sends a message of no bytes, as a signal.
pub(super) async fn send_an_empty_message(job: Job) -> Result {
    let endpoint = connect(&job, 0, Flags::empty()).await?;
    let buffer = endpoint.buffer(8)?;
    match job.rank() {
        SERVER => endpoint.recv(&buffer).await?,
        _ => endpoint.send(buffer.span(0..0), PEER).await?,
    };
    endpoint.barrier().await
}
