use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use crate::owner::Owner;
use crate::{Awaited, Caps, Code, Completion, CqId, Domain, Error, Job, Object, Result, Site};

/// A completion queue.
///
/// Entries that a live future awaits go to that future. All others come out of the methods here,
/// in the provider's order, even if it was a future that took them from the provider.
#[derive(Clone, Debug)]
pub struct Cq(Rc<Inner>);

#[derive(Debug)]
struct Inner {
    owner: Owner<Job>,
    id: CqId,
    has_sources: bool,
    kept: RefCell<VecDeque<Completion>>,
    is_awaited: Cell<bool>,
    _domain: Domain,
}

impl Cq {
    /// The transport's number for it.
    #[inline]
    pub fn id(&self) -> CqId {
        self.0.id
    }

    /// The next entry, be it a success or an error, if there is one now. It has a source if the
    /// domain has `FI_SOURCE`.
    #[track_caller]
    pub fn poll(&self) -> Result<Option<Completion>> {
        loop {
            if let Some(entry) = self.0.kept.borrow_mut().pop_front() {
                return Ok(Some(entry));
            }
            let mut entry = Completion::default();
            if !self.read_one(&mut entry)? {
                return Ok(None);
            }
            if !self.give_to_future(&entry) {
                return Ok(Some(entry));
            }
        }
    }

    /// Waits for the next entry, be it a success or an error.
    #[track_caller]
    pub fn next(&self) -> impl Future<Output = Result<Completion>> + use<> {
        let cq = self.clone();
        self.0
            .owner
            .job
            .poll_until(Awaited::Entry(self.id()), Site::caller(), move || {
                let entry = cq.poll()?;
                cq.0.is_awaited.set(entry.is_none());
                Ok(entry)
            })
    }

    /// `fi_cq_read`: returns how many entries it wrote, or `FI_EAGAIN`, or `FI_EAVAIL` when the next
    /// is an error.
    #[track_caller]
    pub fn read(&self, entries: &mut [Completion]) -> Result<usize> {
        self.read_batch(entries, false)
    }

    /// `fi_cq_readfrom`: as [`Self::read`], with sources.
    #[track_caller]
    pub fn read_from(&self, entries: &mut [Completion]) -> Result<usize> {
        self.read_batch(entries, true)
    }

    /// `fi_cq_readerr`: the error entry that a read announced, or `FI_EAGAIN`.
    #[track_caller]
    pub fn read_error(&self) -> Result<Completion> {
        let mut kept = self.0.kept.borrow_mut();
        let entry = match kept.front() {
            Some(next) if next.error.is_some() => kept.pop_front(),
            Some(_) => None,
            None => self.0.owner.job.transport().cq_read_error(self.id())?,
        };
        // The caller was promised this entry by FI_EAVAIL, so a future that awaits it gets a copy.
        entry
            .inspect(|entry| _ = self.give_to_future(entry))
            .ok_or(Error::call("fi_cq_readerr", Code::EAGAIN))
    }

    /// Drives progress: takes all that the provider has now, and keeps it for later reads.
    #[track_caller]
    pub fn progress(&self) -> Result {
        while self.take_one()? {}
        Ok(())
    }

    /// `fi_close`, now. It gives `FI_EBUSY` while an endpoint is bound to the queue.
    #[track_caller]
    pub fn close(&self) -> Result {
        self.0.owner.close()
    }

    #[track_caller]
    fn read_batch(&self, entries: &mut [Completion], sources: bool) -> Result<usize> {
        let mut count = 0;
        let mut kept = self.0.kept.borrow_mut();
        if let Some(next) = kept.front() {
            if next.error.is_some() {
                return Err(Error::call("fi_cq_read", Code::EAVAIL));
            }
            count = kept
                .iter()
                .take(entries.len())
                .take_while(|entry| entry.error.is_none())
                .count();
            entries
                .iter_mut()
                .zip(kept.drain(..count))
                .for_each(|(slot, entry)| *slot = entry);
            return Ok(count);
        }
        while count == 0 {
            let transport = self.0.owner.job.transport();
            let read = transport.cq_read(self.id(), entries, sources || self.0.has_sources)?;
            if read == 0 {
                return Err(Error::call("fi_cq_read", Code::EAGAIN));
            }
            for index in 0..read {
                if !self.give_to_future(&entries[index]) {
                    entries[count] = entries[index];
                    count += 1;
                }
            }
        }
        Ok(count)
    }

    /// Takes one entry from the provider, for its future or for later. False if there was none.
    #[track_caller]
    pub(super) fn take_one(&self) -> Result<bool> {
        let mut entry = Completion::default();
        let has_read = self.read_one(&mut entry)?;
        if has_read {
            self.pass_on(&entry);
        }
        Ok(has_read)
    }

    /// Gives an entry to its future, or keeps it for raw reads.
    pub(super) fn pass_on(&self, entry: &Completion) {
        if self.give_to_future(entry) {
            return;
        }
        self.0.kept.borrow_mut().push_back(*entry);
        if self.0.is_awaited.take() {
            self.0.owner.job.transport().wake();
        }
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn read_one(&self, entry: &mut Completion) -> Result<bool> {
        let entries = std::slice::from_mut(entry);
        match (self.0.owner.job.transport()).cq_read(self.id(), entries, self.0.has_sources) {
            Ok(count) => Ok(count > 0),
            Err(error) => self.read_after(error, entry),
        }
    }

    /// Reads the error entry that a failed read announced, if it did.
    #[cold]
    fn read_after(&self, error: Error, entry: &mut Completion) -> Result<bool> {
        if error.code() != Some(Code::EAVAIL) {
            return Err(error);
        }
        let read = self.0.owner.job.transport().cq_read_error(self.id())?;
        Ok(read.map(|read| *entry = read).is_some())
    }

    #[inline(always)]
    fn give_to_future(&self, entry: &Completion) -> bool {
        let job = &self.0.owner.job;
        let mut tickets = job.0.tickets.borrow_mut();
        let Some(slot) = tickets.awaiting(self.id(), entry) else {
            return false;
        };
        slot.complete(entry);
        if slot.is_waiting {
            job.transport().wake();
        }
        true
    }
}

impl Domain {
    /// `fi_cq_open`. A size of 0 is the provider's default.
    #[track_caller]
    pub fn cq(&self, size: usize) -> Result<Cq> {
        let id = self.job().transport().open_cq(self.id(), size)?;
        Ok(Cq(Rc::new(Inner {
            owner: Owner::new(self.job(), Object::Cq(id)),
            id,
            has_sources: self.info().caps.contains(Caps::SOURCE),
            kept: RefCell::default(),
            is_awaited: Cell::new(false),
            _domain: self.clone(),
        })))
    }
}
