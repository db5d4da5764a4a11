//! Programs whose peer has gone, or does not take part.

use std::time::Duration;

use muslin_transport::*;

/// The codes by which most providers say that a peer cannot be reached, for now or for good.
const LOST: [Code; 2] = [Code::ECONNREFUSED, Code::ECANCELED];

/// Rank 0 sends a report, and does without it if the peer is lost.
async fn report(job: &Job, endpoint: &Endpoint) -> Result {
    match endpoint.tsend(&endpoint.buffer(8)?, Addr::rank(1), 0).await {
        Err(error) if error.code().is_some_and(|it| LOST.contains(&it)) => {
            job.observe("peer", "lost")
        }
        result => drop(result?),
    }
    Ok(())
}

/// Rank 1 finishes before rank 0's last message.
pub(super) async fn report_to_a_finished_peer(job: Job) -> Result {
    let endpoint = job.open(Caps::TAGGED).await?;
    if job.rank() == 1 {
        endpoint.close()?;
        return job.barrier().await;
    }
    job.barrier().await?;
    report(&job, &endpoint).await
}

/// The case's fault breaks the connection under rank 0's message.
pub(super) async fn report_over_a_bad_link(job: Job) -> Result {
    let endpoint = job.open(Caps::TAGGED).await?;
    if job.rank() == 0 {
        report(&job, &endpoint).await?;
    }
    endpoint.barrier().await
}

/// Rank 0 posts a receive for a large message and waits outside libfabric until that has been sent.
pub(super) async fn receive_in_the_background(job: Job) -> Result {
    let endpoint = job.open(Caps::TAGGED).await?;
    let block = endpoint.buffer(1 << 20)?;
    let receive = (job.rank() == 0).then(|| endpoint.trecv(&block, 0));
    job.barrier().await?;
    if job.rank() == 1 {
        endpoint.tsend(&block, Addr::rank(0), 0).await?;
    }
    job.barrier().await?;
    match receive {
        Some(receive) => receive.await.map(drop),
        None => Ok(()),
    }
}

/// Rank 1 writes to a window that rank 0 has closed, and is ready for `FI_EACCES`.
pub(super) async fn write_too_late(job: Job) -> Result {
    let endpoint = job.open(Caps::RMA).await?;
    let window = endpoint.register(64, Access::REMOTE)?;
    let target = job.share(&window).await?[0];
    window.close()?;
    endpoint.barrier().await?;
    if job.rank() == 1 {
        match endpoint
            .write(&endpoint.buffer(8)?, Addr::rank(0), target)
            .await
        {
            Err(error) if error.code() == Some(Code::EACCES) => job.observe("window", "closed"),
            result => drop(result?),
        }
    }
    endpoint.barrier().await
}

/// Rank 1 writes a value and then a flag, a hundred times. Rank 0 trusts the value when it sees the flag.
pub(super) async fn write_then_flag(job: Job) -> Result {
    let endpoint = job.open(Caps::RMA).await?;
    let window = endpoint.register(2048, Access::REMOTE)?;
    let (target, source) = (job.share(&window).await?[0], endpoint.buffer(2048)?);
    for round in 1..=100 {
        if job.rank() == 1 {
            source.write_u64(0, round)?;
            let value = endpoint.write(source.span(..1024), Addr::rank(0), target.at(0, 1024));
            let flag = endpoint.write(source.span(..8), Addr::rank(0), target.at(1024, 8));
            value.await.and(flag.await)?;
        } else {
            while window.read_u64(1024)? != round {
                endpoint.rx_cq()?.progress()?;
                job.sleep(Duration::from_nanos(100)).await;
            }
            let value = window.read_u64(0)?;
            ensure!(
                value == round,
                "the flag says {round}, and the value is {value}"
            );
        }
        endpoint.barrier().await?;
    }
    Ok(())
}

/// Any program.
pub(super) async fn open_and_close(job: Job) -> Result {
    job.open(Caps::TAGGED).await?.barrier().await
}

/// Rank 0 posts its receive after the message has come, and knows its entry by the flags.
pub(super) async fn receive_late_by_flags(job: Job) -> Result {
    let endpoint = job.open(Caps::MSG).await?;
    let buffer = endpoint.buffer(8)?;
    if job.rank() == 1 {
        endpoint.send(&buffer, Addr::rank(0)).await?;
    }
    endpoint.barrier().await?;
    if job.rank() == 0 {
        endpoint.rx_cq()?.progress()?;
        let flags = endpoint.recv(&buffer).await?.flags;
        ensure!(flags.contains(Flags::RECV), "the entry has {flags}");
    }
    endpoint.barrier().await
}
