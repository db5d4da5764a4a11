//! The overlay laid over the simulator, against the same rule inside the simulator.

use std::time::Duration;

use muslin_models::Model;
use muslin_models::rules::Rule;
use muslin_sim::Sim;
use muslin_transport::{Addr, Caps, Job, Op, Result};

use super::{Overlay, check};

const MESSAGES: u64 = 40;

fn rule(body: &str) -> Rule {
    toml::from_str(&format!("name = 'trial'\n{body}")).unwrap()
}

/// Rank 1 sends tagged messages to rank 0. Each rank observes its refused posts and its entries.
async fn stream(job: Job) -> Result {
    let endpoint = job.open(Caps::TAGGED).await?;
    let (buffer, mut seen) = (endpoint.buffer(8)?, Vec::new());
    for number in 1..=MESSAGES {
        let op = match job.rank() {
            0 => Op::recv(&buffer).ignore(u64::MAX >> 1),
            _ => Op::send(&buffer, Addr::rank(0)),
        };
        if endpoint.post(&op.tag(number).context(number)).is_err() {
            seen.push(format!("{number} refused"));
        }
    }
    job.sleep(Duration::from_secs(1)).await;
    let cq = if job.rank() == 0 {
        endpoint.rx_cq()?
    } else {
        endpoint.tx_cq()?
    };
    while let Some(entry) = cq.poll()? {
        seen.push(format!(
            "{:?} {:?} {} {}",
            entry.context, entry.error, entry.tag, entry.data
        ));
    }
    seen.sort();
    job.observe(["rx", "tx"][job.rank()], seen.join(", "));
    job.barrier().await
}

fn observed(seed: u64, in_model: Option<&str>, in_overlay: &[Rule]) -> [String; 2] {
    let ideal = Model::named("ideal").unwrap();
    let model = in_model.map_or(ideal.clone(), |body| ideal.with_rule(rule(body)).unwrap());
    let report = Sim::new(model).seed(seed).run(|job| {
        let overlay = Overlay::new(in_overlay, job.seed(), false, false);
        stream(job.layer(overlay))
    });
    ["tx", "rx"].map(|side| report.observed(side).unwrap().to_owned())
}

#[test]
fn a_chance_rule_fires_on_the_same_operations_as_in_the_simulator() {
    let cases = [
        ("send", "then.refuse = 'EIO'"),
        ("send", "then.refuse = 'EAGAIN'"),
        ("send", "at = 'post'\nthen.fail = 'EIO'"),
        ("send", "at = 'post'\nthen.edit.tag = '+ 100'"),
        ("send", "then.drop = 'entry'"),
        ("recv", "at = 'entry'\nthen.edit.data = 'garbage'"),
    ];
    for (op, then) in cases {
        let body = format!("when = {{ op = '{op}', chance = '1/3' }}\n{then}");
        for seed in 0..5 {
            let overlaid = observed(seed, None, &[rule(&body)]);
            assert_eq!(overlaid, observed(seed, Some(&body), &[]), "{body}");
            assert_ne!(overlaid, observed(seed, None, &[]), "{body}");
        }
    }
}

#[test]
fn a_word_that_is_not_listed_is_refused_by_name() {
    let cases = [
        ("when.stale_size = 8\nthen.fail = 'EIO'", "`stale_size`"),
        ("at = 'entry'\nthen.error_all = 'EIO'", "`error_all`"),
        ("then.edit.flags_echo = 'INJECT'", "`flags_echo`"),
    ];
    for (body, word) in cases {
        let message = check(&rule(body)).unwrap_err();
        assert!(message.contains(word), "{message}");
    }
}
