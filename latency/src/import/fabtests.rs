//! fabtests prints one layout for ping-pongs and for streams. Only the total tells them apart: a
//! ping-pong moves each message twice, and a stream once.

use std::ops::Range;

use super::header::{Column, Header, Suite};
use super::prefix;
use crate::error::{Result, refuse};

/// The header and cells that a line of the machine-readable form (`-m`) stands for.
pub fn machine_readable(line: &str) -> Option<(Header, String)> {
    const KEYS: [(&str, Column); 4] = [
        ("xfer_size", Column::Size),
        ("iterations", Column::Count),
        ("total", Column::Total),
        ("usec/xfer", Column::Mean),
    ];
    let (prefix, fields) = line.split_once("- { xfer_size")?;
    let fields = format!("xfer_size{fields}");
    let value = |(key, _): &(&str, Column)| {
        let (_, rest) = fields.split_once(&format!("{key}: "))?;
        Some(rest.split_once(',')?.0)
    };
    let cells: Vec<_> = KEYS.iter().map_while(value).collect();
    let header = Header {
        label: prefix::label(prefix),
        layout: Ok((Suite::Fabtests, KEYS.map(|(_, column)| column).into())),
    };
    Some((header, cells.join(" ")))
}

/// Whether the total can be twice the size times the iterations.
pub fn is_ping_pong(size: &Range<u64>, count: &Range<u64>, total: &Range<u64>) -> bool {
    let twice = |size: u64, count: u64| 2 * u128::from(size) * u128::from(count);
    twice(size.start, count.start) < total.end.into()
        && twice(size.end - 1, count.end - 1) >= total.start.into()
}

/// The numbers that print as this cell. fabtests and `fi_pingpong` round down: 1536 to 1638 bytes
/// print as `1.5k`, with a `kilo` of 1024, and 2000 to 2999 messages as `2k`.
pub fn number(cell: &str, kilo: u64) -> Result<Range<u64>> {
    let (digits, power) = [('k', 1), ('m', 2), ('g', 3), ('b', 3)]
        .into_iter()
        .filter(|&(letter, _)| letter != 'b' || kilo == 1000)
        .find_map(|(letter, power)| Some((cell.strip_suffix(letter)?, power)))
        .unwrap_or((cell, 0));
    let is_plain = (digits.bytes()).all(|byte| byte.is_ascii_digit() || byte == b'.' && power > 0);
    let unit = kilo.pow(power) as f64;
    match digits.parse::<f64>() {
        Ok(value) if is_plain && value * unit < 1e18 => {
            let has_tenths = power > 0 && kilo == 1024 && value < 10.0;
            let step = if has_tenths { 0.1 } else { 1.0 };
            let [start, end] = [value, value + step].map(|value| (value * unit).ceil() as u64);
            Ok(start..end.max(start + 1))
        }
        _ => refuse!("`{cell}` is not a whole number"),
    }
}
