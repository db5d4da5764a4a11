//! What the simulator costs in further workloads. Each prints `rate=`, per second of wall time.
//!
//! - `posted DEPTH N`, `unexpected DEPTH N`: messages, matched with DEPTH others waiting.
//! - `write N`, `memcpy N`: mebibytes, written with RMA or copied.
//! - `all-to-all RANKS`: messages, one from each rank to each other, over new connections.
//! - `search SEEDS`: seeds of a ping-pong of 100 messages, on all the cores that it may use.

use std::hint::black_box;
use std::process::ExitCode;
use std::time::Instant;

use muslin::{Access, Addr, Caps, Hints, Job, Model, Op, OpKind, Result, Sim, ensure};

const MEBIBYTE: usize = 1 << 20;

/// Keeps `depth` receives, or messages, waiting, and matches the newest so that a scan would suffer.
async fn matching(job: Job, depth: u64, count: u64, are_receives_first: bool) -> Result {
    let endpoint = job.open(Hints::new(Caps::TAGGED)).await?;
    let (tx, rx, me) = (endpoint.tx_cq()?, endpoint.rx_cq()?, Addr::rank(0));
    let send = async |tag| {
        endpoint.post(&Op::new(OpKind::Send, me).tag(tag))?;
        tx.next().await
    };
    let receive = |tag| endpoint.post(&Op::new(OpKind::Recv, Addr::UNSPEC).tag(tag));
    for tag in 0..depth + count {
        if are_receives_first {
            receive(tag)?;
        } else {
            send(tag).await?;
        }
        if tag < depth {
            continue;
        }
        if are_receives_first {
            send(tag).await?;
        } else {
            receive(tag)?;
        }
        ensure!(rx.next().await?.tag == tag, "the wrong message matched");
    }
    Ok(())
}

async fn writes(job: Job, count: u64) -> Result {
    let endpoint = job.open(Caps::RMA).await?;
    let region = endpoint.register(MEBIBYTE, Access::LOCAL | Access::REMOTE)?;
    region.write(0, &vec![1; MEBIBYTE])?;
    let target = job.share(&region).await?[1];
    for number in (1..=count).filter(|_| job.rank() == 0) {
        region.write_u64(MEBIBYTE - 8, number)?;
        endpoint.write(&region, Addr::rank(1), target).await?;
    }
    endpoint.barrier().await?;
    ensure!(
        region.read_u64(MEBIBYTE - 8)? == count,
        "the last write is missing"
    );
    Ok(())
}

async fn ping_pong(job: Job) -> Result {
    let endpoint = job.open(Caps::TAGGED).await?;
    let (inbox, peer) = (endpoint.buffer(8)?, Addr::rank(1 - job.rank()));
    for hit in 0..100_u64 {
        if hit % 2 == job.rank() as u64 {
            endpoint
                .submit(Op::inject(&hit.to_ne_bytes(), peer).tag(1))
                .await?;
        } else {
            endpoint.trecv(&inbox, 1).await?;
            ensure!(inbox.read_u64(0)? == hit, "hit {hit} is out of order");
        }
    }
    endpoint.barrier().await
}

async fn all_to_all(job: Job) -> Result {
    let endpoint = job.open(Caps::TAGGED).await?;
    let buffer = endpoint.buffer(8)?;
    let peers = (0..job.size()).filter(|peer| *peer != job.rank());
    let start = |peer| {
        [
            endpoint.trecv(&buffer, 1),
            endpoint.tsend(&buffer, Addr::rank(peer), 1),
        ]
    };
    for pending in peers.flat_map(start).collect::<Vec<_>>() {
        pending.await?;
    }
    endpoint.barrier().await
}

/// Runs a workload, and returns how many units of work it did.
fn run(name: &str, numbers: &[u64]) -> Result<u64, Box<dyn std::error::Error>> {
    let verbs = Model::named("verbs-rxm-1.17")?;
    let (report, units) = match (name, numbers) {
        ("posted" | "unexpected", &[depth, count]) => {
            let sim = Sim::new(Model::named("ideal")?.with("unbounded-receive-queue")?)
                .ranks(1)
                .max_operations(u64::MAX);
            (
                sim.run(|job| matching(job, depth, count, name == "posted")),
                count,
            )
        }
        ("write", &[count]) => (
            Sim::new(verbs)
                .max_operations(u64::MAX)
                .run(|job| writes(job, count)),
            count,
        ),
        ("all-to-all", &[ranks]) => (
            Sim::new(verbs).ranks(ranks as usize).run(all_to_all),
            ranks * ranks.saturating_sub(1),
        ),
        ("memcpy", &[count]) => {
            let (from, mut to) = (vec![1_u8; MEBIBYTE], vec![1_u8; MEBIBYTE]);
            (0..count).for_each(|_| black_box(&mut to).copy_from_slice(black_box(&from)));
            return Ok(count);
        }
        ("search", &[seeds]) => {
            let summary = Sim::new(verbs).search(0..seeds, ping_pong);
            return if summary.failures == 0 {
                Ok(summary.runs)
            } else {
                Err("a seed failed".into())
            };
        }
        _ => return Err("the top of examples/scaling.rs lists the arguments".into()),
    };
    if report.is_ok() {
        Ok(units)
    } else {
        Err(report.to_string().into())
    }
}

fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(1);
    let name = arguments.next().unwrap_or_default();
    let numbers: Vec<u64> = arguments.map_while(|number| number.parse().ok()).collect();
    let start = Instant::now();
    match run(&name, &numbers) {
        Ok(units) => println!("rate={:.0}", units as f64 / start.elapsed().as_secs_f64()),
        Err(error) => {
            eprintln!("error: {error}");
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}
