//! Rules laid over a real provider.

use std::time::Duration;

use muslin_backend::Libfabric;
use muslin_models::rules::Rule;
use muslin_transport::{
    Access, Addr, Caps, Code, Completion, Flags, Job, Op, Outcome, Report, Result,
};

use crate::support::{ends_with, finding, on, passes, pattern, this_test};

fn rule(body: &str) -> Rule {
    toml::from_str(&format!("name = 'trial'\n{body}")).unwrap()
}

fn under(body: &str) -> Libfabric {
    on("tcp-rxm").with_rule(rule(body)).unwrap()
}

/// Sends three messages and a last, untagged one, and observes both sides' entries in between.
async fn three_messages(job: Job) -> Result {
    let endpoint = job.open(Caps::MSG | Caps::TAGGED | Caps::SOURCE).await?;
    let region = endpoint.buffer(64)?;
    region.write(0, &pattern(64, 0))?;
    let mut seen = Vec::new();
    if job.rank() == 1 {
        for tag in 1..=3 {
            let send = Op::send(region.span(..16), Addr::rank(0))
                .tag(tag)
                .context(tag);
            seen.extend(
                endpoint
                    .submit(send)
                    .await
                    .err()
                    .map(|error| format!("{}", error.code().unwrap())),
            );
        }
        endpoint.send(region.span(..1), Addr::rank(0)).await?;
    } else {
        for context in 1..=3 {
            endpoint.post(&Op::recv(&region).tag(0).ignore(0xff).context(context))?;
        }
        endpoint.recv(&region).await?;
    }
    let cq = if job.rank() == 1 {
        endpoint.tx_cq()?
    } else {
        endpoint.rx_cq()?
    };
    while let Some(Completion {
        context,
        error,
        flags,
        tag,
        len,
        source,
        ..
    }) = cq.poll()?
    {
        seen.push(match (flags.contains(Flags::RECV), error) {
            (_, Some(code)) => format!("{}:{code}", context.unwrap()),
            (true, None) => format!("{tag}/{len}/{source}"),
            (false, None) => format!("{}", context.unwrap()),
        });
    }
    seen.sort();
    job.observe(["rx", "tx"][job.rank()], seen.join(" "));
    endpoint.barrier().await
}

fn seen(report: &Report) -> [&str; 2] {
    ["tx", "rx"].map(|side| report.observed(side).unwrap())
}

#[test]
#[ignore = "needs libfabric: tcp;ofi_rxm"]
fn each_effect_shows_in_the_entries() {
    const ALL: &str = "1/16/1 2/16/1 3/16/1";
    const TWO: &str = "1/16/1 3/16/1";
    assert_eq!(seen(&passes(on("tcp-rxm"), three_messages)), ["1 2 3", ALL]);
    let cases = [
        ("send", "then.refuse = 'EIO'", "1 3 FI_EIO", TWO),
        ("send", "then.fail = 'EIO'", "1 2:FI_EIO 3", TWO),
        ("send", "then.drop = 'operation'", "1 3", TWO),
        ("send", "then.drop = 'data'", "1 2 3", TWO),
        ("send", "then.drop = 'entry'", "1 3", ALL),
        ("send", "then.cut = 4", "1 2 3", "1/16/1 2/4/1 3/16/1"),
        (
            "send",
            "at = 'post'\nthen.edit.tag = 9",
            "1 2 3",
            "1/16/1 3/16/1 9/16/1",
        ),
        (
            "send",
            "at = 'entry'\nthen.extra = 'ECANCELED'",
            "1 2 2:FI_ECANCELED 3",
            ALL,
        ),
        ("send", "at = 'entry'\nthen.hold = '1000s'", "1 3", ALL),
        (
            "recv",
            "then.edit = { source = 0, len = 0 }",
            "1 2 3",
            "1/16/1 2/0/0 3/16/1",
        ),
        (
            "recv",
            "then.edit.status = 'ETRUNC'",
            "1 2 3",
            "1/16/1 2:FI_ETRUNC 3/16/1",
        ),
    ];
    for (op, then, tx, rx) in cases {
        let report = passes(
            under(&format!(
                "when = {{ op = '{op}', flags = 'TAGGED', nth = 2 }}\n{then}"
            )),
            three_messages,
        );
        assert_eq!(seen(&report), [tx, rx], "{then}");
        assert_eq!(finding(&report, "quirk").rule.as_deref(), Some("trial"));
    }
}

#[test]
#[ignore = "needs libfabric: tcp;ofi_rxm"]
fn a_hang_names_the_rule_and_its_unread_errors() {
    let runner = on("tcp-rxm").with("write-needs-fi-write").unwrap();
    let report = runner
        .processes(this_test())
        .hang_after(Duration::from_secs(1))
        .run(|job| async move {
            let endpoint = job.open(Caps::MSG | Caps::RMA | Caps::REMOTE_WRITE).await?;
            let window = endpoint.register(8, Access::REMOTE)?;
            let remote = job.share(&window).await?[0];
            for _ in 0..5 * job.rank() {
                endpoint.post(&Op::inject_write(b"x", Addr::rank(0), remote))?;
            }
            endpoint.recv(&endpoint.buffer(8)?).await.map(drop)
        });
    ends_with(
        &report,
        Outcome::Hang,
        "unread-errors",
        &format!("rank 1 has 5 unread {} entries", Code::EOPNOTSUPP),
    );
    assert_eq!(
        finding(&report, "unread-errors").rule.as_deref(),
        Some("write-needs-fi-write")
    );
}

#[test]
#[ignore = "needs libfabric: tcp;ofi_rxm"]
fn a_rule_that_needs_the_simulator_is_refused_by_name() {
    let cases = [
        (
            "when.is = 'bad-key'\nthen.fail = 'EIO'",
            "where a message arrives",
        ),
        ("when.op = 'enable'\nthen.refuse = 'ENOCQ'", "set-up call"),
        (
            "when.is = 'unconnected'\nthen.refuse = 'EAGAIN'",
            "`unconnected`",
        ),
        ("then.protocol = 'rendezvous'", "`protocol`"),
    ];
    for (body, words) in cases {
        let message = on("tcp-rxm").with_rule(rule(body)).unwrap_err().to_string();
        assert!(
            message.starts_with("rule `trial` cannot") && message.contains(words),
            "{message}"
        );
    }
    assert!(
        on("tcp-rxm")
            .with("absent")
            .unwrap_err()
            .to_string()
            .contains("unknown rule `absent`")
    );
}

#[test]
#[ignore = "needs libfabric: tcp;ofi_rxm"]
fn every_rule_that_is_accepted_can_be_sent_to_a_child() {
    let rules = muslin_models::catalogue::all().unwrap();
    let runner = on("tcp-rxm");
    let accepted: Vec<_> = rules
        .iter()
        .filter(|rule| runner.clone().with(&rule.name).is_ok())
        .collect();
    assert!(
        accepted
            .iter()
            .any(|rule| rule.name == "cq-data-entry-is-bare")
    );
    for rule in accepted {
        let sent: Rule = serde_json::from_str(&serde_json::to_string(rule).unwrap()).unwrap();
        assert!(sent.clauses().eq(rule.clauses()), "{}", rule.name);
    }
}
