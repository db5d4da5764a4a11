//! The models' `fi_getinfo` against the real one, on seeded random hints.
//!
//! It tests the models of whichever libfabric is loaded. `LD_LIBRARY_PATH` chooses that.

use muslin::{
    AvType, Caps, EndpointType, Flags, Hints, Info, Libfabric, Mode, Model, MrMode, Order,
    Progress, Threading, Version,
};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

/// Each bit of `bits`, with a chance of one in `odds`.
fn some_of(bits: u64, odds: u32) -> impl Strategy<Value = u64> {
    let chances = prop::collection::vec(0..odds, 64);
    chances.prop_map(move |draws| {
        bits & (0..)
            .zip(draws)
            .map(|(bit, draw)| u64::from(draw == 0) << bit)
            .sum::<u64>()
    })
}

/// Mostly the value that asks for nothing, so that a fair share of hints is accepted.
fn rarely<T: Clone + Default + std::fmt::Debug + 'static>(
    odds: u32,
    values: &[T],
) -> BoxedStrategy<T> {
    prop_oneof![odds => Just(T::default()), 1 => select(values.to_vec())].boxed()
}

fn choice<T: Copy + std::fmt::Debug + 'static>(
    odds: u32,
    values: &[T],
) -> BoxedStrategy<Option<T>> {
    rarely(odds, &values.iter().copied().map(Some).collect::<Vec<_>>())
}

fn flags() -> impl Strategy<Value = Hints> {
    // No model has collectives, and loopback has no FI_REMOTE_COMM.
    let caps = (Caps::all() - Caps::COLLECTIVE - Caps::REMOTE_COMM).bits();
    let kinds = (Caps::MSG | Caps::TAGGED | Caps::RMA).bits();
    let modern = MrMode::all() - MrMode::BASIC - MrMode::SCALABLE;
    let op_flags = (Flags::all() - Flags::MSG - Flags::TAGGED).bits();
    let mr_mode = prop_oneof![
        select(vec![0, 0, 1, 2]),
        some_of(modern.bits(), 2),
        some_of(0xfff, 8)
    ];
    let caps = (
        some_of(kinds, 3),
        some_of(caps, 14),
        // The models do not follow what FI_HMEM does in one direction's caps alone.
        some_of(caps & !Caps::HMEM.bits(), 90),
        some_of(caps & !Caps::HMEM.bits(), 90),
    );
    let modes = (
        some_of(Mode::all().bits(), 2),
        mr_mode,
        some_of(Order::all().bits(), 30),
    );
    (caps, modes, some_of(op_flags, 200), some_of(op_flags, 200)).prop_map(
        |(caps, modes, tx, rx)| {
            let mut hints = Hints::default();
            hints.caps = Caps::from_bits_retain(caps.0 | caps.1);
            hints.tx_caps = Caps::from_bits_retain(caps.2);
            hints.rx_caps = Caps::from_bits_retain(caps.3);
            hints.mode = Mode::from_bits_retain(modes.0);
            hints.mr_mode = MrMode::from_bits_retain(modes.1);
            hints.order = Order::from_bits_retain(modes.2);
            (hints.tx_flags, hints.rx_flags) =
                (Flags::from_bits_retain(tx), Flags::from_bits_retain(rx));
            hints
        },
    )
}

fn hints(endpoint: EndpointType) -> impl Strategy<Value = Hints> {
    let edges = [
        1,
        64,
        128,
        256,
        1024,
        1256,
        1472,
        2048,
        4080,
        4096,
        16 << 10,
        64 << 10,
    ];
    let edges: Vec<usize> = edges.iter().flat_map(|&edge| [edge, edge + 1]).collect();
    let choices = (
        choice(
            3,
            &[Version(1, 0), Version(1, 4), Version(1, 5), Version(1, 9)],
        ),
        choice(3, Progress::ALL),
        choice(3, Threading::ALL),
        choice(1, &[true, false]),
        choice(1, AvType::ALL),
    );
    let queues = (
        rarely(6, &edges),
        rarely(6, &edges),
        rarely(6, &edges),
        rarely(9, &edges),
    );
    let small = [1, 4, 5, 8, 9];
    let limits = (rarely(9, &small), rarely(9, &small), rarely(6, &small));
    let tags = rarely(4, &[0xffff, u64::MAX >> 1, u64::MAX]);
    let order_size = || rarely(6, &[8, 1 << 40, u64::MAX]);
    let apart = (
        choice(6, &[0, 1, 4, 5]),
        [order_size(), order_size(), order_size()],
    );
    (flags(), choices, queues, limits, tags, apart).prop_map(
        move |(mut hints, choices, queues, limits, tags, (rx_iov_limit, order_sizes))| {
            hints.rx_iov_limit = rx_iov_limit;
            [
                hints.max_order_raw_size,
                hints.max_order_war_size,
                hints.max_order_waw_size,
            ] = order_sizes;
            hints.endpoint = Some(endpoint);
            (
                hints.api,
                hints.progress,
                hints.threading,
                hints.resource_mgmt,
                hints.av_type,
            ) = choices;
            (hints.inject_size, hints.tx_size, hints.rx_size) = (queues.0, queues.1, queues.2);
            (hints.iov_limit, hints.rma_iov_limit, hints.cq_data_size) = limits;
            (hints.max_msg_size, hints.tag_format) = (queues.3 as u64, tags);
            hints
        },
    )
}

/// An answer less what depends on the machine, and the bits that Muslin has no name for.
fn comparable(mut info: Info, hints: &Hints) -> Info {
    // rxm repeats a tag format only in the entry of the machine's first interface.
    if hints.tag_format != 0 && info.provider.ends_with("rxm") {
        info.tag_format = 0;
    }
    (info.fabric, info.domain, info.entry, info.api) = Default::default();
    info.caps &= Caps::all() - Caps::REMOTE_COMM;
    info.order &= Order::all();
    info
}

fn compare(hints_per_model: usize) {
    use EndpointType::{Dgram, Msg, Rdm};
    let library = Libfabric::new("shm").unwrap().version();
    let pairs = [
        ("tcp-rxm-1.17", "tcp-rxm", Rdm),
        ("udp-rxd-1.17", "udp-rxd", Rdm),
        ("shm-1.17", "shm", Rdm),
        ("net-1.17", "net", Rdm),
        ("net-1.17", "net", Msg),
        ("tcp-msg-1.17", "tcp", Msg),
        ("tcp-msg-1.17", "tcp-rxm", Rdm),
        ("udp-1.17", "udp", Dgram),
        ("udp-1.17", "udp-rxd", Rdm),
        ("tcp-rxm-2.6", "tcp-rxm", Rdm),
        ("udp-rxd-2.6", "udp-rxd", Rdm),
        ("shm-2.6", "shm", Rdm),
        ("tcp-2.6", "tcp", Rdm),
        ("tcp-2.6", "tcp", Msg),
    ];
    let (mut differences, mut compared) = (Vec::new(), 0);
    for (name, provider, endpoint) in pairs
        .into_iter()
        .filter(|pair| pair.0.ends_with(&library.to_string()))
    {
        let (model, real) = (
            Model::named(name).unwrap(),
            Libfabric::new(provider).unwrap(),
        );
        let (mut runner, strategy) = (TestRunner::deterministic(), hints(endpoint));
        let mut accepted = 0;
        for _ in 0..hints_per_model {
            let hints = strategy.new_tree(&mut runner).unwrap().current();
            let simulated = model
                .answers(&hints)
                .next()
                .map(|info| comparable(info, &hints));
            let answered = real
                .get_info(&hints)
                .ok()
                .map(|info| comparable(info, &hints));
            accepted += usize::from(answered.is_some());
            if simulated != answered {
                differences.push(format!(
                    "{name} {endpoint}\n{hints:?}\nmodel {simulated:?}\nreal  {answered:?}"
                ));
            }
        }
        println!("{name} {endpoint}: the real {provider} accepted {accepted} of {hints_per_model}");
        assert!((hints_per_model / 100..hints_per_model * 9 / 10).contains(&accepted));
        compared += hints_per_model;
    }
    assert!(compared > 0, "no model is of libfabric {library}");
    let count = differences.len();
    assert!(
        count == 0,
        "{count} of {compared} answers differ:\n{}",
        differences.join("\n")
    );
}

#[test]
#[ignore = "needs libfabric: 1.17 or 2.6, with tcp, udp and shm"]
fn models_answer_random_hints_as_their_providers_do() {
    compare(300);
}

#[test]
#[ignore = "needs libfabric: 1.17 or 2.6, with tcp, udp and shm"]
fn slow_models_answer_many_random_hints_as_their_providers_do() {
    compare(5_000);
}
