//! Runs a lesson on the target that the command line names.

use std::io::Write;

use muslin::{Job, Result, Target};

/// Runs a lesson on `ranks` ranks, prints its report, and exits. The first command-line argument is
/// the target. The second, if given, is an HTML file for the timeline.
pub fn run<F: Future<Output = Result>>(ranks: usize, lesson: impl Fn(Job) -> F + Sync) -> ! {
    let name = std::env::args().nth(1).unwrap_or("sim:ideal".into());
    let target: Target = name.parse().unwrap_or_else(|error| {
        eprintln!("error: {error}");
        std::process::exit(2)
    });
    let target = target.ranks(ranks);
    if let Some((sim, page)) = target.sim().zip(std::env::args().nth(2))
        && let Err(error) = std::fs::write(&page, sim.trace(&lesson).to_html())
    {
        eprintln!("error: cannot write {page}: {error}");
        std::process::exit(2)
    }
    let report = target.run(lesson);
    // Unlike `println!`, this does not panic on a closed pipe.
    let _ = writeln!(std::io::stdout(), "{report}");
    std::process::exit(i32::from(!report.is_ok()))
}
