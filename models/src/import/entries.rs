//! The entries in the text of `fi_info -v`, however it was saved or pasted.

use std::collections::BTreeMap;
use std::str::FromStr;

use crate::files::error::ModelError;
use crate::files::source::Source;

const MAX_ENTRIES: usize = 100_000;
const SECTIONS: &[&str] = &[
    "fi_info",
    "fi_tx_attr",
    "fi_rx_attr",
    "fi_ep_attr",
    "fi_domain_attr",
    "fi_fabric_attr",
    "nic",
    "fid_nic",
];
const KEYS: &[&str] = &[
    "caps",
    "mode",
    "msg_order",
    "inject_size",
    "size",
    "iov_limit",
    "rma_iov_limit",
    "type",
    "max_msg_size",
    "msg_prefix_size",
    "mem_tag_format",
    "max_order_raw_size",
    "max_order_war_size",
    "max_order_waw_size",
    "comp_order",
    "cntr_cnt",
    "mr_cnt",
    "max_err_data",
    "protocol",
    "protocol_version",
    "name",
    "data_progress",
    "progress",
    "resource_mgmt",
    "mr_mode",
    "cq_data_size",
    "prov_name",
    "prov_version",
    "api_version",
    "device_id",
    "device_version",
    "vendor_id",
    "driver",
    "firmware",
    "mtu",
    "speed",
    "network_type",
];

/// A section and a key in it, such as `("fi_tx_attr", "size")`.
pub type Key = (&'static str, &'static str);

/// One `fi_info`.
pub struct Entry<'a> {
    source: &'a Source<'a>,
    start: usize,
    /// Each value, with its offset in the text.
    values: BTreeMap<Key, (usize, String)>,
}

impl Entry<'_> {
    /// Replaces a key's value, if the entry has that key.
    pub fn replace(&mut self, key: Key, value: &str) {
        if let Some((_, old)) = self.values.get_mut(&key) {
            value.clone_into(old);
        }
    }

    pub fn text(&self, key: Key) -> Option<&str> {
        self.values.get(&key).map(|(_, value)| value.as_str())
    }

    /// An error at a key's line, or at the entry's first if it lacks the key.
    pub fn error(&self, key: Key, message: String) -> ModelError {
        let offset = self
            .values
            .get(&key)
            .map_or(self.start, |(offset, _)| *offset);
        self.source.error(offset..offset, message)
    }

    pub fn required(&self, key: Key) -> Result<&str, ModelError> {
        self.text(key).ok_or_else(|| {
            let (section, name) = key;
            self.error(
                key,
                format!("this entry has no `{name}` under `{section}`; is it cut short?"),
            )
        })
    }

    pub fn parsed<T: FromStr<Err: ToString>>(&self, key: Key) -> Result<T, ModelError> {
        let parsed = self.required(key)?.parse();
        parsed.map_err(|error: T::Err| self.error(key, error.to_string()))
    }

    /// The words of a list such as `[ FI_MSG, FI_RMA ]`.
    pub fn words(&self, key: Key) -> Result<impl Iterator<Item = &str>, ModelError> {
        let list = self.required(key)?;
        if is_open(list) {
            return Err(self.error(key, "this list has no closing `]`".into()));
        }
        let words = list.split(|c: char| "[],|".contains(c) || c.is_whitespace());
        Ok(words.filter(|word| !word.is_empty()))
    }
}

fn is_open(value: &str) -> bool {
    value.starts_with('[') && !value.ends_with(']')
}

/// The entry and section that one process is printing.
struct Stream {
    entry: usize,
    section: &'static str,
}

/// Every entry, in the order of their first lines.
///
/// Whatever stands before a key, such as `0: ` or `[node7] `, is taken to name the process that
/// wrote the line, so the lines of several ranks may be interleaved.
pub fn parse<'a>(source: &'a Source<'a>) -> Result<Vec<Entry<'a>>, ModelError> {
    let mut entries = Vec::<Entry>::new();
    let mut streams = BTreeMap::<&str, Stream>::new();
    // A list that a terminal or a mail program wrapped: its entry, its key and its prefix.
    let mut wrapped: Option<(usize, Key, &str)> = None;
    let mut next_offset = 0;
    for line in source.text.split_inclusive('\n') {
        let offset = next_offset;
        next_offset += line.len();
        let Some((prefix, word, value)) = split(line) else {
            if let Some((entry, key, prefix)) = wrapped
                && let Some((_, list)) = entries[entry].values.get_mut(&key)
                && is_open(list)
            {
                let rest = line.trim();
                list.push_str(rest.strip_prefix(prefix).unwrap_or(rest).trim());
            }
            continue;
        };
        wrapped = None;
        // A paste may begin just below its `fi_info:` line.
        if word == "fi_info" || word == "caps" && entries.is_empty() {
            if entries.len() == MAX_ENTRIES {
                return Err(source.error(
                    offset..offset,
                    format!("there are more than {MAX_ENTRIES} entries"),
                ));
            }
            streams.insert(
                prefix,
                Stream {
                    entry: entries.len(),
                    section: "fi_info",
                },
            );
            entries.push(Entry {
                source,
                start: offset,
                values: BTreeMap::new(),
            });
        }
        let Some(stream) = streams.get_mut(prefix) else {
            continue;
        };
        if SECTIONS.contains(&word) {
            stream.section = word;
        } else {
            let key = (stream.section, word);
            let at = offset + line.trim_end().len() - value.len();
            entries[stream.entry]
                .values
                .entry(key)
                .or_insert((at, value.to_owned()));
            wrapped = Some((stream.entry, key, prefix));
        }
    }
    // A line such as `fi_info: command not found` starts an entry that stays empty.
    entries.retain(|entry| !entry.values.is_empty());
    Ok(entries)
}

/// A line's prefix, key and value, if it has a key that matters.
fn split(line: &str) -> Option<(&str, &'static str, &str)> {
    line.match_indices(':').take(8).find_map(|(colon, _)| {
        let before =
            line[..colon].trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let word = &line[before.len()..colon];
        let mut known = SECTIONS.iter().chain(KEYS);
        let key = known.find(|key| key.eq_ignore_ascii_case(word))?;
        Some((before.trim(), *key, line[colon + 1..].trim()))
    })
}
