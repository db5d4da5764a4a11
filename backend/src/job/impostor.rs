//! Plays the other end of a link from a script, for the fuzzer.

use std::io::Write;
use std::os::unix::net::UnixStream;

use muslin_transport::Job;

use super::hub::Hub;
use super::link::Link;
use super::member::{Member, Place};
use super::{Running, Seat, courier, hosts};
use crate::Libfabric;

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

impl Libfabric {
    /// Gives a short script to the handshake, to a rank, and to a hub as that of all its ranks.
    /// Says which of them understood something of it.
    #[doc(hidden)]
    pub fn hear_impostor(&self, script: &str) -> [bool; 3] {
        let bytes = framed(script);
        let greeted = hosts::hear_impostor(self, || scripted(&bytes));
        let member = |_| Member::new(scripted(&bytes), Place::Host, None);
        let hub = Hub::run(self, (0..self.settings.ranks).map(member).collect()).unwrap();
        let program = |job: Job| {
            Box::pin(async move {
                job.barrier().await?;
                job.exchange(b"mine").await.map(drop)
            }) as Running
        };
        let seat = Seat::local(self, 1, Place::Host);
        let rank = courier::attend(&seat, scripted(&bytes), &program);
        let [rank, hub] = [rank, hub].map(|report| {
            drop(report.to_string());
            report.observations().next().is_some()
        });
        [greeted, rank, hub]
    }
}

#[cfg(test)]
#[path = "../../../cli/tests/it/hostile/damage.rs"]
mod damage;

/// A sample of what `fuzz/run` does at length.
#[test]
#[ignore = "needs libfabric: shm"]
fn a_damaged_script_is_understood_or_refused() {
    let scripts = include_str!("../../../fuzz/job-scripts.txt").split("\n\n");
    let scripts: Vec<_> = scripts.map(str::to_owned).collect();
    let (runner, mut understood) = (Libfabric::new("shm").unwrap(), [false; 3]);
    for script in damage::sample("job", &scripts, 120) {
        // Shown only if the test fails.
        println!("{script:?}");
        let heard = runner.hear_impostor(&script);
        understood = std::array::from_fn(|end| understood[end] | heard[end]);
    }
    assert_eq!(understood, [true; 3]);
}
