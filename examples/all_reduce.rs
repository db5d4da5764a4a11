//! Lesson 7: a ring all-reduce. Every rank ends with the sum of all ranks' vectors.

mod course;

use muslin::{Addr, Caps, Job, Result, ensure};

/// The numbers in a chunk. A vector has one chunk for each rank.
const CHUNK: usize = 64;

async fn all_reduce(job: Job) -> Result {
    let endpoint = job.open(Caps::TAGGED).await?;
    let (me, ranks) = (job.rank(), job.size());
    let (vector, inbox) = (
        endpoint.buffer(8 * CHUNK * ranks)?,
        endpoint.buffer(8 * CHUNK)?,
    );
    for index in 0..CHUNK * ranks {
        vector.write_u64(8 * index, (index + me) as u64)?;
    }

    // The chunks go round the ring twice: first to be summed, then to give every rank the sums.
    for step in 0..2 * (ranks - 1) {
        let start_of = |behind: usize| (me + 2 * ranks - behind) % ranks * 8 * CHUNK;
        let (outgoing, incoming) = (start_of(step), start_of(step + 1));
        // Post the receive first. If every rank waited for a large send, they would deadlock.
        let receive = endpoint.trecv(&inbox, step as u64);
        let chunk = vector.span(outgoing..outgoing + 8 * CHUNK);
        endpoint
            .tsend(chunk, Addr::rank((me + 1) % ranks), step as u64)
            .await?;
        receive.await?;
        for offset in (0..8 * CHUNK).step_by(8) {
            let own = if step < ranks - 1 {
                vector.read_u64(incoming + offset)?
            } else {
                0
            };
            vector.write_u64(incoming + offset, own + inbox.read_u64(offset)?)?;
        }
    }

    for index in 0..CHUNK * ranks {
        let sum = (0..ranks).map(|rank| (index + rank) as u64).sum::<u64>();
        ensure!(
            vector.read_u64(8 * index)? == sum,
            "element {index} is wrong"
        );
    }
    endpoint.barrier().await
}

fn main() {
    course::run(4, all_reduce)
}
