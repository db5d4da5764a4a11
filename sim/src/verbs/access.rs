//! Checking keys, and reaching the memory behind them.

use std::ops::Range;

use muslin_verbs::{Handle, Sge, access};

use super::{Engine, notes};
use crate::nic::{Adapter, Caller, Detached, Problem, Topic};

/// The most bytes of unmapped pages that are kept for one call. The rest read as zeros.
const MOST_DETACHED_BYTES: u64 = 16 << 20;

/// Some bytes of a rank's.
#[derive(Clone, Copy, Default)]
pub struct Span {
    pub address: u64,
    pub len: usize,
    /// 0 if they need none.
    pub region: Handle,
}

/// Whose keys are looked up.
#[derive(Clone, Copy)]
pub struct Domain {
    pub adapter: Adapter,
    pub pd: Handle,
    pub rank: usize,
}

/// Where a buffer lies, if its key allows this access. `right` is 0 for a local read.
pub fn translate(e: &Engine, domain: Domain, sge: Sge, right: u32) -> Result<Span, Problem> {
    let (topic, name) = match right {
        0 | access::LOCAL_WRITE => (Topic::LocalKey, "lkey"),
        _ => (Topic::RemoteKey, "rkey"),
    };
    let (
        Sge {
            addr,
            length,
            lkey: key,
        },
        rank,
    ) = (sge, domain.rank);
    let Some(region) = e.nic.regions.with_key(domain.adapter, key) else {
        return Err(match e.nic.regions.deregistration(domain.adapter, key) {
            Some(by) => Topic::Deregistered.because(format!(
                "rank {} had deregistered the region with {name} {key:#x}{}",
                by.rank,
                notes::at(e, by)
            )),
            None => topic.because(format!("rank {rank} has no region with {name} {key:#x}")),
        });
    };
    let flaw = if region.spec.pd != domain.pd {
        "is in another protection domain than the queue pair".into()
    } else if region.spec.access & right != right {
        format!("was registered without {}", access::name(right))
    } else if let Some(address) = region.translate(addr, length.into()) {
        let region = e.nic.regions.handle_of(domain.adapter, key);
        return Ok(Span {
            address,
            len: length as usize,
            region,
        });
    } else if addr < region.spec.iova {
        format!(
            "starts at {:#x}, and the request at {addr:#x}",
            region.spec.iova
        )
    } else {
        format!(
            "has {} bytes, and the request is for {length} at offset {}",
            region.spec.len,
            addr - region.spec.iova
        )
    };
    Err(topic.because(format!(
        "rank {}'s region with {name} {key:#x}{} {flaw}",
        region.rank(),
        notes::at(e, region.maker)
    )))
}

/// Where the first `len` bytes of a list of local buffers lie. An empty buffer needs no key.
pub fn translate_all(
    e: &Engine,
    domain: Domain,
    sges: &[Sge],
    mut len: u64,
    right: u32,
) -> Result<Vec<Span>, Problem> {
    let mut spans = Vec::with_capacity(sges.len());
    for sge in sges {
        let length = len.min(sge.length.into()) as u32;
        if length > 0 {
            spans.push(translate(e, domain, Sge { length, ..*sge }, right)?);
        }
        len -= u64::from(length);
    }
    Ok(spans)
}

/// A process is about to unmap a range. Its regions keep the pages that they have there.
pub fn detach(e: &mut Engine, by: Caller, range: Range<u64>) {
    let handles = Vec::from_iter(e.nic.regions.over(by.rank, range.clone()).map(|it| it.0));
    for handle in handles {
        let region = &mut e.nic.regions.table[handle];
        for (range, _) in region
            .parts(region.overlap(&range))
            .into_iter()
            .filter(|it| it.1.is_none())
        {
            let (mut bytes, len) = (
                Vec::new(),
                (range.end - range.start).min(MOST_DETACHED_BYTES),
            );
            e.memory
                .append(by.rank, range.start, len as usize, &mut bytes);
            region.detached.push(Detached { range, bytes, by });
        }
        region.detached.sort_by_key(|it| it.range.start);
    }
}

fn note_protected(e: &mut Engine, rank: usize, by: Caller) {
    let what = format!(
        "'s request reached memory that rank {rank} had unmapped or protected while it was still registered"
    );
    notes::of_rank(e, by, Topic::Deregistered, &what);
}

/// The kept bytes of a part of a region that is detached. `by` posted the request that reaches them.
fn detached_bytes<'a>(
    e: &'a mut Engine,
    (region, index): (Handle, usize),
    part: &Range<u64>,
    by: Caller,
) -> &'a mut [u8] {
    let held = &e.nic.regions.table[region];
    let what = format!(
        "'s request reached memory that rank {} had unmapped{} after registering it{}",
        held.rank(),
        notes::at(e, held.detached[index].by),
        notes::at(e, held.maker)
    );
    notes::of_rank(e, by, Topic::StalePages, &what);
    let it = &mut e.nic.regions.table[region].detached[index];
    let [start, end] =
        [part.start, part.end].map(|at| ((at - it.range.start) as usize).min(it.bytes.len()));
    &mut it.bytes[start..end]
}

fn parts_of(e: &Engine, span: Span) -> impl Iterator<Item = (Range<u64>, Option<usize>)> + use<> {
    let range = span.address..span.address + span.len as u64;
    let region = e
        .nic
        .regions
        .table
        .get(span.region)
        .filter(|it| !it.detached.is_empty());
    let whole = (region.is_none() && span.len > 0).then(|| (range.clone(), None));
    whole
        .into_iter()
        .chain(region.map_or_else(Vec::new, |it| it.parts(range)))
}

/// Whether the adapter and the process see different pages for some of a span.
pub fn is_stale(e: &Engine, span: Span) -> bool {
    parts_of(e, span).any(|it| it.1.is_some())
}

/// `by` posted the request.
pub fn gather(e: &mut Engine, rank: usize, spans: &[Span], by: Caller) -> Vec<u8> {
    let mut bytes = Vec::new();
    for &span in spans {
        for (part, detached) in parts_of(e, span) {
            let len = (part.end - part.start) as usize;
            let end = bytes.len() + len;
            if let Some(index) = detached {
                bytes.extend_from_slice(detached_bytes(e, (span.region, index), &part, by));
            } else if !e.memory.append(rank, part.start, len, &mut bytes) {
                note_protected(e, rank, by);
            }
            bytes.resize(end, 0);
        }
    }
    bytes
}

/// Writes from `skip` bytes into the spans on.
pub fn scatter(
    e: &mut Engine,
    rank: usize,
    spans: &[Span],
    (mut skip, mut bytes): (usize, &[u8]),
    by: Caller,
) {
    for &span in spans {
        let skipped = skip.min(span.len);
        let (address, len) = (
            span.address + skipped as u64,
            (span.len - skipped).min(bytes.len()),
        );
        for (part, detached) in parts_of(
            e,
            Span {
                address,
                len,
                ..span
            },
        ) {
            let new = &bytes[(part.start - address) as usize..(part.end - address) as usize];
            if let Some(index) = detached {
                let kept = detached_bytes(e, (span.region, index), &part, by);
                kept.copy_from_slice(&new[..kept.len()]);
            } else if !e.memory.write(rank, part.start, new) {
                note_protected(e, rank, by);
            }
        }
        (skip, bytes) = (skip - skipped, &bytes[len..]);
    }
}
