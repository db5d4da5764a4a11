//! What middleware asks of a provider. A model offers each only where its provider does.

use super::{exec, isolated, program};
use crate::command::ended;
use crate::drift::on_its_libfabric;

/// A model, its provider, a case of tests/c/middleware.c, and what that prints.
type Case = (&'static str, &'static str, &'static str, &'static str);

/// The real provider prints these too.
#[rustfmt::skip]
const MEASURED: [Case; 7] = [
    ("tcp-2.6", "tcp", "multi_recv_with_op_flags", "entries=3 ECANCELED released=1"),
    ("tcp-2.6", "tcp", "passive_handle", "same=1"),
    ("tcp-rxm-1.17", "tcp;ofi_rxm", "multi_recv_with_op_flags", "entries=3 ECANCELED released=0"),
    ("tcp-rxm-1.17", "tcp;ofi_rxm", "shared_receives", "open=ENOSYS"),
    ("tcp-rxm-1.17", "tcp;ofi_rxm", "source_error", "skip=ENODATA"),
    ("shm-2.6", "shm", "repeated_hints", "virtual=1"),
    ("shm-2.6", "shm", "user_id", "addr=0 source=4242"),
];

/// These follow from the man pages, and from the providers' source.
#[rustfmt::skip]
const READ: [Case; 11] = [
    ("ideal", "ideal", "region_counter", "bind=ok late_bind=EOPBADSTATE region=2 endpoint=0"),
    ("cxi-2.6", "cxi", "region_counter", "bind=ok late_bind=ok region=2 endpoint=0"),
    ("shm-2.6", "shm", "region_counter", "bind=ENOSYS"),
    ("ideal", "ideal", "shared_receives", "open=ok ok:first ok:second"),
    ("cxi-2.6", "cxi", "user_id", "addr=0 source=4242"),
    ("cxi-2.6", "cxi", "source_error", "EADDRNOTAVAIL:hello ok:A"),
    ("cxi-2.6", "cxi", "authorization", "sent=ok received=ok sent=ENOTCONN received=none"),
    ("cxi-2.6", "cxi", "multi_recv_with_op_flags", "entries=3 ECANCELED released=1"),
    ("cxi-2.6", "cxi", "extensions", "optimized=1 then=0"),
    ("gni-1.11", "gni", "extensions", "mailbox=16384"),
    ("efa-2.6", "efa", "extensions", ""),
];

fn assert_prints(command: &mut std::process::Command, (model, _, case, expected): Case) {
    let printed = String::from_utf8(command.output().unwrap().stdout).unwrap();
    assert_eq!(
        printed.trim(),
        format!("{case}: {expected}").trim(),
        "{model}"
    );
}

#[test]
#[ignore = "needs libfabric"]
fn models_answer_as_their_providers() {
    for it @ (model, provider, case, _) in MEASURED.into_iter().chain(READ) {
        let command = format!("env --block-signal=ALRM @middleware {provider} {case}");
        assert_prints(&mut exec(&format!("--on sim:{model}"), &command), it);
    }
}

#[test]
#[ignore = "needs libfabric"]
fn real_providers_still_give_those_answers() {
    for it @ (model, provider, case, _) in MEASURED {
        let mut command = isolated(&[&program("middleware"), provider, case]);
        assert_prints(on_its_libfabric(&mut command, model), it);
    }
}

#[test]
#[ignore = "needs libfabric"]
fn a_job_that_uses_them_replays() {
    ended(
        &mut exec("--on sim:cxi --verify", "@middleware cxi region_counter"),
        0,
    );
}
