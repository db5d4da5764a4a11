//! How full one of a provider's pools became during a run.

use std::fmt;

use muslin_text::{paragraph, printable};
use serde::{Deserialize, Serialize};

/// The peak of a pool, which is a limited resource such as a queue or a NIC's match entries.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PoolLevel {
    /// What `--limit` calls it.
    pub name: String,
    /// The most that was in use at once.
    pub used: u64,
    /// Its limit.
    pub size: u64,
    /// Whether it counts bytes, and not entries.
    pub counts_bytes: bool,
    /// The rank whose pool it was.
    pub rank: usize,
    /// Whether that rank shares it with others on its host.
    pub is_shared: bool,
    /// The rank that took the last of `used`.
    pub taken_by: usize,
    /// The call by which it did.
    pub call: String,
    /// The place of that call.
    pub site: Option<String>,
    /// What happens when it has no room, in words.
    pub when_full: String,
    /// Whether that is an error or a crash, and not a wait.
    pub is_fatal: bool,
    /// The variable, or `VARIABLE=VALUE`, that raises or lifts the limit.
    pub raised_by: Option<String>,
}

impl PoolLevel {
    #[doc(hidden)]
    pub fn new(used: u64, size: u64, rank: usize) -> Self {
        Self {
            used,
            size,
            rank,
            ..Self::default()
        }
    }

    /// Whether a report mentions such a level unasked.
    #[doc(hidden)]
    pub fn is_near(used: u64, size: u64) -> bool {
        used >= size - size / 5
    }

    /// `used`, as a percentage of `size`.
    pub fn percent(&self) -> u64 {
        self.used.saturating_mul(100) / self.size.max(1)
    }
}

impl fmt::Display for PoolLevel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            used, size, rank, ..
        } = self;
        let unit = if self.counts_bytes { " bytes" } else { "" };
        let host = if self.is_shared { "'s host" } else { "" };
        let (name, percent) = (printable(&self.name), self.percent());
        writeln!(
            f,
            "  {name}: {used} of {size}{unit} ({percent}%) on rank {rank}{host}"
        )?;
        let place = self
            .site
            .as_ref()
            .map_or(String::new(), |it| format!(" at {it}"));
        let last = format!("rank {}'s {}{place}", self.taken_by, self.call);
        f.write_str(&paragraph("    last taken: ", &last))?;
        write!(f, "\n{}", paragraph("    when full:  ", &self.when_full))?;
        match &self.raised_by {
            Some(variable) => write!(f, "\n{}", paragraph("    raised by:  ", variable)),
            None => Ok(()),
        }
    }
}
