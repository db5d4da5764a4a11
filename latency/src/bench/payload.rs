//! The bytes that are sent, and their checks.

use muslin_transport::{Error, Region, Result, ensure};

/// Bytes that change with the iteration, so that stale data never passes for new.
pub(super) struct Payload {
    /// Iteration `n` sends these from `n % PERIOD` on.
    pattern: Vec<u8>,
    scratch: Vec<u8>,
}

/// A prime, so that data displaced by a power of two does not match.
const PERIOD: usize = 251;

fn with_room(len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let short = |_| Error::Job(format!("there is no memory for a payload of {len} bytes"));
    bytes.try_reserve_exact(len).map_err(short)?;
    Ok(bytes)
}

impl Payload {
    /// `is_read_back` says whether regions will be cleared or checked.
    pub fn new(largest: usize, is_read_back: bool) -> Result<Self> {
        let mut pattern = with_room(largest + 2 * PERIOD)?;
        let period: Vec<u8> = (1..=PERIOD as u8).collect();
        while pattern.len() < largest + PERIOD {
            pattern.extend_from_slice(&period);
        }
        let scratch_len = if is_read_back { largest } else { 0 };
        let mut scratch = with_room(scratch_len)?;
        scratch.resize(scratch_len, 0);
        Ok(Self { pattern, scratch })
    }

    /// No byte is 0, and each differs from that of the iteration before.
    #[inline]
    pub fn bytes(&self, iteration: u64, size: usize) -> &[u8] {
        &self.pattern[(iteration % PERIOD as u64) as usize..][..size]
    }

    pub fn clear(&mut self, region: &Region, offset: usize, size: usize) -> Result {
        self.scratch[..size].fill(0);
        region.write(offset, &self.scratch[..size])
    }

    pub fn check(&mut self, region: &Region, offset: usize, size: usize, iteration: u64) -> Result {
        region.read(offset, &mut self.scratch[..size])?;
        let (found, sent) = (&self.scratch[..size], self.bytes(iteration, size));
        if found != sent {
            let at = found.iter().zip(sent).take_while(|(a, b)| a == b).count();
            let (found, sent) = (found[at], sent[at]);
            return Err(Error::wrong(format!(
                "byte {at} of {size} arrived as {found:#04x}, and {sent:#04x} was sent"
            )));
        }
        Ok(())
    }

    /// Checks for the bytes of any one iteration, and clears them, so that they pass only once.
    pub fn check_any(&mut self, region: &Region, offset: usize, size: usize) -> Result {
        let mut first = [0];
        region.read(offset, &mut first[..size.min(1)])?;
        self.check(region, offset, size, first[0].saturating_sub(1).into())?;
        self.clear(region, offset, size)
    }

    /// Checks that every 64-bit integer fetched is `expected`.
    pub fn check_sums(
        &mut self,
        region: &Region,
        offset: usize,
        size: usize,
        expected: u64,
    ) -> Result {
        region.read(offset, &mut self.scratch[..size])?;
        for bytes in self.scratch[..size].as_chunks().0 {
            let found = u64::from_ne_bytes(*bytes);
            ensure!(
                found == expected,
                "an atomic fetched {found} after {expected} increments"
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_payload_beyond_memory_is_an_error() {
        let error = Payload::new(usize::MAX / 4, true).err().unwrap();
        assert!(error.to_string().contains("no memory"), "{error}");
    }
}
