//! Calls of two threads that overlap although the domain's threading level forbids it.
//!
//! Only calls that did overlap are reported, so no way of locking is ever mistaken for none.

use muslin_provider::protocol::{Fid, Opening, Request, Verb};
use muslin_sim::fabric::Place;
use muslin_transport::{Blame, Finding, Threading};
use rustc_hash::FxHashMap;

use super::call_names::any as name_of;
use super::memory::Fabric;

/// How many pairs of overlapping calls one report lists.
const MOST_BREACHES: usize = 8;

/// A thread's number, with the call that it is in and the place of that call.
pub type ThreadCall<'a> = (u32, &'a Request, Place);

/// The part of an object that a call uses.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Use {
    fid: Fid,
    is_receive: bool,
}

/// Only calls that move data or read completions need serializing: fi_domain(3), "threading".
fn use_of(request: &Request) -> Option<Use> {
    use Request::{Cancel, CounterChange, CounterRead, CounterWait, CqRead, CqReadError, Post};
    match *request {
        Post { ref post } => Some(Use {
            fid: post.endpoint,
            is_receive: post.verb == Verb::Recv,
        }),
        Cancel { fid, .. } => Some(Use {
            fid,
            is_receive: true,
        }),
        CqRead { fid, .. }
        | CqReadError { fid }
        | CounterRead { fid }
        | CounterWait { fid, .. }
        | CounterChange { fid, .. } => Some(Use {
            fid,
            is_receive: false,
        }),
        _ => None,
    }
}

pub enum Breach {
    Level(Threading),
    /// One of the calls closes the object of the other.
    Close,
}

/// How one rank's objects hang together.
#[derive(Default)]
pub struct Sharing {
    levels: FxHashMap<Fid, Threading>,
    parents: FxHashMap<Fid, Fid>,
    /// Each endpoint with a CQ or counter that is bound to it.
    bindings: Vec<(Fid, Fid)>,
}

impl Sharing {
    /// Notes a call that has succeeded.
    pub fn note(&mut self, request: &Request) {
        match *request {
            Request::Open {
                fid,
                parent,
                ref what,
            } => {
                self.parents.insert(fid, parent);
                if let Opening::Domain { info } = what {
                    self.levels.extend(
                        Threading::from_raw(info.domain.threading).map(|level| (fid, level)),
                    );
                }
            }
            Request::Bind { fid, to, flags } if flags != 0 => self.bindings.push((fid, to)),
            Request::Close { fid } => {
                self.parents.remove(&fid);
                self.levels.remove(&fid);
                self.bindings
                    .retain(|(endpoint, queue)| *endpoint != fid && *queue != fid);
            }
            _ => {}
        }
    }

    fn level_of(&self, fid: Fid) -> Option<(Fid, Threading)> {
        let domain = *self.parents.get(&fid)?;
        Some((
            domain,
            *self
                .levels
                .get(&domain)
                .filter(|level| **level != Threading::Safe)?,
        ))
    }

    /// Whether the program has to keep some other calls from overlapping this one.
    pub fn needs_serializing(&self, request: &Request) -> bool {
        matches!(request, Request::Close { .. })
            || use_of(request).is_some_and(|it| self.level_of(it.fid).is_some())
    }

    fn queues_of(&self, fid: Fid) -> impl Iterator<Item = Fid> {
        let bound = self
            .bindings
            .iter()
            .filter(move |(endpoint, _)| *endpoint == fid);
        bound.map(|(_, queue)| *queue).chain([fid])
    }

    pub fn breach(&self, one: &Request, other: &Request) -> Option<Breach> {
        let (one, other) = match (one, other) {
            (Request::Close { fid }, call) | (call, Request::Close { fid }) => {
                return (use_of(call)?.fid == *fid).then_some(Breach::Close);
            }
            _ => (use_of(one)?, use_of(other)?),
        };
        let (domain, level) = self.level_of(one.fid)?;
        let is_forbidden = match level {
            Threading::Safe => false,
            Threading::Fid => one == other,
            Threading::Endpoint => one.fid == other.fid,
            Threading::Completion => self
                .queues_of(one.fid)
                .any(|queue| self.queues_of(other.fid).any(|it| it == queue)),
            _ => self.parents.get(&other.fid) == Some(&domain),
        };
        is_forbidden.then_some(Breach::Level(level))
    }
}

/// The breaches that a report lists, one for each place and cause.
#[derive(Default)]
pub struct Breaches {
    pub findings: Vec<Finding>,
}

impl Breaches {
    pub fn add(
        &mut self,
        fabric: &Fabric,
        rank: usize,
        breach: Breach,
        [own, other]: [ThreadCall; 2],
    ) {
        if self.findings.len() == MOST_BREACHES {
            return;
        }
        let [site, other_site] = [own.2, other.2].map(|place| fabric.name_place(rank, place));
        let mut finding = Finding::new(
            "threading",
            Blame::Program,
            format!(
                "Thread {} of rank {rank} calls {} while thread {} is in {}{}.",
                own.0,
                name_of(own.1),
                other.0,
                name_of(other.1),
                other_site.map_or_else(String::new, |site| format!(" ({site})")),
            ),
        );
        let (cause, advice) = match breach {
            Breach::Level(level) => (
                format!(
                    "The domain was opened with {level}, under which the program must keep these two calls apart: fi_domain(3)."
                ),
                "Hold one lock round both calls, or ask for FI_THREAD_SAFE.",
            ),
            Breach::Close => (
                "An object must not be closed while it is in use.".into(),
                "Stop the other thread before closing.",
            ),
        };
        (finding.rank, finding.site, finding.cause, finding.advice) =
            (Some(rank), site, Some(cause), Some(advice.into()));
        let is_same =
            |known: &Finding| (&known.site, &known.cause) == (&finding.site, &finding.cause);
        if !self.findings.iter().any(is_same) {
            self.findings.push(finding);
        }
    }
}
