//! A report explains each failure, and names a rule only if that rule had a part in it.

use muslin_transport::*;

use crate::sim;

fn peer(job: &Job) -> Addr {
    Addr::rank(1 - job.rank())
}

/// The first finding has these words and this blame, no rule, and a line in this file.
#[track_caller]
fn assert_explains(report: &Report, blame: Blame, words: &[&str]) {
    assert!(!report.is_ok(), "{report}");
    let first = &report.findings[0];
    assert!(
        words.iter().all(|it| first.message.contains(it)),
        "{report}"
    );
    assert_eq!((first.blame, &first.rule), (blame, &None), "{report}");
    assert!(
        first
            .site
            .as_ref()
            .is_some_and(|it| it.contains("causes.rs:")),
        "{report}"
    );
}

#[test]
fn quirks_that_had_no_part_in_a_hang_are_not_named() {
    for model in [
        "tcp-rxm-2.6",
        "shm-2.6",
        "tcp-rxm-1.17",
        "udp-rxd-1.17",
        "gni-1.11",
    ] {
        let report = sim(model).run(async |job: Job| {
            let endpoint = job.open(Caps::TAGGED).await?;
            // As MPICH does. Some providers ignore it.
            endpoint.set_option(EndpointOption::MinMultiRecv(1024))?;
            let buffer = endpoint.buffer(8)?;
            let cancelled = endpoint.trecv(&buffer, 9);
            cancelled.cancel()?;
            let _ = cancelled.await;
            let (send, receive) = (
                endpoint.tsend(&buffer, peer(&job), 1),
                endpoint.trecv(&buffer, 2),
            );
            send.await?;
            receive.await.map(drop)
        });
        assert_explains(
            &report,
            Blame::Unspecified,
            &["tag 0x2", "does not match", "tag 0x1"],
        );
        assert!(
            report.findings.iter().all(|it| it.rule.is_none()),
            "{report}"
        );
    }
}

#[test]
fn an_untagged_receive_is_told_of_the_tagged_message_that_it_cannot_take() {
    let report = sim("ideal").run(async |job: Job| {
        let endpoint = job.open(Caps::MSG | Caps::TAGGED).await?;
        let buffer = endpoint.buffer(8)?;
        match job.rank() {
            0 => endpoint.tsend(&buffer, peer(&job), 5).await?,
            _ => endpoint.recv(&buffer).await?,
        };
        endpoint.barrier().await
    });
    assert_explains(
        &report,
        Blame::Unspecified,
        &["fi_tsend of tag 0x5", "only a tagged receive"],
    );
}

/// Rank 0 writes to a region of rank 1's that has this access, at a span that `aim` has changed.
fn write_with(access: Access, aim: fn(&mut RemoteSpan)) -> Report {
    sim("ideal").run(async |job: Job| {
        let endpoint = job.open(Caps::RMA).await?;
        let window = endpoint.register(64, access | Access::LOCAL)?;
        let mut target = job.share(&window).await?[1].at(0, 8);
        aim(&mut target);
        if job.rank() == 0 {
            let write = Op::write(window.span(..8), peer(&job), target);
            endpoint
                .start(write.flags(Flags::DELIVERY_COMPLETE))
                .await?;
        }
        endpoint.barrier().await
    })
}

#[test]
fn each_cause_of_an_access_error_reads_differently() {
    let all = Access::REMOTE;
    for (report, why) in [
        (
            write_with(all, |it| it.key ^= 1),
            "Rank 1 has no region with key",
        ),
        (
            write_with(all, |it| it.addr += 60),
            "8 bytes at offset 60 pass the end",
        ),
        (
            write_with(Access::REMOTE_READ, |_| ()),
            "without FI_REMOTE_WRITE",
        ),
    ] {
        assert_explains(
            &report,
            Blame::Program,
            &["fi_write", "to rank 1", "FI_EACCES", why],
        );
    }
}

#[test]
fn a_truncation_gives_both_sizes_and_both_lines() {
    let report = sim("ideal").run(async |job: Job| {
        let endpoint = job.open(Caps::MSG).await?;
        let buffer = endpoint.buffer(64)?;
        match job.rank() {
            0 => endpoint.send(&buffer, peer(&job)).await?,
            _ => endpoint.recv(buffer.span(..8)).await?,
        };
        endpoint.barrier().await
    });
    assert_explains(
        &report,
        Blame::Program,
        &["FI_ETRUNC", "posted at", "64 bytes", "room for 8"],
    );
}

#[test]
fn a_bad_rank_and_a_failed_check_have_their_lines() {
    let report = sim("ideal").run(async |job: Job| {
        let endpoint = job.open(Caps::MSG).await?;
        endpoint
            .send(&endpoint.buffer(8)?, Addr::rank(7))
            .await
            .map(drop)
    });
    assert_explains(&report, Blame::Unspecified, &["fi_send returned FI_EINVAL"]);
    let report = sim("ideal").run(async |job: Job| {
        ensure!(job.rank() == 0, "not the first");
        Ok(())
    });
    assert_explains(&report, Blame::Unspecified, &["not the first"]);
}

#[test]
fn of_two_errors_with_one_code_the_returned_one_is_explained() {
    let report = sim("ideal").run(async |job: Job| {
        let endpoint = job.open(Caps::RMA).await?;
        let window = endpoint.register(64, Access::REMOTE | Access::LOCAL)?;
        let (mut stray, beyond) = {
            let all = job.share(&window).await?;
            (all[1], all[1].at(0, 64))
        };
        stray.key ^= 1;
        if job.rank() == 0 {
            let first = endpoint.read(&window, peer(&job), stray).await;
            let _ = endpoint
                .read(
                    &window,
                    peer(&job),
                    RemoteSpan {
                        addr: beyond.addr + 8,
                        ..beyond
                    },
                )
                .await;
            first?;
        }
        endpoint.barrier().await
    });
    assert_explains(&report, Blame::Program, &["no region with key"]);
}

#[test]
fn a_failed_check_on_strict_lists_the_freedoms_that_were_taken() {
    let report = sim("strict").run(async |job: Job| {
        let mut hints = Hints::new(Caps::MSG);
        hints.order = Order::empty();
        let endpoint = job.open(hints).await?;
        let buffer = endpoint.buffer(1)?;
        for number in 0..16 {
            if job.rank() == 0 {
                endpoint.submit(Op::inject(&[number], peer(&job))).await?;
            } else {
                endpoint.recv(&buffer).await?;
                ensure!(buffer.span(..).to_vec()? == [number], "out of order");
            }
        }
        endpoint.barrier().await
    });
    let leads = report
        .findings
        .iter()
        .find(|it| it.kind == "freedoms")
        .unwrap();
    assert!(
        leads
            .message
            .contains("`unpromised-order` with rank 0's fi_inject"),
        "{report}"
    );
    assert!(
        report.findings.iter().all(|it| it.rule.is_none()),
        "{report}"
    );
}

#[test]
fn a_write_that_waits_for_a_receive_under_rx_cq_data_is_named() {
    let report = sim("strict").run(async |job: Job| {
        let mut hints = Hints::new(Caps::RMA | Caps::MSG);
        (hints.cq_data_size, hints.mode) = (4, hints.mode | Mode::RX_CQ_DATA);
        let endpoint = job.open(hints).await?;
        let window = endpoint.register(8, Access::REMOTE | Access::LOCAL)?;
        let target = job.share(&window).await?[1];
        match job.rank() {
            0 => {
                endpoint
                    .submit(Op::write(&window, peer(&job), target).data(1))
                    .await?
            }
            _ => drop(endpoint.rx_cq()?.next().await?),
        }
        endpoint.barrier().await
    });
    assert_explains(&report, Blame::Unspecified, &["FI_RX_CQ_DATA"]);
}
