//! Authorization keys: which one an operation is sent with, and whether its target holds that.
//!
//! The driver reduces a key to a number. An endpoint that was given none has its job's default,
//! which a model cannot know, so it is taken to agree with any.

use muslin_models::rules::Fact;
use muslin_transport::{Addr, AvId, EndpointId, Result};

use super::{addresses, lookup};
use crate::base::{Ep, LinkKey};
use crate::parts::Parts;

pub fn set_auth_key(p: &mut Parts, rank: usize, id: EndpointId, key: u64) -> Result {
    let ep = lookup::endpoint(p, rank, id, "fi_endpoint")?;
    p.endpoints.set_auth_key(ep, key);
    Ok(())
}

pub fn av_insert_auth_key(p: &mut Parts, rank: usize, av: AvId, key: u64, id: Addr) -> Result {
    let av = lookup::av(p, rank, av, "fi_av_insert_auth_key")?;
    p.addresses.put_auth_key(av, key, id);
    Ok(())
}

pub fn av_set_auth_key(p: &mut Parts, rank: usize, av: AvId, addr: Addr, key: u64) -> Result {
    let av = lookup::av(p, rank, av, "fi_av_insert")?;
    p.addresses.set_auth_key(av, addr, key);
    for ep in addresses::users_of(p, av) {
        p.endpoints.set_route(ep, None);
    }
    Ok(())
}

/// The keys of an endpoint's address vector.
#[inline]
fn inserted_keys(p: &Parts, ep: Ep) -> &[(u64, Addr)] {
    (p.endpoints[ep].av).map_or(&[], |av| p.addresses[av].auth_keys())
}

fn key_towards(p: &Parts, from: Ep, to: Ep) -> Option<u64> {
    let sender = &p.endpoints[from];
    let inserted = sender.av.and_then(|av| p.addresses[av].auth_key_for(to));
    inserted.or(sender.auth_key)
}

/// What a source error at `to` reports for the key that `from` sends with.
pub(super) fn id_of_key(p: &Parts, from: Ep, to: Ep) -> Option<Addr> {
    let (key, mut keys) = (key_towards(p, from, to), inserted_keys(p, to).iter());
    keys.find(|it| key.is_none_or(|key| it.0 == key))
        .map(|(_, id)| *id)
}

/// Gives a link the fact `unauthorized`, or takes that away.
#[inline]
pub(super) fn judge(p: &mut Parts, from: Ep, link: LinkKey) {
    if p.endpoints[from].auth_key.is_none() && inserted_keys(p, from).is_empty() {
        return;
    }
    let to = p.channels[link].to;
    let inserted = inserted_keys(p, to).iter().map(|(key, _)| *key);
    let held: Vec<_> = inserted.chain(p.endpoints[to].auth_key).collect();
    let is_refused =
        key_towards(p, from, to).is_some_and(|key| !held.is_empty() && !held.contains(&key));
    p.channels.set_fact(link, Fact::Unauthorized, is_refused);
}
