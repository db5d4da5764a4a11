//! Why a run can no longer advance: what each rank waits for, and what became of it.

use muslin_models::rules::RuleId;
use muslin_transport::text::counted;
use muslin_transport::{Awaited, Blame, Finding};

use super::findings::man_page;
use super::incidents::Effect;
use super::ledger::{Receive, Stage, Transfer};
use super::listening::Answer;
use super::receive::queue_of;
use super::table::Ep;
use super::{Fabric, Memory, Place};

/// How many ranks get a finding each, and how many things one finding lists.
const MOST_RANKS: usize = 8;
const MOST_CLUES: usize = 4;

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
        for (_, (incident, _)) in self
            .incidents
            .counted
            .iter()
            .filter(|(_, (it, _))| it.effect.strands())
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
                    (
                        format!("waits for a counter to reach {wanted}, and it stands at {now}"),
                        self.survey(&counter.bound, [true; 2]),
                    )
                }
                None => ("waits for a counter".into(), Vec::new()),
            },
            Awaited::Event(_) => ("waits for an event".into(), self.explain_requests(rank)),
            _ => {
                let mut clues = self.survey(&of_rank(), [true; 2]);
                clues.extend(self.explain_requests(rank));
                ("polls, and nothing more can come".into(), clues)
            }
        };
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
        let loss = self
            .incidents
            .loss_of(endpoints, context)
            .map(|key| self.incidents.counted[key].0);
        let clue = match loss {
            Some(incident) => Clue::new(self.describe(&incident, 1), incident.rule),
            None => Clue::new(
                "The operation is over, and its entry went elsewhere or was discarded".into(),
                None,
            ),
        };
        ("waits for a completion".into(), vec![clue])
    }

    fn explain_receive(&self, receive: &Receive) -> Vec<Clue> {
        let ep = receive.origin.ep;
        let mut clues = self.explain_inbound(ep);
        let waiting: Vec<_> = self.endpoints[ep].unexpected[queue_of(receive.flags)]
            .iter()
            .collect();
        let is_passed_over = |it: &&Transfer| {
            (it.tag ^ receive.tag) & !receive.ignore == 0
                && receive.source.is_none_or(|source| source == it.origin.ep)
        };
        let settings = &self.endpoints[ep].profile.settings;
        let mut messages = waiting.iter().map(|&(_, tx)| &self.transfers[tx]);
        if let Some(message) =
            (messages.find(is_passed_over)).filter(|_| !settings.masks_unexpected)
        {
            let which = self.name_transfer(message);
            let text = format!("{which} came first, and fits it only under its mask");
            clues.push(Clue::new(text, settings.causes.masks_unexpected));
        } else if let Some(&(_, oldest)) = waiting.first() {
            let (how_many, which) = (
                counted(waiting.len(), "message has", "messages have"),
                self.name_transfer(&self.transfers[oldest]),
            );
            clues.push(Clue::new(
                format!(
                    "{how_many} arrived that it does not match, starting with {}",
                    lower(&which)
                ),
                None,
            ));
        }
        if clues.is_empty() {
            let nothing = || Clue::new("No message is on its way to it".into(), None);
            clues.push(self.explain_unsent(ep).unwrap_or_else(nothing));
        }
        clues
    }

    /// A peer whose last post was meant for an endpoint, and got `FI_EAGAIN`.
    fn explain_unsent(&self, ep: Ep) -> Option<Clue> {
        self.endpoints.iter().find_map(|(sender, _)| {
            let (refusal, rank) = (self.standing_refusal(sender)?, self.rank_of(sender));
            (refusal.peer == Some(ep)).then(|| {
                let (call, at) = (
                    refusal.origin.call,
                    self.posted_at(rank, refusal.origin.place),
                );
                let text =
                    format!("Rank {rank}'s {call} to it{at} got FI_EAGAIN, and was never accepted");
                Clue::new(text, None)
            })
        })
    }

    /// What was meant for an endpoint and has not reached it.
    fn explain_inbound(&self, ep: Ep) -> Vec<Clue> {
        let is_under_way = |it: &Transfer| {
            it.to == ep && matches!(it.stage, Stage::Posted | Stage::Arrived | Stage::Matched)
        };
        let under_way = self
            .live_transfers()
            .filter(|(_, it)| is_under_way(it))
            .take(MOST_CLUES / 2);
        let mut clues: Vec<_> = under_way
            .map(|(tx, it)| self.explain_transfer(tx, &self.name_transfer(it)))
            .collect();
        for (_, (incident, count)) in self.incidents.counted.iter() {
            let is_receive = incident.call.contains("recv");
            let is_relevant = match incident.effect {
                Effect::NoEntry | Effect::Forgotten if is_receive => incident.ep == ep,
                Effect::Starved => incident.ep == ep,
                Effect::NoEntry => false,
                effect => effect.strands() && !is_receive && incident.peer == Some(ep),
            };
            if is_relevant {
                let place = self.posted_at(self.rank_of(incident.ep), incident.place);
                clues.push(Clue::new(
                    self.describe(incident, *count) + &place,
                    incident.rule,
                ));
            }
        }
        clues
    }

    /// All that some endpoints have unfinished, on the transmit and on the receive side.
    fn survey(&self, endpoints: &[Ep], [transmit, receive]: [bool; 2]) -> Vec<Clue> {
        let mut clues = Vec::new();
        for &ep in endpoints {
            if transmit {
                clues.extend(self.explain_refusal(ep));
                clues.extend(self.explain_oldest(ep));
                let own = self.incidents.counted.iter().filter(|(_, (it, _))| {
                    it.ep == ep && matches!(it.effect, Effect::NoEntry | Effect::Forgotten)
                });
                clues.extend(own.map(|(_, (incident, count))| {
                    Clue::new(self.describe(incident, *count), incident.rule)
                }));
            }
            if receive {
                let posted = self.endpoints[ep]
                    .posted
                    .iter()
                    .rev()
                    .flat_map(|queue| queue.iter())
                    .map(|(_, rx)| &self.receives[rx]);
                match posted.into_iter().next() {
                    Some(oldest) => {
                        let count =
                            counted(self.endpoints[ep].receiving as usize, "receive", "receives");
                        let place = self.posted_at(self.rank_of(ep), oldest.origin.place);
                        clues.push(Clue::new(
                            format!(
                                "It has {count} posted, starting with {}{place}",
                                self.name_receive(oldest)
                            ),
                            None,
                        ));
                        clues.extend(self.explain_receive(oldest));
                    }
                    None => clues.extend(self.explain_inbound(ep)),
                }
            }
        }
        clues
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
