//! What middleware asks of a provider.
