//! Checks a model's pools. That takes all its rules, since one may use a pool that another defines.

use std::collections::BTreeMap;

use muslin_text::suggestion;

use super::ids::PoolSet;
use super::points::Call;
use super::pools::{Held, Per, PoolPatch, Unit, WhenEmpty};
use super::rule::Rule;
use super::usage::HOLDING_CALLS;

const MOST_SHARES: u64 = 256;

/// Every table for each pool, in the model's order, with the index of its rule.
type Patches<'a> = BTreeMap<&'a str, Vec<(usize, &'a PoolPatch)>>;

fn patches(rules: &[Rule]) -> Patches<'_> {
    let mut all = Patches::new();
    for (index, rule) in rules.iter().enumerate() {
        for (name, patch) in rule.pool_patches() {
            all.entry(name).or_default().push((index, patch));
        }
    }
    all
}

/// The pools that no rule gives a size, each with the first rule that mentions it.
pub fn pools_without_size(rules: &[Rule]) -> Vec<(usize, String)> {
    let mut all = patches(rules);
    all.retain(|_, patches| patches.iter().all(|(_, it)| it.size.is_none()));
    (all.into_iter()
        .map(|(name, patches)| (patches[0].0, name.to_owned())))
    .collect()
}

/// Returns the index of a rule with a pool that can never work, and the reason.
pub fn check_pools(rules: &[Rule]) -> Result<(), (usize, String)> {
    let all = patches(rules);
    let blame =
        |index: usize, why: String| (index, format!("in rule `{}`: {why}", rules[index].name));
    if let Some((index, name)) = pools_without_size(rules).pop() {
        let near = suggestion(&name, all.keys().copied().filter(|known| *known != name));
        return Err(blame(
            index,
            format!("no rule gives the pool `{name}` a `size`{near}"),
        ));
    }
    if all.len() > PoolSet::CAPACITY {
        let newest = all
            .values()
            .map(|patches| patches[0].0)
            .max()
            .unwrap_or_default();
        return Err(blame(
            newest,
            format!("a model may have at most {} pools", PoolSet::CAPACITY),
        ));
    }
    let mut served = BTreeMap::new();
    for (name, patches) in &all {
        let ops = served_by_any(patches);
        for &(index, patch) in patches {
            if let Some(why) = unworkable(patch, &ops) {
                return Err(blame(index, format!("the pool `{name}` {why}")));
            }
        }
        served.insert(*name, ops);
    }
    for (index, rule) in rules.iter().enumerate() {
        for clause in rule.clauses() {
            for name in clause.then.take.keys().chain(&clause.when.empty) {
                let Some(ops) = served.get(name.as_str()) else {
                    let near = suggestion(name, served.keys().copied());
                    return Err(blame(
                        index,
                        format!("no rule defines the pool `{name}`{near}"),
                    ));
                };
                if !clause.when.op.is_empty() && !clause.when.op.iter().any(|op| ops.contains(op)) {
                    return Err(blame(
                        index,
                        format!("the pool `{name}` is for none of the clause's `op`"),
                    ));
                }
            }
        }
    }
    Ok(())
}

/// The operations that a pool may be for. Its tables may each apply to different endpoints.
fn served_by_any(patches: &[(usize, &PoolPatch)]) -> Vec<Call> {
    let named = patches.iter().flat_map(|(_, patch)| patch.op.iter());
    let default = if patches[0].1.op.is_empty() {
        super::usage::TRANSFERS
    } else {
        &[]
    };
    let mut ops: Vec<_> = named.chain(default).copied().collect();
    ops.sort_unstable_by_key(|op| *op as usize);
    ops.dedup();
    ops
}

fn unworkable(patch: &PoolPatch, ops: &[Call]) -> Option<&'static str> {
    let is_for_target = matches!(
        (patch.per, patch.held),
        (
            Some(Per::TargetHost),
            None | Some(Held::UntilComplete | Held::WhileUnexpected)
        ) | (Some(Per::Target), Some(Held::UntilProgress))
    );
    let needs_peer = !is_for_target
        && (matches!(patch.per, Some(Per::Peer | Per::Target))
            || patch.held.is_some_and(|held| held != Held::UntilComplete))
        || patch.when_empty == Some(WhenEmpty::CompleteLate);
    let is_for_objects = patch.op.iter().any(|op| HOLDING_CALLS.contains(op));
    let owners: &[_] = match patch.held {
        Some(Held::UntilProgress) => &[None, Some(Per::Endpoint), Some(Per::Target)],
        Some(Held::UnexpectedUntilProgress) => &[Some(Per::Target)],
        _ => &[patch.per],
    };
    Some(
        if patch
            .shares
            .is_some_and(|it| !(1..=MOST_SHARES).contains(&it.0))
        {
            "has from 1 to 256 `shares`"
        } else if !patch
            .op
            .iter()
            .all(|op| op.is_operation() || HOLDING_CALLS.contains(op))
        {
            "has an `op` that is not a post, `enable`, `enable-region` or `connect`"
        } else if is_for_objects && (needs_peer || patch.when_empty != Some(WhenEmpty::Overdraw)) {
            "is for endpoints or regions: it must be per `endpoint` or `host`, with `when_empty = \"overdraw\"`"
        } else if is_for_objects && patch.unit == Some(Unit::Bytes) {
            "is for endpoints or regions, so it does not count bytes"
        } else if !owners.contains(&patch.per) {
            "is held until progress: it must be per `target`, or with `until-progress` per `endpoint`"
        } else if needs_peer && ops.contains(&Call::Recv) {
            "is for receives, which have no target: it must be per `endpoint` or `host`, held \
         `until-complete`, and not `complete-late`"
        } else if patch.held == Some(Held::WhileUnexpected)
            && !ops.iter().any(|op| [Call::Send, Call::Write].contains(op))
        {
            "is held `while-unexpected`, but none of its operations waits for a receive"
        } else {
            return None;
        },
    )
}
