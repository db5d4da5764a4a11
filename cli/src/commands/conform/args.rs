//! The arguments of `muslin conform`.

use std::ops::Range;
use std::path::PathBuf;

use crate::output::Format;
use crate::runner::Conditions;

#[derive(clap::Args)]
pub struct Args {
    /// A target, or recorded:NAME or recorded:PATH for a provider's stored answers
    #[arg(value_name = "TARGET")]
    pub left: String,
    /// The one to compare it with
    #[arg(value_name = "TARGET")]
    pub right: String,
    /// Run only these cases, or these groups: bugs, catalogue, probe, rdm, connected, datagram
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub only: Vec<String>,
    /// Leave these cases or groups out
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub except: Vec<String>,
    /// Compare the programs that these seeds generate, in place of the cases
    #[arg(long, value_name = "FROM..TO", value_parser = crate::values::seeds)]
    #[arg(conflicts_with_all = ["only", "except"])]
    pub random: Option<Range<u64>>,
    /// How many of the generated programs that differ to shrink and print
    #[arg(long, value_name = "N", default_value_t = 1, requires = "random")]
    pub shrink: usize,
    /// In a rank's process: the pace, and then each script to run
    #[arg(long, hide = true)]
    pub script: Vec<String>,
    /// How many to run at once; they mostly sleep [default: 4 cases, or 12 generated programs]
    #[arg(long, short, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=64))]
    pub jobs: Option<u8>,
    /// Store the second target's answers, for recorded:PATH
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    #[command(flatten)]
    pub conditions: Conditions,
    #[command(flatten)]
    pub format: Format,
}
