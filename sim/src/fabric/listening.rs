//! Connected endpoints: listen, connect, accept, reject and shut down.

use std::rc::Rc;

use muslin_models::rules::{Call, Fact, Facts, Settings};
use muslin_models::schema::Path;
use muslin_transport::{
    Code, EndpointId, EndpointType, EqId, Error, Event, EventKind, Info, ListenerId, Object,
    RequestId, Result,
};

use super::addresses::{LISTENER_PREFIX, number_in};
use super::connection::State;
use super::rulebook::Profile;
use super::table::{Ep, EqKey, ListenerKey, RequestKey};
use super::wire::{Due, Word};
use super::{Fabric, Memory};

pub(super) struct Listener {
    pub rank: u32,
    pub is_open: bool,
    eq: EqKey,
    profile: Rc<Profile>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Answer {
    /// The request is on its way.
    NotAsked,
    /// The listener's rank has it.
    Awaited,
    Accepted,
    Refused,
}

pub(super) struct Request {
    pub client: Ep,
    pub listener: Option<ListenerKey>,
    pub answer: Answer,
    /// The data of the request, and then of its answer.
    data: Vec<u8>,
}

fn carried(data: &[u8], settings: &Settings, call: &'static str) -> Result<Vec<u8>> {
    let most = settings.cm_data_size.0 as usize;
    if data.len() > most {
        return Err(Error::refused(
            call,
            Code::EINVAL,
            format!("it carries at most {most} bytes of data"),
        ));
    }
    let mut carried = data.to_vec();
    carried.resize(
        if settings.cm_data_padded {
            most
        } else {
            data.len()
        },
        0,
    );
    Ok(carried)
}

impl<M: Memory> Fabric<M> {
    /// `fi_passive_ep`, `fi_pep_bind` and `fi_listen`
    pub fn listen(&mut self, rank: usize, info: &Info, eq: EqId) -> Result<ListenerId> {
        let eq = self.find_eq(rank, eq, "fi_listen")?;
        if info.endpoint != EndpointType::Msg {
            return Err(Error::refused(
                "fi_passive_ep",
                Code::ENOSYS,
                "only connected endpoints have listeners",
            ));
        }
        self.eqs[eq].listeners += 1;
        let listener = Listener {
            rank: rank as u32,
            is_open: true,
            eq,
            profile: self.rulebook.profile(info),
        };
        Ok(ListenerId(self.listeners.insert(listener).0.into()))
    }

    pub(super) fn close_listener(&mut self, key: ListenerKey) {
        self.listeners[key].is_open = false;
        self.eqs[self.listeners[key].eq].listeners -= 1;
    }

    pub(super) fn find_request(
        &self,
        rank: usize,
        id: RequestId,
        call: &'static str,
    ) -> Result<RequestKey> {
        let is_ours = |request: &Request| {
            request
                .listener
                .is_some_and(|key| self.listeners[key].rank as usize == rank)
        };
        match self.requests.find(id.0) {
            Some((key, request)) if request.answer == Answer::Awaited && is_ours(request) => {
                Ok(key)
            }
            _ => Err(Error::refused(
                call,
                Code::EINVAL,
                "no such connection request awaits an answer",
            )),
        }
    }

    /// A connected endpoint of this rank, which it enables as the connection calls do.
    fn connectable(&mut self, rank: usize, endpoint: EndpointId, call: &'static str) -> Result<Ep> {
        let ep = self.find_endpoint(rank, endpoint, call)?;
        if !self.endpoints[ep].facts.has(Fact::Msg) {
            return Err(Error::refused(
                call,
                Code::ENOSYS,
                "it is not a connected endpoint",
            ));
        }
        self.enable(rank, endpoint)?;
        self.enter(rank);
        self.advance(rank);
        Ok(ep)
    }

    /// `fi_connect`. A name that no listener has is refused on the event queue.
    pub fn connect(
        &mut self,
        rank: usize,
        endpoint: EndpointId,
        name: &[u8],
        data: &[u8],
    ) -> Result {
        const CALL: &str = "fi_connect";
        let ep = self.connectable(rank, endpoint, CALL)?;
        if self.endpoints[ep].request.is_some() {
            return Err(Error::refused(
                CALL,
                Code::EOPBADSTATE,
                "an endpoint connects only once",
            ));
        }
        let data = carried(data, &self.endpoints[ep].profile.settings, CALL)?;
        let listener = number_in(name, LISTENER_PREFIX)
            .and_then(|number| Some(self.listeners.find(number)?.0));
        let facts = listener.map(|key| self.nearness(ep, self.listeners[key].rank as usize));
        if self.call_goes_ahead(ep, Call::Connect, CALL, facts.unwrap_or_default())? {
            let request = self.requests.insert(Request {
                client: ep,
                listener,
                answer: Answer::NotAsked,
                data,
            });
            self.endpoints[ep].request = Some(request);
            self.carry(request, self.rulebook.model().timing().connect.0);
        }
        Ok(())
    }

    /// Sends a request or a refusal, for which there is no link.
    fn carry(&mut self, key: RequestKey, delay: super::Time) {
        let request = &self.requests[key];
        let client = self.rank_of(request.client);
        let server = request
            .listener
            .map_or(client, |key| self.listeners[key].rank as usize);
        let (from_host, to_host) = (self.ranks[client].host, self.ranks[server].host);
        let path = if from_host == to_host {
            Path::Host
        } else {
            Path::Network
        };
        let route = self.route_between(path, client, server);
        let serial = super::random::Serial {
            rank: client as u32,
            number: key.0.into(),
        };
        let random = self.random.draw(serial, super::random::Purpose::Delay(5));
        let arrival = self.network.arrival(route, 0, self.acting_at, random);
        self.agenda
            .add(arrival.saturating_add(delay), Due::Request(key));
    }

    pub(super) fn on_request(&mut self, key: RequestKey) {
        let request = &mut self.requests[key];
        let (client, data) = (request.client, std::mem::take(&mut request.data));
        if request.answer == Answer::Refused {
            return self.notify(client, EventKind::Error(Code::ECONNREFUSED), data);
        }
        let Some(listening) = request.listener.filter(|key| self.listeners[*key].is_open) else {
            request.answer = Answer::Refused;
            return self.carry(key, 0);
        };
        request.answer = Answer::Awaited;
        let listener = &self.listeners[listening];
        let mut info = listener.profile.info.clone();
        info.request = Some(RequestId(key.0.into()));
        let object = Object::Listener(ListenerId(listening.0.into()));
        self.eqs[listener.eq].events.push_back(Event::new(
            EventKind::Request(Box::new(info)),
            Some(object),
            data,
        ));
        self.wake(listener.rank as usize);
    }

    /// `fi_accept`
    pub fn accept(&mut self, rank: usize, endpoint: EndpointId, data: &[u8]) -> Result {
        const CALL: &str = "fi_accept";
        let ep = self.connectable(rank, endpoint, CALL)?;
        let id = RequestId(
            self.endpoints[ep]
                .request
                .map_or(u64::MAX, |key| key.0.into()),
        );
        let key = self.find_request(rank, id, CALL)?;
        let data = carried(data, &self.endpoints[ep].profile.settings, CALL)?;
        if !self.call_goes_ahead(ep, Call::Accept, CALL, Facts::default())? {
            return Ok(());
        }
        let request = &mut self.requests[key];
        (request.answer, request.data) = (Answer::Accepted, data);
        let client = request.client;
        let link = self.link(ep, client);
        self.links[link.reverse()].state = State::Connecting;
        self.send(link, Word::Welcome, 0, 0);
        self.establish(link);
        if !self.endpoints[client].is_open {
            self.tear_down(link, 1);
        }
        self.run_follow_ups();
        Ok(())
    }

    pub(super) fn report_connection(&mut self, ep: Ep) {
        let request = self.endpoints[ep]
            .request
            .map(|key| &mut self.requests[key]);
        let data = request
            .filter(|request| request.client == ep)
            .map(|request| std::mem::take(&mut request.data));
        self.notify(ep, EventKind::Connected, data.unwrap_or_default());
    }

    /// `fi_reject`
    pub fn reject(
        &mut self,
        rank: usize,
        listener: ListenerId,
        request: RequestId,
        data: &[u8],
    ) -> Result {
        const CALL: &str = "fi_reject";
        let listener = self.find_listener(rank, listener, CALL)?;
        let key = self.find_request(rank, request, CALL)?;
        self.requests[key].data = carried(data, &self.listeners[listener].profile.settings, CALL)?;
        self.requests[key].answer = Answer::Refused;
        self.enter(rank);
        self.carry(key, 0);
        Ok(())
    }

    /// `fi_shutdown`
    pub fn shutdown(&mut self, rank: usize, endpoint: EndpointId) -> Result {
        const CALL: &str = "fi_shutdown";
        let ep = self.connectable(rank, endpoint, CALL)?;
        let link = self.endpoints[ep]
            .links
            .first()
            .copied()
            .filter(|link| self.links[*link].state != State::Broken);
        if let (true, Some(link)) = (
            self.call_goes_ahead(ep, Call::Shutdown, CALL, Facts::default())?,
            link,
        ) {
            if !self.endpoints[ep].profile.settings.shutdown_echo {
                self.links[link].state = State::Broken;
            }
            self.break_link(link, None, false);
            self.cancel_receives(ep);
            self.run_follow_ups();
        }
        Ok(())
    }

    /// `fi_getpeer`
    pub fn peer_name(&self, rank: usize, endpoint: EndpointId) -> Result<Vec<u8>> {
        let endpoint = &self.endpoints[self.find_endpoint(rank, endpoint, "fi_getpeer")?];
        let link = endpoint
            .links
            .first()
            .filter(|_| endpoint.facts.has(Fact::Msg));
        let peer = self.links[*link.ok_or(Error::call("fi_getpeer", Code::ENOTCONN))?].to;
        Ok(super::addresses::endpoint_name(peer))
    }

    /// The most bytes that connect, accept and reject carry: `FI_OPT_CM_DATA_SIZE`.
    pub fn cm_data_size(&self, info: &Info) -> usize {
        self.rulebook.profile(info).settings.cm_data_size.0 as usize
    }

    pub(super) fn notify(&mut self, ep: Ep, kind: EventKind, data: Vec<u8>) {
        if let Some(eq) = self.endpoints[ep].eq.filter(|_| self.endpoints[ep].is_open) {
            let object = Object::Endpoint(EndpointId(ep.0.into()));
            self.eqs[eq]
                .events
                .push_back(Event::new(kind, Some(object), data));
            self.wake(self.rank_of(ep));
        }
    }
}
