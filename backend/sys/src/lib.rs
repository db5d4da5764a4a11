//! The part of libfabric's ABI that Muslin uses.
