//! The cores on which a job and its launcher run. That decides its speed, and nothing else.
//!
//! The job's threads share one core, since they take turns and a hand-over between two cores costs
//! several times as much. The launcher shares it too, unless the job mostly calls the model: it then
//! tries a core of its own, where a call needs no switch at all, and stays wherever it is faster.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

const THIS_THREAD: Pid = Pid::from_raw(0);
/// How many stops and requests are timed together.
const WINDOW: u32 = 512;
/// After this many windows, the launcher tries the slower place again.
const WINDOWS_PER_TRIAL: u32 = 64;

/// The core of each job in this process.
static TAKEN: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// Confines the calling thread, and all that it starts.
pub struct Cores {
    /// The cores that the thread had before.
    pub allowed: Vec<usize>,
    home: usize,
    /// Whether the launcher has left the job's core.
    pub is_far: bool,
    /// The present window's start, events, and requests among those.
    window: (Instant, u32, u32),
    /// How long a window took lately, near and far.
    times: [Option<Duration>; 2],
    windows: u32,
}

/// A system that refuses this only makes the job slower.
fn confine(cores: impl IntoIterator<Item = usize>) {
    let mut set = CpuSet::new();
    let _ = cores
        .into_iter()
        .try_for_each(|core| set.set(core))
        .and_then(|()| sched_setaffinity(THIS_THREAD, &set));
}

impl Cores {
    pub fn new() -> Self {
        let current = sched_getcpu().unwrap_or(0);
        let allowed = sched_getaffinity(THIS_THREAD).map_or(vec![current], |set| {
            (0..CpuSet::count())
                .filter(|core| set.is_set(*core) == Ok(true))
                .collect()
        });
        let mut taken = TAKEN.lock().unwrap_or_else(PoisonError::into_inner);
        let load = |core: &usize| {
            (
                taken.iter().filter(|it| *it == core).count(),
                *core != current,
            )
        };
        let home = allowed.iter().copied().min_by_key(load).unwrap_or(current);
        taken.push(home);
        confine([home]);
        Self {
            allowed,
            home,
            is_far: false,
            window: (Instant::now(), 0, 0),
            times: [None; 2],
            windows: 0,
        }
    }

    /// Counts one stop or request of the running thread.
    pub fn count(&mut self, is_request: bool) {
        let (start, events, requests) = &mut self.window;
        (*events, *requests) = (*events + 1, *requests + u32::from(is_request));
        if *events < WINDOW {
            return;
        }
        let (time, is_calling) = (start.elapsed(), *requests > WINDOW / 2);
        let known = &mut self.times[usize::from(self.is_far)];
        *known = Some(known.map_or(time, |known| (known + time) / 2));
        self.windows += 1;
        if self.windows.is_multiple_of(WINDOWS_PER_TRIAL) {
            self.times[usize::from(!self.is_far)] = None;
        }
        // `None` is less than any time, so a place that has not been timed lately is tried.
        self.go(is_calling && self.times[1] < self.times[0]);
        self.window = (Instant::now(), 0, 0);
    }

    /// Moves the launcher off the job's core, if another is free, or back to it.
    pub fn go(&mut self, far: bool) {
        if far != self.is_far {
            let taken = TAKEN.lock().unwrap_or_else(PoisonError::into_inner);
            let free: Vec<_> = self
                .allowed
                .iter()
                .copied()
                .filter(|core| !taken.contains(core))
                .collect();
            self.is_far = far && free.len() >= taken.len();
            confine(if self.is_far { free } else { vec![self.home] });
        }
    }
}

impl Drop for Cores {
    fn drop(&mut self) {
        let mut taken = TAKEN.lock().unwrap_or_else(PoisonError::into_inner);
        taken
            .iter()
            .position(|core| *core == self.home)
            .map(|place| taken.swap_remove(place));
        confine(self.allowed.iter().copied());
    }
}
