use std::cell::{Cell, RefCell};
use std::time::Duration;

use muslin_latency::bench::{self, Connection, Local, Memory, Operation, Plan};
use muslin_latency::{Basis, Timed};
use muslin_models::Model;
use muslin_sim::Sim;
use muslin_transport::{
    Blame, Code, Completion, CqId, EndpointId, Error, Hints, Info, Layer, Mode, Op, OpKind, Result,
    Transport,
};

use crate::{assert_near, ideal_with, measure, plain_model, plan, try_measure};

/// Calls a function before the transmit post of this number, counting from 1.
struct AtPost<F>(u32, Cell<u32>, F);

impl<F: Fn(&Op) -> Result> Layer for AtPost<F> {
    fn post(&self, inner: &dyn Transport, endpoint: EndpointId, op: &Op) -> Result {
        if op.kind != OpKind::Recv && self.1.replace(self.1.get() + 1) + 1 == self.0 {
            self.2(op)?;
        }
        inner.post(endpoint, op)
    }
}

#[test]
fn both_ranks_can_send_at_once_and_both_are_counted() {
    for name in ["ideal", "strict", "verbs-rxm", "efa", "cxi"] {
        let model = Model::named(name).unwrap();
        let has_op = |op: &&Operation| name != "cxi" || **op != Operation::WriteData;
        for (&op, check) in Operation::ALL
            .iter()
            .filter(has_op)
            .flat_map(|it| [(it, true), (it, false)])
        {
            let plan = Plan {
                windows: vec![1, 5],
                bidirectional: true,
                check,
                ..plan(op, &[8], 9)
            };
            assert!(
                measure(&model, &plan)
                    .results
                    .iter()
                    .all(|it| it.count == 9)
            );
        }
    }
    let bandwidth = |bidirectional| {
        let plan = Plan {
            windows: vec![64],
            bidirectional,
            ..plan(Operation::Send, &[64 << 10], 5)
        };
        measure(&plain_model(), &plan).results[0]
            .bytes_per_s()
            .unwrap()
    };
    assert_near(bandwidth(true) / bandwidth(false), 2.0, 0.02);
}

#[test]
fn a_duration_ends_each_size_whatever_its_speed() {
    let duration = Some(Duration::from_millis(2));
    let plan = Plan {
        iters: None,
        duration,
        ..plan(Operation::Send, &[8, 4096], 1)
    };
    for result in measure(&plain_model(), &plan).results {
        assert_near(
            result.count as f64 * 2.0 * result.mean_ns.unwrap(),
            2e6,
            0.01,
        );
    }
}

#[test]
fn runs_share_out_the_iterations() {
    let run = |run| {
        measure(
            &plain_model(),
            &Plan {
                runs: 3,
                run,
                ..plan(Operation::Send, &[8], 11)
            },
        )
    };
    let mut record = run(0);
    (1..3).for_each(|index| record.add_run(run(index)));
    assert_eq!(record.results[0].count, 11);
    assert_eq!(
        record.summary_json()["results"][0]["runs"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
}

#[test]
fn device_buffers_need_a_provider_that_has_them() {
    let plan = Plan {
        memory: Memory::Cuda,
        check: true,
        ..plan(Operation::Tagged, &[8, 1 << 20], 3)
    };
    let record = measure(&Model::named("efa").unwrap(), &plan);
    assert_eq!(record.results[1].op, "tagged-device");
    assert_eq!(Plan::repeating(&record).unwrap().memory, Memory::Cuda);
    let refusal = try_measure(&Model::named("tcp-2.6").unwrap(), &plan, |job| job).unwrap_err();
    assert!(refusal.contains("FI_HMEM"), "{refusal}");
}

#[test]
fn every_operation_runs_under_every_load_with_its_payloads_checked() {
    let model = Model::named("ideal").unwrap();
    for &op in Operation::ALL {
        let has_datagrams = matches!(op, Operation::Send | Operation::Inject);
        let endpoints = Connection::ALL.iter().copied();
        for endpoint in endpoints.filter(|&one| has_datagrams || one != Connection::Dgram) {
            let plan = Plan {
                windows: vec![1, 5],
                senders: 3,
                check: true,
                endpoint,
                ..plan(op, &[8, 56], 7)
            };
            let record = measure(&model, &plan);
            assert_eq!(record.basis, Basis::Simulated);
            let results = record
                .results
                .iter()
                .map(|one| (one.window, one.size, one.count));
            assert_eq!(
                results.collect::<Vec<_>>(),
                [(1, 8, 21), (1, 56, 21), (5, 8, 21), (5, 56, 21)]
            );
        }
    }
}

#[test]
fn a_message_is_timed_one_way_and_a_read_both_ways() {
    let timed = |op| {
        let record = measure(&plain_model(), &plan(op, &[4096], 10));
        (
            record.results[0].timed,
            record.results[0].p50_ns.unwrap() as f64,
        )
    };
    for op in [
        Operation::Tagged,
        Operation::Send,
        Operation::Write,
        Operation::WriteData,
    ] {
        assert_eq!(timed(op).0, Timed::HalfRoundTrip);
        assert_near(timed(op).1, 5096.0, 0.03);
    }
    assert_eq!(timed(Operation::Read).0, Timed::RoundTrip);
    assert_near(timed(Operation::Read).1, 5096.0 + 900.0, 0.03);
}

#[test]
fn a_stall_shows_in_every_iteration_that_it_held_up() {
    // One message in about 400 is 1 ms late. On a schedule of one each 10 us, 100 wait behind it.
    let model =
        ideal_with("[[timing.network]]\nlatency = '1us'\nspread = 'p99.75 +0%, p99.7501 +100000%'");
    let p90 = |rate| {
        let plan = Plan {
            rate,
            ..plan(Operation::Inject, &[8], 2000)
        };
        measure(&model, &plan).results[0].p90_ns.unwrap()
    };
    assert_eq!(p90(None), 1000);
    assert!(p90(Some(100_000)) > 300_000);
}

#[test]
fn a_schedule_is_kept_and_one_that_cannot_be_is_reported() {
    let at = |rate| {
        measure(
            &plain_model(),
            &Plan {
                rate: Some(rate),
                ..plan(Operation::Send, &[8], 50)
            },
        )
    };
    assert_eq!(at(1000).results[0].messages_per_s, Some(1000.0));
    assert!(at(1000).warnings().is_empty());
    assert!(at(1_000_000).warnings()[0].contains("of the 1000000/s asked"));
}

#[test]
fn first_contact_is_kept_apart_and_retries_are_counted() {
    let model = ideal_with(
        "[timing]\nconnect = '5ms'\nnetwork = [{ latency = '1us' }]\n\
         [[mechanism]]\nname = 'lazy'\nsummary = 'Connects late, and queues little.'\n\
         evidence = 'source'\nlink = 'https://example.org'\nset = { connect = 'refuse', tx_limit = 2 }",
    );
    let record = measure(
        &model,
        &Plan {
            windows: vec![1, 8],
            ..plan(Operation::Tagged, &[8], 20)
        },
    );
    assert!(
        record.summary_json()["setup"]["first_contact_ns"]
            .as_u64()
            .unwrap()
            > 5_000_000
    );
    let [single, windowed] = &record.results[..] else {
        panic!("{record}")
    };
    assert!(
        single.max_ns.unwrap() < 2000 && single.retries == 0,
        "{record}"
    );
    assert!(
        windowed.retries >= 20 && windowed.retry_ns >= 20 * 2000,
        "{record}"
    );
}

#[test]
fn a_damaged_payload_is_caught() {
    let damage = |op: &Op| op.local()[0].region().write(3, &[0]);
    for op in [
        Operation::Tagged,
        Operation::Write,
        Operation::WriteData,
        Operation::Atomic,
    ] {
        let plan = Plan {
            check: true,
            ..plan(op, &[8], 10)
        };
        let flip = move |op: &Op| {
            if op.atomic.is_some() {
                op.local()[0].region().write_u64(0, 7)
            } else {
                damage(op)
            }
        };
        let why = try_measure(&plain_model(), &plan, |job| {
            job.layer(AtPost(5, Cell::new(0), flip))
        })
        .unwrap_err();
        assert!(
            why.contains("byte 3 of 8 arrived as 0x00") || why.contains("an atomic fetched"),
            "{why}"
        );
    }
}

#[test]
fn a_run_that_fails_keeps_what_it_measured() {
    let fail = |_: &Op| Err(Error::call("fi_tsend", Code::EIO));
    let plan = plan(Operation::Tagged, &[8, 64, 512], 20);
    let record = try_measure(&plain_model(), &plan, |job| {
        job.layer(AtPost(50, Cell::new(0), fail))
    })
    .unwrap();
    assert_eq!(
        record
            .results
            .iter()
            .map(|one| one.size)
            .collect::<Vec<_>>(),
        [8, 64]
    );
    assert!(record.incomplete.unwrap().contains("FI_EIO"));
}

#[test]
fn ranks_that_disagree_say_on_what() {
    let report = Sim::new(plain_model()).run(|job| {
        let plan = plan(Operation::Tagged, &[8], 10 + job.rank() as u64);
        bench::run(job, plan, Local::default())
    });
    let why = bench::collect(&report).unwrap_err().to_string();
    assert!(why.contains("disagree on `iters`"), "{why}");
}

#[test]
fn plans_past_the_limits_are_refused() {
    let base = || plan(Operation::Tagged, &[8], 10);
    let cases = [
        (
            Plan {
                iters: Some(0),
                ..base()
            },
            "iterations must be from 1",
        ),
        (
            Plan {
                windows: vec![4, 0],
                ..base()
            },
            "a window must be from 1",
        ),
        (
            Plan {
                sizes: vec![u64::MAX],
                ..base()
            },
            "over the limit of 4G",
        ),
        (plan(Operation::Atomic, &[12], 1), "8-byte integers"),
        (plan(Operation::Write, &[0], 1), "try `writedata`"),
    ];
    for (plan, expected) in cases {
        let why = plan.checked().unwrap_err().to_string();
        assert!(why.contains(expected), "{why}");
    }
    let too_big = try_measure(
        &plain_model(),
        &plan(Operation::Inject, &[1 << 20], 1),
        |job| job,
    );
    assert!(too_big.unwrap_err().contains("in one `inject`, so not 1M"));
}

#[test]
fn only_the_shm_models_keep_to_one_host() {
    let is_local = |name: &&str| !bench::spans_hosts(&Model::named(name).unwrap());
    let local: Vec<_> = Model::built_in().filter(is_local).collect();
    assert_eq!(local, ["shm-1.17", "shm-2.6"]);
}

/// Changes what the provider is asked and what it answers, and sees each post.
struct Provider<A, P>(A, P);

impl<A: Fn(&Hints, &mut Info), P: Fn(&Op)> Layer for Provider<A, P> {
    fn get_info(&self, inner: &dyn Transport, hints: &Hints) -> Result<Info> {
        let mut info = inner.get_info(hints)?;
        self.0(hints, &mut info);
        Ok(info)
    }

    fn post(&self, inner: &dyn Transport, endpoint: EndpointId, op: &Op) -> Result {
        self.1(op);
        inner.post(endpoint, op)
    }
}

#[test]
fn datagrams_leave_room_for_a_prefix() {
    for op in [Operation::Send, Operation::Inject] {
        let plan = Plan {
            endpoint: Connection::Dgram,
            windows: vec![1, 3],
            check: true,
            ..plan(op, &[8], 5)
        };
        let as_efa = |hints: &Hints, info: &mut Info| {
            assert!(hints.mode.contains(Mode::MSG_PREFIX) && hints.resource_mgmt.is_none());
            (info.mode, info.prefix_size) = (Mode::MSG_PREFIX, 40);
        };
        let has_room = |op: &Op| assert!([41, 48].contains(&op.size()));
        let record = try_measure(&plain_model(), &plan, |job| {
            job.layer(Provider(as_efa, has_room))
        });
        let record = record.unwrap();
        assert_eq!((record.incomplete, record.results[1].size), (None, 8));
    }
}

#[test]
fn on_efa_direct_a_receive_has_a_region_and_the_record_names_the_fabric() {
    let as_efa_direct = |_: &Hints, info: &mut Info| {
        (info.mode, info.fabric) = (Mode::RX_CQ_DATA, "efa-direct".into());
    };
    let has_region = |op: &Op| assert_eq!(op.local().len(), 1);
    let plan = plan(Operation::WriteData, &[8], 5);
    let wrap = |job: muslin_transport::Job| job.layer(Provider(as_efa_direct, has_region));
    let record = try_measure(&plain_model(), &plan, wrap).unwrap();
    assert_eq!(record.incomplete, None);
    assert!(record.to_string().contains(", fabric efa-direct, "));
    assert_eq!(record.summary_json()["setup"]["fabric"], "efa-direct");
}

/// Holds back the bytes at these offsets of each write, and lets the rest go ahead.
struct LateBytes {
    offsets: std::ops::Range<usize>,
    held: RefCell<Option<(Duration, EndpointId, Op<'static>)>>,
}

const LATENESS: Duration = Duration::from_micros(200);

impl Layer for LateBytes {
    fn post(&self, inner: &dyn Transport, endpoint: EndpointId, op: &Op) -> Result {
        let (span, remote) = (&op.local()[0], op.remote().next().unwrap());
        let part = |start, end| {
            let from = span
                .region()
                .span(span.offset() + start..span.offset() + end);
            Op::write(from, op.peer, remote.at(start, end - start))
        };
        let (start, end) = (self.offsets.start, self.offsets.end);
        inner.post(endpoint, &part(0, start))?;
        inner.post(endpoint, &part(end, span.len()))?;
        let late = part(start, end).context(op.context.unwrap());
        self.held
            .replace(Some((inner.now() + LATENESS, endpoint, late)));
        Ok(())
    }

    fn cq_read(
        &self,
        inner: &dyn Transport,
        cq: CqId,
        entries: &mut [Completion],
        sources: bool,
    ) -> Result<usize> {
        let due = self.held.borrow_mut().take_if(|held| inner.now() >= held.0);
        if let Some((_, endpoint, op)) = due {
            inner.post(endpoint, &op)?;
        }
        inner.cq_read(cq, entries, sources)
    }
}

#[test]
fn a_write_is_timed_until_its_late_bytes_have_arrived() {
    // The start, one packet in the middle, and under `check` a single byte.
    for (offsets, check) in [(0..8, false), (2000..3024, false), (77..78, true)] {
        let plan = Plan {
            check,
            ..plan(Operation::Write, &[4096], 9)
        };
        let late = || LateBytes {
            offsets: offsets.clone(),
            held: RefCell::default(),
        };
        let record = try_measure(&plain_model(), &plan, |job| job.layer(late())).unwrap();
        assert_eq!(record.incomplete, None);
        // A target that answered too soon would let the two delays overlap, and halve the figure.
        let least = Duration::from_nanos(record.results[0].min_ns.unwrap());
        assert!(least >= LATENESS, "{least:?}");
    }
}

#[test]
fn many_senders_connect_in_batches_and_keep_their_own_slots() {
    let plan = Plan {
        senders: 70,
        check: true,
        endpoint: Connection::Msg,
        ..plan(Operation::Write, &[8], 2)
    };
    assert_eq!(measure(&plain_model(), &plan).results[0].count, 140);
}

#[test]
fn every_operation_is_right_under_all_that_the_manual_allows() {
    let local = Local {
        simulated_ranks_per_host: Some(1),
        ..Local::default()
    };
    for &op in Operation::ALL {
        let is_small = matches!(op, Operation::Inject | Operation::Atomic);
        for (seed, endpoint) in (0..4).zip([Connection::Rdm, Connection::Msg].into_iter().cycle()) {
            let plan = Plan {
                windows: vec![1, 3],
                senders: 3,
                check: true,
                endpoint,
                ..plan(op, &[if is_small { 8 } else { 3000 }], 6)
            };
            let sim = Sim::new(Model::named("strict").unwrap())
                .ranks(4)
                .seed(seed);
            let report = sim.run(|job| bench::run(job, plan.clone(), local.clone()));
            let is_innocent = report.findings.iter().all(|it| it.blame != Blame::Program);
            assert!(
                report.is_ok() && is_innocent,
                "{op} {endpoint}: {:#?}",
                report.findings
            );
        }
    }
}
