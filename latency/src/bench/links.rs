//! Connects every sender to the receiver, on any type of endpoint.

use muslin_transport::{
    Access, Addr, AtomicOp, Caps, Cq, Datatype, Domain, Endpoint, Error, EventKind, EventQueue,
    Flags, Info, Job, Listener, Mode, MrMode, OpKind, Region, RegionSpec, RemoteSpan, Result,
};

use super::choices::{Connection, Operation};
use super::exchange::job_error;
use super::plan::{Plan, Point};
use super::schedule::Role;

/// Plain writes alternate between offset 0 of the outbox and this one. Every byte then differs from
/// the one that it overwrites, and the sender need not refill.
pub(super) const WRITE_SHIFT: usize = 64;

/// The endpoint and buffers for one peer. The regions come first, so that they close before the
/// endpoint that they may be bound to.
pub(super) struct Link {
    /// What this rank sends from: one of [`Links::outboxes`].
    pub outbox: Region,
    /// Where messages, writes and fetched values land, and what the peer fetches from.
    pub inbox: Region,
    pub endpoint: Endpoint,
    pub addr: Addr,
    /// The peer's inbox for this rank.
    pub remote: RemoteSpan,
}

/// What a rank keeps while its peers change. All its operations complete on the one CQ.
pub(super) struct Station {
    /// None if endpoints are connected, since each peer then has its own.
    endpoint: Option<Endpoint>,
    cq: Cq,
    pub domain: Domain,
}

/// One rank's links and memory.
pub(super) struct Links {
    /// One for all links, unless each endpoint can use only regions that are bound to it.
    pub outboxes: Vec<Region>,
    pub peers: Vec<Link>,
    pub cq: Cq,
    pub info: Info,
    /// The room that the provider wants before each message, under `FI_MSG_PREFIX`.
    pub prefix: usize,
    pub points: Vec<Point>,
    pub role: Role,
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

impl Station {
    pub fn open(job: &Job, plan: &Plan, most_peers: usize) -> Result<Self> {
        let domain = job.domain(&negotiate(job, plan)?)?;
        let widest = plan.windows.last().map_or(1, |&window| window as usize);
        let entries = widest * most_peers * if plan.bidirectional { 3 } else { 2 };
        let cq = domain.cq((entries + 16).max(1024))?;
        let is_unconnected = plan.endpoint != Connection::Msg;
        let endpoint = is_unconnected.then(|| endpoint_on(&domain, domain.info(), &cq, None));
        Ok(Self {
            endpoint: endpoint.transpose()?,
            cq,
            domain,
        })
    }
}

impl Links {
    /// All ranks call this together, also those that have no peer.
    pub async fn open(job: &Job, plan: &Plan, station: &Station, role: Role) -> Result<Self> {
        let Station { domain, cq, .. } = station;
        let (info, peer_count) = (domain.info().clone(), role.peers.len());
        let slots = plan.slots(plan.windows.last().copied().unwrap_or(1));
        let (ends, listener) = match &station.endpoint {
            Some(endpoint) => (insert_peers(job, endpoint, &role).await?, None),
            None => open_connected(job, plan, station, &role).await?,
        };
        let endpoint = (station.endpoint.clone()).or(ends.first().map(|end| end.0.clone()));
        let limit = match (plan.op, &endpoint) {
            (Operation::Inject, _) => info.inject_size as u64,
            (Operation::Atomic, Some(endpoint)) => {
                let (kind, op) = (OpKind::FetchAtomic, AtomicOp::Sum);
                let count = endpoint
                    .atomic_limit(kind, op, Datatype::Uint64)
                    .map_err(|error| {
                        let provider = &info.provider;
                        Error::Job(format!(
                            "{provider} has no fetching sum of 64-bit integers: {error}"
                        ))
                    })?;
                (count as u64).saturating_mul(8)
            }
            _ => info.max_msg_size,
        };
        let points = plan.points(limit, &info).map_err(job_error)?;
        let largest = points.iter().map(|point| point.size as usize).max();
        let has_prefix = info.mode.contains(Mode::MSG_PREFIX) && plan.op.is_message();
        let prefix = if has_prefix { info.prefix_size } else { 0 };
        let largest = largest.unwrap_or(0).max(8) + prefix;
        let access = if plan.op.is_message() {
            Access::LOCAL
        } else {
            Access::LOCAL | Access::REMOTE
        };
        let shift = if plan.op == Operation::Write {
            WRITE_SHIFT
        } else {
            0
        };
        let is_shared =
            plan.endpoint != Connection::Msg || !info.mr_mode.contains(MrMode::ENDPOINT);
        let register = |end: &End, len, access| {
            let spec = RegionSpec::new(len, access).on_device(plan.memory.iface(), 0);
            end.0.register_with(&spec)
        };
        let outboxes = (ends.iter().take(if is_shared { 1 } else { peer_count }))
            .map(|end| register(end, largest + shift, Access::LOCAL))
            .collect::<Result<Vec<_>>>()?;
        // One more byte takes the message that ends a block of reads or atomics.
        let inboxes = (ends.iter())
            .map(|end| register(end, stride(largest) * slots + 1, access))
            .collect::<Result<Vec<_>>>()?;
        let remotes = exchange_inboxes(job, &inboxes, &role).await?;
        let parts = (ends.into_iter().zip(inboxes).zip(remotes)).zip(outboxes.iter().cycle());
        let peers = parts.map(|((((endpoint, addr, _), inbox), remote), outbox)| Link {
            outbox: outbox.clone(),
            inbox,
            endpoint,
            addr,
            remote,
        });
        Ok(Self {
            peers: peers.collect(),
            outboxes,
            cq: cq.clone(),
            info,
            prefix,
            points,
            role,
            _listener: listener,
        })
    }

    /// Waits for all ranks, and meanwhile drives progress, or with no peer sleeps.
    pub async fn barrier(&self, job: &Job) -> Result {
        match self.peers.first() {
            Some(link) => link.endpoint.barrier().await,
            None => job.barrier().await,
        }
    }
}

/// The distance between buffers of this size, which share no cache line.
pub(super) fn stride(size: usize) -> usize {
    size.max(1).next_multiple_of(64)
}

/// Gives each peer the inbox that is meant for it, and returns those that are meant for this rank.
async fn exchange_inboxes(job: &Job, inboxes: &[Region], role: &Role) -> Result<Vec<RemoteSpan>> {
    let mine: Vec<_> = inboxes
        .iter()
        .flat_map(|it| it.remote().to_bytes())
        .collect();
    let (gathered, len) = (
        job.exchange(&mine).await?,
        mine.len() / inboxes.len().max(1),
    );
    let ours = |rank: &usize| gathered[*rank].chunks(len).nth(role.position);
    let spans = role.peers.iter().map(ours).map(Option::unwrap_or_default);
    spans.map(RemoteSpan::from_bytes).collect()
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

async fn insert_peers(job: &Job, endpoint: &Endpoint, role: &Role) -> Result<Vec<End>> {
    let names = job.exchange(&endpoint.name()?).await?;
    let end = |&rank: &usize| Ok((endpoint.clone(), endpoint.av()?.insert(&names[rank])?, rank));
    role.peers.iter().map(end).collect()
}

/// Each sender gives its rank in its request.
async fn open_connected(
    job: &Job,
    plan: &Plan,
    Station { domain, cq, .. }: &Station,
    role: &Role,
) -> Result<(Vec<End>, Option<Listener>)> {
    /// How many connect at once. A listener's backlog has room for these.
    const BATCH: usize = 32;
    let eq = domain.event_queue()?;
    let listener = role.is_receiver.then(|| domain.listen(&eq)).transpose()?;
    let name = listener.as_ref().map(Listener::name).transpose()?;
    let names = job.exchange(&name.unwrap_or_default()).await?;
    let mut ends = Vec::new();
    for batch in 0..(plan.senders as usize).div_ceil(BATCH) {
        if role.is_receiver {
            let senders = role.peers.chunks(BATCH).nth(batch).unwrap_or_default();
            ends.extend(accept(domain, cq, &eq, senders).await?);
        } else if let Some(&receiver) = role
            .peers
            .first()
            .filter(|_| role.position / BATCH == batch)
        {
            let endpoint = endpoint_on(domain, domain.info(), cq, Some(&eq))?;
            endpoint.connect(&names[receiver], &(job.rank() as u32).to_le_bytes())?;
            match eq.next().await?.kind {
                EventKind::Connected => ends.push((endpoint, Addr::UNSPEC, receiver)),
                other => return Err(unexpected(other)),
            }
        }
        job.barrier().await?;
    }
    Ok((ends, listener))
}

/// The connections of these senders, in the order of their ranks.
async fn accept(domain: &Domain, cq: &Cq, eq: &EventQueue, senders: &[usize]) -> Result<Vec<End>> {
    let (mut ends, mut connected) = (Vec::<End>::new(), 0);
    while connected < senders.len() {
        let event = eq.next().await?;
        match event.kind {
            EventKind::Request(request) => {
                let rank = event
                    .data
                    .first_chunk()
                    .map(|it| u32::from_le_bytes(*it) as usize);
                let is_new =
                    |rank: &_| senders.contains(rank) && ends.iter().all(|end| end.2 != *rank);
                let unknown = || Error::Job("a connection request names no sender".into());
                let rank = rank.filter(is_new).ok_or_else(unknown)?;
                let endpoint = endpoint_on(domain, &request, cq, Some(eq))?;
                endpoint.accept(&[])?;
                ends.push((endpoint, Addr::UNSPEC, rank));
            }
            EventKind::Connected => connected += 1,
            other => return Err(unexpected(other)),
        }
    }
    ends.sort_by_key(|end| end.2);
    Ok(ends)
}

fn unexpected(kind: EventKind) -> Error {
    Error::Job(format!("while connecting, the event queue gave {kind:?}"))
}
