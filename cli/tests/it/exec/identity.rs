//! A model answers as its provider does.
