//! The part of the rule language that the overlay supports. Any word not listed here is refused.

use muslin_models::rules::{Call, Clause, Fact, Hold, Point, Queue, Rule, Then, When};
use serde::Serialize;
use serde_json::Value;

const POST_EFFECTS: &str = "refuse fail drop cut edit extra hold";
const ENTRY_EFFECTS: &str = "drop edit extra hold hold_per";
const POST_FIELDS: &str = "flags flags_add flags_remove tag data";
const ENTRY_FIELDS: &str =
    "status context flags flags_add flags_remove len olen buf data tag source queue";
const CONDITIONS: &str = "op is is_not flags flags_lack caps caps_lack mr_mode mr_mode_lack order \
    op_flags rx_op_flags_lack api_below size segments remote_segments tag_bits data_bits datatype atomic_op status \
    rank peer_rank after before nth every counted_from chance";
#[rustfmt::skip]
const FACTS: &[Fact] = {
    use Fact::*;
    &[
        Rdm, Msg, Dgram, AutoProgress, CqDataSize, TxCq, RxCq, Enabled, Inject, Selective, Counted,
        Oversize, Own, SameHost, SameProcess, Truncated, Short, Target,
    ]
};

/// Fails with the reason if a rule needs the simulator.
pub(crate) fn check(rule: &Rule) -> Result<(), String> {
    rule.check()?;
    if !rule.lax.is_empty() {
        return Err("it changes how hints are matched".into());
    }
    rule.clauses().try_for_each(|clause| check_clause(&clause))
}

fn check_clause(clause: &Clause) -> Result<(), String> {
    let point = clause.point()?;
    let (effects, fields) = match point {
        Point::Post => (POST_EFFECTS, POST_FIELDS),
        Point::Entry => (ENTRY_EFFECTS, ENTRY_FIELDS),
        Point::Read if clause.then.edit.is_some() => ("drop edit extra", ENTRY_FIELDS),
        Point::Read => return Err("it changes what reading a CQ does".into()),
        Point::Arrival => return Err("it acts where a message arrives".into()),
        Point::Open => return Err("it changes an endpoint's inner settings".into()),
        Point::Call | Point::Getinfo => return Err("it acts on a set-up call".into()),
    };
    if let Some(effect) = unsupported_effect(&clause.then, point, effects, fields) {
        return Err(format!("its effect `{effect}` happens inside the provider"));
    }
    match unsupported_condition(&clause.when) {
        Some(word) => Err(format!("only the provider knows its condition `{word}`")),
        None => Ok(()),
    }
}

fn unsupported_effect(then: &Then, point: Point, effects: &str, fields: &str) -> Option<String> {
    let edit = then.edit.clone().unwrap_or_default();
    if point == Point::Post && then.hold.is_some_and(|hold| hold != Hold::Forever) {
        Some("hold".into())
    } else if edit.queue == Some(Queue::Both) {
        Some("queue = both".into())
    } else {
        unlisted_key(then, effects).or_else(|| unlisted_key(&edit, fields))
    }
}

fn unsupported_condition(when: &When) -> Option<String> {
    // `is_not = "silent"` always holds here, since a layer sees only the entries that were written.
    let barred = when.is_not.iter().filter(|fact| **fact != Fact::Silent);
    if let Some(fact) = when
        .is
        .iter()
        .chain(barred)
        .find(|fact| !FACTS.contains(fact))
    {
        json(fact).as_str().map(str::to_owned)
    } else if when.op.contains(&Call::Connect) {
        Some("op = connect".into())
    } else {
        unlisted_key(when, CONDITIONS)
    }
}

/// The first key that `table` sets and that is not among the words of `allowed`.
fn unlisted_key<T: Default + Serialize>(table: &T, allowed: &str) -> Option<String> {
    let (table, defaults) = (json(table), json(&T::default()));
    let is_allowed = |key: &str| allowed.split(' ').any(|word| word == key);
    let mut keys = table.as_object()?.keys();
    keys.find(|key| table[key] != defaults[key] && !is_allowed(key))
        .cloned()
}

fn json(value: &impl Serialize) -> Value {
    serde_json::to_value(value).expect("rules are plain data")
}
