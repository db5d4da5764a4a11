//! Writes, reads and atomics, at their target.

use muslin_models::rules::{Fact, Facts, Level, Payload, Protocol, Traffic};
use muslin_transport::{Access, AtomicOp, Code, Flags, MrMode, OpKind};

use super::arrival::Treatment;
use super::incidents::Effect;
use super::ledger::{Slice, Stage, Transfer};
use super::memory::{self, Segments};
use super::table::Tx;
use super::watch::Sight;
use super::wire::Word;
use super::{Fabric, Memory, Segment};

impl Transfer {
    /// What the target's counter counts it as.
    pub(super) fn kind_at_target(&self) -> Flags {
        if self.fetches() {
            Flags::REMOTE_READ
        } else {
            Flags::REMOTE_WRITE
        }
    }

    /// Where the answer to a read or fetch goes.
    pub(super) fn answer_buffers(&self) -> &Segments {
        match &self.more {
            Some(more) if self.kind != OpKind::Read => &more.result,
            _ => &self.local,
        }
    }

    pub(super) fn access_needed(&self) -> Access {
        match self.kind {
            OpKind::Write | OpKind::Atomic => Access::REMOTE_WRITE,
            OpKind::Read => Access::REMOTE_READ,
            _ if self.atomic().is_some_and(|(op, _)| op == AtomicOp::Read) => Access::REMOTE_READ,
            _ => Access::REMOTE,
        }
    }
}

impl<M: Memory> Fabric<M> {
    /// Where in the target's memory a transfer aims, and what is wrong with that.
    pub(super) fn aim(&self, tx: Tx) -> (Segments, Facts) {
        let transfer = &self.transfers[tx];
        let target = &self.endpoints[transfer.to];
        let is_virtual = target
            .profile
            .info
            .mr_mode
            .spelled_out()
            .contains(MrMode::VIRT_ADDR);
        let (mut segments, mut facts) = (Segments::new(), Facts::default());
        for span in transfer.remote() {
            let region = self
                .region_by_key
                .get(&(target.domain, span.key))
                .map(|key| &self.regions[*key])
                .filter(|region| span.len == 0 || region.is_reached_through(transfer.to));
            let address = match region {
                Some(region) => {
                    let offset = span.addr.wrapping_sub(region.base);
                    let is_inside = region.holds(offset, span.len);
                    facts = (facts.with(Fact::OutOfBounds, !is_inside)).with(
                        Fact::Forbidden,
                        !region.access.contains(transfer.access_needed()),
                    );
                    region.address.wrapping_add(offset)
                }
                None => {
                    facts = facts.with(Fact::BadKey, true);
                    if is_virtual { span.addr } else { 0 }
                }
            };
            segments.push(Segment {
                address,
                len: span.len,
                region: None,
            });
        }
        (
            segments,
            facts.with(Fact::BadAccess, facts != Facts::default()),
        )
    }

    pub(super) fn note_access(&mut self, tx: Tx) {
        let (_, facts) = self.aim(tx);
        self.transfers[tx].facts = self.transfers[tx].facts.union(facts);
        if facts.has(Fact::BadAccess) {
            self.note_access_error(tx);
        }
    }

    /// Does it, on behalf of the target. `slice` is the receive that its CQ data uses up.
    pub(super) fn perform(&mut self, tx: Tx, treatment: Treatment, slice: Option<Slice>) {
        let (segments, facts) = self.aim(tx);
        let Transfer {
            to,
            link,
            kind,
            flags,
            size,
            ..
        } = self.transfers[tx];
        self.transfers[tx].facts = self.transfers[tx].facts.union(facts);
        let is_allowed = !facts.has(Fact::BadAccess) || treatment.unchecked.is_some();
        if !is_allowed || !self.touch(tx, &segments) {
            let code = if is_allowed {
                Code::EFAULT
            } else {
                Code::EACCES
            };
            self.note_access_error(tx);
            self.accuse_of_access(tx);
            self.refuse_at_target(tx, code, None);
            return slice
                .into_iter()
                .for_each(|slice| self.end_slice(tx, &slice, Some(code)));
        }
        if facts.has(Fact::BadAccess) {
            self.note_access_error(tx);
            self.record_on(tx, Effect::Unchecked, treatment.unchecked);
        }
        self.set_stage(tx, Stage::Visible);
        if let Some(records) = &mut self.endpoints[to].records {
            records.note_use(false);
        }
        let is_watched = self.is_watched_at_target(tx);
        if !is_watched && self.endpoints[to].is_open {
            self.count(to, self.transfers[tx].kind_at_target(), true);
        }
        self.wake(self.rank_of(to));

        let transfer = &self.transfers[tx];
        if transfer.protocol == Protocol::Direct {
            // Nothing travels: the initiator did it all.
        } else if transfer.fetches() {
            self.acknowledge(tx, Level::Received);
            self.send(link.reverse(), Word::Response(tx), size, 0);
        } else {
            self.acknowledge(tx, Level::Delivered);
        }
        if let Some(slice) = slice {
            self.end_slice(tx, &slice, None);
        } else if flags.contains(Flags::REMOTE_CQ_DATA) && kind != OpKind::Read {
            // Behind the messages that came before it, if those still wait for progress.
            if self.endpoints[to].inbox.is_empty()
                || !self.endpoints[to].profile.is_unaided(Traffic::Rma)
            {
                self.report_landing(tx, None);
            } else {
                self.hand_to_self(link, Word::Landed(tx));
            }
        } else if is_watched {
            self.report_landing(tx, None);
        }
    }

    /// Puts the last bytes of a write into its target's memory, ahead of the rest.
    #[cold]
    pub(super) fn land_last_bytes(&mut self, tx: Tx) {
        const LAST_BYTES: usize = 8;
        let (segments, facts) = self.aim(tx);
        if facts.has(Fact::BadAccess) || self.transfers[tx].kind != OpKind::Write {
            return;
        }
        self.stage_payload(tx);
        let transfer = &self.transfers[tx];
        let start = transfer.payload.len().saturating_sub(LAST_BYTES);
        let (mut rest, target) = (&transfer.payload[start..], self.rank_of(transfer.to));
        for (address, len) in memory::pieces(&segments, start, rest.len()) {
            // Memory that is not mapped fails the write when the rest lands.
            self.memory.write(target, address, &rest[..len]);
            rest = &rest[len..];
        }
        self.wake(target);
    }

    /// Moves the bytes. A read or fetch leaves its answer as the payload. False on a bad address.
    fn touch(&mut self, tx: Tx, at: &[Segment]) -> bool {
        let target = self.rank_of(self.transfers[tx].to);
        let transfer = &mut self.transfers[tx];
        let size = transfer.size;
        if transfer.copying == Some(Payload::None) && !transfer.fetches() {
            return true;
        }
        if transfer.kind == OpKind::Write {
            self.budget.deliveries += 1;
            return self.copy_to_target(tx, at, size);
        }
        if transfer.kind == OpKind::Read {
            self.spares.make_room(&mut transfer.payload, transfer.size);
            return memory::gather(&mut self.memory, target, at, size, &mut transfer.payload);
        }
        self.watch(Sight::Landing(tx, at, size));
        self.stage_payload(tx);
        let transfer = &mut self.transfers[tx];
        let mut old = std::mem::take(&mut self.spares.scratch);
        let Some(((op, datatype), more)) = transfer.atomic().zip(transfer.more.as_ref()) else {
            return false;
        };
        if !memory::gather(&mut self.memory, target, at, size, &mut old) {
            return false;
        }
        let mut new = std::mem::take(&mut transfer.payload);
        new.resize(old.len(), 0);
        super::atomic::apply(op, datatype, &old, &mut new, &more.compare);
        self.budget.deliveries += u64::from(new != old);
        let is_written = new == old || memory::scatter(&mut self.memory, target, at, &new);
        transfer.payload = old;
        new.clear();
        self.spares.scratch = new;
        is_written
    }

    /// The initiator does it by itself, inside the post.
    pub(super) fn perform_directly(&mut self, tx: Tx) {
        self.note_access(tx);
        let Transfer {
            origin, to, size, ..
        } = self.transfers[tx];
        let rank = origin.serial.rank as usize;
        let cost = self.copy_time(tx, size);
        self.charge(rank, cost);
        self.enter(rank);
        if self.ranks[self.rank_of(to)].has_ended {
            self.lose(tx, Effect::PeerClosed, None);
            return self.complete(tx, None);
        }
        self.transfers[tx].holders += 1;
        let treatment = self.apply_arrival_rules(tx, |clause| {
            clause.then.hold.is_none() && !clause.when.is.contains(&Fact::Response)
        });
        if !treatment.is_settled {
            self.perform(tx, treatment, None);
        }
        let transfer = &self.transfers[tx];
        if transfer.stage == Stage::Visible && transfer.fetches() {
            self.store_answer(tx);
        }
        self.complete(tx, self.transfers[tx].error);
        self.apply_kill(tx, treatment);
        self.release(tx);
    }

    /// The initiator of a fetching atomic reads the old value by itself, while the update travels.
    pub(super) fn fetch_early(&mut self, tx: Tx) {
        let (segments, _) = self.aim(tx);
        let (target, size) = (self.rank_of(self.transfers[tx].to), self.transfers[tx].size);
        let mut old = Vec::new();
        let is_read = memory::gather(&mut self.memory, target, &segments, size, &mut old);
        if is_read {
            let operands = std::mem::replace(&mut self.transfers[tx].payload, old);
            self.store_answer(tx);
            self.transfers[tx].payload = operands;
        }
        self.transfers[tx].level = Level::Delivered;
        self.complete(tx, (!is_read).then_some(Code::EFAULT));
    }

    /// The answer to a read or fetch has reached the initiator.
    pub(super) fn on_response(&mut self, tx: Tx) {
        let transfer = &mut self.transfers[tx];
        if transfer.level == Level::Never
            || (transfer.is_complete && transfer.level == Level::Delivered)
        {
            return;
        }
        transfer.facts = transfer.facts.with(Fact::Response, true);
        let treatment = self.apply_arrival_rules(tx, |clause| {
            clause.then.hold.is_none() && clause.when.is.contains(&Fact::Response)
        });
        if !treatment.is_settled {
            self.store_answer(tx);
            self.complete(tx, None);
        }
        self.apply_kill(tx, treatment);
    }

    fn store_answer(&mut self, tx: Tx) {
        if self.transfers[tx].copying == Some(Payload::None) {
            return;
        }
        self.watch(Sight::Answering(tx));
        let answer = std::mem::take(&mut self.transfers[tx].payload);
        let transfer = &self.transfers[tx];
        let (origin, rank) = (transfer.origin, transfer.origin.serial.rank as usize);
        let address = transfer.remote().first().map_or(0, |span| span.addr);
        self.budget
            .note_answer(rank, origin.place, address, &answer);
        if !memory::scatter(&mut self.memory, rank, transfer.answer_buffers(), &answer) {
            self.crash_on_address(&origin);
        }
        self.transfers[tx].payload = answer;
    }
}
