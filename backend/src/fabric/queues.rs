//! Completion queues and counters.

use std::ptr::null_mut;

use muslin_sys as sys;
use muslin_transport::{
    Addr, Buf, Code, Completion, Count, CounterId, CqId, DomainId, Error, Flags, Result,
};

use super::contact::counting;
use super::failures::Peer;
use super::objects::{BATCH, Counter, Cq, Padded};
use super::operations::{Operation, Stage};
use super::returned::require;
use super::state::Fabric;

const MAX_CQ_SIZE: usize = 1 << 24;

impl Fabric {
    pub fn open_cq(&mut self, domain: DomainId, size: usize) -> Result<CqId> {
        require(
            size <= MAX_CQ_SIZE,
            "fi_cq_open",
            Code::EINVAL,
            "a CQ has at most 2^24 entries",
        )?;
        let parent = self.domains.get(domain.0, "fi_cq_open")?.fid;
        let open = |format, batch, wait_obj| {
            let (mut attr, mut cq) = (
                sys::fi_cq_attr {
                    size,
                    format,
                    wait_obj,
                    ..Default::default()
                },
                null_mut(),
            );
            // SAFETY: the domain is open.
            let opened = unsafe {
                invoke!(
                    self.activity,
                    "fi_cq_open",
                    (*parent).ops,
                    cq_open(parent, &mut attr, &mut cq, null_mut())
                )
            };
            opened.opened(cq).map(|fid| (fid, batch))
        };
        // verbs has no tags. Its shorter entry is a prefix of a tagged one, so read one at a time.
        let ((fid, batch), can_wait) =
            self.open_waitable(|wait| match open(sys::FI_CQ_FORMAT_TAGGED, BATCH, wait) {
                Err(error) if error.code() == Some(Code::ENOSYS) => {
                    open(sys::FI_CQ_FORMAT_DATA, 1, wait)
                }
                opened => opened,
            })?;
        Ok(CqId(
            self.cqs.insert(Cq {
                fid,
                // SAFETY: it has just been opened with a wait descriptor.
                descriptor: can_wait
                    .then(|| unsafe { self.wait_descriptor(fid.cast()) })
                    .flatten(),
                batch,
                domain,
                orphans: Vec::new(),
                reads: Vec::new(),
                entries: Box::new([sys::fi_cq_tagged_entry::ZERO; BATCH]),
                sources: Box::new([0; BATCH]),
            }),
        ))
    }

    #[inline]
    pub fn cq_read(
        &mut self,
        id: CqId,
        entries: &mut [Completion],
        sources: bool,
    ) -> Result<usize> {
        let cq = self.cqs.get_mut(id.0, "fi_cq_read")?;
        let (fid, room, raw) = (
            cq.fid,
            entries.len().min(cq.batch),
            cq.entries.as_mut_ptr().cast(),
        );
        // SAFETY: the queue is open, its format is that of `raw`, and both arrays have the room.
        let returned = counting(&cq.reads, self.is_alone, || unsafe {
            if sources {
                for (source, entry) in cq.sources.iter_mut().zip(&*entries) {
                    *source = entry.source.0;
                }
                invoke!(
                    self.activity,
                    "fi_cq_readfrom",
                    (*fid).ops,
                    readfrom(fid, raw, room, cq.sources.as_mut_ptr())
                )
            } else {
                invoke!(
                    self.activity,
                    "fi_cq_read",
                    (*fid).ops,
                    read(fid, raw, room)
                )
            }
        });
        if returned.is(Code::EAGAIN) {
            while room > 0
                && let Some(orphan) = cq.orphans.pop()
            {
                self.operations.finish(orphan);
            }
            return Ok(0);
        }
        let count = returned.count()?.min(room);
        for (index, entry) in entries[..count].iter_mut().enumerate() {
            let cq = self.cqs.get_mut(id.0, "fi_cq_read")?;
            let source = if sources {
                Addr(cq.sources[index])
            } else {
                entry.source
            };
            let raw = std::mem::take(&mut cq.entries[index]);
            *entry = self.completion(id, &raw, None);
            entry.source = source;
            self.activity.advance();
        }
        Ok(count)
    }

    pub fn cq_read_error(&mut self, id: CqId) -> Result<Option<Completion>> {
        let fid = self.cqs.get(id.0, "fi_cq_readerr")?.fid;
        let mut padded = Padded::<sys::fi_cq_err_entry>::default();
        // SAFETY: the queue is open. With no `err_data_size` the provider keeps its own details.
        let returned = unsafe {
            invoke!(
                self.activity,
                "fi_cq_readerr",
                (*fid).ops,
                readerr(fid, (&raw mut padded).cast(), 0)
            )
        };
        if returned.is(Code::EAGAIN) || returned.count()? == 0 {
            return Ok(None);
        }
        let sys::fi_cq_err_entry {
            op_context,
            flags,
            len,
            buf,
            data,
            tag,
            olen,
            err,
            ..
        } = padded.0;
        let raw = sys::fi_cq_tagged_entry {
            op_context,
            flags,
            len,
            buf,
            data,
            tag,
        };
        let mut entry = self.completion(id, &raw, Some(Code(err)));
        entry.olen = olen;
        let record = self
            .operations
            .index_of(op_context)
            .map(|index| &self.operations.records[index]);
        self.parked.has_unconfirmed_send |= record.is_some_and(Operation::is_large_send);
        let peer = record.map_or(Peer::UNKNOWN, |it| self.peer(it.endpoint, it.peer));
        self.failures
            .note_error_entry(Error::Entry(Box::new(entry)), record, peer);
        // A peek that finds nothing is no progress, so that a loop of them counts as a hang.
        if err != Code::ENOMSG.0 {
            self.activity.advance();
        }
        Ok(Some(entry))
    }

    #[inline]
    fn completion(
        &mut self,
        cq: CqId,
        raw: &sys::fi_cq_tagged_entry,
        error: Option<Code>,
    ) -> Completion {
        let mut entry = Completion::default();
        entry.flags = Flags::from_bits_retain(raw.flags);
        (entry.len, entry.data, entry.tag, entry.error) = (raw.len, raw.data, raw.tag, error);
        entry.buf = self.regions.locate(raw.buf);
        let index = self.operations.index_of(raw.op_context);
        if entry.buf == Buf::Foreign
            && let Some(queue) = self.cqs.find(cq.0)
        {
            let posted = index.map_or(&[][..], |index| &self.operations.records[index].regions);
            entry.buf = self
                .regions
                .locate_in_programs_own(raw.buf, queue.domain, posted);
        }
        if let Some(index) = index {
            entry.context = self.operations.records[index].context;
            self.settle(cq, index, &entry);
        } else if !raw.op_context.is_null() {
            entry.context = Some(Completion::FOREIGN_CONTEXT);
        }
        entry
    }

    /// Ends the operation that an entry names, if this is the entry that ends it.
    #[inline]
    fn settle(&mut self, cq: CqId, index: usize, entry: &Completion) {
        let record = &mut self.operations.records[index];
        let Some(endpoint) = self.endpoints.find_mut(record.endpoint.0) else {
            return;
        };
        if endpoint.cqs[usize::from(record.is_receive)].is_none_or(|(own, _)| own != cq) {
            return;
        }
        let is_withdrawn = matches!(entry.error, Some(Code::ECANCELED | Code::ENOMSG));
        match (record.stage, record.context) {
            (Stage::Claiming, Some(context)) if entry.error.is_none() => {
                record.stage = Stage::Claimed;
                endpoint.claims.insert(context, index);
            }
            (Stage::Multiple, _) if !entry.flags.contains(Flags::MULTI_RECV) && !is_withdrawn => {
                return;
            }
            (Stage::Pending | Stage::Multiple | Stage::Claiming, _) => {
                self.operations.finish(index)
            }
            _ => return,
        }
        self.release_regions(index, entry.error.is_some() && !is_withdrawn);
    }

    /// Empties every queue, and returns the error entries that lay there.
    pub fn drain_errors(&mut self) -> Vec<Completion> {
        const MAX_READS: usize = 100_000;
        let mut errors = Vec::new();
        for cq in self.cqs.ids_where(|_| true).into_iter().map(CqId) {
            for _ in 0..MAX_READS {
                match self.cq_read(cq, &mut [Completion::default()], false) {
                    Ok(1) => {}
                    Ok(_) => break,
                    Err(_) => match self.cq_read_error(cq) {
                        Ok(Some(entry)) => errors.push(entry),
                        _ => break,
                    },
                }
            }
        }
        errors
    }

    pub fn open_counter(&mut self, domain: DomainId) -> Result<CounterId> {
        let parent = self.domains.get(domain.0, "fi_cntr_open")?.fid;
        let (fid, can_wait) = self.open_waitable(|wait_obj| {
            let (mut attr, mut counter) = (
                sys::fi_cntr_attr {
                    wait_obj,
                    ..sys::fi_cntr_attr::ZERO
                },
                null_mut(),
            );
            // SAFETY: the domain is open.
            let opened = unsafe {
                invoke!(
                    self.activity,
                    "fi_cntr_open",
                    (*parent).ops,
                    cntr_open(parent, &mut attr, &mut counter, null_mut())
                )
            };
            opened.opened(counter)
        })?;
        Ok(CounterId(
            self.counters.insert(Counter {
                fid,
                // SAFETY: it has just been opened with a wait descriptor.
                descriptor: can_wait
                    .then(|| unsafe { self.wait_descriptor(fid.cast()) })
                    .flatten(),
                domain,
                reads: Vec::new(),
                last: Count::default(),
            }),
        ))
    }

    pub fn counter_read(&mut self, id: CounterId) -> Result<Count> {
        let counter = self.counters.get_mut(id.0, "fi_cntr_read")?;
        let fid = counter.fid;
        // SAFETY: the counter is open.
        let count = counting(&counter.reads, self.is_alone, || unsafe {
            Count {
                successes: invoke!(self.activity, "fi_cntr_read", (*fid).ops, read(fid)).value
                    as u64,
                errors: invoke!(self.activity, "fi_cntr_readerr", (*fid).ops, readerr(fid)).value
                    as u64,
            }
        });
        if std::mem::replace(&mut counter.last, count) != count {
            self.activity.advance();
        }
        Ok(count)
    }

    pub fn counter_set(&mut self, id: CounterId, count: Count) -> Result {
        let fid = self.counters.get(id.0, "fi_cntr_set")?.fid;
        // SAFETY: the counter is open.
        unsafe {
            invoke!(
                self.activity,
                "fi_cntr_set",
                (*fid).ops,
                set(fid, count.successes)
            )
            .ok()?;
            invoke!(
                self.activity,
                "fi_cntr_seterr",
                (*fid).ops,
                seterr(fid, count.errors)
            )
            .ok()
        }
    }
}
