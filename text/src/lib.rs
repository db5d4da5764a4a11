//! How Muslin's crates read text, write files and word their messages. Not part of the public API.

pub mod files;
pub mod input;
mod wording;

pub use wording::{closest, counted, name_ranks, paragraph, printable, shell_word, suggestion};
