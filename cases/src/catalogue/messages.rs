//! Programs that send one message, and rely on what the man pages say of it.

use std::time::Duration;

use muslin_transport::*;

/// Rank 1's receive buffer lies before another value, and rank 0 sends more than it holds.
pub(super) async fn send_too_much(job: Job) -> Result {
    let endpoint = job.open(Caps::TAGGED).await?;
    let memory = endpoint.buffer(16)?;
    if job.rank() == 0 {
        memory.write_u64(8, 666)?;
        job.barrier().await?;
        endpoint.tsend(&memory, Addr::rank(1), 0).await?;
    } else {
        memory.write_u64(8, 42)?;
        let receive = endpoint.trecv(memory.span(0..8), 0);
        job.barrier().await?;
        let code = receive.await.err().and_then(|error| error.code());
        let neighbour = memory.read_u64(8)?;
        ensure!(
            neighbour == 42,
            "the value after the buffer changed from 42 to {neighbour}"
        );
        ensure!(
            code == Some(Code::ETRUNC),
            "no FI_ETRUNC says that the message was cut"
        );
    }
    endpoint.barrier().await
}

/// Rank 0 reuses its buffer as soon as `FI_INJECT` allows.
pub(super) async fn reuse_an_injected_buffer(job: Job) -> Result {
    let endpoint = job.open(Caps::TAGGED).await?;
    let message = endpoint.buffer(8)?;
    if job.rank() == 0 {
        message.write_u64(0, 42)?;
        let send = Op::send(&message, Addr::rank(1)).tag(0).context(1);
        let send = send.flags(Flags::INJECT | Flags::DELIVERY_COMPLETE);
        // Retried by hand, since `submit` would retry from a copy of the buffer.
        while let Err(error) = endpoint.post(&send) {
            if !error.is_again() {
                return Err(error);
            }
            endpoint.tx_cq()?.progress()?;
            job.idle().await;
        }
        message.write_u64(0, 43)?;
        endpoint.tx_cq()?.next().await?;
    } else {
        endpoint.trecv(&message, 0).await?;
        let value = message.read_u64(0)?;
        ensure!(value == 42, "42 was sent, and {value} arrived");
    }
    endpoint.barrier().await
}

/// Rank 0's share of an all-to-all includes a message to itself.
pub(super) async fn send_to_self(job: Job) -> Result {
    let endpoint = job.open(Caps::TAGGED).await?;
    if job.rank() == 0 {
        let (outbox, inbox) = (endpoint.buffer(64 << 10)?, endpoint.buffer(64 << 10)?);
        let receive = endpoint.trecv(&inbox, 0);
        endpoint.tsend(&outbox, Addr::rank(0), 0).await?;
        receive.await?;
    }
    endpoint.barrier().await
}

/// Rank 0 takes a delivered message as proof that rank 1 has finished computing.
pub(super) async fn send_synchronously(job: Job) -> Result {
    const WORK: Duration = Duration::from_millis(100);
    let endpoint = job.open(Caps::TAGGED).await?;
    let message = endpoint.buffer(8)?;
    // efa takes no message before its first progress.
    endpoint.rx_cq()?.poll()?;
    job.barrier().await?;
    if job.rank() == 0 {
        let start = job.now();
        let send = Op::send(&message, Addr::rank(1)).tag(0);
        endpoint.start(send.flags(Flags::DELIVERY_COMPLETE)).await?;
        let waited = job.now() - start;
        ensure!(
            waited > WORK / 2,
            "the message was delivered after {waited:.1?}, and its receive is posted after {WORK:?}"
        );
    } else {
        job.sleep(WORK).await;
        endpoint.trecv(&message, 0).await?;
    }
    endpoint.barrier().await
}
