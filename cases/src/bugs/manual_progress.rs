//! The trap that a maintainer pointed at in "Not receiving messages from other ranks"
//! (libfabric-users, February 2021).
//!
//! Rank 1 posts a receive, and waits for rank 0 outside libfabric before it looks at its CQ.

use muslin_transport::*;

pub(super) async fn run(job: Job, fixed: bool) -> Result {
    let endpoint = job.open(Caps::TAGGED).await?;
    let message = endpoint.buffer(8)?;
    if job.rank() == 0 {
        job.observe("progress", endpoint.info().progress);
        job.observe("sent", 0);
        message.write_u64(0, 42)?;
        endpoint.tsend(&message, Addr::rank(1), 0).await?;
        job.observe("sent", 1);
        job.barrier().await?;
    } else {
        let received = endpoint.trecv(&message, 0);
        if fixed {
            // This barrier reads the endpoint's CQs while it waits.
            endpoint.barrier().await?;
        } else {
            job.barrier().await?;
        }
        received.await?;
        ensure!(message.read_u64(0)? == 42, "the message is damaged");
    }
    endpoint.barrier().await
}
