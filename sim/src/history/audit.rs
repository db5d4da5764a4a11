//! Checks that a program leaves alone the memory that it has lent to the provider.
//!
//! A change counts only if the provider then uses the bytes that changed. So a program that knows
//! from a reply that its send has landed may reuse the buffer before it reads the send's entry.

use std::collections::{BTreeMap, VecDeque};

use muslin_models::random::Serial;
use muslin_models::rules::Release;
use muslin_transport::{Flags, Mode};
use rustc_hash::FxHashMap;

use super::misuse::{Accusation, Misuse};
use crate::base::{Origin, RECEIVE, TRANSMIT, grown};
use crate::endpoint::Endpoints;
use crate::ledger::{Post, Receive, Transfer};
use crate::memory::{Memory, Regions, Segment, Segments, Spares, gather, pieces, total_len};

/// How much of a receive buffer is watched. `free` and a new stack frame both write near its start.
const WATCHED_HEAD: usize = 256;
/// Of a longer buffer to send, only this much is watched.
const WATCHED_SOURCE: usize = 1 << 20;
/// What the provider fills a context with, so that a debugger or a dump shows whose memory it is.
const CONTEXT_FILLING: &[u8; 64] =
    b"FI_CONTEXT room FI_CONTEXT room FI_CONTEXT room FI_CONTEXT room ";
/// How many places are reported whose context held data.
const MOST_OVERWRITTEN: usize = 4;

#[derive(Default)]
pub struct Audit {
    /// Whether any endpoint has something to check.
    pub is_on: bool,
    /// By rank and address, the operation that has each context.
    contexts: FxHashMap<(u32, u64), Origin>,
    /// By rank, the posted receive buffers in the order of their addresses.
    receive_buffers: Vec<VecDeque<ReceiveBuffer>>,
    /// The buffers that have yet to be read for sending.
    sources: BTreeMap<Serial, Snapshot>,
    /// The arrays that `FI_ASYNC_IOV` lends, until the provider has used them.
    vectors: FxHashMap<Serial, Snapshot>,
    /// The first posts, one from each place, whose context held something when it was filled.
    overwritten: Vec<Origin>,
    accusations: Vec<Accusation>,
    spares: Spares,
}

struct ReceiveBuffer {
    address: u64,
    receive: Serial,
    /// Its first bytes at the post.
    head: Vec<u8>,
}

/// Some buffers, and what they held at the post.
type Snapshot = (Segments, Vec<u8>);

impl Audit {
    pub fn overwritten(&self) -> &[Origin] {
        &self.overwritten
    }

    /// What has been found since the last call.
    #[inline]
    pub fn take_accusations(&mut self) -> Option<Vec<Accusation>> {
        (!self.accusations.is_empty()).then(|| std::mem::take(&mut self.accusations))
    }
}

/// The audit, with the parts that it looks at.
pub struct Auditor<'a> {
    pub audit: &'a mut Audit,
    pub memory: &'a mut dyn Memory,
    pub endpoints: &'a Endpoints,
    pub regions: &'a Regions,
}

impl Auditor<'_> {
    pub fn post_transfer(&mut self, it: &Transfer, post: &Post) {
        let origin = &it.origin;
        self.check_widths(origin, post);
        if post.is_inject {
            return;
        }
        if !it.flags.contains(Flags::INJECT) {
            self.lend_vectors(origin, it.flags, post);
            if post.sends_bytes() && self.is_audited(origin) {
                let compare = post.atomic.map_or(&[][..], |it| it.compare);
                let buffers: Segments = post.local.iter().chain(compare).copied().collect();
                let len = it
                    .size
                    .saturating_add(total_len(compare))
                    .min(WATCHED_SOURCE);
                if let Some(bytes) = self.read(origin.rank(), &buffers, len) {
                    self.audit.sources.insert(origin.serial, (buffers, bytes));
                }
            }
        }
        self.lend_context(origin, it.flags);
    }

    pub fn post_receive(&mut self, it: &Receive, post: &Post) {
        let origin = &it.origin;
        self.check_widths(origin, post);
        self.lend_vectors(origin, it.flags, post);
        // The parts of a multi-receive buffer that have been filled are the program's again.
        let is_whole = !it
            .flags
            .intersects(Flags::MULTI_RECV | Flags::PEEK | Flags::DISCARD);
        if let Some(first) = it
            .local
            .first()
            .filter(|_| is_whole && self.is_audited(origin))
            && let Some(bytes) = self.read(origin.rank(), &[*first], first.len.min(WATCHED_HEAD))
        {
            let own = grown(&mut self.audit.receive_buffers, origin.rank());
            let new = ReceiveBuffer {
                address: first.address,
                receive: origin.serial,
                head: bytes,
            };
            match own.binary_search_by_key(&first.address, |it| it.address) {
                Ok(index) => own[index] = new,
                Err(index) if index == own.len() => own.push_back(new),
                Err(index) => own.insert(index, new),
            }
        }
        // A provider that releases a multi-receive buffer early is itself to blame for its reuse.
        let release = self.endpoints[origin.ep]
            .profile
            .settings
            .multi_recv_release;
        if !it.flags.contains(Flags::MULTI_RECV)
            || !matches!(release, Release::LastAllocated | Release::OwnEntryIfLate)
        {
            self.lend_context(origin, it.flags);
        }
    }

    /// The provider is about to read a transfer's buffer.
    pub fn read_source(&mut self, it: &Transfer) {
        let origin = &it.origin;
        if !it.fetches() {
            self.use_vectors(origin);
        }
        let Some((buffers, posted)) = self.audit.sources.remove(&origin.serial) else {
            return;
        };
        self.check_registered(origin, &it.local);
        if self.is_audited(origin)
            && let Some(Some(offset)) = self.first_change(origin.rank(), &buffers, &posted)
        {
            let change = match offset.checked_sub(it.size) {
                Some(offset) => format!("compare buffer changed, at byte {offset}"),
                None => format!("buffer changed, at byte {offset}. The new bytes were sent"),
            };
            let target = self.endpoints.rank_of(it.to);
            self.accuse(
                Misuse::BufferReused,
                origin,
                format!("to rank {target} had not completed when its {change}"),
            );
        }
        self.audit.spares.give_back(posted);
    }

    /// `len` bytes of a message are about to land in these parts of a receive's buffer.
    pub fn fill(&mut self, message: &Transfer, it: &Receive, into: &[Segment], len: usize) {
        if !message.is_staged {
            self.read_source(message);
        }
        self.use_vectors(&it.origin);
        self.overwrite(it.origin.rank(), into, len, Some(&it.origin));
    }

    /// A peer's write or atomic is about to change a rank's memory. That is not the doing of a rank
    /// that is sending from there: benchmarks use one buffer as both source and target.
    pub fn land(&mut self, rank: usize, into: &[Segment], len: usize) {
        let end = |it: &Segment| it.address.saturating_add(it.len as u64);
        let is_hit = |source: &Segment| {
            into.iter()
                .any(|it| it.address < end(source) && source.address < end(it))
        };
        let [first, last] = [0, u64::MAX].map(|number| Serial {
            rank: rank as u32,
            number,
        });
        let hit = self
            .audit
            .sources
            .range(first..=last)
            .filter(|(_, (buffers, _))| buffers.iter().any(is_hit));
        for serial in hit.map(|(serial, _)| *serial).collect::<Vec<_>>() {
            self.audit.sources.remove(&serial);
        }
        self.overwrite(rank, into, len, None);
    }

    /// The answer to a read or fetch is about to land.
    pub fn answer(&mut self, it: &Transfer) {
        self.use_vectors(&it.origin);
        self.check_registered(&it.origin, it.answer_buffers());
        self.overwrite(it.origin.rank(), it.answer_buffers(), it.size, None);
    }

    /// The provider is done with an operation's memory. `buffer` is the first of a receive.
    pub fn end(&mut self, origin: &Origin, buffer: Option<&Segment>) {
        if !origin.is_receive {
            if !self.audit.sources.is_empty() {
                self.audit.sources.remove(&origin.serial);
            }
        } else if let Some((own, buffer)) = self
            .audit
            .receive_buffers
            .get_mut(origin.rank())
            .zip(buffer)
            && let Ok(index) = own.binary_search_by_key(&buffer.address, |it| it.address)
            && own[index].receive == origin.serial
        {
            own.remove(index);
        }
        if origin.place.is_raw() {
            self.audit.vectors.remove(&origin.serial);
            self.return_context(origin);
        }
    }

    /// The provider uses these buffers of an operation, so their regions must still be open.
    #[inline]
    pub fn check_registered(&mut self, origin: &Origin, buffers: &[Segment]) {
        let is_closed = |it: &Segment| {
            it.len > 0
                && it
                    .region
                    .is_some_and(|key| self.regions.find(origin.rank(), key).is_none())
        };
        if origin.place.is_raw()
            && self.endpoints[origin.ep].profile.demands_descriptors
            && self.is_audited(origin)
            && buffers.iter().any(is_closed)
        {
            self.accuse(
                Misuse::LocalRegionClosed,
                origin,
                "had not completed when the region of its buffer was closed".into(),
            );
        }
    }

    fn is_audited(&self, origin: &Origin) -> bool {
        self.endpoints[origin.ep].is_audited()
    }

    #[cold]
    fn accuse(&mut self, misuse: Misuse, origin: &Origin, detail: String) {
        self.audit
            .accusations
            .push(Accusation::of_post(misuse, origin, detail));
    }

    #[inline(always)]
    fn read(&mut self, rank: usize, buffers: &[Segment], len: usize) -> Option<Vec<u8>> {
        let mut bytes = self.audit.spares.take(len);
        gather(self.memory, rank, buffers, len, &mut bytes).then_some(bytes)
    }

    /// Where some buffers first differ from `old`, if they do. The outer `None` means unmapped.
    fn first_change(
        &mut self,
        rank: usize,
        buffers: &[Segment],
        old: &[u8],
    ) -> Option<Option<usize>> {
        let now = self.read(rank, buffers, old.len())?;
        let offset = if now == old {
            None
        } else {
            now.iter().zip(old).position(|(now, old)| now != old)
        };
        self.audit.spares.give_back(now);
        Some(offset)
    }

    /// Whether an operation's success gets an entry. Without one, the program cannot know when it
    /// has its context and its vectors back.
    fn has_entry(&self, origin: &Origin, flags: Flags) -> bool {
        let (endpoint, side) = (
            &self.endpoints[origin.ep],
            if origin.is_receive { RECEIVE } else { TRANSMIT },
        );
        endpoint.cqs[side].is_some()
            && (!endpoint.is_selective[side] || flags.contains(Flags::COMPLETION))
    }

    #[inline(always)]
    fn lend_vectors(&mut self, origin: &Origin, flags: Flags, post: &Post) {
        if !post.vectors.is_empty()
            && self.endpoints[origin.ep]
                .profile
                .info
                .mode
                .contains(Mode::ASYNC_IOV)
            && self.has_entry(origin, flags)
            && let Some(bytes) = self.read(origin.rank(), post.vectors, total_len(post.vectors))
        {
            self.audit
                .vectors
                .insert(origin.serial, (post.vectors.into(), bytes));
        }
    }

    #[inline(always)]
    fn use_vectors(&mut self, origin: &Origin) {
        if origin.place.is_raw()
            && let Some((arrays, posted)) = self.audit.vectors.remove(&origin.serial)
            && self.endpoints[origin.ep].is_open
            && self.first_change(origin.rank(), &arrays, &posted) != Some(None)
        {
            let detail =
                "had not moved its data when its vector or its array of descriptors changed";
            self.accuse(Misuse::VectorReused, origin, detail.into());
        }
    }

    #[inline(always)]
    fn lend_context(&mut self, origin: &Origin, flags: Flags) {
        let filling = &CONTEXT_FILLING[..self.endpoints[origin.ep].profile.context_size];
        if filling.is_empty() || !origin.place.is_raw() || !self.has_entry(origin, flags) {
            return;
        }
        let context = origin.context.unwrap_or(0);
        self.note_overwriting(origin, filling);
        if context == 0 || !self.memory.write_context(origin.rank(), context, filling) {
            let what = if context == 0 {
                "no context"
            } else {
                "a context that is not the address of writable memory"
            };
            let mode = if filling.len() > 32 {
                Mode::CONTEXT2
            } else {
                Mode::CONTEXT
            };
            self.accuse(
                Misuse::BadContext,
                origin,
                format!("has {what}, and the endpoint was opened with {mode}"),
            );
        } else if let Some(earlier) = self
            .audit
            .contexts
            .insert((origin.serial.rank, context), *origin)
        {
            let detail = format!("has the context of an unfinished {}", earlier.call);
            self.audit.accusations.push(Accusation {
                other: earlier.place,
                ..Accusation::of_post(Misuse::ContextReused, origin, detail)
            });
        }
    }

    /// A context may hold garbage, so filling one that is not empty is no misuse. It is a lead if
    /// the program then fails.
    fn note_overwriting(&mut self, origin: &Origin, filling: &[u8]) {
        let (known, context) = (
            &self.audit.overwritten,
            Segment::at(origin.context.unwrap_or(0), filling.len()),
        );
        if known.len() < MOST_OVERWRITTEN
            && known.iter().all(|it| it.place != origin.place)
            && let Some(old) = self.read(origin.rank(), &[context], context.len)
            && old
                .iter()
                .zip(filling)
                .any(|(old, new)| *old != 0 && old != new)
        {
            self.audit.overwritten.push(*origin);
        }
    }

    fn return_context(&mut self, origin: &Origin) {
        let (key, endpoint) = (
            (origin.serial.rank, origin.context.unwrap_or(0)),
            &self.endpoints[origin.ep],
        );
        if self
            .audit
            .contexts
            .get(&key)
            .is_none_or(|holder| holder.serial != origin.serial)
        {
            return;
        }
        self.audit.contexts.remove(&key);
        let len = endpoint.profile.context_size;
        if endpoint.is_open
            && self.first_change(
                origin.rank(),
                &[Segment::at(key.1, len)],
                &CONTEXT_FILLING[..len],
            ) != Some(None)
        {
            self.accuse(
                Misuse::ContextReused,
                origin,
                format!(
                    "had not completed when the {len} bytes of its context were changed or freed"
                ),
            );
        }
    }

    /// The provider writes into a rank, for `receive` or for RMA. Other receives that share those
    /// bytes are watched no longer: benchmarks post one buffer many times, and never look at it.
    fn overwrite(&mut self, rank: usize, into: &[Segment], len: usize, receive: Option<&Origin>) {
        for (start, len) in pieces(into, 0, len) {
            while let Some(own) = self
                .audit
                .receive_buffers
                .get_mut(rank)
                .filter(|it| !it.is_empty())
            {
                let first = own
                    .partition_point(|it| it.address.saturating_add(WATCHED_HEAD as u64) <= start);
                let mut near = own
                    .range(first..)
                    .take_while(|it| it.address < start.saturating_add(len as u64));
                let covered =
                    near.position(|it| it.address.saturating_add(it.head.len() as u64) > start);
                let Some(ReceiveBuffer {
                    address,
                    head: posted,
                    ..
                }) = covered.and_then(|index| own.remove(first + index))
                else {
                    break;
                };
                if let Some(origin) = receive.filter(|it| address == start && self.is_audited(it))
                    && let Some(Some(_)) = self.first_change(
                        rank,
                        &[Segment::at(start, len)],
                        &posted[..len.min(posted.len())],
                    )
                {
                    let detail = "was still posted when its buffer was changed or freed. A message then overwrote it";
                    self.accuse(Misuse::BufferReused, origin, detail.into());
                }
                self.audit.spares.give_back(posted);
            }
        }
    }

    /// Checks that a tag and remote CQ data fit in the bits that `fi_getinfo` granted.
    #[inline(always)]
    fn check_widths(&mut self, origin: &Origin, post: &Post) {
        /// Smaller values of `mem_tag_format` name a format, and say nothing of the bits.
        const FIRST_BIT_MASK: u64 = 1 << 16;
        if !self.is_audited(origin) {
            return;
        }
        let profile = &*self.endpoints[origin.ep].profile;
        let (mask, format) = (profile.data_mask, profile.info.tag_format);
        // A negative int that C has widened loses nothing.
        let is_sign_extended = |data: u64| data | mask >> 1 == u64::MAX;
        if let Some(data) = post
            .data
            .filter(|data| data & !mask != 0 && !is_sign_extended(*data))
        {
            let bytes = profile.info.cq_data_size;
            self.accuse(Misuse::WideData, origin, format!("has CQ data {data:#x}, and cq_data_size is {bytes}. The upper bytes were dropped"));
        }
        let tag = post.tag.unwrap_or(0) & !post.ignore;
        if format >= FIRST_BIT_MASK && tag.leading_zeros() < format.leading_zeros() {
            let bits = u64::BITS - format.leading_zeros();
            self.accuse(
                Misuse::WideTag,
                origin,
                format!("has tag {tag:#x}, and mem_tag_format grants only the low {bits} bits"),
            );
        }
    }
}
