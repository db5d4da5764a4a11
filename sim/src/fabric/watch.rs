//! The points at which the audit and the recorder see an operation. With neither, each is one branch.

use muslin_models::rules::RuleId;
use muslin_transport::Code;

use super::connection::Reason;
use super::incidents::Effect;
use super::ledger::{Origin, Post, Stage};
use super::random::Serial;
use super::table::{Ep, Rx, Tx};
use super::{Fabric, Memory, Segment};

/// Something that happens to an operation.
#[derive(Clone, Copy)]
pub(super) enum Sight<'a> {
    Posted(Tx, &'a Post<'a>),
    PostedReceive(Rx, &'a Post<'a>),
    Again(&'a Origin, Reason, Option<RuleId>),
    Incident(&'a Origin, Effect, Option<RuleId>),
    Reached(Tx, Stage),
    Matched(Tx, Rx),
    /// Its buffer is about to be read.
    Reading(Tx),
    /// So many of its bytes are about to land in these buffers of its target.
    Landing(Tx, &'a [Segment], usize),
    /// The answer to a read or fetch is about to land.
    Answering(Tx),
    /// The provider is done with its buffers and its context.
    Completed(Tx),
    Retired(Rx),
    /// An endpoint is given its status, which a silent entry keeps from the CQ.
    Entry {
        serial: Serial,
        owner: Ep,
        error: Option<Code>,
        is_silent: bool,
    },
    /// This rank reads its entry.
    Read(Serial, usize),
}

impl<M: Memory> Fabric<M> {
    #[inline(always)]
    pub(super) fn watch(&mut self, sight: Sight) {
        if self.is_watched {
            self.see(sight);
        }
    }

    #[cold]
    fn see(&mut self, sight: Sight) {
        if let Some(mut recorder) = self.recorder.take() {
            self.write_down(&mut recorder, sight);
            self.recorder = Some(recorder);
        }
        self.audit(sight);
    }
}
