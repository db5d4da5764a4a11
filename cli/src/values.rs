//! Sizes, durations and ranges, as flags take them.

use std::ops::Range;
use std::time::Duration;

use muslin_models::units::Number;

/// A `value_parser` for a duration with its unit: `200us`, `1.5s`, `2m`.
pub fn duration(text: &str) -> Result<Duration, String> {
    // Far above real use, and far below what overflows a deadline.
    const LONGEST: Duration = Duration::from_secs(30 * 24 * 3600);
    match humantime::parse_duration(text.trim()) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err("the limit is 30 days".to_owned()),
        Err(_) => Err("expected a number with a unit, such as 200us, 50ms, 1.5s or 2m".to_owned()),
    }
}

/// One size, or all those of a range.
#[derive(Clone)]
pub struct Sizes(pub Vec<u64>);

pub fn size_range(text: &str) -> Result<Sizes, String> {
    let ends = text.split_once("..=").or(text.split_once(".."));
    let (first, last) = ends.unwrap_or((text, text));
    let (Number(first), Number(last)) = (first.parse()?, last.parse()?);
    if first > last {
        return Err("the range ends before it starts".to_owned());
    }
    let doubling = std::iter::successors(Some(first), |size| Some(size.checked_mul(2)?.max(1)));
    Ok(Sizes(doubling.take_while(|&size| size <= last).collect()))
}

pub fn seeds(text: &str) -> Result<Range<u64>, String> {
    let number = |digits: &str| digits.trim().replace('_', "").parse::<u64>().ok();
    let range = text.split_once("..").and_then(|(start, end)| {
        let end = match end.strip_prefix('=') {
            Some(last) => number(last)?.checked_add(1)?,
            None => number(end)?,
        };
        Some(number(start)?..end)
    });
    match range {
        Some(range) if range.is_empty() => Err("it holds no seed: B is not included".into()),
        Some(range) => Ok(range),
        None => Err("expected two whole numbers, as in 0..1000".into()),
    }
}

/// `I/N` or `slurm`. Slurm arrays and CI matrices count from 0 or from 1, so shard N is shard 0.
pub fn shard(text: &str) -> Result<(u64, u64), String> {
    if text.trim().eq_ignore_ascii_case("slurm") {
        return in_slurm_array(|name| std::env::var(name).ok());
    }
    let number = |digits: &str| digits.trim().parse::<u64>().ok();
    match text
        .split_once('/')
        .and_then(|(index, of)| number(index).zip(number(of)))
    {
        Some((index, of)) if of > 0 && index <= of => Ok((index % of, of)),
        _ => Err("expected `slurm`, or I/N with N above 0 and I at most N, as in 3/8".into()),
    }
}

fn in_slurm_array(variable: impl Fn(&str) -> Option<String>) -> Result<(u64, u64), String> {
    let number = |name: &str| {
        let name = format!("SLURM_ARRAY_TASK_{name}");
        let value = variable(&name).and_then(|it| it.trim().parse::<u64>().ok());
        value.ok_or(format!(
            "{name} has no number; start this with `sbatch --array`"
        ))
    };
    let (id, first, last, count) = (
        number("ID")?,
        number("MIN")?,
        number("MAX")?,
        number("COUNT")?,
    );
    let span = last.saturating_sub(first);
    // The step is worked out, since Slurm gives 1 for a list such as 0,2,4.
    let step = span
        .checked_div(count.saturating_sub(1))
        .unwrap_or(1)
        .max(1);
    let offset = id
        .checked_sub(first)
        .filter(|it| *it <= span && it % step == 0);
    match offset.filter(|_| count > 0 && step * (count - 1) == span) {
        Some(offset) => Ok((offset / step, count)),
        None => Err("the array's tasks are not evenly spaced; use a range such as --array=0-15, or give I/N".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_powers_of_two() {
        let sizes = |text| size_range(text).map(|sizes| sizes.0);
        assert_eq!(sizes("8"), Ok(vec![8]));
        assert_eq!(sizes(" 1 MiB"), Ok(vec![1 << 20]));
        for range in ["2k..4kb", "2K..=4K"] {
            assert_eq!(sizes(range), Ok(vec![2048, 4096]));
        }
        for bad in ["", "K", "-1", "1.5K", "4X", "99999999999999999999", "é"] {
            assert!(sizes(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn durations_need_units() {
        assert_eq!(duration("200us"), Ok(Duration::from_micros(200)));
        assert_eq!(duration("1.5s"), Ok(Duration::from_millis(1500)));
        for bad in ["", "5", "-1s", "soon", "100years"] {
            assert!(duration(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn seeds_are_half_open() {
        assert_eq!(seeds("0..10_000"), Ok(0..10_000));
        assert_eq!(seeds("3..=4"), Ok(3..5));
        for bad in [
            "",
            "5",
            "5..5",
            "9..1",
            "..4",
            "-1..4",
            "0..=18446744073709551615",
        ] {
            assert!(seeds(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn shards_count_from_either_end() {
        assert_eq!((shard("0/4"), shard("4/4")), (Ok((0, 4)), Ok((0, 4))));
        for bad in ["5/4", "0/0", "1", "-1/2"] {
            assert!(shard(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_task_of_an_array_finds_its_place() {
        let place = |values: [u64; 4]| {
            let known = ["ID", "MIN", "MAX", "COUNT"].into_iter().zip(values);
            in_slurm_array(|name| {
                Some(known.clone().find(|it| name.ends_with(it.0))?.1.to_string())
            })
        };
        assert_eq!(place([4, 1, 4, 4]), Ok((3, 4)));
        assert_eq!(place([15, 5, 25, 3]), Ok((1, 3)));
        assert_eq!(place([7, 7, 7, 1]), Ok((0, 1)));
        for uneven in [[1, 0, 7, 3], [1, 0, 8, 3], [0, 0, 0, 0], [9, 0, 3, 4]] {
            assert!(place(uneven).is_err(), "{uneven:?}");
        }
        assert!(in_slurm_array(|_| None).unwrap_err().contains("sbatch"));
    }
}
