//! One use of each Rust name that a release's docs mention outside their code blocks.

use std::time::Duration;

use muslin::transport::Transport;
use muslin::{
    Addr, Caps, Completion, Counter, Error, EventQueue, Fault, Flags, Hints, Job, Libfabric, Op,
    Record, Recorder, Replay, Result, Setup, Sim, Target, TargetError,
};

async fn handles_b414dc9(job: Job, hints: Hints, setup: Setup, eq: &EventQueue) -> Result {
    let info = job.get_info(&hints)?;
    let domain = job.domain(&info)?;
    domain.listen(eq)?;
    job.open(hints).await?;
    let cq = job.open(setup).await?.rx_cq()?;

    let endpoint = domain.endpoint(&info)?;
    endpoint.bind_cq(&cq, Flags::RECV)?;
    endpoint.enable()?;
    endpoint.connect(b"name", b"data")?;
    endpoint.accept(b"data")?;

    let buffer = job.open(Caps::RMA).await?.buffer(8)?;
    let remote = job.share(&buffer).await?[0];
    endpoint.write(&buffer, Addr::rank(0), remote).await?;
    let write = Op::write(&buffer, Addr::rank(0), remote);
    endpoint.post(&write.data(5).flags(Flags::FENCE))?;

    let _: usize = cq.read(&mut [])?;
    let _: Completion = cq.read_error()?;
    let _: Option<Completion> = cq.poll()?;
    let _: Completion = cq.next().await?;

    let _: u64 = job.seed();
    job.idle().await;
    job.sleep(Duration::ZERO).await;
    job.barrier().await
}

fn types_b414dc9(_: &Counter, _: &dyn Transport, error: &Error) -> bool {
    matches!(error, Error::Wrong(_))
}

fn targets_b414dc9(target: Target, real: Libfabric) -> Result<Target, TargetError> {
    let real = real.processes(["--exact", "name"]).launched();
    let real = real.listen("10.0.0.1:47000").connect("10.0.0.1:47000");
    // Calling `unguarded` needs `unsafe`, which this crate forbids.
    let _: unsafe fn(Libfabric) -> Libfabric = Libfabric::unguarded;
    target
        .processes(["--exact", "name"])
        .with("fail-on-findings")
}

fn search_b414dc9(sim: Sim, fault: Fault) {
    let program = async |job: Job| job.barrier().await;
    let sim = sim.fault(fault).plain_timing();
    sim.search(0..100, program);
    let replay: Option<Replay> = sim.shrink(program);
    replay.unwrap().run(program);
}

fn records_b414dc9(recorder: &Recorder, record: &Record) {
    recorder.add("request", 64, Duration::ZERO);
    record.save("mine.rec").unwrap();
}
