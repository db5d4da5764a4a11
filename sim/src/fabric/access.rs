//! Why a target turns down a write, read or atomic.

use std::collections::VecDeque;

use muslin_transport::{Access, MrMode, RemoteSpan};

use super::regions::KEY_NOT_AVAILABLE;
use super::table::{DomainKey, Ep, Tx};
use super::{Fabric, Memory};

/// How many of the keys that were closed last are remembered.
const REMEMBERED_KEYS: usize = 4096;

/// What is wrong with one remote buffer of a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AccessError {
    UnknownKey(u64),
    ClosedKey(u64),
    KeyNotAvailable,
    Disabled,
    OtherEndpoint,
    OutOfBounds {
        addr: u64,
        len: usize,
        base: u64,
        size: usize,
        /// Whether the address would have been right in the other mode of addressing.
        is_other_mode: bool,
    },
    Forbidden {
        missing: Access,
    },
    Unmapped,
}

/// The keys of closed regions, which peers may still hold.
#[derive(Default)]
pub(super) struct ClosedKeys(VecDeque<(DomainKey, u64)>);

impl ClosedKeys {
    pub fn note(&mut self, domain: DomainKey, key: u64) {
        self.0.truncate(REMEMBERED_KEYS);
        self.0.push_front((domain, key));
    }
}

impl AccessError {
    /// The reason, as a sentence without its full stop.
    pub fn describe(self, target: usize) -> String {
        match self {
            Self::UnknownKey(key) => format!("Rank {target} has no region with key {key:#x}"),
            Self::ClosedKey(key) => {
                format!("Rank {target} had closed the region with key {key:#x}")
            }
            Self::KeyNotAvailable => "The key is FI_KEY_NOTAVAIL, which fi_mr_key returns under \
                FI_MR_ENDPOINT until fi_mr_bind and fi_mr_enable have been called"
                .into(),
            Self::Disabled => format!(
                "Rank {target} had not called fi_mr_bind and fi_mr_enable on the region, as FI_MR_ENDPOINT demands"
            ),
            Self::OtherEndpoint => {
                format!("Rank {target} had bound the region to another endpoint")
            }
            Self::OutOfBounds {
                base: 0,
                is_other_mode: true,
                ..
            } => format!(
                "It gave a virtual address. Without FI_MR_VIRT_ADDR, rank {target}'s region is addressed by offsets from 0"
            ),
            Self::OutOfBounds {
                addr,
                is_other_mode: true,
                ..
            } => format!(
                "It gave the offset {addr}. Under FI_MR_VIRT_ADDR, rank {target}'s region is addressed by its virtual address"
            ),
            Self::OutOfBounds {
                addr,
                len,
                base,
                size,
                ..
            } => match addr.checked_sub(base) {
                Some(offset) => format!(
                    "{len} bytes at offset {offset} pass the end of rank {target}'s region, which has {size}"
                ),
                None => format!("The address lies before the start of rank {target}'s region"),
            },
            Self::Forbidden { missing } => {
                format!("Rank {target} registered the region without {missing}")
            }
            Self::Unmapped => format!("The memory of rank {target}'s region is no longer mapped"),
        }
    }

    /// Closing a region is also how a target revokes a key, which is nobody's mistake.
    pub fn is_mistake(self) -> bool {
        !matches!(self, Self::ClosedKey(_))
    }
}

impl<M: Memory> Fabric<M> {
    /// Keeps with a transfer what is wrong with it now. The target's regions may change before
    /// its initiator is told.
    #[cold]
    pub(super) fn note_access_error(&mut self, tx: Tx) {
        let transfer = &self.transfers[tx];
        let (target, needed) = (transfer.to, transfer.access_needed());
        let error =
            (transfer.remote().iter()).find_map(|span| self.access_error(target, span, needed));
        let more = self.transfers[tx].more.get_or_insert_default();
        more.access_error = Some(error.unwrap_or(AccessError::Unmapped));
    }

    fn access_error(&self, target: Ep, span: &RemoteSpan, needed: Access) -> Option<AccessError> {
        let domain = self.endpoints[target].domain;
        let Some(key) = self.region_by_key.get(&(domain, span.key)) else {
            return Some(match span.key {
                KEY_NOT_AVAILABLE => AccessError::KeyNotAvailable,
                key if self.closed_keys.0.contains(&(domain, key)) => AccessError::ClosedKey(key),
                key => AccessError::UnknownKey(key),
            });
        };
        let region = &self.regions[*key];
        let mode = self.domains[domain].profile.info.mr_mode.spelled_out();
        let other_base = if mode.contains(MrMode::VIRT_ADDR) {
            0
        } else {
            region.address
        };
        if !region.is_enabled {
            Some(AccessError::Disabled)
        } else if !region.is_reached_through(target) {
            Some(AccessError::OtherEndpoint)
        } else if !region.holds(span.addr.wrapping_sub(region.base), span.len) {
            Some(AccessError::OutOfBounds {
                addr: span.addr,
                len: span.len,
                base: region.base,
                size: region.len,
                is_other_mode: region.holds(span.addr.wrapping_sub(other_base), span.len),
            })
        } else {
            let missing = needed - region.access;
            (!missing.is_empty()).then_some(AccessError::Forbidden { missing })
        }
    }
}
