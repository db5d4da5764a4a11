//! What the futures promise on top of posts and reads.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use muslin_transport::{
    Addr, Caps, Code, Completion, CqId, Endpoint, Flags, Hints, Job, Layer, Op, Outcome, Pending,
    Result, Setup, Transport,
};

use crate::sim;

fn other(job: &Job) -> Addr {
    Addr::rank(1 - job.rank())
}

#[track_caller]
fn passes<F: Future<Output = Result>>(model: &str, program: impl Fn(Job) -> F) {
    let report = sim(model).run(program);
    assert_eq!(report.outcome, Outcome::Ok, "{report}");
}

#[test]
fn sends_that_got_eagain_keep_their_order_and_go_out_while_a_receive_is_awaited() {
    passes("tcp-rxm-1.17", async |job| {
        let endpoint = job.open(Caps::MSG).await?;
        let inbox = endpoint.buffer(8)?;
        let sends: Vec<_> = (0..5)
            .map(|number| endpoint.submit(Op::inject(&[number], other(&job))))
            .collect();
        for number in 0..5 {
            endpoint.recv(&inbox).await?;
            assert_eq!(inbox.span(..1).to_vec()?, [number]);
        }
        for send in sends {
            send.await?;
        }
        endpoint.barrier().await
    });
}

#[test]
fn entries_that_a_future_passes_over_stay_in_order_for_raw_reads() {
    passes("ideal", async |job| {
        let endpoint = job.open(Caps::TAGGED).await?;
        let buffer = endpoint.buffer(8)?;
        endpoint.post(&Op::recv(&buffer).tag(1).context(1))?;
        endpoint.post(&Op::recv(&buffer).tag(2).context(2))?;
        let last = endpoint.trecv(&buffer, 3);
        for tag in 1..=3 {
            endpoint
                .submit(Op::inject(b"x", other(&job)).tag(tag))
                .await?;
        }
        last.await?;
        let cq = endpoint.rx_cq()?;
        let contexts: Vec<_> = std::iter::from_fn(|| cq.poll().unwrap())
            .map(|entry| entry.context)
            .collect();
        assert_eq!(contexts, [Some(1), Some(2)]);
        endpoint.barrier().await
    });
}

#[test]
fn two_futures_on_one_queue_wake_each_other() {
    passes("ideal", async |job| {
        let endpoint = job.open(Caps::TAGGED).await?;
        let buffer = endpoint.buffer(8)?;
        if job.rank() == 1 {
            job.sleep(Duration::from_millis(1)).await;
            endpoint.tsend(&buffer, other(&job), 1).await?;
            return job.barrier().await;
        }
        let (mut wanted, mut never) = (
            pin!(endpoint.trecv(&buffer, 1)),
            pin!(endpoint.trecv(&buffer, 2)),
        );
        let mut turns = 0;
        poll_fn(|cx| {
            turns += 1;
            // In the turn that the entry comes, only the other future is there to take it.
            if turns != 2 && wanted.as_mut().poll(cx).is_ready() {
                return Poll::Ready(());
            }
            assert!(never.as_mut().poll(cx).is_pending());
            Poll::Pending
        })
        .await;
        job.barrier().await
    });
}

#[test]
fn a_future_asks_for_its_completion_on_a_selective_queue() {
    passes("ideal", async |job| {
        let mut setup = Setup::from(Caps::MSG);
        setup.selective = Flags::SEND | Flags::RECV;
        let endpoint = job.open(setup).await?;
        let received = endpoint.recv(&endpoint.buffer(8)?);
        endpoint.send(&endpoint.buffer(8)?, other(&job)).await?;
        assert_eq!(received.await?.len, 8);
        endpoint.barrier().await
    });
}

#[test]
fn a_cancelled_future_ends_with_ecanceled() {
    passes("tcp-rxm-1.17", async |job| {
        let endpoint = job.open(Caps::MSG).await?;
        let buffer = endpoint.buffer(8)?;
        for pending in [endpoint.recv(&buffer), endpoint.send(&buffer, other(&job))] {
            pending.cancel()?;
            assert_eq!(pending.await.unwrap_err().code(), Some(Code::ECANCELED));
        }
        job.barrier().await
    });
}

#[test]
fn memory_outlives_its_handle_while_an_operation_needs_it() {
    passes("tcp-rxm-1.17", async |job| {
        const RENDEZVOUS: usize = 1 << 20;
        let endpoint = job.open(Caps::MSG).await?;
        let (outbox, inbox) = (endpoint.buffer(RENDEZVOUS)?, endpoint.buffer(RENDEZVOUS)?);
        outbox.write_u64(RENDEZVOUS - 8, 42)?;
        endpoint.submit(Op::send(&outbox, other(&job))).await?;
        drop(outbox);
        endpoint.buffer(RENDEZVOUS)?.write_u64(RENDEZVOUS - 8, 7)?;
        endpoint.recv(&inbox).await?;
        assert_eq!(inbox.read_u64(RENDEZVOUS - 8)?, 42);
        endpoint.barrier().await
    });
}

#[test]
fn misuse_gets_an_error_that_says_why() {
    passes("ideal", async |job| {
        let endpoint = job.open(Caps::MSG).await?;
        let buffer = endpoint.buffer(8)?;
        let why = |op: Op| endpoint.post(&op).unwrap_err().to_string();
        assert_eq!(
            why(Op::recv(buffer.span(4..12))),
            "fi_recv returned FI_EINVAL: a span lies outside its region"
        );
        assert!(
            why(Op::send(&buffer, Addr(9))).ends_with("address 9 is not in the address vector")
        );
        assert!(why(Op::inject(&[0; 1 << 16], other(&job))).contains("more than inject_size"));
        assert!(why(Op::recv(&buffer).context(u64::MAX)).contains("belong to futures"));
        assert!(buffer.write(usize::MAX, &[1]).is_err());
        assert_eq!(
            endpoint.rx_cq()?.close().unwrap_err().code(),
            Some(Code::EBUSY)
        );
        buffer.close()?;
        assert!(why(Op::recv(&buffer)).ends_with("no such region open"));
        job.barrier().await
    });
}

/// Drops the future that it holds at the next read of a CQ.
struct Dropper(Rc<RefCell<Option<Pending>>>);

impl Layer for Dropper {
    fn cq_read(
        &self,
        inner: &dyn Transport,
        cq: CqId,
        entries: &mut [Completion],
        sources: bool,
    ) -> Result<usize> {
        self.0.take();
        inner.cq_read(cq, entries, sources)
    }
}

#[test]
fn a_layer_may_drop_one_future_while_another_reads() {
    passes("ideal", async |job| {
        let held = Rc::new(RefCell::new(None));
        let job = job.layer(Dropper(held.clone()));
        let endpoint = job.open(Caps::TAGGED).await?;
        let buffer = endpoint.buffer(8)?;
        let inbox = endpoint.trecv(&buffer, 1);
        (endpoint.submit(Op::inject(b"x", other(&job)).tag(1))).await?;
        held.replace(Some(endpoint.trecv(&buffer, 2)));
        inbox.await?;
        assert!(held.borrow().is_none());
        endpoint.barrier().await
    });
}

/// Rank 1 receives these numbers in this order. On this model a first post gets `FI_EAGAIN`.
#[track_caller]
fn delivers(numbers: &[u64], sender: impl AsyncFn(&Job, &Endpoint) -> Result) {
    passes("tcp-rxm-1.17", async |job| {
        let layered = job.layer(Dropper(Rc::default()));
        let endpoint = layered.open(Caps::MSG).await?;
        if job.rank() == 0 {
            sender(&job, &endpoint).await?;
        } else {
            let inbox = endpoint.buffer(8)?;
            for &number in numbers {
                endpoint.recv(&inbox).await?;
                assert_eq!(inbox.read_u64(0)?, number);
            }
        }
        endpoint.barrier().await
    });
}

#[test]
fn fi_inject_frees_its_buffer_even_if_the_post_must_be_retried() {
    delivers(&[1], async |job, endpoint| {
        let buffer = endpoint.buffer(8)?;
        buffer.write_u64(0, 1)?;
        let send = endpoint.start(Op::send(&buffer, other(job)).flags(Flags::INJECT));
        buffer.write_u64(0, 2)?;
        send.await.map(drop)
    });
}

#[test]
fn a_raw_post_does_not_pass_one_that_waits_to_be_retried() {
    delivers(&[1, 2], async |job, endpoint| {
        let (one, two) = (1_u64.to_ne_bytes(), 2_u64.to_ne_bytes());
        let first = endpoint.submit(Op::inject(&one, other(job)));
        while endpoint.post(&Op::inject(&two, other(job))).is_err() {
            job.sleep(Duration::from_micros(100)).await;
            endpoint.tx_cq()?.progress()?;
        }
        first.await
    });
}

#[test]
fn a_job_retries_the_posts_of_its_layers() {
    delivers(&[0], async |job, endpoint| {
        let send = Op::send(&endpoint.buffer(8)?, other(job)).context(5);
        let _accepted = endpoint.submit(send);
        while endpoint.tx_cq()?.poll()?.is_none() {
            job.idle().await;
        }
        Ok(())
    });
}

#[test]
fn a_future_takes_no_context_and_ends_when_its_endpoint_closes() {
    passes("ideal", async |job| {
        let endpoint = job.open(Caps::TAGGED).await?;
        let receive = Op::recv(&endpoint.buffer(8)?).tag(1);
        for op in [
            receive.clone().context(5),
            receive.clone().flags(Flags::PEEK | Flags::CLAIM),
        ] {
            let error = endpoint.start(op).await.unwrap_err();
            assert!(error.to_string().contains("submit"), "{error}");
        }
        let pending = endpoint.start(receive);
        endpoint.close()?;
        assert_eq!(pending.await.unwrap_err().code(), Some(Code::ECANCELED));
        Ok(())
    });
}

#[test]
fn a_wait_on_a_counter_reports_each_error_once() {
    passes("ideal", async |job| {
        let info = job.get_info(&Hints::new(Caps::MSG))?;
        let domain = job.domain(&info)?;
        let (endpoint, counter) = (domain.endpoint(&info)?, domain.counter()?);
        let av = domain.av()?;
        endpoint.bind_av(&av)?;
        endpoint.bind_cq(&domain.cq(0)?, Flags::SEND | Flags::RECV)?;
        endpoint.bind_counter(&counter, Flags::RECV)?;
        endpoint.enable()?;
        let (wait, receive) = (counter.reach(1), Op::recv(&endpoint.buffer(8)?).context(1));
        endpoint.post(&receive)?;
        endpoint.cancel(1)?;
        assert_eq!(wait.await.unwrap_err().code(), Some(Code::EAVAIL));
        endpoint.post(&receive)?;
        endpoint.post(&Op::inject(b"x", av.insert(&endpoint.name()?)?))?;
        counter.reach(1).await
    });
}
