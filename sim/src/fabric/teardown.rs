//! Closing.

use muslin_models::rules::{Call, Death, Fact, Facts};
use muslin_transport::{Code, Error, Object, Result};

use super::table::{CqKey, DomainKey, Ep};
use super::{Fabric, Memory};

const CALL: &str = "fi_close";

fn unless_busy(is_busy: bool, why: &str) -> Result {
    if is_busy {
        Err(Error::refused(CALL, Code::EBUSY, why))
    } else {
        Ok(())
    }
}

impl<M: Memory> Fabric<M> {
    /// `fi_close`
    pub fn close(&mut self, rank: usize, object: Object) -> Result {
        self.enter(rank);
        if let Some(rule) = self.ranks[rank].doom.take() {
            return Err(self.die(rank, Some(rule), Death::Abort, CALL, super::Place::Unknown));
        }
        let parent = match object {
            Object::Domain(id) => return self.close_domain(self.find_domain(rank, id, CALL)?),
            Object::Listener(id) => {
                self.close_listener(self.find_listener(rank, id, CALL)?);
                return Ok(());
            }
            Object::Eq(id) => {
                let key = self.find_eq(rank, id, CALL)?;
                let eq = &mut self.eqs[key];
                unless_busy(
                    !eq.bound.is_empty() || eq.listeners > 0,
                    "an endpoint is bound to it",
                )?;
                eq.is_open = false;
                return Ok(());
            }
            Object::Av(id) => {
                let key = self.find_av(rank, id, CALL)?;
                let av = &mut self.avs[key];
                unless_busy(av.bound > 0, "an endpoint is bound to it")?;
                av.is_open = false;
                av.domain
            }
            Object::Counter(id) => {
                let key = self.find_counter(rank, id, CALL)?;
                let counter = &mut self.counters[key];
                unless_busy(!counter.bound.is_empty(), "an endpoint is bound to it")?;
                counter.is_open = false;
                counter.domain
            }
            Object::Region(id) => {
                let key = self.find_region(rank, id, CALL)?;
                let region = &mut self.regions[key];
                region.is_open = false;
                let (domain, remote_key) = (region.domain, region.key);
                self.region_by_key.remove(&(domain, remote_key));
                self.note_closed_key(domain, remote_key);
                self.regions.recycle(key);
                domain
            }
            Object::Cq(id) => self.close_cq(self.find_cq(rank, id, CALL)?)?,
            Object::Endpoint(id) => {
                let ep = self.find_endpoint(rank, id, CALL)?;
                self.call_goes_ahead(ep, Call::CloseEndpoint, CALL, Facts::default())?;
                self.close_endpoint(ep)
            }
            _ => return Err(Error::call(CALL, Code::ENOSYS)),
        };
        self.domains[parent].open_children -= 1;
        self.advance(rank);
        Ok(())
    }

    /// A process has ended: closes the endpoints and listeners that it left open.
    pub fn end_rank(&mut self, rank: usize) {
        self.enter(rank);
        let is_left = |is_open: bool, owner: u32| is_open && owner as usize == rank;
        let endpoints = self
            .endpoints
            .iter()
            .filter(|(_, it)| is_left(it.is_open, it.rank));
        for ep in endpoints.map(|(ep, _)| ep).collect::<Vec<_>>() {
            self.close_endpoint(ep);
        }
        let listeners = self
            .listeners
            .iter()
            .filter(|(_, it)| is_left(it.is_open, it.rank));
        for listener in listeners.map(|(listener, _)| listener).collect::<Vec<_>>() {
            self.close_listener(listener);
        }
    }

    fn close_domain(&mut self, domain: DomainKey) -> Result {
        if let Some(&ep) = self.domains[domain].endpoints.first() {
            self.call_goes_ahead(
                ep,
                Call::CloseDomain,
                CALL,
                Facts::default().with(Fact::InUse, true),
            )?;
        }
        unless_busy(
            self.domains[domain].open_children > 0,
            "objects of the domain are still open",
        )?;
        self.domains[domain].is_open = false;
        Ok(())
    }

    fn close_cq(&mut self, cq: CqKey) -> Result<DomainKey> {
        if let Some(&ep) = self.cqs[cq].bound.first() {
            self.call_goes_ahead(
                ep,
                Call::CloseCq,
                CALL,
                Facts::default().with(Fact::InUse, true),
            )?;
        }
        unless_busy(!self.cqs[cq].bound.is_empty(), "an endpoint is bound to it")?;
        let unread = self.unread_errors(cq);
        self.findings.extend(unread);
        self.cqs[cq].is_open = false;
        self.cqs[cq].entries = Default::default();
        Ok(self.cqs[cq].domain)
    }

    /// As `fi_endpoint(3)` says, unfinished operations are discarded without an entry.
    fn close_endpoint(&mut self, ep: Ep) -> DomainKey {
        if self.endpoints[ep].profile.settings.close_cancels {
            self.cancel_receives(ep);
        }
        self.endpoints[ep].is_open = false;
        self.endpoints[ep].receipts = Default::default();
        let links = self.endpoints[ep].links.clone();
        for link in &links {
            let facts = &mut self.links[link.reverse()].facts;
            *facts = facts.with(Fact::Dead, true);
        }
        for link in links {
            self.break_link(link, None, false);
        }
        while let Some(packet) = self.endpoints[ep].inbox.pop_front() {
            self.discard(packet);
        }
        self.cancel_receives(ep);
        let endpoint = &mut self.endpoints[ep];
        let mut messages: Vec<_> = endpoint.claimed.drain(..).map(|(_, tx)| tx).collect();
        for queue in std::mem::take(&mut endpoint.unexpected) {
            messages.extend(queue.iter().map(|(_, tx)| tx));
        }
        messages.into_iter().for_each(|tx| self.release(tx));

        let endpoint = &self.endpoints[ep];
        let others = |other: &mut Ep| *other != ep;
        endpoint
            .cqs
            .iter()
            .flatten()
            .for_each(|cq| self.cqs[*cq].bound.retain(others));
        endpoint
            .counters
            .iter()
            .for_each(|(_, counter)| self.counters[*counter].bound.retain(others));
        endpoint
            .eq
            .iter()
            .for_each(|eq| self.eqs[*eq].bound.retain(others));
        endpoint.av.iter().for_each(|av| self.avs[*av].bound -= 1);
        let (domain, cqs) = (endpoint.domain, endpoint.cqs);
        self.domains[domain].endpoints.retain(others);
        cqs.into_iter().flatten().for_each(|cq| self.rewire(cq));
        domain
    }
}
