//! The out-of-band channel between a rank and the hub: frames of JSON on a stream socket.

use std::io;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use muslin_transport::{Finding, Outcome, Report};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::fabric::Heartbeat;

/// The most that one exchange or observation may hold.
pub(super) const MAX_PAYLOAD: usize = 16 << 20;
/// JSON can make text six times as long.
pub(super) const MAX_FRAME: usize = 8 * MAX_PAYLOAD;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum ToHub {
    Beat(Heartbeat),
    Observed(String, String),
    Contributed(Bytes),
    Published(String, Bytes),
    /// The rank serves until all the others have ended or serve too.
    Serving,
    /// The rank got a utility provider on top of the one that was named.
    Layered(String),
    Failed(Outcome, Box<Finding>),
    Found(Box<Finding>),
    /// A peer may still be fetching a large message from the rank.
    MayBeSending,
    /// The rank makes no libfabric call until `Proceed`.
    Ready,
    /// The rank has closed everything.
    Goodbye,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum ToRank {
    Beat,
    /// One rank's part of a round of exchange. All parts come together, in the order of the ranks.
    Share(Bytes),
    /// A rank, and the key and value that it published.
    Published(usize, String, Bytes),
    ClientsEnded,
    Stop {
        is_hung: bool,
        #[serde(default)]
        is_interrupted: bool,
    },
    /// Sent just before `Proceed`, if every rank is ready and none may be sending.
    AllIdle,
    Proceed,
    /// A part of the verdict.
    Observed(String, String),
    Verdict(Box<Report>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(super) struct Bytes(pub Vec<u8>);

impl From<Bytes> for String {
    fn from(bytes: Bytes) -> Self {
        STANDARD.encode(bytes.0)
    }
}

impl TryFrom<String> for Bytes {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        STANDARD.decode(text).map(Self)
    }
}

/// Any thread may send, and one receives.
#[derive(Debug)]
pub(super) struct Link {
    /// May really be a Unix socket: the calls are the same, and `TcpStream` never raises `SIGPIPE`.
    socket: TcpStream,
    sending: Mutex<()>,
}

impl Link {
    pub fn new(socket: impl Into<OwnedFd>) -> Self {
        Self {
            socket: socket.into().into(),
            sending: Mutex::new(()),
        }
    }

    pub fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(near, far)| (Self::new(near), Self::new(far)))
    }

    pub fn descriptor(&self) -> RawFd {
        self.socket.as_raw_fd()
    }

    /// Limits how long one write may block.
    pub fn limit_writes(&self, limit: Duration) {
        let _ = self.socket.set_write_timeout(Some(limit));
    }

    pub fn close(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.send_bytes(&frame(message))
    }

    pub fn send_bytes(&self, bytes: &[u8]) -> io::Result<()> {
        let _turn = self.sending.lock().unwrap_or_else(PoisonError::into_inner);
        // Half a frame would garble all that follows.
        (&self.socket)
            .write_all(bytes)
            .inspect_err(|_| _ = self.socket.shutdown(Shutdown::Write))
    }

    /// Whether there is something to receive, or the other side has gone, within `limit`.
    pub fn is_readable(&self, limit: Duration) -> bool {
        let mut watched = [PollFd::new(&self.socket, PollFlags::IN)];
        poll(&mut watched, Timespec::try_from(limit).ok().as_ref()).is_ok_and(|ready| ready > 0)
    }

    /// Allocates only as bytes arrive, so a false length prefix costs nothing.
    pub fn receive<T: DeserializeOwned>(
        &self,
        max_len: usize,
        deadline: Option<Instant>,
    ) -> io::Result<T> {
        let len = u32::from_le_bytes(self.receive_array(deadline)?) as usize;
        if len > max_len {
            return Err(garbage(format!("a frame of {len} bytes")));
        }
        let mut body = Vec::new();
        Timed(self, deadline)
            .take(len as u64)
            .read_to_end(&mut body)?;
        if body.len() < len {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        serde_json::from_slice(&body).map_err(|_| garbage("a frame that is no message".into()))
    }

    pub fn receive_array<const N: usize>(&self, deadline: Option<Instant>) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        Timed(self, deadline).read_exact(&mut bytes).map(|()| bytes)
    }
}

pub(super) fn frame(message: &impl Serialize) -> Vec<u8> {
    let body = serde_json::to_vec(message).expect("messages are plain data");
    [&(body.len() as u32).to_le_bytes()[..], &body].concat()
}

fn garbage(what: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

/// Describes a link error, as the predicate of a sentence about the other side.
pub(super) fn describe(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::InvalidData => format!("sent garbage ({error})"),
        io::ErrorKind::TimedOut => "did not answer in time".into(),
        io::ErrorKind::UnexpectedEof => "closed the connection".into(),
        _ => format!("broke the connection ({error})"),
    }
}

/// A reader whose deadline holds however slowly the bytes trickle in.
struct Timed<'a>(&'a Link, Option<Instant>);

impl Read for Timed<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while let Some(deadline) = self.1
            && !self
                .0
                .is_readable(deadline.saturating_duration_since(Instant::now()))
        {
            if Instant::now() >= deadline {
                return Err(io::ErrorKind::TimedOut.into());
            }
        }
        (&self.0.socket).read(into)
    }
}
