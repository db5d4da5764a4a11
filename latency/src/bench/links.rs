//! Joins every sender to the receiver, on any type of endpoint.

use muslin_transport::{
    Access, Addr, AtomicOp, Caps, Cq, Datatype, Domain, Endpoint, Error, EventKind, EventQueue,
    Flags, Info, Job, Listener, OpKind, Region, RemoteSpan, Result,
};

use super::plan::{Connection, Operation, Plan, Point};

/// The rank that all others send to.
pub(super) const RECEIVER: usize = 0;

/// The way to one peer.
pub(super) struct Link {
    pub endpoint: Endpoint,
    pub addr: Addr,
    /// The peer's inbox.
    pub remote: RemoteSpan,
}

/// One rank's links and memory. All its operations complete on the one CQ.
pub(super) struct Links {
    pub peers: Vec<Link>,
    pub cq: Cq,
    pub info: Info,
    /// What this rank sends from.
    pub outbox: Region,
    /// Where messages, writes and fetched values land, and what peers fetch from.
    pub inbox: Region,
    pub points: Vec<Point>,
    _listener: Option<Listener>,
}

/// gni reports remote CQ data only under `FI_RMA_EVENT`, which rxm does not offer.
fn negotiate(job: &Job, plan: &Plan) -> Result<Info> {
    if plan.op == Operation::WriteData {
        let mut hints = plan.hints();
        hints.caps |= Caps::RMA_EVENT;
        if let Ok(info) = job.get_info(&hints) {
            return Ok(info);
        }
    }
    job.get_info(&plan.hints())
}

impl Links {
    pub async fn open(job: &Job, plan: &Plan) -> Result<Self> {
        let info = negotiate(job, plan)?;
        let domain = job.domain(&info)?;
        let widest = plan.windows.last().map_or(1, |&window| window as usize);
        let peer_count = if job.rank() == RECEIVER {
            job.size() - 1
        } else {
            1
        };
        let cq = domain.cq((widest * peer_count * 2 + 16).max(1024))?;
        let (ends, listener) = match plan.endpoint {
            Connection::Rdm | Connection::Dgram => {
                (open_unconnected(job, &domain, &cq).await?, None)
            }
            Connection::Msg => open_connected(job, &domain, &cq).await?,
        };
        let endpoint = &ends[0].0;
        let limit = match plan.op {
            Operation::Inject => info.inject_size as u64,
            Operation::Atomic => {
                let (kind, op) = (OpKind::FetchAtomic, AtomicOp::Sum);
                (endpoint.atomic_limit(kind, op, Datatype::Uint64)? as u64).saturating_mul(8)
            }
            _ => info.max_msg_size,
        };
        let points = plan.points(limit, &info).map_err(super::refusal)?;
        let largest = points.iter().map(|point| point.size as usize).max();
        let largest = largest.unwrap_or(0).max(8);
        let access = if plan.op.is_message() {
            Access::LOCAL
        } else {
            Access::LOCAL | Access::REMOTE
        };
        let outbox = endpoint.buffer(largest)?;
        // One more byte for each peer takes the message that ends a block of reads or atomics.
        let inbox =
            endpoint.register((stride(largest) * widest.max(2) + 1) * peer_count, access)?;
        let inboxes = job.share(&inbox).await?;
        let link = |(endpoint, addr, rank): End| Link {
            endpoint,
            addr,
            remote: inboxes[rank],
        };
        Ok(Self {
            peers: ends.into_iter().map(link).collect(),
            cq,
            info,
            outbox,
            inbox,
            points,
            _listener: listener,
        })
    }

    /// Waits for all ranks, and meanwhile drives progress.
    pub async fn barrier(&self) -> Result {
        self.peers[0].endpoint.barrier().await
    }
}

/// The distance between buffers of this size, which share no cache line.
pub(super) fn stride(size: usize) -> usize {
    size.max(1).next_multiple_of(64)
}

/// An endpoint, and the address and rank of the peer that it reaches.
type End = (Endpoint, Addr, usize);

fn endpoint_on(domain: &Domain, info: &Info, cq: &Cq, eq: Option<&EventQueue>) -> Result<Endpoint> {
    let endpoint = domain.endpoint(info)?;
    match eq {
        Some(eq) => endpoint.bind_eq(eq)?,
        None => endpoint.bind_av(&domain.av()?)?,
    }
    endpoint.bind_cq(cq, Flags::SEND | Flags::RECV)?;
    endpoint.enable()?;
    Ok(endpoint)
}

async fn open_unconnected(job: &Job, domain: &Domain, cq: &Cq) -> Result<Vec<End>> {
    let endpoint = endpoint_on(domain, domain.info(), cq, None)?;
    let names = job.exchange(&endpoint.name()?).await?;
    let is_peer = |rank: &usize| (*rank == RECEIVER) != (job.rank() == RECEIVER);
    let end = |rank| Ok((endpoint.clone(), endpoint.av()?.insert(&names[rank])?, rank));
    (0..job.size()).filter(is_peer).map(end).collect()
}

/// Senders connect one at a time, so the receiver knows whose request it has.
async fn open_connected(
    job: &Job,
    domain: &Domain,
    cq: &Cq,
) -> Result<(Vec<End>, Option<Listener>)> {
    let eq = domain.event_queue()?;
    let is_receiver = job.rank() == RECEIVER;
    let listener = is_receiver.then(|| domain.listen(&eq)).transpose()?;
    let name = listener.as_ref().map(Listener::name).transpose()?;
    let names = job.exchange(&name.unwrap_or_default()).await?;
    let unexpected = |kind| Error::Job(format!("while connecting, the event queue gave {kind:?}"));
    let mut ends = Vec::new();
    for sender in 1..job.size() {
        if is_receiver {
            let request = match eq.next().await?.kind {
                EventKind::Request(request) => request,
                other => return Err(unexpected(other)),
            };
            let endpoint = endpoint_on(domain, &request, cq, Some(&eq))?;
            endpoint.accept(&[])?;
            ends.push((endpoint, Addr::UNSPEC, sender));
        } else if job.rank() == sender {
            let endpoint = endpoint_on(domain, domain.info(), cq, Some(&eq))?;
            endpoint.connect(&names[RECEIVER], &[])?;
            ends.push((endpoint, Addr::UNSPEC, RECEIVER));
        }
        if is_receiver || job.rank() == sender {
            match eq.next().await?.kind {
                EventKind::Connected => {}
                other => return Err(unexpected(other)),
            }
        }
        job.barrier().await?;
    }
    Ok((ends, listener))
}
