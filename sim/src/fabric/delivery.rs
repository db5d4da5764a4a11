//! A matched message reaches its buffer: at once, or when its data has been fetched.

use super::arrival::Treatment;
use super::connection::State;
use super::incidents::Effect;
use super::ledger::{Slice, Stage};
use super::memory::{Segments, pieces};
use super::random::Purpose;
use super::table::Tx;
use super::watch::Sight;
use super::wire::Word;
use super::{Fabric, Memory, Segment};
use muslin_models::rules::{Fact, Level, Payload, Protocol, Release};
use muslin_transport::{Code, Flags, OpKind};

impl<M: Memory> Fabric<M> {
    #[inline(always)]
    pub(super) fn deliver(&mut self, tx: Tx, mut slice: Slice, treatment: Treatment) {
        self.budget.deliveries += 1;
        let transfer = &mut self.transfers[tx];
        if transfer.kind != OpKind::Send {
            return self.perform(tx, treatment, Some(slice));
        }
        match transfer.copying {
            Some(Payload::None) => slice.copied = 0,
            Some(Payload::Overrun) => slice.copied = transfer.size,
            _ => {}
        }
        if transfer.protocol == Protocol::Eager {
            self.fill(tx, &slice);
        } else {
            self.fetch(tx, slice);
        }
    }

    /// Goes for the data of a message that has sent only its header.
    fn fetch(&mut self, tx: Tx, slice: Slice) {
        let transfer = &mut self.transfers[tx];
        let answer = transfer.link.reverse();
        let survives = self.endpoints[transfer.to]
            .profile
            .settings
            .rendezvous_survives_break;
        if survives && self.links[answer].state == State::Up {
            transfer.epoch = self.links[answer].epoch;
        }
        // The target copies from the sender's process, whether or not its endpoint is open.
        let is_readable = transfer.protocol == Protocol::Pull
            && self.links[answer].facts.has(Fact::Dead)
            && !self.ranks[transfer.origin.serial.rank as usize].has_ended;
        if !is_readable && (transfer.is_complete || transfer.epoch != self.links[answer].epoch) {
            return self.end_slice(tx, &slice, Some(Code::ECANCELED));
        }
        if transfer.protocol == Protocol::Pull {
            return self.pull(tx, slice);
        }
        transfer.more.get_or_insert_default().slice = Some(slice);
        transfer.holders += 1;
        self.set_stage(tx, Stage::Matched);
        self.send(answer, Word::Fetch(tx), 0, 0);
    }

    /// The target copies from the initiator's memory, and is busy for as long as that takes.
    fn pull(&mut self, tx: Tx, slice: Slice) {
        let transfer = &self.transfers[tx];
        let rank = self.rank_of(transfer.to);
        let cost = self.copy_time(tx, slice.copied);
        self.charge(rank, cost);
        self.enter(rank);
        self.fill(tx, &slice);
    }

    /// The data of a rendezvous has come.
    pub(super) fn on_data(&mut self, tx: Tx) {
        if let Some(slice) = self.transfers[tx].take_slice() {
            self.fill(tx, &slice);
            self.release(tx);
        }
    }

    /// The data of a rendezvous will never come.
    pub(super) fn abandon_fetch(&mut self, tx: Tx) {
        if let Some(slice) = self.transfers[tx].take_slice() {
            self.set_stage(tx, Stage::Lost);
            self.end_slice(tx, &slice, Some(Code::ECANCELED));
            self.release(tx);
        }
    }

    fn fill(&mut self, tx: Tx, slice: &Slice) {
        let receive = &self.receives[slice.rx];
        let is_copied = match receive.local[..] {
            [only] => {
                let address = only.address.wrapping_add(slice.offset as u64);
                self.copy_to_target(
                    tx,
                    &[Segment {
                        address,
                        len: slice.copied,
                        region: None,
                    }],
                    slice.copied,
                )
            }
            _ => self.scatter_into(tx, slice),
        };
        if !is_copied {
            let origin = self.receives[slice.rx].origin;
            self.crash_on_address(&origin);
        }
        self.set_stage(tx, Stage::Visible);
        self.acknowledge(tx, Level::Delivered);
        self.end_slice(
            tx,
            slice,
            self.transfers[tx]
                .facts
                .has(Fact::Truncated)
                .then_some(Code::ETRUNC),
        );
    }

    #[inline(never)]
    fn scatter_into(&mut self, tx: Tx, slice: &Slice) -> bool {
        let parts = pieces(&self.receives[slice.rx].local, slice.offset, slice.copied);
        let region = None;
        let into: Segments = parts
            .map(|(address, len)| Segment {
                address,
                len,
                region,
            })
            .collect();
        self.copy_to_target(tx, &into, slice.copied)
    }

    /// Reports one message of a receive, and the receive's end if this was it.
    #[inline(always)]
    pub(super) fn end_slice(&mut self, tx: Tx, slice: &Slice, error: Option<Code>) {
        self.watch(Sight::Matched(tx, slice.rx));
        let receive = &mut self.receives[slice.rx];
        receive.filling -= 1;
        let is_over = receive.is_spent && receive.filling == 0;
        let (mut is_flagged, mut has_own_entry) = (false, false);
        if receive.flags.contains(Flags::MULTI_RECV) {
            let is_late = self.transfers[tx].facts.has(Fact::Unexpected);
            let settings = &self.endpoints[receive.origin.ep].profile.settings;
            match settings.multi_recv_release {
                Release::LastCompleted => is_flagged = is_over,
                Release::OwnEntry => has_own_entry = is_over,
                Release::Either => {
                    let is_own = self.random.draw(receive.origin.serial, Purpose::Release) & 1 == 0;
                    (has_own_entry, is_flagged) = (is_over && is_own, is_over && !is_own);
                }
                Release::OwnEntryIfLate if is_late => has_own_entry = is_over,
                Release::LastAllocated | Release::OwnEntryIfLate => is_flagged = slice.is_last,
            }
            if let Some(rule) = settings
                .causes
                .multi_recv_release
                .filter(|_| is_flagged && !is_over)
            {
                let origin = receive.origin;
                self.record(Effect::ReleasedEarly, Some(rule), &origin, None);
            }
        }
        if self.transfers[tx].kind == OpKind::Send || error.is_some() {
            self.report_message(tx, slice, error, is_flagged);
        } else {
            self.report_landing(tx, Some(slice.rx));
        }
        if has_own_entry {
            self.report_release(slice.rx);
        }
        if self.endpoints[self.transfers[tx].to].records.is_some() {
            self.free_record_of_message(tx, slice.rx, is_over);
        }
        if is_over {
            self.retire_receive(slice.rx);
        }
    }
}
