//! Every kind of operation, in every form of call.

use muslin_transport::{
    Access, Addr, AtomicOp, Buf, Caps, Code, Completion, Count, Datatype, Endpoint, EndpointOption,
    EndpointType, Flags, Hints, Job, Op, OpKind, Region, Result, Setup,
};

use crate::support::{is_old, on, passes, passes_on_each, pattern, refused};

const SENDER: Addr = Addr::rank(0);
const TARGET: Addr = Addr::rank(1);

fn filled(endpoint: &Endpoint, len: usize) -> Result<Region> {
    let region = endpoint.buffer(len)?;
    region.write(0, &pattern(len, 0))?;
    Ok(region)
}

fn tagged(mut op: Op, tag: Option<u64>) -> Op {
    op.tag = tag;
    op
}

async fn open_with_data(job: &Job, caps: Caps) -> Result<Endpoint> {
    let mut hints = Hints::new(caps);
    hints.cq_data_size = 4;
    job.open(hints).await
}

#[test]
#[ignore = "needs libfabric: the software providers"]
fn messages_of_every_size_arrive_whole() {
    passes_on_each(&[], |job| async move {
        let endpoint = job.open(Caps::TAGGED).await?;
        for len in [0, 1, 4096, 70_000, 1 << 20] {
            let region = filled(&endpoint, len.max(1))?;
            if job.rank() == 0 {
                endpoint
                    .tsend(region.span(..len), TARGET, len as u64)
                    .await?;
            } else {
                let into = endpoint.buffer(len + 1)?;
                let entry = endpoint.trecv(&into, len as u64).await?;
                assert_eq!((entry.len, entry.tag), (len, len as u64));
                assert!(into.span(..len).to_vec()? == pattern(len, 0));
            }
            endpoint.barrier().await?;
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs libfabric: the software providers"]
fn every_form_of_send_meets_every_form_of_receive() {
    passes_on_each(&[], |job| async move {
        let endpoint = open_with_data(&job, Caps::MSG | Caps::TAGGED).await?;
        let (from, bytes) = (filled(&endpoint, 32)?, pattern(32, 0));
        let gathered = || Op::send(from.span(..8), TARGET).and(from.span(8..));
        let sends = [
            Op::send(&from, TARGET),
            Op::send(&from, TARGET).data(11),
            Op::send(&from, TARGET).flags(Flags::COMPLETION),
            Op::send(&from, TARGET).flags(Flags::COMPLETION).data(12),
            gathered(),
            gathered().data(13),
            Op::inject(&bytes, TARGET),
            Op::inject(&bytes, TARGET).data(14),
        ];
        for (tag, (index, send)) in [None, Some(5)]
            .into_iter()
            .flat_map(|tag| sends.iter().enumerate().map(move |send| (tag, send)))
        {
            let into = endpoint.buffer(32)?;
            if job.rank() == 1 {
                let receive = match index % 3 {
                    0 => Op::recv(&into),
                    1 => Op::recv(into.span(..20)).and(into.span(20..)),
                    _ => Op::recv(&into).flags(Flags::COMPLETION),
                };
                let entry = endpoint.start(tagged(receive, tag)).await?;
                let data = entry
                    .flags
                    .contains(Flags::REMOTE_CQ_DATA)
                    .then_some(entry.data);
                assert_eq!(
                    (into.span(..).to_vec()?, data),
                    (bytes.clone(), send.data),
                    "form {index}"
                );
            } else if send.injected().is_some() {
                endpoint.submit(tagged(send.clone(), tag)).await?;
            } else {
                endpoint.start(tagged(send.clone(), tag)).await?;
            }
        }
        endpoint.barrier().await
    });
}

#[test]
#[ignore = "needs libfabric: the software providers"]
fn every_form_of_write_and_read_moves_its_bytes() {
    passes_on_each(&[], |job| async move {
        let endpoint = open_with_data(&job, Caps::MSG | Caps::RMA).await?;
        let window = endpoint.register(256, Access::REMOTE)?;
        let remote = job.share(&window).await?[1];
        let (from, bytes, at) = (filled(&endpoint, 32)?, pattern(32, 0), |slot: usize| {
            remote.at(32 * slot, 32)
        });
        if job.rank() == 0 {
            endpoint.write(&from, TARGET, at(0)).await?;
            endpoint
                .start(Op::write(from.span(..8), TARGET, at(1)).and(from.span(8..)))
                .await?;
            endpoint
                .start(Op::write(&from, TARGET, at(2)).flags(Flags::COMPLETION))
                .await?;
            endpoint
                .submit(Op::inject_write(&bytes, TARGET, at(3)))
                .await?;
            endpoint
                .start(Op::write(&from, TARGET, at(4)).data(41))
                .await?;
            endpoint
                .submit(Op::inject_write(&bytes, TARGET, at(5)).data(42))
                .await?;
        } else {
            let cq = endpoint.rx_cq()?;
            assert_eq!([cq.next().await?.data, cq.next().await?.data], [41, 42]);
            while window.span(..192).to_vec()? != bytes.repeat(6) {
                cq.progress()?;
                job.idle().await;
            }
        }
        endpoint.barrier().await?;
        if job.rank() == 0 {
            let into = endpoint.buffer(96)?;
            endpoint.read(into.span(..32), TARGET, at(0)).await?;
            endpoint
                .start(Op::read(into.span(32..40), TARGET, at(1)).and(into.span(40..64)))
                .await?;
            endpoint
                .start(Op::read(into.span(64..), TARGET, at(2)).flags(Flags::COMPLETION))
                .await?;
            assert_eq!(into.span(..).to_vec()?, bytes.repeat(3));
        }
        endpoint.barrier().await
    });
}

#[test]
#[ignore = "needs libfabric: tcp;ofi_rxm and shm"]
fn every_form_of_atomic_acts_once() {
    let providers = crate::support::chosen_provider()
        .map_or(vec!["tcp-rxm".into(), "shm".into()], |one| vec![one]);
    for provider in providers {
        let _ = passes(on(&provider), |job| async move {
            let endpoint = job.open(Caps::MSG | Caps::ATOMIC).await?;
            let window = endpoint.register(16, Access::REMOTE)?;
            let remote = job.share(&window).await?[1];
            if job.rank() == 0 {
                act_atomically(&endpoint, remote).await?;
            }
            endpoint.barrier().await?;
            if job.rank() == 1 {
                assert_eq!([window.read_u64(0)?, window.read_u64(8)?], [7, 7]);
            }
            Ok(())
        });
    }
}

async fn act_atomically(endpoint: &Endpoint, remote: muslin_transport::RemoteSpan) -> Result {
    assert!(endpoint.atomic_limit(OpKind::FetchAtomic, AtomicOp::Sum, Datatype::Uint64)? >= 2);
    let [operand, expected, old] = [
        endpoint.buffer(16)?,
        endpoint.buffer(16)?,
        endpoint.buffer(16)?,
    ];
    let set = |region: &Region, value: u64| region.write(0, &value.to_ne_bytes().repeat(2));
    let forms = |action| {
        let plain = Op::atomic(action, Datatype::Uint64, &operand, TARGET, remote);
        let vector = Op::atomic(action, Datatype::Uint64, operand.span(..8), TARGET, remote)
            .and(operand.span(8..));
        [plain.clone(), vector, plain.flags(Flags::COMPLETION)]
    };
    set(&operand, 1)?;
    for op in forms(AtomicOp::Sum) {
        endpoint.start(op).await?;
    }
    for (sum, op) in (3..).zip(forms(AtomicOp::Sum)) {
        endpoint.start(op.fetch(&old)).await?;
        assert_eq!([old.read_u64(0)?, old.read_u64(8)?], [sum; 2]);
    }
    for ((from, to), op) in [(6, 20), (20, 30), (30, 7)]
        .into_iter()
        .zip(forms(AtomicOp::Cswap))
    {
        set(&expected, from).and(set(&operand, to))?;
        endpoint.start(op.compare(&expected, &old)).await?;
        assert_eq!([old.read_u64(0)?, old.read_u64(8)?], [from; 2]);
    }
    Ok(())
}

#[test]
#[ignore = "needs libfabric: the software providers"]
fn a_claim_finds_its_peek_by_the_context() {
    passes_on_each(&["shm"], |job| async move {
        let endpoint = job.open(Caps::TAGGED).await?;
        let region = filled(&endpoint, 48)?;
        if job.rank() == 0 {
            endpoint.tsend(&region, TARGET, 9).await?;
            return endpoint.barrier().await;
        }
        let (cq, into) = (endpoint.rx_cq()?, endpoint.buffer(48)?);
        let claim = Op::recv(&into)
            .tag(9)
            .flags(Flags::CLAIM | Flags::COMPLETION)
            .context(3);
        refused(endpoint.post(&claim), Code::EINVAL);
        let flags = Flags::PEEK | Flags::CLAIM | Flags::COMPLETION;
        let peek = Op::new(OpKind::Recv, Addr::UNSPEC)
            .tag(9)
            .flags(flags)
            .context(3);
        loop {
            endpoint.submit(peek.clone()).await?;
            match cq.next().await? {
                Completion {
                    error: None, len, ..
                } => break assert_eq!(len, 48),
                missed => assert_eq!(missed.error, Some(Code::ENOMSG)),
            }
            job.idle().await;
        }
        endpoint.post(&claim)?;
        let entry = cq.next().await?;
        assert_eq!(
            (entry.context, entry.error, into.span(..).to_vec()?),
            (Some(3), None, pattern(48, 0))
        );
        refused(endpoint.post(&claim), Code::EINVAL);
        endpoint.barrier().await
    });
}

#[test]
#[ignore = "needs libfabric: the software providers"]
fn a_multi_receive_buffer_takes_messages_until_it_is_released() {
    passes_on_each(&[], |job| async move {
        let mut setup = Setup::from(Caps::MSG | Caps::MULTI_RECV);
        setup.options.push(EndpointOption::MinMultiRecv(64));
        let endpoint = job.open(setup).await?;
        let region = filled(&endpoint, 200)?;
        if job.rank() == 1 {
            endpoint.post(
                &Op::recv(&region)
                    .flags(Flags::MULTI_RECV | Flags::COMPLETION)
                    .context(1),
            )?;
        }
        endpoint.barrier().await?;
        for offset in [0, 64, 128] {
            if job.rank() == 0 {
                endpoint.send(region.span(..64), TARGET).await?;
            } else {
                let entry = endpoint.rx_cq()?.next().await?;
                assert_eq!(
                    (entry.context, entry.buf),
                    (Some(1), Buf::In(region.id(), offset))
                );
                assert_eq!(region.span(offset..offset + 64).to_vec()?, pattern(64, 0));
            }
        }
        endpoint.barrier().await
    });
}

#[test]
#[ignore = "needs libfabric: the software providers"]
fn cancel_ends_the_receive_with_that_context() {
    passes_on_each(&[], |job| async move {
        let endpoint = job.open(Caps::TAGGED).await?;
        let region = endpoint.buffer(8)?;
        for context in 1..=3 {
            endpoint.post(&Op::recv(&region).tag(context).context(context))?;
        }
        endpoint.cancel(99)?;
        endpoint.cancel(2)?;
        let entry = endpoint.rx_cq()?.next().await?;
        assert_eq!(
            (entry.context, entry.error),
            (Some(2), Some(Code::ECANCELED))
        );
        assert_eq!(endpoint.rx_cq()?.poll()?, None);
        Ok(())
    });
}

#[test]
#[ignore = "needs libfabric: the software providers"]
fn a_counter_counts_sends_that_leave_no_entry() {
    passes_on_each(&[], |job| async move {
        let info = job.get_info(&Hints::new(Caps::MSG))?;
        let domain = job.domain(&info)?;
        let (endpoint, counter) = (domain.endpoint(&info)?, domain.counter()?);
        endpoint.bind_av(&domain.av()?)?;
        endpoint.bind_selective_cq(&domain.cq(0)?, Flags::SEND)?;
        endpoint.bind_cq(&domain.cq(0)?, Flags::RECV)?;
        endpoint.bind_counter(&counter, Flags::SEND)?;
        endpoint.enable()?;
        endpoint
            .av()?
            .insert_all(&job.exchange(&endpoint.name()?).await?)?;
        job.barrier().await?;
        for _ in 0..3 {
            let region = filled(&endpoint, 8)?;
            match job.rank() {
                0 => {
                    endpoint
                        .submit(Op::send(&region, TARGET).flags(Flags::empty()))
                        .await?
                }
                _ => drop(endpoint.recv(&region).await?),
            }
        }
        if job.rank() == 0 {
            counter.reach(3).await?;
            let count = Count {
                successes: 10,
                errors: 2,
            };
            counter.set(count)?;
            assert_eq!(counter.read()?, count);
        }
        endpoint.barrier().await
    });
}

#[test]
#[ignore = "needs libfabric: tcp;ofi_rxm and udp;ofi_rxd"]
fn a_source_is_what_the_provider_said() {
    // rxd names address 0 for every sender.
    for (provider, source) in [("tcp-rxm", TARGET), ("udp-rxd", SENDER)] {
        let report = passes(on(provider), |job| async move {
            let endpoint = job.open(Caps::MSG | Caps::SOURCE).await?;
            let region = endpoint.buffer(8)?;
            match job.rank() {
                0 => job.observe("source", endpoint.recv(&region).await?.source),
                _ => drop(endpoint.send(&region, SENDER).await?),
            }
            endpoint.barrier().await
        });
        assert_eq!(report.observed("source"), Some(&*source.to_string()));
    }
}

#[test]
#[ignore = "needs libfabric: udp"]
fn a_datagram_arrives() {
    let report = passes(on("udp"), |job| async move {
        let endpoint = job
            .open(Hints::new(Caps::MSG).endpoint(EndpointType::Dgram))
            .await?;
        let (from, into) = (filled(&endpoint, 100)?, endpoint.buffer(100)?);
        let received = endpoint.recv(&into);
        job.barrier().await?;
        endpoint.send(&from, Addr::rank(1 - job.rank())).await?;
        assert_eq!(
            (received.await?.len, into.span(..).to_vec()?),
            (100, pattern(100, 0))
        );
        job.observe("domain", &endpoint.info().domain);
        Ok(())
    });
    assert_eq!(
        (&*report.target, report.observed("domain")),
        ("ofi:udp", Some("lo"))
    );
}

#[test]
#[ignore = "needs libfabric: tcp and udp"]
fn a_provider_with_no_rdm_endpoint_gets_a_layer_and_says_so() {
    let tcp = if is_old() {
        "ofi:tcp;ofi_rxm"
    } else {
        "ofi:tcp"
    };
    for (provider, target) in [("tcp", tcp), ("udp", "ofi:udp;ofi_rxd")] {
        let report = passes(on(provider), |job| async move {
            job.open(Caps::TAGGED).await.map(drop)
        });
        assert_eq!(report.target, target);
    }
}

#[test]
#[ignore = "needs libfabric: the software providers"]
fn a_large_answer_reaches_the_rank_that_made_first_contact() {
    passes_on_each(&[], |job| async move {
        let endpoint = job.open(Caps::MSG).await?;
        let region = endpoint.buffer(1 << 20)?;
        if job.rank() == 0 {
            endpoint.send(region.span(..8), TARGET).await?;
            assert_eq!(endpoint.recv(&region).await?.len, region.len());
        } else {
            assert_eq!(endpoint.recv(&region).await?.len, 8);
            endpoint.send(&region, Addr::rank(0)).await?;
        }
        endpoint.barrier().await
    });
}
