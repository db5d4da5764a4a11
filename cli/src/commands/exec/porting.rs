//! One job on several targets: the table of verdicts, and its JSON and JUnit forms.

use std::collections::BTreeSet;
use std::fmt;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use muslin::{Blame, Finding, Outcome, Report};
use muslin_text::{counted, input, paragraph};
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use serde::Serialize;

use crate::exit::{Result, Status};
use crate::output::columns;
use crate::seeds::SearchResult;

/// How much of the end of a job's output the files keep.
const KEPT_BYTES: u64 = 64 << 10;
/// How much of it the terminal shows for a failure.
const SHOWN_LINES: usize = 10;

/// What became of the job on one target.
#[derive(Serialize)]
pub struct Verdict {
    passed: bool,
    /// One sentence for a failure, and the kinds of its findings for a pass.
    why: Option<String>,
    #[serde(flatten)]
    pub result: SearchResult,
    /// The end of what the programs printed, if that was kept.
    output: Option<String>,
}

/// The finding that best says why a run failed. The exit of a process is mostly a consequence, and a
/// quirk may have done no harm.
fn main_finding(report: &Report) -> Option<&Finding> {
    let has_started = report.findings.iter().all(|it| it.kind != "no-endpoint");
    let rank = |it: &&Finding| match &*it.kind {
        "getinfo-refused" if it.message.contains("by the program") => 1,
        "getinfo-refused" => 2,
        "exit" if it.site.is_some() || has_started => 3,
        "no-endpoint" => 4,
        "exit" | "quirk" | "unsupported" | "bypass" | "rank-numbers" | "other-release"
        | "not-replayable" | "variable" => 5,
        _ => 0,
    };
    match report.findings.iter().min_by_key(rank)? {
        // A program asks for less each time, so its last refusal is the one that it gave up on.
        first if first.kind == "getinfo-refused" => {
            report.findings.iter().rfind(|it| rank(it) == rank(&first))
        }
        first => Some(first),
    }
}

/// The first sentence of a finding, with its place and rule.
fn summary(finding: &Finding) -> String {
    let mut lines = finding.message.lines().map(str::trim);
    let mut text = lines.next().unwrap_or_default().to_owned();
    if finding.kind == "getinfo-refused" && text.ends_with(':') {
        let reason = lines.next().unwrap_or_default();
        let reason = reason.split_once("; asked").map_or(reason, |it| it.0);
        text = format!("fi_getinfo refuses it: {reason}.");
    }
    if let Some((sentence, _)) = text.split_once(". ") {
        text = format!("{sentence}.");
    }
    let site = finding.site.as_ref().filter(|it| !text.contains(*it));
    text.extend(site.map(|site| format!(" At {site}.")));
    text.extend(finding.rule.as_ref().map(|rule| format!(" Rule: {rule}.")));
    text
}

fn listed<'a>(lead: &str, names: impl Iterator<Item = &'a str>) -> Option<String> {
    let names = Vec::from_iter(BTreeSet::from_iter(names));
    (!names.is_empty()).then(|| format!("{lead}: {}.", names.join(", ")))
}

pub fn end_of_output(path: &Path) -> Result<String> {
    let mut file = std::fs::File::open(path)?;
    let len = file.metadata()?.len();
    file.seek(SeekFrom::Start(len.saturating_sub(KEPT_BYTES)))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(input::normalize_output(&String::from_utf8_lossy(&bytes)).into_owned())
}

impl Verdict {
    pub fn new(result: SearchResult, output: Option<String>) -> Self {
        let passed = result.has_passed();
        let report = &result.report;
        let why = if passed {
            listed("With findings", report.findings.iter().map(|it| &*it.kind))
        } else {
            let main = main_finding(report);
            let quirks = report.findings.iter().filter(|it| it.kind == "quirk");
            let quirks = listed(
                "Quirks that it met",
                quirks.filter_map(|it| it.rule.as_deref()),
            );
            let sentences = [
                result.failing_seeds().map(|it| it + "."),
                main.map(summary),
                quirks.filter(|_| {
                    main.is_some_and(|it| it.rule.is_none() && it.blame != Blame::Program)
                }),
            ];
            Some(Vec::from_iter(sentences.into_iter().flatten()).join(" "))
        };
        Self {
            passed,
            why,
            result,
            output,
        }
    }

    fn word(&self) -> String {
        match self.result.report.outcome {
            _ if self.passed => "passes".into(),
            Outcome::Ok => "fails".into(),
            outcome => format!("fails ({outcome})"),
        }
    }

    /// Whether the job's hints ruled the target out, which the table says well enough.
    fn was_refused(&self) -> bool {
        main_finding(&self.result.report).is_some_and(|it| it.kind == "getinfo-refused")
    }

    fn test_case(&self) -> TestCase {
        let report = &self.result.report;
        let mut status = match report.outcome {
            _ if self.passed => TestCaseStatus::success(),
            Outcome::Stopped => TestCaseStatus::non_success(NonSuccessKind::Error),
            _ => TestCaseStatus::non_success(NonSuccessKind::Failure),
        };
        status
            .set_type(report.outcome.to_string())
            .set_message(self.why.clone().unwrap_or_default())
            .set_description(self.result.to_string());
        let mut case = TestCase::new(&report.target, status);
        case.set_classname("muslin exec")
            .set_system_err(self.result.to_string());
        if let Some(output) = &self.output {
            case.set_system_out(output);
        }
        case
    }
}

/// The verdicts of one command.
#[derive(Serialize)]
pub struct Table {
    pub command: String,
    pub runs: Vec<Verdict>,
}

impl Table {
    pub fn status(&self) -> Status {
        Status::from_check(self.runs.iter().all(|it| it.passed))
    }

    pub fn to_junit(&self) -> Result<String> {
        let mut suite = TestSuite::new(&self.command);
        suite.add_test_cases(self.runs.iter().map(Verdict::test_case));
        let mut report = quick_junit::Report::new("muslin exec");
        Ok(report.add_test_suite(suite).to_string()?)
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for run in (self.runs.iter()).filter(|it| !it.passed && !it.was_refused()) {
            writeln!(f, "{}\n", run.result)?;
            let lines = run.output.iter().flat_map(|it| it.lines());
            let lines: Vec<_> = lines.filter(|it| !it.trim().is_empty()).collect();
            if !lines.is_empty() {
                writeln!(f, "the end of the job's output")?;
                for line in &lines[lines.len().saturating_sub(SHOWN_LINES)..] {
                    writeln!(f, "  {line}")?;
                }
                writeln!(f)?;
            }
        }
        let row = |it: &Verdict| {
            let report = &it.result.report;
            let evidence = report.evidence.map_or("real".into(), |it| it.to_string());
            [report.target.clone(), evidence, it.word(), "|".into()]
        };
        let mut rows = vec![["TARGET", "EVIDENCE", "RESULT", "|"].map(String::from)];
        rows.extend(self.runs.iter().map(row));
        let reasons = [Some("WHY")].into_iter();
        let reasons = reasons.chain(self.runs.iter().map(|it| it.why.as_deref()));
        // The last column only marks where the reasons start, since they wrap.
        for (lead, why) in columns(&rows).lines().zip(reasons) {
            let line = paragraph(lead.trim_end_matches('|'), why.unwrap_or("-"));
            writeln!(f, "{line}")?;
        }
        let passes = self.runs.iter().filter(|it| it.passed).count();
        let targets = counted(self.runs.len(), "target", "targets");
        write!(f, "\nIt passes on {passes} of {targets}.")
    }
}
