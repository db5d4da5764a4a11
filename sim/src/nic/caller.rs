//! The origin of a call of verbs.

use crate::base::Place;

/// Who made a call, and where.
#[derive(Clone, Copy, Debug, Default)]
pub struct Caller {
    /// The process.
    pub rank: usize,
    /// The first frame in its own code.
    pub place: Place,
    /// Whether the program called verbs itself. If not, a mistake may be that of libfabric or UCX.
    pub is_direct: bool,
}
