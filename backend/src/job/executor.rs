//! A rank's thread: it polls the program, and then shuts down in step with the others.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::mpsc::Receiver;
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::thread::Thread;
use std::time::Duration;

use muslin_transport::{Awaited, Job, Result, Transport};

use super::config::{LocalRank, Place, Program, Running};
use super::link::ToHub;
use super::rank::{Rank, Shared};
use super::{crash, findings};
use crate::overlay::Overlay;

/// Longer than a round trip on any fabric whose peer is running, so that a timed loop never yields.
const POLLS_BEFORE_YIELDING: u32 = 256;
/// Seldom enough that the passive target of RMA, which sees no progress, still answers at once.
const POLLS_PER_YIELD: u32 = 32;

/// The channels from the supervisor to the rank.
pub(super) struct Inbox {
    pub rounds: Receiver<Vec<Vec<u8>>>,
    /// Lets the rank go on winding down. True means that no rank has a large send under way.
    pub proceed: Receiver<bool>,
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.unpark();
    }
}

pub(super) fn run_program(local: &LocalRank, shared: &Arc<Shared>, inbox: Inbox, program: Program) {
    crash::claim_thread(&shared.activity);
    let tell = |message| _ = shared.link.send(&message);
    let wait_for_all = || {
        tell(ToHub::Ready);
        inbox.proceed.recv().unwrap_or(false)
    };
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let rank = match Rank::new(local, shared.clone(), inbox.rounds, waker) {
        Ok(rank) => Rc::new(rank),
        Err(error) => {
            tell(findings::of_error(local.rank, &error, None));
            return tell(ToHub::Goodbye);
        }
    };
    let (rules, is_one_host) = (
        &local.settings().rules,
        local.config.launch.rendezvous.is_none(),
    );
    let overlay = Overlay::new(
        rules,
        local.settings().seed,
        is_one_host,
        is_one_host && local.place == Place::Thread,
    );
    let mut job = Job::new(rank.clone());
    if !rules.is_empty() {
        job = job.layer(overlay.clone());
    }

    let mut running = None;
    let ending = catch_unwind(AssertUnwindSafe(|| {
        drive(&rank, running.insert(program(job)))
    }));
    findings::of_ending(&rank, ending)
        .into_iter()
        .for_each(tell);
    // Wait first: reading queues or closing endpoints could unblock a rank that is still running.
    wait_for_all();
    let mut found = overlay.findings(local.rank);
    if shared.is_stopped.load(Acquire) && !shared.is_interrupted.load(Relaxed) {
        found.extend(findings::of_recent_failures(&rank));
    }
    if shared.is_hung.load(Relaxed) {
        found.extend(findings::of_unread_errors(&rank));
    }
    found
        .into_iter()
        .for_each(|finding| tell(ToHub::Found(Box::new(finding))));
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| drop(running))) {
        tell(findings::of_panic(local.rank, &*panic));
    }
    if rank.fabric.borrow().may_have_large_send() {
        tell(ToHub::MayBeSending);
    }
    let is_job_idle = wait_for_all();
    rank.fabric.borrow_mut().close_all(is_job_idle);
    drop(rank);
    tell(ToHub::Goodbye);
}

/// Polls the program until it returns or the job is stopped.
fn drive(rank: &Rank, program: &mut Running) -> Option<Result> {
    let (shared, mut context) = (&*rank.shared, Context::from_waker(&rank.waker));
    let (mut progress, mut idle_polls, mut is_last_poll) = (0, 0u32, false);
    loop {
        rank.waits.borrow_mut().clear();
        if let Poll::Ready(result) = program.as_mut().poll(&mut context) {
            return Some(result);
        }
        if is_last_poll {
            return None;
        }
        if !park_if_idle(rank) {
            let earlier = std::mem::replace(&mut progress, shared.activity.progress());
            idle_polls = if progress == earlier {
                idle_polls.wrapping_add(1)
            } else {
                0
            };
            if idle_polls >= POLLS_BEFORE_YIELDING && idle_polls % POLLS_PER_YIELD == 0 {
                thread::yield_now();
            }
        }
        if shared.is_stopped.load(Acquire) {
            if shared.is_hung.load(Relaxed) {
                return None;
            }
            // Poll once more: this rank may be about to fail or observe as the failed rank did.
            is_last_poll = true;
        }
    }
}

/// Sleeps, if nothing that the program awaits needs polling. The supervisor wakes it when the hub
/// sends something.
#[inline]
fn park_if_idle(rank: &Rank) -> bool {
    let (mut needs_polling, mut alarm) = (false, None::<Duration>);
    for (awaited, _) in rank.waits.borrow().iter() {
        match awaited {
            Awaited::Time(time) => alarm = Some(alarm.map_or(*time, |alarm| alarm.min(*time))),
            Awaited::Exchange(_) | Awaited::Published | Awaited::Clients => {}
            _ => needs_polling = true,
        }
    }
    let activity = &rank.shared.activity;
    // A server's timers would hide a client that hangs.
    let is_timed = alarm.is_some() && !rank.is_serving();
    if is_timed {
        activity.note_timer();
    }
    if needs_polling {
        return false;
    }
    activity.set_sleeping(is_timed);
    match alarm {
        _ if rank.shared.is_stopped.load(Relaxed) => {}
        Some(time) => thread::park_timeout(time.saturating_sub(rank.now())),
        None => thread::park(),
    }
    activity.set_sleeping(false);
    true
}
