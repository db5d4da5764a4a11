//! Latency workloads, records, comparison and calibration.
//!
//! The public API is [`Recorder`] and the [`Record`] that it gives. The hidden modules serve the
//! `muslin` command.

#[doc(hidden)]
pub mod bench;
#[doc(hidden)]
pub mod calibrate;
#[doc(hidden)]
pub mod compare;
mod error;
mod export;

#[doc(hidden)]
pub mod import;
mod page;
mod pairs;
mod record;
mod recorder;
mod scale;
mod summary;
mod units;

pub use error::Error;
pub use record::{Basis, Measurement, Record, Timed};
pub use recorder::Recorder;

/// The items that share a key, in the order in which the keys first come.
fn grouped<T>(items: &[T], key: impl Fn(&T) -> String) -> Vec<Vec<&T>> {
    let mut groups = indexmap::IndexMap::<_, Vec<_>>::new();
    for item in items {
        groups.entry(key(item)).or_default().push(item);
    }
    groups.into_values().collect()
}
