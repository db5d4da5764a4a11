//! The server: it answers requests concurrently, and no client's failure is its own.

use std::cell::RefCell;

use futures_util::future::{join_all, try_join};
use futures_util::{TryStreamExt, stream};
use muslin::{Access, Error, Job, Memory, Op, Region, RemoteSpan, Result};

use crate::nic::{self, Nic};
use crate::peers::Peers;
use crate::protocol::{
    BLOCK, LEASE, LONGEST_REQUEST, NICS, PAGE, PAGES, Request, cq_data, decode, encode,
};
use crate::store::Store;

/// Serves blocks from a pool of memory.
pub struct Server {
    job: Job,
    nics: [Nic; NICS],
    peers: [RefCell<Peers>; NICS],
    store: RefCell<Store>,
}

impl Server {
    /// A server that caches as many blocks as fit in `pool`.
    pub fn open(job: &Job, pool: &Memory) -> Result<Self> {
        let nics = Nic::open_all(job, pool, Access::WRITE)?;
        let peers = [nics[0].endpoint.av()?, nics[1].endpoint.av()?];
        Ok(Self {
            job: job.clone(),
            nics,
            peers: peers.map(|av| RefCell::new(Peers::new(av))),
            store: RefCell::new(Store::new(pool)),
        })
    }

    /// What a client needs in order to reach it.
    pub fn address(&self) -> Result<Vec<u8>> {
        Ok(encode(&nic::names(&self.nics)?))
    }

    /// How many addresses and pins it holds for its clients.
    pub fn held(&self) -> usize {
        let addresses: usize = self.peers.iter().map(|it| it.borrow().len()).sum();
        addresses + self.store.borrow().pins()
    }

    /// Serves until the server itself fails.
    pub async fn run(&self) -> Result {
        let listening = try_join(self.listen(&self.nics[0]), self.listen(&self.nics[1]));
        try_join(listening, self.expire_leases()).await.map(drop)
    }

    async fn listen(&self, nic: &Nic) -> Result {
        let inbox = nic.endpoint.buffer(LONGEST_REQUEST)?;
        let requests =
            stream::try_unfold((), async |()| Ok(Some((receive(nic, &inbox).await?, ()))));
        (requests.try_for_each_concurrent(None, |request| self.answer(request))).await
    }

    async fn expire_leases(&self) -> Result {
        loop {
            self.job.sleep(LEASE).await;
            for peers in &self.peers {
                peers.borrow_mut().forget_expired(self.job.now());
            }
        }
    }

    /// A request that cannot be answered is dropped. Its client will ask again, if it lives.
    async fn answer(&self, request: Request) -> Result {
        let Some(slot) = self.store.borrow_mut().pin(request.key)? else {
            return Ok(());
        };
        join_all((0..PAGES).map(|page| self.write_page(&request, slot, page))).await;
        self.store.borrow_mut().unpin(slot);
        Ok(())
    }

    async fn write_page(&self, request: &Request, slot: usize, page: usize) -> Result {
        let index = page % NICS;
        let (nic, peers, name) = (
            &self.nics[index],
            &self.peers[index],
            &request.client[index],
        );
        let start = slot * BLOCK + page * PAGE;
        let pool = RemoteSpan::from_bytes(&request.pools[index])?;
        let target = pool.at(request.pages[page] as usize * PAGE, PAGE);
        let client = peers.borrow_mut().begin_write(name, self.job.now())?;
        let op = Op::write(nic.pool.span(start..start + PAGE), client, target);
        let mut write = nic.endpoint.start(op.data(cq_data(request.number, page)));
        if self.job.timeout(LEASE, &mut write).await.is_none() {
            // A provider that cannot connect answers FI_EAGAIN for ever. Once it has accepted the
            // write, though, it owns the page until the write ends.
            let _ = write.cancel();
            let _ = write.await;
        }
        peers.borrow_mut().end_write(name);
        Ok(())
    }
}

/// Receives the next request, and skips any message that is broken or cannot be decoded.
async fn receive(nic: &Nic, inbox: &Region) -> Result<Request> {
    loop {
        match nic.endpoint.recv(inbox).await {
            Ok(entry) => {
                if let Ok(request) = decode(&inbox.span(..entry.len).to_vec()?) {
                    return Ok(request);
                }
            }
            // The message was too long, or its sender died in the middle of it.
            Err(Error::Entry(_)) => {}
            Err(error) => return Err(error),
        }
    }
}
