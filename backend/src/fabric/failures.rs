//! The errors that a rank's program was given, kept for the report of a run that then fails.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;

use muslin_transport::{Addr, Code, EndpointId, Error, Op, OpKind, Site};

use super::Fabric;

/// How many different failures are kept.
const KEPT: usize = 8;
/// A rank that posts more than this after an error has presumably handled it.
const RECENT_POSTS: u64 = 8;

/// The other end of an operation. `Display` gives words that follow the name of the call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Peer {
    addr: Addr,
    rank: Option<usize>,
}

impl Peer {
    const UNKNOWN: Self = Self {
        addr: Addr::UNSPEC,
        rank: None,
    };
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.addr, self.rank) {
            (Addr::UNSPEC, None) => Ok(()),
            (Addr::UNSPEC, Some(rank)) => write!(f, " with rank {rank}"),
            (addr, None) => write!(f, " with address {addr}"),
            (addr, Some(rank)) => write!(f, " with address {addr} (rank {rank})"),
        }
    }
}

/// An error entry that the program read, or a call of its that failed.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub error: Error,
    /// The call that failed, or that posted the entry's operation if that is known.
    pub call: Option<&'static str>,
    pub peer: Peer,
    pub site: Option<Site>,
    /// The number of accepted posts at which it stops counting as recent. A cancel that the program
    /// asked for never does count.
    recent_until: u64,
}

/// A post that got `FI_EAGAIN`, with none to the same peer accepted since.
pub(crate) struct Retry {
    pub call: &'static str,
    pub peer: Addr,
    pub site: Site,
    pub count: u64,
}

#[derive(Default)]
pub(super) struct Failures {
    /// Oldest first.
    latest: VecDeque<Failure>,
    /// By endpoint and destination, which for receives is `None`.
    retries: BTreeMap<(EndpointId, Option<Addr>), Retry>,
    accepted_posts: u64,
}

impl Failures {
    fn keep(&mut self, failure: Failure) {
        let key = |it: &Failure| (it.error.code(), it.call, it.peer, it.site);
        self.latest.retain(|it| key(it) != key(&failure));
        if self.latest.len() == KEPT {
            // The first is the likeliest cause of the rest.
            self.latest.remove(1);
        }
        self.latest.push_back(failure);
    }
}

fn queue_of(endpoint: EndpointId, op: &Op) -> (EndpointId, Option<Addr>) {
    (endpoint, (op.kind != OpKind::Recv).then_some(op.peer))
}

impl Fabric {
    pub fn peer(&self, endpoint: EndpointId, addr: Addr) -> Peer {
        let rank = self.endpoints.find(endpoint.0).and_then(|endpoint| {
            let av = endpoint.av.and_then(|av| self.avs.find(av.0));
            av.map_or(endpoint.peer_rank, |av| av.entries.get(&addr)?.rank)
        });
        Peer { addr, rank }
    }

    #[inline]
    pub(super) fn note_accepted(&mut self, endpoint: EndpointId, op: &Op) {
        self.failures.accepted_posts += 1;
        if !self.failures.retries.is_empty() {
            self.failures.retries.remove(&queue_of(endpoint, op));
        }
    }

    #[cold]
    pub(super) fn note_refused(&mut self, endpoint: EndpointId, op: &Op, error: &Error) {
        let (call, peer, site, queue) = (op.call(), op.peer, op.site, queue_of(endpoint, op));
        if error.is_again() {
            let count = 0;
            let first = Retry {
                call,
                peer,
                site,
                count,
            };
            let retry = self.failures.retries.entry(queue).or_insert(first);
            (retry.call, retry.site, retry.count) = (call, site, retry.count + 1);
            return;
        }
        self.failures.retries.remove(&queue);
        self.failures.keep(Failure {
            error: error.clone(),
            call: Some(call),
            peer: self.peer(endpoint, peer),
            site: Some(site),
            recent_until: self.failures.accepted_posts + RECENT_POSTS + 1,
        });
    }

    /// `operation` is the index of the record that the entry names.
    #[cold]
    pub(super) fn note_error_entry(&mut self, error: Error, operation: Option<usize>) {
        let record = operation.map(|index| &self.operations.records[index]);
        let is_expected = match error.code() {
            Some(Code::ENOMSG) => true,
            Some(Code::ECANCELED) => record.is_some_and(|it| it.is_cancelled),
            _ => false,
        };
        let recent_until = self.failures.accepted_posts + RECENT_POSTS + 1;
        self.failures.keep(Failure {
            error,
            call: record.map(|it| it.call),
            peer: record.map_or(Peer::UNKNOWN, |it| self.peer(it.endpoint, it.peer)),
            site: record.map(|it| it.site),
            recent_until: if is_expected { 0 } else { recent_until },
        });
    }

    /// A call other than a post has failed. Programs ask for features and go on without them, so
    /// this counts as recent only until the next post.
    #[cold]
    pub fn note_failed_call(&mut self, error: &Error, site: Option<Site>) {
        let &Error::Call { call, code, .. } = error else {
            return;
        };
        if [Code::EAGAIN, Code::EAVAIL].contains(&code) {
            return;
        }
        self.failures.keep(Failure {
            error: error.clone(),
            call: Some(call),
            peer: Peer::UNKNOWN,
            site,
            recent_until: self.failures.accepted_posts + 1,
        });
    }

    /// An `fi_getinfo` has succeeded, so the earlier ones were only questions.
    pub(super) fn forget_failed_queries(&mut self) {
        let latest = &mut self.failures.latest;
        latest.retain(|it| it.call != Some("fi_getinfo"));
    }

    /// Takes out the failure behind an error that the program returned.
    pub fn take_failure(&mut self, error: &Error) -> Option<Failure> {
        let is_it = |it: &Failure| match (&it.error, error) {
            // The reader of a queue may have filled in the source.
            (Error::Entry(own), Error::Entry(other)) => {
                (own.context, own.error) == (other.context, other.error)
            }
            (own, other) => own == other,
        };
        let latest = &mut self.failures.latest;
        latest.remove(latest.iter().rposition(is_it)?)
    }

    /// The failures after which the rank posted little or nothing.
    pub fn recent_failures(&self) -> impl Iterator<Item = &Failure> {
        let failures = &self.failures;
        (failures.latest.iter()).filter(|it| failures.accepted_posts < it.recent_until)
    }

    /// The posts to open endpoints that the provider has yet to accept.
    pub fn retries(&self) -> impl Iterator<Item = (EndpointId, &Retry)> {
        let retries = self.failures.retries.iter();
        let retries = retries.map(|((endpoint, _), retry)| (*endpoint, retry));
        retries.filter(|(endpoint, _)| self.endpoints.find(endpoint.0).is_some())
    }
}
