//! The command, as users run it.

mod command;
mod models;
mod negotiation;
