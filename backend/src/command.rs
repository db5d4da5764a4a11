//! What only the `muslin` command needs. The `muslin` crate exports none of it.

use crate::Libfabric;
pub use crate::job::Interrupts;
use crate::settings::Guards;
pub use crate::this_program::{arguments, set_interpreted, this_program};

/// Like [`Libfabric::unguarded`], but safe because only disposable child processes run the ranks.
///
/// The run is refused without [`Libfabric::processes`]. A child's memory may be corrupted, so trust
/// nothing from it but its report.
pub fn unguarded_in_children(mut runner: Libfabric) -> Libfabric {
    runner.settings.guards = Guards::OffInChildren;
    runner
}

/// Whether regions of this interface are in a real GPU's memory.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub fn has_gpu(iface: muslin_transport::Iface) -> bool {
    #[cfg(target_os = "linux")]
    return crate::fabric::GpuRuntime::of(iface).is_some();
    #[cfg(not(target_os = "linux"))]
    false
}
