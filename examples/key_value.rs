//! Lesson 5: clients look keys up with RMA reads, and the server's program does nothing for them.

mod course;

use muslin::{Access, Addr, Caps, Endpoint, Job, Region, RemoteSpan, Result, ensure};

const SLOTS: u64 = 16;
/// The bytes of a slot: a key and its value. Key 0 marks an empty slot.
const SLOT: usize = 16;

/// The offsets of the slots that may hold a key, in the order to try them (linear probing).
fn offsets(key: u64) -> impl Iterator<Item = usize> {
    (0..SLOTS).map(move |step| ((key + step) % SLOTS) as usize * SLOT)
}

fn put(table: &Region, key: u64, value: u64) -> Result {
    for offset in offsets(key) {
        if table.read_u64(offset)? == 0 {
            table.write_u64(offset, key)?;
            return table.write_u64(offset + 8, value);
        }
    }
    Err(muslin::Error::wrong("the table is full"))
}

async fn get(endpoint: &Endpoint, table: RemoteSpan, key: u64) -> Result<Option<u64>> {
    let slot = endpoint.buffer(SLOT)?;
    for offset in offsets(key) {
        // One round trip for each slot tried.
        endpoint
            .read(&slot, Addr::rank(0), table.at(offset, SLOT))
            .await?;
        match slot.read_u64(0)? {
            0 => break,
            found if found == key => return slot.read_u64(8).map(Some),
            _ => {}
        }
    }
    Ok(None)
}

async fn key_value(job: Job) -> Result {
    let endpoint = job.open(Caps::RMA).await?;
    let table = endpoint.register(SLOTS as usize * SLOT, Access::REMOTE_READ)?;
    if job.rank() == 0 {
        [3, 19, 35, 8]
            .into_iter()
            .try_for_each(|key| put(&table, key, key * 100))?;
    }
    let tables = job.share(&table).await?;
    if job.rank() != 0 {
        for (key, expected) in [(35, Some(3500)), (8, Some(800)), (51, None)] {
            let found = get(&endpoint, tables[0], key).await?;
            ensure!(found == expected, "key {key} gave {found:?}");
        }
    }
    // A software provider answers reads only while the server reads its CQ, as this barrier does.
    endpoint.barrier().await
}

fn main() {
    course::run(3, key_value)
}
