//! An operation from its post to its entry. It holds a context block and the regions that it names.

use std::ptr::null_mut;

use muslin_sys as sys;
use muslin_transport::{
    Buf, Code, Completion, CqId, EndpointId, Error, Flags, Mode, Op, OpKind, Result, Site,
};

use super::calls::{Buffers, Call};
use super::contact::check_contact;
use super::endpoints::Endpoint;
use super::failures::Peer;
use super::guards::check_post;
use super::operations::{Operation, Stage};
use super::placeholder::postpone;
use super::state::Fabric;

const CONTEXT_MODES: Mode = Mode::CONTEXT.union(Mode::CONTEXT2);

impl Fabric {
    #[inline]
    pub fn post(&mut self, id: EndpointId, op: &Op) -> Result {
        let posted = self.try_post(id, op);
        match &posted {
            Ok(()) => self.failures.note_accepted(id, op),
            Err(error) if error.is_again() => self.failures.note_retry(id, op),
            Err(error) => self
                .failures
                .note_refused(id, op, self.peer(id, op.peer), error),
        }
        posted
    }

    #[inline]
    fn try_post(&mut self, id: EndpointId, op: &Op) -> Result {
        op.check()?;
        let endpoint = self.endpoints.get(id.0, op.call())?;
        let is_receive = op.kind == OpKind::Recv;
        let flags = op.flags.unwrap_or(if is_receive {
            endpoint.info.rx_flags
        } else {
            endpoint.info.tx_flags
        });
        if self.invoker.is_guarded {
            check_post(&self.invoker, &self.avs, endpoint, op, flags)?;
        }
        if let Some(bytes) = op.injected() {
            check_contact(&self.avs, endpoint, op)?;
            let call = Call {
                activity: &self.invoker.activity,
                endpoint: endpoint.fid,
                op,
                flags,
                context: null_mut(),
            };
            // SAFETY: the endpoint is open, and the guards have seen the operation.
            return unsafe { call.inject(bytes) }
                .ok()
                .inspect(|()| self.invoker.activity.advance());
        }
        self.post_buffered(id, op, flags)
    }

    /// Kept out of line, so that an inject does not pay for its stack frame.
    #[inline(never)]
    fn post_buffered(&mut self, id: EndpointId, op: &Op, flags: Flags) -> Result {
        let (name, is_receive) = (op.call(), op.kind == OpKind::Recv);
        let endpoint = self.endpoints.get(id.0, name)?;
        let keeps_vectors = endpoint.info.mode.contains(Mode::ASYNC_IOV)
            && op.local().len().max(op.remote().len()) > 1;
        let mut buffers = match keeps_vectors {
            true => Buffers::on_heap(),
            false => Buffers::default(),
        };
        for span in op.spans() {
            self.regions
                .add_span(&mut buffers, endpoint.domain, span, name)?;
        }
        check_contact(&self.avs, endpoint, op)?;
        let (stage, claim) = (
            first_stage(endpoint, is_receive, flags),
            self.claim_of(endpoint, op, flags)?,
        );
        let index = match claim {
            Some(index) => index,
            None => self.operations.begin(Operation::new(stage, id, op))?,
        };
        let call = Call {
            activity: &self.invoker.activity,
            endpoint: endpoint.fid,
            op,
            flags,
            context: self.operations.block(index),
        };
        let posted = if is_receive && endpoint.placeholder.is_some() && op.tag.is_none() {
            postpone(
                self.endpoints.get_mut(id.0, name)?,
                (index, std::mem::take(&mut buffers), flags),
            )
        } else {
            // SAFETY: the endpoint is open and the guards have seen the operation. `hold` keeps the
            // buffers and the block for as long as the provider may use them.
            unsafe { call.post(&mut buffers) }.ok()
        };
        match (claim.and(op.context), posted) {
            (None, Ok(())) => {}
            (Some(context), Ok(())) => {
                self.endpoints.get_mut(id.0, name)?.claims.remove(&context);
                self.operations.records[index] = Operation::new(stage, id, op);
            }
            (claimed, Err(error)) => {
                if claimed.is_none() {
                    self.operations.withdraw(index);
                }
                return Err(error);
            }
        }
        if keeps_vectors && stage == Stage::Silent {
            self.endpoints.get_mut(id.0, name)?.vectors.push(buffers);
        } else if keeps_vectors {
            self.operations.records[index].vectors = Some(Box::new(buffers));
        }
        self.hold(index, op);
        if !flags.contains(Flags::PEEK) {
            self.invoker.activity.advance();
        }
        Ok(())
    }

    /// The peek whose block holds the message that this operation claims, if it claims one.
    #[inline]
    fn claim_of(&self, endpoint: &Endpoint, op: &Op, flags: Flags) -> Result<Option<usize>> {
        if flags & (Flags::PEEK | Flags::CLAIM) != Flags::CLAIM {
            return Ok(None);
        }
        let claim = op
            .context
            .and_then(|context| endpoint.claims.get(&context).copied());
        let reason = "no peek with FI_CLAIM and this context has been seen to succeed";
        self.invoker
            .guard(claim.is_some(), op.call(), Code::EINVAL, reason)
            .map(|()| claim)
    }

    /// Keeps the regions of an accepted operation: until its entry, or else until its endpoint closes.
    #[inline]
    fn hold(&mut self, index: usize, op: &Op) {
        let record = &mut self.operations.records[index];
        // rxd 1.17 writes an atomic's result after the entry, and a multi-receive buffer's last
        // entry may overtake a large message.
        let lingers = op
            .atomic
            .as_ref()
            .is_some_and(|atomic| atomic.result.is_some())
            || record.stage == Stage::Multiple;
        for id in op.spans().map(|span| span.region().id()) {
            let Some(region) = self.regions.table.find_mut(id.0) else {
                continue;
            };
            region.lingers |= lingers;
            if record.stage != Stage::Silent {
                region.uses += 1;
                record.regions.push(id);
            } else if !region.pinned_by.contains(&record.endpoint) {
                region.pinned_by.push(record.endpoint);
            }
        }
        if record.stage == Stage::Silent {
            self.parked.has_unconfirmed_send |= record.is_large_send();
            self.operations.remember_silent(index);
        }
    }

    pub fn cancel(&mut self, id: EndpointId, context: u64) -> Result {
        let endpoint = self.endpoints.get(id.0, "fi_cancel")?;
        self.invoker.guard(
            endpoint.is_enabled,
            "fi_cancel",
            Code::EOPBADSTATE,
            "the endpoint is not enabled",
        )?;
        let block = match self.operations.find(id, context) {
            Some(index) => {
                self.operations.records[index].is_cancelled = true;
                self.operations.block(index)
            }
            // Under `FI_CONTEXT`, the provider would read state from a block that it never wrote.
            None if self.invoker.is_guarded && endpoint.info.mode.intersects(CONTEXT_MODES) => {
                return Ok(());
            }
            None => self.operations.unused_block(),
        };
        let fid = endpoint.fid;
        // SAFETY: the endpoint is open, and the block is this operation's or will only be compared.
        unsafe {
            invoke!(
                self.invoker.activity,
                "fi_cancel",
                (*fid).ops,
                cancel(fid.cast(), block)
            )
        }
        .count()
        .map(drop)
    }

    /// Each pending operation's call, peer, context and place.
    pub fn pending(&self) -> impl Iterator<Item = (&'static str, Peer, Option<u64>, Site)> {
        let open = self
            .operations
            .pending()
            .filter(|record| self.endpoints.find(record.endpoint.0).is_some());
        open.map(|record| {
            (
                record.call,
                self.peer(record.endpoint, record.peer),
                record.context,
                record.site,
            )
        })
    }

    #[inline]
    pub fn cq_read(
        &mut self,
        id: CqId,
        entries: &mut [Completion],
        sources: bool,
    ) -> Result<usize> {
        let cq = self.cqs.get_mut(id.0, "fi_cq_read")?;
        let Some(count) = cq.read(&self.invoker, entries, sources)? else {
            while !entries.is_empty()
                && let Some(orphan) = cq.orphans.pop()
            {
                self.operations.finish(orphan);
            }
            return Ok(0);
        };
        for (index, entry) in entries[..count].iter_mut().enumerate() {
            let (raw, source) = self.cqs.get_mut(id.0, "fi_cq_read")?.take_entry(index);
            let source = if sources { source } else { entry.source };
            *entry = self.completion(id, &raw, None);
            entry.source = source;
            self.invoker.activity.advance();
        }
        Ok(count)
    }

    pub fn cq_read_error(&mut self, id: CqId) -> Result<Option<Completion>> {
        let Some(failed) = self
            .cqs
            .get(id.0, "fi_cq_readerr")?
            .read_error(&self.invoker)?
        else {
            return Ok(None);
        };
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
        } = failed;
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
            self.invoker.activity.advance();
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
        self.regions.release(
            &self.invoker,
            &mut self.domains,
            &mut self.operations.records[index],
            entry.error.is_some() && !is_withdrawn,
        );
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
}

#[inline]
fn first_stage(endpoint: &Endpoint, is_receive: bool, flags: Flags) -> Stage {
    match endpoint.cqs[usize::from(is_receive)] {
        _ if is_receive && flags.contains(Flags::PEEK | Flags::CLAIM) => Stage::Claiming,
        None => Stage::Silent,
        Some((_, true)) if !flags.contains(Flags::COMPLETION) => Stage::Silent,
        _ if is_receive && flags.contains(Flags::MULTI_RECV) => Stage::Multiple,
        _ => Stage::Pending,
    }
}
