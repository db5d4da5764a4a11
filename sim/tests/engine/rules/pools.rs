//! Pools, as a program meets them.

use std::time::Duration;

use muslin_models::Model;
use muslin_sim::{Replay, Sim};
use muslin_transport::*;

/// Performs a script's steps, one each millisecond, and records each one's result.
///
/// | Step | Does | Result |
/// |---|---|---|
/// | `0>2`, `0>2:60` | Rank 0 sends 8, or 60, bytes to rank 2 | `ok` or the error |
/// | `2<` | Rank 2 posts a receive | `ok` or the error |
/// | `2?` | Rank 2 drives progress, and reads its CQs | The number of entries |
async fn perform(job: Job, script: &str) -> Result {
    let endpoint = job.open(Caps::MSG).await?;
    let buffer = endpoint.buffer(1 << 20)?;
    for (index, step) in script.split_whitespace().enumerate() {
        if step[..1] == job.rank().to_string() {
            job.observe(
                &format!("{index:02}"),
                act(&endpoint, &buffer, &step[1..], index)?,
            );
        }
        job.sleep(Duration::from_millis(1)).await;
    }
    job.barrier().await
}

/// Each step's result, and the outcome unless it is `ok`.
fn results(report: &Report) -> String {
    let mut steps: Vec<_> = report.observations().collect();
    steps.sort_unstable();
    let mut results: Vec<_> = steps.iter().map(|(_, it)| it.to_string()).collect();
    results.extend((!report.is_ok()).then(|| report.outcome.to_string()));
    results.join(" ")
}

/// Runs a script on four ranks, two to a host.
fn play(model: Model, script: &str) -> String {
    results(
        &Sim::new(model)
            .ranks(4)
            .ranks_per_host(2)
            .run(|job| perform(job, script)),
    )
}

fn act(endpoint: &Endpoint, buffer: &Region, action: &str, index: usize) -> Result<String> {
    let op = match action.split_at(1) {
        (">", rest) => {
            let (to, size) = rest.split_once(':').unwrap_or((rest, "8"));
            Op::send(
                buffer.span(0..size.parse().unwrap()),
                Addr::rank(to.parse().unwrap()),
            )
        }
        ("<", _) => Op::recv(buffer.span(1 << 19..)),
        _ => {
            let mut entries = 0;
            for cq in [endpoint.tx_cq()?, endpoint.rx_cq()?] {
                while cq.poll()?.is_some() {
                    entries += 1;
                }
            }
            return Ok(entries.to_string());
        }
    };
    Ok(match endpoint.post(&op.context(index as u64 + 1)) {
        Ok(()) => "ok".into(),
        Err(error) => error.code().unwrap().to_string().replace("FI_", ""),
    })
}

/// Each trial has the keys of the pool `p`, further clauses, a script and its results. Progress is
/// manual, and a send completes only once a receive has taken it, unless a clause says otherwise.
#[track_caller]
fn try_all(trials: &[(&str, &str, &str, &str)]) {
    for (pool, clauses, script, expected) in trials {
        let rule = format!(
            "set = {{ automatic = [], pools.p = {{ {pool} }} }}\n\
             when.op = 'send'\nthen.complete = 'delivered'\nalso = [{clauses}]"
        );
        let results = play(super::model_with(&rule).unwrap(), script);
        assert_eq!(results, *expected, "{pool}; {clauses}; {script}");
    }
}

#[test]
fn per_says_who_shares_a_pool() {
    let script = "0>2 0>2 0>3 1>2 2>0";
    try_all(&[
        (
            "size = 1, per = 'endpoint'",
            "",
            script,
            "ok EAGAIN EAGAIN ok ok",
        ),
        ("size = 1, per = 'peer'", "", script, "ok EAGAIN ok ok ok"),
        (
            "size = 1, per = 'target'",
            "",
            script,
            "ok EAGAIN ok EAGAIN ok",
        ),
        (
            "size = 1, per = 'host'",
            "",
            script,
            "ok EAGAIN EAGAIN EAGAIN ok",
        ),
        ("size = 'none', per = 'host'", "", script, "ok ok ok ok ok"),
    ]);
}

#[test]
#[rustfmt::skip]
fn held_says_when_a_unit_is_taken_and_given_back() {
    try_all(&[
        ("size = 1, held = 'until-complete'", "", "0>2 2? 0>2 2< 2? 0>2 0? 0>2", "ok 0 EAGAIN ok 1 EAGAIN 1 ok"),
        ("size = 1, held = 'until-processed'", "", "0>2 0>2 2? 0>2", "ok EAGAIN 0 ok"),
        ("size = 1, held = 'until-matched'", "", "0>2 0>2 2? 0>2 2< 0>2", "ok EAGAIN 0 EAGAIN ok ok"),
        ("size = 1, held = 'until-matched'", "", "2< 0>2 0>2 2? 0>2", "ok ok EAGAIN 1 ok"),
        // Both messages are accepted while neither has arrived, so two receives must make room.
        ("size = 1, held = 'while-unexpected'", "", "0>2 0>2 2? 0>2 2< 0>2 2< 0>2", "ok ok 0 EAGAIN ok EAGAIN ok ok"),
        ("size = 1, held = 'while-unexpected'", "", "2< 0>2 2? 0>2", "ok ok 1 ok"),
    ]);
}

#[test]
#[rustfmt::skip]
fn unit_and_op_say_what_is_counted() {
    try_all(&[
        ("size = 2, unit = 'operations'", "", "0>2:60 0>2:41 0>2:1", "ok ok EAGAIN"),
        ("size = 100, unit = 'bytes'", "", "0>2:60 0>2:41 0>2:40 0>2:1", "ok EAGAIN ok EAGAIN"),
        ("size = 1, op = 'write'", "", "0>2 0>2 0< 0<", "ok ok ok ok"),
        ("size = 1", "", "0< 0< 0>2", "ok ok ok"),
        ("size = 2, op = 'recv'", "", "2< 2< 2< 3< 0>2 2? 2<", "ok ok EAGAIN ok ok 1 ok"),
        ("size = 1, op = 'recv', per = 'host'", "", "2< 3< 0<", "ok EAGAIN ok"),
        ("size = '1M', op = 'recv', unit = 'bytes'", "", "2< 2< 2<", "ok ok EAGAIN"),
    ]);
}

#[test]
#[rustfmt::skip]
fn when_empty_says_what_a_post_without_room_does() {
    let pool = |word| format!("size = 100, unit = 'bytes', held = 'until-processed', when_empty = '{word}'");
    let (at_once, script) = ("{ when.op = 'send', then.complete = 'posted' }", "0>2:60 0? 0>2:60 0? 2? 0?");
    try_all(&[
        (&pool("eagain"), at_once, script, "ok 1 EAGAIN 0 0 0"),
        (&pool("complete-late"), at_once, script, "ok 1 ok 0 0 1"),
        (&pool("overdraw"), at_once, script, "ok 1 ok 1 0 0"),
    ]);
}

#[test]
#[rustfmt::skip]
fn take_says_which_operations_use_a_pool_up() {
    let (large, not_small) = ("{ when.size = '>50', then.take.p = true }", "{ when.size = '<50', then.take.p = false }");
    let overridden = format!("{large}, {{ when.size = 60, then.take.p = false }}");
    try_all(&[
        ("size = 1, taken_by = 'rules'", large, "0>2 0>2 0>2:60 0>2", "ok ok ok EAGAIN"),
        ("size = 1, taken_by = 'rules'", &overridden, "0>2:60 0>2:70 0>2", "ok ok EAGAIN"),
        ("size = 1, taken_by = 'all'", not_small, "0>2 0>2 0>2:60 0>2:60", "ok ok ok EAGAIN"),
        ("size = 1, op = 'recv', taken_by = 'rules'", "{ when = { op = 'recv', nth = 2 }, then.take.p = true }", "2< 2< 2<", "ok ok EAGAIN"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_clause_can_act_on_an_empty_pool() {
    let refuse = "{ when.empty = 'p', then.refuse = 'ENOMEM' }";
    try_all(&[
        ("size = 1, when_empty = 'overdraw'", refuse, "0>2 0>2 2< 2? 0? 0>2", "ok ENOMEM ok 1 1 ok"),
        ("size = 1, op = 'recv', when_empty = 'overdraw'", refuse, "2< 2< 2>0", "ok ENOMEM ok"),
    ]);
}

#[test]
fn the_manuals_provider_aborts_when_unexpected_messages_overflow() {
    let example = super::reference::examples(super::reference::RULES)
        .pop()
        .unwrap();
    let play = |script| play(example.clone(), script);
    assert_eq!(play("0>2:200000 1>2:62144"), "ok ok");
    assert_eq!(play("0>2:200000 1>2:62145"), "ok ok abort error");
    assert_eq!(play("0>2:200000 2< 1>2:200000"), "ok ok ok");
}

/// The results are those of the release that saved the file.
#[test]
fn a_replay_whose_model_is_of_format_1_runs_as_it_did() {
    let steps = [
        ("0>2 0>2 0>2 0>2", "ok ok ok EAGAIN"),         // peer_limit
        ("1>2 1>2", "ok EAGAIN"),                       // inbox_limit
        ("3>0:9 3>0", "ok EAGAIN"),                     // exclusive
        ("1>3:60 1? 1>3:60 1?", "ok 1 ok 0"),           // stream_buffer
        ("1< 1< 1< 1< 1< 1<", "ok ok ok ok ENOMEM ok"), // A later rule's chance
        ("1< 1< 1< 1< 1< 1<", "ENOMEM ok ENOMEM ok ok ok"),
        ("2>1:7", "ok wrong"), // fail_on_findings
    ];
    let script = steps.map(|(script, _)| script).join(" ");
    let stored = include_str!("../../fixtures/replay-with-model-format-1.toml");
    let replay = Replay::from_toml(stored, "stored.toml").unwrap();
    let rewritten = Replay::from_toml(&replay.to_toml(), "rewritten.toml").unwrap();
    for replay in [replay, rewritten] {
        let replayed = replay.run(|job| perform(job, &script));
        assert_eq!(
            results(&replayed.report),
            steps.map(|(_, results)| results).join(" ")
        );
        assert_eq!(replayed.divergence, None);
    }
}

/// `cxi` with these sizes of pools.
fn cxi(limits: &[(&str, u64)]) -> Model {
    let model = Model::named("cxi").unwrap();
    (limits.iter()).fold(model, |model, (pool, size)| {
        model.limit(pool, *size).unwrap()
    })
}

#[test]
fn unexpected_messages_make_room_and_receives_do_not() {
    let model = cxi(&[("list-entries", 2)]);
    assert_eq!(
        play(model.clone(), "0>2 0>2 0>2 2? 0? 2< 2< 2< 2?"),
        "ok ok ok 0 2 ok ok ok 3"
    );
    assert_eq!(
        play(model.clone(), "2< 2< 3< 3< 2<"),
        "ok ok ok ok abort error"
    );
    let hybrid = model.set("FI_CXI_RX_MATCH_MODE", "hybrid").unwrap();
    assert_eq!(play(hybrid, "2< 2< 2< 0>2 2?"), "ok ok ok ok 1");
}

#[test]
fn ranks_take_turns_at_a_hosts_shares() {
    let sim = Sim::new(cxi(&[("list-entries", 2)]))
        .ranks(5)
        .ranks_per_host(5);
    let outcome = |script| sim.run(|job| perform(job, script)).outcome;
    assert_eq!(
        [outcome("0< 0< 3<"), outcome("0< 0< 4<")],
        [Outcome::Ok, Outcome::Error]
    );
}

#[test]
fn dropped_messages_come_once_the_target_and_then_the_sender_have_made_progress() {
    let model = cxi(&[("event-queue", 1)]);
    assert_eq!(
        play(model.clone(), "2< 2< 0>2 0>2 0? 2? 2< 2? 0? 2? 2< 0?"),
        "ok ok ok ok 1 1 EAGAIN 0 0 1 ok 1"
    );
    assert_eq!(play(model, "2< 2< 0>2 2? 0>2 2? 0?"), "ok ok ok 1 ok 1 2");
}

#[test]
fn a_report_has_the_pools_near_their_limit_or_on_request_all() {
    let pools = |model: Model| {
        let report = Sim::new(model)
            .ranks(3)
            .run(|job| perform(job, "2< 2< 2< 2< 0>2 2?"));
        Vec::from_iter(
            report
                .pools
                .iter()
                .map(|it| format!("{} {} {}", it.name, it.used, it.rank)),
        )
    };
    assert_eq!(pools(cxi(&[("list-entries", 6)])), [""; 0]);
    assert_eq!(pools(cxi(&[("list-entries", 5)])), ["list-entries 4 2"]);
    assert_eq!(pools(cxi(&[("receive-queue", 4)])), ["receive-queue 4 2"]);
    let all = pools(cxi(&[]).with("headroom").unwrap());
    assert!(
        all.contains(&"event-queue 1 2".into()) && all.contains(&"transmit-queue 1 0".into()),
        "{all:?}"
    );
}
