//! Cuts a script down to the steps and arguments that a difference needs.

use muslin_transport::{AvType, Caps, EndpointType, Flags, Order};

use super::Difference;
use super::script::{Bindings, Call, Polling, Post, Script, StepId};

/// One way to make a script simpler.
#[derive(Clone, Copy)]
enum Change {
    Remove(StepId),
    Whole(fn(&mut Script)),
    Poll(StepId),
    Post(StepId, fn(&mut Post)),
    Bindings(StepId, fn(&mut Bindings)),
}

const WHOLE: &[fn(&mut Script)] = &[
    |it| it.is_spread = false,
    |it| it.request.tx_flags = Flags::empty(),
    |it| it.request.order &= Order::SAS,
    |it| it.request.progress = None,
    |it| it.request.av_type = AvType::Table,
    |it| it.request.prefers_offsets = false,
    |it| it.request.caps -= Caps::ATOMIC,
    |it| it.request.caps -= Caps::RMA_EVENT,
    |it| it.request.caps -= Caps::RMA | Caps::ATOMIC | Caps::RMA_EVENT,
    |it| it.request.caps -= Caps::SOURCE,
    |it| it.request.caps -= Caps::DIRECTED_RECV,
    |it| it.request.caps -= Caps::MULTI_RECV,
];

const POST: &[fn(&mut Post)] = &[
    |it| it.repeats = 0,
    |it| it.data = None,
    |it| it.ignore = 0,
    |it| it.is_inject = false,
    |it| it.sizes = it.sizes.first().map(|_| it.size()).into_iter().collect(),
    |it| it.sizes.iter_mut().for_each(|size| *size = 32.min(*size)),
    |it| it.flags = it.flags.filter(|_| it.has(Flags::PEEK | Flags::CLAIM)),
    |it| it.target.iter_mut().for_each(|it| it.is_split = false),
];

const BINDINGS: &[fn(&mut Bindings)] = &[
    |it| it.shares_cq = false,
    |it| it.selective = Flags::empty(),
    |it| it.counted = Flags::empty(),
    |it| it.min_multi_recv = None,
];

impl Script {
    /// The script without the steps after a difference.
    pub fn up_to(&self, difference: &Difference) -> Self {
        let mut script = self.clone();
        script.steps.retain(|step| step.id <= difference.step);
        script
    }

    fn changed(&self, changes: &[Change]) -> Self {
        let mut script = self.clone();
        for change in changes {
            match *change {
                Change::Remove(id) => script.steps.retain(|step| step.id != id),
                Change::Whole(change) => change(&mut script),
                _ => {}
            }
            for step in &mut script.steps {
                match (*change, &mut step.call) {
                    (Change::Poll(id), _) if id == step.id => step.then = Polling::All,
                    (Change::Post(id, change), Call::Post(it)) if id == step.id => change(it),
                    (Change::Bindings(id, change), Call::Open(it)) if id == step.id => change(it),
                    _ => {}
                }
            }
        }
        script
    }

    fn removals(&self) -> Vec<Change> {
        let ids = self.steps.iter().rev().map(|step| step.id);
        ids.map(Change::Remove).collect()
    }

    /// A send and its receive, or a node's whole set-up, can often go only together.
    fn removals_in_pairs(&self) -> Vec<[Change; 2]> {
        let is_connected = self.endpoint() == EndpointType::Msg;
        let posts =
            (self.steps.iter()).filter(|it| is_connected || matches!(it.call, Call::Post(_)));
        let ids: Vec<_> = posts.map(|step| step.id).collect();
        let pairs = (1..=3).flat_map(|gap| ids.iter().zip(ids.iter().skip(gap)));
        pairs.map(|(a, b)| [*a, *b].map(Change::Remove)).collect()
    }

    fn simplifications(&self) -> Vec<Change> {
        let mut changes: Vec<_> = WHOLE.iter().copied().map(Change::Whole).collect();
        for step in &self.steps {
            changes.push(Change::Poll(step.id));
            changes.extend(POST.iter().map(|it| Change::Post(step.id, *it)));
            changes.extend(BINDINGS.iter().map(|it| Change::Bindings(step.id, *it)));
        }
        changes.retain(|change| self.changed(&[*change]) != *self);
        changes
    }
}

/// The smallest script found that still differs first in the same step.
///
/// `compare` runs many scripts on both sides at once, since starting a real provider is slow.
pub fn shrink<E>(
    script: &Script,
    difference: &Difference,
    mut compare: impl FnMut(&[Script]) -> Result<Vec<Option<Difference>>, E>,
) -> Result<Script, E> {
    let mut still_differ = |scripts: Vec<Script>| -> Result<Vec<bool>, E> {
        let is_same = |it: Option<Difference>| it.is_some_and(|it| it.step == difference.step);
        Ok(compare(&scripts)?.into_iter().map(is_same).collect())
    };
    let singly = |changes: Vec<Change>| changes.into_iter().map(|it| vec![it]).collect();
    type Pass<'a> = &'a dyn Fn(&Script) -> Vec<Vec<Change>>;
    let passes: [Pass<'_>; 5] = [
        &|it| singly(it.removals()),
        &|it| it.removals_in_pairs().into_iter().map(Vec::from).collect(),
        &|it| singly(it.removals()),
        &|it| singly(it.simplifications()),
        &|it| singly(it.removals()),
    ];
    let mut best = script.up_to(difference);
    for pass in passes {
        let mut changes = pass(&best);
        // Try each change alone, then apply the longest prefix of those that kept the difference.
        while !changes.is_empty() {
            let alone = changes.iter().map(|change| best.changed(change));
            let mut passed = still_differ(alone.collect())?.into_iter();
            changes.retain(|_| passed.next() == Some(true));
            let prefix = |count: usize| best.changed(&changes[..count].concat());
            let prefixes = still_differ((2..=changes.len()).map(prefix).collect())?;
            let most = prefixes.iter().rposition(|passed| *passed);
            let count = most.map_or(changes.len().min(1), |index| index + 2);
            best = prefix(count);
            changes.drain(..changes.len().min(count + 1));
        }
    }
    Ok(best)
}
