//! Speaks for one rank, which may be busy or stuck inside the provider.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::mpsc::{Sender, channel};
use std::thread::{self, ScopedJoinHandle, Thread};
use std::time::{Duration, Instant};

use muslin_transport::{Blame, Finding, Outcome, Report};

use super::executor::{self, Inbox};
use super::link::{self, Link, MAX_FRAME, ToHub, ToRank};
use super::member::Place;
use super::rank::Shared;
use super::watchdog::{self, GRACE};
use super::{Program, Seat, failure, finding_of, interrupt};
use crate::fabric::remove_shm_files;

/// That of a main thread, since a provider may count on it.
const STACK_SIZE: usize = 8 << 20;

/// Plays a rank to the end, and returns the hub's verdict. A child process exits instead.
pub(super) fn attend(seat: &Seat, link: Link, program: Program) -> Report {
    if seat.place == Place::Host {
        link.limit_writes(watchdog::silence_limit(seat.settings()));
    }
    let shared = Arc::new(Shared::new(link));
    let ((to_rounds, rounds), (to_proceed, proceed)) = (channel(), channel());
    let play = || {
        executor::play(seat, &shared, Inbox { rounds, proceed }, program);
        if seat.place == Place::Process {
            let _ = io::stdout().flush();
            remove_shm_files(std::process::id());
            std::process::exit(0);
        }
    };
    thread::scope(|scope| {
        let builder = thread::Builder::new().name(format!("rank {}", seat.rank));
        let player = match builder.stack_size(STACK_SIZE).spawn_scoped(scope, play) {
            Ok(player) => player,
            Err(error) => {
                let what = format!("could not start: {error}");
                return failure(
                    seat.runner,
                    finding_of(seat.rank, "launch", Blame::Unspecified, what),
                );
            }
        };
        let courier = Courier {
            seat,
            shared: &shared,
            player: player.thread(),
            to_rounds,
            to_proceed,
        };
        let report = courier.serve();
        if seat.place == Place::Process {
            // The parent has gone.
            leave(1);
        }
        shared.is_cut_off.store(true, Relaxed);
        shared.is_stopped.store(true, Release);
        player.thread().unpark();
        outwait(seat, &shared, &player, &report);
        report
    })
}

struct Courier<'a> {
    seat: &'a Seat<'a>,
    shared: &'a Shared,
    player: &'a Thread,
    to_rounds: Sender<Vec<Vec<u8>>>,
    to_proceed: Sender<bool>,
}

impl Courier<'_> {
    fn serve(self) -> Report {
        let mut observed = Vec::new();
        let mut report = self.relay(&mut observed).unwrap_or_else(|error| {
            let message = format!(
                "rank 0, which keeps the job together, {}",
                link::describe(&error)
            );
            failure(
                self.seat.runner,
                Finding::new("lost", Blame::Unspecified, message),
            )
        });
        for (name, value) in observed {
            report.observe(name, value);
        }
        report
    }

    fn relay(&self, observed: &mut Vec<(String, String)>) -> io::Result<Report> {
        let (settings, link) = (self.seat.settings(), &self.shared.link);
        // A hub on this host may be suspended for as long as it likes: if it dies, the link closes.
        let silence_limit =
            (self.seat.place == Place::Host).then(|| watchdog::silence_limit(settings));
        let (mut next_beat, mut last_heard) = (Instant::now(), Instant::now());
        let (mut parts, mut stopped_at, mut was_interrupted) = (Vec::new(), None::<Instant>, false);
        let mut are_all_idle = false;
        loop {
            if Instant::now() >= next_beat {
                // The verdict may still be there to read, even if the hub no longer listens.
                let _ = link.send(&ToHub::Beat(self.shared.pulse.beat()));
                next_beat = Instant::now() + settings.beat();
                if stopped_at.is_some_and(|time| time.elapsed() > GRACE / 4) {
                    self.shared.is_cut_off.store(true, Relaxed);
                }
                if self.seat.place == Place::Host
                    && !was_interrupted
                    && interrupt::has_come(self.seat.runner)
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
                        self.player.unpark();
                    }
                }
                ToRank::Stop {
                    is_hung,
                    is_interrupted,
                } => {
                    self.shared.is_interrupted.store(is_interrupted, Relaxed);
                    stopped_at = Some(last_heard);
                    self.shared.is_hung.store(is_hung, Relaxed);
                    self.shared.is_stopped.store(true, Release);
                    self.player.unpark();
                }
                ToRank::AllIdle => are_all_idle = true,
                ToRank::Proceed => _ = self.to_proceed.send(std::mem::take(&mut are_all_idle)),
                ToRank::Observed(name, value) => observed.push((name, value)),
                ToRank::Verdict(report) => return Ok(*report),
            }
        }
    }
}

/// Waits for a rank's thread after the job has ended. It borrows the program, so it cannot be left.
fn outwait(seat: &Seat, shared: &Shared, player: &ScopedJoinHandle<()>, report: &Report) {
    let (mut since, mut seen, mut has_warned) = (Instant::now(), shared.pulse.beat(), false);
    let mut nap = Duration::from_micros(50);
    while !player.is_finished() {
        thread::sleep(nap);
        nap = (2 * nap).min(Duration::from_millis(20));
        let beat = shared.pulse.beat();
        if beat != seen {
            (since, seen) = (Instant::now(), beat);
        } else if let Some(call) = &seen.call {
            if since.elapsed() > watchdog::call_limit(seat.settings(), call) {
                let advice = "Run ranks as processes to survive this";
                let _ = writeln!(
                    io::stderr(),
                    "{report}\n\nrank {} cannot be taken out of {call}. {advice}.",
                    seat.rank
                );
                leave(101);
            }
        } else if since.elapsed() > GRACE && !std::mem::replace(&mut has_warned, true) {
            let _ = writeln!(
                io::stderr(),
                "{report}\n\nwaiting for the thread of rank {} to return",
                seat.rank
            );
        }
    }
}

/// Ends the process while a rank may be inside the provider, so libfabric's destructors cannot run.
fn leave(status: i32) -> ! {
    remove_shm_files(std::process::id());
    // SAFETY: it has no preconditions.
    unsafe { libc::_exit(status) }
}
