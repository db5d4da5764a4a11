//! Turns an [`Op`], which names regions, into the fabric's post, which names addresses.

use muslin_transport::{EndpointId, Op, RemoteSpan, Result, Span};
use smallvec::SmallVec;

use super::heap::Heap;
use crate::fabric::{AtomicPost, Fabric, Place, Post, Segment};

#[inline(always)]
pub(super) fn post(
    fabric: &mut Fabric<Heap>,
    rank: usize,
    endpoint: EndpointId,
    op: &Op,
) -> Result {
    if !op.is_plain_message() {
        return post_with_lists(fabric, rank, endpoint, op);
    }
    let buffer = match op.local() {
        [span] => Some(segment(fabric, rank, op, span)?),
        _ => None,
    };
    fabric.post(rank, endpoint, &post_of(op, buffer.as_slice()))
}

#[inline(always)]
fn post_of<'a>(op: &'a Op, local: &'a [Segment]) -> Post<'a> {
    Post {
        call: op.call(),
        kind: op.kind,
        peer: op.peer,
        tag: op.tag,
        ignore: op.ignore,
        data: op.data,
        flags: op.flags,
        context: op.context,
        is_inject: op.injected().is_some(),
        local,
        bytes: op.injected(),
        remote: &[],
        atomic: None,
        vectors: &[],
        place: Place::Source(op.site),
    }
}

#[inline(always)]
fn segment(fabric: &Fabric<Heap>, rank: usize, op: &Op, span: &Span) -> Result<Segment> {
    fabric.buffer_in(
        rank,
        span.region().id(),
        (span.offset(), span.len()),
        op.call(),
    )
}

/// Posts an operation that has several buffers, remote ones or an atomic.
#[inline(never)]
fn post_with_lists(
    fabric: &mut Fabric<Heap>,
    rank: usize,
    endpoint: EndpointId,
    op: &Op,
) -> Result {
    op.check()?;
    let segments = |spans: &[Span]| -> Result<SmallVec<[Segment; 4]>> {
        spans
            .iter()
            .map(|span| segment(fabric, rank, op, span))
            .collect()
    };
    let (local, remote) = (
        segments(op.local())?,
        SmallVec::<[RemoteSpan; 2]>::from_iter(op.remote()),
    );
    let compare = segments(op.atomic.as_ref().map_or(&[], |it| it.compare.as_slice()))?;
    let result = segments(op.atomic.as_ref().map_or(&[], |it| it.result.as_slice()))?;
    let atomic = op.atomic.as_ref().map(|it| AtomicPost {
        op: it.op,
        datatype: it.datatype,
        compare: &compare,
        result: &result,
    });
    fabric.post(
        rank,
        endpoint,
        &Post {
            remote: &remote,
            atomic: atomic.as_ref(),
            ..post_of(op, &local)
        },
    )
}
