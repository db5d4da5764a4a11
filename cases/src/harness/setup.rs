//! Sets the nodes up, and runs a scenario on them.

use muslin_transport::{EndpointType, Error, Flags, Job, RemoteSpan, Result};

use super::config::Config;
use super::format;
use super::node::{A, B, Node, NodeId, PeerInfo};
use super::state::Harness;
use crate::{Case, Program};

impl Harness {
    /// Sets the nodes up, runs the scenario and tears them down. A refusal by `fi_getinfo` is
    /// observed as `skip`, and a call that had to succeed as `failed`.
    async fn run(job: Job, config: Config, scenario: impl AsyncFn(&Harness) -> Result) -> Result {
        job.observe(format::STAGE, "setup");
        let info = match job.get_info(&config.hints()) {
            Ok(info) => info,
            Err(error) => {
                job.observe("skip", format::code(error.code().ok_or(error)?));
                return Ok(());
            }
        };
        let mut harness = Self {
            job,
            info,
            config,
            nodes: Vec::new(),
            peers: Vec::new(),
        };
        let mut result = harness.set_up().await;
        if result.is_ok() {
            result = scenario(&harness).await;
        }
        if let Err(Error::Call { call, code, .. }) = &result {
            let call = call.trim_start_matches("fi_");
            harness.observe("failed", format_args!("{call}:{}", format::code(*code)));
        }
        harness.stage("close");
        result
    }

    async fn set_up(&mut self) -> Result {
        for _ in 0..self.config.nodes {
            let node = Node::open(&self.job, &self.info, &self.config)?;
            self.nodes.push(node);
        }
        self.peers = self
            .nodes
            .iter()
            .map(Node::peer_info)
            .collect::<Result<_>>()?;
        if self.config.endpoint != EndpointType::Msg {
            self.insert_addresses().await?;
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
    async fn insert_addresses(&mut self) -> Result {
        if self.job.size() > 1 {
            let names = self.job.exchange(&self.peers[0].name).await?;
            let windows = self.job.exchange(&self.peers[0].window.to_bytes()).await?;
            let peer_info = |(name, window): (&[u8], _)| {
                let (name, window) = (name.to_vec(), RemoteSpan::from_bytes(window)?);
                Ok(PeerInfo { name, window })
            };
            let peers = names.iter().zip(windows.iter()).map(peer_info);
            self.peers = peers.collect::<Result<_>>()?;
        }
        let owned = (0..self.nodes.len()).map(|index| NodeId(index + self.job.rank()));
        for who in owned.filter(|&who| who != B || !self.config.b_has_empty_av) {
            for peer in (0..self.peers.len()).rev() {
                self.insert_address(who, NodeId(peer))?;
            }
        }
        self.rendezvous().await
    }

    /// One message, so that any connection exists. It leaves nothing in the logs.
    pub async fn warm_up(&self, from: NodeId, to: NodeId) -> Result {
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
}

impl Config {
    /// The case that runs `scenario` on nodes with this configuration.
    pub fn case(
        self,
        name: impl Into<String>,
        summary: impl Into<String>,
        scenario: impl AsyncFn(&Harness) -> Result + Copy + Send + Sync + 'static,
    ) -> Case {
        Case {
            name: name.into(),
            summary: summary.into(),
            group: self.group,
            target: "sim:ideal",
            ranks: self.ranks,
            ranks_per_host: self.ranks,
            faults: &[],
            settings: &[],
            program: Program::new(async move |job| Harness::run(job, self, scenario).await),
            fixed: None,
        }
    }
}
