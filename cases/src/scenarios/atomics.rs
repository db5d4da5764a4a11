//! Atomics, from A on B's window.

use muslin_transport::{AtomicOp, Datatype, Op, OpKind, Result};

use super::rma::{Target, post_and_observe};
use crate::harness::format::{bare, flags, hex, list, outcome, returned};
use crate::harness::{A, B, BIG, Harness};

/// A fetch-and-add, a compare-and-swap that hits, and one that misses.
pub(crate) async fn fetch_and_swap(harness: &Harness) -> Result {
    let (local, window) = (&harness[A].buf, &harness[B].window);
    let [operand, compare, old] = [0, 8, 16].map(|offset| harness[A].span(offset, 8));
    let atomic = |op| {
        Op::atomic(
            op,
            Datatype::Uint64,
            &operand,
            harness[A].addr(B),
            harness.window(B, 0, 8),
        )
    };
    let run = async |key: &str, op: Op<'static>, context| -> Result<String> {
        harness.post(A, op.context(context)).await?;
        let entry = harness.tx(A, context).await;
        let (before, after) = (local.read_u64(16)?, window.read_u64(0)?);
        harness.observe(key, format_args!("{}:{before}>{after}", outcome(entry)));
        Ok(flags(entry))
    };
    window.write_u64(0, 40)?;
    local.write_u64(0, 2)?;
    harness.observe(
        "add_flags",
        run("add", atomic(AtomicOp::Sum).fetch(&old), 1).await?,
    );
    let swap = atomic(AtomicOp::Cswap).compare(&compare, &old);
    local.write_u64(8, 42)?;
    local.write_u64(0, 7)?;
    run("cswap_hit", swap.clone(), 2).await?;
    local.write_u64(0, 8)?;
    harness.observe("cswap_flags", run("cswap_miss", swap, 3).await?);
    Ok(())
}

pub(crate) async fn bad_rkey(harness: &Harness) -> Result {
    harness[A].buf.write_u64(0, 2)?;
    let (operand, target) = (harness[A].span(0, 8), Target::BadKey.span(harness));
    let add = Op::atomic(
        AtomicOp::Sum,
        Datatype::Uint64,
        operand,
        harness[A].addr(B),
        target,
    );
    post_and_observe(harness, add.context(1)).await;
    harness.observe("target", harness[B].window.read_u64(0)?);
    Ok(())
}

/// The operations that a kind of call can express.
fn operations(kind: OpKind) -> impl Iterator<Item = AtomicOp> {
    AtomicOp::ALL.iter().copied().filter(move |&op| match kind {
        OpKind::CompareAtomic => op.compares(),
        OpKind::FetchAtomic => !op.compares(),
        _ => !op.compares() && op != AtomicOp::Read,
    })
}

/// For each datatype, the valid operations of any kind: bit `n` stands for operation `n`.
pub(crate) async fn validity(harness: &Harness) -> Result {
    const KINDS: [OpKind; 3] = [OpKind::Atomic, OpKind::FetchAtomic, OpKind::CompareAtomic];
    let endpoint = harness[A].endpoint()?;
    for &datatype in Datatype::ALL {
        let mask = |kind| {
            let valid =
                operations(kind).filter(|&op| endpoint.atomic_limit(kind, op, datatype).is_ok());
            hex(valid.map(|op| 1 << op as u32).sum())
        };
        harness.observe(bare(datatype).to_lowercase(), list(KINDS.map(mask)));
    }
    let limit = |(kind, op)| match endpoint.atomic_limit(kind, op, Datatype::Uint64) {
        Ok(count) => count.to_string(),
        refused => returned(&refused),
    };
    let asked = KINDS
        .into_iter()
        .zip([AtomicOp::Sum, AtomicOp::Sum, AtomicOp::Cswap]);
    harness.observe("uint64_counts", list(asked.map(limit)));
    Ok(())
}

const TARGETS: [i8; 3] = [6, -2, 0];
const OPERANDS: [i8; 3] = [3, 5, 7];
const COMPARED: [i8; 3] = [6, 1, -1];
/// Room for three elements of the widest type.
const SLOT: usize = 128;

/// Runs every valid operation of one kind on every datatype. Observes, per operation, each distinct
/// result (old values, `>`, new values) and on how many datatypes it came.
pub(crate) async fn results(harness: &Harness, kind: OpKind) -> Result {
    let endpoint = harness[A].endpoint()?;
    let mut slots = Vec::new();
    for op in operations(kind) {
        for &datatype in Datatype::ALL {
            let limit = endpoint.atomic_limit(kind, op, datatype);
            if limit.is_ok_and(|count| count >= TARGETS.len()) {
                run_in_slot(harness, kind, op, datatype, slots.len()).await?;
                slots.push((op, datatype));
            }
        }
    }
    harness.settle().await;
    harness.observe("valid", slots.len());
    for op in operations(kind) {
        let mut tally: Vec<(String, usize)> = Vec::new();
        for (slot, &(_, datatype)) in slots.iter().enumerate().filter(|(_, slot)| slot.0 == op) {
            let result = result_in_slot(harness, kind, datatype, slot)?;
            match tally.iter_mut().find(|(known, _)| *known == result) {
                Some((_, count)) => *count += 1,
                None => tally.push((result, 1)),
            }
        }
        let counted = tally
            .iter()
            .map(|(result, count)| format!("{count}x({result})"));
        harness.observe(bare(op).to_lowercase(), list(counted));
    }
    Ok(())
}

async fn run_in_slot(
    harness: &Harness,
    kind: OpKind,
    op: AtomicOp,
    datatype: Datatype,
    slot: usize,
) -> Result {
    let (at, len) = (slot * SLOT, TARGETS.len() * datatype.size());
    let bytes = |values: [i8; 3]| values.map(|value| encode(datatype, value)).concat();
    harness[B].window.write(at, &bytes(TARGETS))?;
    harness[A].buf.write(at, &bytes(OPERANDS))?;
    harness[A].buf.write(BIG + at, &bytes(COMPARED))?;
    let [operands, compared, old] = [0, BIG, 2 * BIG].map(|base| harness[A].span(base + at, len));
    let atomic = Op::atomic(
        op,
        datatype,
        operands,
        harness[A].addr(B),
        harness.window(B, at, len),
    );
    let atomic = match kind {
        OpKind::CompareAtomic => atomic.compare(compared, old),
        OpKind::FetchAtomic => atomic.fetch(old),
        _ => atomic,
    };
    harness.post(A, atomic.context(slot as u64)).await?;
    harness
        .require(&harness[A].tx, slot as u64, "atomic")
        .await
        .map(drop)
}

fn result_in_slot(
    harness: &Harness,
    kind: OpKind,
    datatype: Datatype,
    slot: usize,
) -> Result<String> {
    let entry = harness[A].tx.find(slot as u64);
    if entry.is_none_or(|entry| entry.error.is_some()) {
        return Ok(outcome(entry));
    }
    let (at, len) = (slot * SLOT, TARGETS.len() * datatype.size());
    let values = |bytes: Vec<u8>| {
        list(
            bytes
                .chunks(datatype.size())
                .map(|one| decode(datatype, one)),
        )
    };
    let new = values(harness[B].window.span(at..at + len).to_vec()?);
    if kind == OpKind::Atomic {
        return Ok(new);
    }
    Ok(format!(
        "{}>{new}",
        values(harness[A].span(2 * BIG + at, len).to_vec()?)
    ))
}

/// A small integer as one element, as on x86-64. An unsigned type wraps, and a complex one is real.
fn encode(datatype: Datatype, value: i8) -> Vec<u8> {
    let mut bytes = match datatype {
        Datatype::Float | Datatype::FloatComplex => f32::from(value).to_le_bytes().to_vec(),
        Datatype::Double | Datatype::DoubleComplex => f64::from(value).to_le_bytes().to_vec(),
        Datatype::LongDouble | Datatype::LongDoubleComplex => {
            extended(value).to_le_bytes().to_vec()
        }
        _ => i128::from(value).to_le_bytes().to_vec(),
    };
    bytes.resize(datatype.size(), 0);
    bytes
}

/// x87's 80-bit format: a sign, 15 bits of exponent, and 64 of mantissa with its leading 1.
fn extended(value: i8) -> u128 {
    let magnitude = u128::from(value.unsigned_abs());
    magnitude.checked_ilog2().map_or(0, |power| {
        u128::from(value < 0) << 79 | u128::from(16383 + power) << 64 | magnitude << (63 - power)
    })
}

/// The small integer that an element holds, or `?`.
fn decode(datatype: Datatype, bytes: &[u8]) -> String {
    let mut bytes = bytes.to_vec();
    if matches!(datatype, Datatype::LongDouble | Datatype::LongDoubleComplex) {
        bytes.chunks_mut(16).for_each(|part| part[10..].fill(0));
    }
    let found = (-32..32).find(|&value| encode(datatype, value) == bytes);
    found.map_or("?".into(), |value| value.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_doubles_have_the_x87_layout() {
        assert_eq!(extended(1), 0x3fff_8000_0000_0000_0000);
        assert_eq!(extended(-6), 0xc001_c000_0000_0000_0000);
        assert_eq!(
            decode(Datatype::LongDouble, &encode(Datatype::LongDouble, -10)),
            "-10"
        );
    }
}
