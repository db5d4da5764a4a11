//! Reading completion queues, counters and event queues. Each read drives progress.

use muslin_models::rules::{Armed, Call, Hold, Occasion, Point};
use muslin_transport::{Code, Count, CounterId, CqId, EqId, Error, Event, EventKind, Result};

use super::edits::edit_entry;
use super::entries::{Entry, Queued};
use super::incidents::Effect;
use super::table::{CqKey, Ep};
use super::watch::Sight;
use super::{Fabric, Memory, Place, Time};

const READ: &str = "fi_cq_read";

impl<M: Memory> Fabric<M> {
    /// What the model says that a fruitful read costs. Charging it is up to the driver.
    #[inline]
    pub fn poll_cost(&self) -> Time {
        self.rulebook.model().timing().poll.0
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
        let key = self.find_cq(rank, cq, READ)?;
        self.enter(rank);
        let reader = self.reader_with_rules(key);
        let makes_progress = match reader.map(|ep| self.read_makes_progress(key, ep)) {
            // That is how a CQ says that it is empty.
            Some(Err(error)) if error.is_again() => return Ok(0),
            ruling => ruling.unwrap_or(Ok(true))?,
        };
        if makes_progress {
            let mut index = 0;
            while let Some(&ep) = self
                .driven(self.cqs[key].domain, &self.cqs[key].bound)
                .get(index)
            {
                self.progress(ep);
                index += 1;
            }
        }
        if let Some(rule) = self.cqs[key].killed_by {
            return Err(Error::refused(
                READ,
                Code::EOVERRUN,
                format!("rule {}", self.rulebook.rule(rule).name),
            ));
        }
        let mut count = 0;
        while let Some(next) = self.cqs[key].entries.front() {
            if next.entry.completion.error.is_some() && count == 0 {
                return Err(Error::call(READ, Code::EAVAIL));
            }
            if next.entry.completion.error.is_some() || count == most {
                break;
            }
            take(&self.pop_entry(key, reader));
            count += 1;
        }
        Ok(count)
    }

    /// `fi_cq_readerr`
    pub fn cq_read_error(&mut self, rank: usize, cq: CqId) -> Result<Option<Entry>> {
        let key = self.find_cq(rank, cq, "fi_cq_readerr")?;
        self.enter(rank);
        let is_error = self.cqs[key]
            .entries
            .front()
            .is_some_and(|next| next.entry.completion.error.is_some());
        Ok(is_error.then(|| self.pop_entry(key, self.reader_with_rules(key))))
    }

    /// Whether a read of this CQ now could find or do anything.
    #[inline]
    pub fn cq_is_ready(&self, cq: CqId) -> bool {
        self.cqs.find(cq.0).is_some_and(|(_, cq)| {
            let has_work = |ep: &Ep| !self.endpoints[*ep].inbox.is_empty();
            !cq.entries.is_empty() || self.driven(cq.domain, &cq.bound).iter().any(has_work)
        })
    }

    /// The endpoint whose rules act on reads of a CQ, if it has any such.
    #[inline]
    fn reader_with_rules(&self, cq: CqKey) -> Option<Ep> {
        let has_rules = |ep: &Ep| {
            !self.endpoints[*ep]
                .profile
                .rules
                .at(Point::Read, Call::CqRead)
                .is_empty()
        };
        self.cqs[cq].bound.first().copied().filter(has_rules)
    }

    fn occasion_of_read(&self, cq: CqKey, ep: Ep, next: Option<&Queued>) -> Occasion {
        let next = next.map(|next| next.entry.completion).unwrap_or_default();
        Occasion {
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
        let acts_on_call = |armed: &&Armed| armed.then.edit.is_none();
        for armed in profile
            .rules
            .at(Point::Read, Call::CqRead)
            .iter()
            .filter(acts_on_call)
        {
            let origin = self.calling(ep, READ, Place::Unknown, None);
            let occasion = self.occasion_of_read(cq, ep, self.cqs[cq].entries.front());
            if self.fires(armed, &occasion, &origin, None, Point::Read) {
                self.apply_to_call(armed, &origin, None)?;
                if armed.then.hold == Some(Hold::Forever) {
                    if !self.endpoints[ep].inbox.is_empty() {
                        self.record(Effect::Starved, Some(armed.rule), &origin, None);
                    }
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Takes the front entry of a CQ that has one.
    #[inline]
    fn pop_entry(&mut self, key: CqKey, reader: Option<Ep>) -> Entry {
        if let Some(ep) = reader {
            self.edit_front_entry(key, ep);
        }
        let cq = &mut self.cqs[key];
        let rank = cq.rank as usize;
        cq.errors_ahead = cq.errors_ahead.saturating_sub(1);
        let Some(Queued { entry, serial, .. }) = cq.entries.pop_front() else {
            return Entry::default();
        };
        let it = &entry.completion;
        if it.error == Some(Code::ENOMSG) {
            // A missed peek is an empty poll, and takes no operation's number.
            self.ranks[rank].operations -=
                u64::from(self.ranks[rank].operations == serial.number + 1);
            return entry;
        }
        self.watch(Sight::Read(serial, rank));
        // Contexts and addresses stay out of the digest: in a C program they are pointers.
        let error = it.error.map_or(0, |code| code.0 as u64);
        let fields = [
            serial.number,
            it.flags.bits(),
            it.len as u64,
            it.olen as u64,
            it.tag,
            it.data,
            it.source.0,
            error,
        ];
        self.tell(
            rank,
            fields.into_iter().fold(0, |hash: u64, field| {
                hash.rotate_left(23).wrapping_mul(5) ^ field
            }),
        );
        self.advance(rank);
        entry
    }

    fn edit_front_entry(&mut self, cq: CqKey, ep: Ep) {
        let profile = self.endpoints[ep].profile.clone();
        for armed in profile.rules.at(Point::Read, Call::CqRead) {
            let (Some(edit), Some(mut next)) =
                (&armed.then.edit, self.cqs[cq].entries.front().copied())
            else {
                continue;
            };
            let origin = super::ledger::Origin {
                serial: next.serial,
                ..self.calling(ep, READ, Place::Unknown, None)
            };
            if self.fires(
                armed,
                &self.occasion_of_read(cq, ep, Some(&next)),
                &origin,
                None,
                Point::Read,
            ) {
                let truth = (next.entry.completion.len as u64, next.entry.buf);
                let changed = edit_entry(edit, &mut next.entry, truth, (self.random, next.serial));
                self.cqs[cq].entries[0] = next;
                if changed != 0 {
                    self.record_quirk(Effect::Edited(changed), armed.rule, &origin, None);
                }
            }
        }
    }

    /// `fi_cntr_read` and `fi_cntr_readerr`
    pub fn counter_read(&mut self, rank: usize, counter: CounterId) -> Result<Count> {
        let key = self.find_counter(rank, counter, "fi_cntr_read")?;
        self.enter(rank);
        let counter = &self.counters[key];
        self.driven(counter.domain, &counter.bound)
            .clone()
            .into_iter()
            .for_each(|ep| self.progress(ep));
        let counter = &mut self.counters[key];
        let count = counter.count;
        if std::mem::replace(&mut counter.seen, count) != count {
            self.tell(rank, count.successes ^ count.errors.rotate_left(32));
            self.advance(rank);
        }
        Ok(count)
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
        self.eqs[key]
            .bound
            .clone()
            .into_iter()
            .for_each(|ep| self.progress(ep));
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
        self.advance(rank);
        Ok(Some(event))
    }
}
