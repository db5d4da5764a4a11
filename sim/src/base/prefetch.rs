//! A hint to the processor's cache. It has no effect on a run.

const CACHE_LINE: usize = 64;
/// No more than this of one object is fetched.
const MOST_BYTES: usize = 512;

#[inline(always)]
pub fn prefetch<T: ?Sized>(object: &T) {
    let start = std::ptr::from_ref(object).cast::<u8>();
    let len = size_of_val(object).min(MOST_BYTES);
    let fetch = |offset| branches::prefetch_read_data::<u8, 0>(start.wrapping_add(offset));
    (0..len.div_ceil(CACHE_LINE)).for_each(|line| fetch(line * CACHE_LINE));
    fetch(len.saturating_sub(1));
}
