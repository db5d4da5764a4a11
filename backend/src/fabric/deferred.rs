//! Deferred closes: objects that the program has closed, but whose close would crash the provider
//! now.

use std::collections::VecDeque;
use std::mem::take;

use muslin_sys as sys;

use super::invoker::Invoker;

/// How many closed registrations, and how many bytes of them, may keep their pages pinned.
const PINNED_REGISTRATIONS: usize = 1024;
const PINNED_BYTES: usize = 1 << 30;

/// Why a domain's closes are deferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    /// Other ranks of this process may use its mappings until the job ends.
    ForPeers,
    /// One of its endpoints was closed with an operation that may be in a rendezvous.
    ForRendezvous,
}

/// The deferred closes of one open domain.
#[derive(Default)]
pub(super) struct Deferred {
    pub wait: Option<Wait>,
    /// In the order in which the program closed them.
    pub fids: Vec<*mut sys::fid>,
    /// Each with its length, oldest first.
    registrations: VecDeque<(*mut sys::fid, usize)>,
    registered_bytes: usize,
}

impl Deferred {
    /// Leaves a registration open. Where registrations pin memory, only the latest ones stay.
    pub fn keep_registration(
        &mut self,
        invoker: &Invoker,
        fid: *mut sys::fid,
        len: usize,
        is_pinned: bool,
    ) {
        while is_pinned
            && (self.registrations.len() >= PINNED_REGISTRATIONS
                || self.registered_bytes + len > PINNED_BYTES)
            && let Some((fid, len)) = self.registrations.pop_front()
        {
            self.registered_bytes -= len;
            // SAFETY: it is open, and in no table.
            let _ = unsafe { invoker.close_fid(fid) };
        }
        self.registrations.push_back((fid, len));
        self.registered_bytes += len;
    }

    /// Performs the closes, in order. Returns whether the provider took them all.
    pub fn close(&mut self, invoker: &Invoker) -> bool {
        // SAFETY: these are open and in no table, and those that close are forgotten below.
        let has_closed = |fid: &&_| unsafe { invoker.close_fid(**fid) }.is_ok();
        let closed = self.fids.iter().take_while(has_closed).count();
        self.fids.drain(..closed);
        if !self.fids.is_empty() {
            return false;
        }
        for (fid, _) in take(self).registrations {
            // SAFETY: it is open, and in no table.
            let _ = unsafe { invoker.close_fid(fid) };
        }
        true
    }

    /// Hands over all that is still to be closed, in the order in which to close it.
    pub fn take_fids(&mut self) -> Vec<*mut sys::fid> {
        let registrations = self.registrations.drain(..).map(|(fid, _)| fid);
        registrations.chain(self.fids.drain(..)).collect()
    }
}
