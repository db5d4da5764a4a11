//! Makes the call of one step, on the node that it names.

use muslin_transport::{
    Addr, Caps, Count, Endpoint, EndpointOption, EndpointType, Error, Flags, RegionSpec,
    RemoteSpan, Result,
};

use super::bytes::payload;
use super::node::{MARGIN, Node};
use super::posts::Operation;
use super::{Executor, PeerInfo};
use crate::harness::format::returned;
use crate::random::script::{Bindings, Call, Key, Post, Step, StepId, Verb, letter};

/// A key that no script chooses, and that a provider is unlikely to.
const UNKNOWN_KEY: u64 = 0x7bad_0bad;
/// How far past its queue's size a `Fill` goes, and the largest size that it tries to reach.
const FILL_BEYOND: usize = 8;
const LARGEST_FILL: usize = 4096;
const SET_UP_CALLS: [&str; 4] = ["fi_endpoint", "fi_ep_bind", "fi_setopt", "fi_enable"];

impl Executor<'_> {
    /// What the call returned, or `None` if it is skipped. A post is only prepared here.
    pub(super) fn call(&mut self, step: &Step) -> Option<Result> {
        if let Call::Open(bindings) = &step.call {
            return self.open(step, bindings);
        }
        let (node, id) = (self.nodes.get_mut(&step.node)?, step.id);
        match &step.call {
            Call::OpenSender => Some(node.open_sender(self.job, &self.hints)),
            Call::SetMinMultiRecv(min) => {
                let endpoint = node.endpoint.as_ref()?;
                let is_granted = node.info().caps.contains(Caps::MULTI_RECV);
                is_granted.then(|| endpoint.set_option(EndpointOption::MinMultiRecv(*min)))
            }
            Call::Insert(peer) => {
                let (opened, name) = self.peers[*peer].name.as_ref()?;
                // Inserting one name twice is left undefined.
                node.peers
                    .get(peer)
                    .is_none_or(|it| it.1 != *opened)
                    .then_some(())?;
                let inserted = node.av.as_ref()?.insert(name);
                Some(inserted.map(|addr| _ = node.peers.insert(*peer, (addr, *opened))))
            }
            Call::Remove(peer) => node.remove(*peer),
            Call::Register { len, access, key } => {
                let mut spec = RegionSpec::new(*len, *access);
                (spec.key, spec.margin) = (*key, MARGIN);
                let region = node.allocate(spec)?;
                Some(region.and_then(|region| {
                    let RemoteSpan { addr, key, .. } = region.remote();
                    self.peers[step.node].regions.insert(id, (addr, key, true));
                    node.add_window(id, region)
                }))
            }
            Call::Deregister(region) => Some(node.windows.remove(region)?.region.close()),
            Call::Post(post) => self.prepare(step, post),
            Call::Fill(peer) => self.prepare_fill(step, *peer),
            Call::Cancel(post) => {
                let context = node.operations.get(post)?.context(0);
                Some(node.endpoint.as_ref()?.cancel(context))
            }
            Call::SetCounters(successes) => {
                let count = Count {
                    successes: *successes,
                    errors: 0,
                };
                node.counters.first()?;
                Some((node.counters.iter()).try_for_each(|(counter, ..)| counter.set(count)))
            }
            Call::Close => node.close_endpoint(),
            Call::CloseBoundCq => node.endpoint.as_ref().map(|_| node.cqs[0].close()),
            _ => connection_call(node, step, &mut self.peers),
        }
    }

    fn open(&mut self, step: &Step, bindings: &Bindings) -> Option<Result> {
        if !self.nodes.contains_key(&step.node) {
            match Node::new(self.job, &self.info, bindings) {
                Ok(node) => self.nodes.insert(step.node, node),
                Err(error) => return Some(Err(error)),
            };
        }
        let node = self
            .nodes
            .get_mut(&step.node)
            .filter(|it| it.endpoint.is_none())?;
        node.bindings = bindings.clone();
        if self.info.endpoint == EndpointType::Msg {
            return Some(Ok(()));
        }
        let name = node.open_endpoint(&self.info).and_then(Endpoint::name);
        Some(name.map(|name| self.peers[step.node].name = Some((step.id, name))))
    }

    fn prepare(&mut self, step: &Step, post: &Post) -> Option<Result> {
        let (node, mut post) = (self.nodes.get_mut(&step.node)?, post.within(&self.info)?);
        let endpoint = node.endpoint.as_ref()?;
        (post.verb == Verb::Recv || node.may_transmit).then_some(())?;
        let peer = match post.peer.filter(|_| node.av.is_some()) {
            Some(peer) => node.peers.get(&peer)?.0,
            None => Addr::UNSPEC,
        };
        if let Some(peek) = post.claims {
            node.operations.get(&peek).filter(|it| it.holds_claim)?;
        }
        if let Some((op, datatype)) = post.verb.atomic() {
            match endpoint.atomic_limit(post.kind(), op, datatype) {
                Ok(limit) => post.sizes = vec![post.size().min(limit * datatype.size())],
                Err(error) => return Some(Err(error)),
            }
            (post.size() >= datatype.size() && post.size() % datatype.size() == 0).then_some(())?;
        }
        let remote = match post.target {
            Some(_) => Some(self.peers[post.peer?].remote(&post)?),
            None => None,
        };
        let context = post.claims.unwrap_or(step.id);
        let operation = Operation::new(node, (step.id, post), peer, remote)?;
        Some(operation.map(|operation| _ = node.operations.insert(context, operation)))
    }

    fn prepare_fill(&mut self, step: &Step, peer: Option<usize>) -> Option<Result> {
        let (verb, size) = match peer {
            Some(_) => (Verb::Send, self.info.tx_size),
            None => (Verb::Recv, self.info.rx_size),
        };
        let post = Post {
            verb,
            peer,
            sizes: vec![8],
            // No other step has this tag, so the messages meet no receive that is too small.
            tag: Some(u64::MAX).filter(|_| self.info.caps.contains(Caps::TAGGED)),
            flags: Some(Flags::COMPLETION),
            repeats: size.min(LARGEST_FILL) + FILL_BEYOND,
            ..Post::default()
        };
        self.prepare(step, &post)
    }

    /// Posts the repeats of a prepared operation from `done` on, as far as they are accepted.
    pub(super) fn post(&mut self, step: &Step, done: &mut usize) -> Result {
        let context = match &step.call {
            Call::Post(post) => post.claims.unwrap_or(step.id),
            _ => step.id,
        };
        let node = self.nodes.get_mut(&step.node).expect("it was prepared");
        let operation = node.operations.get_mut(&context).expect("it was prepared");
        let endpoint = node.endpoint.as_ref().expect("it was prepared");
        while *done <= operation.post.repeats {
            endpoint.post(&operation.op(*done))?;
            operation.unfinished += usize::from(!operation.post.is_inject);
            *done += 1;
        }
        Ok(())
    }
}

fn connection_call(node: &mut Node, step: &Step, peers: &mut [PeerInfo]) -> Option<Result> {
    let data = |len: &usize| payload(step.id, *len);
    match &step.call {
        Call::Listen => Some(node.domain.listen(node.eq.as_ref()?).and_then(|listener| {
            peers[step.node].name = Some((step.id, listener.name()?));
            node.listener = Some(listener);
            Ok(())
        })),
        Call::Connect { peer, data: len } if node.endpoint.is_none() => {
            let (_, name) = peers[*peer].name.as_ref()?;
            let opened = node.open_endpoint(&node.info().clone());
            Some(opened.and_then(|endpoint| endpoint.connect(name, &data(len))))
        }
        Call::Accept(len) if node.endpoint.is_none() => {
            let request = node.request.take()?;
            let opened = node.open_endpoint(&request);
            Some(opened.and_then(|endpoint| endpoint.accept(&data(len))))
        }
        Call::Reject(len) => {
            let request = node.request.take()?;
            Some(node.listener.as_ref()?.reject(&request, &data(len)))
        }
        Call::Shutdown if node.may_transmit => Some(node.endpoint.as_ref()?.shutdown()),
        _ => None,
    }
}

impl PeerInfo {
    fn remote(&self, post: &Post) -> Option<RemoteSpan> {
        let target = post.target?;
        let region = |id: StepId, is_open| self.regions.get(&id).filter(|it| it.2 == is_open);
        let &(addr, key, _) = region(target.region, true)?;
        let key = match target.key {
            Key::Right => key,
            Key::Unknown => UNKNOWN_KEY,
            Key::Of(closed) => region(closed, false)?.1,
        };
        Some(RemoteSpan { addr, len: 0, key }.at(target.offset, post.size()))
    }
}

/// `ok` or the code, and which call failed if the step makes several.
pub(super) fn outcome(result: &Result) -> String {
    let call = match result {
        Err(Error::Call { call, .. }) if call.ends_with("atomicvalid") => "fi_atomicvalid",
        Err(Error::Call { call, .. }) if SET_UP_CALLS.contains(call) => call,
        _ => return returned(result),
    };
    format!("{},from,{call}", returned(result))
}

pub(super) fn key(step: StepId, node: usize) -> String {
    format!("{step}.{}", letter(node))
}
