//! How full the pools became, and what the provider logged.

use muslin_models::rules::{EndpointQueue, Per, Pool, RuleSet, Then, Unit, WhenEmpty};
use muslin_transport::{Code, Finding, PoolLevel};

use crate::parts::Parts;
use crate::policy::{Gauge, Peak};

const GETS_EAGAIN: &str = "posts get FI_EAGAIN";

/// The pools that came near their limit, or all if the model asks for that. The fullest is first.
pub fn pool_levels(p: &Parts) -> Vec<PoolLevel> {
    let is_told = |peak: &Peak| {
        // A pool of one unit is a lock.
        let is_near = peak.size > 1 && PoolLevel::is_near(peak.used, peak.size);
        is_near || p.endpoints[peak.origin.ep].profile.settings.reports_pools
    };
    let peaks = p.policy.pools.peaks.iter().filter(|it| is_told(&it.1));
    let mut levels: Vec<_> = peaks
        .filter_map(|(gauge, peak)| level(p, *gauge, peak))
        .collect();
    levels.sort_by_key(|it| (std::cmp::Reverse(it.percent()), it.name.clone()));
    levels
}

fn level(p: &Parts, gauge: Gauge, peak: &Peak) -> Option<PoolLevel> {
    let (origin, profile) = (&peak.origin, &p.endpoints[peak.origin.ep].profile);
    let mut it = PoolLevel::new(peak.used, peak.size, p.endpoints.rank_of(peak.owner));
    (it.taken_by, it.call) = (origin.rank(), origin.call.to_owned());
    it.site = p.name_place(origin.rank(), origin.place);
    match gauge {
        Gauge::Pool(id) => {
            let pool = profile.settings.pools.iter().find(|it| it.id == id)?;
            (it.name, it.raised_by) = (pool.name.clone(), pool.raised_by.clone());
            it.counts_bytes = pool.unit == Unit::Bytes;
            it.is_shared = matches!(pool.per, Per::Host | Per::TargetHost);
            (it.when_full, it.is_fatal) = consequence(&profile.rules, pool);
        }
        Gauge::Queue(queue) => {
            let (when_full, key) = match queue {
                EndpointQueue::Transmit => (GETS_EAGAIN, "tx_size"),
                EndpointQueue::Receive => (GETS_EAGAIN, "rx_size"),
                EndpointQueue::Completion => ("it overruns", ""),
            };
            (it.name, it.when_full) = (queue.name().to_owned(), when_full.to_owned());
            it.is_fatal = queue == EndpointQueue::Completion;
            it.raised_by = p
                .policy
                .rulebook
                .model()
                .variable_behind(key)
                .map(String::from);
        }
    }
    Some(it)
}

/// The worst that happens when a pool has no room, and whether a job would fail of it.
fn consequence(rules: &RuleSet, pool: &Pool) -> (String, bool) {
    let describe = |then: &Then| {
        Some(match (then.die, then.refuse, then.fail) {
            (Some(death), ..) => (3, format!("the process {}", death.verb())),
            (_, Some(Code::EAGAIN), _) => (1, GETS_EAGAIN.into()),
            (_, Some(code), _) => (2, format!("the call returns {code}")),
            (.., Some(code)) => (2, format!("operations fail with {code}")),
            _ if then.drop.is_some() || then.kill.is_some() => (2, "operations are lost".into()),
            _ if then.onload.is_some() => (1, "matching moves to software".into()),
            _ => then.hold.map(|_| (1, "operations are held up".into()))?,
        })
    };
    let by_rules = rules
        .when_empty(&pool.name)
        .filter_map(|it| describe(&it.then));
    let usual = match pool.when_empty {
        WhenEmpty::Eagain => GETS_EAGAIN,
        WhenEmpty::CompleteLate => "completions come late",
        WhenEmpty::Overdraw | WhenEmpty::Evict => "nothing happens",
    };
    let (severity, text) = by_rules.max().unwrap_or((0, usual.into()));
    (text, severity >= 2)
}

/// Quotes each line that the provider has logged: in the finding of its rule, or in one of its own.
pub fn add_logged_lines(p: &Parts, told: &mut Vec<Finding>) {
    for it in &p.policy.rules.logged {
        let rule = p.rule(it.rule);
        let own = told
            .iter()
            .position(|it| it.rule.as_ref() == Some(&rule.name));
        let index = own.unwrap_or_else(|| {
            let message = match it.count {
                1 => "The provider warned of this.".into(),
                count => format!("The provider warned of this {count} times."),
            };
            told.push(rule.finding("warning", message));
            told.len() - 1
        });
        told[index].logged.push(it.line.clone());
    }
}
