//! A server that replies to the source of each request, as `FI_SOURCE` invites it to.
//!
//! `udp;ofi_rxd` grants `FI_SOURCE` and leaves the field at 0. That is a valid address: here, the
//! server's own.

use muslin_transport::*;

const SERVER: usize = 0;
const REQUEST: u64 = 1;
const REPLY: u64 = 2;

pub(super) async fn run(job: Job, fixed: bool) -> Result {
    let endpoint = job.open(Caps::TAGGED | Caps::SOURCE).await?;
    let message = endpoint.buffer(8)?;
    if job.rank() == SERVER {
        let mut requests = Vec::new();
        for _ in 1..job.size() {
            let entry = endpoint.trecv(&message, REQUEST).await?;
            requests.push((message.read_u64(0)?, entry.source));
        }
        requests.sort();
        for &(client, source) in &requests {
            job.observe(&format!("source_of_rank_{client}"), source);
        }
        for (client, source) in requests {
            // The fix trusts the rank that the request carries.
            let to = if fixed { Addr(client) } else { source };
            message.write_u64(0, 100 * client)?;
            endpoint.tsend(&message, to, REPLY).await?;
        }
    } else {
        let rank = job.rank() as u64;
        message.write_u64(0, rank)?;
        endpoint
            .tsend(&message, Addr::rank(SERVER), REQUEST)
            .await?;
        endpoint.trecv(&message, REPLY).await?;
        let reply = message.read_u64(0)?;
        job.observe(&format!("reply_to_rank_{rank}"), reply);
        ensure!(reply == 100 * rank, "rank {rank} got another's reply");
    }
    endpoint.barrier().await
}
