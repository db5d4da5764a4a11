//! Names and address vectors.

use std::collections::BTreeSet;
use std::rc::Rc;

use muslin_models::rules::{AfterBreak, Call, Fact, Facts};
use muslin_transport::{Addr, AvId, AvType, Code, DomainId, Error, Object, Result};
use rustc_hash::FxHashMap;

use super::connection::State;
use super::table::{DomainKey, Ep, LinkKey};
use super::{Fabric, Memory};

const ENDPOINT_PREFIX: &[u8; 12] = b"muslin:ep:\0\0";
pub(super) const LISTENER_PREFIX: &[u8; 12] = b"muslin:pep:\0";
/// Makes an `FI_AV_MAP` address look like the pointer that it often is.
const OPAQUE_BASE: u64 = 0x7a00_0000_0000;
const OPAQUE_STEP: u64 = 64;

/// Endpoints in the order of their addresses. Many address vectors can share one.
#[derive(Clone, Default)]
pub struct Roster {
    endpoints: Vec<Ep>,
    indices: FxHashMap<Ep, u32>,
}

impl Roster {
    fn push(&mut self, ep: Ep) {
        self.indices.insert(ep, self.endpoints.len() as u32);
        self.endpoints.push(ep);
    }
}

pub(super) struct Av {
    pub rank: u32,
    pub is_open: bool,
    pub domain: DomainKey,
    pub bound: u32,
    is_opaque: bool,
    /// Shared with other ranks until this one inserts more.
    roster: Rc<Roster>,
    removed: BTreeSet<u32>,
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
        let index = if self.is_opaque {
            addr.checked_sub(OPAQUE_BASE)
                .filter(|offset| offset % OPAQUE_STEP == 0)?
                / OPAQUE_STEP
        } else {
            addr
        };
        u32::try_from(index)
            .ok()
            .filter(|index| self.removed.is_empty() || !self.removed.contains(index))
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
}

/// The number in a name, which may be followed by padding.
pub(super) fn number_in(name: &[u8], prefix: &[u8]) -> Option<u64> {
    Some(u32::from_le_bytes(*name.strip_prefix(prefix)?.first_chunk()?).into())
}

fn name_of(prefix: &[u8], number: u32) -> Vec<u8> {
    [prefix, &number.to_le_bytes()].concat()
}

pub(super) fn endpoint_name(ep: Ep) -> Vec<u8> {
    name_of(ENDPOINT_PREFIX, ep.0)
}

/// What makes a provider name a source that the address vector does not give.
#[derive(Default)]
pub(super) struct StaleSources {
    /// Under `keeps_removed_source`, the address that each link's owner had for its peer.
    pub removed: FxHashMap<LinkKey, Addr>,
    /// Under `reuses_connections`, the incoming links whose records are free, the latest last.
    pub ended: FxHashMap<Ep, Vec<LinkKey>>,
    /// The link that has taken over each such record.
    reused_by: FxHashMap<LinkKey, LinkKey>,
}

impl StaleSources {
    /// A link of `ep` is up, and takes a record.
    pub fn connect(&mut self, ep: Ep, key: LinkKey) {
        if let Some(free) = self.ended.get_mut(&ep) {
            self.reused_by.extend(free.pop().map(|ended| (ended, key)));
            self.reused_by.remove(&key.reverse());
        }
    }
}

impl<M: Memory> Fabric<M> {
    /// `fi_getname`: 16 bytes.
    pub fn name(&self, rank: usize, object: Object) -> Result<Vec<u8>> {
        const CALL: &str = "fi_getname";
        match object {
            Object::Endpoint(id) => Ok(endpoint_name(self.find_endpoint(rank, id, CALL)?)),
            Object::Listener(id) => Ok(name_of(
                LISTENER_PREFIX,
                self.find_listener(rank, id, CALL)?.0,
            )),
            _ => Err(Error::refused(
                CALL,
                Code::EINVAL,
                "only endpoints and listeners have names",
            )),
        }
    }

    fn endpoint_named(&self, name: &[u8]) -> Result<Ep> {
        let found = number_in(name, ENDPOINT_PREFIX).and_then(|number| self.endpoints.find(number));
        let unknown = || {
            Error::refused(
                "fi_av_insert",
                Code::EINVAL,
                "no endpoint ever had this name",
            )
        };
        Ok(found.ok_or_else(unknown)?.0)
    }

    /// `fi_av_open`, for `count` addresses. Without a type it takes the domain's, or else is a table.
    pub fn open_av(
        &mut self,
        rank: usize,
        domain: DomainId,
        kind: Option<AvType>,
        count: usize,
    ) -> Result<AvId> {
        const CALL: &str = "fi_av_open";
        let call = self.domain_call(self.find_domain(rank, domain, CALL)?, Call::OpenAv, CALL);
        self.rule_on(&call.with_size(count as u64))?;
        let domain = self.adopt(rank, domain, CALL)?;
        let profile = &self.domains[domain].profile;
        let av = Av {
            rank: rank as u32,
            is_open: true,
            domain,
            bound: 0,
            is_opaque: profile.settings.opaque_addresses
                && kind.or(profile.info.av_type) == Some(AvType::Map),
            roster: Rc::default(),
            removed: BTreeSet::new(),
        };
        Ok(AvId(self.avs.insert(av).0.into()))
    }

    /// `fi_av_insert`. A name that is already there keeps its address, and the lowest address that
    /// was removed is used again, as `fi_av(3)` says of tables.
    pub fn av_insert(&mut self, rank: usize, av: AvId, name: &[u8]) -> Result<Addr> {
        let (key, ep) = (
            self.find_av(rank, av, "fi_av_insert")?,
            self.endpoint_named(name)?,
        );
        let av = &self.avs[key];
        let mut call = self.domain_call(av.domain, Call::AvInsert, "fi_av_insert");
        call.situation.outstanding = (av.roster.endpoints.len() - av.removed.len()) as u64;
        self.rule_on(&call.with(Fact::Duplicate, av.addr_of(ep).is_some()))?;
        self.advance_setup(rank);
        let av = &mut self.avs[key];
        if let Some(addr) = av.addr_of(ep) {
            return Ok(addr);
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
        Ok(av.addr(av.roster.indices[&ep]))
    }

    /// Resolves many names once, for [`Self::av_insert_roster`].
    pub fn roster<'a>(&self, names: impl Iterator<Item = &'a [u8]>) -> Result<Rc<Roster>> {
        let mut roster = Roster::default();
        for name in names {
            roster.push(self.endpoint_named(name)?);
        }
        Ok(Rc::new(roster))
    }

    /// Inserts a whole roster. An empty address vector shares it, at no cost per name.
    pub fn av_insert_roster(&mut self, rank: usize, av: AvId, roster: &Rc<Roster>) -> Result {
        let key = self.find_av(rank, av, "fi_av_insert")?;
        let call = self.domain_call(self.avs[key].domain, Call::AvInsert, "fi_av_insert");
        if self.avs[key].roster.endpoints.is_empty() && !call.has_rules() {
            self.avs[key].roster = roster.clone();
            return Ok(());
        }
        let mut names = roster.endpoints.iter().map(|ep| endpoint_name(*ep));
        names.try_for_each(|name| self.av_insert(rank, av, &name).map(drop))
    }

    /// A new endpoint has taken the address of a closed one, as a server that restarts on its port
    /// does. Every entry for the old name now leads to it.
    pub fn take_over_name(&mut self, old: &[u8], new: &[u8]) {
        let (Ok(old), Ok(new)) = (self.endpoint_named(old), self.endpoint_named(new)) else {
            return;
        };
        let holders = self
            .avs
            .iter()
            .filter(|(_, av)| av.is_open && av.addr_of(old).is_some());
        for key in holders.map(|(key, _)| key).collect::<Vec<_>>() {
            let roster = Rc::make_mut(&mut self.avs[key].roster);
            // The old name keeps its address too, for the messages that it sent.
            let index = roster.indices[&old];
            roster.endpoints[index as usize] = new;
            roster.indices.insert(new, index);
            for ep in self.domains[self.avs[key].domain].endpoints.clone() {
                if self.endpoints[ep].av == Some(key) {
                    self.redirect(ep, old, new);
                }
            }
        }
    }

    fn redirect(&mut self, ep: Ep, old: Ep, new: Ep) {
        let endpoint = &mut self.endpoints[ep];
        endpoint.last_route = None;
        for (_, rx) in endpoint.posted.iter().flat_map(|queue| queue.iter()) {
            let source = &mut self.receives[rx].source;
            *source = source.map(|it| if it == old { new } else { it });
        }
        let is_up =
            |link: &LinkKey| self.links[*link].to == old && self.links[*link].state == State::Up;
        if endpoint.profile.settings.after_break == AfterBreak::Unnoticed
            && endpoint.links.iter().any(is_up)
        {
            let link = self.link(ep, new);
            self.links[link].facts = self.links[link].facts.with(Fact::Restarted, true);
        }
        self.end_watches(ep);
        self.wake(self.rank_of(ep));
    }

    /// `fi_av_lookup`
    pub fn av_lookup(&self, rank: usize, av: AvId, addr: Addr) -> Result<Vec<u8>> {
        let ep = self.avs[self.find_av(rank, av, "fi_av_lookup")?].endpoint(addr);
        Ok(endpoint_name(
            ep.ok_or_else(|| unknown_address("fi_av_lookup", addr))?,
        ))
    }

    /// `fi_av_remove`
    pub fn av_remove(&mut self, rank: usize, av: AvId, addr: Addr) -> Result {
        let key = self.find_av(rank, av, "fi_av_remove")?;
        let call = self.domain_call(self.avs[key].domain, Call::AvRemove, "fi_av_remove");
        if self.rule_on(&call)?.dropped_by.is_some() {
            return Ok(());
        }
        let av = &mut self.avs[key];
        let peer = av.endpoint(addr);
        let index = peer.and(av.index(addr));
        av.removed
            .insert(index.ok_or_else(|| unknown_address("fi_av_remove", addr))?);
        for ep in self.domains[av.domain].endpoints.clone() {
            self.endpoints[ep].last_route = None;
            self.end_watches(ep);
            if let Some(peer) = peer.filter(|_| self.endpoints[ep].av == Some(key)) {
                self.check_nothing_goes_to(ep, peer);
                self.part_from(ep, peer, addr);
            }
        }
        Ok(())
    }

    /// What removing `addr`, which named `peer`, does to the endpoint's link with it.
    fn part_from(&mut self, ep: Ep, peer: Ep, addr: Addr) {
        let endpoint = &self.endpoints[ep];
        let mut links = endpoint.links.iter().copied();
        let Some(key) = links.find(|link| self.links[*link].to == peer) else {
            return;
        };
        let settings = &endpoint.profile.settings;
        if settings.remove_undoes_handshake {
            for key in [key, key.reverse()] {
                let link = &mut self.links[key];
                (link.state, link.facts) = (State::Idle, link.facts.without(Fact::Accepted));
            }
        }
        let is_in_use =
            self.links[key].state == State::Up || self.links[key.reverse()].unexpected > 0;
        if settings.keeps_removed_source && is_in_use {
            self.stale_sources.removed.insert(key, addr);
        }
    }

    /// The endpoint that `ep` knows by this address.
    #[inline]
    pub(super) fn peer_at(&self, ep: Ep, addr: Addr, call: &'static str) -> Result<Ep> {
        let peer = self.endpoints[ep]
            .av
            .and_then(|av| self.avs[av].endpoint(addr));
        peer.ok_or_else(|| unknown_address(call, addr))
    }

    /// The facts of the nearest endpoint of another domain that has closed, and is in `ep`'s address vector.
    pub(super) fn closed_peer_facts(&self, ep: Ep) -> Facts {
        let Some(av) = self.endpoints[ep].av.map(|av| &self.avs[av]) else {
            return Facts::default();
        };
        let closed = (av.roster.endpoints.iter())
            .filter(|it| !self.endpoints[**it].is_open && av.addr_of(**it).is_some());
        let domain = self.endpoints[ep].domain;
        let closed = closed.filter(|it| self.endpoints[**it].domain != domain);
        let facts = closed.map(|it| self.nearness(ep, self.rank_of(*it)).with(Fact::Dead, true));
        facts.fold(Facts::default(), Facts::union)
    }

    /// The source that the target of a link gives to what arrives on it.
    #[inline]
    pub(super) fn source_on(&self, key: LinkKey) -> Option<Addr> {
        let StaleSources {
            reused_by, removed, ..
        } = &self.stale_sources;
        let key = reused_by.get(&key).copied().unwrap_or(key.reverse());
        let answer = &self.links[key];
        (self.addr_of(answer.from, answer.to)).or_else(|| removed.get(&key).copied())
    }

    /// The address by which `ep` knows a peer.
    #[inline]
    pub(super) fn addr_of(&self, ep: Ep, peer: Ep) -> Option<Addr> {
        self.avs[self.endpoints[ep].av?].addr_of(peer)
    }
}

#[cold]
fn unknown_address(call: &'static str, addr: Addr) -> Error {
    Error::refused(
        call,
        Code::EINVAL,
        format!("address {addr} is not in the address vector"),
    )
}
