//! A job on a simulated adapter, whose ranks call verbs in place of libfabric.

use std::ops::Range;

use muslin_models::device::Device;
use muslin_verbs::{Call, CmCall, Handle, Kind, Reply};

use super::run::Fabric;
use crate::base::Time;
use crate::memory::Memory;
use crate::nic::{Caller, Nic};
use crate::verbs::{self, Effect, Engine};

impl<M: Memory> Fabric<M> {
    /// Gives every host this device's adapters. The fabric's model must be the device's stand-in.
    pub fn install(&mut self, device: Device) {
        self.parts.nic = Some(Box::new(Nic::new(device)));
    }

    /// Answers a call of verbs. It never blocks.
    pub fn call_verbs(&mut self, caller: Caller, call: &Call) -> (Reply, Effect) {
        let Some(mut engine) = Engine::of(&mut self.parts) else {
            return (
                Reply::Failed {
                    errno: muslin_verbs::errno::ENODEV,
                },
                Effect::None,
            );
        };
        engine.ranks.set_place(caller.place);
        let answer = verbs::call(&mut engine, caller, call);
        self.settle();
        answer
    }

    /// How long the caller is to wait before a call is answered. These calls go through the kernel to
    /// the adapter, and requests that are under way go on meanwhile.
    ///
    /// Deregistration acts at once, which is the worst that a program can meet.
    pub fn verbs_delay(&self, call: &Call) -> Option<Time> {
        let is_command = matches!(
            call,
            Call::ModifyQp { .. }
                | Call::CreateQp { .. }
                | Call::ResizeCq { .. }
                | Call::Destroy {
                    kind: Kind::Qp | Kind::Context,
                    ..
                }
                | Call::Cm {
                    call: CmCall::Connect { .. } | CmCall::Accept { .. } | CmCall::Disconnect,
                    ..
                }
        );
        Some(
            self.parts
                .nic
                .as_ref()
                .filter(|_| is_command)?
                .device
                .identity
                .command_time
                .0,
        )
        .filter(|it| *it > 0)
    }

    /// Whether a rank has registered some of a range, with at least these rights.
    pub fn is_registered(&self, rank: usize, range: Range<u64>, rights: u32) -> bool {
        let nic = self.parts.nic.as_ref();
        nic.is_some_and(|nic| {
            nic.regions
                .over(rank, range)
                .any(|(_, it)| it.spec.access & rights == rights)
        })
    }

    /// A process is about to lose its pages in a range.
    pub fn note_unmap(&mut self, caller: Caller, range: Range<u64>) {
        if let Some(mut engine) = Engine::of(&mut self.parts) {
            verbs::detach(&mut engine, caller, range);
        }
    }

    /// Whether a context or a channel holds an event. `None` if there is no such object.
    pub fn has_verbs_event(&self, source: Handle) -> Option<bool> {
        Some(!self.parts.nic.as_ref()?.events(source)?.is_empty())
    }
}
