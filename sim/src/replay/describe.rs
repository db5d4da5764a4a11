//! Describes a failure's causes and result in sentences.

use muslin_models::units::Picos;
use muslin_transport::Report;

use crate::fabric::Time;
use crate::faults::{Cause, Journal, Kind, Stage, Step, Trigger};

/// `rank 1's operation 5 (fi_send to rank 0, src/main.rs:40)`
pub(super) fn operation(rank: u32, number: u64, step: Option<&Step>) -> String {
    let details = step.map_or_else(String::new, |step| {
        let peer = step.peer.map(|peer| format!(" to rank {peer}"));
        let site = step.site.as_ref().map(|site| format!(", {site}"));
        let (peer, site) = (peer.unwrap_or_default(), site.unwrap_or_default());
        format!(" ({}{peer}{site})", step.call)
    });
    format!("rank {rank}'s operation {number}{details}")
}

/// A time, to the nanosecond.
pub(super) fn rounded(time: Time) -> Picos {
    Picos(time / 1000 * 1000)
}

/// One cause, as a sentence.
pub(super) fn cause(cause: &Cause, time: Time, journal: &Journal) -> String {
    let rank = cause.rank;
    let named = |number| operation(rank, number, journal.step(rank, number));
    let what = match cause.trigger {
        Trigger::At(_) => of_rank(cause),
        Trigger::Barrier(number) => {
            format!(
                "on leaving barrier or exchange {number}, {}",
                of_rank(cause)
            )
        }
        Trigger::Thread(point) => {
            let site = journal.switch_sites.get(&(rank, point));
            format!(
                "thread {} of rank {rank} is held up for {}{}",
                point.thread,
                Picos(cause.duration),
                site.map_or_else(String::new, |site| format!(" {site}"))
            )
        }
        Trigger::Operation(number, Stage::Wait) => {
            format!("after {}, {}", named(number), of_rank(cause))
        }
        Trigger::Operation(number, stage) => {
            let part = match stage {
                Stage::Ack => "the acknowledgement of ",
                Stage::Fetch => "the request for the data of ",
                Stage::Data => "the data of ",
                Stage::Entry => "the completion of ",
                Stage::TargetEntry => "the target's completion for ",
                Stage::Post | Stage::Wait => "",
            };
            let is_verbs = journal
                .step(rank, number)
                .is_some_and(|it| it.call.starts_with("ibv_"));
            format!("{part}{} {}", named(number), of_operation(cause, is_verbs))
        }
    };
    format!("At {}, {what}.", rounded(time))
}

fn of_rank(cause: &Cause) -> String {
    let (rank, duration) = (cause.rank, Picos(cause.duration));
    let others = (cause.peer).map_or("all others".to_owned(), |peer| format!("rank {peer}"));
    match cause.kind {
        Kind::Death => format!("rank {rank} dies"),
        Kind::Restart => format!("rank {rank} dies, and starts again {duration} later"),
        Kind::Partition => format!("rank {rank} is cut off from {others} for {duration}"),
        Kind::LinkDown => format!("rank {rank}'s link is down for {duration}"),
        Kind::Pause => format!("rank {rank} pauses for {duration}"),
        _ => format!("rank {rank} does not run for {duration}"),
    }
}

fn of_operation(cause: &Cause, is_verbs: bool) -> String {
    let error = if is_verbs {
        "IBV_WC_GENERAL_ERR".into()
    } else {
        cause.error().to_string()
    };
    match cause.kind {
        Kind::LostCompletion | Kind::LostMessage => "is lost".into(),
        Kind::DoubledCompletion => "is written twice".into(),
        Kind::FailedCompletion => format!("reports {error}, although the data moved"),
        Kind::FailedOperation => format!("fails with {error}"),
        Kind::DroppedSource => "has no source".into(),
        Kind::Eagain => "gets FI_EAGAIN".into(),
        Kind::BrokenConnection => "is posted as its connection breaks".into(),
        _ => format!("is {} late", Picos(cause.duration)),
    }
}

/// How a run failed.
pub(super) fn ending(report: &Report) -> String {
    match report.findings.first() {
        Some(finding) => format!("{} ({})", finding.message.trim_end(), report.outcome),
        None => format!("{}.", report.outcome),
    }
}
