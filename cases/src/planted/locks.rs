//! A lock on atomics. Rank 0 holds the lock's word, rank 1 a counter, and the others add to it.

use std::time::Duration;

use muslin_transport::*;

use super::support::planted;
use crate::Case;

const LOCK: usize = 0;
const COUNTER: usize = 1;
const FIRST_CLIENT: usize = 2;
const ROUNDS: u64 = 3;
const LEASE: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    ReleasesEarly,
    ForgetsOwner,
}

pub(super) fn cases() -> Vec<Case> {
    let with = |flaw| {
        async move |job, fixed: bool| {
            let flaw = (!fixed).then_some(flaw);
            run(job, async |client| client.add_under_lock(flaw).await).await
        }
    };
    vec![
        planted(
            "lock-released-early",
            "A lock is released while the write that it guards is still on its way",
            (4, &[]),
            with(Flaw::ReleasesEarly),
        ),
        planted(
            "lock-retried",
            "A compare-swap that reported an error is retried, although it had taken the lock",
            (4, &["failed-completion:op=atomic"]),
            with(Flaw::ForgetsOwner),
        ),
        planted(
            "lease-expired",
            "A lock's holder writes after its lease has run out",
            (4, &["pause", "partition"]),
            async |job, fixed| run(job, async |client| client.add_under_lease(fixed).await).await,
        ),
    ]
}

async fn run(job: Job, add_one: impl AsyncFn(&Client) -> Result) -> Result {
    let endpoint = job.open(Caps::RMA | Caps::ATOMIC).await?;
    let word = endpoint.register(8, Access::REMOTE)?;
    let client = Client {
        words: job.share(&word).await?,
        scratch: endpoint.buffer(32)?,
        job: job.clone(),
        endpoint: endpoint.clone(),
    };
    if job.rank() >= FIRST_CLIENT {
        for _ in 0..ROUNDS {
            add_one(&client).await?;
        }
    }
    endpoint.barrier().await?;
    let (count, expected) = (
        word.read_u64(0)?,
        ROUNDS * (job.size() - FIRST_CLIENT) as u64,
    );
    ensure!(
        job.rank() != COUNTER || count == expected,
        "the counter is {count} after {expected} additions"
    );
    Ok(())
}

struct Client {
    job: Job,
    endpoint: Endpoint,
    words: Vec<RemoteSpan>,
    scratch: Region,
}

impl Client {
    /// Compares and swaps a rank's word, again after an error entry. Returns what it found.
    async fn swap(&self, home: usize, expected: u64, new: u64) -> Result<u64> {
        self.scratch.write_u64(0, new)?;
        self.scratch.write_u64(8, expected)?;
        let [new, expected, found] = [0, 8, 16].map(|at| self.scratch.span(at..at + 8));
        loop {
            let (to, word) = (Addr::rank(home), self.words[home]);
            let swap = Op::atomic(AtomicOp::Cswap, Datatype::Uint64, new.clone(), to, word);
            match self
                .endpoint
                .start(swap.compare(expected.clone(), found.clone()))
                .await
            {
                Err(Error::Entry(_)) => {}
                result => return result.and_then(|_| self.scratch.read_u64(16)),
            }
        }
    }

    async fn read_counter(&self) -> Result<u64> {
        let (into, home) = (self.scratch.span(24..), Addr::rank(COUNTER));
        self.endpoint.read(into, home, self.words[COUNTER]).await?;
        self.scratch.read_u64(24)
    }

    fn write_counter(&self, value: u64) -> Result<Pending> {
        self.scratch.write_u64(24, value)?;
        let write = Op::write(
            self.scratch.span(24..),
            Addr::rank(COUNTER),
            self.words[COUNTER],
        );
        let level = Flags::COMPLETION | Flags::DELIVERY_COMPLETE;
        Ok(self.endpoint.start(write.flags(level)))
    }

    /// Tries `attempt`, with ever longer rests, until it has the lock.
    async fn acquire(&self, mut attempt: impl AsyncFnMut() -> Result<bool>) -> Result {
        let mut rest = Duration::from_micros(1);
        while !attempt().await? {
            ensure!(rest < PATIENCE, "the lock is never released");
            self.job.sleep(rest).await;
            rest += rest / 2;
        }
        Ok(())
    }

    async fn add_under_lock(&self, flaw: Option<Flaw>) -> Result {
        let me = self.job.rank() as u64;
        let is_mine = |owner| owner == 0 || (owner == me && flaw != Some(Flaw::ForgetsOwner));
        self.acquire(async || self.swap(LOCK, 0, me).await.map(is_mine))
            .await?;
        let write = self.write_counter(self.read_counter().await? + 1)?;
        if flaw == Some(Flaw::ReleasesEarly) {
            self.swap(LOCK, me, 0).await?;
            return write.await.map(drop);
        }
        write.await?;
        self.swap(LOCK, me, 0).await.map(drop)
    }

    /// The lock's word is the time at which its lease ends, so that a dead holder blocks nobody.
    async fn add_under_lease(&self, fixed: bool) -> Result {
        let (mut seen, mut mine) = (0, 0);
        self.acquire(async || {
            let now = self.job.now().as_nanos() as u64;
            let expected = if seen < now { seen } else { 0 };
            mine = now + LEASE.as_nanos() as u64;
            seen = self.swap(LOCK, expected, mine).await?;
            Ok(seen == expected)
        })
        .await?;
        let mut count = self.read_counter().await?;
        if fixed {
            // No lease can be trusted up to the write, so the counter itself refuses a stale one.
            while self.swap(COUNTER, count, count + 1).await? != count {
                count = self.read_counter().await?;
            }
        } else {
            self.write_counter(count + 1)?.await?;
        }
        self.swap(LOCK, mine, 0).await.map(drop)
    }
}
