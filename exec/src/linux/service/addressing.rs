//! The calls that take a name or look one up.

use muslin_provider::protocol::{Fid, Reply};
use muslin_sys::{FI_AUTH_KEY, FI_AV_USER_ID};
use muslin_transport::{Addr, Code};

use super::address::{Address, Format};
use super::answer::{Failure, Result, Yield, failed, value};
use super::memory::Fabric;
use super::names::{Lease, Names};
use super::objects::{Held, Objects};

pub fn decode(format: Format, name: &[u8]) -> Result<Address> {
    let why = "the name is not one that fi_getname or fi_getinfo gave";
    format.decode(name).ok_or_else(|| Failure::invalid(why))
}

pub fn reply(format: Format, address: &Address) -> Reply {
    Reply::Bytes {
        bytes: format.encode(address),
    }
}

/// `name` is the fabric's name for the endpoint.
pub fn take_address(
    fabric: &mut Fabric,
    (rank, node): (usize, usize),
    names: &mut Names,
    wanted: (Format, &Address),
    name: Vec<u8>,
) -> Result<Lease> {
    let (lease, former) = names.bind((rank, node), wanted, name.clone())?;
    if let Some(former) = former {
        fabric.take_over_name(&former, &name);
    }
    for rank in std::mem::take(&mut names.waiting) {
        fabric.wake(rank);
    }
    Ok(lease)
}

pub fn get_name(objects: &mut Objects, fid: Fid) -> Result {
    let (format, lease) = objects.held(fid)?.lease().ok_or(Code::EINVAL)?;
    Ok(reply(format, &lease.address))
}

pub fn set_name(
    fabric: &mut Fabric,
    objects: &mut Objects,
    names: &mut Names,
    fid: Fid,
    name: &[u8],
) -> Result {
    let held = objects.held(fid)?;
    let (format, old) = held.lease().ok_or(Code::EINVAL)?;
    let (old, object, wanted) = (old.clone(), held.object(), decode(format, name)?);
    let name = object.map_or(Ok(Vec::new()), |object| fabric.name(objects.rank, object))?;
    let owner = (objects.rank, old.node);
    names.release(&old);
    let taken = take_address(fabric, owner, names, (format, &wanted), name.clone());
    let lease = match &taken {
        Ok(lease) => lease.clone(),
        Err(_) => take_address(fabric, owner, names, (format, &old.address), name)?,
    };
    match objects.held(fid)? {
        Held::Endpoint(endpoint) => endpoint.lease = Some(lease),
        Held::Listener(listener) => listener.lease = Some(lease),
        _ => {}
    }
    taken.map(|_| Reply::Done)
}

/// An address that nobody has is waited for. At last it stands for a peer that has gone, since
/// real providers take any address. `given` is what the program put into its `fi_addr`.
pub fn av_insert(
    fabric: &mut Fabric,
    objects: &mut Objects,
    names: &mut Names,
    (fid, name): (Fid, &[u8]),
    (flags, given): (u64, u64),
    is_last_chance: bool,
) -> Result<(Reply, Yield)> {
    let (rank, av) = (objects.rank, objects.av(fid)?);
    let address = decode(av.format, name)?;
    let key = (flags & FI_AUTH_KEY != 0)
        .then(|| av.auth_key(given))
        .transpose()?;
    let name = match names.find(rank, &address) {
        Some(name) => name.to_vec(),
        None if is_last_chance => {
            let name = fabric.name_of_absent_peer(rank, av.id)?;
            names.alias(name.clone(), address);
            name
        }
        None => {
            names.waiting.insert(rank);
            return Ok((failed(Code::EADDRNOTAVAIL), Yield::Empty(fid)));
        }
    };
    let addr = fabric.av_insert(rank, av.id, &name)?;
    if let Some(key) = key {
        fabric.av_set_auth_key(rank, av.id, addr, key)?;
        av.key_of_addr.insert(addr.0, given);
    }
    if av.has_user_ids && flags & FI_AV_USER_ID != 0 {
        fabric.av_set_user_id(rank, av.id, addr, Addr(given))?;
    } else if av.awaits_user_ids {
        fabric.av_set_user_id(rank, av.id, addr, Addr::NOTAVAIL)?;
    }
    Ok((value(addr.0), Yield::Something))
}

pub fn av_lookup(
    fabric: &mut Fabric,
    objects: &mut Objects,
    names: &Names,
    fid: Fid,
    addr: u64,
) -> Result {
    let (rank, av) = (objects.rank, objects.av(fid)?);
    let name = fabric.av_lookup(rank, av.id, Addr(addr))?;
    Ok(reply(
        av.format,
        names.address_of(&name).ok_or(Code::EINVAL)?,
    ))
}

pub fn set_user_id(
    fabric: &mut Fabric,
    objects: &mut Objects,
    fid: Fid,
    (addr, user_id): (u64, u64),
    flags: u64,
) -> Result {
    let (rank, av) = (objects.rank, objects.av(fid)?);
    if !av.has_user_ids {
        return Err(Failure::because(
            Code::ENOSYS,
            "the provider has no FI_AV_USER_ID",
        ));
    } else if !av.awaits_user_ids {
        return Err(Failure::invalid(
            "the address vector was opened without FI_AV_USER_ID",
        ));
    } else if flags & FI_AUTH_KEY != 0 {
        fabric.av_insert_auth_key(rank, av.id, av.auth_key(addr)?, Addr(user_id))?;
    } else {
        fabric.av_set_user_id(rank, av.id, Addr(addr), Addr(user_id))?;
    }
    Ok(Reply::Done)
}
