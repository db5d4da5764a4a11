//! Looking at a thread that keeps its turn without stopping.

use std::ffi::CStr;
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::time::{Duration, Instant};

use libc::*;
use muslin_provider::mailbox::Mailbox;

use super::backoff::Source;
use super::job::{Halt, Job, Next};
use super::spin::{Finding, MOST_STEPS, Spin, examine};
use super::stepper::{Bounds, Stepper};
use super::thread::{Reason, Wait};
use super::waking::{pause, spend};
use crate::linux::debugger::Pause;
use crate::linux::kernel::ERESTARTNOHAND;
use crate::linux::os::{self, Pid};
use crate::linux::tracer::{Registers, Stop, Ticker, Traced, Watch};
use crate::linux::units::{MILLISECOND, ThreadId};
use crate::linux::{process_settings, procfs};

const FIRST_LOOK: Duration = Duration::from_millis(1);
/// The same for a thread that has spun before.
pub const EARLY_LOOK: Duration = Duration::from_micros(60);
const LONGEST_GAP: Duration = Duration::from_millis(500);
/// A look may step once for each such time until the next look, and at least this often.
const TIME_PER_STEP: Duration = Duration::from_micros(100);
const FEWEST_STEPS: usize = 48;
/// How long a thread may compute before others run in spite of it. After that it gets slices.
const LONGEST_COMPUTATION: Duration = Duration::from_secs(30);
/// The same for one that only reads, from memory that a peer may write through the adapter.
const LONGEST_SCAN: Duration = Duration::from_secs(2);
const SLICE: Duration = Duration::from_millis(20);

/// Calls that the filter lets through, and in which a thread can wait for another of the job.
#[rustfmt::skip]
const NATIVE_WAITS: [c_long; 13] = [
    SYS_flock, SYS_fcntl, SYS_futex, SYS_semop, SYS_semtimedop, SYS_msgrcv, SYS_msgsnd,
    SYS_mq_timedsend, SYS_mq_timedreceive, SYS_splice, SYS_tee, SYS_vmsplice, SYS_sendfile,
];

/// When the running thread is next looked at.
pub struct Lookout {
    /// For how many ticks it has done nothing that can end a turn. Unlike wall time, ticks do not
    /// count a suspended machine or a stopped launcher.
    busy_ticks: u32,
    /// When it last stopped for any reason.
    running_since: Option<Instant>,
    gap: Duration,
    next: Duration,
}

impl Lookout {
    pub fn new() -> Self {
        Self {
            busy_ticks: 0,
            running_since: None,
            gap: Duration::ZERO,
            next: Duration::ZERO,
        }
    }

    /// The thread has stopped by itself.
    pub fn note_stop(&mut self) {
        (self.running_since, self.gap, self.next) = Default::default();
    }
}

/// Whether a thread is blocked in a call that another thread of the job may have to end.
fn native_wait(thread: Pid) -> Option<c_long> {
    let (number, [first, second]) = procfs::blocked_call(thread)?;
    let is_fifo = |address: u64| {
        let bytes: Vec<u8> = (0..PATH_MAX as u64)
            .step_by(8)
            .map_while(|at| os::read_word(thread, address + at).ok())
            .flat_map(u64::to_ne_bytes)
            .collect();
        let path = CStr::from_bytes_until_nul(&bytes)
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        fs::metadata(std::path::Path::new(&format!("/proc/{thread}/cwd")).join(path))
            .is_ok_and(|it| it.file_type().is_fifo())
    };
    let waits = NATIVE_WAITS.contains(&number)
        || number == SYS_open && is_fifo(first)
        || number == SYS_openat && is_fifo(second);
    waits.then_some(number)
}

/// Stops the running thread. Returns its registers, unless it has stopped by itself first.
fn interrupt(job: &mut Job, id: ThreadId) -> Traced<Option<Registers>> {
    let tracee = &job.table[id].tracee;
    tracee.interrupt()?;
    // After an `exec` in another than the main thread, the stop comes under the process's id.
    let stop = tracee.await_stop_or(job.table.process_of(id).pid)?;
    if stop != Stop::Interrupted {
        job.stops.put_back(tracee.id, stop);
        return Ok(None);
    }
    let mut registers = tracee.registers()?;
    // A few calls fail at any stop. The program must not see ours.
    if registers.orig_rax as i64 >= 0 && registers.rax as i64 == -i64::from(EINTR) {
        registers.rax = -i64::from(ERESTARTNOHAND) as u64;
        tracee.set_registers(registers)?;
    }
    Ok(Some(registers))
}

/// Waits until a thread in a native wait is blocked or has left its call. Returns whether it has left.
pub fn has_left_native_wait(job: &Job, id: ThreadId) -> bool {
    let tid = job.table[id].tracee.id;
    loop {
        let is_blocked = procfs::state(tid) == Some('S');
        match job.stops.poll(tid) {
            Some(stop) => break job.stops.put_back(tid, stop),
            None if is_blocked => return false,
            None if procfs::state(tid).is_none_or(|state| state == 'Z') => break,
            None => std::thread::yield_now(),
        }
    }
    true
}

/// Has the thread start its call again, so that it stops as it leaves. Others may then run meanwhile.
fn park_natively(job: &mut Job, id: ThreadId, number: c_long) -> Next {
    if interrupt(job, id)?.is_none() {
        return Ok(None);
    }
    let tracee = &mut job.table[id].tracee;
    tracee.follow(0)?;
    match tracee.await_stop()? {
        Stop::SyscallEdge => tracee.follow(0)?,
        other => {
            job.stops.put_back(tracee.id, other);
            return Ok(None);
        }
    }
    // The filter traces `futex`, so that call stops once more on its way in.
    if number == SYS_futex && tracee.await_stop().is_ok() {
        tracee.follow(0)?;
    }
    if matches!(
        number,
        SYS_semtimedop | SYS_mq_timedsend | SYS_mq_timedreceive
    ) {
        job.note_uncontrolled(
            id,
            "waits on a semaphore set or message queue, whose timeouts stay real",
        );
    }
    job.table[id].is_in_native_call = true;
    Ok(Some(Wait::new(Reason::Native(number), None)))
}

/// Looks at the running thread after a tick. Unless its turn ends, it runs on or its stop is kept.
pub fn tick(job: &mut Job, id: ThreadId, lookout: &mut Lookout, watched: &[Watch]) -> Next {
    job.check_limits()?;
    job.programs
        .stdin
        .feed()
        .map_err(|error| Halt::End(error.into()))?;
    let (now, thread) = (Instant::now(), &job.table[id]);
    let (tid, first) = (
        thread.tracee.id,
        if thread.spin_length.is_some() {
            Duration::ZERO
        } else {
            FIRST_LOOK
        },
    );
    let running = now - *lookout.running_since.get_or_insert(now);
    lookout.busy_ticks = lookout.busy_ticks.saturating_add(1);
    let is_overlong = Ticker::PERIOD * lookout.busy_ticks
        > if thread.was_preempted {
            SLICE
        } else {
            LONGEST_COMPUTATION.max(job.launch.hang_after)
        };
    let wants_break =
        job.debugger_of(id).is_some() && process_settings::interruption() == Some(SIGINT);
    let is_stepped = job.debugger.as_ref().is_some_and(|it| it.is_stepping(tid));
    if running < lookout.next.max(first) && !is_overlong && !wants_break || is_stepped {
        return Ok(None);
    }
    lookout.gap = (running / 2).clamp(FIRST_LOOK / 2, LONGEST_GAP);
    lookout.next = running + lookout.gap;
    match procfs::state(tid) {
        Some('S') => {
            return native_wait(tid).map_or(Ok(None), |number| park_natively(job, id, number));
        }
        Some('R') => {}
        _ => return Ok(None),
    }
    let Some(registers) = interrupt(job, id)? else {
        return Ok(None);
    };
    if wants_break {
        job.pause_for_debugger(id, Pause::Signal(SIGINT))?;
        return Ok(Some(Wait::new(Reason::Resume, None)));
    }
    let is_in_call = registers.orig_rax as i64 >= 0;
    let finding = if is_in_call {
        Finding::Nothing
    } else {
        look_inside(job, id, lookout.gap, watched)?
    };
    let is_scanning = Ticker::PERIOD * lookout.busy_ticks > LONGEST_SCAN
        && matches!(&finding, Finding::Reads(addresses) if addresses.iter().any(|it| peers_may_write(job, id, *it)));
    Ok(match finding {
        Finding::Stopped(stop) => {
            job.stops.put_back(tid, stop);
            None
        }
        Finding::Spins(spin) => Some(park_spinner(job, id, spin)),
        _ if (is_overlong || is_scanning) && is_anything_due(job) => {
            job.note_uncontrolled(id, "ran for very long without waiting, so other threads ran at moments that wall time chose");
            job.table[id].was_preempted = true;
            Some(Wait::new(
                Reason::Delay,
                Some(job.now(id) + 20 * MILLISECOND),
            ))
        }
        _ => Some(Wait::new(Reason::Resume, None)),
    })
}

fn peers_may_write(job: &Job, id: ThreadId, address: u64) -> bool {
    let (range, right) = (
        address..address.saturating_add(1),
        muslin_verbs::access::REMOTE_WRITE,
    );
    job.rank_of(id)
        .is_some_and(|rank| job.service.fabric.is_registered(rank, range, right))
}

fn is_anything_due(job: &Job) -> bool {
    job.table
        .live_processes()
        .iter()
        .map(|it| job.table[*it].threads.len())
        .sum::<usize>()
        > 1
        || job.service.has_events()
        || job.kernel.timers.next_time().is_some()
}

fn look_inside(job: &mut Job, id: ThreadId, gap: Duration, watched: &[Watch]) -> Traced<Finding> {
    let mailbox = job
        .table
        .process_of(id)
        .mailbox
        .map_or(0..0, |start| start..start + size_of::<Mailbox>() as u64);
    let thread = &mut job.table[id];
    let affordable = (gap.as_nanos() / TIME_PER_STEP.as_nanos()) as usize;
    let budget = affordable
        .max(thread.spin_length.unwrap_or(0))
        .clamp(FEWEST_STEPS, MOST_STEPS);
    let bounds = Bounds {
        mailbox,
        has_delay_ahead: thread.points.has_delay_ahead(),
        watched,
    };
    examine(
        Stepper::new(&mut thread.tracee, &bounds)?,
        budget,
        thread.spins,
    )
}

fn park_spinner(job: &mut Job, id: ThreadId, spin: Spin) -> Wait {
    let thread = &mut job.table[id];
    (thread.spin_length, thread.spins) = (Some(2 * spin.steps), thread.spins + 1);
    let process = thread.process;
    if let Some(known) = spin.known {
        job.table[process]
            .known_loops
            .retain(|it| it.anchor != known.anchor);
        job.table[process].known_loops.push(known);
    }
    if spin.counts {
        job.note_uncontrolled(
            id,
            "counts the rounds of a loop that waits on memory, and wall time decides how far",
        );
    }
    if !spin.toggles {
        return Wait {
            reason: Reason::Spin,
            deadline: None,
            words: spin.words,
        };
    }
    // It may have been left holding a lock, so it must go round again even if nothing changes.
    spend(job, id, Source::Yield, 2, FIRST_LOOK);
    pause(job, id, Source::Yield, spin.words)
}
