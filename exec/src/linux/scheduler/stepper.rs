//! Running a thread one instruction at a time, and noting what each instruction depended on.

use std::ops::Range;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    Register,
};
use muslin_models::random::mix;
use rustc_hash::FxHashMap;

use super::thread::Word;
use crate::linux::os;
use crate::linux::tracer::{Registers, Stop, Traced, Tracee, Watch};

const LONGEST_INSTRUCTION: usize = 15;

/// The places at which stepping must end, since a step would hide what follows from them.
pub struct Bounds<'a> {
    /// The mailbox. Writes to it count switch points, and are no part of the thread's state.
    pub mailbox: Range<u64>,
    /// Whether the seed will hold the thread up at one of those.
    pub has_delay_ahead: bool,
    pub watched: &'a [Watch],
}

#[derive(Clone, Copy)]
pub struct Access {
    pub before: Word,
    /// What a write has left there.
    pub after: Option<Word>,
    /// Whether it is the work of a call, a return, a push, a pop or a jump through a table.
    pub is_plumbing: bool,
}

/// All that decides where a thread goes from one instruction, apart from values that it only copies
/// or adds to. So a loop that counts its rounds has the same outline in each.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Outline {
    pub rip: u64,
    /// The low bits of a value, if the instruction looks at no others, as in `count++ & 15`.
    pub low_bits: u64,
    /// A hash of the addresses that it uses, and of its other inputs.
    pub inputs: u64,
}

pub struct Step {
    pub outline: Outline,
    pub accesses: Vec<Access>,
}

/// In the processor's own order.
pub fn general(it: &Registers) -> [u64; 16] {
    [
        it.rax, it.rcx, it.rdx, it.rbx, it.rsp, it.rbp, it.rsi, it.rdi, it.r8, it.r9, it.r10,
        it.r11, it.r12, it.r13, it.r14, it.r15,
    ]
}

fn value_of(registers: &Registers, register: Register) -> Option<u64> {
    match register {
        Register::FS => Some(registers.fs_base),
        Register::GS => Some(registers.gs_base),
        _ if register.is_segment_register() => Some(0),
        _ if register.is_gpr() => {
            let whole = general(registers)[register.full_register().number()];
            let is_high_byte = (Register::AH..=Register::BH).contains(&register);
            Some(whole >> (8 * u32::from(is_high_byte)) & u64::MAX >> (64 - 8 * register.size()))
        }
        _ => None,
    }
}

/// Whether an instruction enters the kernel, or would behave differently under a step.
fn cannot_step(instruction: &Instruction) -> bool {
    use FlowControl::{Exception, Interrupt, XbeginXabortXend};
    use Mnemonic::{Popfq, Pushfq, Rdrand, Rdseed, Rdtsc, Rdtscp, Syscall, Sysenter};
    matches!(
        instruction.mnemonic(),
        Syscall | Sysenter | Rdtsc | Rdtscp | Rdrand | Rdseed | Pushfq | Popfq
    ) || matches!(
        instruction.flow_control(),
        Interrupt | Exception | XbeginXabortXend
    )
}

fn only_copies_or_adds(instruction: &Instruction) -> bool {
    use Mnemonic::{Add, Dec, Inc, Lea, Mov, Movsxd, Pop, Push, Sub, Xadd};
    matches!(
        instruction.mnemonic(),
        Mov | Movsxd | Lea | Add | Sub | Inc | Dec | Xadd | Push | Pop
    )
}

/// The mask of a `test` or `and` that keeps only some low bits.
fn low_mask(instruction: &Instruction) -> Option<u64> {
    let mask = instruction.try_immediate(1).ok()?;
    (matches!(instruction.mnemonic(), Mnemonic::Test | Mnemonic::And)
        && mask.wrapping_add(1).is_power_of_two())
    .then_some(mask)
}

pub struct Stepper<'a> {
    pub tracee: &'a mut Tracee,
    pub registers: Registers,
    bounds: &'a Bounds<'a>,
    decoded: FxHashMap<u64, Instruction>,
    factory: InstructionInfoFactory,
    /// What the flags were computed from.
    flags: Outline,
    has_stepped: bool,
}

impl<'a> Stepper<'a> {
    pub fn new(tracee: &'a mut Tracee, bounds: &'a Bounds<'a>) -> Traced<Self> {
        let (registers, factory) = (tracee.registers()?, InstructionInfoFactory::new());
        Ok(Self {
            tracee,
            registers,
            bounds,
            decoded: FxHashMap::default(),
            factory,
            flags: Outline::default(),
            has_stepped: false,
        })
    }

    fn instruction(&mut self) -> Option<Instruction> {
        let (rip, mut bytes) = (self.registers.rip, [0; LONGEST_INSTRUCTION]);
        if !self.decoded.contains_key(&rip) {
            os::read_memory(self.tracee.id, rip, &mut bytes).ok()?;
            self.decoded.insert(
                rip,
                Decoder::with_ip(64, &bytes, rip, DecoderOptions::NONE).decode(),
            );
        }
        Some(self.decoded[&rip])
            .filter(|it| !cannot_step(it) && !self.bounds.watched.contains(&Watch::Code(rip)))
    }

    /// What the next instruction will do, unless it must not be stepped.
    fn plan(&mut self) -> Option<Step> {
        let (instruction, registers, bounds) = (self.instruction()?, self.registers, self.bounds);
        let info = self.factory.info(&instruction);
        let is_read = |access| !matches!(access, OpAccess::Write | OpAccess::CondWrite);
        let is_plumbing =
            instruction.is_stack_instruction() || instruction.flow_control() != FlowControl::Next;
        let (mut accesses, mut values) = (Vec::new(), Vec::new());
        for used in info
            .used_memory()
            .iter()
            .filter(|used| used.access() != OpAccess::NoMemAccess)
        {
            let start = used.virtual_address(0, |register, _, _| value_of(&registers, register))?;
            let range = start..start.checked_add(used.memory_size().size().clamp(1, 64) as u64)?;
            let is_write = !matches!(used.access(), OpAccess::Read | OpAccess::CondRead);
            let is_in_mailbox = bounds.mailbox.contains(&start);
            if is_write
                && (is_in_mailbox && bounds.has_delay_ahead
                    || bounds
                        .watched
                        .iter()
                        .any(|it| matches!(it, Watch::Write(at) if range.contains(at))))
            {
                return None;
            }
            for address in range.clone().step_by(8).filter(|_| !is_in_mailbox) {
                let before = Word::read(
                    self.tracee.id,
                    address,
                    (range.end - address).min(8) as usize,
                )?;
                accesses.push(Access {
                    before,
                    after: is_write.then_some(before),
                    is_plumbing,
                });
                values.extend(is_read(used.access()).then_some(before.value));
            }
        }
        // Vector registers are left out. They are compared whole, once in each lap.
        let read = info
            .used_registers()
            .iter()
            .filter(|used| is_read(used.access()));
        values.extend(read.filter_map(|used| value_of(&registers, used.register())));
        let addresses = accesses.iter().map(|it| it.before.address).fold(0, mix);
        let own = match low_mask(&instruction).zip(values.first()) {
            Some((mask, value)) => Outline {
                rip: registers.rip,
                low_bits: value & mask,
                inputs: addresses,
            },
            None => Outline {
                rip: registers.rip,
                low_bits: 0,
                inputs: values.into_iter().fold(addresses, mix),
            },
        };
        let outline = match instruction.rflags_read() {
            0 if only_copies_or_adds(&instruction) => Outline {
                inputs: addresses,
                ..own
            },
            0 => own,
            _ => Outline {
                low_bits: self.flags.low_bits,
                inputs: mix(own.inputs, self.flags.inputs),
                ..own
            },
        };
        if instruction.rflags_modified() != 0 {
            self.flags = own;
        }
        Some(Step { outline, accesses })
    }

    /// The thread may have hit a watchpoint or breakpoint just as it was interrupted. That trap then
    /// comes in place of the first step's.
    fn is_own_trap(&mut self) -> Traced<bool> {
        let has_stepped = std::mem::replace(&mut self.has_stepped, true);
        Ok(has_stepped || self.tracee.signal_code()? == libc::TRAP_TRACE)
    }

    /// Runs one instruction. It fails if that must not be stepped, or with the stop that came instead.
    pub fn step(&mut self) -> Traced<Result<Step, Option<Stop>>> {
        let Some(mut step) = self.plan() else {
            return Ok(Err(None));
        };
        self.tracee.step(0)?;
        loop {
            match self.tracee.await_stop()? {
                Stop::Signal(libc::SIGTRAP) if self.is_own_trap()? => break,
                Stop::Interrupted => self.tracee.step(0)?,
                other => return Ok(Err(Some(other))),
            }
        }
        for access in &mut step.accesses {
            access.after = access.after.and_then(|it| it.reread(self.tracee.id));
        }
        self.registers = self.tracee.registers()?;
        Ok(Ok(step))
    }
}
