//! AddressSanitizer's shadow memory, which says which bytes of a process may be touched.

use crate::linux::os::{self, Pid};
use crate::linux::procfs;

/// On x86-64, the shadow byte of eight bytes lies at an eighth of their address plus this.
const SHADOW_OFFSET: u64 = 0x7fff_8000;
const LOW_SHADOW_END: u64 = 0x8fff_7000;
const CHUNK: u64 = 1 << 16;

/// Whether a process has that memory.
pub fn is_in(process: Pid) -> bool {
    procfs::maps(process)
        .iter()
        .any(|map| map.address.0 <= SHADOW_OFFSET && map.address.1 == LOW_SHADOW_END)
}

/// Whether the first `used` of eight bytes are good. A shadow byte from 1 to 7 counts the good ones.
fn allows(shadow: u8, used: u64) -> bool {
    shadow == 0 || (used..8).contains(&shadow.into())
}

pub fn is_poisoned(process: Pid, address: u64, len: usize) -> bool {
    let Some(end) = address.checked_add(len as u64).filter(|_| len > 0) else {
        return false;
    };
    let groups = address / 8..end.div_ceil(8);
    for first in groups.clone().step_by(CHUNK as usize) {
        let mut shadow = vec![0; (groups.end - first).min(CHUNK) as usize];
        if os::read_memory(process, first + SHADOW_OFFSET, &mut shadow).is_err() {
            return false;
        }
        if (first..)
            .zip(shadow)
            .any(|(group, shadow)| !allows(shadow, (end - 8 * group).min(8)))
        {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_may_end_within_a_group() {
        assert!(allows(0, 8) && allows(5, 5) && allows(5, 1));
        assert!(!allows(5, 6) && !allows(5, 8) && !allows(0xfd, 1));
    }
}
