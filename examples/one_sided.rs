//! Lesson 3: a write lands in a peer's memory with no receive, and CQ data notifies the peer.

mod course;

use muslin::{Access, Addr, Caps, Flags, Job, Op, Result, ensure};

const SLOT: usize = 8;

async fn one_sided(job: Job) -> Result {
    let endpoint = job.open(Caps::RMA).await?;
    // A peer needs a region's address and key, which travel outside the fabric.
    let slots = endpoint.register(job.size() * SLOT, Access::REMOTE_WRITE)?;
    let remote_slots = job.share(&slots).await?;

    if job.rank() == 0 {
        let mut sum = 0;
        for _ in 1..job.size() {
            // Rely only on the CQ data. The entry may lack the source, the length and the address.
            let entry = endpoint.rx_cq()?.next().await?;
            ensure!(
                entry.flags.contains(Flags::REMOTE_CQ_DATA),
                "a stray entry: {entry}"
            );
            let (writer, value) = (entry.data, slots.read_u64(entry.data as usize * SLOT)?);
            ensure!(value == writer * writer, "rank {writer} wrote {value}");
            sum += value;
        }
        job.observe("sum_of_squares", sum);
    } else {
        let (me, square) = (job.rank(), endpoint.buffer(SLOT)?);
        square.write_u64(0, (me * me) as u64)?;
        let write = Op::write(&square, Addr::rank(0), remote_slots[0].at(me * SLOT, SLOT));
        endpoint.start(write.data(me as u64)).await?;
    }
    endpoint.barrier().await
}

fn main() {
    course::run(4, one_sided)
}
