//! `--gdb`: gdb's remote protocol, for one rank. A thread can have only one tracer, so gdb works
//! through the launcher, and the schedule stays what it was.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use gdbstub::common::{Signal, Tid};
use gdbstub::stub::state_machine::GdbStubStateMachine as Machine;
use gdbstub::stub::{DisconnectReason, GdbStub, MultiThreadStopReason as Reason};
use gdbstub::target::ext::auxv::{Auxv, AuxvOps};
use gdbstub::target::ext::base::BaseOps;
use gdbstub::target::ext::base::multithread::*;
use gdbstub::target::ext::breakpoints::{
    Breakpoints, BreakpointsOps, SwBreakpoint, SwBreakpointOps,
};
use gdbstub::target::{Target, TargetError, TargetResult};
use gdbstub_arch::x86::X86_64_SSE;
use gdbstub_arch::x86::reg::X86_64CoreRegs;

use super::os::Pid;
use super::tracer::{Registers, Traced, Tracee};

const INT3: u8 = 0xcc;

/// The rank, as gdb sees it.
struct Inferior {
    pid: Pid,
    memory: File,
    threads: Vec<Tracee>,
    /// The byte that each breakpoint has replaced.
    breakpoints: BTreeMap<u64, u8>,
    stepping: Option<Pid>,
}

/// Why the rank stops for gdb.
pub enum Pause {
    /// At a place that the launcher chose.
    Here,
    Breakpoint,
    Stepped,
    Signal(i32),
}

pub struct Debugger {
    inferior: Inferior,
    /// Absent once gdb has gone.
    machine: Option<Machine<'static, Inferior, UnixStream>>,
    gdb: Option<JoinHandle<io::Result<ExitStatus>>>,
    /// Whether the user has told gdb to kill the rank.
    pub wants_end: bool,
}

fn tid(thread: Pid) -> Tid {
    Tid::new(thread as usize).unwrap_or(Tid::MIN)
}

/// gdb has numbers of its own, which are Linux's for all but one of the signals that it is told of.
fn signal_of(signal: i32) -> Signal {
    if signal == libc::SIGBUS {
        Signal::SIGBUS
    } else {
        Signal(signal as u8)
    }
}

impl Debugger {
    /// Starts gdb on a process, and waits until it has connected to a socket in `folder`. gdb
    /// shows the frame that lies so many `frames` up, which is the program's.
    pub fn start(pid: Pid, folder: &Path, frames: usize) -> io::Result<Self> {
        let path = folder.join("gdb");
        let listener = UnixListener::bind(&path)?;
        let mut command = Command::new("gdb");
        command
            .arg("-q")
            .arg(fs::read_link(format!("/proc/{pid}/exe"))?);
        let connect = format!("target remote {}", path.display());
        let settings = [
            "set sysroot /",
            "set can-use-hw-watchpoints 0",
            "set remotetimeout 60",
            "set print symbol-loading off",
            "skip -rfu ^muslin_provider::",
        ];
        for line in settings
            .into_iter()
            .chain([&*connect, &format!("frame {frames}")])
        {
            command.args(["-ex", line]);
        }
        // In a thread of its own, where the tracer's waits do not reap it.
        let gdb = thread::spawn(move || command.status());
        listener.set_nonblocking(true)?;
        let socket = loop {
            match listener.accept() {
                Ok((socket, _)) => break socket,
                Err(_) if !gdb.is_finished() => thread::sleep(Duration::from_millis(10)),
                Err(_) => {
                    let status = gdb.join().map_err(|_| io::ErrorKind::Other)??;
                    return Err(io::Error::other(format!(
                        "it ended before it connected, with {status}"
                    )));
                }
            }
        };
        let memory = OpenOptions::new()
            .read(true)
            .write(true)
            .open(format!("/proc/{pid}/mem"))?;
        let mut inferior = Inferior {
            pid,
            memory,
            threads: Vec::new(),
            breakpoints: BTreeMap::new(),
            stepping: None,
        };
        let machine = GdbStub::new(socket)
            .run_state_machine(&mut inferior)
            .map_err(|it| io::Error::other(it.to_string()))?;
        Ok(Self {
            inferior,
            machine: Some(machine),
            gdb: Some(gdb),
            wants_end: false,
        })
    }

    pub fn is_attached_to(&self, process: Pid) -> bool {
        self.machine.is_some() && self.inferior.pid == process
    }

    pub fn is_attached(&self) -> bool {
        self.machine.is_some()
    }

    pub fn is_stepping(&self, thread: Pid) -> bool {
        self.inferior.stepping == Some(thread)
    }

    /// Whether a thread's SIGTRAP is gdb's doing. After a breakpoint it moves the thread back to it.
    pub fn claim_trap(&self, tracee: &Tracee) -> Traced<Option<Pause>> {
        let registers = tracee.registers()?;
        let rip = registers.rip.wrapping_sub(1);
        if tracee.signal_code()? == libc::SI_KERNEL && self.inferior.breakpoints.contains_key(&rip)
        {
            tracee.set_registers(Registers { rip, ..registers })?;
            return Ok(Some(Pause::Breakpoint));
        }
        Ok(self.is_stepping(tracee.id).then_some(Pause::Stepped))
    }

    /// Takes the breakpoints out of a forked child's copy of the rank.
    pub fn clean_child(&self, child: Pid) {
        if let Ok(memory) = OpenOptions::new()
            .write(true)
            .open(format!("/proc/{child}/mem"))
        {
            self.inferior
                .breakpoints
                .iter()
                .for_each(|(address, byte)| _ = memory.write_at(&[*byte], *address));
        }
    }

    /// Hands the rank to gdb, until that lets it go on. `threads` has the one that stopped first.
    pub fn pause(&mut self, why: Pause, threads: Vec<Tracee>) {
        let tid = tid(threads.first().map_or(0, |it| it.id));
        (self.inferior.threads, self.inferior.stepping) = (threads, None);
        self.converse(match why {
            Pause::Breakpoint => Reason::SwBreak(tid),
            Pause::Here | Pause::Stepped => Reason::SignalWithThread {
                tid,
                signal: Signal::SIGTRAP,
            },
            Pause::Signal(signal) => Reason::SignalWithThread {
                tid,
                signal: signal_of(signal),
            },
        });
    }

    pub fn note_end(&mut self, status: ExitStatus) {
        self.converse(match status.signal() {
            Some(signal) => Reason::Terminated(signal_of(signal)),
            None => Reason::Exited(status.code().unwrap_or(0) as u8),
        });
        self.machine = None;
    }

    fn converse(&mut self, reason: Reason<u64>) {
        let inferior = &mut self.inferior;
        let mut machine = match self.machine.take() {
            Some(Machine::Running(running)) => running.report_stop(inferior, reason).ok(),
            other => other,
        };
        loop {
            machine = match machine {
                Some(Machine::Idle(mut idle)) => {
                    let mut byte = [0];
                    let read = idle.borrow_conn().read_exact(&mut byte);
                    read.ok()
                        .and_then(|()| idle.incoming_data(inferior, byte[0]).ok())
                }
                // The launcher got the same Ctrl-C, and has stopped the rank for it.
                Some(Machine::CtrlCInterrupt(it)) => {
                    it.interrupt_handled(inferior, None::<Reason<u64>>).ok()
                }
                Some(Machine::Running(_)) => return self.machine = machine,
                Some(Machine::Disconnected(it)) => {
                    self.wants_end = it.get_reason() == DisconnectReason::Kill;
                    None
                }
                None => break,
            };
        }
        for (address, byte) in std::mem::take(&mut inferior.breakpoints) {
            let _ = inferior.memory.write_at(&[byte], address);
        }
        inferior.stepping = None;
    }
}

impl Drop for Debugger {
    /// gdb keeps the terminal until the user leaves it.
    fn drop(&mut self) {
        self.note_end(ExitStatus::from_raw(libc::SIGKILL));
        self.gdb.take().map(JoinHandle::join);
    }
}

impl Inferior {
    fn thread(&self, id: Tid) -> TargetResult<&Tracee, Self> {
        self.threads
            .iter()
            .find(|it| tid(it.id) == id)
            .ok_or(TargetError::NonFatal)
    }
}

/// The general registers, in gdb's order.
#[rustfmt::skip]
fn general(it: &mut Registers) -> [&mut u64; 16] {
    [
        &mut it.rax, &mut it.rbx, &mut it.rcx, &mut it.rdx, &mut it.rsi, &mut it.rdi, &mut it.rbp, &mut it.rsp,
        &mut it.r8, &mut it.r9, &mut it.r10, &mut it.r11, &mut it.r12, &mut it.r13, &mut it.r14, &mut it.r15,
    ]
}

impl Target for Inferior {
    type Arch = X86_64_SSE;
    type Error = &'static str;

    fn base_ops(&mut self) -> BaseOps<'_, Self::Arch, Self::Error> {
        BaseOps::MultiThread(self)
    }

    fn support_breakpoints(&mut self) -> Option<BreakpointsOps<'_, Self>> {
        Some(self)
    }

    fn support_auxv(&mut self) -> Option<AuxvOps<'_, Self>> {
        Some(self)
    }
}

impl MultiThreadBase for Inferior {
    fn read_registers(&mut self, out: &mut X86_64CoreRegs, id: Tid) -> TargetResult<(), Self> {
        let thread = self.thread(id)?;
        let both = thread
            .registers()
            .and_then(|it| Ok((it, thread.float_registers()?)));
        let (mut it, float) = both.map_err(|_| TargetError::NonFatal)?;
        (out.rip, out.eflags) = (it.rip, it.eflags as u32);
        (out.segments.cs, out.segments.ss) = (it.cs as u32, it.ss as u32);
        out.regs = general(&mut it).map(|register| *register);
        // The offsets of the x87 and the SSE registers in `fxsave`'s layout.
        out.st =
            std::array::from_fn(|index| std::array::from_fn(|byte| float[32 + 16 * index + byte]));
        out.xmm =
            std::array::from_fn(|index| u128::from_ne_bytes(float[160..].as_chunks().0[index]));
        Ok(())
    }

    fn write_registers(&mut self, given: &X86_64CoreRegs, id: Tid) -> TargetResult<(), Self> {
        let thread = self.thread(id)?;
        let mut it = thread.registers().map_err(|_| TargetError::NonFatal)?;
        (it.rip, it.eflags) = (given.rip, given.eflags.into());
        general(&mut it)
            .into_iter()
            .zip(given.regs)
            .for_each(|(register, value)| *register = value);
        thread.set_registers(it).map_err(|_| TargetError::NonFatal)
    }

    fn read_addrs(&mut self, address: u64, bytes: &mut [u8], _: Tid) -> TargetResult<usize, Self> {
        let len = self.memory.read_at(bytes, address)?;
        for (at, byte) in self.breakpoints.range(address..address + len as u64) {
            bytes[(at - address) as usize] = *byte;
        }
        Ok(len)
    }

    fn write_addrs(&mut self, address: u64, bytes: &[u8], _: Tid) -> TargetResult<(), Self> {
        Ok(self.memory.write_all_at(bytes, address)?)
    }

    fn list_active_threads(&mut self, list: &mut dyn FnMut(Tid)) -> Result<(), Self::Error> {
        self.threads.iter().for_each(|it| list(tid(it.id)));
        Ok(())
    }

    fn support_resume(&mut self) -> Option<MultiThreadResumeOps<'_, Self>> {
        Some(self)
    }
}

/// The seed decides which threads run and which signals they get, whatever gdb asks for.
impl MultiThreadResume for Inferior {
    fn resume(&mut self) -> Result<(), Self::Error> {
        Ok(())
    }

    fn clear_resume_actions(&mut self) -> Result<(), Self::Error> {
        self.stepping = None;
        Ok(())
    }

    fn set_resume_action_continue(&mut self, _: Tid, _: Option<Signal>) -> Result<(), Self::Error> {
        Ok(())
    }

    fn support_single_step(&mut self) -> Option<MultiThreadSingleStepOps<'_, Self>> {
        Some(self)
    }

    fn support_scheduler_locking(&mut self) -> Option<MultiThreadSchedulerLockingOps<'_, Self>> {
        Some(self)
    }
}

impl MultiThreadSchedulerLocking for Inferior {
    fn set_resume_action_scheduler_lock(&mut self) -> Result<(), Self::Error> {
        Ok(())
    }
}

impl MultiThreadSingleStep for Inferior {
    fn set_resume_action_step(&mut self, id: Tid, _: Option<Signal>) -> Result<(), Self::Error> {
        self.stepping = Some(id.get() as Pid);
        Ok(())
    }
}

impl Breakpoints for Inferior {
    fn support_sw_breakpoint(&mut self) -> Option<SwBreakpointOps<'_, Self>> {
        Some(self)
    }
}

impl SwBreakpoint for Inferior {
    fn add_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        let mut byte = [0];
        self.memory.read_exact_at(&mut byte, address)?;
        self.memory.write_all_at(&[INT3], address)?;
        self.breakpoints.entry(address).or_insert(byte[0]);
        Ok(true)
    }

    fn remove_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        let byte = self.breakpoints.remove(&address);
        Ok(byte.is_some_and(|byte| self.memory.write_all_at(&[byte], address).is_ok()))
    }
}

impl Auxv for Inferior {
    fn get_auxv(&self, offset: u64, len: usize, out: &mut [u8]) -> TargetResult<usize, Self> {
        // The launcher has hidden the vDSO from the program.
        let all = fs::read(format!("/proc/{}/auxv", self.pid))?;
        let entries = all
            .chunks(16)
            .filter(|entry| !entry.starts_with(&libc::AT_SYSINFO_EHDR.to_ne_bytes()));
        let bytes = entries.flatten().skip(offset as usize).take(len);
        Ok(out
            .iter_mut()
            .zip(bytes)
            .map(|(slot, byte)| *slot = *byte)
            .count())
    }
}
