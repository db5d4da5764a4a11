//! Starts a device from the text of `ibv_devinfo -v`.

use std::fmt::Write as _;

use muslin_text::{counted, input, paragraph, printable, suggestion};

use super::{Device, Limits, MOST_ADAPTERS};
use crate::files::error::ModelError;
use crate::files::source::Source;
use crate::files::units::Number;

const AMAZON: u64 = 0x1d0f;
/// The limits that are on the send side in `ibv_devinfo`, and stand for these too.
const ALSO: [(&str, &str); 2] = [("max_recv_wr", "max_qp_wr"), ("max_recv_sge", "max_sge")];

/// A new device file.
pub struct Imported {
    pub text: String,
    pub device: Device,
    /// What was chosen and what was left out. The text has these as comments.
    pub notes: Vec<String>,
}

/// One `key: value` line, and where its value starts.
struct Line<'a> {
    key: &'a str,
    value: &'a str,
    offset: usize,
}

/// One adapter's lines, of which the first is its `hca_id`.
struct Adapter<'a> {
    source: &'a Source<'a>,
    lines: &'a [Line<'a>],
}

fn lines(text: &str) -> Vec<Line<'_>> {
    let mut end = 0;
    let line = |line| {
        end += str::len(line);
        let (before, value) = str::rsplit_once(line, ":\t")
            .or(line.rsplit_once(": "))
            .or(line.rsplit_once(':'))?;
        // A log may have put a rank or a time before the key.
        let key = before
            .rsplit(|it: char| !it.is_ascii_alphanumeric() && it != '_')
            .next()?;
        Some(Line {
            key,
            value: value.trim(),
            offset: end - value.trim_start().len(),
        })
    };
    text.split_inclusive('\n').filter_map(line).collect()
}

/// Whether a text is from `ibv_devinfo`.
pub fn is_devinfo(text: &str) -> bool {
    lines(&input::normalize_output(text))
        .iter()
        .any(|it| it.key == "hca_id")
}

impl Adapter<'_> {
    fn name(&self) -> &str {
        self.lines[0].value
    }

    /// Of a key that each port has, the first active port's.
    fn line(&self, key: &str) -> Option<&Line<'_>> {
        let active = self
            .lines
            .iter()
            .position(|it| it.key == "state" && it.value.starts_with("PORT_ACTIVE"));
        self.lines[active.unwrap_or(0)..]
            .iter()
            .chain(self.lines)
            .find(|it| it.key == key)
    }

    fn text(&self, key: &str) -> &str {
        self.line(key).map_or("", |it| it.value)
    }

    /// The number that a value starts with, or with `is_code` the one in its brackets.
    fn number(&self, key: &str, is_code: bool) -> Result<Option<u64>, ModelError> {
        let parse = |it: &Line| {
            let word = if is_code {
                it.value.rsplit('(').next()
            } else {
                it.value.split(' ').next()
            };
            let number = word
                .unwrap_or_default()
                .trim_end_matches(')')
                .parse::<Number>();
            number.map(|it| it.0).map_err(|_| {
                self.source
                    .error(it.offset..it.offset, format!("`{key}` is not a number"))
            })
        };
        self.line(key).map(parse).transpose()
    }

    fn is_active(&self) -> bool {
        self.text("state").starts_with("PORT_ACTIVE")
    }

    fn base(&self) -> Result<&'static str, ModelError> {
        let refuse = |why: &str| {
            Err(self.source.error(
                self.lines[0].offset..0,
                format!("`{}` {why}", printable(self.name())),
            ))
        };
        match self.text("link_layer") {
            _ if self.line("max_qp").is_none() => {
                refuse("has no limits; run ibv_devinfo with -v, and save all that it prints")
            }
            _ if self.number("vendor_id", false)? == Some(AMAZON) => Ok("efa"),
            _ if self.text("transport").starts_with("iWARP") => {
                refuse("is an iWARP adapter, which is not simulated")
            }
            "Ethernet" => Ok("roce"),
            "InfiniBand" => Ok("ib"),
            _ => refuse(
                "has no port whose link_layer is Ethernet or InfiniBand; is the text cut short?",
            ),
        }
    }

    fn identity(&self, base: &str) -> Result<String, ModelError> {
        let stem = self.name().trim_end_matches(|it: char| it.is_ascii_digit());
        let stem: String = stem
            .chars()
            .filter(|it| it.is_ascii_alphanumeric() || "_-".contains(*it))
            .take(32)
            .collect();
        let mut table = format!(
            "\n[adapter]\nname = \"{}\"\n",
            if stem.is_empty() { base } else { &stem }
        );
        let firmware: String = self
            .text("fw_ver")
            .chars()
            .filter(char::is_ascii_graphic)
            .take(63)
            .collect();
        let _ = writeln!(table, "firmware = {}", toml::Value::from(firmware));
        // Given a real vendor's ids, programs use that vendor's own library. Only libefa is simulated.
        let ids = ["vendor_part_id", "hw_ver"]
            .into_iter()
            .filter(|_| base == "efa")
            .map(|it| (it, it, false));
        let port = [
            ("mtu", "active_mtu", false),
            ("active_width", "active_width", true),
            ("active_speed", "active_speed", true),
        ];
        for (key, theirs, is_code) in ids.chain(port) {
            if let Some(value) = self
                .number(theirs, is_code)?
                .filter(|it| !is_code || *it <= u8::MAX.into())
            {
                let _ = writeln!(table, "{key} = {value}");
            }
        }
        if base == "roce" && self.lines.iter().any(|it| it.value.ends_with("RoCE v1")) {
            table += "has_roce_v1 = true\n";
        }
        if base != "efa" && self.text("atomic_cap").starts_with("ATOMIC_NONE") {
            table += "operations = [\"send\", \"write\", \"read\"]\n";
        }
        Ok(table)
    }

    fn limits(&self, base: &str, notes: &mut Vec<String>) -> Result<String, ModelError> {
        let (mut table, mut limits) = ("\n[limits]\n".to_owned(), Limits::default());
        for (key, most) in limits
            .bounded()
            .map(|(key, _, most)| (key, most))
            .into_iter()
            .chain([("max_mr_size", u64::MAX)])
        {
            let theirs = ALSO
                .iter()
                .find(|it| it.0 == key && base != "efa")
                .map_or(key, |it| it.1);
            let Some(value) = self.number(theirs, false)? else {
                continue;
            };
            notes.extend((value > most).then(|| {
                format!("Its {key} of {value} is cut to {most}, the most that is simulated.")
            }));
            let _ = match i32::try_from(value.min(most)) {
                Ok(small) => writeln!(table, "{key} = {small}"),
                Err(_) => writeln!(table, "{key} = \"{:#x}\"", value.min(most)),
            };
        }
        Ok(table)
    }
}

/// Imports the adapter of this name, or else the first with an active port. `origin` names the text in errors.
pub fn import(text: &str, origin: &str, name: Option<&str>) -> Result<Imported, ModelError> {
    let text = input::normalize_output(text);
    let source = Source::new(&text, origin);
    let lines = lines(&source.text);
    let groups = lines
        .chunk_by(|_, next| next.key != "hca_id")
        .filter(|it| it[0].key == "hca_id");
    let adapters: Vec<_> = groups
        .map(|lines| Adapter {
            source: &source,
            lines,
        })
        .collect();
    let chosen = match name {
        Some(name) => adapters.iter().find(|it| it.name() == name),
        None => adapters
            .iter()
            .find(|it| it.is_active())
            .or(adapters.first()),
    };
    let chosen = chosen.ok_or_else(|| {
        let (name, known) = (name.unwrap_or_default(), adapters.iter().map(Adapter::name));
        ModelError::new(format!(
            "{origin} has no adapter `{}`{}",
            printable(name),
            suggestion(name, known)
        ))
    })?;
    let base = chosen.base()?;
    let is_alike = |it: &&Adapter| {
        ["vendor_id", "vendor_part_id", "link_layer", "state"]
            .iter()
            .all(|key| it.text(key) == chosen.text(key))
    };
    // A log of several hosts has the same names more than once.
    let alike: std::collections::BTreeSet<_> = adapters
        .iter()
        .filter(is_alike)
        .map(Adapter::name)
        .collect();
    let count = alike.len().min(MOST_ADAPTERS);
    let mut notes = vec![
        format!(
            "It is `{}`, and each host gets {} like it.",
            printable(chosen.name()),
            counted(count, "adapter", "adapters")
        ),
        format!(
            "Its rules, its timing and the limits that ibv_devinfo does not print are those of nic:{base}."
        ),
    ];
    let head = format!(
        "format = {}\nextends = \"nic:{base}\"\nsummary = \"Imported from ibv_devinfo -v.\"\ncount = {count}\n",
        super::FORMAT
    );
    let body = head + &chosen.identity(base)? + &chosen.limits(base, &mut notes)?;
    let comment = |note: &String| format!("# {}\n", paragraph("", note).replace('\n', "\n# "));
    let text = notes.iter().map(comment).collect::<String>() + &body;
    Ok(Imported {
        device: Device::from_toml(&text, "the imported device")?,
        text,
        notes,
    })
}
