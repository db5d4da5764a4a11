//! Checks that a program leaves alone what it has lent to the provider.
//!
//! A change is held against it only if the provider then uses the bytes that changed. So a program
//! that knows from a reply that its send has landed may reuse the buffer before it reads the entry.

use std::collections::{BTreeMap, VecDeque};

use muslin_models::rules::Fact;
use muslin_transport::{AtomicOp, Code, Flags, Mode, OpKind};
use rustc_hash::FxHashMap;

use super::ledger::{Origin, Post};
use super::memory::{self, pieces};
use super::misuse::{Misuse, Misuses};
use super::random::Serial;
use super::table::{DomainKey, Rx, Tx};
use super::watch::Sight;
use super::{Fabric, Memory, Place, Segment};

/// How much of a receive buffer is watched. `free` and a new stack frame both write near its start.
const WATCHED_HEAD: usize = 256;
/// Of a longer buffer to send, only this much is watched.
const WATCHED_SOURCE: usize = 1 << 20;
const REMEMBERED_KEYS: usize = 4096;

#[derive(Default)]
pub(super) struct Audit {
    /// By rank and address.
    contexts: FxHashMap<(u32, u64), Loan>,
    sinks: BTreeMap<(u32, u64), Loan>,
    /// What the buffers that have yet to be read held when they were posted.
    sources: FxHashMap<Serial, Vec<u8>>,
    closed_keys: VecDeque<(DomainKey, u64)>,
    pub misuses: Misuses,
}

/// Memory that the provider holds, as it was at the post.
struct Loan {
    origin: Origin,
    bytes: Vec<u8>,
}

impl Origin {
    /// Whether the program calls libfabric itself. Muslin's own handles provide contexts, and keep
    /// a region registered for as long as an operation needs it.
    fn is_raw(&self) -> bool {
        !matches!(self.place, Place::Source(_))
    }
}

impl<M: Memory> Fabric<M> {
    pub(super) fn audit(&mut self, sight: Sight) {
        match sight {
            Sight::Posted(tx, post) => self.lend_transfer(tx, post),
            Sight::PostedReceive(rx, _) => self.lend_receive(rx),
            Sight::Reading(tx) => self.check_source(tx),
            Sight::Matched(_, rx) => {
                let receive = &self.receives[rx];
                self.check_registered(receive.origin, &receive.local.clone());
            }
            Sight::Landing(tx, into, len) => {
                self.check_source(tx);
                let transfer = &self.transfers[tx];
                let is_message = transfer.kind == OpKind::Send;
                self.overwrite(self.endpoints[transfer.to].rank, into, len, is_message);
            }
            Sight::Answering(tx) => {
                let transfer = &self.transfers[tx];
                let (origin, size) = (transfer.origin, transfer.size);
                let into = transfer.answer_buffers().clone();
                self.check_registered(origin, &into);
                self.overwrite(origin.serial.rank, &into, size, false);
            }
            Sight::Misaimed(tx, code) => self.check_aim(tx, code),
            Sight::Completed(tx) => {
                let origin = self.transfers[tx].origin;
                self.audit.sources.remove(&origin.serial);
                self.return_context(origin);
            }
            Sight::Retired(rx) => {
                let receive = &self.receives[rx];
                let origin = receive.origin;
                let head = receive.local.first().map_or(0, |first| first.address);
                let key = (origin.serial.rank, head);
                if (self.audit.sinks.get(&key)).is_some_and(|it| it.origin.serial == origin.serial)
                {
                    self.audit.sinks.remove(&key);
                }
                self.return_context(origin);
            }
            _ => {}
        }
    }

    pub(super) fn is_audited(&self, origin: &Origin) -> bool {
        let endpoint = &self.endpoints[origin.ep];
        endpoint.is_open && endpoint.profile.settings.audit
    }

    fn look(&mut self, rank: u32, at: &[Segment], len: usize) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        memory::gather(&mut self.memory, rank as usize, at, len, &mut bytes).then_some(bytes)
    }

    fn look_at(&mut self, rank: u32, address: u64, len: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; len];
        (len == 0 || self.memory.read(rank as usize, address, &mut bytes)).then_some(bytes)
    }

    fn lend_transfer(&mut self, tx: Tx, post: &Post) {
        let transfer = &self.transfers[tx];
        let (origin, flags, size) = (transfer.origin, transfer.flags, transfer.size);
        if !self.is_audited(&origin) || post.is_inject {
            return;
        }
        let is_read =
            post.kind == OpKind::Read || (post.atomic).is_some_and(|it| it.op == AtomicOp::Read);
        if !is_read
            && !flags.contains(Flags::INJECT)
            && let Some(bytes) = self.look(origin.serial.rank, post.local, size.min(WATCHED_SOURCE))
        {
            self.audit.sources.insert(origin.serial, bytes);
        }
        self.lend_context(origin, flags, 0);
    }

    fn lend_receive(&mut self, rx: Rx) {
        let receive = &self.receives[rx];
        let (origin, flags, first) = (
            receive.origin,
            receive.flags,
            receive.local.first().copied(),
        );
        if !self.is_audited(&origin) {
            return;
        }
        // The parts of a multi-receive buffer that have been filled are the program's again.
        let is_whole = !flags.intersects(Flags::MULTI_RECV | Flags::PEEK | Flags::DISCARD);
        if let Some(Segment { address, len, .. }) = first.filter(|_| is_whole)
            && let Some(bytes) = self.look_at(origin.serial.rank, address, len.min(WATCHED_HEAD))
        {
            let key = (origin.serial.rank, address);
            self.audit.sinks.insert(key, Loan { origin, bytes });
        }
        let causes = &self.endpoints[origin.ep].profile.settings.causes;
        // A provider that releases such a buffer early is itself to blame for its reuse.
        if !flags.contains(Flags::MULTI_RECV) || causes.multi_recv_release.is_none() {
            self.lend_context(origin, flags, 1);
        }
    }

    fn lend_context(&mut self, origin: Origin, flags: Flags, side: usize) {
        let endpoint = &self.endpoints[origin.ep];
        let (mode, len) = match endpoint.profile.info.mode {
            mode if mode.contains(Mode::CONTEXT2) => (Mode::CONTEXT2, 64),
            mode if mode.contains(Mode::CONTEXT) => (Mode::CONTEXT, 32),
            _ => return,
        };
        let has_entry = endpoint.cqs[side].is_some()
            && (!endpoint.is_selective[side] || flags.contains(Flags::COMPLETION));
        if !has_entry || !origin.is_raw() {
            return;
        }
        let rank = origin.serial.rank;
        let context = origin.context.unwrap_or(0);
        let Some(bytes) = self.look_at(rank, context, len).filter(|_| context != 0) else {
            let what = if context == 0 {
                "no context"
            } else {
                "a context that is not an address"
            };
            let detail = format!("has {what}, and the endpoint was opened with {mode}");
            return self.accuse(Misuse::BadContext, &origin, detail);
        };
        if let Some(Loan {
            origin: earlier, ..
        }) = (self.audit.contexts).insert((rank, context), Loan { origin, bytes })
        {
            let detail = format!("has the context of an unfinished {}", earlier.call);
            self.accuse_over(Misuse::ContextReused, &origin, detail, earlier.place);
        }
    }

    fn return_context(&mut self, origin: Origin) {
        let key = (origin.serial.rank, origin.context.unwrap_or(0));
        if (self.audit.contexts.get(&key)).is_some_and(|it| it.origin.serial == origin.serial)
            && let Some(Loan { bytes, .. }) = self.audit.contexts.remove(&key)
            && self.is_audited(&origin)
            && self.look_at(key.0, key.1, bytes.len()).as_ref() != Some(&bytes)
        {
            let detail = format!(
                "had not completed when the {} bytes of its context were changed or freed",
                bytes.len()
            );
            self.accuse(Misuse::ContextReused, &origin, detail);
        }
    }

    fn check_source(&mut self, tx: Tx) {
        let origin = self.transfers[tx].origin;
        let Some(posted) = self.audit.sources.remove(&origin.serial) else {
            return;
        };
        let local = self.transfers[tx].local.clone();
        self.check_registered(origin, &local);
        if self.is_audited(&origin)
            && let Some(now) = self.look(origin.serial.rank, &local, posted.len())
            && let Some(offset) = now.iter().zip(&posted).position(|(now, then)| now != then)
        {
            let detail = format!(
                "to rank {} had not completed when its buffer changed, at byte {offset}. The new bytes were sent",
                self.rank_of(self.transfers[tx].to)
            );
            self.accuse(Misuse::BufferReused, &origin, detail);
        }
    }

    /// The provider writes into a rank. Receives that share those bytes are watched no longer:
    /// benchmarks post one buffer many times, and do not look at what it holds.
    fn overwrite(&mut self, rank: u32, into: &[Segment], len: usize, is_message: bool) {
        for (start, len) in pieces(into, 0, len) {
            let lowest = start.saturating_sub(WATCHED_HEAD as u64 - 1);
            let near =
                (self.audit.sinks).range((rank, lowest)..(rank, start.saturating_add(len as u64)));
            let covered: Vec<_> = near
                .filter(|((_, head), loan)| head.saturating_add(loan.bytes.len() as u64) > start)
                .map(|(key, _)| *key)
                .collect();
            for key in covered {
                if let Some(Loan { origin, mut bytes }) = self.audit.sinks.remove(&key)
                    && is_message
                    && key.1 == start
                    && self.is_audited(&origin)
                {
                    bytes.truncate(len);
                    if self
                        .look_at(rank, start, bytes.len())
                        .is_some_and(|now| now != bytes)
                    {
                        let detail = "was still posted when its buffer was changed or freed. A message then overwrote it";
                        self.accuse(Misuse::BufferReused, &origin, detail.into());
                    }
                }
            }
        }
    }

    fn check_registered(&mut self, origin: Origin, segments: &[Segment]) {
        let rank = origin.serial.rank as usize;
        let is_closed = |segment: &Segment| {
            segment.len > 0
                && (segment.region).is_some_and(|id| self.find_region(rank, id, "").is_err())
        };
        if origin.is_raw() && self.needs_descriptors(&origin) && segments.iter().any(is_closed) {
            let detail = "had not completed when the region of its buffer was closed";
            self.accuse(Misuse::LocalRegionClosed, &origin, detail.into());
        }
    }

    /// A rank closes a region, whose key peers may still hold.
    pub(super) fn note_closed_key(&mut self, domain: DomainKey, key: u64) {
        if self.is_watched {
            self.audit.closed_keys.truncate(REMEMBERED_KEYS);
            self.audit.closed_keys.push_front((domain, key));
        }
    }

    fn check_aim(&mut self, tx: Tx, code: Code) {
        let transfer = &self.transfers[tx];
        let (origin, target) = (transfer.origin, &self.endpoints[transfer.to]);
        let was_open = |key| self.audit.closed_keys.contains(&(target.domain, key));
        let is_closed = transfer.facts.has(Fact::BadKey)
            && transfer.remote().iter().any(|span| was_open(span.key));
        if !target.profile.settings.audit || !(is_closed || code == Code::EFAULT) {
            return;
        }
        let (rank, is_told) = (target.rank, !transfer.is_acknowledged);
        let what = if is_closed {
            "closed the region"
        } else {
            "unmapped the memory"
        };
        let end = if is_told {
            "It failed"
        } else {
            "It had already completed as a success"
        };
        let detail = format!("reached rank {rank} after that rank had {what}. {end}");
        // Closing a region is also how a target revokes a key, if the initiator gets to hear of it.
        let misuse = if is_told && is_closed {
            Misuse::KeyRevoked
        } else {
            Misuse::TargetReleased
        };
        self.accuse(misuse, &origin, detail);
    }
}
