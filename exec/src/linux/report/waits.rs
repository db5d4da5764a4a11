//! The findings for a job that got no further: which limit ended it, and where each thread waits.

use humantime::format_duration;
use muslin_text::{counted, name_ranks};
use muslin_transport::{Blame, Finding};

use super::deadlock::{Account, FEWEST_GROUPED, Waiter, explain_cycle};
use super::exits::{MOST_LISTED, signal_name, title_of};
use crate::linux::kernel::Blocker;
use crate::linux::scheduler::{End, Job, Reason};
use crate::linux::units::{ProcessId, ThreadId};

const RAISE_IDLE_LIMIT: &str = "If the program is meant to take so long, raise --idle-limit.";

fn activity(reason: Option<Reason>) -> String {
    let what = match reason {
        None | Some(Reason::Turn | Reason::Resume | Reason::Delay | Reason::Joining) => {
            return "runs".into();
        }
        Some(Reason::Fabric) => return "waits in a call of libfabric".into(),
        Some(Reason::Poll) => return "polls".into(),
        Some(Reason::Spin) => return "spins on memory".into(),
        Some(Reason::Native(number)) => return format!("waits in system call {number}"),
        Some(Reason::Kernel(Blocker::Sleep)) => return "sleeps".into(),
        Some(Reason::Kernel(Blocker::Futex)) => "for a lock or another thread",
        Some(Reason::Kernel(Blocker::Read)) => "to read from a socket or pipe",
        Some(Reason::Kernel(Blocker::Write)) => "to write to a socket or pipe",
        Some(Reason::Kernel(Blocker::Accept)) => "for a connection",
        Some(Reason::Kernel(Blocker::Descriptors)) => "on file descriptors",
        Some(Reason::Kernel(Blocker::Child) | Reason::Vfork) => "for a child",
        Some(Reason::Kernel(Blocker::Signal)) => "for a signal",
        Some(Reason::Kernel(Blocker::Input)) => "for standard input",
        Some(Reason::Kernel(Blocker::Outside)) => "for a process outside the job",
    };
    format!("waits {what}")
}

/// Such as `Thread 1 of rank 0 (`server`)`. A process with one thread is named alone.
fn title_of_thread(job: &Job, id: ThreadId) -> String {
    let (process, number) = (job.table.process_of(id), job.table[id].number);
    match process.threads.len() {
        1 if number == 0 => title_of(process),
        _ => format!(
            "Thread {number} of {}",
            title_of(process).replacen("Rank", "rank", 1)
        ),
    }
}

fn site_of(job: &mut Job, id: ThreadId) -> Option<String> {
    let place = job.place_of(id);
    job.service.fabric.name_place(0, place)
}

/// A sentence for each thread of a process that `is_listed`.
fn describe(
    job: &mut Job,
    process: ProcessId,
    is_listed: impl Fn(&Job, ThreadId) -> bool,
) -> Vec<String> {
    if job.table[process].is_stopped {
        return vec![format!("{} is stopped.", title_of(&job.table[process]))];
    }
    let mut threads = job.table[process].threads.clone();
    threads.retain(|id| is_listed(job, *id));
    let others = threads.len().saturating_sub(MOST_LISTED);
    let mut sentence = |id: &ThreadId| {
        let site = site_of(job, *id).filter(|_| job.rank_of(*id).is_some());
        let site = site.map_or_else(String::new, |site| format!(", at {site}"));
        format!(
            "{} {}{site}.",
            title_of_thread(job, *id),
            activity(job.table.reason_of(*id))
        )
    };
    let mut sentences: Vec<_> = threads
        .iter()
        .take(MOST_LISTED)
        .map(&mut sentence)
        .collect();
    sentences.extend(
        (others > 0).then(|| format!("It has {}.", counted(others, "more thread", "more threads"))),
    );
    sentences
}

/// What the main thread of each process does.
fn describe_mains(job: &mut Job, is_listed: impl Fn(&Job, ProcessId) -> bool) -> String {
    let mut processes = job.table.live_processes();
    processes.retain(|process| is_listed(job, *process));
    let is_main = |job: &Job, id| job.table.process_of(id).threads.first() == Some(&id);
    let sentences = processes
        .into_iter()
        .take(MOST_LISTED)
        .flat_map(|process| describe(job, process, is_main));
    sentences.collect::<Vec<_>>().join(" ")
}

/// Says which limit or signal ended the job, if one did.
pub fn explain_limit(job: &mut Job, end: &End) -> Option<Finding> {
    let limit = format_duration(job.launch.idle_limit);
    let (kind, message) = match *end {
        End::TimedOut => (
            "timeout",
            "The job was still going when its --timeout ran out.".into(),
        ),
        End::Interrupted(signal) => (
            "interrupted",
            format!(
                "The job was still going when {} ended it.",
                signal_name(signal)
            ),
        ),
        End::Idle => {
            let activity = match job.notes.input_reader.filter(|id| job.table.contains(*id)) {
                Some(id) => format!(
                    "`{}` waits for standard input.",
                    job.table.process_of(id).name
                ),
                None => describe_mains(job, |_, _| true),
            };
            (
                "idle-limit",
                format!("Nothing has advanced for {limit}. {activity}"),
            )
        }
        // Only a thread that does nothing but sleep might have gone on by itself.
        End::Overslept(Some(id))
            if job.table.reason_of(id) == Some(Reason::Kernel(Blocker::Sleep)) =>
        {
            let sleeps = counted(
                job.table[id].timeouts_since(job.watchdog.advances) as usize + 1,
                "time",
                "times",
            );
            let title = title_of_thread(job, id);
            (
                "idle-limit",
                format!(
                    "{title} has gone to sleep {sleeps}, and nothing advances within {limit} of virtual time."
                ),
            )
        }
        _ => return None,
    };
    let mut finding = Finding::new(kind, Blame::Unspecified, message);
    finding.advice = (kind == "idle-limit").then(|| RAISE_IDLE_LIMIT.into());
    if let End::Overslept(Some(id)) = *end {
        (finding.rank, finding.site) = (job.rank_of(id), site_of(job, id));
    }
    Some(finding)
}

/// Whether the model can say what a rank waits for.
fn waits_on_model(job: &Job, rank: usize) -> bool {
    let Some(process) = job.process_of_rank(rank).map(|it| &job.table[it]) else {
        return false;
    };
    let may_look_again = |id: &ThreadId| match job.table.wait_of(*id) {
        Some(wait) if wait.reason == Reason::Kernel(Blocker::Descriptors) => {
            job.service.has_wait_fds(rank) || wait.deadline.is_some()
        }
        Some(wait) => wait.deadline.is_some() || wait.reason == Reason::Fabric,
        None => true,
    };
    let spins = |id: &ThreadId| job.table.reason_of(*id) == Some(Reason::Spin);
    let uses_descriptors = job.service.has_wait_fds(rank) && !process.threads.is_empty();
    !job.launch.is_real
        && (job.service.is_waiting(rank) && process.threads.iter().any(may_look_again)
            || uses_descriptors
            || process.threads.iter().any(spins))
}

/// The threads that wait inside a call of MPI.
fn mpi_waiters(job: &mut Job) -> Vec<(ThreadId, Waiter)> {
    let mut waiters = Vec::new();
    for rank in 0..job.ranks.all.len() {
        let process = job
            .process_of_rank(rank)
            .filter(|it| job.table[*it].mpi.is_some());
        for id in process.map_or_else(Vec::new, |it| job.table[it].threads.clone()) {
            let place = job.place_of(id);
            let site = job.service.fabric.memory_ref().site(place);
            let site = site.filter(|it| it.call.is_some()).cloned();
            waiters.extend(site.map(|site| (id, Waiter { rank, site })));
        }
    }
    waiters
}

/// A paragraph for each rank, about its threads that are not `is_told`. Ranks that read alike share one.
fn describe_ranks(job: &mut Job, is_told: impl Fn(&Job, usize, ThreadId) -> bool) -> Vec<String> {
    let mut groups = Vec::<(String, Vec<(usize, String)>)>::new();
    for rank in 0..job.ranks.all.len() {
        let slot = &job.ranks.all[rank];
        let text = match (job.process_of_rank(rank), slot.process) {
            (Some(process), _) => {
                describe(job, process, |job, id| !is_told(job, rank, id)).join("\n")
            }
            (None, Some(_)) => format!("Rank {rank} (`{}`) has ended.", slot.name),
            (None, None) => format!("Rank {rank} has made no call of libfabric."),
        };
        let state = text.replace(&format!("ank {rank} "), "");
        match groups.iter_mut().find(|(known, _)| *known == state) {
            _ if text.is_empty() => {}
            Some((_, members)) => members.push((rank, text)),
            None => groups.push((state, vec![(rank, text)])),
        }
    }
    let paragraphs = groups.into_iter().flat_map(|(_, mut members)| {
        if members.len() >= FEWEST_GROUPED {
            let others: Vec<_> = members.drain(1..).map(|(rank, _)| rank).collect();
            members[0].1 += &format!(" {} are in the same state.", name_ranks(&others));
        }
        members.into_iter().map(|(_, text)| text)
    });
    paragraphs.take(MOST_LISTED).collect()
}

/// `findings` are the model's own.
fn explain_mpi_hang(
    job: &mut Job,
    waiters: Vec<(ThreadId, Waiter)>,
    mut findings: Vec<Finding>,
) -> Vec<Finding> {
    let (ids, waiters): (Vec<_>, Vec<_>) = waiters.into_iter().unzip();
    // MPI's own threads wait for as long as it runs.
    let others = describe_ranks(job, |job, _, id| {
        ids.contains(&id) || job.table[id].number > 0
    });
    let suspects = job.service.fabric.altered_receives();
    let unmatched = job.service.fabric.unmatched();
    let account = Account::new(job, &unmatched);
    let is_pacing = |rule: &String| account.pacing_rules().any(|it| it == rule);
    let is_innocent = job.launch.is_modelled()
        && job.service.fabric.is_settled()
        && suspects.is_empty()
        // A rank that has stopped polling in the middle of a transfer is stuck inside MPI itself.
        && (waiters.iter()).all(|it| !it.awaits_message() || waits_on_model(job, it.rank))
        && findings
            .iter()
            .all(|it| it.rule.as_ref().is_none_or(is_pacing));
    // What each rank has posted is MPI's business, unless a rule is involved.
    let is_of_adapter = |it: &Finding| job.launch.device.is_some() && it.kind != "hang";
    findings.retain(|it| !is_innocent && (it.rule.is_some() || is_of_adapter(it)));
    findings.push(account.finding(&waiters, others, is_innocent));
    findings.extend(suspects);
    findings
}

/// The threads whose waits `findings` explain. A call of verbs blocks in the kernel, on a descriptor or a lock.
fn blocked_in_verbs(job: &mut Job, findings: &[Finding]) -> Vec<ThreadId> {
    let ranks = (0..job.ranks.all.len()).filter(|_| job.launch.device.is_some());
    let processes = ranks.filter_map(|rank| job.process_of_rank(rank));
    let mut threads = Vec::from_iter(processes.flat_map(|it| job.table[it].threads.clone()));
    threads.retain(|id| {
        let (rank, site) = (job.rank_of(*id), site_of(job, *id));
        site.is_some()
            && findings
                .iter()
                .any(|it| it.kind == "hang" && (it.rank, &it.site) == (rank, &site))
    });
    threads
}

pub fn explain_hang(job: &mut Job) -> Vec<Finding> {
    let waiting: Vec<_> = (0..job.ranks.all.len())
        .filter(|rank| waits_on_model(job, *rank))
        .collect();
    let mut findings = job.service.explain_hang(waiting.iter().copied());
    let waiters = mpi_waiters(job);
    if !waiters.is_empty() {
        return explain_mpi_hang(job, waiters, findings);
    }
    findings.extend(explain_cycle(job, &waiting));
    let explained = blocked_in_verbs(job, &findings);
    // The model's own finding names the line of a rank's only call.
    let mut paragraphs = describe_ranks(job, |job, rank, id| {
        if explained.contains(&id) {
            return true;
        }
        let threads = job.table.process_of(id).threads.iter();
        let calls = threads.filter(|it| job.table[**it].request.is_some());
        waiting.contains(&rank) && job.table[id].request.is_some() && calls.count() == 1
    });
    if waiting.is_empty() {
        let others = describe_mains(job, |job, process| job.table[process].rank.is_none());
        paragraphs.extend((!others.is_empty()).then_some(others));
    }
    // Threads that wait for each other are more likely the cause than the entries that then never come.
    let processes = (job.ranks.all.iter())
        .filter_map(|it| Some(&job.table[it.process?].threads))
        .filter(|threads| threads.len() > 1);
    let is_locked = processes.flatten().any(|id| {
        matches!(
            job.table.reason_of(*id),
            Some(Reason::Kernel(Blocker::Futex) | Reason::Spin)
        )
    });
    if !paragraphs.is_empty() {
        let place = if is_locked { 0 } else { findings.len() };
        findings.insert(
            place,
            Finding::new("hang", Blame::Unspecified, paragraphs.join("\n")),
        );
    }
    findings
}
