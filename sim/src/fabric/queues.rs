//! Reading completion queues, counters and event queues. Each read drives progress.

use muslin_models::rules::{Call, CompiledClause, Fact, Hold, Point, RuleId, Scope, Situation};
use muslin_transport::{Code, Count, CounterId, CqId, EqId, Error, Event, EventKind, Result};

use super::calls::SetupCall;
use super::edits::{Truth, edit_entry};
use super::entries::{Entry, Queued};
use super::incidents::Effect;
use super::objects::Cq;
use super::table::{CounterKey, CqKey, Ep};
use super::watch::Sight;
use super::{Fabric, Memory, Time};

const READ: &str = "fi_cq_read";

impl<M: Memory> Fabric<M> {
    /// What the model says that a fruitful read costs. Charging it is up to the driver.
    #[inline]
    pub fn poll_cost(&self) -> Time {
        self.poll_cost
    }

    /// `fi_cq_readfrom`: gives `take` up to `most` entries and returns how many, or `FI_EAVAIL`.
    #[inline]
    pub fn cq_read(
        &mut self,
        rank: usize,
        cq: CqId,
        most: usize,
        mut take: impl FnMut(&Entry),
    ) -> Result<usize> {
        self.cq_read_with(rank, cq, most, |entry, _| take(entry))
    }

    /// The same, for a driver that looks at its memory to make sense of an entry.
    #[inline(always)]
    pub(crate) fn cq_read_with(
        &mut self,
        rank: usize,
        cq: CqId,
        most: usize,
        mut take: impl FnMut(&Entry, &M),
    ) -> Result<usize> {
        let key = self.find_cq(rank, cq, READ)?;
        let Cq { sole, reader, .. } = self.cqs[key];
        self.enter(rank);
        match sole {
            Some(ep) => self.progress(ep),
            None if self.drive_under_rules(key)? => {}
            None => return Ok(0),
        }
        let cq = &self.cqs[key];
        if let Some(rule) = cq.killed_by {
            return Err(self.overrun(rule));
        } else if cq.entries.is_empty() {
            return Ok(0);
        }
        let mut count = 0;
        while let Some(next) = self.cqs[key].entries.front() {
            if next.entry.completion.error.is_some() && count == 0 {
                return Err(Error::call(READ, Code::EAVAIL));
            }
            if next.entry.completion.error.is_some() || count == most {
                break;
            }
            self.pop_entry(key, reader, &mut take);
            count += 1;
            if count == most {
                break;
            }
        }
        Ok(count)
    }

    /// Drives progress as the rules allow. False if they make the CQ look empty.
    #[inline(never)]
    fn drive_under_rules(&mut self, key: CqKey) -> Result<bool> {
        let reader = self.cqs[key].reader;
        match reader.map_or(Ok(true), |ep| self.read_makes_progress(key, ep)) {
            Ok(true) => {
                let cq = &self.cqs[key];
                self.progress_all(self.driven(cq.domain, &cq.bound).clone());
            }
            Ok(false) => {}
            Err(error) if error.is_again() => return Ok(false),
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    #[cold]
    fn overrun(&mut self, rule: RuleId) -> Error {
        self.failed_calls.expect(Some(rule), None);
        let why = format!("rule {}", self.rulebook.rule(rule).name);
        Error::refused(READ, Code::EOVERRUN, why)
    }

    /// `fi_cq_readerr`
    pub fn cq_read_error(&mut self, rank: usize, cq: CqId) -> Result<Option<Entry>> {
        let key = self.find_cq(rank, cq, "fi_cq_readerr")?;
        self.enter(rank);
        let is_error = self.cqs[key]
            .entries
            .front()
            .is_some_and(|next| next.entry.completion.error.is_some());
        let mut error = None;
        if is_error {
            self.pop_entry(key, self.cqs[key].reader, |entry, _| error = Some(*entry));
        }
        Ok(error)
    }

    /// Whether a read of this CQ now could find or do anything.
    #[inline]
    pub fn cq_is_ready(&self, cq: CqId) -> bool {
        self.cqs.find(cq.0).is_some_and(|(_, cq)| {
            let has_work = |ep: &Ep| !self.endpoints[*ep].inbox.is_empty();
            let waits = || {
                cq.sole.map_or_else(
                    || self.driven(cq.domain, &cq.bound).iter().any(has_work),
                    |ep| has_work(&ep),
                )
            };
            !cq.entries.is_empty() || waits()
        })
    }

    /// Works out again what a read of a CQ acts on, after its bindings have changed.
    pub(super) fn rewire(&mut self, key: CqKey) {
        let has_rules = |ep: &Ep| {
            let rules = &self.endpoints[*ep].profile.rules;
            !rules.at(Point::Read, Call::CqRead).is_empty()
        };
        let cq = &self.cqs[key];
        let reader = cq.bound.first().copied().filter(has_rules);
        let scope = self.domains[cq.domain].profile.settings.progress_scope;
        let sole = match cq.bound[..] {
            [only] if reader.is_none() && scope == Scope::Bound => Some(only),
            _ => None,
        };
        (self.cqs[key].reader, self.cqs[key].sole) = (reader, sole);
    }

    fn occasion_of_read(&self, cq: CqKey, ep: Ep, next: Option<&Queued>) -> Situation {
        let next = next.map(|next| next.entry.completion).unwrap_or_default();
        Situation {
            flags: next.flags,
            size: next.len as u64,
            tag: next.tag,
            data: next.data,
            cq_fill: self.cqs[cq].entries.len() as u64,
            ..self.occasion_at(ep, None, 0)
        }
    }

    /// Runs the clauses that act on the call itself.
    fn read_makes_progress(&mut self, cq: CqKey, ep: Ep) -> Result<bool> {
        let profile = self.endpoints[ep].profile.clone();
        let acts_on_call = |clause: &&CompiledClause| clause.then.edit.is_none();
        for clause in profile
            .rules
            .at(Point::Read, Call::CqRead)
            .iter()
            .filter(acts_on_call)
        {
            let origin = self.calling(ep, READ, self.place, None);
            let situation = self.occasion_of_read(cq, ep, self.cqs[cq].entries.front());
            if self.fires(clause, &situation, &origin, None, Point::Read) {
                self.apply_to_call(clause, &origin, None)?;
                if clause.then.hold == Some(Hold::Forever) {
                    if !self.endpoints[ep].inbox.is_empty() {
                        self.record(Effect::Starved, Some(clause.rule), &origin, None);
                    }
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Gives `take` the front entry of a CQ that has one.
    #[inline(always)]
    fn pop_entry(&mut self, key: CqKey, reader: Option<Ep>, take: impl FnOnce(&Entry, &M)) {
        if let Some(ep) = reader {
            self.edit_front_entry(key, ep);
        }
        let cq = &mut self.cqs[key];
        let rank = cq.rank as usize;
        let Some(&Queued {
            ref entry,
            serial,
            incident,
        }) = cq.entries.front()
        else {
            return;
        };
        take(entry, &self.memory);
        let it = &entry.completion;
        let is_missed_peek = it.error == Some(Code::ENOMSG);
        // Contexts and addresses stay out of the digest: in a C program they are pointers.
        let fields = [
            serial.number,
            it.flags.bits(),
            it.len as u64,
            it.olen as u64,
            it.tag,
            it.data,
            it.source.0,
            it.error.map_or(0, |code| code.0 as u64),
        ];
        let fold = |hash: u64, field| hash.rotate_left(23).wrapping_mul(5) ^ field;
        let told = fields.into_iter().fold(0, fold);
        cq.errors_ahead = cq.errors_ahead.saturating_sub(1);
        cq.entries.drop_front();
        if is_missed_peek {
            // That is an empty poll, and takes no operation's number.
            let operations = &mut self.ranks[rank].operations;
            *operations -= u64::from(*operations == serial.number + 1);
            if self.quiet_peek.take() == Some((rank, self.advances, self.now)) {
                self.ranks[rank].is_stirred = false;
            }
            return;
        }
        let reader = &mut self.ranks[rank];
        if let Some(incident) = incident {
            self.incidents.note_read(incident, reader.work());
        }
        reader.tell(told, self.now);
        reader.is_stirred = true;
        self.advances += 1;
        self.watch(Sight::Read(serial, rank));
    }

    #[inline(never)]
    fn edit_front_entry(&mut self, cq: CqKey, ep: Ep) {
        let profile = self.endpoints[ep].profile.clone();
        for clause in profile.rules.at(Point::Read, Call::CqRead) {
            let front = self.cqs[cq].entries.front().copied();
            let Some(mut next) = front.filter(|_| clause.then.edit.is_some()) else {
                continue;
            };
            let origin = super::ledger::Origin {
                serial: next.serial,
                ..self.calling(ep, READ, self.place, None)
            };
            if self.fires(
                clause,
                &self.occasion_of_read(cq, ep, Some(&next)),
                &origin,
                None,
                Point::Read,
            ) {
                let truth = Truth {
                    size: next.entry.completion.len,
                    address: next.entry.buf,
                    posted: (next.entry.completion.len as u64, next.entry.completion.tag),
                    serial: next.serial,
                };
                let changed = edit_entry(clause, &mut next.entry, &truth, self.random);
                self.cqs[cq]
                    .entries
                    .front_mut()
                    .into_iter()
                    .for_each(|it| *it = next);
                if changed != 0 {
                    self.record_quirk(Effect::Edited(changed), clause.rule, &origin, None);
                }
            }
        }
    }

    /// `fi_cntr_read` and `fi_cntr_readerr`
    pub fn counter_read(&mut self, rank: usize, counter: CounterId) -> Result<Count> {
        let key = self.find_counter(rank, counter, "fi_cntr_read")?;
        let call = self.domain_call(self.counters[key].domain, Call::CounterRead, "fi_cntr_read");
        let held_by = self.rule_on(&call)?.held_by;
        Ok(self.drive_counter(key, &call, held_by))
    }

    /// One try of `fi_cntr_wait`. `None` if a rule has the call return 0 at once.
    pub fn counter_wait(
        &mut self,
        rank: usize,
        counter: CounterId,
        threshold: u64,
        has_wait_object: bool,
    ) -> Result<Option<Count>> {
        const CALL: &str = "fi_cntr_wait";
        let key = self.find_counter(rank, counter, CALL)?;
        let call = (self.domain_call(self.counters[key].domain, Call::CounterWait, CALL))
            .with_size(threshold)
            .with(Fact::Short, self.counters[key].count.successes < threshold)
            .with(Fact::WaitObject, has_wait_object);
        let ruling = self.rule_on(&call)?;
        let is_dropped = ruling.dropped_by.is_some();
        Ok((!is_dropped).then(|| self.drive_counter(key, &call, ruling.held_by)))
    }

    /// Runs the rules on one try of `fi_cq_sread`. False if it is to find nothing, and drive nothing.
    pub fn admit_cq_wait(&mut self, rank: usize, cq: CqId, has_wait_object: bool) -> Result<bool> {
        const CALL: &str = "fi_cq_sread";
        let key = self.find_cq(rank, cq, CALL)?;
        let call = self.domain_call(self.cqs[key].domain, Call::CqWait, CALL);
        let call = call.with(Fact::WaitObject, has_wait_object);
        let ruling = self.rule_on(&call)?;
        let is_held = ruling.held_by.is_some() && self.cqs[key].entries.is_empty();
        if let Some(rule) = ruling.held_by.filter(|_| is_held && self.cq_is_ready(cq)) {
            self.note_on_call(&call, Effect::Starved, rule);
        }
        Ok(!is_held && ruling.dropped_by.is_none())
    }

    fn drive_counter(
        &mut self,
        key: CounterKey,
        call: &SetupCall,
        held_by: Option<RuleId>,
    ) -> Count {
        let counter = &self.counters[key];
        let (rank, driven) = (
            counter.rank as usize,
            self.driven(counter.domain, &counter.bound),
        );
        match held_by {
            None => self.progress_all(driven.clone()),
            Some(rule) if self.has_work(driven) => self.note_on_call(call, Effect::Starved, rule),
            Some(_) => {}
        }
        let counter = &mut self.counters[key];
        let count = counter.count;
        if std::mem::replace(&mut counter.seen, count) != count {
            self.tell(rank, count.successes ^ count.errors.rotate_left(32));
            self.advance(rank);
        }
        count
    }

    /// `fi_cntr_set`, `fi_cntr_add` and their kin for errors.
    pub fn counter_update(
        &mut self,
        rank: usize,
        counter: CounterId,
        update: impl FnOnce(&mut Count),
    ) -> Result {
        let key = self.find_counter(rank, counter, "fi_cntr_set")?;
        update(&mut self.counters[key].count);
        self.wake(rank);
        Ok(())
    }

    /// The next event or error, which stays in the queue.
    pub fn eq_peek(&mut self, rank: usize, eq: EqId) -> Result<Option<&Event>> {
        let key = self.find_eq(rank, eq, "fi_eq_read")?;
        self.enter(rank);
        self.progress_all(self.eqs[key].bound.clone());
        Ok(self.eqs[key].events.front())
    }

    /// `fi_eq_read`, or `fi_eq_readerr` where that has the next event.
    pub fn eq_read(&mut self, rank: usize, eq: EqId) -> Result<Option<Event>> {
        self.eq_peek(rank, eq)?;
        let key = self.find_eq(rank, eq, "fi_eq_read")?;
        let Some(event) = self.eqs[key].events.pop_front() else {
            return Ok(None);
        };
        let kind = match event.kind {
            EventKind::Error(code) => code.0 as u64,
            EventKind::Connected => 1 << 32,
            EventKind::Shutdown => 2 << 32,
            _ => 3 << 32,
        };
        self.tell(rank, kind);
        self.budget.deliveries += 1;
        self.advance(rank);
        Ok(Some(event))
    }
}
