//! Pools in files: how rules build them, and which are refused.

use muslin_models::Model;
use muslin_models::rules::{Held, Per, Pool, RuleId, Unit};
use muslin_transport::{Caps, Hints};

use crate::{assert_holds, assert_mistakes, model};

fn rules(bodies: &[&str]) -> String {
    let table = |(index, body)| format!("[[rule]]\nname = 'r{index}'\n{body}\n");
    bodies.iter().enumerate().map(table).collect()
}

fn with_rules(bodies: &[&str]) -> Model {
    model(&format!("extends = 'ideal'\n{}", rules(bodies))).unwrap()
}

fn pools(model: &Model) -> Vec<Pool> {
    let info = model.get_info(&Hints::new(Caps::MSG)).unwrap();
    model.compiled().narrowed_to(&info).settings().pools
}

const CREDITS: &str = "set.pools.credits = { size = 4, per = 'peer' }";

#[test]
fn later_rules_change_single_keys_for_the_endpoints_that_they_suit() {
    let changed = with_rules(&[
        CREDITS,
        "set.pools.credits.size = '1K'",
        "set.pools.credits.unit = 'bytes'",
        "when.is = 'dgram'\nthen.set.pools.credits.size = 1",
    ]);
    let [it] = &pools(&changed)[..] else {
        panic!("not one pool")
    };
    assert_eq!(
        (it.size, it.per, it.held, it.unit, it.rule),
        (
            1024,
            Per::Peer,
            Held::UntilComplete,
            Unit::Bytes,
            Some(RuleId(1))
        )
    );
    assert_eq!(model(&changed.to_toml()), Ok(changed));
    assert_eq!(
        pools(&with_rules(&[CREDITS, "set.pools.credits.size = 'none'"])),
        []
    );
}

#[test]
fn leaving_out_the_rule_that_defines_a_pool_lifts_its_limit() {
    let rest = with_rules(&[CREDITS, "set.pools.credits.unit = 'bytes'"])
        .without("r0")
        .unwrap();
    assert_eq!(pools(&rest), []);
    assert_eq!(model(&rest.to_toml()), Ok(rest));

    let taking = with_rules(&[CREDITS, "then.take.credits = true"]);
    assert_holds(
        taking.without("r0").unwrap_err(),
        &["in rule `r1`: no rule defines the pool `credits`"],
    );
}

#[test]
fn a_pool_that_can_never_work_is_pointed_at() {
    let many: String = (0..16)
        .map(|n| format!("set.pools.p{n}.size = 1\n"))
        .collect();
    for (body, words) in [
        (
            "set.pools.credit.held = 'until-matched'",
            "no rule gives the pool `credit` a `size`; did you mean `credits`?",
        ),
        (
            "then.take.credit = true",
            "no rule defines the pool `credit`; did you mean `credits`?",
        ),
        (
            "when.empty = 'credit'\nthen.die = 'abort'",
            "no rule defines the pool `credit`",
        ),
        (
            "when.op = 'recv'\nthen.take.credits = true",
            "is for none of the clause's `op`",
        ),
        (
            "when = { empty = 'credits', status = 'error' }\nthen.die = 'abort'",
            "no common point",
        ),
        (
            "set.pools.other = { size = 1, op = 'recv', per = 'target' }",
            "is for receives",
        ),
        (
            "set.pools.other = { size = 1, op = 'recv', held = 'until-matched' }",
            "is for receives",
        ),
        (
            "set.pools.other = { size = 1, op = 'recv', when_empty = 'complete-late' }",
            "is for receives",
        ),
        (
            "set.pools.other = { size = 1, op = 'read', held = 'while-unexpected' }",
            "waits for a receive",
        ),
        (
            "set.pools.other = { size = 1, op = 'register' }",
            "not a post",
        ),
        (
            "set.pools.other = { size = 1, op = 'enable' }",
            "is for endpoints or regions",
        ),
        (
            "set.pools.other = { size = 1, per = 'host', held = 'until-progress' }",
            "is held until progress",
        ),
        (
            "set.pools.other = { size = 1, shares = 0 }",
            "from 1 to 256 `shares`",
        ),
        ("set.pools.'two words'.size = 1", "must be one word"),
        (&many, "at most 16 pools"),
    ] {
        assert_mistakes(&[(&rules(&[CREDITS, body]), (5, 1), words)]);
    }
}
