//! Runs scripts on a transport.
//!
//! One node acts at a time, and after its call the nodes poll until nothing more happens. So what
//! is observed in a step does not depend on timing. Where nodes are processes, every rank walks
//! through the script, makes the calls of its own node, and keeps in step through the exchange.

mod bytes;
mod calls;
mod node;
mod observe;
mod pace;
mod posts;

use std::collections::BTreeMap;

use muslin_transport::{
    Caps, EndpointType, Error, Flags, Hints, Info, Job, Mode, MrMode, Report, Result,
};
use serde::{Deserialize, Serialize};

use self::calls::{key, outcome};
use self::node::Node;
pub use self::pace::Pace;
use super::script::{Call, END, GRANTED, Key, Polling, Request, Script, Step, StepId};
use crate::Answer;
use crate::harness::format::{bare, returned};

/// The observation that tells which script and step a rank has reached.
const REACHED: &str = "reached";
/// A transfer above this size may need several rounds of a provider's flow control.
const LARGE: usize = 60_000;

/// A node's name and regions, which it shares with its peers out of band.
#[derive(Clone, Default, Serialize, Deserialize)]
struct PeerInfo {
    /// The step that opened its endpoint or listener, and that one's name.
    name: Option<(StepId, Vec<u8>)>,
    /// The address and key of each region, and whether it is open.
    regions: BTreeMap<StepId, (u64, u64, bool)>,
}

struct Executor<'a> {
    job: &'a Job,
    /// The script's place among those of this run.
    index: usize,
    pace: Pace,
    hints: Hints,
    info: Info,
    /// The nodes of this rank that have been opened.
    nodes: BTreeMap<usize, Node>,
    peers: Vec<PeerInfo>,
}

/// One rank's part in running scripts, one after another. They all need the job's number of ranks.
pub async fn execute(job: Job, scripts: &[Script], pace: Pace) -> Result {
    for (index, script) in scripts.iter().enumerate() {
        reach(&job, index, 0).await?;
        let (hints, info) = negotiate(&job, &script.request);
        job.observe(
            &format!("{index}/{GRANTED}"),
            info.as_ref().map_or(returned(&info), attributes),
        );
        if let Ok(info) = info {
            let (job, nodes) = (&job, BTreeMap::new());
            let peers = vec![PeerInfo::default(); script.nodes];
            let executor = Executor {
                job,
                index,
                pace,
                hints,
                info,
                nodes,
                peers,
            };
            executor.run(script).await?;
        }
    }
    reach(&job, scripts.len(), 0).await
}

/// What each script of a [`execute`] observed. If the run ended early, the last is the script that
/// ended it, and later ones have no answer.
pub fn answers(report: &Report, scripts: usize) -> Vec<Answer> {
    let place = |text: &str| {
        let (index, step) = text.split_once('/')?;
        let step = step.split('.').next()?.parse::<StepId>().ok()?;
        Some((index.parse::<usize>().ok()?, step))
    };
    let Some(reached) = report.observed(REACHED).and_then(place) else {
        return Vec::new();
    };
    let mut answers = vec![Answer::default(); scripts.min(reached.0 + 1)];
    let mut observed: Vec<_> = (report.observations())
        .filter_map(|(name, value)| Some((place(name)?, name.split_once('/')?.1, value)))
        .filter(|(place, ..)| *place < reached)
        .collect();
    observed.sort_unstable();
    for ((index, _), key, value) in observed {
        answers[index].0.insert(key.into(), value.into());
    }
    if let Some(answer) = answers.get_mut(reached.0) {
        let how = report
            .observed("died")
            .map_or(report.outcome.to_string(), str::to_owned);
        answer
            .0
            .insert("died".into(), format!("{how}@{}", reached.1));
    }
    answers
}

/// Notes that all ranks have finished the steps before this one, and that none has begun it.
async fn reach(job: &Job, index: usize, step: StepId) -> Result {
    any(job, false).await?;
    job.observe(REACHED, format_args!("{index}/{step}"));
    any(job, false).await.map(drop)
}

/// Whether it holds on any rank.
async fn any(job: &Job, holds: bool) -> Result<bool> {
    if job.size() == 1 {
        return Ok(holds);
    }
    let all = job.exchange(&[holds.into()]).await?;
    Ok(all.iter().any(|bytes| bytes == [1]))
}

/// Calls `fi_getinfo` with the script's hints. If they are refused, asks for less, as a portable
/// program would.
fn negotiate(job: &Job, request: &Request) -> (Hints, Result<Info>) {
    let mut hints = Hints::new(request.caps).endpoint(request.endpoint);
    (hints.order, hints.tx_flags, hints.progress) =
        (request.order, request.tx_flags, request.progress);
    if request.endpoint == EndpointType::Msg {
        // Regions are registered before a request has brought the endpoint.
        hints.mr_mode -= MrMode::ENDPOINT;
        hints.mode |= Mode::RX_CQ_DATA;
    } else {
        hints.av_type = Some(request.av_type);
    }
    let mr_mode = hints.mr_mode;
    if request.prefers_offsets {
        hints.mr_mode -= MrMode::VIRT_ADDR | MrMode::PROV_KEY;
    }
    let concessions: [&dyn Fn(&mut Hints); 6] = [
        &|it| it.caps -= Caps::RMA_EVENT,
        &|it| it.caps -= Caps::ATOMIC,
        &|it| (it.tx_flags, it.progress) = (Flags::empty(), None),
        &|it| it.mr_mode = mr_mode,
        &|it| it.order &= muslin_transport::Order::SAS,
        &|it| it.caps &= Caps::MSG | Caps::TAGGED,
    ];
    let mut info = job.get_info(&hints);
    for concede in concessions {
        if info.is_err() {
            concede(&mut hints);
            info = job.get_info(&hints);
        }
    }
    (hints, info)
}

fn attributes(info: &Info) -> String {
    // These two describe the network interface: on loopback, a provider leaves out the second.
    let caps = info.caps - Caps::LOCAL_COMM - Caps::REMOTE_COMM;
    let (caps, mode, mr_mode) = (bare(caps), bare(info.mode), bare(info.mr_mode));
    let sizes = format!(
        "inject_size={};cq_data_size={};iov_limit={};rma_iov_limit={}",
        info.inject_size, info.cq_data_size, info.iov_limit, info.rma_iov_limit
    );
    format!("caps={caps};mode={mode};mr_mode={mr_mode};{sizes}")
}

impl Step {
    /// Whether its effects may wait for a provider's timer, as a broken connection does.
    fn is_slow(&self) -> bool {
        match &self.call {
            Call::Post(post) => {
                let is_bad = post.target.is_some_and(|target| target.key != Key::Right);
                is_bad || post.size() > LARGE || post.repeats > 0
            }
            Call::Remove(_) | Call::Fill(_) | Call::Close | Call::Shutdown => true,
            Call::Connect { .. } | Call::Accept(_) | Call::Reject(_) => true,
            _ => false,
        }
    }
}

impl Executor<'_> {
    async fn run(mut self, script: &Script) -> Result {
        let mut is_slow = false;
        for (index, step) in script.steps.iter().enumerate() {
            reach(self.job, self.index, step.id).await?;
            let is_made = self.act(step).await?;
            is_slow |= is_made && step.is_slow();
            let next = script.steps.get(index + 1);
            match step.then {
                Polling::Nobody if next.is_some_and(|next| next.node == step.node) => continue,
                Polling::CallerFirst if is_made => {
                    self.settle(Some(step.node), is_slow).await?;
                    self.report_alone(step)?;
                    any(self.job, false).await?;
                }
                _ => {}
            }
            self.settle(None, std::mem::take(&mut is_slow)).await?;
            self.report(step.id)?;
        }
        reach(self.job, self.index, END).await?;
        self.settle(None, true).await?;
        self.close().await
    }

    fn observe(&self, key: &str, value: &str) {
        self.job.observe(&format!("{}/{key}", self.index), value);
    }

    fn owns(&self, node: usize) -> bool {
        self.job.size() == 1 || self.job.rank() == node
    }

    /// Makes a step's call. False if it is skipped.
    async fn act(&mut self, step: &Step) -> Result<bool> {
        let mut result = self.owns(step.node).then(|| self.call(step)).flatten();
        let mut accepted = String::new();
        if matches!(step.call, Call::Post(_) | Call::Fill(_)) {
            let is_prepared = result == Some(Ok(()));
            let (mut done, mut pauses) = (0, self.pace.retries());
            loop {
                if is_prepared {
                    result = Some(self.post(step, &mut done));
                }
                let is_full = done > 0 && matches!(step.call, Call::Fill(_));
                let is_again = !is_full && matches!(&result, Some(Err(it)) if it.is_again());
                let (true, Some(pause)) = (any(self.job, is_again).await?, pauses.next()) else {
                    break;
                };
                self.sweep(None);
                self.job.sleep(pause).await;
                // No rank may still be polling when the post is tried again.
                any(self.job, false).await?;
            }
            if done > 0 && result != Some(Ok(())) {
                accepted = format!(",after={done}");
            }
        } else {
            self.share_peer_info(step.node).await?;
        }
        if let Some(result) = &result {
            self.observe(&step.id.to_string(), &(outcome(result) + &accepted));
        }
        any(self.job, result.is_some()).await
    }

    async fn share_peer_info(&mut self, changed: usize) -> Result {
        if let Some(node) = self.nodes.get(&changed) {
            let regions = self.peers[changed].regions.iter_mut();
            regions.for_each(|(id, region)| region.2 = node.windows.contains_key(id));
        }
        if self.job.size() > 1 {
            let unreadable = |error: serde_json::Error| Error::Job(error.to_string());
            let peer = serde_json::to_vec(&self.peers[changed]).map_err(unreadable)?;
            let peers = self.job.exchange(&peer).await?;
            self.peers[changed] = serde_json::from_slice(&peers[changed]).map_err(unreadable)?;
        }
        Ok(())
    }

    /// Reads the queues of one node, or of all. True if anything came.
    fn sweep(&mut self, only: Option<usize>) -> bool {
        let mut has_read = false;
        for _ in 0..self.pace.sweeps() {
            for (index, node) in &mut self.nodes {
                has_read |= only.is_none_or(|only| only == *index) && node.poll();
            }
        }
        has_read
    }

    /// Polls until nothing has come for a whole series of pauses.
    async fn settle(&mut self, only: Option<usize>, mut is_slow: bool) -> Result {
        let mut pauses = self.pace.pauses(is_slow);
        loop {
            let has_read = self.sweep(only);
            if any(self.job, has_read).await? {
                let flags = self
                    .nodes
                    .values_mut()
                    .map(|it| std::mem::take(&mut it.saw_error_or_event));
                is_slow |= any(self.job, flags.filter(|it| *it).count() > 0).await?;
                pauses = self.pace.pauses(is_slow);
            }
            match pauses.next() {
                Some(pause) => self.job.sleep(pause).await,
                None => return Ok(()),
            }
        }
    }

    fn report_alone(&mut self, step: &Step) -> Result {
        let Some(node) = self.nodes.get_mut(&step.node) else {
            return Ok(());
        };
        node.look_at_counters()?;
        if let Some(observations) = node.report() {
            self.observe(&format!("{}.alone", step.id), &observations);
        }
        Ok(())
    }

    fn report(&mut self, step: StepId) -> Result {
        for node in self.nodes.values_mut() {
            node.look_at_counters()?;
            node.look_at_windows()?;
        }
        self.report_observations(step);
        Ok(())
    }

    fn report_observations(&mut self, step: StepId) {
        let observations =
            (self.nodes.iter_mut()).filter_map(|(index, it)| Some((*index, it.report()?)));
        for (node, observations) in observations.collect::<Vec<_>>() {
            self.observe(&key(step, node), &observations);
        }
    }

    /// Closes every endpoint, one at a time, and then the rest.
    async fn close(mut self) -> Result {
        for index in 0..self.peers.len() {
            if let Some(node) = self.nodes.get_mut(&index) {
                node.look_at_counters()?;
                node.look_at_windows()?;
            }
        }
        for index in 0..self.peers.len() {
            any(self.job, false).await?;
            if let Some(node) = self.nodes.get_mut(&index) {
                let unfinished = node.operations.iter().filter(|(_, it)| it.unfinished > 0);
                let unfinished: Vec<_> = unfinished.map(|(id, _)| *id).collect();
                let closed = node.close_endpoint().filter(Result::is_err);
                node.observations.extend(closed.as_ref().map(outcome));
                node.look_at_buffers(&unfinished)?;
            }
        }
        self.report_observations(END);
        any(self.job, false).await?;
        for (index, node) in std::mem::take(&mut self.nodes) {
            let closed = node.close();
            if closed.is_err() {
                self.observe(&format!("{}.closing", key(END, index)), &outcome(&closed));
            }
        }
        Ok(())
    }
}
