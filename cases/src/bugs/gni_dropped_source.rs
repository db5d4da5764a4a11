//! The second half of "gni provider and FI_REMOTE_CQ_DATA" (libfabric-users, September 2020).
//!
//! With `FI_WRITE` the data arrives. The target now asks the entry who wrote, and where.

use muslin_transport::*;

const WRITER: usize = 1;
const OFFSET: usize = 128;

pub(super) async fn run(job: Job, fixed: bool) -> Result {
    let mut setup = super::gni_remote_cq_data::reported_setup();
    setup.hints.caps |= Caps::WRITE | Caps::SOURCE;
    setup.hints.rx_caps |= Caps::SOURCE;
    let endpoint = job.open(setup).await?;
    let inbox = endpoint.register(4096, Access::REMOTE_WRITE)?;
    let inboxes = job.share(&inbox).await?;

    if job.rank() == WRITER {
        let outbox = endpoint.buffer(64)?;
        outbox.write_u64(0, 42)?;
        // CQ data is the one field that always arrives, so the fix puts both answers there.
        let data = if fixed { WRITER << 16 | OFFSET } else { 7 };
        let write = Op::write(&outbox, Addr::rank(0), inboxes[0].at(OFFSET, 64));
        endpoint.start(write.data(data as u64)).await?;
        return endpoint.barrier().await;
    }

    let entry = endpoint.rx_cq()?.next().await?;
    endpoint.barrier().await?;
    let buf = inbox.offset_of(entry.buf).map(|at| format!("inbox+{at}"));
    job.observe("data", format_args!("{:#x}", entry.data));
    job.observe("source", entry.source);
    job.observe("buf", buf.as_deref().unwrap_or("null"));
    job.observe("len", entry.len);
    let (writer, offset) = match fixed {
        true => (Addr(entry.data >> 16), entry.data as usize & 0xffff),
        false => (entry.source, OFFSET),
    };
    ensure!(inbox.read_u64(offset)? == 42, "the write has not landed");
    ensure!(
        writer == Addr::rank(WRITER),
        "rank {WRITER} wrote, but the entry's source is {writer}"
    );
    Ok(())
}
