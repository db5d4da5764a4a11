use std::time::Duration;

use muslin_latency::{Basis, Measurement, Record, Recorder};
use muslin_sim::Sim;
use muslin_transport::{Addr, Caps, Flags, Job, Op, Result, Setup};

use crate::{ideal_with, plain_model};

fn find<'a>(record: &'a Record, op: &str) -> &'a Measurement {
    let mut results = record.results.iter();
    results
        .find(|one| one.op == op)
        .unwrap_or_else(|| panic!("no {op} in {record}"))
}

async fn late_sender(job: Job) -> Result {
    let endpoint = job.open(Caps::TAGGED).await?;
    let buffer = endpoint.buffer(1000)?;
    for _ in 0..10 {
        if job.rank() == 0 {
            job.sleep(Duration::from_millis(1)).await;
            endpoint.tsend(&buffer, Addr::rank(1), 1).await?;
        } else {
            endpoint.trecv(&buffer, 1).await?;
        }
    }
    let (never, cancelled) = (
        endpoint.trecv(buffer.span(..8), 2),
        endpoint.trecv(buffer.span(8..16), 3),
    );
    cancelled.cancel()?;
    assert!(cancelled.await.is_err());
    drop(never);
    endpoint.barrier().await
}

#[test]
fn each_operation_is_timed_until_its_own_completion() {
    let (recorder, sim) = (Recorder::new(), Sim::new(plain_model()));
    let report = sim.run(|job| late_sender(recorder.wrap(&job)));
    assert!(report.is_ok(), "{report}");
    assert_eq!(report.digest, sim.run(late_sender).digest);
    let record = recorder.record(&report.target);
    assert_eq!(record.basis, Basis::Simulated);
    let figures = |one: &Measurement| {
        (
            one.op.clone(),
            one.size,
            one.count,
            one.errors,
            one.unfinished,
        )
    };
    let expected = [
        ("fi_trecv", 8, 0, 2, 2),
        ("fi_trecv", 1024, 10, 0, 0),
        ("fi_tsend", 1024, 10, 0, 0),
    ];
    let expected =
        expected.map(|(op, size, count, errors, open)| (op.to_owned(), size, count, errors, open));
    assert_eq!(
        record.results.iter().map(figures).collect::<Vec<_>>(),
        expected
    );
    assert!(record.results[1].min_ns.unwrap() >= 1_000_000);
    assert!(find(&record, "fi_tsend").max_ns.unwrap() < 10_000);
}

#[test]
fn retrying_is_counted_and_an_unsignalled_post_is_not_awaited() {
    let model = ideal_with(
        "[timing]\nconnect = '5ms'\nnetwork = [{ latency = '1us' }]\n\
         [[mechanism]]\nname = 'lazy'\nsummary = 'Connects late.'\nevidence = 'source'\n\
         link = 'https://example.org'\nset = { connect = 'refuse' }",
    );
    let recorder = Recorder::new();
    let report = Sim::new(model).run(async |job: Job| {
        let mut setup = Setup::from(Caps::MSG);
        setup.selective = Flags::SEND;
        let endpoint = recorder.wrap(&job).open(setup).await?;
        let buffer = endpoint.buffer(8)?;
        if job.rank() == 0 {
            endpoint.send(&buffer, Addr::rank(1)).await?;
            endpoint
                .submit(Op::send(&buffer, Addr::rank(1)).context(7))
                .await?;
        } else {
            endpoint.recv(&buffer).await?;
            endpoint.recv(&buffer).await?;
        }
        endpoint.barrier().await
    });
    assert!(report.is_ok(), "{report}");
    let record = recorder.record(&report.target);
    let send = find(&record, "fi_send");
    assert_eq!((send.count, send.retries, send.unfinished), (1, 1, 0));
    assert!(send.retry_ns >= 5_000_000 && send.min_ns.unwrap() >= send.retry_ns);
}
