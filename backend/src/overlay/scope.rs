//! Which rules can be laid over a provider that is seen only from outside.

use muslin_models::rules::{Call, Clause, Fact, Hold, Point, Queue, Rule, Then, Value};

/// Says why a rule needs the simulator.
pub(crate) fn check(rule: &Rule) -> Result<(), String> {
    rule.check()?;
    if !rule.lax.is_empty() {
        return Err("it changes how hints are matched".into());
    }
    rule.clauses().try_for_each(|clause| {
        let point = clause.point()?;
        match point {
            Point::Post | Point::Entry => {}
            Point::Read if clause.then.edit.is_some() => {}
            Point::Read => return Err("it changes what reading a CQ does".into()),
            Point::Arrival => return Err("it acts where a message arrives".into()),
            Point::Open => return Err("it changes an endpoint's inner settings".into()),
            Point::Call | Point::Getinfo => return Err("it acts on a set-up call".into()),
        }
        if let Some(effect) = inner_effect(&clause.then, point) {
            return Err(format!("its effect `{effect}` happens inside the provider"));
        }
        match inner_condition(&clause) {
            Some(word) => Err(format!("only the provider knows its condition `{word}`")),
            None => Ok(()),
        }
    })
}

fn inner_effect(then: &Then, point: Point) -> Option<&'static str> {
    let is_timed = matches!(then.hold, Some(Hold::For(_)));
    let edit = then.edit.clone().unwrap_or_default();
    let effects = [
        (
            "posted",
            [edit.len, edit.tag].contains(&Some(Value::Posted)),
        ),
        ("queue = both", edit.queue == Some(Queue::Both)),
        ("ignore", edit.ignore.is_some()),
        ("source", edit.source.is_some() && point == Point::Post),
        ("count_as", then.count_as.is_some()),
        ("die", then.die.is_some()),
        ("kill", then.kill.is_some()),
        (
            "hold",
            is_timed && point == Point::Post || then.hold.is_some() && point == Point::Read,
        ),
        ("refuse", then.refuse.is_some() && point == Point::Read),
        ("signal", then.signal.is_some()),
        ("count", then.count.is_some()),
        ("payload", then.payload.is_some()),
        ("complete", then.complete.is_some()),
        ("protocol", then.protocol.is_some()),
        ("exclusive", then.exclusive.is_some()),
        ("unchecked", then.unchecked.is_some()),
    ];
    effects
        .into_iter()
        .find_map(|(word, is_used)| is_used.then_some(word))
}

fn inner_condition(Clause { when, .. }: &Clause) -> Option<String> {
    use Fact::*;
    const VISIBLE: [Fact; 18] = [
        Rdm,
        Msg,
        Dgram,
        AutoProgress,
        CqDataSize,
        TxCq,
        RxCq,
        Enabled,
        Inject,
        Selective,
        Counted,
        Oversize,
        Own,
        SameHost,
        SameProcess,
        Truncated,
        Short,
        Target,
    ];
    // The entries that a layer sees are never silent ones.
    let barred = when.is_not.iter().filter(|fact| **fact != Silent);
    if let Some(fact) = when
        .is
        .iter()
        .chain(barred)
        .find(|fact| !VISIBLE.contains(fact))
    {
        return serde_json::to_value(fact).ok()?.as_str().map(str::to_owned);
    }
    let conditions = [
        ("op = connect", when.op.contains(&Call::Connect)),
        (
            "peer_caps",
            when.peer_caps.is_some() || when.peer_caps_lack.is_some(),
        ),
        ("cq_fill", when.cq_fill.is_some()),
        ("unexpected", when.unexpected.is_some()),
        ("outstanding", when.outstanding.is_some()),
    ];
    conditions
        .into_iter()
        .find_map(|(word, is_used)| is_used.then(|| word.to_owned()))
}
