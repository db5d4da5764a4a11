//! Scribbled requests never panic the launcher.

mod player;

use muslin_models::Model;
use muslin_provider::protocol::{Reply, Request, Wire};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::Launch;
use player::{Lender, play};

const MODELS: [&str; 6] = [
    "ideal",
    "strict",
    "tcp-rxm-1.17",
    "udp-rxd-2.6",
    "shm-1.17",
    "tcp-msg-1.17",
];

fn awkward_word() -> impl Strategy<Value = u64> {
    let edges = vec![u64::MAX, u64::MAX - 7, i64::MAX as u64, u32::MAX.into()];
    let bit = (0..64).prop_map(|bit| 1u64 << bit);
    prop_oneof![0..16u64, select(edges), bit, any::<u64>()]
}

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        max_shrink_iters: 300,
        ..ProptestConfig::default()
    }
}

fn fuzz_requests(cases: u32) {
    let lender = Lender::new();
    for model in MODELS {
        let launch = Launch::new(Model::named(model).unwrap(), &[]);
        let (length, successes) = play(&launch, &lender, 8, &[]);
        assert!(
            successes >= 6,
            "only {successes} operations succeed on {model}"
        );
        // A scribble during the set-up mostly leaves nothing to work with, so few fall there.
        let which = prop_oneof![1 => 0..length, 9 => length * 2 / 5..length];
        let scribble = (which, any::<Index>(), awkward_word());
        proptest!(config(cases), |(scribbles in prop::collection::vec(scribble, 1..24))| {
            play(&launch, &lender, 8, &scribbles);
        });
    }
}

#[test]
fn scribbled_requests_get_answers() {
    fuzz_requests(50);
}

#[test]
fn a_stray_length_overflows_nothing() {
    let lender = Lender::new();
    for model in MODELS {
        let launch = Launch::new(Model::named(model).unwrap(), &[]);
        for len in [usize::MAX, 1 << 62] {
            assert_eq!(play(&launch, &lender, len, &[]).1, 0, "{len} on {model}");
        }
    }
}

#[test]
#[ignore = "takes long"]
fn slow_many_scribbled_requests_get_answers() {
    fuzz_requests(1000);
}

#[test]
fn any_words_decode_or_are_refused() {
    let word = prop_oneof![4 => 0..3u64, 1 => awkward_word()];
    proptest!(config(2000), |(tag in 0..40u64, mut words in prop::collection::vec(word, 0..120))| {
        words.insert(0, tag);
        let mut again = Vec::new();
        Request::take(&mut &words[..]).inspect(|request| request.put(&mut again));
        prop_assert!(again.len() <= words.len());
        Reply::take(&mut &words[..]);
    });
}
