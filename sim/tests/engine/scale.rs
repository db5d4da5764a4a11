//! What a run costs, in allocations and bytes.

use allocation_counter::{AllocationInfo, measure};
use muslin_transport::{Access, Addr, AtomicOp, Caps, Datatype, Job, Op, Result};

use crate::sim;

/// Each rank passes a message round the ring in each round, and if `is_mixed` does much else.
async fn ring(job: Job, rounds: u64, is_mixed: bool) -> Result {
    let caps = if is_mixed {
        Caps::RMA | Caps::ATOMIC
    } else {
        Caps::empty()
    };
    let endpoint = job.open(caps | Caps::TAGGED).await?;
    let next = (job.rank() + 1) % job.size();
    let (peer, len) = (Addr::rank(next), if is_mixed { 256 << 10 } else { 64 });
    let region = endpoint.register(len, Access::LOCAL | Access::REMOTE)?;
    let remote = match is_mixed {
        true => Some(job.share(&region).await?[next]),
        false => None,
    };
    for _ in 0..rounds {
        let receive = endpoint.trecv(&region, 1);
        endpoint.submit(Op::inject(&[0; 64], peer).tag(1)).await?;
        receive.await?;
        let Some(remote) = remote else { continue };
        for size in [4096, len] {
            let receive = endpoint.trecv(&region, 2);
            let send = endpoint.tsend(region.span(..size), peer, 2);
            receive.await?;
            send.await?;
        }
        endpoint.write(region.span(..4096), peer, remote).await?;
        endpoint.read(region.span(..4096), peer, remote).await?;
        let add = Op::atomic(
            AtomicOp::Sum,
            Datatype::Uint64,
            region.span(..8),
            peer,
            remote,
        );
        endpoint.start(add.fetch(region.span(8..16))).await?;
    }
    endpoint.barrier().await
}

fn cost(ranks: usize, rounds: u64, is_mixed: bool) -> AllocationInfo {
    let sim = sim("verbs-rxm-1.17").ranks(ranks);
    measure(|| {
        let report = sim.run(|job| ring(job, rounds, is_mixed));
        assert!(report.is_ok(), "{report}");
    })
}

#[test]
fn a_steady_run_allocates_nothing() {
    for (ranks, rounds, is_mixed) in [(2, 100, false), (100, 40, false), (2, 30, true)] {
        let [short, long] = [rounds, 10 * rounds].map(|rounds| cost(ranks, rounds, is_mixed));
        // A queue may still meet a new record length.
        let slack = 5 * ranks as u64;
        assert!(
            long.count_total <= short.count_total + slack,
            "{short:?}, {long:?}"
        );
        assert!(
            long.bytes_max <= short.bytes_max * 11 / 10,
            "{short:?}, {long:?}"
        );
    }
}

#[test]
fn a_rank_takes_about_4_and_a_half_kib() {
    // Powers of two, so that no table is half empty. Room that is reserved and never used counts too.
    let [few, many] = [1024, 2048].map(|ranks| cost(ranks, 8, false).bytes_max);
    let each = (many - few) / 1024;
    assert!(each < 4700, "{each} bytes");
}

#[test]
fn sends_to_many_new_peers_keep_their_order_although_one_peer_is_gone() {
    for (model, seed) in [("verbs-rxm-1.17", 0), ("tcp-rxm-2.6", 1), ("shm-2.6", 2)] {
        let report = sim(model).ranks(24).seed(seed).run(async |job: Job| {
            let endpoint = job.open(Caps::TAGGED).await?;
            if job.rank() == 0 {
                endpoint.close()?;
                job.barrier().await?;
                return job.barrier().await;
            }
            job.barrier().await?;
            let (buffer, me) = (endpoint.buffer(8)?, job.rank() as u64);
            let send =
                |peer, round| endpoint.submit(Op::inject(&[round], Addr::rank(peer)).tag(me));
            let sends: Vec<_> = (0..2)
                .flat_map(|round| (0..24).map(move |peer| (peer, round)))
                .map(|(peer, round)| (peer, send(peer, round)))
                .collect();
            for (peer, round) in (1..24).flat_map(|peer| [(peer, 0), (peer, 1)]) {
                endpoint.trecv(&buffer, peer).await?;
                assert_eq!(buffer.span(..1).to_vec()?, [round]);
            }
            for (_, send) in sends.into_iter().filter(|(peer, _)| *peer != 0) {
                send.await?;
            }
            endpoint.barrier().await
        });
        assert!(report.is_ok(), "{report}");
    }
}
