use std::time::Duration;

use muslin_backend::Libfabric;
use muslin_transport::{Code, Job, Report, Result, Version};

/// Long enough for a loaded machine or an emulated one. Only a failing test waits for it.
const PATIENCE: Duration = Duration::from_secs(60);

pub fn on(provider: &str) -> Libfabric {
    let runner = Libfabric::new(provider).unwrap_or_else(|error| panic!("{error}"));
    runner.timeout(PATIENCE)
}

pub fn is_old() -> bool {
    on("udp").version() < Version(1, 18)
}

pub fn chosen_provider() -> Option<String> {
    std::env::var("MUSLIN_TEST_PROVIDER").ok()
}

/// The RDM providers, less those that cannot do a thing in libfabric 1.17.
pub fn rdm_providers(unable_when_old: &[&str]) -> Vec<String> {
    if let Some(provider) = chosen_provider() {
        return vec![provider];
    }
    let native = if is_old() { "net" } else { "tcp" };
    let all = ["tcp-rxm", native, "udp-rxd", "shm"].into_iter();
    all.filter(|name| !(is_old() && unable_when_old.contains(name)))
        .map(String::from)
        .collect()
}

pub fn passes<F: Future<Output = Result>>(
    runner: Libfabric,
    program: impl Fn(Job) -> F + Sync,
) -> Report {
    let report = runner.run(program);
    assert!(report.is_ok(), "{report}");
    report
}

pub fn passes_on_each<F: Future<Output = Result>>(
    unable_when_old: &[&str],
    program: impl Fn(Job) -> F + Sync,
) {
    for provider in rdm_providers(unable_when_old) {
        let _ = passes(on(&provider), &program);
    }
}

pub fn pattern(len: usize, seed: usize) -> Vec<u8> {
    (0..len)
        .map(|index| 1 + ((seed + index) % 251) as u8)
        .collect()
}

#[track_caller]
pub fn refused<T: std::fmt::Debug>(result: Result<T>, code: Code) {
    assert_eq!(
        result.as_ref().err().and_then(|error| error.code()),
        Some(code),
        "{result:?}"
    );
}
