//! What to measure.

use std::fmt;
use std::str::FromStr;

use muslin_models::Model;
use muslin_text::suggestion;
use muslin_transport::{Caps, EndpointType, Flags, Hints, Info, Mode};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, refuse};
use crate::record::{MAX_RESULTS, Measurement, Record, Timed};
use crate::units::size_text;

const DEFAULT_SIZES: [u64; 7] = [8, 64, 512, 4 << 10, 16 << 10, 64 << 10, 512 << 10];
const MAX_WINDOW: u32 = 1 << 16;
const MAX_SENDERS: u32 = 1024;
const MAX_ITERATIONS: u64 = 1_000_000_000;
const MAX_RATE: u64 = 1_000_000_000;
const MAX_BUFFER_BYTES: u64 = 4 << 30;

macro_rules! choices {
    ($(#[$doc:meta])* $name:ident, $what:literal { $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $word)] $variant,)*
        }

        impl $name {
            /// Every choice.
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $word,)* })
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                let words = [$($word),*];
                match words.iter().position(|word| word.eq_ignore_ascii_case(text)) {
                    Some(index) => Ok(Self::ALL[index]),
                    None => refuse!(
                        "unknown {} `{text}` (there are {}){}",
                        $what, words.join(", "), suggestion(text, words)
                    ),
                }
            }
        }
    };
}

choices! {
    /// An operation that can be timed.
    Operation, "operation" {
        /// `fi_tsend`
        Tagged = "tagged",
        /// `fi_send`
        Send = "send",
        /// `fi_inject`
        Inject = "inject",
        /// `fi_writedata`, which the target sees on its CQ.
        WriteData = "writedata",
        /// `fi_write`, which the target sees by watching its memory.
        Write = "write",
        /// `fi_read`
        Read = "read",
        /// `fi_fetch_atomic`, adding to 64-bit integers.
        Atomic = "atomic",
    }
}

choices! {
    /// When a transmit operation completes. See `fi_cq(3)`.
    Level, "completion level" {
        /// The provider's default.
        Default = "default",
        /// `FI_INJECT_COMPLETE`
        Inject = "inject",
        /// `FI_TRANSMIT_COMPLETE`
        Transmit = "transmit",
        /// `FI_DELIVERY_COMPLETE`
        Delivery = "delivery",
    }
}

choices! {
    /// The type of endpoint.
    Connection, "endpoint type" {
        /// `FI_EP_RDM`
        Rdm = "rdm",
        /// `FI_EP_MSG`
        Msg = "msg",
        /// `FI_EP_DGRAM`. Nothing is sent again, so a lost datagram ends the run as a hang.
        Dgram = "dgram",
    }
}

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

impl Operation {
    /// Whether the initiator's completion ends the round trip, so that the target sends no reply.
    pub(crate) fn is_fetch(self) -> bool {
        matches!(self, Self::Read | Self::Atomic)
    }

    pub(crate) fn is_message(self) -> bool {
        matches!(self, Self::Tagged | Self::Send | Self::Inject)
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
        }
    }

    /// The plan that measures again what `record` holds.
    pub fn repeating(record: &Record) -> Result<Self> {
        let Some(first) = record.results.first() else {
            refuse!("the record of {} has no results", record.target);
        };
        let is_alike = |other: &Measurement| {
            (&other.op, other.senders, other.rate) == (&first.op, first.senders, first.rate)
        };
        let op = first.op.parse().ok();
        let Some(op) = op.filter(|_| record.results.iter().all(is_alike)) else {
            refuse!("the record is not of one run of `bench`, so it cannot be repeated");
        };
        // Repeat a short run with its own number of iterations, and a long one with the default.
        let is_even = record.results.iter().all(|one| one.count == first.count);
        let iters = first.count / u64::from(first.senders);
        let plan = Self {
            iters: (is_even && (1..10_000).contains(&iters)).then_some(iters.max(30)),
            sizes: record.results.iter().map(|result| result.size).collect(),
            windows: record.results.iter().map(|result| result.window).collect(),
            senders: first.senders,
            rate: first.rate,
            ..Self::new(op)
        };
        plan.set_up_as(record)?.checked()
    }

    /// The same plan with the endpoint, completion level and checking of a record's run.
    pub(crate) fn set_up_as(mut self, record: &Record) -> Result<Self> {
        if let Some(setup) = &record.setup {
            self.endpoint = setup.endpoint.parse()?;
            self.completion = setup.completion.parse()?;
            self.check = setup.checked;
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
        ];
        for (what, value, limit) in limits {
            if !(1..=limit).contains(&value) {
                refuse!("{what} must be from 1 to {limit}, not {value}");
            }
        }
        let sizes = self.sizes_or_default();
        if sizes.len() * self.windows.len() > MAX_RESULTS {
            refuse!("the sizes and windows make more than the limit of {MAX_RESULTS} results");
        }
        let slots = u64::from(widest.max(2)) * u64::from(self.senders);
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

    /// How many ranks the job needs.
    pub fn ranks(&self) -> usize {
        self.senders as usize + 1
    }

    fn sizes_or_default(&self) -> Vec<u64> {
        match (&self.sizes[..], self.op) {
            ([], Operation::Atomic) => vec![8],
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

    pub(crate) fn iterations(&self, point: Point) -> u64 {
        let messages = if point.size <= 8 << 10 { 10_000 } else { 2_000 };
        let unpaced = (messages / u64::from(point.window)).max(100);
        let two_seconds = self.rate.map_or(u64::MAX, |rate| rate * 2);
        self.iters.unwrap_or(unpaced.min(two_seconds))
    }

    pub(crate) fn timed(&self, point: Point) -> Timed {
        match point.window {
            1 if self.op.is_fetch() => Timed::RoundTrip,
            1 => Timed::HalfRoundTrip,
            _ => Timed::PerMessage,
        }
    }

    pub(crate) fn hints(&self) -> Hints {
        let mut hints = Hints::new(match self.op {
            Operation::Tagged => Caps::TAGGED,
            Operation::Send | Operation::Inject => Caps::MSG,
            Operation::Write | Operation::WriteData | Operation::Read => Caps::MSG | Caps::RMA,
            Operation::Atomic => Caps::MSG | Caps::ATOMIC,
        });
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
