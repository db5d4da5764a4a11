//! Answers the ranks' requests from the fabric. It knows nothing of threads or of wall time.

mod addressing;
mod connections;
mod dispatch;
mod failure;
#[cfg(test)]
mod fuzz;
mod info;
mod memory;
mod names;
mod objects;
mod places;
mod posts;
mod queues;
mod record;
mod refusals;

mod waiting;

use muslin_provider::protocol::{FRAMES, Fid, Reply, Request};
use muslin_sim::fabric::{Death, Fabric, Place, Rulebook, Time};
use muslin_sim::faults::Journal;
use muslin_transport::{Awaited, Code, Finding, Outcome, Report};
use rustc_hash::FxHashMap;

use super::backoff::MILLISECOND;
use super::os::Pid;
use crate::Launch;
use crate::transcript::Transcript;
use failure::Failure;
use memory::Processes;
use objects::Held;

/// Virtual time without progress, after which a failure is probably a timeout.
const LONG_WAIT: Time = 500 * MILLISECOND;

/// What a call means for its caller's turn.
#[derive(Clone, Copy)]
pub enum Yield {
    Something,
    /// This object has nothing for it, and will not until something changes.
    Empty(Fid),
    /// It got nowhere, and may be tried again for ever.
    Futile,
}

pub struct Answer {
    pub reply: Reply,
    pub yielded: Yield,
    /// Whether the job has got somewhere.
    pub has_advanced: bool,
}

type Result<T = Reply> = std::result::Result<T, Failure>;

fn failed(code: Code) -> Reply {
    Reply::Failed { code: code.0 }
}

struct Rank {
    host: usize,
    objects: FxHashMap<Fid, Held>,
    wait_fds: Vec<waiting::WaitFd>,
    /// What it last found empty, and where, if it has got nowhere since.
    waits: Vec<(Awaited, Place)>,
    /// Whether it waits for someone to take a name.
    awaits_name: bool,
}

pub struct Service<'a> {
    launch: &'a Launch,
    fabric: Fabric<Processes>,
    ranks: Vec<Rank>,
    names: names::Names,

    refusals: refusals::Refusals,
    /// Where the program made the call that is being answered.
    place: Place,
    is_audited: bool,
    has_opened_endpoint: bool,
    /// The ranks whose process has gone, and of which the fabric has not been told.
    detached: Vec<usize>,
    /// When the job last got somewhere.
    advanced_at: Time,
    /// The account of a long wait, kept in case the program gives up and fails.
    stall: Option<Vec<Finding>>,
    transcript: Option<&'a mut Transcript>,
}

impl<'a> Service<'a> {
    pub fn new(launch: &'a Launch, transcript: Option<&'a mut Transcript>) -> Self {
        let memory = Processes {
            deliveries: transcript.is_some().then(Vec::new),
            ..Processes::default()
        };
        let rulebook = Rulebook::new(launch.model.clone());
        let fabric = Fabric::new(rulebook, &launch.schedule(), launch.limits(), memory);
        Self {
            launch,
            fabric,
            ranks: Vec::new(),
            names: names::Names::default(),
            refusals: refusals::Refusals::default(),
            place: Place::Unknown,
            is_audited: launch.model.compiled().settings().audit,
            has_opened_endpoint: false,
            detached: Vec::new(),
            advanced_at: 0,
            stall: None,
            transcript,
        }
    }

    pub fn add_rank(&mut self, pid: Pid, host: usize) -> usize {
        self.fabric.memory().pids.push(Some(pid));
        self.ranks.push(Rank {
            host,
            objects: FxHashMap::default(),
            wait_fds: Vec::new(),
            waits: Vec::new(),
            awaits_name: false,
        });
        let rank = self.fabric.add_rank(host);
        self.fabric.set_fault_alarms(rank);
        rank
    }

    /// A rank's address space is gone. Its process id may be someone else's from now on.
    pub fn detach(&mut self, rank: usize) {
        self.fabric.memory().pids[rank] = None;
        self.ranks[rank].wait_fds.clear();
        self.detached.push(rank);
    }

    /// Closes what detached ranks left open. Returns whether there were any.
    pub fn end_detached_ranks(&mut self) -> bool {
        let mut detached = std::mem::take(&mut self.detached);
        detached.sort_unstable();
        for &rank in &detached {
            self.fabric.end_rank(rank);
            self.ranks[rank].waits.clear();
            for (_, held) in self.ranks[rank].objects.drain() {
                held.address()
                    .into_iter()
                    .for_each(|address| self.names.release(address));
            }
        }
        !detached.is_empty()
    }

    /// A rank's clock, or else the fabric's.
    pub fn clock(&self, rank: Option<usize>) -> Time {
        rank.map_or_else(|| self.fabric.now(), |rank| self.fabric.clock(rank))
    }

    pub fn rank_count(&self) -> usize {
        self.ranks.len()
    }

    pub fn has_opened_endpoint(&self) -> bool {
        self.has_opened_endpoint
    }

    pub fn has_events(&self) -> bool {
        self.fabric.next_time().is_some()
    }

    /// Does the next thing that is due, unless that comes after `limit`.
    pub fn step(&mut self, limit: Option<Time>) -> bool {
        let is_due = self
            .fabric
            .next_time()
            .is_some_and(|next| limit.is_none_or(|limit| next <= limit));
        if is_due {
            self.fabric.step();
            self.record_deliveries();
        }
        is_due
    }

    pub fn pass_time(&mut self, until: Time) {
        self.fabric.pass_time(until);
        if self.stall.is_none()
            && !self.has_events()
            && until.saturating_sub(self.advanced_at) >= LONG_WAIT
        {
            self.stall = Some(
                self.explain_hang((0..self.ranks.len()).filter(|rank| self.is_waiting(*rank))),
            );
        }
    }

    pub fn next_woken(&mut self) -> Option<usize> {
        self.fabric.next_woken()
    }

    pub fn is_withheld(&self, rank: usize) -> bool {
        self.fabric.is_withheld(rank)
    }

    pub fn is_killed(&self, rank: usize) -> bool {
        self.fabric.is_killed(rank)
    }

    pub fn close_journal(&mut self, report: &mut Report) -> Journal {
        self.fabric.close_journal(report)
    }

    /// How the run must end now: by the provider's doing, or as a hang at one of its limits.
    pub fn death(&self) -> Option<Death> {
        let limit = self.fabric.has_reached_limit().then_some(Death::Hang);
        self.fabric.death().or(limit)
    }

    /// Grows whenever data moves.
    pub fn deliveries(&self) -> u64 {
        self.fabric.deliveries()
    }

    pub fn note_sleep(&mut self, rank: usize, until: Time, return_addresses: [u64; FRAMES]) {
        self.call_from(rank, return_addresses);
        self.fabric.note_sleep(rank, until, self.place);
    }

    pub fn has_wait_fds(&self, rank: usize) -> bool {
        !self.ranks[rank].wait_fds.is_empty()
    }

    pub fn take_stall(&mut self) -> Vec<Finding> {
        self.stall.take().unwrap_or_default()
    }

    pub fn explain_no_endpoint(&self) -> Option<Vec<Finding>> {
        (!self.has_opened_endpoint).then(|| {
            self.refusals
                .explain(&self.launch.model, &self.launch.provider)
        })
    }

    /// `told` are the launcher's own findings.
    pub fn report(&self, outcome: Outcome, mut told: Vec<Finding>) -> Report {
        if self.fabric.has_reached_limit() {
            let outlasts = |rank: &usize| {
                self.is_waiting(*rank) && self.fabric.outlasts_loop(*rank, Awaited::Change)
            };
            told.extend(self.fabric.explain_limit());
            told.extend(self.explain_hang((0..self.ranks.len()).filter(outlasts)));
        }
        let target = format!("sim:{}", self.launch.model.name());
        let mut report = Report::new(&target, self.launch.seed, outcome);
        report.evidence = Some(self.launch.model.evidence());
        report.digest = Some(format!("{:016x}", self.fabric.digest()));
        report.findings = self.fabric.findings(outcome == Outcome::Ok, told);
        if !self.has_opened_endpoint {
            // `explain_no_endpoint` has listed every refusal.
            let is_refusal =
                |it: &Finding| it.kind == "failed-call" && it.message.contains("fi_getinfo");
            report
                .findings
                .retain(|it| !is_refusal(it) || it.rule.is_some());
        }
        report.findings.extend(self.refusals.unsupported());
        report.observe("ranks", self.ranks.len().to_string());
        if let Some(death) = self.fabric.death() {
            report.observe("died", death.to_string());
        }
        report
    }

    fn unsupported<T>(&mut self, call: &str) -> Result<T> {
        self.refusals.note_unsupported(call);
        Err(Code::ENOSYS.into())
    }

    /// Says where a rank makes its next call.
    pub fn call_from(&mut self, rank: usize, return_addresses: [u64; FRAMES]) {
        self.place = self.fabric.memory().place_of(rank, return_addresses);
        self.fabric.call_from(self.place);
    }

    fn fail(&mut self, rank: usize, request: &Request, failure: Failure) -> (Reply, Yield) {
        let (code, is_post) = (failure.code, matches!(request, Request::Post { .. }));
        if let Some(error) = failure.into_error(request) {
            self.fabric
                .note_failed_call(rank, &error, self.place, is_post);
        }
        (failed(code), Yield::Futile)
    }

    /// `is_last_chance` says that a blocking call's time is up.
    pub fn answer(&mut self, rank: usize, request: &Request, is_last_chance: bool) -> Answer {
        let before = self.fabric.advances();
        let (reply, yielded) = self
            .dispatch(rank, request, is_last_chance)
            .unwrap_or_else(|failure| self.fail(rank, request, failure));
        let mut has_advanced = self.fabric.advances() != before;
        if matches!(yielded, Yield::Something) {
            has_advanced |= matches!(
                request,
                Request::EqRead { peek: false, .. }
                    | Request::EqWrite { .. }
                    | Request::CqSignal { .. }
                    | Request::CounterChange { .. }
            );
            self.record(rank, request, &reply);
        }
        if has_advanced {
            self.advanced_at = self.fabric.now();
        }
        self.record_deliveries();
        self.note_wait(rank, request, &reply, yielded, has_advanced);
        self.refresh_wait_fds(rank);
        Answer {
            reply,
            yielded,
            has_advanced,
        }
    }
}
