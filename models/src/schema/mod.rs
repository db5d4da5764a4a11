//! The parts of a model file.

mod timing;

pub use timing::{Path, Piece, Timing};
