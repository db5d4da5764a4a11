//! Choosing a provider, and how a job of threads ends.

use std::time::Duration;

use muslin_backend::Libfabric;
use muslin_backend::command::unguarded_in_children;
use muslin_transport::{Addr, Caps, Code, Error, Hints, Op, Outcome, Report, Result, Version};

use crate::support::{ends_with, finding, on, passes, refused, ring};

const BRIEF: Duration = Duration::from_secs(1);

#[test]
#[ignore = "needs libfabric: tcp;ofi_rxm"]
fn an_unknown_provider_gets_a_list_and_a_suggestion() {
    let message = |name| Libfabric::new(name).unwrap_err().to_string();
    let misspelt = message("tpc-rxm");
    assert!(
        misspelt.contains("udp-rxd") && misspelt.ends_with("did you mean `tcp-rxm`?"),
        "{misspelt}"
    );
    assert!(message("gni").contains("no such device"));
    for name in ["", "ofi_rxm", "^tcp", "tcp\0", "\x1b[2J"] {
        assert!(message(name).contains("offers no provider") && !message(name).contains('\x1b'));
    }
}

#[test]
#[ignore = "needs libfabric: tcp;ofi_rxm"]
fn a_refusal_of_hints_names_the_field() {
    let _ = passes(on("tcp-rxm").ranks(1), |job| async move {
        let mut hints = Hints::new(Caps::MSG);
        hints.cq_data_size = 64;
        let error = job.get_info(&hints).unwrap_err();
        let text = error.to_string();
        assert!(
            error.code() == Some(Code::ENODATA)
                && text.contains("cq_data_size")
                && text.contains("at most 8"),
            "{text}"
        );
        hints.cq_data_size = 0;
        assert_eq!(
            job.get_info(&hints)?.api,
            on("udp").version().min(Version(1, 18))
        );
        hints.api = Some(Version(99, 0));
        refused(job.get_info(&hints), Code::ENOSYS);
        Ok(())
    });
}

#[test]
#[ignore = "needs libfabric: tcp;ofi_rxm"]
fn the_device_is_loopback_or_the_one_named() {
    for runner in [
        on("tcp-rxm"),
        on("tcp-rxm").domain("lo"),
        on("tcp-rxm").bind("127.0.0.1"),
    ] {
        assert_eq!(passes(runner, ring).observed("domain"), Some("lo"));
    }
    ends_with(
        &on("tcp-rxm").domain("absent0").run(ring),
        Outcome::Error,
        "error",
        "has no domain `absent0`",
    );
}

#[test]
#[ignore = "needs libfabric: shm"]
fn observations_come_in_the_order_of_the_ranks() {
    let report = passes(on("shm").ranks(3).seed(7), ring);
    let observed: Vec<_> = report.observations().collect();
    assert_eq!(
        observed,
        [
            ("rank0", "2"),
            ("domain", "shm"),
            ("rank1", "0"),
            ("rank2", "1")
        ]
    );
    assert_eq!(report.seed, 7);
}

#[test]
#[ignore = "needs libfabric: tcp;ofi_rxm"]
fn a_hang_says_what_is_awaited_and_pending() {
    let report = on("tcp-rxm").hang_after(BRIEF).run(|job| async move {
        let endpoint = job.open(Caps::TAGGED).await?;
        let region = endpoint.buffer(8)?;
        if job.rank() == 1 {
            endpoint
                .post(&Op::recv(&region).tag(1).context(1))
                .and(endpoint.cancel(1))?;
            for _ in 0..3 {
                endpoint.post(&Op::recv(&region).tag(2))?;
            }
            return job.barrier().await;
        }
        job.observe("line", line!() + 1);
        endpoint.trecv(&region, 5).await.map(drop)
    });
    ends_with(
        &report,
        Outcome::Hang,
        "hang",
        "rank 0 waits for the completion of fi_trecv",
    );
    ends_with(&report, Outcome::Hang, "hang", "(3 times)");
    ends_with(
        &report,
        Outcome::Hang,
        "unread-errors",
        "rank 1 has 1 unread FI_ECANCELED entry",
    );
    let site = finding(&report, "hang").site.clone().unwrap();
    assert!(
        site.contains(&format!("jobs.rs:{}:", report.observed("line").unwrap())),
        "{site}"
    );
}

#[test]
#[ignore = "needs libfabric: shm"]
fn a_loop_that_never_awaits_is_a_hang_too() {
    let report = on("shm").ranks(1).hang_after(BRIEF).run(|job| async move {
        let cq = job.open(Caps::MSG).await?.rx_cq()?;
        while cq.poll()?.is_none() {}
        Ok(())
    });
    ends_with(&report, Outcome::Hang, "spin", "awaits nothing");
}

#[test]
#[ignore = "needs libfabric: shm"]
fn a_job_that_sleeps_or_completes_is_not_hung() {
    let timeout = Duration::from_secs(1);
    let _ = passes(on("shm").hang_after(timeout), |job| async move {
        let endpoint = job.open(Caps::MSG).await?;
        if job.rank() == 0 {
            job.sleep(timeout * 3 / 2).await;
            let (region, until) = (endpoint.buffer(16)?, job.now() + timeout * 3 / 2);
            while job.now() < until {
                let received = endpoint.recv(region.span(..8));
                endpoint
                    .send(region.span(8..), Addr::rank(0))
                    .await
                    .and(received.await)?;
            }
        }
        job.barrier().await
    });
}

#[test]
#[ignore = "needs libfabric: shm"]
fn one_ranks_failure_stops_the_others() {
    let failing = |fail: fn() -> Error| {
        on("shm").ranks(3).run(|job| async move {
            let endpoint = job.open(Caps::MSG).await?;
            match job.rank() {
                0 => endpoint.recv(&endpoint.buffer(8)?).await.map(drop),
                1 => Err(fail()),
                _ => {
                    job.sleep(Duration::MAX).await;
                    Ok(())
                }
            }
        })
    };
    ends_with(
        &failing(|| Error::wrong("5 is not 6")),
        Outcome::Wrong,
        "wrong",
        "5 is not 6",
    );
    ends_with(
        &failing(|| panic!("oh no")),
        Outcome::Wrong,
        "panic",
        "rank 1 panicked: oh no",
    );
    let report = failing(|| Error::call("fi_send", Code::EIO));
    ends_with(
        &report,
        Outcome::Error,
        "error",
        "rank 1 failed: fi_send returned FI_EIO",
    );
    assert_eq!(report.findings.len(), 1, "{report}");
}

#[test]
#[ignore = "needs libfabric: shm"]
fn a_job_that_cannot_start_says_why() {
    ends_with(
        &on("shm").ranks(0).run(ring),
        Outcome::Error,
        "launch",
        "from 1 to 1024 ranks",
    );
    let bound = on("shm").bind("127.0.0.1").run(ring);
    ends_with(&bound, Outcome::Error, "launch", "no address to bind");
    ends_with(
        &unguarded_in_children(on("shm")).run(ring),
        Outcome::Error,
        "launch",
        "needs `processes`",
    );
}

#[test]
#[ignore = "needs libfabric: shm"]
fn an_exchange_carries_any_bytes_up_to_its_limit() {
    let _ = passes(on("shm").ranks(4), |job| async move {
        let bytes = |rank: usize| vec![255 - rank as u8; rank * 100_000];
        let (first, second) = (job.exchange(&bytes(job.rank())), job.exchange(b"next"));
        assert_eq!(&second.await?[3], b"next");
        assert!(
            first
                .await?
                .iter()
                .enumerate()
                .all(|(rank, part)| part == bytes(rank))
        );
        assert!(job.exchange(&vec![0; (16 << 20) + 1]).await.is_err());
        Ok(())
    });
}

#[track_caller]
fn is_at_observed_line(report: &Report, kind: &str) {
    let line = format!("jobs.rs:{}:", report.observed("line").unwrap());
    let site = finding(report, kind).site.as_ref();
    assert!(site.is_some_and(|site| site.contains(&line)), "{report}");
}

#[test]
#[ignore = "needs libfabric: tcp;ofi_rxm"]
fn a_failure_names_the_error_before_it_with_its_call_line_and_peer() {
    let truncated = |end: fn(Error) -> Result| {
        on("tcp-rxm").run(|job| async move {
            let endpoint = job.open(Caps::MSG | Caps::DIRECTED_RECV).await?;
            let region = endpoint.buffer(64)?;
            if job.rank() == 1 {
                endpoint.send(&region, Addr::rank(0)).await?;
                return endpoint.barrier().await;
            }
            job.observe("line", line!() + 1);
            let receive = Op::recv(region.span(..8)).from(Addr::rank(1));
            endpoint.start(receive).await.map(drop).or_else(end)?;
            endpoint.barrier().await
        })
    };
    let words = "fi_recv with address 1 (rank 1) ended with an error entry: FI_ETRUNC";
    let returned = truncated(Err);
    ends_with(&returned, Outcome::Error, "error", words);
    is_at_observed_line(&returned, "error");
    assert_eq!(returned.findings.len(), 1, "{returned}");
    let panicked = truncated(|_| panic!("no reason given"));
    ends_with(&panicked, Outcome::Wrong, "error-entry", words);
    is_at_observed_line(&panicked, "error-entry");
    assert_eq!(truncated(|_| Ok(())).findings, []);
}

#[test]
#[ignore = "needs libfabric: shm"]
fn a_failed_call_is_named_unless_the_program_went_on() {
    let failing_after = |posts: usize| {
        on("shm").ranks(1).run(|job| async move {
            let endpoint = job.open(Caps::MSG).await?;
            job.observe("line", line!() + 1);
            let _ = endpoint.post(&Op::inject(&[0; 1 << 16], Addr::rank(0)));
            for _ in 0..posts {
                endpoint.post(&Op::recv(&endpoint.buffer(8)?))?;
            }
            Err(Error::wrong("nothing came"))
        })
    };
    let (report, words) = (
        failing_after(1),
        "fi_inject with address 0 (rank 0) returned FI_EINVAL",
    );
    ends_with(&report, Outcome::Wrong, "failed-call", words);
    is_at_observed_line(&report, "failed-call");
    assert_eq!(failing_after(20).findings.len(), 1);
}

#[test]
#[ignore = "needs libfabric: tcp;ofi_rxm"]
fn a_hang_names_a_send_that_is_still_being_retried() {
    let report = on("tcp-rxm").hang_after(BRIEF).run(|job| async move {
        let endpoint = job.open(Caps::MSG).await?;
        let region = endpoint.buffer(8)?;
        if job.rank() == 1 {
            // With no progress here, rxm never connects.
            return job.barrier().await;
        }
        job.observe("line", line!() + 1);
        let _sent = endpoint.send(&region, Addr::rank(1));
        endpoint.recv(&region).await.map(drop)
    });
    let line = report.observed("line").unwrap();
    let words =
        format!("accepted: fi_send with address 1 (rank 1) at backend/tests/it/jobs.rs:{line}:");
    ends_with(&report, Outcome::Hang, "hang", &words);
    ends_with(&report, Outcome::Hang, "hang", "FI_EAGAIN at every try");
}

#[test]
#[ignore = "needs libfabric: tcp;ofi_rxm"]
fn a_fabric_is_chosen_by_name() {
    let _ = passes(on("tcp-rxm").fabric("127.0.0.1/32"), |job| async move {
        assert_eq!(job.open(Caps::MSG).await?.info().fabric, "127.0.0.1/32");
        Ok(())
    });
    let report = on("tcp-rxm").fabric("absent").run(ring);
    ends_with(&report, Outcome::Error, "error", "has no fabric `absent`");
}

#[test]
#[ignore = "needs libfabric: shm"]
fn a_failed_set_up_call_and_a_wrong_result_have_their_lines() {
    let report = on("shm").ranks(1).run(|job| async move {
        let endpoint = job.open(Caps::MSG).await?;
        job.observe("line", line!() + 1);
        endpoint.domain().cq(usize::MAX).map(drop)
    });
    is_at_observed_line(&report, "error");
    let report = on("shm").ranks(1).run(|job| async move {
        job.observe("line", line!() + 1);
        Err(Error::wrong("5 is not 6"))
    });
    is_at_observed_line(&report, "wrong");
}
