//! Checking keys, and reaching the memory behind them.

use muslin_verbs::{Handle, Sge, access};

use super::{Engine, notes};
use crate::nic::{Adapter, Caller, Problem, Topic};

/// Some bytes of a rank's: their address and length.
pub type Span = (u64, usize);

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
        return Ok((address, length as usize));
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

/// A real adapter goes on using the pages that it has pinned, though the process no longer sees them.
fn note_unmapped(e: &mut Engine, rank: usize, by: Caller) {
    let what = format!(
        "'s request reached memory that rank {rank} had unmapped or protected while it was still registered"
    );
    notes::of_rank(e, by, Topic::Deregistered, &what);
}

/// `by` posted the request.
pub fn gather(e: &mut Engine, rank: usize, spans: &[Span], by: Caller) -> Vec<u8> {
    let mut bytes = Vec::new();
    for &(address, len) in spans {
        let end = bytes.len() + len;
        if !e.memory.append(rank, address, len, &mut bytes) {
            note_unmapped(e, rank, by);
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
    for &(address, len) in spans {
        let skipped = skip.min(len);
        let (part, rest) = bytes.split_at((len - skipped).min(bytes.len()));
        if !part.is_empty() && !e.memory.write(rank, address + skipped as u64, part) {
            note_unmapped(e, rank, by);
        }
        (skip, bytes) = (skip - skipped, rest);
    }
}
