//! Matching agrees with a naive reference, on random mixes of receives, messages and cancels.

use std::collections::BTreeMap;
use std::time::Duration;

use muslin_transport::{Addr, Caps, Code, Job, Op, OpKind, Result};
use proptest::prelude::*;

use crate::{seeded_runner, sim};

const SENDERS: usize = 3;

#[derive(Clone, Copy, Debug)]
enum Step {
    Send {
        from: usize,
        tag: u64,
    },
    Recv {
        from: Option<usize>,
        tag: u64,
        ignore: u64,
    },
    Cancel {
        step: usize,
    },
}

fn send() -> impl Strategy<Value = Step> {
    (1..=SENDERS, 0..16_u64).prop_map(|(from, tag)| Step::Send { from, tag })
}

fn recv() -> impl Strategy<Value = Step> {
    let ignore = prop_oneof![6 => Just(0), 1 => 0..16_u64];
    (proptest::option::of(1..=SENDERS), 0..16_u64, ignore)
        .prop_map(|(from, tag, ignore)| Step::Recv { from, tag, ignore })
}

/// Starts with a run of one kind, so that queues grow long enough to be indexed.
fn script() -> impl Strategy<Value = Vec<Step>> {
    use proptest::collection::vec;
    let any = prop_oneof![5 => send(), 5 => recv(), 1 => (0..100_usize).prop_map(|step| Step::Cancel { step })];
    (
        prop_oneof![vec(send(), 0..70), vec(recv(), 0..70)],
        vec(any, 0..150),
    )
        .prop_map(|(run, mix)| [run, mix].concat())
}

/// For each receive that ends, by its step: the step of its message, or `None` if cancelled.
fn reference(script: &[Step]) -> BTreeMap<u64, Option<u64>> {
    let agree = |send: usize, recv: usize| match (script[send], script[recv]) {
        (
            Step::Send { from, tag },
            Step::Recv {
                from: wanted,
                tag: sought,
                ignore,
            },
        ) => wanted.is_none_or(|wanted| wanted == from) && tag | ignore == sought | ignore,
        _ => false,
    };
    let (mut messages, mut receives, mut ends) = (Vec::new(), Vec::new(), BTreeMap::new());
    for (now, step) in script.iter().enumerate() {
        match *step {
            Step::Send { .. } => match receives.iter().position(|recv| agree(now, *recv)) {
                Some(at) => _ = ends.insert(receives.remove(at) as u64, Some(now as u64)),
                None => messages.push(now),
            },
            Step::Recv { .. } => match messages.iter().position(|send| agree(*send, now)) {
                Some(at) => _ = ends.insert(now as u64, Some(messages.remove(at) as u64)),
                None => receives.push(now),
            },
            Step::Cancel { step } => {
                if let Some(at) = receives.iter().position(|recv| *recv == step) {
                    ends.insert(receives.remove(at) as u64, None);
                }
            }
        }
    }
    ends
}

/// Plays one step each millisecond, so that the order of arrivals is the script's.
async fn play(job: Job, script: &[Step]) -> Result {
    let endpoint = job.open(Caps::TAGGED | Caps::DIRECTED_RECV).await?;
    for (now, step) in (0..).zip(script) {
        match *step {
            Step::Send { from, tag } if from == job.rank() => {
                endpoint.post(&Op::new(OpKind::Send, Addr::rank(0)).tag(tag).data(now))?;
            }
            Step::Recv { from, tag, ignore } if job.rank() == 0 => {
                let source = from.map_or(Addr::UNSPEC, Addr::rank);
                endpoint.post(
                    &Op::new(OpKind::Recv, source)
                        .tag(tag)
                        .ignore(ignore)
                        .context(now),
                )?;
            }
            Step::Cancel { step } if job.rank() == 0 => endpoint.cancel(step as u64)?,
            _ => {}
        }
        job.sleep(Duration::from_millis(1)).await;
    }
    let mut ends = BTreeMap::new();
    while let Some(entry) = endpoint.rx_cq()?.poll()? {
        let message = (entry.error != Some(Code::ECANCELED)).then_some(entry.data);
        assert_eq!(
            ends.insert(entry.context.unwrap(), message),
            None,
            "a receive ended twice"
        );
    }
    if job.rank() == 0 {
        assert_eq!(ends, reference(script));
    }
    job.barrier().await
}

#[test]
fn matching_agrees_with_a_naive_matcher() {
    let sim = sim("ideal").ranks(SENDERS + 1);
    let check = |script: Vec<Step>| {
        let report = sim.run(|job| play(job, &script));
        prop_assert!(report.is_ok(), "{report}");
        Ok(())
    };
    seeded_runner(150).run(&script(), check).unwrap();
}
