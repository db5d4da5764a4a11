//! One thread's turn: it runs, and its stops are handled, until it has to wait.

use std::sync::atomic::Ordering::{Relaxed, Release};

use muslin_provider::mailbox::state;
use muslin_provider::protocol::Request;
use muslin_provider::trap::TRAP_MARKER;

use super::backoff::Source;
use super::job::{End, Flow, Halt, Job, Next};
use super::thread::{Reason, Stage, Task, Wait};
use super::ticks::{EARLY_LOOK, Lookout, tick};
use super::waking::{look, pause, tell_news, wake_where};
use super::watchpoints::Watchpoints;
use super::{admission, lifecycle, requests, syscalls, traps};
use crate::linux::debugger::Pause;
use crate::linux::kernel::Call;
use crate::linux::tracer::{Registers, Stop};
use crate::linux::units::{NANOSECOND, ProcessId, ThreadId};
use crate::linux::{os, process_settings};

/// Pollers that spin on each other's lock take turns with it, after this many parks each.
const POLL_TURNS: u32 = 16;
/// WSL 2's seccomp listener takes `bind` before our filter sees it. So a thread that has made a
/// socket stops at every system call for a while, and for a little after each `bind` or `connect`.
const EDGES_BEFORE_BIND: u32 = 128;
const CRASHES: [i32; 5] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGABRT,
    libc::SIGFPE,
    libc::SIGILL,
];

struct Turn {
    id: ThreadId,
    lookout: Lookout,
    watchpoints: Watchpoints,
    /// Whether it is only to poll once more, and need not make way for others who only poll.
    is_routine: bool,
    /// Whether the thread's own code has run, and whether it runs now.
    has_run: bool,
    is_running: bool,
    /// Whether its last stop was for a call of the model's, so that its next may well be.
    is_calling: bool,
}

/// Runs a thread that is ready. `left` is the wait that it has left, and whether its deadline came.
pub fn take_turn(job: &mut Job, id: ThreadId, left: Option<(Reason, bool)>) -> Flow {
    let (process, rank) = (job.table[id].process, job.rank_of(id));
    job.kernel.readiness.forget(id);
    // A fault strikes a rank as it wakes. A Rust rank that polls wakes only for news.
    let is_asleep = rank.is_some_and(|rank| match left {
        Some((Reason::Poll, true)) if job.table[id].request.is_some() => {
            job.service.fabric.is_paused_or_killed(rank)
        }
        _ => !job.service.fabric.may_run(rank),
    });
    if is_asleep || job.table[process].is_stopped {
        job.table[process].held.push(id);
        return Ok(());
    }
    rank.inspect(|rank| job.service.fabric.set_running(*rank, true));
    let before = job.table[id].last_turn.0;
    job.hand_overs += u64::from(before != job.hand_overs);
    job.table[id].last_turn = (job.hand_overs, job.hand_overs - before);
    // Only a thread that has trapped can be given watchpoints.
    if !job.table.watched.is_empty() || !job.table[process].known_loops.is_empty() {
        job.stop_lingering();
    }
    let has_lingered = job
        .lingering
        .iter()
        .position(|it| *it == id)
        .map(|place| job.lingering.swap_remove(place))
        .is_some();
    let is_in_call = std::mem::take(&mut job.table[id].is_in_native_call) || has_lingered;
    let has_polled_on = left == Some((Reason::Poll, true));
    job.table[id].poll_turns = job.table[id].poll_turns.wrapping_add(has_polled_on.into());
    let is_routine = has_polled_on && !job.table[id].poll_turns.is_multiple_of(POLL_TURNS);
    let mut turn = Turn {
        id,
        is_routine,
        lookout: Lookout::new(),
        watchpoints: Watchpoints::default(),
        has_run: false,
        is_running: is_in_call,
        is_calling: false,
    };
    let wait = match run(job, &mut turn) {
        Ok(wait) => Some(wait),
        Err(Halt::End(end)) => return Err(end),
        Err(Halt::Gone) => None,
    };
    if let Some(rank) = rank {
        job.service.fabric.set_running(rank, false);
        wait.as_ref()
            .filter(|_| job.rank_of(id).is_some())
            .inspect(|wait| ask_for_another_turn(job, id, rank, wait.reason));
        if job.service.fabric.has_news(rank) {
            tell_others(job, process, id);
        }
    }
    // What it has done in memory may be what another thread polls for.
    let has_worked = |wait: &Wait| {
        !matches!(wait.reason, Reason::Poll | Reason::Turn) && !job.table[id].backoff.has_begun()
    };
    if turn.has_run && wait.as_ref().is_none_or(has_worked) {
        wake_where(job, process, |reason| reason == Reason::Poll);
    }
    match wait {
        Some(wait) => {
            turn.watchpoints.retain(job, id, |_| false);
            job.table[id].clock_reads = 0;
            job.table.park(id, wait, job.now(id));
        }
        None if job.table.contains(id) => lifecycle::await_end(job, process),
        None => {}
    }
    Ok(())
}

/// Tells a rank's threads of news that came during the turn of one of them.
fn tell_others(job: &mut Job, process: ProcessId, id: ThreadId) {
    let interests = job
        .table
        .contains(id)
        .then(|| std::mem::take(&mut job.table[id].backoff.interests));
    tell_news(job, process);
    if let Some(interests) = interests {
        job.table[id].backoff.interests = interests;
    }
}

/// As in the simulator's own executor, a rank that waits with news unread is woken again.
fn ask_for_another_turn(job: &mut Job, id: ThreadId, rank: usize, reason: Reason) {
    let thread = &mut job.table[id];
    let Some(pending) = thread
        .request
        .as_ref()
        .filter(|_| matches!(reason, Reason::Fabric | Reason::Poll))
    else {
        return;
    };
    let wants_another = match (&pending.stage, &pending.request) {
        (Stage::Waiting(_), Request::CqRead { fid, .. }) => job.service.needs_attention(rank, *fid),
        (Stage::Waiting(_) | Stage::Admitted, _) => job.service.fabric.has_news(rank),
        _ => false,
    };
    job.service
        .end_turn(rank, wants_another && thread.backoff.may_wake_again());
}

fn run(job: &mut Job, turn: &mut Turn) -> Result<Wait, Halt> {
    let id = turn.id;
    loop {
        let wait = match std::mem::replace(&mut job.table[id].task, Task::Run(0)) {
            Task::Run(signal) => run_own_code(job, turn, signal)?,
            Task::Syscall(call) => syscalls::serve(job, id, call)?,
            Task::Request => {
                (turn.lookout, turn.is_calling) = (Lookout::new(), true);
                job.cores.count(job.launch.gdb.is_none());
                requests::serve(job, id)?
            }
            Task::Join => join(job, id)?,
        };
        match wait {
            Some(Wait {
                reason: Reason::Resume,
                ..
            }) => turn.is_running = false,
            Some(wait) => return Ok(wait),
            None => {}
        }
    }
}

/// A process on a real provider has opened its fabric.
fn join(job: &mut Job, id: ThreadId) -> Next {
    let wait = admission::await_rank(job, id);
    match job.rank_of(id).filter(|_| wait.is_none()) {
        Some(rank) if job.debugger.is_none() && job.launch.stops_for_gdb(rank, None) => {
            job.pause_for_debugger(id, Pause::Here)?
        }
        Some(_) => {}
        None => job.table[id].task = Task::Join,
    }
    Ok(wait)
}

/// Lets the thread run up to its next stop or request, and takes note of that.
fn run_own_code(job: &mut Job, turn: &mut Turn, signal: i32) -> Next {
    let id = turn.id;
    let (now, is_stepped) = (
        job.now(id),
        job.debugger_of(id)
            .is_some_and(|it| it.is_stepping(job.table[id].tracee.id)),
    );
    if !std::mem::replace(&mut turn.has_run, true) {
        turn.watchpoints.arm(job, id, turn.is_routine);
    }
    let thread = &mut job.table[id];
    job.mailbox.now.store(now / NANOSECOND, Relaxed);
    job.mailbox.epoch.store(thread.epoch, Relaxed);
    job.mailbox.points_left.store(thread.points.left, Relaxed);
    job.mailbox.invite(
        turn.is_calling && job.launch.gdb.is_none(),
        job.cores.is_far,
    );
    thread.may_have_signal = false;
    if thread.spin_length.is_some() {
        job.ticker.tick_in(EARLY_LOOK);
    }
    if !std::mem::replace(&mut turn.is_running, true) {
        job.mailbox.dismiss();
        match thread.edges_left {
            _ if is_stepped => thread.tracee.step(signal)?,
            0 => thread.tracee.resume(signal)?,
            _ => thread.tracee.follow(signal)?,
        }
    } else if std::mem::take(&mut job.has_answer) {
        // Last, since the thread goes on as soon as it sees this.
        job.mailbox.state.store(state::ANSWERED, Release);
    }
    let event = await_event(job, turn);
    if job.table.contains(id) {
        if !job.mailbox.is_intact() {
            return Err(End::MailboxCorrupted(job.table[id].process).into());
        }
        job.table[id].points.left = job.mailbox.points_left.load(Relaxed).max(1);
    }
    match event? {
        Event::Request => {
            turn.watchpoints.passes = 0;
            job.mailbox.read(&mut job.words);
            requests::accept(job, id, None).map(|()| None)
        }
        Event::Stop(stop) => {
            (turn.is_running, turn.is_calling) = (false, false);
            turn.lookout.note_stop();
            job.cores.count(false);
            handle(job, turn, stop)
        }
        Event::Parked(wait) => {
            if !matches!(wait.reason, Reason::Native(_) | Reason::Resume) {
                // Wall time has decided how many switch points it passed.
                super::waking::begin_round(job, id);
            }
            Ok(Some(wait))
        }
    }
}

enum Event {
    /// It has left a request in the mailbox.
    Request,
    Stop(Stop),
    /// The launcher has stopped it.
    Parked(Wait),
}

fn await_event(job: &mut Job, turn: &mut Turn) -> Result<Event, Halt> {
    let (tid, pid, mut found) = (
        job.table[turn.id].tracee.id,
        job.table.process_of(turn.id).pid,
        None,
    );
    let has_stopped = || {
        found = job.stops.poll(tid);
        found.is_some()
    };
    if job.mailbox.await_request(has_stopped) && found.is_none() {
        return Ok(Event::Request);
    }
    loop {
        match found
            .or_else(|| job.stops.wait(tid))
            .or_else(|| job.stops.take_exec(pid))
        {
            Some(stop) if stop.is_end() => {
                job.stops.put_back(tid, stop);
                return Err(Halt::Gone);
            }
            Some(stop) => return Ok(Event::Stop(stop)),
            None => {}
        }
        if let Some(wait) = tick(job, turn.id, &mut turn.lookout, &turn.watchpoints.set)? {
            return Ok(Event::Parked(wait));
        }
    }
}

fn handle(job: &mut Job, turn: &mut Turn, stop: Stop) -> Next {
    let id = turn.id;
    if matches!(stop, Stop::Syscall) {
        turn.watchpoints.passes = 0;
    }
    match stop {
        Stop::Syscall => match job.table[id].tracee.enter()? {
            (libc::SYS_sched_yield, arguments @ [TRAP_MARKER, ..]) => {
                traps::serve(job, id, arguments)
            }
            (libc::SYS_sched_yield, _) => traps::yield_turn(job, id),
            (libc::SYS_exit, _) => Err(lifecycle::exit_thread(job, id)),
            call => {
                match call {
                    (libc::SYS_socket, [family, ..]) if family as i32 != libc::AF_UNIX => {
                        job.table[id].edges_left = EDGES_BEFORE_BIND
                    }
                    (libc::SYS_bind | libc::SYS_connect, _) => job.table[id].edges_left /= 8,
                    _ => {}
                }
                syscalls::serve(job, id, Call::new(call, job.now(id)))
            }
        },
        Stop::SyscallEdge => {
            let thread = &mut job.table[id];
            thread.edges_left = thread.edges_left.saturating_sub(1);
            Ok(thread.tracee.claim(libc::SYS_bind).map(|()| None)?)
        }
        Stop::Signal(signal) => take_signal(job, turn, signal),
        Stop::Child { is_vfork } => lifecycle::note_child(job, id, is_vfork),
        Stop::Exec => {
            turn.watchpoints.set.clear();
            Ok(lifecycle::note_exec(job, id).map(|()| None)?)
        }
        Stop::Interrupted | Stop::Ended(_) => Ok(None),
    }
}

fn take_signal(job: &mut Job, turn: &mut Turn, signal: i32) -> Next {
    let id = turn.id;
    let (code, process) = (job.table[id].tracee.signal_code()?, job.table[id].process);
    match signal {
        libc::SIGSEGV if code == libc::SI_KERNEL && read_tsc(job, id)? => {
            let is_waiting = syscalls::count_clock_read(job, id) && look(job, id, Source::Clock);
            return Ok(is_waiting.then(|| pause(job, id, Source::Clock, Vec::new())));
        }
        libc::SIGPIPE if job.kernel.spared.take() == Some(id) => return Ok(None),
        libc::SIGINT if code == libc::SI_KERNEL && job.debugger.is_some() => return Ok(None),
        libc::SIGTRAP => {
            let why = job
                .debugger_of(id)
                .map(|it| it.claim_trap(&job.table[id].tracee))
                .transpose()?
                .flatten();
            let is_ours = why.is_some() || code == libc::TRAP_HWBKPT;
            why.map(|why| job.pause_for_debugger(id, why)).transpose()?;
            if is_ours {
                let wait = turn
                    .watchpoints
                    .handle(job, id, code == libc::TRAP_HWBKPT)?;
                return Ok(wait.and_then(|wait| syscalls::throttle(job, id, Some(wait))));
            }
        }
        // Ctrl-C reaches the job too. Its report must show the job as it was before that.
        _ if process_settings::interruption() == Some(signal) => job.check_limits()?,
        _ if CRASHES.contains(&signal) => {
            if job.table[process].crash.is_none() {
                job.table[process].crash = Some(job.place_of(id));
                let (ids, stack) = job.stack_of(id);
                job.table[process].provider_stack = job
                    .service
                    .fabric
                    .memory()
                    .places
                    .provider_stack(ids, &stack);
            }
            if job.debugger_of(id).is_some()
                || job.debugger.is_none() && job.launch.debugs(job.rank_of(id))
            {
                job.pause_for_debugger(id, Pause::Signal(signal))?;
            }
        }
        _ => {}
    }
    job.table[id].task = Task::Run(signal);
    Ok(None)
}

/// Does the work of `rdtsc` or `rdtscp`, if that is what the thread has faulted at.
fn read_tsc(job: &mut Job, id: ThreadId) -> Result<bool, Halt> {
    let (now, process, mut code) = (job.now(id), job.table[id].process, [0; 3]);
    let it = job.table[id].tracee.registers()?;
    let _ = os::read_memory(job.table[id].tracee.id, it.rip, &mut code);
    let (len, rcx) = match code {
        [0x0f, 0x31, _] => (2, it.rcx),
        [0x0f, 0x01, 0xf9] => (3, 0),
        _ => return Ok(false),
    };
    let count = job.table[process].tsc.read(now);
    job.table[id].tracee.set_registers(Registers {
        rax: count & 0xffff_ffff,
        rdx: count >> 32,
        rcx,
        rip: it.rip + len,
        ..it
    })?;
    Ok(true)
}
