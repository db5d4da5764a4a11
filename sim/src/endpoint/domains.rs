//! Domains, and the objects that each has open.

use std::rc::Rc;

use smallvec::SmallVec;

use crate::base::{AvKey, CounterKey, CqKey, DomainKey, Ep, Table, grown};
use crate::policy::Profile;

pub type EndpointList = SmallVec<[Ep; 2]>;

pub struct Domain {
    pub rank: u32,
    /// The job's number for its NIC.
    pub nic: u32,
    pub is_open: bool,
    pub profile: Rc<Profile>,
    /// Its open endpoints.
    pub endpoints: EndpointList,
    /// Whether one of its rendezvous sends has ended without its data being fetched.
    pub has_unfetched: bool,
    /// Whether a rule has refused to close it.
    pub was_refused: bool,
    /// Its open objects, other than endpoints and regions.
    pub children: SmallVec<[Child; 3]>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Child {
    Av(AvKey),
    Cq(CqKey),
    Counter(CounterKey),
}

#[derive(Default)]
pub struct Domains {
    domains: Table<DomainKey, Domain>,
    open_by_rank: Vec<u32>,
}

crate::base::read_by_key!(Domains, domains[DomainKey] -> Domain);

impl Domains {
    pub fn reserve(&mut self, ranks: usize) {
        self.domains.reserve(ranks);
        self.open_by_rank.reserve_exact(ranks);
    }

    pub fn table(&self) -> &Table<DomainKey, Domain> {
        &self.domains
    }

    pub fn open_count(&self, rank: usize) -> u64 {
        self.open_by_rank
            .get(rank)
            .map_or(0, |count| (*count).into())
    }

    pub fn open(&mut self, (rank, nic): (usize, u32), profile: Rc<Profile>) -> DomainKey {
        *grown(&mut self.open_by_rank, rank) += 1;
        self.domains.push(Domain {
            rank: rank as u32,
            nic,
            is_open: true,
            profile,
            endpoints: EndpointList::new(),
            has_unfetched: false,
            was_refused: false,
            children: SmallVec::new(),
        })
    }

    pub fn close(&mut self, key: DomainKey) {
        self.domains[key].is_open = false;
        self.open_by_rank[self.domains[key].rank as usize] -= 1;
    }

    pub fn add_child(&mut self, key: DomainKey, child: Child) {
        self.domains[key].children.push(child);
    }

    pub fn remove_child(&mut self, key: DomainKey, child: Child) {
        self.domains[key].children.retain(|other| *other != child);
    }

    pub fn add_endpoint(&mut self, key: DomainKey, ep: Ep) {
        self.domains[key].endpoints.push(ep);
    }

    pub fn remove_endpoint(&mut self, key: DomainKey, ep: Ep) {
        self.domains[key].endpoints.retain(|other| *other != ep);
    }

    pub fn note_unfetched(&mut self, key: DomainKey) {
        self.domains[key].has_unfetched = true;
    }

    pub fn note_refused_close(&mut self, key: DomainKey) {
        self.domains[key].was_refused = true;
    }

    pub fn check(&self) {
        let mut open = vec![0; self.open_by_rank.len()];
        for (_, it) in self.domains.iter() {
            open[it.rank as usize] += u32::from(it.is_open);
            assert!(
                it.is_open || (it.endpoints.is_empty() && it.children.is_empty()),
                "a domain closes last"
            );
        }
        assert_eq!(open, self.open_by_rank, "a rank's open domains are counted");
    }
}
