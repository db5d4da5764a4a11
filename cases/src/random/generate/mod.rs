//! Makes a script from a seed. It knows the man pages, and no provider.

mod dice;
mod messages;
mod objects;
mod one_sided;

use muslin_transport::{AvType, Caps, EndpointType, Flags, Order, Progress};

use self::dice::Dice;
use self::messages::Queues;
use self::one_sided::Region;
use super::script::{Call, Polling, Post, Script, Step, StepId, Wishes};

/// The types of endpoint, in the order in which a seed wants them. It takes the first on offer.
pub fn endpoint_types(seed: u64) -> [EndpointType; 3] {
    use EndpointType::{Dgram, Msg, Rdm};
    match seed % 10 {
        3 | 7 => [Msg, Rdm, Dgram],
        9 => [Dgram, Rdm, Msg],
        _ => [Rdm, Msg, Dgram],
    }
}

/// What the generator expects of a node, if the provider follows the man pages.
#[derive(Default)]
struct Node {
    is_open: bool,
    queues: Queues,
    min_multi_recv: Option<usize>,
    regions: Vec<Region>,
}

/// The errors and upheavals that a script may have. Each script has few, so that one does not
/// hide the next.
struct Hazards {
    truncation: bool,
    bad_access: bool,
    closing: bool,
    addresses: bool,
}

struct Generator {
    dice: Dice,
    wishes: Wishes,
    hazards: Hazards,
    nodes: Vec<Node>,
    steps: Vec<Step>,
}

type Move = fn(&mut Generator, usize) -> Option<()>;

impl Script {
    /// The script of this seed for this type of endpoint.
    pub fn generate(seed: u64, endpoint: EndpointType) -> Self {
        let mut dice = Dice::new(seed);
        let nodes = 2 + usize::from(endpoint != EndpointType::Msg && dice.percent(30));
        let is_spread = dice.percent(20);
        let mut generator = Generator {
            wishes: wishes(&mut dice, endpoint),
            hazards: Hazards {
                truncation: dice.percent(15),
                bad_access: dice.percent(15),
                closing: dice.percent(15),
                addresses: dice.percent(15),
            },
            nodes: (0..nodes).map(|_| Node::default()).collect(),
            steps: Vec::new(),
            dice,
        };
        generator.set_up();
        generator.add_moves();
        generator.wind_up();
        Self {
            wishes: generator.wishes,
            nodes,
            is_spread,
            steps: generator.steps,
        }
    }
}

fn wishes(dice: &mut Dice, endpoint: EndpointType) -> Wishes {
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
    let chosen = chances
        .iter()
        .map(|(chance, cap)| dice.maybe(*chance, *cap));
    let mut caps = Caps::MSG | chosen.collect();
    if caps.intersects(Caps::RMA | Caps::ATOMIC) {
        caps |= dice.maybe(30, Caps::RMA_EVENT);
    }
    let is_reliable = endpoint != EndpointType::Dgram;
    let level = dice.pick(LEVELS);
    let progress = dice.pick([Progress::Auto, Progress::Manual]);
    Wishes {
        endpoint,
        caps,
        order: match is_reliable {
            true => Order::SAS | dice.maybe(25, Order::RMA_RAW | Order::RMA_WAW),
            false => Order::empty(),
        },
        tx_flags: dice.maybe(15, Flags::COMPLETION)
            | dice.maybe(15 * usize::from(is_reliable), level),
        progress: dice.maybe(15, Some(progress)),
        av_type: dice.weighted(&[(4, AvType::Table), (1, AvType::Map)]),
        prefers_offsets: dice.percent(40),
    }
}

const LEVELS: [Flags; 3] = [
    Flags::INJECT_COMPLETE,
    Flags::TRANSMIT_COMPLETE,
    Flags::DELIVERY_COMPLETE,
];

impl Generator {
    fn add_moves(&mut self) {
        let (caps, hazards) = (self.wishes.caps, &self.hazards);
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
        let length = self.steps.len() + self.dice.between(15, 45);
        while self.steps.len() < length {
            let node = self.dice.between(0, self.nodes.len() - 1);
            let chosen = self.dice.weighted(&moves);
            if self.nodes[node].is_open {
                chosen(self, node);
            } else if self.dice.percent(25) {
                self.close_or_reopen(node);
            }
        }
    }

    fn has(&self, caps: Caps) -> bool {
        self.wishes.caps.contains(caps)
    }

    fn next_id(&self) -> StepId {
        self.steps.len() as StepId + 1
    }

    fn add(&mut self, node: usize, call: Call) -> StepId {
        let (id, then) = (self.next_id(), Polling::All);
        self.steps.push(Step {
            id,
            node,
            call,
            then,
        });
        id
    }

    fn poll_after_last(&mut self, polling: Polling) {
        if let Some(step) = self.steps.last_mut() {
            step.then = polling;
        }
    }

    /// Adds a post that goes to a peer, in one of the forms that the API has for it.
    fn transmit(&mut self, node: usize, mut post: Post, may_inject: bool) {
        let is_reliable = self.wishes.endpoint != EndpointType::Dgram;
        if may_inject && self.dice.percent(15) {
            (post.is_inject, post.sizes) = (true, vec![post.size()]);
        } else if self.dice.percent(30) {
            let level = self.dice.pick(LEVELS);
            let flags = self.dice.maybe(70, Flags::COMPLETION)
                | self.dice.maybe(20 * usize::from(may_inject), Flags::INJECT)
                | self.dice.maybe(50 * usize::from(is_reliable), level);
            post.flags = Some(flags);
        }
        self.add(node, Call::Post(post));
        if self.dice.percent(25) {
            self.poll_after_last(Polling::CallerFirst);
        }
    }

    /// Another node, or now and then the node itself.
    fn peer_of(&mut self, node: usize) -> usize {
        if self.wishes.endpoint != EndpointType::Msg && self.dice.percent(3) {
            return node;
        }
        (node + self.dice.between(1, self.nodes.len() - 1)) % self.nodes.len()
    }

    fn cq_data(&mut self) -> Option<u64> {
        let data = self.dice.word() >> self.dice.pick([0, 32, 56]);
        self.dice.maybe(20, Some(data))
    }
}
