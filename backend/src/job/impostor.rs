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
    #[doc(hidden)]
    pub fn hear_impostor(&self, script: &str) {
        let bytes = framed(script);
        hosts::hear_impostor(self, || scripted(&bytes));
        let member = |_| Member::new(scripted(&bytes), Place::Host, None);
        let report = Hub::run(self, (0..self.settings.ranks).map(member).collect());
        drop(report.unwrap().to_string());
        let program = |job: Job| {
            Box::pin(async move {
                job.barrier().await?;
                job.exchange(b"mine").await.map(drop)
            }) as Running
        };
        let seat = Seat::local(self, 1, Place::Host);
        drop(courier::attend(&seat, scripted(&bytes), &program).to_string());
    }
}
