//! Ranks as threads of this process.

use std::thread;

use muslin_transport::{Report, Result};

use super::config::{Config, LocalRank, Place, Program};
use super::hub::Hub;
use super::link::Link;
use super::member::Member;
use super::supervisor;

/// Runs the hub. The first ranks are `locals`, which it starts as threads, and the rest are
/// `others`.
pub(super) fn run(
    config: &Config,
    locals: Vec<LocalRank>,
    others: Vec<Member>,
    program: Program,
) -> Result<Report, String> {
    thread::scope(|scope| {
        let mut members = Vec::new();
        for local in locals {
            let cannot_start = |error| format!("cannot start rank {}: {error}", members.len());
            let (near, far) = Link::pair().map_err(cannot_start)?;
            thread::Builder::new()
                .spawn_scoped(scope, move || supervisor::run_rank(&local, far, program))
                .map_err(cannot_start)?;
            members.push(Member::new(near, Place::Thread, None));
        }
        members.extend(others);
        Hub::run(config, members)
    })
}
