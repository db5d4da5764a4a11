//! Ranks on several hosts: the TCP rendezvous and its handshake.

use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};
use std::{io, thread};

use muslin_transport::Report;
use serde::{Deserialize, Serialize};
use tempfile::TempPath;

use super::config::{Config, LocalRank, Place, Program};
use super::launcher::{Launcher, RendezvousFile};
use super::link::Link;
use super::member::Member;
use super::{interrupt, link, supervisor};
use crate::settings::{MAX_RANKS, Rendezvous};

/// Each side's first bytes. A [`Hello`] or a [`Reply`] follows, and later versions keep those too.
const MAGIC: [u8; 8] = *b"MUSLIN\r\n";
const PROTOCOL: u32 = 2;
const MAX_HANDSHAKE: usize = 1 << 20;
/// How long a client has for its handshake, and how many handshakes may be under way at once.
const HELLO_LIMIT: Duration = Duration::from_secs(5);
const MAX_HANDSHAKES: usize = 64;
const RETRY: Duration = Duration::from_millis(10);

#[derive(Serialize, Deserialize)]
struct Hello {
    /// The settings on which both sides must agree, by name.
    terms: Vec<(String, String)>,
    /// Under a launcher: the secret from the rendezvous file, and the caller's rank.
    ticket: Option<(String, usize)>,
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Welcome { rank: usize },
    Refused(String),
}

fn terms(config: &Config) -> Vec<(String, String)> {
    let rules: Vec<_> = config
        .settings
        .rules
        .iter()
        .map(|rule| &*rule.name)
        .collect();
    let terms = [
        ("protocol", PROTOCOL.to_string()),
        ("Muslin's version", env!("CARGO_PKG_VERSION").to_owned()),
        ("the provider", config.opened.name().to_owned()),
        ("the number of ranks", config.settings.ranks.to_string()),
        ("the seed", config.settings.seed.to_string()),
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
struct Deadline<'a>(&'a Config, Instant);

impl<'a> Deadline<'a> {
    fn new(config: &'a Config) -> Self {
        Self(
            config,
            Instant::now() + config.settings.rendezvous_timeout(),
        )
    }

    fn has_passed(&self) -> bool {
        Instant::now() >= self.1 || interrupt::is_pending(self.0)
    }
}

impl std::fmt::Display for Deadline<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "within {:?}", self.0.settings.rendezvous_timeout())
    }
}

pub(super) fn run(
    config: &Config,
    rendezvous: &Rendezvous,
    program: Program,
) -> Result<Report, String> {
    match rendezvous {
        Rendezvous::Listen(address) => {
            run_listener(config, bind(&resolve(address)?)?, None, program)
        }
        Rendezvous::Connect(address) => {
            let addresses = resolve(address)?;
            run_client(config, || Ok((addresses.clone(), None)), program)
        }
        Rendezvous::Launched => {
            let launcher = Launcher::detect()
                .ok_or("this process was not started by mpirun, srun or another launcher")?;
            let size = launcher.size.unwrap_or(config.settings.ranks);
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
            let mut config = config.clone();
            config.settings.ranks = size;
            let (config, bind_to) = (&config, config.settings.bind.as_deref());
            if launcher.rank > 0 {
                // Fail now on an unknown host name: rank 0 has failed on it too, and will never
                // listen.
                if bind_to.is_some() {
                    launcher.own_ip(bind_to)?;
                }
                let find = || {
                    launcher.read_rendezvous().map(|contents| {
                        (
                            vec![contents.address],
                            Some((contents.secret, launcher.rank)),
                        )
                    })
                };
                return run_client(config, find, program);
            }
            let listener = bind(&[SocketAddr::new(launcher.own_ip(bind_to)?, 0)])?;
            let contents =
                RendezvousFile::new(listener.local_addr().map_err(|error| error.to_string())?)?;
            let posted = launcher.write_rendezvous(&contents)?;
            let report = run_listener(config, listener, Some((&contents.secret, posted)), program);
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
fn run_listener(
    config: &Config,
    listener: TcpListener,
    secret: Option<(&str, TempPath)>,
    program: Program,
) -> Result<Report, String> {
    let mut callers: Vec<Option<Caller>> = (1..config.settings.ranks).map(|_| None).collect();
    let gathered = gather(
        config,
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
    let mut local = LocalRank::local(config, 0, Place::Thread);
    // Loopback is used only if every rank connected over it.
    let ips = callers.iter().flatten().map(|caller| caller.our_ip);
    local.ip = ips.min_by_key(IpAddr::is_loopback).unwrap_or(local.ip);
    let others = callers
        .into_iter()
        .flatten()
        .map(|caller| Member::new(caller.link, Place::Host, None));
    super::threads::run(config, vec![local], others.collect(), program)
}

struct Caller {
    link: Link,
    hello: Hello,
    our_ip: IpAddr,
}

/// Accepts ranks 1 and up into `callers`. Other connections are dropped without delaying these.
fn gather(
    config: &Config,
    listener: &TcpListener,
    secret: Option<&str>,
    callers: &mut [Option<Caller>],
) -> Result<(), String> {
    let (deadline, terms, handshakes) = (Deadline::new(config), terms(config), Arc::new(()));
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
        while Arc::strong_count(&handshakes) <= MAX_HANDSHAKES
            && let Ok((socket, _)) = listener.accept()
        {
            let (sender, handshake) = (sender.clone(), handshakes.clone());
            let _ = thread::Builder::new().spawn(move || {
                let _ = read_hello(socket).map(|caller| sender.send(caller));
                drop(handshake);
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

fn read_hello(socket: TcpStream) -> io::Result<Caller> {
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

/// Ignores errors: a client that has gone is noticed when the job starts.
fn reply(link: &Link, reply: &Reply) {
    let _ = send(link, reply);
}

type ListenerAddress = (Vec<SocketAddr>, Option<(String, usize)>);

/// Connects to the listener, with retries, and runs the rank that it assigns.
fn run_client(
    config: &Config,
    find: impl Fn() -> Result<ListenerAddress, String>,
    program: Program,
) -> Result<Report, String> {
    let deadline = Deadline::new(config);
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
            terms: terms(config),
            ticket,
        },
    )
    .map_err(broken)?;
    let deadline = Deadline::new(config);
    while !link.is_readable(RETRY) && !deadline.has_passed() {}
    let limit = if deadline.has_passed() {
        Duration::ZERO
    } else {
        HELLO_LIMIT.min(config.settings.hang_timeout())
    };
    match receive(&link, Instant::now() + limit).map_err(broken)? {
        Reply::Welcome { rank } if (1..config.settings.ranks).contains(&rank) => {
            Ok(supervisor::run_rank(
                &LocalRank {
                    config,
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

/// Whether the link's bytes parse as either side of the handshake.
#[cfg(any(test, fuzzing))]
pub(super) fn fuzz_links(config: &Config, link: impl Fn() -> Link) -> bool {
    let deadline = Instant::now() + HELLO_LIMIT;
    let hello = receive(&link(), deadline);
    let hello = hello.map(|hello: Hello| disagreement(&terms(config), &hello.terms));
    hello.is_ok() | receive::<Reply>(&link(), deadline).is_ok()
}
