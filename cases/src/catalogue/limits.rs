//! Programs that run out of something in a NIC.

use std::time::Duration;

use muslin_transport::*;

const COMPUTING: Duration = Duration::from_millis(100);

/// Posts an operation, and reads the CQ for as long as that gets `FI_EAGAIN`.
async fn post_reading(job: &Job, endpoint: &Endpoint, cq: &Cq, op: Op<'_>) -> Result {
    loop {
        match endpoint.post(&op) {
            Err(error) if error.is_again() => while cq.poll()?.is_some() {},
            result => return result,
        }
        job.idle().await;
    }
}

/// Rank 1 sends many small messages. Rank 0 posts all their receives late, and then reads its CQ.
pub(super) async fn receive_a_backlog(job: Job) -> Result {
    const MESSAGES: u64 = 3000;
    let endpoint = job.open(Caps::TAGGED).await?;
    let buffer = endpoint.buffer(8)?;
    if job.rank() == 1 {
        for _ in 0..MESSAGES {
            endpoint.tsend(&buffer, Addr::rank(0), 0).await?;
        }
    }
    endpoint.barrier().await?;
    if job.rank() == 0 {
        for message in 0..MESSAGES {
            endpoint.post(&Op::recv(&buffer).tag(0).context(message))?;
        }
        for _ in 0..MESSAGES {
            endpoint.rx_cq()?.next().await?;
        }
    }
    endpoint.barrier().await
}

const BLOCK: usize = 16 << 10;
const BLOCKS: usize = 2500;

/// Rank 1 sends 40 MB in blocks and waits until they have gone, while rank 0 waits outside libfabric.
pub(super) async fn send_ahead_of_the_receiver(job: Job) -> Result {
    let endpoint = job.open(Caps::TAGGED).await?;
    let block = endpoint.buffer(BLOCK)?;
    if job.rank() == 1 {
        for _ in 0..BLOCKS {
            endpoint.tsend(&block, Addr::rank(0), 0).await?;
        }
    }
    job.barrier().await?;
    for _ in (0..BLOCKS).filter(|_| job.rank() == 0) {
        endpoint.trecv(&block, 0).await?;
    }
    endpoint.barrier().await
}

/// Rank 1 posts 40 MB of sends and goes on to other work. Rank 0 then receives the first, and gives
/// up on a post after a thousand tries, as MPI libraries do.
pub(super) async fn receive_while_the_sender_works(job: Job) -> Result {
    let endpoint = job.open(Caps::TAGGED).await?;
    let block = endpoint.buffer(BLOCK)?;
    if job.rank() == 1 {
        for number in 0..BLOCKS as u64 {
            let send = Op::send(&block, Addr::rank(0)).tag(0).context(number);
            post_reading(&job, &endpoint, &endpoint.tx_cq()?, send).await?;
        }
    } else {
        job.sleep(COMPUTING).await;
        for tries in 1.. {
            endpoint.rx_cq()?.progress()?;
            match endpoint.post(&Op::recv(&block).tag(0).context(1)) {
                Err(error) if error.is_again() => job.idle().await,
                result => {
                    result?;
                    break;
                }
            }
            ensure!(
                tries < 1000,
                "failing to make progress on posting a receive"
            );
        }
    }
    job.barrier().await?;
    endpoint.barrier().await
}

/// Rank 1 sends at a pace that the network keeps up with, and leaves its CQ for later.
pub(super) async fn send_without_reading(job: Job) -> Result {
    let endpoint = job.open(Caps::TAGGED).await?;
    let buffer = endpoint.buffer(8)?;
    for number in (0..2000).filter(|_| job.rank() == 1) {
        let send = Op::send(&buffer, Addr::rank(0)).tag(0).context(number);
        while let Err(error) = endpoint.post(&send) {
            if !error.is_again() {
                return Err(error);
            }
            job.idle().await;
        }
        job.sleep(Duration::from_micros(10)).await;
    }
    endpoint.barrier().await
}

/// Rank 1 posts 300 large sends, and only then tells rank 0 to receive them.
pub(super) async fn post_large_sends_first(job: Job) -> Result {
    const SENDS: u64 = 300;
    let endpoint = job.open(Caps::MSG).await?;
    let block = endpoint.buffer(32 << 10)?;
    for number in (0..SENDS).filter(|_| job.rank() == 1) {
        let send = Op::send(&block, Addr::rank(0)).context(number);
        post_reading(&job, &endpoint, &endpoint.tx_cq()?, send).await?;
    }
    endpoint.barrier().await?;
    for _ in (0..SENDS).filter(|_| job.rank() == 0) {
        endpoint.recv(&block).await?;
    }
    endpoint.barrier().await
}

/// Each rank opens an endpoint for each of 256 cores.
pub(super) async fn open_an_endpoint_per_core(job: Job) -> Result {
    let first = job.open(Caps::TAGGED).await?;
    let mut others = Vec::new();
    for _ in 1..256 {
        let endpoint = first.domain().endpoint(first.info())?;
        endpoint.bind_av(&first.av()?)?;
        endpoint.bind_cq(&first.tx_cq()?, Flags::SEND | Flags::RECV)?;
        endpoint.enable()?;
        others.push(endpoint);
    }
    first.barrier().await
}

/// Every other rank sends a hundred results while rank 0 waits outside libfabric.
pub(super) async fn report_to_a_busy_rank(job: Job) -> Result {
    const RESULTS: usize = 100;
    let endpoint = job.open(Caps::TAGGED).await?;
    let result = endpoint.buffer(8)?;
    for count in [1, RESULTS] {
        for _ in (0..count).filter(|_| job.rank() != 0) {
            endpoint.tsend(&result, Addr::rank(0), 0).await?;
        }
        // The first result makes the connection, for which rank 0 has to take part.
        if count == RESULTS {
            job.barrier().await?;
        }
        for _ in (0..count * (job.size() - 1)).filter(|_| job.rank() == 0) {
            endpoint.trecv(&result, 0).await?;
        }
        endpoint.barrier().await?;
    }
    Ok(())
}

pub(super) async fn greet_every_rank(job: Job) -> Result {
    let endpoint = job.open(Caps::TAGGED).await?;
    let (greeting, answer) = (endpoint.buffer(8)?, endpoint.buffer(8)?);
    for distance in 1..job.size() {
        let peer = Addr::rank((job.rank() + distance) % job.size());
        let receive = endpoint.trecv(&answer, 0);
        endpoint.tsend(&greeting, peer, 0).await?;
        receive.await?;
    }
    endpoint.barrier().await
}
