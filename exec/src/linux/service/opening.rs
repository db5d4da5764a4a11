//! Opening, binding and closing objects.

use std::collections::VecDeque;

use muslin_provider::protocol::{Description, Fid, Opening, Reply};
use muslin_sim::fabric::{QueueAttr, RegionAttr};
use muslin_sys::{
    FI_AV_AUTH_KEY, FI_AV_USER_ID, FI_CQ_FORMAT_TAGGED, FI_REMOTE_WRITE, FI_SELECTIVE_COMPLETION,
    FI_WAIT_NONE,
};
use muslin_transport::{
    Access, AvType, Binding, Caps, Code, Count, EndpointType, Flags, Iface, Object, Registration,
};

use super::address::{Address, Format};
use super::addressing::{decode, take_address};
use super::answer::{Failure, Result, value};
use super::auth_keys;
use super::info::{Offers, endpoint_name};
use super::memory::Fabric;
use super::names::Names;
use super::objects::{Av, Counter, Cq, Domain, Endpoint, Eq, Held, Listener, Objects};

fn not_offered(call: &str) -> Failure {
    Failure::because(Code::ENOSYS, &format!("the provider has no {call}"))
}

pub fn open(
    fabric: &mut Fabric,
    objects: &mut Objects,
    names: &mut Names,
    offers: Offers,
    (fid, parent): (Fid, Fid),
    what: &Opening,
) -> Result {
    let (rank, domain) = (objects.rank, objects.domain(parent).map(|domain| domain.id));
    let wait_set = match *what {
        Opening::Cq { wait_set, .. }
        | Opening::Counter { wait_set, .. }
        | Opening::Eq { wait_set } => wait_set,
        _ => None,
    };
    wait_set.map(|set| objects.wait_set(set)).transpose()?;
    let mut reply = Reply::Done;
    let held = match *what {
        Opening::Fabric { api } => Held::Fabric { api },
        Opening::Domain { ref info } => open_domain(fabric, objects, offers, parent, info)?,
        Opening::Av { kind, count, flags } => {
            let Domain {
                id,
                ref info,
                format,
                auth_key_limits,
                ..
            } = *objects.domain(parent)?;
            let kind = AvType::from_raw(kind).or(info.av_type);
            let has_user_ids = offers.offer_of(info).caps.contains(Caps::AV_USER_ID);
            reply = value(kind.unwrap_or(AvType::Table) as u64);
            Held::Av(Box::new(Av {
                id: fabric.open_av(rank, id, kind, count)?,
                format,
                has_user_ids,
                awaits_user_ids: has_user_ids && flags & FI_AV_USER_ID != 0,
                auth_key_limits,
                auth_keys: Vec::new(),
                key_of_addr: Default::default(),
            }))
        }
        Opening::Cq {
            size,
            format,
            wait_obj,
            ..
        } => {
            let (is_tagged, has_wait_object) =
                (format == FI_CQ_FORMAT_TAGGED, wait_obj != FI_WAIT_NONE);
            let attr = QueueAttr {
                size,
                is_tagged,
                has_wait_object,
            };
            Held::Cq(Cq {
                id: fabric.open_cq(rank, domain?, attr)?,
                format: objects.domain(parent)?.format,
                is_signalled: false,
                has_wait_object,
            })
        }
        Opening::Counter { wait_obj, .. } => {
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
        Opening::Eq { .. } => Held::Eq(Eq {
            id: fabric.open_eq(rank),
            written: VecDeque::new(),
        }),
        Opening::WaitSet if offers.model.identity().wait_sets == Some(true) => {
            Held::WaitSet(Vec::new())
        }
        Opening::WaitSet => return Err(not_offered("wait sets")),
        Opening::Endpoint { ref info } => {
            open_endpoint(fabric, objects, names, offers, parent, info)?
        }
        Opening::SharedReceives { size, op_flags } => {
            let Domain {
                id,
                ref info,
                format,
                ..
            } = *objects.domain(parent)?;
            if offers.offer_of(info).max_ep_srx_ctx.unwrap_or_default().0 == 0 {
                return Err(not_offered("shared receive contexts"));
            }
            let mut info = info.clone();
            info.rx_size = if size == 0 { info.rx_size } else { size };
            info.rx_flags = Flags::from_bits_truncate(op_flags);
            let id = fabric.open_shared_receives(rank, id, &info)?;
            Held::Endpoint(Box::new(Endpoint {
                id,
                format,
                lease: None,
                destination: None,
            }))
        }
        Opening::Listener { info: ref asked } => {
            let (api, format) = (objects.api_of(parent)?, Format::from_raw(asked.addr_format));
            let node = offers.node(objects.host, offers.nic_in(asked));
            let (info, wanted) = (
                offers.info_in(asked, api)?,
                wanted_address(objects, node, asked)?,
            );
            Held::Listener(Box::new(Listener {
                id: None,
                eq: None,
                info,
                description: Description {
                    api,
                    ..*asked.clone()
                },
                lease: Some(take_address(
                    fabric,
                    (rank, node),
                    names,
                    (format, &wanted),
                    Vec::new(),
                )?),
            }))
        }
        Opening::Region {
            address,
            len,
            access,
            key,
            buffers,
            iface,
            dmabuf,
        } => {
            let info = &objects.domain(parent)?.info;
            let most = offers.offer_of(info).mr_iov_limit;
            let most = most.map_or(1, |most| most.0.max(1));
            if !(1..=most).contains(&(buffers as u64)) {
                return Err(Failure::invalid(&format!("mr_iov_limit is {most}")));
            } else if dmabuf.is_some_and(|fd| !fabric.memory().has_descriptor(rank, fd)) {
                return Err(Failure::because(Code::EBADF, "the dmabuf's fd is not open"));
            }
            // fi_mr(3): without FI_HMEM the field is ignored, so it may hold anything.
            let iface = Iface::from_raw(if info.caps.contains(Caps::HMEM) {
                iface
            } else {
                0
            });
            let attr = RegionAttr {
                address,
                len,
                access: Access::from_bits_truncate(access),
                key: Some(key),
                iface: iface.ok_or_else(|| Failure::invalid("iface is no enum fi_hmem_iface"))?,
                is_dmabuf: dmabuf.is_some(),
            };
            let region = fabric.register(rank, domain?, &attr)?;
            reply = Reply::Registered {
                key: region.key,
                base: region.base,
            };
            Held::Region(region)
        }
    };
    objects.by_fid.insert(fid, held);
    if let Some(set) = wait_set {
        objects.wait_set(set)?.push(fid);
    }
    Ok(reply)
}

fn open_domain(
    fabric: &mut Fabric,
    objects: &mut Objects,
    offers: Offers,
    parent: Fid,
    asked: &Description,
) -> Result<Held> {
    let api = objects.api_of(parent)?;
    let info = offers.info_in(asked, api)?;
    let offer = offers.offer_of(&info);
    let key_size = (offer.max_ep_auth_key.and(offer.auth_key_size))
        .filter(|_| asked.domain.auth_key_size == FI_AV_AUTH_KEY);
    Ok(Held::Domain(Box::new(Domain {
        id: fabric.open_domain(objects.rank, &info)?,
        fabric: parent,
        node: offers.node(objects.host, offers.nic_in(asked)),
        api,
        info,
        format: Format::from_raw(asked.addr_format),
        auth_key: auth_keys::reduce(offers.model, &asked.domain_auth_key),
        auth_key_limits: key_size.map(|size| (size.0 as usize, asked.max_ep_auth_key.max(1))),
    })))
}

/// The address that an endpoint or a listener is opened with.
fn wanted_address(objects: &mut Objects, node: usize, asked: &Description) -> Result<Address> {
    let format = Format::from_raw(asked.addr_format);
    let source = asked.source.as_deref().map(|name| decode(format, name));
    Ok(endpoint_name(objects, (format, node), source.transpose()?))
}

fn open_endpoint(
    fabric: &mut Fabric,
    objects: &mut Objects,
    names: &mut Names,
    offers: Offers,
    parent: Fid,
    asked: &Description,
) -> Result<Held> {
    let (rank, format) = (objects.rank, Format::from_raw(asked.addr_format));
    let Domain {
        id,
        api,
        auth_key,
        node,
        ..
    } = *objects.domain(parent)?;
    let (info, mut wanted) = (
        offers.info_in(asked, api)?,
        wanted_address(objects, node, asked)?,
    );
    let destination = asked
        .destination
        .as_deref()
        .and_then(|it| format.decode(it));
    let id = fabric.open_endpoint(rank, id, &info)?;
    if let Some(key) = auth_keys::reduce(offers.model, &asked.ep_auth_key).or(auth_key) {
        fabric.set_auth_key(rank, id, key)?;
    }
    let mut shared = None;
    let listener = asked.listener.and_then(|fid| objects.listener(fid).ok());
    if let Some(lease) = listener.and_then(|it| it.lease.take()) {
        // fi_endpoint(3): the new endpoint takes the address of the passive one in `handle`.
        names.release(&lease);
        wanted = lease.address;
    } else if let (Address::Ip(wanted), EndpointType::Msg) = (&mut wanted, info.endpoint) {
        // An accepted endpoint goes by its listener's address, and another that is opened from
        // the listener's info gets a port of its own.
        shared = info.request.map(|_| Address::Ip(*wanted));
        wanted.set_port(0);
    }
    let name = fabric.name(rank, Object::Endpoint(id))?;
    let mut lease = take_address(fabric, (rank, node), names, (format, &wanted), name.clone())
        .inspect_err(|_| drop(fabric.close(rank, Object::Endpoint(id))))?;
    if let Some(address) = shared.filter(|_| asked.source.is_some()) {
        names.alias(name, address.clone());
        lease.address = address;
    }
    Ok(Held::Endpoint(Box::new(Endpoint {
        id,
        format,
        lease: Some(lease),
        destination,
    })))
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
    if matches!(held, Held::WaitSet(members) if !members.is_empty()) {
        return Err(Failure::because(
            Code::EBUSY,
            "a queue or counter still uses the wait set",
        ));
    }
    let (object, lease) = (held.object(), held.lease().map(|(_, lease)| lease.clone()));
    let may_be_member = matches!(held, Held::Cq(_) | Held::Counter(_) | Held::Eq(_));
    object.map_or(Ok(()), |object| fabric.close(objects.rank, object))?;
    lease.iter().for_each(|lease| names.release(lease));
    objects.by_fid.remove(&fid);
    objects.options.retain(|(owner, _), _| *owner != fid);
    for held in objects.by_fid.values_mut().take_while(|_| may_be_member) {
        if let Held::WaitSet(members) = held {
            members.retain(|member| *member != fid);
        }
    }
    Ok(Reply::Done)
}

pub fn bind(
    fabric: &mut Fabric,
    objects: &mut Objects,
    offers: Offers,
    (fid, to): (Fid, Fid),
    flags: u64,
) -> Result {
    let is_shared_context = matches!(objects.held(to)?, Held::Endpoint(it) if it.lease.is_none());
    let other = objects.held(to)?.object().ok_or(Code::EINVAL)?;
    let kinds = Flags::from_bits_retain(flags & !FI_SELECTIVE_COMPLETION);
    let endpoint = match (objects.held(fid)?, other) {
        // The queues of the endpoints that use a shared receive context get its entries.
        (Held::Endpoint(shared), _) if shared.lease.is_none() => return Ok(Reply::Done),
        (Held::Endpoint(endpoint), Object::Endpoint(shared)) if is_shared_context => {
            let id = endpoint.id;
            fabric.bind_shared_receives(objects.rank, id, shared)?;
            return Ok(Reply::Done);
        }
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
        (&mut Held::Region(Registration { id, .. }), Object::Counter(counter)) => {
            if offers.model.identity().region_counters != Some(true) {
                return Err(not_offered("counters on regions"));
            } else if flags != FI_REMOTE_WRITE {
                return Err(Failure::invalid(
                    "a region's counter is bound for FI_REMOTE_WRITE",
                ));
            }
            fabric.bind_region_counter(objects.rank, id, counter)?;
            return Ok(Reply::Done);
        }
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
