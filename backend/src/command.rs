//! What only the `muslin` command needs. The `muslin` crate exports none of it.

use crate::Libfabric;
pub use crate::job::Interrupts;
use crate::settings::Guards;

/// Switches off the guards as [`Libfabric::unguarded`] does, in child processes that may be lost.
///
/// The caller's own process never plays such a rank: without [`Libfabric::processes`] the run is
/// refused. A child's memory may be corrupted, so believe nothing of it but its report.
pub fn sacrificial(mut runner: Libfabric) -> Libfabric {
    runner.settings.guards = Guards::OffInChildren;
    runner
}
