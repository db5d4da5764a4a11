//! What the audit has caught, and what is wrong with a retry, as findings.

use muslin_models::rules::Fact;
use muslin_text::counted;
use muslin_transport::{Blame, Finding, Outcome, Report};

use super::connection::{Reason, Refusal};
use super::findings::man_page;
use super::incidents::{Effect, Incident};
use super::ledger::Origin;
use super::objects::Endpoint;
use super::{Fabric, Memory, Place};

/// How many different places are reported.
const MOST_CHARGES: usize = 64;
const MOST_RETRIES: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Misuse {
    BufferReused,
    ContextReused,
    BadContext,
    BadDescriptor,
    LocalRegionClosed,
    TargetReleased,
    KeyRevoked,
    VectorReused,
    Unallocated,
    UnreadyRegion,
    EndpointFirst,
    WideData,
    WideTag,
    UnfinishedBatch,
    AddressRemoved,
}

impl Misuse {
    /// Its kind, what the man page says, the advice, and the page.
    fn words(self) -> [&'static str; 4] {
        match self {
            Self::BufferReused => [
                "buffer-reused",
                "A posted buffer belongs to the provider until its completion, or until the endpoint closes.",
                "Wait for the completion first, give each operation a buffer of its own, or send with FI_INJECT.",
                "fi_endpoint.3.md#fi_close",
            ],
            Self::ContextReused => [
                "context-reused",
                "Under FI_CONTEXT and FI_CONTEXT2 the provider keeps its own state in the context until the operation completes.",
                "Give each operation a struct fi_context2 of its own, which outlives it.",
                "fi_getinfo.3.md#mode",
            ],
            Self::BadContext => [
                "bad-context",
                "Under FI_CONTEXT and FI_CONTEXT2 the provider writes to the context of every operation that has a completion.",
                "Pass a struct fi_context2, or leave the bit out of hints->mode.",
                "fi_getinfo.3.md#mode",
            ],
            Self::BadDescriptor => [
                "bad-descriptor",
                "Under FI_MR_LOCAL each buffer needs the descriptor of a region that covers it and allows its use.",
                "Register the buffer and pass fi_mr_desc of that region, or leave FI_MR_LOCAL out of the hints.",
                "fi_mr.3.md#memory-registration-modes",
            ],
            Self::LocalRegionClosed => [
                "released-memory",
                "The program must see to it that no operation still needs a region that it closes.",
                "Close the region after the completion, or after the endpoint.",
                "fi_mr.3.md#fi_close",
            ],
            Self::TargetReleased | Self::KeyRevoked => [
                "released-memory",
                "The program must see to it that no operation still needs a region that it closes or frees.",
                "Release the memory only once each peer has seen FI_DELIVERY_COMPLETE for its last access, and has said so.",
                "fi_mr.3.md#fi_close",
            ],
            Self::VectorReused => [
                "vector-reused",
                "Under FI_ASYNC_IOV a vector of several buffers, and its descriptors, belong to the provider until the operation completes.",
                "Keep both arrays until the completion, or leave the bit out of hints->mode.",
                "fi_getinfo.3.md#mode",
            ],
            Self::Unallocated => [
                "bad-region",
                "Under FI_MR_ALLOCATED all of a region must be backed by memory when it is registered.",
                "Register only what is allocated, or leave FI_MR_ALLOCATED out of the hints.",
                "fi_mr.3.md#memory-registration-modes",
            ],
            Self::UnreadyRegion => [
                "bad-region",
                "Under FI_MR_ENDPOINT a region starts out disabled, and belongs to the endpoint that it is bound to.",
                "Call fi_mr_bind and then fi_mr_enable before fi_mr_key, and before giving out the key.",
                "fi_mr.3.md#memory-registration-modes",
            ],
            Self::EndpointFirst => [
                "bad-region",
                "Under FI_MR_ENDPOINT a region must be closed before the endpoint that it is bound to.",
                "Close the regions first.",
                "fi_mr.3.md#fi_close",
            ],
            Self::WideData => [
                "wide-data",
                "Only cq_data_size bytes of remote CQ data reach the target.",
                "Ask for 8 in domain_attr->cq_data_size, or keep the data within what was granted.",
                "fi_domain.3.md#cq-data-size-cq_data_size",
            ],
            Self::WideTag => [
                "wide-tag",
                "The upper bits that are 0 in mem_tag_format are the provider's, and must be 0 in every tag.",
                "Ask for the bits in ep_attr->mem_tag_format, or fit the tags to the answer; `muslin tags` checks a layout.",
                "fi_endpoint.3.md#mem_tag_format---memory-tag-format",
            ],
            Self::AddressRemoved => [
                "address-removed",
                "What becomes of an operation in progress is undefined once its address is removed.",
                "Wait for the completions of all operations to a peer before fi_av_remove.",
                "fi_av.3.md#fi_av_remove",
            ],
            Self::UnfinishedBatch => [
                "unfinished-batch",
                "FI_MORE promises another post at once, and a provider may start nothing until that comes.",
                "Leave FI_MORE off the last post of each batch.",
                "fi_msg.3.md#flags",
            ],
        }
    }

    /// Whether it breaks a `mode` or `mr_mode` bit in a way that the provider does not survive.
    fn breaks_mode(self) -> bool {
        matches!(
            self,
            Self::ContextReused | Self::BadContext | Self::VectorReused
        )
    }
}

/// The first misuse of one kind at one place, and how many there were.
pub(super) struct Charge {
    misuse: Misuse,
    rank: usize,
    call: &'static str,
    place: Place,
    detail: String,
    /// Where the other operation was posted, if two are involved.
    other: Place,
    count: usize,
}

impl Charge {
    fn on(misuse: Misuse, origin: &Origin, detail: String, other: Place) -> Self {
        let (rank, call, place) = (origin.serial.rank as usize, origin.call, origin.place);
        Self {
            misuse,
            rank,
            call,
            place,
            detail,
            other,
            count: 1,
        }
    }
}

pub(super) type Misuses = Vec<Charge>;

impl Reason {
    pub fn text(self) -> &'static str {
        match self {
            Self::Connecting => "the connection to the peer is not up yet",
            Self::PeerClosed => "the peer has closed its endpoint",
            Self::TransmitQueueFull => "the transmit queue is full",
            Self::ReceiveQueueFull => "the receive queue is full",
            Self::PeerQueueFull => "too many operations to that peer are unfinished",
            Self::InboxFull => "the peer's queue is full",
            Self::Exclusive => "an earlier operation has that peer to itself",
            Self::Rule => "the provider chose to refuse it",
        }
    }
}

impl<M: Memory> Fabric<M> {
    /// `detail` continues "Rank 0's fi_send".
    pub(super) fn accuse(&mut self, misuse: Misuse, origin: &Origin, detail: String) {
        self.accuse_over(misuse, origin, detail, Place::Unknown);
    }

    pub(super) fn accuse_over(
        &mut self,
        misuse: Misuse,
        origin: &Origin,
        detail: String,
        other: Place,
    ) {
        if let Some(recorder) = &mut self.recorder {
            recorder.mark_misuse(self.acting_at, origin, misuse.words()[0], &detail);
        }
        self.add_charge(Charge::on(misuse, origin, detail, other));
    }

    /// The same, for the call that is being handled, which is not a post.
    pub(super) fn accuse_call(
        &mut self,
        misuse: Misuse,
        rank: usize,
        call: &'static str,
        detail: String,
    ) {
        let (place, other, count) = (self.place, Place::Unknown, 1);
        self.add_charge(Charge {
            misuse,
            rank,
            call,
            place,
            detail,
            other,
            count,
        });
    }

    /// Under `FI_ASYNC_IOV`, a post's vector changed too early. Only the driver sees vectors.
    pub fn accuse_of_vector(&mut self, rank: usize, call: &'static str, place: Place) {
        let detail = "had not moved its data when its vector or its array of descriptors changed";
        self.call_from(place);
        self.accuse_call(Misuse::VectorReused, rank, call, detail.into());
    }

    fn add_charge(&mut self, new: Charge) {
        let charges = &mut self.audit.misuses;
        let is_same =
            |it: &Charge| (it.misuse, it.call, it.place) == (new.misuse, new.call, new.place);
        match charges.iter().position(is_same) {
            Some(index) => charges[index].count += 1,
            None if charges.len() == MOST_CHARGES => {}
            None => charges.push(new),
        }
    }

    /// A program that was given an entry too many, too early or wrong may have acted in good faith.
    /// The entries of the operations of `mistake` itself came too late to mislead it.
    pub(super) fn was_misled(&self, mistake: Option<&Incident>) -> bool {
        let is_own = |it: &Incident| {
            mistake.is_some_and(|own| (own.ep, own.call, own.place) == (it.ep, it.call, it.place))
        };
        self.incidents
            .iter()
            .filter(|it| !is_own(&it.incident))
            .any(|it| {
                matches!(
                    it.incident.effect,
                    Effect::ExtraEntry
                        | Effect::CompletedEarly
                        | Effect::ReleasedEarly
                        | Effect::ReadLate
                        | Effect::Edited(_)
                )
            })
    }

    pub(super) fn misuse_findings(&self) -> Vec<Finding> {
        let was_misled = self.was_misled(None);
        let finding = |charge: &Charge| {
            let Charge {
                misuse,
                rank,
                call,
                place,
                ref detail,
                other,
                count,
            } = *charge;
            let [kind, cause, advice, page] = misuse.words();
            let mut message = format!(
                "Rank {rank}'s {call} {detail}{}.",
                self.posted_at(rank, other)
            );
            if count > 1 {
                let more = counted(count - 1, "time", "times");
                message += &format!(" The like happened {more} more.");
            }
            let blame = match misuse {
                Misuse::KeyRevoked => Blame::Unspecified,
                Misuse::BufferReused
                | Misuse::ContextReused
                | Misuse::LocalRegionClosed
                | Misuse::TargetReleased
                | Misuse::VectorReused
                    if was_misled =>
                {
                    Blame::Unspecified
                }
                _ => Blame::Program,
            };
            let mut finding = self.finding(kind, None, blame, message, rank, place);
            finding.cause = Some(cause.into());
            finding.advice = Some(advice.into());
            finding.link = Some(man_page(page));
            finding
        };
        let batches = self.unfinished_batches().take(MOST_RETRIES).map(|origin| {
            let detail = "had FI_MORE, and no post followed it".into();
            finding(&Charge::on(
                Misuse::UnfinishedBatch,
                origin,
                detail,
                Place::Unknown,
            ))
        });
        self.audit
            .misuses
            .iter()
            .map(finding)
            .chain(batches)
            .collect()
    }

    /// The posts whose context the provider overwrote while it held data, for a failure with no
    /// other known cause.
    pub(super) fn overwritten_contexts(&self) -> impl Iterator<Item = Finding> {
        self.audit.overwritten.iter().map(|origin| {
            let (rank, size) = (origin.serial.rank as usize, self.endpoints[origin.ep].profile.context_size);
            let message = format!(
                "The provider overwrote the {size} bytes at the context of rank {rank}'s {}, which were not empty. \
                 That is harmless only if they are a struct fi_context{}.",
                origin.call,
                if size > 32 { "2" } else { "" }
            );
            let mut finding = self.finding("context-overwritten", None, Blame::Unspecified, message, rank, origin.place);
            let [_, cause, advice, page] = Misuse::BadContext.words();
            (finding.cause, finding.advice, finding.link) = (Some(cause.into()), Some(advice.into()), Some(man_page(page)));
            finding
        })
    }

    /// The posts whose `FI_EAGAIN` was the last thing that their rank heard, in a run that failed.
    pub(super) fn retry_findings(&self, told: &[Finding]) -> Vec<Finding> {
        let finding = |(ep, endpoint): (_, &Endpoint)| {
            let refusal = self.standing_refusal(ep)?;
            let rank = endpoint.rank as usize;
            let about_rank = || told.iter().filter(|it| it.rank == Some(rank));
            let hangs = about_rank().any(|it| it.kind == "hang");
            // Another rank's failure, or a fault, may have stopped it in the middle of a sound retry.
            let has_failed =
                about_rank().next().is_some() || !(endpoint.is_open || self.is_killed(rank));
            let is_blind = refusal.is_repeated
                && !endpoint.facts.has(Fact::AutoProgress)
                && endpoint
                    .last_progress
                    .is_none_or(|time| time < refusal.since);
            (has_failed && (is_blind || !hangs)).then(|| self.retry_finding(refusal, is_blind))
        };
        self.endpoints
            .iter()
            .filter_map(finding)
            .take(MOST_RETRIES)
            .collect()
    }

    fn retry_finding(&self, refusal: &Refusal, is_blind: bool) -> Finding {
        let Refusal {
            origin,
            reason,
            rule,
            ..
        } = *refusal;
        let rank = origin.serial.rank as usize;
        let (kind, end) = match (is_blind, refusal.is_repeated) {
            (true, _) => (
                "futile-retry",
                "It was retried with no read of a CQ in between, so the provider could not go on",
            ),
            (false, true) => ("futile-retry", "No retry succeeded"),
            (false, false) => ("not-retried", "It was not posted again"),
        };
        let message = format!(
            "Rank {rank}'s {} got FI_EAGAIN because {}. {end}.",
            origin.call,
            reason.text()
        );
        let rule = rule.filter(|_| !is_blind);
        let mut finding = self.finding(kind, rule, Blame::Unspecified, message, rank, origin.place);
        if is_blind {
            finding.blame = Blame::Program;
            finding.cause = Some("Under manual progress a program must read its transmit and receive CQs after FI_EAGAIN.".into());
        }
        finding
            .advice
            .get_or_insert_with(|| "Retry, and read the CQs between tries.".into());
        finding
            .link
            .get_or_insert_with(|| man_page("fi_msg.3.md#errors"));
        finding
    }

    /// Fails a run that would end `ok`, if its findings or its model call for that.
    pub(super) fn judge(&self, report: &mut Report) {
        if !report.is_ok() || report.findings.is_empty() {
            return;
        }
        let settings = self.rulebook.model().compiled().settings();
        let is_accused = report.findings.iter().any(|it| it.blame == Blame::Program);
        let breaks_mode = self.audit.misuses.iter().any(|it| it.misuse.breaks_mode());
        if settings.fail_on_findings || (is_accused && (settings.fail_on_misuse || breaks_mode)) {
            report.outcome = Outcome::Wrong;
        }
    }
}
