//! Which threads belong to the job, and whether all of them are at rest.
//!
//! The kernel hands out ids in order, so only those since the last look need to be examined.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use muslin_provider::protocol::SOCKET_VARIABLE;

use super::os::{self, Pid};
use super::task::{Exemption, Task, ThreadState, numbers, reread};

/// How many ids that led to no thread are tried again, in case one was still being made.
const MAX_UNRESOLVED: usize = 64;

pub struct Process {
    /// Its ancestors within the job and then itself, each by its place in the order of birth.
    pub lineage: Vec<u64>,
    threads: usize,
}

/// What one pass over the job's threads found.
#[derive(Default)]
pub struct Pass {
    /// Whether no thread has run since the pass before.
    pub is_still: bool,
    pub is_busy: bool,
    /// The threads with a mailbox that have run or gone.
    pub changed: Vec<Pid>,
    pub has_lost_thread: bool,
}

pub struct ThreadTable {
    pub processes: BTreeMap<Pid, Process>,
    pub tasks: BTreeMap<Pid, Task>,
    /// Grows whenever a thread without a mailbox runs, starts or ends.
    pub activity: u64,
    loadavg: File,
    newest: Pid,
    unresolved: Vec<Pid>,
    births: u64,
    launcher: Pid,
    /// What an orphan's environment holds if it is this job's, and not another's of this launcher.
    token: Vec<u8>,
    /// Members that have ended, and may be ours to reap.
    ended: Vec<Pid>,
    /// Those that another member has yet to reap. They fall to us if it never does.
    zombies: Vec<Task>,
}

fn status_field(status: &[u8], name: &str) -> Option<Pid> {
    let mut lines = status.split(|byte| *byte == b'\n');
    Some(numbers(lines.find_map(|line| line.strip_prefix(name.as_bytes()))?).next()? as Pid)
}

pub fn name_of(process: Pid) -> String {
    let name = fs::read(format!("/proc/{process}/comm")).unwrap_or_default();
    String::from_utf8_lossy(&name).trim_end().to_owned()
}

impl ThreadTable {
    /// Starts with no members. `socket` is the job's own.
    pub fn new(socket: &str) -> io::Result<Self> {
        let mut threads = Self {
            processes: BTreeMap::new(),
            tasks: BTreeMap::new(),
            activity: 0,
            loadavg: File::open("/proc/loadavg")?,
            newest: 0,
            unresolved: Vec::new(),
            births: 0,
            launcher: os::own_pid(),
            token: format!("{SOCKET_VARIABLE}={socket}").into_bytes(),
            ended: Vec::new(),
            zombies: Vec::new(),
        };
        threads.newest = threads.newest_id()?;
        let own = Task::open(threads.launcher, threads.launcher)?;
        if threads.newest == 0 || own.usage().turns == 0 {
            return Err(io::Error::other(
                "this /proc does not count threads' ids and turns on the CPU",
            ));
        }
        Ok(threads)
    }

    fn newest_id(&self) -> io::Result<Pid> {
        let mut buffer = [0; 96];
        let text = reread(&self.loadavg, &mut buffer)?.trim_ascii_end();
        let last = text.rsplit(|byte| *byte == b' ').next().unwrap_or_default();
        Ok(numbers(last).next().unwrap_or(0) as Pid)
    }

    /// Finds the threads and processes that the job has started since the last call.
    pub fn discover(&mut self) -> io::Result<()> {
        for id in std::mem::take(&mut self.unresolved) {
            self.examine(id)?;
        }
        // A member that is examined may already have started the next.
        for _ in 0..3 {
            let newest = self.newest_id()?;
            let mut first = std::mem::replace(&mut self.newest, newest) + 1;
            if first == newest + 1 {
                break;
            }
            if first > newest {
                let limit = numbers(&fs::read("/proc/sys/kernel/pid_max")?)
                    .next()
                    .unwrap_or(0);
                (first..limit as Pid).try_for_each(|id| self.examine(id))?;
                first = 1;
            }
            (first..=newest).try_for_each(|id| self.examine(id))?;
        }
        let excess = self.unresolved.len().saturating_sub(MAX_UNRESOLVED);
        self.unresolved.drain(..excess);
        Ok(())
    }

    fn examine(&mut self, id: Pid) -> io::Result<()> {
        let is_exhaustion =
            |error: &io::Error| matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE));
        let status = match fs::read(format!("/proc/{id}/status")) {
            Ok(status) => status,
            Err(error) if is_exhaustion(&error) => return Err(error),
            Err(_) => {
                self.unresolved.push(id);
                return Ok(());
            }
        };
        let (Some(process), Some(parent)) = (
            status_field(&status, "Tgid:"),
            status_field(&status, "PPid:"),
        ) else {
            return Ok(());
        };
        let is_member = self.processes.contains_key(&process)
            || id == process
                && (self.processes.contains_key(&parent)
                    || parent == self.launcher && self.is_our_orphan(id));
        if !is_member || self.tasks.contains_key(&id) {
            return Ok(());
        }
        match Task::open(process, id) {
            Ok(task) => self.register(id, parent, task),
            Err(error) if is_exhaustion(&error) => return Err(error),
            Err(_) => {}
        }
        Ok(())
    }

    fn is_our_orphan(&mut self, process: Pid) -> bool {
        let environment = fs::read(format!("/proc/{process}/environ")).unwrap_or_default();
        // It is empty for a moment during an exec.
        self.unresolved
            .extend(environment.is_empty().then_some(process));
        environment
            .split(|byte| *byte == 0)
            .any(|setting| setting == self.token)
    }

    /// Enrols a program that the launcher has just started.
    pub fn adopt(&mut self, program: Pid) -> io::Result<()> {
        if !self.tasks.contains_key(&program) {
            self.register(program, self.launcher, Task::open(program, program)?);
        }
        Ok(())
    }

    /// The members that have ended and were the launcher's children, by birth or by adoption.
    pub fn reap(&mut self) -> Vec<(Pid, ExitStatus)> {
        let mut reaped = Vec::new();
        self.ended.retain(|&pid| {
            let status = os::reap(pid);
            if status.is_err() {
                self.zombies.retain(Task::is_zombie);
                self.zombies.extend(Task::open(pid, pid));
            }
            reaped.extend(status.iter().flatten().map(|status| (pid, *status)));
            matches!(status, Ok(None))
        });
        reaped
    }

    fn register(&mut self, id: Pid, parent: Pid, task: Task) {
        self.activity += 1;
        self.births += 1;
        let mut lineage = self
            .processes
            .get(&parent)
            .map(|parent| parent.lineage.clone())
            .unwrap_or_default();
        lineage.push(self.births);
        self.processes
            .entry(task.process)
            .or_insert(Process {
                lineage,
                threads: 0,
            })
            .threads += 1;
        self.tasks.insert(id, task);
    }

    /// Looks at every thread that is not held. The job is quiescent if the pass is still and not
    /// busy: each thread was at rest and had not run, so none can have woken another.
    pub fn pass(&mut self) -> io::Result<Pass> {
        let before = self.activity;
        self.discover()?;
        let mut pass = Pass {
            is_still: self.activity == before,
            ..Pass::default()
        };
        for (&id, task) in self.tasks.iter_mut().filter(|(_, task)| !task.is_held) {
            let has_run = task.look().map_err(|error| {
                let name = name_of(task.process);
                io::Error::new(error.kind(), format!("cannot see what `{name}` waits for ({error}); is it setuid, or is ptrace forbidden?"))
            })?;
            let is_exempt = match (task.exemption, task.activity) {
                (None, _) | (_, ThreadState::Gone) => false,
                (Some(Exemption::Sleeps), _) | (_, ThreadState::Working) => true,
                _ => false,
            };
            if has_run && !is_exempt {
                task.exemption = None;
                pass.is_still = false;
                self.activity += u64::from(!task.is_caller);
                pass.changed.extend(task.is_caller.then_some(id));
            }
            pass.is_busy |= task.is_busy();
            task.busy_since = task
                .is_busy()
                .then(|| task.busy_since.unwrap_or(task.resting_since));
        }
        if !pass.is_still {
            pass.has_lost_thread = self.remove_exited()?;
        } else if !pass.is_busy {
            self.unresolved.clear();
        }
        Ok(pass)
    }

    /// Returns whether any thread has gone.
    fn remove_exited(&mut self) -> io::Result<bool> {
        if self
            .tasks
            .values()
            .all(|task| task.activity != ThreadState::Gone)
        {
            return Ok(false);
        }
        // A thread that started another just before it ended has left its process alive.
        let found = self.discover();
        self.tasks.retain(|_, task| {
            if let (ThreadState::Gone, Some(process)) =
                (task.activity, self.processes.get_mut(&task.process))
            {
                process.threads -= 1;
            }
            task.activity != ThreadState::Gone
        });
        let ended = self
            .processes
            .iter()
            .filter(|(_, process)| process.threads == 0);
        self.ended.extend(ended.map(|(pid, _)| pid));
        self.processes.retain(|_, process| process.threads > 0);
        found.map(|()| true)
    }

    /// Kills every member, and any that they start meanwhile.
    pub fn kill_all(&mut self) {
        let deadline = Instant::now() + Duration::from_secs(5);
        loop {
            let _ = self.discover();
            for task in self.tasks.values_mut().filter(|task| !task.is_alive()) {
                task.activity = ThreadState::Gone;
            }
            let _ = self.remove_exited();
            if self.processes.is_empty() || Instant::now() > deadline {
                break;
            }
            self.processes.keys().copied().for_each(os::kill);
            std::thread::sleep(Duration::from_millis(1));
        }
        self.reap();
        for zombie in self.zombies.drain(..).filter(Task::is_zombie) {
            let _ = os::reap(zombie.process);
        }
    }
}

impl Drop for ThreadTable {
    fn drop(&mut self) {
        self.kill_all();
    }
}
