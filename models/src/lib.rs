//! Muslin's models of libfabric providers, and their rules.
