//! Names and address vectors.

use std::collections::BTreeSet;
use std::rc::Rc;

use muslin_transport::Addr;
use rustc_hash::FxHashMap;

use crate::base::{AvKey, DomainKey, Ep, Table};

/// These make an `FI_AV_MAP` address look like the pointer that it is on many providers.
const OPAQUE_BASE: u64 = 0x7a00_0000_0000;
const OPAQUE_STEP: u64 = 64;

/// The two kinds of name that `fi_getname` gives. Each is a prefix and an object's number.
#[derive(Clone, Copy)]
pub enum Name {
    Endpoint,
    Listener,
}

impl Name {
    fn prefix(self) -> &'static [u8; 12] {
        match self {
            Self::Endpoint => b"muslin:ep:\0\0",
            Self::Listener => b"muslin:pep:\0",
        }
    }

    pub fn of(self, number: u32) -> Vec<u8> {
        [self.prefix(), &number.to_le_bytes()[..]].concat()
    }

    /// The number in a name, which may be followed by padding.
    pub fn number_in(self, name: &[u8]) -> Option<u64> {
        Some(u32::from_le_bytes(*name.strip_prefix(self.prefix())?.first_chunk()?).into())
    }
}

/// Endpoints in the order of their addresses. Many address vectors can share one.
#[derive(Clone, Default)]
pub struct Roster {
    endpoints: Vec<Ep>,
    indices: FxHashMap<Ep, u32>,
}

impl Roster {
    pub(crate) fn push(&mut self, ep: Ep) {
        self.indices.insert(ep, self.endpoints.len() as u32);
        self.endpoints.push(ep);
    }

    pub(crate) fn endpoints(&self) -> &[Ep] {
        &self.endpoints
    }
}

pub struct Av {
    pub rank: u32,
    pub is_open: bool,
    pub domain: DomainKey,
    is_opaque: bool,
    /// Shared with other ranks until this one changes it.
    roster: Rc<Roster>,
    removed: BTreeSet<u32>,
    /// `FI_AV_USER_ID`: what completions report as the source, in place of an address.
    user_ids: FxHashMap<Addr, Addr>,
    /// `FI_AV_AUTH_KEY`: the keys that its endpoints hold, each with what a source error reports.
    auth_keys: Vec<(u64, Addr)>,
    /// The key that each address is reached with.
    keys_by_addr: FxHashMap<Addr, u64>,
}

impl Av {
    fn addr(&self, index: u32) -> Addr {
        let index = u64::from(index);
        Addr(if self.is_opaque {
            OPAQUE_BASE + index * OPAQUE_STEP
        } else {
            index
        })
    }

    #[inline]
    fn index(&self, Addr(addr): Addr) -> Option<u32> {
        let index = match self.is_opaque {
            true => {
                addr.checked_sub(OPAQUE_BASE)
                    .filter(|it| it % OPAQUE_STEP == 0)?
                    / OPAQUE_STEP
            }
            false => addr,
        };
        let index = u32::try_from(index).ok()?;
        (self.removed.is_empty() || !self.removed.contains(&index)).then_some(index)
    }

    #[inline]
    pub fn endpoint(&self, addr: Addr) -> Option<Ep> {
        self.roster
            .endpoints
            .get(self.index(addr)? as usize)
            .copied()
    }

    #[inline]
    pub fn addr_of(&self, ep: Ep) -> Option<Addr> {
        let index = self.roster.indices.get(&ep)?;
        (!self.removed.contains(index)).then(|| self.addr(*index))
    }

    /// What a completion reports for a source with this address.
    #[inline]
    pub fn user_id(&self, addr: Addr) -> Addr {
        match self.user_ids.is_empty() {
            true => addr,
            false => self.user_ids.get(&addr).copied().unwrap_or(addr),
        }
    }

    #[inline]
    pub fn auth_keys(&self) -> &[(u64, Addr)] {
        &self.auth_keys
    }

    pub fn auth_key_for(&self, peer: Ep) -> Option<u64> {
        self.keys_by_addr.get(&self.addr_of(peer)?).copied()
    }

    pub fn len(&self) -> usize {
        self.roster.endpoints.len() - self.removed.len()
    }

    pub fn endpoints(&self) -> impl Iterator<Item = Ep> {
        self.roster
            .endpoints
            .iter()
            .copied()
            .filter(|ep| self.addr_of(*ep).is_some())
    }
}

#[derive(Default)]
pub struct AddressVectors {
    avs: Table<AvKey, Av>,
    empty: Rc<Roster>,
}

crate::base::read_by_key!(AddressVectors, avs[AvKey] -> Av);

impl AddressVectors {
    pub fn reserve(&mut self, ranks: usize) {
        self.avs.reserve(ranks);
    }

    pub fn table(&self) -> &Table<AvKey, Av> {
        &self.avs
    }

    pub fn open(&mut self, rank: usize, domain: DomainKey, is_opaque: bool) -> AvKey {
        self.avs.push(Av {
            rank: rank as u32,
            is_open: true,
            domain,
            is_opaque,
            roster: self.empty.clone(),
            removed: BTreeSet::new(),
            user_ids: FxHashMap::default(),
            auth_keys: Vec::new(),
            keys_by_addr: FxHashMap::default(),
        })
    }

    pub fn close(&mut self, key: AvKey) {
        self.avs[key].is_open = false;
    }

    /// An endpoint that is already there keeps its address. The lowest address that was removed is
    /// used again, as `fi_av(3)` says of tables.
    pub fn insert(&mut self, key: AvKey, ep: Ep) -> Addr {
        let av = &mut self.avs[key];
        if let Some(addr) = av.addr_of(ep) {
            return addr;
        }
        let roster = Rc::make_mut(&mut av.roster);
        if let Some(index) = av.removed.pop_first() {
            let former = std::mem::replace(&mut roster.endpoints[index as usize], ep);
            if roster.indices.get(&former) == Some(&index) {
                roster.indices.remove(&former);
            }
            roster.indices.insert(ep, index);
        } else {
            roster.push(ep);
        }
        av.addr(av.roster.indices[&ep])
    }

    /// Fills an address vector that has never held anything, at no cost per name. Returns false for any other.
    pub fn share(&mut self, key: AvKey, roster: &Rc<Roster>) -> bool {
        let av = &mut self.avs[key];
        let is_unused = av.roster.endpoints.is_empty();
        if is_unused {
            av.roster = roster.clone();
        }
        is_unused
    }

    /// Returns the endpoint that had the address.
    pub fn remove(&mut self, key: AvKey, addr: Addr) -> Option<Ep> {
        let av = &mut self.avs[key];
        let ep = av.endpoint(addr)?;
        av.removed.extend(av.index(addr));
        av.user_ids.remove(&addr);
        av.keys_by_addr.remove(&addr);
        Some(ep)
    }

    pub fn set_user_id(&mut self, key: AvKey, addr: Addr, user_id: Addr) {
        self.avs[key].user_ids.insert(addr, user_id);
    }

    /// Adds an authorization key, or gives one that is there another id.
    pub fn put_auth_key(&mut self, key: AvKey, auth_key: u64, id: Addr) {
        let keys = &mut self.avs[key].auth_keys;
        keys.retain(|(known, _)| *known != auth_key);
        keys.push((auth_key, id));
    }

    pub fn set_auth_key(&mut self, key: AvKey, addr: Addr, auth_key: u64) {
        self.avs[key].keys_by_addr.insert(addr, auth_key);
    }

    /// Makes the address of `old` lead to `new`. The messages that `old` sent keep it as their source.
    pub fn redirect(&mut self, key: AvKey, old: Ep, new: Ep) {
        let roster = Rc::make_mut(&mut self.avs[key].roster);
        let index = roster.indices[&old];
        roster.endpoints[index as usize] = new;
        roster.indices.insert(new, index);
    }

    pub fn check(&self) {
        for (_, av) in self.avs.iter() {
            let count = av.roster.endpoints.len() as u32;
            let mut indices = av.removed.iter().chain(av.roster.indices.values());
            assert!(
                indices.all(|index| *index < count),
                "an address lies within its vector"
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_removed_address_is_reused_and_a_shared_roster_is_left_alone() {
        let (mut avs, mut roster) = (AddressVectors::default(), Roster::default());
        [5, 6, 7].into_iter().for_each(|ep| roster.push(Ep(ep)));
        let ([own, other], roster) = (
            [0, 1].map(|rank| avs.open(rank, DomainKey(0), false)),
            Rc::new(roster),
        );
        assert!(avs.share(own, &roster) && avs.share(other, &roster));
        assert_eq!(
            [avs.remove(own, Addr(1)), avs.remove(own, Addr(1))],
            [Some(Ep(6)), None]
        );
        assert_eq!(
            [9, 7, 6].map(|ep| avs.insert(own, Ep(ep))),
            [1, 2, 3].map(Addr)
        );
        avs.check();
        assert_eq!(
            [own, other].map(|av| avs[av].endpoint(Addr(1))),
            [Some(Ep(9)), Some(Ep(6))]
        );
    }
}
