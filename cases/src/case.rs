use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use muslin_transport::{EndpointType, Job, Result};
use serde::Serialize;

type Run = Pin<Box<dyn Future<Output = Result>>>;

/// What every rank of a case runs.
#[derive(Clone)]
pub struct Program(Arc<dyn Fn(Job) -> Run + Send + Sync>);

impl Program {
    pub(crate) fn new(body: impl AsyncFn(Job) -> Result + Send + Sync + 'static) -> Self {
        let body = Arc::new(body);
        Self(Arc::new(move |job| {
            let body = body.clone();
            Box::pin(async move { body(job).await })
        }))
    }

    /// Starts one rank.
    pub fn run(&self, job: Job) -> impl Future<Output = Result> + use<> {
        (self.0)(job)
    }
}

/// A small program that shows one behaviour, and the job that it needs.
#[derive(Clone)]
#[non_exhaustive]
pub struct Case {
    /// Its name on the command line.
    pub name: String,
    /// One line on what it does.
    pub summary: String,
    /// Its kind.
    pub group: Group,
    /// Where it runs unless told otherwise.
    pub target: &'static str,
    /// How many ranks it needs.
    pub ranks: usize,
    /// How many of them share a simulated host.
    pub ranks_per_host: usize,
    /// The faults that it allows on a model, as `--fault` writes them.
    pub faults: &'static [&'static str],
    /// The provider's variables that it sets on its own model, with their values.
    pub settings: &'static [(&'static str, &'static str)],
    /// The program.
    pub program: Program,
    /// The same program with its bug avoided.
    pub fixed: Option<Program>,
}

/// A kind of case. All but the first three only observe: they end `ok` whatever they see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Group {
    /// Ordinary programs that meet a real bug.
    Bugs,
    /// Ordinary programs with a common mistake.
    Mistakes,
    /// Ordinary programs that each meet one rule of the catalogue.
    Catalogue,
    /// The 45 situations on RDM endpoints that `probe.c` also tests.
    Probe,
    /// Further situations on RDM endpoints.
    Rdm,
    /// Connected endpoints.
    Connected,
    /// Datagram endpoints.
    Datagram,
}

impl Group {
    /// Every group.
    pub const ALL: [Self; 7] = [
        Self::Bugs,
        Self::Mistakes,
        Self::Catalogue,
        Self::Probe,
        Self::Rdm,
        Self::Connected,
        Self::Datagram,
    ];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bugs => "bugs",
            Self::Mistakes => "mistakes",
            Self::Catalogue => "catalogue",
            Self::Probe => "probe",
            Self::Rdm => "rdm",
            Self::Connected => "connected",
            Self::Datagram => "datagram",
        }
    }

    /// Whether its cases end `ok` whatever they see.
    pub fn only_observes(self) -> bool {
        !matches!(self, Self::Bugs | Self::Mistakes | Self::Catalogue)
    }

    /// The type of endpoint that its cases open.
    pub const fn endpoint(self) -> EndpointType {
        match self {
            Self::Bugs | Self::Mistakes | Self::Catalogue | Self::Probe | Self::Rdm => {
                EndpointType::Rdm
            }
            Self::Connected => EndpointType::Msg,
            Self::Datagram => EndpointType::Dgram,
        }
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}
