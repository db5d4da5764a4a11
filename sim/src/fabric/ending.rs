//! The end of an operation as the man pages have it, before rules and faults act on it.

use muslin_models::rules::{Counted, Fact, Facts, RuleId, Status};
use muslin_transport::{Code, Flags, OpKind};

use super::edits::Truth;
use super::entries::{Entry, Queued};
use super::ledger::Origin;
use super::objects::Endpoint;
use super::table::{Ep, IncidentKey, Rx, Tx};
use super::{Fabric, Memory, Time};

/// The operation that an entry is for.
#[derive(Clone, Copy)]
enum Subject {
    Transfer(Tx),
    Receive(Rx),
}

/// The end of an operation, on its way to a CQ and a counter.
pub(super) struct Ending {
    subject: Subject,
    pub op: OpKind,
    /// The endpoint that posted it, whose rules apply.
    pub ep: Ep,
    pub peer: Option<Ep>,
    /// The endpoint that is told, and on which of its CQs.
    pub owner: Ep,
    pub side: usize,
    pub facts: Facts,
    pub flags: Flags,
    pub message: Option<Tx>,
    pub truth: Truth,
    pub entry: Entry,
    pub is_silent: bool,
    /// The kind that a counter would count it as.
    pub kind: Flags,
    pub counted: Counted,
    pub cause: Option<RuleId>,
    pub delay: Time,
    pub extra: Option<Status>,
    /// How many more times its error is written and counted.
    pub repeats: u32,
    /// Whether the other CQ gets a copy.
    pub is_on_both: bool,
}

/// Whether the man pages give a success no entry.
#[inline(always)]
pub(super) fn is_unwanted(facts: Facts, flags: Flags) -> bool {
    facts.has(Fact::Inject) || (facts.has(Fact::Selective) && !flags.contains(Flags::COMPLETION))
}

impl Endpoint {
    /// Whether no entry, counter or rule will have anything to do with a transfer's success.
    pub(super) fn is_success_unseen(&self, it: &super::ledger::Transfer) -> bool {
        let (filter, facts) = (
            self.profile.at_entry(it.kind),
            it.facts.with(Fact::Silent, true),
        );
        let has_no_rule = |facts| filter.sift(facts, it.flags, it.size as u64).is_empty();
        is_unwanted(facts, it.flags)
            && !facts.has(Fact::Counted)
            && has_no_rule(facts)
            && has_no_rule(facts.with(Fact::CqFull, true))
    }
}

impl Ending {
    #[inline(always)]
    fn new(
        (subject, origin): (Subject, &Origin),
        (op, facts, flags): (OpKind, Facts, Flags),
        truth: Truth,
        error: Option<Code>,
    ) -> Self {
        let mut entry = Entry::default();
        entry.completion.context = origin.context;
        entry.completion.error = error;
        Self {
            subject,
            op,
            ep: origin.ep,
            peer: None,
            owner: origin.ep,
            side: usize::from(op == OpKind::Recv),
            facts,
            flags,
            message: None,
            truth,
            entry,
            is_silent: is_unwanted(facts, flags) && error.is_none(),
            kind: flags,
            counted: if error.is_some() {
                Counted::Error
            } else {
                Counted::Success
            },
            cause: None,
            delay: 0,
            extra: None,
            repeats: 0,
            is_on_both: false,
        }
    }

    /// Whether it is the end of a one-sided operation at its target.
    #[inline]
    pub fn is_landing(&self) -> bool {
        self.op != OpKind::Recv && self.facts.has(Fact::Target)
    }

    #[inline(always)]
    pub fn queued(&self, incident: Option<IncidentKey>) -> Queued {
        Queued {
            entry: self.entry,
            serial: self.truth.serial,
            incident,
        }
    }
}

impl<M: Memory> Fabric<M> {
    /// The flags that the program gave, with `FI_COMPLETION` unless its CQ is selective.
    pub(super) fn posted_flags(&self, ending: &Ending) -> Flags {
        let mut flags = match ending.subject {
            Subject::Transfer(tx) => self.transfers[tx].flags,
            Subject::Receive(rx) => self.receives[rx].flags | self.receives[rx].removed_flags,
        };
        if !ending.facts.has(Fact::Selective) {
            flags |= Flags::COMPLETION;
        }
        flags
    }

    pub(super) fn origin_of(&self, ending: &Ending) -> Origin {
        match ending.subject {
            Subject::Transfer(tx) => self.transfers[tx].origin,
            Subject::Receive(rx) => self.receives[rx].origin,
        }
    }

    #[inline(always)]
    pub(super) fn ending_of(&self, tx: Tx, error: Option<Code>) -> Ending {
        let it = &self.transfers[tx];
        let truth = Truth {
            size: it.size,
            address: it.local.first().map_or(0, |segment| segment.address),
            posted: (it.size as u64, it.tag),
            serial: it.origin.serial,
        };
        let subject = (Subject::Transfer(tx), &it.origin);
        let mut ending = Ending::new(subject, (it.kind, it.facts, it.flags), truth, error);
        ending.entry.completion.flags = it.kind.completion_flags(it.flags.contains(Flags::TAGGED));
        (ending.peer, ending.message, ending.cause) = (Some(it.to), Some(tx), it.cause);
        ending
    }

    #[inline(always)]
    pub(super) fn ending_of_receive(&self, rx: Rx, error: Option<Code>) -> Ending {
        let it = &self.receives[rx];
        let truth = Truth {
            size: 0,
            address: it.local.first().map_or(0, |segment| segment.address),
            posted: (it.size as u64, it.tag),
            serial: it.origin.serial,
        };
        let traits = (OpKind::Recv, it.facts.with(Fact::Target, true), it.flags);
        let mut ending = Ending::new((Subject::Receive(rx), &it.origin), traits, truth, error);
        ending.entry.completion.flags = it.flags & (Flags::MSG | Flags::TAGGED | Flags::RECV);
        ending.entry.completion.tag = it.tag;
        if it.flags.intersects(Flags::PEEK | Flags::DISCARD) {
            ending.counted = Counted::None;
        }
        ending
    }
}
