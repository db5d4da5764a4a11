//! A job on a real provider.
//!
//! Each rank runs on a thread of its own, beside a supervisor thread that talks to the job's one
//! hub. The hub relays exchanges, watches for hangs and writes the report. Rank and hub are joined
//! by a socket, so threads, child processes and other hosts differ only in how they get one.

mod child;
mod config;
mod crash;
mod executor;
mod findings;
#[cfg(any(test, fuzzing))]
mod fuzz;
mod hosts;
mod hub;
mod interrupt;
mod launcher;
mod link;
mod member;
mod processes;
mod published;
mod rank;
mod supervisor;
mod threads;
mod watchdog;

pub(crate) use config::Opened;
use config::{Config, LocalRank, Place, Program, Running, failure};
#[cfg(any(test, fuzzing))]
pub(crate) use fuzz::fuzz_links;
pub use interrupt::Interrupts;
pub(crate) use launcher::{launched_rank, launcher};
use muslin_transport::{Blame, Finding, Job, Report, Result};
pub(crate) use processes::is_child;
#[cfg(test)]
pub(crate) use rank::Rank;

use crate::fabric::{Quirk, Quirks};
use crate::settings::{Guards, Launch, MAX_RANKS, Settings};

pub(crate) fn run<'a, F>(
    opened: &Opened,
    settings: &Settings,
    launch: &Launch,
    program: &'a (impl Fn(Job) -> F + Sync),
) -> Report
where
    F: Future<Output = Result> + 'a,
{
    let config = &Config {
        opened: opened.clone(),
        settings: settings.clone(),
        launch: launch.clone(),
    };
    let program = |job| Box::pin(program(job)) as Running;
    processes::run_if_child(config, &program);
    let _interrupts = config.launch.stops_on_interrupt.then(Interrupts::catch);
    start(config, &program).unwrap_or_else(|cause| {
        if interrupt::is_pending(config) {
            return failure(config, interrupt::finding());
        }
        failure(config, Finding::new("launch", Blame::Unspecified, cause))
    })
}

fn start(config: &Config, program: Program) -> Result<Report, String> {
    let Config {
        settings, launch, ..
    } = config;
    if !(1..=MAX_RANKS).contains(&settings.ranks) {
        return Err(format!(
            "a real job has from 1 to {MAX_RANKS} ranks, not {}",
            settings.ranks
        ));
    }
    let name = config.opened.name();
    let quirks = Quirks::of(name, "", config.opened.version());
    if settings.bind.is_some() && quirks.has(Quirk::HasNoAddress) {
        return Err(format!("{name} has no address to bind"));
    }
    let has_children = launch.child_args.is_some() && launch.rendezvous.is_none();
    if settings.guards == Guards::OffInChildren && !has_children {
        return Err(
            "`unguarded_in_children` needs `processes`: it lets a provider corrupt a rank's memory"
                .into(),
        );
    }
    match (&launch.rendezvous, &launch.child_args) {
        (Some(rendezvous), _) => hosts::run(config, rendezvous, program),
        (None, Some(args)) => processes::run(config, args),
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
            let local =
                (0..settings.ranks).map(|rank| LocalRank::local(config, rank, Place::Thread));
            threads::run(config, local.collect(), Vec::new(), program)
        }
    }
}
