//! The job's threads and processes: which are ready, and until when the others wait.

use std::collections::{BTreeSet, VecDeque};
use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;

use super::thread::{Process, Reason, Thread, Wait};
use crate::linux::os::Pid;
use crate::linux::tracer::Tracee;
use crate::linux::units::{ProcessId, ThreadId, Time};

const LIVE: &str = "the thread has not ended";

enum State {
    Running,
    /// With the wait that has just ended, if any, and whether its deadline ended it.
    Ready(Option<(Reason, bool)>),
    /// With the time at which the wait began.
    Waiting(Wait, Time),
}

#[derive(Default)]
pub struct Table {
    /// By id. One that has ended leaves only its slot.
    threads: Vec<Option<Box<(Thread, State)>>>,
    processes: Vec<Process>,
    by_tid: FxHashMap<Pid, ThreadId>,
    by_pid: FxHashMap<Pid, ProcessId>,
    ready: VecDeque<ThreadId>,
    /// The deadlines that programs have asked for, and those of pollers. Equal ones go by thread.
    deadlines: BTreeSet<(Time, ThreadId)>,
    polls: BTreeSet<(Time, ThreadId)>,
    /// The threads whose waits the launcher must look at to see whether they have ended.
    pub watched: BTreeSet<ThreadId>,
}

impl Index<ThreadId> for Table {
    type Output = Thread;

    fn index(&self, id: ThreadId) -> &Thread {
        &self.entry(id).expect(LIVE).0
    }
}

impl IndexMut<ThreadId> for Table {
    fn index_mut(&mut self, id: ThreadId) -> &mut Thread {
        self.get_mut(id).expect(LIVE)
    }
}

impl Index<ProcessId> for Table {
    type Output = Process;

    fn index(&self, id: ProcessId) -> &Process {
        &self.processes[id.0]
    }
}

impl IndexMut<ProcessId> for Table {
    fn index_mut(&mut self, id: ProcessId) -> &mut Process {
        &mut self.processes[id.0]
    }
}

impl Table {
    pub fn add_process(&mut self, process: Process) -> ProcessId {
        let id = ProcessId(self.processes.len());
        self.by_pid.insert(process.pid, id);
        self.processes.push(process);
        id
    }

    /// Adds a thread that is ready.
    pub fn add_thread(&mut self, process: ProcessId, tracee: Tracee) -> ThreadId {
        let (id, number) = (ThreadId(self.threads.len()), self[process].births);
        self[process].births += 1;
        self[process].threads.push(id);
        self.by_tid.insert(tracee.id, id);
        self.threads.push(Some(Box::new((
            Thread::new(process, number, tracee),
            State::Ready(None),
        ))));
        self.ready.push_back(id);
        id
    }

    pub fn remove_thread(&mut self, id: ThreadId) {
        self.leave_wait(id);
        if let Some((thread, _)) = self.threads[id.0].take().map(|it| *it) {
            self.by_tid.remove(&thread.tracee.id);
            self[thread.process].threads.retain(|other| *other != id);
        }
    }

    /// A thread that calls `exec` takes its process's id.
    pub fn rename_thread(&mut self, id: ThreadId, tid: Pid) {
        let old = std::mem::replace(&mut self[id].tracee.id, tid);
        self.by_tid.remove(&old);
        self.by_tid.insert(tid, id);
    }

    /// The kernel may give its id to another process from now on.
    pub fn forget_pid(&mut self, process: ProcessId) {
        self.by_pid.remove(&self.processes[process.0].pid);
    }

    pub fn contains(&self, id: ThreadId) -> bool {
        self.entry(id).is_some()
    }

    fn entry(&self, id: ThreadId) -> Option<&(Thread, State)> {
        self.threads[id.0].as_deref()
    }

    pub fn get_mut(&mut self, id: ThreadId) -> Option<&mut Thread> {
        Some(&mut self.threads[id.0].as_mut()?.0)
    }

    pub fn thread_with(&self, tid: Pid) -> Option<ThreadId> {
        self.by_tid.get(&tid).copied()
    }

    /// The live process that has this id, or a thread with this id.
    pub fn process_with(&self, id: Pid) -> Option<ProcessId> {
        self.by_pid
            .get(&id)
            .copied()
            .or_else(|| Some(self[self.thread_with(id)?].process))
    }

    pub fn process_of(&self, id: ThreadId) -> &Process {
        &self[self[id].process]
    }

    /// All processes that the job has had, oldest first.
    pub fn processes(&self) -> impl Iterator<Item = (ProcessId, &Process)> {
        self.processes
            .iter()
            .enumerate()
            .map(|(index, process)| (ProcessId(index), process))
    }

    pub fn live_processes(&self) -> Vec<ProcessId> {
        let mut live: Vec<_> = self.by_pid.values().copied().collect();
        live.sort_unstable();
        live
    }

    /// A thread, with a test of whether an id of the kernel's belongs to the job.
    pub fn with_members(&mut self, id: ThreadId) -> (&mut Thread, impl Fn(Pid) -> bool) {
        let (by_tid, by_pid) = (&self.by_tid, &self.by_pid);
        let thread = &mut self.threads[id.0].as_mut().expect(LIVE).0;
        (thread, |id| {
            by_tid.contains_key(&id) || by_pid.contains_key(&id)
        })
    }

    pub fn wait_of(&self, id: ThreadId) -> Option<&Wait> {
        match &self.entry(id)?.1 {
            State::Waiting(wait, _) => Some(wait),
            _ => None,
        }
    }

    pub fn reason_of(&self, id: ThreadId) -> Option<Reason> {
        self.wait_of(id).map(|wait| wait.reason)
    }

    /// The threads with a deadline of their own, earliest first, each with its wait's length.
    pub fn timed_waits(&self) -> impl Iterator<Item = (ThreadId, Time, Time)> {
        self.deadlines
            .iter()
            .filter_map(|&(deadline, id)| match self.entry(id)?.1 {
                State::Waiting(_, since) => Some((id, deadline, deadline.saturating_sub(since))),
                _ => None,
            })
    }

    fn deadlines_for(&mut self, reason: Reason) -> &mut BTreeSet<(Time, ThreadId)> {
        if reason == Reason::Poll {
            &mut self.polls
        } else {
            &mut self.deadlines
        }
    }

    fn set_state(&mut self, id: ThreadId, state: State) -> Option<State> {
        Some(std::mem::replace(
            &mut self.threads[id.0].as_mut()?.1,
            state,
        ))
    }

    /// Ends the running thread's turn.
    pub fn park(&mut self, id: ThreadId, wait: Wait, now: Time) {
        if wait.reason == Reason::Turn {
            return self.requeue(id);
        }
        self.deadlines_for(wait.reason)
            .extend(wait.deadline.map(|deadline| (deadline, id)));
        if !wait.words.is_empty() || matches!(wait.reason, Reason::Native(_) | Reason::Joining) {
            self.watched.insert(id);
        }
        self.set_state(id, State::Waiting(wait, now));
    }

    /// Puts a thread that is neither ready nor waiting at the end of the queue.
    pub fn requeue(&mut self, id: ThreadId) {
        if self.set_state(id, State::Ready(None)).is_some() {
            self.ready.push_back(id);
        }
    }

    fn leave_wait(&mut self, id: ThreadId) -> Option<(Reason, Time)> {
        self.wait_of(id)?;
        let State::Waiting(wait, since) = self.set_state(id, State::Running)? else {
            return None;
        };
        wait.deadline
            .map(|deadline| self.deadlines_for(wait.reason).remove(&(deadline, id)));
        self.watched.remove(&id);
        Some((wait.reason, since))
    }

    /// Makes a waiting thread ready. Returns whether it was waiting.
    pub fn wake(&mut self, id: ThreadId, now: Time, is_due: bool) -> bool {
        let Some((reason, since)) = self.leave_wait(id) else {
            return false;
        };
        if reason == Reason::Poll {
            self[id].backoff.resume(now.saturating_sub(since), !is_due);
        }
        self.set_state(id, State::Ready(Some((reason, is_due))));
        self.ready.push_back(id);
        true
    }

    /// Moves the threads that were woken last to the front of the queue.
    pub fn hurry(&mut self, count: usize) {
        self.ready.rotate_right(count);
    }

    /// The next thread to run, with the wait that it has left and whether its deadline ended that.
    pub fn next_ready(&mut self) -> Option<(ThreadId, Option<(Reason, bool)>)> {
        loop {
            let id = self.ready.pop_front()?;
            if let Some(State::Ready(left)) = self.set_state(id, State::Running) {
                return Some((id, left));
            }
        }
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.deadlines.first().map(|(time, _)| *time)
    }

    pub fn next_poll(&self) -> Option<Time> {
        self.polls.first().map(|(time, _)| *time)
    }

    /// A thread whose deadline has come.
    pub fn next_due(&self, now: Time) -> Option<ThreadId> {
        let firsts = [self.deadlines.first(), self.polls.first()]
            .into_iter()
            .flatten();
        firsts
            .min()
            .filter(|(time, _)| *time <= now)
            .map(|(_, id)| *id)
    }
}
