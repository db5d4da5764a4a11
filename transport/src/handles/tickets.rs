//! The state of each live future's operation.

use crate::{Code, Completion, CqId, Error, Op, Result};

const FUTURE_BIT: u64 = 1 << 63;
/// The low half of a ticket is its slot. The bits above count the slot's uses.
const GENERATION: u64 = 1 << 32;
/// Stays clear, which keeps a ticket's context from being [`Completion::FOREIGN_CONTEXT`].
const CARRY: u64 = 1 << 62;

/// A future's claim on a slot. It doubles as the context of the future's operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Ticket(pub u64);

impl Ticket {
    /// Refuses an operation whose context could be taken for a ticket.
    #[inline(always)]
    pub fn check_context(op: &Op) -> Result {
        const WHY: &str = "contexts from 2^63 up belong to futures";
        match op.context {
            Some(FUTURE_BIT..) => Err(Error::refused(op.call(), Code::EINVAL, WHY)),
            _ => Ok(()),
        }
    }
}

pub(super) enum Stage {
    Queued,
    Posted,
    Completed,
    Refused(Box<Error>),
}

impl Stage {
    pub fn refused(error: Error) -> Self {
        Self::Refused(Box::new(error))
    }
}

pub(super) struct Slot {
    /// Whether the future has returned `Pending`, and so needs waking.
    pub is_waiting: bool,
    /// Where its entry will come, until it has.
    pub cq: Option<CqId>,
    /// The ticket that holds it, or that will hold it next.
    ticket: Ticket,
    next_free: u32,
    pub stage: Stage,
    /// Room for an entry that another future, or a raw read, took from the queue.
    entry: Option<Box<Completion>>,
}

impl Slot {
    pub fn complete(&mut self, entry: &Completion) {
        self.stage = Stage::Completed;
        **self.entry.get_or_insert_default() = *entry;
    }

    pub fn entry(&self) -> Option<&Completion> {
        (self.entry.as_deref()).filter(|_| matches!(self.stage, Stage::Completed))
    }
}

#[derive(Default)]
pub(super) struct Tickets {
    slots: Vec<Slot>,
    /// The number of slots, if none is free.
    first_free: u32,
}

impl Tickets {
    /// A ticket for an operation whose entry will come on `cq`.
    #[inline(always)]
    pub fn issue(&mut self, cq: Option<CqId>) -> Ticket {
        let slot = match self.slots.get_mut(self.first_free as usize) {
            Some(slot) => slot,
            None => {
                self.grow();
                &mut self.slots[self.first_free as usize]
            }
        };
        self.first_free = slot.next_free;
        (slot.stage, slot.is_waiting, slot.cq) = (Stage::Posted, false, cq);
        slot.ticket
    }

    #[cold]
    fn grow(&mut self) {
        // Many ranks of a large job never have more than a future or two.
        self.slots.reserve_exact(usize::from(self.slots.len() < 2));
        self.slots.push(Slot {
            stage: Stage::Posted,
            is_waiting: false,
            cq: None,
            ticket: Ticket(FUTURE_BIT | u64::from(self.first_free)),
            next_free: self.first_free + 1,
            entry: None,
        });
    }

    /// The slot of a ticket that its future still holds.
    #[inline]
    pub fn own(&mut self, ticket: Ticket) -> &mut Slot {
        &mut self.slots[ticket.0 as u32 as usize]
    }

    #[inline]
    pub fn slot(&mut self, ticket: Ticket) -> Option<&mut Slot> {
        let slot = self.slots.get_mut(ticket.0 as u32 as usize)?;
        (slot.ticket == ticket).then_some(slot)
    }

    /// The slot of the future that still awaits this entry on this queue.
    #[inline]
    pub fn awaiting(&mut self, cq: CqId, entry: &Completion) -> Option<&mut Slot> {
        self.slot(Ticket(entry.context?))
            .filter(|slot| slot.cq == Some(cq) && matches!(slot.stage, Stage::Posted))
    }

    /// Whether some future has returned `Pending`.
    pub fn is_any_waiting(&self) -> bool {
        (self.slots.iter()).any(|slot| slot.is_waiting && slot.cq.is_some())
    }

    #[inline]
    pub fn retire(&mut self, ticket: Ticket) {
        let next_free = std::mem::replace(&mut self.first_free, ticket.0 as u32);
        let slot = self.own(ticket);
        slot.ticket = Ticket((ticket.0 + GENERATION) & !CARRY);
        (slot.cq, slot.next_free) = (None, next_free);
    }
}
