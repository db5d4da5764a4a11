//! One job on several targets.
