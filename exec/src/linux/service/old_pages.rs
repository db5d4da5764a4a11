//! Pages that a process has lost and that its NIC still has pinned.
//!
//! A *view* is a process's memory with such pages laid over it. Its number stands in the bits of an
//! address that no process uses.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use crate::linux::os::{self, Pid};

const PAGE: u64 = 4096;
const VIEW_SHIFT: u32 = 48;
/// 256 MiB. The NIC sees any further pages as their process does.
const MOST_PAGES: usize = 1 << 16;

struct Page {
    bytes: Vec<u8>,
    /// Whether the process still has it too, until it changes it.
    is_shared: bool,
}

#[derive(Default)]
pub struct OldPages {
    /// Each view's pages, by address. A number is never reused, since operations may outlive a view.
    views: Vec<BTreeMap<u64, Page>>,
    count: usize,
}

/// Splits some bytes at the ends of pages. Each part is an address and a range of offsets.
fn parts(address: u64, len: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let (at, start) = (address.wrapping_add(done as u64), done);
        done += (len - done).min((PAGE - at % PAGE) as usize);
        (start < len).then_some((at, start..done))
    })
}

fn read_page(pid: Pid, address: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; PAGE as usize];
    os::read_memory(pid, address, &mut bytes).ok()?;
    Some(bytes)
}

impl Page {
    fn is_lost(&mut self, pid: Pid, address: u64) -> bool {
        self.is_shared = self.is_shared && read_page(pid, address).as_ref() == Some(&self.bytes);
        !self.is_shared
    }
}

impl OldPages {
    fn index_of(&self, address: u64) -> Option<usize> {
        let index = ((address >> VIEW_SHIFT) as usize).checked_sub(1);
        index.filter(|index| *index < self.views.len())
    }

    pub fn own_address(&self, address: u64) -> u64 {
        match self.index_of(address) {
            Some(_) => address & ((1 << VIEW_SHIFT) - 1),
            None => address,
        }
    }

    pub fn keep(
        &mut self,
        pid: Pid,
        view: Option<u64>,
        range: Range<u64>,
        is_shared: bool,
    ) -> Option<u64> {
        let index = view
            .and_then(|it| self.index_of(it))
            .unwrap_or(self.views.len());
        let view = u64::from(u16::try_from(index + 1).ok()?) << VIEW_SHIFT;
        if index == self.views.len() {
            self.views.push(BTreeMap::new());
        }
        for address in range.step_by(PAGE as usize).take(MOST_PAGES - self.count) {
            if let Some(page) = self.views[index].get_mut(&address) {
                page.is_shared = !page.is_lost(pid, address) && is_shared;
            } else if let Some(bytes) = read_page(pid, address) {
                self.views[index].insert(address, Page { bytes, is_shared });
                self.count += 1;
            }
        }
        Some(view)
    }

    pub fn has_lost(&mut self, pid: Pid, view: u64, bytes: Range<u64>) -> bool {
        self.index_of(view)
            .filter(|_| !bytes.is_empty())
            .is_some_and(|index| {
                let mut pages = self.views[index].range_mut(bytes.start / PAGE * PAGE..bytes.end);
                pages.any(|(address, page)| page.is_lost(pid, *address))
            })
    }

    pub fn forget(&mut self, view: u64) {
        if let Some(index) = self.index_of(view) {
            self.count -= std::mem::take(&mut self.views[index]).len();
        }
    }

    /// The kept bytes from an address to the end of their page, and whether the process has lost them.
    fn kept(&mut self, pid: Pid, index: usize, address: u64) -> Option<(&mut [u8], bool)> {
        let start = address / PAGE * PAGE;
        let page = self.views[index].get_mut(&start)?;
        let is_lost = page.is_lost(pid, start);
        Some((&mut page.bytes[(address - start) as usize..], is_lost))
    }

    pub fn read(&mut self, pid: Pid, address: u64, into: &mut [u8]) -> io::Result<()> {
        let Some(index) = self.index_of(address) else {
            return os::read_memory(pid, address, into);
        };
        for (at, part) in parts(self.own_address(address), into.len()) {
            match self.kept(pid, index, at) {
                Some((kept, _)) => into[part.clone()].copy_from_slice(&kept[..part.len()]),
                None => os::read_memory(pid, at, &mut into[part])?,
            }
        }
        Ok(())
    }

    pub fn write(&mut self, pid: Pid, address: u64, from: &[u8]) -> io::Result<()> {
        let Some(index) = self.index_of(address) else {
            return os::write_memory(pid, address, from);
        };
        for (at, part) in parts(self.own_address(address), from.len()) {
            let (from, kept) = (&from[part], self.kept(pid, index, at));
            let is_lost = kept.as_ref().is_some_and(|(_, is_lost)| *is_lost);
            if let Some((kept, _)) = kept {
                kept[..from.len()].copy_from_slice(from);
            }
            if !is_lost {
                os::write_memory(pid, at, from)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_are_split_where_pages_end() {
        assert_eq!(
            Vec::from_iter(parts(PAGE - 2, PAGE as usize + 3)),
            [(PAGE - 2, 0..2), (PAGE, 2..4098), (2 * PAGE, 4098..4099)]
        );
        assert_eq!(parts(7, 0).count(), 0);
    }
}
