//! Programs that depend on matching: unexpected messages, probes, wildcards and shared buffers.

use std::time::Duration;

use muslin_transport::*;

/// Rank 0 sends many blocks, and rank 1 needs the last one first.
pub(super) async fn receive_in_reverse(job: Job) -> Result {
    const BLOCKS: u64 = 100;
    let endpoint = job.open(Caps::TAGGED).await?;
    let block = endpoint.buffer(8)?;
    for number in 0..BLOCKS {
        match job.rank() {
            0 => endpoint.tsend(&block, Addr::rank(1), number).await?,
            _ => endpoint.trecv(&block, BLOCKS - 1 - number).await?,
        };
    }
    endpoint.barrier().await
}

/// A large and then a small message fill rank 0's multi-receive buffer, which it reuses on release.
pub(super) async fn share_one_buffer(job: Job) -> Result {
    const SIZES: [usize; 3] = [0, 1 << 20, 64 << 10];
    let total = SIZES.iter().sum();
    let endpoint = job.open(Caps::MSG | Caps::MULTI_RECV).await?;
    let buffer = endpoint.buffer(total)?;
    let send = Op::send(buffer.span(..SIZES[job.rank()]), Addr::rank(0)).context(1);
    match job.rank() {
        0 => {
            endpoint
                .submit(Op::recv(&buffer).flags(Flags::MULTI_RECV).context(1))
                .await?;
            endpoint.barrier().await?;
            let (mut received, mut is_released) = (0, false);
            while !is_released {
                let entry = endpoint.rx_cq()?.next().await?;
                received += entry.len;
                is_released = entry.flags.contains(Flags::MULTI_RECV);
            }
            ensure!(
                received == total,
                "the buffer was released with {received} of {total} bytes received"
            );
        }
        1 => {
            endpoint.submit(send).await?;
            job.barrier().await?;
            job.sleep(Duration::from_millis(200)).await;
        }
        _ => {
            job.barrier().await?;
            job.sleep(Duration::from_millis(20)).await;
            endpoint.submit(send).await?;
        }
    }
    endpoint.barrier().await
}

/// `MPI_Mprobe` and `MPI_Mrecv`: rank 0 peeks until rank 1's message is there, and claims it.
pub(super) async fn probe_and_claim(job: Job) -> Result {
    let endpoint = job.open(Caps::TAGGED | Caps::SOURCE).await?;
    let (message, cq) = (endpoint.buffer(8)?, endpoint.rx_cq()?);
    if job.rank() == 1 {
        endpoint.tsend(&message, Addr::rank(0), 0).await?;
        return endpoint.barrier().await;
    }
    let peek = Op::new(OpKind::Recv, Addr::UNSPEC).tag(0).context(1);
    for probes in 1.. {
        endpoint
            .submit(peek.clone().flags(Flags::PEEK | Flags::CLAIM))
            .await?;
        if cq.next().await?.error.is_none() {
            break;
        }
        ensure!(
            probes < 1000,
            "{probes} probes in a second found no message"
        );
        job.sleep(Duration::from_millis(1)).await;
    }
    endpoint
        .submit(Op::recv(&message).tag(0).context(1).flags(Flags::CLAIM))
        .await?;
    let source = cq.next().await?.source;
    ensure!(
        source == Addr::rank(1),
        "rank 1 sent the message, and its source is {source}"
    );
    endpoint.barrier().await
}

/// Rank 0 has no `FI_SOURCE`, and reads into a variable that an earlier entry has used.
pub(super) async fn read_an_unknown_source(job: Job) -> Result {
    let endpoint = job.open(Caps::TAGGED).await?;
    let message = endpoint.buffer(8)?;
    if job.rank() == 1 {
        endpoint.tsend(&message, Addr::rank(0), 0).await?;
        return endpoint.barrier().await;
    }
    endpoint
        .submit(Op::recv(&message).tag(0).context(1))
        .await?;
    let mut entry = [Completion::default()];
    entry[0].source = Addr::rank(7);
    while let Err(error) = endpoint.rx_cq()?.read_from(&mut entry) {
        if !error.is_again() {
            return Err(error);
        }
        job.idle().await;
    }
    let source = entry[0].source;
    ensure!(
        [Addr::NOTAVAIL, Addr::rank(1)].contains(&source),
        "rank 1 sent the message, and its source is {source}"
    );
    endpoint.barrier().await
}

/// Rank 0 posts a receive for each cell of a halo, before any message is sent.
pub(super) async fn post_every_receive_first(job: Job) -> Result {
    const CELLS: usize = 16 << 10;
    let endpoint = job.open(Caps::TAGGED).await?;
    if job.rank() == 0 {
        let halo = endpoint.buffer(8 * CELLS)?;
        for cell in 0..CELLS {
            let receive = Op::recv(halo.span(8 * cell..8 * cell + 8)).tag(cell as u64);
            match endpoint.post(&receive.context(cell as u64)) {
                Err(error) if error.is_again() => break,
                result => result?,
            }
        }
    }
    endpoint.barrier().await
}

/// Rank 1 gathers a header and a body, and rank 0 learns the type of message from its tag.
pub(super) async fn dispatch_by_tag(job: Job) -> Result {
    const UPDATE: u64 = 3;
    let endpoint = job.open(Caps::TAGGED).await?;
    let message = endpoint.buffer(1024)?;
    if job.rank() == 0 {
        let tag = endpoint
            .start(Op::recv(&message).tag(0).ignore(0xff))
            .await?
            .tag;
        ensure!(
            tag == UPDATE,
            "tag {UPDATE:#x} was sent, and {tag:#x} arrived"
        );
    } else {
        let send = Op::send(message.span(..16), Addr::rank(0)).and(message.span(512..));
        endpoint.start(send.tag(UPDATE)).await?;
    }
    endpoint.barrier().await
}
