//! The cores that a thread believes it has. In truth the whole job shares one with the launcher.

use rustc_hash::FxHashMap;

use super::call::{Caller, Failure, Handled, Verdict};
use crate::linux::os::Pid;

pub struct Affinity {
    /// The launcher's own mask from before the job.
    inherited: Vec<u8>,
    chosen: FxHashMap<Pid, Vec<u8>>,
}

impl Affinity {
    pub fn new(cores: &[usize]) -> Self {
        let mut inherited = vec![0; cores.iter().max().map_or(0, |last| (last / 64 + 1) * 8)];
        cores
            .iter()
            .for_each(|core| inherited[core / 8] |= 1 << (core % 8));
        Self {
            inherited,
            chosen: FxHashMap::default(),
        }
    }

    /// `sched_getaffinity`, `sched_setaffinity` and `getcpu`.
    pub fn handle(&mut self, caller: &Caller) -> Handled {
        let [first, second, third, ..] = caller.call.arguments;
        let is_own = caller.call.number == libc::SYS_getcpu || first as Pid == 0;
        let thread = if is_own {
            caller.tracee.id
        } else {
            first as Pid
        };
        let (mask, room) = (
            self.chosen.get(&thread).unwrap_or(&self.inherited),
            second as u32 as usize,
        );
        match caller.call.number {
            libc::SYS_getcpu => {
                let core = (0..8 * mask.len()).find(|core| mask[core / 8] >> (core % 8) & 1 != 0);
                for (address, value) in [(first, core.unwrap_or(0) as u32), (second, 0)] {
                    if address != 0 {
                        caller.write(address, &value.to_ne_bytes())?;
                    }
                }
                Ok(Verdict::Done(0))
            }
            libc::SYS_sched_getaffinity if room < mask.len() => Err(Failure::Errno(libc::EINVAL)),
            libc::SYS_sched_getaffinity => caller
                .write(third, mask)
                .map(|()| Verdict::Done(mask.len() as i64)),
            _ => {
                let mut wanted = caller.read(third, room.min(mask.len()))?;
                wanted.resize(mask.len(), 0);
                if wanted.iter().all(|byte| *byte == 0) {
                    return Err(Failure::Errno(libc::EINVAL));
                }
                self.chosen.insert(thread, wanted);
                Ok(Verdict::Done(0))
            }
        }
    }
}
