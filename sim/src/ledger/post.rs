//! A post, as a driver hands it over.

use muslin_transport::{Addr, AtomicOp, Datatype, Flags, OpKind, RemoteSpan};

use crate::base::Place;
use crate::memory::{Segment, total_len};

/// Any call that starts a transfer or posts a receive.
#[derive(Clone, Copy, Debug)]
pub struct Post<'a> {
    /// libfabric's name for the call.
    pub call: &'static str,
    /// Its family.
    pub kind: OpKind,
    /// The destination, or the source that a receive accepts.
    pub peer: Addr,
    /// The tag of a tagged operation.
    pub tag: Option<u64>,
    /// The bits of the tag that a receive ignores.
    pub ignore: u64,
    /// Remote CQ data.
    pub data: Option<u64>,
    /// The flags of a `fi_*msg` call.
    pub flags: Option<Flags>,
    /// The context, unless it is null.
    pub context: Option<u64>,
    /// Whether it is one of the `fi_inject` calls.
    pub is_inject: bool,
    /// The local buffers.
    pub local: &'a [Segment],
    /// The bytes to send, in place of `local`, if the driver has them at hand.
    pub bytes: Option<&'a [u8]>,
    /// The remote buffers, in bytes also for an atomic.
    pub remote: &'a [RemoteSpan],
    /// The rest of an atomic.
    pub atomic: Option<&'a AtomicPost<'a>>,
    /// The program's own arrays of buffers and descriptors, which `FI_ASYNC_IOV` lends to the provider.
    pub vectors: &'a [Segment],
    /// Where the program called.
    pub place: Place,
}

/// The part of a [`Post`] that only atomics have.
#[derive(Clone, Copy, Debug)]
pub struct AtomicPost<'a> {
    /// What is done to each element.
    pub op: AtomicOp,
    /// The type of each element.
    pub datatype: Datatype,
    /// The values to compare with.
    pub compare: &'a [Segment],
    /// Where the old values go.
    pub result: &'a [Segment],
}

impl Post<'_> {
    #[inline(always)]
    pub(crate) fn size(&self) -> usize {
        self.bytes
            .map_or_else(|| total_len(self.local), <[u8]>::len)
    }

    #[inline(always)]
    pub(crate) fn has_flag(&self, flag: Flags) -> bool {
        self.flags.is_some_and(|flags| flags.contains(flag))
    }

    /// Whether its buffers matter, given all its flags. Those of a peek or a discard do not.
    pub(crate) fn uses_buffers(&self, flags: Flags) -> bool {
        self.kind != OpKind::Recv || !flags.intersects(Flags::PEEK | Flags::DISCARD)
    }

    /// Whether the provider reads its local buffers.
    #[inline(always)]
    pub(crate) fn sends_bytes(&self) -> bool {
        self.kind != OpKind::Read && self.atomic.is_none_or(|it| it.op != AtomicOp::Read)
    }
}
