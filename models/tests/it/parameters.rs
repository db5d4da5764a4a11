//! Parameters: declaring them, their formulas, and changing their values.

use muslin_models::Model;
use muslin_models::rules::Rule;
use muslin_transport::{Caps, Hints};

use crate::{assert_holds, assert_mistakes, model};

const MINE: &str = "extends = 'ideal'
[parameters]
depth = { default = 8, variable = 'FI_MINE_DEPTH', summary = 'How deep.' }
[[offer]]
tx_size = '${depth * 2}'
[[rule]]
name = 'mine'
advice = 'Look in ${HOME}.'
parameters.limit = { default = '1K' }
set.tx_limit = '${depth - 1}'
also = [{ when = { op = 'send', size = '${depth}..=${limit}' }, then.hold = '${depth}us' }]
";

fn rule<'a>(model: &'a Model, name: &str) -> &'a Rule {
    model.rules().iter().find(|rule| rule.name == name).unwrap()
}

/// Each number of `MINE` that comes from a formula.
fn numbers(model: &Model) -> String {
    let info = model.get_info(&Hints::new(Caps::MSG)).unwrap();
    let clause = &rule(model, "mine").also[0];
    let limit = model.compiled().settings().tx_limit;
    let (size, hold) = (clause.when.size.unwrap(), clause.then.hold.unwrap());
    format!("{} {limit} {size} {hold}", info.tx_size)
}

#[test]
fn a_value_reaches_offers_settings_ranges_and_times() {
    let mine = model(MINE).unwrap();
    assert_eq!(numbers(&mine), "16 7 8..=1K 8us");
    let deeper = mine.set("FI_MINE_DEPTH", "100").unwrap();
    assert_eq!(numbers(&deeper), "200 99 100..=1K 100us");
    assert_eq!(mine.set("depth", "100").as_ref(), Ok(&deeper));
    let wider = deeper.set("limit", "2M").unwrap();
    assert_eq!(numbers(&wider), "200 99 100..=2M 100us");
    assert_eq!(
        rule(&wider, "mine").advice.as_deref(),
        Some("Look in ${HOME}.")
    );
}

#[test]
fn a_written_model_keeps_its_formulas_and_values() {
    let changed = model(MINE).unwrap().set("limit", "2K").unwrap();
    let copy = model(&changed.to_toml()).unwrap();
    assert_eq!(copy, changed);
    assert_eq!(numbers(&copy.set("depth", "3").unwrap()), "6 2 3..=2K 3us");
}

#[test]
fn a_value_applies_to_every_rule_that_declares_its_parameter() {
    let sizes = |model: &Model| {
        [
            "rxm-rendezvous-above-128k",
            "copied-data-needs-no-descriptor",
        ]
        .map(|name| {
            rule(model, name)
                .when
                .as_ref()
                .unwrap()
                .size
                .unwrap()
                .to_string()
        })
    };
    let verbs = Model::named("verbs-rxm-1.17").unwrap();
    assert_eq!(sizes(&verbs), [">128K", "<=128K"]);
    let extended = model("extends = 'verbs-rxm-1.17'\n[values]\nsar_limit = '1M'").unwrap();
    assert_eq!(sizes(&extended), [">1M", "<=1M"]);
    let small = verbs.set("FI_OFI_RXM_SAR_LIMIT", "1").unwrap();
    assert_eq!(sizes(&small), [">16K", "<=16K"]);

    let name = "copied-data-needs-no-descriptor";
    let added_later = extended.without(name).unwrap().with(name).unwrap();
    assert_eq!(sizes(&added_later), [">1M", "<=1M"]);
    let neither = added_later
        .without(name)
        .unwrap()
        .without("rxm-rendezvous-above-128k")
        .unwrap();
    assert_eq!(model(&neither.to_toml()), Ok(neither));
}

#[test]
fn a_number_in_an_offer_replaces_the_formula_of_its_base() {
    let fixed =
        model("extends = 'shm-2.6'\n[[offer]]\ntx_size = 5\n[values]\ntx_size = 9\nrx_size = 7");
    let info = fixed.unwrap().get_info(&Hints::new(Caps::MSG)).unwrap();
    assert_eq!((info.tx_size, info.rx_size), (5, 7));
}

#[test]
fn formulas_add_subtract_multiply_and_bound() {
    for (formula, expected) in [
        ("2 + 3 * a - 1", 31),
        ("1 - a + 1K - 5", 1010),
        ("min(a * a, 0x20 + 1)", 33),
        (" max( a , 3 ) ", 10),
        ("(a + 5) / 4 * min(2, max(1, a))", 6),
        ("1 + (a >= 10 && a != 3) + (a < 10 || 0)", 2),
    ] {
        let text = format!("parameters.a.default = 10\n[[offer]]\ntx_size = '${{{formula}}}'");
        assert_eq!(
            model(&text).unwrap().offers()[0].tx_size.0,
            expected,
            "{formula}"
        );
    }
}

#[test]
fn a_value_that_cannot_be_used_says_why() {
    let mine = model(MINE).unwrap();
    for (name, value, words) in [
        (
            "FI_MINE_DPTH",
            "1",
            "model `mine` has no variable or parameter `FI_MINE_DPTH`; did you mean `FI_MINE_DEPTH`?",
        ),
        ("other", "1", "`muslin models variables mine` lists"),
        (
            "depth",
            "many",
            "`depth` cannot be many: `many` is not a number",
        ),
        (
            "depth",
            "0",
            "`depth` cannot be 0: `tx_size` must be at least 1",
        ),
        ("limit", "2", "no number is in the range `8..=2`"),
        (
            "depth",
            "0xffffffffffffffff",
            "in `${depth * 2}`: the result does not fit",
        ),
    ] {
        assert_holds(mine.set(name, value).unwrap_err(), &[words]);
    }
    let ideal = Model::named("ideal").unwrap();
    assert_holds(ideal.set("x", "1").unwrap_err(), &["it has none"]);
}

#[test]
fn a_mistake_in_a_parameter_is_pointed_at() {
    let using = |formula| format!("parameters.depth.default = 1\n[[offer]]\ntx_size = '{formula}'");
    assert_mistakes(&[
        (
            &using("${dept}"),
            (4, 11),
            "unknown parameter `dept`; did you mean `depth`?",
        ),
        (&using("${depth"), (4, 11), "has no `}`"),
        (&using("${depth % 2}"), (4, 11), "joined by +, -, *, /"),
        (&using("${}"), (4, 11), "joined by +, -, *, /"),
        (
            &using("${depth - 2}"),
            (4, 11),
            "the result, -1, is out of range",
        ),
        ("[parameters]\nDepth.default = 1", (2, 1), "not `Depth`"),
        (
            "[parameters]\na = { default = 1, variable = 'x y' }",
            (2, 1),
            "not `x y`",
        ),
        (
            "[parameters]\na = { summary = '' }",
            (3, 5),
            "missing key `default`",
        ),
        ("[values]\ndepth = 1", (3, 9), "unknown parameter `depth`"),
    ]);
    for (rest, words) in [
        (
            "[values]\nrx_size = 0",
            "mine.toml:3:11: with these `values`, `rx_size` must be at least 1",
        ),
        (
            "[parameters]\nrx_size.default = 1",
            "mine.toml:2:1: the base already has a parameter `rx_size`",
        ),
    ] {
        assert_holds(
            model(&format!("extends = 'shm'\n{rest}")).unwrap_err(),
            &[words],
        );
    }
}
