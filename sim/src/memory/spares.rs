//! Spare buffers for payloads, so that a steady run allocates nothing.

/// Small and large buffers are kept apart, so that a short message does not hold a large one.
const LARGEST_SMALL: usize = 256;
/// A buffer above this size is freed.
const LARGEST: usize = 2 << 20;

#[derive(Default)]
pub struct Spares([Vec<Vec<u8>>; 2]);

impl Spares {
    /// An empty buffer, which probably has room for `size` bytes.
    #[inline(always)]
    pub fn take(&mut self, size: usize) -> Vec<u8> {
        self.0[usize::from(size > LARGEST_SMALL)]
            .pop()
            .unwrap_or_default()
    }

    #[inline(always)]
    pub fn give_back(&mut self, mut buffer: Vec<u8>) {
        if (1..=LARGEST).contains(&buffer.capacity()) {
            buffer.clear();
            self.0[usize::from(buffer.capacity() > LARGEST_SMALL)].push(buffer);
        }
    }
}
