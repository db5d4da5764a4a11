//! A program that was written on tcp asks for RMA, and leaves `mr_mode` at 0. That promises nothing,
//! and a provider with a device needs the program to take its keys and use virtual addresses.

use muslin_transport::*;

pub(super) async fn run(job: Job, fixed: bool) -> Result {
    let mut hints = Hints::new(Caps::RMA | Caps::WRITE | Caps::REMOTE_WRITE);
    if !fixed {
        hints.mr_mode = MrMode::empty();
    }
    let endpoint = job.open(hints).await?;
    job.observe("provider", &endpoint.info().provider);
    endpoint.barrier().await
}
