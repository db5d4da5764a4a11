//! Memory lives for as long as a provider may touch it, and no longer.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::process::Command;

use muslin_transport::{Access, Addr, Caps, Endpoint, Error, Flags, Op, Region, Setup};

use crate::support::{again_as, eventually, on, passes, passes_on_each, pattern, role, text_of};

const TARGET: Addr = Addr::rank(1);
const BIG: usize = 1 << 20;

/// Trades a message with the peer, so that later posts do not wait for a connection.
async fn connect(endpoint: &Endpoint, region: &Region, peer: Addr) -> Result<(), Error> {
    let received = endpoint.recv(region.span(..8));
    let sent = endpoint.send(region.span(8..16), peer).await;
    sent.and(received.await)?;
    endpoint.barrier().await
}

#[test]
#[ignore = "needs libfabric: the software providers"]
fn a_dropped_region_lasts_until_its_operation_ends() {
    passes_on_each(&[], |job| async move {
        let mut setup = Setup::from(Caps::TAGGED);
        setup.selective = Flags::SEND;
        let endpoint = job.open(setup).await?;
        for (tag, flags) in [(1, Flags::COMPLETION), (2, Flags::empty())] {
            let region = endpoint.buffer(BIG)?;
            if job.rank() == 0 {
                region.write(0, &pattern(BIG, tag))?;
                endpoint
                    .submit(Op::send(&region, TARGET).tag(tag as u64).flags(flags))
                    .await?;
                region.close()?;
            }
            endpoint.barrier().await?;
            if job.rank() == 1 {
                endpoint.trecv(&region, tag as u64).await?;
                assert!(region.span(..).to_vec()? == pattern(BIG, tag));
            }
            endpoint.barrier().await?;
        }
        if job.rank() == 0 {
            endpoint.tsend(&endpoint.buffer(BIG)?, TARGET, 3).await?;
        } else {
            let received = endpoint.trecv(&endpoint.buffer(BIG)?, 3);
            assert_eq!(received.await?.len, BIG);
        }
        endpoint.barrier().await
    });
}

#[test]
#[ignore = "needs libfabric: the software providers"]
fn a_region_may_close_while_a_peer_writes_to_it() {
    passes_on_each(&[], |job| async move {
        const LEN: usize = 16 * BIG;
        let endpoint = job.open(Caps::MSG | Caps::RMA).await?;
        let region = endpoint.register(LEN, Access::LOCAL | Access::REMOTE)?;
        let remote = job.share(&region).await?[1];
        if job.rank() == 0 {
            region.write_u64(0, 1)?;
            endpoint.write(&region, TARGET, remote).await?;
        } else {
            while region.read_u64(0)? == 0 {
                endpoint.rx_cq()?.poll()?;
                job.idle().await;
            }
            region.close()?;
        }
        endpoint.barrier().await
    });
}

#[test]
#[ignore = "needs libfabric: the software providers"]
fn a_job_may_end_with_operations_in_flight() {
    for is_leaked in [false, true] {
        passes_on_each(&[], |job| async move {
            let endpoint = job.open(Caps::MSG | Caps::TAGGED).await?;
            let (peer, region) = (Addr::rank(1 - job.rank()), endpoint.buffer(BIG)?);
            connect(&endpoint, &region, peer).await?;
            for tag in 0..4 {
                endpoint
                    .submit(Op::recv(&endpoint.buffer(BIG)?).tag(2 * tag).context(tag))
                    .await?;
                let posted = endpoint.post(&Op::send(&region, peer).tag(tag).context(tag));
                assert!(
                    posted.as_ref().err().is_none_or(Error::is_again),
                    "{posted:?}"
                );
                endpoint.rx_cq()?.poll()?;
            }
            job.barrier().await?;
            if is_leaked {
                std::mem::forget((endpoint, region));
            }
            Ok(())
        });
    }
}

#[test]
#[ignore = "needs libfabric: the software providers"]
fn a_receiver_may_close_while_it_fetches_a_large_message() {
    for flags in [Flags::empty(), Flags::MULTI_RECV] {
        passes_on_each(&[], |job| async move {
            let endpoint = job.open(Caps::MSG | Caps::MULTI_RECV).await?;
            let (region, peer) = (endpoint.buffer(4 * BIG)?, Addr::rank(1 - job.rank()));
            connect(&endpoint, &region, peer).await?;
            let op = match job.rank() {
                0 => Op::send(region.span(..BIG), peer),
                _ => Op::recv(&region).flags(flags | Flags::COMPLETION),
            };
            endpoint.submit(op.context(1)).await?;
            // From here the sender drives no progress, so the fetch cannot end.
            job.barrier().await?;
            for _ in (0..100).filter(|_| job.rank() == 1) {
                endpoint.rx_cq()?.poll()?;
            }
            job.barrier().await
        });
    }
}

#[test]
#[ignore = "needs libfabric: tcp;ofi_rxm"]
fn regions_that_come_and_go_are_given_back() {
    let _ = passes(on("tcp-rxm").ranks(1), |job| async move {
        let endpoint = job.open(Caps::MSG).await?;
        // Each takes two of the 65,530 mappings that Linux allows a process by default.
        for _ in 0..35_000 {
            let region = endpoint.buffer(8)?;
            endpoint.post(&Op::recv(region.span(..8)).context(1))?;
            drop(region);
            endpoint.cancel(1)?;
            endpoint.rx_cq()?.next().await?;
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs libfabric: the software providers"]
fn regions_that_peers_could_reach_come_and_go_without_limit() {
    passes_on_each(&[], |job| async move {
        let endpoint = job.open(Caps::MSG | Caps::RMA).await?;
        // More of them than Linux allows mappings, and more bytes than shm's range of addresses.
        for (count, len) in [(70_000, 8), (300, 1 << 30)] {
            for _ in (0..count).filter(|_| job.rank() == 0) {
                let region = endpoint.register(len, Access::REMOTE)?;
                assert_eq!(region.read_u64(0)?, 0);
                region.write_u64(0, 1)?;
            }
        }
        job.barrier().await
    });
}

#[test]
#[ignore = "needs libfabric: tcp;ofi_rxm"]
fn an_idle_large_receive_leaks_nothing() {
    // The count of descriptors is the whole process's, so this test needs one of its own.
    if role().is_none() {
        assert!(text_of(again_as("alone", &[]).output().unwrap()).contains("1 passed"));
        return;
    }
    let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    let run = |flags| {
        passes(on("tcp-rxm"), |job| async move {
            let endpoint = job
                .open(Caps::MSG | Caps::TAGGED | Caps::MULTI_RECV)
                .await?;
            let (region, peer) = (endpoint.buffer(BIG)?, Addr::rank(1 - job.rank()));
            let greeted = endpoint.trecv(region.span(..8), 1);
            endpoint
                .tsend(region.span(8..16), peer, 1)
                .await
                .and(greeted.await)?;
            endpoint.post(&Op::recv(&region).flags(flags).context(1))?;
            endpoint.barrier().await
        })
    };
    let _ = run(Flags::COMPLETION);
    let before = descriptors();
    for flags in [Flags::empty(), Flags::MULTI_RECV] {
        let _ = run(flags | Flags::COMPLETION);
        // The job's own sockets close on threads that it does not wait for.
        eventually("the run's descriptors are closed", || {
            descriptors() <= before
        });
    }
}

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's duties are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's duties are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
#[ignore = "needs libfabric: shm"]
fn a_steady_run_allocates_nothing() {
    let _ = passes(on("shm").ranks(1), |job| async move {
        let endpoint = job.open(Caps::TAGGED).await?;
        let (region, mut before) = (endpoint.buffer(128)?, 0);
        for round in 0..2000 {
            if round == 1000 {
                before = ALLOCATIONS.get();
            }
            let received = endpoint.trecv(region.span(..64), 1);
            endpoint.tsend(region.span(64..), Addr::rank(0), 1).await?;
            received.await?;
            job.idle().await;
        }
        assert!(before > 0 && ALLOCATIONS.get() == before);
        Ok(())
    });
}

#[test]
#[ignore = "needs libfabric: the software providers, and valgrind"]
fn slow_valgrind_finds_no_invalid_access() {
    let tests = [
        "transfers::",
        "connections::",
        "misuse::",
        "memory::a_dropped",
        "memory::a_region",
        "memory::a_job",
    ];
    let mut valgrind = Command::new("valgrind");
    // At their default sizes, rxm's pools take most of the time.
    valgrind.envs(["MSG_RX", "RX", "TX"].map(|queue| (format!("FI_OFI_RXM_{queue}_SIZE"), "64")));
    // Providers send padding that they never wrote, so undefined values are not looked for.
    valgrind.args([
        "-q",
        "--error-exitcode=9",
        "--undef-value-errors=no",
        "--fair-sched=yes",
    ]);
    let suppressions = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/valgrind.supp");
    valgrind
        .arg(format!("--suppressions={suppressions}"))
        .arg(std::env::current_exe().unwrap())
        .args(["--ignored", "--test-threads=1"])
        .args(tests);
    let text = text_of(valgrind.output().unwrap());
    assert!(
        text.contains("a_job_may_end_with_operations_in_flight ... ok"),
        "{text}"
    );
}
