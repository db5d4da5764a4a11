//! A rendezvous: each sender announces its buffer, and the receiver reads it and says when it has.

use std::time::Duration;

use muslin_transport::*;

use super::support::planted;
use crate::Case;

const RECEIVER: usize = 0;
const BYTES: usize = 4096;
/// What the receiver spends on each announcement.
const MATCHING: Duration = Duration::from_micros(30);

pub(super) fn cases() -> Vec<Case> {
    vec![planted(
        "rendezvous-in-order",
        "A receiver takes each completion for that of its oldest read",
        (4, &[]),
        run,
    )]
}

async fn run(job: Job, fixed: bool) -> Result {
    let endpoint = job.open(Caps::MSG | Caps::RMA).await?;
    if job.rank() == RECEIVER {
        receive(&job, &endpoint, fixed).await?;
    } else {
        let payload = endpoint.register(BYTES, Access::REMOTE_READ)?;
        payload.write_u64(BYTES - 8, job.rank() as u64)?;
        let announcement = endpoint.buffer(32)?;
        announcement.write_u64(0, job.rank() as u64)?;
        announcement.write(8, &payload.remote().to_bytes())?;
        endpoint.send(&announcement, Addr::rank(RECEIVER)).await?;
        endpoint.recv(&announcement).await?;
    }
    endpoint.barrier().await
}

async fn receive(job: &Job, endpoint: &Endpoint, fixed: bool) -> Result {
    let announcement = endpoint.buffer(32)?;
    let mut reads = Vec::new();
    for index in 0..job.size() as u64 - 1 {
        endpoint.recv(&announcement).await?;
        job.sleep(MATCHING).await;
        let sender = announcement.read_u64(0)?;
        let origin = RemoteSpan::from_bytes(&announcement.span(8..).to_vec()?)?;
        let inbox = endpoint.buffer(BYTES)?;
        let read = Op::read(&inbox, Addr::rank(sender as usize), origin);
        endpoint.submit(read.context(index + 1)).await?;
        reads.push((sender, inbox));
    }
    for oldest in 0..reads.len() {
        let entry = endpoint.tx_cq()?.next().await?;
        let named = entry.context.filter(|_| fixed);
        let (sender, inbox) = &reads[named.map_or(oldest, |context| context as usize - 1)];
        ensure!(
            inbox.read_u64(BYTES - 8)? == *sender,
            "rank {sender}'s payload was used before it had arrived"
        );
        endpoint
            .submit(Op::inject(&[1], Addr::rank(*sender as usize)))
            .await?;
    }
    Ok(())
}
