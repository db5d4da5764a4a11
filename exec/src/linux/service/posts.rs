//! Posts, in the fabric's terms.

use muslin_provider::protocol::{Buffer, DESCRIPTOR_OFFSET, Fid, Post, Reply, Verb};
use muslin_sim::fabric::{self, AtomicPost, Place, Segment};
use muslin_transport::{Addr, AtomicOp, Code, Datatype, Flags, OpKind, RegionId, RemoteSpan};

use super::answer::{Failure, Result, Yield, value};
use super::call_names;
use super::memory::Fabric;
use super::objects::{Held, Objects};

/// Stands for a descriptor that is no open region's.
const BOGUS_REGION: RegionId = RegionId(u64::MAX);

/// More than this is a stray length, and the time to move it would overflow the clock.
const LONGEST_TRANSFER: usize = 1 << 40;

fn kind_of(verb: Verb) -> OpKind {
    match verb {
        Verb::Send => OpKind::Send,
        Verb::Recv => OpKind::Recv,
        Verb::Write => OpKind::Write,
        Verb::Read => OpKind::Read,
        Verb::Atomic => OpKind::Atomic,
        Verb::FetchAtomic => OpKind::FetchAtomic,
        Verb::CompareAtomic => OpKind::CompareAtomic,
    }
}

fn atomic_types(datatype: u32, op: u32) -> Result<(Datatype, AtomicOp)> {
    Ok(Datatype::from_raw(datatype)
        .zip(AtomicOp::from_raw(op))
        .ok_or(Code::EOPNOTSUPP)?)
}

fn total(lengths: impl Iterator<Item = usize>) -> usize {
    lengths.fold(0, usize::saturating_add)
}

fn len_of(segments: &[Segment]) -> usize {
    total(segments.iter().map(|segment| segment.len))
}

/// What an atomic has beyond other posts.
fn atomic_part<'a>(
    post: &Post,
    local: &mut Vec<Segment>,
    compare: &'a [Segment],
    result: &'a [Segment],
) -> Result<Option<AtomicPost<'a>>> {
    let room = match post.verb {
        Verb::Atomic => usize::MAX,
        Verb::FetchAtomic => len_of(result),
        Verb::CompareAtomic => len_of(result).min(len_of(compare)),
        Verb::Send | Verb::Recv | Verb::Write | Verb::Read => return Ok(None),
    };
    let (datatype, op) = atomic_types(post.datatype, post.op)?;
    // FI_ATOMIC_READ has no operands, so its results give the count.
    if op == AtomicOp::Read && len_of(local) == 0 {
        *local = result.to_vec();
    }
    if room < len_of(local) {
        return Err(Failure::invalid(
            "its result or compare buffers are shorter than its operands",
        ));
    }
    Ok(Some(AtomicPost {
        op,
        datatype,
        compare,
        result,
    }))
}

/// The program's own arrays of buffers and of descriptors, where it gave more than one buffer.
fn arrays_of(post: &Post) -> Vec<Segment> {
    let lists = [&post.local, &post.compare, &post.result]
        .into_iter()
        .filter(|it| it.len() > 1);
    let arrays = lists.flat_map(|list| {
        [
            Segment::at(list[0].vector, list.len() * size_of::<libc::iovec>()),
            Segment::at(list[0].descs, list.len() * size_of::<u64>()),
        ]
    });
    arrays.filter(|array| array.address != 0).collect()
}

/// The remote buffers, cut to the size of the transfer.
fn remote_spans(post: &Post, size: usize) -> Result<Vec<RemoteSpan>> {
    let is_message = matches!(post.verb, Verb::Send | Verb::Recv);
    if !is_message && total(post.remote.iter().map(|span| span.len)) < size {
        return Err(Failure::invalid(
            "its remote buffers are shorter than its local ones",
        ));
    }
    let mut left = size;
    let cut = |span: &muslin_provider::protocol::Remote| {
        let len = span.len.min(left);
        left -= len;
        RemoteSpan {
            addr: span.address,
            len,
            key: span.key,
        }
    };
    Ok(post.remote.iter().map(cut).collect())
}

fn segments(objects: &Objects, buffers: &[Buffer], is_audited: bool) -> Vec<Segment> {
    // Most providers' descriptor is the region itself, so only the audit minds that in its place.
    let held = |fid| objects.by_fid.get(&fid);
    let itself = |desc| held(desc).filter(|_| !is_audited);
    let region =
        |desc: u64| match held(desc.wrapping_sub(DESCRIPTOR_OFFSET)).or_else(|| itself(desc)) {
            Some(Held::Region(region)) => region.id,
            _ => BOGUS_REGION,
        };
    let segment = |buffer: &Buffer| Segment {
        address: buffer.address,
        len: buffer.len,
        region: (buffer.desc != 0).then(|| region(buffer.desc).into()),
    };
    buffers.iter().map(segment).collect()
}

pub fn post(
    fabric: &mut Fabric,
    objects: &mut Objects,
    post: &Post,
    place: Place,
    is_audited: bool,
) -> Result<(Reply, Yield)> {
    let id = objects.endpoint(post.endpoint)?.id;
    let [mut local, compare, result] = [&post.local, &post.compare, &post.result]
        .map(|buffers| segments(objects, buffers, is_audited));
    if post.verb != Verb::Recv && len_of(&local).max(len_of(&result)) > LONGEST_TRANSFER {
        return Err(Code::EMSGSIZE.into());
    }
    let atomic = atomic_part(post, &mut local, &compare, &result)?;
    let flags = post.flags.map(Flags::from_bits_truncate);
    if post
        .flags
        .is_some_and(|flags| flags & muslin_sys::FI_TRIGGER != 0)
    {
        return Err(Failure::unsupported("posts with FI_TRIGGER"));
    }
    let remote = remote_spans(post, len_of(&local))?;
    let translated = fabric::Post {
        call: call_names::of_post(post),
        kind: kind_of(post.verb),
        peer: Addr(post.peer),
        tag: post.tag,
        ignore: post.ignore,
        data: post.data,
        flags,
        context: (post.context != 0).then_some(post.context),
        is_inject: post.inject,
        local: &local,
        bytes: None,
        remote: &remote,
        atomic: atomic.as_ref(),
        vectors: &arrays_of(post),
        place,
    };
    fabric.post(objects.rank, id, &translated)?;
    let is_peek = flags.is_some_and(|flags| flags.contains(Flags::PEEK));
    Ok((Reply::Done, Yield::futile_if(is_peek)))
}

pub fn atomic_limit(
    fabric: &mut Fabric,
    objects: &mut Objects,
    fid: Fid,
    verb: Verb,
    datatype: u32,
    op: u32,
) -> Result {
    let (datatype, op) = atomic_types(datatype, op)?;
    let limit = match objects.by_fid.get(&fid) {
        Some(Held::Endpoint(endpoint)) => {
            fabric.atomic_limit(objects.rank, endpoint.id, kind_of(verb), op, datatype)?
        }
        Some(Held::Domain(domain)) => {
            fabric.query_atomic(&domain.info, kind_of(verb), op, datatype)?
        }
        _ => return Err(Code::EINVAL.into()),
    };
    Ok(value(limit as u64))
}
