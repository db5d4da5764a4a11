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

/// How many of eight bytes are good. A shadow byte from 1 to 7 counts them.
fn good_bytes(shadow: u8) -> u64 {
    match shadow {
        0 => 8,
        1..8 => shadow.into(),
        _ => 0,
    }
}

/// The first poisoned byte of a range. AddressSanitizer names an error by the shadow of that byte.
pub fn first_poisoned(process: Pid, address: u64, len: usize) -> Option<u64> {
    let end = address.checked_add(len as u64).filter(|_| len > 0)?;
    let groups = address / 8..end.div_ceil(8);
    for first in groups.clone().step_by(CHUNK as usize) {
        let mut shadow = vec![0; (groups.end - first).min(CHUNK) as usize];
        os::read_memory(process, first + SHADOW_OFFSET, &mut shadow).ok()?;
        if let Some((group, shadow)) = (first..).zip(shadow).find(|(_, shadow)| *shadow != 0) {
            return Some(address.max(8 * group + good_bytes(shadow))).filter(|it| *it < end);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_may_end_within_a_group() {
        assert_eq!([0, 5, 0xfd].map(good_bytes), [8, 5, 0]);
    }
}
