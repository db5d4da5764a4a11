//! Address vectors.

use std::ptr::null_mut;

use muslin_sys as sys;
use muslin_transport::{Addr, AvType, Code, DomainId, Result};
use rustc_hash::FxHashMap;

use super::domains::Domain;
use super::invoker::Invoker;
use super::providers::Quirk;
use super::reads::Contact;
use super::returned::require;

const MAX_COUNT_HINT: usize = 1 << 24;

pub(super) struct Av {
    pub fid: *mut sys::fid_av,
    pub domain: DomainId,
    pub entries: FxHashMap<Addr, AvEntry>,
    pub has_had_removal: bool,
}

pub(super) struct AvEntry {
    /// The peer's rank, if known.
    pub rank: Option<usize>,
    /// Whether the name was all zeros. psm2 and psm3 give that to an endpoint that can receive
    /// nothing, and abort when they try to connect to it.
    pub is_blank: bool,
    pub contact: Option<Contact>,
}

impl Av {
    pub fn open(
        invoker: &Invoker,
        domain: DomainId,
        parent: &Domain,
        count: usize,
    ) -> Result<Self> {
        let mut attr = sys::fi_av_attr {
            type_: parent.granted.av_type.unwrap_or(AvType::Table) as u32,
            count: count.min(MAX_COUNT_HINT),
            ..Default::default()
        };
        let (parent, mut av) = (parent.fid, null_mut());
        // SAFETY: the domain is open.
        let opened = unsafe {
            invoke!(
                invoker.activity,
                "fi_av_open",
                (*parent).ops,
                av_open(parent, &mut attr, &mut av, null_mut())
            )
        };
        let (fid, entries) = (opened.opened(av)?, FxHashMap::default());
        Ok(Self {
            fid,
            domain,
            entries,
            has_had_removal: false,
        })
    }

    /// `make_contact` is called with the address of a peer that is new.
    pub fn insert(
        &mut self,
        invoker: &Invoker,
        parent: &Domain,
        name: &[u8],
        rank: Option<usize>,
        greet: impl FnOnce(Addr) -> Option<Contact>,
    ) -> Result<Addr> {
        const CALL: &str = "fi_av_insert";
        let (fid, is_blank) = (self.fid, name.iter().all(|byte| *byte == 0));
        let padded = parent.padded_name(invoker, name, CALL)?;
        if parent.quirks.has(Quirk::SharesMappings) {
            parent.neighbours.note_peer(name);
        }
        let mut addr = Addr::NOTAVAIL;
        // SAFETY: the vector is open, and the padding covers whatever length the provider reads.
        let inserted = unsafe {
            invoke!(
                invoker.activity,
                "fi_av_insert",
                (*fid).ops,
                insert(fid, padded.as_ptr().cast(), 1, &mut addr.0, 0, null_mut())
            )
        };
        let is_inserted = inserted.count()? == 1 && addr != Addr::NOTAVAIL;
        require(
            is_inserted,
            CALL,
            Code::EINVAL,
            "the provider did not accept the name",
        )?;
        if self.entries.contains_key(&addr) {
            return Ok(addr);
        }
        // After a removal, this peer may be an earlier one that is still connected.
        let contact = (!self.has_had_removal).then(|| greet(addr)).flatten();
        let entry = AvEntry {
            rank,
            is_blank,
            contact,
        };
        self.entries.insert(addr, entry);
        Ok(addr)
    }

    /// `is_in_use` says that an operation with that peer is pending.
    pub fn remove(&mut self, invoker: &Invoker, mut addr: Addr, is_in_use: bool) -> Result {
        const CALL: &str = "fi_av_remove";
        invoker.guard(
            self.entries.contains_key(&addr),
            CALL,
            Code::EINVAL,
            "the address is not in the vector",
        )?;
        invoker.guard(
            !is_in_use,
            CALL,
            Code::EBUSY,
            "an operation with that peer is pending",
        )?;
        let fid = self.fid;
        // SAFETY: the vector is open and holds the address.
        unsafe {
            invoke!(
                invoker.activity,
                "fi_av_remove",
                (*fid).ops,
                remove(fid, &mut addr.0, 1, 0)
            )
        }
        .ok()?;
        self.entries.remove(&addr);
        self.has_had_removal = true;
        Ok(())
    }
}
