//! Posting a send, write, read or atomic.

mod faults;

use muslin_models::rules::{Connect, Fact, Kill, Level, Payload, Protocol, RuleId, Status};
use muslin_transport::{Code, EndpointId, Error, Flags, OpKind, Result};

use super::connection::State;
use super::incidents::Effect;
use super::ledger::{OneSided, Origin, Post, Stage, Transfer, Window};
use super::memory::total_len;
use super::table::{Ep, LinkKey, Tx};
use super::{Fabric, Memory};

/// What the rules have decided for a post, beyond what they wrote into its transfer.
#[derive(Default)]
pub(super) struct Decisions {
    pub end: Option<(End, Option<RuleId>)>,
    pub payload: Option<Payload>,
    pub exclusive: Option<RuleId>,
    pub kill: Option<(Kill, RuleId)>,
    pub extra: Option<(Status, RuleId)>,
    pub is_unchecked: bool,
    /// What the rules did to it, which counts only if the post is accepted.
    pub quirks: Vec<(Effect, RuleId)>,
}

/// The ways in which an accepted post never reaches the wire.
#[derive(Clone, Copy)]
pub(super) enum End {
    Fail(Code),
    Lose(Effect),
}

impl Transfer {
    #[inline]
    pub(super) fn bytes_on_wire(&self) -> usize {
        if self.protocol == Protocol::Eager && self.kind != OpKind::Read {
            self.size
        } else {
            0
        }
    }
}

impl<M: Memory> Fabric<M> {
    /// Any call that starts a transfer.
    #[inline]
    pub fn post(&mut self, rank: usize, endpoint: EndpointId, post: &Post) -> Result {
        let ep = self.find_endpoint(rank, endpoint, post.call)?;
        if !self.endpoints[ep].facts.has(Fact::Enabled) {
            return Err(Error::refused(
                post.call,
                Code::EOPBADSTATE,
                "the endpoint is not enabled",
            ));
        }
        self.enter(rank);
        let origin = self.calling(ep, post.call, post.place, post.context);
        if self.disturbance.is_some() {
            self.refuse_by_fault(&origin, post)?;
        }
        self.vet(&origin, post)?;
        let result = match post.kind {
            OpKind::Recv => self.post_receive(origin, post),
            _ => self.post_transfer(origin, post),
        };
        match &result {
            Ok(()) => {
                self.ranks[rank].operations += 1;
                if self.disturbance.is_some() {
                    self.note_step(&origin, post);
                }
                if !post.flags.is_some_and(|flags| flags.contains(Flags::PEEK)) {
                    self.advance(rank);
                }
                self.endpoints[ep].last_refusal.take_if(|last| {
                    last.origin.call == post.call && last.origin.place == post.place
                });
            }
            Err(error)
                if error.is_again() && self.endpoints[ep].profile.settings.progress_on_again =>
            {
                self.progress(ep);
            }
            Err(_) => {}
        }
        result
    }

    #[inline]
    fn post_transfer(&mut self, origin: Origin, post: &Post) -> Result {
        let link = self.route(origin.ep, post)?;
        let tx = self.draft(origin, link, post);
        let mut decisions = Decisions::default();
        let ruling = self.apply_post_rules(tx, &mut decisions);
        let is_refused_by_rule = ruling.is_err();
        let verdict = ruling.and_then(|()| self.admit(tx, post, &mut decisions));
        if let Some((status, rule)) = decisions
            .extra
            .filter(|_| is_refused_by_rule || verdict.is_ok())
        {
            self.write_extra(tx, status, rule);
        }
        if let Err(error) = verdict {
            self.release(tx);
            return Err(error);
        }
        for &(effect, rule) in &decisions.quirks {
            self.record(effect, Some(rule), &origin, Some(self.transfers[tx].to));
        }
        if self.disturbance.is_some() {
            self.strike_transfer(tx, &mut decisions);
        }
        self.commit(tx, post, &decisions);
        Ok(())
    }

    #[inline]
    fn route(&mut self, ep: Ep, post: &Post) -> Result<LinkKey> {
        let endpoint = &self.endpoints[ep];
        if endpoint.facts.has(Fact::Msg) {
            let unconnected = || {
                Error::refused(
                    post.call,
                    Code::ENOTCONN,
                    "the endpoint is not connected yet",
                )
            };
            return endpoint.links.first().copied().ok_or_else(unconnected);
        }
        let peer = self.peer_at(ep, post.peer, post.call)?;
        Ok(self.link(ep, peer))
    }

    /// Enters a post in the ledger, as the man pages would have it.
    #[inline]
    fn draft(&mut self, origin: Origin, key: LinkKey, post: &Post) -> Tx {
        let (endpoint, link) = (&self.endpoints[origin.ep], &self.links[key]);
        let info = &endpoint.profile.info;
        let given = if post.is_inject {
            Flags::INJECT
        } else {
            post.flags.unwrap_or(info.tx_flags)
        };
        let mut flags = given | kind_flags(post.kind, post.tag.is_some());
        flags.set(Flags::REMOTE_CQ_DATA, post.data.is_some());
        let is_counted = endpoint.counter_for(flags).is_some();
        if post.is_inject && is_counted {
            // An inject frees its buffer at once, and its counter still waits for the default level.
            flags |= info.tx_flags & (Flags::TRANSMIT_COMPLETE | Flags::DELIVERY_COMPLETE);
        }
        let size = post
            .bytes
            .map_or_else(|| total_len(post.local), <[u8]>::len);
        let is_up = link.state == State::Up
            || (link.state == State::Idle && endpoint.profile.settings.connect == Connect::None);
        let facts = (endpoint.facts.and(link.facts))
            .with(Fact::Inject, post.is_inject)
            .with(Fact::Selective, endpoint.is_selective[0])
            .with(Fact::Counted, is_counted)
            .with(Fact::Injectable, size <= info.inject_size)
            .with(
                Fact::Oversize,
                flags.contains(Flags::INJECT) && size > info.inject_size,
            )
            .with(
                Fact::QueueFull,
                endpoint.transmitting >= endpoint.profile.tx_limit,
            )
            .with(Fact::Unconnected, !is_up)
            .with(Fact::Dead, !self.endpoints[link.to].is_open);
        let data_bits = if (1..8).contains(&info.cq_data_size) {
            8 * info.cq_data_size
        } else {
            64
        };
        let one_sided = (post.kind != OpKind::Send).then(|| {
            Box::new(OneSided {
                remote: post.remote.into(),
                atomic: post.atomic.map(|atomic| (atomic.op, atomic.datatype)),
                result: post
                    .atomic
                    .map(|atomic| atomic.result.into())
                    .unwrap_or_default(),
                compare: Vec::new(),
            })
        });
        self.transfers.insert(Transfer {
            origin,
            kind: post.kind,
            to: link.to,
            link: key,
            epoch: link.epoch,
            flags,
            facts,
            tag: post.tag.unwrap_or(0),
            data: post.data.unwrap_or(0) & u64::MAX >> (64 - data_bits),
            size,
            local: smallvec::SmallVec::from_slice(post.local),
            one_sided,
            payload: self.spare_payloads.pop().unwrap_or_default(),
            is_staged: false,
            is_pinned: false,
            is_read_late: false,
            copying: None,
            is_unordered: false,
            delay: 0,
            window: Window::Open,
            level: promised_level(post.kind, flags, facts.has(Fact::Dgram)),
            protocol: Protocol::Eager,
            stage: Stage::Posted,
            error: None,
            is_acknowledged: false,
            is_complete: false,
            slice: None,
            cause: None,
            paced_by: None,
            holders: 1,
        })
    }
}

/// The flags by which a completion says what kind of operation it is for.
#[inline]
pub(super) fn kind_flags(kind: OpKind, is_tagged: bool) -> Flags {
    let message = if is_tagged { Flags::TAGGED } else { Flags::MSG };
    match kind {
        OpKind::Send => message | Flags::SEND,
        OpKind::Recv => message | Flags::RECV,
        OpKind::Write => Flags::RMA | Flags::WRITE,
        OpKind::Read => Flags::RMA | Flags::READ,
        OpKind::Atomic => Flags::ATOMIC | Flags::WRITE,
        _ => Flags::ATOMIC | Flags::READ,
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
