//! The findings for MPI payload that went between hosts without the fabric, and for rank numbers
//! that are not MPI's.

use std::collections::{BTreeMap, BTreeSet};

use muslin_sim::fabric::Place;
use muslin_text::{counted, name_ranks};
use muslin_transport::{Blame, Finding};

use crate::linux::kernel::Channel;
use crate::linux::scheduler::Job;
use crate::linux::units::ProcessId;

/// All uses of one kind of channel between hosts.
#[derive(Default)]
struct Bypass {
    ranks: BTreeSet<usize>,
    bytes: u64,
    /// The first place of each user.
    places: Vec<Place>,
}

pub fn explain(job: &Job) -> Vec<Finding> {
    let rank_of = |(process, _): &(ProcessId, Place)| Some(job.table[*process].mpi?.rank);
    let mut kinds = BTreeMap::<&str, Bypass>::new();
    for (channel, usage) in job
        .side_channels
        .channels
        .iter()
        .filter(|(_, it)| !it.is_exempt)
    {
        let ranks: BTreeSet<_> = usage.users.iter().filter_map(rank_of).collect();
        let hosts: BTreeSet<_> = ranks
            .iter()
            .map(|rank| rank / job.launch.ranks_per_host)
            .collect();
        let kind = match channel {
            Channel::Tcp(_) => "TCP sockets",
            Channel::Memory { .. } => "shared memory",
            Channel::Process(_) => "direct copies between processes",
        };
        if hosts.len() > 1 {
            let it = kinds.entry(kind).or_default();
            it.ranks.extend(ranks);
            it.bytes += usage.bytes;
            it.places
                .extend(usage.users.iter().map(|(_, place)| *place));
        }
    }
    kinds
        .into_iter()
        .map(|(kind, it)| finding(job, kind, it))
        .collect()
}

fn finding(job: &Job, kind: &str, it: Bypass) -> Finding {
    let memory = job.service.fabric.memory_ref();
    let site = it
        .places
        .iter()
        .filter_map(|place| memory.site(*place))
        .find(|it| it.call.is_some());
    let call = site.and_then(|it| it.call.as_deref()).unwrap_or_default();
    let is_window = [
        "MPI_Win",
        "MPI_Put",
        "MPI_Get",
        "MPI_Rput",
        "MPI_Rget",
        "MPI_Fetch",
        "MPI_Compare",
    ]
    .iter()
    .any(|it| call.starts_with(it))
        || call.ends_with("ccumulate");
    let amount = match it.bytes {
        0 => String::new(),
        bytes => format!(
            ", which carried {}",
            counted(bytes as usize, "byte", "bytes")
        ),
    };
    let message = format!(
        "{} are on different hosts, and {} used {kind}{amount}. That traffic bypassed the fabric, so {} did not test it.",
        name_ranks(&Vec::from_iter(it.ranks)),
        if is_window { "their windows" } else { "they" },
        job.launch.target(),
    );
    let mut finding = Finding::new("bypass", Blame::Unspecified, message);
    finding.site = site.map(ToString::to_string);
    finding.advice = Some(match is_window {
        true => "This MPI does not put windows on this provider. To test them, use another model or another MPI.",
        false => "Leave out any setting of yours that picks MPI's transport.",
    }.into());
    finding
}

/// Says which ranks of the report are MPI's, where the numbers differ.
pub fn explain_numbers(job: &Job) -> impl Iterator<Item = Finding> {
    let shifted = job.ranks.worlds.iter().filter(|it| it.ranks.start > 0);
    shifted.take(super::exits::MOST_LISTED).map(|it| {
        let message = format!(
            "Other processes took the first numbers, so in this report {}'s {} are {}.",
            it.launcher,
            name_ranks(&Vec::from_iter(0..it.ranks.len())).to_lowercase(),
            name_ranks(&Vec::from_iter(it.ranks.clone())).to_lowercase(),
        );
        Finding::new("rank-numbers", Blame::Unspecified, message)
    })
}
