//! Shows how lost completions affect tail latency.
//!
//! `cargo run --example lost_completion -- sim:ideal a.rec`
//!
//! A client makes requests, and asks again when a reply's completion has not come in time. Run it on
//! a model that loses completions. `notebooks/lost-completion.ipynb` has the same in Python.

use std::time::Duration;

use muslin::{Addr, Caps, Endpoint, Job, Op, Recorder, Result, Target};

const REQUESTS: u64 = 5000;
const TIMEOUT: Duration = Duration::from_millis(1);
const SIZE: usize = 64;
const REQUEST: u64 = 1;
const REPLY: u64 = 2;

async fn client(job: &Job, endpoint: &Endpoint, recorder: &Recorder) -> Result {
    let request = endpoint.buffer(SIZE)?;
    let mut reply = endpoint.buffer(SIZE)?;
    for _ in 0..REQUESTS {
        let start = job.now();
        loop {
            let answer = endpoint.trecv(&reply, REPLY);
            endpoint.tsend(&request, Addr::rank(1), REQUEST).await?;
            if job.timeout(TIMEOUT, answer).await.transpose()?.is_some() {
                break;
            }
            // The provider owns the old buffer until its completion, which may never come.
            reply = endpoint.buffer(SIZE)?;
        }
        recorder.add("request", SIZE, job.now() - start);
    }
    endpoint
        .submit(Op::inject(&[], Addr::rank(1)).tag(REQUEST))
        .await
}

/// Answers requests until an empty one comes.
async fn server(endpoint: &Endpoint) -> Result {
    let buffer = endpoint.buffer(SIZE)?;
    while endpoint.trecv(&buffer, REQUEST).await?.len > 0 {
        endpoint.tsend(&buffer, Addr::rank(0), REPLY).await?;
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let name = arguments.next().unwrap_or("sim:ideal".into());
    let target = name.parse::<Target>().map_err(|error| error.to_string())?;
    let recorder = Recorder::new();
    let report = target.ranks(2).run(async |job: Job| {
        let is_client = job.rank() == 0;
        let job = if is_client { recorder.wrap(&job) } else { job };
        let endpoint = job.open(Caps::TAGGED).await?;
        if is_client {
            client(&job, &endpoint, &recorder).await?;
        } else {
            server(&endpoint).await?;
        }
        endpoint.barrier().await
    });
    if !report.is_ok() {
        eprintln!("{report}");
        std::process::exit(1);
    }
    let record = recorder.record(&report.target);
    println!("{record}");
    Ok(arguments.next().map_or(Ok(()), |path| record.save(path))?)
}
