//! The cache on models, with clients and a server that crash.

use std::ops::Range;
use std::pin::pin;

use muslin::{Check, Job, Memory, Model, Result, Sim, ensure};
use muslin_cache::{BLOCK, Client, LEASE, PAGE, PAGES, Server, compute};

const FAULTS: [&str; 7] = [
    "restart:rank=>0,limit=3",
    "restart:rank=0",
    "death:rank=>0",
    "broken-connection:limit=3",
    "failed-operation:limit=2",
    // These two outlast a lease.
    "pause:for=700ms,limit=2",
    "partition:for=700ms,limit=2",
];

async fn server(job: &Job) -> Result {
    // With so few slots, a block is evicted whenever it is not pinned.
    let server = Server::open(job, &Memory::new(vec![0; 2 * BLOCK]))?;
    job.publish("cache", &server.address()?)?;
    let mut running = pin!(server.run());
    job.serve(&mut running).await?;
    job.timeout(10 * LEASE, &mut running).await.transpose()?;
    ensure!(
        server.held() == 0,
        "the server holds {} things for clients that have gone",
        server.held()
    );
    Ok(())
}

async fn client(job: &Job) -> Result {
    // The last client joins late.
    job.sleep(LEASE * u32::from(job.rank() + 1 == job.size()))
        .await;
    let pool = Memory::new(vec![0; BLOCK]);
    let mut client = Client::new(job, &pool, || job.lookup("cache"));
    let backwards: [u32; PAGES] = std::array::from_fn(|page| (PAGES - 1 - page) as u32);
    let mut landed = vec![0; BLOCK];
    for key in job.rank() as u64..job.rank() as u64 + 3 {
        client.fetch(key, backwards).await?;
        pool.read(0, &mut landed)?;
        ensure!(
            landed.rchunks(PAGE).eq(compute(key).chunks(PAGE)),
            "block {key} is wrong"
        );
    }
    Ok(())
}

fn search(seeds: Range<u64>) {
    let named = |name| Model::named(name).unwrap();
    // cxi has no CQ data on writes unless it is asked to.
    let cxi = named("cxi").set("FI_CXI_ENABLE_WRITEDATA", "1").unwrap();
    let models = [
        named("strict"),
        named("tcp-rxm-1.17"),
        named("verbs-rxm-2.6"),
        cxi,
    ];
    let sims = models.map(|model| Sim::new(model).nics(2));
    let check = Check::new(sims).ranks(4).seeds(seeds);
    (FAULTS.into_iter().fold(check, Check::fault)).run(async |job: Job| match job.rank() {
        0 => server(&job).await,
        _ => client(&job).await,
    });
}

#[test]
fn it_recovers() {
    search(0..100);
}

#[test]
#[ignore = "takes minutes"]
fn slow_it_recovers_under_ten_thousand_seeds() {
    search(0..10_000);
}
