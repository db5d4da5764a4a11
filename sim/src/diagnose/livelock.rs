//! Explaining a run that was ended at one of its limits.

use muslin_models::units::Picos;
use muslin_text::counted;
use muslin_transport::{Awaited, Finding};

use super::words::finding;
use crate::base::Time;
use crate::history::{Loop, Reached, TIMER};
use crate::parts::Parts;

const MOST_LOOPS: usize = 4;

/// Whether a rank's wait is worth explaining once a livelock has ended the run.
pub fn is_wait_worth_explaining(p: &Parts, rank: usize, awaited: Awaited) -> bool {
    let keeps_posting = p
        .history
        .limiter
        .loops()
        .iter()
        .any(|(it, _)| it.rank == rank && it.call != TIMER);
    let is_receive = |context| {
        p.ledger
            .receives()
            .any(|(_, it)| (it.origin.rank(), it.origin.context) == (rank, Some(context)))
    };
    match awaited {
        Awaited::Time(_) => false,
        Awaited::Completion(_, context) => !keeps_posting || is_receive(context),
        _ => !keeps_posting,
    }
}

pub fn explain_limit(p: &Parts) -> Vec<Finding> {
    let Some(reached) = p.history.limiter.reached() else {
        return Vec::new();
    };
    let seconds = |time: Time| Picos(time / 10_u64.pow(9) * 10_u64.pow(9));
    let timers = |count| counted(count as usize, "timer", "timers");
    let why = match reached {
        Reached::Operations(most) => {
            format!("The job has posted more than its limit of {most} operations")
        }
        Reached::OperationsWithoutDelivery(count) => format!(
            "In the job's last {count} operations no message was received, no memory changed and no fetch gave a new value"
        ),
        Reached::Timers(count, time) => format!(
            "The job has started {} in {} of virtual time, and has not ended",
            timers(count),
            seconds(time)
        ),
        Reached::TimersWithoutDelivery(count, time) => format!(
            "Nothing was delivered in the last {} of virtual time, in which the job started {}",
            seconds(time),
            timers(count)
        ),
    };
    let mut loops = p.history.limiter.loops().to_vec();
    loops.sort_by_key(|(call, count)| (std::cmp::Reverse(*count), call.rank));
    let mut findings: Vec<Finding> = Vec::new();
    for (Loop { rank, call, place }, _) in loops {
        let finding = finding(
            p,
            "livelock",
            None,
            format!("Rank {rank} keeps starting {call}."),
            (rank, place),
        );
        if findings.len() < MOST_LOOPS && findings.iter().all(|it| it.site != finding.site) {
            findings.push(finding);
        }
    }
    if let Some(first) = findings.first_mut() {
        first.message += &format!(" {why}.");
        let advice = match reached {
            Reached::TimersWithoutDelivery(..) => {
                "If the job is only slow, raise its `hang_after`."
            }
            _ => "If the job is only long, raise `max_operations`, or --max-operations for exec.",
        };
        first.advice = Some(advice.into());
    }
    findings
}
