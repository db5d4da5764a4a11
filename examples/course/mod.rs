//! Runs a lesson on the target that the command line names.

use std::io::Write;

use muslin::{Job, Model, Report, Result, Sim, Target};

const USAGE: &str = "the arguments are: [TARGET [TIMELINE.html]] [--seed N]";
const TESTED_SEEDS: u64 = 200;

fn quit(error: impl std::fmt::Display) -> ! {
    eprintln!("error: {error}");
    std::process::exit(2)
}

/// Runs a lesson on `ranks` ranks, prints its report, and exits. One run that passes proves little,
/// so on a model the lesson is then tested on `strict`, unless a seed is given.
#[allow(dead_code, reason = "a lesson with rules of its own does not use it")]
pub fn run<F: Future<Output = Result>>(ranks: usize, lesson: impl Fn(Job) -> F + Sync) -> ! {
    run_with_rules(ranks, "", lesson)
}

/// The same, with these `[[rule]]` tables added to any built-in model.
pub fn run_with_rules<F: Future<Output = Result>>(
    ranks: usize,
    rules: &str,
    lesson: impl Fn(Job) -> F + Sync,
) -> ! {
    let (mut words, mut seed) = (Vec::new(), None);
    let mut arguments = std::env::args().skip(1);
    while let Some(word) = arguments.next() {
        match word.as_str() {
            "--seed" => {
                seed = Some(
                    arguments
                        .next()
                        .and_then(|it| it.parse().ok())
                        .unwrap_or_else(|| quit(USAGE)),
                )
            }
            _ if word.starts_with('-') || words.len() == 2 => quit(USAGE),
            _ => words.push(word),
        }
    }
    let target = words.first().map_or("sim:ideal", String::as_str).parse();
    let mut target: Target = target.unwrap_or_else(|error| quit(error));
    if let Some(model) = target.model().filter(|it| Model::named(it.name()).is_ok()) {
        target = with_rules(model.name(), rules).into();
    }
    let target = target.ranks(ranks).seed(seed.unwrap_or(0));
    if let Some((sim, page)) = target.sim().zip(words.get(1))
        && let Err(error) = std::fs::write(page, sim.trace(&lesson).to_html())
    {
        quit(format_args!("cannot write {page}: {error}"))
    }
    let mut report = target.run(&lesson);
    // Unlike `println!`, this does not panic on a closed pipe.
    let _ = writeln!(std::io::stdout(), "{report}");
    if report.is_ok() && target.sim().is_some() && seed.is_none() {
        report = test(Sim::new(with_rules("strict", rules)).ranks(ranks), lesson).unwrap_or(report);
    }
    std::process::exit(i32::from(!report.is_ok()))
}

fn with_rules(name: &str, rules: &str) -> Model {
    let model = match rules {
        "" => Model::named(name),
        _ => Model::from_toml(
            &format!("format = 2\nname = '{name}'\nextends = '{name}'\n{rules}"),
            "the lesson's rules",
        ),
    };
    model.unwrap_or_else(|error| quit(error))
}

/// Searches the seeds, and returns the report of the first that fails.
fn test<F: Future<Output = Result>>(sim: Sim, lesson: impl Fn(Job) -> F + Sync) -> Option<Report> {
    let Some(seed) = sim.search(0..TESTED_SEEDS, &lesson).first_failing_seed else {
        let _ = writeln!(
            std::io::stdout(),
            "\nIt also passes {TESTED_SEEDS} seeds on sim:strict."
        );
        return None;
    };
    let report = sim.seed(seed).run(lesson);
    let _ = writeln!(
        std::io::stdout(),
        "\nBut it fails with the arguments `sim:strict --seed {seed}`:\n\n{report}"
    );
    Some(report)
}
