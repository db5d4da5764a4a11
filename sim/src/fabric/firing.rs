//! Asking whether a rule fires, and the effects that are the same at every point.

use muslin_models::rules::{CompiledClause, Death, Kill, Point, RuleId, Situation};
use muslin_transport::{Blame, Code, Error, Finding, Result};
use rustc_hash::FxHashMap;

use super::incidents::Effect;
use super::ledger::Origin;
use super::random::{Purpose, Serial};
use super::table::{Ep, Tx};
use super::{Fabric, Memory, Place};

/// For each clause with `nth`, `every` or `chance`, and each pair of endpoints: how often it matched.
pub(super) type Tallies = FxHashMap<(u32, Ep, Option<Ep>), Tally>;

#[derive(Default)]
pub(super) struct Tally {
    matches: u64,
    /// The last call that matched, and whether the clause fired on it.
    last_call: Option<(u64, bool)>,
}

impl<M: Memory> Fabric<M> {
    /// The origin of the call that an endpoint's rank is making.
    #[inline]
    pub(super) fn calling(
        &self,
        ep: Ep,
        call: &'static str,
        place: Place,
        context: Option<u64>,
    ) -> Origin {
        let rank = self.endpoints[ep].rank;
        let serial = Serial {
            rank,
            number: self.ranks[rank as usize].operations,
        };
        Origin {
            ep,
            serial,
            call,
            place,
            context,
        }
    }

    /// What can be said of an endpoint and its peer, with no operation in mind.
    pub(super) fn occasion_at(&self, ep: Ep, peer: Option<Ep>, side: usize) -> Situation {
        let endpoint = &self.endpoints[ep];
        Situation {
            facts: endpoint.facts,
            peer_caps: peer
                .map(|peer| self.endpoints[peer].profile.info.caps)
                .unwrap_or_default(),
            cq_fill: endpoint.cqs[side].map_or(0, |cq| self.cqs[cq].entries.len() as u64),
            outstanding: [endpoint.transmitting, endpoint.receiving][side],
            rank: endpoint.rank.into(),
            peer_rank: peer.map(|peer| self.endpoints[peer].rank.into()),
            time: self.acting_at,
            ..Situation::default()
        }
    }

    /// What can be said of a transfer, as its initiator sees it.
    pub(super) fn occasion_of(&self, tx: Tx) -> Situation {
        let transfer = &self.transfers[tx];
        Situation {
            facts: transfer.facts,
            flags: transfer.flags,
            size: transfer.size as u64,
            stale_size: (self.endpoints[transfer.origin.ep].records.as_ref())
                .map_or(0, |it| it.stale_size(tx)),
            segments: transfer.local.len() as u64,
            remote_segments: transfer.remote().len() as u64,
            tag: transfer.tag,
            data: transfer.data,
            atomic: transfer.atomic(),
            unexpected: self.links[transfer.link].unexpected.into(),
            ..self.occasion_at(transfer.origin.ep, Some(transfer.to), 0)
        }
    }

    /// Whether a clause fires. A call that is repeated, as after `FI_EAGAIN`, is counted once, and
    /// is refused by chance at most once.
    pub(super) fn fires(
        &mut self,
        clause: &CompiledClause,
        situation: &Situation,
        origin: &Origin,
        peer: Option<Ep>,
        point: Point,
    ) -> bool {
        if !clause.matches(situation) {
            return false;
        }
        if !clause.is_occasional {
            return true;
        }
        let tally = self
            .tallies
            .entry((clause.number, origin.ep, peer))
            .or_default();
        let may_repeat =
            point == Point::Post || (point == Point::Read && clause.then.edit.is_none());
        if let Some((_, fired)) = tally
            .last_call
            .filter(|(number, _)| may_repeat && *number == origin.serial.number)
        {
            return fired && clause.then.refuse.is_none();
        }
        tally.matches += 1;
        let fired = clause.is_due(
            tally.matches,
            self.random
                .draw(origin.serial, Purpose::Chance(clause.number)),
        );
        tally.last_call = Some((origin.serial.number, fired));
        fired
    }

    /// The effects that end a call or its process: `kill = "heap"`, `die` and `refuse`.
    pub(super) fn apply_to_call(
        &mut self,
        clause: &CompiledClause,
        origin: &Origin,
        peer: Option<Ep>,
    ) -> Result {
        let rank = origin.serial.rank as usize;
        if clause.then.kill == Some(Kill::Heap) {
            self.ranks[rank].doom = Some(clause.rule);
        }
        if let Some(death) = clause.then.die {
            return Err(self.die(rank, Some(clause.rule), death, origin.call, origin.place));
        }
        match clause.then.refuse {
            None => Ok(()),
            Some(Code::EAGAIN) => {
                if clause.is_occasional {
                    self.wake(rank);
                }
                Err(self.again(
                    origin,
                    peer,
                    super::connection::Reason::Rule,
                    Some(clause.rule),
                ))
            }
            Some(code) => {
                self.record(Effect::Refused(code), Some(clause.rule), origin, peer);
                self.tell(rank, code.0 as u64);
                self.failed_calls.expect(Some(clause.rule), peer);
                // Only `FI_EAGAIN` invites a retry, so the next call is counted and drawn anew.
                self.ranks[rank].operations += u64::from(clause.is_occasional);
                let why = format!("rule {}", self.rulebook.rule(clause.rule).name);
                Err(Error::refused(origin.call, code, why))
            }
        }
    }

    /// Ends the run where the real provider would end the process.
    #[cold]
    pub(super) fn die(
        &mut self,
        rank: usize,
        rule: Option<RuleId>,
        death: Death,
        call: &'static str,
        place: Place,
    ) -> Error {
        let (kind, what) = match death {
            Death::Crash => ("crash", "crashes"),
            Death::Abort => ("crash", "aborts"),
            Death::Hang => ("stuck", "spins for ever inside the library"),
        };
        let message = format!("On the real provider, rank {rank} {what} over this {call}.");
        let finding = self.finding(kind, rule, Blame::Provider, message, rank, place);
        self.end_with(death, finding);
        Error::refused(call, Code::EOTHER, format!("the provider {what}"))
    }

    /// An operation's buffer is not mapped.
    #[cold]
    pub(super) fn crash_on_address(&mut self, origin: &Origin) {
        let rank = origin.serial.rank as usize;
        let message = format!(
            "Rank {rank}'s {} reached memory that is not mapped.",
            origin.call
        );
        let finding = self.finding(
            "bad-address",
            None,
            Blame::Program,
            message,
            rank,
            origin.place,
        );
        self.end_with(Death::Crash, finding);
    }

    fn end_with(&mut self, death: Death, finding: Finding) {
        if self.death.is_none() {
            self.death = Some(death);
            self.findings.insert(0, finding);
        }
    }
}
