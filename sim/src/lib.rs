//! Muslin's deterministic simulator.
