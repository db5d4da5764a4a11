//! Lesson 4: a sender never has more messages in flight than the receiver has buffers posted.

mod course;

use std::collections::VecDeque;

use muslin::{Addr, Caps, Endpoint, Job, Op, Result, ensure};

const MESSAGES: u64 = 12;
const CREDITS: usize = 4;
const DATA: u64 = 1;
const CREDIT: u64 = 2;

async fn produce(endpoint: &Endpoint) -> Result {
    let (outbox, inbox) = (endpoint.buffer(8)?, endpoint.buffer(1)?);
    for number in 0..MESSAGES {
        // Each credit stands for one posted receive.
        endpoint.trecv(&inbox, CREDIT).await?;
        outbox.write_u64(0, number)?;
        // The provider owns the buffer until the send completes.
        endpoint.tsend(&outbox, Addr::rank(1), DATA).await?;
    }
    Ok(())
}

async fn consume(endpoint: &Endpoint) -> Result {
    let buffers = endpoint.buffer(8 * CREDITS)?;
    let mut posted = VecDeque::new();
    let mut granted = 0;
    for number in 0..MESSAGES {
        while posted.len() < CREDITS && granted < MESSAGES {
            let offset = 8 * (granted as usize % CREDITS);
            // Post the receive before sending its credit, so that no message is unexpected.
            posted.push_back((
                offset,
                endpoint.trecv(buffers.span(offset..offset + 8), DATA),
            ));
            endpoint
                .submit(Op::inject(&[1], Addr::rank(0)).tag(CREDIT))
                .await?;
            granted += 1;
        }
        if let Some((offset, receive)) = posted.pop_front() {
            receive.await?;
            ensure!(
                buffers.read_u64(offset)? == number,
                "message {number} is out of order"
            );
        }
    }
    Ok(())
}

async fn credits(job: Job) -> Result {
    let endpoint = job.open(Caps::TAGGED).await?;
    if job.rank() == 0 {
        produce(&endpoint).await?;
    } else {
        consume(&endpoint).await?;
        job.observe("received", MESSAGES);
    }
    endpoint.barrier().await
}

fn main() {
    course::run(2, credits)
}
