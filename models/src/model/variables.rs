//! Environment variables: those that libfabric has, and what a model makes of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use muslin_text::{closest, printable, suggestion};
use muslin_transport::{Blame, Finding};
use serde::Deserialize;

use super::Model;
use crate::files::data;
use crate::files::error::ModelError;
use crate::files::parameters::{Given, Parameter};
use crate::files::source::Source;
use crate::files::units::Number;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Known {
    library: Vec<String>,
    common: Vec<String>,
    outside: Vec<String>,
    providers: BTreeMap<String, Vec<String>>,
}

static KNOWN: LazyLock<Known> = LazyLock::new(|| {
    let file = &data::VARIABLES[0];
    let known = Source::new(file.text, file.name).parse();
    known.expect("the built-in list of variables is valid")
});

fn prefix_of(provider: &str) -> String {
    format!("FI_{}_", provider.to_ascii_uppercase())
}

/// The variables that these providers define.
fn of_providers<'a>(providers: impl Iterator<Item = &'a str>) -> impl Iterator<Item = String> {
    providers.flat_map(|provider| {
        let ends = KNOWN.providers.get(provider).into_iter().flatten();
        ends.map(move |end| prefix_of(provider) + end)
    })
}

/// Every variable that changes how some provider works.
fn tunables() -> impl Iterator<Item = String> {
    let shared = KNOWN.common.iter().chain(&KNOWN.outside).cloned();
    of_providers(KNOWN.providers.keys().map(String::as_str)).chain(shared)
}

/// Whether a replay file may hold a variable. Such a file may come from anyone and go to anyone, so
/// it holds no path, interface, address or credential.
pub fn is_storable(name: &str, value: &str, model: &Model) -> bool {
    const PRIVATE: [&str; 7] = ["IFACE", "FILE", "ADDR", "URL", "TOKEN", "UUID", "CONFIG"];
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-, ".contains(c);
    let is_declared = name.starts_with("FI_") && model.honours(name);
    (is_declared || tunables().any(|it| it == name))
        && !KNOWN.library.iter().any(|it| it == name)
        && !PRIVATE.iter().any(|word| name.contains(word))
        && value.chars().all(is_plain)
}

/// Fails unless some real provider reads this variable.
pub fn check_real(name: &str) -> Result<(), ModelError> {
    let known: Vec<_> = tunables().collect();
    if known.iter().any(|it| it == name) {
        return Ok(());
    }
    let near = suggestion(name, known.iter().map(String::as_str));
    let name = printable(name);
    Err(ModelError::new(format!(
        "`{name}` is no variable of a provider's{near}"
    )))
}

/// A variable's text as libfabric reads it, and whether that leaves some of the text unread.
fn read_as_libfabric(parameter: &Parameter, text: &str) -> Result<(Given, bool), String> {
    let word = text.trim().to_ascii_lowercase();
    let value = match (&parameter.default, word.as_str()) {
        (Given::Word(_), _) => Given::Word(word),
        (Given::Switch(_), "1" | "true" | "yes" | "on") => Given::Switch(true),
        (Given::Switch(_), "0" | "false" | "no" | "off") => Given::Switch(false),
        (Given::Switch(_), _) => {
            return Err("it takes 1, true, yes or on, or their opposites".into());
        }
        (Given::Number(_), _) => {
            let (number, rest) = strtol(&word);
            return Ok((Given::Number(Number(number)), !rest.is_empty()));
        }
    };
    parameter.number_of(&value).map(|_| (value, false))
}

/// C's function of that name with base 0, for a result that is then taken as unsigned.
fn strtol(text: &str) -> (u64, &str) {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (radix, digits) = match unsigned.strip_prefix("0x") {
        Some(hex) => (16, hex),
        None => (if unsigned.starts_with('0') { 8 } else { 10 }, unsigned),
    };
    let (digits, rest) = digits.split_at(
        digits
            .find(|c: char| !c.is_digit(radix))
            .unwrap_or(digits.len()),
    );
    let too_long = if digits.is_empty() { 0 } else { i64::MAX };
    let number = i64::from_str_radix(digits, radix).unwrap_or(too_long);
    (
        (if text.starts_with('-') {
            -number
        } else {
            number
        }) as u64,
        rest,
    )
}

impl Model {
    /// The same model with a value for one of its provider's environment variables, such as
    /// `FI_CXI_RX_MATCH_MODE`, or for one of its parameters.
    pub fn set(&self, name: &str, value: &str) -> Result<Self, ModelError> {
        let cannot = |why: String| {
            let (name, value) = (printable(name), printable(value));
            ModelError::new(format!("`{name}` cannot be {value}: {why}"))
        };
        let Some((own_name, parameter)) = self.parameters_called(name).next() else {
            return Err(ModelError::new(self.explain_unknown(name)));
        };
        let given = match own_name == name {
            true => value.trim().parse().map_err(cannot)?,
            false => match read_as_libfabric(parameter, value).map_err(cannot)? {
                (given, false) => given,
                (given, true) => {
                    return Err(cannot(format!(
                        "libfabric reads that as {given}; write the number in full"
                    )));
                }
            },
        };
        parameter.number_of(&given).map_err(cannot)?;
        self.with_value(name, &given)
            .map_err(|why| cannot(why.to_string()))
    }

    fn parameters_called(&self, name: &str) -> impl Iterator<Item = (&String, &Parameter)> {
        let all = self.definition().all_parameters();
        all.filter(move |(own, it)| *own == name || it.variables().any(|it| it == name))
    }

    fn with_value(&self, name: &str, value: &Given) -> Result<Self, ModelError> {
        self.changed(|definition| {
            let meant = self.parameters_called(name);
            (definition.values).extend(meant.map(|(name, _)| (name.clone(), value.clone())));
            Ok(())
        })
    }

    /// The variables that its real provider heeds.
    fn real_variables(&self) -> BTreeSet<String> {
        of_providers(self.provider().split(';'))
            .chain(KNOWN.common.iter().cloned())
            .collect()
    }

    fn explain_unknown(&self, name: &str) -> String {
        let (own, real) = (self.variables(), self.real_variables());
        let (model, shown) = (self.name(), printable(name));
        if real.contains(name) {
            return format!(
                "model `{model}` does not honour {shown}; `muslin models variables {model}` lists what it does"
            );
        }
        let names: BTreeSet<_> = self
            .definition()
            .all_parameters()
            .map(|it| it.0.as_str())
            .collect();
        let candidates = names.iter().copied().chain(own.keys().copied());
        let help = match suggestion(name, candidates.chain(real.iter().map(String::as_str))) {
            near if !near.is_empty() => near,
            _ if names.is_empty() => "; it has none".into(),
            _ => format!("; `muslin models variables {model}` lists what it has"),
        };
        format!("model `{model}` has no variable or parameter `{shown}`{help}")
    }
}

#[doc(hidden)]
impl Model {
    /// The variables that it honours, each with its parameter.
    pub fn variables(&self) -> BTreeMap<&str, &Parameter> {
        let all = self.definition().all_parameters();
        all.flat_map(|(_, it)| it.variables().map(move |name| (name, it)))
            .collect()
    }

    pub fn honours(&self, variable: &str) -> bool {
        self.variables().contains_key(variable)
    }

    /// The variable behind a key of its offers, such as `tx_size`.
    pub fn variable_behind(&self, key: &str) -> Option<&str> {
        let definition = self.definition();
        let is_used = |name: &str| {
            definition
                .offers
                .iter()
                .any(|it| it.formulas.uses(Some(key), name))
        };
        let mut used = definition.parameters.0.iter().filter(|it| is_used(it.0));
        used.find_map(|(_, it)| it.variable.as_deref())
    }

    /// The model as its provider would be in this environment, with a finding for each variable that
    /// does not do what its user meant.
    pub fn in_environment<'a>(
        &self,
        variables: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> (Self, Vec<Finding>) {
        let (mut model, mut findings) = (self.clone(), Vec::new());
        for (name, text) in variables {
            let setting = format!("{}={}", printable(name), printable(text));
            let message = match self
                .variables()
                .get(name)
                .map(|it| read_as_libfabric(it, text))
            {
                Some(Ok((value, is_cut))) => match model.with_value(name, &value) {
                    Ok(changed) => {
                        model = changed;
                        is_cut.then(|| format!("libfabric reads {setting} as {value}, and so does the model. Write the number in full."))
                    }
                    Err(why) => Some(format!(
                        "The model cannot work with {setting}, and ignores it: {why}."
                    )),
                },
                Some(Err(why)) => Some(format!(
                    "{setting} has no effect, here or on the real provider: {why}."
                )),
                None => self.doubt_variable(name),
            };
            findings.extend(message.map(|it| Finding::new("variable", Blame::Unspecified, it)));
        }
        (model, findings)
    }

    /// What to say of a variable that the model does not honour, unless it is for somebody else.
    fn doubt_variable(&self, name: &str) -> Option<String> {
        let real = self.real_variables();
        if real.contains(name) {
            // The value may be a credential, and a report gets passed around.
            let name = printable(name);
            return Some(format!(
                "{name} is set, and the model does not honour it. The real provider may behave otherwise."
            ));
        }
        let has_prefix = |provider: &str| name.starts_with(&prefix_of(provider));
        let is_meant = self.provider().split(';').any(has_prefix);
        let is_known = KNOWN
            .library
            .iter()
            .chain(&KNOWN.outside)
            .any(|it| it == name);
        let is_for_another = !is_meant && KNOWN.providers.keys().any(|it| has_prefix(it));
        if is_known || is_for_another || !name.starts_with("FI_") {
            return None;
        }
        let own = self.variables();
        let known = real.iter().chain(&KNOWN.library).map(String::as_str);
        let unknown = format!(
            "libfabric {} has no variable {}, and ignores it.",
            self.version(),
            printable(name)
        );
        match closest(name, known.chain(own.keys().copied())) {
            Some(near) => Some(format!("{unknown} Did you mean {near}?")),
            None => is_meant.then_some(unknown),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_as_c_reads_them() {
        let read = [
            "131072",
            "0x20",
            "010",
            "128k",
            "-1",
            "many",
            "99999999999999999999",
        ]
        .map(strtol);
        let most = i64::MAX as u64;
        let expected = [
            (131072, ""),
            (32, ""),
            (8, ""),
            (128, "k"),
            (u64::MAX, ""),
            (0, "many"),
            (most, ""),
        ];
        assert_eq!(read, expected);
    }
}
