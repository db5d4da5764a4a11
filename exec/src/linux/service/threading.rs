//! Calls of two threads that overlap although the domain's threading level forbids it.
//!
//! Only calls that did overlap are reported, so no way of locking is ever mistaken for none.

use muslin_provider::protocol::{Fid, Opening, Request, Verb};
use muslin_transport::Threading;
use rustc_hash::FxHashMap;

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
