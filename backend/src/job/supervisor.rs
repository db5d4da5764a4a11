//! A rank's supervisor thread. It talks to the hub while the rank is busy or stuck in the provider.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::mpsc::{Sender, channel};
use std::thread::{ScopedJoinHandle, Thread};
use std::time::{Duration, Instant};
use std::{io, thread};

use muslin_transport::{Blame, Finding, Outcome, Report};

use super::config::{LocalRank, Place, Program, failure, finding_of};
use super::executor::Inbox;
use super::link::{Link, MAX_FRAME, ToHub, ToRank};
use super::rank::Shared;
use super::watchdog::GRACE;
use super::{executor, interrupt, link, watchdog};
use crate::fabric::remove_shm_files;

/// The stack size of a main thread, since a provider may count on that much.
const STACK_SIZE: usize = 8 << 20;

/// Runs a rank to its end, and returns the hub's report. In a child process it exits instead.
pub(super) fn run_rank(local: &LocalRank, link: Link, program: Program) -> Report {
    if local.place == Place::Host {
        link.limit_writes(watchdog::silence_limit(local.settings()));
    }
    let shared = Arc::new(Shared::new(link));
    let ((to_rounds, rounds), (to_proceed, proceed)) = (channel(), channel());
    let body = || {
        executor::run_program(local, &shared, Inbox { rounds, proceed }, program);
        if local.place == Place::Process {
            let _ = io::stdout().flush();
            remove_shm_files(std::process::id());
            std::process::exit(0);
        }
    };
    thread::scope(|scope| {
        let builder = thread::Builder::new().name(format!("rank {}", local.rank));
        let rank_thread = match builder.stack_size(STACK_SIZE).spawn_scoped(scope, body) {
            Ok(rank_thread) => rank_thread,
            Err(error) => {
                let what = format!("could not start: {error}");
                return failure(
                    local.config,
                    finding_of(local.rank, "launch", Blame::Unspecified, what),
                );
            }
        };
        let supervisor = Supervisor {
            local,
            shared: &shared,
            rank_thread: rank_thread.thread(),
            to_rounds,
            to_proceed,
        };
        let report = supervisor.serve();
        if local.place == Place::Process {
            // The parent has gone.
            exit_now(1);
        }
        shared.is_cut_off.store(true, Relaxed);
        shared.is_stopped.store(true, Release);
        rank_thread.thread().unpark();
        join_rank(local, &shared, &rank_thread, &report);
        report
    })
}

struct Supervisor<'a> {
    local: &'a LocalRank<'a>,
    shared: &'a Shared,
    rank_thread: &'a Thread,
    to_rounds: Sender<Vec<Vec<u8>>>,
    to_proceed: Sender<bool>,
}

impl Supervisor<'_> {
    fn serve(self) -> Report {
        let mut observed = Vec::new();
        let mut report = self.relay(&mut observed).unwrap_or_else(|error| {
            let message = format!(
                "rank 0, which keeps the job together, {}",
                link::describe(&error)
            );
            failure(
                self.local.config,
                Finding::new("lost", Blame::Unspecified, message),
            )
        });
        for (name, value) in observed {
            report.observe(name, value);
        }
        report
    }

    fn relay(&self, observed: &mut Vec<(String, String)>) -> io::Result<Report> {
        let (settings, link) = (self.local.settings(), &self.shared.link);
        // A hub on this host needs no timeout: it may be suspended, and its death closes the link.
        let silence_limit =
            (self.local.place == Place::Host).then(|| watchdog::silence_limit(settings));
        let (mut next_beat, mut last_heard) = (Instant::now(), Instant::now());
        let (mut parts, mut stopped_at, mut was_interrupted) = (Vec::new(), None::<Instant>, false);
        let mut are_all_idle = false;
        loop {
            if Instant::now() >= next_beat {
                // Ignore a failed send: the report may still be there to read.
                let _ = link.send(&ToHub::Beat(self.shared.activity.beat()));
                next_beat = Instant::now() + settings.heartbeat_interval();
                if stopped_at.is_some_and(|time| time.elapsed() > GRACE / 4) {
                    self.shared.is_cut_off.store(true, Relaxed);
                }
                if self.local.place == Place::Host
                    && !was_interrupted
                    && interrupt::is_pending(self.local.config)
                {
                    was_interrupted = true;
                    let _ = link.send(&ToHub::Failed(
                        Outcome::Error,
                        Box::new(interrupt::finding()),
                    ));
                }
            }
            if !link.is_readable(next_beat.saturating_duration_since(Instant::now())) {
                if silence_limit.is_some_and(|limit| last_heard.elapsed() > limit) {
                    return Err(io::ErrorKind::TimedOut.into());
                }
                continue;
            }
            let message =
                link.receive(MAX_FRAME, silence_limit.map(|limit| Instant::now() + limit))?;
            last_heard = Instant::now();
            match message {
                ToRank::Beat => {}
                ToRank::Share(bytes) => {
                    parts.push(bytes.0);
                    if parts.len() == settings.ranks {
                        let _ = self.to_rounds.send(std::mem::take(&mut parts));
                        self.rank_thread.unpark();
                    }
                }
                ToRank::Published(rank, key, value) => {
                    self.shared
                        .published()
                        .hear(key, value.0, rank == self.local.rank);
                    self.rank_thread.unpark();
                }
                ToRank::ClientsEnded => {
                    self.shared.have_clients_ended.store(true, Relaxed);
                    self.rank_thread.unpark();
                }
                ToRank::Stop {
                    is_hung,
                    is_interrupted,
                } => {
                    self.shared.is_interrupted.store(is_interrupted, Relaxed);
                    stopped_at = Some(last_heard);
                    self.shared.is_hung.store(is_hung, Relaxed);
                    self.shared.is_stopped.store(true, Release);
                    self.rank_thread.unpark();
                }
                ToRank::AllIdle => are_all_idle = true,
                ToRank::Proceed => _ = self.to_proceed.send(std::mem::take(&mut are_all_idle)),
                ToRank::Observed(name, value) => observed.push((name, value)),
                ToRank::Verdict(report) => return Ok(*report),
            }
        }
    }
}

/// Waits for a rank's thread after the job has ended. The thread borrows the program, so it cannot
/// be detached.
fn join_rank(
    local: &LocalRank,
    shared: &Shared,
    rank_thread: &ScopedJoinHandle<()>,
    report: &Report,
) {
    let (mut since, mut seen, mut has_warned) = (Instant::now(), shared.activity.beat(), false);
    let mut pause = Duration::from_micros(50);
    while !rank_thread.is_finished() {
        thread::sleep(pause);
        pause = (2 * pause).min(Duration::from_millis(20));
        let beat = shared.activity.beat();
        if beat != seen {
            (since, seen) = (Instant::now(), beat);
        } else if let Some(call) = &seen.call {
            if since.elapsed() > watchdog::call_limit(local.settings(), call) {
                let advice = "Run ranks as processes to survive this";
                let _ = writeln!(
                    io::stderr(),
                    "{report}\n\nrank {} cannot be taken out of {call}. {advice}.",
                    local.rank
                );
                exit_now(101);
            }
        } else if since.elapsed() > GRACE && !std::mem::replace(&mut has_warned, true) {
            let _ = writeln!(
                io::stderr(),
                "{report}\n\nwaiting for the thread of rank {} to return",
                local.rank
            );
        }
    }
}

/// Exits without running libfabric's destructors, since a rank may be inside the provider.
fn exit_now(status: i32) -> ! {
    remove_shm_files(std::process::id());
    // SAFETY: it has no preconditions.
    unsafe { libc::_exit(status) }
}
