//! What to measure.

use std::time::Duration;

use muslin_models::Model;
use muslin_transport::{Caps, EndpointType, Flags, Hints, Info, Mode};
use serde::{Deserialize, Serialize};

use super::choices::{Connection, Level, Memory, Operation, Pattern};
use crate::error::{Result, refuse};
use crate::import::ON_DEVICE;
use crate::record::{Basis, MAX_PAIRS, MAX_RESULTS, Measurement, Record, Timed};
use crate::units::size_text;

const DEFAULT_SIZES: [u64; 7] = [8, 64, 512, 4 << 10, 16 << 10, 64 << 10, 512 << 10];
/// There are many pairs, so each gets one size for latency and one for bandwidth.
const SIZES_OF_PAIRS: [u64; 2] = [8, 512 << 10];
/// Enough for an interval that one disturbed run on each side does not widen.
const USUAL_RUNS: u32 = 10;
const MAX_RUNS: u32 = 100;
const MAX_RANKS: u32 = 4096;
const MAX_DURATION: Duration = Duration::from_secs(86_400);
const MAX_WINDOW: u32 = 1 << 16;
const MAX_SENDERS: u32 = 1024;
const MAX_ITERATIONS: u64 = 1_000_000_000;
const MAX_RATE: u64 = 1_000_000_000;
const MAX_BUFFER_BYTES: u64 = 4 << 30;

impl Connection {
    /// RDM, or else the first type that this model has with no layer on top.
    pub fn usual(model: Option<&Model>) -> Self {
        let is_offered = |&endpoint: &Self| {
            let mut plan = Plan::new(Operation::Send);
            plan.endpoint = endpoint;
            let is_own = |model: &Model| {
                let granted = model.get_info(&plan.hints());
                granted.is_ok_and(|info| model.has_own(info.endpoint))
            };
            model.is_some_and(is_own)
        };
        let mut all = Self::ALL.iter().copied();
        all.find(is_offered).unwrap_or(Self::Rdm)
    }
}

/// One result to produce.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Point {
    pub window: u32,
    pub size: u64,
}

/// The parameters of a run, on which all ranks must agree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// What to time.
    pub op: Operation,
    /// Bytes per message. With none, a sweep of those that the provider can carry.
    pub sizes: Vec<u64>,
    /// Each size is measured with each of these numbers of messages in flight.
    pub windows: Vec<u32>,
    /// How many ranks send to rank 0.
    pub senders: u32,
    /// Samples per result and sender. By default it depends on the size and the window.
    pub iters: Option<u64>,
    /// Windows per second. By default each follows the last at once.
    pub rate: Option<u64>,
    /// The type of endpoint.
    pub endpoint: Connection,
    /// The completion level to ask for.
    pub completion: Level,
    /// Whether to fill and check every payload.
    pub check: bool,
    /// Pairs to measure among so many ranks, in place of senders to rank 0.
    pub pairs: Option<(Pattern, u32)>,
    /// Whether both ranks of a pair send at once.
    pub bidirectional: bool,
    /// How long to measure each result, in place of `iters`.
    pub duration: Option<Duration>,
    /// Where the buffers are.
    pub memory: Memory,
    /// How many separate runs share the samples.
    pub runs: u32,
    /// Which of them this is, from 0.
    pub run: u32,
}

impl Plan {
    /// A ping-pong over the default sizes.
    pub fn new(op: Operation) -> Self {
        Self {
            op,
            sizes: Vec::new(),
            windows: vec![1],
            senders: 1,
            iters: None,
            rate: None,
            endpoint: Connection::Rdm,
            completion: Level::Default,
            check: false,
            pairs: None,
            bidirectional: false,
            duration: None,
            memory: Memory::Host,
            runs: 1,
            run: 0,
        }
    }

    /// The plan that measures again what `record` holds.
    pub fn repeating(record: &Record) -> Result<Self> {
        let Some(first) = record.results.first() else {
            refuse!("the record of {} has no results", record.target);
        };
        let is_alike = |other: &Measurement| {
            (&other.op, other.senders, other.rate, other.bidirectional)
                == (&first.op, first.senders, first.rate, first.bidirectional)
        };
        let has_memory = (record.setup.as_ref()).is_some_and(|it| it.memory.is_some());
        let name = first.op.strip_suffix(ON_DEVICE).filter(|_| has_memory);
        let op = name.unwrap_or(&first.op).parse().ok();
        let Some(op) = op.filter(|_| record.results.iter().all(is_alike)) else {
            refuse!("the record is not of one run of `bench`, so it cannot be repeated");
        };
        // Repeat a short run with its own number of iterations, and a long one with the default.
        let is_even = record.results.iter().all(|one| one.count == first.count);
        let pairs = (record.pairs.len() / record.results.len()).max(1) as u64;
        let iters = first.count / u64::from(first.senders) / pairs;
        let plan = Self {
            iters: (is_even && (1..10_000).contains(&iters)).then_some(iters.max(30)),
            sizes: record.results.iter().map(|result| result.size).collect(),
            windows: record.results.iter().map(|result| result.window).collect(),
            senders: first.senders,
            rate: first.rate,
            bidirectional: first.bidirectional,
            ..Self::new(op)
        };
        plan.set_up_as(record)?.checked()
    }

    /// Cuts another tool's output, which may hold several benchmarks, to those results that one
    /// plan can repeat. Returns how many it left out.
    pub fn narrow(record: &mut Record) -> usize {
        let kind = |it: &Measurement| {
            (
                it.op.clone(),
                it.window,
                it.senders,
                it.bidirectional,
                it.timed,
            )
        };
        let (all, first) = (record.results.len(), record.results.first().map(kind));
        if record.basis == Basis::Imported {
            record.results.retain(|it| Some(kind(it)) == first);
        }
        all - record.results.len()
    }

    /// The same plan with the endpoint, completion level and checking of a record's run.
    pub(crate) fn set_up_as(mut self, record: &Record) -> Result<Self> {
        if let Some(setup) = &record.setup {
            self.endpoint = setup.endpoint.parse()?;
            self.completion = setup.completion.parse()?;
            self.check = setup.checked;
            self.memory = setup.memory.as_deref().unwrap_or("host").parse()?;
        }
        Ok(self)
    }

    /// The same plan with its lists sorted, if it is within the limits.
    pub fn checked(mut self) -> Result<Self> {
        self.sizes.sort_unstable();
        self.sizes.dedup();
        self.windows.sort_unstable();
        self.windows.dedup();
        let widest = self.windows.last().copied().unwrap_or(0);
        let limits = [
            (
                "a window",
                self.windows.first().map_or(0, |&w| w.into()),
                MAX_WINDOW.into(),
            ),
            ("a window", widest.into(), MAX_WINDOW.into()),
            (
                "the number of senders",
                self.senders.into(),
                MAX_SENDERS.into(),
            ),
            (
                "the number of iterations",
                self.iters.unwrap_or(1),
                MAX_ITERATIONS,
            ),
            ("the rate", self.rate.unwrap_or(1), MAX_RATE),
            ("the number of runs", self.runs.into(), MAX_RUNS.into()),
        ];
        for (what, value, limit) in limits {
            if !(1..=limit).contains(&value) {
                refuse!("{what} must be from 1 to {limit}, not {value}");
            }
        }
        self.check_combination()?;
        let sizes = self.sizes_or_default();
        if sizes.len() * self.windows.len() > MAX_RESULTS {
            refuse!("the sizes and windows make more than the limit of {MAX_RESULTS} results");
        }
        let slots = self.slots(widest) as u64 * u64::from(self.senders);
        for size in sizes {
            let text = size_text(size);
            if size.saturating_mul(slots) > MAX_BUFFER_BYTES {
                refuse!("{slots} buffers of {text} are over the limit of 4G for one rank");
            }
            match self.op {
                Operation::Atomic if size == 0 || !size.is_multiple_of(8) => {
                    refuse!("atomics act on 8-byte integers, so {text} cannot be a size")
                }
                Operation::Write if size == 0 => {
                    refuse!("a write of 0 bytes cannot be seen to arrive; try `writedata`")
                }
                _ => {}
            }
        }
        Ok(self)
    }

    fn check_combination(&self) -> Result {
        let op = self.op;
        if self.senders > 1 && (self.bidirectional || self.pairs.is_some()) {
            refuse!("--pairs and --bidirectional measure two ranks at a time, so not --senders");
        } else if self.iters.is_some_and(|it| it < self.runs.into()) {
            refuse!("{} runs need at least as many iterations", self.runs);
        } else if (self.duration).is_some_and(|it| it.is_zero() || it > MAX_DURATION) {
            refuse!("the duration must be above 0, and at most a day");
        } else if self.memory != Memory::Host && matches!(op, Operation::Write | Operation::Inject)
        {
            refuse!(
                "`{op}` needs the host to read the buffer, so not a GPU's; try `writedata` or `send`"
            );
        }
        let Some((pattern, ranks)) = self.pairs else {
            return Ok(());
        };
        if !(2..=MAX_RANKS).contains(&ranks) {
            refuse!("pairs need from 2 to {MAX_RANKS} ranks, not {ranks}");
        }
        let points = self.sizes_or_default().len() * self.windows.len();
        let pairs = super::schedule::count(pattern, ranks as usize);
        if pairs * points > MAX_PAIRS {
            refuse!(
                "{pairs} pairs with {points} results each are over the limit of {MAX_PAIRS}; \
                 try fewer sizes, or --pairs ring"
            );
        }
        Ok(())
    }

    /// How many runs to make on a real provider, unless told. A schedule must not be interrupted,
    /// large jobs start slowly, and a short run would be mostly warm-up.
    pub fn usual_runs(&self) -> u32 {
        const SHORTEST_RUN: u64 = 20;
        let is_short = (self.iters).is_some_and(|it| it < SHORTEST_RUN * u64::from(USUAL_RUNS));
        let is_large = self.pairs.is_some() || self.ranks() > 8;
        match is_short || is_large || self.rate.is_some() || super::has_virtual_clock() {
            true => 1,
            false => USUAL_RUNS,
        }
    }

    /// How many ranks the job needs.
    pub fn ranks(&self) -> usize {
        (self.pairs).map_or(self.senders as usize + 1, |(_, ranks)| ranks as usize)
    }

    /// How many buffers a rank needs for each peer. A second lets a ping-pong repost its receive
    /// while its message is on the way. When both send, one rank may be a whole window ahead.
    pub(crate) fn slots(&self, window: u32) -> usize {
        match self.bidirectional {
            true => 2 * window as usize,
            false => window.max(2) as usize,
        }
    }

    /// The name of its results.
    pub(crate) fn name(&self) -> String {
        match self.memory {
            Memory::Host => self.op.to_string(),
            _ => format!("{}{ON_DEVICE}", self.op),
        }
    }

    fn sizes_or_default(&self) -> Vec<u64> {
        match (&self.sizes[..], self.op) {
            ([], Operation::Atomic) => vec![8],
            ([], _) if self.pairs.is_some() => SIZES_OF_PAIRS.to_vec(),
            ([], _) => DEFAULT_SIZES.to_vec(),
            (sizes, _) => sizes.to_vec(),
        }
    }

    /// Every result to produce, where the provider takes at most `limit` bytes in this operation.
    pub(crate) fn points(&self, limit: u64, info: &Info) -> Result<Vec<Point>> {
        let (sizes, beyond): (Vec<_>, Vec<_>) =
            (self.sizes_or_default().iter()).partition(|&&size| size <= limit);
        if let Some(&size) = beyond.first()
            && (!self.sizes.is_empty() || sizes.is_empty())
        {
            let (provider, op, size) = (&info.provider, self.op, size_text(size));
            refuse!("{provider} takes at most {limit} bytes in one `{op}`, so not {size}");
        }
        let at = |&window| sizes.iter().map(move |&size| Point { window, size });
        Ok(self.windows.iter().flat_map(at).collect())
    }

    /// This run's share of the iterations, unless the clock is to end it.
    pub(crate) fn iterations(&self, point: Point) -> Option<u64> {
        let messages = if point.size <= 8 << 10 { 10_000 } else { 2_000 };
        let unpaced = match self.pairs {
            Some(_) => (messages / 10 / u64::from(point.window)).max(20),
            None => (messages / u64::from(point.window)).max(100),
        };
        let runs = u64::from(self.runs);
        let all = match (self.iters, self.duration, self.rate) {
            (Some(iters), ..) => iters,
            (_, Some(time), Some(rate)) => (time.as_secs_f64() * rate as f64).ceil() as u64,
            (_, Some(_), None) => return None,
            (_, None, rate) => unpaced.min(rate.map_or(u64::MAX, |rate| rate * 2)),
        };
        let all = all.clamp(runs, MAX_ITERATIONS);
        Some(all / runs + u64::from(u64::from(self.run) < all % runs))
    }

    pub(crate) fn timed(&self, point: Point) -> Timed {
        match point.window {
            _ if self.bidirectional => Timed::PerMessage,
            1 if self.op.is_fetch() => Timed::RoundTrip,
            1 => Timed::HalfRoundTrip,
            _ => Timed::PerMessage,
        }
    }

    pub(crate) fn hints(&self) -> Hints {
        let mut caps = match self.op {
            Operation::Tagged => Caps::TAGGED,
            Operation::Send | Operation::Inject => Caps::MSG,
            Operation::Write | Operation::WriteData | Operation::Read => Caps::MSG | Caps::RMA,
            Operation::Atomic => Caps::MSG | Caps::ATOMIC,
        };
        caps.set(Caps::HMEM, self.memory != Memory::Host);
        let mut hints = Hints::new(caps);
        hints.order = muslin_transport::Order::empty();
        hints.threading = Some(muslin_transport::Threading::Domain);
        hints.tx_flags = match self.completion {
            Level::Default => Flags::empty(),
            Level::Inject => Flags::INJECT_COMPLETE,
            Level::Transmit => Flags::TRANSMIT_COMPLETE,
            Level::Delivery => Flags::DELIVERY_COMPLETE,
        };
        if self.op == Operation::WriteData {
            hints.cq_data_size = 4;
            hints.mode |= Mode::RX_CQ_DATA;
        }
        if self.endpoint == Connection::Dgram {
            // efa's datagrams need both. RDM hints leave them out, or efa would demand a needless
            // prefix.
            hints.mode |= Mode::MSG_PREFIX;
            hints.resource_mgmt = None;
        }
        hints.endpoint(match self.endpoint {
            Connection::Rdm => EndpointType::Rdm,
            Connection::Msg => EndpointType::Msg,
            Connection::Dgram => EndpointType::Dgram,
        })
    }
}
