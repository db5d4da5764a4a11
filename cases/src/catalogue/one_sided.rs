//! Programs in which rank 1 acts on rank 0's memory.

use muslin_transport::*;

const TARGET: usize = 0;
const TO: Addr = Addr::rank(TARGET);

/// Opens a window on every rank. Returns this rank's, and how to name the target's.
async fn open_windows(job: &Job, endpoint: &Endpoint) -> Result<(Region, RemoteSpan)> {
    let window = endpoint.register(4096, Access::REMOTE)?;
    let target = job.share(&window).await?[TARGET];
    Ok((window, target))
}

/// A write announces itself, with as much CQ data as the provider advertises.
pub(super) async fn notify_by_write(job: Job) -> Result {
    let mut hints = Hints::new(Caps::RMA);
    hints.cq_data_size = 4;
    let endpoint = job.open(hints).await?;
    let (_window, target) = open_windows(&job, &endpoint).await?;
    let bytes = endpoint.info().cq_data_size.min(8);
    let sent = 0x1122_3344_5566_7788_u64 >> (64 - 8 * bytes);
    if job.rank() == TARGET {
        job.observe("cq_data_size", bytes);
        let data = endpoint.rx_cq()?.next().await?.data;
        ensure!(
            data == sent,
            "CQ data {sent:#x} was sent, and {data:#x} arrived"
        );
    } else {
        endpoint
            .start(Op::write(&endpoint.buffer(8)?, TO, target).data(sent))
            .await?;
    }
    endpoint.barrier().await
}

/// The program asks for ordered writes, and falls back to fences if it is refused.
pub(super) async fn ask_for_ordered_writes(job: Job) -> Result {
    let mut hints = Hints::new(Caps::RMA);
    hints.order |= Order::WAW;
    let Ok(info) = job.get_info(&hints) else {
        job.observe("ordered_by", "FI_FENCE");
        return job.get_info(&Hints::new(Caps::RMA | Caps::FENCE)).map(drop);
    };
    job.observe("ordered_by", "FI_ORDER_WAW");
    ensure!(
        info.order.contains(Order::WAW),
        "the program relies on FI_ORDER_WAW, and the provider keeps only {}",
        info.order
    );
    Ok(())
}

/// The target has closed its window, and the writer is ready for its write to fail.
pub(super) async fn write_to_a_closed_window(job: Job) -> Result {
    let endpoint = job.open(Caps::RMA).await?;
    let (window, target) = open_windows(&job, &endpoint).await?;
    window.close()?;
    job.barrier().await?;
    if job.rank() != TARGET {
        let write = Op::write(&endpoint.buffer(8)?, TO, target).flags(Flags::DELIVERY_COMPLETE);
        let Err(error) = endpoint.start(write).await else {
            return Err(Error::wrong("a write to a closed window succeeded"));
        };
        job.observe("write", error.code().ok_or(error)?);
    }
    endpoint.barrier().await
}

/// `shmem_put` and `shmem_barrier_all`: inject, wait for the counter, and meet.
pub(super) async fn count_an_injected_write(job: Job) -> Result {
    let mut hints = Hints::new(Caps::RMA);
    hints.tx_flags = Flags::DELIVERY_COMPLETE;
    let domain = job.domain(&job.get_info(&hints)?)?;
    let (endpoint, av) = (domain.endpoint(domain.info())?, domain.av()?);
    let delivered = domain.counter()?;
    endpoint.bind_av(&av)?;
    endpoint.bind_cq(&domain.cq(0)?, Flags::SEND | Flags::RECV)?;
    endpoint.bind_counter(&delivered, Flags::WRITE)?;
    endpoint.enable()?;
    av.insert_all(&job.exchange(&endpoint.name()?).await?)?;
    let (window, target) = open_windows(&job, &endpoint).await?;
    if job.rank() != TARGET {
        endpoint
            .submit(Op::inject_write(&42_u64.to_ne_bytes(), TO, target))
            .await?;
        delivered.reach(1).await?;
    }
    endpoint.barrier().await?;
    if job.rank() == TARGET {
        let value = window.read_u64(0)?;
        ensure!(
            value == 42,
            "42 was counted as delivered, and the window holds {value}"
        );
    }
    Ok(())
}

/// Fetch-and-add on a shared number hands out tickets.
pub(super) async fn draw_tickets(job: Job) -> Result {
    let endpoint = job.open(Caps::ATOMIC).await?;
    let (_window, target) = open_windows(&job, &endpoint).await?;
    if job.rank() != TARGET {
        let (one, ticket) = (endpoint.buffer(8)?, endpoint.buffer(8)?);
        one.write_u64(0, 1)?;
        let mut tickets = Vec::new();
        for _ in 0..3 {
            let add = Op::atomic(AtomicOp::Sum, Datatype::Uint64, &one, TO, target);
            endpoint.start(add.fetch(&ticket)).await?;
            tickets.push(ticket.read_u64(0)?);
        }
        ensure!(tickets == [0, 1, 2], "the tickets are {tickets:?}");
    }
    endpoint.barrier().await
}

/// Each write gathers two buffers, and its entry frees them.
pub(super) async fn gather_many_writes(job: Job) -> Result {
    const WRITES: u64 = 128;
    let endpoint = job.open(Caps::RMA).await?;
    let (_window, target) = open_windows(&job, &endpoint).await?;
    if job.rank() != TARGET {
        let (header, body) = (endpoint.buffer(64)?, endpoint.buffer(1024)?);
        for number in 1..=WRITES {
            endpoint
                .submit(Op::write(&header, TO, target).and(&body).context(number))
                .await?;
            let done = endpoint.tx_cq()?.next().await?.context.unwrap_or(0);
            ensure!(done == number, "write {done} completed twice");
        }
    }
    endpoint.barrier().await
}
