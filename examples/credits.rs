//! Lesson 4: a sender never has more messages in flight than the receiver has buffers posted.

mod course;

use std::collections::BTreeSet;

use muslin::{Addr, Caps, Endpoint, Job, Op, Result, ensure};

const MESSAGES: u64 = 12;
const CREDITS: usize = 4;
const DATA: u64 = 1;
const CREDIT: u64 = 2;

/// A real provider has some room for unexpected messages. With none, a small flood shows.
const NO_ROOM: &str = r#"
[[rule]]
name = "no-room-for-unexpected-data"
summary = "The consumer has no room for a message that comes before its receive, and aborts."
advice = "Send a message only for a credit, and grant a credit only for a posted receive."
blame = "program"
at = "arrival"
when = { op = "send", is = "unexpected", rank = 0 }
then = { die = "abort" }
"#;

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
    let (mut granted, mut landed) = (0, BTreeSet::new());
    for number in 0..MESSAGES {
        while granted < MESSAGES.min(number + CREDITS as u64) {
            let offset = 8 * (granted as usize % CREDITS);
            // A credit promises a posted receive. `submit` waits until the provider has accepted it.
            let receive = Op::recv(buffers.span(offset..offset + 8)).tag(DATA);
            endpoint.submit(receive.context(granted)).await?;
            endpoint
                .submit(Op::inject(&[1], Addr::rank(0)).tag(CREDIT))
                .await?;
            granted += 1;
        }
        // Completions may come in any order, and each has its receive's context.
        while !landed.remove(&Some(number)) {
            landed.insert(endpoint.rx_cq()?.next().await?.context);
        }
        let offset = 8 * (number as usize % CREDITS);
        ensure!(
            buffers.read_u64(offset)? == number,
            "message {number} is out of order"
        );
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
    course::run_with_rules(2, NO_ROOM, credits)
}
