//! A cache of blocks, such as a language model's attention state, that writes them straight into
//! its clients' memory.
//!
//! A client asks for a key, and names the pages of its own pool that are to get the block. The server
//! writes each page, over two NICs by turns. Each write's CQ data tells the client that the page
//! has landed. Either side may die at any time, so all that one holds for the other has a *lease*: a
//! time after which it is given up.
//!
//! Nothing here knows where it runs. `tests/search.rs` runs it on models, and `main.rs` under tokio.

mod client;
mod nic;
mod peers;
mod protocol;
mod server;
mod store;

pub use client::Client;
pub use protocol::{BLOCK, LEASE, PAGE, PAGES};
pub use server::Server;

/// Stands in for the work that makes a block worth caching.
pub fn compute(key: u64) -> Vec<u8> {
    let page = |index| [(key.rotate_left(8) ^ index as u64).to_le_bytes(); PAGE / 8].concat();
    Vec::from_iter((0..PAGES).map(page)).concat()
}
