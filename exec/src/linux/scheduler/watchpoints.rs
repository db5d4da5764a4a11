//! The processor's four debug registers, as one turn uses them.
//!
//! A watchpoint on a word that another thread spins on ends the turn when that word changes.
//! Otherwise this thread could release a lock and take it again, turn after turn, and the other would
//! never see it free. A breakpoint in a loop that is known to spin saves stepping through it again.

use super::backoff::Source;
use super::job::{Job, Next};
use super::thread::{Reason, Wait};
use super::waking::{look, pause, wake_spinners};
use crate::linux::tracer::Watch;
use crate::linux::units::ThreadId;

const REGISTERS: usize = 4;
const MOST_BREAKPOINTS: usize = 2;
/// A thread that passes a known loop's breakpoint this often, with no other stop, is spinning.
const PASSES: u32 = 3;

#[derive(Default)]
pub struct Watchpoints {
    pub set: Vec<Watch>,
    /// How often the thread has passed a breakpoint since it last stopped for anything else.
    pub passes: u32,
}

impl Watchpoints {
    /// Sets them for a thread that is about to run. One that `is_routine` is only to poll once more,
    /// and need not make way for others who only poll.
    pub fn arm(&mut self, job: &Job, id: ThreadId, is_routine: bool) {
        let (process, tracee) = (job.table[id].process, &job.table[id].tracee);
        let loops = job.table[process]
            .known_loops
            .iter()
            .rev()
            .filter(|it| !it.words[0].has_changed(tracee.id));
        self.set.extend(
            loops
                .take(MOST_BREAKPOINTS)
                .map(|it| Watch::Code(it.anchor)),
        );
        let is_wanted = |other: &&ThreadId| {
            job.table[**other].process == process
                && !(is_routine && job.table[**other].backoff.has_begun())
        };
        let lists: Vec<_> = job
            .table
            .watched
            .iter()
            .filter(is_wanted)
            .filter_map(|other| job.table.wait_of(*other))
            .map(|wait| &wait.words)
            .collect();
        for word in
            (0..REGISTERS).flat_map(|index| lists.iter().filter_map(move |words| words.get(index)))
        {
            if self.set.len() < REGISTERS && !self.set.contains(&Watch::Write(word.address)) {
                self.set.push(Watch::Write(word.address));
            }
        }
        if !self.set.is_empty() && tracee.watch(&self.set).is_err() {
            self.set.clear();
        }
    }

    /// Keeps only those that `is_kept`.
    pub fn retain(&mut self, job: &Job, id: ThreadId, is_kept: impl Fn(&Watch) -> bool) {
        if !self.set.iter().all(&is_kept) {
            self.set.retain(is_kept);
            let _ = job.table[id].tracee.watch(&self.set);
        }
    }

    /// The thread has stopped at one of them, or else for a debugger's step.
    pub fn handle(&mut self, job: &mut Job, id: ThreadId, has_hit: bool) -> Next {
        if self.set.iter().any(|it| matches!(it, Watch::Write(_))) && wake_spinners(job) {
            return Ok(Some(Wait::new(Reason::Turn, None)));
        }
        let (rip, tid) = (
            job.table[id].tracee.registers()?.rip,
            job.table[id].tracee.id,
        );
        let known = job
            .table
            .process_of(id)
            .known_loops
            .iter()
            .find(|it| it.anchor == rip);
        match known.filter(|_| self.set.contains(&Watch::Code(rip))) {
            _ if !has_hit => {}
            Some(known) if known.words[0].has_changed(tid) => {
                self.retain(job, id, |it| *it != Watch::Code(rip))
            }
            Some(_) if self.passes + 1 < PASSES => self.passes += 1,
            Some(known) => {
                // This is a guess, so the thread is parked as a poller, which wakes again by itself.
                let words = known
                    .words
                    .iter()
                    .filter_map(|word| word.reread(tid))
                    .collect();
                look(job, id, Source::Yield);
                return Ok(Some(pause(job, id, Source::Yield, words)));
            }
            // It wrote what was there already, as a failed attempt on the same lock does.
            None => self.retain(job, id, |it| matches!(it, Watch::Code(_))),
        }
        Ok(None)
    }
}
