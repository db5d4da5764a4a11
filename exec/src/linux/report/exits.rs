//! The findings for processes that failed.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use muslin_sim::fabric::Place;
use muslin_text::counted;
use muslin_transport::{Blame, Finding};

use crate::linux::scheduler::{Job, Process};

/// How many programs or processes one report lists.
pub const MOST_LISTED: usize = 8;

/// Such as `signal 2 (SIGINT)`.
pub fn signal_name(signal: i32) -> String {
    ExitStatus::from_raw(signal)
        .to_string()
        .replace("signal: ", "signal ")
}

fn ending(status: ExitStatus) -> String {
    match status.signal() {
        Some(signal) => format!("was killed by {}", signal_name(signal)),
        None => format!("exited with status {}", status.code().unwrap_or(0)),
    }
}

pub fn title_of(process: &Process) -> String {
    match process.rank {
        Some(rank) => format!("Rank {rank} (`{}`)", process.name),
        None => format!("`{}`", process.name),
    }
}

fn failure_of(process: &Process) -> Option<ExitStatus> {
    process
        .status
        .filter(|status| !status.success() && !process.is_killed)
}

fn last_place(process: &Process) -> Option<Place> {
    process.crash.or(process.complaint.map(|(place, _)| place))
}

/// Whether a started program has failed.
pub fn has_failed(job: &Job) -> bool {
    job.programs
        .started
        .iter()
        .any(|(process, _)| failure_of(&job.table[*process]).is_some())
}

/// The finding for a process that has crashed inside a real provider.
fn explain_crash(job: &Job, process: &Process) -> Option<Finding> {
    let (place, stack) = process
        .crash
        .zip(process.provider_stack.as_ref())
        .filter(|_| !job.launch.is_modelled())?;
    let has_aborted = process.status.and_then(|it| it.signal()) == Some(libc::SIGABRT);
    let message = format!(
        "{} crashed inside libfabric. Its stack, innermost first:\n{}",
        title_of(process),
        stack.frames.join("\n")
    );
    let mut finding = Finding::new(
        "crash",
        if stack.is_deep || has_aborted {
            Blame::Provider
        } else {
            Blame::Unspecified
        },
        message,
    );
    (finding.rank, finding.site) = (process.rank, job.service.fabric.name_place(0, place));
    finding.advice = Some("A provider also crashes on a bad pointer or a closed object that it is given, so rule that out on sim:strict.".into());
    Some(finding)
}

/// The started programs and the ranks that failed, first to last. Ranks that ended alike, and are not
/// themselves started programs, share a finding.
pub fn explain(job: &Job) -> Vec<Finding> {
    let mut groups: Vec<(ExitStatus, &Process, usize)> = Vec::new();
    let ended = job.notes.ended.iter().map(|process| &job.table[*process]);
    for process in ended.filter(|it| it.rank.is_some() || it.parent.is_none()) {
        let is_alike = |it: &&mut (ExitStatus, &Process, usize)| {
            Some(it.0) == process.status && it.1.parent.and(process.parent).is_some()
        };
        match (failure_of(process), groups.iter_mut().find(is_alike)) {
            (Some(_), Some((_, first, others))) => {
                *others += 1;
                // A launcher ends all ranks alike, but the one that has complained is the cause.
                if last_place(first).is_none() && last_place(process).is_some() {
                    *first = process;
                }
            }
            (Some(status), None) => groups.push((status, process, 0)),
            (None, _) => {}
        }
    }
    let explain = |(status, process, others): (ExitStatus, &Process, usize)| {
        let mut message = format!("{} {}.", title_of(process), ending(status));
        if process.crash.is_none() && process.complaint.is_some() {
            message = format!(
                "{} printed an error, and {}.",
                title_of(process),
                ending(status)
            );
        }
        if process.parent.is_none() {
            message = format!(
                "Program {}, `{}`, {}.",
                process.program,
                job.programs.name(process.program),
                ending(status)
            );
            message.extend(process.rank.map(|rank| format!(" It was rank {rank}.")));
        } else if others > 0 {
            message += &format!(
                " {} the same way.",
                counted(others, "other rank ended", "other ranks ended")
            );
        }
        let mut finding = Finding::new("exit", Blame::Unspecified, message);
        finding.rank = process.rank;
        finding.site =
            last_place(process).and_then(|place| job.service.fabric.name_place(0, place));
        finding
    };
    let crashes = groups.iter().filter_map(|it| explain_crash(job, it.1));
    crashes
        .chain(groups.iter().copied().map(explain))
        .take(MOST_LISTED)
        .collect()
}
