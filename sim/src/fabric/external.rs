//! What only a driver of real processes needs to ask.

use muslin_transport::{CounterId, EqId, Info, RequestId};

use super::addresses::endpoint_name;
use super::table::Ep;
use super::{Fabric, Memory, Time};

impl<M: Memory> Fabric<M> {
    /// The time of the last event, which no rank's clock is behind.
    pub fn now(&self) -> Time {
        self.now
    }

    /// Lets time pass, though not beyond the next thing that is due.
    pub fn pass_time(&mut self, until: Time) {
        self.now = self
            .now
            .max(self.next_time().map_or(until, |next| next.min(until)));
    }

    pub(super) fn has_work(&self, endpoints: &[Ep]) -> bool {
        endpoints
            .iter()
            .any(|ep| !self.endpoints[*ep].inbox.is_empty())
    }

    /// Whether a read of this counter now could find or do anything new.
    pub fn counter_is_ready(&self, counter: CounterId) -> bool {
        self.counters.find(counter.0).is_some_and(|(_, counter)| {
            counter.count != counter.seen
                || self.has_work(self.driven(counter.domain, &counter.bound))
        })
    }

    /// Whether a read of this event queue now could find or do anything.
    pub fn eq_is_ready(&self, eq: EqId) -> bool {
        self.eqs
            .find(eq.0)
            .is_some_and(|(_, eq)| !eq.events.is_empty() || self.has_work(&eq.bound))
    }

    /// The name of the endpoint that made a connection request.
    pub fn requester_name(&self, request: RequestId) -> Option<Vec<u8>> {
        self.requests
            .find(request.0)
            .map(|(_, request)| endpoint_name(request.client))
    }

    /// `FI_OPT_MIN_MULTI_RECV`, before a program sets it.
    pub fn default_min_multi_recv(&self, info: &Info) -> usize {
        self.rulebook.profile(info).settings.min_multi_recv.0 as usize
    }
}
