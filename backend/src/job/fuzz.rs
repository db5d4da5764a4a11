//! Feeds scripted bytes to the handshake, a rank and a hub, for the fuzzer.

use std::io::Write;
use std::os::unix::net::UnixStream;

use muslin_transport::Job;

use super::config::{Config, LocalRank, Opened, Place, Running};
use super::hub::Hub;
use super::link::Link;
use super::member::Member;
use super::{hosts, supervisor};
use crate::settings::Settings;

/// A link on which these bytes arrive, and then no more.
fn scripted(bytes: &[u8]) -> Link {
    let (near, mut far) = UnixStream::pair().unwrap();
    far.write_all(bytes).unwrap();
    Link::new(near)
}

/// A line is a frame, unless it starts with `!`: then the rest goes as it is.
fn framed(script: &str) -> Vec<u8> {
    let frame = |line: &str| match line.strip_prefix('!') {
        Some(raw) => raw.replace("MAGIC", "MUSLIN\r\n").into_bytes(),
        None => [&(line.len() as u32).to_le_bytes(), line.as_bytes()].concat(),
    };
    script.lines().flat_map(frame).collect()
}

pub(crate) fn fuzz_links(opened: &Opened, settings: &Settings, script: &str) -> [bool; 3] {
    let config = &Config {
        opened: opened.clone(),
        settings: settings.clone(),
        launch: Default::default(),
    };
    let bytes = framed(script);
    let greeted = hosts::fuzz_links(config, || scripted(&bytes));
    let member = |_| Member::new(scripted(&bytes), Place::Host, None);
    let hub = Hub::run(config, (0..config.settings.ranks).map(member).collect()).unwrap();
    let program = |job: Job| {
        Box::pin(async move {
            job.barrier().await?;
            job.exchange(b"mine").await.map(drop)
        }) as Running
    };
    let local = LocalRank::local(config, 1, Place::Host);
    let rank = supervisor::run_rank(&local, scripted(&bytes), &program);
    let [rank, hub] = [rank, hub].map(|report| {
        drop(report.to_string());
        report.observations().next().is_some()
    });
    [greeted, rank, hub]
}
