//! Makes a script from a seed. It knows the man pages, and no provider.

mod generator;
mod matching;
mod messages;
mod objects;
mod one_sided;
mod rng;

use generator::{Generator, Hazards, LEVELS, Node};
use muslin_transport::{AvType, Caps, EndpointType, Flags, Order, Progress};
use rng::Rng;

use super::script::{Request, Script};

/// The types of endpoint, in the order in which a seed wants them. It takes the first on offer.
pub fn endpoint_types(seed: u64) -> [EndpointType; 3] {
    use EndpointType::{Dgram, Msg, Rdm};
    match seed % 10 {
        3 | 7 => [Msg, Rdm, Dgram],
        9 => [Dgram, Rdm, Msg],
        _ => [Rdm, Msg, Dgram],
    }
}

type Move = fn(&mut Generator, usize) -> Option<()>;

impl Script {
    /// The script of this seed for this type of endpoint.
    pub fn generate(seed: u64, endpoint: EndpointType) -> Self {
        let mut rng = Rng::new(seed);
        let nodes = 2 + usize::from(endpoint != EndpointType::Msg && rng.percent(30));
        let is_spread = rng.percent(20);
        let mut generator = Generator {
            request: request(&mut rng, endpoint),
            hazards: Hazards {
                truncation: rng.percent(15),
                bad_access: rng.percent(15),
                closing: rng.percent(15),
                addresses: rng.percent(15),
            },
            nodes: (0..nodes).map(|_| Node::default()).collect(),
            steps: Vec::new(),
            rng,
        };
        generator.set_up();
        generator.add_moves();
        generator.finish();
        Self {
            request: generator.request,
            nodes,
            is_spread,
            steps: generator.steps,
        }
    }
}

fn request(rng: &mut Rng, endpoint: EndpointType) -> Request {
    let chances: &[(usize, Caps)] = match endpoint {
        EndpointType::Msg => &[(70, Caps::RMA), (20, Caps::ATOMIC)],
        EndpointType::Dgram => &[(60, Caps::SOURCE)],
        _ => &[
            (80, Caps::TAGGED),
            (60, Caps::RMA),
            (30, Caps::ATOMIC),
            (40, Caps::MULTI_RECV),
            (50, Caps::SOURCE),
            (50, Caps::DIRECTED_RECV),
        ],
    };
    let chosen = chances.iter().map(|(chance, cap)| rng.maybe(*chance, *cap));
    let mut caps = Caps::MSG | chosen.collect();
    if caps.intersects(Caps::RMA | Caps::ATOMIC) {
        caps |= rng.maybe(30, Caps::RMA_EVENT);
    }
    let is_reliable = endpoint != EndpointType::Dgram;
    let level = rng.pick(LEVELS);
    let progress = rng.pick([Progress::Auto, Progress::Manual]);
    Request {
        endpoint,
        caps,
        order: match is_reliable {
            true => Order::SAS | rng.maybe(25, Order::RMA_RAW | Order::RMA_WAW),
            false => Order::empty(),
        },
        tx_flags: rng.maybe(15, Flags::COMPLETION)
            | rng.maybe(15 * usize::from(is_reliable), level),
        progress: rng.maybe(15, Some(progress)),
        av_type: rng.weighted(&[(4, AvType::Table), (1, AvType::Map)]),
        prefers_offsets: rng.percent(40),
    }
}

impl Generator {
    fn add_moves(&mut self) {
        let (caps, hazards) = (self.request.caps, &self.hazards);
        let when = |holds: bool, weight: usize| usize::from(holds) * weight;
        let moves: [(usize, Move); 13] = [
            (30, Self::send),
            (30, Self::receive),
            (3, Self::send_burst),
            (4, Self::cancel),
            (when(caps.contains(Caps::TAGGED), 6), Self::peek),
            (when(caps.contains(Caps::TAGGED), 8), Self::claim),
            (when(caps.contains(Caps::RMA), 20), Self::rma),
            (when(caps.contains(Caps::ATOMIC), 14), Self::atomic),
            (3, Self::register),
            (2, Self::deregister),
            (1, Self::set_counters),
            (when(hazards.closing, 5), Self::close_or_reopen),
            (when(hazards.addresses, 5), Self::change_address),
        ];
        let length = self.steps.len() + self.rng.between(15, 45);
        while self.steps.len() < length {
            let node = self.rng.between(0, self.nodes.len() - 1);
            let chosen = self.rng.weighted(&moves);
            if self.nodes[node].is_open {
                chosen(self, node);
            } else if self.rng.percent(25) {
                self.close_or_reopen(node);
            }
        }
    }
}
