//! A ring buffer over RMA writes. The producer writes a slot and then the head, and the consumer
//! returns its tail as remote CQ data.

use std::time::Duration;

use muslin_transport::*;

use super::support::planted;
use crate::Case;

const PRODUCER: usize = 0;
const CONSUMER: usize = 1;
const SLOTS: u64 = 4;
const ITEMS: u64 = 16;
const HEAD: usize = 8 * SLOTS as usize;
const PRODUCING: Duration = Duration::from_micros(20);
const CONSUMING: Duration = Duration::from_micros(50);

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    CountsEntries,
    ReleasesEarly,
    TrustsCompletion,
}

pub(super) fn cases() -> Vec<Case> {
    let with = |flaw| async move |job, fixed: bool| run(job, (!fixed).then_some(flaw)).await;
    vec![
        planted(
            "credit-counted-twice",
            "A ring's producer takes each entry for one more credit",
            (2, &["doubled-completion:rank=0,op=recv"]),
            with(Flaw::CountsEntries),
        ),
        planted(
            "ring-released-early",
            "A ring's consumer returns a slot before it has copied the item out",
            (2, &[]),
            with(Flaw::ReleasesEarly),
        ),
        Case {
            target: "sim:strict",
            ..planted(
                "ring-head-first",
                "A ring's producer takes a write's completion to mean that the item is visible",
                (2, &[]),
                with(Flaw::TrustsCompletion),
            )
        },
    ]
}

fn slot(item: u64) -> usize {
    8 * (item % SLOTS) as usize
}

async fn run(job: Job, flaw: Option<Flaw>) -> Result {
    let mut hints = Hints::new(Caps::RMA | Caps::MSG);
    hints.cq_data_size = 4;
    let endpoint = job.open(hints).await?;
    let ring = endpoint.register(HEAD + 8, Access::REMOTE_WRITE)?;
    let rings = job.share(&ring).await?;
    match job.rank() {
        PRODUCER => produce(&job, &endpoint, rings[CONSUMER], flaw).await?,
        _ => consume(&job, &endpoint, (&ring, rings[PRODUCER]), flaw).await?,
    }
    endpoint.barrier().await
}

async fn produce(job: &Job, endpoint: &Endpoint, ring: RemoteSpan, flaw: Option<Flaw>) -> Result {
    let word = endpoint.buffer(8)?;
    let level = match flaw {
        Some(Flaw::TrustsCompletion) => Flags::COMPLETION,
        _ => Flags::COMPLETION | Flags::DELIVERY_COMPLETE,
    };
    let mut tail = 0;
    for item in 0..ITEMS {
        while item >= tail + SLOTS {
            let entry = endpoint.rx_cq()?.next().await?;
            tail = match flaw {
                Some(Flaw::CountsEntries) => tail + 1,
                _ => tail.max(entry.data),
            };
        }
        job.sleep(PRODUCING).await;
        word.write_u64(0, item + 1)?;
        for offset in [slot(item), HEAD] {
            let write = Op::write(&word, Addr::rank(CONSUMER), ring.at(offset, 8));
            endpoint.start(write.flags(level)).await?;
        }
    }
    Ok(())
}

async fn consume(
    job: &Job,
    endpoint: &Endpoint,
    (ring, producer): (&Region, RemoteSpan),
    flaw: Option<Flaw>,
) -> Result {
    let word = endpoint.buffer(8)?;
    let release = |item: u64| {
        let write = Op::write(&word, Addr::rank(PRODUCER), producer.at(0, 8));
        endpoint.start(write.data(item + 1))
    };
    for item in 0..ITEMS {
        while ring.read_u64(HEAD)? <= item {
            endpoint.rx_cq()?.progress()?;
            job.idle().await;
        }
        if flaw == Some(Flaw::ReleasesEarly) {
            release(item).await?;
        }
        let found = ring.read_u64(slot(item))?;
        ensure!(
            found == item + 1,
            "the slot of item {} holds {found}",
            item + 1
        );
        if flaw != Some(Flaw::ReleasesEarly) {
            release(item).await?;
        }
        job.sleep(CONSUMING).await;
    }
    Ok(())
}
