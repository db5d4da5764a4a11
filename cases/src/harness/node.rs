use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use muslin_transport::{
    Addr, Caps, Code, EndpointType, Error, Flags, Info, Job, RemoteSpan, Result, *,
};

use super::Config;

/// Unregistered bytes behind the window, in which a write that goes too far shows.
const MARGIN: usize = 4096;

/// Above every provider's eager limit.
pub(crate) const BIG: usize = 1 << 20;

/// A node's letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NodeId(pub(super) usize);
pub(crate) const A: NodeId = NodeId(0);
pub(crate) const B: NodeId = NodeId(1);
pub(crate) const C: NodeId = NodeId(2);
pub(crate) const D: NodeId = NodeId(3);

impl NodeId {
    pub fn letter(self) -> &'static str {
        ["A", "B", "C", "D"][self.0]
    }
}

/// A node's name and window, for its peers.
pub(super) struct PeerInfo {
    pub name: Vec<u8>,
    pub window: RemoteSpan,
}

/// A CQ, and a log of what has been read from it.
pub(crate) struct Queue {
    pub cq: Cq,
    /// While this is set, polling leaves the CQ alone.
    pub is_paused: Cell<bool>,
    pub(super) log: RefCell<Vec<Completion>>,
}

impl Queue {
    fn open(domain: &Domain, size: usize) -> Result<Self> {
        Ok(Self {
            cq: domain.cq(size)?,
            is_paused: Cell::new(false),
            log: RefCell::default(),
        })
    }

    /// The first logged entry with this context.
    pub fn find(&self, context: u64) -> Option<Completion> {
        let log = self.log.borrow();
        let found = log.iter().find(|entry| entry.context == Some(context));
        found.copied()
    }

    pub fn entries(&self) -> Vec<Completion> {
        self.log.borrow().clone()
    }

    pub fn count(&self) -> usize {
        self.log.borrow().len()
    }

    pub fn clear(&self) {
        self.log.borrow_mut().clear();
    }
}

/// One endpoint, with a domain and queues of its own. The fields are in the order of closing.
pub(crate) struct Node {
    endpoint: RefCell<Option<Endpoint>>,
    /// What this node's operations read and write.
    pub buf: Region,
    /// What its peers' operations read and write.
    pub window: Region,
    /// The transmit and the receive counter, or none.
    pub counters: Vec<Counter>,
    pub tx: Queue,
    pub rx: Queue,
    pub(super) eq: Option<EventQueue>,
    av: Option<Av>,
    pub domain: Domain,
    /// Events that have been read and not yet looked at.
    pub(super) events: RefCell<VecDeque<Event>>,
    /// While this is set, the node makes no calls.
    pub is_idle: Cell<bool>,
    peers: Cell<[Addr; 4]>,
    config: Config,
}

impl Node {
    /// A connectionless node is enabled. A connected one has no endpoint yet.
    pub(super) fn open(job: &Job, info: &Info, config: &Config) -> Result<Self> {
        let is_connected = config.endpoint == EndpointType::Msg;
        let domain = job.domain(info)?;
        let av = (!is_connected).then(|| domain.av()).transpose()?;
        let eq = is_connected.then(|| domain.event_queue()).transpose()?;
        let tx = Queue::open(&domain, config.cq_size)?;
        let rx = Queue::open(&domain, config.cq_size)?;
        let counters = match config.counted {
            Some(_) => vec![domain.counter()?, domain.counter()?],
            None => Vec::new(),
        };
        let endpoint = match &av {
            Some(av) => {
                let endpoint = domain.endpoint(info)?;
                endpoint.bind_av(av)?;
                enable(&endpoint, [&tx, &rx], &counters, config)?;
                Some(endpoint)
            }
            None => None,
        };
        let register = |len, access, margin| {
            let mut spec = RegionSpec::new(len, access);
            spec.margin = margin;
            spec.endpoint = endpoint.as_ref().map(Endpoint::id);
            domain.register_with(&spec)
        };
        let window_access = match config.caps.intersects(Caps::RMA | Caps::ATOMIC) {
            true => config.window_access,
            false => Access::LOCAL,
        };
        Ok(Self {
            buf: register(4 * BIG, Access::LOCAL, 0)?,
            window: register(config.window_len, window_access, MARGIN)?,
            endpoint: RefCell::new(endpoint),
            counters,
            tx,
            rx,
            eq,
            av,
            domain,
            events: RefCell::default(),
            is_idle: Cell::new(false),
            peers: Cell::new([Addr::UNSPEC; 4]),
            config: *config,
        })
    }

    /// Gives a connected node its endpoint, enabled.
    pub fn open_endpoint(&self, info: &Info) -> Result<Endpoint> {
        let endpoint = self.domain.endpoint(info)?;
        endpoint.bind_eq(self.eq()?)?;
        enable(
            &endpoint,
            [&self.tx, &self.rx],
            &self.counters,
            &self.config,
        )?;
        self.endpoint.replace(Some(endpoint.clone()));
        Ok(endpoint)
    }

    pub fn endpoint(&self) -> Result<Endpoint> {
        let endpoint = self.endpoint.borrow().clone();
        endpoint.ok_or(Error::call("endpoint", Code::EOPBADSTATE))
    }

    pub fn eq(&self) -> Result<&EventQueue> {
        self.eq.as_ref().ok_or(Error::call("eq", Code::ENOEQ))
    }

    /// The events that have been read and not yet looked at.
    pub fn take_events(&self) -> VecDeque<Event> {
        self.events.take()
    }

    pub fn av(&self) -> Result<&Av> {
        self.av.as_ref().ok_or(Error::call("av", Code::ENOAV))
    }

    pub(super) fn peer_info(&self) -> Result<PeerInfo> {
        let name = self.endpoint.borrow().as_ref().map(Endpoint::name);
        Ok(PeerInfo {
            name: name.transpose()?.unwrap_or_default(),
            window: self.window.remote(),
        })
    }

    pub(super) fn insert(&self, peer: NodeId, name: &[u8]) -> Result<Addr> {
        let mut peers = self.peers.get();
        peers[peer.0] = self.av()?.insert(name)?;
        self.peers.set(peers);
        Ok(peers[peer.0])
    }

    pub fn addr(&self, peer: NodeId) -> Addr {
        self.peers.get()[peer.0]
    }

    /// The letter of the peer that an entry names.
    pub fn source(&self, entry: &Completion) -> &'static str {
        let peers = self.peers.get();
        match peers.iter().position(|&addr| addr == entry.source) {
            _ if entry.source == Addr::NOTAVAIL => "NOTAVAIL",
            Some(index) => NodeId(index).letter(),
            None => "bogus",
        }
    }

    pub fn span(&self, offset: usize, len: usize) -> Span {
        self.buf.span(offset..offset + len)
    }

    /// Gives a message its tag, if this node's messages have tags.
    pub fn tagged<'a>(&self, mut op: Op<'a>, tag: u64) -> Op<'a> {
        op.tag = self.config.caps.contains(Caps::TAGGED).then_some(tag);
        op
    }

    /// A send of the first `len` bytes of `buf`.
    #[track_caller]
    pub fn send(&self, to: NodeId, len: usize, tag: u64) -> Op<'static> {
        self.tagged(Op::send(self.span(0, len), self.addr(to)), tag)
    }

    /// A receive into `buf`, from any peer.
    #[track_caller]
    pub fn recv(&self, offset: usize, len: usize, tag: u64) -> Op<'static> {
        self.tagged(Op::recv(self.span(offset, len)), tag)
    }

    /// Posts once.
    pub fn post(&self, op: &Op) -> Result {
        self.endpoint()?.post(op)
    }
}

fn enable(
    endpoint: &Endpoint,
    queues: [&Queue; 2],
    counters: &[Counter],
    config: &Config,
) -> Result {
    for (queue, direction) in queues.into_iter().zip([Flags::SEND, Flags::RECV]) {
        if config.selective.contains(direction) {
            endpoint.bind_selective_cq(&queue.cq, direction)?;
        } else {
            endpoint.bind_cq(&queue.cq, direction)?;
        }
    }
    if let Some((tx, rx)) = config.counted {
        endpoint.bind_counter(&counters[0], tx)?;
        endpoint.bind_counter(&counters[1], rx)?;
    }
    if let Some(min) = config.min_multi_recv {
        endpoint.set_option(EndpointOption::MinMultiRecv(min))?;
    }
    endpoint.enable()
}
