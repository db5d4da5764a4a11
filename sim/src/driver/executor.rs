//! Runs the ranks that can run, jumps to the next event when none can, and stops when neither is left.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use muslin_transport::{Awaited, Job, Outcome, Report, Result};

use super::exchange::Exchange;
use super::failures::{Failure, explain_hang, failure_of, failure_of_panic};
use super::heap::Heap;
use super::rank::SimRank;
use super::servers::Servers;
use super::watchdog::{Heartbeat, Run};
use super::world::{RankState, Turn, World};
use crate::base::prefetch;
use crate::fabric::{Death, Fabric, Limits, Place, Rulebook, Time};
use crate::faults::{Journal, Schedule};

const MICROSECOND: Time = 1_000_000;
/// A rank that polls and watches the clock is given this long to give up by itself.
const LONGEST_IDLE: Time = 3600 * 1_000_000 * MICROSECOND;
/// Once nothing is due, polling loops get this many more turns in all, in case they count them.
const LAST_TURNS: usize = 20_000;
/// So many turns in which nothing advances are a hang, even if a rank keeps waking itself.
const FUTILE_TURNS: usize = 1_000_000;
/// A server may tick so often while a client sleeps, since that client may sleep for ever.
const IDLE_SERVER_TURNS: usize = 100_000_000;
/// Enough for combinators that yield to be nested several deep.
const POLLS_PER_TURN: u32 = 16;

/// All that decides a run, but for its program.
pub(crate) struct Plan<'a> {
    pub rulebook: Rc<Rulebook>,
    pub ranks: usize,
    pub ranks_per_host: usize,
    pub nics: usize,
    pub limits: Limits,
    pub schedule: &'a Schedule,
    /// Whether a rank that blocks the thread ends the process.
    pub is_watched: bool,
}

/// Set when a future wakes the executor itself, as one that only yields does.
#[derive(Default)]
struct Nudge(AtomicBool);

impl Wake for Nudge {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Tells the watchdog that a run has ended, even by a panic, and which run goes on around it.
struct EndOfRun<'a>(&'a Heartbeat, Option<Run>);

impl Drop for EndOfRun<'_> {
    fn drop(&mut self) {
        self.0.replace_run(self.1.take());
    }
}

/// A rank's program.
pub(crate) type Task<'a> = Pin<Box<dyn Future<Output = Result> + 'a>>;

struct Executor<'a, 'p> {
    world: Rc<RefCell<World>>,
    program: &'p dyn Fn(Job) -> Task<'a>,
    /// The ranks that a fault has killed, and will start again.
    restarting: BTreeSet<usize>,
    /// `None` once a rank has ended, and while it is restarting.
    tasks: Vec<Option<Task<'a>>>,
    unfinished: usize,
    nudge: Arc<Nudge>,
    waker: Waker,
    advances_seen: u64,
    timers_seen: u64,
    futile_turns: usize,
    idle_server_turns: usize,
    /// The first rank to fail ends the run.
    failure: Option<Failure>,
}

pub(crate) fn run<'a>(plan: &Plan, program: &dyn Fn(Job) -> Task<'a>) -> (Report, Journal) {
    let mut fabric = Fabric::new(
        plan.rulebook.clone(),
        plan.schedule,
        plan.limits,
        Heap::default(),
    );

    fabric.set_nics(plan.nics);
    fabric.reserve(plan.ranks);
    for rank in 0..plan.ranks {
        fabric.add_rank(rank / plan.ranks_per_host);
        fabric.wake(rank);
    }
    let nudge = Arc::new(Nudge::default());
    let waker = Waker::from(nudge.clone());
    let heartbeat = Heartbeat::current();
    let (model, seed) = (plan.rulebook.model().clone(), plan.schedule.seed);
    let outer_run = heartbeat.replace_run(plan.is_watched.then_some(Run {
        model,
        seed,
        hang_after: plan.limits.hang_after,
    }));
    let _watched = EndOfRun(&heartbeat, outer_run);
    let world = Rc::new(RefCell::new(World {
        exchange: Exchange::new(fabric.may_restart()),
        fabric,
        published: Default::default(),
        lingering: Vec::new(),
        servers: Servers::new(plan.ranks),
        cost: Default::default(),
        seed: plan.schedule.seed,
        ranks: (0..plan.ranks).map(|_| RankState::default()).collect(),
        exchange_place: Place::Unknown,
        roster: None,
        observed: Vec::new(),
        turn: Turn::default(),
        waker: waker.clone(),
        heartbeat: heartbeat.clone(),
        is_over: false,
    }));
    let tasks = (0..plan.ranks).map(|rank| Some(start(&world, program, rank)));
    let tasks = tasks.collect();
    let mut executor = Executor {
        world,
        program,
        restarting: BTreeSet::new(),
        tasks,
        unfinished: plan.ranks,
        nudge,
        waker,
        advances_seen: 0,
        timers_seen: 0,
        futile_turns: 0,
        idle_server_turns: 0,
        failure: None,
    };
    executor.drive();
    let mut report = executor.report(plan);
    let journal = executor
        .world
        .borrow_mut()
        .fabric
        .close_journal(&mut report);
    (report, journal)
}

fn start<'a>(
    world: &Rc<RefCell<World>>,
    program: &dyn Fn(Job) -> Task<'a>,
    rank: usize,
) -> Task<'a> {
    let world = world.clone();
    let job = Job::new(Rc::new(SimRank { world, rank }));
    // A panic before the future is made counts as one in its first turn.
    let task = catch_unwind(AssertUnwindSafe(|| program(job)));
    task.unwrap_or_else(|panic| Box::pin(async { resume_unwind(panic) }))
}

impl Executor<'_, '_> {
    fn drive(&mut self) {
        let most_futile = FUTILE_TURNS + 100 * self.tasks.len();
        while self.unfinished > 0 && self.failure.is_none() && self.futile_turns < most_futile {
            let mut world = self.world.borrow_mut();
            let rank = loop {
                if world.fabric.death().is_some() || world.fabric.has_reached_limit() {
                    return;
                }
                if let Some(rank) = world.fabric.next_woken() {
                    break rank;
                }
                if !world.fabric.step()
                    && (self.futile_turns >= LAST_TURNS
                        || !rouse_pollers(&mut world, self.futile_turns))
                {
                    return;
                }
            };
            if let Some(next) = world.fabric.rank_to_prefetch() {
                prefetch(&world.ranks[next]);
                self.tasks[next].iter().for_each(|task| prefetch(&**task));
            }
            drop(world);
            self.take_turn(rank);
        }
    }

    #[inline]
    fn take_turn(&mut self, rank: usize) {
        let Some(task) = &mut self.tasks[rank] else {
            return self.restart_if_due(rank);
        };
        let wakers = {
            let mut world = self.world.borrow_mut();
            if world.fabric.is_killed(rank) {
                drop(world);
                return self.kill(rank);
            }
            world.heartbeat.begin_turn(rank);
            world.fabric.set_running(rank, true);
            world.turn = Turn {
                advances_seen: self.advances_seen,
                ..Turn::default()
            };
            world.ranks[rank].waits.clear();
            world.ranks[rank].wakers.take()
        };
        if let Some(wakers) = wakers {
            wakers.into_iter().for_each(Waker::wake);
        }
        let mut polls = 0;
        let polled = catch_unwind(AssertUnwindSafe(|| {
            loop {
                self.nudge.0.store(false, Ordering::Relaxed);
                let polled = task.as_mut().poll(&mut Context::from_waker(&self.waker));
                polls += 1;
                // `FuturesUnordered` yields once it has polled all its futures. A new turn would wake them
                // all again, and the rank would never rest.
                let has_yielded = polled.is_pending() && self.nudge.0.load(Ordering::Relaxed);
                if !has_yielded
                    || polls == POLLS_PER_TURN
                    || self.world.borrow().ranks[rank].wakers.is_none()
                {
                    break polled;
                }
            }
        }));
        match polled {
            Ok(Poll::Pending) => self.park(rank),
            Ok(Poll::Ready(result)) => {
                let explain = |error| failure_of(&self.world.borrow().fabric, rank, &error);
                self.end(rank, result.err().map(explain))
            }
            Err(panic) => {
                let failure = failure_of_panic(&self.world.borrow().fabric, rank, &*panic);
                self.end(rank, Some(failure))
            }
        }
    }

    /// Decides what, besides the fabric, will wake a rank that has yielded.
    #[inline]
    fn park(&mut self, rank: usize) {
        let world = &mut *self.world.borrow_mut();
        let (fabric, state) = (&mut world.fabric, &mut world.ranks[rank]);
        fabric.set_running(rank, false);
        let has_advanced =
            std::mem::replace(&mut self.advances_seen, fabric.advances()) != fabric.advances();
        // Timers have limits of their own.
        let has_new_timer =
            std::mem::replace(&mut self.timers_seen, fabric.timers()) != fabric.timers();
        self.idle_server_turns += usize::from(world.turn.is_idle_server);
        let is_excused = has_new_timer
            || (world.turn.is_idle_server && self.idle_server_turns < IDLE_SERVER_TURNS);
        self.futile_turns = if has_advanced {
            self.idle_server_turns = 0;
            0
        } else {
            self.futile_turns + usize::from(!is_excused)
        };
        let now = fabric.clock(rank);
        if world.turn.wants_another {
            fabric.wake_again(rank, has_advanced);
        } else if self.nudge.0.load(Ordering::Relaxed) {
            fabric.wake_again(rank, false);
        }
        if has_advanced || !world.turn.has_read_clock {
            state.idle_since = None;
        }
        if world.turn.has_read_clock && polls(state) {
            // It may be watching for a deadline, so time must pass: in growing steps.
            let idle = now - *state.idle_since.get_or_insert(now);
            if idle < LONGEST_IDLE {
                fabric.set_alarm(rank, now.saturating_add((idle / 8).max(MICROSECOND)));
            }
        }
    }

    #[cold]
    fn kill(&mut self, rank: usize) {
        if !self.world.borrow().fabric.awaits_restart(rank) {
            return self.end(rank, None);
        }
        self.tasks[rank] = None;
        self.world.borrow_mut().ranks[rank] = RankState::default();
        self.world.borrow_mut().servers.restart(rank);
        self.restarting.insert(rank);
        self.restart_if_due(rank);
    }

    #[cold]
    fn restart_if_due(&mut self, rank: usize) {
        if self.restarting.contains(&rank) && self.world.borrow_mut().fabric.restart_if_due(rank) {
            self.restarting.remove(&rank);
            self.tasks[rank] = Some(start(&self.world, self.program, rank));
            self.world.borrow_mut().fabric.wake(rank);
        }
    }

    fn end(&mut self, rank: usize, failure: Option<Failure>) {
        self.unfinished -= 1;
        self.futile_turns = 0;
        self.failure = failure;
        if self.failure.is_none() {
            self.tasks[rank] = None;
        }
        let mut world = self.world.borrow_mut();
        world.ranks[rank].waits.clear();
        if world.servers.end(rank) {
            world.wake_those_awaiting(Awaited::Clients);
        }
    }

    fn report(&mut self, plan: &Plan) -> Report {
        let world = &mut *self.world.borrow_mut();
        world.is_over = true;
        let fabric = &world.fabric;
        let (outcome, told) = match (fabric.death(), self.failure.take()) {
            (Some(Death::Hang), _) => (Outcome::Hang, Vec::new()),
            (Some(_), _) => (Outcome::Error, Vec::new()),
            (None, Some(failure)) => failure,
            (None, None) if self.unfinished == 0 => (Outcome::Ok, Vec::new()),
            (None, None) => (
                Outcome::Hang,
                explain_hang(world, |rank| self.tasks[rank].is_some()),
            ),
        };
        let model = plan.rulebook.model();
        let mut report = Report::new(format!("sim:{}", model.name()), plan.schedule.seed, outcome);
        report.evidence = Some(model.evidence());
        report.digest = Some(format!("{:016x}", fabric.digest()));
        let end = (0..plan.ranks).map(|rank| fabric.clock(rank)).max();
        world.cost.time_ns = end.unwrap_or(0) / 1000;
        report.cost = Some(world.cost);
        report.findings = fabric.findings(outcome == Outcome::Ok, told);
        world.observed.sort_by_key(|(rank, ..)| *rank);
        world
            .observed
            .drain(..)
            .for_each(|(_, name, value)| report.observe(name, value));
        if let Some(death) = fabric.death() {
            report.observe("died", death.to_string());
        }
        report
    }
}

fn polls(state: &RankState) -> bool {
    state
        .waits
        .iter()
        .any(|(awaited, _)| *awaited == Awaited::Change)
}

/// Nothing is due: gives each polling loop one more turn. False if there is none.
fn rouse_pollers(world: &mut World, futile_turns: usize) -> bool {
    // The steps grow, for a loop that looks at the clock only now and then.
    let step = MICROSECOND * (futile_turns as Time + 1);
    let mut has_any = false;
    for (rank, _) in world
        .ranks
        .iter()
        .enumerate()
        .filter(|(_, state)| polls(state) && state.idle_since.is_none())
    {
        world
            .fabric
            .set_alarm(rank, world.fabric.clock(rank).saturating_add(step));
        has_any = true;
    }
    has_any
}
