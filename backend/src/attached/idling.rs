//! Decides whether a future that must wait is polled again at once, or sleeps.

use std::io;
use std::task::Waker;
use std::time::{Duration, Instant};

use muslin_transport::{Awaited, Object};

use super::reactor::Reactor;
use crate::fabric::{Fabric, Readiness};

/// Waking from a sleep takes tens of microseconds, so a busy program keeps polling.
const SPIN: Duration = Duration::from_micros(200);
/// Where no descriptor will tell, a sleep is this share of the idle time so far, up to a limit.
const BACKOFF_DIVISOR: u32 = 8;
const LONGEST_BACKOFF: Duration = Duration::from_millis(10);
/// Even with a descriptor, since some providers' timers run only inside reads of a queue.
const LONGEST_SLEEP: Duration = Duration::from_millis(250);
/// A timer that has been dropped keeps its task's waker until it is due, so long ones go in steps.
const LONGEST_TIMER: Duration = Duration::from_secs(1);

pub(super) struct Idling {
    reactor: Reactor,
    /// The fabric's count of progress, and when it was first seen at that.
    progress: (u64, Instant),
    /// When a post last got `FI_EAGAIN`. No descriptor says when to retry one.
    last_refusal: Option<Instant>,
    /// The queues that sleeping futures await. `None` if there is surely no such future.
    awaited: Option<Vec<Object>>,
}

impl Idling {
    pub fn start() -> io::Result<Self> {
        Ok(Self {
            reactor: Reactor::start()?,
            progress: (0, Instant::now()),
            last_refusal: None,
            awaited: None,
        })
    }

    pub fn wake_at(&self, time: Instant, waker: &Waker) {
        self.reactor
            .wake_at(time.min(Instant::now() + LONGEST_TIMER), waker);
    }

    pub fn wait(&mut self, fabric: &Fabric, progress: u64, awaited: Awaited, waker: &Waker) {
        let now = Instant::now();
        if self.progress.0 != progress {
            self.progress = (progress, now);
        }
        // A peer's RMA gives no entry, and shows only as a signal.
        let since = |time: Instant| now.saturating_duration_since(time);
        let idle = since(self.progress.1);
        if idle < SPIN
            || self
                .reactor
                .last_signal()
                .is_some_and(|time| since(time) < SPIN)
        {
            return waker.wake_by_ref();
        }
        let queue = match awaited {
            Awaited::Completion(cq, _) | Awaited::Entry(cq) => Some(Object::Cq(cq)),
            Awaited::Count(counter, _) => Some(Object::Counter(counter)),
            Awaited::Event(eq) => Some(Object::Eq(eq)),
            _ => None,
        };
        let descriptor = match queue.map(|queue| fabric.try_wait(queue)) {
            Some(Readiness::Ready) => return waker.wake_by_ref(),
            Some(Readiness::Sleep(descriptor)) => Some(descriptor),
            _ => None,
        };
        let sleep = match descriptor.is_some() && !self.is_retrying(now) {
            true => LONGEST_SLEEP,
            false => (idle / BACKOFF_DIVISOR).min(LONGEST_BACKOFF),
        };
        let queues = self.awaited.get_or_insert_default();
        queues.extend(queue.filter(|it| !queues.contains(it)));
        self.reactor.add_sleeper(descriptor, now + sleep, waker);
    }

    fn is_retrying(&self, now: Instant) -> bool {
        (self.last_refusal).is_some_and(|time| now - time < 2 * LONGEST_BACKOFF)
    }

    pub fn note_refusal(&mut self) {
        let now = Instant::now();
        if !self.is_retrying(now) {
            self.wake_sleepers();
        }
        self.last_refusal = Some(now);
    }

    /// A read of one queue may have moved news from a descriptor into another, which a sleeper awaits.
    pub fn note_empty_read(&mut self, fabric: &Fabric) {
        let is_ready = |queue: &Object| matches!(fabric.try_wait(*queue), Readiness::Ready);
        if self.awaited.iter().flatten().any(is_ready) {
            self.wake_sleepers();
        }
    }

    pub fn wake_sleepers(&mut self) {
        if self.awaited.take().is_some() {
            self.reactor.wake_sleepers();
        }
    }
}
