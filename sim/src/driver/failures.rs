//! How a Rust rank failed or hung, as findings.

use std::any::Any;

use muslin_transport::{Awaited, Blame, Error, Finding, Outcome};
use rustc_hash::FxHashSet;

use super::heap::Heap;
use super::rank::{SPIN_CALLS, Unwind};
use super::world::World;
use crate::fabric::{Fabric, Place};

/// How a rank failed, and why.
pub(super) type Failure = (Outcome, Vec<Finding>);

pub(super) fn explain_hang(world: &World, is_unfinished: impl Fn(usize) -> bool) -> Vec<Finding> {
    let ranks = || {
        world
            .ranks
            .iter()
            .enumerate()
            .filter(|(rank, _)| is_unfinished(*rank))
    };
    let waits = ranks().flat_map(|(rank, state)| {
        state
            .waits
            .iter()
            .filter(|(awaited, _)| *awaited != Awaited::Clients)
            .map(move |(awaited, site)| (rank, *awaited, Place::Source(*site)))
    });
    let mut waits: Vec<_> = waits.collect();
    // A future that was polled twice in its last turn has named its wait twice.
    let mut seen = FxHashSet::default();
    waits.retain(|wait| seen.insert(*wait));
    let mut findings = world.fabric.explain_limit();
    if !findings.is_empty() {
        waits.retain(|(rank, awaited, _)| world.fabric.is_wait_worth_explaining(*rank, *awaited));
        findings.extend(world.fabric.explain_hang(&waits));
        return findings;
    }
    findings = world.fabric.explain_hang(&waits);
    // A server is meant to wait, so its clients' waits say more.
    findings.sort_by_key(|it| it.rank.is_some_and(|rank| world.servers.contains(rank)));
    if let Some((rank, _)) = ranks().find(|(_, state)| state.waits.is_empty()) {
        let message = format!(
            "Rank {rank} awaits a future that is not Muslin's. Ranks can wake each other only through the job."
        );
        findings.push(about(rank, Finding::new("hang", Blame::Program, message)));
    }
    findings
}

fn about(rank: usize, mut finding: Finding) -> Finding {
    finding.rank = Some(rank);
    finding
}

pub(super) fn failure_of(fabric: &Fabric<Heap>, rank: usize, error: &Error) -> Failure {
    let (outcome, kind) = match error {
        Error::Wrong(_) => (Outcome::Wrong, "wrong"),
        _ => (Outcome::Error, "error"),
    };
    let message = format!("Rank {rank}: {error}");
    let mut finding = about(rank, Finding::new(kind, Blame::Unspecified, message));
    finding.site = (error.site()).and_then(|site| fabric.name_place(rank, Place::Source(site)));
    let findings = match fabric.explain_error(rank, error) {
        None => vec![finding],
        // A refusal that blames the program is a finding of its own kind, under any driver.
        Some(cause) if cause.kind == "refused" => vec![finding, cause],
        Some(mut cause) => {
            cause.kind = finding.kind;
            vec![cause]
        }
    };
    (outcome, findings)
}

fn failure_of_unwind(fabric: &Fabric<Heap>, rank: usize, unwind: &Unwind) -> Vec<Finding> {
    let (kind, place, what, advice) = match *unwind {
        Unwind::Limit => return fabric.explain_limit(),
        Unwind::Spin(place) => (
            "spin",
            place,
            format!("made {SPIN_CALLS} calls in a row that changed nothing, and never awaited"),
            "Await `job.idle()` in every polling loop: virtual time moves only then.",
        ),
        Unwind::Blocked(site) => (
            "blocked",
            Place::Source(site),
            "blocks its thread on this future, with `block_on` or the like. All ranks share that thread, so none can run".into(),
            "Use `.await`: a rank is itself a future, which the simulator runs.",
        ),
    };
    let mut finding = about(
        rank,
        Finding::new(kind, Blame::Program, format!("Rank {rank} {what}.")),
    );
    (finding.site, finding.advice) = (fabric.name_place(rank, place), Some(advice.into()));
    vec![finding]
}

pub(super) fn failure_of_panic(
    fabric: &Fabric<Heap>,
    rank: usize,
    panic: &(dyn Any + Send),
) -> Failure {
    if let Some(unwind) = panic.downcast_ref() {
        return (Outcome::Hang, failure_of_unwind(fabric, rank, unwind));
    }
    let text = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(panic.downcast_ref::<&str>().copied());
    let message = format!("Rank {rank} panicked: {}", text.unwrap_or("no message"));
    (
        Outcome::Wrong,
        vec![about(
            rank,
            Finding::new("panic", Blame::Unspecified, message),
        )],
    )
}
