//! The order in which the packets of one link arrive.

use muslin_transport::{Flags, Info, OpKind, Order};

use crate::base::Time;
use crate::ledger::Transfer;

/// The classes of operation, in the order of libfabric's `FI_ORDER_` bits.
const READ: usize = 0;
const WRITE: usize = 1;
const SEND: usize = 2;
/// The class of the later and of the earlier operation, for `max_order_raw_size`, `war` and `waw`.
const SIZED_PAIRS: [(usize, usize); 3] = [(READ, WRITE), (WRITE, READ), (WRITE, WRITE)];

#[derive(Default)]
pub struct ArrivalOrder {
    /// The latest arrival of a packet that must stay in order.
    last_in_order: Time,
    /// The latest arrival of a packet that may be reordered.
    last_unordered: Time,
    by_class: Option<Box<LastArrivals>>,
}

#[derive(Default)]
struct LastArrivals {
    of_class: [Time; 3],
    /// Nothing arrives before this, because of a fence or a completed atomic.
    fence: Time,
    /// For each of [`SIZED_PAIRS`], the last earlier operation that was within the size.
    within_size: [Time; 3],
}

/// When an operation arrives on a link that reorders, and what it passed.
pub struct Placement {
    pub arrival: Time,
    pub has_passed: bool,
    /// Whether it passed RMA that only a `max_order_…_size` let it pass.
    pub has_passed_by_size: bool,
}

impl ArrivalOrder {
    /// A packet that passes none of its kind.
    #[inline(always)]
    pub fn keep(&mut self, arrival: Time) -> Time {
        self.last_in_order = self.last_in_order.max(arrival);
        self.last_in_order
    }

    /// A packet that passes, and is passed by, any other.
    pub fn ignore(&mut self, arrival: Time) -> Time {
        self.last_unordered = self.last_unordered.max(arrival);
        arrival
    }

    /// The end of a connection, which comes after everything that was sent on it.
    pub fn after_all(&self, arrival: Time) -> Time {
        arrival.max(self.last_in_order).max(self.last_unordered)
    }

    #[inline]
    pub fn last_in_order(&self) -> Time {
        self.last_in_order
    }

    pub fn last_send(&self) -> Time {
        self.by_class.as_ref().map_or(0, |last| last.of_class[SEND])
    }

    /// Delays an operation just enough to follow those that `msg_order` and fences put before it.
    pub fn keep_promises(
        &mut self,
        transfer: &Transfer,
        (info, order): (&Info, Order),
        heeds_sizes: bool,
        mut arrival: Time,
    ) -> Placement {
        let last = self.by_class.get_or_insert_default();
        // An operation that a fence waited for may have completed before it arrived.
        if transfer.flags.contains(Flags::FENCE) {
            last.fence = last.of_class.into_iter().fold(last.fence, Time::max);
        }
        arrival = arrival.max(last.fence);
        let classes: &[usize] = match transfer.kind {
            OpKind::Send => &[SEND],
            OpKind::Read => &[READ],
            OpKind::Write | OpKind::Atomic => &[WRITE],
            _ => &[READ, WRITE],
        };
        let sizes = [
            info.max_order_raw_size,
            info.max_order_war_size,
            info.max_order_waw_size,
        ];
        let is_within = |pair: usize| transfer.size as u64 <= sizes[pair];
        let mut in_message_order = 0;
        for &class in classes {
            for earlier in [READ, WRITE, SEND] {
                if !is_promised(order, transfer.atomic().is_some(), class, earlier) {
                    continue;
                }
                in_message_order = in_message_order.max(last.of_class[earlier]);
                let is_sized = heeds_sizes && class != SEND;
                let pair =
                    is_sized.then(|| SIZED_PAIRS.iter().position(|it| *it == (class, earlier)));
                arrival = arrival.max(match pair.flatten() {
                    Some(pair) if is_within(pair) => last.within_size[pair],
                    Some(_) => 0,
                    None => last.of_class[earlier],
                });
            }
        }
        for &class in classes {
            last.of_class[class] = last.of_class[class].max(arrival);
            for (pair, (_, earlier)) in SIZED_PAIRS.into_iter().enumerate() {
                if earlier == class && is_within(pair) {
                    last.within_size[pair] = last.within_size[pair].max(arrival);
                }
            }
        }
        let has_passed = arrival < self.last_unordered;
        Placement {
            arrival: self.ignore(arrival),
            has_passed,
            has_passed_by_size: arrival < in_message_order,
        }
    }

    /// `fi_atomic(3)`: an operation that is posted after an atomic's completion sees its result,
    /// even if the atomic completed before it arrived.
    pub fn fence_behind_writes(&mut self) {
        if let Some(last) = &mut self.by_class {
            last.fence = last.fence.max(last.of_class[WRITE]);
        }
    }

    pub(super) fn check(&self) {
        let times = self.by_class.iter().flat_map(|it| {
            it.of_class
                .into_iter()
                .chain(it.within_size)
                .chain([it.fence])
        });
        assert!(
            times.max().unwrap_or(0) <= self.last_unordered,
            "a connection's end follows all its operations"
        );
    }
}

#[inline(always)]
fn is_promised(order: Order, is_atomic: bool, class: usize, earlier: usize) -> bool {
    let general = 1 << (3 * class + earlier);
    let first_specific = if is_atomic {
        Order::ATOMIC_RAR
    } else {
        Order::RMA_RAR
    };
    let specific = if class.max(earlier) < SEND {
        first_specific.bits() << (2 * class + earlier)
    } else {
        0
    };
    order.bits() & (general | specific) != 0
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When each operation arrives, if it would take the time that comes with it.
    fn arrivals<const N: usize>(order: Order, operations: [(OpKind, Flags, Time); N]) -> [Time; N] {
        let (mut link, mut info) = (
            ArrivalOrder::default(),
            Info::new("", muslin_transport::EndpointType::Rdm),
        );
        info.order = order;
        operations.map(|(kind, flags, time)| {
            let mut transfer = Transfer::example();
            (transfer.kind, transfer.flags) = (kind, flags);
            let placed = link.keep_promises(&transfer, (&info, info.order), false, time);
            link.check();
            placed.arrival
        })
    }

    #[test]
    fn only_a_promise_or_a_fence_keeps_two_operations_in_order() {
        let none = Flags::empty();
        let operations = [
            (OpKind::Write, none, 30),
            (OpKind::Send, none, 20),
            (OpKind::Send, none, 10),
        ];
        assert_eq!(arrivals(Order::empty(), operations), [30, 20, 10]);
        assert_eq!(arrivals(Order::SAS, operations), [30, 20, 20]);
        assert_eq!(arrivals(Order::SAW, operations), [30, 30, 30]);
        let fenced = [
            (OpKind::Write, none, 30),
            (OpKind::Read, Flags::FENCE, 20),
            (OpKind::Send, none, 10),
        ];
        assert_eq!(arrivals(Order::empty(), fenced), [30, 30, 30]);
    }
}
