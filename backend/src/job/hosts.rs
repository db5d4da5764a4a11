//! Ranks on several hosts: how they meet, and what they agree on first.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::thread;
use std::time::{Duration, Instant};

use muslin_transport::Report;
use serde::{Deserialize, Serialize};

use super::launcher::{Launcher, Notice, Posted};
use super::link::{self, Link};
use super::member::{Member, Place};
use super::{Program, Seat, courier, interrupt};
use crate::Libfabric;
use crate::settings::{MAX_RANKS, Meeting};

/// Each side's first bytes. A [`Hello`] or a [`Reply`] follows, and later versions keep those too.
const MAGIC: [u8; 8] = *b"MUSLIN\r\n";
const PROTOCOL: u32 = 2;
const MAX_HANDSHAKE: usize = 1 << 20;
/// How long a caller has to say who it is, and how many may be about it at once.
const HELLO_LIMIT: Duration = Duration::from_secs(5);
const MAX_STRANGERS: usize = 64;
const RETRY: Duration = Duration::from_millis(10);

#[derive(Serialize, Deserialize)]
struct Hello {
    /// What both sides must have alike, by name.
    terms: Vec<(String, String)>,
    /// Under a launcher: the secret from the rendezvous file, and the caller's rank.
    ticket: Option<(String, usize)>,
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Welcome { rank: usize },
    Refused(String),
}

fn terms(runner: &Libfabric) -> Vec<(String, String)> {
    let rules: Vec<_> = runner
        .settings
        .rules
        .iter()
        .map(|rule| &*rule.name)
        .collect();
    let terms = [
        ("protocol", PROTOCOL.to_string()),
        ("Muslin's version", env!("CARGO_PKG_VERSION").to_owned()),
        ("the provider", runner.opened.name().to_owned()),
        ("the number of ranks", runner.settings.ranks.to_string()),
        ("the seed", runner.settings.seed.to_string()),
        ("the rules", rules.join(" ")),
    ];
    terms.map(|(name, value)| (name.to_owned(), value)).into()
}

fn disagreement(ours: &[(String, String)], theirs: &[(String, String)]) -> Option<String> {
    ours.iter().find_map(|(name, ours)| {
        let theirs = theirs
            .iter()
            .find(|term| term.0 == *name)
            .map_or("", |term| &term.1);
        (ours != theirs).then(|| {
            format!(
                "the hosts disagree on {name}: the listener has `{ours}`, and a caller `{theirs}`"
            )
        })
    })
}

/// The time left for the hosts to meet.
#[derive(Clone, Copy)]
struct Deadline<'a>(&'a Libfabric, Instant);

impl<'a> Deadline<'a> {
    fn new(runner: &'a Libfabric) -> Self {
        Self(runner, Instant::now() + runner.settings.meeting_patience())
    }

    fn has_passed(&self) -> bool {
        Instant::now() >= self.1 || interrupt::has_come(self.0)
    }
}

impl std::fmt::Display for Deadline<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "within {:?}", self.0.settings.meeting_patience())
    }
}

pub(super) fn run(
    runner: &Libfabric,
    meeting: &Meeting,
    program: Program,
) -> Result<Report, String> {
    match meeting {
        Meeting::Listen(address) => lead(runner, bind(&resolve(address)?)?, None, program),
        Meeting::Connect(address) => {
            let addresses = resolve(address)?;
            follow(runner, || Ok((addresses.clone(), None)), program)
        }
        Meeting::Launched => {
            let launcher = Launcher::detect()
                .ok_or("this process was not started by mpirun, srun or another launcher")?;
            let size = launcher.size.unwrap_or(runner.settings.ranks);
            if size > MAX_RANKS {
                return Err(format!(
                    "a real job has at most {MAX_RANKS} ranks, not {size}"
                ));
            } else if launcher.rank >= size {
                return Err(format!(
                    "this is rank {}. {}",
                    launcher.rank,
                    unknown_size(size)
                ));
            }
            let (runner, bind_to) = (&runner.clone().ranks(size), runner.settings.bind.as_deref());
            if launcher.rank > 0 {
                // Rank 0 has failed at an unknown name too, and will never come.
                if bind_to.is_some() {
                    launcher.own_ip(bind_to)?;
                }
                let find = || {
                    launcher
                        .read_notice()
                        .map(|notice| (vec![notice.address], Some((notice.secret, launcher.rank))))
                };
                return follow(runner, find, program);
            }
            let listener = bind(&[SocketAddr::new(launcher.own_ip(bind_to)?, 0)])?;
            let notice = Notice::new(listener.local_addr().map_err(|error| error.to_string())?)?;
            let posted = launcher.post_notice(&notice)?;
            let report = lead(runner, listener, Some((&notice.secret, posted)), program);
            report.map_err(|cause| match launcher.size {
                Some(_) => cause,
                None => format!("{cause}. {}", unknown_size(size)),
            })
        }
    }
}

fn unknown_size(size: usize) -> String {
    format!("The launcher does not tell the job's size, so it must start exactly {size} ranks")
}

fn resolve(address: &str) -> Result<Vec<SocketAddr>, String> {
    let addresses = address.to_socket_addrs().map(Vec::from_iter);
    let addresses = addresses.map_err(|error| {
        format!("`{address}` is not a host and port, such as 10.0.0.1:47000: {error}")
    })?;
    match addresses.first() {
        Some(first) if first.port() != 0 => Ok(addresses),
        _ => Err(format!("`{address}` needs a port from 1 to 65535")),
    }
}

fn bind(addresses: &[SocketAddr]) -> Result<TcpListener, String> {
    let listener = TcpListener::bind(addresses)
        .and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
    listener.map_err(|error| format!("cannot listen on {}: {error}", addresses[0]))
}

/// Waits for the other ranks, and then runs the hub and rank 0.
fn lead(
    runner: &Libfabric,
    listener: TcpListener,
    secret: Option<(&str, Posted)>,
    program: Program,
) -> Result<Report, String> {
    let mut callers: Vec<Option<Caller>> = (1..runner.settings.ranks).map(|_| None).collect();
    let gathered = gather(
        runner,
        &listener,
        secret.as_ref().map(|secret| secret.0),
        &mut callers,
    );
    drop((listener, secret));
    for (rank, caller) in (1..).zip(&callers) {
        if let Some(caller) = caller {
            reply(
                &caller.link,
                &gathered
                    .clone()
                    .map_or_else(Reply::Refused, |()| Reply::Welcome { rank }),
            );
        }
    }
    gathered?;
    let mut seat = Seat::local(runner, 0, Place::Thread);
    // If any rank comes from afar, loopback will not do.
    let ips = callers.iter().flatten().map(|caller| caller.our_ip);
    seat.ip = ips.min_by_key(IpAddr::is_loopback).unwrap_or(seat.ip);
    let others = callers
        .into_iter()
        .flatten()
        .map(|caller| Member::new(caller.link, Place::Host, None));
    super::host(runner, vec![seat], others.collect(), program)
}

struct Caller {
    link: Link,
    hello: Hello,
    our_ip: IpAddr,
}

/// Fills `callers`, which stands for the ranks from 1 up. Strangers are dropped, and delay nobody.
fn gather(
    runner: &Libfabric,
    listener: &TcpListener,
    secret: Option<&str>,
    callers: &mut [Option<Caller>],
) -> Result<(), String> {
    let (deadline, terms, greeters) = (Deadline::new(runner), terms(runner), Arc::new(()));
    let (sender, greeted) = channel();
    while let Some(vacancy) = callers.iter().position(Option::is_none) {
        if deadline.has_passed() {
            let address = listener.local_addr().map_err(|error| error.to_string())?;
            let came = callers.iter().flatten().count();
            return Err(format!(
                "{came} of {} other ranks came to {address} {deadline}",
                callers.len()
            ));
        }
        while Arc::strong_count(&greeters) <= MAX_STRANGERS
            && let Ok((socket, _)) = listener.accept()
        {
            let (sender, greeter) = (sender.clone(), greeters.clone());
            let _ = thread::Builder::new().spawn(move || {
                let _ = greet(socket).map(|caller| sender.send(caller));
                drop(greeter);
            });
        }
        let Ok(caller) = greeted.recv_timeout(RETRY) else {
            continue;
        };
        let index = match (secret, &caller.hello.ticket) {
            (None, None) => Some(vacancy),
            (Some(secret), Some((shown, rank))) if shown == secret => rank.checked_sub(1),
            _ => None,
        };
        match (
            index.and_then(|index| callers.get_mut(index)),
            disagreement(&terms, &caller.hello.terms),
        ) {
            (Some(place @ None), None) => *place = Some(caller),
            (Some(None), Some(reason)) => {
                reply(&caller.link, &Reply::Refused(reason.clone()));
                return Err(reason);
            }
            _ => reply(
                &caller.link,
                &Reply::Refused("the listener belongs to another job".into()),
            ),
        }
    }
    Ok(())
}

fn greet(socket: TcpStream) -> io::Result<Caller> {
    let (our_ip, link) = adopt(socket)?;
    let hello = receive(&link, Instant::now() + HELLO_LIMIT)?;
    Ok(Caller {
        link,
        hello,
        our_ip,
    })
}

fn adopt(socket: TcpStream) -> io::Result<(IpAddr, Link)> {
    socket.set_nodelay(true)?;
    socket.set_write_timeout(Some(HELLO_LIMIT))?;
    Ok((socket.local_addr()?.ip().to_canonical(), Link::new(socket)))
}

fn receive<T: serde::de::DeserializeOwned>(link: &Link, deadline: Instant) -> io::Result<T> {
    if link.receive_array(Some(deadline))? != MAGIC {
        return Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "it is not Muslin",
        ));
    }
    link.receive(MAX_HANDSHAKE, Some(deadline))
}

fn send(link: &Link, message: &impl Serialize) -> io::Result<()> {
    link.send_bytes(&[&MAGIC[..], &link::frame(message)].concat())
}

/// A caller that has gone is noticed when the job starts.
fn reply(link: &Link, reply: &Reply) {
    let _ = send(link, reply);
}

type Directions = (Vec<SocketAddr>, Option<(String, usize)>);

/// Calls the listener until it is there, and then plays the rank that it gives.
fn follow(
    runner: &Libfabric,
    find: impl Fn() -> Result<Directions, String>,
    program: Program,
) -> Result<Report, String> {
    let deadline = Deadline::new(runner);
    let (socket, ticket) = loop {
        match find().and_then(|(addresses, ticket)| Ok((call(&addresses, deadline)?, ticket))) {
            Ok(called) => break called,
            Err(cause) if deadline.has_passed() => {
                return Err(format!("rank 0 was not reached {deadline}: {cause}"));
            }
            Err(_) => thread::sleep(5 * RETRY),
        }
    };
    let listener = socket.peer_addr().map_or("rank 0".into(), |address| {
        format!("the listener at {address}")
    });
    let broken = |error| format!("{listener} {}", link::describe(&error));
    let (ip, link) = adopt(socket).map_err(broken)?;
    send(
        &link,
        &Hello {
            terms: terms(runner),
            ticket,
        },
    )
    .map_err(broken)?;
    let deadline = Deadline::new(runner);
    while !link.is_readable(RETRY) && !deadline.has_passed() {}
    let limit = if deadline.has_passed() {
        Duration::ZERO
    } else {
        HELLO_LIMIT.min(runner.settings.patience())
    };
    match receive(&link, Instant::now() + limit).map_err(broken)? {
        Reply::Welcome { rank } if (1..runner.settings.ranks).contains(&rank) => {
            Ok(courier::attend(
                &Seat {
                    runner,
                    rank,
                    place: Place::Host,
                    ip,
                },
                link,
                program,
            ))
        }
        Reply::Welcome { rank } => Err(format!(
            "{listener} gave out rank {rank}, which the job does not have"
        )),
        Reply::Refused(reason) => Err(reason),
    }
}

fn call(addresses: &[SocketAddr], deadline: Deadline) -> Result<TcpStream, String> {
    let mut cause = String::new();
    for address in addresses {
        let limit = deadline
            .1
            .saturating_duration_since(Instant::now())
            .clamp(RETRY, Duration::from_secs(2));
        match TcpStream::connect_timeout(address, limit) {
            // With nobody listening, TCP may connect a socket to itself.
            Ok(socket) if socket.local_addr().ok() == Some(*address) => {
                cause = format!("{address}: nobody listens")
            }
            Ok(socket) => return Ok(socket),
            Err(error) => cause = format!("{address}: {error}"),
        }
    }
    Err(cause)
}

/// Whether either side of the handshake understood what it heard.
#[cfg(any(test, fuzzing))]
pub(super) fn hear_impostor(runner: &Libfabric, link: impl Fn() -> Link) -> bool {
    let deadline = Instant::now() + HELLO_LIMIT;
    let hello = receive(&link(), deadline);
    let hello = hello.map(|hello: Hello| disagreement(&terms(runner), &hello.terms));
    hello.is_ok() | receive::<Reply>(&link(), deadline).is_ok()
}
