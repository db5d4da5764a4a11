//! A distribution of times, stored in HdrHistogram's compressed V2 encoding.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::serialization::{Deserializer, Serializer, V2DeflateSerializer};
use serde::{Deserialize, Serialize};

/// About 73 minutes. Longer times count as this.
const HIGHEST_NS: u64 = 1 << 42;
const DIGITS: u8 = 3;
const MAX_ENCODED_BYTES: u64 = 1 << 20;
const HEADER_BYTES: usize = 40;
const MAX_COUNT: u64 = 1 << 56;

/// Nanoseconds, to three significant digits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Histogram(pub hdrhistogram::Histogram<u64>);

impl Histogram {
    /// One that starts small and grows.
    pub fn growing() -> Self {
        Self(hdrhistogram::Histogram::new(DIGITS).expect("the precision is valid"))
    }

    /// One that never allocates again.
    pub fn preallocated() -> Self {
        let histogram = hdrhistogram::Histogram::new_with_max(HIGHEST_NS, DIGITS);
        Self(histogram.expect("the bounds are valid"))
    }

    #[inline]
    pub fn record(&mut self, ns: u64) {
        let recorded = self.0.record(ns.min(HIGHEST_NS));
        recorded.expect("the value is within the bounds");
    }

    pub fn add(&mut self, other: &Self) {
        self.0.auto(true);
        self.0.add(&other.0).expect("the histogram grows");
    }
}

impl From<Histogram> for String {
    fn from(histogram: Histogram) -> Self {
        let mut bytes = Vec::new();
        let encoded = V2DeflateSerializer::new().serialize(&histogram.0, &mut bytes);
        encoded.expect("counts are bounded, and a vector takes any write");
        BASE64_STANDARD.encode(bytes)
    }
}

impl TryFrom<String> for Histogram {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        decode(&text).ok_or("a histogram is damaged")
    }
}

/// The library allocates whatever a header asks for, so the header is checked first.
fn decode(text: &str) -> Option<Histogram> {
    let compressed = BASE64_STANDARD.decode(text).ok()?;
    let mut bytes = Vec::new();
    flate2::read::ZlibDecoder::new(compressed.get(8..)?)
        .take(MAX_ENCODED_BYTES)
        .read_to_end(&mut bytes)
        .ok()?;
    let field = |at: usize, len: usize| {
        let field = bytes.get(at..at + len)?.iter();
        Some(field.fold(0, |value, &byte| value << 8 | u64::from(byte)))
    };
    const V2_COOKIE: u64 = 0x1c84_9313;
    let is_ours = field(0, 4)? == V2_COOKIE
        && field(4, 4)? <= MAX_ENCODED_BYTES
        && field(12, 4)? == u64::from(DIGITS)
        && field(16, 8)? == 1
        && field(24, 8)? <= 2 * HIGHEST_NS;
    // These bytes stand for a run of 2^63 zeros, which the library cannot negate.
    let overflows = bytes
        .get(HEADER_BYTES..)?
        .windows(9)
        .any(|run| run == [0xff; 9]);
    if !is_ours || overflows {
        return None;
    }
    let histogram: hdrhistogram::Histogram<u64> =
        Deserializer::new().deserialize(&mut &bytes[..]).ok()?;
    (histogram.len() <= MAX_COUNT).then_some(Histogram(histogram))
}
