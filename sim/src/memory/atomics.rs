//! The arithmetic of atomics, for every type and operation of `fi_atomic(3)`.
//!
//! Floating point is done in software, so that its results are the same on every machine. Only
//! the format of `long double` depends on the machine, since C programs pass native values.

use std::cmp::Ordering;

use muslin_transport::{AtomicOp, Code, Datatype, Error, OpKind, Result};
use rustc_apfloat::Float;
use rustc_apfloat::ieee::{Double, Single};

/// C's `long double` on this architecture.
#[cfg(target_arch = "aarch64")]
type LongDouble = rustc_apfloat::ieee::Quad;
#[cfg(not(target_arch = "aarch64"))]
type LongDouble = rustc_apfloat::ieee::X87DoubleExtended;

fn is_defined(kind: OpKind, op: AtomicOp, datatype: Datatype) -> bool {
    use AtomicOp::{Band, Bor, Bxor, CswapGe, CswapGt, CswapLe, CswapLt, Max, Min, Mswap, Read};
    let is_bitwise = matches!(op, Bor | Band | Bxor | Mswap);
    let is_ordered = matches!(op, Min | Max | CswapLe | CswapLt | CswapGe | CswapGt);
    let suits_type = match datatype {
        Datatype::Float | Datatype::Double | Datatype::LongDouble => !is_bitwise,
        Datatype::FloatComplex | Datatype::DoubleComplex | Datatype::LongDoubleComplex => {
            !is_bitwise && !is_ordered
        }
        _ => true,
    };
    suits_type
        && match kind {
            OpKind::Atomic => !op.compares() && op != Read,
            OpKind::FetchAtomic => !op.compares(),
            OpKind::CompareAtomic => op.compares(),
            _ => false,
        }
}

/// How many elements one atomic may have, if it may act on `most_bytes`.
pub fn most_elements(
    call: &'static str,
    kind: OpKind,
    op: AtomicOp,
    datatype: Datatype,
    most_bytes: usize,
) -> Result<usize> {
    if !is_defined(kind, op, datatype) {
        return Err(Error::refused(
            call,
            Code::EOPNOTSUPP,
            format!("it has no {op} on {datatype}"),
        ));
    }
    // The values to compare with travel in the same packet as the operands.
    let copies = if op.compares() { 2 } else { 1 };
    Ok((most_bytes / datatype.size() / copies).max(1))
}

/// Applies `op` to a target that holds `old`. `values` holds the operands on entry, and the
/// target's new contents on return.
pub fn apply(op: AtomicOp, datatype: Datatype, old: &[u8], values: &mut [u8], compare: &[u8]) {
    let size = datatype.size();
    let mut compare = compare.chunks_exact(size);
    for (old, value) in old.chunks_exact(size).zip(values.chunks_exact_mut(size)) {
        let with = compare.next().unwrap_or(old);
        match datatype {
            Datatype::Float => element::<Real<Single>>(op, old, value, with),
            Datatype::Double => element::<Real<Double>>(op, old, value, with),
            Datatype::LongDouble => element::<Real<LongDouble>>(op, old, value, with),
            Datatype::FloatComplex => element::<Complex<Single>>(op, old, value, with),
            Datatype::DoubleComplex => element::<Complex<Double>>(op, old, value, with),
            Datatype::LongDoubleComplex => element::<Complex<LongDouble>>(op, old, value, with),
            Datatype::Int8
            | Datatype::Int16
            | Datatype::Int32
            | Datatype::Int64
            | Datatype::Int128 => {
                element::<Integer<true>>(op, old, value, with);
            }
            _ => element::<Integer<false>>(op, old, value, with),
        }
    }
}

fn element<T: Element>(op: AtomicOp, old: &[u8], value: &mut [u8], with: &[u8]) {
    use Ordering::{Equal, Greater, Less};
    let (target, operand) = (T::load(old), T::load(value));
    let compared = T::load(with).compare(target);
    let is_replaced = match op {
        AtomicOp::Sum => return target.add(operand).store(value),
        AtomicOp::Prod => return target.multiply(operand).store(value),
        AtomicOp::Lor => return T::from_bool(target.is_true() || operand.is_true()).store(value),
        AtomicOp::Land => return T::from_bool(target.is_true() && operand.is_true()).store(value),
        AtomicOp::Lxor => return T::from_bool(target.is_true() != operand.is_true()).store(value),
        AtomicOp::Bor | AtomicOp::Band | AtomicOp::Bxor | AtomicOp::Mswap => {
            for ((value, old), mask) in value.iter_mut().zip(old).zip(with) {
                *value = match op {
                    AtomicOp::Bor => old | *value,
                    AtomicOp::Band => old & *value,
                    AtomicOp::Bxor => old ^ *value,
                    _ => (*value & mask) | (old & !mask),
                };
            }
            return;
        }
        AtomicOp::Min => operand.compare(target) == Some(Less),
        AtomicOp::Max => operand.compare(target) == Some(Greater),
        AtomicOp::Write => true,
        AtomicOp::Cswap => compared == Some(Equal),
        AtomicOp::CswapNe => compared != Some(Equal),
        AtomicOp::CswapLe => matches!(compared, Some(Less | Equal)),
        AtomicOp::CswapLt => compared == Some(Less),
        AtomicOp::CswapGe => matches!(compared, Some(Greater | Equal)),
        AtomicOp::CswapGt => compared == Some(Greater),
        _ => false,
    };
    if !is_replaced {
        value.copy_from_slice(old);
    }
}

trait Element: Copy {
    fn load(bytes: &[u8]) -> Self;
    fn store(self, bytes: &mut [u8]);
    fn from_bool(value: bool) -> Self;
    fn compare(self, other: Self) -> Option<Ordering>;
    fn add(self, other: Self) -> Self;
    fn multiply(self, other: Self) -> Self;

    fn is_true(self) -> bool {
        self.compare(Self::from_bool(false)) != Some(Ordering::Equal)
    }
}

/// An integer of any width, widened. Memory is little-endian.
#[derive(Clone, Copy)]
struct Integer<const SIGNED: bool>(u128);

impl<const SIGNED: bool> Element for Integer<SIGNED> {
    fn load(bytes: &[u8]) -> Self {
        let is_negative = SIGNED && bytes.last().is_some_and(|top| top & 0x80 != 0);
        let mut wide = [if is_negative { 0xff } else { 0 }; 16];
        wide[..bytes.len()].copy_from_slice(bytes);
        Self(u128::from_le_bytes(wide))
    }

    fn store(self, bytes: &mut [u8]) {
        bytes.copy_from_slice(&self.0.to_le_bytes()[..bytes.len()]);
    }

    fn from_bool(value: bool) -> Self {
        Self(value.into())
    }

    fn compare(self, other: Self) -> Option<Ordering> {
        Some(if SIGNED {
            (self.0 as i128).cmp(&(other.0 as i128))
        } else {
            self.0.cmp(&other.0)
        })
    }

    fn add(self, other: Self) -> Self {
        Self(self.0.wrapping_add(other.0))
    }

    fn multiply(self, other: Self) -> Self {
        Self(self.0.wrapping_mul(other.0))
    }
}

#[derive(Clone, Copy)]
struct Real<F>(F);

impl<F: Float> Element for Real<F> {
    fn load(bytes: &[u8]) -> Self {
        Self(F::from_bits(
            Integer::<false>::load(&bytes[..F::BITS / 8]).0,
        ))
    }

    fn store(self, bytes: &mut [u8]) {
        Integer::<false>(self.0.to_bits()).store(bytes);
    }

    fn from_bool(value: bool) -> Self {
        Self(F::from_u128(value.into()).value)
    }

    fn compare(self, other: Self) -> Option<Ordering> {
        self.0.partial_cmp(&other.0)
    }

    fn add(self, other: Self) -> Self {
        Self((self.0 + other.0).value)
    }

    fn multiply(self, other: Self) -> Self {
        Self((self.0 * other.0).value)
    }
}

#[derive(Clone, Copy)]
struct Complex<F>(Real<F>, Real<F>);

impl<F: Float> Element for Complex<F> {
    fn load(bytes: &[u8]) -> Self {
        let (real, imaginary) = bytes.split_at(bytes.len() / 2);
        Self(Real::load(real), Real::load(imaginary))
    }

    fn store(self, bytes: &mut [u8]) {
        let (real, imaginary) = bytes.split_at_mut(bytes.len() / 2);
        self.0.store(real);
        self.1.store(imaginary);
    }

    fn from_bool(value: bool) -> Self {
        Self(Real::from_bool(value), Real::from_bool(false))
    }

    fn compare(self, other: Self) -> Option<Ordering> {
        (self.0.0 == other.0.0 && self.1.0 == other.1.0).then_some(Ordering::Equal)
    }

    fn add(self, other: Self) -> Self {
        Self(self.0.add(other.0), self.1.add(other.1))
    }

    fn multiply(self, other: Self) -> Self {
        let real = self
            .0
            .multiply(other.0)
            .add(Real(-self.1.multiply(other.1).0));
        Self(real, self.0.multiply(other.1).add(self.1.multiply(other.0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after<const N: usize>(
        op: AtomicOp,
        datatype: Datatype,
        old: [u8; N],
        mut operand: [u8; N],
        with: [u8; N],
    ) -> [u8; N] {
        apply(op, datatype, &old, &mut operand, &with);
        operand
    }

    #[test]
    fn integers_wrap_and_keep_their_sign() {
        assert_eq!(
            after(AtomicOp::Sum, Datatype::Uint8, [250, 1], [10, 1], [0; 2]),
            [4, 2]
        );
        assert_eq!(
            after(AtomicOp::Min, Datatype::Int8, [1], [0xff], [0]),
            [0xff]
        );
        assert_eq!(after(AtomicOp::Min, Datatype::Uint8, [1], [0xff], [0]), [1]);
        assert_eq!(
            after(AtomicOp::Mswap, Datatype::Uint8, [0xf0], [0x0f], [0x3c]),
            [0xcc]
        );
    }

    #[test]
    fn a_swap_tests_the_compared_value_against_the_target() {
        assert_eq!(
            after(AtomicOp::CswapLt, Datatype::Uint8, [5], [9], [4]),
            [9]
        );
        assert_eq!(
            after(AtomicOp::CswapLt, Datatype::Uint8, [5], [9], [5]),
            [5]
        );
    }

    #[test]
    fn complex_numbers_multiply() {
        let pack = |real: f32, imaginary: f32| {
            (u64::from(imaginary.to_bits()) << 32 | u64::from(real.to_bits())).to_le_bytes()
        };
        let product = after(
            AtomicOp::Prod,
            Datatype::FloatComplex,
            pack(1.0, 2.0),
            pack(3.0, 4.0),
            [0; 8],
        );
        assert_eq!(product, pack(-5.0, 10.0));
    }

    #[test]
    fn long_doubles_add() {
        let pack = |value| LongDouble::from_u128(value).value.to_bits().to_le_bytes();
        let beyond_double = (1 << 60) + 1;
        let sum = after(
            AtomicOp::Sum,
            Datatype::LongDouble,
            pack(beyond_double),
            pack(2),
            [0; 16],
        );
        assert_eq!(sum, pack(beyond_double + 2));
    }
}
