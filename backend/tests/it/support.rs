use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use muslin_backend::Libfabric;
use muslin_transport::{Addr, Caps, Code, Finding, Job, Outcome, Report, Result, Version};

/// Long enough for a loaded machine or an emulated one. Only a failing test waits for it.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn on(provider: &str) -> Libfabric {
    let runner = Libfabric::new(provider).unwrap_or_else(|error| panic!("{error}"));
    runner.hang_after(PATIENCE)
}

pub fn is_old() -> bool {
    on("udp").version() < Version(1, 18)
}

pub fn chosen_provider() -> Option<String> {
    std::env::var("MUSLIN_TEST_PROVIDER").ok()
}

/// The RDM providers, except those that lack the tested feature in libfabric 1.17.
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
        eprintln!("on {provider}");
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

/// The arguments that make this executable run the current test and no other.
pub fn this_test() -> [String; 4] {
    let name = std::thread::current()
        .name()
        .expect("a test's thread has its name")
        .to_owned();
    [
        "--exact".into(),
        name,
        "--include-ignored".into(),
        "--nocapture".into(),
    ]
}

/// The current test again, as a process in which [`role`] gives `role`. `wrapper` starts it.
pub fn again_as(role: &str, wrapper: &[&str]) -> Command {
    let exe = std::env::current_exe().unwrap().into_os_string();
    let mut words = wrapper.iter().map(Into::into).chain([exe]);
    let mut command = Command::new(words.next().unwrap());
    command
        .args(words)
        .args(this_test())
        .env("MUSLIN_TEST_ROLE", role);
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

pub fn role() -> Option<String> {
    std::env::var("MUSLIN_TEST_ROLE").ok()
}

/// All that a process printed. It must succeed.
#[track_caller]
pub fn text_of(output: Output) -> String {
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{}\n{text}", output.status);
    text
}

#[track_caller]
pub fn finding<'a>(report: &'a Report, kind: &str) -> &'a Finding {
    let found = report.findings.iter().find(|finding| finding.kind == kind);
    found.unwrap_or_else(|| panic!("no `{kind}` finding in:\n{report}"))
}

#[track_caller]
pub fn ends_with(report: &Report, outcome: Outcome, kind: &str, words: &str) {
    let says_so = |finding: &Finding| finding.kind == kind && finding.message.contains(words);
    assert!(
        report.outcome == outcome && report.findings.iter().any(says_so),
        "{report}"
    );
}

#[track_caller]
pub fn eventually(what: &str, holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Each rank passes its number to the next, and observes what it got.
pub async fn ring(job: Job) -> Result {
    let endpoint = job.open(Caps::TAGGED).await?;
    let (from, into) = (endpoint.buffer(8)?, endpoint.buffer(8)?);
    from.write_u64(0, job.rank() as u64)?;
    let received = endpoint.trecv(&into, 1);
    endpoint
        .tsend(&from, Addr::rank((job.rank() + 1) % job.size()), 1)
        .await?;
    received.await?;
    job.observe(&format!("rank{}", job.rank()), into.read_u64(0)?);
    job.observe("domain", &endpoint.info().domain);
    endpoint.barrier().await
}
