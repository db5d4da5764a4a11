//! Turns a script's post into operations, within what the provider granted.

use muslin_transport::{
    Access, Addr, Caps, Flags, Info, Mode, Op, OpKind, Region, RegionSpec, RemoteSpan, Result, Span,
};

use super::bytes::{operands, payload};
use super::node::Node;
use crate::random::script::{Post, StepId, Verb};

/// A context is a step's number times this, plus the number of the repeat.
pub(super) const CONTEXTS_PER_STEP: u64 = 1 << 20;
/// The bytes between two buffers of a vector, which nothing may touch.
const GAP: usize = 32;
/// Room behind a multi-receive buffer for all that a script sends. A provider that writes past the
/// end then gives the same answer in every run, instead of corrupting the heap.
const MULTI_RECV_MARGIN: usize = 2 << 20;

/// A post with its buffers allocated.
pub(super) struct Operation {
    pub id: StepId,
    /// The post, cut to the provider's limits.
    pub post: Post,
    pub region: Region,
    peer: Addr,
    remote: Option<RemoteSpan>,
    injected: Vec<u8>,
    /// How many of its repeats were accepted and have had no last entry.
    pub unfinished: usize,
    /// Whether it is a peek that has claimed a message, which no receive has taken yet.
    pub holds_claim: bool,
}

impl Post {
    fn needs(&self) -> Caps {
        match self.verb {
            Verb::Send | Verb::Recv if self.tag.is_some() => Caps::TAGGED,
            Verb::Recv if self.has(Flags::MULTI_RECV) => Caps::MULTI_RECV,
            Verb::Send | Verb::Recv => Caps::MSG,
            Verb::Write | Verb::Read => Caps::RMA,
            _ => Caps::ATOMIC,
        }
    }

    pub(super) fn kind(&self) -> OpKind {
        match self.verb {
            Verb::Send => OpKind::Send,
            Verb::Recv => OpKind::Recv,
            Verb::Write => OpKind::Write,
            Verb::Read => OpKind::Read,
            Verb::Atomic(..) => OpKind::Atomic,
            Verb::Fetch(..) => OpKind::FetchAtomic,
            Verb::Compare(..) => OpKind::CompareAtomic,
        }
    }

    /// The nearest post that is legal with these attributes, if there is one.
    pub(super) fn within(&self, info: &Info) -> Option<Self> {
        let mut post = self.clone();
        let is_directed = self.verb == Verb::Recv && self.peer.is_some();
        let lacks_direction = is_directed && !info.caps.contains(Caps::DIRECTED_RECV);
        if !info.caps.contains(self.needs()) || lacks_direction {
            return None;
        }
        if post.sizes.len() > info.iov_limit.max(1) {
            post.sizes = vec![post.size()];
        }
        let limit = match self.verb {
            Verb::Recv => usize::MAX,
            _ if self.is_inject || self.has(Flags::INJECT) => info.inject_size,
            _ => usize::try_from(info.max_msg_size).unwrap_or(usize::MAX),
        };
        if post.size() > limit {
            post.sizes = vec![limit];
        }
        // The provider may use the bits that its format leaves out.
        let tag_bits = u64::MAX.checked_shr(info.tag_format.leading_zeros());
        let tag_bits = tag_bits.unwrap_or(u64::MAX);
        (post.tag, post.ignore) = (self.tag.map(|tag| tag & tag_bits), self.ignore & tag_bits);
        let data_bits = u64::MAX.checked_shr(64 - 8 * info.cq_data_size.min(8) as u32);
        let uses_a_receive = self.verb == Verb::Write && info.mode.contains(Mode::RX_CQ_DATA);
        let data = self.data.zip(data_bits).filter(|_| !uses_a_receive);
        post.data = data.map(|(data, bits)| data & bits);
        if let Some(target) = &mut post.target {
            target.is_split &= info.rma_iov_limit > 1 && !self.is_inject;
        }
        Some(post)
    }

    /// The bytes that one repeat takes in its region, with a gap behind each buffer.
    fn stride(&self) -> usize {
        self.size() + GAP * self.sizes.len().max(1)
    }
}

impl Operation {
    pub fn new(
        node: &Node,
        (id, post): (StepId, Post),
        peer: Addr,
        remote: Option<RemoteSpan>,
    ) -> Option<Result<Self>> {
        let parts = match post.verb {
            Verb::Recv => post.repeats + 1,
            // The result, the operands and the values to compare with.
            _ if post.verb.atomic().is_some() => 3,
            _ => 1,
        };
        let mut spec = RegionSpec::new(parts * post.stride(), Access::LOCAL);
        if post.has(Flags::MULTI_RECV) {
            spec.margin = MULTI_RECV_MARGIN;
        }
        let region = node.allocate(spec)?;
        Some(region.and_then(|region| {
            let mut operation = Self {
                id,
                post,
                region,
                peer,
                remote,
                injected: Vec::new(),
                unfinished: 0,
                holds_claim: false,
            };
            operation.fill().map(|()| operation)
        }))
    }

    fn fill(&mut self) -> Result {
        let (post, id) = (&self.post, self.id);
        if let Some((_, datatype)) = post.verb.atomic() {
            for part in 1..=2 {
                let bytes = operands(datatype, post.size(), usize::from(id) / part);
                self.region.write(part * post.stride(), &bytes)?;
            }
        } else if post.is_inject {
            self.injected = payload(id, post.size());
        } else if matches!(post.verb, Verb::Send | Verb::Write) {
            let bytes = payload(id, post.size());
            let mut rest = &bytes[..];
            for span in self.spans(0) {
                self.region.write(span.offset(), &rest[..span.len()])?;
                rest = &rest[span.len()..];
            }
        }
        Ok(())
    }

    /// The buffers in one part of the region.
    pub fn spans(&self, part: usize) -> Vec<Span> {
        let mut start = part * self.post.stride();
        let span = |size: &usize| {
            start += size + GAP;
            self.region.span(start - GAP - size..start - GAP)
        };
        self.post.sizes.iter().map(span).collect()
    }

    /// What the buffers of one part hold, and whether the gaps behind them are untouched.
    pub fn contents(&self, part: usize) -> Result<(Vec<u8>, bool)> {
        let (mut bytes, mut is_contained) = (Vec::new(), true);
        for span in self.spans(part) {
            let mut gap = [0; GAP];
            self.region.read(span.offset() + span.len(), &mut gap)?;
            is_contained &= gap == [0; GAP];
            bytes.append(&mut span.to_vec()?);
        }
        Ok((bytes, is_contained))
    }

    pub fn context(&self, repeat: usize) -> u64 {
        u64::from(self.post.claims.unwrap_or(self.id)) * CONTEXTS_PER_STEP + repeat as u64
    }

    pub fn op(&self, repeat: usize) -> Op<'_> {
        let (post, peer, remote) = (&self.post, self.peer, self.remote.unwrap_or_default());
        let whole = |part| self.spans(part).remove(0);
        let atomic = |op, datatype| Op::atomic(op, datatype, whole(1), peer, remote);
        let mut op = match post.verb {
            Verb::Send if post.is_inject => Op::inject(&self.injected, peer),
            Verb::Write if post.is_inject => Op::inject_write(&self.injected, peer, remote),
            Verb::Atomic(op, datatype) => atomic(op, datatype),
            Verb::Fetch(op, datatype) => atomic(op, datatype).fetch(whole(0)),
            Verb::Compare(op, datatype) => atomic(op, datatype).compare(whole(2), whole(0)),
            _ => {
                let part = if post.verb == Verb::Recv { repeat } else { 0 };
                let op = (self.spans(part).into_iter()).fold(Op::new(post.kind(), peer), Op::and);
                let half = remote.len / 2;
                match post.target {
                    Some(target) if target.is_split && half > 0 => op
                        .and_remote(remote.at(0, half))
                        .and_remote(remote.at(half, remote.len - half)),
                    Some(_) => op.and_remote(remote),
                    None => op,
                }
            }
        };
        (op.tag, op.ignore, op.data, op.flags) = (post.tag, post.ignore, post.data, post.flags);
        op.context = (!post.is_inject).then(|| self.context(repeat));
        op
    }
}
