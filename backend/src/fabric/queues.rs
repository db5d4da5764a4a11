//! Completion queues and counters.

use std::mem::{replace, take};
use std::ptr::null_mut;

use muslin_sys as sys;
use muslin_transport::{Addr, Code, Completion, Count, DomainId, Result};

use super::domains::Domain;
use super::invoker::Invoker;
use super::reads::{Reads, counting};
use super::returned::require;
use super::waiting::{Descriptor, open_waitable, wait_descriptor};

const MAX_CQ_SIZE: usize = 1 << 24;
/// The most entries that one read asks for.
const BATCH: usize = 256;

/// An error entry, with room for what newer libraries append.
#[repr(C)]
#[derive(Default)]
pub(super) struct Padded<T>(pub T, [u64; 8]);

pub(super) struct Cq {
    pub fid: *mut sys::fid_cq,
    pub descriptor: Option<Descriptor>,
    pub domain: DomainId,
    /// Operations of closed endpoints, whose blocks are free once the queue has been seen empty.
    pub orphans: Vec<usize>,
    pub reads: Vec<Reads>,
    batch: usize,
    /// Zeroed between reads, since providers leave out the fields that an entry does not need.
    entries: Box<[sys::fi_cq_tagged_entry; BATCH]>,
    sources: Box<[sys::fi_addr_t; BATCH]>,
}

impl Cq {
    pub fn open(invoker: &Invoker, domain: DomainId, parent: &Domain, size: usize) -> Result<Self> {
        require(
            size <= MAX_CQ_SIZE,
            "fi_cq_open",
            Code::EINVAL,
            "a CQ has at most 2^24 entries",
        )?;
        let parent = parent.fid;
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
                    invoker.activity,
                    "fi_cq_open",
                    (*parent).ops,
                    cq_open(parent, &mut attr, &mut cq, null_mut())
                )
            };
            opened.opened(cq).map(|fid| (fid, batch))
        };
        // verbs has no tags. Its shorter entry is a prefix of a tagged one, so read one at a time.
        let ((fid, batch), can_wait) = open_waitable(invoker, |wait| {
            match open(sys::FI_CQ_FORMAT_TAGGED, BATCH, wait) {
                Err(error) if error.code() == Some(Code::ENOSYS) => {
                    open(sys::FI_CQ_FORMAT_DATA, 1, wait)
                }
                opened => opened,
            }
        })?;
        Ok(Self {
            fid,
            // SAFETY: it has just been opened with a wait descriptor.
            descriptor: can_wait
                .then(|| unsafe { wait_descriptor(invoker, fid.cast()) })
                .flatten(),
            batch,
            domain,
            orphans: Vec::new(),
            reads: Vec::new(),
            entries: Box::new([sys::fi_cq_tagged_entry::ZERO; BATCH]),
            sources: Box::new([0; BATCH]),
        })
    }

    /// Reads as many entries as `entries` has room for, and leaves them for [`Self::take_entry`].
    /// Returns their number, or `None` if the queue is empty.
    #[inline]
    pub fn read(
        &mut self,
        invoker: &Invoker,
        entries: &[Completion],
        sources: bool,
    ) -> Result<Option<usize>> {
        let (fid, room, raw) = (
            self.fid,
            entries.len().min(self.batch),
            self.entries.as_mut_ptr().cast(),
        );
        // SAFETY: the queue is open, its format is that of `raw`, and both arrays have the room.
        let returned = counting(&self.reads, invoker.is_alone, || unsafe {
            if sources {
                for (source, entry) in self.sources.iter_mut().zip(entries) {
                    *source = entry.source.0;
                }
                invoke!(
                    invoker.activity,
                    "fi_cq_readfrom",
                    (*fid).ops,
                    readfrom(fid, raw, room, self.sources.as_mut_ptr())
                )
            } else {
                invoke!(
                    invoker.activity,
                    "fi_cq_read",
                    (*fid).ops,
                    read(fid, raw, room)
                )
            }
        });
        match returned.is(Code::EAGAIN) {
            true => Ok(None),
            false => Ok(Some(returned.count()?.min(room))),
        }
    }

    /// One entry of the last read, and its source.
    #[inline]
    pub fn take_entry(&mut self, index: usize) -> (sys::fi_cq_tagged_entry, Addr) {
        (take(&mut self.entries[index]), Addr(self.sources[index]))
    }

    pub fn read_error(&self, invoker: &Invoker) -> Result<Option<sys::fi_cq_err_entry>> {
        let fid = self.fid;
        let mut padded = Padded::<sys::fi_cq_err_entry>::default();
        // SAFETY: the queue is open. With no `err_data_size` the provider keeps its own details.
        let returned = unsafe {
            invoke!(
                invoker.activity,
                "fi_cq_readerr",
                (*fid).ops,
                readerr(fid, (&raw mut padded).cast(), 0)
            )
        };
        let is_empty = returned.is(Code::EAGAIN) || returned.count()? == 0;
        Ok((!is_empty).then_some(padded.0))
    }
}

pub(super) struct Counter {
    pub fid: *mut sys::fid_cntr,
    pub descriptor: Option<Descriptor>,
    pub domain: DomainId,
    pub reads: Vec<Reads>,
    last: Count,
}

impl Counter {
    pub fn open(invoker: &Invoker, domain: DomainId, parent: &Domain) -> Result<Self> {
        let parent = parent.fid;
        let (fid, can_wait) = open_waitable(invoker, |wait_obj| {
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
                    invoker.activity,
                    "fi_cntr_open",
                    (*parent).ops,
                    cntr_open(parent, &mut attr, &mut counter, null_mut())
                )
            };
            opened.opened(counter)
        })?;
        Ok(Self {
            fid,
            // SAFETY: it has just been opened with a wait descriptor.
            descriptor: can_wait
                .then(|| unsafe { wait_descriptor(invoker, fid.cast()) })
                .flatten(),
            domain,
            reads: Vec::new(),
            last: Count::default(),
        })
    }

    pub fn read(&mut self, invoker: &Invoker) -> Count {
        let fid = self.fid;
        // SAFETY: the counter is open.
        let count = counting(&self.reads, invoker.is_alone, || unsafe {
            Count {
                successes: invoke!(invoker.activity, "fi_cntr_read", (*fid).ops, read(fid)).value
                    as u64,
                errors: invoke!(
                    invoker.activity,
                    "fi_cntr_readerr",
                    (*fid).ops,
                    readerr(fid)
                )
                .value as u64,
            }
        });
        if replace(&mut self.last, count) != count {
            invoker.activity.advance();
        }
        count
    }

    pub fn set(&self, invoker: &Invoker, count: Count) -> Result {
        let fid = self.fid;
        // SAFETY: the counter is open.
        unsafe {
            invoke!(
                invoker.activity,
                "fi_cntr_set",
                (*fid).ops,
                set(fid, count.successes)
            )
            .ok()?;
            invoke!(
                invoker.activity,
                "fi_cntr_seterr",
                (*fid).ops,
                seterr(fid, count.errors)
            )
            .ok()
        }
    }
}
