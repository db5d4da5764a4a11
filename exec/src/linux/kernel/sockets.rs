//! TCP inside a job, carried by Unix sockets.
//!
//! The kernel's TCP runs on real timers and picks its ports at random, so it would not replay. A Unix
//! socket delivers within the sender's call. The launcher keeps the IP addresses that the program
//! sees, which also gives each job ports of its own.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::ops::RangeInclusive;

use libc::{AF_INET, AF_INET6, AF_UNIX, EADDRINUSE, ECONNREFUSED, EINVAL, SOCK_STREAM, SOL_SOCKET};
use muslin_sim::fabric::is_adapter_address;
use rustc_hash::{FxHashMap, FxHashSet};

use super::call::{Caller, Effect, Failure, Handled, Precision, Verdict, checked, errno};
use super::descriptors::{Descriptors, Kind};
use super::socket_address::{destinations, give, given};

const EPHEMERAL_PORTS: RangeInclusive<u16> = 32768..=60999;
/// Linux's default limit, so that every machine gives a connection the same room.
const SEND_BUFFER_BYTES: i32 = 212_992;
const BACKLOG: u64 = 4096;
const DNS_PORT: u16 = 53;

/// A Unix socket that the program takes for a TCP one.
struct Stream {
    is_v6: bool,
    local: Option<SocketAddr>,
    peer: Option<SocketAddr>,
    has_met_closed_peer: bool,
}

impl Stream {
    /// An address as a socket of this family shows it.
    fn shown(&self, address: SocketAddr) -> SocketAddr {
        match address.ip().to_canonical() {
            IpAddr::V4(ip) if self.is_v6 => (ip.to_ipv6_mapped(), address.port()).into(),
            ip => (ip, address.port()).into(),
        }
    }

    fn any_address(&self) -> SocketAddr {
        if self.is_v6 {
            (Ipv6Addr::UNSPECIFIED, 0).into()
        } else {
            (Ipv4Addr::UNSPECIFIED, 0).into()
        }
    }
}

struct Listener {
    inode: u64,
    /// The local and the remote end of each connection that awaits `accept`.
    waiting: VecDeque<(SocketAddr, SocketAddr)>,
}

/// Sockets are known by their inodes.
pub struct Sockets {
    /// What makes the names of this job's listeners unique on the machine.
    prefix: String,
    /// Whether the job's hosts have addresses of their own.
    has_adapters: bool,
    streams: FxHashMap<u64, Stream>,
    /// The latest at each address. It may have closed.
    listeners: FxHashMap<SocketAddr, Listener>,
    next_port: u16,
    outside: FxHashSet<u64>,
    /// `SO_RCVTIMEO` and `SO_SNDTIMEO`, in nanoseconds.
    timeouts: FxHashMap<(u64, i32), u128>,
}

fn canonical(address: SocketAddr) -> SocketAddr {
    (address.ip().to_canonical(), address.port()).into()
}

fn inode_of(descriptors: &mut Descriptors, caller: &Caller, fd: i32) -> Handled<Option<u64>> {
    Ok(match descriptors.kind(caller, fd)? {
        Kind::Socket(inode) => Some(inode),
        _ => None,
    })
}

fn widen_buffer(caller: &mut Caller, fd: i32) -> Handled<()> {
    let size = caller.tracee.scratch(&SEND_BUFFER_BYTES.to_ne_bytes())?;
    caller.tracee.call(
        libc::SYS_setsockopt,
        &[
            fd as u64,
            SOL_SOCKET as u64,
            libc::SO_SNDBUF as u64,
            size,
            4,
        ],
    )?;
    Ok(())
}

impl Sockets {
    pub fn new(prefix: String, has_adapters: bool) -> Self {
        Self {
            prefix,
            has_adapters,
            streams: FxHashMap::default(),
            listeners: FxHashMap::default(),
            next_port: *EPHEMERAL_PORTS.start(),
            outside: FxHashSet::default(),
            timeouts: FxHashMap::default(),
        }
    }

    fn is_simulated(&self, ip: IpAddr) -> bool {
        self.has_adapters && is_adapter_address(ip)
    }

    fn is_local(&self, ip: IpAddr) -> bool {
        ip.is_loopback()
            || ip.is_unspecified()
            || self.is_simulated(ip)
            || UdpSocket::bind((ip, 0)).is_ok()
    }

    /// Fails a call on one of the kernel's own sockets if it would send to a simulated host.
    pub fn keep_inside(&self, caller: &Caller) -> Handled<()> {
        if self.has_adapters && destinations(caller).any(|it| self.is_simulated(it.ip())) {
            return Err(Failure::Errno(libc::ENETUNREACH));
        }
        Ok(())
    }

    pub fn is_outside(&self, inode: u64) -> bool {
        self.outside.contains(&inode)
    }

    pub fn timeout(&self, inode: u64, is_write: bool) -> Option<u128> {
        let option = if is_write {
            libc::SO_SNDTIMEO
        } else {
            libc::SO_RCVTIMEO
        };
        self.timeouts
            .get(&(inode, option))
            .copied()
            .filter(|timeout| *timeout > 0)
    }

    /// TCP accepts one write after the peer has closed. Returns whether this is that write.
    pub fn forgives_write(&mut self, inode: u64) -> bool {
        let stream = self.streams.get_mut(&inode).filter(|it| it.peer.is_some());
        stream.is_some_and(|it| !std::mem::replace(&mut it.has_met_closed_peer, true))
    }

    /// `socket`
    pub fn create(&mut self, descriptors: &mut Descriptors, caller: &mut Caller) -> Handled {
        let [family, kind, protocol, ..] = caller.call.arguments.map(|it| it as i32);
        if !matches!(
            (family, kind & 0xf, protocol),
            (AF_INET | AF_INET6, SOCK_STREAM, 0 | libc::IPPROTO_TCP)
        ) {
            return Ok(Verdict::Pass);
        }
        let fd = checked(
            caller
                .tracee
                .call(libc::SYS_socket, &[AF_UNIX as u64, kind as u64, 0])?,
        )?;
        self.adopt(descriptors, caller, fd as i32, family == AF_INET6, None)?;
        Ok(Verdict::Done(fd))
    }

    fn adopt(
        &mut self,
        descriptors: &mut Descriptors,
        caller: &mut Caller,
        fd: i32,
        is_v6: bool,
        ends: Option<(SocketAddr, SocketAddr)>,
    ) -> Handled<()> {
        let (local, peer) = ends.unzip();
        let stream = Stream {
            is_v6,
            local,
            peer,
            has_met_closed_peer: false,
        };
        self.streams
            .extend(inode_of(descriptors, caller, fd)?.map(|inode| (inode, stream)));
        widen_buffer(caller, fd)
    }

    /// Completes an `accept` on the socket with this inode, which has given `fd`.
    pub fn note_accepted(
        &mut self,
        descriptors: &mut Descriptors,
        caller: &mut Caller,
        inode: u64,
        fd: i32,
    ) -> Handled<()> {
        let Some(listener) = self.streams.get(&inode) else {
            return Ok(());
        };
        let waiting = listener
            .local
            .and_then(|address| self.listeners.get_mut(&address)?.waiting.pop_front());
        let (local, peer) = waiting.unwrap_or((listener.any_address(), listener.any_address()));
        give(caller, listener.shown(peer))?;
        self.adopt(descriptors, caller, fd, listener.is_v6, Some((local, peer)))
    }

    /// The two ports of a connection, in order.
    pub fn ports_of(&self, inode: u64) -> Option<[u16; 2]> {
        let stream = self.streams.get(&inode)?;
        let (local, peer) = (stream.local?.port(), stream.peer?.port());
        Some([local.min(peer), local.max(peer)])
    }

    pub fn is_stream(&self, inode: u64) -> bool {
        self.streams.contains_key(&inode)
    }

    /// The calls on a socket that concern its addresses and options.
    pub fn handle(&mut self, descriptors: &mut Descriptors, caller: &mut Caller) -> Handled {
        let Some(inode) = inode_of(descriptors, caller, caller.fd())? else {
            return Ok(Verdict::Pass);
        };
        let [_, level, option, value, len, _] = caller.call.arguments;
        let (number, level, option) = (caller.call.number, level as i32, option as i32);
        if number == libc::SYS_setsockopt
            && level == SOL_SOCKET
            && matches!(option, libc::SO_RCVTIMEO | libc::SO_SNDTIMEO)
        {
            self.timeouts.insert(
                (inode, option),
                caller.read_time(value, Precision::Microseconds)?,
            );
        }
        let Some(stream) = self.streams.get(&inode) else {
            return if number == libc::SYS_connect {
                self.connect_real(caller, inode)
            } else {
                Ok(Verdict::Pass)
            };
        };
        match number {
            libc::SYS_bind if stream.local.is_some() => return Err(Failure::Errno(EINVAL)),
            libc::SYS_bind => _ = self.bind(caller, inode, given(caller)?)?,
            libc::SYS_listen => return self.listen(caller, inode),
            libc::SYS_connect => return self.connect(descriptors, caller, inode),
            libc::SYS_getsockname => give(
                caller,
                stream.shown(stream.local.unwrap_or(stream.any_address())),
            )?,
            libc::SYS_getpeername => give(
                caller,
                stream.shown(stream.peer.ok_or(Failure::Errno(libc::ENOTCONN))?),
            )?,
            // Only a socket that has no address yet is likely to be a mere handle for such a question.
            libc::SYS_ioctl if stream.local.is_none() => {
                return self
                    .make_real(descriptors, caller, inode)
                    .map(|_| Verdict::Pass);
            }
            libc::SYS_setsockopt if level != SOL_SOCKET || option == libc::SO_REUSEPORT => {}
            libc::SYS_getsockopt
                if level != SOL_SOCKET || matches!(option, libc::SO_DOMAIN | libc::SO_PROTOCOL) =>
            {
                let answer = match (level, option) {
                    (SOL_SOCKET, libc::SO_DOMAIN) => {
                        if stream.is_v6 {
                            AF_INET6
                        } else {
                            AF_INET
                        }
                    }
                    (SOL_SOCKET, _) => libc::IPPROTO_TCP,
                    (libc::IPPROTO_TCP, libc::TCP_NODELAY) => 1,
                    _ => 0,
                };
                let mut bytes = answer.to_ne_bytes().to_vec();
                bytes.resize(caller.read_int(len)?.clamp(0, 1024) as usize, 0);
                caller.write(value, &bytes)?;
            }
            _ => return Ok(Verdict::Pass),
        }
        Ok(Verdict::Done(0))
    }

    fn ephemeral_port(&mut self) -> u16 {
        let is_last = self.next_port == *EPHEMERAL_PORTS.end();
        let next = if is_last {
            *EPHEMERAL_PORTS.start()
        } else {
            self.next_port + 1
        };
        std::mem::replace(&mut self.next_port, next)
    }

    /// The kernel keeps the socket's name until it is closed, and so knows which are in use.
    fn bind(&mut self, caller: &mut Caller, inode: u64, wanted: SocketAddr) -> Handled<SocketAddr> {
        let mut address = canonical(wanted);
        if !self.is_local(address.ip()) {
            return Err(Failure::Errno(libc::EADDRNOTAVAIL));
        }
        for _ in EPHEMERAL_PORTS {
            address.set_port(if wanted.port() == 0 {
                self.ephemeral_port()
            } else {
                wanted.port()
            });
            let result = self.call_with_name(caller, libc::SYS_bind, address)?;
            if result != errno(EADDRINUSE) || wanted.port() != 0 {
                checked(result)?;
                self.streams
                    .entry(inode)
                    .and_modify(|stream| stream.local = Some(address));
                return Ok(address);
            }
        }
        Err(Failure::Errno(EADDRINUSE))
    }

    /// Makes a `bind` or `connect` with the abstract name that stands for an address.
    fn call_with_name(
        &self,
        caller: &mut Caller,
        number: i64,
        address: SocketAddr,
    ) -> Handled<i64> {
        let name = format!("\0{}/{address}", self.prefix);
        let bytes = [&(AF_UNIX as u16).to_ne_bytes(), name.as_bytes()].concat();
        let scratch = caller.tracee.scratch(&bytes)?;
        Ok(caller.tracee.call(
            number,
            &[caller.call.arguments[0], scratch, bytes.len() as u64],
        )?)
    }

    fn listen(&mut self, caller: &mut Caller, inode: u64) -> Handled {
        let stream = &self.streams[&inode];
        let address = match stream.local {
            Some(address) => address,
            None => self.bind(caller, inode, stream.any_address())?,
        };
        if self
            .listeners
            .get(&address)
            .is_none_or(|known| known.inode != inode)
        {
            self.listeners.insert(
                address,
                Listener {
                    inode,
                    waiting: VecDeque::new(),
                },
            );
        }
        Ok(Verdict::Done(caller.run_with(1, BACKLOG)?))
    }

    fn connect(
        &mut self,
        descriptors: &mut Descriptors,
        caller: &mut Caller,
        inode: u64,
    ) -> Handled {
        if self.streams[&inode].peer.is_some() {
            return Err(Failure::Errno(libc::EISCONN));
        }
        let mut target = canonical(given(caller)?);
        if target.ip().is_unspecified() {
            target.set_ip(if target.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        let any_v4 = target.is_ipv4().then_some(Ipv4Addr::UNSPECIFIED.into());
        let ips = [
            Some(target.ip()),
            any_v4,
            Some(Ipv6Addr::UNSPECIFIED.into()),
        ];
        let mut was_ours = false;
        for listener in ips
            .into_iter()
            .flatten()
            .map(|ip| SocketAddr::new(ip, target.port()))
        {
            if !self.listeners.contains_key(&listener) || !self.is_local(target.ip()) {
                continue;
            }
            was_ours = true;
            let result = self.call_with_name(caller, libc::SYS_connect, listener)?;
            if result != errno(ECONNREFUSED) {
                checked(result)?;
                return self.note_connected(descriptors, caller, inode, listener, target);
            }
        }
        if self.is_simulated(target.ip()) {
            return Err(Failure::Errno(ECONNREFUSED));
        }
        let inode = self.make_real(descriptors, caller, inode)?;
        if was_ours {
            // The listener has closed. No socket can listen on port 0, so that gives TCP's own refusal.
            let [_, address, len, ..] = caller.call.arguments;
            let mut bytes = caller.read(
                address,
                (len as u32 as usize).min(size_of::<libc::sockaddr_in6>()),
            )?;
            bytes[2..4].fill(0);
            let closed = caller.tracee.scratch(&bytes)?;
            return Ok(Verdict::Done(caller.run_with(1, closed)?));
        }
        self.connect_real(caller, inode)
    }

    fn note_connected(
        &mut self,
        descriptors: &mut Descriptors,
        caller: &mut Caller,
        inode: u64,
        listener: SocketAddr,
        target: SocketAddr,
    ) -> Handled {
        let bound = self.streams[&inode].local;
        let ip = bound
            .map(|it| it.ip())
            .filter(|ip| !ip.is_unspecified())
            .unwrap_or(target.ip());
        let local = SocketAddr::new(
            ip,
            bound.map_or_else(|| self.ephemeral_port(), |it| it.port()),
        );
        self.streams
            .entry(inode)
            .and_modify(|stream| (stream.local, stream.peer) = (Some(local), Some(target)));
        self.listeners
            .entry(listener)
            .and_modify(|it| it.waiting.push_back((target, local)));
        let is_blocking = descriptors.flags(caller, caller.fd())? & libc::O_NONBLOCK == 0;
        Ok(Verdict::Progress(if is_blocking {
            0
        } else {
            errno(libc::EINPROGRESS)
        }))
    }

    /// Puts a real TCP socket in the place of the caller's, and returns its inode.
    fn make_real(
        &mut self,
        descriptors: &mut Descriptors,
        caller: &mut Caller,
        inode: u64,
    ) -> Handled<u64> {
        let fd = caller.fd();
        let family = if self.streams[&inode].is_v6 {
            AF_INET6
        } else {
            AF_INET
        };
        let kind = SOCK_STREAM | descriptors.flags(caller, fd)? & libc::O_NONBLOCK;
        let tracee = &mut *caller.tracee;
        let closes_on_exec = tracee.call(libc::SYS_fcntl, &[fd as u64, libc::F_GETFD as u64])? != 0;
        let real =
            checked(tracee.call(libc::SYS_socket, &[family as u64, kind as u64, 0])?)? as u64;
        tracee.call(
            libc::SYS_dup3,
            &[
                real,
                fd as u64,
                if closes_on_exec {
                    libc::O_CLOEXEC as u64
                } else {
                    0
                },
            ],
        )?;
        tracee.call(libc::SYS_close, &[real])?;
        descriptors.forget(caller.process, fd);
        Ok(inode_of(descriptors, caller, fd)?.unwrap_or(0))
    }

    /// Connects a socket of the kernel's, and notes whether its peer is outside the job.
    fn connect_real(&mut self, caller: &mut Caller, inode: u64) -> Handled {
        self.keep_inside(caller)?;
        let (result, fd) = (caller.run()?, caller.call.arguments[0]);
        let mut option = |name: i32| {
            let value = caller.tracee.scratch(&[0, 0, 0, 0, 4, 0, 0, 0])?;
            caller.tracee.call(
                libc::SYS_getsockopt,
                &[fd, SOL_SOCKET as u64, name as u64, value, value + 4],
            )?;
            caller.read_int(value)
        };
        let (is_stream, peer) = (
            option(libc::SO_TYPE)? == SOCK_STREAM,
            option(libc::SO_PEERCRED)?,
        );
        let is_connected = |caller: &mut Caller| {
            let room = caller.tracee.scratch(&[0; 8])?;
            Handled::Ok(
                caller
                    .tracee
                    .call(libc::SYS_getpeername, &[fd, room, room])?
                    == 0,
            )
        };
        let is_outside = match given(caller).map(canonical) {
            _ if result != 0 && result != errno(libc::EINPROGRESS) => false,
            Ok(target) if !is_stream => target.port() == DNS_PORT || !self.is_local(target.ip()),
            Ok(target) if self.is_local(target.ip()) && !is_connected(caller)? => false,
            Ok(target) => {
                caller.effects.push(Effect::Uncontrolled(format!(
                    "connects to {target}, which is outside the job"
                )));
                true
            }
            Err(_) => peer > 0 && !(caller.is_member)(peer),
        };
        self.outside.extend(is_outside.then_some(inode));
        Ok(if result == 0 {
            Verdict::Progress(0)
        } else {
            Verdict::Done(result)
        })
    }
}
