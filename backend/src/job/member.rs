//! A rank, as the hub knows it.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use indexmap::IndexMap;

use super::link::{Bytes, Link, MAX_FRAME, ToHub};
use super::processes::Child;
use super::watchdog::{self, Watch};
use crate::Libfabric;
use crate::settings::Settings;

type News = (usize, io::Result<ToHub>);

/// Where a rank runs, as the hub sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    Thread,
    Process,
    Host,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Busy,
    /// It waits for `Proceed`.
    Ready,
    /// It said goodbye, and its process has yet to exit.
    Leaving,
    Gone,
}

pub(super) struct Member {
    pub link: Arc<Link>,
    pub place: Place,
    pub child: Option<Child>,
    pub state: State,
    pub watch: Watch,
    pub contributions: VecDeque<Bytes>,
    pub observed: IndexMap<String, String>,
}

impl Member {
    pub fn new(link: Link, place: Place, child: Option<Child>) -> Self {
        Self {
            link: Arc::new(link),
            place,
            child,
            state: State::Busy,
            watch: Watch::default(),
            contributions: VecDeque::new(),
            observed: IndexMap::new(),
        }
    }

    pub fn is_suspended(&self) -> bool {
        self.child.as_ref().is_some_and(Child::is_suspended)
    }

    /// How long it may say nothing. A process gets longer while it starts, exits or sets something
    /// up, which can stall all of its threads. A thread cannot freeze unless the hub does too.
    pub fn silence_limit(&self, settings: &Settings) -> Duration {
        let is_excused = match self.place {
            Place::Thread => true,
            Place::Process => {
                let is_busy = self.state == State::Leaving || self.watch.is_setting_up();
                is_busy && !self.is_suspended()
            }
            Place::Host => false,
        };
        match is_excused {
            true => settings.set_up_patience(),
            false => watchdog::silence_limit(settings),
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.link.close();
    }
}

/// Starts a reader for each link. It ends when the link closes.
pub(super) fn listen_to(runner: &Libfabric, members: &[Member]) -> io::Result<Receiver<News>> {
    let (sender, news) = channel();
    for (rank, member) in members.iter().enumerate() {
        let (link, sender) = (member.link.clone(), sender.clone());
        link.limit_writes(match member.place {
            Place::Thread => runner.settings.set_up_patience(),
            Place::Process | Place::Host => watchdog::silence_limit(&runner.settings),
        });
        std::thread::Builder::new().spawn(move || {
            loop {
                let message = link.receive(MAX_FRAME, None);
                let is_last = message.is_err();
                if sender.send((rank, message)).is_err() || is_last {
                    break;
                }
            }
        })?;
    }
    Ok(news)
}
