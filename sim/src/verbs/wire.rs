//! Putting packets on the network, and timers on the agenda.

use std::rc::Rc;

use muslin_models::random::{Purpose, Serial};
use muslin_models::schema::Path;
use muslin_verbs::Handle;

use super::Engine;
use crate::base::Time;
use crate::channel::Event;
use crate::faults::{Kind, Stage};
use crate::net::Route;
use crate::nic::{Adapter, Packet, Problem, Topic, Waiter, Work};

/// One end of a packet's way: an adapter, and the rank behind it.
pub type End = (Adapter, usize);

pub fn schedule(e: &mut Engine, time: Time, packet: Packet) {
    let key = e.nic.packets.insert(packet);
    e.net.schedule(time, Event::Adapter(key));
}

/// Even within a host, a packet goes through the adapter.
pub fn route(e: &mut Engine, from: Adapter, to: Adapter) -> Route {
    let [from, to] = [from, to].map(|it| (0, it.ordinal(&e.nic.device)));
    e.net.route(Path::Network, from, to)
}

/// When a packet that leaves now arrives, which is not before `after`. The seed delays only a packet
/// that `is_first` of its stage, since a replay could not tell two of them apart.
pub fn arrival(
    e: &mut Engine,
    (from, to): (End, End),
    bytes: u64,
    (serial, stage): (Serial, Stage),
    is_first: bool,
    after: Time,
) -> Time {
    let (route, now) = (route(e, from.0, to.0), e.net.now());
    let random = e
        .policy
        .rules
        .random
        .draw(serial, Purpose::Delay(stage as u8));
    let mut arrival = e.net.transmit(route, bytes as usize, random);
    if is_first && e.policy.faults.may_delay_packets() {
        let (ranks, journey) = (
            (from.1 as u32, to.1 as u32),
            (arrival - now, after.saturating_sub(arrival)),
        );
        arrival = arrival.saturating_add(e.policy.faults.delay_packet(
            (serial, stage),
            ranks,
            now,
            journey,
        ));
    }
    arrival.max(after)
}

/// The fault that keeps two ends apart now, if one does, and when it ends.
pub fn outage(e: &Engine, (from, to): (End, End)) -> Option<(Problem, Time)> {
    let down = [from, to]
        .into_iter()
        .filter_map(|(adapter, rank)| Some((e.nic.ports.down_until(adapter.host)?, rank)))
        .max();
    if let Some((until, rank)) = down {
        return Some((
            Topic::Fault(Kind::LinkDown).because(format!("rank {rank}'s link was down")),
            until,
        ));
    }
    let repair = e.net.repair_time(from.1 as u32, to.1 as u32, e.net.now())?;
    Some((
        Topic::Fault(Kind::Partition).because(format!(
            "ranks {} and {} were cut off from each other",
            from.1, to.1
        )),
        repair,
    ))
}

/// The rank whose queue pair a request is addressed to, if there is one.
pub fn target_rank(e: &Engine, work: &Work) -> Option<usize> {
    let handle = e.nic.qp_numbers.get(&(work.to?, work.to_number))?;
    Some(e.nic.qps[*handle].rank())
}

/// Has a request tried again at the first end of an interval that is not past.
pub fn resume(
    e: &mut Engine,
    Waiter {
        work,
        epoch,
        since,
        interval,
    }: Waiter,
) {
    let tries = e.net.now().saturating_sub(since).div_ceil(interval).max(1);
    schedule(
        e,
        since.saturating_add(tries * interval),
        Packet::Resume { work, epoch },
    );
}

/// A receive queue has got a receive, or never will.
pub fn release_waiters(e: &mut Engine, queue: Handle) {
    for waiter in std::mem::take(&mut e.nic.receive_queues[queue].waiters) {
        resume(e, waiter);
    }
}

/// A request or its answer is lost. Its requester finds that out when its timer expires.
pub fn lose(e: &mut Engine, work: &Rc<Work>, epoch: u32, problem: Problem) {
    /// The unit of a queue pair's `timeout`, which is a logarithm.
    const TICK: Time = 4_096_000;
    /// SRD's timer is not public. With its retries this gives up after about four seconds.
    const SRD_TIMEOUT: u8 = 17;
    let Some(qp) = e.nic.qps.get_mut(work.qp) else {
        return;
    };
    let Some(place) = qp.place_of(work).filter(|_| qp.epoch == epoch) else {
        return;
    };
    qp.slots[place].obstacle = Some(problem);
    let timeout = if qp.transport.is_connected() {
        qp.attr.timeout
    } else {
        SRD_TIMEOUT
    };
    if timeout > 0 {
        schedule(
            e,
            e.net.now().saturating_add(TICK << timeout),
            Packet::Timeout {
                work: work.clone(),
                epoch,
            },
        );
    }
}
