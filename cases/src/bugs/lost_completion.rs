//! Credit flow control that counts on every send's completion.
//!
//! The receiver returns a credit for each message. The sender also waits for that message's
//! completion before it spends the credit, though the credit already proves that it arrived.

use muslin_transport::*;

const SENDER: usize = 0;
const RECEIVER: usize = 1;
const WINDOW: usize = 4;
const MESSAGES: usize = 16;

pub(super) async fn run(job: Job, fixed: bool) -> Result {
    let endpoint = job.open(Caps::MSG).await?;
    match job.rank() {
        SENDER => send(&endpoint, fixed).await?,
        _ => job.observe("received", receive(&endpoint).await?),
    }
    endpoint.barrier().await
}

async fn send(endpoint: &Endpoint, fixed: bool) -> Result {
    let (outbox, credit) = (endpoint.buffer(8 * MESSAGES)?, endpoint.buffer(8)?);
    let completions = endpoint.tx_cq()?;
    for turn in 0..MESSAGES + WINDOW {
        if turn >= WINDOW {
            endpoint.recv(&credit).await?;
            if fixed {
                while completions.poll()?.is_some() {}
            } else {
                completions.next().await?;
            }
        }
        if turn < MESSAGES {
            outbox.write_u64(8 * turn, turn as u64)?;
            let message = outbox.span(8 * turn..8 * turn + 8);
            endpoint
                .submit(Op::send(message, Addr::rank(RECEIVER)))
                .await?;
        }
    }
    Ok(())
}

async fn receive(endpoint: &Endpoint) -> Result<usize> {
    let inbox = endpoint.buffer(8)?;
    for expected in 0..MESSAGES as u64 {
        endpoint.recv(&inbox).await?;
        let number = inbox.read_u64(0)?;
        ensure!(
            number == expected,
            "message {number} came in the place of {expected}"
        );
        endpoint
            .submit(Op::inject(&[1], Addr::rank(SENDER)))
            .await?;
    }
    Ok(MESSAGES)
}
