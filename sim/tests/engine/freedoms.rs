//! The freedoms of `strict`: each breaks a program that assumes too much, and no other.

use muslin_transport::*;

use crate::sim;

/// The mistaken form fails on some seed with these words, unless `rule` is off. The other never does.
#[track_caller]
fn assert_caught(rule: &str, words: &str, program: impl AsyncFn(Job, bool) -> Result) {
    let first_failure = |sim: &muslin_sim::Sim, is_fixed| {
        let run = |seed| sim.clone().seed(seed).run(|job| program(job, is_fixed));
        (0..24).map(run).find(|report| !report.is_ok())
    };
    let strict = sim("strict");
    let lenient = strict.clone().on(strict.model().without(rule).unwrap());
    for report in [first_failure(&strict, true), first_failure(&lenient, false)] {
        assert!(report.is_none(), "{}", report.unwrap());
    }
    let report = first_failure(&strict, false).expect("some seed shows the mistake");
    let has_words = report.findings.iter().any(|it| it.message.contains(words));
    assert!(has_words, "{report}");
}

const OWNER: Addr = Addr::rank(1);

#[test]
fn a_finding_that_blames_the_program_fails_the_run() {
    assert_caught(
        "fail-on-misuse",
        "its buffer changed",
        async |job: Job, is_fixed| {
            let endpoint = job.open(Caps::MSG).await?;
            let buffer = endpoint.buffer(8)?;
            let pending = match job.rank() {
                0 => endpoint.send(&buffer, OWNER),
                _ => endpoint.recv(&buffer),
            };
            if job.rank() == 0 && !is_fixed {
                buffer.write_u64(0, 1)?;
            }
            pending.await?;
            endpoint.barrier().await
        },
    );
}

#[test]
fn the_last_post_of_a_batch_has_no_more() {
    assert_caught(
        "more-defers-the-batch",
        "FI_MORE",
        async |job: Job, is_fixed| {
            let endpoint = job.open(Caps::MSG).await?;
            let buffer = endpoint.buffer(8)?;
            let start = |is_last: bool| match job.rank() {
                0 if is_last && is_fixed => endpoint.send(&buffer, OWNER),
                0 => endpoint.start(Op::send(&buffer, OWNER).flags(Flags::MORE)),
                _ => endpoint.recv(&buffer),
            };
            for pending in [false, false, true].map(start) {
                pending.await?;
            }
            endpoint.barrier().await
        },
    );
}

#[test]
fn a_release_may_carry_no_message() {
    assert_caught(
        "release-may-have-own-entry",
        "3 messages",
        async |job: Job, is_fixed| {
            let mut setup = Setup::from(Caps::MSG | Caps::MULTI_RECV);
            setup.options.push(EndpointOption::MinMultiRecv(8));
            let endpoint = job.open(setup).await?;
            let buffer = endpoint.buffer(16)?;
            if job.rank() == 0 {
                for _ in 0..2 {
                    endpoint.send(buffer.span(..8), OWNER).await?;
                }
                return endpoint.barrier().await;
            }
            endpoint
                .submit(Op::recv(&buffer).flags(Flags::MULTI_RECV))
                .await?;
            let (mut messages, mut is_released) = (0, false);
            while !is_released {
                let entry = endpoint.rx_cq()?.next().await?;
                messages += u32::from(!is_fixed || entry.flags.contains(Flags::RECV));
                is_released = entry.flags.contains(Flags::MULTI_RECV);
            }
            ensure!(messages == 2, "{messages} messages");
            endpoint.barrier().await
        },
    );
}

#[test]
fn an_atomic_may_act_on_one_element() {
    assert_caught("few-atomics", "fi_atomic", async |job: Job, is_fixed| {
        let endpoint = job.open(Caps::ATOMIC).await?;
        let words = endpoint.register(16, Access::LOCAL | Access::REMOTE)?;
        let target = job.share(&words).await?[1];
        let (op, datatype) = (AtomicOp::Sum, Datatype::Uint64);
        let count = if is_fixed {
            endpoint.atomic_limit(OpKind::Atomic, op, datatype)?.min(2)
        } else {
            2
        };
        if job.rank() == 0 {
            let add = Op::atomic(
                op,
                datatype,
                words.span(..8 * count),
                OWNER,
                target.at(0, 8 * count),
            );
            endpoint.start(add.flags(Flags::DELIVERY_COMPLETE)).await?;
        }
        endpoint.barrier().await
    });
}

#[test]
fn delivery_does_not_say_that_a_receive_was_posted() {
    assert_caught(
        "delivery-may-precede-match",
        "before its receive",
        async |job: Job, is_fixed| {
            let endpoint = job.open(Caps::MSG).await?;
            let buffer = endpoint.buffer(8)?;
            let pause = std::time::Duration::from_millis(1);
            if job.rank() == 0 {
                let level = if is_fixed {
                    Flags::MATCH_COMPLETE
                } else {
                    Flags::DELIVERY_COMPLETE
                };
                endpoint
                    .start(Op::send(&buffer, OWNER).flags(level))
                    .await?;
                ensure!(job.now() >= pause, "it completed before its receive");
            } else {
                while job.now() < pause {
                    endpoint.rx_cq()?.progress()?;
                    job.idle().await;
                }
                endpoint.recv(&buffer).await?;
            }
            endpoint.barrier().await
        },
    );
}

#[test]
fn the_last_byte_of_a_write_may_land_first() {
    assert_caught(
        "bytes-land-in-any-order",
        "stale",
        async |job: Job, is_fixed| {
            let mut hints = Hints::new(Caps::RMA);
            hints.cq_data_size = 4;
            hints.mode -= Mode::RX_CQ_DATA;
            let endpoint = job.open(hints).await?;
            let window = endpoint.register(256, Access::LOCAL | Access::REMOTE)?;
            let target = job.share(&window).await?[1];
            if job.rank() == 0 {
                window.write(0, &[1; 256])?;
                endpoint
                    .start(Op::write(&window, OWNER, target).data(1))
                    .await?;
                return endpoint.barrier().await;
            }
            if is_fixed {
                endpoint.rx_cq()?.next().await?;
            }
            while window.read_u64(248)? == 0 {
                job.idle().await;
                endpoint.rx_cq()?.progress()?;
            }
            ensure!(window.read_u64(0)? != 0, "the first bytes are stale");
            endpoint.barrier().await
        },
    );
}

#[test]
fn a_target_counts_writes_only_with_rma_event() {
    assert_caught(
        "target-counters-need-rma-event",
        "waits for a counter",
        async |job: Job, is_fixed| {
            let mut hints = Hints::new(if is_fixed {
                Caps::RMA | Caps::RMA_EVENT
            } else {
                Caps::RMA
            });
            hints.av_type = Some(AvType::Table);
            let info = job.get_info(&hints)?;
            let domain = job.domain(&info)?;
            let (endpoint, counter) = (domain.endpoint(&info)?, domain.counter()?);
            endpoint.bind_av(&domain.av()?)?;
            endpoint.bind_cq(&domain.cq(0)?, Flags::SEND | Flags::RECV)?;
            endpoint.bind_counter(&counter, Flags::REMOTE_WRITE)?;
            endpoint.enable()?;
            endpoint
                .av()?
                .insert_all(&job.exchange(&endpoint.name()?).await?)?;
            let window = endpoint.register(8, Access::LOCAL | Access::REMOTE)?;
            let target = job.share(&window).await?[1];
            match job.rank() {
                0 => drop(endpoint.write(&window, OWNER, target).await?),
                _ => counter.reach(1).await?,
            }
            endpoint.barrier().await
        },
    );
}

#[test]
fn a_completed_atomic_is_seen_before_a_later_send() {
    let program = async |job: Job| {
        let endpoint = job.open(Caps::ATOMIC | Caps::MSG).await?;
        let word = endpoint.register(16, Access::LOCAL | Access::REMOTE)?;
        let target = job.share(&word).await?[1].at(0, 8);
        word.write_u64(8, 1)?;
        for round in 1..=20 {
            if job.rank() == 0 {
                let add = Op::atomic(
                    AtomicOp::Sum,
                    Datatype::Uint64,
                    word.span(8..),
                    OWNER,
                    target,
                );
                endpoint.start(add).await?;
                endpoint.send(word.span(8..), OWNER).await?;
            } else {
                endpoint.recv(word.span(8..)).await?;
                ensure!(word.read_u64(0)? >= round, "the word is stale");
            }
        }
        endpoint.barrier().await
    };
    assert_eq!(
        sim("strict").search(0..24, program).first_failing_seed,
        None
    );
}

#[test]
fn a_peer_may_write_to_a_buffer_that_is_being_sent() {
    let program = async |job: Job| {
        let endpoint = job.open(Caps::RMA).await?;
        let window = endpoint.register(8, Access::LOCAL | Access::REMOTE)?;
        window.write_u64(0, job.rank() as u64)?;
        let peer = 1 - job.rank();
        let target = job.share(&window).await?[peer];
        let write = Op::write(&window, Addr::rank(peer), target);
        endpoint
            .start(write.flags(Flags::DELIVERY_COMPLETE))
            .await?;
        endpoint.barrier().await
    };
    assert_eq!(
        sim("strict").search(0..24, program).first_failing_seed,
        None
    );
}

#[test]
fn a_compare_buffer_is_the_providers_too() {
    assert_caught(
        "audit",
        "compare buffer changed",
        async |job: Job, is_fixed| {
            let endpoint = job.open(Caps::ATOMIC).await?;
            let words = endpoint.register(24, Access::LOCAL | Access::REMOTE)?;
            let target = job.share(&words).await?[1].at(0, 8);
            if job.rank() == 0 {
                let swap = Op::atomic(
                    AtomicOp::Cswap,
                    Datatype::Uint64,
                    words.span(..8),
                    OWNER,
                    target,
                );
                let pending = endpoint.start(swap.compare(words.span(8..16), words.span(16..)));
                words.write_u64(8, u64::from(!is_fixed))?;
                pending.await?;
            }
            endpoint.barrier().await
        },
    );
}

#[test]
fn an_address_outlives_its_operations() {
    assert_caught(
        "audit",
        "address was removed",
        async |job: Job, is_fixed| {
            let endpoint = job.open(Caps::MSG).await?;
            let buffer = endpoint.buffer(8)?;
            if job.rank() == 0 {
                endpoint.submit(Op::send(&buffer, OWNER)).await?;
                if is_fixed {
                    endpoint.tx_cq()?.next().await?;
                }
                endpoint.av()?.remove(OWNER)?;
            } else {
                endpoint.recv(&buffer).await?;
            }
            endpoint.barrier().await
        },
    );
}
