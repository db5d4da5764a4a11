//! Authorization keys, as programs pass them.

use muslin_models::Model;
use muslin_models::random::mix;
use muslin_provider::protocol::{Fid, Reply};
use muslin_transport::{Addr, Code};

use super::answer::{Failure, Result, value};
use super::memory::Fabric;
use super::objects::Objects;

/// The number by which the fabric compares a key. No bytes are no key.
pub fn reduce(model: &Model, key: &[u8]) -> Option<u64> {
    let word =
        |bytes: &[u8]| (bytes.iter().rev()).fold(0, |word, byte| word << 8 | u64::from(*byte));
    let mut words = key.chunks(size_of::<u64>()).map(word);
    match model.identity().auth_key_mask {
        Some(mask) => words.next().map(|first| first & mask.0),
        None => words.reduce(mix),
    }
}

/// `fi_av_insert_auth_key`
pub fn insert(
    fabric: &mut Fabric,
    objects: &mut Objects,
    model: &Model,
    fid: Fid,
    bytes: &[u8],
) -> Result {
    let (rank, av) = (objects.rank, objects.av(fid)?);
    let no_keys = || Failure::invalid("the domain was opened without FI_AV_AUTH_KEY");
    let (size, most) = av.auth_key_limits.ok_or_else(no_keys)?;
    let key = reduce(model, bytes).filter(|_| bytes.len() == size);
    let key = key.ok_or_else(|| Failure::invalid(&format!("a key has {size} bytes")))?;
    if let Some(known) = av.auth_keys.iter().position(|(known, _)| *known == key) {
        return Ok(value(known as u64));
    } else if av.auth_keys.len() >= most {
        let why = format!("the domain's max_ep_auth_key is {most}");
        return Err(Failure::because(Code::ENOSPC, &why));
    }
    let handle = av.auth_keys.len() as u64;
    let id = if av.awaits_user_ids {
        Addr::NOTAVAIL
    } else {
        Addr(handle)
    };
    fabric.av_insert_auth_key(rank, av.id, key, id)?;
    av.auth_keys.push((key, bytes.to_vec()));
    Ok(value(handle))
}

/// `fi_av_lookup_auth_key`
pub fn look_up(objects: &mut Objects, fid: Fid, addr: u64) -> Result {
    let av = objects.av(fid)?;
    let handle = av.key_of_addr.get(&addr).ok_or(Code::EINVAL)?;
    Ok(Reply::Bytes {
        bytes: av.auth_keys[*handle as usize].1.clone(),
    })
}
