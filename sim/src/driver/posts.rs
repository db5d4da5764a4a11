//! Turns an [`Op`], which names regions, into the fabric's post, which names addresses.

use muslin_transport::{EndpointId, Op, RemoteSpan, Result, Span};
use smallvec::SmallVec;

use super::heap::Heap;
use crate::fabric::{AtomicPost, Fabric, Place, Post, Segment};

#[inline(always)]
fn segment(fabric: &Fabric<Heap>, rank: usize, call: &'static str, span: &Span) -> Result<Segment> {
    let region = span.region().id();
    Ok(Segment {
        address: fabric.region_address(rank, region, call)? + span.offset() as u64,
        len: span.len(),
        region: Some(region),
    })
}

pub(super) fn post(
    fabric: &mut Fabric<Heap>,
    rank: usize,
    endpoint: EndpointId,
    op: &Op,
) -> Result {
    op.check()?;
    let call = op.call();
    let segments = |spans: &[Span]| -> Result<SmallVec<[Segment; 4]>> {
        let mut segments = SmallVec::new();
        for span in spans {
            segments.push(segment(fabric, rank, call, span)?);
        }
        Ok(segments)
    };
    let local = segments(op.local())?;
    let remote: SmallVec<[RemoteSpan; 2]> = op.remote().collect();
    let compare = segments(op.atomic.as_ref().map_or(&[], |it| it.compare.as_slice()))?;
    let result = segments(op.atomic.as_ref().map_or(&[], |it| it.result.as_slice()))?;
    let post = Post {
        call,
        kind: op.kind,
        peer: op.peer,
        tag: op.tag,
        ignore: op.ignore,
        data: op.data,
        flags: op.flags,
        context: op.context,
        is_inject: op.injected().is_some(),
        local: &local,
        bytes: op.injected(),
        remote: &remote,
        atomic: op.atomic.as_ref().map(|it| AtomicPost {
            op: it.op,
            datatype: it.datatype,
            compare: &compare,
            result: &result,
        }),
        place: Place::Source(op.site),
    };
    fabric.post(rank, endpoint, &post)
}
