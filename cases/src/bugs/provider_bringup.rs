//! "noob questions" (ofiwg, November 2019).
//!
//! A new provider has connected and datagram endpoints, and counts on rxm or rxd for the RDM
//! endpoint that Open MPI wants. This program asks as Open MPI 4.0 does, and sends one message.

use muslin_transport::*;

pub(super) async fn run(job: Job, fixed: bool) -> Result {
    let mut hints = Hints::default();
    // From API 1.5 on, an `mr_mode` of 0 means "no demands", and rxd accepts the provider.
    hints.api = Some(if fixed { Version(1, 5) } else { Version(1, 0) });
    hints.caps = Caps::TAGGED;
    hints.mode = Mode::CONTEXT;
    hints.order = Order::SAS;
    hints.resource_mgmt = Some(true);
    let endpoint = job.open(hints).await?;
    job.observe("provider", &endpoint.info().provider);

    let message = endpoint.buffer(8)?;
    if job.rank() == 0 {
        message.write_u64(0, 42)?;
        endpoint.tsend(&message, Addr::rank(1), 0).await?;
    } else {
        endpoint.trecv(&message, 0).await?;
        ensure!(message.read_u64(0)? == 42, "the message is damaged");
    }
    endpoint.barrier().await
}
