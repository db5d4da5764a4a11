//! How the engine reaches the ranks' memory, and lists of buffers in it.

use std::any::Any;
use std::ops::Range;

use muslin_transport::Iface;

use crate::base::RegionKey;

/// The largest scratch buffer for copying or probing memory.
const CHUNK: usize = 1 << 20;

/// The ranks' memory, by rank and address. A method returns false if an address is not mapped.
pub trait Memory: Any {
    /// Copies bytes out of a rank.
    fn read(&mut self, rank: usize, address: u64, into: &mut [u8]) -> bool;

    /// Copies bytes into a rank.
    fn write(&mut self, rank: usize, address: u64, from: &[u8]) -> bool;

    /// Adds `len` bytes of a rank to the end of `into`.
    fn append(&mut self, rank: usize, address: u64, len: usize, into: &mut Vec<u8>) -> bool {
        let start = into.len();
        into.try_reserve(len).is_ok() && {
            into.resize(start + len, 0);
            self.read(rank, address, &mut into[start..])
        }
    }

    /// Copies between two ranks, each given with an address.
    fn copy(&mut self, from: (usize, u64), to: (usize, u64), len: usize) -> bool {
        let mut chunk = vec![0; len.min(CHUNK)];
        (0..len).step_by(CHUNK).all(|done| {
            let part = &mut chunk[..CHUNK.min(len - done)];
            self.read(from.0, from.1.wrapping_add(done as u64), part)
                && self.write(to.0, to.1.wrapping_add(done as u64), part)
        })
    }

    /// Overwrites an `fi_context`. It is apart from `write` so that a driver can log only payloads.
    fn write_context(&mut self, rank: usize, address: u64, from: &[u8]) -> bool {
        self.write(rank, address, from)
    }

    /// How some of a rank's memory is mapped.
    fn protection(&mut self, _rank: usize, _address: u64, _len: usize) -> Protection {
        Protection::Writable
    }

    /// Whose memory an address is.
    fn iface(&mut self, _rank: usize, _address: u64) -> Iface {
        Iface::System
    }

    /// The limit on locked memory that a rank has set for itself, if any.
    fn locked_limit(&self, _rank: usize) -> Option<u64> {
        None
    }

    /// Keeps pages that a rank is about to lose, in a new *view* or in the given one, and returns
    /// that view. An address plus a view reaches the kept page, or else the rank's own. A page that
    /// `is_shared` is lost only once the rank changes it.
    fn keep_pages(
        &mut self,
        _rank: usize,
        _view: Option<u64>,
        _pages: Range<u64>,
        _is_shared: bool,
    ) -> Option<u64> {
        None
    }

    /// Whether a view differs from its rank's own memory in which pages hold these bytes.
    fn has_lost_pages(&mut self, _rank: usize, _view: u64, _bytes: Range<u64>) -> bool {
        false
    }

    /// Frees the pages of a view.
    fn drop_pages(&mut self, _view: u64) {}

    /// An address without its view.
    fn own_address(&self, address: u64) -> u64 {
        address
    }

    /// Resolves a call site in a rank's code to its file and line.
    fn name_code(&self, _rank: usize, _address: u64) -> Option<String> {
        None
    }

    /// What a tag means to the program, such as `tag 7 on MPI_COMM_WORLD`.
    fn name_tag(&self, _tag: u64, _ignore: u64) -> Option<String> {
        None
    }

    /// The memory at this address will soon be touched. It is only a hint.
    fn prefetch(&self, _address: u64) {}
}

/// How a range of addresses is mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protection {
    /// All of it can be read and written.
    Writable,
    /// All of it can be read, and some cannot be written.
    ReadOnly,
    /// The byte at this offset cannot be read.
    Hole(u64),
}

/// A buffer in a rank's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Its first byte.
    pub address: u64,
    /// Its length.
    pub len: usize,
    /// The region whose descriptor came with it.
    pub region: Option<RegionKey>,
}

impl Segment {
    /// A buffer with no descriptor.
    #[inline(always)]
    pub fn at(address: u64, len: usize) -> Self {
        Self {
            address,
            len,
            region: None,
        }
    }

    /// Its addresses.
    pub fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.len as u64)
    }
}

pub type Segments = smallvec::SmallVec<[Segment; 1]>;

/// Clones a list, with a fast path for the usual single buffer.
#[inline(always)]
pub fn copy_of(segments: &[Segment]) -> Segments {
    match segments {
        [] => Segments::new(),
        [only] => Segments::from_buf([*only]),
        _ => Segments::from_vec(segments.to_vec()),
    }
}

#[inline(always)]
pub fn total_len(segments: &[Segment]) -> usize {
    if let [only] = segments {
        return only.len;
    }
    segments
        .iter()
        .fold(0, |sum, segment| segment.len.saturating_add(sum))
}

/// The pieces of `segments` that cover `len` bytes from `skip`, as address and length.
#[inline]
pub fn pieces(
    segments: &[Segment],
    mut skip: usize,
    mut len: usize,
) -> impl Iterator<Item = (u64, usize)> {
    segments.iter().filter_map(move |segment| {
        let skipped = skip.min(segment.len);
        let taken = len.min(segment.len - skipped);
        skip -= skipped;
        len -= taken;
        (taken > 0).then_some((segment.address.wrapping_add(skipped as u64), taken))
    })
}

#[inline]
pub fn gather(
    memory: &mut dyn Memory,
    rank: usize,
    from: &[Segment],
    len: usize,
    into: &mut Vec<u8>,
) -> bool {
    pieces(from, 0, len).all(|(address, len)| memory.append(rank, address, len, into))
}

/// Whether the first `len` bytes of some buffers can be read.
pub fn is_mapped(memory: &mut dyn Memory, rank: usize, at: &[Segment], len: usize) -> bool {
    let mut chunk = vec![0; len.min(CHUNK)];
    pieces(at, 0, len).all(|(address, len)| {
        (0..len).step_by(CHUNK).all(|done| {
            let part = &mut chunk[..CHUNK.min(len - done)];
            memory.read(rank, address.wrapping_add(done as u64), part)
        })
    })
}

#[inline(always)]
pub fn scatter(memory: &mut dyn Memory, rank: usize, into: &[Segment], mut bytes: &[u8]) -> bool {
    pieces(into, 0, bytes.len()).all(|(address, len)| {
        let (part, rest) = bytes.split_at(len);
        bytes = rest;
        memory.write(rank, address, part)
    })
}

/// Copies up to `len` bytes between two ranks' buffers, with no copy in between.
pub fn copy_between(
    memory: &mut dyn Memory,
    (from_rank, from): (usize, &[Segment]),
    (to_rank, to): (usize, &[Segment]),
    len: usize,
) -> bool {
    let mut done = 0;
    pieces(to, 0, len).all(|(mut target, room)| {
        let sources = pieces(from, done, room);
        done += room;
        sources.into_iter().all(|(source, len)| {
            let is_copied = memory.copy((from_rank, source), (to_rank, target), len);
            target = target.wrapping_add(len as u64);
            is_copied
        })
    })
}
