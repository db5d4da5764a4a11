use muslin_transport::*;

use super::stage::{Node, Scene};

const TARGET: Addr = Addr::rank(0);
const NOTHING: Scene = Scene {
    before: |_| {},
    sender: |_| {},
    after: |_| {},
};

fn receive(node: &Node, words: std::ops::Range<usize>) {
    node.post(Op::recv(node.words(words)).tag(0x10).ignore(0xf));
}

fn send(node: &Node, words: std::ops::Range<usize>) -> Op<'static> {
    Op::send(node.words(words), TARGET).tag(0x12)
}

fn add(node: &Node) -> Op<'static> {
    Op::atomic(
        AtomicOp::Sum,
        Datatype::Uint64,
        node.words(0..1),
        TARGET,
        node.window,
    )
}

/// Two words, into a receive for four.
pub const MESSAGE: Scene = Scene {
    before: |node| receive(node, 0..4),
    sender: |node| node.post(send(node, 0..2)),
    ..NOTHING
};
pub const UNEXPECTED: Scene = Scene {
    before: NOTHING.before,
    after: MESSAGE.before,
    ..MESSAGE
};
pub const UNRECEIVED: Scene = Scene {
    before: NOTHING.before,
    ..MESSAGE
};
pub const UNRECEIVED_DELIVERY: Scene = Scene {
    sender: |node| node.post(send(node, 0..2).flags(Flags::DELIVERY_COMPLETE)),
    ..NOTHING
};
pub const TOO_LONG: Scene = Scene {
    before: |node| receive(node, 0..1),
    ..MESSAGE
};
pub const TOO_LONG_AND_UNEXPECTED: Scene = Scene {
    after: TOO_LONG.before,
    ..UNRECEIVED
};
pub const GATHERED: Scene = Scene {
    sender: |node| node.post(send(node, 0..1).and(node.words(2..3))),
    ..MESSAGE
};
pub const INJECT: Scene = Scene {
    sender: |node| node.post(Op::inject(&[7; 8], TARGET).tag(0x12)),
    ..MESSAGE
};
pub const OVERSIZE_INJECT: Scene = Scene {
    sender: |node| node.post(Op::inject(&[7; 4096], TARGET).tag(0x12)),
    ..MESSAGE
};
pub const REUSED_BUFFER: Scene = Scene {
    sender: |node| {
        node.post(send(node, 0..1).flags(Flags::INJECT));
        node.memory.write_u64(0, 99).unwrap();
    },
    ..MESSAGE
};
pub const TWO_MESSAGES: Scene = Scene {
    before: |node| {
        [0..1, 1..2]
            .into_iter()
            .for_each(|words| receive(node, words))
    },
    sender: |node| {
        [0..1, 1..2]
            .into_iter()
            .for_each(|words| node.post(send(node, words)))
    },
    ..NOTHING
};
/// The first message has no receive, and the second has.
pub const BEHIND_UNEXPECTED: Scene = Scene {
    sender: |node| {
        [0x99, 0x12]
            .into_iter()
            .for_each(|tag| node.post(send(node, 0..1).tag(tag)))
    },
    ..MESSAGE
};
pub const FROM_ANOTHER: Scene = Scene {
    before: |node| node.post(Op::recv(node.words(0..4)).tag(0x12).from(TARGET)),
    ..MESSAGE
};
pub const TO_SELF: Scene = Scene {
    sender: NOTHING.sender,
    after: MESSAGE.sender,
    ..MESSAGE
};
pub const CANCEL: Scene = Scene {
    before: MESSAGE.before,
    after: |node| node.endpoint.cancel(1).unwrap(),
    ..NOTHING
};
pub const MULTI_RECV: Scene = Scene {
    before: |node| node.post(Op::recv(node.words(0..4)).flags(Flags::MULTI_RECV)),
    sender: |node| node.post(Op::send(node.words(0..1), TARGET)),
    ..NOTHING
};
pub const WRITE: Scene = Scene {
    sender: |node| node.post(Op::write(node.words(0..1), TARGET, node.window)),
    ..NOTHING
};
pub const WRITE_WITH_DATA: Scene = Scene {
    sender: |node| node.post(Op::write(node.words(0..1), TARGET, node.window).data(7)),
    ..NOTHING
};
pub const READ: Scene = Scene {
    sender: |node| node.post(Op::read(node.words(0..1), TARGET, node.window)),
    ..NOTHING
};
pub const EMPTY_READ: Scene = Scene {
    sender: |node| node.post(Op::read(node.words(0..0), TARGET, node.window)),
    ..NOTHING
};
pub const ATOMIC: Scene = Scene {
    sender: |node| node.post(add(node)),
    ..NOTHING
};
pub const TWO_FETCHES: Scene = Scene {
    sender: |node| {
        [2..3, 3..4]
            .into_iter()
            .for_each(|words| node.post(add(node).fetch(node.words(words))))
    },
    ..NOTHING
};
pub const GATHERED_FETCH: Scene = Scene {
    sender: |node| node.post(add(node).and(node.words(1..2)).fetch(node.words(2..4))),
    ..NOTHING
};
