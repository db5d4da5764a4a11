//! Buffers for payloads, kept so that a steady run allocates nothing.

/// A transfer's slot keeps a buffer of up to this size for its next transfer.
const LARGEST_SMALL: usize = 256;
/// A buffer above this size is freed.
const LARGEST: usize = 2 << 20;

#[derive(Default)]
pub(super) struct Spares {
    small: Vec<Vec<u8>>,
    large: Vec<Vec<u8>>,
    /// Room for the old values of an atomic.
    pub scratch: Vec<u8>,
}

impl Spares {
    /// Swaps an empty buffer for a spare one, if it is too small for `size` bytes.
    #[inline(always)]
    pub fn make_room(&mut self, buffer: &mut Vec<u8>, size: usize) {
        if size > buffer.capacity() {
            self.swap(buffer, size);
        }
    }

    /// Empties a buffer, and takes it away if it is large.
    #[inline(always)]
    pub fn reclaim(&mut self, buffer: &mut Vec<u8>) {
        buffer.clear();
        if buffer.capacity() > LARGEST_SMALL {
            self.keep(std::mem::take(buffer));
        }
    }

    #[inline(never)]
    fn swap(&mut self, buffer: &mut Vec<u8>, size: usize) {
        if size > LARGEST_SMALL {
            let spare = self.large.pop().unwrap_or_default();
            self.keep(std::mem::replace(buffer, spare));
        } else if buffer.capacity() == 0 {
            *buffer = self.small.pop().unwrap_or_default();
        }
    }

    #[inline(never)]
    fn keep(&mut self, buffer: Vec<u8>) {
        match buffer.capacity() {
            0 => {}
            1..=LARGEST_SMALL => self.small.push(buffer),
            capacity if capacity <= LARGEST => self.large.push(buffer),
            _ => {}
        }
    }
}
