//! A hang as the program sees it: who waits for whom, and where.

use std::collections::BTreeMap;

use muslin_sim::fabric::Unmatched;
use muslin_text::{counted, name_ranks};
use muslin_transport::{Blame, Finding};

use super::exits::MOST_LISTED;
use crate::linux::scheduler::Job;
use crate::linux::service::Site;
use crate::software::TagLayout;

/// So many ranks in one state share a paragraph.
pub const FEWEST_GROUPED: usize = 3;

/// A thread that waits inside a call of MPI.
pub struct Waiter {
    pub rank: usize,
    pub site: Site,
}

impl Waiter {
    /// Whether its call waits for particular messages, and is no collective.
    pub fn awaits_message(&self) -> bool {
        is_point_to_point(Some(&self.site)) || is_completion(&self.site)
    }
}

/// An unmatched operation, and the call that posted it.
struct Operation<'a> {
    it: &'a Unmatched,
    site: Option<&'a Site>,
}

fn call_of(site: Option<&Site>) -> String {
    site.and_then(|it| it.call.as_deref())
        .unwrap_or_default()
        .to_lowercase()
}

/// Whether a call sends or receives one message, whose tag is the program's own.
fn is_point_to_point(site: Option<&Site>) -> bool {
    let call = call_of(site);
    ["send", "recv", "probe", "mpi_start"]
        .iter()
        .any(|it| call.contains(it))
}

/// Whether a call waits for operations that were started elsewhere.
fn is_completion(site: &Site) -> bool {
    ["mpi_wait", "mpi_test"]
        .iter()
        .any(|it| call_of(Some(site)).starts_with(it))
}

/// The first cycle among waits. Each rank comes with the ranks that it needs.
fn find_cycle(needs: &BTreeMap<usize, Vec<usize>>) -> Option<Vec<usize>> {
    // Whatever leads to no cycle is taken away. Any path in the rest must then run into one.
    let mut left = needs.clone();
    while let Some(free) = left
        .iter()
        .find(|(_, peers)| !peers.iter().any(|it| left.contains_key(it)))
    {
        let free = *free.0;
        left.remove(&free);
    }
    let mut path = vec![*left.keys().next()?];
    loop {
        let next = *left[path.last()?].iter().find(|it| left.contains_key(it))?;
        match path.iter().position(|it| *it == next) {
            Some(start) => return Some(path.split_off(start)),
            None => path.push(next),
        }
    }
}

fn describe_cycle(cycle: &[usize]) -> String {
    let mut steps: Vec<_> = cycle
        .iter()
        .chain(&cycle[..1])
        .map(usize::to_string)
        .collect();
    if steps.len() > MOST_LISTED + 2 {
        steps.splice(MOST_LISTED / 2..steps.len() - 2, ["...".to_owned()]);
    }
    match cycle {
        [only] => format!("Deadlock: rank {only} waits for itself."),
        _ => format!(
            "Deadlock: {} ranks wait for each other in a cycle, {}.",
            cycle.len(),
            steps.join(" -> ")
        ),
    }
}

/// The cycle among ranks that call libfabric themselves, if each can go on only through one other.
pub fn explain_cycle(job: &Job, waiting: &[usize]) -> Option<Finding> {
    let (fabric, mut awaited) = (
        &job.service.fabric,
        BTreeMap::<usize, Vec<Unmatched>>::new(),
    );
    let unfinished = fabric
        .unmatched()
        .into_iter()
        .filter(|it| !it.is_complete && waiting.contains(&it.rank));
    unfinished.for_each(|it| awaited.entry(it.rank).or_default().push(it));
    awaited.retain(|_, all| {
        all.iter()
            .all(|it| it.peer.is_some() && it.peer == all[0].peer)
    });
    let needs = awaited
        .iter()
        .map(|(rank, all)| (*rank, Vec::from_iter(all[0].peer)))
        .collect();
    let cycle = find_cycle(&needs).filter(|_| fabric.is_settled())?;
    let step = |rank: &usize| {
        let it = &awaited[rank][0];
        let place = fabric
            .name_place(*rank, it.place)
            .map(|it| format!(", posted at {it}"));
        let what = if it.is_receive {
            "a message from"
        } else {
            "a receive on"
        };
        format!(
            "\nRank {rank} needs {what} rank {}{}.",
            it.peer.unwrap_or_default(),
            place.unwrap_or_default()
        )
    };
    let steps: String = cycle.iter().take(MOST_LISTED).map(step).collect();
    Some(Finding::new(
        "hang",
        Blame::Unspecified,
        describe_cycle(&cycle) + &steps,
    ))
}

/// The account of a hung MPI job.
pub struct Account<'a> {
    layout: Option<&'static TagLayout>,
    operations: Vec<Operation<'a>>,
}

impl<'a> Account<'a> {
    pub fn new(job: &'a Job, unmatched: &'a [Unmatched]) -> Self {
        let memory = job.service.fabric.memory_ref();
        // MPI's own untagged receives are always posted.
        let tagged = unmatched.iter().filter(|it| it.tag.is_some());
        let operations = tagged
            .map(|it| Operation {
                it,
                site: memory.site(it.place),
            })
            .collect();
        Self {
            layout: memory.tag_layout,
            operations,
        }
    }

    /// The operations that a waiting call needs.
    fn awaited(&self, waiter: &Waiter) -> Vec<&Operation<'a>> {
        let (call, own) = (call_of(Some(&waiter.site)), self.operations.iter());
        let own = own.filter(|op| op.it.rank == waiter.rank);
        let mut found: Vec<_> = match is_completion(&waiter.site) {
            true => own
                .filter(|op| !op.it.is_complete && !call_of(op.site).contains("init"))
                .collect(),
            false => own.filter(|op| op.site == Some(&waiter.site)).collect(),
        };
        // A synchronous send has completed for the provider, and MPI awaits the answer to it.
        let only_sends = call.contains("send") && !call.contains("recv");
        found.retain(|op| match op.it.is_receive {
            true => !only_sends && (!op.it.is_complete || call.contains("probe")),
            false => only_sends || !op.it.is_complete,
        });
        found.sort_by_key(|op| op.it.is_complete);
        found
    }

    fn peer_of(&self, op: &Operation) -> Option<usize> {
        let envelope = op
            .it
            .tag
            .zip(self.layout)
            .map(|((tag, ignore), it)| it.decode(tag, ignore));
        let in_tag = envelope.filter(|it| it.comm == 0).and_then(|it| it.source);
        op.it.peer.or(in_tag.map(|rank| rank as usize))
    }

    /// ` with tag 7 on MPI_COMM_WORLD`, or nothing.
    fn envelope(&self, op: &Operation) -> String {
        let known = op
            .it
            .tag
            .zip(self.layout)
            .filter(|_| is_point_to_point(op.site));
        known.map_or_else(String::new, |((tag, ignore), it)| {
            format!(" with {}", it.decode(tag, ignore))
        })
    }

    /// What a waiter needs, to follow its place.
    fn need(&self, waiter: &Waiter) -> String {
        let awaited = self.awaited(waiter);
        let Some(op) = awaited.first() else {
            return String::new();
        };
        let peer = self
            .peer_of(op)
            .map_or("any rank".into(), |rank| format!("rank {rank}"));
        let envelope = self.envelope(op);
        let mut text = match (is_point_to_point(op.site), op.it.is_receive) {
            (false, _) => format!(" for {peer}"),
            (true, true) => format!(" for a message from {peer}{envelope}"),
            (true, false) => format!(" for {peer} to receive its message{envelope}"),
        };
        text.extend(
            op.site
                .filter(|it| **it != waiter.site)
                .map(|it| format!(", posted at {it}")),
        );
        if awaited.len() > 1 && is_completion(&waiter.site) {
            text += &format!(
                ", and has {}",
                counted(awaited.len() - 1, "more request", "more requests")
            );
        }
        text
    }

    /// A message that has reached a rank which waits for another.
    fn near_miss(&self, waiter: &Waiter) -> Option<String> {
        let wanted = *self
            .awaited(waiter)
            .first()
            .filter(|op| op.it.is_receive && is_point_to_point(op.site))?;
        let arrived = self
            .operations
            .iter()
            .filter(|op| !op.it.is_receive && op.it.peer == Some(waiter.rank));
        let op = (arrived.filter(|op| is_point_to_point(op.site)))
            .min_by_key(|op| Some(op.it.rank) != self.peer_of(wanted))?;
        Some(format!(
            " Rank {}'s message{}, sent at {}, has arrived and does not match.",
            op.it.rank,
            self.envelope(op),
            op.site?
        ))
    }

    fn paragraphs(&self, waiters: &[&Waiter]) -> Vec<String> {
        let mut groups = Vec::<(&Site, Vec<&Waiter>)>::new();
        for waiter in waiters {
            match groups.iter_mut().find(|(site, _)| **site == waiter.site) {
                Some((_, members)) => members.push(waiter),
                None => groups.push((&waiter.site, vec![waiter])),
            }
        }
        let alone = |it: &&Waiter| {
            let near_miss = self.near_miss(it).unwrap_or_default();
            format!(
                "Rank {} waits at {}{}.{near_miss}",
                it.rank,
                it.site,
                self.need(it)
            )
        };
        let describe = |(site, members): &(&Site, Vec<&Waiter>)| {
            let mut ranks: Vec<_> = members.iter().map(|it| it.rank).collect();
            ranks.sort_unstable();
            ranks.dedup();
            if ranks.len() < FEWEST_GROUPED {
                return members.iter().map(alone).collect();
            }
            let (first, mut text) = (
                members[0],
                format!("{} wait at {site}.", name_ranks(&ranks)),
            );
            let need = self.need(first);
            if !need.is_empty() {
                text += &format!(" Rank {} waits{need}.", first.rank);
            }
            vec![text + &self.near_miss(first).unwrap_or_default()]
        };
        let mut paragraphs: Vec<_> = groups.iter().take(MOST_LISTED).flat_map(describe).collect();
        let others: usize = groups.iter().skip(MOST_LISTED).map(|it| it.1.len()).sum();
        paragraphs.extend((others > 0).then(|| {
            format!(
                "{} not shown.",
                counted(others, "more wait is", "more waits are")
            )
        }));
        paragraphs
    }

    /// The rules by which sends wait for their receives.
    pub fn pacing_rules(&self) -> impl Iterator<Item = &str> {
        self.operations
            .iter()
            .filter_map(|op| op.it.rule.as_deref())
    }

    /// `others` are sentences about the ranks that are not inside MPI. The program is blamed only if
    /// the fabric `is_innocent`.
    pub fn finding(&self, waiters: &[Waiter], others: Vec<String>, is_innocent: bool) -> Finding {
        let mut needs = BTreeMap::<usize, Vec<usize>>::new();
        for waiter in waiters {
            let peers = self
                .awaited(waiter)
                .into_iter()
                .filter_map(|op| self.peer_of(op));
            needs.entry(waiter.rank).or_default().extend(peers);
        }
        let cycle = find_cycle(&needs)
            .filter(|_| is_innocent)
            .unwrap_or_default();
        // A collective mostly waits because of a rank that is elsewhere, so those come last.
        let mut waiters: Vec<_> = waiters.iter().collect();
        let is_collective = |it: &Waiter| !it.awaits_message();
        waiters.sort_by_key(|it| (is_collective(it), !cycle.contains(&it.rank)));
        let heading = (!cycle.is_empty()).then(|| describe_cycle(&cycle));
        let has_others = !others.is_empty();
        let lines: Vec<_> = heading
            .into_iter()
            .chain(self.paragraphs(&waiters))
            .chain(others)
            .collect();
        // If all ranks are in one collective, MPI itself may be at fault.
        let is_mismatch = has_others
            || waiters
                .iter()
                .any(|it| !is_collective(it) || it.site.call != waiters[0].site.call);
        let has_need = waiters.iter().any(|it| !self.awaited(it).is_empty());
        let blame = if is_innocent && is_mismatch && has_need {
            Blame::Program
        } else {
            Blame::Unspecified
        };
        let mut finding = Finding::new("hang", blame, lines.join("\n"));
        (finding.rank, finding.site) = (Some(waiters[0].rank), Some(waiters[0].site.to_string()));
        let waits_to_send = |it: &&&Waiter| {
            let first = self.awaited(it).first().copied();
            first.is_some_and(|op| {
                !op.it.is_receive && !op.it.is_complete && is_point_to_point(op.site)
            })
        };
        let senders = waiters
            .iter()
            .filter(|it| cycle.contains(&it.rank))
            .filter(waits_to_send);
        if !cycle.is_empty() && senders.count() == cycle.len() {
            finding.cause = Some("MPI lets a send wait until its receive is posted, and this provider makes a message of this size wait.".into());
            finding.advice =
                Some("Post the receive first with MPI_Irecv, or use MPI_Sendrecv.".into());
        }
        finding
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cycle_is_found_behind_the_ranks_that_wait_for_it() {
        let needs = |edges: &[(usize, &[usize])]| {
            edges
                .iter()
                .map(|(rank, peers)| (*rank, peers.to_vec()))
                .collect()
        };
        assert_eq!(
            find_cycle(&needs(&[(0, &[9, 1]), (1, &[2]), (2, &[3]), (3, &[1])])),
            Some(vec![1, 2, 3])
        );
        assert_eq!(find_cycle(&needs(&[(0, &[1]), (1, &[2]), (2, &[])])), None);
        let ring = describe_cycle(&Vec::from_iter(0..64));
        assert!(ring.ends_with(
            "64 ranks wait for each other in a cycle, 0 -> 1 -> 2 -> 3 -> ... -> 63 -> 0."
        ));
    }
}
