//! Connected endpoints, and the events about them.

use muslin_provider::protocol::{Address, Description, Event, Fid, Reply};
use muslin_sys::{FI_CONNECTED, FI_CONNREQ, FI_SHUTDOWN, fi_eq_cm_entry};
use muslin_transport::{Code, EventKind, Object, RequestId};

use super::{Result, Service, Yield, failed};

impl Service<'_> {
    pub(super) fn listen(&mut self, rank: usize, fid: Fid) -> Result {
        let listener = self.listener(rank, fid)?;
        if listener.id.is_none() {
            let (info, eq, address) = (
                listener.info.clone(),
                listener.eq.ok_or(Code::ENOEQ)?,
                listener.address,
            );
            let id = self.fabric.listen(rank, &info, eq)?;
            self.listener(rank, fid)?.id = Some(id);
            self.names
                .rename(address, self.fabric.name(rank, Object::Listener(id))?);
        }
        Ok(Reply::Done)
    }

    pub(super) fn connect(
        &mut self,
        rank: usize,
        fid: Fid,
        address: Option<Address>,
        data: &[u8],
    ) -> Result {
        let endpoint = self.endpoint(rank, fid)?;
        let (id, address) = (
            endpoint.id,
            address.or(endpoint.destination).ok_or(Code::EINVAL)?,
        );
        self.fabric.connect(
            rank,
            id,
            self.names.find(rank, address).unwrap_or_default(),
            data,
        )?;
        Ok(Reply::Done)
    }

    pub(super) fn accept(&mut self, rank: usize, fid: Fid, data: &[u8]) -> Result {
        let endpoint = self.endpoint(rank, fid)?.id;
        self.fabric.accept(rank, endpoint, data)?;
        Ok(Reply::Done)
    }

    pub(super) fn reject(&mut self, rank: usize, fid: Fid, request: u64, data: &[u8]) -> Result {
        let listener = self.listener(rank, fid)?.id.ok_or(Code::EOPBADSTATE)?;
        self.fabric
            .reject(rank, listener, RequestId(request), data)?;
        Ok(Reply::Done)
    }

    pub(super) fn shutdown(&mut self, rank: usize, fid: Fid) -> Result {
        let endpoint = self.endpoint(rank, fid)?.id;
        self.fabric.shutdown(rank, endpoint)?;
        Ok(Reply::Done)
    }

    pub(super) fn get_peer(&mut self, rank: usize, fid: Fid) -> Result {
        let endpoint = self.endpoint(rank, fid)?.id;
        let name = self.fabric.peer_name(rank, endpoint)?;
        Ok(Reply::Address {
            address: self.names.address_of(&name).ok_or(Code::ENOTCONN)?,
        })
    }

    /// The next event, which stays where it is. One about an object that has been closed is dropped,
    /// as its `fid` would dangle.
    fn next_event(&mut self, rank: usize, fid: Fid) -> Result<Option<Event>> {
        let eq = self.eq(rank, fid)?;
        if let Some(written) = eq.written.front() {
            return Ok(Some(written.clone()));
        }
        let eq = eq.id;
        while let Some(event) = self.fabric.eq_read(rank, eq, true)? {
            let mut objects = self.ranks[rank].objects.iter();
            let Some((&fid, _)) =
                objects.find(|(_, held)| event.object.is_some() && held.object() == event.object)
            else {
                self.fabric.eq_read(rank, eq, false)?;
                continue;
            };
            let (kind, error, info) = match event.kind {
                EventKind::Request(info) => {
                    let listener = self.listener(rank, fid)?;
                    let (asked, source) = (listener.description.clone(), Some(listener.address));
                    let client = info
                        .request
                        .and_then(|request| self.fabric.requester_name(request));
                    let destination = client.and_then(|name| self.names.address_of(&name));
                    let description = Description {
                        source,
                        destination,
                        api: asked.api,
                        provider: asked.provider.clone(),
                        ..self.describe(&info, &asked)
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

    fn deliver(&mut self, rank: usize, fid: Fid, event: Event, peek: bool) -> Result {
        let eq = self.eq(rank, fid)?;
        if !peek && eq.written.pop_front().is_none() {
            let eq = eq.id;
            self.fabric.eq_read(rank, eq, false)?;
        }
        Ok(Reply::Event { event })
    }

    pub(super) fn eq_read(
        &mut self,
        rank: usize,
        fid: Fid,
        room: usize,
        peek: bool,
    ) -> Result<(Reply, Yield)> {
        match self.next_event(rank, fid)? {
            None => Ok((failed(Code::EAGAIN), Yield::Empty(fid))),
            Some(event) if event.error != 0 => Err(Code::EAVAIL.into()),
            Some(event) if !event.verbatim && room < size_of::<fi_eq_cm_entry>() => {
                Err(Code::ETOOSMALL.into())
            }
            Some(event) => Ok((
                self.deliver(rank, fid, event, peek)?,
                if peek {
                    Yield::Futile
                } else {
                    Yield::Something
                },
            )),
        }
    }

    pub(super) fn eq_read_error(&mut self, rank: usize, fid: Fid, peek: bool) -> Result {
        let event = self
            .next_event(rank, fid)?
            .filter(|event| event.error != 0)
            .ok_or(Code::EAGAIN)?;
        self.deliver(rank, fid, event, peek)
    }

    pub(super) fn eq_write(&mut self, rank: usize, fid: Fid, kind: u32, data: &[u8]) -> Result {
        const MAX_WRITTEN: usize = 1 << 16;
        let written = &mut self.eq(rank, fid)?.written;
        if written.len() >= MAX_WRITTEN {
            return Err(Code::EAGAIN.into());
        }
        written.push_back(Event {
            kind,
            data: data.to_vec(),
            verbatim: true,
            ..Event::default()
        });
        self.fabric.wake(rank);
        Ok(Reply::Done)
    }
}
