//! `muslin headroom`

mod growth;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;

use indicatif::{ProgressBar, ProgressStyle};
use muslin::{Model, PoolLevel, Report};
use muslin_exec::Launch;
use muslin_text::paragraph;
use serde::Serialize;

use self::growth::{Curve, Growth, MOST_RANKS};
use super::exec::{Limits, end_of_output, keep_input, unless_interrupted};
use crate::args::Variation;
use crate::diagnostics::HEADROOM;
use crate::exit::{Result, Status, bail};
use crate::output::{Format, columns};

#[derive(clap::Args)]
pub struct Args {
    /// Where to run: sim:MODEL or sim:PATH.toml
    #[arg(long, value_name = "TARGET")]
    on: String,
    /// The sizes of job to run, such as 4,8,16
    #[arg(long, value_name = "N,…", value_delimiter = ',', required = true, value_parser = clap::value_parser!(u64).range(1..=1024))]
    ranks: Vec<u64>,
    /// Put this many consecutive ranks on each host
    #[arg(long, value_name = "N", default_value_t = 1)]
    ranks_per_host: usize,
    #[command(flatten)]
    variation: Variation,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    format: Format,
    /// The job, with {} for its number of ranks. Without {}, that many copies are started
    #[arg(last = true, required = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

#[derive(Serialize)]
struct Forecast {
    target: String,
    /// The sizes that ran to their end.
    ranks: Vec<u64>,
    /// The one that runs out first is first.
    pools: Vec<Trend>,
    /// The run that did not end well. No larger one was tried.
    failure: Option<Failure>,
    findings: Vec<muslin::Finding>,
}

#[derive(Serialize)]
struct Failure {
    ranks: u64,
    report: Report,
    /// The end of what the job printed.
    output: String,
}

#[derive(Serialize)]
struct Trend {
    /// In the largest run that used it.
    #[serde(flatten)]
    level: PoolLevel,
    peaks: Vec<u64>,
    growth: Growth,
    runs_out_at: Option<u64>,
    /// Whether that is predicted, and was not seen.
    is_extrapolated: bool,
}

pub fn run(mut args: Args) -> Result<Status> {
    args.ranks.sort_unstable();
    args.ranks.dedup();
    if args.ranks.len() < 2 {
        bail!("--ranks needs at least two sizes, and three show how the peaks grow");
    } else if !args.on.starts_with("sim:") {
        bail!("headroom needs a sim: target; only a model shows its pools");
    }
    let target = args.variation.apply(args.on.parse()?)?.with(HEADROOM)?;
    let model = target.model().expect("a sim: target has a model");
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} runs, now {msg} ranks")?;
    let (bar, input) = (
        ProgressBar::new(args.ranks.len() as u64).with_style(style),
        keep_input(),
    );
    let (mut runs, mut failure) = (Vec::new(), None);
    for &ranks in &args.ranks {
        bar.set_message(ranks.to_string());
        let mut launch = launch_with(&args, model, ranks)?;
        let output = tempfile::NamedTempFile::new()?;
        (launch.input, launch.output) = (Some(input.clone()), Some(output.path().to_owned()));
        let report = unless_interrupted(launch.run().map_err(Into::into), |_, _| Ok(()))?;
        if !report.is_ok() {
            let output = end_of_output(output.path())?;
            failure = Some(Failure {
                ranks,
                report,
                output,
            });
            break;
        }
        runs.push((ranks, report));
        bar.inc(1);
    }
    bar.finish_and_clear();
    let about_variables = runs
        .iter()
        .take(1)
        .flat_map(|it| &it.1.findings)
        .filter(|it| it.kind == "variable");
    let forecast = Forecast {
        target: target.to_string(),
        ranks: runs.iter().map(|it| it.0).collect(),
        pools: if runs.len() < 2 {
            Vec::new()
        } else {
            trends(&runs)
        },
        findings: about_variables.cloned().collect(),
        failure,
    };
    args.format.print(&forecast, &forecast)?;
    Ok(Status::from_check(forecast.failure.is_none()))
}

fn launch_with(args: &Args, model: &Model, ranks: u64) -> Result<Launch> {
    let filled = |word: &OsString| match word.to_str() {
        Some(text) => text.replace("{}", &ranks.to_string()).into(),
        None => word.clone(),
    };
    let command = Vec::from_iter(args.command.iter().map(filled));
    let mut launch = Launch::new(model.clone(), &command);
    if command == args.command {
        launch.copies = ranks as usize;
    }
    (launch.seed, launch.ranks_per_host) = (args.variation.seed, args.ranks_per_host);
    (launch.variables, launch.is_muted) = (args.variation.tuning.environment(true)?, true);
    args.limits.apply(&mut launch);
    Ok(launch)
}

fn trends(runs: &[(u64, Report)]) -> Vec<Trend> {
    let levels = runs.iter().flat_map(|(_, report)| &report.pools);
    let latest = BTreeMap::from_iter(levels.map(|it| (&it.name, it)));
    let trend = |level: &PoolLevel| {
        let peak_in = |report: &Report| {
            report
                .pools
                .iter()
                .find(|it| it.name == level.name)
                .map_or(0, |it| it.used)
        };
        let points = Vec::from_iter(runs.iter().map(|(ranks, report)| (*ranks, peak_in(report))));
        let seen = points.iter().find(|it| it.1 >= level.size).map(|it| it.0);
        let curve = Curve::fit(&points);
        Trend {
            level: level.clone(),
            peaks: points.iter().map(|it| it.1).collect(),
            growth: curve.growth,
            runs_out_at: seen.or_else(|| curve.exceeds(level.size)),
            is_extrapolated: seen.is_none(),
        }
    };
    let mut trends = Vec::from_iter(latest.into_values().map(trend));
    trends.sort_by_key(|it| (it.runs_out_at.unwrap_or(u64::MAX), !it.level.is_fatal));
    trends
}

impl Trend {
    fn when(&self) -> String {
        match (self.runs_out_at, self.is_extrapolated) {
            (None, _) => "never".into(),
            (Some(ranks), true) => format!("about {ranks} ranks"),
            (Some(ranks), false) => format!("{ranks} ranks, as seen"),
        }
    }

    fn verdict(&self, lead: &str) -> String {
        let PoolLevel {
            name,
            when_full,
            call,
            site,
            raised_by,
            ..
        } = &self.level;
        let place = site
            .as_ref()
            .map_or(String::new(), |it| format!(" at {it}"));
        let remedy = match raised_by {
            Some(variable) => format!("To raise it, set {variable}."),
            None => "No variable raises it.".into(),
        };
        let text = format!(
            "{lead} {name}, at {}: then {when_full}. {remedy}",
            self.when()
        );
        format!("{}\n  last taken by {call}{place}", paragraph("", &text))
    }
}

impl Forecast {
    fn write_pools(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let listed =
            |numbers: &[u64]| Vec::from_iter(numbers.iter().map(u64::to_string)).join(", ");
        let peaks = format!("peak at {} ranks", listed(&self.ranks));
        let heading = ["pool", &peaks, "limit", "growth", "runs out at"].map(String::from);
        let row = |it: &Trend| {
            let limit = format!(
                "{}{}",
                it.level.size,
                if it.level.counts_bytes { " bytes" } else { "" }
            );
            [
                it.level.name.clone(),
                listed(&it.peaks),
                limit,
                it.growth.name().into(),
                it.when(),
            ]
        };
        let rows = Vec::from_iter([heading].into_iter().chain(self.pools.iter().map(row)));
        writeln!(f, "{}\n", columns(&rows))?;
        let mut limited = self.pools.iter().filter(|it| it.runs_out_at.is_some());
        match limited.next() {
            None => writeln!(
                f,
                "No pool grows fast enough to run out below {MOST_RANKS} ranks."
            )?,
            Some(first) => {
                writeln!(f, "{}", first.verdict("The first to run out is"))?;
                if let Some(fatal) = limited.find(|it| it.level.is_fatal && !first.level.is_fatal) {
                    writeln!(
                        f,
                        "{}",
                        fatal.verdict("The first that would end the job is")
                    )?;
                }
            }
        }
        let caveat = format!(
            "This is an extrapolation from {} runs on the model {}. It holds only while the job communicates as it did in those.",
            self.ranks.len(),
            self.target
        );
        writeln!(f, "\n{}", paragraph("", &caveat))
    }
}

impl fmt::Display for Forecast {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if !self.pools.is_empty() {
            self.write_pools(f)?;
        } else if self.failure.is_none() {
            writeln!(f, "The job used none of the pools of {}.", self.target)?;
        }
        self.findings
            .iter()
            .try_for_each(|it| writeln!(f, "\n{it}"))?;
        match &self.failure {
            Some(Failure {
                ranks,
                report,
                output,
            }) => {
                write!(
                    f,
                    "With {ranks} ranks the job failed, so no larger one was run.\n\n{report}"
                )?;
                match output.trim_end() {
                    "" => Ok(()),
                    output => write!(f, "\n\nIts last output:\n{output}"),
                }
            }
            None => Ok(()),
        }
    }
}
