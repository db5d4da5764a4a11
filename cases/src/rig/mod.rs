//! The bench on which the observing cases run.
//!
//! One rank owns a few nodes: [`A`] initiates, [`B`] is the target, and [`C`] and [`D`] are further
//! peers. Each has its own domain, so polling one never drives another. Posts and CQ reads are raw,
//! and every wait is bounded by a number of polling rounds, so "never" is an answer too.

mod config;
mod connect;
mod node;
mod polling;
pub(crate) mod words;

use std::fmt::Display;
use std::ops::Index;

use muslin_transport::{
    Addr, Caps, Code, EndpointType, Error, Flags, Info, Job, RemoteSpan, Result,
};

pub(crate) use config::Config;
pub(crate) use node::{Node, Queue};

/// Above every provider's eager limit.
pub(crate) const BIG: usize = 1 << 20;

/// A node's letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Who(usize);

pub(crate) const A: Who = Who(0);
pub(crate) const B: Who = Who(1);
pub(crate) const C: Who = Who(2);
pub(crate) const D: Who = Who(3);

impl Who {
    pub fn letter(self) -> &'static str {
        ["A", "B", "C", "D"][self.0]
    }
}

/// What its peers need to know of a node.
struct Card {
    name: Vec<u8>,
    window: RemoteSpan,
}

pub(crate) struct Rig {
    pub job: Job,
    pub info: Info,
    config: Config,
    /// The nodes of this rank.
    nodes: Vec<Node>,
    /// The cards of all ranks' nodes.
    cards: Vec<Card>,
}

impl Index<Who> for Rig {
    type Output = Node;

    fn index(&self, who: Who) -> &Node {
        &self.nodes[who.0 - self.job.rank()]
    }
}

impl Rig {
    /// Sets the nodes up, plays the scene and tears them down. A refusal by `fi_getinfo` is
    /// observed as `skip`, and a call that had to succeed as `failed`.
    async fn play(job: Job, config: Config, scene: impl AsyncFn(&Rig) -> Result) -> Result {
        job.observe(words::STAGE, "setup");
        let info = match job.get_info(&config.hints()) {
            Ok(info) => info,
            Err(error) => {
                job.observe("skip", words::code(error.code().ok_or(error)?));
                return Ok(());
            }
        };
        let mut rig = Self {
            job,
            info,
            config,
            nodes: Vec::new(),
            cards: Vec::new(),
        };
        let mut played = rig.set_up().await;
        if played.is_ok() {
            played = scene(&rig).await;
        }
        if let Err(Error::Call { call, code, .. }) = &played {
            let call = call.trim_start_matches("fi_");
            rig.say("failed", format_args!("{call}:{}", words::code(*code)));
        }
        rig.stage("close");
        played
    }

    async fn set_up(&mut self) -> Result {
        for _ in 0..self.config.nodes {
            let node = Node::open(&self.job, &self.info, &self.config)?;
            self.nodes.push(node);
        }
        self.cards = self.nodes.iter().map(Node::card).collect::<Result<_>>()?;
        if self.config.endpoint != EndpointType::Msg {
            self.meet().await?;
        }
        self.stage("run");
        if self.config.connects {
            self.connect().await?;
        }
        if self.config.warms_up {
            self.warm_up(A, B).await?;
        }
        Ok(())
    }

    /// Fills the address vectors, last node first: A is never address 0, so a source that was left
    /// at 0 cannot pass for A.
    async fn meet(&mut self) -> Result {
        if self.job.size() > 1 {
            let names = self.job.exchange(&self.cards[0].name).await?;
            let windows = self.job.exchange(&self.cards[0].window.to_bytes()).await?;
            let card = |(name, window): (&[u8], _)| {
                let (name, window) = (name.to_vec(), RemoteSpan::from_bytes(window)?);
                Ok(Card { name, window })
            };
            let cards = names.iter().zip(windows.iter()).map(card);
            self.cards = cards.collect::<Result<_>>()?;
        }
        let owned = (0..self.nodes.len()).map(|index| Who(index + self.job.rank()));
        for who in owned.filter(|&who| who != B || !self.config.b_knows_nobody) {
            for peer in (0..self.cards.len()).rev() {
                self.introduce(who, Who(peer))?;
            }
        }
        self.rendezvous().await
    }

    /// Inserts `peer` into the address vector of `who`.
    pub fn introduce(&self, who: Who, peer: Who) -> Result<Addr> {
        self[who].insert(peer, &self.cards[peer.0].name)
    }

    /// One message, so that any connection exists. It leaves nothing in the logs.
    pub async fn warm_up(&self, from: Who, to: Who) -> Result {
        const CONTEXT: u64 = 19_998;
        let flagged = Flags::COMPLETION;
        if self.owns(to) {
            let receive = self[to].recv(0, 8, 0xfff0).flags(flagged);
            self.post(to, receive.context(CONTEXT)).await?;
        }
        if self.owns(from) {
            let send = self[from].send(to, 8, 0xfff0).flags(flagged);
            self.post(from, send.context(CONTEXT + 1)).await?;
        }
        if self.owns(to) {
            self.require(&self[to].rx, CONTEXT, "warm_up").await?;
            self[to].rx.clear();
        }
        if self.owns(from) {
            self.require(&self[from].tx, CONTEXT + 1, "warm_up").await?;
            self[from].tx.clear();
        }
        self.rendezvous().await
    }

    pub fn is_tagged(&self) -> bool {
        self.config.caps.contains(Caps::TAGGED)
    }

    pub fn owns(&self, who: Who) -> bool {
        (self.job.rank()..self.job.rank() + self.nodes.len()).contains(&who.0)
    }

    /// `len` bytes at `offset` of a node's window. They may lie past its end.
    pub fn window(&self, who: Who, offset: usize, len: usize) -> RemoteSpan {
        self.cards[who.0].window.at(offset, len)
    }

    pub fn say(&self, key: impl AsRef<str>, value: impl Display) {
        self.job.observe(key.as_ref(), value);
    }

    /// Says 1 or 0.
    pub fn say_whether(&self, key: impl AsRef<str>, holds: bool) {
        self.say(key, u8::from(holds));
    }

    /// Says what a call returned, and returns whether that was success.
    pub fn say_returned<T>(&self, key: impl AsRef<str>, result: &Result<T>) -> bool {
        self.say(key, words::returned(result));
        result.is_ok()
    }

    /// Names the step in which the provider may be about to die.
    pub fn stage(&self, stage: &str) {
        self.say(words::STAGE, stage);
    }
}

fn timed_out(step: &'static str) -> Error {
    Error::call(step, Code::ETIMEDOUT)
}
