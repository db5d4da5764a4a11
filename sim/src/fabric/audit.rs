//! Checks that a program leaves alone what it has lent to the provider.
//!
//! A change is held against it only if the provider then uses the bytes that changed. So a program
//! that knows from a reply that its send has landed may reuse the buffer before it reads the entry.

use std::collections::BTreeMap;

use muslin_models::rules::{Fact, Release};
use muslin_transport::{AtomicOp, Flags, Mode, OpKind};
use rustc_hash::FxHashMap;

use super::access::AccessError;
use super::ledger::{Origin, Post, Stage, Transfer};
use super::memory::{self, Segments, pieces};
use super::misuse::{Misuse, Misuses};
use super::random::Serial;
use super::table::{Ep, Rx, Tx};
use super::watch::Sight;
use super::{Fabric, Memory, Segment};

/// How much of a receive buffer is watched. `free` and a new stack frame both write near its start.
const WATCHED_HEAD: usize = 256;
/// Of a longer buffer to send, only this much is watched.
const WATCHED_SOURCE: usize = 1 << 20;
/// What the provider writes all over a context, so that a debugger or a dump shows whose it is.
const CONTEXT_FILLING: &[u8] = b"FI_CONTEXT room ";

#[derive(Default)]
pub(super) struct Audit {
    /// By rank and address.
    contexts: FxHashMap<(u32, u64), Loan>,
    sinks: BTreeMap<(u32, u64), Loan>,
    /// What the buffers that have yet to be read held when they were posted, by rank and operation.
    sources: BTreeMap<(u32, u64), (Segments, Vec<u8>)>,
    pub misuses: Misuses,
    /// The first posts, one from each place, whose context held something when it was overwritten.
    pub overwritten: Vec<Origin>,
}

/// Memory that the provider holds, as it was at the post.
struct Loan {
    origin: Origin,
    bytes: Vec<u8>,
}

fn key_of(serial: Serial) -> (u32, u64) {
    (serial.rank, serial.number)
}

impl Audit {
    /// A peer's write or atomic changes these bytes, which is not the doing of the rank that sends
    /// from them. Benchmarks use one buffer as both source and target.
    fn forget_sources_at(&mut self, rank: u32, into: &[Segment]) {
        let end = |it: &Segment| it.address.saturating_add(it.len as u64);
        let is_hit = |source: &Segment| {
            into.iter()
                .any(|it| it.address < end(source) && source.address < end(it))
        };
        let own = self.sources.range((rank, 0)..=(rank, u64::MAX));
        let hit = own.filter(|(_, (segments, _))| segments.iter().any(is_hit));
        for key in hit.map(|(key, _)| *key).collect::<Vec<_>>() {
            self.sources.remove(&key);
        }
    }
}

impl<M: Memory> Fabric<M> {
    pub(super) fn audit(&mut self, sight: Sight) {
        match sight {
            Sight::Posted(tx, post) => {
                self.check_widths(self.transfers[tx].origin, post);
                self.lend_transfer(tx, post);
            }
            Sight::PostedReceive(rx, post) => {
                self.check_widths(self.receives[rx].origin, post);
                self.lend_receive(rx);
            }
            Sight::Reading(tx) => self.check_source(tx),
            Sight::Matched(_, rx) => {
                let receive = &self.receives[rx];
                self.check_registered(receive.origin, &receive.local.clone());
            }
            Sight::Landing(tx, into, len) => {
                self.check_source(tx);
                let transfer = &self.transfers[tx];
                let is_message = transfer.kind == OpKind::Send;
                let rank = self.endpoints[transfer.to].rank;
                if !is_message {
                    self.audit.forget_sources_at(rank, into);
                }
                self.overwrite(rank, into, len, is_message);
            }
            Sight::Answering(tx) => {
                let transfer = &self.transfers[tx];
                let (origin, size) = (transfer.origin, transfer.size);
                let into = transfer.answer_buffers().clone();
                self.check_registered(origin, &into);
                self.overwrite(origin.serial.rank, &into, size, false);
            }
            Sight::Completed(tx) => {
                let origin = self.transfers[tx].origin;
                self.audit.sources.remove(&key_of(origin.serial));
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
        if post.is_inject {
            return;
        }
        let is_read =
            post.kind == OpKind::Read || (post.atomic).is_some_and(|it| it.op == AtomicOp::Read);
        let compare = post.atomic.map_or(&[][..], |it| it.compare);
        let watched: Segments = post.local.iter().chain(compare).copied().collect();
        let len = size
            .saturating_add(memory::total_len(compare))
            .min(WATCHED_SOURCE);
        if !is_read
            && self.is_audited(&origin)
            && !flags.contains(Flags::INJECT)
            && let Some(bytes) = self.look(origin.serial.rank, &watched, len)
        {
            self.audit
                .sources
                .insert(key_of(origin.serial), (watched, bytes));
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
        // The parts of a multi-receive buffer that have been filled are the program's again.
        let is_whole = !flags.intersects(Flags::MULTI_RECV | Flags::PEEK | Flags::DISCARD);
        if let Some(Segment { address, len, .. }) = first.filter(|_| is_whole)
            && self.is_audited(&origin)
            && let Some(bytes) = self.look_at(origin.serial.rank, address, len.min(WATCHED_HEAD))
        {
            let key = (origin.serial.rank, address);
            self.audit.sinks.insert(key, Loan { origin, bytes });
        }
        let release = self.endpoints[origin.ep]
            .profile
            .settings
            .multi_recv_release;
        // A provider that releases such a buffer early is itself to blame for its reuse.
        let may_release_early = matches!(release, Release::LastAllocated | Release::OwnEntryIfLate);
        if !flags.contains(Flags::MULTI_RECV) || !may_release_early {
            self.lend_context(origin, flags, 1);
        }
    }

    fn lend_context(&mut self, origin: Origin, flags: Flags, side: usize) {
        let endpoint = &self.endpoints[origin.ep];
        let (mode, len) = match endpoint.profile.context_size {
            0 => return,
            32 => (Mode::CONTEXT, 32),
            len => (Mode::CONTEXT2, len),
        };
        let has_entry = endpoint.cqs[side].is_some()
            && (!endpoint.is_selective[side] || flags.contains(Flags::COMPLETION));
        if !has_entry || !origin.place.is_raw() {
            return;
        }
        let rank = origin.serial.rank;
        let context = origin.context.unwrap_or(0);
        let bytes: Vec<_> = CONTEXT_FILLING.iter().copied().cycle().take(len).collect();
        self.note_overwriting(origin, &bytes);
        if context == 0 || !self.memory.scribble(rank as usize, context, &bytes) {
            let what = if context == 0 {
                "no context"
            } else {
                "a context that is not the address of writable memory"
            };
            let detail = format!("has {what}, and the endpoint was opened with {mode}");
            return self.accuse(Misuse::BadContext, &origin, detail);
        }
        if let Some(Loan {
            origin: earlier, ..
        }) = (self.audit.contexts).insert((rank, context), Loan { origin, bytes })
        {
            let detail = format!("has the context of an unfinished {}", earlier.call);
            self.accuse_over(Misuse::ContextReused, &origin, detail, earlier.place);
        }
    }

    /// What a context holds may be garbage, so it is no misuse. It is a lead if the program fails.
    fn note_overwriting(&mut self, origin: Origin, filling: &[u8]) {
        const MOST_PLACES: usize = 4;
        let known = &self.audit.overwritten;
        if known.len() < MOST_PLACES
            && known.iter().all(|it| it.place != origin.place)
            && let Some(old) = self.look_at(
                origin.serial.rank,
                origin.context.unwrap_or(0),
                filling.len(),
            )
            && old
                .iter()
                .zip(filling)
                .any(|(old, new)| *old != 0 && old != new)
        {
            self.audit.overwritten.push(origin);
        }
    }

    fn return_context(&mut self, origin: Origin) {
        let key = (origin.serial.rank, origin.context.unwrap_or(0));
        if (self.audit.contexts.get(&key)).is_some_and(|it| it.origin.serial == origin.serial)
            && let Some(Loan { bytes, .. }) = self.audit.contexts.remove(&key)
            && self.endpoints[origin.ep].is_open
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
        let Some((watched, posted)) = self.audit.sources.remove(&key_of(origin.serial)) else {
            return;
        };
        let local = self.transfers[tx].local.clone();
        self.check_registered(origin, &local);
        if self.is_audited(&origin)
            && let Some(now) = self.look(origin.serial.rank, &watched, posted.len())
            && let Some(offset) = now.iter().zip(&posted).position(|(now, then)| now != then)
        {
            let (to, size) = (self.rank_of(self.transfers[tx].to), self.transfers[tx].size);
            let change = match offset.checked_sub(size) {
                Some(offset) => format!("compare buffer changed, at byte {offset}"),
                None => format!("buffer changed, at byte {offset}. The new bytes were sent"),
            };
            let detail = format!("to rank {to} had not completed when its {change}");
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
        let needs_descriptors = self.endpoints[origin.ep].profile.demands_descriptors;
        if origin.place.is_raw()
            && needs_descriptors
            && self.is_audited(&origin)
            && segments.iter().any(is_closed)
        {
            let detail = "had not completed when the region of its buffer was closed";
            self.accuse(Misuse::LocalRegionClosed, &origin, detail.into());
        }
    }

    /// An endpoint's address for a peer is being removed. An operation that has landed, or that
    /// gives no entry, is one that the program cannot be expected to wait for.
    pub(super) fn check_nothing_goes_to(&mut self, ep: Ep, peer: Ep) {
        if !self.endpoints[ep].profile.settings.audit {
            return;
        }
        let is_under_way = |it: &Transfer| {
            (it.origin.ep, it.to) == (ep, peer)
                && !it.is_complete
                && matches!(it.stage, Stage::Posted | Stage::Sent)
                && !it.facts.has_any(&[Fact::Inject, Fact::Selective])
        };
        let found = self.live_transfers().find(|(_, it)| is_under_way(it));
        if let Some(origin) = found.map(|(_, it)| it.origin) {
            let detail = format!(
                "to rank {} had not completed when its address was removed",
                self.rank_of(peer)
            );
            self.accuse(Misuse::AddressRemoved, &origin, detail);
        }
    }

    /// A target has turned down a write, read or atomic.
    #[cold]
    pub(super) fn accuse_of_access(&mut self, tx: Tx) {
        let transfer = &self.transfers[tx];
        let (origin, target) = (transfer.origin, &self.endpoints[transfer.to]);
        let (rank, is_told) = (target.rank, !transfer.is_acknowledged);
        let (what, is_closed) = match transfer.access_error() {
            Some(
                error @ (AccessError::Disabled
                | AccessError::OtherEndpoint
                | AccessError::KeyNotAvailable),
            ) => {
                let detail = format!(
                    "named a region that was not ready. {}",
                    error.describe(rank as usize)
                );
                return self.accuse(Misuse::UnreadyRegion, &origin, detail);
            }
            _ if !target.profile.settings.audit => return,
            Some(AccessError::ClosedKey(_)) => ("closed the region", true),
            Some(AccessError::Unmapped) => ("unmapped the memory", false),
            _ => return,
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

    /// Checks that a tag and remote CQ data fit in the bits that `fi_getinfo` granted.
    fn check_widths(&mut self, origin: Origin, post: &Post) {
        /// Smaller values of `mem_tag_format` name a format, and say nothing of the bits.
        const FIRST_BIT_MASK: u64 = 1 << 16;
        if !self.is_audited(&origin) {
            return;
        }
        let profile = self.endpoints[origin.ep].profile.clone();
        let (mask, format) = (profile.data_mask, profile.info.tag_format);
        // A negative int that C has widened loses nothing.
        let is_sign_extended = |data: u64| data | mask >> 1 == u64::MAX;
        if let Some(data) = (post.data).filter(|data| data & !mask != 0 && !is_sign_extended(*data))
        {
            let bytes = profile.info.cq_data_size;
            let detail = format!(
                "has CQ data {data:#x}, and cq_data_size is {bytes}. The upper bytes were dropped"
            );
            self.accuse(Misuse::WideData, &origin, detail);
        }
        let tag = post.tag.unwrap_or(0) & !post.ignore;
        if format >= FIRST_BIT_MASK && tag.leading_zeros() < format.leading_zeros() {
            let bits = u64::BITS - format.leading_zeros();
            let detail =
                format!("has tag {tag:#x}, and mem_tag_format grants only the low {bits} bits");
            self.accuse(Misuse::WideTag, &origin, detail);
        }
    }
}
