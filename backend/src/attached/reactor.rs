//! A thread that wakes futures when a descriptor becomes readable or a time comes. With it, any
//! executor can run them.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use rustc_hash::FxHashMap;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use crate::fabric::Descriptor;

pub(super) struct Reactor {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    state: Mutex<State>,
    /// Makes the thread look at the state again.
    changed: OwnedFd,
}

/// Tells wakers apart, so that a task which waits many times is kept once.
type Task = (usize, usize);

#[derive(Default)]
struct State {
    /// The tasks that wait for the fabric. They are woken together.
    sleepers: FxHashMap<Task, Waker>,
    descriptors: Vec<Descriptor>,
    sleepers_deadline: Option<Instant>,
    /// Each task's earliest timer. A woken task names its later ones again.
    timers: BTreeMap<(Instant, Task), Waker>,
    timer_of: FxHashMap<Task, Instant>,
    /// When the thread will wake by itself.
    next_deadline: Option<Instant>,
    /// When a descriptor was last found readable.
    last_signal: Option<Instant>,
    is_stopped: bool,
}

fn task_of(waker: &Waker) -> Task {
    (
        waker.data().addr(),
        std::ptr::from_ref(waker.vtable()).addr(),
    )
}

impl State {
    fn take_sleepers(&mut self) -> Vec<Waker> {
        self.descriptors.clear();
        self.sleepers_deadline = None;
        self.sleepers.drain().map(|(_, waker)| waker).collect()
    }

    fn take_due(&mut self, now: Instant, is_signalled: bool) -> Vec<Waker> {
        let mut due = Vec::new();
        while let Some(timer) = self.timers.first_entry().filter(|it| it.key().0 <= now) {
            self.timer_of.remove(&timer.key().1);
            due.push(timer.remove());
        }
        if is_signalled {
            self.last_signal = Some(now);
        }
        if is_signalled || self.sleepers_deadline.is_some_and(|time| time <= now) {
            due.extend(self.take_sleepers());
        }
        due
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn notify(&self) {
        let _ = rustix::io::write(&self.changed, &1_u64.to_ne_bytes());
    }

    fn run(&self) {
        loop {
            let mut state = self.state();
            if state.is_stopped {
                return;
            }
            let timers = state.timers.keys().take(1).map(|(time, _)| *time);
            state.next_deadline = timers.chain(state.sleepers_deadline).min();
            let (deadline, descriptors) = (state.next_deadline, state.descriptors.clone());
            drop(state);
            let is_signalled = self.sleep(&descriptors, deadline);
            let due = self.state().take_due(Instant::now(), is_signalled);
            due.into_iter().for_each(Waker::wake);
        }
    }

    /// Returns whether one of the descriptors is readable.
    fn sleep(&self, descriptors: &[Descriptor], deadline: Option<Instant>) -> bool {
        let all = std::iter::once(&self.changed).chain(descriptors.iter().map(|it| &**it));
        let mut polled = Vec::from_iter(all.map(|it| PollFd::new(it, PollFlags::IN)));
        let left = deadline.map(|time| time.saturating_duration_since(Instant::now()));
        // After an error, such as a signal's, the caller only looks at the state again.
        let _ = poll(
            &mut polled,
            left.and_then(|it| Timespec::try_from(it).ok()).as_ref(),
        );
        if !polled[0].revents().is_empty() {
            let _ = rustix::io::read(&self.changed, &mut [0; 8]);
        }
        polled[1..].iter().any(|it| !it.revents().is_empty())
    }
}

impl Reactor {
    pub fn start() -> io::Result<Self> {
        let shared = Arc::new(Shared {
            state: Mutex::default(),
            changed: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
        });
        let (own, builder) = (shared.clone(), thread::Builder::new());
        let thread = builder
            .name("muslin-reactor".into())
            .spawn(move || own.run())?;
        Ok(Self {
            shared,
            thread: Some(thread),
        })
    }

    pub fn wake_at(&self, time: Instant, waker: &Waker) {
        let (mut state, task) = (self.shared.state(), task_of(waker));
        if state
            .timer_of
            .get(&task)
            .is_some_and(|known| *known <= time)
        {
            return;
        }
        if let Some(later) = state.timer_of.insert(task, time) {
            state.timers.remove(&(later, task));
        }
        state.timers.insert((time, task), waker.clone());
        self.notify_if(false, &mut state, time);
    }

    /// Wakes all sleepers when any of their descriptors is readable, or at `deadline`.
    pub fn add_sleeper(&self, descriptor: Option<Descriptor>, deadline: Instant, waker: &Waker) {
        let mut state = self.shared.state();
        state
            .sleepers
            .entry(task_of(waker))
            .or_insert_with(|| waker.clone());
        state.sleepers_deadline = Some(
            state
                .sleepers_deadline
                .map_or(deadline, |it| it.min(deadline)),
        );
        let new =
            descriptor.filter(|it| !state.descriptors.iter().any(|known| Arc::ptr_eq(known, it)));
        let is_new = new.is_some();
        state.descriptors.extend(new);
        self.notify_if(is_new, &mut state, deadline);
    }

    fn notify_if(&self, has_news: bool, state: &mut State, deadline: Instant) {
        let is_earlier = state.next_deadline.is_none_or(|next| deadline < next);
        if is_earlier {
            state.next_deadline = Some(deadline);
        }
        if has_news || is_earlier {
            self.shared.notify();
        }
    }

    pub fn wake_sleepers(&self) {
        let sleepers = self.shared.state().take_sleepers();
        sleepers.into_iter().for_each(Waker::wake);
    }

    pub fn last_signal(&self) -> Option<Instant> {
        self.shared.state().last_signal
    }
}

impl Drop for Reactor {
    fn drop(&mut self) {
        self.shared.state().is_stopped = true;
        self.shared.notify();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Receiver, Sender, channel};
    use std::task::Wake;
    use std::time::Duration;

    use super::*;

    struct Tell(Sender<()>);

    impl Wake for Tell {
        fn wake(self: Arc<Self>) {
            self.0.send(()).unwrap();
        }
    }

    fn task() -> (Waker, Receiver<()>) {
        let (sender, woken) = channel();
        (Arc::new(Tell(sender)).into(), woken)
    }

    #[test]
    fn a_descriptor_wakes_the_sleepers_and_a_timer_only_its_task() {
        let (reactor, patience) = (Reactor::start().unwrap(), Duration::from_secs(30));
        let never = Instant::now() + 100 * patience;
        let ((sleeper, sleeper_woke), (timed, timed_woke)) = (task(), task());
        let descriptor = Arc::new(eventfd(0, EventfdFlags::CLOEXEC).unwrap());
        reactor.add_sleeper(Some(descriptor.clone()), never, &sleeper);
        reactor.wake_at(never, &timed);
        reactor.wake_at(Instant::now(), &timed);
        timed_woke.recv_timeout(patience).unwrap();
        assert!(sleeper_woke.try_recv().is_err());
        rustix::io::write(&*descriptor, &1_u64.to_ne_bytes()).unwrap();
        sleeper_woke.recv_timeout(patience).unwrap();
        assert!(reactor.last_signal().is_some() && timed_woke.try_recv().is_err());
    }
}
