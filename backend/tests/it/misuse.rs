//! Misuse that would crash a provider is an error.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use muslin_transport::{
    Access, Addr, AtomicOp, Caps, Code, Datatype, Flags, Hints, MrMode, Op, OpKind, Order,
    RemoteSpan,
};

use crate::support::{is_old, on, passes, passes_on_each, refused};

const PEER: Addr = Addr::rank(1);

#[test]
#[ignore = "needs libfabric: the software providers"]
fn a_post_that_breaks_the_rules_is_refused() {
    passes_on_each(&[], |job| async move {
        let endpoint = job
            .open(Caps::MSG | Caps::TAGGED | Caps::DIRECTED_RECV)
            .await?;
        let (info, region) = (endpoint.info(), endpoint.buffer(1 << 16)?);
        let oversize = vec![0; info.inject_size + 1];
        let scattered = (0..=info.iov_limit).fold(Op::new(OpKind::Send, PEER), |op, _| {
            op.and(region.span(..1))
        });
        let foreign = job.domain(info)?.register(8, Access::LOCAL)?;
        let closed = endpoint.buffer(8)?;
        closed.close()?;
        let cases = [
            (Op::send(&region, Addr(2)), Code::EINVAL),
            (Op::send(&region, Addr::UNSPEC), Code::EINVAL),
            (Op::inject(b"x", Addr(1 << 40)), Code::EINVAL),
            (Op::recv(&region).from(Addr(77)), Code::EINVAL),
            (Op::inject(&oversize, PEER), Code::EINVAL),
            (Op::send(&region, PEER).flags(Flags::INJECT), Code::EINVAL),
            (scattered, Code::EINVAL),
            (Op::send(region.span(1..=1 << 16), PEER), Code::EINVAL),
            (Op::send(&foreign, PEER), Code::EINVAL),
            (Op::send(&closed, PEER), Code::EINVAL),
            (
                Op::send(&region, PEER).flags(Flags::from_bits_retain(1 << 20)),
                Code::EBADFLAGS,
            ),
            (
                Op::recv(&region).flags(Flags::CLAIM).context(1),
                Code::EBADFLAGS,
            ),
            (
                Op::recv(&region).tag(1).flags(Flags::DISCARD).context(1),
                Code::EBADFLAGS,
            ),
            (
                Op::recv(&region).tag(1).flags(Flags::PEEK | Flags::CLAIM),
                Code::EINVAL,
            ),
            (
                Op::new(OpKind::Recv, Addr::UNSPEC).flags(Flags::MULTI_RECV),
                Code::EINVAL,
            ),
        ];
        for (op, code) in cases {
            assert_eq!(
                endpoint.post(&op).map_err(|error| error.code()),
                Err(Some(code)),
                "{}",
                op.site
            );
        }
        refused(region.write(1 << 16, b"x"), Code::EINVAL);
        refused(region.read(usize::MAX, &mut [0; 2]), Code::EINVAL);
        refused(closed.read_u64(0), Code::EINVAL);
        refused(endpoint.buffer(usize::MAX), Code::ENOMEM);
        endpoint.av()?.remove(PEER)?;
        refused(endpoint.post(&Op::inject(b"x", PEER)), Code::EINVAL);
        refused(endpoint.av()?.remove(PEER), Code::EINVAL);
        refused(endpoint.av()?.insert(b""), Code::EINVAL);
        job.barrier().await
    });
}

#[test]
#[ignore = "needs libfabric: the software providers"]
fn what_is_in_use_does_not_close() {
    passes_on_each(&[], |job| async move {
        let endpoint = job.open(Caps::MSG).await?;
        let (cq, av, domain) = (endpoint.rx_cq()?, endpoint.av()?, endpoint.domain().clone());
        for closed in [cq.close(), av.close(), domain.close()] {
            refused(closed, Code::EBUSY);
        }
        let region = endpoint.buffer(8)?;
        endpoint.close()?;
        refused(endpoint.post(&Op::recv(&region)), Code::EINVAL);
        cq.close().and(av.close()).and(endpoint.tx_cq()?.close())?;
        refused(cq.poll(), Code::EINVAL);
        refused(domain.close(), Code::EBUSY);
        region.close().and(domain.close())
    });
}

#[test]
#[ignore = "needs libfabric: the software providers"]
fn set_up_out_of_order_is_refused() {
    passes_on_each(&[], |job| async move {
        let info = job.get_info(&Hints::new(Caps::MSG))?;
        let (domain, other) = (job.domain(&info)?, job.domain(&info)?);
        let endpoint = domain.endpoint(&info)?;
        refused(
            endpoint.post(&Op::new(OpKind::Recv, Addr::UNSPEC)),
            Code::EOPBADSTATE,
        );
        refused(endpoint.enable(), Code::ENOAV);
        refused(endpoint.bind_cq(&other.cq(0)?, Flags::SEND), Code::EDOMAIN);
        endpoint.bind_av(&domain.av()?)?;
        refused(endpoint.bind_av(&domain.av()?), Code::EINVAL);
        refused(endpoint.accept(b""), Code::ENOSYS);
        refused(domain.cq(usize::MAX), Code::EINVAL);
        let mut forged = info.clone();
        forged.entry = 9;
        refused(domain.endpoint(&forged), Code::EINVAL);
        let mut triggered = Hints::new(Caps::MSG);
        triggered.tx_flags = Flags::from_bits_retain(1 << 20);
        refused(job.get_info(&triggered), Code::EBADFLAGS);
        Ok(())
    });
}

#[test]
#[ignore = "needs libfabric: shm"]
fn shm_survives_what_is_known_to_crash_it() {
    let _ = passes(on("shm"), |job| async move {
        let info = job.get_info(&Hints::new(Caps::MSG | Caps::SEND))?;
        let sender = job.domain(&info)?.endpoint(&info)?;
        sender.bind_av(&sender.domain().av()?)?;
        sender.bind_cq(&sender.domain().cq(0)?, Flags::SEND)?;
        refused(sender.enable(), Code::ENOCQ);

        let endpoint = job.open(Caps::MSG | Caps::RMA | Caps::ATOMIC).await?;
        let region = endpoint.buffer(32)?;
        let victim = Box::new(0u64);
        let stray = RemoteSpan {
            addr: std::ptr::from_ref(&*victim).addr() as u64,
            len: 32,
            key: 0,
        };
        refused(
            endpoint.post(&Op::write(region.span(..8), PEER, stray)),
            Code::EINVAL,
        );
        let wide = Op::atomic(
            AtomicOp::Sum,
            Datatype::Int128,
            region.span(..16),
            PEER,
            region.remote().at(1, 16),
        );
        assert!(endpoint.post(&wide).is_err_and(|error| !error.is_again()));

        match job.rank() {
            0 => drop(endpoint.send(&region, PEER).await?),
            _ => endpoint
                .recv(&region)
                .await
                .and_then(|_| endpoint.close())?,
        }
        job.barrier().await?;
        if job.rank() == 0 {
            endpoint.send(&region, PEER).await?;
        }
        job.barrier().await
    });
}

#[test]
#[ignore = "needs libfabric: shm"]
fn shm_trusts_addresses_by_its_domain_whatever_the_endpoint_was_opened_from() {
    let _ = passes(on("shm").ranks(1), |job| async move {
        let mut hints = Hints::new(Caps::RMA);
        hints.order = Order::empty();
        let domain = job.domain(&job.get_info(&hints)?)?;
        hints.mr_mode = MrMode::empty();
        let endpoint = domain.endpoint(&job.get_info(&hints)?)?;
        assert!(domain.info().mr_mode.contains(MrMode::VIRT_ADDR));
        assert!(!endpoint.info().mr_mode.contains(MrMode::VIRT_ADDR));
        endpoint.bind_av(&domain.av()?)?;
        endpoint.bind_cq(&domain.cq(0)?, Flags::SEND | Flags::RECV)?;
        endpoint.enable()?;
        let own = endpoint.av()?.insert(&endpoint.name()?)?;

        let (region, victim) = (endpoint.buffer(8)?, Box::new(AtomicU64::new(0)));
        region.write_u64(0, 42)?;
        let stray = RemoteSpan {
            addr: victim.as_ptr().expose_provenance() as u64,
            len: 8,
            key: 0,
        };
        let written = endpoint.write(&region, own, stray).await;
        assert_eq!(victim.load(Ordering::SeqCst), 0);
        refused(written, Code::EINVAL);
        Ok(())
    });
}

#[test]
#[ignore = "needs libfabric: tcp;ofi_rxm"]
fn a_narrowed_info_reaches_the_provider() {
    let _ = passes(on("tcp-rxm").ranks(1), |job| async move {
        // rxm demands a receive CQ of a send-only endpoint, unless it has no CQ data.
        let mut info = job.get_info(&Hints::new(Caps::MSG | Caps::SEND))?;
        let open = |info: &_| {
            let endpoint = job.domain(info)?.endpoint(info)?;
            endpoint.bind_av(&endpoint.domain().av()?)?;
            endpoint.bind_cq(&endpoint.domain().cq(0)?, Flags::SEND)?;
            endpoint.enable().map(|()| endpoint)
        };
        refused(open(&info), Code::ENOCQ);
        (info.cq_data_size, info.inject_size) = (0, 4);
        if !is_old() {
            // From 2.0 on it would crash instead.
            refused(open(&info), Code::ENOCQ);
            return Ok(());
        }
        let endpoint = open(&info)?;
        let own = endpoint.av()?.insert(&endpoint.name()?)?;
        refused(endpoint.post(&Op::inject(b"hello", own)), Code::EINVAL);
        Ok(())
    });
}

#[test]
#[ignore = "needs libfabric: the software providers"]
fn a_post_without_its_capability_crashes_no_provider() {
    let narrow = [
        Caps::MSG | Caps::RECV,
        Caps::MSG | Caps::SEND,
        Caps::TAGGED | Caps::RECV,
        Caps::RMA | Caps::REMOTE_WRITE,
        Caps::RMA | Caps::READ,
    ];
    for caps in narrow {
        passes_on_each(&[], |job| async move {
            let (endpoint, peer) = (job.open(caps).await?, Addr::rank(1 - job.rank()));
            let region = endpoint.register(64, Access::LOCAL | Access::REMOTE)?;
            let (remote, span) = (job.share(&region).await?[1 - job.rank()], || {
                region.span(..8)
            });
            let ops = [
                Op::recv(span()),
                Op::recv(span()).tag(1),
                Op::send(span(), peer),
                Op::send(span(), peer).tag(1),
                Op::write(span(), peer, remote),
                Op::read(span(), peer, remote),
                Op::atomic(AtomicOp::Sum, Datatype::Uint64, span(), peer, remote),
            ];
            let mut answered = 0;
            for op in ops.map(|op| op.context(1)) {
                for _ in 0..200 {
                    let posted = endpoint.post(&op);
                    let _ = (endpoint.tx_cq()?.poll(), endpoint.rx_cq()?.poll());
                    if !posted.is_err_and(|error| error.is_again()) {
                        answered += 1;
                        break;
                    }
                    job.sleep(Duration::from_millis(1)).await;
                }
            }
            assert!(answered > 0);
            endpoint.barrier().await
        });
    }
}
