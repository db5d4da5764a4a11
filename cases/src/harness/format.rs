//! How observations are spelt, and the byte pattern that shows what arrived.

use std::fmt::Display;

use muslin_transport::{Code, Completion, Event, EventKind, Region, Result};

/// The observation that says how far a case has come. It is kept only if the provider dies.
pub(crate) const STAGE: &str = "stage";

/// A constant or a set of flags, without `FI_`.
pub(crate) fn bare(name: impl Display) -> String {
    name.to_string().replace("FI_", "")
}

/// An error code. One that the provider made negative keeps its sign.
pub(crate) fn code(code: Code) -> String {
    bare(code)
}

/// `ok`, or the code that a call returned.
pub(crate) fn returned<T>(result: &Result<T>) -> String {
    match result {
        Ok(_) => "ok".into(),
        Err(error) => code(error.code().unwrap_or(Code::EOTHER)),
    }
}

/// `ok`, the code of an error entry, or `none` if no entry came.
pub(crate) fn outcome(entry: Option<Completion>) -> String {
    match entry {
        Some(entry) => entry.error.map_or("ok".into(), code),
        None => "none".into(),
    }
}

/// An entry's flags, or `none`.
pub(crate) fn flags(entry: Option<Completion>) -> String {
    entry.map_or("none".into(), |entry| bare(entry.flags))
}

pub(crate) fn context(entry: &Completion) -> String {
    match entry.context {
        None => "null".into(),
        Some(Completion::FOREIGN_CONTEXT) => "foreign".into(),
        Some(context) => context.to_string(),
    }
}

pub(crate) fn event(event: Option<&Event>) -> String {
    match event.map(|event| &event.kind) {
        None => "none".into(),
        Some(EventKind::Request(_)) => "CONNREQ".into(),
        Some(EventKind::Connected) => "CONNECTED".into(),
        Some(EventKind::Shutdown) => "SHUTDOWN".into(),
        Some(EventKind::Error(error)) => code(*error),
        Some(_) => "other".into(),
    }
}

/// As C's `%#x`, which gives 0 no prefix.
pub(crate) fn hex(value: u64) -> String {
    if value == 0 {
        "0".into()
    } else {
        format!("{value:#x}")
    }
}

/// Values with commas between them.
pub(crate) fn list(values: impl IntoIterator<Item: Display>) -> String {
    let words: Vec<_> = values.into_iter().map(|value| value.to_string()).collect();
    if words.is_empty() {
        "none".into()
    } else {
        words.join(",")
    }
}

/// Bytes that are never 0, and that differ from seed to seed.
pub(crate) fn pattern(len: usize, seed: u64) -> Vec<u8> {
    const PERIOD: u64 = 251;
    let period: Vec<u8> = (0..PERIOD)
        .map(|at| 1 + ((seed + at) % PERIOD) as u8)
        .collect();
    let mut bytes = period.repeat(len.div_ceil(period.len()));
    bytes.truncate(len);
    bytes
}

/// Puts the pattern at the start of a region.
pub(crate) fn fill(region: &Region, len: usize, seed: u64) -> Result {
    region.write(0, &pattern(len, seed))
}

/// How many of `len` bytes from `offset` hold the pattern, up to the first that does not.
pub(crate) fn filled(region: &Region, offset: usize, len: usize, seed: u64) -> Result<usize> {
    let mut bytes = vec![0; len];
    region.read(offset, &mut bytes)?;
    let expected = pattern(len, seed);
    if bytes == expected {
        return Ok(len);
    }
    let pairs = bytes.iter().zip(&expected);
    Ok(pairs
        .take_while(|(byte, expected)| byte == expected)
        .count())
}
