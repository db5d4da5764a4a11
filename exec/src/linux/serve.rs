//! Serving one caller, parking it if it makes no progress, and moving virtual time.

use std::time::Duration;

use muslin_provider::protocol::{Patience, Reply, Request};
use muslin_sim::fabric::Time;

use super::backoff::{MICROSECOND, MILLISECOND, NANOSECOND, SECOND};
use super::caller::{Park, Resume, State};
use super::job::{End, Flow, Job};
use super::os::Pid;
use super::service::{Answer, Yield};
use super::turn::LONGEST_LEAD;

/// Virtual time is 64 bits of picoseconds, or 213 days.
const END_OF_TIME: Time = 100 * 24 * 3600 * SECOND;
/// The shortest park of a poller, and the share of its wait so far that a longer one takes. Its
/// completions end a park, so this bounds only how late it notices anything else.
const POLLING: (Time, u64) = (20 * MICROSECOND, 4);
/// As [`POLLING`], for a thread that watches the clock.
const CLOCK_WATCHING: (Time, u64) = (MICROSECOND, 16);
/// How long `fi_getinfo` waits for a rank to make an unknown host known.
const HOST_WAIT: Time = 500 * MILLISECOND;

/// How a request comes to be served.
#[derive(Clone, Copy)]
enum Attempt {
    First,
    /// A blocking call, which may go on until then.
    Waiting(Option<Time>),
}

fn patience_of(request: &Request) -> Patience {
    match request {
        Request::CqRead { patience, .. }
        | Request::EqRead { patience, .. }
        | Request::CounterWait { patience, .. } => *patience,
        // Its owner may be about to take the name.
        Request::AvInsert { .. } => Patience::For { milliseconds: 1000 },
        // The server may be about to take the service.
        Request::GetInfo { .. } => Patience::For {
            milliseconds: (HOST_WAIT / MILLISECOND) as u32,
        },
        _ => Patience::Poll,
    }
}

pub fn after(now: Time, nanoseconds: u64) -> Time {
    now.saturating_add(nanoseconds.saturating_mul(NANOSECOND))
        .min(END_OF_TIME)
}

impl Job<'_> {
    pub fn clock_of(&self, index: usize) -> Time {
        self.service
            .clock(self.clients[self.callers[index].client].rank)
    }

    /// Serves a caller that is ready.
    pub fn serve(&mut self, index: usize) -> Flow {
        let now = self.clock_of(index);
        let caller = &mut self.callers[index];

        match std::mem::replace(&mut caller.state, State::Away) {
            State::Away => {}
            State::Asking(Request::Idle) => {
                caller.backoff.begin(now);
                self.pause(index, Resume::Reply(Reply::Done), CLOCK_WATCHING);
            }
            State::Asking(Request::Nap { nanoseconds }) => {
                caller.backoff.nap(now);
                let deadline = caller.deadline_or(now, after(now, nanoseconds));
                self.watchdog.note_sleep(Duration::from_nanos(nanoseconds));
                self.park(index, Resume::Wake, Some(deadline), true);
            }
            State::Asking(Request::Sleep { nanoseconds }) => {
                caller.backoff.sleep();
                caller.invalidate();
                let (until, callers) = (after(now, nanoseconds), caller.return_addresses());
                if let Some(rank) = self.clients[caller.client].rank {
                    self.service.note_sleep(rank, until, callers);
                }
                self.park(index, Resume::Wake, Some(until), false);
            }
            State::Asking(
                request @ (Request::CqRead {
                    fid,
                    patience: Patience::Poll,
                    ..
                }
                | Request::EqRead {
                    fid,
                    patience: Patience::Poll,
                    ..
                }
                | Request::CounterRead { fid }),
            ) if caller.backoff.was_empty(fid) => self.pause(index, Resume::Poll(request), POLLING),
            State::Asking(request) => return self.attempt(index, request, Attempt::First),
            State::Parked(park) => {
                caller.activity_seen = Some(self.threads.activity);
                caller.kept_deadline = park.deadline.filter(|_| !park.is_woken);
                if !matches!(park.resume, Resume::Wake) {
                    caller.invalidate();
                }
                match park.resume {
                    Resume::Poll(request) => {
                        return self.attempt(index, request, Attempt::First);
                    }
                    Resume::Wait(request) => {
                        return self.attempt(index, request, Attempt::Waiting(park.deadline));
                    }
                    Resume::Reply(reply) => self.reply(index, &reply, 0),
                    Resume::Wake => self.reply(index, &Reply::Done, 0),
                }
            }
        }
        Ok(())
    }

    /// The rank of a caller that calls libfabric.
    fn rank_of(&mut self, index: usize) -> usize {
        let (thread, client) = (self.callers[index].thread, self.callers[index].client);
        let rank = self.clients[client]
            .rank
            .unwrap_or_else(|| self.register(client));
        if *self.clients[client].first_thread.get_or_insert(thread) != thread {
            self.notes.threaded(rank);
        }
        rank
    }

    /// The latest deadline among blocking reads that have more than `HOST_WAIT` to go. A server may
    /// bind its port only after such a read.
    fn end_of_long_waits(&self, now: Time) -> Option<Time> {
        let ends = self
            .callers
            .iter()
            .filter_map(|caller| match &caller.state {
                State::Parked(Park {
                    resume: Resume::Wait(Request::GetInfo { .. }),
                    ..
                }) => None,
                State::Parked(Park {
                    resume: Resume::Wait(_),
                    deadline,
                    ..
                }) => *deadline,
                _ => None,
            });
        ends.filter(|end| (now + HOST_WAIT..END_OF_TIME).contains(end))
            .max()
    }

    fn attempt(&mut self, index: usize, request: Request, attempt: Attempt) -> Flow {
        let is_new_rank = self.clients[self.callers[index].client].rank.is_none();
        let rank = self.rank_of(index);
        let started = self.service.clock(Some(rank));
        let patience = patience_of(&request);
        let deadline = match (attempt, patience) {
            (Attempt::Waiting(deadline), _) if matches!(request, Request::GetInfo { .. }) => {
                deadline.max(self.end_of_long_waits(started).map(|end| end + HOST_WAIT))
            }
            (Attempt::Waiting(deadline), _) => deadline,
            (_, Patience::For { milliseconds }) => {
                Some(started.saturating_add(Time::from(milliseconds) * MILLISECOND))
            }
            _ => None,
        };
        let is_last_chance = deadline.is_some_and(|deadline| deadline <= started);
        self.service
            .call_from(rank, self.callers[index].return_addresses());
        self.catch_up(&request);
        let answer = self.service.answer(rank, &request, is_last_chance);
        if answer.has_advanced {
            self.watchdog.note_progress();
            let caller = &mut self.callers[index];
            caller.backoff.end();
            caller.kept_deadline = None;
            caller.wake();
        } else if self.service.fabric.has_news(rank) || matches!(request, Request::Post { .. }) {
            // The thread's next poll must reach the launcher, which ends its turn there.
            self.callers[index].invalidate();
        }
        if self.service.death().is_some() {
            return Err(End::Died);
        }
        let has_no_timeout = matches!(patience, Patience::Poll | Patience::For { milliseconds: 0 });
        if matches!(answer.yielded, Yield::Empty(_)) && !has_no_timeout && !is_last_chance {
            self.callers[index].backoff.begin(started);
            self.park(index, Resume::Wait(request), deadline, false);
        } else {
            self.dispose(index, request, answer, attempt);
        }
        if is_new_rank {
            self.sort_callers();
        }
        Ok(())
    }

    /// Replies to a call that does not block, or holds the reply back until time has passed.
    fn dispose(&mut self, index: usize, request: Request, answer: Answer, attempt: Attempt) {
        let now = self.clock_of(index);
        let backoff = &mut self.callers[index].backoff;
        let is_poll = patience_of(&request) == Patience::Poll;
        match answer.yielded {
            Yield::Empty(fid) if is_poll => {
                backoff.found_empty(fid, now);
                let repeats = backoff.free_polls();
                self.reply(index, &answer.reply, repeats);
            }
            Yield::Empty(_) if matches!(attempt, Attempt::Waiting(_)) && backoff.timed_out() => {
                self.reply(index, &answer.reply, 0)
            }
            Yield::Empty(_) | Yield::Futile if backoff.failed(now) => {
                self.pause(index, Resume::Reply(answer.reply), POLLING)
            }
            _ if now - self.service.clock(None) > LONGEST_LEAD => {
                self.park(index, Resume::Reply(answer.reply), Some(now), false)
            }
            _ => self.reply(index, &answer.reply, 0),
        }
    }

    pub fn reply(&mut self, index: usize, reply: &Reply, repeats: u64) {
        let now = self.clock_of(index);
        let caller = &mut self.callers[index];
        caller.show_time(now);
        caller.reply(reply, repeats, &mut self.scratch);
        if let Some(task) = self.threads.tasks.get_mut(&caller.thread) {
            task.is_held = false;
        }
    }

    /// Parks a caller that is going round a loop.
    fn pause(&mut self, index: usize, resume: Resume, (shortest, share): (Time, u64)) {
        let now = self.clock_of(index);
        let caller = &mut self.callers[index];
        let is_napping = caller.backoff.has_slept();
        self.watchdog
            .note_sleep(Duration::from_nanos(caller.backoff.slept() / NANOSECOND));
        let deadline = now.saturating_add(caller.backoff.pause(now, shortest, share));
        let deadline = caller.deadline_or(now, deadline);
        self.park(index, resume, Some(deadline), is_napping);
    }

    pub fn park(&mut self, index: usize, resume: Resume, deadline: Option<Time>, is_napping: bool) {
        // With two callers, each is served again soon, so it may spin for its reply. With more,
        // spinning would take the cores from the threads that have work.
        let is_crowded = self.callers.len() > 2;
        let caller = &mut self.callers[index];
        if is_crowded {
            caller.hold();
        }
        caller.state = State::Parked(Park {
            resume,
            deadline,
            is_woken: false,
            is_napping,
        });
        self.end_turn();
    }

    /// Passes the fabric's wake-ups on, until a thread may have something to do. Returns whether so.
    pub fn deliver_wakeups(&mut self) -> Flow<bool> {
        if self.service.death().is_some() {
            return Err(End::Died);
        }
        while let Some(rank) = self.service.fabric.next_woken() {
            // Update the clocks first: signalling a wait descriptor or killing a rank sets threads
            // running.
            self.show_time();
            let has_woken = self.wake(rank, None);
            if self.service.fabric.is_killed(rank) {
                self.kill_rank(rank);
                return Ok(true);
            } else if self.service.refresh_wait_fds(rank) || has_woken {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Tells a rank's threads of news, and ends all their parks but one's. Returns whether any of them can now run.
    pub fn wake(&mut self, rank: usize, except: Option<Pid>) -> bool {
        let mut has_woken = false;
        for caller in self
            .callers
            .iter_mut()
            .filter(|caller| self.clients[caller.client].rank == Some(rank))
        {
            caller.wake();
            caller.backoff.look_again();
            // Its rank may have been paused.
            has_woken |= matches!(caller.state, State::Asking(_));
            if let State::Parked(park) = &mut caller.state
                && !matches!(park.resume, Resume::Wake)
                && except != Some(caller.thread)
            {
                park.is_woken = true;
                has_woken = true;
            }
            // What it spins on may have changed.
            if let Some(task) = self.threads.tasks.get_mut(&caller.thread) {
                has_woken |= task.end_spin_exemption();
            }
        }
        has_woken
    }

    /// Sets the clocks of the threads that are in their own code.
    fn show_time(&self) {
        for (index, caller) in self.callers.iter().enumerate() {
            if matches!(caller.state, State::Away) {
                caller.show_time(self.clock_of(index));
            }
        }
    }

    /// Moves virtual time until a thread has something to do. Returns false if nothing is due.
    pub fn advance_time(&mut self) -> Flow<bool> {
        let deadline = self
            .callers
            .iter()
            .filter(|caller| !self.is_paused_or_killed(caller))
            .filter_map(|caller| caller.deadline())
            .min();
        let mut has_woken = false;
        while !has_woken && self.service.step(deadline) {
            has_woken = self.deliver_wakeups()?;
        }
        if let Some(deadline) = deadline.filter(|_| !has_woken) {
            if deadline > END_OF_TIME {
                return Err(End::Hung);
            }
            self.service.pass_time(deadline);
            for caller in &mut self.callers {
                if let State::Parked(park) = &mut caller.state {
                    park.is_woken |= park.deadline == Some(deadline);
                }
            }
            has_woken = true;
        }
        self.show_time();
        Ok(has_woken)
    }
}
