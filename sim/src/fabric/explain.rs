//! Why a run can no longer advance: what each rank waits for, and what became of it.

use muslin_models::rules::{Call, RuleId};
use muslin_text::counted;
use muslin_transport::{Awaited, Blame, Finding};

use super::calls::CallIncident;
use super::edits::IDENTITY;
use super::findings::man_page;
use super::incidents::{Effect, Record};
use super::listening::Answer;
use super::table::Ep;
use super::{Fabric, Memory, Place};

/// How many ranks get a finding each, and how many things one finding lists.
const MOST_RANKS: usize = 8;
pub(super) const MOST_CLUES: usize = 4;

/// One sentence of an explanation.
pub(super) struct Clue {
    pub text: String,
    pub rule: Option<RuleId>,
    /// Whether it comes down to a rank that does not read its CQs.
    pub needs_progress: bool,
}

impl Clue {
    pub fn new(text: String, rule: Option<RuleId>) -> Self {
        Self {
            text,
            rule,
            needs_progress: false,
        }
    }
}

impl<M: Memory> Fabric<M> {
    /// One finding for each thing that a rank waits for. `waits` is in the order of the ranks.
    ///
    /// A driver that cannot tell what a rank awaits passes [`Awaited::Change`].
    pub fn explain_hang(&self, waits: &[(usize, Awaited, Place)]) -> Vec<Finding> {
        let is_on_fabric = |awaited: &Awaited| {
            !matches!(
                awaited,
                Awaited::Exchange(_) | Awaited::Progress | Awaited::Time(_)
            )
        };
        let mut stuck: Vec<_> = waits
            .iter()
            .filter(|(_, awaited, _)| is_on_fabric(awaited))
            .collect();
        if stuck.is_empty() {
            stuck = waits
                .iter()
                .filter(|(_, awaited, _)| matches!(awaited, Awaited::Time(_)))
                .collect();
        }
        // Ranks that a rule touched come first: the others mostly wait because of them.
        let mut is_touched = vec![false; self.ranks.len()];
        for Record { incident, .. } in self
            .incidents
            .iter()
            .filter(|it| it.incident.effect.strands())
        {
            [Some(incident.ep), incident.peer]
                .into_iter()
                .flatten()
                .for_each(|ep| is_touched[self.rank_of(ep)] = true);
        }
        stuck.sort_by_key(|(rank, ..)| !is_touched[*rank]);
        let mut findings: Vec<_> = stuck
            .iter()
            .take(MOST_RANKS)
            .map(|&&(rank, awaited, place)| self.explain_wait(rank, awaited, place))
            .collect();
        findings.sort_by_key(|finding| finding.advice.is_none());
        if stuck.len() > MOST_RANKS {
            let message = format!(
                "{} not shown.",
                counted(stuck.len() - MOST_RANKS, "more wait is", "more waits are")
            );
            findings.push(Finding::new("hang", Blame::Unspecified, message));
        }
        findings.extend(self.explain_exchange(waits));
        findings
    }

    fn explain_exchange(&self, waits: &[(usize, Awaited, Place)]) -> Option<Finding> {
        let waiting: Vec<_> = waits
            .iter()
            .filter(|(_, awaited, _)| matches!(awaited, Awaited::Exchange(_)))
            .collect();
        let &&(first, _, place) = waiting.first()?;
        let mut present: Vec<_> = waiting.iter().map(|(rank, ..)| *rank).collect();
        present.dedup();
        let absent: Vec<_> = (0..self.ranks.len())
            .filter(|rank| present.binary_search(rank).is_err())
            .collect();
        let verb = if present.len() == 1 { "waits" } else { "wait" };
        let message = format!(
            "{} {verb} in a barrier or exchange for {}.",
            name_ranks(&present),
            lower(&name_ranks(&absent))
        );
        Some(self.finding("hang", None, Blame::Unspecified, message, first, place))
    }

    fn explain_wait(&self, rank: usize, awaited: Awaited, place: Place) -> Finding {
        let of_rank = || {
            self.endpoints
                .iter()
                .filter(|(_, it)| it.rank as usize == rank)
                .map(|(ep, _)| ep)
                .collect::<Vec<_>>()
        };
        let (what, mut clues) = match awaited {
            Awaited::Completion(cq, context) => {
                let endpoints = self.cqs.find(cq.0).map_or(&[][..], |(_, cq)| &cq.bound);
                self.explain_operation(endpoints, context)
            }
            Awaited::Entry(cq) => match self.cqs.find(cq.0) {
                Some((key, cq)) => {
                    let sides = [0, 1].map(|side| {
                        cq.bound
                            .iter()
                            .any(|ep| self.endpoints[*ep].cqs[side] == Some(key))
                    });
                    (
                        format!("waits for an entry on its {}", self.name_cq(key)),
                        self.survey(&cq.bound, sides),
                    )
                }
                None => ("waits for an entry".into(), Vec::new()),
            },
            Awaited::Acceptance(endpoint) => {
                let clue = self
                    .endpoints
                    .find(endpoint.0)
                    .and_then(|(ep, _)| self.explain_refusal(ep));
                ("retries a post".into(), clue.into_iter().collect())
            }
            Awaited::Count(counter, wanted) => match self.counters.find(counter.0) {
                Some((_, counter)) => {
                    let now = counter.count.successes;
                    let mut clues = self.survey(&counter.bound, [true; 2]);
                    clues.extend(self.explain_count(&counter.bound));
                    let goal = match wanted {
                        u64::MAX => "change".into(),
                        _ => format!("reach {wanted}"),
                    };
                    (
                        format!("waits for a counter to {goal}, and it stands at {now}"),
                        clues,
                    )
                }
                None => ("waits for a counter".into(), Vec::new()),
            },
            Awaited::Event(_) => ("waits for an event".into(), self.explain_requests(rank)),
            _ => {
                let mut endpoints = of_rank();
                let mut clues = self.survey(&endpoints, [true; 2]);
                endpoints.retain(|ep| !self.endpoints[*ep].counters.is_empty());
                clues.extend(self.explain_count(&endpoints));
                clues.extend(self.explain_requests(rank));
                let counters = self
                    .counters
                    .iter()
                    .filter(|(_, it)| it.is_open && it.rank as usize == rank);
                let counts: Vec<_> = counters
                    .map(|(_, it)| it.count.successes.to_string())
                    .take(MOST_RANKS)
                    .collect();
                if !counts.is_empty() {
                    clues.push(Clue::new(
                        format!("Its counters stand at {}", counts.join(", ")),
                        None,
                    ));
                }
                ("polls, and nothing more can come".into(), clues)
            }
        };
        clues.extend(self.explain_calls(rank, awaited));
        clues.sort_by_key(|clue| clue.rule.is_none() && !clue.needs_progress);
        clues.dedup_by(|a, b| a.text == b.text);
        let mut message = format!("Rank {rank} {what}.");
        clues
            .iter()
            .take(MOST_CLUES)
            .for_each(|clue| message += &format!(" {}.", clue.text));
        let rule = clues.first().and_then(|clue| clue.rule);
        let mut finding = self.finding("hang", rule, Blame::Unspecified, message, rank, place);
        if clues.first().is_some_and(|clue| clue.needs_progress) && finding.advice.is_none() {
            finding.cause = Some("Under manual progress a provider works only inside calls that read a CQ or counter.".into());
            finding.advice = Some(
                "Keep reading a CQ on every rank for as long as its peers may need it.".into(),
            );
            finding.link = Some(man_page("fi_domain.3.md"));
        }
        finding
    }

    fn explain_operation(&self, endpoints: &[Ep], context: u64) -> (String, Vec<Clue>) {
        let is_it = |origin: &super::ledger::Origin| {
            origin.context == Some(context) && endpoints.contains(&origin.ep)
        };
        if let Some((tx, transfer)) = self
            .live_transfers()
            .find(|(_, it)| !it.is_complete && is_it(&it.origin))
        {
            let what = format!(
                "waits for its {} to rank {}",
                transfer.origin.call,
                self.rank_of(transfer.to)
            );
            return (what, vec![self.explain_transfer(tx, "It")]);
        }
        if let Some((_, receive)) = self
            .receives
            .iter()
            .find(|(_, it)| it.is_live && is_it(&it.origin))
        {
            return (
                format!("waits for its {}", self.name_receive(receive)),
                self.explain_receive(receive),
            );
        }
        let clue = match self.incidents.loss_of(endpoints, context) {
            Some(record) => self.clue_from(record),
            None => Clue::new(
                "The operation is over, and its entry went elsewhere or was discarded".into(),
                None,
            ),
        };
        ("waits for a completion".into(), vec![clue])
    }

    pub(super) fn clue_from(&self, record: &Record) -> Clue {
        Clue::new(self.describe_record(record), record.incident.rule)
    }

    /// All that some endpoints have unfinished, on the transmit and on the receive side.
    fn survey(&self, endpoints: &[Ep], [transmit, receive]: [bool; 2]) -> Vec<Clue> {
        let mut clues = Vec::new();
        for &ep in endpoints {
            if transmit {
                clues.extend(self.explain_refusal(ep));
                clues.extend(self.explain_oldest(ep));
            }
            // An entry on the wrong CQ, or one that does not say which operation it is for, is as
            // good as none.
            let is_missing = |Record {
                                  incident: it, work, ..
                              }: &&Record| {
                // With no receive left, the rank can only have failed to recognize its last entry.
                let is_last = || {
                    it.is_receive()
                        && self.endpoints[ep].receiving == 0
                        && work[0] == self.ranks[self.rank_of(ep)].work()
                };
                let is_lost = match it.effect {
                    Effect::Edited(fields) => fields & IDENTITY != 0 || is_last(),
                    effect => matches!(effect, Effect::NoEntry | Effect::Forgotten),
                };
                is_lost && it.ep == ep && if it.is_receive() { receive } else { transmit }
            };
            clues.extend(
                self.incidents
                    .iter()
                    .filter(is_missing)
                    .map(|it| self.clue_from(it)),
            );
            if receive {
                clues.extend(self.explain_receive_side(ep));
            }
        }
        let is_selective = |ep: &Ep| {
            self.endpoints[*ep]
                .is_selective
                .iter()
                .zip([transmit, receive])
                .any(|(is, side)| *is && side)
        };
        if clues.is_empty() && endpoints.iter().any(is_selective) {
            let text =
                "Under FI_SELECTIVE_COMPLETION, only a post with FI_COMPLETION gives an entry";
            clues.push(Clue::new(text.into(), None));
        }
        clues
    }

    /// The operations that a counter bound to these endpoints left out, or counted as errors.
    fn explain_count(&self, endpoints: &[Ep]) -> impl Iterator<Item = Clue> {
        let is_left_out = |Record { incident: it, .. }: &&Record| match it.effect {
            Effect::Miscounted => [Some(it.ep), it.peer]
                .iter()
                .flatten()
                .any(|ep| endpoints.contains(ep)),
            Effect::Failed(_) => endpoints.contains(&it.ep),
            _ => false,
        };
        self.incidents
            .iter()
            .filter(is_left_out)
            .map(|it| self.clue_from(it))
    }

    /// The calls that a rule made do nothing, and on which such a wait depends.
    fn explain_calls(&self, rank: usize, awaited: Awaited) -> impl Iterator<Item = Clue> {
        let is_on_event = matches!(awaited, Awaited::Event(_) | Awaited::Change);
        let matters = move |(it, _): &&(CallIncident, usize)| match it.call {
            Call::Connect | Call::Accept | Call::Shutdown => is_on_event,
            Call::Cancel => it.rank == rank && !matches!(awaited, Awaited::Event(_)),
            Call::Bind | Call::Enable => it.rank == rank,
            _ => it.rank == rank && it.effect == Effect::Starved,
        };
        let clue = |(it, count): &(CallIncident, usize)| {
            Clue::new(self.describe_call(it, *count), Some(it.rule))
        };
        self.calls.incidents().filter(matters).map(clue)
    }

    fn explain_requests(&self, rank: usize) -> Vec<Clue> {
        let unanswered = self
            .requests
            .iter()
            .filter(|(_, it)| it.answer == Answer::Awaited && self.rank_of(it.client) == rank);
        let servers =
            unanswered.filter_map(|(_, request)| Some(self.listeners[request.listener?].rank));
        servers
            .map(|server| {
                Clue::new(
                    format!(
                        "Rank {server} has neither accepted nor rejected its connection request"
                    ),
                    None,
                )
            })
            .collect()
    }
}

/// The subject of a sentence, for use inside another.
pub(super) fn lower(subject: &str) -> String {
    subject.replacen("Rank", "rank", 1)
}

/// `Rank 1`, or `Ranks 0, 2 and 5 more`.
fn name_ranks(ranks: &[usize]) -> String {
    let shown: Vec<_> = ranks
        .iter()
        .take(MOST_RANKS)
        .map(usize::to_string)
        .collect();
    let more = if ranks.len() > MOST_RANKS {
        format!(" and {} more", ranks.len() - MOST_RANKS)
    } else {
        String::new()
    };
    format!(
        "Rank{} {}{more}",
        if ranks.len() == 1 { "" } else { "s" },
        shown.join(", ")
    )
}
