//! The faults of a process: pause and death.

use std::time::{Duration, Instant};

use super::caller::Caller;
use super::job::Job;
use super::os;

/// How long a killed process gets to give up its memory.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

impl Job<'_> {
    /// Whether a caller's rank is paused or dead, so that it must not be served.
    pub fn is_paused_or_killed(&self, caller: &Caller) -> bool {
        let rank = self.clients[caller.client].rank;
        rank.is_some_and(|rank| self.service.fabric.is_paused_or_killed(rank))
    }

    /// Kills a rank's process, and waits until it is gone: wall time must not decide who notices.
    pub fn kill_rank(&mut self, rank: usize) {
        let is_it =
            |client: &&super::caller::Client| client.rank == Some(rank) && client.is_present();
        let Some(client) = self.clients.iter().find(is_it) else {
            return;
        };
        os::kill(client.pid);
        self.programs.killed.push(client.pid);
        let start = Instant::now();
        while client.is_present() && start.elapsed() < EXIT_TIMEOUT {
            std::thread::sleep(Duration::from_micros(200));
        }
        let tasks = self.threads.tasks.values_mut();
        for task in tasks.filter(|task| task.process == client.pid) {
            task.is_held = false;
        }
    }
}
