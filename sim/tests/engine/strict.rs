//! `strict` and the audit: each mistake is caught, and its correction passes on every seed.

use muslin_models::Model;
use muslin_sim::Sim;
use muslin_transport::*;

const SEEDS: u64 = 40;

fn strict() -> Sim {
    Sim::new(Model::named("strict").unwrap())
}

fn reports(program: impl AsyncFn(Job, bool) -> Result, is_fixed: bool) -> Vec<Report> {
    let run = |seed| strict().seed(seed).run(|job| program(job, is_fixed));
    (0..SEEDS).map(run).collect()
}

/// The first report of the mistaken program that shows anything.
#[track_caller]
fn caught(program: impl AsyncFn(Job, bool) -> Result) -> Report {
    let is_clean = |report: &Report| report.is_ok() && report.findings.is_empty();
    for report in reports(&program, true) {
        assert!(is_clean(&report), "{report}");
    }
    let first = reports(&program, false)
        .into_iter()
        .find(|it| !is_clean(it));
    first.expect("some seed shows the mistake")
}

#[track_caller]
fn assert_found(report: &Report, kind: &str, blame: Blame, words: &str) {
    let finding = report.findings.iter().find(|it| it.kind == kind);
    let finding = finding.unwrap_or_else(|| panic!("no {kind} in {report}"));
    assert_eq!(finding.blame, blame, "{report}");
    assert!(finding.message.contains(words), "{report}");
    assert!(
        finding.site.as_ref().unwrap().contains("strict.rs:"),
        "{report}"
    );
    assert!(
        finding.link.as_ref().unwrap().contains("/man/fi_"),
        "{report}"
    );
}

fn peer(job: &Job) -> Addr {
    Addr::rank(1 - job.rank())
}

#[test]
fn it_demands_what_is_accepted_and_promises_what_is_asked() {
    let model = Model::named("strict").unwrap();
    let mut hints = Hints::new(Caps::MSG | Caps::RMA);
    let info = model.get_info(&hints).unwrap();
    assert_eq!(
        (info.mode, info.mr_mode, info.order),
        (hints.mode, hints.mr_mode, Order::SAS)
    );
    assert!(
        !info
            .caps
            .intersects(Caps::SOURCE | Caps::FENCE | Caps::MULTI_RECV)
    );
    (hints.mode, hints.mr_mode, hints.order) = Default::default();
    let info = model.get_info(&hints).unwrap();
    assert_eq!((info.mode, info.mr_mode, info.order), Default::default());
    assert_eq!((info.prefix_size, info.progress), (0, Progress::Manual));
}

async fn reuse_send_buffer(job: Job, is_fixed: bool) -> Result {
    let endpoint = job.open(Caps::MSG).await?;
    let buffer = endpoint.buffer(8)?;
    if job.rank() == 0 {
        endpoint.submit(Op::send(&buffer, peer(&job))).await?;
        if is_fixed {
            endpoint.tx_cq()?.next().await?;
        }
        buffer.write(3, &[1])?;
    } else {
        endpoint.recv(&buffer).await?;
    }
    endpoint.barrier().await
}

#[test]
fn a_send_buffer_is_reused() {
    assert_found(
        &caught(reuse_send_buffer),
        "buffer-reused",
        Blame::Program,
        "at byte 3",
    );
}

#[test]
fn findings_fail_a_run_only_if_asked_to_and_any_model_can_be_audited() {
    let outcome = |rules: &[&str], is_fixed| {
        let add = |model: Model, rule: &&str| model.with(rule).unwrap();
        let model = rules.iter().fold(Model::named("ideal").unwrap(), add);
        let report = Sim::new(model).run(|job| reuse_send_buffer(job, is_fixed));
        (report.outcome, report.findings.len())
    };
    let all = ["audit", "late-reads", "fail-on-findings"];
    assert_eq!(outcome(&all[2..], false), (Outcome::Ok, 0));
    assert_eq!(outcome(&all[..2], false), (Outcome::Ok, 1));
    assert_eq!(outcome(&all, false), (Outcome::Wrong, 1));
    assert_eq!(outcome(&all, true), (Outcome::Ok, 0));
}

#[test]
fn a_receive_buffer_is_changed() {
    let report = caught(async |job: Job, is_fixed| {
        let endpoint = job.open(Caps::MSG).await?;
        let (inbox, outbox) = (endpoint.buffer(8)?, endpoint.buffer(8)?);
        endpoint.submit(Op::recv(&inbox)).await?;
        (if is_fixed { &outbox } else { &inbox }).write_u64(0, 7)?;
        endpoint.send(&outbox, peer(&job)).await?;
        endpoint.rx_cq()?.next().await?;
        endpoint.barrier().await
    });
    assert_found(
        &report,
        "buffer-reused",
        Blame::Program,
        "fi_recv was still posted",
    );
}

#[test]
fn harmless_habits_are_not_accused() {
    let program = async |job: Job, _| {
        let endpoint = job.open(Caps::MSG).await?;
        let (inbox, outbox) = (endpoint.buffer(8)?, endpoint.buffer(8)?);
        // One buffer takes every receive, and a reply stands in for the send's completion.
        for _ in 0..8 {
            endpoint.submit(Op::recv(&inbox)).await?;
        }
        for round in 0..16 {
            if round % 2 == job.rank() as u64 {
                outbox.write_u64(0, round)?;
                endpoint.submit(Op::send(&outbox, peer(&job))).await?;
            } else {
                endpoint.rx_cq()?.next().await?;
            }
        }
        endpoint.barrier().await
    };
    for report in reports(program, true) {
        assert!(report.is_ok() && report.findings.is_empty(), "{report}");
    }
}

#[test]
fn a_region_lacks_the_access() {
    let report = caught(async |job: Job, is_fixed| {
        let endpoint = job.open(Caps::MSG).await?;
        let inbox = endpoint.register(8, if is_fixed { Access::RECV } else { Access::SEND })?;
        endpoint.submit(Op::recv(&inbox)).await
    });
    assert_found(
        &report,
        "bad-descriptor",
        Blame::Program,
        "registered without FI_RECV",
    );
}

#[test]
fn a_capability_was_not_asked_for() {
    let report = caught(async |job: Job, is_fixed| {
        let endpoint = job
            .open(if is_fixed { Caps::TAGGED } else { Caps::MSG })
            .await?;
        endpoint.submit(Op::recv(&endpoint.buffer(8)?).tag(1)).await
    });
    assert_found(
        &report,
        "refused",
        Blame::Program,
        "fi_trecv returned FI_EOPNOTSUPP",
    );
}

/// Rank 0 writes 7 and waits for the completion. After a barrier, rank 1 does `then`.
async fn write_then(job: Job, is_fixed: bool, then: fn(&Region) -> Result) -> Result {
    let endpoint = job.open(Caps::RMA).await?;
    let region = endpoint.register(8, Access::LOCAL | Access::REMOTE)?;
    let remote = job.share(&region).await?[1];
    if job.rank() == 0 {
        region.write_u64(0, 7)?;
        let flags = if is_fixed {
            Flags::DELIVERY_COMPLETE
        } else {
            Flags::empty()
        };
        endpoint
            .start(Op::write(&region, peer(&job), remote).flags(flags))
            .await?;
    }
    endpoint.barrier().await?;
    if job.rank() == 1 {
        then(&region)?;
    }
    job.sleep(std::time::Duration::from_millis(5)).await;
    endpoint.tx_cq()?.progress()?;
    endpoint.barrier().await
}

#[test]
fn a_completion_is_taken_for_visibility() {
    let check = |region: &Region| {
        ensure!(region.read_u64(0)? == 7, "stale");
        Ok(())
    };
    let report = caught(async |job, is_fixed| write_then(job, is_fixed, check).await);
    assert_eq!(report.outcome, Outcome::Wrong);
}

#[test]
fn a_write_finds_its_region_closed() {
    let report = caught(async |job, is_fixed| write_then(job, is_fixed, Region::close).await);
    assert_found(
        &report,
        "released-memory",
        Blame::Program,
        "had closed the region",
    );
    assert_found(
        &report,
        "false-success",
        Blame::Unspecified,
        "no effect at the target",
    );
}

#[test]
fn a_fence_follows_a_write_that_completed_early() {
    let report = caught(async |job: Job, is_fixed| {
        let endpoint = job.open(Caps::RMA | Caps::MSG | Caps::FENCE).await?;
        let region = endpoint.register(16, Access::LOCAL | Access::REMOTE)?;
        let remote = job.share(&region).await?[1];
        if job.rank() == 0 {
            region.write_u64(0, 7)?;
            endpoint.write(region.span(..8), peer(&job), remote).await?;
            let fence = if is_fixed {
                Flags::FENCE
            } else {
                Flags::empty()
            };
            let done = Op::send(region.span(8..), peer(&job));
            endpoint
                .start(done.flags(fence | Flags::DELIVERY_COMPLETE))
                .await?;
        } else {
            endpoint.recv(region.span(8..)).await?;
            ensure!(region.read_u64(0)? == 7, "the send passed the write");
        }
        endpoint.barrier().await
    });
    assert_eq!(report.outcome, Outcome::Wrong);
}

#[test]
fn sends_keep_their_order_only_if_that_was_asked() {
    let report = caught(async |job: Job, is_fixed| {
        let mut hints = Hints::new(Caps::MSG);
        hints.order.set(Order::SAS, is_fixed);
        let endpoint = job.open(hints).await?;
        let inbox = endpoint.buffer(8)?;
        for number in 0..8u64 {
            if job.rank() == 0 {
                endpoint
                    .submit(Op::inject(&number.to_ne_bytes(), peer(&job)))
                    .await?;
            } else {
                endpoint.recv(&inbox).await?;
                ensure!(inbox.read_u64(0)? == number, "out of order");
            }
        }
        endpoint.barrier().await
    });
    assert_eq!(report.outcome, Outcome::Wrong);
}

#[test]
fn a_post_is_not_retried() {
    let report = caught(async |job: Job, is_fixed| {
        let endpoint = job.open(Caps::MSG).await?;
        let op = Op::recv(&endpoint.buffer(8)?);
        if is_fixed {
            endpoint.submit(op).await
        } else {
            endpoint.post(&op)
        }
    });
    assert_found(
        &report,
        "not-retried",
        Blame::Unspecified,
        "got FI_EAGAIN because",
    );
}

#[test]
fn a_retry_loop_reads_no_queue() {
    let report = strict().run(async |job: Job| {
        let endpoint = job.open(Caps::MSG).await?;
        let op = Op::send(&endpoint.buffer(8)?, peer(&job));
        for _ in 0..=endpoint.info().tx_size {
            while endpoint.post(&op).is_err() {
                job.idle().await;
            }
        }
        Ok(())
    });
    assert_eq!(report.outcome, Outcome::Hang);
    assert_found(
        &report,
        "futile-retry",
        Blame::Program,
        "the transmit queue is full",
    );
}

#[test]
fn a_claim_ignores_its_address() {
    let report = crate::sim("strict").ranks(1).run(async |job| {
        let endpoint = job.open(Caps::TAGGED | Caps::DIRECTED_RECV).await?;
        let (cq, inbox) = (endpoint.rx_cq()?, endpoint.buffer(1)?);
        (endpoint.submit(Op::inject(b"x", Addr::rank(0)).tag(7))).await?;
        let receive = Op::recv(&inbox).tag(7).context(1);
        loop {
            (endpoint.submit(receive.clone().flags(Flags::PEEK | Flags::CLAIM))).await?;
            if cq.next().await?.error.is_none() {
                break;
            }
            job.sleep(std::time::Duration::from_micros(10)).await;
        }
        (endpoint.submit(receive.from(Addr(99)).flags(Flags::CLAIM))).await?;
        assert_eq!(cq.next().await?.len, 1);
        Ok(())
    });
    assert!(report.is_ok(), "{report}");
}

#[test]
fn a_receive_has_as_many_buffers_as_a_send_may() {
    let report = caught(async |job: Job, is_fixed| {
        let mut hints = Hints::new(Caps::MSG);
        hints.iov_limit = if is_fixed { 2 } else { 0 };
        let endpoint = job.open(hints).await?;
        let (inbox, outbox) = (endpoint.buffer(16)?, endpoint.buffer(16)?);
        endpoint
            .submit(Op::recv(inbox.span(..8)).and(inbox.span(8..)))
            .await?;
        endpoint
            .submit(Op::send(outbox.span(..8), peer(&job)).and(outbox.span(8..)))
            .await?;
        endpoint.rx_cq()?.next().await?;
        endpoint.tx_cq()?.next().await?;
        endpoint.barrier().await
    });
    assert!(
        report.to_string().contains("rx_attr->iov_limit, 1"),
        "{report}"
    );
}

/// Rank 0 writes twice to one place under `FI_ORDER_WAW`, and rank 1 expects the second to win.
async fn overwrite(job: Job, size: usize, order_size: u64, has_cq_data: bool) -> Result {
    let mut hints = Hints::new(Caps::MSG | Caps::RMA);
    hints.order |= Order::WAW | Order::SAW;
    hints.max_order_waw_size = order_size;
    let endpoint = job.open(hints).await?;
    let window = endpoint.register(size, Access::REMOTE)?;
    let windows = job.share(&window).await?;
    let [first, second, note] = [size, size, 8].map(|size| endpoint.buffer(size));
    let (first, second, note) = (first?, second?, note?);
    if job.rank() == 0 {
        second.write_u64(0, 2)?;
        let write = |from| Op::write(from, peer(&job), windows[1]);
        endpoint.submit(write(&first)).await?;
        let last = write(&second);
        endpoint
            .submit(if has_cq_data { last.data(1) } else { last })
            .await?;
        endpoint.send(&note, peer(&job)).await?;
    } else {
        endpoint.recv(&note).await?;
        ensure!(window.read_u64(0)? == 2, "the first write won");
    }
    endpoint.barrier().await
}

#[test]
fn large_writes_are_taken_to_keep_their_order() {
    let report = caught(async |job, is_fixed| {
        overwrite(job, 257, if is_fixed { 257 } else { 0 }, false).await
    });
    let rules: Vec<_> = report
        .findings
        .iter()
        .filter_map(|it| it.rule.as_deref())
        .collect();
    assert!(rules.contains(&"large-rma-keeps-no-order"), "{report}");
    for (size, has_cq_data) in [(256, false), (4096, true)] {
        for report in reports(
            async |job, _| overwrite(job, size, 0, has_cq_data).await,
            true,
        ) {
            assert!(report.is_ok(), "{report}");
        }
    }
}
