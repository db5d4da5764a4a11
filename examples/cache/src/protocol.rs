//! What client and server agree on.

use std::time::Duration;

use muslin::{Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The bytes of one write.
pub const PAGE: usize = 4096;
/// The pages of a block.
pub const PAGES: usize = 8;
/// The bytes that one key stands for.
pub const BLOCK: usize = PAGES * PAGE;
/// How long a request may take, and how long the server remembers a silent client.
pub const LEASE: Duration = Duration::from_millis(500);
pub(crate) const NICS: usize = 2;
pub(crate) const LONGEST_REQUEST: usize = 1024;

/// A process's endpoints, one on each NIC.
pub(crate) type Names = [Vec<u8>; NICS];

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    pub number: u16,
    pub key: u64,
    pub client: Names,
    /// The client's pool, as a `RemoteSpan` for each NIC.
    pub pools: [[u8; 24]; NICS],
    /// Where in that pool each page goes.
    pub pages: [u32; PAGES],
}

/// Says which page of which request has landed. It fits in the 4 bytes that verbs has.
pub(crate) fn cq_data(number: u16, page: usize) -> u64 {
    u64::from(number) << 16 | page as u64
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("these types have no map or unsized sequence")
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|error| Error::Job(format!("a garbled message: {error}")))
}
