//! Opening, binding and closing objects.

use std::collections::VecDeque;

use muslin_provider::protocol::{Description, Fid, Opening, Reply};
use muslin_sim::fabric::QueueAttr;
use muslin_sys::{
    FI_CQ_FORMAT_TAGGED, FI_OPT_CM_DATA_SIZE, FI_OPT_MIN_MULTI_RECV, FI_SELECTIVE_COMPLETION,
    FI_WAIT_NONE,
};
use muslin_transport::{
    Access, AvType, Binding, Code, Count, EndpointType, Flags, Object, Registration,
};

use super::addressing::take_port;
use super::answer::{Failure, Result, value};
use super::info::Offers;
use super::memory::Fabric;
use super::names::Names;
use super::objects::{Counter, Cq, Domain, Endpoint, Eq, Held, Listener, Objects};

pub fn open(
    fabric: &mut Fabric,
    objects: &mut Objects,
    names: &mut Names,
    offers: Offers,
    (fid, parent): (Fid, Fid),
    what: &Opening,
) -> Result {
    let (rank, domain) = (objects.rank, objects.domain(parent).map(|domain| domain.id));
    let mut reply = Reply::Done;
    let held = match *what {
        Opening::Fabric { api } => Held::Fabric { api },
        Opening::Domain { ref info } => {
            let api = objects.api_of(parent)?;
            let info = offers.info_in(info, api)?;
            let id = fabric.open_domain(rank, &info)?;
            Held::Domain(Box::new(Domain {
                id,
                fabric: parent,
                api,
                info,
            }))
        }
        Opening::Av { kind, count } => {
            let Domain { id, ref info, .. } = *objects.domain(parent)?;
            let kind = AvType::from_raw(kind).or(info.av_type);
            reply = value(kind.unwrap_or(AvType::Table) as u64);
            Held::Av(fabric.open_av(rank, id, kind, count)?)
        }
        Opening::Cq {
            size,
            format,
            wait_obj,
        } => {
            let (is_tagged, has_wait_object) =
                (format == FI_CQ_FORMAT_TAGGED, wait_obj != FI_WAIT_NONE);
            let attr = QueueAttr {
                size,
                is_tagged,
                has_wait_object,
            };
            let id = fabric.open_cq(rank, domain?, attr)?;
            Held::Cq(Cq {
                id,
                is_signalled: false,
                has_wait_object,
            })
        }
        Opening::Counter { wait_obj } => {
            let has_wait_object = wait_obj != FI_WAIT_NONE;
            let attr = QueueAttr {
                has_wait_object,
                ..QueueAttr::default()
            };
            let id = fabric.open_counter(rank, domain?, attr)?;
            Held::Counter(Counter {
                id,
                seen: Count::default(),
                has_wait_object,
            })
        }
        Opening::Eq => Held::Eq(Eq {
            id: fabric.open_eq(rank),
            written: VecDeque::new(),
        }),
        Opening::Endpoint { info: ref asked } => {
            let Domain { id, api, .. } = *objects.domain(parent)?;
            let info = offers.info_in(asked, api)?;
            let id = fabric.open_endpoint(rank, id, &info)?;
            let name = fabric.name(rank, Object::Endpoint(id))?;
            // A connected endpoint is often opened from the info of its listener.
            let wanted = asked.source.filter(|_| info.endpoint != EndpointType::Msg);
            let address = take_port(
                fabric,
                objects,
                names,
                wanted.unwrap_or_default().port,
                name,
            )
            .inspect_err(|_| drop(fabric.close(rank, Object::Endpoint(id))))?;
            Held::Endpoint(Box::new(Endpoint {
                id,
                address,
                destination: asked.destination,
            }))
        }
        Opening::Listener { info: ref asked } => {
            let (api, port) = (
                objects.api_of(parent)?,
                asked.source.unwrap_or_default().port,
            );
            Held::Listener(Box::new(Listener {
                id: None,
                eq: None,
                info: offers.info_in(asked, api)?,
                description: Description {
                    api,
                    ..*asked.clone()
                },
                address: take_port(fabric, objects, names, port, Vec::new())?,
            }))
        }
        Opening::Region {
            address,
            len,
            access,
            key,
        } => {
            let (access, span) = (Access::from_bits_truncate(access), (address, len));
            let region = fabric.register(rank, domain?, span, access, Some(key))?;
            reply = Reply::Registered {
                key: region.key,
                base: region.base,
            };
            Held::Region(region)
        }
    };
    objects.by_fid.insert(fid, held);
    Ok(reply)
}

pub fn close(fabric: &mut Fabric, objects: &mut Objects, names: &mut Names, fid: Fid) -> Result {
    let is_its_domain = |held: &Held| matches!(held, Held::Domain(it) if it.fabric == fid);
    if matches!(objects.held(fid)?, Held::Fabric { .. })
        && objects.by_fid.values().any(is_its_domain)
    {
        return Err(Failure::because(
            Code::EBUSY,
            "a domain of the fabric is still open",
        ));
    }
    let held = objects.held(fid)?;
    let (object, address) = (held.object(), held.address());
    object.map_or(Ok(()), |object| fabric.close(objects.rank, object))?;
    address
        .into_iter()
        .for_each(|address| names.release(address));
    objects.by_fid.remove(&fid);
    Ok(Reply::Done)
}

pub fn bind(fabric: &mut Fabric, objects: &mut Objects, fid: Fid, to: Fid, flags: u64) -> Result {
    let other = objects.held(to)?.object().ok_or(Code::EINVAL)?;
    let kinds = Flags::from_bits_retain(flags & !FI_SELECTIVE_COMPLETION);
    let endpoint = match (objects.held(fid)?, other) {
        (Held::Endpoint(endpoint), _) => endpoint.id,
        (Held::Listener(listener), Object::Eq(eq)) => {
            listener.eq = Some(eq);
            return Ok(Reply::Done);
        }
        (&mut Held::Region(Registration { id, .. }), Object::Endpoint(endpoint)) => {
            fabric.bind_region(objects.rank, id, endpoint)?;
            return Ok(Reply::Done);
        }
        // A domain has no events unless it asks for them.
        (Held::Domain(_), Object::Eq(_)) if flags == 0 => return Ok(Reply::Done),
        (Held::Region(_), _) => return Err(Failure::unsupported("fi_mr_bind to a counter")),
        (Held::Domain(_), _) => return Err(Failure::unsupported("fi_domain_bind with FI_REG_MR")),
        _ => return Err(Code::EINVAL.into()),
    };
    let binding = match other {
        Object::Av(av) => Binding::Av(av),
        Object::Cq(cq) => Binding::Cq {
            cq,
            directions: kinds,
            selective: flags & FI_SELECTIVE_COMPLETION != 0,
        },
        Object::Counter(counter) => Binding::Counter(counter, kinds),
        Object::Eq(eq) => Binding::Eq(eq),
        _ => return Err(Code::EINVAL.into()),
    };
    fabric.bind(objects.rank, endpoint, binding)?;
    Ok(Reply::Done)
}

pub fn enable(fabric: &mut Fabric, objects: &mut Objects, fid: Fid) -> Result {
    if let &mut Held::Region(Registration { id, .. }) = objects.held(fid)? {
        return Ok(value(fabric.enable_region(objects.rank, id)?));
    }
    let endpoint = objects.endpoint(fid)?.id;
    fabric.enable(objects.rank, endpoint)?;
    Ok(Reply::Done)
}

pub fn get_option(fabric: &mut Fabric, objects: &mut Objects, fid: Fid, option: i32) -> Result {
    let rank = objects.rank;
    let size = match (objects.held(fid)?, option) {
        (Held::Endpoint(endpoint), _) => {
            let (min_multi_recv, cm_data_size) =
                fabric.get_options(rank, endpoint.id, option as u64)?;
            match option {
                FI_OPT_MIN_MULTI_RECV => min_multi_recv,
                FI_OPT_CM_DATA_SIZE => cm_data_size,
                _ => return Err(Code::ENOPROTOOPT.into()),
            }
        }
        (Held::Listener(listener), FI_OPT_CM_DATA_SIZE) => fabric.cm_data_size(&listener.info),
        (Held::Listener(_), _) => return Err(Code::ENOPROTOOPT.into()),
        _ => return Err(Code::EINVAL.into()),
    };
    Ok(value(size as u64))
}
