//! Muslin.
