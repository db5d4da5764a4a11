//! `--verify`
