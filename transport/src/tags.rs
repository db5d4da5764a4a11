//! How an MPI library packs its envelope into a 64-bit tag.

use std::fmt;
use std::str::FromStr;

use muslin_text::{printable, suggestion};

/// One part of an envelope.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TagField {
    /// The communicator's id.
    Comm,
    /// The sender's rank.
    Source,
    /// The library's own bits, such as the mark of a synchronous send.
    Proto,
    /// The MPI tag.
    Tag,
}

impl TagField {
    /// Every field, in the order in which a layout is written.
    #[doc(hidden)]
    pub const ALL: &'static [Self] = &[Self::Comm, Self::Source, Self::Proto, Self::Tag];
}

impl fmt::Display for TagField {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(["comm", "source", "proto", "tag"][*self as usize])
    }
}

/// Why a text is not a tag layout, or a value does not fit in one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", printable(.0))]
pub struct TagError(String);

impl From<TagError> for crate::Error {
    fn from(error: TagError) -> Self {
        Self::wrong(error.to_string())
    }
}

/// Where the communicator, source, protocol bits and MPI tag lie in libfabric's tag.
///
/// It parses from four widths, four hexadecimal masks or the name of a preset. A layout that cannot
/// work still parses, so that [`problems`](Self::problems) can say why.
///
/// ```
/// # use muslin_transport::{TagField, TagLayout};
/// let layout: TagLayout = "26/18/4/16".parse()?;
/// assert_eq!(layout.mask(TagField::Source), 0x0000_003f_fff0_0000);
/// assert_eq!(layout.max_tag(), 32_767);
/// let bits = layout.pack(1, 7, 0, 42)?;
/// assert_eq!(layout.unpack(TagField::Source, bits), 7);
/// # Ok::<(), muslin_transport::TagError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TagLayout {
    /// Each field's lowest bit and width. They may reach past bit 63.
    spans: [(u32, u32); 4],
}

/// Open MPI refuses to start with fewer bits of communicator than this.
const MIN_COMM_BITS: u32 = 8;
/// The MPI standard's least `MPI_TAG_UB`.
const MIN_MAX_TAG: u64 = 32_767;

impl TagLayout {
    /// Open MPI 3.1, with the protocol bits at the top.
    pub const OPENMPI_3_1: Self = Self {
        spans: [(48, 12), (32, 16), (60, 4), (0, 32)],
    };
    /// `ofi_tag_full` of Open MPI 4.0 and later. The source travels as remote CQ data.
    pub const OFI_TAG_FULL: Self = Self::new(30, 0, 2, 32);
    /// `ofi_tag_1` of Open MPI 4.0 and later.
    pub const OFI_TAG_1: Self = Self::new(12, 18, 2, 32);
    /// `ofi_tag_2` of Open MPI 4.0 and later.
    pub const OFI_TAG_2: Self = Self::new(24, 18, 2, 20);
    /// The layouts that Open MPI shipped, by name.
    #[doc(hidden)]
    pub const PRESETS: &'static [(&'static str, Self)] = &[
        ("openmpi-3.1", Self::OPENMPI_3_1),
        ("ofi_tag_full", Self::OFI_TAG_FULL),
        ("ofi_tag_1", Self::OFI_TAG_1),
        ("ofi_tag_2", Self::OFI_TAG_2),
    ];

    /// Fields of these widths, from high to low, ending at bit 0.
    pub const fn new(comm: u8, source: u8, proto: u8, tag: u8) -> Self {
        let (comm, source, proto, tag) = (comm as u32, source as u32, proto as u32, tag as u32);
        Self {
            spans: [
                (tag + proto + source, comm),
                (tag + proto, source),
                (tag, proto),
                (0, tag),
            ],
        }
    }

    /// Fields with these masks, each of which must be one run of bits.
    pub fn from_masks(comm: u64, source: u64, proto: u64, tag: u64) -> Result<Self, TagError> {
        let mut spans = [(0, 0); 4];
        for (&field, mask) in TagField::ALL.iter().zip([comm, source, proto, tag]) {
            let span = (mask.trailing_zeros() % u64::BITS, mask.count_ones());
            if ones(span.1) << span.0 != mask {
                return Err(TagError(format!("the {field} mask {mask:#018x} has a gap")));
            }
            spans[field as usize] = span;
        }
        Ok(Self { spans })
    }

    /// How many bits a field has.
    pub fn width(&self, field: TagField) -> u32 {
        self.spans[field as usize].1
    }

    /// A field's bits. To match any source or any tag, pass its mask as `ignore`.
    pub fn mask(&self, field: TagField) -> u64 {
        let (shift, width) = self.spans[field as usize];
        ones(width).unbounded_shl(shift)
    }

    /// The largest value that a field holds.
    pub fn limit(&self, field: TagField) -> u64 {
        ones(self.mask(field).count_ones())
    }

    /// The largest MPI tag: an `int`, less the sign bit that collectives use.
    pub fn max_tag(&self) -> u64 {
        (self.limit(TagField::Tag) >> 1).min(i32::MAX as u64)
    }

    /// The tag that carries these values. With no source field, the source is left out.
    pub fn pack(&self, comm: u64, source: u64, proto: u64, tag: u64) -> Result<u64, TagError> {
        let source = if self.width(TagField::Source) == 0 {
            0
        } else {
            source
        };
        let mut values = TagField::ALL.iter().zip([comm, source, proto, tag]);
        values.try_fold(0, |bits, (&field, value)| match self.limit(field) {
            limit if value > limit => Err(TagError(format!(
                "{field} {value} does not fit in the layout {self}, where the largest is {limit}"
            ))),
            _ => Ok(bits | value.unbounded_shl(self.spans[field as usize].0)),
        })
    }

    /// One field of a tag.
    pub fn unpack(&self, field: TagField, bits: u64) -> u64 {
        (bits & self.mask(field)).unbounded_shr(self.spans[field as usize].0)
    }

    /// The layout as Open MPI 4.1 and later fit it to a provider's `mem_tag_format`: each bit that
    /// the provider reserves comes out of the communicator. Fails if that leaves fewer than 8, or
    /// if another field is in the way.
    pub fn fitted_to(&self, tag_format: u64) -> Result<Self, TagError> {
        let usable = u64::BITS - tag_format.leading_zeros();
        let (shift, width) = self.spans[TagField::Comm as usize];
        let left = usable.saturating_sub(shift).min(width);
        let in_the_way = TagField::ALL[1..]
            .iter()
            .find(|field| self.mask(**field) & !ones(usable) != 0);
        if left < width.min(MIN_COMM_BITS) {
            return Err(TagError(format!(
                "a {usable}-bit tag leaves no room: {left} of the {width} bits of comm remain, and Open MPI needs {MIN_COMM_BITS}"
            )));
        }
        if let Some(field) = in_the_way {
            return Err(TagError(format!(
                "a {usable}-bit tag leaves no room for {field}: the provider reserves its bits {:#018x}",
                self.mask(*field) & !ones(usable)
            )));
        }
        let mut fitted = *self;
        fitted.spans[TagField::Comm as usize].1 = left;
        Ok(fitted)
    }

    /// Why it cannot work on any provider. Empty if it can.
    pub fn problems(&self) -> Vec<String> {
        let mut found = Vec::new();
        let top = self.spans.iter().map(|(shift, width)| shift + width).max();
        if let Some(bits @ 65..) = top {
            found.push(format!("the fields need {bits} bits, and a tag has 64"));
        }
        for (index, &a) in TagField::ALL.iter().enumerate() {
            for &b in &TagField::ALL[index + 1..] {
                match self.mask(a) & self.mask(b) {
                    0 => {}
                    both => found.push(format!("{a} and {b} overlap in {both:#018x}")),
                }
            }
        }
        if self.width(TagField::Comm) == 0 {
            found.push("comm has no bits, so communicators cannot be told apart".into());
        }
        if self.max_tag() < MIN_MAX_TAG {
            let largest = self.max_tag();
            found.push(format!(
                "the largest MPI tag is {largest}, and MPI requires {MIN_MAX_TAG}"
            ));
        }
        found
    }
}

fn ones(count: u32) -> u64 {
    !u64::MAX.unbounded_shl(count)
}

impl fmt::Display for TagLayout {
    /// Its widths, or its masks where widths would not say where the fields lie.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [comm, source, proto, tag] = self.spans.map(|(_, width)| width as u8);
        let packed = Self::new(comm, source, proto, tag);
        let is_packed = TagField::ALL
            .iter()
            .all(|&field| packed.mask(field) == self.mask(field));
        let parts = TagField::ALL.iter().map(|&field| match is_packed {
            true => self.width(field).to_string(),
            false => format!("{:#018x}", self.mask(field)),
        });
        f.pad(&parts.collect::<Vec<_>>().join("/"))
    }
}

impl FromStr for TagLayout {
    type Err = TagError;

    fn from_str(text: &str) -> Result<Self, TagError> {
        let text = text.trim().to_ascii_lowercase();
        let parts: Vec<_> = text.split('/').map(str::trim).collect();
        let [comm, source, proto, tag] = parts[..] else {
            return preset(&text);
        };
        if text.contains("0x") {
            return Self::from_masks(mask(comm)?, mask(source)?, mask(proto)?, mask(tag)?);
        }
        Ok(Self::new(
            width(comm)?,
            width(source)?,
            width(proto)?,
            width(tag)?,
        ))
    }
}

fn preset(name: &str) -> Result<TagLayout, TagError> {
    let presets = || TagLayout::PRESETS.iter();
    let found = presets().find(|(known, _)| known.replace('_', "-") == name.replace('_', "-"));
    found.map(|(_, layout)| *layout).ok_or_else(|| {
        let names: Vec<_> = presets().map(|(name, _)| *name).collect();
        TagError(format!(
            "`{name}` is neither four widths, as COMM/SOURCE/PROTO/TAG, nor a preset ({}){}",
            names.join(", "),
            suggestion(name, names.iter().copied())
        ))
    })
}

fn width(word: &str) -> Result<u8, TagError> {
    let width = word.parse().ok().filter(|width| *width <= 64);
    width.ok_or_else(|| TagError(format!("`{word}` is not a width from 0 to 64")))
}

/// A mask, also as a C header has it: `(0xffff0000ULL)`.
fn mask(word: &str) -> Result<u64, TagError> {
    let literal = word.trim_matches(['(', ')']).trim_end_matches(['u', 'l']);
    let digits = if literal == "0" {
        Some(literal)
    } else {
        literal.strip_prefix("0x")
    };
    let mask = digits.and_then(|digits| u64::from_str_radix(&digits.replace('_', ""), 16).ok());
    mask.ok_or_else(|| TagError(format!("`{word}` is not a 64-bit mask such as 0xffff0000")))
}

#[cfg(test)]
mod tests {
    use super::TagField::{Comm, Proto, Source, Tag};
    use super::*;

    const PSM2: u64 = 0x0aaa_aaaa_aaaa_aaaa;
    const CXI: u64 = 0x0000_aaaa_aaaa_aaaa;

    #[test]
    fn presets_have_open_mpis_masks() {
        assert_eq!(TagLayout::OFI_TAG_FULL.mask(Source), 0);
        assert_eq!(TagLayout::OFI_TAG_1.mask(Source), 0x000f_fffc_0000_0000);
        assert_eq!(TagLayout::OFI_TAG_2.mask(Source), 0x0000_00ff_ffc0_0000);
        assert_eq!(TagLayout::OFI_TAG_2.mask(Proto), 0b11 << 20);
        assert_eq!(TagLayout::OFI_TAG_2.max_tag(), (1 << 19) - 1);
        assert_eq!(TagLayout::OFI_TAG_1.max_tag(), (1 << 31) - 1);
        assert_eq!(TagLayout::OPENMPI_3_1.mask(Proto), 0xf << 60);
        for (name, layout) in TagLayout::PRESETS {
            assert_eq!(layout.problems(), [""; 0], "{name}");
            assert_eq!(name.parse().as_ref(), Ok(layout));
            assert_eq!(layout.to_string().parse().as_ref(), Ok(layout));
        }
    }

    #[test]
    fn masks_are_read_as_a_c_header_has_them() {
        let pasted = "(0xFFFF000000000000ULL) / 0x0000FFFF00000000UL / 0xF0000000u / 0x0FFFFFFF";
        assert_eq!(pasted.parse(), Ok(TagLayout::new(16, 16, 4, 28)));
    }

    #[test]
    fn reserved_bits_come_out_of_the_communicator() {
        let comm_bits =
            |layout: TagLayout, format| layout.fitted_to(format).map(|l| l.width(Comm)).ok();
        assert_eq!(comm_bits(TagLayout::OFI_TAG_FULL, PSM2), Some(26));
        assert_eq!(comm_bits(TagLayout::OFI_TAG_FULL, CXI), Some(14));
        assert_eq!(comm_bits(TagLayout::OFI_TAG_1, PSM2), Some(8));
        assert_eq!(comm_bits(TagLayout::OFI_TAG_1, PSM2 >> 1), None);
        assert_eq!(comm_bits(TagLayout::OFI_TAG_1, CXI), None);
        assert_eq!(comm_bits(TagLayout::OPENMPI_3_1, PSM2), None);
        assert_eq!(comm_bits(TagLayout::OFI_TAG_1, 0), None);
    }

    #[test]
    fn the_first_proposals_masks_overlap() {
        let text = "0xFFC0000000000000/0x003FFFF0000000000/0xF00000000/0xFFFFFFFF";
        let problems = text.parse::<TagLayout>().unwrap().problems();
        assert_eq!(problems, ["comm and source overlap in 0x03c0000000000000"]);
    }

    #[test]
    fn too_many_bits_are_a_problem_and_not_a_panic() {
        let layout = TagLayout::new(255, 255, 255, 255);
        assert_eq!(
            layout.problems(),
            ["the fields need 1020 bits, and a tag has 64"]
        );
        assert_eq!(layout.pack(0, 0, 0, 9), Ok(9));
        assert_eq!(layout.unpack(Comm, u64::MAX), 0);
        for text in [
            "",
            "1/2/3",
            "1/2/3/x",
            "-1/2/3/4",
            "65/0/0/0",
            "0x5/0/0/0",
            "0x1/2/3/4",
        ] {
            assert!(text.parse::<TagLayout>().is_err(), "{text}");
        }
    }

    #[test]
    fn what_is_packed_comes_back_or_is_refused() {
        for (_, layout) in TagLayout::PRESETS {
            let [comm, source, proto, tag] =
                [Comm, Source, Proto, Tag].map(|f| layout.limit(f) / 3);
            let bits = layout.pack(comm, source, proto, tag).unwrap();
            let back = [Comm, Source, Proto, Tag].map(|field| layout.unpack(field, bits));
            assert_eq!(back, [comm, source, proto, tag]);
        }
        assert!(TagLayout::OPENMPI_3_1.pack(8191, 0, 0, 0).is_err());
    }
}
