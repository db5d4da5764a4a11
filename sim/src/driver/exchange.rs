//! The rounds of out-of-band exchange.

use std::collections::VecDeque;

use muslin_transport::Gathered;

pub(super) struct Exchange {
    rounds: VecDeque<Round>,
    first: u64,
    /// A restarted rank joins its rounds again, and gets what the others gave the first time.
    keeps_rounds: bool,
}

struct Round {
    contributions: Vec<Option<Vec<u8>>>,
    missing: usize,
    gathered: Option<Gathered>,
    uncollected: usize,
}

impl Exchange {
    pub fn new(keeps_rounds: bool) -> Self {
        Self {
            rounds: VecDeque::new(),
            first: 0,
            keeps_rounds,
        }
    }

    /// True if this contribution completes its round.
    pub fn contribute(&mut self, round: u64, (rank, size): (usize, usize), bytes: &[u8]) -> bool {
        let index = (round - self.first) as usize;
        if index == self.rounds.len() {
            self.rounds.push_back(Round {
                contributions: vec![None; size],
                missing: size,
                gathered: None,
                uncollected: size,
            });
        }
        let round = &mut self.rounds[index];
        if let Some(gathered) = &mut round.gathered {
            let parts = gathered.iter().enumerate();
            let part = |(index, old): (_, &[u8])| if index == rank { bytes } else { old }.to_vec();
            *gathered = parts.map(part).collect();
            return false;
        }
        let is_new = round.contributions[rank].replace(bytes.to_vec()).is_none();
        round.missing -= usize::from(is_new);
        if round.missing == 0 {
            let contributions = std::mem::take(&mut round.contributions);
            round.gathered = Some(contributions.into_iter().flatten().collect());
        }
        round.missing == 0
    }

    pub fn collect(&mut self, round: u64) -> Option<Gathered> {
        let round = self
            .rounds
            .get_mut(round.checked_sub(self.first)? as usize)?;
        let gathered = round.gathered.clone()?;
        round.uncollected = round.uncollected.saturating_sub(1);
        while !self.keeps_rounds && self.rounds.front().is_some_and(|it| it.uncollected == 0) {
            self.rounds.pop_front();
            self.first += 1;
        }
        Some(gathered)
    }
}
