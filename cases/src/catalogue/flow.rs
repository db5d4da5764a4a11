//! Programs that meet first contact, back-pressure and long runs.

use std::time::Duration;

use muslin_transport::*;

/// Rank 0 sends from a ring of `tx_attr->size` buffers, until `FI_EAGAIN` says that all are in use.
pub(super) async fn send_until_refused(job: Job) -> Result {
    let endpoint = job.open(Caps::MSG).await?;
    if job.rank() == 0 {
        let slots = endpoint.info().tx_size.min(1 << 16);
        let ring = endpoint.buffer(8 * slots)?;
        let mut posted = 0;
        loop {
            let slot = 8 * (posted % slots);
            match endpoint.post(&Op::send(ring.span(slot..slot + 8), Addr::rank(1)).context(1)) {
                Err(error) if error.is_again() => break,
                result => result?,
            }
            posted += 1;
            job.observe("posted", posted);
            ensure!(
                posted <= slots,
                "{posted} sends share a ring of {slots} buffers"
            );
        }
    }
    endpoint.barrier().await
}

/// Rank 0 retries a send until it is accepted, and reads no CQ meanwhile.
pub(super) async fn retry_without_reading(job: Job) -> Result {
    let endpoint = job.open(Caps::TAGGED).await?;
    let message = endpoint.buffer(8)?;
    if job.rank() == 0 {
        let send = Op::send(&message, Addr::rank(1)).tag(0).context(1);
        while let Err(error) = endpoint.post(&send) {
            if !error.is_again() {
                return Err(error);
            }
            job.idle().await;
        }
        endpoint.tx_cq()?.next().await?;
    } else {
        endpoint.trecv(&message, 0).await?;
    }
    endpoint.barrier().await
}

/// Rank 0 sends to a peer that has gone, and is ready for an error.
pub(super) async fn send_to_a_closed_peer(job: Job) -> Result {
    let endpoint = job.open(Caps::TAGGED).await?;
    if job.rank() == 1 {
        endpoint.close()?;
        return job.barrier().await;
    }
    job.barrier().await?;
    match endpoint.tsend(&endpoint.buffer(8)?, Addr::rank(1), 0).await {
        Ok(_) => job.observe("send", "ok"),
        Err(error) => job.observe("send", error.code().ok_or(error)?),
    }
    Ok(())
}

/// A program that was written for the first API opens an endpoint.
pub(super) async fn ask_with_an_old_api(job: Job) -> Result {
    let mut hints = Hints::default();
    hints.api = Some(Version(1, 0));
    hints.caps = Caps::TAGGED;
    let endpoint = job.open(hints).await?;
    job.observe("provider", &endpoint.info().provider);
    Ok(())
}

/// Rank 0 times the same bytes as one message and as many.
pub(super) async fn send_whole_and_in_parts(job: Job) -> Result {
    const TOTAL: usize = 4 << 20;
    const PARTS: usize = 32;
    let endpoint = job.open(Caps::TAGGED).await?;
    let bytes = endpoint.buffer(TOTAL)?;
    let time = async |parts: usize| -> Result<Duration> {
        let start = job.now();
        for part in 0..parts {
            let span = bytes.span(part * TOTAL / parts..(part + 1) * TOTAL / parts);
            match job.rank() {
                0 => endpoint.tsend(span, Addr::rank(1), 0).await?,
                _ => endpoint.trecv(span, 0).await?,
            };
        }
        Ok(job.now() - start)
    };
    let (in_parts, whole) = (time(PARTS).await?, time(1).await?);
    if job.rank() == 0 {
        let times = format!(
            "one message took {whole:.1?}, and the same bytes in {PARTS} took {in_parts:.1?}"
        );
        ensure!(whole < in_parts * 5 / 4, "{times}");
    }
    endpoint.barrier().await
}

/// The two ranks pass a message back and forth.
pub(super) async fn exchange_for_long(job: Job) -> Result {
    const ROUNDS: usize = 1500;
    let endpoint = job.open(Caps::TAGGED).await?;
    let (message, peer) = (endpoint.buffer(8)?, Addr::rank(1 - job.rank()));
    for round in 1..=ROUNDS {
        if job.rank() == 0 {
            endpoint.tsend(&message, peer, 0).await?;
            endpoint.trecv(&message, 0).await?;
            job.observe("rounds", round);
        } else {
            endpoint.trecv(&message, 0).await?;
            endpoint.tsend(&message, peer, 0).await?;
        }
    }
    endpoint.barrier().await
}

/// Every rank sends one message to every other.
pub(super) async fn greet_every_rank(job: Job) -> Result {
    let endpoint = job.open(Caps::TAGGED).await?;
    let (greeting, inbox) = (endpoint.buffer(8)?, endpoint.buffer(8)?);
    let others = || (0..job.size()).filter(|rank| *rank != job.rank());
    for rank in others() {
        endpoint
            .tsend(&greeting, Addr::rank(rank), job.rank() as u64)
            .await?;
    }
    for rank in others() {
        endpoint.trecv(&inbox, rank as u64).await?;
    }
    endpoint.barrier().await
}
