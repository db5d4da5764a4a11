//! Findings on pinned memory.

use muslin_text::counted;
use muslin_transport::{Blame, Finding};

use super::words::{finding, man_page};
use crate::history::{OverLimit, StaleUse};
use crate::memory::LostBy;
use crate::parts::Parts;

/// Programs probe for the limit and go on, so it is mentioned only in a run that failed.
pub fn findings(p: &Parts, went_well: bool) -> impl Iterator<Item = Finding> {
    let history = &p.history.pinning;
    let stale = history
        .stale_uses
        .iter()
        .map(|(it, count)| stale_use(p, it, *count));
    let refused = history.over_limit.iter().filter(move |_| !went_well);
    stale.chain(refused.map(|it| over_limit(p, it)))
}

fn stale_use(p: &Parts, it: &StaleUse, count: usize) -> Finding {
    let (rank, (owner, registration)) = (it.origin.rank(), it.owner);
    let [registered, lost] = [registration, it.loss.place].map(|place| {
        p.name_place(owner, place)
            .map_or_else(String::new, |it| format!(" ({it})"))
    });
    let (kind, story) = match it.loss.by {
        LostBy::Unmap => (
            "released-memory",
            format!("unmapped{lost}, with the region still open"),
        ),
        LostBy::MissedUnmap => (
            "stale-registration",
            format!("unmapped{lost}. The registration stayed in the cache, and was used again"),
        ),
        LostBy::Fork => (
            "stale-registration",
            format!("written to after a fork{lost}"),
        ),
    };
    let mut message = format!(
        "Rank {rank}'s {} reached pages that rank {owner} had registered{registered} and then {story}. \
         The NIC used the old pages, not those now at that address.",
        it.origin.call
    );
    if count > 1 {
        message += &format!(
            " The like happened {} more.",
            counted(count - 1, "time", "times")
        );
    }
    let mut finding = finding(p, kind, it.rule, message, (rank, it.origin.place));
    if it.loss.by == LostBy::Unmap {
        finding.blame = Blame::Program;
        finding.cause = Some("Registering pins pages, not addresses.".into());
        finding.advice = Some(
            "Close a region before unmapping its memory, and register the new memory afresh."
                .into(),
        );
        finding.link = Some(man_page("fi_mr.3.md#memory-registration-modes"));
    }
    finding
}

fn over_limit(p: &Parts, it: &OverLimit) -> Finding {
    let [wanted, pinned, limit] = [it.wanted, it.pinned, it.limit].map(|bytes| bytes / 1024);
    let message = format!(
        "Rank {}'s {} had to pin {wanted} KiB beside the {pinned} KiB that the process had pinned, \
         and its limit on locked memory (ulimit -l) is {limit} KiB.",
        it.rank, it.call
    );
    finding(p, "locked-memory", None, message, (it.rank, it.place))
}
