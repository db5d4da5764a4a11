//! How a job ended, as a report.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use muslin_sim::fabric::Death;
use muslin_sim::faults::Journal;
use muslin_text::counted;
use muslin_transport::{Blame, Finding, Outcome, Report};

use super::caller::{Client, State};
use super::job::{End, Job};
use super::os::Pid;
use super::process_settings::interruption;
use super::task::{Exemption, Task, ThreadState};
use super::threads::name_of;
use crate::Error;

/// How many programs or processes one report lists.
pub const MOST_LISTED: usize = 8;
const AT_REST_WORTH_TELLING: Duration = Duration::from_secs(2);

/// The reasons why this run may not be repeatable.
#[derive(Default)]
pub struct Notes {
    reasons: BTreeSet<String>,
    threaded: BTreeSet<usize>,
}

impl Notes {
    pub fn unreplayable(&mut self, why: String) {
        if self.reasons.len() < MOST_LISTED {
            self.reasons.insert(why);
        }
    }

    pub fn threaded(&mut self, rank: usize) {
        if self.threaded.insert(rank) {
            self.unreplayable(format!(
                "more than one thread of rank {rank} called libfabric"
            ));
        }
    }

    fn finding(&self) -> Option<Finding> {
        let reasons: Vec<_> = self.reasons.iter().map(String::as_str).collect();
        let message = format!(
            "This seed may not give this run again: {}.",
            reasons.join("; ")
        );
        (!reasons.is_empty()).then(|| Finding::new("not-replayable", Blame::Unspecified, message))
    }
}

fn ending(status: ExitStatus) -> String {
    match (status.code(), status.signal()) {
        (Some(code), _) => format!("exited with status {code}"),
        _ => format!("was killed by {status}").replace("signal: ", "signal "),
    }
}

pub fn title_of(client: &Client) -> String {
    match client.rank {
        Some(rank) => format!("Rank {rank} (`{}`)", client.name),
        None => format!("`{}`", client.name),
    }
}

/// What a thread does, if it is no rank that waits on a queue.
pub fn describe_activity(task: &Task) -> String {
    let call = match task.activity {
        _ if task.exemption == Some(Exemption::Spins) => {
            return "spins without calling libfabric".into();
        }
        _ if task.is_held => return "waits for its turn in the simulator".into(),
        ThreadState::Stopped | ThreadState::Debugged => return "is stopped".into(),
        ThreadState::Sleeping => return "sleeps".into(),
        ThreadState::Working | ThreadState::Gone => return "runs".into(),
        ThreadState::Blocked(call) => call,
    };
    let what = match call {
        libc::SYS_read | libc::SYS_readv | libc::SYS_recvfrom | libc::SYS_recvmsg => {
            "reading a socket or pipe"
        }
        libc::SYS_write | libc::SYS_writev | libc::SYS_sendto | libc::SYS_sendmsg => {
            "writing to a socket or pipe"
        }
        libc::SYS_accept | libc::SYS_accept4 => "for a connection",
        libc::SYS_wait4 | libc::SYS_waitid => "for a child",
        libc::SYS_futex => "for a lock or another thread",
        libc::SYS_ppoll | libc::SYS_pselect6 | libc::SYS_epoll_pwait => "on file descriptors",
        #[cfg(target_arch = "x86_64")]
        libc::SYS_poll | libc::SYS_select | libc::SYS_epoll_wait => "on file descriptors",
        #[cfg(target_arch = "x86_64")]
        libc::SYS_pause => "for a signal",
        libc::SYS_rt_sigsuspend | libc::SYS_rt_sigtimedwait => "for a signal",
        _ => return format!("waits outside libfabric, in system call {call}"),
    };
    format!("waits outside libfabric, {what}")
}

impl Job<'_> {
    pub fn conclude(mut self, end: End) -> Result<(Report, Journal), Error> {
        self.reap();
        self.check_clients();
        // Ctrl-C reaches the programs too, and their deaths may be seen first.
        let end = interruption().map_or(end, End::Interrupted);
        let signal = if let End::Interrupted(signal) = end {
            Some(signal)
        } else {
            None
        };
        let mut findings = self.explain_exits();
        let has_failed = !findings.is_empty();
        let unless_failed = |outcome| if has_failed { Outcome::Error } else { outcome };
        if has_failed || !matches!(end, End::Finished) {
            findings.splice(..0, self.explain_lost_ranks());
        }
        findings.extend(self.explain_limit(&end));
        let mut outcome = match end {
            End::Failed(error) => return Err(error),
            End::Finished if has_failed => {
                findings.extend(self.service.take_stall());
                Outcome::Error
            }
            End::Finished => Outcome::Ok,
            End::TimedOut | End::Interrupted(_) | End::Idle if !self.seems_hung() => {
                // A process that sleeps may be holding the rest of the job.
                if !matches!(end, End::Idle) && self.watchdog.at_rest >= AT_REST_WORTH_TELLING {
                    let message = self.describe_threads().join(" ");
                    findings.push(Finding::new("waiting", Blame::Unspecified, message));
                }
                unless_failed(Outcome::Stopped)
            }
            End::Hung
            | End::Overslept(_)
            | End::Retried(_)
            | End::TimedOut
            | End::Interrupted(_)
            | End::Idle => {
                findings.extend(self.explain_hang());
                unless_failed(Outcome::Hang)
            }
            End::Died if self.service.death() == Some(Death::Hang) => Outcome::Hang,
            End::Died => Outcome::Error,
            End::MailboxCorrupted(client) => {
                let client = &self.clients[client];
                let message = format!(
                    "`{}` overwrote the memory through which it calls the provider, as a stray pointer would.",
                    client.name
                );
                let mut finding = Finding::new("memory-corruption", Blame::Program, message);
                finding.rank = client.rank;
                findings.push(finding);
                Outcome::Error
            }
        };
        self.threads.kill_all();
        if let Some(causes) = self.service.explain_no_endpoint() {
            findings.splice(..0, causes);
            if outcome != Outcome::Stopped {
                outcome = Outcome::Error;
            }
        }
        // A stopped run has no failure for a rule to be the cause of.
        let judged_as = if outcome == Outcome::Stopped {
            Outcome::Ok
        } else {
            outcome
        };
        let mut report = self.service.report(judged_as, findings);
        report.outcome = outcome;
        // A utility provider repeats the program's fi_getinfo, and fails in the same way.
        report.findings.dedup();
        // Only now is the number of ranks known, and a job that failed may have been cut short.
        if let Err(mistake) = self.launch.check_faults(self.service.rank_count()) {
            if outcome == Outcome::Ok {
                return Err(Error::Usage(mistake.to_string()));
            }
            let message = format!("The {mistake}.");
            let finding = Finding::new("fault-unused", Blame::Unspecified, message);
            report.findings.push(finding);
        }
        report.findings.extend(self.notes.finding());
        let journal = self.service.fabric.close_journal(&mut report);
        match signal {
            Some(signal) => Err(Error::Interrupted {
                signal,
                run: Box::new((report, journal)),
            }),
            None => Ok((report, journal)),
        }
    }

    /// The ranks that failed and are not themselves started programs. Those that ended alike share
    /// a finding.
    fn explain_lost_ranks(&self) -> Vec<Finding> {
        let is_told = |pid: &Pid| {
            self.programs.killed.contains(pid)
                || self.programs.started.iter().any(|it| it.pid == *pid)
        };
        let mut groups: Vec<(ExitStatus, Vec<usize>)> = Vec::new();
        for (rank, _, status) in self.exits.failures().filter(|(_, pid, _)| !is_told(pid)) {
            match groups.iter_mut().find(|(known, _)| *known == status) {
                Some((_, ranks)) => ranks.push(rank),
                None => groups.push((status, vec![rank])),
            }
        }
        let finding = |(status, ranks): &(ExitStatus, Vec<usize>)| {
            let client = self.clients.iter().find(|it| it.rank == Some(ranks[0]))?;
            let mut message = format!("{} {}.", title_of(client), ending(*status));
            if ranks.len() > 1 {
                message += &format!(
                    " {} the same way.",
                    counted(ranks.len() - 1, "other rank ended", "other ranks ended")
                );
            }
            let mut finding = Finding::new("exit", Blame::Unspecified, message);
            finding.rank = client.rank;
            Some(finding)
        };
        groups
            .iter()
            .take(MOST_LISTED)
            .filter_map(finding)
            .collect()
    }

    fn explain_exits(&self) -> Vec<Finding> {
        let failures = self.programs.failures().take(MOST_LISTED);
        failures
            .map(|(number, program, status)| {
                let mut message =
                    format!("Program {number}, `{}`, {}.", program.name, ending(status));
                let mut clients = self
                    .clients
                    .iter()
                    .filter(|client| client.pid == program.pid);
                let rank = clients.find_map(|client| client.rank);
                message.extend(rank.map(|rank| format!(" It was rank {rank}.")));
                let mut finding = Finding::new("exit", Blame::Unspecified, message);
                finding.rank = rank;
                finding
            })
            .collect()
    }

    fn explain_hang(&self) -> Vec<Finding> {
        let mut waiting = Vec::new();
        let mut outside = Vec::new();
        for (index, client) in self.clients.iter().enumerate() {
            let Some(rank) = client.rank else { continue };
            let who = title_of(client);
            let mut callers = self.callers.iter().filter(|caller| caller.client == index);
            let last_call = || {
                let place = self
                    .callers
                    .iter()
                    .filter(|it| it.client == index)
                    .find_map(|it| self.last_call_of(it));
                place.map_or_else(String::new, |place| {
                    format!(" It was last seen at {place}.")
                })
            };
            let is_held = callers.any(|caller| !matches!(caller.state, State::Away));
            let task = client
                .first_thread
                .and_then(|thread| self.threads.tasks.get(&thread))
                .or_else(|| self.threads.tasks.get(&client.pid));
            match task.filter(|_| client.memory.is_some()) {
                None => outside.push((rank, format!("{who} has ended."))),
                // A thread that polls is as likely to be seen in its own code as in a call.
                Some(task) if is_held || task.is_busy() => {
                    if self.service.is_waiting(rank) {
                        waiting.push(rank);
                    } else {
                        outside.push((
                            rank,
                            format!("{who} waits without reading a queue.{}", last_call()),
                        ));
                    }
                }
                Some(task) => {
                    outside.push((
                        rank,
                        format!("{who} {}.{}", describe_activity(task), last_call()),
                    ));
                    waiting.extend(
                        (self.service.has_wait_fds(rank) || task.exemption.is_some())
                            .then_some(rank),
                    );
                }
            }
        }
        waiting.sort_unstable();
        outside.sort();
        let mut sentences: Vec<_> = outside.into_iter().map(|(_, sentence)| sentence).collect();
        if waiting.is_empty() {
            let is_rank = |pid| {
                self.clients
                    .iter()
                    .any(|client| client.pid == pid && client.rank.is_some())
            };
            let others = self
                .threads
                .tasks
                .iter()
                .filter(|(_, task)| task.is_main && !is_rank(task.process));
            sentences.extend(others.map(|(_, task)| {
                format!("`{}` {}.", name_of(task.process), describe_activity(task))
            }));
        }
        sentences.truncate(MOST_LISTED);
        let mut findings = self.service.explain_hang(waiting.into_iter());
        if !sentences.is_empty() {
            findings.push(Finding::new(
                "hang",
                Blame::Unspecified,
                sentences.join(" "),
            ));
        }
        findings
    }
}
