//! Lesson 6: compare-and-swap makes a lock, which guards a read and a write of a shared total.

mod course;

use muslin::{
    Access, Addr, AtomicOp, Caps, Datatype, Endpoint, Flags, Job, Op, RemoteSpan, Result, ensure,
};

const SERVER: Addr = Addr::rank(0);
const FREE: u64 = 0;
const TURNS: u64 = 2;

/// Replaces the word with `new` if it holds `expected`, and says whether it did.
async fn compare_and_swap(
    endpoint: &Endpoint,
    word: RemoteSpan,
    expected: u64,
    new: u64,
) -> Result<bool> {
    let values = endpoint.buffer(24)?;
    values.write_u64(0, new)?;
    values.write_u64(8, expected)?;
    let swap = Op::atomic(
        AtomicOp::Cswap,
        Datatype::Uint64,
        values.span(..8),
        SERVER,
        word,
    );
    endpoint
        .start(swap.compare(values.span(8..16), values.span(16..)))
        .await?;
    Ok(values.read_u64(16)? == expected)
}

async fn lock(job: Job) -> Result {
    let endpoint = job.open(Caps::RMA | Caps::ATOMIC).await?;
    let shared = endpoint.register(16, Access::REMOTE)?;
    let remote = job.share(&shared).await?[0];
    let (lock, total) = (remote.at(0, 8), remote.at(8, 8));

    if job.rank() != 0 {
        let (me, copy) = (job.rank() as u64, endpoint.buffer(8)?);
        for _ in 0..TURNS {
            while !compare_and_swap(&endpoint, lock, FREE, me).await? {}
            endpoint.read(&copy, SERVER, total).await?;
            copy.write_u64(0, copy.read_u64(0)? + 1)?;
            // An ordinary completion means only that the buffer is free. Wait for delivery, so that
            // the lock's next holder sees the write.
            endpoint
                .start(Op::write(&copy, SERVER, total).flags(Flags::DELIVERY_COMPLETE))
                .await?;
            ensure!(
                compare_and_swap(&endpoint, lock, me, FREE).await?,
                "rank {me} lost the lock"
            );
        }
    }
    endpoint.barrier().await?;
    if job.rank() == 0 {
        let total = shared.read_u64(8)?;
        job.observe("total", total);
        ensure!(
            total == TURNS * (job.size() as u64 - 1),
            "an update was lost"
        );
    }
    Ok(())
}

fn main() {
    course::run(3, lock)
}
