//! How a job ended, as a report.

mod bypass;
mod deadlock;
mod exits;
mod waits;

use muslin_sim::fabric::Death;
use muslin_sim::faults::Journal;
use muslin_text::name_ranks;
use muslin_transport::{Blame, Finding, Outcome, Report};

use super::process_settings::{self, interruption};
use super::scheduler::{End, Job, kill_all};
use crate::Error;

pub fn conclude(mut job: Job, end: End) -> Result<(Report, Journal), Error> {
    // Ctrl-C reaches the programs too, and their deaths may be seen first.
    let end = interruption()
        .filter(|_| job.debugger.is_none())
        .map_or(end, End::Interrupted);
    let (outcome, findings) = judge(&mut job, &end);
    kill_all(&mut job);
    if let End::Failed(error) = end {
        return Err(error);
    }
    let mut report = assemble(&job, outcome, findings)?;
    let mut journal = job.service.fabric.close_journal(&mut report);
    for (point, (what, place)) in &job.notes.switches {
        let site = job.service.fabric.name_place(point.0 as usize, *place);
        journal.switch_sites.insert(
            *point,
            site.map_or(what.clone(), |site| format!("{what} ({site})")),
        );
    }
    match end {
        End::Interrupted(signal) => Err(Error::Interrupted {
            signal,
            run: Box::new((report, journal)),
        }),
        _ => Ok((report, journal)),
    }
}

/// The outcome and the launcher's own findings. The job's threads must still be there.
fn judge(job: &mut Job, end: &End) -> (Outcome, Vec<Finding>) {
    let has_failed = exits::has_failed(job);
    let unless_failed = |outcome| if has_failed { Outcome::Error } else { outcome };
    let mut findings = if has_failed || !matches!(end, End::Finished) {
        exits::explain(job)
    } else {
        Vec::new()
    };
    findings.extend(waits::explain_limit(job, end));
    let outcome = match *end {
        End::Finished if has_failed => {
            findings.extend(job.service.take_stall());
            Outcome::Error
        }
        End::Finished => Outcome::Ok,
        End::TimedOut | End::Interrupted(_) | End::Idle if !job.watchdog.seems_hung() => {
            unless_failed(Outcome::Stopped)
        }
        End::Hung | End::Overslept(_) | End::TimedOut | End::Interrupted(_) | End::Idle => {
            findings.extend(waits::explain_hang(job));
            unless_failed(Outcome::Hang)
        }
        End::Died if job.service.death() == Some(Death::Hang) => Outcome::Hang,
        End::Died | End::Failed(_) => Outcome::Error,
        End::MailboxCorrupted(process) => {
            let process = &job.table[process];
            let message = format!(
                "`{}` overwrote the memory through which it calls the provider, as a stray pointer would.",
                process.name
            );
            let mut finding = Finding::new("memory-corruption", Blame::Program, message);
            finding.rank = process.rank;
            findings.push(finding);
            Outcome::Error
        }
    };
    (outcome, findings)
}

/// Makes one finding of each run of failed calls that differ only in their rank.
fn merge_ranks(findings: Vec<Finding>) -> Vec<Finding> {
    let likeness = |it: &Finding| {
        let rest = it.message.strip_prefix(&format!("Rank {}'s ", it.rank?))?;
        (it.kind == "failed-call").then(|| (rest.to_owned(), it.site.clone()))
    };
    let groups = findings.chunk_by(|a, b| likeness(a).is_some() && likeness(a) == likeness(b));
    let merge = |group: &[Finding]| match group {
        [first, others @ ..] if group.len() >= deadlock::FEWEST_GROUPED => {
            let mut merged = first.clone();
            let ranks = Vec::from_iter(others.iter().filter_map(|it| it.rank));
            merged.message += &format!(" {} met the same.", name_ranks(&ranks));
            vec![merged]
        }
        _ => group.to_vec(),
    };
    groups.flat_map(merge).collect()
}

fn assemble(job: &Job, mut outcome: Outcome, mut findings: Vec<Finding>) -> Result<Report, Error> {
    if let Some(causes) = job.service.explain_no_endpoint() {
        findings.splice(..0, causes);
        if outcome != Outcome::Stopped {
            outcome = Outcome::Error;
        }
    }
    let poisoned = job.service.fabric.memory_ref().explain_poisoned_accesses();
    if !poisoned.is_empty() && outcome == Outcome::Ok {
        outcome = Outcome::Error;
    }
    findings.splice(..0, poisoned);
    findings.extend(bypass::explain(job));
    if findings.iter().any(|it| it.rank.is_some()) {
        findings.extend(bypass::explain_numbers(job));
    }
    // A stopped run has no failure for a rule to be the cause of.
    let mut report = job.service.report(
        if outcome == Outcome::Stopped {
            Outcome::Ok
        } else {
            outcome
        },
        findings,
    );
    report.outcome = outcome;
    // A utility provider repeats the program's fi_getinfo, and fails in the same way.
    report.findings.dedup();
    report.findings = merge_ranks(std::mem::take(&mut report.findings));
    // Only now is the number of ranks known, and a job that failed may have been cut short.
    if let Err(mistake) = job.launch.check_ranks(job.ranks.all.len()) {
        if outcome == Outcome::Ok {
            return Err(Error::Usage(mistake));
        }
        report.findings.push(Finding::new(
            "fault-unused",
            Blame::Unspecified,
            format!("The {mistake}."),
        ));
    }
    if !job.notes.uncontrolled.is_empty() {
        let reasons: Vec<_> = job
            .notes
            .uncontrolled
            .iter()
            .take(exits::MOST_LISTED)
            .map(String::as_str)
            .collect();
        let message = format!(
            "This seed may not give this run again: {}.",
            reasons.join("; ")
        );
        report
            .findings
            .push(Finding::new("not-replayable", Blame::Unspecified, message));
    }
    let real = process_settings::left_real();
    if !real.is_empty() {
        report.observe("left_real", real.join(", "));
    }
    Ok(report)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_whose_calls_fail_alike_share_a_finding() {
        let failure = |(rank, call)| {
            let message = format!("Rank {rank}'s {call} failed.");
            let mut finding = Finding::new("failed-call", Blame::Unspecified, message);
            finding.rank = Some(rank);
            finding
        };
        let calls = ["fi_enable", "fi_enable", "fi_enable", "fi_close"]
            .into_iter()
            .enumerate();
        let merged = merge_ranks(calls.map(failure).collect());
        assert_eq!(
            Vec::from_iter(merged.iter().map(|it| &it.message)),
            [
                "Rank 0's fi_enable failed. Ranks 1, 2 met the same.",
                "Rank 3's fi_close failed."
            ]
        );
    }
}
