//! The duties that only a program of C's kind can neglect, as findings. The fabric audits the rest.

use muslin_sim::fabric::Place;
use muslin_transport::text::counted;
use muslin_transport::{Blame, Finding};

use super::Service;

const MAN_PAGES: &str = "https://github.com/ofiwg/libfabric/blob/v2.6.0/man";
const MOST_CHARGES: usize = 64;

/// The mode bit whose demand was not met.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Duty {
    AsyncIov,
    Allocated,
    Endpoint,
}

impl Duty {
    /// The finding's kind, what the man page says, the advice, and the page.
    fn words(self) -> [&'static str; 4] {
        match self {
            Self::AsyncIov => [
                "vector-reused",
                "Under FI_ASYNC_IOV a vector of several buffers, and its descriptors, belong to the provider until the operation completes.",
                "Keep both arrays until the completion, or leave the bit out of hints->mode.",
                "fi_getinfo.3.md#mode",
            ],
            Self::Allocated => [
                "bad-region",
                "Under FI_MR_ALLOCATED all of a region must be backed by memory when it is registered.",
                "Register only what is allocated, or leave FI_MR_ALLOCATED out of the hints.",
                "fi_mr.3.md#memory-registration-modes",
            ],
            Self::Endpoint => [
                "bad-region",
                "Under FI_MR_ENDPOINT a region starts out disabled, and belongs to the endpoint that it is bound to.",
                "Call fi_mr_bind and then fi_mr_enable before giving out the key, or leave FI_MR_ENDPOINT out of the hints.",
                "fi_mr.3.md#memory-registration-modes",
            ],
        }
    }
}

/// A call that a rank made.
#[derive(Clone, Copy)]
pub struct Call {
    pub rank: usize,
    pub name: &'static str,
    pub place: Place,
}

impl Call {
    /// Only posts have a place.
    pub fn unplaced(rank: usize, name: &'static str) -> Self {
        let place = Place::Unknown;
        Self { rank, name, place }
    }
}

/// The first breach of one duty at one place, and how many there were.
struct Charge {
    duty: Duty,
    call: Call,
    detail: String,
    count: usize,
}

#[derive(Default)]
pub struct Charges(Vec<Charge>);

impl Charges {
    /// `detail` continues "Rank 0's fi_send".
    pub fn add(&mut self, duty: Duty, call: Call, detail: String) {
        let is_same =
            |it: &Charge| (it.duty, it.call.name, it.call.place) == (duty, call.name, call.place);
        match self.0.iter().position(is_same) {
            Some(index) => self.0[index].count += 1,
            None if self.0.len() == MOST_CHARGES => {}
            None => self.0.push(Charge {
                duty,
                call,
                detail,
                count: 1,
            }),
        }
    }
}

impl Service<'_> {
    pub(super) fn charge_findings(&self) -> impl Iterator<Item = Finding> {
        self.charges.0.iter().map(|charge| {
            let Call { rank, name, place } = charge.call;
            let [kind, cause, advice, page] = charge.duty.words();
            let mut message = format!("Rank {rank}'s {name} {}.", charge.detail);
            if charge.count > 1 {
                let more = counted(charge.count - 1, "time", "times");
                message += &format!(" The like happened {more} more.");
            }
            let mut finding = Finding::new(kind, Blame::Program, message);
            finding.rank = Some(rank);
            finding.site = self.fabric.name_place(rank, place);
            finding.cause = Some(cause.into());
            finding.advice = Some(advice.into());
            finding.link = Some(format!("{MAN_PAGES}/{page}"));
            finding
        })
    }
}
