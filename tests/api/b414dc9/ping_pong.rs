//! Lesson 1: two ranks pass a counter to and fro, each send meeting a receive.

mod course;

use muslin::{Addr, Caps, Job, Result, ensure};

const ROUNDS: u64 = 5;

async fn ping_pong(job: Job) -> Result {
    // Every rank runs this function. Opening an endpoint also tells the ranks each other's addresses.
    let endpoint = job.open(Caps::TAGGED).await?;
    let ball = endpoint.buffer(8)?;
    let peer = Addr::rank(1 - job.rank());
    let start = job.now();
    for hit in 0..2 * ROUNDS {
        if hit % 2 == job.rank() as u64 {
            ball.write_u64(0, hit)?;
            // The call posts the send, and `await` waits for its completion. 7 is a tag: see lesson 2.
            endpoint.tsend(&ball, peer, 7).await?;
        } else {
            endpoint.trecv(&ball, 7).await?;
            ensure!(ball.read_u64(0)? == hit, "hit {hit} is out of order");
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
