//! The client: it asks again, on new endpoints, until a whole block has landed.

use futures_util::future::try_join3;
use muslin::{Access, Addr, Error, Flags, Job, Memory, Region, Result};

use crate::nic::{self, Nic};
use crate::protocol::{
    LEASE, LONGEST_REQUEST, NICS, Names, PAGES, Request, cq_data, decode, encode,
};

const ATTEMPTS: usize = 20;

/// Fetches blocks into a pool of memory.
pub struct Client<L> {
    job: Job,
    pool: Memory,
    locate: L,
    session: Option<Session>,
}

/// Endpoints on which every request so far has been answered in full.
struct Session {
    nics: [Nic; NICS],
    server: Addr,
    outbox: Region,
    requests: u16,
}

impl<L: AsyncFn() -> Result<Vec<u8>>> Client<L> {
    /// `locate` gives the server's latest [address](crate::Server::address).
    pub fn new(job: &Job, pool: &Memory, locate: L) -> Self {
        Self {
            job: job.clone(),
            pool: pool.clone(),
            locate,
            session: None,
        }
    }

    /// Fills these pages of the pool with the block of `key`.
    pub async fn fetch(&mut self, key: u64, pages: [u32; PAGES]) -> Result {
        for _ in 0..ATTEMPTS {
            let mut session = match self.session.take() {
                Some(session) => session,
                None => Session::open(&self.job, &self.pool, &(self.locate)().await?)?,
            };
            let lease = self.job.sleep(LEASE);
            if let Some(Ok(())) = self.job.timeout(LEASE, session.fetch(key, pages)).await {
                self.session = Some(session);
                return Ok(());
            }
            // The server may only be slow. Its writes must not land once these pages are reused.
            drop(session);
            lease.await;
        }
        Err(Error::Job(format!(
            "the server did not answer in {ATTEMPTS} attempts"
        )))
    }
}

impl Session {
    fn open(job: &Job, pool: &Memory, address: &[u8]) -> Result<Self> {
        let nics = Nic::open_all(job, pool, Access::REMOTE_WRITE)?;
        let [name, _]: Names = decode(address)?;
        Ok(Self {
            server: nics[0].endpoint.av()?.insert(&name)?,
            outbox: nics[0].endpoint.buffer(LONGEST_REQUEST)?,
            nics,
            requests: 0,
        })
    }

    async fn fetch(&mut self, key: u64, pages: [u32; PAGES]) -> Result {
        self.requests = self.requests.wrapping_add(1);
        let request = encode(&Request {
            number: self.requests,
            key,
            client: nic::names(&self.nics)?,
            pools: self.nics.each_ref().map(|nic| nic.pool.remote().to_bytes()),
            pages,
        });
        self.outbox.write(0, &request)?;
        let sent = (self.nics[0].endpoint).send(self.outbox.span(..request.len()), self.server);
        try_join3(sent, self.landed(0), self.landed(1))
            .await
            .map(drop)
    }

    /// Waits for the pages that come through one NIC, in any order.
    async fn landed(&self, index: usize) -> Result {
        let pages = (index..PAGES).step_by(NICS);
        let mut missing = Vec::from_iter(pages.map(|page| cq_data(self.requests, page)));
        let cq = self.nics[index].endpoint.rx_cq()?;
        while !missing.is_empty() {
            let entry = cq.next().await?;
            if entry.error.is_some() {
                return Err(Error::Entry(Box::new(entry)));
            } else if entry.flags.contains(Flags::REMOTE_CQ_DATA) {
                missing.retain(|data| *data != entry.data);
            }
        }
        Ok(())
    }
}
