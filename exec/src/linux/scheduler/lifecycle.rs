//! Threads and processes as they start, call `exec` and end.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use super::job::{Flow, Halt, Job, Next};
use super::side_traffic;
use super::thread::{Process, Reason, Wait};
use super::waking::{begin_round, pass_point, release, tell_signal, wake};
use crate::error::cannot;
use crate::linux::kernel::Effect;
use crate::linux::os::{self, Pid};
use crate::linux::tracer::{Traced, Tracee};
use crate::linux::units::{ProcessId, ThreadId};
use crate::linux::{process_settings, procfs};

/// How long a killed process gets to end. One in a wait for a disk may take longer.
const EXIT_TIMEOUT: Duration = Duration::from_secs(30);
/// The code segment of 64-bit programs.
const CODE_SEGMENT: u64 = 0x33;

/// Starts all copies of the next program.
pub fn start_program(job: &mut Job) -> Flow {
    job.watchdog.note_progress(job.service.clock(None));
    // The program inherits the launcher's core.
    job.cores.go(false);
    for _ in 0..job.launch.copies {
        let (program, reserved) = (
            job.programs.started.len(),
            (job.kernel.readiness.fd(), job.kernel.descriptors.reserved),
        );
        let tracee = job
            .programs
            .start_next(&job.settings, reserved, &job.stops)?;
        job.kernel.descriptors.set_input(job.programs.stdin.name());
        let process = job.table.add_process(Process {
            pid: tracee.id,
            program,
            ..Process::default()
        });
        job.programs
            .started
            .push((process, job.service.clock(None)));
        let id = job.table.add_thread(process, tracee);
        // Address 0 is never mapped, so a permitted read of it faults.
        match os::read_word(job.table[process].pid, 0) {
            Err(error) if !matches!(error.raw_os_error(), Some(libc::EFAULT | libc::ESRCH)) => {
                return Err(cannot("reach a program's memory with process_vm_readv")(error).into());
            }
            _ => _ = prepare_image(job, id),
        }
    }
    Ok(())
}

/// Takes from a new program the kernel's own clocks and its random bytes.
fn prepare_image(job: &mut Job, id: ThreadId) -> Traced {
    let (process, tid) = (job.table[id].process, job.table[id].tracee.id);
    job.table[process].name = procfs::name(tid);
    super::membership::note_membership(job, process);
    let registers = job.table[id].tracee.registers()?;
    if registers.cs != CODE_SEGMENT {
        job.note_uncontrolled(id, "is a 32-bit program, whose waits and clocks stay real");
        return Ok(());
    }
    // The stack holds argc, the arguments, the environment and the auxiliary vector.
    let word = |address| os::read_word(tid, address).unwrap_or(0);
    let environment = registers.rsp + 8 * (word(registers.rsp) + 2);
    let vector = (environment..)
        .step_by(8)
        .find(|address| word(*address) == 0)
        .unwrap_or(0)
        + 8;
    for entry in (vector..).step_by(16) {
        let _ = match word(entry) {
            libc::AT_NULL => break,
            // Without the vDSO, the C library asks for the time through system calls.
            libc::AT_SYSINFO_EHDR => os::write_memory(tid, entry, &libc::AT_IGNORE.to_ne_bytes()),
            libc::AT_RANDOM => {
                os::write_memory(tid, word(entry + 8), &job.kernel.entropy.draw(process, 16))
            }
            _ => Ok(()),
        };
    }
    Ok(())
}

/// The running thread has started a thread or a process.
pub fn note_child(job: &mut Job, id: ThreadId, is_vfork: bool) -> Next {
    let child = Tracee::new(job.table[id].tracee.event_id()?, &job.stops);
    // If it has been killed already, the next look at the ended threads finds it.
    let _ = child.await_stop();
    let (parent, it) = (job.table[id].process, job.table.process_of(id));
    let process = if procfs::process_of(child.id) == Some(it.pid) {
        parent
    } else {
        job.debugger_of(id)
            .filter(|_| !is_vfork)
            .inspect(|it| it.clean_child(child.id));
        job.table.add_process(Process {
            pid: child.id,
            name: it.name.clone(),
            parent: Some(parent),
            program: it.program,
            mpi: it.mpi,
            holds: is_vfork.then_some(id),
            mailbox: it.mailbox,
            tsc: it.tsc,
            ..Process::default()
        })
    };
    let new = job.table.add_thread(process, child);
    // A forked child has a copy of the answers that its parent remembers.
    job.table[new].epoch = job.table[id].epoch + 1;
    begin_round(job, new);
    begin_round(job, id);
    job.table[id].backoff.end();
    Ok(match is_vfork {
        true => Some(Wait::new(Reason::Vfork, None)),
        false => pass_point(job, id, || "after starting a thread or process".into()),
    })
}

/// The running thread has called `exec`, which has ended the others of its process.
pub fn note_exec(job: &mut Job, id: ThreadId) -> Traced {
    let process = job.table[id].process;
    let others: Vec<_> = job.table[process]
        .threads
        .iter()
        .copied()
        .filter(|it| *it != id)
        .collect();
    others
        .into_iter()
        .for_each(|other| remove_thread(job, other));
    job.table.rename_thread(id, job.table[process].pid);
    forget_image(job, process, true);
    (job.table[process].rank, job.table[process].mailbox) = (None, None);
    (job.table[id].request, job.table[id].spin_length) = (None, None);
    begin_round(job, id);
    prepare_image(job, id)
}

fn forget_image(job: &mut Job, process: ProcessId, is_exec: bool) {
    job.table[process].known_loops.clear();
    job.kernel.forget_process(process, is_exec);
    job.service
        .fabric
        .memory()
        .places
        .forget(job.table[process].pid);
    leave_rank(job, process);
    job.table[process]
        .holds
        .take()
        .map(|parent| wake(job, parent));
}

fn remove_thread(job: &mut Job, id: ThreadId) {
    job.stops.forget(job.table[id].tracee.id);
    job.lingering.retain(|other| *other != id);
    job.kernel.futexes.forget(id);
    job.kernel.readiness.forget(id);
    job.table.remove_thread(id);
}

fn release_joiners(job: &mut Job, process: ProcessId) {
    job.kernel
        .futexes
        .release_changed(process)
        .into_iter()
        .for_each(|id| _ = wake(job, id));
}

/// The running thread calls `exit`, which ends it alone.
pub fn exit_thread(job: &mut Job, id: ThreadId) -> Halt {
    let (process, tid) = (job.table[id].process, job.table[id].tracee.id);
    let _ = job.table[id].tracee.resume(0);
    if job.table[process].threads.len() == 1 {
        return Halt::Gone;
    }
    if tid == job.table[process].pid {
        // The kernel reports a main thread's end only with that of its process.
        while procfs::state(tid).is_some_and(|state| state != 'Z') {
            std::thread::yield_now();
        }
    } else {
        let _ = job.table[id].tracee.await_stop();
    }
    remove_thread(job, id);
    reap(job);
    release_joiners(job, process);
    Halt::Gone
}

/// Handles the ends that have been collected.
pub fn reap(job: &mut Job) {
    while let Some((tid, status)) = job.stops.take_ended() {
        let process = job
            .table
            .process_with(tid)
            .filter(|it| job.table[*it].pid == tid);
        job.table
            .thread_with(tid)
            .inspect(|id| remove_thread(job, *id));
        process.inspect(|process| end_process(job, *process, status));
    }
}

/// Waits for the end of a process that is on its way there: wall time must not decide who notices.
pub fn await_end(job: &mut Job, process: ProcessId) {
    let start = Instant::now();
    job.lingering.retain(|id| job.table[*id].process != process);
    for id in job.table[process].threads.clone().into_iter().rev() {
        let tid = job.table[id].tracee.id;
        if tid != job.table[process].pid {
            job.stops
                .wait(tid)
                .inspect(|stop| job.stops.put_back(tid, *stop));
        }
    }
    reap(job);
    while job.table[process].status.is_none() && start.elapsed() < EXIT_TIMEOUT {
        let pid = job.table[process].pid;
        job.stops
            .wait(pid)
            .filter(|stop| stop.is_end())
            .inspect(|stop| job.stops.put_back(pid, *stop));
        reap(job);
    }
}

fn end_process(job: &mut Job, process: ProcessId, status: ExitStatus) {
    job.table[process]
        .threads
        .clone()
        .into_iter()
        .for_each(|id| remove_thread(job, id));
    job.table.forget_pid(process);
    forget_image(job, process, false);
    job.table[process].status = Some(status);
    // Ctrl-C reaches the programs too, so what becomes of them after it is no failure of theirs.
    job.table[process].is_killed |= process_settings::interruption().is_some();
    job.notes.ended.push(process);
    let pid = job.table[process].pid;
    job.debugger
        .iter_mut()
        .filter(|it| it.is_attached_to(pid))
        .for_each(|it| it.note_end(status));
    release_joiners(job, process);
    job.table[process]
        .parent
        .inspect(|parent| tell_signal(job, *parent));
    // A child may have asked for a signal at its parent's death.
    let mut children = job.table.live_processes();
    children.retain(|child| job.table[*child].parent == Some(process));
    children
        .into_iter()
        .for_each(|child| after_signal(job, child));
}

fn after_signal(job: &mut Job, process: ProcessId) {
    job.stop_lingering();
    // Only SIGKILL moves a thread out of its stop, and ptrace then refuses it.
    let is_dying = |id: &ThreadId| {
        !job.table[*id].is_in_native_call && job.table[*id].tracee.registers().is_err()
    };
    if job.table[process].threads.iter().any(is_dying) {
        await_end(job, process);
    } else {
        tell_signal(job, process);
    }
}

/// Does what a system call or a timer has made necessary. `id` is the thread that made the call.
pub fn apply(job: &mut Job, id: Option<ThreadId>, effects: Vec<Effect>) {
    for effect in effects {
        match effect {
            Effect::Wake(thread) => _ = wake(job, thread),
            Effect::Uncontrolled(what) => id
                .into_iter()
                .for_each(|id| job.note_uncontrolled(id, &what)),
            Effect::Used(channel, bytes) => id
                .into_iter()
                .for_each(|id| side_traffic::note(job, id, &channel, bytes)),
            Effect::Unmaps {
                range,
                spares_shared,
            } => id
                .into_iter()
                .for_each(|id| note_unmap(job, id, range.clone(), spares_shared)),
            Effect::MapsDevice => job.service.fabric.memory().devices.note_mapping(),
            Effect::Signalled { target, signal } => {
                let one = |target: Pid| job.table.process_with(target).into_iter().collect();
                for process in target.map_or_else(|| job.table.live_processes(), one) {
                    if signal == libc::SIGCONT || signal == libc::SIGSTOP && target.is_some() {
                        job.table[process].is_stopped = signal == libc::SIGSTOP;
                        release(job, process);
                    }
                    after_signal(job, process);
                }
            }
        }
    }
}

/// Tells the fabric of pages that a NIC has pinned, and that their process is about to lose.
fn note_unmap(job: &mut Job, id: ThreadId, range: std::ops::Range<u64>, spares_shared: bool) {
    let fabric = &job.service.fabric;
    let is_pinned = |rank: &usize| {
        fabric.is_registered(*rank, range.clone(), 0) || fabric.is_pinned(*rank, &range)
    };
    let Some(rank) = job.rank_of(id).filter(is_pinned) else {
        return;
    };
    if spares_shared && procfs::is_shared(job.table[id].tracee.id, range.start) {
        return;
    }
    let (ids, stack) = job.stack_of(id);
    let fabric = &mut job.service.fabric;
    let place = fabric.memory().places.of_stack(ids, &stack);
    if job.launch.device.is_some() {
        return fabric.note_unmap(
            muslin_sim::fabric::Caller {
                rank,
                place,
                is_direct: false,
            },
            range,
        );
    }
    // AddressSanitizer's allocator is not the program's doing.
    let is_raw = !fabric.memory().is_sanitized(rank)
        && fabric.memory().places.is_raw_system_call(ids, &stack);
    fabric.unmap(rank, range, is_raw, place);
}

/// Kills the process of a rank that a fault has struck.
pub fn kill_rank(job: &mut Job, rank: usize) {
    if let Some(process) = job.process_of_rank(rank) {
        job.table[process].is_killed = true;
        os::kill(job.table[process].pid);
        await_end(job, process);
    }
}

/// Ends every process of the job, and removes what they have left behind.
pub fn kill_all(job: &mut Job) {
    let live = job.table.live_processes();
    live.iter()
        .for_each(|process| os::kill(job.table[*process].pid));
    live.into_iter().for_each(|process| await_end(job, process));
    // A child that was being born is known only to the kernel.
    job.stops.kill_strays();
    let ended = job.table.processes().filter(|(_, it)| it.parent.is_some());
    ended
        .map(|(_, it)| it.pid)
        .filter(|pid| procfs::is_adopted_zombie(*pid))
        .for_each(os::reap);
    for (path, inode) in job.shared_files.drain(..) {
        if fs::metadata(&path).is_ok_and(|it| it.ino() == inode) {
            let _ = fs::remove_file(path);
        }
    }
}

/// A process has ended, or has called `exec`.
fn leave_rank(job: &mut Job, process: ProcessId) {
    if let Some(rank) = job.table[process].rank {
        job.ranks.all[rank].is_vacant = job.service.detach(rank);
    }
}
