//! Who talks to whom, and in which round.

use indexmap::IndexMap;

use super::choices::Pattern;
use super::exchange::RECEIVER;

/// A rank's part in one round. With no peers, it only keeps in step with the others.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Role {
    pub peers: Vec<usize>,
    pub is_receiver: bool,
    /// Its place among its peer's own peers.
    pub position: usize,
}

impl Role {
    pub fn around_receiver(rank: usize, senders: usize) -> Self {
        Self {
            peers: match rank {
                RECEIVER => (1..=senders).collect(),
                _ => vec![RECEIVER],
            },
            is_receiver: rank == RECEIVER,
            position: rank.saturating_sub(1),
        }
    }
}

/// How many pairs a pattern has.
pub(super) fn count(pattern: Pattern, ranks: usize) -> usize {
    match pattern {
        Pattern::All => ranks * (ranks - 1) / 2,
        Pattern::Ring if ranks == 2 => 1,
        Pattern::Ring => ranks,
        Pattern::Bisection => ranks.div_ceil(2),
    }
}

/// The pairs among `0..n`, in an order in which neighbours seldom share a member.
fn pairs(pattern: Pattern, n: usize) -> Vec<(usize, usize)> {
    match pattern {
        // The circle method of tournaments. With an odd `n`, the fixed player stands for a bye.
        Pattern::All => {
            let circle = n.next_multiple_of(2) - 1;
            let of_round = |round: usize| {
                let facing =
                    move |step| ((round + step) % circle, (round + circle - step) % circle);
                let fixed = (circle < n).then_some((round, circle));
                (1..=circle / 2).map(facing).chain(fixed)
            };
            (0..circle).flat_map(of_round).collect()
        }
        Pattern::Ring => {
            let links = count(pattern, n);
            let firsts = (0..links).step_by(2).chain((1..links).step_by(2));
            firsts.map(|first| (first, (first + 1) % n)).collect()
        }
        Pattern::Bisection => (0..n.div_ceil(2)).map(|it| (it, it + n / 2)).collect(),
    }
}

/// A rank's role in each round, where `hosts` has each rank's host. No two pairs of a round share one.
pub(super) fn roles_of(rank: usize, pattern: Pattern, hosts: &[String]) -> Vec<Role> {
    let mut ranks_on = IndexMap::<_, usize>::new();
    let place = |(rank, host)| {
        let entry = ranks_on.entry(host);
        let (host, count) = (entry.index(), entry.or_default());
        *count += 1;
        (*count, host, rank)
    };
    let mut places: Vec<_> = hosts.iter().enumerate().map(place).collect();
    // Either order makes the pairs of its pattern cross between hosts.
    match pattern {
        Pattern::Bisection => places.sort_by_key(|&(local, host, _)| (host, local)),
        _ => places.sort_unstable(),
    }
    let (mut free_from, mut roles) = (vec![0; ranks_on.len()], Vec::new());
    for (a, b) in pairs(pattern, hosts.len()) {
        let [(_, host_a, a), (_, host_b, b)] = [places[a], places[b]];
        let round = usize::max(free_from[host_a], free_from[host_b]);
        (free_from[host_a], free_from[host_b]) = (round + 1, round + 1);
        roles.resize(roles.len().max(round + 1), Role::default());
        if rank == a || rank == b {
            roles[round].peers.push(a + b - rank);
            roles[round].is_receiver = rank == a.min(b);
        }
    }
    roles
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_pair_meets_once_in_a_round_that_shares_no_host() {
        for (ranks, per_host) in (2..20).flat_map(|ranks| [1, 2, 3].map(|it| (ranks, it))) {
            let hosts = Vec::from_iter((0..ranks).map(|rank| (rank / per_host).to_string()));
            for &pattern in Pattern::ALL {
                let roles = Vec::from_iter((0..ranks).map(|rank| roles_of(rank, pattern, &hosts)));
                let mut met = BTreeSet::new();
                for (round, _) in roles[0].iter().enumerate() {
                    let mut busy = BTreeSet::new();
                    for a in (0..ranks).filter(|rank| roles[*rank][round].is_receiver) {
                        let b = roles[a][round].peers[0];
                        assert_eq!(roles[b][round].peers, [a]);
                        let own = BTreeSet::from([&hosts[a], &hosts[b]]);
                        assert!(met.insert((a, b)) && own.into_iter().all(|it| busy.insert(it)));
                    }
                }
                assert_eq!(met.len(), count(pattern, ranks), "{pattern} of {ranks}");
                let members = BTreeSet::from_iter(met.iter().flat_map(|it| [it.0, it.1]));
                assert_eq!(members.len(), ranks);
                if per_host == 1 && pattern == Pattern::All {
                    assert_eq!(roles[0].len(), ranks.next_multiple_of(2) - 1);
                }
            }
        }
    }
}
