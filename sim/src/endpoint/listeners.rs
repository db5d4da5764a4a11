//! Passive endpoints, and the connection requests that they get.

use std::rc::Rc;

use crate::base::{Ep, EqKey, ListenerKey, RequestKey, Table, read_by_key};
use crate::policy::Profile;

pub struct Listener {
    pub rank: u32,
    pub is_open: bool,
    pub eq: EqKey,
    pub profile: Rc<Profile>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The request has not reached the listener.
    NotAsked,
    /// The listener's rank has the request.
    Awaited,
    Accepted,
    Refused,
}

pub struct Request {
    pub client: Ep,
    pub listener: Option<ListenerKey>,
    pub answer: Answer,
    /// The data of the request, and later that of its answer.
    data: Vec<u8>,
}

#[derive(Default)]
pub struct Listeners {
    listeners: Table<ListenerKey, Listener>,
    requests: Table<RequestKey, Request>,
}

read_by_key!(Listeners, listeners[ListenerKey] -> Listener);
read_by_key!(Listeners, requests[RequestKey] -> Request);

impl Listeners {
    pub fn listeners(&self) -> &Table<ListenerKey, Listener> {
        &self.listeners
    }

    pub fn requests(&self) -> &Table<RequestKey, Request> {
        &self.requests
    }

    pub fn open(&mut self, rank: usize, eq: EqKey, profile: Rc<Profile>) -> ListenerKey {
        self.listeners.push(Listener {
            rank: rank as u32,
            is_open: true,
            eq,
            profile,
        })
    }

    pub fn close(&mut self, key: ListenerKey) {
        self.listeners[key].is_open = false;
    }

    pub fn close_all_of(&mut self, rank: usize) {
        let own = self
            .listeners
            .iter()
            .filter(|(_, it)| it.rank as usize == rank);
        own.map(|(key, _)| key)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|key| self.close(key));
    }

    pub fn request(
        &mut self,
        client: Ep,
        listener: Option<ListenerKey>,
        data: Vec<u8>,
    ) -> RequestKey {
        self.requests.push(Request {
            client,
            listener,
            answer: Answer::NotAsked,
            data,
        })
    }

    /// A request that waits for this rank's answer.
    pub fn find_request(&self, rank: usize, number: u64) -> Option<RequestKey> {
        let (key, it) = self.requests.find(number)?;
        (it.answer == Answer::Awaited && self.listeners[it.listener?].rank as usize == rank)
            .then_some(key)
    }

    pub fn answer(&mut self, key: RequestKey, answer: Answer, data: Vec<u8>) {
        let request = &mut self.requests[key];
        (request.answer, request.data) = (answer, data);
    }

    pub fn take_data(&mut self, key: RequestKey) -> Vec<u8> {
        std::mem::take(&mut self.requests[key].data)
    }

    pub fn check(&self) {
        let mut heard = self
            .requests
            .iter()
            .filter(|(_, it)| matches!(it.answer, Answer::Awaited | Answer::Accepted));
        assert!(
            heard.all(|(_, it)| it.listener.is_some()),
            "only a listener gets a request"
        );
    }
}
