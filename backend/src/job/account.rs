//! What a rank has to say when the job hangs.

use indexmap::IndexMap;
use muslin_transport::text::counted;
use muslin_transport::{Addr, Awaited, Blame, Finding};

use super::finding_of;
use super::rank::Rank;

const MAX_LISTED: usize = 8;

pub(super) fn of_waits(rank: &Rank) -> Finding {
    let (waits, fabric) = (rank.waits.borrow(), rank.fabric.borrow());
    let awaited = waits
        .iter()
        .filter(|(awaited, _)| *awaited != Awaited::Progress)
        .take(1000);
    let awaited = tally(awaited.map(|(awaited, site)| {
        let what = match *awaited {
            Awaited::Completion(_, context) => {
                match fabric.pending().find(|pending| pending.2 == Some(context)) {
                    Some((call, peer, ..)) => {
                        format!("the completion of {}", operation(call, peer))
                    }
                    None => "a completion that the provider does not owe".into(),
                }
            }
            Awaited::Entry(_) => "any entry on a CQ".into(),
            Awaited::Acceptance(_) => "a post that keeps getting FI_EAGAIN".into(),
            Awaited::Count(_, count) => format!("a counter to reach {count}"),
            Awaited::Event(_) => "an event on an event queue".into(),
            Awaited::Exchange(_) => "the other ranks, in a barrier or exchange".into(),
            Awaited::Time(_) => "the end of a sleep".into(),
            _ => "a change, in a polling loop".into(),
        };
        format!("{what} at {site}")
    }));
    let pending = tally(
        fabric
            .pending()
            .map(|(call, peer, _, site)| format!("{} at {site}", operation(call, peer))),
    );
    let message = format!(
        "waits for {}. {}",
        awaited.unwrap_or("something outside Muslin".into()),
        pending.map_or("It has no operation pending.".into(), |list| format!(
            "Pending: {list}."
        )),
    );
    let mut finding = finding_of(rank.rank, "hang", Blame::Unspecified, message);
    finding.site = waits.first().map(|(_, site)| site.to_string());
    finding
}

pub(super) fn of_unread_errors(rank: &Rank) -> Vec<Finding> {
    let mut counts = IndexMap::<_, usize>::new();
    for entry in rank.fabric.borrow_mut().drain_errors() {
        *counts
            .entry(entry.error.unwrap_or(muslin_transport::Code::EOTHER))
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

fn operation(call: &str, peer: Addr) -> String {
    match peer {
        Addr::UNSPEC => call.to_owned(),
        _ => format!("{call} with address {peer}"),
    }
}

/// A list in which like items are counted, if there are any.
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
