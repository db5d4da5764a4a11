//! Two ranks pass a counter to and fro: `cargo run --example ping_pong -- ofi:tcp-rxm`

use muslin::{Addr, Caps, Job, Result, Target, ensure};

const ROUNDS: u64 = 100;

async fn ping_pong(job: Job) -> Result {
    let endpoint = job.open(Caps::TAGGED).await?;
    let ball = endpoint.buffer(8)?;
    let peer = Addr::rank(1 - job.rank());
    let start = job.now();
    for hit in 0..2 * ROUNDS {
        if hit % 2 == job.rank() as u64 {
            ball.write_u64(0, hit)?;
            endpoint.tsend(&ball, peer, 7).await?;
        } else {
            endpoint.trecv(&ball, 7).await?;
            ensure!(ball.read_u64(0)? == hit, "hit {hit} is out of order");
        }
    }
    if job.rank() == 0 {
        let mean = (job.now() - start) / ROUNDS as u32;
        job.observe("round_trip", format_args!("{mean:?}"));
    }
    // The peer's last send may need this rank to keep reading its CQs.
    endpoint.barrier().await
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let name = std::env::args().nth(1).unwrap_or("sim:ideal".into());
    let target = name.parse::<Target>().map_err(|error| error.to_string())?;
    let report = target.ranks(2).run(ping_pong);
    println!("{report}");
    std::process::exit(if report.is_ok() { 0 } else { 1 })
}
