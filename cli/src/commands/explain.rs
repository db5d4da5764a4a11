//! `muslin explain`

use std::fmt;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use muslin::Evidence;
use muslin_models::catalogue;
use muslin_models::symptoms::{Cause, Sighting, Symptoms};
use muslin_text::{counted, input, paragraph};
use serde::Serialize;

use crate::exit::{Context, Result, Status};
use crate::output::Format;

const LARGEST_LOG_MIB: usize = 512;
/// How many characters of a line are quoted.
const QUOTED: usize = 240;
/// How many errors are quoted that nothing explains.
const MOST_UNKNOWN: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    /// The job's output, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Answer {
    errors: Vec<Explained>,
    /// If nothing is known, the first lines that look like errors of libfabric.
    unknown: Vec<Line>,
    is_text: bool,
}

#[derive(Serialize)]
struct Line {
    line: usize,
    text: String,
}

#[derive(Serialize)]
struct Explained {
    name: String,
    #[serde(flatten)]
    first: Line,
    count: usize,
    meaning: String,
    causes: Vec<Described>,
}

#[derive(Serialize)]
struct Described {
    providers: Option<String>,
    rule: Option<String>,
    evidence: Option<Evidence>,
    summary: String,
    advice: Option<String>,
    link: Option<String>,
    r#try: Option<String>,
    reproduce: Option<String>,
}

pub fn run(args: Args) -> Result<Status> {
    let (log, is_text) =
        read(&args.file).with_context(|| format!("cannot read {}", args.file.display()))?;
    let (log, known) = (input::normalize_output(&log), Symptoms::built_in()?);
    let errors = known.find_in(&log).into_iter().map(|it| explain(&it, &log));
    let errors = errors.collect::<Result<Vec<_>>>()?;
    let suspects = log
        .lines()
        .enumerate()
        .filter(|it| looks_like_an_error(it.1));
    let unknown = suspects.take(if errors.is_empty() { MOST_UNKNOWN } else { 0 });
    let unknown = unknown
        .map(|(index, text)| Line::new(index, text))
        .collect();
    let answer = Answer {
        errors,
        unknown,
        is_text,
    };
    args.format.print(&answer, &answer)?;
    Ok(Status::from_check(!answer.errors.is_empty()))
}

fn read(path: &Path) -> Result<(String, bool)> {
    let source: Box<dyn io::Read> = match path == Path::new("-") {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(path)?),
    };
    input::read(source, LARGEST_LOG_MIB).map_err(anyhow::Error::msg)
}

fn looks_like_an_error(line: &str) -> bool {
    let has_any = |words: &[&str]| words.iter().any(|word| line.contains(word));
    has_any(&["fi_", "FI_E", "OFI", "libfabric"])
        && has_any(&["rror", "RROR", "ail", "atal", "<warn>", "WARN"])
}

impl Line {
    fn new(index: usize, text: &str) -> Self {
        let text = text.trim();
        let cut = text
            .char_indices()
            .nth(QUOTED)
            .map(|(end, _)| format!("{}…", &text[..end]));
        Self {
            line: index + 1,
            text: cut.unwrap_or_else(|| text.to_owned()),
        }
    }
}

fn explain(it: &Sighting, log: &str) -> Result<Explained> {
    Ok(Explained {
        name: it.symptom.name.clone(),
        first: Line::new(it.line, log.lines().nth(it.line).unwrap_or_default()),
        count: it.count,
        meaning: it.symptom.meaning.clone(),
        causes: it
            .causes
            .iter()
            .map(|it| describe(it))
            .collect::<Result<_>>()?,
    })
}

/// Fills in what a cause leaves to its rule and its case.
fn describe(cause: &Cause) -> Result<Described> {
    let case = match &cause.case {
        Some(name) => Some(muslin_cases::find(name)?),
        None => (muslin_cases::all().iter())
            .find(|it| cause.rule.is_some() && it.rule() == cause.rule.as_deref()),
    };
    let rule = cause.rule.as_deref().or(case.and_then(|it| it.rule()));
    let rule = rule.map(catalogue::rule).transpose()?;
    Ok(Described {
        providers: cause.on.clone(),
        rule: rule.map(|it| it.name.clone()),
        evidence: rule.and_then(|it| it.evidence),
        summary: (cause.summary.clone().or(rule.map(|it| it.summary.clone()))).unwrap_or_default(),
        advice: cause.advice.clone().or_else(|| rule?.advice.clone()),
        link: cause.link.clone().or_else(|| rule?.link.clone()),
        r#try: cause.r#try.clone(),
        reproduce: (cause.command.clone()).or(case.map(|it| format!("muslin repro {}", it.name))),
    })
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for error in &self.errors {
            writeln!(f, "{error}")?;
        }
        if !self.errors.is_empty() {
            return f.write_str("These causes fit the text alone. To try them on your own program, run it under `muslin exec --on sim:MODEL`.");
        }
        writeln!(f, "Muslin knows none of the errors in this log.")?;
        for Line { line, text } in &self.unknown {
            writeln!(f, "  line {line}: {text}")?;
        }
        f.write_str(match self.is_text {
            true => "Run the job with FI_LOG_LEVEL=warn to get the provider's own words, or run it under `muslin exec`.",
            false => "Some of it is not text. If it is compressed, pipe it in: zcat FILE | muslin explain -",
        })
    }
}

impl fmt::Display for Explained {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let others = match self.count - 1 {
            0 => String::new(),
            more => format!(" and {}", counted(more, "more", "more")),
        };
        writeln!(f, "line {}{others}: {}", self.first.line, self.first.text)?;
        writeln!(f, "{}", paragraph("  ", &self.meaning))?;
        (1..)
            .zip(&self.causes)
            .try_for_each(|(number, it)| it.write(f, number))
    }
}

impl Described {
    fn write(&self, f: &mut fmt::Formatter, number: usize) -> fmt::Result {
        let on = self.providers.as_ref().map_or(String::new(), |it| {
            format!("On {}: ", it.replace(' ', " and "))
        });
        writeln!(
            f,
            "\n{}",
            paragraph(&format!("  {number}. "), &(on + &self.summary))
        )?;
        let rule = self.rule.as_ref().zip(self.evidence);
        let rule = rule.map(|(name, evidence)| format!("{name} (evidence: {evidence})"));
        for (lead, text) in [
            ("advice:   ", &self.advice),
            ("rule:     ", &rule),
            ("see:      ", &self.link),
        ] {
            text.iter()
                .try_for_each(|it| writeln!(f, "{}", paragraph(&format!("     {lead} "), it)))?;
        }
        // Commands are not wrapped, so that they can be copied.
        match (&self.reproduce, &self.r#try) {
            (Some(command), Some(setting)) => writeln!(
                f,
                "     reproduce: {command}\n     then try:  {command} --set {setting}"
            ),
            (Some(command), None) => writeln!(f, "     reproduce: {command}"),
            (None, _) => Ok(()),
        }
    }
}
