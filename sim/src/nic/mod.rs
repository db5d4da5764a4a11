//! The state of the simulated adapters: every object that a job has made on them.
//!
//! `verbs` moves work requests between these objects, as `protocol` does for a model.

mod adapter;
mod caller;
mod connections;
mod objects;
mod packet;
mod problems;
mod queue_pair;
mod queues;
mod regions;
pub mod transitions;

use std::collections::{BTreeMap, VecDeque};

use muslin_models::device::{Behaviour, Device};
use muslin_verbs::{AhAttr, Event, Handle};
use slotmap::SlotMap;

pub use adapter::{Adapter, Ports, is_adapter_address};
pub use caller::Caller;
pub use connections::{CmId, CmMessage, Phase};
pub use objects::{Handles, Held, Objects};
pub use packet::{Packet, Verdict};
pub use problems::{Log, Problem, Refusal, Result, Topic};
pub use queue_pair::{Progress, QpAddress, QueuePair, Slot, Work};
pub use queues::{Cq, Entry, Receive, ReceiveQueue, Waiter};
pub use regions::{Detached, Region, Regions};

use crate::base::PacketKey;

pub struct AddressHandle {
    pub pd: Handle,
    pub attr: AhAttr,
    /// The adapter that it leads to, if any.
    pub peer: Option<Adapter>,
}

pub struct Nic {
    pub device: Device,
    pub behaviour: Behaviour,
    pub handles: Handles,
    pub ports: Ports,
    /// A context holds its asynchronous events, and a channel its own.
    pub contexts: Objects<VecDeque<Event>>,
    pub channels: Objects<VecDeque<Event>>,
    pub cm_channels: Objects<VecDeque<Event>>,
    pub pds: Objects<()>,
    pub regions: Regions,
    pub address_handles: Objects<AddressHandle>,
    /// By protection domain and peer, the number that their address handles share, and how many do.
    pub address_numbers: BTreeMap<(Handle, Option<Adapter>), (u16, usize)>,
    pub cqs: Objects<Cq>,
    /// A shared one has a handle of its own. Any other has its queue pair's.
    pub receive_queues: Objects<ReceiveQueue>,
    pub qps: Objects<QueuePair>,
    pub qp_numbers: BTreeMap<QpAddress, Handle>,
    pub cm_ids: Objects<CmId>,
    pub packets: SlotMap<PacketKey, Packet>,
    pub log: Log,
}

impl Nic {
    pub fn new(device: Device) -> Self {
        Self {
            behaviour: device.behaviour(),
            device,
            handles: Handles::default(),
            ports: Ports::default(),
            contexts: Objects::new("context"),
            channels: Objects::new("completion channel"),
            cm_channels: Objects::new("event channel"),
            pds: Objects::new("protection domain"),
            regions: Regions::default(),
            address_handles: Objects::new("address handle"),
            address_numbers: BTreeMap::new(),
            cqs: Objects::new("CQ"),
            receive_queues: Objects::new("receive queue"),
            qps: Objects::new("queue pair"),
            qp_numbers: BTreeMap::new(),
            cm_ids: Objects::new("id"),
            packets: SlotMap::with_key(),
            log: Log::default(),
        }
    }

    /// The events that wait in a context or a channel.
    pub fn events(&self, source: Handle) -> Option<&VecDeque<Event>> {
        [&self.contexts, &self.channels, &self.cm_channels]
            .into_iter()
            .find_map(|table| table.get(source).map(|it| &**it))
    }

    /// Panics if an invariant is broken.
    pub fn check(&self) {
        assert_eq!(
            self.qp_numbers.len(),
            self.qps.iter().count(),
            "each queue pair has one number"
        );
        for (handle, qp) in self.qps.iter() {
            assert_eq!(self.qp_numbers[&qp.address], handle);
            assert!(
                self.receive_queues.get(qp.receive_queue).is_some(),
                "a queue pair has a receive queue"
            );
            let entries = self.cqs[qp.spec.send_cq].entries.iter();
            let freed: u32 = entries
                .filter(|it| it.qp == handle)
                .map(|it| it.freed_slots)
                .sum();
            qp.check(freed);
        }
        for (_, cq) in self.cqs.iter() {
            assert!(
                cq.entries.len() <= cq.size as usize,
                "a CQ holds no more than its size"
            );
        }
        for (_, queue) in self.receive_queues.iter() {
            assert!(
                queue.receives.len() <= queue.attr.max_wr as usize,
                "a receive queue holds no more than its size"
            );
        }
        self.regions.check();
    }
}
