//! What each live future has learned of its operation.

use crate::{Completion, CqId, Error};

const FUTURE_BIT: u64 = 1 << 63;
/// Keeps a ticket's context clear of [`Completion::FOREIGN_CONTEXT`].
const GENERATION_MASK: u32 = (1 << 30) - 1;

/// A future's claim on a slot. It doubles as the context of the future's operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Ticket(pub u64);

impl Ticket {
    pub fn is_reserved(context: u64) -> bool {
        context & FUTURE_BIT != 0
    }
}

pub(super) enum Stage {
    Queued,
    Posted,
    Completed(Completion),
    Refused(Error),
}

pub(super) struct Slot {
    pub stage: Stage,
    /// Whether the future has returned `Pending`, and so needs waking.
    pub is_waiting: bool,
    cq: Option<CqId>,
    generation: u32,
}

#[derive(Default)]
pub(super) struct Tickets {
    slots: Vec<Slot>,
    free: Vec<u32>,
}

impl Tickets {
    /// A ticket for an operation whose entry will come on `cq`.
    #[inline]
    pub fn issue(&mut self, cq: Option<CqId>) -> Ticket {
        let index = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Slot {
                stage: Stage::Posted,
                is_waiting: false,
                cq,
                generation: 0,
            });
            self.slots.len() as u32 - 1
        });
        let slot = &mut self.slots[index as usize];
        (slot.stage, slot.is_waiting, slot.cq) = (Stage::Posted, false, cq);
        Ticket(FUTURE_BIT | u64::from(slot.generation) << 32 | u64::from(index))
    }

    #[inline]
    pub fn slot(&mut self, ticket: Ticket) -> Option<&mut Slot> {
        let slot = self.slots.get_mut(ticket.0 as u32 as usize)?;
        (ticket.0 >> 32 == FUTURE_BIT >> 32 | u64::from(slot.generation)).then_some(slot)
    }

    /// The slot of the future that still awaits this entry on this queue.
    #[inline]
    pub fn awaiting(&mut self, cq: CqId, entry: &Completion) -> Option<&mut Slot> {
        self.slot(Ticket(entry.context?))
            .filter(|slot| slot.cq == Some(cq) && matches!(slot.stage, Stage::Posted))
    }

    #[inline]
    pub fn retire(&mut self, ticket: Ticket) {
        if let Some(slot) = self.slot(ticket) {
            slot.generation = (slot.generation + 1) & GENERATION_MASK;
            slot.cq = None;
            self.free.push(ticket.0 as u32);
        }
    }
}
