//! Choosing a provider, and how a job of threads ends.

use std::time::Duration;

use muslin_backend::Libfabric;
use muslin_backend::command::sacrificial;
use muslin_transport::{Addr, Caps, Code, Error, Hints, Op, Outcome, Version};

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
        assert_eq!(job.get_info(&hints)?.api, Version(1, 17));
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
        &sacrificial(on("shm")).run(ring),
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
