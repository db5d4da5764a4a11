//! Closing.

use muslin_models::rules::{Call, Death, Fact, Facts};
use muslin_transport::{Code, Error, Object, Result};

use super::objects::Domain;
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
            return Err(self.die(rank, Some(rule), Death::Abort, CALL, self.place));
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
                let (domain, is_bound) = (self.avs[key].domain, self.avs[key].bound > 0);
                self.admit_close(Call::CloseAv, domain, None, is_bound)?;
                self.avs[key].is_open = false;
                domain
            }
            Object::Counter(id) => {
                let key = self.find_counter(rank, id, CALL)?;
                let (domain, user) = (self.counters[key].domain, self.counters[key].bound.first());
                self.admit_close(Call::CloseCounter, domain, user.copied(), user.is_some())?;
                self.counters[key].is_open = false;
                domain
            }
            Object::Region(id) => self.close_region(id, self.find_region(rank, id, CALL)?)?,
            Object::Cq(id) => self.close_cq(self.find_cq(rank, id, CALL)?)?,
            Object::Endpoint(id) => {
                let ep = self.find_endpoint(rank, id, CALL)?;
                self.call_goes_ahead(ep, Call::CloseEndpoint, CALL, Facts::default())?;
                if self.endpoints[ep].relinking.is_some() {
                    let origin = self.calling(ep, CALL, self.place, None);
                    self.walk_to_end(&origin);
                }
                // Muslin's own handles let a region outlive its endpoint.
                if self.place.is_raw() {
                    self.check_no_region_is_bound(ep)?;
                }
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
        self.ranks[rank].has_ended = true;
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

    /// Runs the rules on closing an object that endpoints are bound to, of which `user` is one.
    fn admit_close(
        &mut self,
        call: Call,
        domain: DomainKey,
        user: Option<Ep>,
        is_bound: bool,
    ) -> Result {
        let call = match user {
            Some(ep) => self.endpoint_call(ep, call, CALL),
            None => self.domain_call(domain, call, CALL),
        };
        let Domain {
            has_unfetched,
            was_refused,
            ..
        } = self.domains[domain];
        let call = call
            .with(Fact::Unfetched, has_unfetched)
            .with(Fact::Retried, was_refused);
        self.rule_on(&call.with(Fact::InUse, is_bound))?;
        unless_busy(is_bound, "an endpoint is still open and depends on it")
    }

    fn close_domain(&mut self, domain: DomainKey) -> Result {
        let user = self.domains[domain].endpoints.first().copied();
        let admitted = self.admit_close(Call::CloseDomain, domain, user, user.is_some());
        self.domains[domain].was_refused |= admitted.is_err() && user.is_none();
        admitted?;
        let domain = &mut self.domains[domain];
        unless_busy(
            domain.open_children > 0,
            "objects of the domain are still open",
        )?;
        domain.is_open = false;
        self.ranks[domain.rank as usize].open_domains -= 1;
        Ok(())
    }

    fn close_cq(&mut self, cq: CqKey) -> Result<DomainKey> {
        let user = self.cqs[cq].bound.first().copied();
        self.admit_close(Call::CloseCq, self.cqs[cq].domain, user, user.is_some())?;
        let unread = self.unread_errors(cq);
        self.findings.extend(unread);
        self.cqs[cq].is_open = false;
        self.cqs[cq].entries = Default::default();
        Ok(self.cqs[cq].domain)
    }

    /// As `fi_endpoint(3)` says, unfinished operations are discarded without an entry.
    fn close_endpoint(&mut self, ep: Ep) -> DomainKey {
        let endpoint = &self.endpoints[ep];
        for (_, rx) in endpoint.posted.iter().flat_map(|queue| queue.iter()) {
            self.receives[rx].facts = self.receives[rx].facts.with(Fact::Closing, true);
        }
        if self.endpoints[ep].profile.settings.close_cancels {
            self.cancel_receives(ep);
        }
        if self.endpoints[ep].profile.settings.close_cancels_transfers {
            for link in self.endpoints[ep].links.clone() {
                self.cancel_transfers(link);
            }
        }
        self.endpoints[ep].is_open = false;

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
        if self.endpoints[ep].profile.settings.inbox_holds_unexpected {
            self.unblock_senders(ep);
        }
        for tx in messages {
            self.links[self.transfers[tx].link].unexpected -= 1;
            self.release(tx);
        }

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
        self.run_follow_ups();
        domain
    }
}
