//! Posting a send, write, read or atomic.

mod faults;

use muslin_models::rules::{Connect, Fact, Facts, Kill, Level, Payload, Protocol, RuleId, Status};
use muslin_transport::{Addr, Code, EndpointId, Error, Flags, OpKind, Result};
use smallvec::SmallVec;

use super::connection::State;
use super::incidents::Effect;
use super::ledger::{Origin, Post, Transfer};
use super::memory::{copy_of, total_len};
use super::objects::Endpoint;
use super::table::{Ep, LinkKey, Tx};
use super::{Fabric, Memory};

/// What the rules have decided for a post, beyond what they wrote into its transfer.
#[derive(Clone, Copy, Default)]
pub(super) struct Decisions {
    pub end: Option<(End, Option<RuleId>)>,
    pub payload: Option<Payload>,
    pub exclusive: Option<RuleId>,
    pub kill: Option<(Kill, RuleId)>,
    pub extra: Option<(Status, RuleId)>,
    pub is_unchecked: bool,
}

/// What the rules did to a post, which counts only if it is accepted.
pub(super) type Quirks = SmallVec<[(Effect, RuleId); 4]>;

/// The ways in which an accepted post never reaches the wire.
#[derive(Clone, Copy)]
pub(super) enum End {
    Fail(Code),
    Lose(Effect),
}

impl Transfer {
    #[inline(never)]
    fn aim_as(&mut self, post: &Post) {
        let more = self.more.get_or_insert_default();
        more.remote.extend_from_slice(post.remote);
        if let Some(atomic) = post.atomic {
            more.atomic = Some((atomic.op, atomic.datatype));
            more.result.extend_from_slice(atomic.result);
        }
    }

    #[inline]
    pub(super) fn bytes_on_wire(&self) -> usize {
        if self.protocol == Protocol::Eager && self.kind != OpKind::Read {
            self.size
        } else {
            0
        }
    }
}

impl Endpoint {
    /// The flags of a transfer, and the facts that do not depend on its peer.
    #[inline(always)]
    pub(super) fn describe(
        &self,
        kind: OpKind,
        given: Option<Flags>,
        (is_tagged, has_data, is_inject): (bool, bool, bool),
        size: usize,
    ) -> (Flags, Facts) {
        let info = &self.profile.info;
        let has_default_flags = given.is_none() && !is_inject;
        let given = match is_inject {
            true => Flags::INJECT,
            false => given.unwrap_or(info.tx_flags),
        };
        let mut flags = given | kind.completion_flags(is_tagged);
        flags.set(Flags::REMOTE_CQ_DATA, has_data);
        let is_counted = self.counted.intersects(flags);
        if is_inject && is_counted {
            // An inject frees its buffer at once, and its counter still waits for the default level.
            flags |= info.tx_flags & (Flags::TRANSMIT_COMPLETE | Flags::DELIVERY_COMPLETE);
        }
        let is_injectable = size <= info.inject_size;
        let facts = (self.facts.with(Fact::Inject, is_inject))
            .with(Fact::DefaultFlags, has_default_flags)
            .with(Fact::Selective, self.is_selective[0])
            .with(Fact::Counted, is_counted)
            .with(Fact::Injectable, is_injectable)
            .with(
                Fact::Oversize,
                flags.contains(Flags::INJECT) && !is_injectable,
            )
            .with(Fact::QueueFull, self.transmitting >= self.profile.tx_limit);
        (flags, facts)
    }
}

impl<M: Memory> Fabric<M> {
    /// Any call that starts a transfer.
    #[inline(always)]
    pub fn post(&mut self, rank: usize, endpoint: EndpointId, post: &Post) -> Result {
        let ep = self.find_endpoint(rank, endpoint, post.call)?;
        if !self.endpoints[ep].facts.has(Fact::Enabled) {
            let why = "the endpoint is not enabled";
            return Err(Error::refused(post.call, Code::EOPBADSTATE, why));
        }
        let origin = self.calling(ep, post.call, post.place, post.context);
        self.enter(rank);
        let is_struck = self
            .may_refuse_by_fault()
            .then(|| self.refuse_by_fault(&origin, post));
        let mut result = is_struck.unwrap_or(Ok(()));
        if result.is_ok() {
            result = self.check_and_post(&origin, post);
            let is_again = result.as_ref().is_err_and(Error::is_again);
            if is_again && self.endpoints[ep].profile.settings.progress_on_again {
                self.progress(ep);
            }
        }
        if self.endpoints[ep].profile.settings.defers_more {
            self.batch(&origin, post, result.is_ok());
        }
        self.run_follow_ups();
        if let Err(error) = result {
            if !error.is_again() && post.kind != OpKind::Recv {
                let route = self.endpoints[ep]
                    .last_route
                    .filter(|(to, _)| *to == post.peer);
                self.failed_calls
                    .expect(None, route.map(|(_, link)| self.links[link].to));
            }
            return Err(error);
        }
        self.ranks[rank].operations += 1;
        if !post.flags.is_some_and(|flags| flags.contains(Flags::PEEK)) {
            self.advance(rank);
            if self.notes_steps() {
                self.note_step(&origin, post);
            }
        }
        (self.endpoints[ep].last_refusal)
            .take_if(|last| last.origin.call == post.call && last.origin.place == post.place);
        Ok(())
    }

    #[inline(always)]
    fn check_and_post(&mut self, origin: &Origin, post: &Post) -> Result {
        let is_flawed = self.endpoints[origin.ep].profile.demands_descriptors
            && self.check_descriptors(origin, post)?;
        // The post takes its facts from its endpoint.
        let endpoint = &mut self.endpoints[origin.ep];
        endpoint.facts = endpoint.facts.with(Fact::BadDescriptor, is_flawed);
        let result = match post.kind {
            OpKind::Recv => self.post_receive(origin, post),
            _ => self.post_transfer(origin, post),
        };
        let endpoint = &mut self.endpoints[origin.ep];
        endpoint.facts = endpoint.facts.without(Fact::BadDescriptor);
        result
    }

    fn post_transfer(&mut self, origin: &Origin, post: &Post) -> Result {
        let link = self.route(origin.ep, post.peer, post.call)?;
        let tx = self.draft(origin, link, post);
        let (it, profile) = (&self.transfers[tx], &self.endpoints[origin.ep].profile);
        let sieve = profile.at_post(it.kind);
        if !sieve.sift(it.facts, it.flags, it.size as u64).is_empty()
            || profile.rules.asks_for_strangers()
            || self.may_strike_transfers()
        {
            return self.post_under_rules(tx, post);
        }
        let mut decisions = Decisions::default();
        (self.admit(tx, post, &mut decisions)).inspect_err(|_| self.release(tx))?;
        self.commit(tx, post, &decisions);
        Ok(())
    }

    /// The same last steps, with the rules and the faults before and between them.
    #[inline(never)]
    fn post_under_rules(&mut self, tx: Tx, post: &Post) -> Result {
        let (mut decisions, mut quirks) = (Decisions::default(), Quirks::new());
        let ruling = self.apply_post_rules(tx, &mut decisions, &mut quirks);
        let is_refused_by_rule = ruling.is_err();
        let verdict = ruling.and_then(|()| self.admit(tx, post, &mut decisions));
        if let Some((status, rule)) = decisions
            .extra
            .filter(|_| is_refused_by_rule || verdict.is_ok())
        {
            self.write_extra(tx, status, rule);
        }
        verdict.inspect_err(|_| self.release(tx))?;
        for &(effect, rule) in &quirks {
            self.record_on(tx, effect, Some(rule));
        }
        if self.may_strike_transfers() {
            self.strike_transfer(tx, &mut decisions);
        }
        self.commit(tx, post, &decisions);
        Ok(())
    }

    /// The link by which an endpoint reaches a peer.
    #[inline(always)]
    pub(super) fn route(&mut self, ep: Ep, peer: Addr, call: &'static str) -> Result<LinkKey> {
        match self.endpoints[ep].last_route {
            Some((last, link)) if last == peer => Ok(link),
            _ => self.find_route(ep, peer, call),
        }
    }

    #[inline(never)]
    fn find_route(&mut self, ep: Ep, peer: Addr, call: &'static str) -> Result<LinkKey> {
        let endpoint = &self.endpoints[ep];
        let link = if endpoint.facts.has(Fact::Msg) {
            let why = "the endpoint is not connected yet";
            let unconnected = || Error::refused(call, Code::ENOTCONN, why);
            endpoint.links.first().copied().ok_or_else(unconnected)?
        } else {
            self.link(ep, self.peer_at(ep, peer, call)?)
        };
        self.endpoints[ep].last_route = Some((peer, link));
        Ok(link)
    }

    /// Enters a post in the ledger, as the man pages would have it.
    #[inline(always)]
    fn draft(&mut self, origin: &Origin, key: LinkKey, post: &Post) -> Tx {
        let (tx, slot) = self.transfers.vacancy(Transfer::blank);
        let local = copy_of(post.local);
        let (endpoint, link) = (&self.endpoints[origin.ep], &mut self.links[key]);
        let size = (post.bytes).map_or_else(|| total_len(post.local), <[u8]>::len);
        let shape = (post.tag.is_some(), post.data.is_some(), post.is_inject);
        let (flags, facts) = endpoint.describe(post.kind, post.flags, shape, size);
        let is_up = link.state == State::Up
            || (link.state == State::Idle && endpoint.profile.settings.connect == Connect::None);
        let mut facts = facts.union(link.facts).with(Fact::Unconnected, !is_up);
        if post.remote.len() > 1 || (post.data.is_some() && post.local.len() > 1) {
            // Only a `fi_*msg` call can do that, so the backend makes one.
            facts = facts.without(Fact::DefaultFlags);
        }
        let older = link.newest.replace(tx);
        slot.begin(Transfer {
            origin: *origin,
            kind: post.kind,
            to: link.to,
            link: key,
            epoch: link.epoch,
            flags,
            facts,
            tag: post.tag.unwrap_or(0),
            data: post.data.unwrap_or(0) & endpoint.profile.data_mask,
            size,
            local,
            level: promised_level(post.kind, flags, facts.has(Fact::Dgram)),
            holders: 1,
            older,
            ..Transfer::blank()
        });
        if post.kind != OpKind::Send {
            slot.aim_as(post);
        }
        if let Some(older) = older {
            self.transfers[older].newer = Some(tx);
        }
        tx
    }
}

/// When `fi_cq(3)` lets an operation complete.
#[inline]
pub(super) fn promised_level(kind: OpKind, flags: Flags, is_datagram: bool) -> Level {
    if flags.intersects(Flags::READ | Flags::DELIVERY_COMPLETE | Flags::MATCH_COMPLETE) {
        Level::Delivered
    } else if is_datagram
        || (flags.contains(Flags::INJECT_COMPLETE) && !flags.contains(Flags::TRANSMIT_COMPLETE))
    {
        Level::Sent
    } else if kind == OpKind::Send {
        Level::Arrived
    } else {
        // Only the target can find a bad key.
        Level::Received
    }
}
