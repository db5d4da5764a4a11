use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use crate::exit::Result;

/// Maps the items on up to `jobs` threads, and keeps their order. An error stops the work.
pub fn map_in_parallel<T: Sync, U: Send>(
    items: &[T],
    jobs: usize,
    map: impl Fn(&T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let next = AtomicUsize::new(0);
    let work = || -> Result<Vec<(usize, U)>> {
        let mut done = Vec::new();
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(index) else {
                return Ok(done);
            };
            let stop = |_: &_| next.store(items.len(), Ordering::Relaxed);
            done.push((index, map(item).inspect_err(stop)?));
        }
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..jobs.min(items.len()))
            .map(|_| scope.spawn(work))
            .collect();
        let mut done = Vec::new();
        for worker in workers {
            let ended = worker.join();
            done.extend(ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        done.sort_unstable_by_key(|(index, _)| *index);
        Ok(done.into_iter().map(|(_, value)| value).collect())
    })
}
