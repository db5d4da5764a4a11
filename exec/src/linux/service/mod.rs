//! Answers the ranks' requests from the fabric. It knows nothing of threads or of wall time.

mod adapter;
mod address;
mod addressing;
mod answer;
mod auth_keys;
mod call_names;
mod connections;
mod device_memory;
mod dispatch;
#[cfg(test)]
mod fuzz;
mod info;
mod memory;
mod names;
mod objects;
mod old_pages;
mod opening;
mod options;
mod places;
mod posts;
mod queues;
mod record;
mod refusals;
mod sanitizer;
mod threading;
mod variables;
mod waiting;

use std::rc::Rc;

use muslin_models::random::mix;
use muslin_provider::hook::Effect;
use muslin_provider::protocol::{Fid, Opening, Request};
use muslin_sim::fabric::{Death, Place, Rulebook, Time};
use muslin_sys::{FI_DIRECTED_RECV, FI_TAGGED};
use muslin_transport::{Awaited, Blame, Finding, Outcome, Report};
use rustc_hash::FxHashMap;

use super::os::Pid;
use super::units::{MILLISECOND, NANOSECOND};
use crate::Launch;
use crate::software::Membership;
use crate::transcript::Transcript;
pub use answer::{Answer, Yield};
pub use call_names::any as name_of;
use dispatch::Call;
use info::Offers;
use memory::{Fabric, Processes};
use objects::{Held, Objects};
pub use places::{ProviderStack, Site};
use record::Recorder;
use threading::{Breaches, Sharing, ThreadCall};
use waiting::{WaitFd, Waits};

/// How many waits of one rank a report explains one by one.
const MOST_WAITS: usize = 4;

/// Virtual time without progress, after which a failure is probably a timeout.
const LONG_WAIT: Time = 500 * MILLISECOND;

/// The virtual time that we give a call of a real provider's which does something.
const REAL_CALL_COST: Time = 100 * NANOSECOND;

#[derive(Default)]
struct Rank {
    objects: Objects,
    wait_fds: Vec<WaitFd>,
    waits: Waits,
    sharing: Sharing,
    /// On a real provider, what each counter last showed.
    counts: FxHashMap<Fid, i64>,
    has_opened: bool,
    mpi: Option<Membership>,
    /// The model with the values of the rank's variables, once it has asked for a provider.
    rulebook: Option<Rc<Rulebook>>,
}

pub struct Service<'a> {
    launch: &'a Launch,
    pub fabric: Fabric,
    ranks: Vec<Rank>,
    /// The virtual time that passed before the first rank. The fabric's own time starts there.
    offset: Time,
    /// The fabric's count of advances at the end of the last turn.
    advances_seen: u64,
    is_audited: bool,
    breaches: Breaches,
    names: names::Names,
    refusals: refusals::Refusals,
    variables: variables::Variables,
    /// Where the program made the call that is being answered.
    place: Place,
    has_opened_endpoint: bool,
    /// The ranks whose process has gone, and of which the fabric has not been told.
    detached: Vec<usize>,
    /// When the job last got somewhere.
    advanced_at: Time,
    /// The account of a long wait, kept in case the program gives up and fails.
    stall: Option<Vec<Finding>>,
    recorder: Option<Recorder<'a>>,
}

impl<'a> Service<'a> {
    pub fn new(launch: &'a Launch, transcript: Option<&'a mut Transcript>) -> Self {
        let memory = Processes::new(transcript.is_some(), launch.call_numbers);
        let rulebook = Rulebook::new(launch.model.clone());
        let mut fabric = Fabric::new(rulebook, &launch.schedule(), launch.limits(), memory);
        fabric.set_nics(launch.nics);
        fabric.inspect_buffers();
        launch
            .device
            .iter()
            .for_each(|it| fabric.install(it.clone()));
        Self {
            launch,
            fabric,
            ranks: Vec::new(),
            offset: 0,
            advances_seen: 0,
            is_audited: launch.model.compiled().settings().audit,
            breaches: Breaches::default(),
            names: names::Names::default(),
            refusals: refusals::Refusals::default(),
            variables: variables::Variables::default(),
            place: Place::Unknown,
            has_opened_endpoint: false,
            detached: Vec::new(),
            advanced_at: 0,
            stall: None,
            recorder: transcript.map(Recorder::new),
        }
    }

    pub fn add_rank(&mut self, host: usize) -> usize {
        self.fabric.memory().pids.push(None);
        let (rank, mut state) = (self.fabric.add_rank(host), Rank::default());
        (state.objects.rank, state.objects.host) = (rank, host);
        self.ranks.push(state);
        self.fabric.set_fault_alarms(rank);
        rank
    }

    /// Puts a rank that has opened nothing on another host.
    pub fn move_rank(&mut self, rank: usize, host: usize) {
        self.ranks[rank].objects.host = host;
        self.fabric.move_rank(rank, host);
    }

    /// A process becomes a rank.
    pub fn attach(&mut self, rank: usize, pid: Pid, mpi: Option<Membership>) {
        self.fabric.memory().attach(rank, pid);
        self.fabric.set_running(rank, false);
        (self.ranks[rank].mpi, self.ranks[rank].rulebook) = (mpi, None);
    }

    /// A rank's address space is gone. Its process id may be someone else's from now on. Returns
    /// whether it has opened nothing, so that another process may be this rank.
    pub fn detach(&mut self, rank: usize) -> bool {
        self.fabric.memory().pids[rank] = None;
        self.ranks[rank].wait_fds.clear();
        let is_unused = !self.ranks[rank].has_opened && !self.launch.is_real;
        match is_unused {
            // A rank that is marked as running is struck by no fault.
            true => self.fabric.set_running(rank, !self.fabric.is_killed(rank)),
            false => self.detached.push(rank),
        }
        is_unused
    }

    /// Whether a rank's process has gone, and the fabric has yet to be told.
    pub fn has_detached_ranks(&self) -> bool {
        !self.detached.is_empty()
    }

    /// Closes what detached ranks left open. Returns whether there were any.
    pub fn end_detached_ranks(&mut self) -> bool {
        let mut detached = std::mem::take(&mut self.detached);
        detached.sort_unstable();
        for &rank in &detached {
            self.fabric.end_rank(rank);
            // A rank that has finished stays marked as running, so that no fault strikes it any more.
            self.fabric.set_running(rank, !self.fabric.is_killed(rank));
            let held = std::mem::take(&mut self.ranks[rank]).objects.by_fid;
            let leases = held.values().filter_map(Held::lease);
            leases.for_each(|(_, lease)| self.names.release(lease));
        }
        !detached.is_empty()
    }

    /// A rank's clock, or else the fabric's.
    pub fn clock(&self, rank: Option<usize>) -> Time {
        self.offset + rank.map_or_else(|| self.fabric.now(), |rank| self.fabric.clock(rank))
    }

    pub fn has_events(&self) -> bool {
        self.fabric.next_time().is_some()
    }

    /// Does the next thing that is due, unless that comes after `limit`.
    pub fn step(&mut self, limit: Option<Time>) -> bool {
        let is_due = self
            .fabric
            .next_time()
            .is_some_and(|next| limit.is_none_or(|limit| self.offset + next <= limit));
        if is_due {
            self.fabric.step();
            self.record_deliveries();
        }
        is_due
    }

    pub fn pass_time(&mut self, until: Time) {
        if self.ranks.is_empty() {
            self.offset = self.offset.max(until);
        }
        let until = until.saturating_sub(self.offset);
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

    /// How the run must end now: by the provider's doing, or as a hang at one of its limits.
    pub fn death(&self) -> Option<Death> {
        let limit = self.fabric.has_reached_limit().then_some(Death::Hang);
        self.fabric.death().or(limit)
    }

    /// A rank waits. If it `wants_another` turn, it gets one after the events that are overdue.
    pub fn end_turn(&mut self, rank: usize, wants_another: bool) {
        let advances = self.fabric.advances();
        let has_advanced = std::mem::replace(&mut self.advances_seen, advances) != advances;
        if wants_another {
            self.fabric.wake_again(rank, has_advanced);
        }
    }

    /// Adds to the digest which thread has made a call, unless that is the main thread.
    pub fn note_thread(&mut self, rank: usize, thread: u32) {
        if thread != 0 {
            self.fabric.add_to_digest(rank, thread.into());
        }
    }

    pub fn audits_threads(&self) -> bool {
        self.is_audited
    }

    /// Compares a call with those that other threads are in. Returns whether it needs serializing.
    pub fn check_threading<'b>(
        &mut self,
        rank: usize,
        own: ThreadCall,
        others: impl Iterator<Item = ThreadCall<'b>>,
    ) -> bool {
        let sharing = &self.ranks[rank].sharing;
        for other in others {
            if let Some(breach) = sharing.breach(own.1, other.1) {
                self.breaches.add(&self.fabric, rank, breach, [own, other]);
            }
        }
        sharing.needs_serializing(own.1)
    }

    /// Notes how a real provider has answered a thread's call. Returns whether the job has advanced.
    pub fn observe(
        &mut self,
        rank: usize,
        thread: u32,
        (call, place): (&'static str, Place),
        object: Fid,
        result: i64,
        effect: Effect,
    ) -> bool {
        match effect {
            Effect::Nothing => return false,
            Effect::Counted
                if self.ranks[rank].counts.insert(object, result).unwrap_or(0) == result =>
            {
                return false;
            }
            Effect::Endpoint => self.has_opened_endpoint = true,
            Effect::Posted => self.fabric.count_real_post(rank, call, place),
            _ => {}
        }
        let answer = call
            .bytes()
            .map(u64::from)
            .fold(mix(thread.into(), result as u64), mix);
        self.fabric.note_real_answer(
            rank,
            answer,
            REAL_CALL_COST,
            matches!(effect, Effect::Read | Effect::Counted),
        );
        if let Some(recorder) = &mut self.recorder {
            recorder.add(
                &self.fabric,
                rank,
                format!("{call} of thread {thread} gave {result}"),
                None,
            );
        }
        // A call that keeps failing is a wait.
        result >= 0
    }

    pub fn has_wait_fds(&self, rank: usize) -> bool {
        !self.ranks[rank].wait_fds.is_empty()
    }

    pub fn take_stall(&mut self) -> Vec<Finding> {
        self.stall.take().unwrap_or_default()
    }

    pub fn explain_no_endpoint(&self) -> Option<Vec<Finding>> {
        (!self.has_opened_endpoint).then(|| {
            if !self.launch.is_modelled() {
                let omission = match self.launch.device {
                    Some(_) => "never looked for an adapter through libibverbs".into(),
                    None => format!("opened no endpoint of `{}`", self.launch.provider),
                };
                let message = format!("The job {omission}, so whatever it did was not tested.");
                return vec![Finding::new("no-endpoint", Blame::Unspecified, message)];
            }
            self.refusals
                .explain(&self.launch.model, &self.launch.provider)
        })
    }

    /// `told` are the launcher's own findings.
    pub fn report(&self, outcome: Outcome, mut told: Vec<Finding>) -> Report {
        if self.fabric.has_reached_limit() {
            let outlasts = |rank: &usize| {
                self.is_waiting(*rank)
                    && self.fabric.is_wait_worth_explaining(*rank, Awaited::Change)
            };
            told.extend(self.fabric.explain_limit());
            told.extend(self.explain_hang((0..self.ranks.len()).filter(outlasts)));
        }
        told.splice(..0, self.breaches.findings.iter().cloned());
        let mut report = Report::new(self.launch.target(), self.launch.seed, outcome);
        let of_model = self
            .launch
            .is_modelled()
            .then(|| self.launch.model.evidence());
        report.evidence = of_model.or(self.launch.device.as_ref().map(|it| it.evidence));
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
        let is_unexplained = |it: &Finding| it.blame == Blame::Unspecified && it.rule.is_none();
        let has_middleware = self.fabric.memory_ref().places.has_middleware();
        let mut hangs = report.findings.iter().filter(|it| it.kind == "hang");
        if outcome == Outcome::Hang
            && has_middleware
            && self.launch.device.is_none()
            && hangs.all(is_unexplained)
        {
            (report.findings).extend(self.refusals.other_release(&self.launch.model));
        }
        report.findings.extend(self.refusals.unsupported());
        report.observe("ranks", self.ranks.len().to_string());
        self.variables.add_to(&mut report);
        if let Some(death) = self.fabric.death() {
            report.observe("died", death.to_string());
        }
        report
    }

    /// What each of these ranks waits for, and why it does not come.
    pub fn explain_hang(&self, ranks: impl Iterator<Item = usize>) -> Vec<Finding> {
        let waits_of = |rank: usize| {
            let waits = &self.ranks[rank].waits;
            let is_direct = |place| self.fabric.memory_ref().is_direct(place);
            // A verbs program polls, and waits on channels, from lines of its own. Each can be the stuck one.
            let told = match waits.all() {
                all @ [_, ..]
                    if self.launch.device.is_some()
                        && all.len() <= MOST_WAITS
                        && all.iter().all(|it| is_direct(it.1)) =>
                {
                    all.to_vec()
                }
                _ => vec![waits.foremost()],
            };
            told.into_iter()
                .map(move |(awaited, place)| (rank, awaited, place))
        };
        self.fabric
            .explain_hang(&ranks.flat_map(waits_of).collect::<Vec<_>>())
    }

    /// Whether a rank has looked for something in vain since it last got anywhere.
    pub fn is_waiting(&self, rank: usize) -> bool {
        !self.ranks[rank].waits.is_empty()
    }

    /// Whether a read of the object could find or do anything.
    pub fn needs_attention(&self, rank: usize, fid: Fid) -> bool {
        waiting::needs_attention(&self.fabric, &self.ranks[rank].objects, fid) == Some(true)
    }

    /// Returns whether a descriptor has become readable.
    pub fn refresh_wait_fds(&mut self, rank: usize) -> bool {
        let Rank {
            objects, wait_fds, ..
        } = &mut self.ranks[rank];
        let raised = wait_fds
            .iter_mut()
            .map(|it| it.refresh(&self.fabric, objects));
        raised.filter(|is_raised| *is_raised).count() > 0
    }

    fn record_deliveries(&mut self) {
        if let Some(recorder) = &mut self.recorder {
            recorder.deliveries(&mut self.fabric);
        }
    }

    /// Says where the next call is made.
    pub fn call_from(&mut self, place: Place) {
        self.place = place;
        self.fabric.call_from(place);
    }

    /// `is_last_chance` says that a blocking call's time is up.
    pub fn answer(&mut self, rank: usize, request: &Request, is_last_chance: bool) -> Answer {
        let before = self.fabric.advances();
        let Rank {
            objects,
            wait_fds,
            waits,
            sharing,
            has_opened,
            mpi,
            rulebook,
            ..
        } = &mut self.ranks[rank];
        if let (Request::GetInfo { query }, None) = (request, &rulebook) {
            let own = self
                .variables
                .rulebook_for(&self.launch.model, &query.variables);
            self.fabric.set_rulebook(rank, rulebook.insert(own).clone());
        }
        let model = rulebook
            .as_ref()
            .map_or(&self.launch.model, |it| it.model());
        let provider = self.launch.provider.as_str();
        let call = Call {
            fabric: &mut self.fabric,
            objects,
            wait_fds,
            names: &mut self.names,
            refusals: &mut self.refusals,
            offers: Offers {
                model,
                provider,
                nics: model.usable_nics(self.launch.nics),
            },
            place: self.place,
            is_last_chance,
            is_audited: self.is_audited,
        };
        let (reply, yielded) = call.answer(request);
        let mut has_advanced = self.fabric.advances() != before;
        self.has_opened_endpoint |= matches!(request, Request::Verbs { .. });
        if matches!(yielded, Yield::Something) {
            has_advanced |= matches!(
                request,
                Request::EqRead { peek: false, .. }
                    | Request::EqWrite { .. }
                    | Request::CqSignal { .. }
                    | Request::CounterChange { .. }
            );
            sharing.note(request);
            match request {
                Request::CqRead { .. }
                | Request::Verbs {
                    call: muslin_verbs::Call::Poll { .. },
                } => self.stall = None,
                Request::Open {
                    what: Opening::Endpoint { info },
                    ..
                } => {
                    self.has_opened_endpoint = true;
                    if info.caps & FI_TAGGED != 0 {
                        let has_cq_data =
                            info.caps & FI_DIRECTED_RECV != 0 && info.domain.cq_data_size >= 4;
                        let layout = &mut self.fabric.memory().tag_layout;
                        *layout =
                            layout.or(mpi.and_then(|it| it.tag_layout(provider, has_cq_data)));
                    }
                }
                Request::Open { .. } | Request::Verbs { .. } => *has_opened = true,
                _ => {}
            }
            if let Some(recorder) = &mut self.recorder {
                recorder.call(&mut self.fabric, (rank, self.place), request, &reply);
            }
        }
        if has_advanced {
            self.advanced_at = self.fabric.now();
        }
        let answer = Answer {
            reply,
            yielded,
            has_advanced,
        };
        waits.note(objects, request, &answer, self.place);
        self.record_deliveries();
        self.refresh_wait_fds(rank);
        answer
    }
}
