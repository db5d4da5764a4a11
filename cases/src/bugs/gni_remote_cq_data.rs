//! "gni provider and FI_REMOTE_CQ_DATA" (libfabric-users, September 2020).
//!
//! Rank 1 writes into rank 0's memory, and each write announces itself with CQ data. The program
//! asks for no completions, so it sees no reason to read its transmit CQ.

use muslin_transport::*;

const WRITES: usize = 600;

/// The hints of the report. They name `FI_REMOTE_WRITE`, and not `FI_WRITE`.
pub(super) fn reported_setup() -> Setup {
    let mut hints = Hints::default();
    hints.caps = Caps::RMA | Caps::REMOTE_WRITE | Caps::RMA_EVENT;
    hints.rx_caps = hints.caps;
    hints.mode = Mode::CONTEXT | Mode::CONTEXT2;
    hints.mr_mode = MrMode::BASIC;
    hints.order = Order::WAW | Order::RMA_WAW;
    let mut setup = Setup::from(hints);
    setup.selective = Flags::SEND;
    setup
}

pub(super) async fn run(job: Job, fixed: bool) -> Result {
    let mut setup = reported_setup();
    if fixed {
        // gni misses only the first; the fences need the second on a stricter provider.
        setup.hints.caps |= Caps::WRITE | Caps::FENCE;
    }
    let endpoint = job.open(setup).await?;
    let (tx_cq, rx_cq) = (endpoint.tx_cq()?, endpoint.rx_cq()?);
    let inbox = endpoint.register(8 * WRITES, Access::REMOTE_WRITE)?;
    let outbox = endpoint.buffer(8)?;
    let peer = 1 - job.rank();
    let peer_inbox = job.share(&inbox).await?[peer];
    let write = |slot: usize| {
        let op = Op::write(&outbox, Addr::rank(peer), peer_inbox.at(8 * slot, 8));
        endpoint.submit(op.data(slot as u64).flags(Flags::INJECT | Flags::FENCE))
    };

    if job.rank() == 1 {
        for slot in 0..WRITES {
            outbox.write_u64(0, 1000 + slot as u64)?;
            write(slot).await?;
            // Under selective completion, whatever is on this queue is an error.
            if fixed && let Some(entry) = tx_cq.poll()? {
                ensure!(entry.error.is_none(), "a write failed: {entry}");
            }
        }
        job.observe("posted", WRITES);
        rx_cq.next().await?;
    } else {
        job.observe("arrived", 0);
        for count in 1..=WRITES {
            let slot = rx_cq.next().await?.data;
            let value = inbox.read_u64(8 * (slot as usize % WRITES))?;
            ensure!(value == 1000 + slot, "slot {slot} holds {value}");
            job.observe("arrived", count);
        }
        // One write back says that all have arrived.
        write(0).await?;
    }
    endpoint.barrier().await
}
