//! The most of each pool and queue that any one owner has had in use.

use muslin_models::rules::{EndpointQueue, PoolId, PoolSet};

use crate::base::{Ep, Origin};

#[derive(Clone, Copy)]
pub struct Peak {
    pub used: u64,
    pub size: u64,
    pub owner: Ep,
    /// The call that took the last unit.
    pub origin: Origin,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Gauge {
    Pool(PoolId),
    Queue(EndpointQueue),
}

/// Each operation compares its level with a number here. Only a new peak costs more.
#[derive(Default)]
pub struct Peaks {
    of_pools: [u64; PoolSet::CAPACITY],
    of_queues: [u64; EndpointQueue::ALL.len()],
    details: Vec<(Gauge, Peak)>,
}

impl Peaks {
    #[inline(always)]
    pub(super) fn is_exceeded(&self, pool: PoolId, used: u64) -> bool {
        used > self.of_pools[usize::from(pool.0) % PoolSet::CAPACITY]
    }

    pub(super) fn note_pool(&mut self, pool: PoolId, peak: Peak) {
        self.of_pools[usize::from(pool.0)] = peak.used;
        self.keep(Gauge::Pool(pool), peak);
    }

    /// A queue of `size` entries, or with no limit if that is `u64::MAX`, has `used` of them in use.
    #[inline(always)]
    pub fn note_queue(
        &mut self,
        queue: EndpointQueue,
        (used, size): (u64, u64),
        owner: Ep,
        origin: &Origin,
    ) {
        if used > self.of_queues[queue as usize] && size < u64::MAX {
            self.of_queues[queue as usize] = used;
            let origin = *origin;
            self.keep(
                Gauge::Queue(queue),
                Peak {
                    used,
                    size,
                    owner,
                    origin,
                },
            );
        }
    }

    #[cold]
    fn keep(&mut self, gauge: Gauge, peak: Peak) {
        match self.details.iter_mut().find(|it| it.0 == gauge) {
            Some((_, known)) => *known = peak,
            None => self.details.push((gauge, peak)),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Gauge, Peak)> {
        self.details.iter()
    }
}
