//! One stopped thread: its registers, and the system calls that the launcher makes in its name.

use std::rc::Rc;

use nix::errno::Errno;
use nix::sys::ptrace;

use super::stops::{Stop, Stops};
use crate::linux::os::Pid;

pub type Registers = libc::user_regs_struct;

/// The thread was killed. Its end is among the [`Stops`], or soon will be.
#[derive(Clone, Copy, Debug)]
pub struct Gone;

impl From<Errno> for Gone {
    fn from(_: Errno) -> Self {
        Self
    }
}

pub type Traced<T = ()> = Result<T, Gone>;

/// The length of the `syscall` instruction.
const SYSCALL_BYTES: u64 = 2;
/// The bytes below the stack pointer that a function may use.
const RED_ZONE: u64 = 128;
const SCRATCH_BYTES: u64 = 256;
const NO_SYSCALL: u64 = u64::MAX;
/// A call that our filter traces, and that no outer seccomp listener has reason to take.
const STAND_IN: u64 = libc::SYS_getpeername as u64;

#[derive(Clone, Copy)]
enum Position {
    /// Before a system call, which it entered with these registers.
    Entry(Registers),
    /// After a call that the launcher made in place of that one.
    Exit(Registers),
    Elsewhere,
}

/// What a debug register stops a thread at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watch {
    /// After a write to this byte.
    Write(u64),
    /// Before the instruction at this address.
    Code(u64),
}

pub struct Tracee {
    pub id: Pid,
    position: Position,
    /// The number of the thread's own call, while [`STAND_IN`] takes its place.
    replaced: Option<u64>,
    stops: Rc<Stops>,
}

impl Tracee {
    pub fn new(id: Pid, stops: &Rc<Stops>) -> Self {
        Self {
            id,
            position: Position::Elsewhere,
            replaced: None,
            stops: stops.clone(),
        }
    }

    fn pid(&self) -> nix::unistd::Pid {
        nix::unistd::Pid::from_raw(self.id)
    }

    /// A request that nix lacks, or has only for signals that it can name.
    fn request(&self, request: libc::c_uint, address: usize, data: usize) -> Traced {
        // SAFETY: each caller passes integers, or a pointer to as many bytes as the request takes.
        Errno::result(unsafe { libc::ptrace(request, self.id, address, data) })?;
        Ok(())
    }

    pub fn registers(&self) -> Traced<Registers> {
        Ok(ptrace::getregs(self.pid())?)
    }

    pub fn set_registers(&self, registers: Registers) -> Traced {
        Ok(ptrace::setregs(self.pid(), registers)?)
    }

    /// The x87 and SSE registers, as `fxsave` lays them out.
    pub fn float_registers(&self) -> Traced<[u8; 512]> {
        let mut bytes = [0; 512];
        self.request(libc::PTRACE_GETFPREGS, 0, bytes.as_mut_ptr() as usize)?;
        Ok(bytes)
    }

    /// All registers beyond the general ones, as `xsave` lays them out.
    pub fn extended_registers(&self) -> Traced<Vec<u8>> {
        const NT_X86_XSTATE: usize = 0x202;
        let mut bytes = vec![0u8; 4096];
        let mut room = libc::iovec {
            iov_base: bytes.as_mut_ptr().cast(),
            iov_len: bytes.len(),
        };
        self.request(
            libc::PTRACE_GETREGSET,
            NT_X86_XSTATE,
            (&raw mut room) as usize,
        )?;
        Ok(bytes)
    }

    /// The `si_code` of the signal at which it has stopped.
    pub fn signal_code(&self) -> Traced<i32> {
        Ok(ptrace::getsiginfo(self.pid())?.si_code)
    }

    /// The new thread of a [`Stop::Child`], or the former id at a [`Stop::Exec`].
    pub fn event_id(&self) -> Traced<Pid> {
        Ok(ptrace::getevent(self.pid())? as Pid)
    }

    pub fn interrupt(&self) -> Traced {
        Ok(ptrace::interrupt(self.pid())?)
    }

    /// Lets it run, with a signal or 0.
    pub fn resume(&mut self, signal: i32) -> Traced {
        self.go(libc::PTRACE_CONT, signal)
    }

    /// Lets it run one instruction.
    pub fn step(&mut self, signal: i32) -> Traced {
        self.go(libc::PTRACE_SINGLESTEP, signal)
    }

    /// Lets it run to the next [`Stop::SyscallEdge`].
    pub fn follow(&mut self, signal: i32) -> Traced {
        self.go(libc::PTRACE_SYSCALL, signal)
    }

    fn go(&mut self, how: libc::c_uint, signal: i32) -> Traced {
        self.position = Position::Elsewhere;
        self.request(how, 0, signal as usize)
    }

    /// Waits for a stop that is sure to come at once.
    pub fn await_stop(&self) -> Traced<Stop> {
        self.await_stop_or(self.id)
    }

    /// The same, or for an `exec` in this process.
    pub fn await_stop_or(&self, process: Pid) -> Traced<Stop> {
        loop {
            match self
                .stops
                .wait(self.id)
                .or_else(|| self.stops.take_exec(process))
            {
                Some(ended @ Stop::Ended(_)) => {
                    self.stops.put_back(self.id, ended);
                    return Err(Gone);
                }
                Some(stop) => return Ok(stop),
                None => {}
            }
        }
    }

    /// Lets a running thread go on to the traced call that it is about to make, and gives that call's
    /// arguments. A signal that comes first is left pending.
    pub fn await_syscall(&mut self) -> Traced<[u64; 6]> {
        let mut signals = Vec::new();
        loop {
            match self.await_stop()? {
                Stop::Syscall => break,
                Stop::Signal(signal) => signals.push(signal),
                _ => {}
            }
            self.resume(0)?;
        }
        // SAFETY: the call takes two integers.
        signals
            .into_iter()
            .for_each(|signal| _ = unsafe { libc::syscall(libc::SYS_tkill, self.id, signal) });
        Ok(self.enter()?.1)
    }

    /// At a [`Stop::SyscallEdge`]: if the thread is entering this call, makes sure that it stops for
    /// it. An outer seccomp listener has precedence over our filter.
    pub fn claim(&mut self, number: i64) -> Traced {
        let it = self.registers()?;
        let is_entering = it.orig_rax == number as u64 && it.rax as i64 == -i64::from(libc::ENOSYS);
        if is_entering {
            self.replaced = Some(it.orig_rax);
            self.set_registers(Registers {
                orig_rax: STAND_IN,
                ..it
            })?;
        }
        Ok(())
    }

    /// At a [`Stop::Syscall`]: the call's number and arguments.
    pub fn enter(&mut self) -> Traced<(i64, [u64; 6])> {
        let mut it = self.registers()?;
        if let Some(number) = self.replaced.take() {
            it.orig_rax = number;
            self.set_registers(it)?;
        }
        self.position = Position::Entry(it);
        Ok((
            it.orig_rax as i64,
            [it.rdi, it.rsi, it.rdx, it.r10, it.r8, it.r9],
        ))
    }

    fn entry(&self) -> Traced<Registers> {
        match self.position {
            Position::Entry(entry) | Position::Exit(entry) => Ok(entry),
            Position::Elsewhere => Err(Gone),
        }
    }

    /// Leaves the thread's own call to the kernel.
    pub fn pass(&mut self) -> Traced {
        if let Position::Exit(entry) = self.position {
            self.return_to_entry()?;
            self.set_registers(entry)?;
        }
        Ok(())
    }

    /// Ends the thread's own call with this result.
    pub fn finish(&mut self, result: i64) -> Traced {
        let mut registers = Registers {
            rax: result as u64,
            ..self.entry()?
        };
        if matches!(self.position, Position::Entry(_)) {
            registers.orig_rax = NO_SYSCALL;
        }
        self.set_registers(registers)
    }

    /// Makes a system call that cannot block, in place of the thread's own. Returns the kernel's
    /// result, which is a negative code on failure.
    pub fn call(&mut self, number: i64, arguments: &[u64]) -> Traced<i64> {
        self.return_to_entry()?;
        let entry = self.entry()?;
        let mut it = Registers {
            orig_rax: number as u64,
            ..entry
        };
        let slots = [
            &mut it.rdi,
            &mut it.rsi,
            &mut it.rdx,
            &mut it.r10,
            &mut it.r8,
            &mut it.r9,
        ];
        slots
            .into_iter()
            .zip(arguments)
            .for_each(|(slot, argument)| *slot = *argument);
        self.set_registers(it)?;
        self.follow(0)?;
        while self.await_stop()? != Stop::SyscallEdge {
            self.follow(0)?;
        }
        self.position = Position::Exit(entry);
        Ok(self.registers()?.rax as i64)
    }

    /// Has the thread enter the kernel again. No signal handler may run on the way.
    fn return_to_entry(&mut self) -> Traced {
        let Position::Exit(entry) = self.position else {
            return Ok(());
        };
        let (mut mask, all) = (0u64, u64::MAX);
        self.request(
            libc::PTRACE_GETSIGMASK,
            size_of::<u64>(),
            (&raw mut mask) as usize,
        )?;
        self.request(
            libc::PTRACE_SETSIGMASK,
            size_of::<u64>(),
            (&raw const all) as usize,
        )?;
        self.set_registers(Registers {
            rip: entry.rip - SYSCALL_BYTES,
            rax: STAND_IN,
            orig_rax: NO_SYSCALL,
            ..entry
        })?;
        self.resume(0)?;
        while self.await_stop()? != Stop::Syscall {
            self.resume(0)?;
        }
        self.position = Position::Entry(entry);
        self.request(
            libc::PTRACE_SETSIGMASK,
            size_of::<u64>(),
            (&raw const mask) as usize,
        )
    }

    /// Puts up to 256 bytes below the thread's stack, for [`Self::call`]. Returns their address.
    pub fn scratch(&self, bytes: &[u8]) -> Traced<u64> {
        let address = (self.entry()?.rsp - RED_ZONE - SCRATCH_BYTES) & !15;
        for (offset, chunk) in (0..SCRATCH_BYTES).step_by(8).zip(bytes.chunks(8)) {
            let mut word = [0; 8];
            word[..chunk.len()].copy_from_slice(chunk);
            // Unlike process_vm_writev, this makes the stack grow.
            self.request(
                libc::PTRACE_POKEDATA,
                (address + offset) as usize,
                usize::from_ne_bytes(word),
            )?;
        }
        Ok(address)
    }

    /// Makes the thread stop with SIGTRAP at up to four places, and at no earlier ones.
    pub fn watch(&self, watches: &[Watch]) -> Traced {
        const CONTROL: usize = 7;
        let register = |number: usize| std::mem::offset_of!(libc::user, u_debugreg) + 8 * number;
        let mut control = 0;
        for (number, watch) in watches.iter().enumerate() {
            let (Watch::Write(address) | Watch::Code(address)) = *watch;
            self.request(libc::PTRACE_POKEUSER, register(number), address as usize)?;
            // The register's enable bit, and its condition.
            control |= 1 << (2 * number)
                | usize::from(matches!(watch, Watch::Write(_))) << (16 + 4 * number);
        }
        self.request(libc::PTRACE_POKEUSER, register(CONTROL), control)
    }
}
