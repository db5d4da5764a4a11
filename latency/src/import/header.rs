//! The line that starts a table, and the columns that it names.

use super::pattern::regex;
use super::prefix;

/// What a column holds. All of these tools print times in microseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Column {
    Size,
    Count,
    /// The bytes of all iterations.
    Total,
    /// `fi_pingpong`'s replies: `=10` for all ten, or `+2` for two that never came.
    Acknowledged,
    Validation,
    Min,
    Mean,
    P50,
    P90,
    P99,
    P999,
    Max,
    /// OSU's bandwidth, in which a megabyte is 10⁶ bytes.
    MegabytesPerS,
    MessagesPerS,
    /// perftest's message rate. Its bandwidth is not read, since the unit's name is ambiguous.
    MillionsPerS,
    Other,
}

impl Column {
    pub fn is_rate(&self) -> bool {
        matches!(
            self,
            Self::MegabytesPerS | Self::MessagesPerS | Self::MillionsPerS
        )
    }
}

/// The family of programs that prints a header.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Suite {
    Osu,
    Perftest,
    /// libfabric's own `fi_pingpong`.
    Pingpong,
    Fabtests,
}

pub struct Header {
    pub label: String,
    /// Its layout, or why it is not read, as words that follow "this table".
    pub layout: Result<(Suite, Vec<Column>), &'static str>,
}

impl Header {
    /// The header on a line, if it has one.
    pub fn find(line: &str) -> Option<Self> {
        if !line.contains("size ") && !line.contains("bytes ") {
            return None;
        }
        let start = regex!(
            r"(?:# ?size|#?\b(?:size|(?:name )?bytes)) (?:\(b\) |\[b\] )?(?:#\w|iters |(?:avg )?lat|bandwidth|bi-bandwidth|mb/s|messages/s|overall)"
        );
        let found = start.find(line)?;
        Some(Self {
            label: prefix::label(&line[..found.start()]),
            layout: layout(line[found.start()..].trim_start_matches(['#', ' '])),
        })
    }
}

fn layout(names: &str) -> Result<(Suite, Vec<Column>), &'static str> {
    let has = |word| names.contains(word);
    // Another process's text may follow the last name.
    let names = names.split_inclusive("mxfers/sec").next().unwrap_or(names);
    if names.starts_with("bytes #sent ") && has("usec/xfer") {
        Ok((Suite::Pingpong, names.split(' ').map(libfabric).collect()))
    } else if names.starts_with("bytes iters ") && has("usec/xfer") {
        Ok((Suite::Fabtests, names.split(' ').map(libfabric).collect()))
    } else if names.starts_with("bytes #iterations t_") {
        let names = names.replace(" percentile", "").replace(" average", "");
        Ok((Suite::Perftest, names.split(' ').map(perftest).collect()))
    } else if has("usec/xfer") {
        Err("is from one of fabtests' functional tests, and not from a ping-pong")
    } else if has("transmit size") {
        Err("is of derived datatypes, whose sizes are not the bytes that were sent")
    } else if names.starts_with("bytes #iterations bw ") && has("msgrate[mpps]") {
        Ok((
            Suite::Perftest,
            names.replace("bw ", "").split(' ').map(perftest).collect(),
        ))
    } else if regex!(r"^size ((bi-)?bandwidth ?\(mb/s\)|mb/s )").is_match(names) {
        let names = regex!(r"(bi-)?bandwidth ?\(mb/s\)").replace(names, "mb/s");
        let names = regex!(r" tail bw ?\(mb/s\)").replace_all(&names, "-tail");
        Ok((Suite::Osu, names.split(' ').map(osu).collect()))
    } else if regex!(r"^size (avg )?latency ?\(us\)").is_match(names) {
        let name = regex!(r"(?:(\S+) )??(?:latency|tail lat) ?\(us\)|\S+");
        let columns = name.captures_iter(&names["size ".len()..]).map(|found| {
            osu(found
                .get(1)
                .or(found.get(0))
                .map_or("", |name| name.as_str()))
        });
        Ok((
            Suite::Osu,
            [Column::Size].into_iter().chain(columns).collect(),
        ))
    } else {
        Err("is not in a layout of the OSU benchmarks, perftest or fi_pingpong")
    }
}

fn libfabric(name: &str) -> Column {
    match name {
        "bytes" => Column::Size,
        "#sent" | "iters" => Column::Count,
        "#ack" => Column::Acknowledged,
        "total" => Column::Total,
        "usec/xfer" => Column::Mean,
        _ => Column::Other,
    }
}

fn perftest(name: &str) -> Column {
    match name {
        "bytes" => Column::Size,
        "#iterations" => Column::Count,
        "msgrate[mpps]" => Column::MillionsPerS,
        "t_min[usec]" => Column::Min,
        "t_max[usec]" => Column::Max,
        "t_typical[usec]" => Column::P50,
        "t_avg[usec]" => Column::Mean,
        "99%[usec]" => Column::P99,
        "99.9%[usec]" => Column::P999,
        _ => Column::Other,
    }
}

fn osu(name: &str) -> Column {
    match name {
        "avg" | "latency (us)" | "latency(us)" => Column::Mean,
        "size" => Column::Size,
        "mb/s" => Column::MegabytesPerS,
        "messages/s" => Column::MessagesPerS,
        "min" => Column::Min,
        "max" => Column::Max,
        "iterations" => Column::Count,
        "validation" => Column::Validation,
        "p50" => Column::P50,
        "p90" => Column::P90,
        "p99" => Column::P99,
        _ => Column::Other,
    }
}
