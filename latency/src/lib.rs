//! Muslin's latency workloads, records and comparisons.
