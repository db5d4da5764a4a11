//! What happened in a run, operation by operation, and the files that show it.

mod perfetto;

use muslin_transport::Report;
use rustc_hash::FxHashMap;
use serde::Serialize;

/// Picoseconds.
type Time = u64;

/// The version of the data in both kinds of file.
const FORMAT: u32 = 1;

/// A timeline of each operation of one simulated run, with the quirks and faults that affected it.
///
/// It holds at most 200,000 operations. Of a longer run it keeps the end, and says what it left out.
///
/// ```
/// # use muslin_models::Model;
/// # use muslin_sim::Sim;
/// # use muslin_transport::Job;
/// let trace = Sim::new(Model::named("strict")?).trace(async |job: Job| job.barrier().await);
/// assert!(trace.report().is_ok());
/// assert!(trace.to_html().contains("<canvas"));
/// # Ok::<(), muslin_models::ModelError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Trace(pub(crate) Contents);

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Contents {
    format: u32,
    report: Report,
    pub ranks: usize,
    pub omitted_operations: u64,
    pub omitted_marks: u64,
    pub texts: Texts,
    pub operations: Vec<Operation>,
    pub marks: Vec<Mark>,
}

/// An index into [`Texts`], where 0 is the empty text.
type Text = u32;

#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub(crate) struct Texts {
    all: Vec<String>,
    #[serde(skip)]
    indices: FxHashMap<String, Text>,
}

impl Default for Texts {
    fn default() -> Self {
        Self {
            all: vec![String::new()],
            indices: FxHashMap::default(),
        }
    }
}

impl Texts {
    pub fn index(&mut self, text: &str) -> Text {
        // Most steps have no text, and comparing empty strings is slow with glibc's AVX-512 `memcmp`.
        if text.is_empty() {
            return 0;
        }
        if let Some(index) = self.indices.get(text) {
            return *index;
        }
        let index = self.all.len() as Text;
        self.all.push(text.to_owned());
        self.indices.insert(text.to_owned(), index);
        index
    }

    fn at(&self, index: Text) -> &str {
        &self.all[index as usize]
    }
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Operation {
    pub rank: u32,
    /// Its place among its rank's operations, from 1.
    pub number: u64,
    pub family: Family,
    pub call: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer: Option<u32>,
    pub size: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<String>,
    pub flags: Text,
    pub site: Text,
    /// The number of the peer's receive that took it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receive: Option<u64>,
    #[serde(rename = "over")]
    pub is_over: bool,
    /// The first is its post.
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Family {
    Send,
    Receive,
    Rma,
    Atomic,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Step(pub Time, pub StepKind, pub Text);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum StepKind {
    Posted,
    Sent,
    Arrived,
    Unexpected,
    Matched,
    Delivered,
    Lost,
    /// The target gets an entry for its remote CQ data.
    Announced,
    /// The target reads that entry.
    Heard,
    Completed,
    /// It succeeds with no entry.
    Ended,
    Failed,
    Read,
    /// A mechanism acts on it.
    Note,
}

/// A retry, quirk, fault, error or misuse, and the call that it affected.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Mark {
    pub time: Time,
    pub rank: u32,
    pub number: u64,
    pub call: Text,
    pub kind: MarkKind,
    /// The rule, the fault or the kind of finding.
    pub name: Text,
    pub text: Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum MarkKind {
    Again,
    Quirk,
    Fault,
    Error,
    Misuse,
}

impl Trace {
    pub(crate) fn empty(report: &Report) -> Self {
        Self(Contents {
            format: FORMAT,
            report: report.clone(),
            ranks: 0,
            omitted_operations: 0,
            omitted_marks: 0,
            texts: Texts::default(),
            operations: Vec::new(),
            marks: Vec::new(),
        })
    }

    /// The same trace, with a report that its driver has added to.
    #[doc(hidden)]
    pub fn reported_as(mut self, report: &Report) -> Self {
        self.0.report = report.clone();
        self
    }

    /// How the run ended. Recording changes nothing in it.
    pub fn report(&self) -> &Report {
        &self.0.report
    }

    /// How many ranks the job had.
    pub fn ranks(&self) -> usize {
        self.0.ranks
    }

    /// The timeline, as one page that needs no network.
    pub fn to_html(&self) -> String {
        // In JSON `<` occurs only within strings, where its escape cannot end the script element.
        let data = serde_json::to_string(&self.0).expect("a trace has only text keys");
        let script = [
            include_str!("data.js"),
            include_str!("chart.js"),
            include_str!("page.js"),
        ];
        include_str!("page.html")
            .replacen("/* style */", include_str!("page.css"), 1)
            .replacen("/* script */", &script.join("\n"), 1)
            .replacen("/* data */", &data.replace('<', "\\u003c"), 1)
    }

    /// The same run in Chrome's JSON trace format, which Perfetto opens.
    pub fn to_perfetto(&self) -> String {
        perfetto::render(&self.0)
    }
}
