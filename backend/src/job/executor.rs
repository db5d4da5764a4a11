//! A rank's thread: it polls the program, and then winds down in step with the others.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::mpsc::Receiver;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use muslin_transport::{Awaited, Job, Result, Transport};

use super::link::ToHub;
use super::member::Place;
use super::rank::{Rank, Shared};
use super::{Program, Running, Seat, account, crash};
use crate::overlay::Overlay;

/// Longer than a round trip on any fabric whose peer is running, so that a timed loop never yields.
const POLLS_BEFORE_YIELDING: u32 = 256;
/// Seldom enough that the passive target of RMA, which sees no progress, still answers at once.
const POLLS_PER_YIELD: u32 = 32;

/// What the courier passes on to a rank.
pub(super) struct Inbox {
    pub rounds: Receiver<Vec<Vec<u8>>>,
    /// Each says whether no rank has a large send under way.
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

pub(super) fn play(seat: &Seat, shared: &Arc<Shared>, inbox: Inbox, program: Program) {
    crash::claim_thread(&shared.pulse);
    let tell = |message| _ = shared.link.send(&message);
    let wait_for_all = || {
        tell(ToHub::Ready);
        inbox.proceed.recv().unwrap_or(false)
    };
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let rank = match Rank::new(seat, shared.clone(), inbox.rounds, waker) {
        Ok(rank) => Rc::new(rank),
        Err(error) => {
            tell(account::of_error(seat.rank, &error, None));
            return tell(ToHub::Goodbye);
        }
    };
    let (rules, is_one_host) = (&seat.settings().rules, seat.runner.launch.meeting.is_none());
    let overlay = Overlay::new(
        rules,
        seat.settings().seed,
        is_one_host,
        is_one_host && seat.place == Place::Thread,
    );
    let mut job = Job::new(rank.clone());
    if !rules.is_empty() {
        job = job.layer(overlay.clone());
    }

    let mut running = None;
    let ending = catch_unwind(AssertUnwindSafe(|| {
        drive(&rank, running.insert(program(job)))
    }));
    account::of_ending(&rank, ending).into_iter().for_each(tell);
    // Reading queues and closing endpoints would set a rank that still runs going again.
    wait_for_all();
    let mut findings = overlay.findings(seat.rank);
    if shared.is_stopped.load(Acquire) && !shared.is_interrupted.load(Relaxed) {
        findings.extend(account::of_recent_failures(&rank));
    }
    if shared.is_hung.load(Relaxed) {
        findings.extend(account::of_unread_errors(&rank));
    }
    findings
        .into_iter()
        .for_each(|finding| tell(ToHub::Found(Box::new(finding))));
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| drop(running))) {
        tell(account::of_panic(seat.rank, &*panic));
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
    let (mut progress, mut fruitless, mut is_last_poll) = (0, 0u32, false);
    loop {
        rank.waits.borrow_mut().clear();
        if let Poll::Ready(result) = program.as_mut().poll(&mut context) {
            return Some(result);
        }
        if is_last_poll {
            return None;
        }
        if !rest(rank) {
            let earlier = std::mem::replace(&mut progress, shared.pulse.progress());
            fruitless = if progress == earlier {
                fruitless.wrapping_add(1)
            } else {
                0
            };
            if fruitless >= POLLS_BEFORE_YIELDING && fruitless % POLLS_PER_YIELD == 0 {
                thread::yield_now();
            }
        }
        if shared.is_stopped.load(Acquire) {
            if shared.is_hung.load(Relaxed) {
                return None;
            }
            // It may have been about to fail or observe in the same way as the rank that did.
            is_last_poll = true;
        }
    }
}

/// Sleeps, if nothing that the program awaits needs polling. The courier wakes it for news.
#[inline]
fn rest(rank: &Rank) -> bool {
    let (mut needs_polling, mut alarm) = (false, None::<Duration>);
    for (awaited, _) in rank.waits.borrow().iter() {
        match awaited {
            Awaited::Time(time) => alarm = Some(alarm.map_or(*time, |alarm| alarm.min(*time))),
            Awaited::Exchange(_) => {}
            _ => needs_polling = true,
        }
    }
    let pulse = &rank.shared.pulse;
    if alarm.is_some() {
        pulse.note_timer();
    }
    if needs_polling {
        return false;
    }
    pulse.set_sleeping(alarm.is_some());
    match alarm {
        _ if rank.shared.is_stopped.load(Relaxed) => {}
        Some(time) => thread::park_timeout(time.saturating_sub(rank.now())),
        None => thread::park(),
    }
    pulse.set_sleeping(false);
    true
}
