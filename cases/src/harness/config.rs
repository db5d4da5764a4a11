use muslin_transport::{Access, Caps, EndpointType, Flags, Hints, Mode, MrMode, Progress};

use super::BIG;
use crate::Group;

/// How a case's nodes are set up. Messages are tagged if `caps` has `FI_TAGGED`, so that one
/// scenario serves tagged and untagged messages and all three types of endpoint.
#[derive(Clone, Copy)]
pub(crate) struct Config {
    pub group: Group,
    pub endpoint: EndpointType,
    pub caps: Caps,
    pub ranks: usize,
    /// Nodes per rank.
    pub nodes: usize,
    pub cq_size: usize,
    /// The directions whose CQ is bound with `FI_SELECTIVE_COMPLETION`.
    pub selective: Flags,
    /// What the transmit and the receive counter count, if there are any.
    pub counted: Option<(Flags, Flags)>,
    pub window_len: usize,
    pub window_access: Access,
    pub tx_flags: Flags,
    pub progress: Option<Progress>,
    /// Set before `fi_enable`.
    pub min_multi_recv: Option<usize>,
    pub b_has_empty_av: bool,
    /// Whether A is connected to B when the scenario starts.
    pub connects: bool,
    /// Whether A has sent B a message when the scenario starts.
    pub warms_up: bool,
}

impl Config {
    /// Two nodes in one rank.
    pub const fn new(group: Group, caps: Caps) -> Self {
        Self {
            group,
            endpoint: group.endpoint(),
            caps,
            ranks: 1,
            nodes: 2,
            cq_size: 0,
            selective: Flags::empty(),
            counted: None,
            window_len: 4096,
            window_access: Access::REMOTE,
            tx_flags: Flags::empty(),
            progress: None,
            min_multi_recv: None,
            b_has_empty_av: false,
            connects: matches!(group, Group::Connected),
            warms_up: false,
        }
    }

    pub const fn warm(mut self) -> Self {
        self.warms_up = true;
        self
    }

    pub const fn nodes(mut self, nodes: usize) -> Self {
        self.nodes = nodes;
        self
    }

    pub const fn and(mut self, caps: Caps) -> Self {
        self.caps = self.caps.union(caps);
        self
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub(super) fn hints(&self) -> Hints {
        let mut hints = Hints::new(self.caps).endpoint(self.endpoint);
        hints.tx_flags = self.tx_flags;
        hints.progress = self.progress;
        if self.endpoint == EndpointType::Msg {
            // Memory is registered before a request has brought the endpoint. Scenarios with CQ
            // data post a receive for it where the provider asks for one.
            hints.mr_mode -= MrMode::ENDPOINT;
            hints.mode |= Mode::RX_CQ_DATA;
        }
        hints
    }

    pub fn counting(self, tx: Flags, rx: Flags) -> Self {
        self.with(|config| config.counted = Some((tx, rx)))
    }

    pub fn selective(self, direction: Flags) -> Self {
        self.with(|config| config.selective = direction)
    }

    pub fn big_window(self) -> Self {
        self.with(|config| config.window_len = BIG)
    }

    pub fn b_has_empty_av(self) -> Self {
        self.with(|config| config.b_has_empty_av = true)
    }
}
