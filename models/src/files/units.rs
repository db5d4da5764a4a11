//! Sizes, durations, ranges and chances, as model files write them. All are integers.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use serde::de::Visitor;

/// Reads a value from a string or a bare integer, through its `FromStr`.
pub(crate) struct TextVisitor<T>(pub &'static str, pub PhantomData<T>);

impl<T: FromStr<Err = String>> Visitor<'_> for TextVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
        text.trim().parse().map_err(E::custom)
    }

    fn visit_i64<E: serde::de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: serde::de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

macro_rules! serde_as_text {
    ($name:ident, $expecting:literal) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                input.deserialize_any($crate::files::units::TextVisitor(
                    $expecting,
                    std::marker::PhantomData,
                ))
            }
        }
    };
}
pub(crate) use serde_as_text;

/// A whole number: decimal, `0x` hexadecimal, or with `K`, `M` or `G` for powers of two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Number(pub u64);

impl FromStr for Number {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = text.trim().replace('_', "").to_ascii_uppercase();
        let parsed = if let Some(hex) = plain.strip_prefix("0X") {
            u64::from_str_radix(hex, 16).ok()
        } else {
            let (digits, unit) = plain.split_at(
                plain
                    .find(|c: char| !c.is_ascii_digit())
                    .unwrap_or(plain.len()),
            );
            let scale = match unit.trim() {
                "" | "B" => Some(1),
                "K" | "KB" | "KIB" => Some(1 << 10),
                "M" | "MB" | "MIB" => Some(1 << 20),
                "G" | "GB" | "GIB" => Some(1 << 30),
                _ => None,
            };
            digits
                .parse::<u64>()
                .ok()
                .zip(scale)
                .and_then(|(value, scale)| value.checked_mul(scale))
        };
        parsed
            .map(Self)
            .ok_or_else(|| format!("`{text}` is not a number such as 64, 16K or 0xff"))
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            large if large >= u64::from(u32::MAX) => write!(f, "{large:#x}"),
            0 => f.write_str("0"),
            mebi if mebi % (1 << 20) == 0 => write!(f, "{}M", mebi >> 20),
            kibi if kibi % (1 << 10) == 0 => write!(f, "{}K", kibi >> 10),
            plain => plain.fmt(f),
        }
    }
}

serde_as_text!(Number, "a number such as 64, \"16K\" or \"0xff\"");

/// The size of a queue or pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// What `fi_getinfo` said.
    Advertised,
    /// It grows as needed.
    None,
    /// This many.
    Of(u64),
}

impl Limit {
    /// The limit as a number. No limit is `u64::MAX`.
    pub fn resolve(self, advertised: usize) -> u64 {
        match self {
            Self::Advertised => advertised as u64,
            Self::None => u64::MAX,
            Self::Of(count) => count,
        }
    }
}

impl FromStr for Limit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "advertised" => Ok(Self::Advertised),
            "none" => Ok(Self::None),
            count => count.parse().map(|Number(count)| Self::Of(count)),
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Advertised => f.write_str("advertised"),
            Self::None => f.write_str("none"),
            Self::Of(count) => count.fmt(f),
        }
    }
}

serde_as_text!(Limit, "a number, \"advertised\" or \"none\"");

/// A length or a point of virtual time, in picoseconds. Written with a unit, such as `1.5us`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Picos(pub u64);

const TIME_UNITS: [(&str, u32); 5] = [("s", 12), ("ms", 9), ("us", 6), ("ns", 3), ("ps", 0)];
/// The longest time that a file may hold: one day.
pub const LONGEST_PICOS: u64 = 86_400 * 10_u64.pow(12);

impl FromStr for Picos {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            if text == "0" {
                return Some(0);
            }
            let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
            let unit = unit.replace(['µ', 'μ'], "u");
            let (_, places) = TIME_UNITS.into_iter().find(|(name, _)| *name == unit)?;
            let (whole, fraction) = number.trim().split_once('.').unwrap_or((number.trim(), ""));
            let zeros = places.checked_sub(u32::try_from(fraction.len()).ok()?)?;
            format!("{whole}{fraction}")
                .parse::<u64>()
                .ok()?
                .checked_mul(10_u64.pow(zeros))
        };
        let picos = parse().filter(|picos| *picos <= LONGEST_PICOS);
        picos.map(Self).ok_or_else(|| {
            format!(
                "`{text}` is not a time in ps, ns, us, ms or s, such as 1.5us, of one day at most"
            )
        })
    }
}

impl fmt::Display for Picos {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let fits = |(_, places): &(&str, u32)| self.0 >= 10_u64.pow(*places);
        let (unit, places) = TIME_UNITS.into_iter().find(fits).unwrap_or(("ns", 3));
        let scale = 10_u64.pow(places);
        let fraction = format!(".{:01$}", self.0 % scale, places as usize);
        write!(
            f,
            "{}{}{unit}",
            self.0 / scale,
            fraction.trim_end_matches('0').trim_end_matches('.')
        )
    }
}

serde_as_text!(Picos, "a time such as \"250ns\" or \"1.5us\"");

/// Whole numbers from `min` to `max`, both included. Written `0`, `>16K`, `<=64` or `1..=4`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    /// The smallest.
    pub min: u64,
    /// The largest.
    pub max: u64,
}

impl Range {
    /// Every number.
    pub const ALL: Self = Self {
        min: 0,
        max: u64::MAX,
    };

    /// Whether `value` is in it.
    #[inline]
    pub fn contains(self, value: u64) -> bool {
        self.min <= value && value <= self.max
    }
}

impl FromStr for Range {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |digits: &str| digits.parse().map(|Number(value)| value);
        let (min, max) = if let Some(min) = text.strip_prefix(">=") {
            (Some(number(min)?), Some(u64::MAX))
        } else if let Some(max) = text.strip_prefix("<=") {
            (Some(0), Some(number(max)?))
        } else if let Some(below) = text.strip_prefix('>') {
            (number(below)?.checked_add(1), Some(u64::MAX))
        } else if let Some(above) = text.strip_prefix('<') {
            (Some(0), number(above)?.checked_sub(1))
        } else if let Some((min, max)) = text.split_once("..=") {
            (Some(number(min)?), Some(number(max)?))
        } else if let Some((min, above)) = text.split_once("..") {
            (Some(number(min)?), number(above)?.checked_sub(1))
        } else {
            (Some(number(text)?), Some(number(text)?))
        };
        match min.zip(max) {
            Some((min, max)) if min <= max => Ok(Self { min, max }),
            _ => Err(format!(
                "no number is in the range `{text}`, so the rule can never fire"
            )),
        }
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.min, self.max) {
            (min, max) if min == max => Number(min).fmt(f),
            (0, max) => write!(f, "<={}", Number(max)),
            (min, u64::MAX) => write!(f, ">{}", Number(min - 1)),
            (min, max) => write!(f, "{}..={}", Number(min), Number(max)),
        }
    }
}

serde_as_text!(Range, "a number or a range such as \">16K\" or \"1..=4\"");

/// A probability above 0, as a ratio. Written `1/100` or `5%`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chance {
    /// The numerator.
    pub times: u32,
    /// The denominator.
    pub out_of: u32,
}

impl Chance {
    /// Whether a uniformly random number falls within it.
    pub fn hits(self, random: u64) -> bool {
        (u128::from(random) * u128::from(self.out_of)) >> 64 < u128::from(self.times)
    }
}

impl FromStr for Chance {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let ratio = text
            .split_once('/')
            .or_else(|| Some((text.strip_suffix('%')?, "100")));
        ratio
            .and_then(|(times, out_of)| times.trim().parse().ok().zip(out_of.trim().parse().ok()))
            .filter(|(times, out_of)| (1..=*out_of).contains(times))
            .map(|(times, out_of)| Self { times, out_of })
            .ok_or_else(|| format!("`{text}` is not a chance above 0, such as 1/100 or 5%"))
    }
}

impl fmt::Display for Chance {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.times, self.out_of)
    }
}

serde_as_text!(Chance, "a chance such as \"1/100\" or \"5%\"");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_exact() {
        assert_eq!("1.5us".parse(), Ok(Picos(1_500_000)));
        assert_eq!("20 µs".parse(), Ok(Picos(20_000_000)));
        for picos in [0, 1, 999, 1_000, 1_050_000, 3_000_000_000_001] {
            assert_eq!(Picos(picos).to_string().parse(), Ok(Picos(picos)));
        }
        for bad in ["5", "1.5ps", "us", "-1ns", "99999999s"] {
            assert!(bad.parse::<Picos>().is_err(), "{bad}");
        }
    }

    #[test]
    fn ranges_include_what_they_say() {
        assert_eq!(
            ">16K".parse(),
            Ok(Range {
                min: 16385,
                max: u64::MAX
            })
        );
        assert_eq!("1..4".parse(), Ok(Range { min: 1, max: 3 }));
        for text in ["0", "<=4K", ">16K", "2..=9", "0x100000000"] {
            assert_eq!(text.parse::<Range>().unwrap().to_string(), text);
        }
        assert!("<0".parse::<Range>().unwrap_err().contains("never fire"));
    }

    #[test]
    fn a_chance_covers_its_share() {
        let quarter: Chance = "25%".parse().unwrap();
        assert!(quarter.hits(u64::MAX / 4) && !quarter.hits(u64::MAX / 4 + 1));
        assert!("0/5".parse::<Chance>().is_err());
    }
}
