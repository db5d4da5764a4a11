//! Lesson 1: two ranks pass a counter back and forth. Each send needs a receive.

mod course;

use muslin::{Addr, Caps, Job, Result, ensure};

const ROUNDS: u64 = 5;

async fn ping_pong(job: Job) -> Result {
    // Every rank runs this function. Opening an endpoint also tells the ranks each other's addresses.
    let endpoint = job.open(Caps::TAGGED).await?;
    let buffer = endpoint.buffer(8)?;
    let peer = Addr::rank(1 - job.rank());
    let start = job.now();
    for count in 0..2 * ROUNDS {
        if count % 2 == job.rank() as u64 {
            buffer.write_u64(0, count)?;
            // The call posts the send, and `await` waits for its completion. 7 is a tag: see lesson 2.
            endpoint.tsend(&buffer, peer, 7).await?;
        } else {
            endpoint.trecv(&buffer, 7).await?;
            ensure!(
                buffer.read_u64(0)? == count,
                "count {count} is out of order"
            );
        }
    }
    if job.rank() == 0 {
        let mean = (job.now() - start) / ROUNDS as u32;
        job.observe("round_trip", format_args!("{mean:?}"));
    }
    // The peer's last send may need this rank to keep reading its CQs.
    endpoint.barrier().await
}

fn main() {
    course::run(2, ping_pong)
}
