//! The values that a program gets and sets on an endpoint or a domain.

use muslin_models::Model;
use muslin_models::schema::{OptionCalls, ProviderOption};
use muslin_provider::protocol::{Fid, OptionAccess, OptionPath, Reply};
use muslin_sim::fabric::Memory;
use muslin_sys::{FI_OPT_CM_DATA_SIZE, FI_OPT_MIN_MULTI_RECV};
use muslin_transport::{Code, EndpointOption};

use super::answer::{Failure, Result, value};
use super::memory::Fabric;
use super::objects::{Held, Objects};

fn find<'a>(model: &'a Model, it: &OptionAccess) -> Option<&'a ProviderOption> {
    let calls = match it.path {
        OptionPath::Endpoint => OptionCalls::Endpoint,
        OptionPath::Control => OptionCalls::Control,
        OptionPath::DomainOps => OptionCalls::DomainOps,
    };
    // The command of `fi_control` alone says which way the value goes.
    let has_number = |option: &ProviderOption| match it.is_set {
        Some(true) => option.set == Some(it.number),
        Some(false) => option.get == Some(it.number),
        None => [option.set, option.get].contains(&Some(it.number)),
    };
    (model.identity().options.iter().flatten()).find(|it| it.calls == calls && has_number(it))
}

fn load(fabric: &mut Fabric, rank: usize, it: &OptionAccess, size: usize) -> Result<u64> {
    let mut bytes = [0; 8];
    if it.room.is_some_and(|room| room != size) {
        return Err(Failure::invalid(&format!("the option has {size} bytes")));
    }
    let is_read = fabric.memory().read(rank, it.address, &mut bytes[..size]);
    Ok(is_read
        .then(|| u64::from_le_bytes(bytes))
        .ok_or(Code::EINVAL)?)
}

/// Replies with the size.
fn store(
    fabric: &mut Fabric,
    rank: usize,
    it: &OptionAccess,
    (found, size): (u64, usize),
) -> Result {
    if it.room.is_some_and(|room| room < size) {
        return Err(Code::ETOOSMALL.into());
    }
    let bytes = &found.to_le_bytes()[..size];
    let is_written = fabric.memory().write_context(rank, it.address, bytes);
    Ok(is_written.then(|| value(size as u64)).ok_or(Code::EINVAL)?)
}

pub fn access(
    fabric: &mut Fabric,
    objects: &mut Objects,
    model: &Model,
    fid: Fid,
    it: &OptionAccess,
) -> Result {
    let (rank, is_listener) = (
        objects.rank,
        matches!(objects.held(fid)?, Held::Listener(_)),
    );
    let Some(option) = find(model, it).filter(|_| !is_listener) else {
        return match it.path {
            OptionPath::Endpoint => access_common(fabric, objects, fid, it),
            OptionPath::Control => Err(Failure::unsupported(&format!(
                "fi_control (command {})",
                it.number
            ))),
            OptionPath::DomainOps => Err(Failure::unsupported(&format!(
                "the domain's option {}",
                it.number
            ))),
        };
    };
    let (key, size) = ((fid, option.name.clone()), usize::from(option.size));
    let held = objects.options.get(&key).copied().unwrap_or(option.value.0);
    if !it.is_set.unwrap_or(option.set == Some(it.number)) {
        return store(fabric, rank, it, (held, size));
    }
    let given = load(fabric, rank, it, size)?;
    if let Some(code) = option.refuse {
        return Err(Failure::because(
            code,
            &format!("the provider refuses {}", option.name),
        ));
    }
    objects.options.insert(key, given);
    Ok(Reply::Done)
}

/// The options that the fabric itself acts on.
fn access_common(
    fabric: &mut Fabric,
    objects: &mut Objects,
    fid: Fid,
    it: &OptionAccess,
) -> Result {
    let (rank, size) = (objects.rank, size_of::<usize>());
    let found = match (objects.held(fid)?, it.number, it.is_set == Some(true)) {
        (Held::Endpoint(endpoint), FI_OPT_MIN_MULTI_RECV, true) => {
            let minimum = EndpointOption::MinMultiRecv(load(fabric, rank, it, size)? as usize);
            fabric.set_option(rank, endpoint.id, minimum)?;
            return Ok(Reply::Done);
        }
        (Held::Endpoint(endpoint), number, true) => {
            fabric.set_unknown_option(rank, endpoint.id, number as u64)?;
            return Ok(Reply::Done);
        }
        (Held::Endpoint(endpoint), number, false) => {
            let (min_multi_recv, cm_data_size) =
                fabric.get_options(rank, endpoint.id, number as u64)?;
            match number {
                FI_OPT_MIN_MULTI_RECV => min_multi_recv,
                FI_OPT_CM_DATA_SIZE => cm_data_size,
                _ => return Err(Code::ENOPROTOOPT.into()),
            }
        }
        (Held::Listener(listener), FI_OPT_CM_DATA_SIZE, false) => {
            fabric.cm_data_size(&listener.info)
        }
        (Held::Listener(_), ..) => return Err(Code::ENOPROTOOPT.into()),
        _ => return Err(Code::EINVAL.into()),
    };
    store(fabric, rank, it, (found as u64, size))
}
