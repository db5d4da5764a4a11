//! The hub, which coordinates a job: it relays exchanges, detects hangs and writes the report.

use std::io;
use std::time::{Duration, Instant};

use muslin_transport::{Blame, Finding, Outcome, Report};

use super::config::{Config, Place, finding_of};
use super::link::{ToHub, ToRank};
use super::member::{Member, State, listen_to};
use super::watchdog::Stall;
use super::{interrupt, link, watchdog};

/// How many observations or unfinished exchanges one rank may have.
const MAX_ITEMS: usize = 1 << 20;
/// How many findings a report keeps. Each is compared with all before it.
const MAX_FINDINGS: usize = 8192;

pub(super) struct Hub<'a> {
    config: &'a Config,
    members: Vec<Member>,
    report: Report,
    /// How a rank died, if one did.
    died: Option<&'static str>,
    may_be_sending: bool,
    /// Time that the hub has been awake for, so that being suspended is not a hang.
    now: Duration,
    /// When the ranks were last told to stop or to go on shutting down, and how long they may take.
    ordered: Option<(Duration, Duration)>,
}

impl<'a> Hub<'a> {
    pub fn run(config: &'a Config, members: Vec<Member>) -> Result<Report, String> {
        let incoming = listen_to(config, &members)
            .map_err(|error| format!("cannot start a thread: {error}"))?;
        let report = Report::new(config.target(), config.settings.seed, Outcome::Ok);
        let mut hub = Self {
            config,
            members,
            report,
            died: None,
            may_be_sending: false,
            now: Duration::ZERO,
            ordered: None,
        };
        let (beat, mut last_check) = (config.settings.heartbeat_interval(), Instant::now());
        while hub.members.iter().any(|member| member.state != State::Gone) {
            match incoming.recv_timeout(beat.saturating_sub(last_check.elapsed())) {
                Ok((rank, _)) if hub.members[rank].state == State::Gone => {}
                Ok((rank, Ok(message))) => hub.handle(rank, message),
                Ok((rank, Err(error))) => hub.lose(rank, &error),
                Err(_) => {}
            }
            if last_check.elapsed() >= beat {
                hub.now += last_check.elapsed().min(2 * beat);
                last_check = Instant::now();
                hub.check();
            }
            hub.release_if_ready();
        }
        Ok(hub.conclude())
    }

    fn handle(&mut self, rank: usize, message: ToHub) {
        let member = &mut self.members[rank];
        match message {
            ToHub::Beat(beat) => member.watch.note(beat, self.now),
            ToHub::Observed(name, value) => {
                member.observed.insert(name, value);
            }
            ToHub::Contributed(bytes) => {
                member.contributions.push_back(bytes);
                self.share();
            }
            ToHub::Published(key, value) => {
                let frame = link::frame(&ToRank::Published(rank, key, value));
                self.broadcast(&frame, |member| member.state == State::Busy);
            }
            ToHub::Serving => self.lose_client(rank),
            ToHub::Layered(provider) => self.report.target = format!("ofi:{provider}"),
            ToHub::Failed(outcome, finding) => self.fail(outcome, *finding),
            ToHub::Found(finding) => self.keep(*finding),
            ToHub::MayBeSending => self.may_be_sending = true,
            ToHub::Ready => {
                member.state = State::Ready;
                self.lose_client(rank);
            }
            ToHub::Goodbye if member.place == Place::Process => member.state = State::Leaving,
            ToHub::Goodbye => member.state = State::Gone,
        }
        let member = &self.members[rank];
        if member.observed.len().max(member.contributions.len()) > MAX_ITEMS {
            let what = format!("has more than {MAX_ITEMS} observations or unfinished exchanges");
            self.abandon(
                rank,
                Outcome::Error,
                finding_of(rank, "error", Blame::Program, what),
            );
        }
    }

    /// Tells the servers, if this rank was their last client.
    fn lose_client(&mut self, rank: usize) {
        let was_client = std::mem::take(&mut self.members[rank].is_client);
        if was_client && self.report.is_ok() && self.members.iter().all(|it| !it.is_client) {
            self.broadcast(&link::frame(&ToRank::ClientsEnded), |it| {
                it.state == State::Busy
            });
        }
    }

    /// Broadcasts a round of exchange, once every rank has contributed.
    fn share(&mut self) {
        if self
            .members
            .iter()
            .all(|member| !member.contributions.is_empty())
        {
            let parts = self
                .members
                .iter_mut()
                .filter_map(|member| member.contributions.pop_front());
            let frames: Vec<_> = parts
                .map(|bytes| link::frame(&ToRank::Share(bytes)))
                .collect();
            self.broadcast(&frames.concat(), |member| member.state == State::Busy);
        }
    }

    /// Ignores errors: a link's reader thread reports a break.
    fn broadcast(&self, frames: &[u8], is_for: impl Fn(&Member) -> bool) {
        for member in self.members.iter().filter(|member| is_for(member)) {
            let _ = member.link.send_bytes(frames);
        }
    }

    fn release_if_ready(&mut self) {
        let is_ready = |member: &Member| member.state == State::Ready;
        if self.members.iter().any(is_ready)
            && self
                .members
                .iter()
                .all(|member| member.state != State::Busy)
        {
            if !self.may_be_sending && self.members.iter().all(is_ready) {
                self.broadcast(&link::frame(&ToRank::AllIdle), is_ready);
            }
            self.broadcast(&link::frame(&ToRank::Proceed), is_ready);
            self.ordered = Some((self.now, self.config.settings.set_up_timeout()));
            for member in self.members.iter_mut().filter(|member| is_ready(member)) {
                member.state = State::Busy;
            }
        }
    }

    /// Records a failure, and at the first one stops every rank.
    fn fail(&mut self, outcome: Outcome, finding: Finding) {
        let is_first = self.report.is_ok();
        // A rank that finds a wrong result closes its endpoint, and its peer's error may come first.
        if is_first
            || self.died.is_none()
                && (self.report.outcome, outcome) == (Outcome::Error, Outcome::Wrong)
        {
            self.report.outcome = if outcome == Outcome::Ok {
                Outcome::Error
            } else {
                outcome
            };
        }
        let is_interrupted = finding == interrupt::finding();
        self.keep(finding);
        if is_first {
            let is_hung = outcome == Outcome::Hang;
            self.broadcast(
                &link::frame(&ToRank::Stop {
                    is_hung,
                    is_interrupted,
                }),
                |member| member.state != State::Gone,
            );
            self.ordered = Some((self.now, watchdog::GRACE));
        }
    }

    fn keep(&mut self, finding: Finding) {
        let findings = &mut self.report.findings;
        if findings.len() < MAX_FINDINGS && !findings.contains(&finding) {
            findings.push(finding);
        }
    }

    /// Goes on without a rank.
    fn abandon(&mut self, rank: usize, outcome: Outcome, finding: Finding) {
        (self.members[rank].state, self.members[rank].child) = (State::Gone, None);
        self.fail(outcome, finding);
    }

    /// A death decides the outcome, since it explains what the other ranks went through.
    fn record_death(&mut self, rank: usize, how: &'static str, finding: Finding) {
        let outcome = if how == "hang" {
            Outcome::Hang
        } else {
            Outcome::Error
        };
        self.abandon(rank, outcome, finding);
        if self.died.is_none() {
            (self.died, self.report.outcome) = (Some(how), outcome);
        }
    }

    fn lose(&mut self, rank: usize, error: &io::Error) {
        let member = &mut self.members[rank];
        let Some(child) = member.child.take() else {
            let finding = finding_of(rank, "lost", Blame::Unspecified, link::describe(error));
            return self.abandon(rank, Outcome::Error, finding);
        };
        let ending = child.reap();
        match ending.death() {
            Some(how) => self.record_death(
                rank,
                how,
                finding_of(rank, "crash", ending.blame(), &ending),
            ),
            None if member.state == State::Leaving && ending.is_success() => {
                member.state = State::Gone
            }
            None if member.watch.has_started() => {
                self.abandon(
                    rank,
                    Outcome::Error,
                    finding_of(rank, "lost", Blame::Unspecified, &ending),
                );
            }
            None => {
                let what = format!(
                    "{ending} before it reached the run; check the arguments of `processes`"
                );
                self.abandon(
                    rank,
                    Outcome::Error,
                    finding_of(rank, "launch", Blame::Program, what),
                );
            }
        }
    }

    fn check(&mut self) {
        self.broadcast(&link::frame(&ToRank::Beat), |member| {
            member.place == Place::Host
        });
        if self.report.is_ok() && interrupt::is_pending(self.config) {
            self.fail(Outcome::Error, interrupt::finding());
        }
        (0..self.members.len()).for_each(|rank| self.check_rank(rank));
        if self.ordered.is_none() && self.stalled_for() > self.config.settings.hang_timeout() {
            self.fail(Outcome::Hang, self.timeout());
        }
    }

    fn check_rank(&mut self, rank: usize) {
        let (settings, member) = (&self.config.settings, &self.members[rank]);
        if member.state == State::Gone {
            return;
        }
        let ordered = self.ordered.filter(|_| member.state != State::Ready);
        let limit = member.silence_limit(settings);
        match (member.watch).stall(settings, limit, self.now, ordered) {
            None => {}
            Some(Stall::Stuck(call)) => {
                let what = format!("never returned from {call}");
                let finding = finding_of(rank, "stuck", Blame::Provider, what);
                self.record_death(rank, "hang", finding);
            }
            // The job failed for another reason, so this rank is not to blame for computing.
            Some(Stall::IgnoresStop)
                if !matches!(self.report.outcome, Outcome::Ok | Outcome::Hang) =>
            {
                let what = "was still busy when the job ended, and was not waited for";
                let finding = finding_of(rank, "lost", Blame::Unspecified, what);
                self.abandon(rank, Outcome::Error, finding);
            }
            Some(Stall::IgnoresStop) => {
                let what = "was told to stop, and is busy in code that never awaits";
                let finding = finding_of(rank, "spin", Blame::Program, what);
                self.abandon(rank, Outcome::Hang, finding);
            }
            Some(Stall::Silent) => {
                let what = match member.is_suspended() {
                    true => {
                        format!("was suspended by a signal, and did not resume within {limit:?}")
                    }
                    false => format!("gave no sign of life for {limit:?}"),
                };
                let finding = finding_of(rank, "lost", Blame::Unspecified, what);
                self.abandon(rank, Outcome::Error, finding);
            }
        }
    }

    fn timeout(&self) -> Finding {
        let hang_timeout = self.config.settings.hang_timeout();
        let has_returned = |rank: &usize| self.members[*rank].state == State::Ready;
        let returned: Vec<_> = (0..self.members.len()).filter(has_returned).collect();
        let returned = match &returned[..] {
            [] => String::new(),
            [only] => format!("; rank {only} has returned"),
            [first, others @ ..] => {
                format!("; rank {first} and {} more have returned", others.len())
            }
        };
        let message = format!("no rank made progress for {hang_timeout:?}{returned}");
        Finding::new("timeout", Blame::Unspecified, message)
    }

    /// For how long every rank is known to have made no progress.
    fn stalled_for(&self) -> Duration {
        let (since, until) =
            self.members
                .iter()
                .fold((Duration::ZERO, self.now), |(since, until), member| {
                    let (advanced, heard) = member.watch.last_times();
                    (since.max(advanced), until.min(heard))
                });
        until.saturating_sub(since)
    }

    fn conclude(mut self) -> Report {
        self.report
            .findings
            .sort_by_key(|finding| (finding.blame != Blame::Provider, finding.rank));
        let verdict = link::frame(&ToRank::Verdict(Box::new(self.report.clone())));
        for member in &mut self.members {
            for (name, value) in member.observed.drain(..) {
                self.report.observe(name, value);
            }
        }
        if let Some(how) = self.died {
            self.report.observe("died", how);
        }
        if self
            .members
            .iter()
            .any(|member| member.place == Place::Host)
        {
            for (name, value) in self.report.observations() {
                let frame = link::frame(&ToRank::Observed(name.into(), value.into()));
                self.broadcast(&frame, |member| member.place == Place::Host);
            }
        }
        self.broadcast(&verdict, |member| member.place != Place::Process);
        self.report
    }
}
