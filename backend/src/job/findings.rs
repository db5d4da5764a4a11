//! The findings that describe how a rank's program ended.

use std::any::Any;
use std::sync::atomic::Ordering::Relaxed;

use indexmap::IndexMap;
use muslin_text::counted;
use muslin_transport::{Awaited, Blame, Code, Error, Finding, Outcome, Result};

use super::config::finding_of;
use super::link::ToHub;
use super::rank::{Rank, stopped};
use crate::fabric::Failure;

const MAX_LISTED: usize = 8;

/// `ending` is a panic, or `None` if the program was stopped, or what it returned.
pub(super) fn of_ending(rank: &Rank, ending: std::thread::Result<Option<Result>>) -> Option<ToHub> {
    let if_hung = |finding| {
        rank.shared
            .is_hung
            .load(Relaxed)
            .then(|| ToHub::Found(Box::new(finding)))
    };
    match ending {
        Ok(Some(Ok(()))) => None,
        Ok(None) => if_hung(of_waits(rank)),
        Ok(Some(Err(error))) if error == stopped() => {
            let what = "polls in a loop that awaits nothing, and nothing came";
            if_hung(finding_of(rank.rank, "spin", Blame::Unspecified, what))
        }
        Ok(Some(Err(error))) => {
            let failure = rank.fabric.borrow_mut().failures.take_failure(&error);
            Some(of_error(rank.rank, &error, failure.as_ref()))
        }
        Err(panic) => Some(of_panic(rank.rank, &*panic)),
    }
}

/// `failure` is the entry or the call that the error came from.
pub(super) fn of_error(rank: usize, error: &Error, failure: Option<&Failure>) -> ToHub {
    let (outcome, kind, what) = match error {
        Error::Wrong(_) => (Outcome::Wrong, "wrong", "found a wrong result"),
        _ => (Outcome::Error, "error", "failed"),
    };
    let error_text = failure.map_or_else(|| error.to_string(), describe);
    let mut finding = finding_of(
        rank,
        kind,
        Blame::Unspecified,
        format!("{what}: {error_text}"),
    );
    let site = failure.and_then(|it| it.site).or(error.site());
    finding.site = site.map(|site| site.to_string());
    ToHub::Failed(outcome, Box::new(finding))
}

/// The errors that a rank was given shortly before the job failed, and did not return.
pub(super) fn of_recent_failures(rank: &Rank) -> Vec<Finding> {
    let finding = |failure: &Failure| {
        let kind = match failure.error {
            Error::Entry(_) => "error-entry",
            _ => "failed-call",
        };
        let what = format!("met an error shortly before the end: {}", describe(failure));
        let mut finding = finding_of(rank.rank, kind, Blame::Unspecified, what);
        finding.site = failure.site.map(|site| site.to_string());
        finding
    };
    rank.fabric
        .borrow()
        .failures
        .recent_failures()
        .map(finding)
        .collect()
}

fn describe(failure: &Failure) -> String {
    let Failure { error, peer, .. } = failure;
    match (error, failure.call) {
        (Error::Entry(entry), Some(call)) => {
            format!("{call}{peer} ended with an error entry: {entry}")
        }
        (
            Error::Call {
                call, code, reason, ..
            },
            _,
        ) => {
            let reason = reason
                .as_ref()
                .map_or(String::new(), |why| format!(": {why}"));
            format!("{call}{peer} returned {code}{reason}")
        }
        _ => error.to_string(),
    }
}

pub(super) fn of_panic(rank: usize, panic: &(dyn Any + Send)) -> ToHub {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    let text = owned
        .or(panic.downcast_ref::<&str>().copied())
        .unwrap_or("(no message)");
    ToHub::Failed(
        Outcome::Wrong,
        Box::new(finding_of(
            rank,
            "panic",
            Blame::Unspecified,
            format!("panicked: {text}"),
        )),
    )
}

fn of_waits(rank: &Rank) -> Finding {
    let (waits, fabric) = (rank.waits.borrow(), rank.fabric.borrow());
    let awaited = waits
        .iter()
        .filter(|(awaited, _)| !matches!(awaited, Awaited::Progress | Awaited::Clients))
        .take(1000);
    let awaited = tally(awaited.map(|(awaited, site)| {
        let what = match *awaited {
            Awaited::Completion(_, context) => {
                match fabric.pending().find(|pending| pending.2 == Some(context)) {
                    Some((call, peer, ..)) => {
                        format!("the completion of {call}{peer}")
                    }
                    None => "a completion that the provider does not owe".into(),
                }
            }
            Awaited::Entry(_) => "any entry on a CQ".into(),
            Awaited::Acceptance(_) => "a post that keeps getting FI_EAGAIN".into(),
            Awaited::Count(_, count) => format!("a counter to reach {count}"),
            Awaited::Event(_) => "an event on an event queue".into(),
            Awaited::Exchange(_) => "the other ranks, in a barrier or exchange".into(),
            Awaited::Published => "a key that no rank has published".into(),
            Awaited::Time(_) => "the end of a sleep".into(),
            _ => "a change, in a polling loop".into(),
        };
        format!("{what} at {site}")
    }));
    let pending = tally(
        fabric
            .pending()
            .map(|(call, peer, _, site)| format!("{call}{peer} at {site}")),
    );
    let retries = tally(fabric.retries().map(|(endpoint, retry)| {
        let (call, peer) = (retry.call, fabric.peer(endpoint, retry.peer));
        let tries = if retry.count > 1 {
            "at every try"
        } else {
            "at its only try"
        };
        format!(
            "{call}{peer} at {}, which got FI_EAGAIN {tries}",
            retry.site
        )
    }));
    let message = format!(
        "waits for {}. {}{}",
        awaited.unwrap_or("something outside Muslin".into()),
        pending.map_or("It has no operation pending.".into(), |list| format!(
            "Pending: {list}."
        )),
        retries.map_or(String::new(), |list| format!(" Not yet accepted: {list}.")),
    );
    let mut finding = finding_of(rank.rank, "hang", Blame::Unspecified, message);
    finding.site = waits.first().map(|(_, site)| site.to_string());
    finding
}

pub(super) fn of_unread_errors(rank: &Rank) -> Vec<Finding> {
    let mut counts = IndexMap::<_, usize>::new();
    for entry in rank.fabric.borrow_mut().drain_errors() {
        *counts
            .entry(entry.error.unwrap_or(Code::EOTHER))
            .or_default() += 1;
    }
    let describe = |(code, count)| {
        let entries = counted(
            count,
            &format!("unread {code} entry"),
            &format!("unread {code} entries"),
        );
        let mut finding = finding_of(
            rank.rank,
            "unread-errors",
            Blame::Program,
            format!("has {entries} on its CQs"),
        );
        finding.advice =
            Some("Read every CQ: errors are reported even under selective completion.".into());
        finding
    };
    counts.into_iter().map(describe).collect()
}

/// Joins the items, with a count for each repeated one. `None` if there are no items.
fn tally(items: impl Iterator<Item = String>) -> Option<String> {
    let mut counts = IndexMap::<_, usize>::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    let mut listed: Vec<_> = (counts.iter().take(MAX_LISTED))
        .map(|(item, count)| {
            if *count == 1 {
                item.clone()
            } else {
                format!("{item} ({count} times)")
            }
        })
        .collect();
    if counts.len() > MAX_LISTED {
        listed.push(format!(
            "and {} more",
            counts.values().skip(MAX_LISTED).sum::<usize>()
        ));
    }
    (!listed.is_empty()).then(|| listed.join("; "))
}
