//! Formulas: whole numbers and parameters, joined by arithmetic, comparisons, `min` and `max`.

use std::collections::BTreeMap;

use super::units::Number;

/// How deep brackets may be nested.
const MAX_DEPTH: usize = 16;
/// The operators, from those that bind least. A longer one comes before its prefix.
const LEVELS: [&[&str]; 5] = [
    &["||"],
    &["&&"],
    &["==", "!=", "<=", ">=", "<", ">"],
    &["+", "-"],
    &["*", "/"],
];
const SYNTAX: &str = "expected numbers and parameters joined by +, -, *, /, comparisons, && or ||, or min(A, B) or max(A, B) of those";

/// A parameter, as a formula sees it.
pub struct Binding<'a> {
    pub value: u64,
    /// Whether a value replaces its default.
    pub is_given: bool,
    /// The words that it may be compared with.
    pub words: &'a BTreeMap<String, Number>,
}

/// `look_up` finds a parameter. A comparison gives 1 or 0.
pub fn evaluate<'a>(
    text: &str,
    look_up: impl Fn(&str) -> Result<Binding<'a>, String>,
) -> Result<u64, String> {
    let mut reader = Reader {
        rest: text,
        look_up,
        words: None,
        depth: 0,
    };
    let result = reader.joined(0)?;
    if !reader.rest.trim().is_empty() {
        return Err(SYNTAX.into());
    }
    result.try_into().map_err(|_| match result {
        ..0 => format!("the result, {result}, is out of range"),
        _ => too_large(),
    })
}

/// The words in a formula that may name parameters.
pub fn names_in(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c| !is_in_word(c)).filter(|it| !it.is_empty())
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn too_large() -> String {
    "the result does not fit in 64 bits".into()
}

struct Reader<'t, 'a, F> {
    rest: &'t str,
    look_up: F,
    /// The words of the last parameter.
    words: Option<&'a BTreeMap<String, Number>>,
    depth: usize,
}

impl<'t, 'a, F: Fn(&str) -> Result<Binding<'a>, String>> Reader<'t, 'a, F> {
    fn take(&mut self, token: &str) -> bool {
        let rest = self.rest.trim_start().strip_prefix(token);
        rest.map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<(), String> {
        self.take(token).then_some(()).ok_or_else(|| SYNTAX.into())
    }

    fn joined(&mut self, level: usize) -> Result<i128, String> {
        let Some(operators) = LEVELS.get(level) else {
            return self.operand();
        };
        let mut left = self.joined(level + 1)?;
        while let Some(operator) = operators.iter().find(|it| self.take(it)) {
            let right = self.joined(level + 1)?;
            left = match *operator {
                "||" => (left != 0 || right != 0).into(),
                "&&" => (left != 0 && right != 0).into(),
                "==" => (left == right).into(),
                "!=" => (left != right).into(),
                "<=" => (left <= right).into(),
                ">=" => (left >= right).into(),
                "<" => (left < right).into(),
                ">" => (left > right).into(),
                "+" => left.checked_add(right).ok_or_else(too_large)?,
                "-" => left.checked_sub(right).ok_or_else(too_large)?,
                "*" => left.checked_mul(right).ok_or_else(too_large)?,
                _ => left.checked_div(right).ok_or("it divides by 0")?,
            };
        }
        Ok(left)
    }

    /// What stands in brackets, up to the `,` or `)` that must follow it.
    fn inner(&mut self, end: &str) -> Result<i128, String> {
        if self.depth == MAX_DEPTH {
            return Err(format!("brackets go more than {MAX_DEPTH} deep"));
        }
        self.depth += 1;
        let value = self.joined(0)?;
        self.depth -= 1;
        self.expect(end).map(|()| value)
    }

    fn word(&mut self) -> &'t str {
        let text = self.rest.trim_start();
        let (word, rest) = text.split_at(text.find(|c| !is_in_word(c)).unwrap_or(text.len()));
        self.rest = rest;
        word
    }

    fn operand(&mut self) -> Result<i128, String> {
        if self.take("(") {
            return self.inner(")");
        }
        let word = self.word();
        match word {
            "given" if self.take("(") => {
                let name = self.word();
                let is_given = (self.look_up)(name)?.is_given;
                self.expect(")").map(|()| is_given.into())
            }
            "" => Err(SYNTAX.into()),
            "min" if self.take("(") => Ok(self.inner(",")?.min(self.inner(")")?)),
            "max" if self.take("(") => Ok(self.inner(",")?.max(self.inner(")")?)),
            _ if word.starts_with(|c: char| c.is_ascii_digit()) => {
                word.parse().map(|Number(value)| value.into())
            }
            _ => match self.words.and_then(|words| words.get(word)) {
                Some(number) => Ok(number.0.into()),
                None => {
                    let Binding { value, words, .. } = (self.look_up)(word)?;
                    self.words = Some(words);
                    Ok(value.into())
                }
            },
        }
    }
}
