//! A job on a real provider.
//!
//! Each rank runs on a thread of its own, beside a courier that speaks for it to the job's one hub.
//! The hub relays exchanges, watches for hangs and writes the report. Rank and hub are joined by a
//! socket, so threads, child processes and other hosts differ only in how they get one.

mod account;
mod courier;
mod crash;
mod executor;
mod hosts;
mod hub;
#[cfg(any(test, fuzzing))]
mod impostor;
mod interrupt;
mod launcher;
mod link;
mod member;
mod processes;
mod rank;
mod watchdog;

use std::net::{IpAddr, Ipv4Addr};
use std::thread;

use muslin_transport::{Blame, Finding, Hints, Info, Job, Outcome, Report, Result, Version};

pub use interrupt::Interrupts;
pub(crate) use launcher::{launched_rank, launcher};
pub(crate) use processes::is_child;
#[cfg(test)]
pub(crate) use rank::Rank;

use crate::fabric::{Device, Library, Provider, Quirk, Quirks};
use crate::settings::{Guards, MAX_RANKS, Settings};
use crate::{Libfabric, LibfabricError};
use hub::Hub;
use link::Link;
use member::{Member, Place};

/// The library and one of its providers.
#[derive(Clone)]
pub(crate) struct Opened {
    library: &'static Library,
    provider: Provider,
}

impl Opened {
    pub fn new(provider: &str) -> Result<Self, LibfabricError> {
        let library = Library::get()?;
        let provider = Provider::find(library, provider)?;
        Ok(Self { library, provider })
    }

    pub fn version(&self) -> Version {
        self.library.version
    }

    pub fn get_info(&self, settings: &Settings, hints: &Hints) -> Result<Info> {
        self.device(settings, Ipv4Addr::LOCALHOST.into())
            .offer(hints)
    }

    fn device(&self, settings: &Settings, preferred_ip: IpAddr) -> Device {
        Device {
            library: self.library,
            provider: self.provider.clone(),
            fabric: settings.fabric.clone(),
            domain: settings.domain.clone(),
            bind: settings.bind.clone(),
            preferred_ip,
        }
    }

    pub fn name(&self) -> &str {
        &self.provider.name
    }
}

impl std::fmt::Debug for Opened {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} of libfabric {}", self.name(), self.version())
    }
}

type Running<'a> = std::pin::Pin<Box<dyn Future<Output = Result> + 'a>>;
type Program<'a> = &'a (dyn Fn(Job) -> Running<'a> + Sync);

/// One rank's part in a job.
struct Seat<'a> {
    runner: &'a Libfabric,
    rank: usize,
    /// Where the rank is, as the hub sees it.
    place: Place,
    /// The address by which the other ranks reach this one.
    ip: IpAddr,
}

impl<'a> Seat<'a> {
    fn local(runner: &'a Libfabric, rank: usize, place: Place) -> Self {
        Self {
            runner,
            rank,
            place,
            ip: Ipv4Addr::LOCALHOST.into(),
        }
    }

    fn settings(&self) -> &Settings {
        &self.runner.settings
    }
}

pub(crate) fn run<'a, F>(runner: &Libfabric, program: &'a (impl Fn(Job) -> F + Sync)) -> Report
where
    F: Future<Output = Result> + 'a,
{
    let program = |job| Box::pin(program(job)) as Running;
    processes::play_if_child(runner, &program);
    let _interrupts = runner.launch.stops_on_interrupt.then(Interrupts::catch);
    start(runner, &program).unwrap_or_else(|cause| {
        if interrupt::has_come(runner) {
            return failure(runner, interrupt::finding());
        }
        failure(runner, Finding::new("launch", Blame::Unspecified, cause))
    })
}

fn start(runner: &Libfabric, program: Program) -> Result<Report, String> {
    let Libfabric {
        settings, launch, ..
    } = runner;
    if !(1..=MAX_RANKS).contains(&settings.ranks) {
        return Err(format!(
            "a real job has from 1 to {MAX_RANKS} ranks, not {}",
            settings.ranks
        ));
    }
    let name = runner.opened.name();
    let quirks = Quirks::of(name, "", runner.version());
    if settings.bind.is_some() && quirks.has(Quirk::HasNoAddress) {
        return Err(format!("{name} has no address to bind"));
    }
    let has_children = launch.child_args.is_some() && launch.meeting.is_none();
    if settings.guards == Guards::OffInChildren && !has_children {
        return Err(
            "`sacrificial` needs `processes`: it lets a provider corrupt a rank's memory".into(),
        );
    }
    match (&launch.meeting, &launch.child_args) {
        (Some(meeting), _) => hosts::run(runner, meeting, program),
        (None, Some(args)) => processes::run(runner, args),
        (None, None)
            if settings.ranks > 1
                && settings.guards == Guards::On
                && quirks.has(Quirk::NeedsProcessPerRank) =>
        {
            Err(format!(
                "{name} crashes if two ranks share a process; use `processes`"
            ))
        }
        (None, None) => {
            let seats = (0..settings.ranks).map(|rank| Seat::local(runner, rank, Place::Thread));
            host(runner, seats.collect(), Vec::new(), program)
        }
    }
}

/// Runs the hub, with `seats` as its first ranks, on threads, and `others` after them.
fn host(
    runner: &Libfabric,
    seats: Vec<Seat>,
    others: Vec<Member>,
    program: Program,
) -> Result<Report, String> {
    thread::scope(|scope| {
        let mut members = Vec::new();
        for seat in seats {
            let cannot_start = |error| format!("cannot start rank {}: {error}", members.len());
            let (near, far) = Link::pair().map_err(cannot_start)?;
            thread::Builder::new()
                .spawn_scoped(scope, move || courier::attend(&seat, far, program))
                .map_err(cannot_start)?;
            members.push(Member::new(near, Place::Thread, None));
        }
        members.extend(others);
        Hub::run(runner, members)
    })
}

fn failure(runner: &Libfabric, finding: Finding) -> Report {
    let mut report = Report::new(runner.target(), runner.settings.seed, Outcome::Error);
    report.findings.push(finding);
    report
}

fn finding_of(rank: usize, kind: &str, blame: Blame, what: impl std::fmt::Display) -> Finding {
    let mut finding = Finding::new(kind, blame, format!("rank {rank} {what}"));
    finding.rank = Some(rank);
    finding
}
