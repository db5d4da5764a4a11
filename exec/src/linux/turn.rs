//! Turns. A thread is served until it waits, and the fabric names the rank that runs next.
//!
//! The simulator's own executor keeps the same rules, so that both meet the same network: a read
//! first handles the events that are due on its rank's clock, and a fault strikes a rank only
//! between its turns.

use muslin_provider::protocol::Request;
use muslin_sim::fabric::Time;

use super::backoff::MILLISECOND;
use super::caller::{Park, Resume, State};
use super::job::Job;
use super::os::Pid;

/// How far one thread may get ahead of the others before they are served.
pub const LONGEST_LEAD: Time = MILLISECOND;

#[derive(Clone, Copy)]
pub struct Turn {
    pub thread: Pid,
    rank: usize,
    /// From this time on another thread may have to run, so reads no longer move virtual time.
    horizon: Time,
}

impl Job<'_> {
    /// Call this only while the job is quiescent, or wall time would decide the horizon.
    pub fn begin_turn(&mut self, index: usize) {
        let (thread, client) = (self.callers[index].thread, self.callers[index].client);
        let (None, Some(rank)) = (self.turn, self.clients[client].rank) else {
            return;
        };
        let others = self
            .callers
            .iter()
            .filter(|it| it.thread != thread && !self.is_paused_or_killed(it));
        let horizons = others.filter_map(|caller| match &caller.state {
            State::Parked(park) if caller.is_dormant() => match park.resume {
                // A poller's deadline is the launcher's own, so it may be missed by a little.
                Resume::Poll(_) => park.deadline.map(|it| it.saturating_add(LONGEST_LEAD)),
                _ => park.deadline,
            },
            _ => Some(0),
        });
        let horizon = horizons.min().unwrap_or(Time::MAX);
        self.turn = Some(Turn {
            thread,
            rank,
            horizon,
        });
        self.service.fabric.set_running(rank, true);
    }

    /// Lets a read see all that has happened by its rank's own clock.
    pub fn catch_up(&mut self, request: &Request) {
        use Request::{CounterRead, CounterWait, CqRead, EqRead};
        if let Some(Turn { rank, horizon, .. }) = self.turn
            && matches!(
                request,
                CqRead { .. } | EqRead { .. } | CounterRead { .. } | CounterWait { .. }
            )
            && self.service.fabric.clock(rank) < horizon
        {
            self.service.fabric.catch_up(rank);
        }
    }

    /// Returns whether another thread of the rank can now run.
    pub fn end_turn(&mut self) -> bool {
        let Some(Turn { thread, rank, .. }) = self.turn.take() else {
            return false;
        };
        self.service.fabric.set_running(rank, false);
        let has_news = self.service.fabric.has_news(rank);
        if let Some(caller) = self.callers.iter_mut().find(|it| it.thread == thread)
            && let State::Parked(Park { resume, .. }) = &caller.state
        {
            let wants_another = match *resume {
                Resume::Wait(Request::CqRead { fid, .. }) => {
                    self.service.needs_attention(rank, fid)
                }
                Resume::Wait(_) | Resume::Poll(_) => has_news,
                Resume::Reply(_) | Resume::Wake => false,
            };
            let advances = self.service.fabric.advances();
            let has_advanced = std::mem::replace(&mut self.advances_seen, advances) != advances;
            if wants_another && caller.backoff.may_wake_again() {
                self.service.fabric.wake_again(rank, has_advanced);
            }
        }
        has_news && self.wake(rank, Some(thread))
    }
}
