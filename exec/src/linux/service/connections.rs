//! Listening, and the events about connections.

use muslin_provider::protocol::{Description, Event, Fid, Reply};
use muslin_sys::{FI_CONNECTED, FI_CONNREQ, FI_SHUTDOWN, fi_eq_cm_entry};
use muslin_transport::{Code, EventKind, Object};

use super::address::Format;
use super::answer::{Result, Yield, failed};
use super::info::Offers;
use super::memory::Fabric;
use super::names::Names;
use super::objects::Objects;

pub fn listen(fabric: &mut Fabric, objects: &mut Objects, names: &mut Names, fid: Fid) -> Result {
    let (rank, listener) = (objects.rank, objects.listener(fid)?);
    if listener.id.is_none() {
        let id = fabric.listen(rank, &listener.info, listener.eq.ok_or(Code::ENOEQ)?)?;
        listener.id = Some(id);
        let lease = listener.lease.as_ref().ok_or(Code::EOPBADSTATE)?;
        names.rename(lease, fabric.name(rank, Object::Listener(id))?);
    }
    Ok(Reply::Done)
}

/// The next event, which stays where it is. One about an object that has been closed is dropped,
/// as its `fid` would dangle.
pub fn next_event(
    fabric: &mut Fabric,
    objects: &mut Objects,
    names: &Names,
    offers: Offers,
    fid: Fid,
) -> Result<Option<Event>> {
    let eq = objects.eq(fid)?;
    if let Some(written) = eq.written.front() {
        return Ok(Some(written.clone()));
    }
    let eq = eq.id;
    while let Some(event) = fabric.eq_read(objects.rank, eq, true)? {
        let mut held = objects.by_fid.iter();
        let Some((&fid, _)) =
            held.find(|(_, held)| event.object.is_some() && held.object() == event.object)
        else {
            fabric.eq_read(objects.rank, eq, false)?;
            continue;
        };
        let (kind, error, info) = match event.kind {
            EventKind::Request(info) => {
                let listener = objects.listener(fid)?;
                let (asked, lease) = (&listener.description, listener.lease.as_ref());
                let format = Format::from_raw(asked.addr_format);
                let client = info
                    .request
                    .and_then(|request| fabric.requester_name(request));
                let destination = client.and_then(|name| names.address_of(&name));
                let description = Description {
                    source: lease.map(|it| format.encode(&it.address)),
                    destination: destination.map(|it| format.encode(it)),
                    addr_format: asked.addr_format,
                    api: asked.api,
                    provider: asked.provider.clone(),
                    domain_name: asked.domain_name.clone(),
                    fabric_name: asked.fabric_name.clone(),
                    ..offers.describe(&info, asked, true)
                };
                (FI_CONNREQ, 0, Some(Box::new(description)))
            }
            EventKind::Connected => (FI_CONNECTED, 0, None),
            EventKind::Error(code) => (0, code.0, None),
            _ => (FI_SHUTDOWN, 0, None),
        };
        return Ok(Some(Event {
            kind,
            fid,
            error,
            info,
            data: event.data,
            verbatim: false,
        }));
    }
    Ok(None)
}

pub fn deliver(
    fabric: &mut Fabric,
    objects: &mut Objects,
    fid: Fid,
    event: Event,
    peek: bool,
) -> Result {
    let eq = objects.eq(fid)?;
    if !peek && eq.written.pop_front().is_none() {
        let eq = eq.id;
        fabric.eq_read(objects.rank, eq, false)?;
    }
    Ok(Reply::Event { event })
}

/// `next` is what [`next_event`] found.
pub fn eq_read(
    fabric: &mut Fabric,
    objects: &mut Objects,
    fid: Fid,
    next: Option<Event>,
    room: usize,
    peek: bool,
) -> Result<(Reply, Yield)> {
    match next {
        None => Ok((failed(Code::EAGAIN), Yield::Empty(fid))),
        Some(event) if event.error != 0 => Err(Code::EAVAIL.into()),
        Some(event) if !event.verbatim && room < size_of::<fi_eq_cm_entry>() => {
            Err(Code::ETOOSMALL.into())
        }
        Some(event) => Ok((
            deliver(fabric, objects, fid, event, peek)?,
            Yield::futile_if(peek),
        )),
    }
}

pub fn eq_write(
    fabric: &mut Fabric,
    objects: &mut Objects,
    fid: Fid,
    kind: u32,
    data: &[u8],
) -> Result {
    const MAX_WRITTEN: usize = 1 << 16;
    let written = &mut objects.eq(fid)?.written;
    if written.len() >= MAX_WRITTEN {
        return Err(Code::EAGAIN.into());
    }
    written.push_back(Event {
        kind,
        data: data.to_vec(),
        verbatim: true,
        ..Event::default()
    });
    fabric.wake(objects.rank);
    Ok(Reply::Done)
}
