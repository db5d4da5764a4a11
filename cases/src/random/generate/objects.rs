//! The steps that open, connect, change and close things.

use muslin_transport::{Caps, EndpointType, Flags};

use super::generator::Generator;
use super::matching::Queues;
use crate::random::script::{Bindings, Call, Polling};

impl Generator {
    pub(super) fn set_up(&mut self) {
        let count = self.nodes.len();
        (0..count).for_each(|node| self.open(node));
        if self.request.endpoint == EndpointType::Msg {
            self.add(1, Call::Listen);
            self.connect();
        } else {
            for node in 0..count {
                // Vary which peer gets address 0, to expose a provider that leaves the source at 0.
                let first = self.rng.between(0, count - 1);
                for peer in (0..count).map(|index| (first + index) % count) {
                    if !(self.hazards.addresses && self.rng.percent(20)) {
                        self.add(node, Call::Insert(peer));
                    }
                }
            }
        }
        if self.request.caps.intersects(Caps::RMA | Caps::ATOMIC) {
            (0..count).for_each(|node| self.register_window(node));
        }
    }

    /// Ends the script with receives for most waiting messages, and rarely with a call that may
    /// crash the provider.
    pub(super) fn finish(&mut self) {
        if self.rng.percent(80) {
            (0..self.nodes.len()).for_each(|node| self.receive_the_rest(node));
        }
        let peer = self.peer_of(0);
        match self.rng.between(0, 99) {
            0..=1 if self.request.endpoint == EndpointType::Rdm => self.add(0, Call::OpenSender),
            2 => self.add(0, Call::CloseBoundCq),
            3..=4 => self.add(0, Call::Fill(None)),
            5..=6 if self.request.endpoint != EndpointType::Dgram => {
                self.add(0, Call::Fill(Some(peer)))
            }
            _ => return,
        };
    }

    fn open(&mut self, node: usize) {
        let mut kinds = Flags::SEND | Flags::RECV;
        if self.request.caps.intersects(Caps::RMA | Caps::ATOMIC) {
            kinds |= Flags::READ | Flags::WRITE;
        }
        if self.has(Caps::RMA_EVENT) {
            kinds |= Flags::REMOTE_READ | Flags::REMOTE_WRITE;
        }
        let min = self.rng.pick([1, 64, 1024, 8192]);
        let min = Some(min).filter(|_| self.has(Caps::MULTI_RECV) && self.rng.percent(60));
        let is_early = self.rng.percent(15);
        let bindings = Bindings {
            shares_cq: self.rng.percent(30),
            selective: self.rng.maybe(15, Flags::SEND) | self.rng.maybe(10, Flags::RECV),
            counted: self.rng.maybe(35, kinds),
            min_multi_recv: min.filter(|_| is_early),
        };
        self.add(node, Call::Open(bindings));
        if let Some(min) = min.filter(|_| !is_early) {
            self.add(node, Call::SetMinMultiRecv(min));
        }
        (self.nodes[node].is_open, self.nodes[node].min_multi_recv) = (true, min);
    }

    /// A connects to B, which now and then rejects it first.
    fn connect(&mut self) {
        loop {
            let [data, reply] = [(); 2].map(|()| self.rng.pick([0, 0, 1, 16, 48]));
            self.add(0, Call::Connect { peer: 1, data });
            if self.rng.percent(90) {
                self.add(1, Call::Accept(reply));
                return;
            }
            self.add(1, Call::Reject(reply));
            self.add(0, Call::Close);
        }
    }

    fn close(&mut self, node: usize) {
        self.add(node, Call::Close);
        (self.nodes[node].is_open, self.nodes[node].queues) = (false, Queues::default());
    }

    pub(super) fn close_or_reopen(&mut self, node: usize) -> Option<()> {
        let is_connected = self.request.endpoint == EndpointType::Msg;
        if self.nodes[node].is_open {
            if is_connected && self.rng.percent(50) {
                self.add(node, Call::Shutdown);
            } else {
                self.close(node);
            }
        } else if is_connected {
            self.close(1 - node);
            self.connect();
            self.nodes.iter_mut().for_each(|node| node.is_open = true);
        } else {
            self.open(node);
            for peer in 0..self.nodes.len() {
                if self.rng.percent(50) {
                    self.add(peer, Call::Remove(node));
                }
                self.add(peer, Call::Insert(node));
            }
        }
        Some(())
    }

    pub(super) fn change_address(&mut self, node: usize) -> Option<()> {
        (self.request.endpoint != EndpointType::Msg).then_some(())?;
        let peer = self.peer_of(node);
        if self.rng.percent(60) {
            self.add(node, Call::Remove(peer));
        }
        if self.rng.percent(80) {
            self.add(node, Call::Insert(peer));
        }
        self.poll_after_last(Polling::All);
        Some(())
    }

    pub(super) fn set_counters(&mut self, node: usize) -> Option<()> {
        let value = self.rng.pick([0, 100]);
        self.add(node, Call::SetCounters(value));
        Some(())
    }
}
