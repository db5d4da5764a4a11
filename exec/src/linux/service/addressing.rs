//! The calls that take a name or look one up.

use muslin_provider::protocol::{Address, Fid, Reply};
use muslin_transport::Code;

use super::answer::{Result, Yield, failed, value};
use super::memory::Fabric;
use super::names::Names;
use super::objects::{Held, Objects};

pub fn take_port(
    fabric: &mut Fabric,
    objects: &Objects,
    names: &mut Names,
    port: u16,
    name: Vec<u8>,
) -> Result<Address> {
    let former = names.owner_of(objects.host, port).map(<[u8]>::to_vec);
    let address = names.bind(objects.rank, objects.host, port, name.clone())?;
    if let Some(former) = former {
        fabric.take_over_name(&former, &name);
    }
    for rank in std::mem::take(&mut names.waiting) {
        fabric.wake(rank);
    }
    Ok(address)
}

pub fn set_name(
    fabric: &mut Fabric,
    objects: &mut Objects,
    names: &mut Names,
    fid: Fid,
    wanted: Address,
) -> Result {
    let held = objects.held(fid)?;
    let (old, object) = (held.address().ok_or(Code::EINVAL)?, held.object());
    if wanted.port == 0 || wanted.port == old.port {
        return Ok(Reply::Done);
    }
    let name = object.map_or(Ok(Vec::new()), |object| fabric.name(objects.rank, object))?;
    let new = take_port(fabric, objects, names, wanted.port, name)?;
    names.release(old);
    match objects.held(fid)? {
        Held::Endpoint(endpoint) => endpoint.address = new,
        Held::Listener(listener) => listener.address = new,
        _ => {}
    }
    Ok(Reply::Done)
}

/// An address that nobody has is waited for. At last it stands for a peer that has gone, since
/// real providers take any address.
pub fn av_insert(
    fabric: &mut Fabric,
    objects: &mut Objects,
    names: &mut Names,
    fid: Fid,
    address: Address,
    is_last_chance: bool,
) -> Result<(Reply, Yield)> {
    let id = *objects.av(fid)?;
    let name = match names.find(objects.rank, address) {
        Some(name) => name.to_vec(),
        None if is_last_chance => {
            let name = fabric.name_of_absent_peer(objects.rank, id)?;
            names.alias(name.clone(), address);
            name
        }
        None => {
            names.waiting.insert(objects.rank);
            return Ok((failed(Code::EADDRNOTAVAIL), Yield::Empty(fid)));
        }
    };
    let addr = fabric.av_insert(objects.rank, id, &name)?;
    Ok((value(addr.0), Yield::Something))
}
