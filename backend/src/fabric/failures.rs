//! The errors that a rank's program was given, kept for the report of a run that then fails.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;

use muslin_transport::{Addr, Code, EndpointId, Error, Op, OpKind, Site};

use super::operations::Operation;

/// How many different failures are kept.
const KEPT: usize = 8;
/// A rank that posts more than this after an error has presumably handled it.
const RECENT_POSTS: u64 = 8;

/// The other end of an operation. `Display` gives words that follow the name of the call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Peer {
    pub addr: Addr,
    pub rank: Option<usize>,
}

impl Peer {
    pub const UNKNOWN: Self = Self {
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
    /// The count of accepted posts at which this failure stops being recent. It is 0 for a cancel
    /// that the program asked for.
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
pub(crate) struct Failures {
    /// Oldest first.
    latest: VecDeque<Failure>,
    /// By endpoint and destination, which for receives is `None`.
    pub(super) retries: BTreeMap<(EndpointId, Option<Addr>), Retry>,
    accepted_posts: u64,
}

fn queue_of(endpoint: EndpointId, op: &Op) -> (EndpointId, Option<Addr>) {
    (endpoint, (op.kind != OpKind::Recv).then_some(op.peer))
}

impl Failures {
    fn keep(&mut self, failure: Failure) {
        let key = |it: &Failure| (it.error.code(), it.call, it.peer, it.site);
        self.latest.retain(|it| key(it) != key(&failure));
        if self.latest.len() == KEPT {
            // Keep the oldest failure, which is the likeliest cause of the rest.
            self.latest.remove(1);
        }
        self.latest.push_back(failure);
    }

    /// A post got `FI_EAGAIN`.
    #[cold]
    pub(super) fn note_retry(&mut self, endpoint: EndpointId, op: &Op) {
        let queue = queue_of(endpoint, op);
        let count = self.retries.get(&queue).map_or(0, |retry| retry.count) + 1;
        self.retries.insert(
            queue,
            Retry {
                call: op.call(),
                peer: op.peer,
                site: op.site,
                count,
            },
        );
    }

    #[cold]
    pub(super) fn note_refused(
        &mut self,
        endpoint: EndpointId,
        op: &Op,
        peer: Peer,
        error: &Error,
    ) {
        self.retries.remove(&queue_of(endpoint, op));
        self.keep(Failure {
            error: error.clone(),
            call: Some(op.call()),
            peer,
            site: Some(op.site),
            recent_until: self.accepted_posts + RECENT_POSTS + 1,
        });
    }

    #[inline]
    pub(super) fn note_accepted(&mut self, endpoint: EndpointId, op: &Op) {
        self.accepted_posts += 1;
        if !self.retries.is_empty() {
            self.retries.remove(&queue_of(endpoint, op));
        }
    }

    /// `record` is the operation that the entry names.
    #[cold]
    pub(super) fn note_error_entry(
        &mut self,
        error: Error,
        record: Option<&Operation>,
        peer: Peer,
    ) {
        let is_expected = match error.code() {
            Some(Code::ENOMSG) => true,
            Some(Code::ECANCELED) => record.is_some_and(|it| it.is_cancelled),
            _ => false,
        };
        let recent_until = self.accepted_posts + RECENT_POSTS + 1;
        self.keep(Failure {
            error,
            call: record.map(|it| it.call),
            peer,
            site: record.map(|it| it.site),
            recent_until: if is_expected { 0 } else { recent_until },
        });
    }

    /// Records the failure of a call other than a post. Programs probe for features and go on
    /// without them, so this counts as recent only until the next post.
    #[cold]
    pub fn note_failed_call(&mut self, error: &Error, site: Option<Site>) {
        let &Error::Call { call, code, .. } = error else {
            return;
        };
        if [Code::EAGAIN, Code::EAVAIL].contains(&code) {
            return;
        }
        self.keep(Failure {
            error: error.clone(),
            call: Some(call),
            peer: Peer::UNKNOWN,
            site,
            recent_until: self.accepted_posts + 1,
        });
    }

    /// Once an `fi_getinfo` succeeds, the earlier failed ones were probes, not errors.
    pub(super) fn forget_failed_queries(&mut self) {
        let latest = &mut self.latest;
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
        let latest = &mut self.latest;
        latest.remove(latest.iter().rposition(is_it)?)
    }

    /// The failures after which the rank posted little or nothing.
    pub fn recent_failures(&self) -> impl Iterator<Item = &Failure> {
        self.latest
            .iter()
            .filter(|it| self.accepted_posts < it.recent_until)
    }
}
