//! The system calls that can wait, read a clock or give random bytes. This module does no scheduling.
//!
//! A handler never blocks. It answers from virtual time or the seed, or has the kernel try the call
//! in a form that cannot block. If the call must wait, the scheduler runs the handler again later.

mod affinity;
mod call;
mod clocks;
mod descriptors;
mod entropy;
mod futexes;
mod hosts;
mod polls;
mod readiness;
mod signals;
mod socket_address;
mod sockets;
mod timers;
mod transfers;

use std::io;

use libc::*;

pub use call::{Block, Blocker, Call, Caller, Channel, ERESTARTNOHAND, Effect, Interest, Verdict};
use call::{ERESTARTSYS, Failure, Handled, Precision, errno};
use descriptors::Kind;
pub use transfers::is_write;

use super::tracer::{Gone, Traced};
use super::units::{ProcessId, ThreadId};

pub struct Kernel {
    pub descriptors: descriptors::Descriptors,
    pub readiness: readiness::Readiness,
    pub futexes: futexes::Futexes,
    pub timers: timers::Timers,
    pub entropy: entropy::Entropy,
    sockets: sockets::Sockets,
    clocks: clocks::Clocks,
    affinity: affinity::Affinity,
    /// The thread whose next SIGPIPE is not for it, since TCP would have taken its write.
    pub spared: Option<ThreadId>,
}

fn note_unmap(caller: &mut Caller) -> Verdict {
    const PAGE: u64 = 4096;
    let [start, len, ..] = caller.call.arguments;
    // The kernel refuses any other range.
    let end = len
        .checked_next_multiple_of(PAGE)
        .and_then(|len| start.checked_add(len));
    if let Some(end) = end.filter(|_| start % PAGE == 0) {
        let spares_shared = caller.call.number == SYS_madvise;
        caller.effects.push(Effect::Unmaps {
            range: start..end,
            spares_shared,
        });
    }
    Verdict::Pass
}

impl Kernel {
    /// `name` is unique on the machine. `reserved` is the number of our descriptor in the job.
    pub fn new(
        seed: u64,
        name: String,
        reserved: i32,
        cores: &[usize],
        has_adapters: bool,
    ) -> io::Result<Self> {
        Ok(Self {
            descriptors: descriptors::Descriptors::new(reserved),
            readiness: readiness::Readiness::new()?,
            futexes: futexes::Futexes::default(),
            timers: timers::Timers::default(),
            entropy: entropy::Entropy::new(seed),
            sockets: sockets::Sockets::new(name, has_adapters),
            clocks: clocks::Clocks::default(),
            affinity: affinity::Affinity::new(cores),
            spared: None,
        })
    }

    pub fn handle(&mut self, caller: &mut Caller) -> Traced<Verdict> {
        self.spared = None;
        let mut verdict = match self.dispatch(caller) {
            Ok(verdict) => verdict,
            Err(Failure::Errno(code)) => Verdict::Done(errno(code)),
            Err(Failure::Gone) => return Err(Gone),
        };
        if let Verdict::Block(block) = &mut verdict {
            let mut is_outside = |it: &Interest| matches!(self.descriptors.kind(caller, it.fd), Ok(Kind::Socket(inode)) if self.sockets.is_outside(inode));
            if !block.interests.is_empty() && block.interests.iter().all(&mut is_outside) {
                block.blocker = Blocker::Outside;
            }
        }
        caller.call.is_retry = true;
        Ok(verdict)
    }

    // A table, which reads best with a line for each handler.
    #[rustfmt::skip]
    fn dispatch(&mut self, caller: &mut Caller) -> Handled {
        let [first, second, ..] = caller.call.arguments;
        match caller.call.number {
            SYS_futex => self.futexes.handle(caller),
            SYS_nanosleep | SYS_clock_nanosleep => clocks::sleep(caller),
            SYS_clock_gettime | SYS_gettimeofday | SYS_time | SYS_times | SYS_getrusage => self.clocks.read(caller),
            SYS_read | SYS_readv | SYS_recvfrom | SYS_recvmsg | SYS_recvmmsg | SYS_accept | SYS_accept4
            | SYS_write | SYS_writev | SYS_sendto | SYS_sendmsg | SYS_sendmmsg => self.transfer(caller),
            SYS_poll | SYS_ppoll | SYS_select | SYS_pselect6
            | SYS_epoll_wait | SYS_epoll_pwait | SYS_epoll_pwait2 => polls::handle(caller),
            SYS_close => {
                self.readiness.note_close(caller.process, caller.fd());
                self.descriptors.close(caller, 0)
            }
            SYS_dup2 | SYS_dup3 => self.descriptors.close(caller, 1),
            SYS_close_range => self.descriptors.close_range(caller),
            SYS_fcntl => Ok(self.descriptors.note_flag_change()),
            SYS_ioctl if second as u32 == FIONBIO as u32 => Ok(self.descriptors.note_flag_change()),
            SYS_socket => self.sockets.create(&mut self.descriptors, caller),
            SYS_bind | SYS_listen | SYS_connect | SYS_getsockname | SYS_getpeername | SYS_setsockopt
            | SYS_getsockopt | SYS_ioctl => self.sockets.handle(&mut self.descriptors, caller),
            SYS_wait4 | SYS_waitid => signals::wait_for_child(caller),
            SYS_pause | SYS_rt_sigsuspend => Ok(signals::suspend(caller)),
            SYS_rt_sigtimedwait => signals::take(caller),
            SYS_kill | SYS_tkill | SYS_tgkill | SYS_rt_sigqueueinfo | SYS_rt_tgsigqueueinfo
            | SYS_pidfd_send_signal => signals::send(caller),
            SYS_alarm | SYS_setitimer | SYS_getitimer => self.timers.alarm(caller),
            SYS_timer_create | SYS_timer_settime | SYS_timer_gettime | SYS_timer_getoverrun
            | SYS_timer_delete => self.timers.posix(caller),
            SYS_timerfd_create => self.timers.create_descriptor(caller),
            SYS_timerfd_settime => self.timer_of(caller).and_then(|key| self.timers.set_time(caller, key)),
            SYS_timerfd_gettime => self.timer_of(caller).and_then(|key| self.timers.show(caller, key, second, Precision::Nanoseconds)),
            SYS_getrandom => self.entropy.fill(caller, [(first, second)]),
            SYS_sched_getaffinity | SYS_sched_setaffinity | SYS_getcpu => self.affinity.handle(caller),
            SYS_uname => hosts::name(caller),
            SYS_munmap | SYS_madvise => Ok(note_unmap(caller)),
            SYS_mmap if caller.call.arguments[3] as i32 & MAP_ANONYMOUS != 0 => Ok(note_unmap(caller)),
            SYS_mmap | SYS_shmat | SYS_process_vm_readv | SYS_process_vm_writev => Ok(hosts::note_sharing(caller)),
            _ => Ok(Verdict::Pass),
        }
    }

    fn timer_of(&mut self, caller: &Caller) -> Handled<timers::Key> {
        match self.descriptors.kind(caller, caller.fd())? {
            Kind::Pipe(inode) => self.timers.of_inode(inode),
            _ => None,
        }
        .ok_or(Failure::Errno(EINVAL))
    }

    fn transfer(&mut self, caller: &mut Caller) -> Handled {
        let (kind, is_write) = (
            self.descriptors.kind(caller, caller.fd())?,
            transfers::is_write(caller.call.number),
        );
        let verdict = match kind {
            Kind::Random if !is_write => {
                return self.entropy.fill(caller, transfers::buffers_of(caller)?);
            }
            Kind::Input if !is_write => {
                return transfers::read_input(&mut self.descriptors, caller);
            }
            // Only something outside the job can keep these waiting, so the whole job waits too.
            Kind::File | Kind::Random | Kind::Input | Kind::Inherited => return Ok(Verdict::Pass),
            Kind::Pipe(inode) if !is_write && self.timers.of_inode(inode).is_some() => {
                return self.read_timer(caller);
            }
            Kind::Socket(inode) => self.transfer_on_socket(caller, inode)?,
            Kind::Pipe(_) | Kind::Terminal | Kind::Other => {
                transfers::handle(&mut self.descriptors, caller, None)?
            }
        };
        if caller.call.moved > 0 || matches!(verdict, Verdict::Progress(_)) {
            self.readiness.note_transfer(kind);
        }
        Ok(verdict)
    }

    fn transfer_on_socket(&mut self, caller: &mut Caller, inode: u64) -> Handled {
        let (number, arguments) = (caller.call.number, caller.call.arguments);
        self.sockets.keep_inside(caller)?;
        let timeout = self.sockets.timeout(inode, transfers::is_write(number));
        let accepts_stream =
            matches!(number, SYS_accept | SYS_accept4) && self.sockets.is_stream(inode);
        if accepts_stream {
            // The kernel would give a Unix socket's address.
            caller.call.arguments[1..3].fill(0);
        }
        let verdict = transfers::handle(&mut self.descriptors, caller, timeout);
        caller.call.arguments = arguments;
        Ok(match verdict? {
            Verdict::Progress(fd) if accepts_stream => {
                self.sockets
                    .note_accepted(&mut self.descriptors, caller, inode, fd as i32)?;
                Verdict::Progress(fd)
            }
            Verdict::Progress(bytes) => {
                let sent = if transfers::is_write(number) {
                    bytes as u64
                } else {
                    0
                };
                let ports = self.sockets.ports_of(inode);
                (caller.effects).extend(ports.map(|ports| Effect::Used(Channel::Tcp(ports), sent)));
                Verdict::Progress(bytes)
            }
            Verdict::Done(result)
                if result == errno(EPIPE) && self.sockets.forgives_write(inode) =>
            {
                self.spared = Some(caller.thread);
                Verdict::Done(
                    transfers::buffers_of(caller)?
                        .iter()
                        .map(|(_, len)| *len as i64)
                        .sum(),
                )
            }
            verdict => verdict,
        })
    }

    fn read_timer(&mut self, caller: &mut Caller) -> Handled {
        let (key, fd) = (self.timer_of(caller)?, caller.fd());
        let buffer = transfers::buffers_of(caller)?
            .pop_front()
            .filter(|(_, len)| *len >= 8);
        let (address, _) = buffer.ok_or(Failure::Errno(EINVAL))?;
        let interests = vec![Interest { fd, events: POLLIN }];
        Ok(match self.timers.take_expirations(key, caller.now) {
            0 if self.descriptors.flags(caller, fd)? & O_NONBLOCK != 0 => {
                Verdict::Empty(errno(EAGAIN), interests)
            }
            0 => Verdict::Block(Block {
                interests,
                ..Block::new(Blocker::Read, None, ERESTARTSYS)
            }),
            count => caller
                .write_words(address, &[count])
                .map(|()| Verdict::TimedOut(8))?,
        })
    }

    /// Has the caller woken when one of these descriptors changes. A closed one is left out.
    pub fn watch(&mut self, caller: &mut Caller, interests: &[Interest]) -> Traced {
        for interest in interests {
            if let Err(Failure::Gone) =
                self.readiness
                    .watch(&mut self.descriptors, caller, *interest)
            {
                return Err(Gone);
            }
        }
        Ok(())
    }

    /// A process has ended, or has called `exec`.
    pub fn forget_process(&mut self, process: ProcessId, is_exec: bool) {
        self.descriptors.forget_process(process);
        self.timers.forget_process(process, is_exec);
        if !is_exec {
            self.clocks.forget_process(process);
        }
    }
}
