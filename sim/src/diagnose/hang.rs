//! Why a run can no longer advance: what each rank waits for, and what became of that.

use muslin_models::rules::{Call, EntryFields};
use muslin_text::{counted, name_ranks};
use muslin_transport::{Awaited, Blame, Finding};

use super::receives::{explain_receive, explain_receive_side};
use super::transfers::{explain_oldest, explain_refusal, explain_transfer};
use super::words::{
    Clue, MOST_CLUES, clue_from, describe_call, finding, lower, man_page, name_cq, name_receive,
    sides_of,
};
use crate::base::{Ep, Origin, Place, RECEIVE};
use crate::endpoint::Answer;
use crate::history::{CallIncident, Record};
use crate::parts::Parts;
use crate::policy::Effect;

/// How many ranks get a finding each.
const MOST_RANKS: usize = 8;
/// How many waits are explained, to see which are alike.
const MOST_COMPARED: usize = 1024;
/// So many ranks in one state share a finding.
const FEWEST_GROUPED: usize = 4;

pub fn explain_hang(p: &Parts, waits: &[(usize, Awaited, Place)]) -> Vec<Finding> {
    if let Some(nic) = &p.nic {
        return super::adapter::explain_hang(p, nic, waits);
    }
    let those = |is_it: fn(&Awaited) -> bool| {
        Vec::from_iter(waits.iter().filter(|(_, awaited, _)| is_it(awaited)))
    };
    let mut stuck = those(|it| {
        !matches!(
            it,
            Awaited::Exchange(_) | Awaited::Progress | Awaited::Time(_)
        )
    });
    if stuck.is_empty() {
        stuck = those(|it| matches!(it, Awaited::Time(_)));
    }
    // The ranks that an incident touched come first: the others mostly wait because of them.
    let mut is_touched = vec![false; p.ranks.count()];
    for Record { incident, .. } in p
        .history
        .incidents
        .iter()
        .filter(|it| it.incident.effect.can_hang())
    {
        incident
            .peer
            .into_iter()
            .chain([incident.ep])
            .for_each(|ep| is_touched[p.endpoints.rank_of(ep)] = true);
    }
    stuck.sort_by_key(|(rank, ..)| !is_touched[*rank]);
    let explain = |&&(rank, awaited, place): &&_| explain_wait(p, rank, awaited, place);
    let mut groups = grouped(stuck.iter().take(MOST_COMPARED).map(explain));
    groups.truncate(MOST_RANKS);
    let shown: usize = groups.iter().map(|(_, count)| count).sum();
    let mut findings: Vec<_> = groups.into_iter().map(|(finding, _)| finding).collect();
    findings.sort_by_key(|finding| finding.advice.is_none());
    if stuck.len() > shown {
        let more = counted(stuck.len() - shown, "more wait is", "more waits are");
        findings.push(Finding::new(
            "hang",
            Blame::Unspecified,
            format!("{more} not shown."),
        ));
    }
    findings.extend(explain_exchange(
        p,
        &those(|it| matches!(it, Awaited::Exchange(_))),
    ));
    findings
}

/// Joins the findings that differ only in their numbers. Each comes with how many it stands for.
fn grouped(findings: impl Iterator<Item = Finding>) -> Vec<(Finding, usize)> {
    let state = |it: &Finding| {
        let words: String = it
            .message
            .chars()
            .filter(|it| !it.is_ascii_digit())
            .collect();
        (words, it.site.clone(), it.rule.clone())
    };
    let findings: Vec<_> = findings.map(|it| (state(&it), it)).collect();
    let mut groups = Vec::new();
    for (index, (state, finding)) in findings.iter().enumerate() {
        let alike = || findings.iter().enumerate().filter(|(_, it)| it.0 == *state);
        let mut others: Vec<_> = alike().skip(1).filter_map(|(_, it)| it.1.rank).collect();
        others.retain(|rank| Some(*rank) != finding.rank);
        others.sort_unstable();
        others.dedup();
        if others.len() + 1 < FEWEST_GROUPED {
            groups.push((finding.clone(), 1));
        } else if alike().next().is_some_and(|(first, _)| first == index) {
            let mut finding = finding.clone();
            finding.message += &format!(" {} are in the same state.", name_ranks(&others));
            groups.push((finding, alike().count()));
        }
    }
    groups
}

fn explain_exchange(p: &Parts, waiting: &[&(usize, Awaited, Place)]) -> Option<Finding> {
    let &&(first, _, place) = waiting.first()?;
    let mut present: Vec<_> = waiting.iter().map(|(rank, ..)| *rank).collect();
    present.dedup();
    let absent: Vec<_> = (0..p.ranks.count())
        .filter(|rank| present.binary_search(rank).is_err())
        .collect();
    let verb = if present.len() == 1 { "waits" } else { "wait" };
    let message = format!(
        "{} {verb} in a barrier or exchange for {}.",
        name_ranks(&present),
        lower(&name_ranks(&absent))
    );
    Some(finding(p, "hang", None, message, (first, place)))
}

fn explain_wait(p: &Parts, rank: usize, awaited: Awaited, place: Place) -> Finding {
    let (what, mut clues) = gather_clues(p, rank, awaited).unwrap_or(("waits".into(), Vec::new()));
    clues.extend(explain_dropped_calls(p, rank, awaited));
    clues.sort_by_key(|clue| clue.rule.is_none() && !clue.needs_progress);
    clues.dedup_by(|a, b| a.text == b.text);
    let details: String = clues
        .iter()
        .take(MOST_CLUES)
        .map(|clue| format!(" {}.", clue.text))
        .collect();
    let rule = clues.first().and_then(|clue| clue.rule);
    let mut finding = finding(
        p,
        "hang",
        rule,
        format!("Rank {rank} {what}.{details}"),
        (rank, place),
    );
    if clues.first().is_some_and(|clue| clue.needs_progress) && finding.advice.is_none() {
        finding.cause = Some(
            "Under manual progress a provider works only inside calls that read a CQ or counter."
                .into(),
        );
        finding.advice =
            Some("Keep reading a CQ on every rank for as long as its peers may need it.".into());
        finding.link = Some(man_page("fi_domain.3.md"));
    }
    finding
}

/// What a rank is doing, and why that does not end. `None` if it names an object that does not exist.
fn gather_clues(p: &Parts, rank: usize, awaited: Awaited) -> Option<(String, Vec<Clue>)> {
    Some(match awaited {
        Awaited::Completion(cq, context) => {
            explain_operation(p, &p.queues.cqs().find(cq.0)?.1.bound, context)
        }
        Awaited::Entry(cq) => {
            let (key, cq) = p.queues.cqs().find(cq.0)?;
            (
                format!("waits for an entry on its {}", name_cq(p, key)),
                survey(p, &cq.bound, sides_of(p, key)),
            )
        }
        Awaited::Acceptance(endpoint) => {
            let (ep, _) = p.endpoints.table().find(endpoint.0)?;
            (
                "retries a post".into(),
                explain_refusal(p, ep).into_iter().collect(),
            )
        }
        Awaited::Count(counter, wanted) => {
            let (_, counter) = p.queues.counters().find(counter.0)?;
            let mut clues = survey(p, &counter.bound, [true; 2]);
            clues.extend(explain_count(p, &counter.bound));
            let goal = if wanted == u64::MAX {
                "change".into()
            } else {
                format!("reach {wanted}")
            };
            (
                format!(
                    "waits for a counter to {goal}, and it stands at {}",
                    counter.count.successes
                ),
                clues,
            )
        }
        Awaited::Published => (
            "looks up a key that no rank has published".into(),
            Vec::new(),
        ),
        Awaited::Event(_) => (
            "waits for an event".into(),
            explain_requests(p, rank).collect(),
        ),
        _ => (
            "polls, and nothing more can come".into(),
            survey_rank(p, rank),
        ),
    })
}

fn survey_rank(p: &Parts, rank: usize) -> Vec<Clue> {
    let own = p
        .endpoints
        .table()
        .iter()
        .filter(|(_, it)| it.rank as usize == rank);
    let mut endpoints: Vec<_> = own.map(|(ep, _)| ep).collect();
    let mut clues = survey(p, &endpoints, [true; 2]);
    endpoints.retain(|ep| !p.endpoints[*ep].counters.is_empty());
    clues.extend(explain_count(p, &endpoints).chain(explain_requests(p, rank)));
    let counters = p
        .queues
        .counters()
        .iter()
        .filter(|(_, it)| it.is_open && it.rank as usize == rank);
    let counts: Vec<_> = counters
        .map(|(_, it)| it.count.successes.to_string())
        .take(MOST_RANKS)
        .collect();
    if !counts.is_empty() {
        clues.push(Clue::new(
            format!("Its counters stand at {}", counts.join(", ")),
            None,
        ));
    }
    clues
}

fn explain_operation(p: &Parts, endpoints: &[Ep], context: u64) -> (String, Vec<Clue>) {
    let is_it = |origin: &Origin| origin.context == Some(context) && endpoints.contains(&origin.ep);
    if let Some((tx, it)) = p
        .ledger
        .transfers()
        .find(|(_, it)| !it.is_complete() && is_it(&it.origin))
    {
        let what = format!(
            "waits for its {} to rank {}",
            it.origin.call,
            p.endpoints.rank_of(it.to)
        );
        return (what, vec![explain_transfer(p, tx, "It")]);
    }
    if let Some((_, it)) = p.ledger.receives().find(|(_, it)| is_it(&it.origin)) {
        return (
            format!("waits for its {}", name_receive(p, it)),
            explain_receive(p, it),
        );
    }
    let clue = match p.history.incidents.loss_of(endpoints, context) {
        Some(record) => clue_from(p, record),
        None => Clue::new(
            "The operation is over, and its entry went elsewhere or was discarded",
            None,
        ),
    };
    ("waits for a completion".into(), vec![clue])
}

/// All that some endpoints have unfinished, on those of their two sides that the rank waits on.
fn survey(p: &Parts, endpoints: &[Ep], sides @ [transmit, receive]: [bool; 2]) -> Vec<Clue> {
    let mut clues = Vec::new();
    for &ep in endpoints {
        if transmit {
            clues.extend(
                explain_refusal(p, ep)
                    .into_iter()
                    .chain(explain_oldest(p, ep)),
            );
        }
        let is_awaited = |it: &&Record| {
            it.incident.ep == ep
                && if it.incident.is_receive {
                    receive
                } else {
                    transmit
                }
        };
        let missing = p
            .history
            .incidents
            .iter()
            .filter(is_awaited)
            .filter(|it| has_lost_entry(p, it));
        clues.extend(missing.map(|it| clue_from(p, it)));
        if receive {
            clues.extend(explain_receive_side(p, ep));
        }
    }
    let is_selective = |ep: &Ep| {
        p.endpoints[*ep]
            .is_selective
            .into_iter()
            .zip(sides)
            .any(|(is, side)| is && side)
    };
    if clues.is_empty() && endpoints.iter().any(is_selective) {
        clues.push(Clue::new(
            "Under FI_SELECTIVE_COMPLETION, only a post with FI_COMPLETION gives an entry",
            None,
        ));
    }
    clues
}

/// Whether an incident left a rank with no entry, or with one that it cannot have recognized.
fn has_lost_entry(p: &Parts, Record { incident, work, .. }: &Record) -> bool {
    let Effect::Edited(fields) = incident.effect else {
        return matches!(incident.effect, Effect::NoEntry | Effect::Forgotten);
    };
    // A rank that has no receive left, and has done nothing since, can only be waiting for its last.
    let endpoint = &p.endpoints[incident.ep];
    let is_last = incident.is_receive
        && endpoint.unfinished[RECEIVE] == 0
        && work[0] == p.ranks[endpoint.rank as usize].work();
    fields.intersects(EntryFields::CONTEXT | EntryFields::CQ) || is_last
}

/// The operations that a counter of these endpoints left out, or counted as errors.
fn explain_count(p: &Parts, endpoints: &[Ep]) -> impl Iterator<Item = Clue> {
    let is_left_out = |Record { incident: it, .. }: &&Record| match it.effect {
        Effect::Miscounted => it
            .peer
            .iter()
            .chain([&it.ep])
            .any(|ep| endpoints.contains(ep)),
        Effect::Failed(_) => endpoints.contains(&it.ep),
        _ => false,
    };
    p.history
        .incidents
        .iter()
        .filter(is_left_out)
        .map(|it| clue_from(p, it))
}

/// The calls that a rule made do nothing, and on which such a wait depends.
fn explain_dropped_calls(p: &Parts, rank: usize, awaited: Awaited) -> impl Iterator<Item = Clue> {
    let matters = move |(it, _): &&(CallIncident, usize)| match it.call {
        Call::Connect | Call::Accept | Call::Shutdown => {
            matches!(awaited, Awaited::Event(_) | Awaited::Change)
        }
        Call::Cancel => it.rank == rank && !matches!(awaited, Awaited::Event(_)),
        Call::Bind | Call::Enable => it.rank == rank,
        _ => it.rank == rank && it.effect == Effect::Starved,
    };
    p.history
        .calls
        .incidents()
        .filter(matters)
        .map(|(it, count)| Clue::new(describe_call(it, *count), Some(it.rule)))
}

fn explain_requests(p: &Parts, rank: usize) -> impl Iterator<Item = Clue> {
    let requests = p.listeners.requests().iter().map(|(_, it)| it);
    let unanswered = requests
        .filter(move |it| it.answer == Answer::Awaited && p.endpoints.rank_of(it.client) == rank);
    let servers = unanswered.filter_map(|request| Some(p.listeners[request.listener?].rank));
    servers.map(|server| {
        Clue::new(
            format!("Rank {server} has neither accepted nor rejected its connection request"),
            None,
        )
    })
}
